//! Machines, their network and their disks, on one thread and under one seed.
//!
//! Each machine is a Tokio runtime whose clock is paused. A step delivers the packets that are due,
//! and then lets each machine run for a tick. No packet arrives within the step that sent it, so the
//! order of the machines does not matter.

mod disk;
mod network;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

pub use disk::{MemoryDisk, MemoryScratch};
pub use network::Switch;
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use toji_encoding::Timestamp;
use tokio::runtime::{Builder, RngSeed, Runtime, UnhandledPanic};
use tokio::task::{JoinHandle, LocalSet};
use tokio::time::{Instant, advance, sleep_until};

use crate::{Env, World};

thread_local! {
    static RUNNING: Cell<(&'static str, Duration)> = Cell::default();
}

/// The machine that is running on this thread, and for how long its simulation has run.
pub fn running() -> (&'static str, Duration) {
    RUNNING.get()
}

/// What a wall clock read when the simulation began. Changing it makes the clock jump.
#[derive(Clone, Default)]
pub struct WallClock(Arc<AtomicU64>);

impl WallClock {
    pub fn set(&self, start: Timestamp) {
        self.0.store(start.0, Ordering::Relaxed);
    }
}

impl Env {
    /// That of a machine which is on no network.
    pub fn simulated(seed: u64, clock_start: Timestamp) -> Self {
        let clock = WallClock::default();
        clock.set(clock_start);
        Switch::new(seed, Duration::ZERO).env("alone", seed, clock)
    }
}

impl Switch {
    pub fn env(&self, machine: &'static str, seed: u64, clock: WallClock) -> Env {
        let wall_clock = move || Timestamp(clock.0.load(Ordering::Relaxed)).plus(running().1);
        Env(Arc::new(World {
            wall_clock: Box::new(wall_clock),
            random: Mutex::new(SmallRng::seed_from_u64(seed)),
            network: self.socket_of(machine),
            has_threads: false,
        }))
    }
}

pub struct Simulation {
    pub switch: Switch,
    seed: u64,
    tick: Duration,
    elapsed: Duration,
    machines: BTreeMap<&'static str, Machine>,
}

struct Machine {
    runtime: Runtime,
    tasks: LocalSet,
    /// What its monotonic clock should read by now.
    clock: Instant,
    clock_rate: f64,
    is_paused: bool,
}

impl Simulation {
    /// A packet takes from one tick to `latency`.
    pub fn new(seed: u64, tick: Duration, latency: Duration) -> Self {
        let (switch, machines) = (Switch::new(seed, latency), BTreeMap::new());
        Self { switch, seed, tick, elapsed: Duration::ZERO, machines }
    }

    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// Starts the machine too, unless it is up. A panic in any task fails the step.
    pub fn spawn(
        &mut self,
        name: &'static str,
        task: impl Future<Output = ()> + 'static,
    ) -> JoinHandle<()> {
        let machine = self.machines.entry(name).or_insert_with(|| {
            let runtime = Builder::new_current_thread()
                .enable_time()
                .start_paused(true)
                .unhandled_panic(UnhandledPanic::ShutdownRuntime)
                .rng_seed(RngSeed::from_bytes(format!("{} {name}", self.seed).as_bytes()))
                .build()
                .expect("a runtime without sockets needs nothing of the system");
            let mut tasks = LocalSet::new();
            tasks.unhandled_panic(UnhandledPanic::ShutdownRuntime);
            let clock = runtime.block_on(async { Instant::now() });
            Machine { runtime, tasks, clock, clock_rate: 1.0, is_paused: false }
        });
        machine.tasks.spawn_local(task)
    }

    pub fn is_up(&self, name: &str) -> bool {
        self.machines.contains_key(name)
    }

    /// Drops all its tasks, which closes its connections.
    pub fn crash(&mut self, name: &str) {
        self.machines.remove(name);
    }

    /// A paused machine does nothing, as after SIGSTOP, and then finds that time has passed.
    pub fn set_paused(&mut self, name: &str, is_paused: bool) {
        self.machines.get_mut(name).into_iter().for_each(|own| own.is_paused = is_paused);
    }

    pub fn set_clock_rate(&mut self, name: &str, rate: f64) {
        self.machines.get_mut(name).into_iter().for_each(|own| own.clock_rate = rate);
    }

    /// Calls `look` with a machine's monotonic clock, if that is up to date.
    pub fn inside<T>(&self, name: &str, look: impl FnOnce() -> T) -> Option<T> {
        let machine = self.machines.get(name)?;
        let _inside = machine.runtime.enter();
        (Instant::now() >= machine.clock).then(look)
    }

    pub fn step(&mut self) {
        self.elapsed += self.tick;
        self.switch.deliver(self.elapsed);
        for (name, machine) in &mut self.machines {
            let began = machine.clock;
            machine.clock += self.tick.mul_f64(machine.clock_rate);
            if !machine.is_paused {
                RUNNING.set((name, self.elapsed));
                machine.tasks.block_on(&machine.runtime, async {
                    if Instant::now() < began {
                        advance(began - Instant::now()).await;
                    }
                    sleep_until(machine.clock).await;
                });
            }
        }
    }
}
