//! Versioned rows, in memory and in the bucket. This crate knows no SQL and no Raft.
//!
//! New versions go into a [`Memtable`]. A full one is written to immutable table files, which
//! are only ever referred to through [`View`]s: a file's section, a key range and a timestamp
//! ceiling. A [`Tree`] is a list of views, so dividing it or handing it over touches no file.
//!
//! Invariants:
//! - A read at a timestamp sees the newest version at or before it, wherever that lies.
//!   Nothing assumes that a newer file holds newer versions, and a version may be there twice.
//! - A range delete hides only versions older than itself, and only within its view.
//! - No version is older than its section's `oldest`, whatever its block says: see `load`.
//! - No byte of a file is used before its checksum has been checked.
//!
//! Start at [`Store::get`] and [`Scan`]; `file` describes the format.

mod block;
mod blocks;
mod compaction;
mod cursor;
mod disk_cache;
mod file;
mod filter;
mod horizons;
mod load;
mod memtable;
mod scan;
mod spares;
mod store;
mod tree;
mod weigh;

pub use blocks::BlockReads;
use bytes::Bytes;
pub use compaction::{Compaction, Retention};
pub use file::{FileName, Origin, Place};
pub use horizons::Horizons;
pub use load::{Keys, Sorted, Unsorted};
pub use memtable::Memtable;
pub use scan::{Budget, Scan};
use serde::{Deserialize, Serialize};
pub use store::{Sizes, Store};
use toji_encoding::{KeyRange, Timestamp};
pub use tree::{Run, Tree, View};

/// What a key held from a timestamp on. A delete has no value.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub timestamp: Timestamp,
    pub value: Option<Bytes>,
}

impl Version {
    #[inline]
    pub fn newest(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        // At one timestamp, a commit's own row outlives its range delete.
        let rank =
            |own: &Option<Self>| own.as_ref().map(|own| (own.timestamp, own.value.is_some()));
        if rank(&a) > rank(&b) { a } else { b }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RangeDelete {
    pub range: KeyRange,
    pub timestamp: Timestamp,
}

impl RangeDelete {
    /// The newest of `deletes` that covers `key` at `at`, as a version of that key.
    fn covering(deletes: &[Self], key: &[u8], at: Timestamp) -> Option<Version> {
        let covering = deletes.iter().filter(|d| d.timestamp <= at && d.range.contains(key));
        covering.map(|d| d.timestamp).max().map(|timestamp| Version { timestamp, value: None })
    }

    fn clip(&self, range: &KeyRange) -> Option<Self> {
        Some(Self { range: self.range.intersect(range)?, timestamp: self.timestamp })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    pub key: Bytes,
    pub value: Bytes,
    /// When this version was committed.
    pub timestamp: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    /// The reader's views may be out of date.
    #[error("table file {0} is not in the bucket")]
    Missing(FileName),
    #[error("table file {file} is damaged at byte {offset}: {cause}")]
    Damaged { file: FileName, offset: u64, cause: String },
    #[error("the bucket is unavailable: {0}")]
    Unavailable(String),
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}
