//! The layers of a pod that has found its place, from the log up to the API.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use toji_api::Api;
use toji_cluster::{Claim, Claims, Cluster, Contact};
use toji_database::Databases;
use toji_env::peers::Peers;
use toji_env::{Disk, Env};
use toji_node::Node;
use toji_statistics::{Sources, Statistics, Vitals};
use toji_storage::Store;
use toji_txn::{Client, Life, Map};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::Config;
use crate::isolation::{CUT_OFF, Isolation};
use crate::join::Place;
use crate::status::{NotReady, Readiness, Reason};

const CHECK_EVERY: Duration = Duration::from_secs(1);
const CHECK_AGAIN_AFTER: Duration = Duration::from_millis(20);
const CHECK_LIMIT: Duration = Duration::from_secs(3);
const NEW_DISK: &str = "this pod has a new disk, and has no vote yet";

pub struct Engine {
    pub node: Arc<Node>,
    pub databases: Databases,
    pub api: Api,
    pub cluster: Arc<Cluster>,
    pub client: Client,
    pub store: Store,
    pub isolation: Isolation,
    claim: (Claims, Claim),
}

impl Engine {
    pub async fn open(
        env: &Env,
        config: &Config,
        (disk, claims): (Arc<dyn Disk>, Claims),
        (peers, contact): (&Peers, Contact),
        Place { member, founding, claim }: Place,
        vitals: Box<dyn Fn() -> Vitals + Send + Sync>,
    ) -> io::Result<Self> {
        let disk_cache = match config.disk_cache_bytes {
            0 => None,
            bytes => Some((disk.scratch().await?, bytes)),
        };
        let bucket = claims.0.clone();
        let store = Store::new(env.clone(), bucket.clone(), config.store_sizes(), disk_cache);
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
            (store.clone(), claims.clone(), claim.clone()),
            config.cluster,
        );
        let client = Client::new(
            env,
            peers.clone(),
            node.clone(),
            cluster.clone(),
            Map::new(config.seeds()),
        );
        let sources = Sources {
            node: node.clone(),
            client: client.clone(),
            contact: contact.clone(),
            bucket,
            vitals,
        };
        let settings = (config.statistics, config.statistics_bytes());
        let statistics = Statistics::new(env.clone(), sources, config.seeds(), settings);
        let databases = Databases::new(
            env.clone(),
            disk,
            client.clone(),
            contact,
            statistics,
            config.query_bytes(),
        );
        let sized = client.clone();
        let processing_units = Arc::new(move || sized.map().processing_units);
        let api = Api::new(env.clone(), databases.clone(), toji_api::Config { processing_units });
        let (isolation, claim) = (Isolation::default(), (claims, claim));
        Ok(Self { node, databases, api, cluster, client, store, isolation, claim })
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
        endless.spawn(self.databases.statistics().clone().run());
        let (api, ready) = (self.api.clone(), readiness.clone());
        endless.spawn(async move {
            ready.wait().await;
            api.run().await;
        });
        let engine = self.clone();
        endless.spawn(async move { engine.isolation.follow(engine.node.replica()).await });
        let watch = async {
            loop {
                tokio::select! {
                    () = self.isolation.begins() => readiness.set(Err(self.no_leader(CUT_OFF))),
                    () = self.keep_checking(readiness) => {}
                }
                tokio::select! {
                    () = self.isolation.ends() => {}
                    () = self.keep_explaining(readiness) => {}
                }
            }
        };
        tokio::select! {
            Some(failure) = tasks.join_next() => failure.unwrap_or_else(io::Error::other),
            never = watch => never,
        }
    }

    async fn keep_checking(&self, readiness: &Readiness) {
        let late = |_| Err(self.no_leader("this pod cannot reach its node's leader, or node 1's"));
        loop {
            readiness.set(timeout(CHECK_LIMIT, self.check()).await.unwrap_or_else(late));
            sleep(if readiness.get().is_ok() { CHECK_EVERY } else { CHECK_AGAIN_AFTER }).await;
        }
    }

    /// Whoever comes to repair a node needs to know whether waiting will do, and what the bucket holds.
    async fn keep_explaining(&self, readiness: &Readiness) {
        const LOST: &str = "most of this node's disks are new, so it may lack acknowledged commits";
        let (claims, claim) = &self.claim;
        loop {
            let is_lost = self.node.replica().has_lost_its_voters().await;
            readiness.set(Err(match (is_lost, claims.newest_checkpoint(claim).await) {
                (true, Ok(checkpoint)) => Reason::VolumesLost.with_way_back(LOST, checkpoint),
                (true, Err(error)) => Reason::VolumesLost.because(format!("{LOST}, and {error}")),
                (false, found) => {
                    NotReady { checkpoint: found.ok().flatten(), ..self.no_leader(CUT_OFF) }
                }
            }));
            sleep(CHECK_EVERY).await;
        }
    }

    fn no_leader(&self, cause: impl std::fmt::Display) -> NotReady {
        match self.node.replica().standing().is_voter {
            true => Reason::NoLeader.because(cause),
            false => Reason::CatchingUp.because(NEW_DISK),
        }
    }

    /// A pod is ready when it is a caught-up voter, and can reach the head.
    async fn check(&self) -> Result<(), NotReady> {
        let no_leader = |error| self.no_leader(error);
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
                Err(Reason::Superseded.because("another instance has taken the store over"))
            }
        }?;
        if !map.nodes.contains_key(&self.node.config().log) {
            return Err(Reason::Removed
                .because("this pod's node has been drained, and has left the instance"));
        }
        if !self.node.replica().standing().is_voter {
            return Err(Reason::CatchingUp.because(NEW_DISK));
        }
        self.node.catch_up().await.map_err(no_leader)
    }

    /// Comes after [`Self::run`] has been dropped.
    pub async fn stop(&self) {
        self.cluster.stop();
        self.node.stop().await;
    }
}
