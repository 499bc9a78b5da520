//! The oracle's time, as the other pods of the first node last heard it.
//!
//! A new head carries on from this, so that a pod with a wrong wall clock cannot make timestamps
//! leap by being elected. Only when all those pods have restarted is a wall clock all there is.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use toji_encoding::Timestamp;
use toji_env::Instant;
use toji_env::peers::{Lane, Peers, Service};
use tokio::time::timeout;

const CALL_LIMIT: Duration = Duration::from_millis(200);

pub struct Echo {
    peers: Peers,
    /// The first node's pods.
    addresses: Arc<[Arc<str>]>,
    heard: Arc<Mutex<Option<(Timestamp, Instant)>>>,
}

impl Echo {
    pub fn new(peers: &Peers, addresses: Arc<[Arc<str>]>) -> Self {
        let heard = Arc::<Mutex<Option<_>>>::default();
        let own = heard.clone();
        peers.handle(Service::Echo, move |told: Option<Timestamp>| {
            let mut own = own.lock();
            *own = told.map(|time| (time, Instant::now())).or(*own);
            std::future::ready(own.map(advance))
        });
        Self { peers: peers.clone(), addresses, heard }
    }

    pub async fn tell(&self, time: Timestamp) {
        self.exchange(Some(time)).await;
    }

    /// What the oracle would say now, if any pod knows.
    pub async fn recall(&self) -> Option<Timestamp> {
        let own = *self.heard.lock();
        match own {
            Some(heard) => Some(advance(heard)),
            None => self.exchange(None).await,
        }
    }

    async fn exchange(&self, told: Option<Timestamp>) -> Option<Timestamp> {
        let call = |address: &Arc<str>| {
            timeout(
                CALL_LIMIT,
                self.peers.call::<_, Option<Timestamp>>(
                    address,
                    Lane::Urgent,
                    Service::Echo,
                    &told,
                ),
            )
        };
        let answers = join_all(self.addresses.iter().map(call)).await;
        answers.into_iter().filter_map(|answer| answer.ok()?.ok()?).max()
    }
}

fn advance((time, heard_at): (Timestamp, Instant)) -> Timestamp {
    time.plus(heard_at.elapsed())
}
