use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use toji_encoding::Timestamp;
use toji_env::peers::{Peers, Service};
use toji_env::{Disk, Env};
use toji_replication::{LogId, Member, NotLeader, Replica};
use toji_storage::{Memtable, Run, Sizes, Store, Tree};
use tokio::sync::watch;

use crate::calls::{Barrier, Call, Request};
use crate::link::share_spares;
use crate::read::Reader;
use crate::sampler::Sampler;
use crate::state::{Shared, State};
use crate::{
    ActivityLog, Batcher, Deciders, Error, Fragments, Leader, Oracle, Page, Report, Rows, Stamp,
    Traffic,
};

/// How long a read waits for this pod to catch up with its leader.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(2);

#[derive(Debug, Clone)]
pub struct Config {
    pub log: LogId,
    pub member: Member,
    /// All the node's pods, this one among them.
    pub addresses: Arc<[Arc<str>]>,
    pub claim: u64,
}

/// One pod's share of a node.
pub struct Node {
    config: Config,
    replica: Arc<Replica>,
    reader: Reader,
    leader: watch::Sender<Option<Arc<Leader>>>,
    is_leaving: AtomicBool,
    fragments: RwLock<Option<Weak<dyn Fragments>>>,
    traffic: Mutex<Traffic>,
    /// Every commit up to this timestamp has been applied here, or is prepared.
    complete_until: AtomicU64,
    new_barriers: Batcher<(), (Stamp, u64)>,
    known_barriers: Batcher<Stamp, (Stamp, u64)>,
}

#[derive(Debug, Clone, Copy)]
pub struct Holdings {
    pub splits: usize,
    pub files: usize,
    pub stored_bytes: u64,
    pub memtable_bytes: usize,
}

impl Node {
    /// The memtable is flushed when it reaches `memtable_bytes`.
    pub fn open<'a>(
        env: &'a Env,
        disk: Arc<dyn Disk>,
        peers: &'a Peers,
        (store, memtable_bytes): (Store, usize),
        config: Config,
    ) -> BoxFuture<'a, io::Result<Arc<Self>>> {
        Box::pin(async move {
            let state = Arc::new(Shared(RwLock::new(State::new(config.log))));
            let own = (config.log, config.member.clone());
            let replica =
                Replica::open(env, disk, peers, own, config.addresses.clone(), state.clone())
                    .await?;

            let (log, route) = (config.log, Arc::new(replica.route()));
            let ask = move |reached: Option<Stamp>| {
                let route = route.clone();
                async move {
                    let answer: Result<_, Error> = route
                        .call(Barrier::LANE, Service::Node, &(log, Barrier { reached }.wire()))
                        .await?;
                    answer.map(std::iter::repeat)
                }
            };
            let ask_known = ask.clone();
            let node = Arc::new(Self {
                config,
                reader: Reader {
                    state,
                    store,
                    memtable_bytes: Arc::new(memtable_bytes.into()),
                    applied: replica.applied().clone(),
                    sampler: Arc::new(Sampler::new(env.clone())),
                },
                is_leaving: AtomicBool::new(false),
                fragments: RwLock::default(),
                traffic: Mutex::default(),
                replica,
                leader: watch::Sender::new(None),
                complete_until: AtomicU64::new(0),
                new_barriers: Batcher::new(move |_| ask(None)),
                known_barriers: Batcher::new(move |stamps: Vec<Stamp>| {
                    ask_known(stamps.into_iter().max_by_key(|stamp| stamp.timestamp))
                }),
            });
            node.answer_peers(peers);
            share_spares(peers, &node.reader.store, node.config.addresses.clone());
            Ok(node)
        })
    }

    fn answer_peers(self: &Arc<Self>, peers: &Peers) {
        let node = self.clone();
        peers
            .handle(Service::Report, move |mean_calls| std::future::ready(node.report(mean_calls)));
        let reader = self.reader.clone();
        peers.handle(Service::Warm, move |(trees, keys): (Vec<Tree>, Vec<Bytes>)| {
            reader.clone().warm(trees, keys)
        });
        let node = self.clone();
        peers.handle(Service::Node, move |(log, request): (LogId, Request)| {
            let leader =
                (log == node.config.log).then(|| node.leader().ok_or_else(|| node.not_leader()));
            async move {
                let Some(leader) = leader else { return Ok(Err(Error::Moved)) };
                Ok::<_, NotLeader>(request.run(&*leader?).await)
            }
        });
        let node = self.clone();
        peers.handle(
            Service::Rows,
            move |(log, at, reached, page): (LogId, Timestamp, Stamp, Page)| {
                let node = node.clone();
                async move {
                    if log != node.config.log {
                        return Ok(Err(Error::Moved));
                    }
                    match node.read(at, reached, &page).await {
                        // Another pod of this node may be better off.
                        Err(Error::NoLeader) => Err(NotLeader { hint: None }),
                        result => Ok(result),
                    }
                }
            },
        );
    }

    /// Keeps the node going, and leads it when elected. It returns only when the log has failed.
    pub fn run(
        &self,
        oracle: Arc<dyn Oracle>,
        deciders: Arc<dyn Deciders>,
    ) -> BoxFuture<'_, io::Error> {
        Box::pin(async move {
            let lead = async {
                let mut tenures = self.replica.tenure();
                loop {
                    let tenure = tenures.borrow_and_update().clone();
                    if let Some(tenure) = tenure {
                        let (reader, config) = (self.reader.clone(), self.config.clone());
                        let (leader, duties) = Leader::new(
                            self.replica.clone(),
                            tenure.clone(),
                            reader,
                            config,
                            oracle.clone(),
                            deciders.clone(),
                        );
                        self.leader.send_replace(Some(leader));
                        tenure.during(duties).await.ok();
                        self.leader.send_replace(None);
                    }
                    // One that a failed proposal ended is still there until the replica notices.
                    tenures.changed().await.ok();
                }
            };
            tokio::select! {
                failure = self.replica.run() => failure,
                never = lead => never,
            }
        })
    }

    /// Hands over the leadership, if this pod has it, and asks not to be given it again.
    pub async fn leave(&self) {
        self.is_leaving.store(true, Ordering::Relaxed);
        self.replica.hand_over(None).await;
    }

    pub fn resize(&self, store: Sizes, memtable_bytes: usize) {
        self.reader.store.resize(store);
        self.reader.memtable_bytes.store(memtable_bytes, Ordering::Relaxed);
    }

    /// A later handler is ignored while this one lives.
    pub fn serve_fragments(&self, handler: Weak<dyn Fragments>) {
        let mut own = self.fragments.write();
        if own.as_ref().and_then(Weak::upgrade).is_none() {
            *own = Some(handler);
        }
    }

    /// Writes files that any node may then [`crate::calls::Ingest`].
    pub async fn write_files(&self, rows: Arc<Memtable>, generation: u64) -> Result<Run, Error> {
        Ok(Box::pin(self.reader.store.flush(rows, self.origin_from(generation))).await?)
    }

    /// Writes files for a [`crate::Change::Load`].
    pub async fn load_files(
        &self,
        rows: &toji_storage::Sorted,
        generation: u64,
    ) -> Result<Run, Error> {
        Ok(Box::pin(self.reader.store.load(rows, self.origin_from(generation))).await?)
    }

    /// A node that has no keys yet takes no part in sweeps, and so must be told their generation.
    fn origin_from(&self, generation: u64) -> toji_storage::Origin {
        let mut origin = self.reader.origin(&self.config);
        origin.generation = origin.generation.max(generation);
        origin
    }

    /// Notes how many calls a second clients make to this pod.
    pub fn traffic(&self, own: u64) -> Traffic {
        let mut traffic = self.traffic.lock();
        traffic.own = own;
        *traffic
    }

    fn report(&self, mean_calls: u64) -> Report {
        let mut traffic = self.traffic.lock();
        traffic.mean = mean_calls;
        let follows = self.replica.standing().is_voter && self.replica.leader_address().is_some();
        Report {
            is_leader: self.leader().is_some(),
            is_well: follows && !self.is_leaving.load(Ordering::Relaxed),
            sample: self.reader.sampler.take(),
            client_calls: traffic.own,
        }
    }

    /// Stops the log, once [`Self::run`] has been dropped.
    pub async fn stop(&self) {
        self.leader.send_replace(None);
        self.replica.stop().await;
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    pub fn leader(&self) -> Option<Arc<Leader>> {
        self.leader.borrow().clone()
    }

    pub fn watch_leader(&self) -> watch::Receiver<Option<Arc<Leader>>> {
        self.leader.subscribe()
    }

    pub fn not_leader(&self) -> NotLeader {
        NotLeader { hint: self.replica.leader_address() }
    }

    pub fn holdings(&self) -> Holdings {
        let state = self.reader.state.0.read();
        let trees = || state.splits().map(|split| &split.tree);
        Holdings {
            splits: state.splits().filter(|split| !split.holds_outcomes()).count(),
            files: state.files().len(),
            stored_bytes: trees().map(|tree| tree.bytes()).sum(),
            memtable_bytes: state.memtables(true).map(|memtable| memtable.bytes()).sum(),
        }
    }

    /// The stored part of each split.
    pub fn trees(&self) -> Vec<Tree> {
        self.reader.state.0.read().splits().map(|split| split.tree.clone()).collect()
    }

    pub fn store(&self) -> &Store {
        &self.reader.store
    }

    pub fn activity(&self) -> &ActivityLog {
        &self.reader.sampler.activity
    }

    /// A new stamp, at which this pod can read at once.
    pub async fn now(&self) -> Result<Stamp, Error> {
        self.pass_barrier(None).await
    }

    /// Returns once this pod has applied all that its leader had. It takes no timestamp.
    pub async fn catch_up(&self) -> Result<(), Error> {
        self.pass_barrier(Some(Stamp::default())).await.map(drop)
    }

    pub(crate) async fn read(
        &self,
        at: Timestamp,
        reached: Stamp,
        page: &Page,
    ) -> Result<Rows, Error> {
        if at.0 > self.complete_until.load(Ordering::Acquire) {
            Box::pin(self.pass_barrier(Some(reached))).await?;
        }
        let answer = self.reader.page(at, page).await;
        // A sweep deletes only files that the log has let go of.
        if matches!(answer, Err(Error::Storage(toji_storage::Error::Missing(_)))) {
            Box::pin(self.catch_up()).await?;
        }
        let mut answer = answer?;
        if let Some(fragment) = &page.fragment {
            let handler = self.fragments.read().as_ref().and_then(Weak::upgrade);
            let rows = std::mem::take(&mut answer.found.rows);
            answer.found.output =
                Some(handler.ok_or(Error::NoLeader)?.run(fragment, at, rows).await);
        }
        Ok(answer)
    }

    async fn pass_barrier(&self, reached: Option<Stamp>) -> Result<Stamp, Error> {
        let (stamp, index) = match (self.leader(), reached) {
            (Some(leader), _) => leader.barrier(&Barrier { reached }).await?,
            (None, None) => self.new_barriers.ask(()).await?,
            (None, Some(reached)) => self.known_barriers.ask(reached).await?,
        };
        if *self.reader.applied.borrow() < index {
            let mut applied = self.reader.applied.clone();
            let caught_up =
                tokio::time::timeout(CATCH_UP_LIMIT, applied.wait_for(|&applied| applied >= index));
            Box::pin(caught_up).await.ok().and_then(Result::ok).ok_or(Error::NoLeader)?;
        }
        self.complete_until.fetch_max(stamp.timestamp.0, Ordering::Release);
        Ok(stamp)
    }
}
