use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::future::try_join_all;
use futures::stream::FuturesUnordered;
use parking_lot::{Mutex, RwLock};
use toji_encoding::{KeyRange, Timestamp};
use toji_env::peers::Peers;
use toji_env::{Env, Instant};
use toji_node::calls::{Call, Find, Finish, KeepAlive, Settle};
use toji_node::{
    CommitName, Deciders, Fragments, Link, Node, Outcome, Page, Row, Scanned, Stamp, TxnId,
};
use toji_replication::LogId;
use tokio::sync::mpsc;

use crate::lookups::Lookups;
use crate::patience::patiently;
use crate::transaction::Progress;
use crate::{Begin, Committed, Error, Map, Read, Transaction};

const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(1);
/// A transaction's begin timestamp need only be in the past, so it costs no trip under load.
const BEGIN_STALENESS: Duration = Duration::from_secs(1);

type NodeResult<T> = Result<T, toji_node::Error>;

/// Where the map comes from.
#[async_trait::async_trait]
pub trait Atlas: Send + Sync {
    /// The map as it stood at some time during this call. `None` if it is still at `known_version`.
    async fn fetch(&self, known_version: u64) -> NodeResult<Option<Arc<Map>>>;
}

/// Where a transaction's calls belong.
pub enum Home {
    Here,
    /// Another pod's internal address, which serves the Spanner API too.
    Pod(Arc<str>),
    /// Its pod has restarted or left.
    Gone,
}

/// One pod's way to the whole instance. [`Client::run`] must be running.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    node: Arc<Node>,
    peers: Peers,
    atlas: Arc<dyn Atlas>,
    /// This pod's position in its node.
    pod: u32,
    incarnation: u64,
    last_sequence: AtomicU64,
    map: RwLock<Arc<Map>>,
    links: RwLock<BTreeMap<LogId, Arc<Link>>>,
    /// The newest stamp heard, and when it was asked for.
    latest: Mutex<Option<(Stamp, Instant)>>,
    open: Mutex<BTreeMap<TxnId, Arc<Mutex<Progress>>>>,
    finishes: mpsc::UnboundedSender<(LogId, Finish)>,
    finishes_to_send: tokio::sync::Mutex<mpsc::UnboundedReceiver<(LogId, Finish)>>,
}

impl Client {
    pub fn new(env: &Env, peers: Peers, node: Arc<Node>, atlas: Arc<dyn Atlas>, map: Map) -> Self {
        let config = node.config();
        let pod = config.addresses.iter().position(|address| address == peers.address());
        let (finishes, finishes_to_send) = mpsc::unbounded_channel();
        Self(Arc::new(Shared {
            pod: pod.expect("a pod is one of its node's") as u32,
            incarnation: env.random(),
            last_sequence: AtomicU64::new(0),
            map: RwLock::new(Arc::new(map)),
            links: RwLock::new(BTreeMap::from([(
                config.log,
                Arc::new(Link::to_own(node.clone())),
            )])),
            latest: Mutex::new(None),
            open: Mutex::default(),
            finishes,
            finishes_to_send: finishes_to_send.into(),
            node,
            peers,
            atlas,
        }))
    }

    pub fn peers(&self) -> &Peers {
        &self.0.peers
    }

    pub fn map(&self) -> Arc<Map> {
        self.0.map.read().clone()
    }

    pub async fn refresh(&self) -> NodeResult<Arc<Map>> {
        self.0.atlas.fetch(self.map().version).await?.into_iter().for_each(|map| self.learn(map));
        Ok(self.map())
    }

    pub fn learn(&self, map: Arc<Map>) {
        let mut own = self.0.map.write();
        if map.version > own.version {
            let is_current = |log: &LogId| map.nodes.contains_key(log) || *log == self.own_log();
            self.0.links.write().retain(|log, _| is_current(log));
            *own = map;
        }
    }

    /// Asks a node's leader, once.
    pub async fn call<C: Call>(&self, node: LogId, call: &C) -> NodeResult<C::Answer> {
        self.link(node)?.call(call).await
    }

    /// A timestamp after every commit that has been acknowledged. Concurrent calls share one trip.
    pub async fn now(&self) -> Result<Stamp, Error> {
        let asked = Instant::now();
        let stamp = patiently!(self, self.0.node.now().await)?;
        let mut latest = self.0.latest.lock();
        if latest.is_none_or(|(latest, _)| latest.timestamp <= stamp.timestamp) {
            *latest = Some((stamp, asked));
        }
        Ok(stamp)
    }

    /// A past timestamp that this pod heard from the oracle within `max_age`, or else a new one.
    pub async fn recent(&self, max_age: Duration) -> Result<Stamp, Error> {
        let latest = *self.0.latest.lock();
        match latest {
            Some((stamp, asked)) if asked.elapsed() <= max_age => Ok(stamp),
            _ => Box::pin(self.now()).await,
        }
    }

    /// Reads a page at a timestamp, without locks. A future timestamp is waited for.
    pub async fn read(&self, at: Timestamp, read: &mut Read) -> Result<Vec<Row>, Error> {
        Ok(self.read_page(at, read, None).await?.rows)
    }

    pub(crate) async fn read_page(
        &self,
        at: Timestamp,
        read: &mut Read,
        fragment: Option<&Bytes>,
    ) -> Result<Scanned, Error> {
        let latest = *self.0.latest.lock();
        let reached = match latest {
            Some((stamp, _)) if at <= stamp.timestamp => stamp,
            _ => Box::pin(self.reach(at)).await?,
        };
        Ok(patiently!(self, self.read_once((at, reached), read, fragment).await)?)
    }

    async fn read_once(
        &self,
        (at, reached): (Timestamp, Stamp),
        read: &mut Read,
        fragment: Option<&Bytes>,
    ) -> NodeResult<Scanned> {
        let ask = async |node, page: &Page| self.link(node)?.read(at, reached, page).await;
        let lookups = fragment.map_or_else(|| Lookups::of(read, &self.0.map.read()), |_| None);
        if let Some(lookups) = lookups {
            let answers = try_join_all(lookups.pages.iter().map(|(&node, page)| ask(node, page)));
            let answers = Box::pin(answers).await?;
            let rows = lookups.advance(read, answers);
            return Ok(Scanned { rows_read: rows.len(), rows, output: None });
        }
        let next = read.next_page(&self.0.map.read());
        let Some((node, mut page)) = next else { return Ok(Scanned::default()) };
        page.fragment = fragment.cloned();
        let answer = ask(node, &page).await?;
        Ok(read.advance(&page, answer))
    }

    pub fn serve_fragments(&self, handler: Weak<dyn Fragments>) {
        self.0.node.serve_fragments(handler);
    }

    /// Whether this pod leads the first node. Work that one pod should do can be left to it.
    pub fn is_head(&self) -> bool {
        self.own_log() == LogId::FIRST && self.0.node.leader().is_some()
    }

    async fn reach(&self, at: Timestamp) -> Result<Stamp, Error> {
        loop {
            let now = self.now().await?;
            if now.timestamp >= at {
                return Ok(now);
            }
            tokio::time::sleep(at.since(now.timestamp).min(Duration::from_secs(60))).await;
        }
    }

    /// The keys within `range` at which its owner changes.
    pub async fn boundaries(&self, range: &KeyRange) -> Result<Vec<Bytes>, Error> {
        let map = patiently!(self, self.refresh().await)?;
        Ok(map.owners_of(range).into_iter().skip(1).map(|(_, part)| part.start).collect())
    }

    pub async fn begin(&self, begin: Begin) -> Result<Transaction, Error> {
        let id = TxnId {
            begin: self.recent(BEGIN_STALENESS).await?.timestamp,
            log: self.own_log(),
            pod: self.0.pod,
            incarnation: self.0.incarnation,
            sequence: self.0.last_sequence.fetch_add(1, Ordering::Relaxed),
        };
        let progress = Arc::new(Mutex::new(Progress::default()));
        self.0.open.lock().insert(id, progress.clone());
        Ok(Transaction::new(self.clone(), id, begin, progress))
    }

    pub async fn home(&self, id: TxnId) -> Result<Home, Error> {
        if (id.log, id.pod) == (self.own_log(), self.0.pod) {
            return Ok(if id.incarnation == self.0.incarnation { Home::Here } else { Home::Gone });
        }
        let node = patiently!(self, self.map_with(id.log).await)?.nodes.get(&id.log).cloned();
        Ok(node
            .and_then(|node| node.addresses.get(id.pod as usize).cloned())
            .map_or(Home::Gone, Home::Pod))
    }

    /// Asks every node to report this transaction's commit or forbid it for good.
    /// Fails with `Aborted` if it did not commit, and `Unknown` if it is too old to tell.
    pub async fn settle(&self, txn: TxnId) -> Result<Committed, Error> {
        if txn.begin > self.now().await?.timestamp {
            return Err(Error::Aborted("the transaction never began".into()));
        }
        tracing::debug!("asking every node about a transaction");
        let call = Settle { txn, name: CommitName::Txn(txn) };
        Committed::settled(patiently!(self, self.ask_every_node(&call).await))
    }

    /// The commit of a request that was sent before, if there was one.
    pub async fn find_request(&self, name: u128) -> Result<Option<Committed>, Error> {
        let call = Find(CommitName::Request(name));
        Ok(patiently!(self, self.ask_every_node(&call).await)?.map(Committed::from))
    }

    async fn ask_every_node(
        &self,
        call: &impl Call<Answer = Option<Outcome>>,
    ) -> NodeResult<Option<Outcome>> {
        let map = self.map();
        let ask = |node| async move {
            match self.call(node, call).await {
                Err(toji_node::Error::TooOld(horizon)) => Ok(Err(horizon)),
                result => result.map(Ok),
            }
        };
        let answers = try_join_all(map.used_logs().map(ask)).await?;
        if let Some(outcome) = answers.iter().find_map(|answer| answer.ok().flatten()) {
            return Ok(Some(outcome));
        }
        // A node that joins later gets what the others have forbidden along with its first keys.
        if !self.refresh().await?.used_logs().eq(map.used_logs()) {
            return Err(toji_node::Error::Moved);
        }
        answers
            .iter()
            .find_map(|answer| answer.err())
            .map_or(Ok(None), |horizon| Err(toji_node::Error::TooOld(horizon)))
    }

    /// Keeps open transactions' locks alive, and tells nodes how transactions ended. It never returns.
    pub fn run(&self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let mut finishes = self.0.finishes_to_send.lock().await;
            let (mut finishing, mut keeping) = (FuturesUnordered::new(), FuturesUnordered::new());
            let mut ticks = tokio::time::interval(KEEP_ALIVE_EVERY);
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            loop {
                tokio::select! {
                    // A node that never hears of the end finds it out for itself.
                    Some((node, finish)) = finishes.recv() => {
                        finishing.push(async move { patiently!(self, self.call(node, &finish).await).ok() });
                    }
                    _ = ticks.tick() => {
                        let calls = self.open_by_node().into_iter();
                        keeping.extend(calls.map(|(node, txns)| async move { self.call(node, &KeepAlive(txns)).await }));
                    }
                    Some(_) = finishing.next() => {}
                    Some(_) = keeping.next() => {}
                }
            }
        })
    }

    fn open_by_node(&self) -> BTreeMap<LogId, Vec<TxnId>> {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for (&txn, progress) in self.0.open.lock().iter() {
            progress
                .lock()
                .nodes
                .keys()
                .for_each(|&node| by_node.entry(node).or_default().push(txn));
        }
        by_node
    }

    pub(crate) fn finish_later(&self, node: LogId, finish: Finish) {
        self.0.finishes.send((node, finish)).ok();
    }

    pub(crate) fn forget(&self, txn: TxnId) {
        self.0.open.lock().remove(&txn);
    }

    pub(crate) fn node(&self) -> &Node {
        &self.0.node
    }

    pub fn own_log(&self) -> LogId {
        self.0.node.config().log
    }

    /// A map that has this node, unless the node has left the instance.
    async fn map_with(&self, node: LogId) -> NodeResult<Arc<Map>> {
        let map = self.map();
        if map.nodes.contains_key(&node) { Ok(map) } else { self.refresh().await }
    }

    fn link(&self, node: LogId) -> NodeResult<Arc<Link>> {
        if let Some(link) = self.0.links.read().get(&node) {
            return Ok(link.clone());
        }
        let map = self.map();
        let entry = map.nodes.get(&node).ok_or(toji_node::Error::Moved)?;
        let link =
            Arc::new(Link::to_other(&self.0.peers, node, &entry.addresses, self.0.pod as usize));
        Ok(self.0.links.write().entry(node).or_insert(link).clone())
    }
}

#[async_trait::async_trait]
impl Deciders for Client {
    async fn settle(&self, decider: LogId, call: Settle) -> NodeResult<Option<Outcome>> {
        // A node that leaves bequeaths its outcomes to the first.
        let heir =
            |map: Arc<Map>| if map.nodes.contains_key(&decider) { decider } else { LogId::FIRST };
        patiently!(
            self,
            async { self.call(heir(self.map_with(decider).await?), &call).await }.await
        )
    }
}
