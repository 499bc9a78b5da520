//! How a pod finds its place: which log it belongs to, and under which claim on the bucket.
//!
//! A new disk gets a random member id. The pods of a new node gather each other's ids and offer
//! them as the log's founders: the first node by claiming the bucket, any other to the directory.
//! Only one offer can win, so a log is started exactly once. A disk that is not among the founders
//! replaces one that was lost, and asks the log's leader to let it in.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use toji_cluster::{Claim, ClaimError, Claims, Contact, Founding};
use toji_env::peers::{Lane, Peers, Service};
use toji_env::{Disk, Env};
use toji_replication::{LogId, Member};

use crate::status::{NotReady, Readiness, Reason};
use crate::{Config, Error};

const FILE: &str = "identity.json";
const FORMAT: u32 = 1;
const RETRY_EVERY: Duration = Duration::from_millis(250);

/// What a disk knows of itself. It is also what a pod answers when it is greeted.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Identity {
    format: u32,
    node: u32,
    member: Member,
    place: Option<(Founding, Claim)>,
}

pub struct Place {
    pub member: Member,
    pub founding: Founding,
    pub claim: Claim,
}

pub struct Joiner<'a> {
    pub env: &'a Env,
    pub config: &'a Config,
    pub disk: &'a dyn Disk,
    pub peers: &'a Peers,
    pub claims: &'a Claims,
    pub contact: &'a Contact,
}

impl Joiner<'_> {
    pub async fn join(&self, readiness: &Readiness) -> Result<Place, Error> {
        let mut identity = self.load_identity().await?;
        let greeting = Arc::new(Mutex::new(identity.clone()));
        let answer = greeting.clone();
        self.peers
            .handle(Service::Greeting, move |(): ()| std::future::ready(answer.lock().clone()));

        let (founding, claim) = loop {
            match self.find_place(&identity).await {
                Ok(place) => break place,
                Err(not_ready) if self.config.membership.is_none() => {
                    return Err(Error::Bucket(not_ready.message));
                }
                Err(not_ready) => readiness.set(Err(not_ready)),
            }
            self.env.sleep(RETRY_EVERY).await;
        };
        if identity.place.replace((founding.clone(), claim.clone())).is_none() {
            self.save(&identity).await?;
            *greeting.lock() = identity.clone();
        }
        self.peers.set_claim(claim.number);
        Ok(Place { member: identity.member, founding, claim })
    }

    async fn load_identity(&self) -> Result<Identity, Error> {
        let (node, address) = (self.config.node(), self.config.address());
        let Some(contents) = self.disk.read(FILE).await? else {
            if self.disk.list().await?.iter().any(|name| name.starts_with("log-")) {
                return Err(io::Error::other(format!("it has a log, but no {FILE}")).into());
            }
            let member = Member { id: self.env.random(), address: address.to_owned() };
            let identity = Identity { format: FORMAT, node, member, place: None };
            return self.save(&identity).await.map(|()| identity);
        };
        let identity = serde_json::from_slice::<Identity>(&contents)
            .ok()
            .filter(|identity| identity.format == FORMAT);
        let identity = identity.ok_or_else(|| {
            io::Error::other(format!("{FILE} is damaged, or is from a newer release of Toji"))
        })?;
        if (identity.node, &*identity.member.address) != (node, address) {
            let Identity { node, member, .. } = identity;
            return Err(io::Error::other(format!(
                "it belongs to the pod {:?} of node {node}",
                member.address
            ))
            .into());
        }
        Ok(identity)
    }

    async fn save(&self, identity: &Identity) -> Result<(), Error> {
        let contents = serde_json::to_vec_pretty(identity).expect("plain data always encodes");
        Ok(self.disk.replace(FILE, contents.into()).await?)
    }

    async fn find_place(&self, identity: &Identity) -> Result<(Founding, Claim), NotReady> {
        let store_failed = |error: ClaimError| Reason::StoreUnavailable.because(error);
        self.claims.probe(self.env.random()).await.map_err(store_failed)?;
        let latest = async || self.claims.latest().await.map_err(store_failed);

        let place = match &identity.place {
            Some(place) => place.clone(),
            None if identity.node == 1 => {
                let greetings = self.greet_peers().await;
                let known = greetings.iter().flatten().find_map(|peer| peer.place.clone());
                if known.is_none() && latest().await?.is_none() {
                    self.claims.make_first(founders(greetings)?).await.map_err(store_failed)?;
                }
                let founded =
                    latest().await?.filter(|claim| claim.founders.contains(&identity.member));
                let founded = founded.map(|claim| {
                    (Founding { log: LogId::FIRST, founders: claim.founders.clone() }, claim)
                });
                founded.or(known).ok_or_else(|| {
                    Reason::PrefixClaimed.because("the store belongs to another instance, or to disks that this one no longer has")
                })?
            }
            None => self.find_in_directory(identity.node).await?,
        };
        match latest().await? {
            Some(claim) if claim == place.1 => Ok(place),
            Some(_) => Err(Reason::PrefixClaimed
                .because("the store belongs to another instance than this data folder does")),
            None => Err(Reason::StoreUnavailable
                .because("the store is not the one that holds this instance's data")),
        }
    }

    async fn find_in_directory(&self, node: u32) -> Result<(Founding, Claim), NotReady> {
        let waiting =
            |error| Reason::WaitingForPeers.because(format!("cannot join through node 1: {error}"));
        if let Some(place) = self.contact.found(node, None).await.map_err(waiting)? {
            return Ok(place);
        }
        let place = self
            .contact
            .found(node, Some(founders(self.greet_peers().await)?))
            .await
            .map_err(waiting)?;
        place.ok_or_else(|| Reason::WaitingForPeers.because("the node is not in the directory"))
    }

    async fn greet_peers(&self) -> Vec<Result<Identity, String>> {
        let greet = async |address: &Arc<str>| {
            let call =
                self.peers.call::<_, Identity>(address, Lane::Urgent, Service::Greeting, &());
            let peer = call.await.map_err(|error| error.to_string())?;
            match (peer.node, &*peer.member.address) == (self.config.node(), &**address) {
                true => Ok(peer),
                false => Err(format!(
                    "{address} answers as {} of node {}",
                    peer.member.address, peer.node
                )),
            }
        };
        join_all(self.config.peers().iter().map(greet)).await
    }
}

/// A log is founded by all of its pods, each with a disk that has never had a place.
fn founders(greetings: Vec<Result<Identity, String>>) -> Result<Vec<Member>, NotReady> {
    let founder = |greeting: Result<Identity, String>| match greeting {
        Ok(Identity { member, place: None, .. }) => Ok(member),
        Ok(Identity { member, .. }) => {
            Err(format!("{} has the disk of an earlier node", member.address))
        }
        Err(cause) => Err(cause),
    };
    let founders: Result<_, _> = greetings.into_iter().map(founder).collect();
    founders.map_err(|cause| Reason::WaitingForPeers.because(cause))
}
