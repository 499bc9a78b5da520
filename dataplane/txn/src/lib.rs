//! Transactions over ordered bytes. These are the signatures; the bodies follow.

#![allow(unused_variables, clippy::todo)]

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use toji_encoding::{CellSet, Span, Timestamp};
use toji_env::peers::Peers;
pub use toji_node::{Change, Expect, Slots, Write};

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
    #[error("versions before {horizon:?} are no longer kept")]
    TooOld { horizon: Timestamp },
    /// Stored data is damaged.
    #[error("{0}")]
    Damaged(String),
}

/// A timestamp, and the catalog version in force at it.
///
/// The version is instance-wide and only ever compared for equality. If two stamps have the same
/// version, no schema changed between them. If they differ, one may have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub timestamp: Timestamp,
    pub catalog: CatalogVersion,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CatalogVersion(pub Timestamp);

/// A cursor over stored keys. Each page that is read removes from `spans` what it covered.
#[derive(Debug, Clone)]
pub struct Read {
    /// Sorted and disjoint, in ascending order even when `reverse` is set.
    pub spans: std::collections::VecDeque<Span>,
    /// Only keys whose last tag is one of these; or all, if it is empty.
    pub tags: Vec<u32>,
    pub reverse: bool,
    /// A page ends at this many rows, or at about 1 MiB. It may be short, even empty, before the end.
    pub max_rows: usize,
}

impl Read {
    /// Ascending, with every tag and no bound on a page's rows.
    pub fn new(spans: impl IntoIterator<Item = Span>) -> Self {
        todo!()
    }

    pub fn is_done(&self) -> bool {
        todo!()
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Row {
    pub key: Bytes,
    pub value: Bytes,
    /// When this version was committed.
    pub timestamp: Timestamp,
}

#[derive(Debug, Clone, Copy)]
pub struct Lock {
    pub cells: CellSet,
    pub exclusive: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TxnId {
    pub begin: Timestamp,
}

impl TxnId {
    pub const LENGTH: usize = 32;

    pub fn to_bytes(self) -> [u8; Self::LENGTH] {
        todo!()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        todo!()
    }
}

/// Names a commit that has no transaction id known to the client: a hash of the client's request
/// id without its attempt, and the attempt, from 1.
#[derive(Debug, Clone, Copy)]
pub struct RequestId {
    pub name: u128,
    pub attempt: u32,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Begin {
    /// The lower wins a conflict. It is the begin timestamp unless inherited from an earlier attempt.
    pub priority: Option<Timestamp>,
    pub request: Option<RequestId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Committed {
    pub timestamp: Timestamp,
    /// [`Commit::note`].
    pub note: u64,
}

pub struct Commit<'a> {
    pub writes: Vec<Write>,
    pub catalog: Catalog<'a>,
    /// Kept with the outcome, so that a resent commit gets the same answer.
    pub note: u64,
}

pub enum Catalog<'a> {
    /// The writes do not depend on a schema.
    Ignore,
    /// The writes change a schema, so the commit timestamp becomes a new catalog version.
    Change,
    /// The writes were planned on this version. If the commit timestamp comes with another,
    /// `recheck` is asked, with the locks still held, and the commit goes on or is aborted.
    PlannedOn { version: CatalogVersion, recheck: &'a dyn Recheck },
}

#[async_trait::async_trait]
pub trait Recheck: Send + Sync {
    /// Whether the writes are still right under the schema at `stamp`.
    async fn still_holds(&self, stamp: Stamp) -> Result<bool, Error>;
}

/// Where a transaction's calls belong.
pub enum Home {
    Here,
    /// Another pod's internal address, which serves the Spanner API too.
    Pod(Arc<str>),
    /// Its pod has restarted or left.
    Gone,
}

#[derive(Clone)]
pub struct Client;

impl Client {
    pub fn peers(&self) -> &Peers {
        todo!()
    }

    /// A timestamp after every commit that has been acknowledged. Concurrent calls share one trip.
    pub async fn now(&self) -> Result<Stamp, Error> {
        todo!()
    }

    /// A past timestamp that this pod heard from the oracle within `max_age`, or else a new one.
    pub async fn recent(&self, max_age: Duration) -> Result<Stamp, Error> {
        todo!()
    }

    /// Reads a page at a timestamp, without locks. A future timestamp is waited for.
    pub async fn read(&self, at: Timestamp, read: &mut Read) -> Result<Vec<Row>, Error> {
        todo!()
    }

    pub async fn begin(&self, begin: Begin) -> Result<Transaction, Error> {
        todo!()
    }

    pub async fn home(&self, id: TxnId) -> Result<Home, Error> {
        todo!()
    }

    /// Asks every node to report this transaction's commit or forbid it for good.
    /// Fails with `Aborted` if it did not commit, and `Unknown` if it is too old to tell.
    pub async fn settle(&self, id: TxnId) -> Result<Committed, Error> {
        todo!()
    }

    /// The same for a request's earlier attempts. It comes before any attempt but the first.
    pub async fn settle_request(&self, request: RequestId) -> Result<Option<Committed>, Error> {
        todo!()
    }
}

/// A read-write transaction. It keeps its locks alive; dropping it releases them.
pub struct Transaction;

impl Transaction {
    pub fn id(&self) -> TxnId {
        todo!()
    }

    pub fn priority(&self) -> Timestamp {
        todo!()
    }

    /// Locks what a page covers, and reads its latest committed versions.
    pub async fn read(&self, read: &mut Read, lock: Lock) -> Result<Vec<Row>, Error> {
        todo!()
    }

    /// Ends the transaction, whatever the result. Dropping the future leaves the outcome open.
    pub async fn commit(&self, commit: Commit<'_>) -> Result<Committed, Error> {
        todo!()
    }

    /// Releases the locks, unless the commit has begun. Later calls fail with `Aborted`.
    pub fn rollback(&self) {
        todo!()
    }

    /// The next try after `Aborted`, with the same priority and request.
    pub async fn again(&self) -> Result<Transaction, Error> {
        todo!()
    }
}
