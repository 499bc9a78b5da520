//! Which of a pod's connections to end, so that clients spread over the pods.
//!
//! A Service balances connections and not calls. A pod that gets more than its share of the calls
//! therefore asks some clients to connect anew. Their calls under way are left to finish.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use toji_env::{Env, Instant};
use toji_node::{Node, Traffic};
use tokio::sync::Notify;

/// Long enough for the head to hear of one round's effect before the next.
const ROUND: Duration = Duration::from_secs(2);
/// Calls a second that are not worth spreading.
const LEAST_EXCESS: u64 = 20;
/// Clients that come straight back, as through a port-forward, are then asked less often.
const EAGER_ROUNDS: u64 = 15;
/// Connections that make few calls are asked at between this age and twice it.
const OLD_AGE: Duration = Duration::from_secs(300);

pub struct Shedder {
    env: Env,
    connections: Mutex<Vec<Weak<Tally>>>,
}

/// One connection's calls.
#[derive(Default)]
pub struct Tally {
    calls: AtomicU64,
    shed: Notify,
}

impl Tally {
    pub fn count_call(&self) {
        self.calls.fetch_add(1, Ordering::Relaxed);
    }
}

impl Shedder {
    pub fn new(env: Env) -> Self {
        Self { env, connections: Mutex::default() }
    }

    pub async fn until_shed(&self, tally: &Tally) {
        let jitter = Duration::from_millis(self.env.random() % OLD_AGE.as_millis() as u64);
        tokio::time::timeout(OLD_AGE + jitter, tally.shed.notified()).await.ok();
    }

    pub fn add_connection(&self) -> Arc<Tally> {
        let tally = Arc::default();
        self.connections.lock().push(Arc::downgrade(&tally));
        tally
    }

    /// It never returns.
    pub async fn run(&self, node: &Node) {
        let mut rounds_over_share = 0;
        loop {
            let started = Instant::now();
            tokio::time::sleep(ROUND).await;
            let mut open = Vec::new();
            self.connections.lock().retain(|tally| tally.upgrade().map(|t| open.push(t)).is_some());
            let millis = started.elapsed().as_millis() as u64;
            let rate = |tally: &Arc<Tally>| tally.calls.swap(0, Ordering::Relaxed) * 1000 / millis;
            let rates: Vec<_> = open.iter().map(rate).collect();
            let chosen = choose(node.traffic(rates.iter().sum()), &rates);
            rounds_over_share = if chosen.is_empty() { 0 } else { rounds_over_share + 1 };
            if rounds_over_share <= EAGER_ROUNDS || rounds_over_share % 5 == 0 {
                chosen.into_iter().for_each(|position| open[position].shed.notify_one());
            }
        }
    }
}

/// The busiest connections that the pod can lose and still do about its share.
fn choose(Traffic { mut own, mean }: Traffic, rates: &[u64]) -> Vec<usize> {
    if mean == 0 || own < mean + (mean / 8).max(LEAST_EXCESS) {
        return Vec::new();
    }
    let mut busiest: Vec<_> = (0..rates.len()).filter(|&at| rates[at] > 0).collect();
    busiest.sort_by_key(|&at| std::cmp::Reverse(rates[at]));
    busiest.retain(|&at| {
        let goes = own > mean && own - rates[at] >= mean - mean / 10;
        own -= if goes { rates[at] } else { 0 };
        goes
    });
    busiest
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shed(mean: u64, rates: &[u64]) -> Vec<usize> {
        choose(Traffic { own: rates.iter().sum(), mean }, rates)
    }

    #[test]
    fn a_pod_sheds_down_to_its_share() {
        assert_eq!(shed(200, &[100; 6]), [0, 1, 2, 3]);
        assert_eq!(shed(300, &[50, 400, 250, 0]), [1]);
    }

    #[test]
    fn nothing_is_shed_that_would_not_help() {
        assert_eq!(shed(570, &[100; 6]), [0; 0], "about even");
        assert_eq!(shed(300, &[900]), [0; 0], "one client is all the load");
        assert_eq!(shed(2, &[3; 4]), [0; 0], "nearly idle");
        assert_eq!(shed(0, &[100; 6]), [0; 0], "the head has not been heard");
    }
}
