//! The order of joins, and the method of each.

use super::{access, divide, order::Goal, sorted};
use crate::plan::{Expr, Join, JoinMethod, Kind, Node, Slot, SortKey};

/// What an array, or a list of values, is taken to cost.
const LIST_COST: f64 = 10.0;

/// About how many rows it takes to run a node that is not planned yet.
fn cost(node: &Node, conditions: &[&Expr]) -> f64 {
    match &node.kind {
        Kind::Scan(scan) => access::cost(scan, &node.output, conditions),
        Kind::Values { .. } | Kind::Unnest { .. } => LIST_COST,
        Kind::Filter(own) => {
            cost(&node.inputs[0], &own.iter().chain(conditions.iter().copied()).collect::<Vec<_>>())
        }
        Kind::Compute(_) | Kind::Sort { .. } => cost(&node.inputs[0], conditions),
        Kind::Limit(_) => cost(&node.inputs[0], &[]).min(100.0),
        Kind::Join(join) if join.keeps == [true, false] => cost(&node.inputs[0], conditions),
        _ => node.inputs.iter().map(|input| cost(input, &[])).fold(1.0, f64::max),
    }
}

pub fn plan(join: Join, inputs: Vec<Node>, conditions: Vec<Expr>, goal: &Goal) -> Node {
    if is_free(&join) {
        let (mut relations, mut all) = (Vec::new(), Vec::new());
        inputs.into_iter().for_each(|input| flatten(input, &mut relations, &mut all));
        all.extend(join.on.into_iter().chain(conditions));
        return reorder(relations, all, goal);
    }
    let [left, right] = <[Node; 2]>::try_from(inputs).expect("a join has two inputs");
    let (for_left, mut above) =
        divide(conditions, |condition| !join.keeps[1] && !condition.reads_any(&right.output));
    let (mut join, mut for_left) = (join, for_left);
    if join.keeps == [false; 2] {
        join.on.append(&mut above);
        let (more, on) = divide(join.on, |condition| !condition.reads_any(&right.output));
        for_left.extend(more);
        join.on = on;
    }
    let left_cost = cost(&left, &for_left.iter().collect::<Vec<_>>());
    let left = super::plan(left, for_left, goal);
    attach(left, left_cost, right, join).filter(above)
}

/// An inner join with no hint can be moved and turned around.
fn is_free(join: &Join) -> bool {
    let hinted = join.method.is_some() || join.fixed_order || join.unbatched;
    join.keeps == [false; 2] && !hinted && join.build_left.is_none()
}

fn flatten(node: Node, relations: &mut Vec<Node>, conditions: &mut Vec<Expr>) {
    match node.kind {
        Kind::Join(join) if is_free(&join) => {
            node.inputs.into_iter().for_each(|input| flatten(input, relations, conditions));
            conditions.extend(join.on);
        }
        _ => relations.push(node),
    }
}

/// Takes the relations one at a time, each time the cheapest to read given those before it.
fn reorder(mut relations: Vec<Node>, conditions: Vec<Expr>, goal: &Goal) -> Node {
    let (mut conditions, above) = divide(conditions, |_| true);
    let mut joined: Option<(Node, f64)> = None;
    while !relations.is_empty() {
        let others = |position: usize| -> Vec<Slot> {
            let others = relations.iter().enumerate().filter(|(other, _)| *other != position);
            others.flat_map(|(_, relation)| relation.output.clone()).collect()
        };
        let scores = relations.iter().enumerate().filter_map(|(position, relation)| {
            let later = others(position);
            let usable: Vec<_> = conditions.iter().filter(|test| !test.reads_any(&later)).collect();
            let is_ready = !relation.reads().iter().any(|slot| later.contains(slot));
            // A cross product comes last, unless it is with something small.
            let cost = cost(relation, &usable);
            let is_linked = joined.as_ref().is_none_or(|(left, _)| {
                usable.iter().any(|test| test.reads_any(&left.output)) || cost <= LIST_COST
            });
            is_ready.then_some((!is_linked, cost, position))
        });
        let best = scores.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let (_, own_cost, position) = best.expect("the first relation left reads no later one");
        let later = others(position);
        let (on, rest) = divide(conditions, |condition| !condition.reads_any(&later));
        conditions = rest;
        let relation = relations.remove(position);
        joined = Some(match joined {
            None => (super::plan(relation, on, goal), own_cost),
            Some((left, so_far)) => (
                attach(left, so_far, relation, Join { on, ..Join::default() }),
                so_far.max(own_cost),
            ),
        });
    }
    joined.expect("a join has inputs").0.filter(above)
}

/// Joins a planned left side with a right side that is not planned yet.
fn attach(left: Node, left_cost: f64, right: Node, mut join: Join) -> Node {
    let on = std::mem::take(&mut join.on);
    let with_left = cost(&right, &on.iter().collect::<Vec<_>>());
    let (own, shared) = divide(on, |test| !join.keeps[1] && !test.reads_any(&left.output));
    let alone = cost(&right, &own.iter().collect::<Vec<_>>());
    let is_lateral = right.reads().iter().any(|slot| left.output.contains(slot));
    let prefers_apply = match join.method {
        Some(method) => method == JoinMethod::Apply,
        None => join.build_left.is_none() && with_left < alone && !right.traits.volatile,
    };
    if is_lateral || (prefers_apply && !join.keeps[1]) {
        let right = super::plan(right, own.into_iter().chain(shared).collect(), &Goal::default());
        return left.join(right, Join { method: Some(JoinMethod::Apply), ..join });
    }
    for condition in shared {
        match key_pair(&condition, &left.output, &right.output) {
            Some(pair) => join.keys.push(pair),
            None => join.on.push(condition),
        }
    }
    if join.method == Some(JoinMethod::Merge) && !join.keeps[1] && !join.keys.is_empty() {
        let keys = |side: usize| {
            let key = |pair: &[Expr; 2]| SortKey { value: pair[side].clone(), descending: false };
            join.keys.iter().map(key).collect::<Vec<_>>()
        };
        let right = sorted(right, own, keys(1), false);
        return super::order::sort_if_needed(left, keys(0)).join(right, join);
    }
    let right = super::plan(right, own, &Goal::default());
    join.method = Some(JoinMethod::Hash);
    if join.build_left.unwrap_or(left_cost < alone && alone > access::TABLE_ROWS / 100.0) {
        join.keeps.reverse();
        join.keys.iter_mut().for_each(|pair| pair.reverse());
        return right.join(left, join);
    }
    left.join(right, join)
}

/// The two sides of an equality between the left row and the right.
fn key_pair(condition: &Expr, left: &[Slot], right: &[Slot]) -> Option<[Expr; 2]> {
    let Some(("=", [a, b])) = condition.as_call() else { return None };
    let fits = |a: &Expr, b: &Expr| !a.reads_any(right) && !b.reads_any(left);
    let pair = [[a, b], [b, a]].into_iter().find(|[a, b]| fits(a, b));
    pair.filter(|_| !condition.traits.volatile).map(|pair| pair.map(Expr::clone))
}
