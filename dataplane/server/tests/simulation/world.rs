//! The hosts and the bucket, and an operator that starts and removes nodes.

use std::cell::{Cell, RefCell};
use std::future::Future;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use toji_cluster::{Policy, Settings};
use toji_encoding::Timestamp;
use toji_env::Env;
use toji_env::simulated::MemoryDisk;
use toji_proto::toji::v1::PodStatus;
use toji_server::{Config, Membership, Pod};
use tokio::sync::Notify;

use crate::bucket::{FlakyBucket, Objects};

pub const NODES: [[&str; 3]; 4] =
    [["n1a", "n1b", "n1c"], ["n2a", "n2b", "n2c"], ["n3a", "n3b", "n3c"], ["n4a", "n4b", "n4c"]];
pub const RETENTION: Duration = Duration::from_secs(20);
pub const SWEEP_EVERY: Duration = Duration::from_secs(3);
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

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize].clone()
    }

    pub fn millis_below(&self, bound: u64) -> Duration {
        Duration::from_millis(self.below(bound))
    }
}

/// What outlives a pod's crashes.
pub struct Host {
    pub name: &'static str,
    pub node: u32,
    pub stop: Notify,
    disk: RefCell<MemoryDisk>,
    pod: RefCell<Weak<Pod>>,
}

impl Host {
    pub fn status(&self) -> PodStatus {
        self.pod.borrow().upgrade().map(|pod| pod.status()).unwrap_or_default()
    }
}

/// What the test's clients and the operator both see.
#[derive(Default)]
pub struct Instance {
    pub wanted_nodes: Cell<u32>,
    /// The nodes that have pods.
    pub nodes: RefCell<Vec<u32>>,
    pub wants_stop: Cell<bool>,
    pub recover_to: Cell<Option<Timestamp>>,
    pub objects: RefCell<Arc<Objects>>,
}

pub struct World {
    pub sim: turmoil::Sim<'static>,
    pub instance: Rc<Instance>,
    hosts: Vec<Rc<Host>>,
    dice: Rc<Dice>,
}

impl World {
    pub fn new(seed: u64, nodes: u32) -> Self {
        let mut sim = turmoil::Builder::new()
            .rng_seed(seed)
            .simulation_duration(Duration::from_secs(600))
            .min_message_latency(Duration::from_millis(1))
            .max_message_latency(Duration::from_millis(12))
            .tick_duration(Duration::from_millis(2))
            .tcp_capacity(1 << 16)
            .build();
        let instance = Rc::new(Instance { wanted_nodes: nodes.into(), ..Instance::default() });
        let (dice, mut hosts) = (Rc::new(Dice::new(seed, 0)), Vec::new());
        for (node, name) in
            (1..).zip(NODES).flat_map(|(node, names)| names.map(|name| (node, name)))
        {
            let (disk, pod) = (MemoryDisk::new(dice.0.random()).into(), RefCell::default());
            let host = Rc::new(Host { name, node, stop: Notify::new(), disk, pod });
            hosts.push(host.clone());
            let (instance, dice) = (instance.clone(), dice.clone());
            sim.host(name, move || {
                // Each start has a wall clock of its own, up to three hours wrong.
                let clock = NEW_YEAR_2030.plus(dice.millis_below(3 * 3_600_000));
                run_pod(host.clone(), Env::simulated(dice.0.random(), clock), instance.clone())
            });
            sim.crash(name);
        }
        let mut world = Self { sim, instance, hosts, dice };
        world.reconcile();
        world
    }

    /// Those of the nodes that have pods.
    pub fn hosts(&self) -> Vec<Rc<Host>> {
        let nodes = self.instance.nodes.borrow();
        self.hosts.iter().filter(|host| nodes.contains(&host.node)).cloned().collect()
    }

    /// Runs until this client, and any other, has finished.
    pub fn run(&mut self, name: &str, client: impl Future<Output = turmoil::Result> + 'static) {
        self.sim.client(name, client);
        while !self.step() {}
    }

    pub fn pass(&mut self, time: Duration) {
        self.pass_until(time, |_| false);
    }

    /// Returns whether the condition came to hold.
    pub fn pass_until(&mut self, limit: Duration, holds: impl Fn(&Self) -> bool) -> bool {
        let end = self.sim.elapsed() + limit;
        while !holds(self) && self.sim.elapsed() < end {
            self.step();
        }
        holds(self)
    }

    pub fn wipe(&self, host: &Host) {
        host.disk.replace(MemoryDisk::new(self.dice.0.random()));
    }

    pub fn restart(&mut self, hosts: &[Rc<Host>], outage: Duration) {
        hosts.iter().for_each(|host| self.sim.crash(host.name));
        self.pass(outage);
        let nodes = self.instance.nodes.borrow();
        hosts
            .iter()
            .filter(|host| nodes.contains(&host.node))
            .for_each(|h| self.sim.bounce(h.name));
    }

    fn step(&mut self) -> bool {
        if self.sim.elapsed().as_millis().is_multiple_of(200) {
            self.reconcile();
        }
        self.sim.step().unwrap()
    }

    fn reconcile(&mut self) {
        for (node, hosts) in (1..).zip(self.hosts.chunks(3)) {
            let mut nodes = self.instance.nodes.borrow_mut();
            if hosts.iter().any(|host| host.status().reason == "Removed") {
                nodes.retain(|&own| own != node);
                for host in hosts {
                    self.sim.crash(host.name);
                    self.wipe(host);
                }
            }
            if node <= self.instance.wanted_nodes.get() && !nodes.contains(&node) {
                nodes.push(node);
                hosts.iter().for_each(|host| self.sim.bounce(host.name));
            }
        }
    }
}

async fn run_pod(host: Rc<Host>, env: Env, instance: Rc<Instance>) -> turmoil::Result {
    let addresses =
        |node: u32| NODES[node as usize - 1].map(|name| format!("{name}:9030")).to_vec();
    let config = Config {
        membership: Some(Membership {
            node: host.node,
            peer_listen: "0.0.0.0:9030".into(),
            advertise: format!("{}:9030", host.name),
            peers: addresses(host.node),
            seeds: addresses(1),
        }),
        // Small and short, so that a run sees many flushes, compactions and sweeps.
        memtable_bytes: Some(16 << 10),
        disk_cache_bytes: 128 << 10,
        recover_to: instance.recover_to.get(),
        cluster: Settings {
            retention: RETENTION,
            checkpoint_every: Duration::from_secs(2),
            sweep_every: SWEEP_EVERY,
            placement: Policy {
                max_split_bytes: 16 << 10,
                least_load: 20.0,
                merge_after: Duration::from_secs(3),
            },
        },
        ..Config::new("0.0.0.0:9010", "0.0.0.0:9020", 64 << 20)
    };
    let bucket = Arc::new(FlakyBucket::new(instance.objects.borrow().clone(), env.clone()));
    let disk = Arc::new(host.disk.borrow().clone());
    let pod = Rc::new(Pod::bind(env, disk, bucket, config).await?);
    host.pod.replace(Rc::downgrade(&pod));
    Ok(pod.run(host.stop.notified()).await?)
}
