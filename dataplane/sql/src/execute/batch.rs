use serde::{Deserialize, Serialize};
use toji_schema::{Result, Value};

use super::{BATCH_ROWS, Operator, Run, open, profile::timed};
use crate::plan::{Node, Slot};

const BATCH_BYTES: usize = 1 << 20;

/// Rows of one width.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Batch {
    values: Vec<Value>,
    rows: usize,
    bytes: usize,
    /// No batch follows.
    pub(super) last: bool,
    /// Each row is a part of a group: its key, and the saved state of each aggregate.
    pub(super) partial: bool,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.rows
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub fn rows(&self) -> impl Iterator<Item = &[Value]> {
        (0..self.rows).map(|position| self.row(position))
    }

    /// Row after row.
    pub fn into_values(self) -> Vec<Value> {
        self.values
    }

    pub(super) fn row(&self, position: usize) -> &[Value] {
        let width = self.values.len() / self.rows;
        &self.values[position * width..][..width]
    }

    /// Adds the row that is in these slots, and returns its size in bytes.
    #[inline]
    pub(super) fn push(&mut self, slots: &[Slot], frame: &[Value]) -> usize {
        let bytes = slots.iter().map(|slot| frame[*slot].size()).sum::<usize>();
        self.values.extend(slots.iter().map(|slot| frame[*slot].clone()));
        self.rows += 1;
        self.bytes += bytes;
        bytes
    }

    pub(super) fn push_values(&mut self, row: impl IntoIterator<Item = Value>) {
        let start = self.values.len();
        self.values.extend(row);
        self.rows += 1;
        self.bytes += self.values[start..].iter().map(Value::size).sum::<usize>();
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub(super) fn load(&self, position: usize, slots: &[Slot], frame: &mut [Value]) {
        load(&self.values[position * slots.len()..], slots, frame);
    }

    #[inline]
    pub(super) fn is_full(&self, wanted: usize) -> bool {
        self.rows >= wanted.clamp(1, BATCH_ROWS) || self.bytes >= BATCH_BYTES
    }

    pub(super) fn ending(self, last: bool) -> Result<Self> {
        Ok(Self { last, ..self })
    }
}

#[inline]
pub fn load(row: &[Value], slots: &[Slot], frame: &mut [Value]) {
    for (slot, value) in slots.iter().zip(row) {
        frame[*slot] = value.clone();
    }
}

pub fn gather(slots: &[Slot], frame: &[Value]) -> Vec<Value> {
    slots.iter().map(|slot| frame[*slot].clone()).collect()
}

/// An operator as its parent sees it: rows, loaded into the frame one at a time.
pub struct Input<'a> {
    pub node: &'a Node,
    operator: Box<dyn Operator<'a> + 'a>,
    batch: Batch,
    /// Of the next row in the batch.
    pub position: usize,
}

impl<'a> Input<'a> {
    pub fn open(node: &'a Node, run: &mut Run<'a>) -> Self {
        Self::of(node, open(node, run))
    }

    pub(super) fn of(node: &'a Node, operator: Box<dyn Operator<'a> + 'a>) -> Self {
        Self { node, operator, batch: Batch::default(), position: 0 }
    }

    /// If the batch is used up, gets the next that has rows, and says whether it did.
    pub async fn refill(&mut self, run: &mut Run<'a>, wanted: usize) -> Result<bool> {
        while self.position == self.batch.rows && !self.batch.last {
            self.batch = if run.profile.is_timed {
                let (batch, latency, busy) = Box::pin(timed(self.operator.next(run, wanted))).await;
                let effort = run.profile.of_mut(self.node.id);
                effort.latency += latency;
                effort.busy += busy;
                batch?
            } else {
                self.operator.next(run, wanted).await?
            };
            self.position = 0;
            run.profile.of_mut(self.node.id).rows += self.batch.rows as u64;
            run.step(self.batch.rows + 1).await;
            if !self.batch.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Loads the next row of this batch, if there is one.
    #[inline]
    pub fn advance(&mut self, run: &mut Run<'a>) -> bool {
        let has_row = self.position < self.batch.rows;
        if has_row {
            self.position += 1;
            self.reload(run);
        }
        has_row
    }

    /// Loads again the row that was last advanced to.
    #[inline]
    pub fn reload(&self, run: &mut Run<'a>) {
        self.batch.load(self.position - 1, &self.node.output, &mut run.frame);
    }

    /// Loads the next row of any batch, if there is one.
    #[inline]
    pub async fn next(&mut self, run: &mut Run<'a>, wanted: usize) -> Result<bool> {
        if self.position == self.batch.rows {
            self.refill(run, wanted).await?;
        }
        Ok(self.advance(run))
    }

    /// Passes over the next row of this batch and gives it, if it is a part of a group.
    #[inline]
    pub fn advance_partial(&mut self) -> Option<&[Value]> {
        let is_next = self.batch.partial && self.position < self.batch.rows;
        self.position += usize::from(is_next);
        is_next.then(|| self.batch.row(self.position - 1))
    }

    pub fn is_spent(&self) -> bool {
        self.position == self.batch.rows
    }

    pub fn batch_rows(&self) -> usize {
        self.batch.rows
    }

    pub fn is_done(&self) -> bool {
        self.batch.last && self.position == self.batch.rows
    }

    pub fn take_batch(&mut self) -> Option<Batch> {
        self.position = 0;
        let rest = Batch { last: self.batch.last, ..Batch::default() };
        Some(std::mem::replace(&mut self.batch, rest)).filter(|batch| !batch.is_empty())
    }
}
