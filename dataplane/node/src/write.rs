use bytes::Bytes;
use serde::{Deserialize, Serialize};
use toji_encoding::{CellSet, KeyRange, Span, Timestamp, key, record, row};
use toji_storage::{Memtable, RangeDelete, Run, Version};

use crate::locks::{Claim, Mode};

/// One change in a commit. A commit changes a key at most once. A range delete hides what
/// earlier commits wrote, and nothing that its own commit writes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Write {
    /// A stored key: its database's id, then its parts.
    #[serde(deserialize_with = "record::shared")]
    pub key: Bytes,
    pub change: Change,
    /// Checked by the leader under the write's lock, which spares the writer a read.
    pub expect: Expect,
    pub slots: Slots,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// The whole row, with no cleared cells.
    Put(#[serde(deserialize_with = "record::shared")] Bytes),
    /// A patch, merged into the row, or into an empty one if there is none.
    Merge(Bytes),
    Delete,
    /// Deletes every key from the write's own up to, but without, this one.
    /// The range lies within one database.
    DeleteUntil(Bytes),
    /// Changes nothing, and only holds the row to what is expected of it.
    Check,
    /// Puts every row of these loaded files, whose first key is the write's own.
    Load(Run),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Expect {
    Anything,
    Present,
    Absent,
}

/// Where the commit timestamp goes, once there is one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slots {
    /// The offsets of time parts in the stored key, in rising order.
    pub in_key: Vec<u32>,
    /// The numbers of cells.
    pub in_cells: Vec<u32>,
}

impl Write {
    pub fn new(key: impl Into<Bytes>, change: Change) -> Self {
        Self { key: key.into(), change, expect: Expect::Anything, slots: Slots::default() }
    }

    pub fn expecting(self, expect: Expect) -> Self {
        Self { expect, ..self }
    }

    /// Every key that this may change, if it commits after `floor`.
    pub fn span(&self, floor: Timestamp) -> Span {
        match &self.change {
            Change::DeleteUntil(end) => Span::Range(KeyRange::new(self.key.clone(), end.clone())),
            Change::Load(run) => run.range().map_or(Span::Key(self.key.clone()), Span::Range),
            _ if self.slots.in_key.is_empty() => Span::Key(self.key.clone()),
            _ => {
                let (first, last) = (self.key_at(floor), self.key_at(Timestamp::MAX));
                Span::Range(KeyRange::new(
                    (&first).min(&last).clone(),
                    key::successor(&first.max(last)),
                ))
            }
        }
    }

    pub(crate) fn key_at(&self, commit: Timestamp) -> Bytes {
        let mut filled = self.key.to_vec();
        self.slots.in_key.iter().for_each(|&at| key::fill_slot(&mut filled, at as usize, commit));
        filled.into()
    }
}

/// A write, as one node gets it. One that spans nodes is sent to each, with that node's part.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placed {
    pub write: Write,
    pub span: Span,
}

impl Placed {
    pub(crate) fn claim(&self) -> Claim {
        let (mode, cells) = match (&self.write.change, self.write.expect) {
            (Change::Check, _) => (Mode::Read, CellSet::EXISTENCE),
            _ if !self.write.slots.in_key.is_empty() => (Mode::Slot, CellSet::ALL),
            (Change::Merge(patch), Expect::Present) => (Mode::Write, CellSet::of_patch(patch)),
            _ => (Mode::Write, CellSet::ALL),
        };
        Claim { span: self.span.clone(), mode, cells }
    }

    pub(crate) fn loaded(&self) -> Option<&Run> {
        match &self.write.change {
            Change::Load(run) => Some(run),
            _ => None,
        }
    }

    /// Adds a write that the leader has resolved, and so is neither a merge nor a check.
    pub(crate) fn apply(self, timestamp: Timestamp, memtable: &mut Memtable) {
        let Self { mut write, span } = self;
        let value = match std::mem::replace(&mut write.change, Change::Check) {
            Change::Put(row) if write.slots.in_cells.is_empty() => Some(row),
            Change::Put(row) => {
                Some(row::fill_slots(&row, &write.slots.in_cells, timestamp).into())
            }
            Change::Delete => None,
            Change::DeleteUntil(_) => {
                return memtable.delete_range(RangeDelete { range: span.to_range(), timestamp });
            }
            Change::Merge(_) | Change::Check => unreachable!("the log holds only resolved writes"),
            Change::Load(_) => unreachable!("files go to the splits, not to a memtable"),
        };
        let key = if write.slots.in_key.is_empty() { write.key } else { write.key_at(timestamp) };
        if span.contains(&key) {
            memtable.insert(&key, Version { timestamp, value });
        }
    }
}
