use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures::future::BoxFuture;
use openraft::async_runtime::watch::WatchReceiver;
use openraft::impls::TokioRuntime;
use openraft::rt::deterministic_rng::DeterministicRng;
use openraft::{BasicNode, ChangeMembers, Config, SnapshotPolicy};
use toji_env::peers::{Lane, Peers, Service};
use toji_env::{Disk, Env};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::log_store::LogStore;
use crate::machine::Driver;
use crate::transport::{self, Answer, Envelope, Message, Transport};
use crate::{LogId, Machine, Member, Raft, Route, Tenure};

const HEARTBEAT: Duration = Duration::from_millis(100);
/// Heartbeats are most of what an idle pod does. These still come within the lease.
const IDLE_HEARTBEAT: Duration = Duration::from_millis(300);
/// The pods' own checks use the lease less often than this in one idle heartbeat.
const BUSY_LEASE_USES: u32 = 10;
const ELECTION_TIMEOUT_MIN: Duration = Duration::from_millis(300);
/// A follower waits this long after its leader's last word, and then an election timeout.
pub const ELECTION_TIMEOUT_MAX: Duration = Duration::from_millis(600);
/// A leader that has had no quorum for so long lets go of its callers and their locks.
const ISOLATION_LIMIT: Duration = Duration::from_millis(1200);

/// One pod's copy of a log.
pub struct Replica {
    log: LogId,
    own: Member,
    addresses: Arc<[Arc<str>]>,
    peers: Peers,
    raft: Raft,
    applied: watch::Receiver<u64>,
    leader_address: watch::Sender<Option<Arc<str>>>,
    tenure: watch::Sender<Option<Arc<Tenure>>>,
    /// Changes when this pod is to resign.
    successor: watch::Sender<u64>,
    can_cut: Arc<Notify>,
    heard_leader: Arc<AtomicBool>,
    leader_changes: AtomicU64,
}

#[derive(Debug, Clone, Copy)]
pub struct Standing {
    pub is_voter: bool,
    pub term: u64,
    pub first_index: u64,
    /// On a leader, how many entries its slowest follower lacks.
    pub follower_lag: u64,
    /// How many times this pod has heard of a new leader.
    pub leader_changes: u64,
}

impl Replica {
    /// `addresses` are those of all the log's pods, `own.address` among them. It fails with
    /// [`io::ErrorKind::InvalidData`] if the disk's copy is damaged.
    ///
    /// Large futures are boxed at each crate's edge, or every crate above would compile them again.
    pub fn open<'a>(
        env: &'a Env,
        disk: Arc<dyn Disk>,
        peers: &'a Peers,
        (log, own): (LogId, Member),
        addresses: Arc<[Arc<str>]>,
        machine: Arc<dyn Machine>,
    ) -> BoxFuture<'a, io::Result<Arc<Self>>> {
        Box::pin(async move {
            let millis = |duration: Duration| duration.as_millis() as u64;
            let config = Config {
                heartbeat_interval: millis(HEARTBEAT),
                heartbeat_min_interval: Some(millis(HEARTBEAT) / 2),
                election_timeout_min: millis(ELECTION_TIMEOUT_MIN),
                election_timeout_max: millis(ELECTION_TIMEOUT_MAX),
                install_snapshot_timeout: 30_000,
                enable_pre_vote: Some(true),
                // Damage to a follower's very last frame looks like a torn write, and drops it.
                allow_log_reversion: Some(true),
                backoff: Some("100ms".into()),
                snapshot_policy: SnapshotPolicy::Never,
                max_in_snapshot_log_to_keep: 0,
                ..Config::default()
            };
            let config = Arc::new(config.validate().map_err(io::Error::other)?);
            let store = LogStore::open(disk.clone()).await?;
            let driver = Driver::open(disk, machine).await?;
            let (applied, can_cut) = (driver.applied.subscribe(), driver.can_cut.clone());
            let raft =
                Raft::new(own.id, config, Transport { peers: peers.clone(), log }, store, driver);
            let raft = DeterministicRng::<TokioRuntime>::scope(env.random(), raft)
                .await
                .map_err(io::Error::other)?;

            let heard_leader = Arc::<AtomicBool>::default();
            let (handler, id, heard) = (raft.clone(), own.id, heard_leader.clone());
            peers.handle(Service::Replication, move |envelope: Envelope| {
                let raft = handler.clone();
                let is_for_another = envelope.log.is_some_and(|wanted| wanted != log)
                    || envelope.member.is_some_and(|member| member != id);
                if !is_for_another && matches!(envelope.message, Message::Append(_)) {
                    heard.store(true, Ordering::Relaxed);
                }
                async move {
                    if is_for_another {
                        return Err("that member is no longer at this address".into());
                    }
                    transport::answer(&raft, envelope.message).await
                }
            });
            let (leader_address, tenure, successor) = Default::default();
            let peers = peers.clone();
            Ok(Arc::new(Self {
                log,
                own,
                addresses,
                peers,
                raft,
                applied,
                leader_address,
                tenure,
                successor,
                can_cut,
                heard_leader,
                leader_changes: AtomicU64::new(0),
            }))
        })
    }

    /// Starts the log, if this pod is one of those chosen, once and for all, to start it.
    pub async fn found(&self, founders: &[Member]) -> io::Result<()> {
        if founders.contains(&self.own)
            && !self.raft.is_initialized().await.map_err(io::Error::other)?
        {
            let nodes = founders.iter().map(|member| (member.id, BasicNode::new(&member.address)));
            // Another founder may just have got in first, which is as good.
            self.raft.initialize(nodes.collect::<BTreeMap<_, _>>()).await.ok();
        }
        Ok(())
    }

    /// Keeps the replica going. It returns only when the log has failed, with the cause.
    pub fn run(&self) -> BoxFuture<'_, io::Error> {
        Box::pin(async move {
            let cut_log = async {
                loop {
                    self.can_cut.notified().await;
                    self.raft.trigger().snapshot().await.ok();
                }
            };
            tokio::select! {
                failure = self.track_leader() => failure,
                never = self.lead() => never,
                never = self.stay_a_voter() => never,
                never = cut_log => never,
            }
        })
    }

    pub async fn stop(&self) {
        if let Some(tenure) = self.tenure.send_replace(None) {
            tenure.end().await;
        }
        self.raft.shutdown().await.ok();
    }

    pub fn log(&self) -> LogId {
        self.log
    }

    pub fn tenure(&self) -> watch::Receiver<Option<Arc<Tenure>>> {
        self.tenure.subscribe()
    }

    /// A route that knows as much about the leader as this replica does.
    pub fn route(&self) -> Route {
        Route::new(self.peers.clone(), self.addresses.clone())
            .informed_by(self.leader_address.subscribe())
    }

    pub fn leader_address(&self) -> Option<Arc<str>> {
        self.leader_address.borrow().clone()
    }

    /// The index of the last entry that the machine has applied.
    pub fn applied(&self) -> &watch::Receiver<u64> {
        &self.applied
    }

    pub fn standing(&self) -> Standing {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let quorums = metrics.membership_config.membership().get_joint_config();
        let matched = metrics.replication.iter().flat_map(|all| all.values());
        let least = matched.map(|id| id.map_or(0, |id| id.index)).min();
        Standing {
            follower_lag: metrics.last_log_index.zip(least).map_or(0, |(a, b)| a.saturating_sub(b)),
            leader_changes: self.leader_changes.load(Ordering::Relaxed),
            // While its vote passes from a lost disk, the log could not bear to lose another.
            is_voter: !quorums.is_empty() && quorums.iter().all(|ids| ids.contains(&self.own.id)),
            term: metrics.current_term,
            first_index: metrics.purged.map_or(0, |id| id.index + 1),
        }
    }

    /// Whether this pod has heard from a leader since it was last asked, or leads a quorum.
    pub fn take_contact(&self) -> bool {
        self.heard_leader.swap(false, Ordering::Relaxed)
            || self
                .tenure
                .borrow()
                .as_ref()
                .is_some_and(|tenure| tenure.was_heard_within(ELECTION_TIMEOUT_MAX))
    }

    /// Whether so many of the log's disks are new that it can never have a quorum again.
    pub fn has_lost_its_voters(&self) -> BoxFuture<'_, bool> {
        Box::pin(crate::outlook::are_most_strangers(&self.peers, &self.addresses))
    }

    /// If this pod leads, passes that on to the pod at `address`, or else to the best follower,
    /// and waits a little for it to take over.
    pub async fn hand_over(&self, address: Option<&str>) {
        if let Some(successor) = self.successor(address) {
            self.successor.send_replace(successor);
            let mut leader = self.leader_address.subscribe();
            let is_another = |leader: &Option<Arc<str>>| {
                leader.as_deref().is_some_and(|a| a != self.own.address)
            };
            timeout(2 * ELECTION_TIMEOUT_MAX, leader.wait_for(is_another)).await.ok();
        }
    }

    fn successor(&self, address: Option<&str>) -> Option<u64> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let (matched, heard) = (metrics.replication.as_ref()?, metrics.heartbeat.as_ref()?);
        let members = &metrics.membership_config;
        let is_wanted = |id: &u64| {
            address
                .is_none_or(|address| members.get_node(id).is_some_and(|node| node.addr == address))
        };
        let others = members.voter_ids().filter(|&id| id != self.own.id).filter(is_wanted);
        others.max_by_key(|id| (matched.get(id).copied(), heard.get(id).copied()))
    }

    async fn track_leader(&self) -> io::Error {
        let mut server = self.raft.server_metrics();
        loop {
            let leader = {
                let server = server.borrow_watched();
                let node =
                    server.current_leader.and_then(|id| server.membership_config.get_node(&id));
                node.map(|node| Arc::<str>::from(&*node.addr))
            };
            if *self.leader_address.borrow() != leader {
                tracing::info!(log = self.log.0, leader = leader.as_deref(), "the leader changed");
                self.leader_changes.fetch_add(leader.is_some().into(), Ordering::Relaxed);
                self.leader_address.send_replace(leader);
            }
            if server.changed().await.is_err() {
                let failure = self.raft.metrics().borrow_watched().running_state.clone().err();
                return io::Error::other(
                    failure.map_or("the log stopped".into(), |failure| failure.to_string()),
                );
            }
        }
    }

    async fn lead(&self) -> io::Error {
        let mut leader = self.leader_address.subscribe();
        loop {
            leader
                .wait_for(|leader| leader.as_deref() == Some(&self.own.address))
                .await
                .map(drop)
                .ok();
            let mut successor = self.successor.subscribe();
            let Some(tenure) = Tenure::begin(&self.raft).await.map(Arc::new) else {
                sleep(HEARTBEAT / 10).await;
                continue;
            };
            self.tenure.send_replace(Some(tenure.clone()));
            let has_resigned = tokio::select! {
                () = self.beat_until_isolated(&tenure) => false,
                _ = leader.changed() => false,
                _ = successor.changed() => true,
            };
            self.raft.runtime_config().heartbeat(true);
            self.tenure.send_replace(None);
            tenure.end().await;
            // Only now, with the lease given up, may a follower be elected early.
            if has_resigned {
                let successor = *successor.borrow();
                self.raft.trigger().transfer_leader(successor).await.ok();
                timeout(2 * ELECTION_TIMEOUT_MAX, leader.changed()).await.ok();
            }
        }
    }

    async fn beat_until_isolated(&self, tenure: &Tenure) {
        let ending = tenure.during(async {
            sleep(IDLE_HEARTBEAT).await;
            while tenure.was_heard_within(ISOLATION_LIMIT) {
                let is_busy = tenure.take_lease_uses() >= BUSY_LEASE_USES;
                self.raft.runtime_config().heartbeat(is_busy);
                if !is_busy {
                    self.raft.trigger().heartbeat().await.ok();
                }
                sleep(IDLE_HEARTBEAT).await;
            }
        });
        ending.await.ok();
    }

    /// A pod with a new disk is a stranger to the log, and has to ask to be let in.
    async fn stay_a_voter(&self) -> io::Error {
        loop {
            if !self.standing().is_voter || self.leader_address().is_none() {
                for address in
                    self.addresses.iter().filter(|address| ***address != self.own.address)
                {
                    let envelope = Envelope {
                        log: Some(self.log),
                        member: None,
                        message: Message::Join(self.own.clone()),
                    };
                    let call = self.peers.call::<_, Answer>(
                        address,
                        Lane::Urgent,
                        Service::Replication,
                        &envelope,
                    );
                    timeout(Duration::from_secs(5), call).await.ok();
                }
            }
            sleep(Duration::from_secs(1)).await;
        }
    }
}

/// On the leader: lets `member` catch up, and then gives it the vote of whoever had its address.
pub async fn admit(
    raft: &Raft,
    member: Member,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    raft.as_leader()?;
    let members = raft.metrics().borrow_watched().membership_config.membership().clone();
    let at_address =
        members.nodes().filter(|(_, node)| node.addr == member.address).map(|(&id, _)| id);
    let former: BTreeSet<u64> = at_address.filter(|&id| id != member.id).collect();
    if former.is_empty() {
        return Ok(());
    }
    raft.add_learner(member.id, BasicNode::new(&member.address), true).await?;
    let voters = members.voter_ids().filter(|id| !former.contains(id)).chain([member.id]);
    raft.change_membership(voters.collect::<BTreeSet<_>>(), true).await?;
    raft.change_membership(ChangeMembers::RemoveNodes(former), false).await?;
    tracing::info!(address = member.address, "a new disk took over a vote");
    Ok(())
}
