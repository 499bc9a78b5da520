//! How a pod finds its place: which log it belongs to, and under which claim on the bucket.
//!
//! A new disk gets a random member id. The pods of a new node gather each other's ids and offer
//! them as the log's founders: the first node by claiming the bucket, any other to the directory.
//! Only one offer can win, so a log is started exactly once. A disk that is not among the founders
//! replaces one that was lost, and asks the log's leader to let it in.
//!
//! A disk whose claim is over, by a clean stop or by the user's word, counts as a new one. Its log
//! is erased only when it has a place under a later claim.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use toji_cluster::{Claim, ClaimError, Claims, Contact, Founding};
use toji_encoding::Timestamp;
use toji_env::peers::{Lane, Peers, Service};
use toji_env::{Disk, Env, Instant};
use toji_replication::{LogId, Member};

use crate::identity::Identity;
use crate::status::{NotReady, Readiness, Reason};
use crate::{Config, Error};

const RETRY_EVERY: Duration = Duration::from_millis(250);
/// A lone pod exits if it has no place, but not for one broken connection to the store.
const LONE_RETRIES: u32 = 2;
/// After this, two of its pods may found any node but the first.
const WAIT_FOR_ALL: Duration = Duration::from_secs(15);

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
    pub since: Instant,
}

impl Joiner<'_> {
    pub async fn join(&self, readiness: &Readiness) -> Result<Place, Error> {
        self.peers.set_claim(0);
        let mut identity = Identity::load(self.env, self.disk, self.config).await?;
        let greeting = Arc::new(Mutex::new(identity.clone()));
        let answer = greeting.clone();
        self.peers
            .handle(Service::Greeting, move |(): ()| std::future::ready(answer.lock().clone()));

        let mut retries = 0;
        let (seeker, (founding, claim)) = loop {
            let is_free = self.is_free(&identity).await;
            if is_free == Ok(true) && identity.place.is_some() && identity.next_id.is_none() {
                identity.next_id = Some(self.env.random());
                identity.save(self.disk).await?;
            }
            let seek = async {
                let seeker = if is_free? { identity.anew() } else { identity.clone() };
                *greeting.lock() = seeker.clone();
                let place = self.find_place(&seeker).await?;
                // A newer checkpoint can take back the consent that made this disk free.
                let old = identity.place.as_ref().filter(|_| seeker.place.is_none());
                if old.is_some_and(|(_, old)| old.number >= place.1.number) {
                    return Err(Reason::Starting.because("the claim on the store is not over"));
                }
                Ok((seeker, place))
            };
            match seek.await {
                Ok(found) => break found,
                Err(not_ready) if self.config.membership.is_none() => {
                    if not_ready.reason != Reason::StoreUnavailable || retries == LONE_RETRIES {
                        return Err(Error::Bucket(not_ready.message));
                    }
                    retries += 1;
                }
                Err(not_ready) => readiness.set(Err(not_ready)),
            }
            self.env.sleep(RETRY_EVERY).await;
        };
        identity = seeker;
        if identity.place.replace((founding.clone(), claim.clone())).is_none() {
            for name in toji_replication::files(self.disk).await? {
                self.disk.remove(&name).await?;
            }
            identity.save(self.disk).await?;
            *greeting.lock() = identity.clone();
        }
        self.peers.set_claim(claim.number);
        Ok(Place { member: identity.member, founding, claim })
    }

    /// Makes this disk a new one, but only if the node's other pods have a leader without it.
    /// Otherwise what is left of its log may be the only copy, and it waits a little.
    pub async fn give_up_log(&self, damage: &io::Error, readiness: &Readiness) -> io::Result<()> {
        readiness.set(Err(Reason::LogDamaged.because(format!(
            "{damage}. This pod will copy the log once the node's other two have a leader"
        ))));
        let others = self.config.peers();
        let reports = join_all(others.iter().map(|other| toji_node::poll(self.peers, other, 0)));
        if !reports.await.into_iter().flatten().any(|report| report.is_leader) {
            self.env.sleep(4 * RETRY_EVERY).await;
            return Ok(());
        }
        tracing::error!(%damage, "a damaged log is being replaced by the leader's");
        Identity::new(self.env, self.config).save(self.disk).await
    }

    async fn is_free(&self, identity: &Identity) -> Result<bool, NotReady> {
        let Some((_, own)) = &identity.place else { return Ok(true) };
        let is_here = self.claims.get(own.number).await?.as_ref() == Some(own);
        Ok(is_here && self.end_of(own).await?.is_some())
    }

    /// If a claim is over, the checkpoint from which the next one carries on.
    async fn end_of(&self, claim: &Claim) -> Result<Option<Timestamp>, ClaimError> {
        let released_at = self.claims.released_at(claim).await?;
        let (None, Some(wanted)) = (released_at, self.config.recover_to) else {
            return Ok(released_at);
        };
        let held = match self.claims.get(claim.number + 1).await? {
            Some(next) => next.resumes,
            None => self.claims.newest_checkpoint(claim).await?,
        };
        Ok(held.filter(|&held| held == wanted))
    }

    async fn find_place(&self, identity: &Identity) -> Result<(Founding, Claim), NotReady> {
        self.claims.probe(self.env.random()).await?;
        let place = match &identity.place {
            Some(place) => place.clone(),
            None if identity.node == 1 => self.find_in_bucket(&identity.member).await?,
            None => self.find_in_directory(identity.node).await?,
        };
        match self.claims.latest().await? {
            Some(claim) if claim != place.1 => Err(Reason::PrefixClaimed
                .because("the store belongs to another instance than this data folder does")),
            Some(claim) if self.end_of(&claim).await?.is_some() => Err(Reason::WaitingForPeers
                .because(
                    "the instance was stopped, and resumes when node 1's pods have restarted",
                )),
            Some(_) => Ok(place),
            None => Err(Reason::StoreUnavailable
                .because("the store is not the one that holds this instance's data")),
        }
    }

    async fn find_in_bucket(&self, own: &Member) -> Result<(Founding, Claim), NotReady> {
        let greetings = self.greet_peers().await;
        let known = greetings.iter().flatten().find_map(|peer| peer.place.clone());
        match self.claims.latest().await? {
            None if known.is_none() => self.claims.make_first(founders(greetings)?).await?,
            None => {}
            Some(last) => {
                if let Some(end) = self.end_of(&last).await? {
                    self.claims.make_next(&last, end, founders(greetings)?).await?;
                }
            }
        }
        match (self.claims.latest().await?, known) {
            (Some(claim), _) if claim.founders.contains(own) => {
                Ok((Founding { log: LogId::FIRST, founders: claim.founders.clone() }, claim))
            }
            (_, Some(place)) => Ok(place),
            (Some(claim), None) => Err(unreleased(self.claims.newest_checkpoint(&claim).await?)),
            (None, None) => Err(Reason::StoreUnavailable.because("the store has lost the claim")),
        }
    }

    async fn find_in_directory(&self, node: u32) -> Result<(Founding, Claim), NotReady> {
        let waiting =
            |error| Reason::WaitingForPeers.because(format!("cannot join through node 1: {error}"));
        if let Some(place) = self.contact.found(node, None).await.map_err(waiting)? {
            return Ok(place);
        }
        let mut greetings = self.greet_peers().await;
        let may_do_without = greetings.len() > 2 && self.since.elapsed() > WAIT_FOR_ALL;
        let absent = greetings.iter().position(Result::is_err).filter(|_| may_do_without);
        // With a zone down, its pod is given a disk that never was. When it comes, it replaces that.
        let stand_in = absent.map(|at| {
            greetings.remove(at).ok();
            (at, Member { id: self.env.random(), address: self.config.peers()[at].to_string() })
        });
        let mut founders = founders(greetings)?;
        stand_in.into_iter().for_each(|(at, member)| founders.insert(at, member));
        let place = self.contact.found(node, Some(founders)).await.map_err(waiting)?;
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

/// A log is founded by all of its pods, each with a disk that has no place.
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

fn unreleased(checkpoint: Option<Timestamp>) -> NotReady {
    let cause = "the store belongs to another instance, or to disks that this one no longer has";
    Reason::PrefixClaimed.with_way_back(cause, checkpoint)
}

impl From<ClaimError> for NotReady {
    fn from(error: ClaimError) -> Self {
        Reason::StoreUnavailable.because(error)
    }
}
