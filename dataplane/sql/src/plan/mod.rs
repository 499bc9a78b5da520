//! The tree that analysis builds, the optimizer rewrites and the executor runs.
//!
//! Every column, parameter and variable of a statement has a [`Slot`] of its own in one *frame*.
//! An operator loads a row into the slots of its input, and expressions read slots. So moving an
//! expression within the tree never rewrites it, and a correlated subquery just reads the slots
//! of the row outside it.

mod explain;
mod expr;
mod fragment;
mod scan;

use std::collections::BTreeSet;

pub use explain::explain;
pub use expr::{Expr, Form, Op, Subquery, SubqueryKind};
pub use fragment::{Fragment, Reducer};
pub use scan::{Bound, Equal, Rider, Scan, Seek};
use serde::{Deserialize, Serialize};
use toji_schema::Tag;

use crate::functions::AggregateBody;
pub use crate::syntax::ast::SetOperator;

pub type Slot = usize;
pub type Slots = BTreeSet<Slot>;

/// What is known of a tree without walking it.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Traits {
    pub depth: usize,
    pub size: usize,
    /// Evaluating it may wait, for a subquery or a sequence.
    pub waits: bool,
    /// Evaluating it twice may give two results.
    pub volatile: bool,
}

impl Traits {
    fn above(children: impl Iterator<Item = Self>) -> Self {
        children.fold(Self { depth: 1, size: 1, ..Self::default() }, |all, child| Self {
            depth: all.depth.max(child.depth + 1),
            size: all.size + child.size,
            waits: all.waits || child.waits,
            volatile: all.volatile || child.volatile,
        })
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Node {
    pub kind: Kind,
    pub inputs: Vec<Node>,
    /// The columns of its batches. At first it is all that the node can give; pruning leaves
    /// what its parent needs.
    pub output: Vec<Slot>,
    /// Numbers the nodes of a finished plan.
    pub id: usize,
    pub traits: Traits,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Kind {
    Scan(Box<Scan>),
    Filter(Vec<Expr>),
    /// Each may read those before it.
    Compute(Vec<(Slot, Expr)>),
    /// Its input is a scan, perhaps under filters and computed columns.
    Distribute(Box<Fragment>),

    // These are never sent to another pod. They must come last, or the others would be misnumbered.
    #[serde(skip)]
    Values {
        slots: Vec<Slot>,
        rows: Vec<Vec<Expr>>,
    },
    #[serde(skip)]
    Unnest {
        array: Box<Expr>,
        element: Slot,
        offset: Slot,
    },
    #[serde(skip)]
    Join(Join),
    #[serde(skip)]
    Aggregate(Aggregate),
    /// Only as many rows are needed as the sum of `keep`, if it has any terms.
    #[serde(skip)]
    Sort {
        keys: Vec<SortKey>,
        keep: Vec<Expr>,
    },
    /// The count, and perhaps an offset.
    #[serde(skip)]
    Limit(Vec<Expr>),
    /// `columns` are each input's. Duplicates stay, but EXCEPT without `all` drops every match.
    #[serde(skip)]
    Set {
        operator: SetOperator,
        all: bool,
        slots: Vec<Slot>,
        columns: Vec<Vec<Slot>>,
    },
    #[serde(skip)]
    Sample {
        size: Box<Expr>,
        percent: bool,
    },
}

#[derive(Debug, Clone, Default)]
pub struct Join {
    /// For each input, whether its rows without a match are kept.
    pub keeps: [bool; 2],
    pub on: Vec<Expr>,
    /// Of a hash or merge join: values of the left row, each with that of the right row.
    pub keys: Vec<[Expr; 2]>,
    /// A hint until the optimizer chooses.
    pub method: Option<JoinMethod>,
    pub build_left: Option<bool>,
    pub fixed_order: bool,
    /// An apply join reads for each left row alone.
    pub unbatched: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinMethod {
    /// Runs the right input for each left row, whose slots it may read.
    Apply,
    /// Keeps the right input in memory.
    Hash,
    /// Both inputs are in the order of their keys.
    Merge,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Aggregate {
    /// A key that is just a slot of the input keeps that slot.
    pub keys: Vec<(Slot, Expr)>,
    pub calls: Vec<AggregateCall>,
    /// The rows of a group come together. It is a hint until the optimizer chooses.
    pub streams: Option<bool>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AggregateCall {
    pub slot: Slot,
    #[serde(skip)]
    pub name: &'static str,
    #[serde(with = "crate::functions::portable")]
    pub body: &'static AggregateBody,
    pub args: Vec<Expr>,
    pub safe: bool,
    pub distinct: bool,
    pub ignore_nulls: bool,
    /// Only the rows that come first by this key count.
    pub having: Option<SortKey>,
    pub order_by: Vec<SortKey>,
    pub limit: Option<Expr>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SortKey {
    pub value: Expr,
    pub descending: bool,
}

/// How the rows of a DML statement's plan become mutations.
#[derive(Debug)]
pub struct Dml {
    pub table: Tag,
    /// Holds `"INSERT"`, `"UPDATE"` or `"DELETE"`.
    pub action: Slot,
    /// The slot of the first column of the row as it will be. The others follow.
    pub row: Slot,
    pub inserted: Vec<usize>,
    pub updated: Vec<usize>,
    pub deleted: Vec<usize>,
    /// Columns on which two of an INSERT's own rows may conflict, and whether NULLs do.
    pub conflicts: Vec<(Vec<usize>, bool)>,
    pub expected_rows: Option<Expr>,
}

impl Dml {
    /// What its plan must give.
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        let conflicts = self.conflicts.iter().flat_map(|(columns, _)| columns);
        let columns = [&self.inserted, &self.updated, &self.deleted].into_iter().flatten();
        let columns: Slots = columns.chain(conflicts).map(|column| self.row + column).collect();
        columns.into_iter().chain([self.action])
    }
}

/// Expands to an iterator over the expressions of a node, shared or mutable.
macro_rules! expressions {
    ($kind:expr, $iter:ident $(, $mut:tt)?) => {{
        let all: Vec<&$($mut)? Expr> = match $kind {
            Kind::Values { rows, .. } => rows.$iter().flatten().collect(),
            Kind::Scan(scan) => {
                let Scan { seeks, filter, computed, .. } = &$($mut)? **scan;
                let keys = seeks.$iter().flat_map(|Seek { equal, bounds }| {
                    let bounds = bounds.$iter().flatten().map(|bound| &$($mut)? bound.value);
                    equal.$iter().map(|(_, value)| value).chain(bounds)
                });
                keys.chain(filter).chain(computed.$iter().map(|(_, value)| value)).collect()
            }
            Kind::Unnest { array: only, .. } | Kind::Sample { size: only, .. } => vec![only],
            Kind::Filter(all) | Kind::Limit(all) => all.$iter().collect(),
            Kind::Compute(columns) => columns.$iter().map(|(_, value)| value).collect(),
            Kind::Join(Join { on, keys, .. }) => keys.$iter().flatten().chain(on).collect(),
            Kind::Aggregate(Aggregate { keys, calls, .. }) => {
                let calls = calls.$iter().flat_map(|AggregateCall { args, having, order_by, limit, .. }| {
                    let keys = order_by.$iter().chain(having).map(|key| &$($mut)? key.value);
                    args.$iter().chain(keys).chain(limit)
                });
                keys.$iter().map(|(_, value)| value).chain(calls).collect()
            }
            Kind::Sort { keys, keep } => {
                keys.$iter().map(|key| &$($mut)? key.value).chain(keep).collect()
            }
            Kind::Set { .. } | Kind::Distribute(_) => Vec::new(),
        };
        all.into_iter()
    }};
}

impl Kind {
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        expressions!(self, iter)
    }

    pub fn expressions_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        expressions!(self, iter_mut, mut)
    }

    /// The slots that it sets itself.
    pub fn defines(&self) -> Vec<Slot> {
        match self {
            Self::Values { slots, .. } | Self::Set { slots, .. } => slots.clone(),
            Self::Scan(scan) => scan.slots().collect(),
            Self::Unnest { element, offset, .. } => vec![*element, *offset],
            Self::Compute(columns) => columns.iter().map(|(slot, _)| *slot).collect(),
            Self::Aggregate(Aggregate { keys, calls, .. }) => {
                keys.iter().map(|key| key.0).chain(calls.iter().map(|call| call.slot)).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl Node {
    pub fn new(kind: Kind, inputs: Vec<Node>) -> Self {
        let mut output = kind.defines();
        if !matches!(kind, Kind::Aggregate(_) | Kind::Set { .. }) {
            output.extend(inputs.iter().flat_map(|input| &input.output));
        }
        let below = inputs.iter().map(|input| input.traits);
        let mut traits = Traits::above(kind.expressions().map(|expr| expr.traits).chain(below));
        traits.volatile |= matches!(kind, Kind::Sample { .. });
        Self { kind, inputs, output, id: 0, traits }
    }

    /// One row, of no columns.
    pub fn unit() -> Self {
        Self::new(Kind::Values { slots: Vec::new(), rows: vec![Vec::new()] }, Vec::new())
    }

    pub fn then(self, kind: Kind) -> Self {
        Self::new(kind, vec![self])
    }

    pub fn filter(self, conditions: Vec<Expr>) -> Self {
        if conditions.is_empty() { self } else { self.then(Kind::Filter(conditions)) }
    }

    pub fn compute(self, columns: Vec<(Slot, Expr)>) -> Self {
        if columns.is_empty() { self } else { self.then(Kind::Compute(columns)) }
    }

    pub fn join(self, right: Node, join: Join) -> Self {
        Self::new(Kind::Join(join), vec![self, right])
    }

    /// Visits this node and all below it, those of subqueries too.
    pub fn visit<'a>(&'a self, visitor: &mut impl FnMut(&'a Node)) {
        visitor(self);
        let subqueries = self.kind.expressions().flat_map(Expr::subqueries);
        for plan in subqueries.map(|subquery| &subquery.plan).chain(&self.inputs) {
            plan.visit(visitor);
        }
    }

    /// Every slot that an expression in this tree reads.
    pub fn reads(&self) -> Slots {
        let mut slots = Slots::new();
        self.visit(&mut |node| node.kind.expressions().for_each(|expr| expr.own_reads(&mut slots)));
        slots
    }

    /// Applies [`Expr::replace`] to every expression in this tree.
    pub fn replace(&mut self, with: &impl Fn(&Expr) -> Option<Expr>) {
        self.kind.expressions_mut().for_each(|expr| expr.replace(with));
        self.inputs.iter_mut().for_each(|input| input.replace(with));
    }

    /// The scan at the end of its first inputs, if that is one.
    pub fn first_scan(&self) -> Option<(&Node, &Scan)> {
        self.inputs.first().map_or_else(|| self.leading_scan(), Self::first_scan)
    }

    /// The scan that gives this node its rows first, if rows stream from one.
    pub fn leading_scan(&self) -> Option<(&Node, &Scan)> {
        match &self.kind {
            Kind::Scan(scan) => Some((self, scan)),
            Kind::Filter(_) | Kind::Compute(_) | Kind::Distribute(_) => {
                self.inputs[0].leading_scan()
            }
            Kind::Join(join) if join.method == Some(JoinMethod::Apply) => {
                self.inputs[0].leading_scan()
            }
            _ => None,
        }
    }
}

impl AggregateCall {
    /// Whether it can be run over parts of a group, and the parts then be merged.
    pub fn merges(&self) -> bool {
        self.body.merges && !self.distinct && self.having.is_none()
    }

    /// What it evaluates for each row.
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.args.iter().chain(self.order_by.iter().chain(&self.having).map(|key| &key.value))
    }
}
