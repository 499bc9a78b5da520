use std::cell::{Cell, RefCell};
use std::future::Future;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use object_store::memory::InMemory;
use toji_cluster::{Policy, Settings};
use toji_encoding::Timestamp;
use toji_env::Env;
use toji_env::simulated::MemoryDisk;
use toji_server::{Config, Membership, Pod};
use tokio::sync::Notify;

use crate::bucket::FlakyBucket;

pub const NODES: [[&str; 3]; 2] = [["n1a", "n1b", "n1c"], ["n2a", "n2b", "n2c"]];
const NEW_YEAR_2030: Timestamp = Timestamp(1_893_456_000_000_000);

/// Seeded choices, for the test's own use.
pub struct Dice(pub Env);

impl Dice {
    pub fn new(seed: u64, purpose: u64) -> Self {
        Self(Env::simulated(seed.wrapping_mul(1_000_003).wrapping_add(purpose), NEW_YEAR_2030))
    }

    pub fn below(&self, bound: u64) -> u64 {
        self.0.random() % bound
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    pub fn millis_below(&self, bound: u64) -> Duration {
        Duration::from_millis(self.below(bound))
    }
}

/// What outlives a pod's crashes.
pub struct Host {
    pub name: &'static str,
    pub disk: RefCell<MemoryDisk>,
    pub stop: Notify,
    pub is_ready: Cell<bool>,
}

pub struct World {
    pub sim: turmoil::Sim<'static>,
    pub hosts: Vec<Rc<Host>>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut sim = turmoil::Builder::new()
            .rng_seed(seed)
            .simulation_duration(Duration::from_secs(300))
            .min_message_latency(Duration::from_millis(1))
            .max_message_latency(Duration::from_millis(12))
            .tick_duration(Duration::from_millis(2))
            .tcp_capacity(1 << 16)
            .build();
        let (objects, dice) = (Arc::new(InMemory::new()), Rc::new(Dice::new(seed, 0)));
        let mut hosts = Vec::new();
        for (node, names) in (1..).zip(NODES) {
            for name in names {
                let disk = RefCell::new(MemoryDisk::new(dice.0.random()));
                let host =
                    Rc::new(Host { name, disk, stop: Notify::new(), is_ready: Cell::new(false) });
                hosts.push(host.clone());
                let (objects, dice) = (objects.clone(), dice.clone());
                sim.host(name, move || {
                    // Each start has a wall clock of its own, up to three hours wrong.
                    let clock = NEW_YEAR_2030.plus(dice.millis_below(3 * 3_600_000));
                    let env = Env::simulated(dice.0.random(), clock);
                    run_pod(host.clone(), env.clone(), FlakyBucket::new(objects.clone(), env), node)
                });
            }
        }
        Self { sim, hosts }
    }

    /// Runs until this client, and any other, has finished.
    pub fn run(&mut self, name: &str, client: impl Future<Output = turmoil::Result> + 'static) {
        self.sim.client(name, client);
        self.sim.run().unwrap();
    }

    pub fn pass(&mut self, time: Duration) {
        let end = self.sim.elapsed() + time;
        while self.sim.elapsed() < end {
            self.sim.step().unwrap();
        }
    }
}

async fn run_pod(host: Rc<Host>, env: Env, bucket: FlakyBucket, node: u32) -> turmoil::Result {
    let addresses =
        |node: u32| NODES[node as usize - 1].map(|name| format!("{name}:9030")).to_vec();
    let config = Config {
        membership: Some(Membership {
            node,
            peer_listen: "0.0.0.0:9030".into(),
            advertise: format!("{}:9030", host.name),
            peers: addresses(node),
            seeds: addresses(1),
        }),
        // Small and short, so that a run sees many flushes, compactions and sweeps.
        memtable_bytes: Some(16 << 10),
        disk_cache_bytes: 128 << 10,
        cluster: Settings {
            retention: Duration::from_secs(20),
            checkpoint_every: Duration::from_secs(2),
            sweep_every: Duration::from_secs(3),
            placement: Policy {
                max_split_bytes: 16 << 10,
                least_load: 20.0,
                merge_after: Duration::from_secs(3),
            },
        },
        ..Config::new("0.0.0.0:9010", "0.0.0.0:9020", 64 << 20)
    };
    host.is_ready.set(false);
    let disk = Arc::new(host.disk.borrow().clone());
    let pod = Pod::bind(env, disk, Arc::new(bucket), config).await?;
    let note_readiness = async {
        pod.ready().await;
        host.is_ready.set(true);
        std::future::pending().await
    };
    tokio::select! {
        result = pod.run(host.stop.notified()) => Ok(result?),
        never = note_readiness => never,
    }
}
