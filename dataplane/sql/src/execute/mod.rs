//! Runs a plan. Each node becomes an [`Operator`], and its parent pulls batches of rows from it.
//!
//! Operators share the frame, and a parent overwrites slots between its calls to a child.
//! So an operator that stops in the middle of an input row loads that row again when it goes on.

mod accumulate;
mod aggregate;
mod batch;
mod distribute;
mod dml;
mod eval;
mod fetched;
mod join;
mod key;
mod large_join;
mod ordered;
mod profile;
mod remembered;
mod row_at_a_time;
mod scan;
mod set;
mod sort;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicUsize},
};

use async_trait::async_trait;
pub use batch::Batch;
use batch::Input;
pub use distribute::run_fragment;
pub use dml::{Modification, modify};
use fetched::Fetched;
pub use profile::{Effort, Profile};
use remembered::Remembered;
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
/// How many steps are taken before other tasks get a turn. A step is a row or an expression.
const STEPS_BETWEEN_YIELDS: usize = 4096;

#[async_trait]
trait Operator<'a>: Send {
    /// The next rows, perhaps none. The caller may need no more than `wanted`.
    async fn next(&mut self, run: &mut Run<'a>, wanted: usize) -> Result<Batch>;
}

fn open<'a>(node: &'a Node, run: &mut Run<'a>) -> Box<dyn Operator<'a> + 'a> {
    run.profile.of_mut(node.id).executions += 1;
    match &node.kind {
        Kind::Scan(scan) => Box::new(scan::Scanner::new(node, scan, run.source.take())),
        Kind::Distribute(fragment) => Box::new(distribute::Gatherer::new(node, fragment)),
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
    /// Rows that a scan keeps from one of its runs to the next, by its node.
    remembered: BTreeMap<usize, Remembered<'a>>,
    /// For the next scan that is opened, in place of its seeks.
    source: Option<scan::Source>,
    memory: Option<Arc<AtomicUsize>>,
    /// The bytes of the values made since the frame was last measured, and what it then held.
    made_bytes: usize,
    frame_held: Option<Held<'a>>,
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
            remembered: BTreeMap::new(),
            source: None,
            memory: None,
            made_bytes: 0,
            frame_held: None,
            profile: Profile::default(),
            steps: 0,
        }
    }

    fn hold(&mut self) -> Held<'a> {
        Held::new(self.host.memory(), self.memory.get_or_insert_default().clone())
    }

    /// Counts work, and now and then yields, so that a long query holds up no other and
    /// notices that it was cancelled.
    #[inline]
    async fn step(&mut self, steps: usize) {
        self.steps += steps;
        if self.steps >= STEPS_BETWEEN_YIELDS {
            self.steps = 0;
            tokio::task::yield_now().await;
        }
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

    /// Has each operator timed too, for the profile.
    pub fn timed(mut self, is_timed: bool) -> Self {
        self.run.profile.is_timed = is_timed;
        self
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
