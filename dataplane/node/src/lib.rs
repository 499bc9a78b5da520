//! One node: the splits that it serves, as a state machine on one Raft log.
//!
//! Every pod of the node has a [`Node`], which applies the log (`state`) and serves snapshot reads
//! (`read`). The pod that leads also has a [`Leader`], which holds the locks (`locks`), commits,
//! flushes, compacts and hands splits over. [`calls`] lists all that a leader can be asked.
//!
//! Invariants:
//! - A writer takes its timestamp while it holds all its locks, and keeps them until it is applied.
//! - A read at T runs only once every commit that asked for a timestamp before T was issued has
//!   been applied or abandoned, and no transaction prepared by then still covers its keys.
//! - A transaction commits only in its deciding log, and never after that log has forbidden it.
//! - A range that is leaving serves nothing, so at most one node ever serves a key.

mod activity;
mod batcher;
pub mod calls;
mod ids;
mod leader;
mod link;
mod locks;
mod node;
mod read;
mod sampler;
mod state;
mod write;

pub use activity::{Activity, ActivityLog, Contended, LockRequest, Waits, Work};
pub use batcher::Batcher;
use bytes::Bytes;
pub use ids::{CatalogVersion, CommitName, Outcome, Stamp, Ticket, TxnId};
pub use leader::{Inventory, Leader};
pub use link::{Link, Report, Traffic, poll, warm};
pub use locks::Mode as LockMode;
pub use node::{Config, Holdings, Node};
pub use read::{Page, Rows, Scanned};
pub use sampler::Sample;
use serde::{Deserialize, Serialize};
pub use state::{Handoff, Image, Stored};
use toji_encoding::Timestamp;
use toji_replication::{Deposed, LogId, RouteError};
pub use toji_storage::Row;
pub use write::{Change, Expect, Placed, Slots, Write};

/// Gives out timestamps for the whole instance.
#[async_trait::async_trait]
pub trait Oracle: Send + Sync {
    /// The first of `count` timestamps, all above any given out before this call. With a count of
    /// zero, the present. If the last of them `changes_catalog`, it becomes the catalog version.
    async fn stamps(&self, count: u32, changes_catalog: bool) -> Result<Stamp, Error>;
}

/// Reaches the logs that decide the transactions prepared here.
#[async_trait::async_trait]
pub trait Deciders: Send + Sync {
    async fn settle(&self, decider: LogId, call: calls::Settle) -> Result<Option<Outcome>, Error>;
}

/// Runs a part of a query's plan on the pod that has the rows. Only the layers above can read one.
#[async_trait::async_trait]
pub trait Fragments: Send + Sync {
    /// It gets one page at a time, and may get one twice.
    async fn run(&self, fragment: &Bytes, at: Timestamp, rows: Vec<Row>) -> Bytes;
}

/// Only after `Lost` may a call have had its effect.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    #[error("the node has no leader")]
    NoLeader,
    #[error("the node's leader did not answer")]
    Lost,
    #[error("the keys are moving to another node")]
    Moved,
    #[error("another transaction holds the keys")]
    Blocked,
    #[error("the transaction lost its locks, to an older transaction, a move or a new leader")]
    Wounded,
    #[error("the transaction was aborted before it could commit")]
    Forbidden,
    #[error("write {0} did not find what it expected")]
    Unexpected(usize),
    /// The locks are still held, under this ticket.
    #[error("a schema may have changed")]
    StaleCatalog(Stamp, Ticket),
    #[error("versions before {0:?} are no longer kept")]
    TooOld(Timestamp),
    #[error("the log is full, because the bucket is slow or unavailable")]
    LogFull,
    #[error(transparent)]
    Storage(#[from] toji_storage::Error),
    #[error(
        "the transaction locks too many rows for the pod's memory; read them in a read-only one"
    )]
    TooManyLocks,
    /// They must be written again, in this generation.
    #[error("the files were written too long ago")]
    Outdated(u64),
    #[error("the instance is stopping, or has stopped")]
    Stopped,
}

impl From<Deposed> for Error {
    fn from(Deposed: Deposed) -> Self {
        Self::Lost
    }
}

impl From<RouteError> for Error {
    fn from(error: RouteError) -> Self {
        match error {
            RouteError::NoLeader => Self::NoLeader,
            RouteError::Lost => Self::Lost,
        }
    }
}
