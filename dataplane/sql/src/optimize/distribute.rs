//! Marks the parts of a finished plan that can run on the nodes that have their rows.

use crate::plan::{Expr, Fragment, JoinMethod, Kind, Node, Op, Reducer, Slots};

/// `node` is run once. What is run for each row of something else is left alone, since its reads
/// are gathered into batches instead. `ids` gives each new node its number.
pub fn distribute(node: &mut Node, ids: &mut usize) {
    below(node, None, ids);
}

fn below(mut node: &mut Node, reducer: Option<Reducer>, ids: &mut usize) {
    if let Some(fragment) = fragment_of(node, reducer) {
        let input = std::mem::replace(node, Node::unit());
        *node = Node { id: *ids, ..input.then(Kind::Distribute(Box::new(fragment))) };
        *ids += 1;
        while !node.inputs.is_empty() {
            node = &mut node.inputs[0];
        }
        // The scan's seeks are evaluated before it is sent.
        return node.kind.expressions_mut().for_each(|expr| in_subqueries(expr, ids));
    }
    node.kind.expressions_mut().for_each(|expr| in_subqueries(expr, ids));
    let applies = matches!(&node.kind, Kind::Join(join) if join.method == Some(JoinMethod::Apply));
    let mut reducer = reducer_of(&node.kind);
    for input in node.inputs.iter_mut().take(if applies { 1 } else { usize::MAX }) {
        below(input, reducer.take(), ids);
    }
}

fn in_subqueries(expr: &mut Expr, ids: &mut usize) {
    match &mut expr.op {
        Op::Subquery(subquery) if subquery.constant => distribute(&mut subquery.plan, ids),
        _ if expr.traits.waits => expr.args.iter_mut().for_each(|arg| in_subqueries(arg, ids)),
        _ => {}
    }
}

fn reducer_of(kind: &Kind) -> Option<Reducer> {
    let reducer = match kind {
        Kind::Limit(terms) => Reducer::First(terms.clone()),
        Kind::Sort { keys, keep } if !keep.is_empty() => {
            Reducer::Top { keys: keys.clone(), keep: keep.clone() }
        }
        Kind::Aggregate(aggregate) if aggregate.calls.iter().all(|call| call.merges()) => {
            Reducer::Groups(aggregate.clone())
        }
        _ => return None,
    };
    kind.expressions().all(Expr::is_portable).then_some(reducer)
}

fn expressions_of(reducer: &Reducer) -> Vec<&Expr> {
    match reducer {
        Reducer::First(terms) => terms.iter().collect(),
        Reducer::Top { keys, keep } => keys.iter().map(|key| &key.value).chain(keep).collect(),
        Reducer::Groups(groups) => {
            let args = groups.calls.iter().flat_map(|call| &call.args);
            groups.keys.iter().map(|(_, key)| key).chain(args).collect()
        }
    }
}

fn fragment_of(top: &Node, reducer: Option<Reducer>) -> Option<Fragment> {
    let mut expressions: Vec<_> = reducer.iter().flat_map(expressions_of).collect();
    let (mut node, mut own) = (top, Slots::new());
    let scan = loop {
        own.extend(node.kind.defines());
        match &node.kind {
            Kind::Scan(scan) => break scan,
            Kind::Filter(_) | Kind::Compute(_) => expressions.extend(node.kind.expressions()),
            _ => return None,
        }
        node = &node.inputs[0];
    };
    expressions.extend(scan.filter.iter().chain(scan.computed.iter().map(|(_, value)| value)));
    let is_portable = expressions.iter().all(|expr| expr.is_portable());
    if scan.is_point() || !scan.riders.is_empty() || scan.exclusive || !is_portable {
        return None;
    }
    let drops_cells = scan.layout().cells.iter().any(|column| !scan.wanted[*column]);
    let reads = expressions.iter().flat_map(|expr| expr.reads());
    let given: Slots = reads.filter(|slot| !own.contains(slot)).collect();
    let shrinks = drops_cells || !expressions.is_empty() || reducer.is_some();
    Some(Fragment { shrinks, given: given.into_iter().collect(), reducer })
}
