//! Group commit. All that is waiting shares one request for timestamps and one log entry.

use std::sync::Arc;

use toji_encoding::Timestamp;
use toji_env::Instant;
use tokio::sync::{mpsc, oneshot};

use super::Leader;
use crate::calls::Catalog;
use crate::locks::Locks;
use crate::state::{Command, Prepared};
use crate::{CommitName, Error, Outcome, Placed, Stamp, Ticket, TxnId};

const MAX_BATCH_STEPS: usize = 1024;

pub enum Work {
    Commit { name: CommitName, catalog: Catalog, note: u64, writes: Vec<Placed>, ticket: Ticket },
    Prepare(Prepared),
    Finish { committed_at: Option<Timestamp> },
}

pub struct Step {
    txn: TxnId,
    work: Work,
    /// Gets a commit's timestamp.
    reply: oneshot::Sender<Result<Timestamp, Error>>,
}

impl Leader {
    pub(super) async fn submit(&self, txn: TxnId, work: Work) -> Result<Timestamp, Error> {
        let (reply, answer) = oneshot::channel();
        self.steps.send(Step { txn, work, reply }).map_err(|_| Error::NoLeader)?;
        answer.await.map_err(|_| Error::Lost)?
    }

    pub(super) async fn run_pipeline(self: Arc<Self>, mut queue: mpsc::UnboundedReceiver<Step>) {
        let mut batch = Vec::new();
        // After a failure, commands may be in the log unapplied. Barriers and locks must not pass them.
        while queue.recv_many(&mut batch, MAX_BATCH_STEPS).await > 0
            && self.run_batch(&mut batch).await.is_ok()
        {
            if self.state().unsealed_bytes() >= self.memtable_bytes() {
                self.wants_flush.notify_one();
            }
        }
    }

    async fn run_batch(&self, batch: &mut Vec<Step>) -> Result<(), Error> {
        let is_commit = |step: &&Step| matches!(step.work, Work::Commit { .. });
        let changes_catalog =
            |step: &Step| matches!(step.work, Work::Commit { catalog: Catalog::Change, .. });
        // The others were planned before the change, so they must come before it.
        batch.sort_by_key(changes_catalog);
        let commits = batch.iter().filter(is_commit).count() as u32;
        let mut next_stamp = Err(Error::NoLeader);
        if commits > 0 {
            self.stamping.send_modify(|count| *count += 1);
            next_stamp = self.oracle.stamps(commits, batch.iter().any(changes_catalog)).await;
        }

        let (mut commands, mut logged) =
            (Vec::with_capacity(batch.len()), Vec::with_capacity(batch.len()));
        for Step { txn, work, reply } in batch.drain(..) {
            match command(txn, work, &mut next_stamp) {
                Ok(command) => {
                    commands.push(command);
                    logged.push(reply);
                }
                Err(error) => {
                    self.locks.lock().postpone_commit(txn);
                    reply.send(Err(error)).ok();
                }
            }
        }
        if !commands.is_empty() {
            let verdicts = self.propose_all(&commands).await?;
            let mut locks = self.locks.lock();
            for ((command, reply), took_effect) in commands.iter().zip(logged).zip(verdicts) {
                let timestamp = self.adjust_locks(&mut locks, command);
                reply.send(if took_effect { Ok(timestamp) } else { Err(Error::Forbidden) }).ok();
            }
        }
        if commits > 0 {
            self.stamping.send_modify(|count| *count += 1);
        }
        Ok(())
    }

    /// Follows an applied command, and returns its commit timestamp.
    fn adjust_locks(&self, locks: &mut Locks, command: &Command) -> Timestamp {
        match command {
            Command::Commit { outcome, .. } => {
                locks.end_commit(outcome.txn);
                return outcome.timestamp;
            }
            Command::Prepare(txn, _) => {
                self.match_prepared(locks, *txn, false);
                locks.end_commit(*txn);
            }
            Command::Finish { txn, .. } => self.match_prepared(locks, *txn, true),
            _ => unreachable!("the pipeline makes no other command"),
        }
        Timestamp::default()
    }

    pub(super) fn match_prepared(&self, locks: &mut Locks, txn: TxnId, is_inherited: bool) {
        let state = self.state();
        let logged = state
            .prepared
            .get(&txn)
            .map(|p| (p.priority, &*p.claims, is_inherited || p.index == 0));
        locks.set_prepared(txn, logged, Instant::now());
        if locks.has_doubts {
            self.has_doubts.notify_one();
        }
    }
}

fn command(
    txn: TxnId,
    work: Work,
    next_stamp: &mut Result<Stamp, Error>,
) -> Result<Command, Error> {
    Ok(match work {
        Work::Prepare(prepared) => Command::Prepare(txn, prepared),
        Work::Finish { committed_at } => Command::Finish { txn, committed_at },
        Work::Commit { name, catalog, note, writes, ticket } => {
            // Whatever went wrong with the oracle, this commit has not been logged.
            let next = next_stamp.as_mut().map_err(|error| match error {
                Error::Stopped => Error::Stopped,
                _ => Error::NoLeader,
            })?;
            let stamp = *next;
            next.timestamp.0 += 1;
            if matches!(catalog, Catalog::PlannedOn(version) if version != stamp.catalog) {
                return Err(Error::StaleCatalog(stamp, ticket));
            }
            Command::Commit {
                name,
                outcome: Outcome { txn, timestamp: stamp.timestamp, note },
                writes,
            }
        }
    })
}
