//! Writing files, for the followers to adopt through the log: flushes and compactions.

use std::sync::Arc;
use std::time::Duration;

use toji_env::Instant;
use toji_storage::{Compaction, Origin, Retention};
use tokio::time::{sleep, timeout};

use super::Leader;
use crate::Error;
use crate::calls::{Expire, Survey, Surveyed};
use crate::read::WAIT_LIMIT;
use crate::state::Command;

const RETRY_AFTER: Duration = Duration::from_secs(1);

impl Leader {
    /// Holds writers back while one memtable is being flushed and the next is already overfull.
    pub(super) async fn wait_for_room(&self) -> Result<(), Error> {
        let has_room = || self.state().unsealed_bytes() < 2 * self.config.memtable_bytes;
        if !has_room() {
            self.wants_flush.notify_one();
            let mut applied = self.reader.applied.clone();
            let room = async { while !has_room() && applied.changed().await.is_ok() {} };
            Box::pin(timeout(WAIT_LIMIT, room)).await.map_err(|_| Error::LogFull)?;
        }
        Ok(())
    }

    pub(super) async fn flush_when_due(self: Arc<Self>) {
        let mut last_flush = Instant::now();
        loop {
            let is_due = {
                let state = self.state();
                state.sealed_at.is_some()
                    || state.unsealed_bytes() >= self.config.memtable_bytes
                    || state.active.bytes() > 0 && last_flush.elapsed() >= self.config.memtable_age
            };
            if !is_due {
                timeout(self.config.memtable_age / 8, self.wants_flush.notified()).await.ok();
            } else if let Err(error) = self.flush().await {
                tracing::warn!(%error, "a flush failed, and will be tried again");
                sleep(RETRY_AFTER).await;
            } else {
                last_flush = Instant::now();
            }
        }
    }

    /// Writes out the sealed memtable, after sealing the active one if there is none.
    pub(super) async fn flush(&self) -> Result<(), Error> {
        let _turn = self.one_flush.lock().await;
        if self.state().sealed_at.is_none() {
            self.propose(Command::Seal).await?;
        }
        while let Some((sealed_at, memtable)) = {
            let state = self.state();
            state.sealed_at.zip(state.sealed.clone())
        } {
            let run = self.reader.store.flush(memtable, self.origin()).await?;
            self.propose(Command::Flushed { sealed_at, run }).await?;
        }
        self.wants_compaction.notify_one();
        Ok(())
    }

    pub(super) async fn compact_when_due(self: Arc<Self>) {
        loop {
            match self.compact().await {
                Ok(true) => {}
                Ok(false) => self.wants_compaction.notified().await,
                Err(error) => {
                    tracing::warn!(%error, "a compaction failed, and will be tried again");
                    sleep(RETRY_AFTER).await;
                }
            }
        }
    }

    /// Compacts the split with the most runs, of those that need it. Returns whether there was one.
    async fn compact(&self) -> Result<bool, Error> {
        let (horizon, chosen) = {
            let state = self.state();
            let due = state.splits().filter(|split| !split.is_leaving);
            let due = due.filter_map(|split| Some((split, Compaction::choose(&split.tree)?)));
            let worst = due.max_by_key(|(split, _)| split.tree.runs().len());
            (state.horizon, worst.map(|(split, compaction)| (split.clone(), compaction)))
        };
        let Some((split, compaction)) = chosen else { return Ok(false) };
        let retention = match split.holds_outcomes() {
            true => Retention::WritesFrom(horizon),
            false => Retention::ReadsFrom(horizon),
        };
        let output =
            compaction.run(&self.reader.store, &split.range, retention, self.origin()).await?;
        self.propose(Command::Compacted {
            range: split.range,
            inputs: compaction.inputs,
            output,
            horizon,
        })
        .await?;
        tracing::debug!("compacted");
        Ok(true)
    }

    fn origin(&self) -> Origin {
        Origin { claim: self.config.claim, generation: self.state().generation }
    }

    pub(crate) async fn survey(&self, call: &Survey) -> Result<Surveyed, Error> {
        self.propose(Command::OpenGeneration(call.generation)).await?;
        let state = self.state();
        Ok(Surveyed {
            files: state.splits().flat_map(|split| split.tree.files()).collect(),
            oldest_prepared: state.prepared.keys().next().map(|txn| txn.begin),
        })
    }

    pub(crate) async fn expire(&self, call: &Expire) -> Result<(), Error> {
        self.propose(Command::Expire(call.horizon)).await.map(drop)
    }
}
