//! Faults. Each is repaired after a while, and the next may come before that.

use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;

use crate::paths;
use crate::world::{CLIENTS, Dice, Host, NODES, World};

/// The log messages at each step of a two-phase commit, on the coordinator and the participants.
pub const COMMIT_STEPS: [&str; 6] = [
    "asking nodes to prepare",
    "preparing",
    "prepared",
    "every participant has prepared",
    "a commit across nodes is decided",
    "finishing a prepared transaction",
];
const HEAD_STEPS: [&str; 6] = [
    "recorded a move",
    "froze a range",
    "a range was adopted",
    "published a move",
    "opened a generation",
    "took a checkpoint",
];
const STOP_STEPS: [&str; 2] = ["stopping", "took a checkpoint"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Crash,
    CrashZone,
    CrashAll,
    /// A crash at a chosen step of a commit, a move or a sweep.
    Ambush,
    /// A partition at such a step. What the pod had just sent arrives when others have moved on.
    Waylay,
    /// A crash that closes no connection.
    Vanish,
    Terminate,
    Pause,
    LoseDisk,
    DamageDisk,
    Isolate,
    CutOneWay,
    CutZone,
    Delay,
    ResetConnections,
    JumpClock,
    StoreDown,
    StoreSlow,
    Resize,
    Suspend,
}

impl Fault {
    pub const ALL: [Self; 20] = {
        use Fault::*;
        [
            Crash,
            CrashZone,
            CrashAll,
            Ambush,
            Waylay,
            Vanish,
            Terminate,
            Pause,
            LoseDisk,
            DamageDisk,
            Isolate,
            CutOneWay,
            CutZone,
            Delay,
            ResetConnections,
            JumpClock,
            StoreDown,
            StoreSlow,
            Resize,
            Suspend,
        ]
    };
}

/// Who dies at a step.
#[derive(Debug, Clone, Copy)]
pub enum Victim {
    /// The pod that takes the step.
    Actor,
    LeaderOf(u32),
}

pub struct Faults<'a> {
    pub world: &'a mut World,
    pub dice: Dice,
}

impl Faults<'_> {
    pub fn inflict(&mut self) {
        let plan = self.world.instance.plan.clone();
        let end = self.world.sim.elapsed() + plan.faults_last;
        while self.world.sim.elapsed() < end {
            self.world.pass(self.dice.millis_below(1500));
            self.one_fault(self.dice.pick(&plan.faults));
        }
    }

    fn one_fault(&mut self, fault: Fault) {
        let Self { world, dice } = self;
        let (hosts, outage) = (world.hosts(), dice.millis_below(2000));
        let those = |keep: &dyn Fn(&Host) -> bool| -> Vec<_> {
            hosts.iter().filter(|other| keep(other)).cloned().collect()
        };
        // Most that can go wrong goes wrong on a leader.
        let leader = (0..3).map(|_| dice.pick(&hosts)).find(|host| host.status().leader);
        let host = leader.unwrap_or_else(|| dice.pick(&hosts));
        let (alone, name) = (std::slice::from_ref(&host), host.name);
        let (zone, elsewhere) =
            (those(&|own| own.name[2..] == name[2..]), those(&|own| own.name[2..] != name[2..]));
        let others = those(&|other| other.name != name);
        // Losing a second disk before the first is replaced would lose data.
        let can_spare_disk =
            those(&|own| own.node == host.node).iter().all(|own| own.status().ready);
        let (switch, objects) = (world.sim.switch.clone(), world.instance.objects.borrow().clone());
        tracing::info!(target: "toji", ?fault, pod = name, ?outage);
        match fault {
            Fault::Crash => world.restart(alone, outage),
            Fault::CrashZone => world.restart(&zone, outage),
            Fault::CrashAll => world.restart(&hosts, outage / 4),
            Fault::Ambush => {
                let step = dice.pick(&dice.pick(&[COMMIT_STEPS, HEAD_STEPS]));
                let victim = dice.pick(&[Victim::Actor, Victim::LeaderOf(host.node)]);
                self.ambush(step, victim, Duration::from_secs(1), outage);
            }
            Fault::Waylay => {
                let step =
                    dice.pick(dice.pick(&[&COMMIT_STEPS[..], &HEAD_STEPS, &HEAD_STEPS[..2]]));
                if let Some(host) = self.lie_in_wait(step, Victim::Actor, Duration::from_secs(1)) {
                    let others = those(&|other| other.name != host.name);
                    self.world.partition(&[host], &others, Duration::from_millis(1500) + outage);
                }
            }
            Fault::Vanish => {
                world.partition(alone, &others, outage * 2);
                world.cut(name, CLIENTS, outage * 2);
                world.restart(alone, outage * 2);
            }
            Fault::Terminate => {
                host.stop.notify_waiters();
                world.later(outage, move |world| world.restart(&[host], Duration::ZERO));
            }
            Fault::Pause => {
                world.sim.set_paused(name, true);
                world.later(outage * 2, move |world| world.sim.set_paused(name, false));
            }
            Fault::LoseDisk if can_spare_disk => {
                world.restart(alone, outage);
                world.wipe(&host);
            }
            Fault::DamageDisk if can_spare_disk => {
                world.restart(alone, outage);
                let disk = host.disk.borrow();
                let files = toji_replication::files(&*disk).now_or_never().unwrap().unwrap();
                disk.damage(&dice.pick(&files));
                others.iter().for_each(|other| other.disk.borrow().damage_scratch());
            }
            Fault::LoseDisk | Fault::DamageDisk => {}
            Fault::Isolate => world.partition(alone, &others, outage),
            Fault::CutZone => world.partition(&zone, &elsewhere, outage),
            Fault::CutOneWay => {
                for other in dice.some_of(&others) {
                    let (from, to) = dice.pick(&[(name, other.name), (other.name, name)]);
                    world.cut(from, to, outage);
                }
            }
            Fault::Delay => {
                for other in others.iter().map(|other| other.name) {
                    let (from, to) = dice.pick(&[(name, other), (other, name)]);
                    switch.delay(from, to, dice.millis_below(900));
                    world.later(outage, move |world| world.sim.switch.mend(from, to));
                }
            }
            Fault::ResetConnections => {
                let others = dice.some_of(&others).into_iter().map(|other| other.name);
                others.chain([CLIENTS]).for_each(|other| switch.reset(name, other));
            }
            Fault::JumpClock => hosts.iter().for_each(|host| world.set_wall_clock(host)),
            Fault::StoreDown => {
                objects.is_down.store(true, Ordering::Relaxed);
                world.later(outage * 2, move |_| objects.is_down.store(false, Ordering::Relaxed));
            }
            Fault::StoreSlow => {
                objects.is_slow.store(true, Ordering::Relaxed);
                world.later(outage * 2, move |_| objects.is_slow.store(false, Ordering::Relaxed));
            }
            Fault::Resize => {
                world.instance.wanted_nodes.set(1 + dice.below(NODES.len() as u64) as u32)
            }
            Fault::Suspend => self.suspend(outage),
        }
    }

    /// Waits until some pod takes a step, and kills the victim then. Returns whether that happened.
    pub fn ambush(
        &mut self,
        step: &str,
        victim: Victim,
        limit: Duration,
        outage: Duration,
    ) -> bool {
        let victim = self.lie_in_wait(step, victim, limit);
        self.world.restart(victim.as_slice(), outage);
        victim.is_some()
    }

    fn lie_in_wait(&mut self, step: &str, victim: Victim, limit: Duration) -> Option<Rc<Host>> {
        let before = paths::count(step);
        self.world.pass_until(limit, |_| paths::count(step) > before).then_some(())?;
        self.world.hosts().into_iter().find(|host| match victim {
            Victim::Actor => paths::last_host(step) == host.name,
            Victim::LeaderOf(node) => host.node == node && host.status().leader,
        })
    }

    /// Stops the instance, perhaps losing its head midway, and resumes it with any of its disks.
    fn suspend(&mut self, outage: Duration) {
        self.world.instance.wants_stop.set(true);
        if self.dice.below(2) == 0 {
            self.ambush(self.dice.pick(&STOP_STEPS), Victim::Actor, Duration::from_secs(2), outage);
        }
        self.world.wait_for("the stop", |world| !world.instance.wants_stop.get());
        let (hosts, kept) = (self.world.hosts(), self.dice.pick(&[0, 1, 2]));
        self.world.restart(&hosts, outage / 4);
        hosts.iter().filter(|_| self.dice.below(2) >= kept).for_each(|host| self.world.wipe(host));
    }
}

impl World {
    fn cut(&mut self, from: &'static str, to: &'static str, outage: Duration) {
        self.sim.switch.cut(from, to);
        self.later(outage, move |world| world.sim.switch.mend(from, to));
    }

    fn partition(&mut self, side: &[Rc<Host>], other_side: &[Rc<Host>], outage: Duration) {
        for (one, other) in side.iter().flat_map(|one| other_side.iter().map(move |o| (one, o))) {
            self.cut(one.name, other.name, outage);
            self.cut(other.name, one.name, outage);
        }
    }
}
