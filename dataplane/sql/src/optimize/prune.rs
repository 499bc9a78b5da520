use crate::plan::{Expr, Kind, Node, Scan, SetOperator, Slot, Slots};

/// Makes `node` give exactly `output`, and everything below it only what that takes.
pub fn prune(node: &mut Node, output: Vec<Slot>) {
    let mut needed: Slots = output.iter().copied().collect();
    node.output = output;
    match &mut node.kind {
        Kind::Scan(scan) => return prune_scan(scan, needed),
        Kind::Compute(columns) => keep_needed(columns, &mut needed),
        Kind::Aggregate(aggregate) => {
            aggregate.calls.retain(|call| needed.contains(&call.slot));
            needed.clear();
        }
        Kind::Set { operator, slots, columns, .. } => {
            if *operator == SetOperator::Union {
                let wanted: Vec<_> = slots.iter().map(|slot| needed.contains(slot)).collect();
                for list in columns.iter_mut().chain([slots]) {
                    let mut wanted = wanted.iter();
                    list.retain(|_| wanted.next() == Some(&true));
                }
            }
            for (input, own) in node.inputs.iter_mut().zip(columns) {
                prune(input, own.clone());
            }
            return;
        }
        _ => {}
    }
    needed.extend(node.kind.expressions().flat_map(Expr::reads));
    // The right side of a join may read the left, so it goes first.
    for (position, input) in node.inputs.iter_mut().enumerate().rev() {
        let output: Slots =
            input.output.iter().copied().filter(|slot| needed.contains(slot)).collect();
        prune(input, output.into_iter().collect());
        if position > 0 {
            needed.extend(input.reads());
        }
    }
}

/// Keeps the columns that are needed, and adds what they read to `needed`.
fn keep_needed(columns: &mut Vec<(Slot, Expr)>, needed: &mut Slots) {
    columns.reverse();
    columns.retain(|(slot, value)| {
        let keep = needed.contains(slot);
        if keep {
            needed.extend(value.reads());
        }
        keep
    });
    columns.reverse();
}

fn prune_scan(scan: &mut Scan, mut needed: Slots) {
    let tested: Slots = scan.filter.iter().flat_map(Expr::reads).collect();
    needed.extend(&tested);
    keep_needed(&mut scan.computed, &mut needed);
    scan.wanted = scan.slots().map(|slot| needed.contains(&slot)).collect();
    let tested = scan.slots().map(|slot| tested.contains(&slot)).collect();
    let can_wait = !scan.filter.is_empty() && scan.computed.is_empty() && tested != scan.wanted;
    scan.tested = can_wait.then_some(tested);
    let columns = (0..scan.wanted.len()).filter(|column| scan.wanted[*column]);
    scan.cells = scan.layout().cell_set(&scan.table, columns);
}
