//! A sorted list of entries that can be searched in place.
//!
//! Each entry is `key length, key, timestamp, value length + 1, value`, where a length of 0 is a
//! delete. After the entries come their offsets and their count, as little-endian `u32`s.
//! Entries sort by the pair (key, timestamp descending).

use std::cmp::Reverse;

use bytes::Bytes;
use toji_encoding::{Timestamp, varint};

use crate::Version;

#[derive(Default)]
pub struct BlockBuilder {
    entries: Vec<u8>,
    offsets: Vec<u8>,
}

impl BlockBuilder {
    pub fn add(&mut self, key: &[u8], timestamp: Timestamp, value: Option<&[u8]>) {
        self.offsets.extend((self.entries.len() as u32).to_le_bytes());
        varint::put(&mut self.entries, key.len() as u64);
        self.entries.extend_from_slice(key);
        varint::put(&mut self.entries, timestamp.0);
        varint::put(&mut self.entries, value.map_or(0, |value| value.len() as u64 + 1));
        self.entries.extend_from_slice(value.unwrap_or_default());
    }

    pub fn bytes(&self) -> usize {
        self.entries.len()
    }

    /// Hands the block to `write`, and starts another.
    pub fn finish<T>(&mut self, write: impl FnOnce(&[u8]) -> T) -> T {
        let count = self.offsets.len() as u32 / 4;
        self.entries.append(&mut self.offsets);
        self.entries.extend(count.to_le_bytes());
        let written = write(&self.entries);
        self.entries.clear();
        written
    }
}

/// Its checksum has been checked, so its layout is trusted.
#[derive(Clone)]
pub struct Block(pub Bytes);

pub struct Entry<'a> {
    pub key: &'a [u8],
    pub timestamp: Timestamp,
    pub value: Option<&'a [u8]>,
}

impl Block {
    pub fn len(&self) -> usize {
        self.word_from_end(1)
    }

    fn word_from_end(&self, words: usize) -> usize {
        let word =
            self.0[self.0.len() - 4 * words..].first_chunk().expect("a block has its offsets");
        u32::from_le_bytes(*word) as usize
    }

    #[inline]
    pub fn entry(&self, position: usize) -> Entry<'_> {
        let mut rest = &self.0[self.word_from_end(1 + self.len() - position)..];
        let number = |rest: &mut &[u8]| varint::take(rest).expect("a block holds whole entries");
        let length = number(&mut rest) as usize;
        let (key, mut rest) = rest.split_at(length);
        let timestamp = Timestamp(number(&mut rest));
        let value = number(&mut rest).checked_sub(1).map(|length| &rest[..length as usize]);
        Entry { key, timestamp, value }
    }

    /// One of this block's entries, sharing the block's memory.
    pub fn version(&self, entry: &Entry<'_>) -> Version {
        Version {
            timestamp: entry.timestamp,
            value: entry.value.map(|value| self.0.slice_ref(value)),
        }
    }

    /// The position of the first entry that is not before `key` at `at`.
    pub fn seek(&self, key: &[u8], at: Timestamp) -> usize {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            let entry = self.entry(middle);
            if (entry.key, Reverse(entry.timestamp)) < (key, Reverse(at)) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }
}
