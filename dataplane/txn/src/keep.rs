//! Asking for a database's old versions to be kept for longer than usual, or for an image to be.
//!
//! A request is a row of the system database, so it commits with the change that makes it.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use toji_encoding::key::{self, DatabaseId, Direction, Part};
use toji_encoding::{KeyRange, Span, Timestamp, record};

use crate::{Client, Error, Read};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Keep {
    For(Duration),
    /// It must commit while that timestamp can still be read.
    Since(Timestamp),
    /// The image with this id, and its files. It is asked for the system database.
    Image(u64),
}

impl Keep {
    /// Where `holder` puts its request, as a record.
    pub fn key(database: DatabaseId, holder: &str) -> Bytes {
        let mut out = Self::keys_of(database).start.to_vec();
        key::put(&mut out, &Part::Bytes(holder.as_bytes().into()), Direction::Ascending);
        out.into()
    }

    pub fn keys_of(database: DatabaseId) -> KeyRange {
        let mut out = prefix();
        key::put(&mut out, &Part::Int(database.0 as i64), Direction::Ascending);
        KeyRange::prefix(&out)
    }
}

fn prefix() -> Vec<u8> {
    let mut out = DatabaseId::SYSTEM.prefix().to_vec();
    key::put_tag(&mut out, 0);
    out
}

impl Client {
    pub async fn keeps(&self, at: Timestamp) -> Result<Vec<(DatabaseId, Keep)>, Error> {
        let prefix = prefix();
        let (mut read, mut keeps) =
            (Read::new([Span::Range(KeyRange::prefix(&prefix))]), Vec::new());
        while !read.is_done() {
            for row in self.read(at, &mut read).await? {
                match (key::take(&mut &row.key[prefix.len()..]), record::decode(&row.value)) {
                    (Ok(Part::Int(id)), Ok(keep)) => keeps.push((DatabaseId(id as u64), keep)),
                    _ => return Err(Error::Damaged("a retention record is unreadable".into())),
                }
            }
        }
        Ok(keeps)
    }
}
