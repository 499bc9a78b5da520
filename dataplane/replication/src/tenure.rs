use std::future::Future;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use bytes::Bytes;
use openraft::async_runtime::watch::WatchReceiver;
use openraft::impls::ProgressResponder;
use openraft::type_config::alias::{CommittedLeaderIdOf, WatchReceiverOf};
use openraft::{Instant, RaftMetrics};
use tokio::sync::{Mutex, watch};

use crate::replica::ELECTION_TIMEOUT_MAX;
use crate::{Command, Raft, Types, pieces};

/// Followers refuse other candidates for longer, which leaves room for clocks 25% apart in rate.
const LEASE: Duration = ELECTION_TIMEOUT_MAX.checked_div(5).unwrap().saturating_mul(4);

/// The tenure has ended. A command that met this may still be applied.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("this pod no longer leads its node")]
pub struct Deposed;

/// One unbroken stretch of leading. Whatever a leader keeps in memory dies with it.
pub struct Tenure {
    raft: Raft,
    metrics: WatchReceiverOf<Types, RaftMetrics<Types>>,
    leader: CommittedLeaderIdOf<Types>,
    term: u64,
    first_index: u64,
    has_ended: watch::Sender<bool>,
    lease_uses: AtomicU32,
    /// Held while a command enters Raft's queue, so that none enters after the end.
    queue_door: Mutex<()>,
}

impl Tenure {
    /// Returns once all earlier commands have been applied here.
    pub(crate) async fn begin(raft: &Raft) -> Option<Self> {
        let leader = raft.as_leader().ok()?;
        let first = raft.write_blank().await.ok()?.log_id;
        (*first.committed_leader_id() == leader.to_committed_leader_id()).then(|| Self {
            raft: raft.clone(),
            metrics: raft.metrics(),
            leader: leader.to_committed_leader_id(),
            term: leader.term(),
            first_index: first.index,
            has_ended: watch::Sender::new(false),
            lease_uses: AtomicU32::new(0),
            queue_door: Mutex::new(()),
        })
    }

    pub(crate) async fn end(&self) {
        self.has_ended.send_replace(true);
        drop(self.queue_door.lock().await);
    }

    /// Differs between any two tenures of a log, and rises.
    pub fn id(&self) -> u64 {
        self.first_index
    }

    /// Whether no other pod can be leading now.
    pub fn holds_lease(&self) -> bool {
        self.lease_uses.fetch_add(1, Ordering::Relaxed);
        self.was_heard_within(LEASE)
    }

    pub(crate) fn take_lease_uses(&self) -> u32 {
        self.lease_uses.swap(0, Ordering::Relaxed)
    }

    pub(crate) fn was_heard_within(&self, period: Duration) -> bool {
        let metrics = self.metrics.borrow_watched();
        let is_alone = || metrics.committed_membership_config.nodes().count() == 1;
        (metrics.state.is_leader()
            && metrics.current_term == self.term
            && metrics.running_state.is_ok())
            && (metrics
                .last_quorum_acked
                .is_some_and(|heard| heard.into_inner().elapsed() < period)
                || is_alone())
            && !*self.has_ended.borrow()
    }

    /// Logs a command, and returns its verdicts once it has been applied here.
    pub async fn propose(&self, mut command: Bytes) -> Result<Vec<bool>, Deposed> {
        let applied = {
            let _door = self.queue_door.lock().await;
            let mut unfinished = EndIfDropped(None);
            while let Some(piece) = pieces::take_full(&mut command) {
                unfinished.0 = Some(self);
                Box::pin(async { self.enqueue(piece).await?.await }).await?;
            }
            let applied = self.enqueue(command).await?;
            unfinished.0 = None;
            applied
        };
        applied.await
    }

    /// Returns once an entry is in Raft's queue, with the wait for it to be applied.
    async fn enqueue(
        &self,
        entry: Bytes,
    ) -> Result<impl Future<Output = Result<Vec<bool>, Deposed>>, Deposed> {
        if *self.has_ended.borrow() {
            return Err(Deposed);
        }
        let (responder, applied) = ProgressResponder::complete_only();
        let write = self.raft.write(Command(entry)).responder(responder).with_leader(self.leader);
        write.await.map_err(|_| Deposed)?;
        Ok(async move {
            match self.during(applied).await? {
                Ok(Ok(response)) => Ok(response.data),
                // Only a new tenure can know whether the command is in the log.
                _ => {
                    self.has_ended.send_replace(true);
                    Err(Deposed)
                }
            }
        })
    }

    /// Runs `work` until it is done or the tenure ends.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> Result<T, Deposed> {
        let ended =
            async { self.has_ended.subscribe().wait_for(|&has_ended| has_ended).await.is_ok() };
        tokio::select! {
            biased;
            result = work => Ok(result),
            _ = ended => Err(Deposed),
        }
    }
}

/// No other command may follow one that was left in pieces.
struct EndIfDropped<'a>(Option<&'a Tenure>);

impl Drop for EndIfDropped<'_> {
    fn drop(&mut self) {
        if let Some(tenure) = self.0 {
            tenure.has_ended.send_replace(true);
        }
    }
}
