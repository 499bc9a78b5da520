//! The layers of a pod that has found its place, from the log up to the API.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use toji_api::Api;
use toji_cluster::{Claims, Cluster, Contact};
use toji_database::Databases;
use toji_env::peers::Peers;
use toji_env::{Disk, Env};
use toji_node::Node;
use toji_storage::Store;
use toji_txn::{Client, Life, Map};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::Config;
use crate::join::Place;
use crate::status::{NotReady, Readiness, Reason};

const CHECK_EVERY: Duration = Duration::from_secs(1);
const CHECK_AGAIN_AFTER: Duration = Duration::from_millis(20);
const CHECK_LIMIT: Duration = Duration::from_secs(3);

pub struct Engine {
    pub node: Arc<Node>,
    pub databases: Databases,
    pub api: Api,
    cluster: Arc<Cluster>,
    pub client: Client,
}

impl Engine {
    pub async fn open(
        env: &Env,
        config: &Config,
        (disk, claims): (Arc<dyn Disk>, Claims),
        (peers, contact): (&Peers, Contact),
        Place { member, founding, claim }: Place,
    ) -> io::Result<Self> {
        let disk_cache = match config.usable_disk_cache_bytes() {
            0 => None,
            bytes => Some((disk.scratch().await?, bytes)),
        };
        let store = Store::new(env.clone(), claims.0.clone(), config.store_sizes(), disk_cache);
        let node_config = toji_node::Config {
            log: founding.log,
            member,
            addresses: config.peers(),
            claim: claim.number,
        };
        let memory = (store.clone(), config.memtable_bytes());
        let node = Node::open(env, disk.clone(), peers, memory, node_config).await?;
        node.replica().found(&founding.founders).await?;
        let cluster = Cluster::new(
            env,
            peers,
            node.clone(),
            contact.clone(),
            (store, claims, claim),
            config.cluster,
        );
        let client = Client::new(
            env,
            peers.clone(),
            node.clone(),
            cluster.clone(),
            Map::new(config.seeds()),
        );
        let databases =
            Databases::new(env.clone(), disk, client.clone(), contact, config.query_bytes());
        let sized = client.clone();
        let processing_units = Arc::new(move || sized.map().processing_units);
        let api = Api::new(env.clone(), databases.clone(), toji_api::Config { processing_units });
        Ok(Self { node, databases, api, cluster, client })
    }

    /// Runs every layer's own work. It returns only when the log has failed.
    pub async fn run(self: &Arc<Self>, readiness: &Readiness) -> io::Error {
        let mut tasks = JoinSet::new();
        let engine = self.clone();
        tasks.spawn(async move {
            engine.node.run(engine.cluster.clone(), Arc::new(engine.client.clone())).await
        });
        let engine = self.clone();
        tasks.spawn(async move { engine.cluster.run(&engine.client).await });

        let mut endless = JoinSet::new();
        let client = self.client.clone();
        endless.spawn(async move { client.run().await });
        let (api, ready) = (self.api.clone(), readiness.clone());
        endless.spawn(async move {
            ready.wait().await;
            api.run().await;
        });
        let watch = async {
            loop {
                let late = |_| {
                    Err(Reason::NoLeader
                        .because("this pod cannot reach its node's leader, or node 1's"))
                };
                readiness.set(timeout(CHECK_LIMIT, self.check()).await.unwrap_or_else(late));
                sleep(if readiness.get().is_ok() { CHECK_EVERY } else { CHECK_AGAIN_AFTER }).await;
            }
        };
        tokio::select! {
            Some(failure) = tasks.join_next() => failure.unwrap_or_else(io::Error::other),
            never = watch => never,
        }
    }

    /// A pod is ready when it is a caught-up voter, and can reach the head.
    async fn check(&self) -> Result<(), NotReady> {
        let no_leader = |error| Reason::NoLeader.because(error);
        let map = self.client.refresh().await.map_err(no_leader)?;
        match map.life {
            Life::Serving => Ok(()),
            Life::Stopping(_) => Err(Reason::Checkpointing
                .because("the instance is stopping, and writes its last checkpoint")),
            Life::Stopped => {
                Err(Reason::Stopped
                    .because("the instance has stopped, and the bucket holds all of it"))
            }
            Life::Superseded => {
                Err(Reason::PrefixClaimed.because("another instance has taken the store over"))
            }
        }?;
        if !map.nodes.contains_key(&self.node.config().log) {
            return Err(Reason::Removed
                .because("this pod's node has been drained, and has left the instance"));
        }
        if !self.node.replica().standing().is_voter {
            return Err(Reason::CatchingUp.because("this pod has a new disk, and has no vote yet"));
        }
        self.node.catch_up().await.map_err(no_leader)
    }

    /// Comes after [`Self::run`] has been dropped.
    pub async fn stop(&self) {
        self.cluster.stop();
        self.node.stop().await;
    }
}
