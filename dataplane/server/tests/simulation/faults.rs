use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crate::paths::Paths;
use crate::world::{Dice, Host, NODES, World};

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

/// Who dies at a step.
#[derive(Debug, Clone, Copy)]
pub enum Victim {
    /// The pod that takes the step.
    Actor,
    LeaderOf(u32),
}

pub struct Faults<'a> {
    pub world: &'a mut World,
    pub paths: &'a Paths,
    pub dice: Dice,
}

impl Faults<'_> {
    /// One fault after another, each repaired before the next. Resizing goes on beside them.
    pub fn inflict(&mut self, duration: Duration) {
        let end = self.world.sim.elapsed() + duration;
        while self.world.sim.elapsed() < end {
            self.world.pass(self.dice.millis_below(2000));
            if self.dice.below(5) == 0 {
                let nodes = 1 + self.dice.below(NODES.len() as u64) as u32;
                tracing::info!(nodes, "resizing");
                self.world.instance.wanted_nodes.set(nodes);
            }
            self.one_fault();
        }
    }

    fn one_fault(&mut self) {
        let Self { world, dice, .. } = self;
        let (hosts, outage) = (world.hosts(), dice.millis_below(2500));
        let host = dice.pick(&hosts);
        let those = |keep: &dyn Fn(&Host) -> bool| -> Vec<_> {
            hosts.iter().filter(|other| keep(other)).cloned().collect()
        };
        let alone = std::slice::from_ref(&host);
        let others: Vec<_> =
            those(&|other| other.name != host.name).iter().map(|h| h.name).collect();
        let fault = dice.pick(&[
            "crash", "zone", "all", "wipe", "stop", "isolate", "isolate", "one-way", "stall",
            "store", "ambush", "ambush", "ambush", "suspend",
        ]);
        tracing::info!(fault, pod = host.name, ?outage);
        match fault {
            "crash" => world.restart(alone, outage),
            "zone" => world.restart(&those(&|other| other.name[2..] == host.name[2..]), outage),
            "all" => world.restart(&hosts, outage / 4),
            // Losing a second disk before the first is replaced would lose data.
            "wipe" if those(&|other| other.node == host.node).iter().all(|h| h.status().ready) => {
                world.wipe(&host);
                world.restart(alone, outage);
            }
            "stop" => {
                host.stop.notify_waiters();
                world.pass(outage);
                world.restart(alone, Duration::ZERO);
            }
            "store" => {
                let objects = world.instance.objects.borrow().clone();
                objects.is_down.store(true, Ordering::Relaxed);
                world.pass(outage * 2);
                objects.is_down.store(false, Ordering::Relaxed);
            }
            "ambush" => {
                let steps = dice.pick(&[COMMIT_STEPS, HEAD_STEPS]);
                let step = dice.pick(&steps);
                let victim = dice.pick(&[Victim::Actor, Victim::LeaderOf(host.node)]);
                self.ambush(step, victim, Duration::from_secs(2), outage);
                return;
            }
            "suspend" => return self.suspend(outage),
            "isolate" => others.iter().for_each(|&other| world.sim.partition(host.name, other)),
            "one-way" => world.sim.partition_oneway(host.name, dice.pick(&others)),
            _ => others.iter().for_each(|&other| world.sim.hold(host.name, other)),
        }
        if matches!(fault, "isolate" | "one-way" | "stall" | "wipe") {
            world.pass(outage);
            for &other in &others {
                world.sim.release(host.name, other);
                world.sim.repair(host.name, other);
            }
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
        let before = self.paths.count(step);
        if !self.world.pass_until(limit, |_| self.paths.count(step) > before) {
            return false;
        }
        let is_victim = |host: &Rc<Host>| match victim {
            Victim::Actor => self.paths.last_host(step) == host.name,
            Victim::LeaderOf(node) => host.node == node && host.status().leader,
        };
        let victims: Vec<_> = self.world.hosts().into_iter().filter(is_victim).take(1).collect();
        self.world.restart(&victims, outage);
        !victims.is_empty()
    }

    /// Stops the instance, perhaps losing its head midway, and resumes it with any of its disks.
    fn suspend(&mut self, outage: Duration) {
        self.world.instance.wants_stop.set(true);
        if self.dice.below(2) == 0 {
            self.ambush(self.dice.pick(&STOP_STEPS), Victim::Actor, Duration::from_secs(2), outage);
        }
        let is_stopped = |world: &World| !world.instance.wants_stop.get();
        assert!(self.world.pass_until(Duration::from_secs(60), is_stopped), "it never stopped");
        let (hosts, kept) = (self.world.hosts(), self.dice.pick(&[0, 1, 2]));
        hosts.iter().filter(|_| self.dice.below(2) >= kept).for_each(|host| self.world.wipe(host));
        self.world.restart(&hosts, outage / 4);
    }
}
