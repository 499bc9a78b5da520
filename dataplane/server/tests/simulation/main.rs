//! The real code of one to four nodes, under the game, while ranges move and things break.
//!
//! One seed gives one run. `TOJI_SEEDS=100..200` picks other seeds, and `RUST_LOG=toji=debug,turmoil=info`
//! with `--nocapture` shows a run.

mod administrator;
mod bucket;
mod client;
mod faults;
mod game;
mod history;
mod paths;
mod timeline;
mod world;

use std::sync::Arc;
use std::time::Duration;

use faults::{COMMIT_STEPS, Faults, Victim};
use game::Game;
use paths::Paths;
use toji_encoding::Timestamp;
use world::{Dice, RETENTION, SWEEP_EVERY, World};

const FAULTS_LAST: Duration = Duration::from_secs(25);

/// A crash drops a host's tasks in an order that depends on the low bits of their ids, which all
/// of a process's runtimes draw from one counter. So runs take turns, and start from the same bits.
fn align_task_ids() -> impl Sized {
    static TURN: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let turn = TURN.lock();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    while !runtime.spawn(async {}).id().to_string().parse::<u64>().unwrap().is_multiple_of(256) {}
    turn
}

/// Returns the history, with the time of each event.
fn simulate(seed: u64, nodes: u32, paths: &Paths, inflict: impl FnOnce(&mut Faults<'_>)) -> String {
    let _alone = align_task_ids();
    let _watching = paths.watch();
    let mut world = World::new(seed, nodes);
    let game = Game::new(seed, world.instance.clone());
    world.run("set-up", game.clone().set_up());
    world.pass(SWEEP_EVERY);

    world.sim.client("players", game.clone().play());
    inflict(&mut Faults { world: &mut world, paths, dice: Dice::new(seed, 1) });
    assert!(world.pass_until(RETENTION, |world| world.hosts()[0].status().ready));
    let bucket_in_mid_play = world.instance.objects.borrow().copy();
    game.is_over.set(true);
    world.run("audit", game.clone().audit());
    check_no_file_is_left_over(&mut world);

    world.instance.objects.replace(Arc::new(bucket_in_mid_play));
    let checkpoint = recover(&mut world);
    world.run("recovery", game.clone().audit_recovery(checkpoint));
    game.timeline.check();
    game.history.check(seed)
}

fn with_any_faults(seed: u64, paths: &Paths) -> String {
    let nodes = [2, 3, 1, 2, 4][seed as usize % 5];
    simulate(seed, nodes, paths, |faults| faults.inflict(FAULTS_LAST))
}

fn check_no_file_is_left_over(world: &mut World) {
    let is_tidy = |world: &World| {
        let stored = world.instance.objects.borrow().names("tables").len();
        stored == world.hosts()[0].status().files as usize
    };
    let end = world.sim.elapsed() + 3 * RETENTION;
    while !is_tidy(world) {
        assert!(world.sim.elapsed() < end, "the bucket has files that no split refers to");
        world.pass(SWEEP_EVERY / 3);
    }
}

/// Loses every disk, and gives the pods the newest checkpoint's timestamp once they have refused to start.
fn recover(world: &mut World) -> Timestamp {
    let hosts = world.hosts();
    hosts.iter().for_each(|host| world.wipe(host));
    world.restart(&hosts, Duration::ZERO);
    let refusal = |world: &World| world.hosts()[0].status().message;
    assert!(world.pass_until(RETENTION, |world| refusal(world).contains("--recover-to=")));
    let message = refusal(world);
    let time = message.split_once("--recover-to=").unwrap().1.split_once(": ").unwrap().0;
    let checkpoint = Timestamp(time.parse::<jiff::Timestamp>().unwrap().as_microsecond() as u64);
    world.instance.recover_to.set(Some(checkpoint));
    world.restart(&hosts, Duration::ZERO);
    checkpoint
}

#[test]
fn two_phase_commits_outlive_a_death_at_each_step() {
    simulate(0, 2, &Paths::default(), |faults| {
        for step in COMMIT_STEPS {
            for victim in [Victim::Actor, Victim::LeaderOf(1), Victim::LeaderOf(2)] {
                let (limit, outage) = (Duration::from_secs(30), Duration::from_millis(300));
                let is_struck = (0..100).any(|_| faults.ambush(step, victim, limit, outage));
                assert!(is_struck, "{victim:?} was never killed at {step:?}");
                let is_well = |world: &World| world.hosts().iter().all(|host| host.status().ready);
                assert!(faults.world.pass_until(limit, is_well));
            }
        }
    });
}

#[test]
fn histories_are_strictly_serializable() {
    let seeds = std::env::var("TOJI_SEEDS").ok().map(|seeds| {
        let (first, end) = seeds.split_once("..").expect("TOJI_SEEDS looks like 100..200");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let paths = Paths::default();
    for seed in seeds.clone().unwrap_or(0..5) {
        println!("seed {seed}");
        with_any_faults(seed, &paths);
    }
    println!("{paths}");
    if seeds.is_none() {
        paths.assert_reached(&[
            "moved a range",
            "preparing",
            "a commit's answer was lost",
            "asking every node about a transaction",
            "a resent request had been committed",
            "a node settled a prepared transaction",
            "installing a snapshot",
            "a new disk took over a vote",
            "compacted",
            "deleting unused table files",
            "a drained node left the instance",
            "a prepared transaction moved",
            "a new index agreed with its table",
            "the instance has stopped, and the bucket holds all of it",
        ]);
    }
}

#[test]
fn one_seed_gives_one_run() {
    let [first, again, other] = [40, 40, 42].map(|seed| with_any_faults(seed, &Paths::default()));
    assert_eq!(first.lines().zip(again.lines()).find(|(a, b)| a != b), None);
    assert_eq!(first.len(), again.len());
    assert_ne!(first, other);
}
