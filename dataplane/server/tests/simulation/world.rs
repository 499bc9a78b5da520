//! The hosts and the bucket, and an operator that starts and removes nodes.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use toji_cluster::{Policy, Settings};
use toji_encoding::Timestamp;
use toji_env::Env;
use toji_env::simulated::{MemoryDisk, Simulation, Switch, WallClock};
use toji_proto::toji::v1::PodStatus;
use toji_server::{Config, Membership, Pod};
use tokio::sync::Notify;

use crate::bucket::{FlakyBucket, Objects};
use crate::plan::Plan;

pub const NODES: [[&str; 3]; 4] =
    [["n1a", "n1b", "n1c"], ["n2a", "n2b", "n2c"], ["n3a", "n3b", "n3c"], ["n4a", "n4b", "n4c"]];
pub const CLIENTS: &str = "clients";
pub const NEW_YEAR_2030: Timestamp = Timestamp(1_893_456_000_000_000);
const TICK: Duration = Duration::from_millis(4);
const LATENCY: Duration = Duration::from_millis(14);
/// With no faults, whatever takes longer is stuck.
pub const PATIENCE: Duration = Duration::from_secs(90);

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

    pub fn some_of<T: Clone>(&self, choices: &[T]) -> Vec<T> {
        choices.iter().filter(|_| self.below(2) == 0).cloned().collect()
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
    pub disk: RefCell<MemoryDisk>,
    pub pod: RefCell<Weak<Pod>>,
    clock: WallClock,
}

impl Host {
    pub fn status(&self) -> PodStatus {
        self.pod.borrow().upgrade().map(|pod| pod.status()).unwrap_or_default()
    }
}

/// What the test's clients and the operator both see.
pub struct Instance {
    pub plan: Plan,
    pub switch: Switch,
    pub wanted_nodes: Cell<u32>,
    /// The nodes that have pods.
    pub nodes: RefCell<Vec<u32>>,
    /// Those that had a ready pod when the Service last looked.
    pub serving: RefCell<Vec<u32>>,
    pub wants_stop: Cell<bool>,
    pub recover_to: Cell<Option<Timestamp>>,
    pub objects: RefCell<Arc<Objects>>,
}

type Repair = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub sim: Simulation,
    pub instance: Rc<Instance>,
    hosts: Vec<Rc<Host>>,
    dice: Dice,
    repairs: Vec<(Duration, Repair)>,
}

impl World {
    pub fn new(plan: Plan) -> Self {
        let (sim, dice) = (Simulation::new(plan.seed, TICK, LATENCY), Dice::new(plan.seed, 0));
        let host = |node, name| {
            let (disk, (stop, pod, clock)) = (MemoryDisk::new(dice.0.random()), Default::default());
            Rc::new(Host { name, node, stop, disk: disk.into(), pod, clock })
        };
        let hosts = (1..).zip(NODES).flat_map(|(node, names)| names.map(|name| host(node, name)));
        let (nodes, serving, wants_stop, recover_to, objects) = Default::default();
        let (switch, wanted_nodes) = (sim.switch.clone(), plan.nodes.into());
        let instance = Rc::new(Instance {
            plan,
            switch,
            wanted_nodes,
            nodes,
            serving,
            wants_stop,
            recover_to,
            objects,
        });
        let mut world = Self { sim, instance, hosts: hosts.collect(), dice, repairs: Vec::new() };
        world.reconcile();
        world
    }

    /// Those of the nodes that have pods.
    pub fn hosts(&self) -> Vec<Rc<Host>> {
        let nodes = self.instance.nodes.borrow();
        self.hosts.iter().filter(|host| nodes.contains(&host.node)).cloned().collect()
    }

    pub fn run(&mut self, name: &str, client: impl Future<Output = ()> + 'static) {
        let client = self.sim.spawn(CLIENTS, client);
        self.wait_for(name, |_| client.is_finished());
    }

    #[track_caller]
    pub fn wait_for(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        if !self.pass_until(PATIENCE, holds) {
            let state = |host: &Rc<Host>| format!("{}: {}\n", host.name, host.status().message);
            panic!("stuck before {what}\n{}", String::from_iter(self.hosts().iter().map(state)));
        }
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

    pub fn later(&mut self, delay: Duration, repair: impl FnOnce(&mut Self) + 'static) {
        self.repairs.push((self.sim.elapsed() + delay, Box::new(repair)));
    }

    pub fn is_repaired(&self) -> bool {
        self.repairs.is_empty()
    }

    pub fn wipe(&self, host: &Host) {
        host.disk.replace(MemoryDisk::new(self.dice.0.random()));
    }

    /// Up to three hours wrong.
    pub fn set_wall_clock(&self, host: &Host) {
        host.clock.set(NEW_YEAR_2030.plus(self.dice.millis_below(3 * 3_600_000)));
    }

    pub fn restart(&mut self, hosts: &[Rc<Host>], outage: Duration) {
        for host in hosts.iter().cloned() {
            self.sim.crash(host.name);
            self.later(outage, move |world| world.start(host));
        }
    }

    fn start(&mut self, host: Rc<Host>) {
        if self.instance.nodes.borrow().contains(&host.node) && !self.sim.is_up(host.name) {
            self.set_wall_clock(&host);
            let env = self.sim.switch.env(host.name, self.dice.0.random(), host.clock.clone());
            self.sim.spawn(host.name, run_pod(host.clone(), env, self.instance.clone()));
            self.sim.set_clock_rate(host.name, 0.9 + self.dice.below(200) as f64 / 1000.0);
        }
    }

    fn step(&mut self) {
        self.sim.step();
        let now = self.sim.elapsed();
        let due: Vec<_> = self.repairs.extract_if(.., |(at, _)| *at <= now).collect();
        due.into_iter().for_each(|(_, repair)| repair(self));
        if now.as_millis().is_multiple_of(100) {
            self.reconcile();
            self.check_custody();
        }
    }

    fn reconcile(&mut self) {
        let ready = self.hosts.iter().filter(|host| host.node == 1 || host.status().ready);
        self.instance.serving.replace(ready.map(|host| host.node).collect());
        for (node, hosts) in (1..).zip(self.hosts.clone().chunks(3)) {
            if hosts.iter().any(|host| host.status().reason == "Removed") {
                self.instance.nodes.borrow_mut().retain(|&own| own != node);
                for host in hosts {
                    self.sim.crash(host.name);
                    self.wipe(host);
                }
            }
            if node <= self.instance.wanted_nodes.get()
                && !self.instance.nodes.borrow().contains(&node)
            {
                self.instance.nodes.borrow_mut().push(node);
                hosts.iter().for_each(|host| self.start(host.clone()));
            }
        }
    }
}

async fn run_pod(host: Rc<Host>, env: Env, instance: Rc<Instance>) {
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
        memtable_bytes: Some(instance.plan.memtable_bytes),
        disk_cache_bytes: 128 << 10,
        recover_to: instance.recover_to.get(),
        cluster: Settings {
            retention: instance.plan.retention,
            checkpoint_every: Duration::from_secs(1),
            sweep_every: Duration::from_millis(1500),
            placement: Policy {
                max_split_bytes: 16 << 10,
                least_load: 20.0,
                merge_after: Duration::from_secs(2),
            },
        },
        ..Config::new("0.0.0.0:9010", "0.0.0.0:9020", 64 << 20)
    };
    let bucket = Arc::new(FlakyBucket::new(instance.objects.borrow().clone(), env.clone()));
    let disk = Arc::new(host.disk.borrow().clone());
    let pod = Rc::new(Pod::bind(env, disk, bucket, config).await.unwrap());
    host.pod.replace(Rc::downgrade(&pod));
    pod.run(host.stop.notified()).await.unwrap();
}
