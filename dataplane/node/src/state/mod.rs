//! The node's replicated state, and how each command of the log changes it.
//!
//! Rows reach the bucket in two commands. `Seal` sets the memtable aside, and the rest of the
//! state at that point is the snapshot. `Flushed` puts files in the memtable's place, after which
//! that snapshot may replace the log. A pod restored from it reads nothing until it gets there.

mod moves;
mod outcomes;
mod splits;
mod stored;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
pub use moves::Handoff;
use outcomes::Outcomes;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
pub use splits::Split;
pub use stored::{Image, Stored};
use toji_encoding::key::DatabaseId;
use toji_encoding::{KeyRange, Span, Timestamp, record};
use toji_replication::{Applied, LogId, Machine, SnapshotStep};
use toji_storage::{FileName, Horizons, Memtable, Run, Tree, Version};

use crate::calls::{Ingest, Move};
use crate::locks::Claim;
use crate::{CommitName, Outcome, Placed, TxnId};

/// What the log spends on an entry in memory, beside its commands.
const ENTRY_OVERHEAD_BYTES: usize = 128;

/// A log entry is a list of these. Add new ones at the end.
#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    Commit { name: CommitName, outcome: Outcome, writes: Vec<Placed> },
    Prepare(TxnId, Prepared),
    Finish { txn: TxnId, committed_at: Option<Timestamp> },
    Forbid(TxnId),
    Seal,
    Flushed { sealed_at: u64, run: Run },
    Compacted { range: KeyRange, inputs: Vec<Run>, output: Run },
    Freeze(Move),
    Adopt(Move, Handoff),
    Release(Move),
    OpenGeneration(u64),
    Expire(Horizons),
    SetRegister(String, Bytes),
    Divide(Bytes),
    Merge(Bytes),
    Ingest(Ingest),
    Restore(Stored),
    Graft(KeyRange, Tree),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Prepared {
    pub name: CommitName,
    pub decider: LogId,
    pub priority: Timestamp,
    pub claims: Vec<Claim>,
    pub writes: Vec<Placed>,
    /// The entry that prepared it, or 0 if a move brought it.
    pub index: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    log: LogId,
    /// The last entry applied.
    pub index: u64,
    /// By their first keys. The first of all holds this log's outcomes.
    splits: BTreeMap<Bytes, Split>,
    /// The last entry that may have changed them.
    pub splits_version: u64,
    pub prepared: BTreeMap<TxnId, Prepared>,
    forbidden: BTreeSet<TxnId>,
    pub inherited: Outcomes,
    /// No transaction that began before the usual one can commit.
    pub horizons: Horizons,
    /// That of the latest sweep.
    pub generation: u64,
    last_move_epoch: u64,
    /// The entry that sealed the memtable which is on its way to the bucket.
    pub sealed_at: Option<u64>,
    /// Kept for the layers above, which give them their meaning.
    pub registers: BTreeMap<String, Bytes>,
    #[serde(skip)]
    pub active: Memtable,
    #[serde(skip)]
    pub sealed: Option<Arc<Memtable>>,
    #[serde(skip)]
    log_bytes_since_seal: usize,
}

impl State {
    pub fn new(log: LogId) -> Self {
        let mut state = Self { log, ..Self::default() };
        state.insert_split(Split::new(DatabaseId::OUTCOMES.range()));
        if log == LogId::FIRST {
            let everything = KeyRange::new(DatabaseId::SYSTEM.key(&[]), DatabaseId::END.key(&[]));
            state.insert_split(Split::new(everything));
        }
        state
    }

    pub fn memtables(&self, with_sealed: bool) -> impl Iterator<Item = &Memtable> {
        [&self.active].into_iter().chain(self.sealed.as_deref().filter(|_| with_sealed))
    }

    pub fn files(&self) -> BTreeSet<FileName> {
        let trees = self.splits().map(|split| &split.tree).chain(self.inherited.trees());
        let prepared = self.prepared.values().flat_map(|prepared| &prepared.writes);
        let loaded = prepared.filter_map(Placed::loaded).flat_map(Run::files);
        trees.flat_map(|tree| tree.files()).chain(loaded).collect()
    }

    pub fn lacks_sealed_rows(&self) -> bool {
        self.sealed_at.is_some() && self.sealed.is_none()
    }

    /// The memory that the next flush will free.
    pub fn unsealed_bytes(&self) -> usize {
        self.active.bytes().max(self.log_bytes_since_seal)
    }

    pub fn is_forbidden(&self, txn: &TxnId) -> bool {
        txn.begin < self.horizons.usual() || self.forbidden.contains(txn)
    }

    /// The transactions that were prepared by that index, and may yet commit at or before `at`.
    pub fn prepared_by(&self, at: Timestamp, index: u64) -> impl Iterator<Item = &Prepared> {
        let begun = self.prepared.iter().take_while(move |(txn, _)| txn.begin < at);
        begun.map(|(_, prepared)| prepared).filter(move |prepared| prepared.index <= index)
    }

    pub fn has_prepared_write(&self, span: &Span, at: Timestamp, index: u64) -> bool {
        self.prepared_by(at, index)
            .any(|prepared| prepared.writes.iter().any(|write| write.span.overlaps(span)))
    }

    /// Returns whether the command took effect.
    fn apply(&mut self, command: Command, snapshot: &mut Option<SnapshotStep>) -> bool {
        if !matches!(
            command,
            Command::Commit { .. }
                | Command::Prepare(..)
                | Command::Finish { .. }
                | Command::Forbid(_)
                | Command::SetRegister(..)
        ) {
            self.splits_version = self.index;
        }
        match command {
            Command::Commit { outcome, .. }
                if self.is_forbidden(&outcome.txn) || self.is_retired() =>
            {
                return false;
            }
            Command::Commit { writes, .. } | Command::Prepare(_, Prepared { writes, .. })
                if !writes.iter().filter_map(Placed::loaded).all(|run| self.admits(run, &[])) =>
            {
                return false;
            }
            Command::Commit { name, outcome, writes } => {
                let Outcome { timestamp, .. } = outcome;
                self.write(writes, timestamp);
                let value = Some(record::encode(&outcome).into());
                self.active.insert(&name.key(), Version { timestamp, value });
            }
            Command::Prepare(txn, _) if self.is_forbidden(&txn) => return false,
            Command::Prepare(txn, prepared) => {
                self.add_prepared(txn, Prepared { index: self.index, ..prepared })
            }
            Command::Finish { txn, committed_at } => {
                if let Some((prepared, timestamp)) = self.prepared.remove(&txn).zip(committed_at) {
                    self.write(prepared.writes, timestamp);
                }
            }
            Command::Forbid(txn) => drop(self.forbidden.insert(txn)),
            Command::Seal if self.sealed_at.is_some() => return false,
            Command::Seal => {
                self.splits
                    .values_mut()
                    .for_each(|split| split.is_in_sealed = self.active.has_any_in(&split.range));
                self.sealed = Some(Arc::new(std::mem::take(&mut self.active)));
                (self.sealed_at, self.log_bytes_since_seal) = (Some(self.index), 0);
                *snapshot = Some(SnapshotStep::Capture(record::encode(self).into()));
            }
            Command::Flushed { sealed_at, run }
                if self.sealed_at != Some(sealed_at) || !self.admits(&run, &[]) =>
            {
                return false;
            }
            Command::Flushed { run, .. } => {
                for split in self.splits.values_mut().filter(|split| split.is_in_sealed) {
                    split.tree.add(run.clip(&split.range));
                    split.is_in_sealed = false;
                }
                (self.sealed_at, self.sealed) = (None, None);
                *snapshot = Some(SnapshotStep::Durable);
            }
            Command::Compacted { range, inputs, output } => {
                return self.admits(&output, &inputs)
                    && self.publish_compaction(&range, &inputs, output);
            }
            Command::Ingest(ingest) => return self.admits(&ingest.run, &[]) && self.ingest(ingest),
            Command::Graft(range, tree) => return self.graft(range, tree),
            Command::Restore(stored) => self.restore(stored),
            Command::Divide(key) => self.divide(&key),
            Command::Merge(key) => return self.merge(&key),
            Command::Freeze(moving) => return self.freeze(&moving),
            Command::Adopt(moving, handoff) => return self.adopt(&moving, handoff),
            Command::Release(moving) => return self.release(&moving),
            Command::OpenGeneration(generation) => {
                self.generation = self.generation.max(generation)
            }
            Command::Expire(horizons) => {
                self.horizons.advance(&horizons);
                let horizon = horizons.usual();
                self.inherited.expire(horizon);
                self.forbidden.retain(|txn| txn.begin >= horizon);
                self.outcomes_mut().tree.expire(horizon);
            }
            Command::SetRegister(name, value) => drop(self.registers.insert(name, value)),
        }
        true
    }

    fn write(&mut self, writes: Vec<Placed>, timestamp: Timestamp) {
        for placed in writes {
            match placed.loaded() {
                Some(run) => self.add_run(placed.span.to_range(), &run.stamped(timestamp)),
                None => placed.apply(timestamp, &mut self.active),
            }
        }
    }

    /// A sweep may delete any outdated file that no log reported.
    pub fn admits(&self, new_run: &Run, held: &[Run]) -> bool {
        let held: BTreeSet<_> = held.iter().flat_map(Run::files).collect();
        new_run
            .files()
            .all(|file| !file.origin.is_outdated_in(self.generation) || held.contains(&file))
    }

    /// A move can bring together parts of one transaction that were prepared apart.
    fn add_prepared(&mut self, txn: TxnId, mut prepared: Prepared) {
        if let Some(other) = self.prepared.remove(&txn) {
            prepared.claims.extend(other.claims);
            prepared.writes.extend(other.writes);
            prepared.index = prepared.index.min(other.index);
        }
        self.prepared.insert(txn, prepared);
    }
}

pub struct Shared(pub RwLock<State>);

impl Machine for Shared {
    fn apply(&self, index: u64, entry: &Bytes) -> Result<Applied, toji_encoding::Error> {
        // The log and the memtable let go of an entry at the same flush, so one copy serves both.
        let commands: Vec<Command> = record::decode_sharing(entry)?;
        let mut state = self.0.write();
        state.index = index;
        state.log_bytes_since_seal += entry.len() + ENTRY_OVERHEAD_BYTES;
        let mut snapshot = None;
        let verdicts =
            commands.into_iter().map(|command| state.apply(command, &mut snapshot)).collect();
        Ok(Applied { verdicts, snapshot })
    }

    fn restore(&self, snapshot: &[u8]) -> Result<(), toji_encoding::Error> {
        *self.0.write() = record::decode(snapshot)?;
        Ok(())
    }
}
