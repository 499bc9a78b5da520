//! Chooses how to run a plan.
//!
//! Conditions move down the tree until they become the key ranges of scans (`access`). Joins are
//! ordered and given methods (`joins`), sorts that a key makes needless go (`order`), columns
//! that nothing reads are dropped (`prune`), and what can run on the nodes that have the rows is
//! marked (`distribute`). There are no statistics: estimates come from the shape of keys and
//! conditions alone, so a plan depends only on its text and the schema.

mod access;
mod distribute;
mod interleave;
mod joins;
mod order;
mod prune;
mod seek;

pub use interleave::partitioned_table;
use order::Goal;
use toji_schema::Value;

use crate::{
    functions::{Env, apply},
    plan::{Aggregate, Expr, Kind, Node, Op, SetOperator, Slot, Slots, SortKey, Subquery},
    settings::Settings,
};

pub struct Optimizer<'a> {
    env: Env<'a>,
    parameters: usize,
    nodes: usize,
}

impl<'a> Optimizer<'a> {
    /// The first slots are those of so many parameters.
    pub fn new(settings: &'a Settings, parameters: usize) -> Self {
        Self { env: Env::new(settings, None), parameters, nodes: 0 }
    }

    /// The finished plan, which gives exactly `output`.
    pub fn statement(&mut self, node: Node, output: Vec<Slot>) -> Node {
        let mut node = self.optimize(node, output);
        distribute::distribute(&mut node, &mut self.nodes);
        node
    }

    fn optimize(&mut self, mut node: Node, output: Vec<Slot>) -> Node {
        prune::prune(&mut node, output.clone());
        let mut node = plan(node, Vec::new(), &Goal::default());
        prune::prune(&mut node, output);
        self.finish(&mut node);
        node
    }

    fn finish(&mut self, node: &mut Node) {
        node.id = self.nodes;
        self.nodes += 1;
        node.kind.expressions_mut().for_each(|expr| self.expression(expr));
        node.inputs.iter_mut().for_each(|input| self.finish(input));
        interleave::read_in_one_pass(node);
        if let Kind::Scan(scan) = &mut node.kind {
            scan.probes = seek::probes(scan);
        }
    }

    /// Plans subqueries, and folds constructors and casts of constants.
    pub fn expression(&mut self, expr: &mut Expr) {
        expr.args.iter_mut().for_each(|arg| self.expression(arg));
        match &mut expr.op {
            Op::Subquery(subquery) => self.subquery(subquery),
            Op::Array | Op::Struct | Op::Cast { .. } => {
                let values: Option<Vec<Value>> =
                    expr.args.iter().map(|arg| arg.as_constant().cloned()).collect();
                if let Some(Ok(value)) = values.map(|values| apply(expr, &values, &self.env)) {
                    *expr = Expr::constant(value, expr.ty.clone());
                }
            }
            _ => {}
        }
        if !expr.args.is_empty() {
            expr.traits.size = 1 + expr.args.iter().map(|arg| arg.traits.size).sum::<usize>();
        }
    }

    fn subquery(&mut self, subquery: &mut Subquery) {
        let mut inside: Slots = (0..self.parameters).collect();
        subquery.plan.visit(&mut |node| {
            inside.extend(node.kind.defines());
            node.kind.expressions().for_each(|expr| {
                expr.visit(&mut |part| {
                    if let Op::Let(slots) = &part.op {
                        inside.extend(slots);
                    }
                });
            });
        });
        subquery.constant = subquery.plan.reads().is_subset(&inside);
        let unplanned = std::mem::replace(&mut subquery.plan, Node::unit());
        subquery.plan = self.optimize(unplanned, subquery.column.into_iter().collect());
    }
}

/// Divides conditions into those that may move below something, and those that stay above it.
fn divide(conditions: Vec<Expr>, may_move: impl Fn(&Expr) -> bool) -> (Vec<Expr>, Vec<Expr>) {
    conditions.into_iter().partition(|condition| !condition.traits.volatile && may_move(condition))
}

/// The best plan for those rows of `node` that meet `conditions`.
fn plan(node: Node, conditions: Vec<Expr>, goal: &Goal) -> Node {
    let Node { kind, mut inputs, output, .. } = node;
    match kind {
        Kind::Scan(scan) => access::plan(*scan, &output, conditions, goal),
        Kind::Join(join) => joins::plan(join, inputs, conditions, goal),
        Kind::Filter(mut own) => {
            own.extend(conditions);
            plan(inputs.remove(0), own, goal)
        }
        Kind::Compute(columns) => {
            let computed: Vec<_> = columns.iter().map(|column| column.0).collect();
            let (below, above) = divide(conditions, |condition| !condition.reads_any(&computed));
            plan(inputs.remove(0), below, goal).compute(columns).filter(above)
        }
        Kind::Sort { keys, .. } => sorted(inputs.remove(0), conditions, keys, goal.limited),
        Kind::Limit(terms) => {
            let mut input = plan(inputs.remove(0), vec![], &Goal { limited: true, order: vec![] });
            order::limit_sort(&mut input, &terms);
            input.then(Kind::Limit(terms)).filter(conditions)
        }
        Kind::Aggregate(aggregate) => grouped(inputs.remove(0), aggregate, conditions, goal),
        kind @ Kind::Set { operator: SetOperator::Union, .. } => united(kind, inputs, conditions),
        kind => {
            let inputs = inputs.into_iter().map(|input| plan(input, vec![], &Goal::default()));
            Node::new(kind, inputs.collect()).filter(conditions)
        }
    }
}

fn sorted(input: Node, conditions: Vec<Expr>, keys: Vec<SortKey>, limited: bool) -> Node {
    let goal = order::of_keys(&keys).map(|order| Goal { order, limited }).unwrap_or_default();
    order::sort_if_needed(plan(input, conditions, &goal), keys)
}

fn grouped(input: Node, mut aggregate: Aggregate, conditions: Vec<Expr>, goal: &Goal) -> Node {
    let is_passed = |(slot, key): &&(Slot, Expr)| key.as_slot() == Some(*slot);
    let order: Vec<_> = aggregate.keys.iter().filter(is_passed).map(|key| (key.0, None)).collect();
    let computed = aggregate.keys.iter().filter(|key| !is_passed(key)).map(|key| key.0);
    let computed: Vec<_> = computed.chain(aggregate.calls.iter().map(|call| call.slot)).collect();
    let (below, above) =
        divide(conditions, |condition| !order.is_empty() && !condition.reads_any(&computed));
    let goal = Goal { order, limited: goal.limited && goal.order.is_empty() };
    let mut input = plan(input, below, &goal);
    let in_order = goal.order.len() == aggregate.keys.len()
        && aggregate.streams != Some(false)
        && order::arrange(&mut input, &goal.order);
    if aggregate.streams == Some(true) && !in_order {
        let key = |(_, value): &(Slot, Expr)| SortKey { value: value.clone(), descending: false };
        input =
            input.then(Kind::Sort { keys: aggregate.keys.iter().map(key).collect(), keep: vec![] });
    }
    aggregate.streams.get_or_insert(in_order);
    input.then(Kind::Aggregate(aggregate)).filter(above)
}

fn united(kind: Kind, inputs: Vec<Node>, conditions: Vec<Expr>) -> Node {
    let Kind::Set { slots, columns, .. } = &kind else { unreachable!("it is a union") };
    // Each input gets a copy, so only small conditions move.
    let (below, above) = divide(conditions, |condition| {
        !condition.traits.waits && condition.traits.size * inputs.len() < 1000
    });
    let inputs = inputs.into_iter().zip(columns).map(|(input, own)| {
        let rename = |expr: &Expr| {
            let position = slots.iter().position(|slot| Some(*slot) == expr.as_slot())?;
            Some(Expr::slot(own[position], expr.ty.clone()))
        };
        let mut conditions = below.clone();
        conditions.iter_mut().for_each(|condition| condition.replace(&rename));
        plan(input, conditions, &Goal::default())
    });
    let inputs = inputs.collect();
    Node::new(kind, inputs).filter(above)
}
