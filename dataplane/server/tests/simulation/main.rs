//! The real code of two nodes, six pods, under the game, while ranges move and things break.
//!
//! One seed gives one run. `TOJI_SEEDS=100..200` picks other seeds, and `RUST_LOG=toji=debug,turmoil=info`
//! with `--nocapture` shows a run.

mod bucket;
mod client;
mod faults;
mod game;
mod history;
mod paths;
mod world;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use faults::Faults;
use game::Game;
use paths::Paths;
use world::World;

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
fn simulate(seed: u64, paths: &Paths) -> String {
    let _alone = align_task_ids();
    let _watching = paths.watch();
    let mut world = World::new(seed);
    let game = Rc::new(Game::new(seed));
    world.run("set-up", game.clone().set_up());

    let is_over = Rc::new(Cell::new(false));
    world.sim.client("players", game.clone().play(is_over.clone()));
    Faults::new(seed).inflict(&mut world, FAULTS_LAST);
    is_over.set(true);
    world.run("audit", game.clone().audit());
    game.history.check(seed)
}

#[test]
fn histories_are_strictly_serializable() {
    let seeds = std::env::var("TOJI_SEEDS").ok().map(|seeds| {
        let (first, end) = seeds.split_once("..").expect("TOJI_SEEDS looks like 100..200");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let paths = Paths::default();
    for seed in seeds.clone().unwrap_or(0..6) {
        println!("seed {seed}");
        simulate(seed, &paths);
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
        ]);
    }
}

#[test]
fn one_seed_gives_one_run() {
    let [first, again, other] = [41, 41, 42].map(|seed| simulate(seed, &Paths::default()));
    assert_eq!(first.lines().zip(again.lines()).find(|(a, b)| a != b), None);
    assert_eq!(first.len(), again.len());
    assert_ne!(first, other);
}
