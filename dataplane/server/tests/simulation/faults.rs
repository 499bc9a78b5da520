use std::time::Duration;

use toji_env::simulated::MemoryDisk;

use crate::world::{Dice, NODES, World};

pub struct Faults(Dice);

impl Faults {
    pub fn new(seed: u64) -> Self {
        Self(Dice::new(seed, 1))
    }

    /// One fault after another, each repaired before the next.
    pub fn inflict(&self, world: &mut World, duration: Duration) {
        let (dice, end) = (&self.0, world.sim.elapsed() + duration);
        while world.sim.elapsed() < end {
            world.pass(dice.millis_below(2000));
            let (index, outage) = (dice.below(6) as usize, dice.millis_below(2500));
            let host = world.hosts[index].clone();
            let others: Vec<_> =
                NODES.as_flattened().iter().copied().filter(|&name| name != host.name).collect();
            let fault = dice.pick(&[
                "crash", "crash", "zone", "all", "wipe", "stop", "isolate", "isolate", "one-way",
                "stall",
            ]);
            tracing::info!(fault, pod = host.name, ?outage);
            match fault {
                "crash" => restart(world, &[host.name], outage),
                "zone" => restart(world, &NODES.map(|node| node[index % 3]), outage),
                "all" => restart(world, NODES.as_flattened(), outage / 4),
                // Losing a second disk before the first is replaced would lose data.
                "wipe" if world.hosts.iter().all(|host| host.is_ready.get()) => {
                    host.disk.replace(MemoryDisk::new(dice.0.random()));
                    restart(world, &[host.name], outage);
                }
                "stop" => {
                    host.stop.notify_waiters();
                    world.pass(outage);
                    restart(world, &[host.name], Duration::ZERO);
                }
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
    }
}

fn restart(world: &mut World, names: &[&str], outage: Duration) {
    for host in world.hosts.iter().filter(|host| names.contains(&host.name)) {
        world.sim.crash(host.name);
        host.is_ready.set(false);
    }
    world.pass(outage);
    names.iter().for_each(|&name| world.sim.bounce(name));
}
