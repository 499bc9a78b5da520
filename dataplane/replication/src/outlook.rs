//! How a log looks from one of its pods. Any pod may ask, and needs no quorum to be answered.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use openraft::async_runtime::watch::WatchReceiver;
use serde::{Deserialize, Serialize};
use toji_encoding::record;
use toji_env::peers::{Lane, Peers, Service};
use tokio::time::timeout;

use crate::Raft;
use crate::transport::{Answer, Envelope, Message};

const CENSUS_LIMIT: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
pub struct Outlook {
    is_voter: bool,
    pub leader: Option<String>,
}

impl Outlook {
    pub fn of(raft: &Raft) -> Self {
        let server = raft.server_metrics();
        let server = server.borrow_watched();
        let members = &server.membership_config;
        let leader = server.current_leader.and_then(|id| members.get_node(&id));
        Self {
            is_voter: members.voter_ids().any(|id| id == server.id),
            leader: leader.map(|node| node.addr.clone()),
        }
    }

    pub async fn ask(peers: &Peers, address: &str) -> Option<Self> {
        let envelope = Envelope { log: None, member: None, message: Message::Outlook };
        let answer =
            peers.call::<_, Answer>(address, Lane::Urgent, Service::Replication, &envelope);
        record::decode(&answer.await.ok()?.ok()?).ok()
    }
}

/// Whether most of these pods say that their disks have no vote.
pub async fn are_most_strangers(peers: &Peers, addresses: &[Arc<str>]) -> bool {
    let ask = |address| timeout(CENSUS_LIMIT, Outlook::ask(peers, address));
    let outlooks = join_all(addresses.iter().map(|address| ask(&**address))).await;
    let strangers = outlooks.into_iter().flatten().flatten().filter(|outlook| !outlook.is_voter);
    2 * strangers.count() > addresses.len()
}
