use std::collections::VecDeque;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use toji_encoding::{CellSet, Span, Timestamp, key::DatabaseId};
use toji_schema::{Error, Result, Sequence, Tag, Value};

use crate::{MemoryBudget, SysTable};

/// All that a statement needs from outside.
#[async_trait]
pub trait Host: Send + Sync {
    fn database(&self) -> DatabaseId;

    /// One page of stored keys with their cells, which may be empty even before the end.
    /// Removes from `read.spans` what the page covered. A transaction sees its own earlier DML.
    async fn read(&self, read: &mut Read) -> Result<Vec<(Bytes, Bytes)>>;

    /// Into how many stretches the nodes divide a read. It is 0 if [`Self::scatter`] cannot serve
    /// the read, or would gain nothing because this pod has all of it.
    fn stretches(&self, _: &Read) -> usize {
        0
    }

    /// The pages of a read in order, with so many stretches being read at once. If there is a
    /// fragment, each page is given to [`crate::run_fragment`] on a pod that has it.
    fn scatter(&self, _: Read, _fragment: Option<Bytes>, _lanes: usize) -> Pages<'_> {
        Box::pin(stream::empty())
    }

    /// A new file for rows that do not fit in memory, if there is a disk for them.
    async fn scratch(&self) -> Result<Option<Box<dyn Scratch>>> {
        Ok(None)
    }

    /// A counter that was never given before, from [`Sequence::first_counter`] up.
    async fn next_counter(&self, sequence: &Sequence) -> Result<i64>;

    /// The highest counter that may have been given, if any was.
    async fn last_counter(&self, sequence: &Sequence) -> Result<Option<i64>>;

    /// The rows of a table of SPANNER_SYS, with its [`SysTable::columns`].
    async fn system_rows(&self, _: SysTable) -> Result<Vec<Vec<Value>>> {
        Err(Error::unimplemented("SPANNER_SYS here"))
    }

    /// The same throughout a statement.
    fn now(&self) -> Timestamp;

    /// Who sent the statement.
    fn user(&self) -> &str;

    fn random(&self) -> u64;

    fn memory(&self) -> &MemoryBudget;
}

pub type Pages<'a> = BoxStream<'a, Result<Page>>;

pub enum Page {
    Stored(Vec<(Bytes, Bytes)>),
    /// What [`crate::run_fragment`] made of the rows.
    Answer(Bytes),
}

/// A file that is gone when it is dropped.
#[async_trait]
pub trait Scratch: Send + Sync {
    async fn write_at(&self, offset: u64, bytes: Bytes) -> Result<()>;

    async fn read_at(&self, offset: u64, length: usize) -> Result<Bytes>;
}

/// A cursor over stored keys. It is done when no span is left.
#[derive(Debug, Clone)]
pub struct Read {
    /// Sorted and disjoint, in ascending order even when `reverse` is set.
    pub spans: VecDeque<Span>,
    /// Only keys whose last tag is one of these.
    pub tags: Vec<Tag>,
    /// What to lock.
    pub cells: CellSet,
    pub reverse: bool,
    pub exclusive: bool,
    pub max_rows: usize,
}
