use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use toji_encoding::Timestamp;
use toji_env::peers::{Lane, Peers, Service};
use toji_replication::{LogId, Route};
use toji_storage::{Store, Tree};

use crate::calls::Call;
use crate::{Error, Node, Page, Rows, Sample, Stamp};

/// The way to a node, from a pod of any node.
pub struct Link {
    /// Goes with every call, since a later node may have the addresses of one that has left.
    log: LogId,
    own: Option<Arc<Node>>,
    leader: Route,
    any_pod: Route,
}

impl Link {
    pub fn to_own(node: Arc<Node>) -> Self {
        Self {
            log: node.config().log,
            leader: node.replica().route(),
            any_pod: node.replica().route(),
            own: Some(node),
        }
    }

    /// Reads go to the pod at position `nearest`, for as long as it answers.
    pub fn to_other(peers: &Peers, log: LogId, addresses: &[Arc<str>], nearest: usize) -> Self {
        let from_nearest = addresses.iter().cycle().skip(nearest).take(addresses.len());
        let addresses: Arc<[_]> = from_nearest.cloned().collect();
        let route = || Route::new(peers.clone(), addresses.clone());
        Self { log, own: None, leader: route(), any_pod: route() }
    }

    pub async fn call<C: Call>(&self, call: &C) -> Result<C::Answer, Error> {
        match self.own.as_ref().and_then(|node| node.leader()) {
            Some(leader) => call.run(&leader).await,
            None => self.leader.call(C::LANE, Service::Node, &(self.log, call.wire())).await?,
        }
    }

    /// Reads a page without locks, at a timestamp no later than one that the oracle has `reached`.
    pub async fn read(&self, at: Timestamp, reached: Stamp, page: &Page) -> Result<Rows, Error> {
        match &self.own {
            Some(node) => node.read(at, reached, page).await,
            None => {
                Box::pin(self.any_pod.call(
                    Lane::Rows,
                    Service::Rows,
                    &(self.log, at, reached, page),
                ))
                .await?
            }
        }
    }
}

/// What one pod tells the head of itself.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub is_leader: bool,
    /// Whether it could take over the leadership.
    pub is_well: bool,
    /// Of its work since the last report.
    pub sample: Sample,
    pub client_calls: u64,
}

/// Clients' calls a second: on this pod, and on the instance's pods on average.
#[derive(Debug, Clone, Copy, Default)]
pub struct Traffic {
    pub own: u64,
    pub mean: u64,
}

/// Also tells the pod [`Traffic::mean`].
pub async fn poll(peers: &Peers, address: &str, mean_calls: u64) -> Option<Report> {
    peers.call(address, Lane::Urgent, Service::Report, &mean_calls).await.ok()
}

/// Has a pod read these keys through these views, so that it has their blocks in its cache.
pub async fn warm(peers: &Peers, address: &str, trees: &[Tree], keys: &[Bytes]) {
    peers.call::<_, ()>(address, Lane::Rows, Service::Warm, &(trees, keys)).await.ok();
}

/// Lets the pods at `addresses` mend damaged files from each other's caches.
pub(crate) fn share_spares(peers: &Peers, store: &Store, addresses: Arc<[Arc<str>]>) {
    let own = store.clone();
    peers.handle(Service::Spare, move |(file, place)| own.clone().spare(file, place));
    let peers = peers.clone();
    store.find_spares_with(move |file, place| {
        let ask = |address: &Arc<str>| {
            peers.call::<_, Option<Bytes>>(address, Lane::Rows, Service::Spare, &(file, place))
        };
        let answers = join_all(addresses.iter().map(ask));
        Box::pin(async { answers.await.into_iter().flatten().flatten().collect() })
    });
}
