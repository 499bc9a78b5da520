//! The choice between a table and its indexes.

use toji_schema::State;

use super::{
    divide,
    order::{self, Goal},
    seek::Facts,
};
use crate::plan::{Equal, Expr, Join, JoinMethod, Kind, Node, Scan, Seek, Slot};

/// Every table is taken to be this large.
pub const TABLE_ROWS: f64 = 1e6;
/// What it costs to read an index entry and then its row, in reads of a row.
const BACK_JOIN_COST: f64 = 4.0;

struct Access {
    index: Option<usize>,
    seeks: Vec<Seek>,
    /// The positions of the conditions that the seeks make needless.
    used: Vec<usize>,
    covers: bool,
    cost: f64,
}

/// What the cheapest way to read these columns of the rows that meet the conditions costs.
pub fn cost(scan: &Scan, output: &[Slot], conditions: &[&Expr]) -> f64 {
    choose(scan, output, &Facts::of(scan, conditions.iter().copied()), &Goal::default()).cost
}

/// Whether the conditions rule out every row that the scan's index leaves out.
fn has_all_rows(scan: &Scan, facts: &Facts) -> bool {
    scan.index().into_iter().flat_map(|index| index.filtered_columns()).all(|column| {
        scan.table.columns[column].not_null || facts.not_null.contains(&(scan.first_slot + column))
    })
}

fn rows_read(scan: &Scan, seek: &Seek) -> f64 {
    let layout = scan.layout();
    let lists = seek.equal.iter().filter(|(equal, _)| *equal == Equal::AnyOf).count();
    let for_each_key = if seek.equal.len() == layout.key.len() {
        1.0
    } else {
        // A table has more rows than the one that it is interleaved in.
        let all = TABLE_ROWS * (0.9 + 0.1 * scan.table.layout.levels.len() as f64);
        let narrowed = (1..=seek.equal.len()).fold(all, |rows, _| rows.powf(0.45));
        1.5 + narrowed / [1.0, 3.0, 20.0][seek.bounds.iter().flatten().count()]
    };
    for_each_key * 10f64.powi(lists as i32)
}

fn choose(scan: &Scan, output: &[Slot], facts: &Facts, goal: &Goal) -> Access {
    let indexes = scan.table.indexes.iter().enumerate();
    let public = indexes.filter(|(_, index)| index.state == State::Public).map(|(at, _)| Some(at));
    let mut candidate = Scan::new(scan.table.clone(), scan.first_slot);
    let mut accesses = Vec::new();
    for index in std::iter::once(None).chain(public) {
        candidate.index = index;
        if if scan.forced { index != scan.index } else { !has_all_rows(&candidate, facts) } {
            continue;
        }
        // Only a row's own key can be locked for an update.
        let holds = |slot: &Slot| candidate.layout().holds(slot - scan.first_slot);
        let covers = index.is_none() || (!scan.exclusive && output.iter().all(holds));
        for (seeks, used) in facts.seeks(&candidate) {
            let rows: f64 = seeks.iter().map(|seek| rows_read(&candidate, seek)).sum();
            let in_order = order::direction(&candidate, &seeks, &goal.order).is_some();
            let for_order = match (in_order, goal.limited && !goal.order.is_empty()) {
                (true, true) => 0.01,
                (true, false) => 1.0,
                (false, _) => 2.0,
            };
            let cost = (rows * for_order).max(1.0) * if covers { 1.0 } else { BACK_JOIN_COST };
            accesses.push(Access { index, seeks, used, covers, cost });
        }
    }
    accesses
        .into_iter()
        .min_by(|a, b| a.cost.total_cmp(&b.cost))
        .expect("the table is always there")
}

pub fn plan(mut scan: Scan, output: &[Slot], conditions: Vec<Expr>, goal: &Goal) -> Node {
    let facts = Facts::of(&scan, conditions.iter());
    let access = choose(&scan, output, &facts, goal);
    let rest = conditions.into_iter().enumerate().filter(|(at, _)| !access.used.contains(at));
    // Above the scan, subqueries read for a whole batch of rows at once.
    let (above, rest) = rest.map(|(_, condition)| condition).partition(|test| test.traits.waits);
    let may_miss_rows = std::mem::take(&mut scan.may_miss_rows) && !has_all_rows(&scan, &facts);
    nodes(scan, access, may_miss_rows, output, rest).filter(above)
}

/// The scan of the table or of an index, or of an index and then of the rows that it names.
fn nodes(
    mut scan: Scan,
    access: Access,
    may_miss_rows: bool,
    output: &[Slot],
    rest: Vec<Expr>,
) -> Node {
    let node = |scan: Scan, output: Vec<Slot>| Node {
        output,
        ..Node::new(Kind::Scan(Box::new(scan)), Vec::new())
    };
    if access.index.is_none() {
        return node(Scan { seeks: access.seeks, filter: rest, ..scan }, output.to_vec());
    }
    let mut entries = Scan::new(scan.table.clone(), scan.first_slot);
    (entries.index, entries.seeks, entries.exclusive) =
        (access.index, access.seeks, scan.exclusive);
    entries.may_miss_rows = may_miss_rows;
    let (held, mut missing): (Vec<_>, Vec<_>) =
        scan.slots().partition(|slot| entries.layout().holds(slot - scan.first_slot));
    if access.covers {
        return node(Scan { filter: rest, ..entries }, output.to_vec());
    }
    (entries.filter, scan.filter) = divide(rest, |condition| !condition.reads_any(&missing));
    if scan.exclusive {
        // It is the table's cells that writers lock, so those are the ones to read.
        missing = scan
            .slots()
            .filter(|slot| scan.table.layout.key_position(slot - scan.first_slot).is_none())
            .collect();
    }
    let key = scan.table.layout.key.iter().map(|part| (Equal::Same, scan.column(part.column)));
    (scan.seeks, scan.index) = (vec![Seek { equal: key.collect(), ..Seek::default() }], None);
    let join = Join { method: Some(JoinMethod::Apply), ..Join::default() };
    node(entries, held).join(node(scan, missing), join)
}
