//! The real code of one to four nodes, under the game, while ranges move and things break.
//!
//! One seed gives one run. `TOJI_SEEDS=100..200` picks other seeds, and `RUST_LOG=toji=debug` with
//! `--nocapture` shows a run.

mod administrator;
mod bucket;
mod client;
mod custody;
mod faults;
mod game;
mod history;
mod loads;
mod paths;
mod plan;
mod timeline;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use faults::{COMMIT_STEPS, Faults, Victim};
use game::Game;
use parking_lot::Mutex;
use plan::Plan;
use toji_encoding::Timestamp;
use world::{CLIENTS, Dice, World};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const USUAL_SEEDS: Range<u64> = 0..200;

/// Returns the history, with the time of each event.
fn simulate(plan: Plan, inflict: impl FnOnce(&mut Faults<'_>)) -> String {
    paths::watch();
    tracing::info!(target: "toji", ?plan);
    let mut world = World::new(plan.clone());
    let game = Game::new(world.instance.clone());
    world.run("the game was set up", game.clone().set_up());
    let prepared = game.timeline.latest();

    let players = world.sim.spawn(CLIENTS, game.clone().play());
    inflict(&mut Faults { world: &mut world, dice: Dice::new(plan.seed, 1) });
    world.wait_for("the repairs", World::is_repaired);
    let bucket_in_mid_play = plan.audits_bucket.then(|| {
        let holds_game = |world: &World| {
            let status = world.hosts()[0].status();
            status.ready && status.checkpoint_micros >= prepared.0
        };
        world.wait_for("a checkpoint", holds_game);
        world.instance.objects.borrow().copy()
    });
    game.is_over.set(true);
    world.wait_for("the players ended", |_| players.is_finished());
    world.run("the audit", game.clone().audit());
    world.check_nothing_is_left_halfway();

    if let Some(bucket) = bucket_in_mid_play {
        world.run("the instance shrank", game.clone().shrink());
        world.check_no_file_is_left_over();
        world.instance.objects.replace(Arc::new(bucket));
        let checkpoint = recover(&mut world);
        world.run("the recovery", game.clone().audit_recovery(checkpoint));
    }
    game.timeline.check();
    game.history.check()
}

fn with_any_faults(seed: u64) -> String {
    simulate(Plan::new(seed), |faults| faults.inflict())
}

/// Loses every disk, and gives the pods the newest checkpoint's timestamp once they have refused to start.
fn recover(world: &mut World) -> Timestamp {
    let hosts = world.hosts();
    world.restart(&hosts, Duration::ZERO);
    hosts.iter().for_each(|host| world.wipe(host));
    let refusal = |world: &World| world.hosts()[0].status().message;
    world.wait_for("the refusal", |world| refusal(world).contains("--recover-to="));
    let message = refusal(world);
    let time = message.split_once("--recover-to=").unwrap().1.split_once(": ").unwrap().0;
    let checkpoint = Timestamp(time.parse::<jiff::Timestamp>().unwrap().as_microsecond() as u64);
    world.instance.recover_to.set(Some(checkpoint));
    world.restart(&hosts, Duration::ZERO);
    checkpoint
}

/// Runs them on every core. Returns those that failed, and how often each path was reached.
fn run_all(seeds: Range<u64>) -> (Vec<u64>, BTreeMap<String, u64>) {
    let (seeds, results) = (Mutex::new(seeds), Mutex::new((Vec::new(), BTreeMap::new())));
    thread::scope(|scope| {
        let work = || {
            for seed in std::iter::from_fn(|| seeds.lock().next()) {
                // The thread's name is in the message of any panic.
                let thread =
                    thread::Builder::new().name(format!("seed {seed}")).stack_size(16 << 20);
                let run = thread.spawn(move || (with_any_faults(seed), paths::counts()).1);
                let (outcome, (failed, reached)) = (run.unwrap().join(), &mut *results.lock());
                failed.extend(outcome.is_err().then_some(seed));
                for (path, count) in outcome.unwrap_or_default() {
                    *reached.entry(path).or_default() += count;
                }
            }
        };
        (0..thread::available_parallelism().unwrap().get()).for_each(|_| drop(scope.spawn(work)));
    });
    results.into_inner()
}

#[test]
fn every_promise_holds_under_any_faults() {
    let chosen = std::env::var("TOJI_SEEDS").ok().map(|seeds| {
        let (first, end) = seeds.split_once("..").expect("TOJI_SEEDS looks like 100..200");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let (failed, reached) = run_all(chosen.clone().unwrap_or(USUAL_SEEDS));
    reached.iter().for_each(|(path, count)| println!("{count:>9} {path}"));
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    let missed: Vec<_> = paths::RARE.iter().filter(|&&path| !reached.contains_key(path)).collect();
    assert!(chosen.is_some() || missed.is_empty(), "no run reached {missed:?}");
}

#[test]
fn two_phase_commits_outlive_a_death_at_each_step() {
    let plan = Plan { nodes: 2, chores: Vec::new(), has_many_items: false, ..Plan::new(0) };
    simulate(plan, |faults| {
        for step in COMMIT_STEPS {
            for victim in [Victim::Actor, Victim::LeaderOf(1), Victim::LeaderOf(2)] {
                let (limit, outage) = (Duration::from_secs(30), Duration::from_millis(300));
                let is_struck = (0..100).any(|_| faults.ambush(step, victim, limit, outage));
                assert!(is_struck, "{victim:?} was never killed at {step:?}");
                let is_well = |world: &World| world.hosts().iter().all(|host| host.status().ready);
                faults.world.wait_for("all were ready", is_well);
            }
        }
    });
}

#[test]
fn one_seed_gives_one_run() {
    let runs = |seed| [(); 2].map(|()| with_any_faults(seed));
    let histories = [1, 2, 3].map(runs).map(|[first, again]| {
        assert_eq!(first.lines().zip(again.lines()).find(|(a, b)| a != b), None);
        assert_eq!(first.len(), again.len());
        first
    });
    assert_ne!(histories[0], histories[1]);
}
