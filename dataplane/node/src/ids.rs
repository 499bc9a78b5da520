use bytes::Bytes;
use serde::{Deserialize, Serialize};
use toji_encoding::key::DatabaseId;
use toji_encoding::{KeyRange, Timestamp};
use toji_replication::LogId;

/// A timestamp, and the catalog version in force at it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub timestamp: Timestamp,
    pub catalog: CatalogVersion,
}

/// If two stamps have the same version, no schema in the instance changed between them.
/// If they differ, one may have.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CatalogVersion(pub Timestamp);

/// Names a read-write transaction, and the pod that holds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TxnId {
    /// The oracle had reached this, so the commit timestamp will be above it.
    pub begin: Timestamp,
    pub log: LogId,
    /// Which of that log's pods.
    pub pod: u32,
    /// Drawn anew each time that the pod starts.
    pub incarnation: u64,
    pub sequence: u64,
}

impl TxnId {
    pub const LENGTH: usize = 32;

    pub fn to_bytes(self) -> [u8; Self::LENGTH] {
        let home = u64::from(self.log.0) << 32 | u64::from(self.pod);
        let words = [self.begin.0, home, self.incarnation, self.sequence].map(u64::to_be_bytes);
        std::array::from_fn(|at| words.as_flattened()[at])
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&[begin, home, incarnation, sequence], []) = bytes.as_chunks() else { return None };
        let [begin, home, incarnation, sequence] =
            [begin, home, incarnation, sequence].map(u64::from_be_bytes);
        let (log, pod) = (LogId((home >> 32) as u32), home as u32);
        Some(Self { begin: Timestamp(begin), log, pod, incarnation, sequence })
    }
}

/// What a client would know a commit by, if it sent it again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum CommitName {
    Txn(TxnId),
    Request(u128),
}

impl CommitName {
    const TXN: u8 = 1;
    const REQUEST: u8 = 2;

    /// The key under which the outcome is stored.
    pub(crate) fn key(self) -> Bytes {
        let prefix = DatabaseId::OUTCOMES.prefix();
        match self {
            Self::Txn(id) => [&prefix[..], &[Self::TXN], &id.to_bytes()].concat().into(),
            Self::Request(name) => {
                [&prefix[..], &[Self::REQUEST], &name.to_be_bytes()].concat().into()
            }
        }
    }

    pub(crate) fn requests() -> KeyRange {
        KeyRange::new(
            DatabaseId::OUTCOMES.key(&[Self::REQUEST]),
            DatabaseId::OUTCOMES.key(&[Self::REQUEST + 1]),
        )
    }
}

/// A commit, as its deciding log remembers it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// One request may be tried by several transactions, of which this one committed.
    pub txn: TxnId,
    pub timestamp: Timestamp,
    pub note: u64,
}

/// Proof that a transaction has held its locks on a node without a break.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub(crate) tenure: u64,
    pub(crate) serial: u64,
}
