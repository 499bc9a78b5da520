use std::collections::VecDeque;

use async_trait::async_trait;
use bytes::Bytes;
use toji_encoding::{CellSet, Span, Timestamp, key::DatabaseId};
use toji_schema::{Error, Field, Result, Sequence, Tag, Type, Value};

use crate::MemoryBudget;

/// All that a statement needs from outside.
#[async_trait]
pub trait Host: Send + Sync {
    fn database(&self) -> DatabaseId;

    /// One page of stored keys with their cells, which may be empty even before the end.
    /// Removes from `read.spans` what the page covered. A transaction sees its own earlier DML.
    async fn read(&self, read: &mut Read) -> Result<Vec<(Bytes, Bytes)>>;

    /// A counter that was never given before, from [`Sequence::first_counter`] up.
    async fn next_counter(&self, sequence: &Sequence) -> Result<i64>;

    /// The highest counter that may have been given, if any was.
    async fn last_counter(&self, sequence: &Sequence) -> Result<Option<i64>>;

    /// The rows of SPANNER_SYS.SPLITS, with the columns of [`split_columns`].
    async fn splits(&self) -> Result<Vec<Vec<Value>>> {
        Err(Error::unimplemented("SPANNER_SYS.SPLITS here"))
    }

    /// The same throughout a statement.
    fn now(&self) -> Timestamp;

    fn random(&self) -> u64;

    fn memory(&self) -> &MemoryBudget;
}

pub fn split_columns() -> [Field; 7] {
    [
        Field::new("START_KEY", Type::String),
        Field::new("END_KEY", Type::String),
        Field::new("NODE", Type::Int64),
        Field::new("BYTES", Type::Int64),
        Field::new("LOAD", Type::Float64),
        Field::new("IS_PINNED", Type::Bool),
        Field::new("HOTSPOT", Type::String),
    ]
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
