//! Writing files, for the followers to adopt through the log: flushes, compactions and bulk loads.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures::TryFutureExt;
use toji_encoding::Span;
use toji_storage::Error::{Damaged, Missing};
use toji_storage::{Compaction, Retention};
use tokio::time::{sleep, timeout};

use super::Leader;
use crate::calls::{Barrier, Expire, Graft, Ingest, Persist, Survey, Surveyed};
use crate::read::WAIT_LIMIT;
use crate::state::{Command, Split, State};
use crate::{Error, Stored};

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// With so many runs in a split, new ones wait for compaction, and in the end so do writers.
const MOST_RUNS: usize = 24;

impl Leader {
    pub(super) fn memtable_bytes(&self) -> usize {
        self.reader.memtable_bytes.load(Ordering::Relaxed)
    }

    /// Holds writers back while one memtable is being flushed and the next is already overfull.
    pub(super) async fn wait_for_room(&self) -> Result<(), Error> {
        let has_room = |state: &State| state.unsealed_bytes() < 2 * self.memtable_bytes();
        if !has_room(&self.state()) {
            self.wants_flush.notify_one();
            Box::pin(self.wait_until(has_room)).await.map_err(|_| Error::LogFull)?;
        }
        Ok(())
    }

    async fn wait_until(&self, holds: impl Fn(&State) -> bool) -> Result<(), Error> {
        let mut applied = self.reader.applied.clone();
        let wait = async {
            while !holds(&self.state()) {
                applied.changed().await.map_err(|_| Error::NoLeader)?;
            }
            Ok(())
        };
        timeout(WAIT_LIMIT, wait).await.map_err(|_| Error::Blocked)?
    }

    pub(super) async fn wait_for_fewer_runs(&self, than: usize) -> Result<(), Error> {
        let is_behind = |split: &Split| split.tree.runs().len() >= than && self.can_compact(split);
        while self.state().splits().any(is_behind) {
            self.wants_compaction.notify_one();
            timeout(WAIT_LIMIT, self.has_compacted.notified()).await.map_err(|_| Error::LogFull)?;
        }
        Ok(())
    }

    /// A damaged file must not keep the node's other splits from being compacted, or written.
    fn can_compact(&self, split: &Split) -> bool {
        let damaged = self.damaged_files.lock();
        !split.is_leaving
            && (damaged.is_empty() || split.tree.files().all(|f| !damaged.contains(&f)))
    }

    /// Flushes a full memtable. One that fills slowly is flushed by the next checkpoint.
    pub(super) async fn flush_when_due(self: Arc<Self>) {
        let is_full = |state: &State| state.unsealed_bytes() >= self.memtable_bytes();
        loop {
            match self.wait_for_fewer_runs(MOST_RUNS).and_then(|()| self.flush_if(is_full)).await {
                Ok(true) => {}
                Ok(false) => self.wants_flush.notified().await,
                Err(error) => {
                    tracing::warn!(%error, "a flush failed, and will be tried again");
                    sleep(RETRY_AFTER).await;
                }
            }
        }
    }

    /// Finishes any flush that was begun, and then makes another if it `is_needed`.
    pub(super) async fn flush_if(&self, is_needed: impl Fn(&State) -> bool) -> Result<bool, Error> {
        let _turn = self.one_flush.lock().await;
        self.write_sealed().await?;
        let is_needed = is_needed(&self.state());
        if is_needed {
            self.propose(Command::Seal).await?;
            self.write_sealed().await?;
        }
        Ok(is_needed)
    }

    async fn write_sealed(&self) -> Result<(), Error> {
        while let Some((sealed_at, memtable)) = {
            let state = self.state();
            state.sealed_at.zip(state.sealed.clone())
        } {
            let run = self.reader.store.flush(memtable, self.reader.origin(&self.config)).await?;
            self.propose(Command::Flushed { sealed_at, run }).await?;
            self.wants_compaction.notify_one();
        }
        Ok(())
    }

    pub(super) async fn compact_when_due(self: Arc<Self>) {
        loop {
            let compacted = self.compact().await;
            self.has_compacted.notify_waiters();
            match compacted {
                Ok(true) => {}
                Ok(false) => self.wants_compaction.notified().await,
                Err(Error::Storage(error @ (Damaged { file, .. } | Missing(file)))) => {
                    tracing::error!(%error, "a split cannot be compacted until the next sweep");
                    self.damaged_files.lock().insert(file);
                }
                Err(error) => {
                    tracing::warn!(%error, "a compaction failed, and will be tried again");
                    sleep(RETRY_AFTER).await;
                }
            }
        }
    }

    /// Compacts the split with the most runs, of those that need it. Returns whether there was one.
    async fn compact(&self) -> Result<bool, Error> {
        let chosen = {
            let state = self.state();
            let rows = Retention::ReadsFrom(state.horizons.clone());
            let outcomes = Retention::WritesFrom(state.horizons.usual());
            let due = state.splits().filter(|split| self.can_compact(split)).filter_map(|split| {
                let retention = if split.holds_outcomes() { &outcomes } else { &rows };
                Some((split, Compaction::choose(&split.tree, retention)?))
            });
            let worst = due.max_by_key(|(split, _)| split.tree.runs().len());
            worst.map(|(split, compaction)| (split.range.clone(), compaction))
        };
        let Some((range, compaction)) = chosen else { return Ok(false) };
        let origin = self.reader.origin(&self.config);
        let output = compaction.run(&self.reader.store, &range, origin).await?;
        self.propose(Command::Compacted { range, inputs: compaction.inputs, output }).await?;
        tracing::debug!("compacted");
        Ok(true)
    }

    pub(crate) async fn ingest(&self, call: &Ingest) -> Result<(), Error> {
        self.wait_for_fewer_runs(MOST_RUNS).await?;
        if self.propose(Command::Ingest(call.clone())).await? {
            tracing::debug!("adopted files from a bulk load");
            self.wants_compaction.notify_one();
            return Ok(());
        }
        let state = self.state();
        let horizon = state.horizons.at(&call.range.start);
        Err(match state.serves(&Span::Range(call.range.clone())) {
            true if call.timestamp <= horizon => Error::TooOld(horizon),
            true if !state.admits(&call.run, &[]) => Error::Outdated(state.generation),
            _ => Error::Moved,
        })
    }

    pub(crate) async fn graft(&self, Graft(splits): &Graft) -> Result<(), Error> {
        let commands: Vec<_> = splits
            .iter()
            .map(|(range, tree)| Command::Graft(range.clone(), tree.clone()))
            .collect();
        if self.propose_all(&commands).await?.contains(&false) { Err(Error::Moved) } else { Ok(()) }
    }

    pub(crate) async fn persist(&self, &Persist(stamp): &Persist) -> Result<Stored, Error> {
        let (_, index) = self.barrier(&Barrier { reached: Some(stamp) }).await?;
        self.wait_until(|state| state.prepared_by(stamp.timestamp, index).next().is_none()).await?;
        // Even with no rows, since that cuts the log.
        self.flush_if(|_| true).await?;
        Ok(self.state().stored(stamp.timestamp))
    }

    /// Starts a new log from a checkpoint, and sets these registers in the same entry.
    pub async fn restore(
        &self,
        stored: Stored,
        registers: Vec<(&str, Bytes)>,
    ) -> Result<(), Error> {
        let set = |(name, value): (&str, _)| Command::SetRegister(name.to_owned(), value);
        let commands = [Command::Restore(stored)].into_iter().chain(registers.into_iter().map(set));
        self.propose_all(&commands.collect::<Vec<_>>()).await.map(drop)
    }

    pub(crate) async fn survey(&self, call: &Survey) -> Result<Surveyed, Error> {
        self.propose(Command::OpenGeneration(call.generation)).await?;
        let state = self.state();
        Ok(Surveyed {
            files: state.files(),
            oldest_prepared: state.prepared.keys().next().map(|txn| txn.begin),
        })
    }

    pub(crate) async fn expire(&self, Expire(horizons): &Expire) -> Result<(), Error> {
        self.propose(Command::Expire(horizons.clone())).await?;
        self.damaged_files.lock().clear();
        self.wants_compaction.notify_one();
        Ok(())
    }
}
