//! The byte formats that every layer shares.
//!
//! - [`key`]: a key is a list of self-delimiting parts whose bytes sort as their values do.
//! - [`row`]: a row is a list of numbered cells, which can be merged without knowing their types.
//! - [`Span`] and [`KeyRange`]: sets of keys.
//! - [`record`]: the versioned form of everything else that is stored or sent.
//!
//! Nothing here knows a table or a SQL type. `toji-schema` maps those onto parts and cells.

pub mod key;
pub mod record;
pub mod row;
mod span;
mod timestamp;
pub mod varint;

pub use row::CellSet;
pub use span::{KeyRange, Span};
pub use timestamp::Timestamp;

/// Bytes that this code did not write.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("malformed {0}")]
    Malformed(&'static str),
    #[error("format version {0} is not one that this release of Toji reads; use a newer release")]
    UnknownVersion(u8),
}
