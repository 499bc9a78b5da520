use async_trait::async_trait;
use toji_schema::{Result, Value};

use super::{
    BATCH_ROWS, Batch, Input, Operator, Run,
    batch::{gather, load},
    key::{Key, KeyMap},
};
use crate::{
    memory::{Held, row_bytes},
    plan::{Node, SetOperator, Slot},
};

/// UNION streams each input in turn. INTERSECT and EXCEPT count the rows of the later inputs,
/// and then stream the first.
pub struct Combiner<'a> {
    node: &'a Node,
    operator: SetOperator,
    all: bool,
    slots: &'a [Slot],
    input: Input<'a>,
    later: &'a [Node],
    counts: Option<KeyMap<usize>>,
    held: Held<'a>,
}

impl<'a> Combiner<'a> {
    pub fn new(
        node: &'a Node,
        operator: SetOperator,
        all: bool,
        slots: &'a [Slot],
        run: &mut Run<'a>,
    ) -> Self {
        let (input, later) = (Input::open(&node.inputs[0], run), &node.inputs[1..]);
        Self { node, operator, all, slots, input, later, counts: None, held: run.hold() }
    }

    async fn count(&mut self, node: &'a Node, run: &mut Run<'a>) -> Result<()> {
        let mut input = Input::open(node, run);
        let mut earlier = self.counts.take_if(|_| self.operator == SetOperator::Intersect);
        let counts = self.counts.get_or_insert_default();
        while input.next(run, BATCH_ROWS).await? {
            let row = gather(&node.output, &run.frame);
            if earlier.as_mut().is_none_or(|earlier| take_one(earlier, &row)) {
                if !counts.contains_key(&row[..]) {
                    self.held.grow(row_bytes(&row))?;
                }
                *counts.entry(Key::new(&row)).or_default() += 1;
            }
        }
        Ok(())
    }
}

fn take_one(counts: &mut KeyMap<usize>, row: &[Value]) -> bool {
    counts.get_mut(row).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
}

#[async_trait]
impl<'a> Operator<'a> for Combiner<'a> {
    async fn next(&mut self, run: &mut Run<'a>, wanted: usize) -> Result<Batch> {
        if self.operator != SetOperator::Union {
            for node in std::mem::take(&mut self.later) {
                self.count(node, run).await?;
            }
        } else if self.input.is_done()
            && let Some(node) = self.later.split_off_first()
        {
            self.input = Input::open(node, run);
        }
        let mut out = Batch::default();
        self.input.refill(run, wanted).await?;
        while self.input.advance(run) {
            let row = gather(&self.input.node.output, &run.frame);
            let keep = match (&mut self.counts, self.operator) {
                (None, _) => true,
                (Some(counts), SetOperator::Intersect) => take_one(counts, &row),
                (Some(counts), _) if self.all => !take_one(counts, &row),
                (Some(counts), _) => !counts.contains_key(&row[..]),
            };
            if keep {
                load(&row, self.slots, &mut run.frame);
                out.push(&self.node.output, &run.frame);
            }
        }
        out.ending(self.input.is_done() && self.later.is_empty())
    }
}
