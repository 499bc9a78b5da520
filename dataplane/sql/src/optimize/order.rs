//! Order that comes from a key, and so needs no sort.

use toji_encoding::key::Direction;

use crate::plan::{Equal, Expr, JoinMethod, Kind, Node, Scan, Seek, Slot, SortKey};

/// Slots, each with whether it descends. With no directions, it only asks that rows which are
/// equal in all the slots come together.
pub type Order = [(Slot, Option<bool>)];

/// What would help the operator above.
#[derive(Default)]
pub struct Goal {
    pub order: Vec<(Slot, Option<bool>)>,
    /// It may stop after a few rows.
    pub limited: bool,
}

/// The order of these keys, if they are all just slots.
pub fn of_keys(keys: &[SortKey]) -> Option<Vec<(Slot, Option<bool>)>> {
    keys.iter().map(|key| Some((key.value.as_slot()?, Some(key.descending)))).collect()
}

pub fn sort_if_needed(mut node: Node, keys: Vec<SortKey>) -> Node {
    if of_keys(&keys).is_some_and(|order| arrange(&mut node, &order)) {
        return node;
    }
    node.then(Kind::Sort { keys, keep: Vec::new() })
}

/// Makes `node` give its rows in this order, if that takes no more than turning a scan around.
pub fn arrange(node: &mut Node, order: &Order) -> bool {
    match &mut node.kind {
        _ if order.is_empty() => true,
        Kind::Scan(scan) => {
            let found = direction(scan, &scan.seeks, order);
            found.map(|reverse| scan.reverse = reverse.unwrap_or(scan.reverse)).is_some()
        }
        Kind::Filter(_) | Kind::Compute(_) => arrange(&mut node.inputs[0], order),
        Kind::Join(join) if join.keeps[1] => false,
        Kind::Join(join) => {
            let may_turn = join.method != Some(JoinMethod::Merge);
            may_turn && arrange(&mut node.inputs[0], order)
        }
        // Groups come in the order of their first rows.
        Kind::Aggregate(aggregate) => {
            let is_key = |(slot, _): &(Slot, _)| aggregate.keys.iter().any(|key| key.0 == *slot);
            order.iter().all(is_key) && arrange(&mut node.inputs[0], order)
        }
        _ => false,
    }
}

/// If these seeks can give the order, whether they must be read backwards, if it matters.
pub fn direction(scan: &Scan, seeks: &[Seek], order: &Order) -> Option<Option<bool>> {
    let is_fixed = |position: usize| match seeks {
        [only] => only.equal.get(position).is_some_and(|(equal, _)| *equal != Equal::AnyOf),
        _ => false,
    };
    let key: Vec<_> = scan.key_slots().zip(&scan.layout().key).enumerate().collect();
    let mut settled: Vec<_> =
        key.iter().filter(|part| is_fixed(part.0)).map(|part| part.1.0).collect();
    let mut reverse = None;
    for (_, (slot, part)) in key.iter().filter(|part| !is_fixed(part.0)) {
        let mut open = order.iter().filter(|(wanted, _)| !settled.contains(wanted));
        match open.next() {
            None => break,
            Some((first, Some(descending))) => {
                let backwards = *descending != (part.direction == Direction::Descending);
                if first != slot || *reverse.get_or_insert(backwards) != backwards {
                    return None;
                }
            }
            Some((first, None)) if first == slot || open.any(|(other, _)| other == slot) => {}
            Some(_) => return None,
        }
        settled.push(*slot);
    }
    // A whole key settles the table's other columns too, but not those that a join adds.
    let is_own = |slot| scan.slots().contains(slot);
    order.iter().all(|(slot, _)| is_own(slot)).then_some(reverse)
}

/// Tells a sort below a limit how few rows it needs to keep.
pub fn limit_sort(node: &mut Node, terms: &[Expr]) {
    match &mut node.kind {
        Kind::Sort { keep, .. } => *keep = terms.to_vec(),
        Kind::Compute(_) => limit_sort(&mut node.inputs[0], terms),
        _ => {}
    }
}
