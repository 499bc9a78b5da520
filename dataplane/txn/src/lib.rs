//! Transactions over ordered bytes, from whichever pod a client reached.
//!
//! A [`Client`] routes reads and commits to the nodes that own their keys, by a cached [`Map`],
//! and rides out elections and moves. A [`Transaction`] on one node commits with one log entry.
//! Across nodes, all but one prepare, and the commit of that last one decides for them all.
//! A [`Scan`] reads from several nodes at once, and [`Client::ingest`] loads rows as files.
//!
//! Invariants:
//! - [`Error::Aborted`] is said only of a transaction that can never commit.
//! - A commit is sent again only when it is known to have had no effect. When that is not known,
//!   its deciding log is asked to report it or forbid it.
//! - Nothing depends on this pod staying alive: nodes settle for themselves what it leaves behind.

mod bulk;
mod client;
mod commit;
mod keep;
mod lookups;
mod map;
mod patience;
mod read;
mod scan;
mod transaction;

pub use client::{Atlas, Client, Home};
pub use commit::{Catalog, Commit, Committed, Recheck};
pub use keep::Keep;
pub use map::{Life, Map, NodeEntry};
pub use read::Read;
pub use scan::Scan;
use toji_encoding::Timestamp;
pub use toji_node::calls::Lock;
pub use toji_node::{
    CatalogVersion, Change, Expect, Fragments, Row, Scanned, Slots, Stamp, TxnId, Write,
};
pub use toji_storage::{Sorted, Unsorted};
pub use transaction::{Begin, Course, RequestId, Transaction};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The transaction can never commit. Its locks are gone.
    #[error("{0}")]
    Aborted(String),
    /// The write at this index did not find what it expected. Nothing was committed.
    #[error("write {write} did not find what it expected")]
    Unexpected { write: usize },
    /// The outcome of a commit cannot be known.
    #[error("{0}")]
    Unknown(String),
    /// Worth sending again. A commit that fails so may yet have been applied.
    #[error("{0}")]
    Unavailable(String),
    /// The bucket is slow or down. It is for the client to try again, and not for this pod.
    #[error("{0}")]
    Stalled(String),
    #[error("versions before {horizon:?} are no longer kept")]
    TooOld { horizon: Timestamp },
    /// Sending it again would not help.
    #[error("{0}")]
    Refused(String),
    /// Stored data is damaged.
    #[error("{0}")]
    Damaged(String),
}

impl From<toji_node::Error> for Error {
    fn from(error: toji_node::Error) -> Self {
        use toji_node::Error::*;
        use toji_storage::Error::{Damaged, Missing, Unavailable};
        let message = error.to_string();
        match error {
            Wounded | Forbidden | StaleCatalog(..) => Self::Aborted(message),
            TooManyLocks => Self::Refused(message),
            Unexpected(write) => Self::Unexpected { write },
            TooOld(horizon) => Self::TooOld { horizon },
            Storage(Damaged { .. } | Missing(_)) => Self::Damaged(message),
            LogFull | Storage(Unavailable(_)) => Self::Stalled(message),
            NoLeader | Lost | Moved | Blocked | Outdated(_) | Stopped => Self::Unavailable(message),
        }
    }
}
