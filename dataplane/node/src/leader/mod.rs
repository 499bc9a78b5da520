//! What only the leader does. All that is kept here dies with its tenure.

mod files;
mod loads;
mod outcomes;
mod pipeline;
mod splits;
mod transactions;

use std::collections::BTreeSet;
use std::future::Future;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Mutex, RwLockReadGuard};
use toji_encoding::{KeyRange, record};
use toji_replication::{Replica, Tenure};
use toji_storage::FileName;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;

use crate::calls::Barrier;
use crate::locks::Locks;
use crate::read::Reader;
use crate::state::{Command, State};
use crate::{Config, Deciders, Error, Oracle, Stamp};

/// Where both are held, `locks` is taken before the state.
pub struct Leader {
    replica: Arc<Replica>,
    tenure: Arc<Tenure>,
    reader: Reader,
    config: Config,
    oracle: Arc<dyn Oracle>,
    deciders: Arc<dyn Deciders>,
    locks: Mutex<Locks>,
    steps: mpsc::UnboundedSender<pipeline::Step>,
    /// Odd while a batch of commits that has asked for timestamps is not yet applied.
    stamping: watch::Sender<u64>,
    has_doubts: Notify,
    wants_flush: Notify,
    wants_compaction: Notify,
    has_compacted: Notify,
    damaged_files: Mutex<BTreeSet<FileName>>,
    one_flush: tokio::sync::Mutex<()>,
    one_move: tokio::sync::Mutex<()>,
}

/// What a node has in its care.
pub struct Inventory {
    pub served: Vec<KeyRange>,
    pub files: BTreeSet<FileName>,
    pub prepared_transactions: usize,
}

impl Leader {
    /// Also returns the leader's own work, which never ends.
    pub(crate) fn new(
        replica: Arc<Replica>,
        tenure: Arc<Tenure>,
        reader: Reader,
        config: Config,
        oracle: Arc<dyn Oracle>,
        deciders: Arc<dyn Deciders>,
    ) -> (Arc<Self>, impl Future<Output = ()>) {
        let (steps, queue) = mpsc::unbounded_channel();
        let leader = Arc::new(Self {
            locks: Mutex::new(Locks::new(tenure.id())),
            replica,
            tenure,
            reader,
            config,
            oracle,
            deciders,
            steps,
            stamping: watch::Sender::new(0),
            has_doubts: Notify::new(),
            wants_flush: Notify::new(),
            wants_compaction: Notify::new(),
            has_compacted: Notify::new(),
            damaged_files: Mutex::default(),
            one_flush: Default::default(),
            one_move: Default::default(),
        });
        leader.match_all_prepared(true);
        let mut duties = JoinSet::new();
        duties.spawn(leader.clone().run_pipeline(queue));
        duties.spawn(leader.clone().settle_overdue());
        duties.spawn(leader.clone().flush_when_due());
        duties.spawn(leader.clone().compact_when_due());
        (leader, async {
            duties.join_all().await;
            std::future::pending().await
        })
    }

    pub fn tenure(&self) -> &Tenure {
        &self.tenure
    }

    pub fn inventory(&self) -> Result<Inventory, Error> {
        let state = self.state();
        let served = state.splits().filter(|split| !split.is_leaving && !split.holds_outcomes());
        self.check_lease().map(|()| Inventory {
            served: served.map(|split| split.range.clone()).collect(),
            // A retired log's outcomes are its heir's to keep.
            files: if state.is_retired() { BTreeSet::new() } else { state.files() },
            prepared_transactions: state.prepared.len(),
        })
    }

    /// A value that the log keeps for the layers above.
    pub fn register(&self, name: &str) -> Option<Bytes> {
        self.state().registers.get(name).cloned()
    }

    pub async fn set_register(&self, name: &str, value: Bytes) -> Result<(), Error> {
        self.propose(Command::SetRegister(name.to_owned(), value)).await.map(drop)
    }

    /// For answers that do not go through the log.
    pub fn check_lease(&self) -> Result<(), Error> {
        if self.tenure.holds_lease() { Ok(()) } else { Err(Error::NoLeader) }
    }

    pub(crate) async fn barrier(&self, call: &Barrier) -> Result<(Stamp, u64), Error> {
        let stamp = match call.reached {
            Some(stamp) => stamp,
            None => self.oracle.stamps(0, false).await?,
        };
        // Commits that ask for timestamps from here on get later ones.
        let stamping = *self.stamping.borrow();
        if stamping % 2 == 1 {
            let mut progress = self.stamping.subscribe();
            let applied = async { progress.wait_for(|&now| now > stamping).await.map(drop).ok() };
            Box::pin(self.tenure.during(applied)).await?;
        }
        let index = self.state().index;
        self.check_lease().map(|()| (stamp, index))
    }

    fn state(&self) -> RwLockReadGuard<'_, State> {
        self.reader.state.0.read()
    }

    /// Returns whether the command took effect.
    async fn propose(&self, command: Command) -> Result<bool, Error> {
        Ok(self.propose_all(&[command]).await?[0])
    }

    async fn propose_all(&self, commands: &[Command]) -> Result<Vec<bool>, Error> {
        Ok(self.tenure.propose(record::encode(commands).into()).await?)
    }
}
