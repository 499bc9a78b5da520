//! Scenarios for the planner, on a model of one table whose rows are numbered.

use toji_encoding::key::{self, Direction, Part};
use toji_env::Env;
use toji_node::Sample;

use super::*;

const ROWS: i64 = 1_000_000;

fn key_of(parts: &[i64]) -> Bytes {
    let mut key = DatabaseId::FIRST_USER.key(&[]);
    for (tag, &part) in (1..).zip(parts) {
        key::put_tag(&mut key, tag);
        key::put(&mut key, &Part::Int(part), Direction::Ascending);
    }
    key.into()
}

struct Model {
    /// Each split's first key, node, and the round in which it was last warm.
    splits: BTreeMap<Bytes, (LogId, u64)>,
    staying: Vec<LogId>,
    leaving: Vec<LogId>,
    pins: Vec<Bytes>,
    row_bytes: u64,
    heat: Heat,
    round: u64,
    random: Env,
}

impl Model {
    fn new(nodes: u32, row_bytes: u64) -> Self {
        Self {
            splits: BTreeMap::from([(key_of(&[0]), (LogId::FIRST, 0))]),
            staying: (1..=nodes).map(LogId).collect(),
            leaving: Vec::new(),
            pins: Vec::new(),
            row_bytes,
            heat: Heat::default(),
            round: 0,
            random: Env::simulated(7, Default::default()),
        }
    }

    fn splits(&self) -> Vec<Split> {
        let row = |key: &Bytes| match key::take(&mut &key[DatabaseId::LENGTH + 3..]) {
            Ok(Part::Int(row)) => row.min(ROWS),
            other => panic!("{other:?}"),
        };
        let ends = self.splits.keys().skip(1).cloned().chain([key_of(&[i64::MAX])]);
        let split = |((start, &(node, warm_in)), end): ((&Bytes, _), Bytes)| Split {
            node,
            bytes: (row(&end) - row(start)) as u64 * self.row_bytes,
            middle: Some(key_of(&[row(start).midpoint(row(&end))])),
            load: self.heat.load(&KeyRange::new(start.clone(), end.clone())),
            cold_for: Duration::from_secs(self.round - warm_in),
            is_pinned: self.pins.contains(start),
            range: KeyRange::new(start.clone(), end),
        };
        self.splits.iter().zip(ends).map(split).collect()
    }

    /// Runs so many seconds of 16,000 units each, or of none, and counts the steps.
    fn run(&mut self, seconds: u64, pick: impl Fn(i64, i64) -> Option<Bytes>) -> usize {
        let mut steps = 0;
        for _ in 0..seconds {
            self.round += 1;
            let keys = (0..500)
                .filter_map(|_| pick(self.round as i64, (self.random.random() >> 1) as i64))
                .collect();
            self.heat.add_round([Sample { keys, shift: 5 }], 1.0);
            while self.step() {
                steps += 1;
                assert!(steps < 1000, "the planner does not come to rest");
            }
        }
        steps
    }

    fn step(&mut self) -> bool {
        let Self { staying, leaving, pins, heat, round, .. } = &*self;
        let (splits, round) = (self.splits(), *round);
        let layout =
            Layout { policy: Policy::default(), splits: &splits, staying, leaving, pins, heat };
        let (cold_load, step) = (layout.cold_load(), layout.next_step());
        for split in splits.iter().filter(|split| split.load > cold_load) {
            self.splits.insert(split.range.start.clone(), (split.node, round));
        }
        match step {
            None => return false,
            Some(Step::Divide(node, keys)) => {
                self.splits.extend(keys.into_iter().map(|key| (key, (node, round))))
            }
            Some(Step::Merge(_, keys)) => self.splits.retain(|start, _| !keys.contains(start)),
            Some(Step::Move { range, to, .. }) => {
                self.splits.range_mut(range.start..range.end).for_each(|(_, split)| split.0 = to)
            }
            Some(Step::Retire(node)) => self.leaving.retain(|&leaving| leaving != node),
        }
        true
    }

    /// The heaviest node's weight over the mean.
    fn unevenness(&self, weight: impl Fn(&Split) -> f64) -> f64 {
        let splits = self.splits();
        let totals = self
            .staying
            .iter()
            .map(|&node| splits.iter().filter(|split| split.node == node).map(&weight).sum());
        totals.fold(0.0, f64::max) * self.staying.len() as f64
            / splits.iter().map(&weight).sum::<f64>()
    }

    fn hotspot(&self) -> Option<Hotspot> {
        self.splits().iter().find_map(|split| self.heat.cut(&split.range).err())
    }
}

fn uniform(_: i64, random: i64) -> Option<Bytes> {
    Some(key_of(&[random % ROWS, random / ROWS % 5]))
}

fn idle(_: i64, _: i64) -> Option<Bytes> {
    None
}

#[test]
fn load_spreads_between_root_rows_and_then_rests() {
    let mut model = Model::new(4, 10);
    model.run(10, uniform);
    assert!(model.unevenness(|split| split.load) < 1.2);
    assert!(model.splits.keys().all(|start| key::root(&start[8..]).len() == start.len() - 8));
    model.run(20, uniform);
    // Chance may yet divide a split that is near the limit, but nothing moves or merges.
    let splits = model.splits.len();
    let steps = model.run(300, uniform);
    assert_eq!(steps, model.splits.len() - splits);
    assert!(model.splits.len() < 48, "{} splits", model.splits.len());
}

#[test]
fn a_narrow_hot_range_is_spread() {
    let mut model = Model::new(3, 10);
    model.run(10, |_, random| Some(key_of(&[5000 + random % 200])));
    assert!(model.unevenness(|split| split.load) < 1.2);
}

#[test]
fn the_children_of_one_hot_root_are_spread() {
    let mut model = Model::new(2, 10);
    model.run(10, |_, random| Some(key_of(&[77, random % 1000])));
    assert!(model.unevenness(|split| split.load) < 1.2);
}

#[test]
fn hotspots_are_named_and_not_chased() {
    type RowAt = fn(i64, i64) -> i64;
    let cases: [(RowAt, _); 3] = [
        (|_, _| 42, Hotspot::Row(key_of(&[42]))),
        (|round, random| round * 1000 + random % 1000, Hotspot::RisingKey),
        (|round, random| ROWS - round * 1000 - random % 1000, Hotspot::FallingKey),
    ];
    for (row, hotspot) in cases {
        let mut model = Model::new(3, 10);
        assert_eq!(model.run(60, |round, random| Some(key_of(&[row(round, random)]))), 0);
        assert_eq!(model.hotspot(), Some(hotspot));
    }
}

#[test]
fn size_alone_divides_and_spreads() {
    let mut model = Model::new(4, 5000);
    model.run(2, idle);
    assert!(model.splits().iter().all(|split| split.bytes <= Policy::default().max_split_bytes));
    assert!(model.unevenness(|split| split.bytes as f64) < 1.2);
    assert_eq!(model.run(700, idle), 0);
}

#[test]
fn cold_splits_merge_across_nodes_but_not_between_bursts() {
    let mut model = Model::new(3, 10);
    model.run(30, uniform);
    let splits = model.splits.len();
    for _ in 0..2 {
        assert_eq!(model.run(500, idle), 0);
        model.run(10, uniform);
        assert!(model.splits.len() >= splits);
    }
    model.run(610, idle);
    assert_eq!(model.splits.len(), 1);
}

#[test]
fn split_points_are_spread_and_kept_until_they_expire() {
    let mut model = Model::new(3, 0);
    model.pins = (1..=9).map(|n| key_of(&[n * 1000])).collect();
    model.run(700, idle);
    assert_eq!(model.splits.len(), 10);
    assert_eq!(model.unevenness(|split| f64::from(split.is_pinned)), 1.0);
    model.pins.clear();
    model.run(2, idle);
    assert_eq!(model.splits.len(), 1);
}

#[test]
fn unwanted_nodes_are_drained_evenly() {
    let mut model = Model::new(4, 10);
    model.run(10, uniform);
    model.leaving = model.staying.split_off(2);
    model.run(1, uniform);
    assert!(model.leaving.is_empty() && model.splits.values().all(|(node, _)| node.0 <= 2));
    assert!(model.unevenness(|split| split.load) < 1.2);
}

#[test]
fn leaders_spread_over_the_zones_that_are_well() {
    let leaders = |zones: &[usize]| (1..).map(LogId).zip(zones.iter().copied()).collect();
    assert_eq!(plan::misplaced_leader(&leaders(&[0, 0, 1]), 3, |_, _| true), Some((LogId(2), 2)));
    assert_eq!(plan::misplaced_leader(&leaders(&[0, 0, 1]), 3, |_, zone| zone != 2), None);
    assert_eq!(plan::misplaced_leader(&leaders(&[0, 2, 1, 0]), 3, |_, _| true), None);
}
