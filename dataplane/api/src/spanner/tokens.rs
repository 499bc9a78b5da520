//! What clients carry from one call to the next. Each holds all that any pod needs to go on.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toji_database::{Error, Result};
use toji_encoding::{KeyRange, Timestamp, record};
use toji_txn::TxnId;

pub trait Token: Serialize + DeserializeOwned {
    const NAME: &str;

    fn encode(&self) -> Vec<u8> {
        record::encode(self)
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        record::decode(bytes).map_err(|_| Self::invalid())
    }

    fn decode_if_given(bytes: &[u8]) -> Result<Option<Self>> {
        (!bytes.is_empty()).then(|| Self::decode(bytes)).transpose()
    }

    fn invalid() -> Error {
        Error::invalid(format!("Invalid {}: it is not one that this server gave out", Self::NAME))
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum TransactionId {
    ReadOnly(Timestamp),
    /// The priority is here for the next attempt to inherit, on whichever pod it begins.
    ReadWrite {
        id: [u8; TxnId::LENGTH],
        priority: Timestamp,
    },
    PartitionedDml,
}

impl Token for TransactionId {
    const NAME: &str = "transaction id";
}

impl TransactionId {
    /// The id and the priority of a read-write transaction.
    pub fn read_write(self) -> Result<(TxnId, Timestamp)> {
        let Self::ReadWrite { id, priority } = self else {
            return Err(Error::precondition("The transaction is not a read-write transaction"));
        };
        Ok((TxnId::from_bytes(&id).ok_or_else(Self::invalid)?, priority))
    }

    pub fn txn_id(bytes: &[u8]) -> Option<TxnId> {
        match Self::decode(bytes).ok()? {
            Self::ReadWrite { id, .. } => TxnId::from_bytes(&id),
            _ => None,
        }
    }
}

pub fn is_read_only_id(bytes: &[u8]) -> bool {
    matches!(record::decode(bytes), Ok(TransactionId::ReadOnly(_)))
}

/// A statement gives the same rows in the same order for the same timestamp and seed, so a stream
/// resumes by running it again and leaving out those that were sent.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct ResumeToken {
    pub timestamp: Timestamp,
    pub seed: u64,
    pub rows: u64,
    /// Of those rows, to be sure that the second run gave them too.
    pub digest: u64,
}

impl Token for ResumeToken {
    const NAME: &str = "resume token";
}

#[derive(Serialize, Deserialize)]
pub struct PartitionToken {
    pub range: KeyRange,
    /// Of the query's text, or of the names of the table and the index.
    pub digest: u64,
}

impl Token for PartitionToken {
    const NAME: &str = "partition token";
}
