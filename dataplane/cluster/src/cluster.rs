//! How any pod reaches the head, and becomes it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use parking_lot::RwLock;
use toji_encoding::key::DatabaseId;
use toji_encoding::{KeyRange, Timestamp};
use toji_env::Env;
use toji_env::peers::{Lane, Peers, Service};
use toji_node::{Batcher, Leader, Node, Oracle, Stamp};
use toji_replication::{LogId, Member, NotLeader, Route};
use toji_storage::Store;
use toji_txn::{Atlas, Client, Map};

use crate::echo::Echo;
use crate::head::{Answer, Equipment, Head, Question};
use crate::{Claim, Claims, Error, Founding, Placements, Settings, SplitStatus};

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// The way to the head's directory. A pod has it before it has a node.
#[derive(Clone)]
pub struct Contact(Arc<Route>);

impl Contact {
    /// `seeds` are the addresses of the first node's pods.
    pub fn new(peers: &Peers, seeds: Arc<[Arc<str>]>) -> Self {
        Self(Arc::new(Route::new(peers.clone(), seeds)))
    }

    /// Finds the node with this number, or adds it if `founders` are offered.
    pub async fn found(
        &self,
        number: u32,
        founders: Option<Vec<Member>>,
    ) -> Result<Option<(Founding, Claim)>, Error> {
        Ok(self.ask(Question::Found { number, founders }).await?.founding)
    }

    /// Returns the numbers of the nodes that are in the instance now.
    pub async fn resize(&self, nodes: u32, processing_units: u32) -> Result<Vec<u32>, Error> {
        let map = self.ask(Question::Resize { nodes, processing_units }).await?.map;
        Ok(map.iter().flat_map(|map| map.nodes.values().map(|node| node.number)).collect())
    }

    pub async fn move_range(&self, range: KeyRange, number: u32) -> Result<(), Error> {
        self.ask(Question::Move { range, number }).await.map(drop)
    }

    /// The splits that have keys in this range, in order.
    pub async fn splits(&self, within: KeyRange) -> Result<Vec<SplitStatus>, Error> {
        Ok(self.ask(Question::Splits(within)).await?.splits)
    }

    /// Asks for a split to begin at each of these stored keys, until its time.
    pub async fn pin(&self, pins: Vec<(Bytes, Timestamp)>) -> Result<(), Error> {
        self.ask(Question::Pin(pins)).await.map(drop)
    }

    /// Records a database's files as they were at a timestamp, and returns about their size.
    pub async fn take_image(
        &self,
        id: u64,
        database: DatabaseId,
        at: Timestamp,
    ) -> Result<u64, Error> {
        Ok(self.ask(Question::TakeImage { id, database, at }).await?.image_bytes)
    }

    /// Gives an empty database an image's rows.
    pub async fn graft_image(&self, id: u64, database: DatabaseId) -> Result<(), Error> {
        self.ask(Question::GraftImage { id, database }).await.map(drop)
    }

    /// Stops the instance for good, and returns the timestamp of the checkpoint that holds it all.
    /// If that fails, the instance goes back to serving.
    pub async fn stop(&self) -> Result<Timestamp, Error> {
        let map = self.ask(Question::Stop).await?.map;
        Ok(map.and_then(|map| map.checkpoint).expect("a stopped instance has a checkpoint"))
    }

    async fn ask(&self, question: Question) -> Result<Answer, Error> {
        self.0
            .call(Lane::Urgent, Service::Directory, &question)
            .await
            .map_err(toji_node::Error::from)?
    }
}

/// How many timestamps are wanted, and whether the last changes the catalog.
type StampRequest = (u32, bool);

pub struct Cluster {
    node: Arc<Node>,
    equipment: Equipment,
    head: RwLock<Option<Arc<Head>>>,
    stamps: Batcher<StampRequest, Stamp>,
    maps: Batcher<u64, Option<Arc<Map>>>,
}

impl Cluster {
    pub fn new(
        env: &Env,
        peers: &Peers,
        node: Arc<Node>,
        contact: Contact,
        (store, claims, claim): (Store, Claims, Claim),
        settings: Settings,
    ) -> Arc<Self> {
        let is_first = node.config().log == LogId::FIRST;
        let contact = if is_first { Contact(Arc::new(node.replica().route())) } else { contact };
        let route = contact.0.clone();
        let stamps = Batcher::new(move |requests: Vec<StampRequest>| {
            let route = route.clone();
            async move {
                route.call::<_, Result<Vec<_>, _>>(Lane::Urgent, Service::Oracle, &requests).await?
            }
        });
        let maps = Batcher::new(move |versions: Vec<u64>| {
            let contact = contact.clone();
            async move {
                let answer =
                    contact.ask(Question::Map { known_version: versions.into_iter().min() }).await;
                answer
                    .map(|answer| std::iter::repeat(answer.map))
                    .map_err(|_| toji_node::Error::NoLeader)
            }
        });
        let echo = Arc::new(Echo::new(peers, node.config().addresses.clone()));
        let (env, placed) = (env.clone(), Arc::default());
        let equipment = Equipment { env, settings, store, claims, claim, echo, placed };
        let cluster = Arc::new(Self { node, equipment, head: RwLock::new(None), stamps, maps });
        if is_first {
            cluster.answer_peers(peers);
        }
        cluster
    }

    fn answer_peers(self: &Arc<Self>, peers: &Peers) {
        let cluster = self.clone();
        peers.handle(Service::Oracle, move |requests: Vec<StampRequest>| {
            let head = cluster.head();
            async move {
                let (head, mut stamps) = (head?, Vec::with_capacity(requests.len()));
                for (count, changes_catalog) in requests {
                    match head.issuer.stamps(count, changes_catalog).await {
                        Ok(stamp) => stamps.push(stamp),
                        Err(error @ toji_node::Error::Stopped) => return Ok(Err(error)),
                        // Timestamps that are never used do no harm, so this call had no effect.
                        Err(_) => return Err(NotLeader { hint: None }),
                    }
                }
                Ok::<_, NotLeader>(Ok::<_, toji_node::Error>(stamps))
            }
        });
        let cluster = self.clone();
        peers.handle(Service::Directory, move |question: Question| {
            let head = cluster.head();
            async move { Ok::<_, NotLeader>(head?.answer(question).await) }
        });
    }

    fn head(&self) -> Result<Arc<Head>, NotLeader> {
        self.head.read().clone().ok_or_else(|| self.node.not_leader())
    }

    /// Is the head whenever this pod leads the first node. It returns only if its state is unreadable.
    pub fn run<'a>(&'a self, client: &'a Client) -> BoxFuture<'a, io::Error> {
        Box::pin(async move {
            let (mut leaders, config) = (self.node.watch_leader(), self.node.config());
            loop {
                let leader =
                    leaders.borrow_and_update().clone().filter(|_| config.log == LogId::FIRST);
                if let Some(leader) = leader {
                    if let Ok(Err(error)) = leader.tenure().during(self.lead(&leader, client)).await
                    {
                        return io::Error::other(error);
                    }
                    self.stop();
                }
                leaders.changed().await.ok();
            }
        })
    }

    async fn lead(
        &self,
        leader: &Arc<Leader>,
        client: &Client,
    ) -> Result<(), toji_encoding::Error> {
        let addresses = &self.node.config().addresses;
        while let Err(error) = self.equipment.resume(leader, addresses.clone()).await {
            tracing::error!(%error, "cannot resume from the checkpoint, and will try again");
            tokio::time::sleep(RETRY_AFTER).await;
        }
        let head =
            Head::new(self.equipment.clone(), leader.clone(), client.clone(), addresses.clone());
        let head = Arc::new(head.await?);
        *self.head.write() = Some(head.clone());
        head.run().await;
        Ok(())
    }

    pub fn placements(&self) -> &Placements {
        &self.equipment.placed
    }

    pub fn stop(&self) {
        self.head.write().take();
    }
}

#[async_trait]
impl Oracle for Cluster {
    async fn stamps(&self, count: u32, changes_catalog: bool) -> Result<Stamp, toji_node::Error> {
        let head = self.head.read().clone();
        match head {
            Some(head) => head.issuer.stamps(count, changes_catalog).await,
            None => self.stamps.ask((count, changes_catalog)).await,
        }
    }
}

#[async_trait]
impl Atlas for Cluster {
    async fn fetch(&self, known_version: u64) -> Result<Option<Arc<Map>>, toji_node::Error> {
        self.maps.ask(known_version).await
    }
}
