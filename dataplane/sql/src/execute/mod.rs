//! Runs a plan. Each node becomes an [`Operator`], and its parent pulls batches of rows from it.
//!
//! Operators share the frame, and a parent overwrites slots between its calls to a child.
//! So an operator that stops in the middle of an input row loads that row again when it goes on.

mod aggregate;
mod batch;
mod dml;
mod eval;
mod fetched;
mod join;
mod row_at_a_time;
mod scan;
mod set;
mod sort;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicUsize},
    task::Poll,
};

use async_trait::async_trait;
pub use batch::Batch;
use batch::Input;
pub use dml::{Modification, modify};
use fetched::Fetched;
use toji_schema::{Result, Value};

use crate::{
    Host,
    functions::Env,
    memory::Held,
    plan::{Kind, Node},
    settings::Settings,
};

/// The most rows in a batch, and in a page that is read.
const BATCH_ROWS: usize = 1024;
/// How many rows of work are done before other tasks get a turn.
const STEPS_BETWEEN_YIELDS: usize = 1024;

#[async_trait]
trait Operator<'a>: Send {
    /// The next rows, perhaps none. The caller may need no more than `wanted`.
    async fn next(&mut self, run: &mut Run<'a>, wanted: usize) -> Result<Batch>;
}

fn open<'a>(node: &'a Node, run: &mut Run<'a>) -> Box<dyn Operator<'a> + 'a> {
    run.profile.counts_mut(node.id).1 += 1;
    match &node.kind {
        Kind::Scan(scan) => Box::new(scan::Scanner::new(node, scan)),
        Kind::Values { slots, rows } => Box::new(row_at_a_time::Values { node, slots, rows }),
        Kind::Unnest { array, element, offset } => {
            Box::new(row_at_a_time::Unnest::new(node, array, [*element, *offset]))
        }
        Kind::Filter(_) | Kind::Compute(_) | Kind::Sample { percent: true, .. } => {
            Box::new(row_at_a_time::Map { node, input: Input::open(&node.inputs[0], run) })
        }
        Kind::Limit(terms) => Box::new(row_at_a_time::Limit::new(node, terms, run)),
        Kind::Join(join) => Box::new(join::Joiner::new(node, join, run)),
        Kind::Aggregate(aggregate) => Box::new(aggregate::Grouper::new(node, aggregate, run)),
        Kind::Sort { keys, keep } => Box::new(sort::Sorter::new(node, Some(keys), keep, run)),
        Kind::Sample { size, .. } => {
            Box::new(sort::Sorter::new(node, None, std::slice::from_ref(size), run))
        }
        Kind::Set { operator, all, slots, .. } => {
            Box::new(set::Combiner::new(node, *operator, *all, slots, run))
        }
    }
}

/// The state of one execution of a statement.
pub struct Run<'a> {
    pub frame: Vec<Value>,
    /// The arguments of the calls that are being evaluated.
    stack: Vec<Value>,
    env: Env<'a>,
    host: &'a dyn Host,
    /// The results of constant subqueries.
    results: BTreeMap<usize, (Value, Held<'a>)>,
    /// Rows that were read ahead, by the node that will scan them.
    fetched: BTreeMap<usize, Fetched<'a>>,
    memory: Option<Arc<AtomicUsize>>,
    profile: Profile,
    steps: usize,
}

impl<'a> Run<'a> {
    /// `frame` begins with the parameters.
    pub fn new(host: &'a dyn Host, settings: &'a Settings, frame: Vec<Value>) -> Self {
        Self {
            frame,
            stack: Vec::new(),
            env: Env::new(settings, Some(host)),
            host,
            results: BTreeMap::new(),
            fetched: BTreeMap::new(),
            memory: None,
            profile: Profile::default(),
            steps: 0,
        }
    }

    fn hold(&mut self) -> Held<'a> {
        Held::new(self.host.memory(), self.memory.get_or_insert_default().clone())
    }

    /// Counts work, and now and then yields, so that a long query holds up no other and
    /// notices that it was cancelled.
    async fn step(&mut self, steps: usize) {
        self.steps += steps;
        if self.steps >= STEPS_BETWEEN_YIELDS {
            self.steps = 0;
            let mut yielded = false;
            std::future::poll_fn(|context| {
                if std::mem::replace(&mut yielded, true) {
                    return Poll::Ready(());
                }
                context.waker().wake_by_ref();
                Poll::Pending
            })
            .await;
        }
    }
}

/// What a statement has done so far.
#[derive(Debug, Clone, Default)]
pub struct Profile {
    pub rows_scanned: u64,
    counts: Vec<(u64, u64)>,
}

impl Profile {
    /// How many rows a node gave, and how many times it was run.
    pub(crate) fn of(&self, node: usize) -> (u64, u64) {
        self.counts.get(node).copied().unwrap_or_default()
    }

    fn counts_mut(&mut self, node: usize) -> &mut (u64, u64) {
        if node >= self.counts.len() {
            self.counts.resize(node + 1, (0, 0));
        }
        &mut self.counts[node]
    }
}

/// The rows of a running query. Dropping it stops the query.
pub struct Rows<'a> {
    run: Run<'a>,
    input: Input<'a>,
}

impl<'a> Rows<'a> {
    pub(crate) fn new(root: &'a Node, mut run: Run<'a>) -> Self {
        Self { input: Input::open(root, &mut run), run }
    }

    /// The next rows, at least one, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Batch>> {
        self.input.refill(&mut self.run, BATCH_ROWS).await?;
        Ok(self.input.take_batch())
    }

    /// Whether it is already known that no more rows will come.
    pub fn is_done(&self) -> bool {
        self.input.is_done()
    }

    pub fn profile(&self) -> &Profile {
        &self.run.profile
    }
}
