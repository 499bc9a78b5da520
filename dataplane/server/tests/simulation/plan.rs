//! What a seed decides before its run begins. Each leaves some faults and chores out, so that the
//! others come often enough to meet.

use std::time::Duration;

use crate::administrator::Chore;
use crate::faults::Fault;
use crate::world::Dice;

#[derive(Debug, Clone)]
pub struct Plan {
    pub seed: u64,
    pub nodes: u32,
    pub faults: Vec<Fault>,
    pub faults_last: Duration,
    pub chores: Vec<Chore>,
    pub memtable_bytes: usize,
    /// How long the instance keeps outcomes, and old versions unless a database asks for more.
    pub retention: Duration,
    /// Whether the game's database does ask for more.
    pub keeps_history: bool,
    /// Enough for an index to be built from files.
    pub has_many_items: bool,
    /// Whether it ends by waiting for the bucket to be swept, and by recovering from a copy of it.
    pub audits_bucket: bool,
}

impl Plan {
    pub fn new(seed: u64) -> Self {
        let dice = Dice::new(seed, 2);
        let mut faults = dice.some_of(&Fault::ALL);
        faults.push(dice.pick(&[Fault::Crash, Fault::Ambush, Fault::Waylay]));
        let (chores, is_long) = (dice.some_of(&Chore::ALL), seed % 40 == 39);
        Self {
            seed,
            nodes: dice.pick(&[1, 2, 2, 2, 2, 3, 4]),
            faults,
            faults_last: Duration::from_secs(if is_long { 30 } else { 4 }),
            has_many_items: chores.contains(&Chore::BuildIndexes) && dice.below(2) == 0,
            chores,
            memtable_bytes: dice.pick(&[4 << 10, 16 << 10, 1 << 20]),
            retention: Duration::from_secs(dice.pick(&[3, 20])),
            keeps_history: dice.below(3) == 0,
            audits_bucket: is_long || dice.below(4) == 0,
        }
    }
}
