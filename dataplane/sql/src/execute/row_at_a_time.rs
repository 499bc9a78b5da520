//! The operators that keep no rows.

use std::sync::Arc;

use async_trait::async_trait;
use toji_schema::{Error, Result, Value};

use super::{Batch, Input, Operator, Run, fetched::read_ahead};
use crate::plan::{Expr, Kind, Node, Slot};

pub struct Values<'a> {
    pub node: &'a Node,
    pub slots: &'a [Slot],
    /// Those still to come.
    pub rows: &'a [Vec<Expr>],
}

#[async_trait]
impl<'a> Operator<'a> for Values<'a> {
    async fn next(&mut self, run: &mut Run<'a>, wanted: usize) -> Result<Batch> {
        let mut out = Batch::default();
        while !out.is_full(wanted)
            && let Some(row) = self.rows.split_off_first()
        {
            for (slot, value) in self.slots.iter().zip(row) {
                run.frame[*slot] = run.eval(value).await?;
            }
            out.push(&self.node.output, &run.frame);
        }
        out.ending(self.rows.is_empty())
    }
}

pub struct Unnest<'a> {
    node: &'a Node,
    array: &'a Expr,
    /// For the element and for its offset.
    slots: [Slot; 2],
    elements: Option<Arc<[Value]>>,
    offset: usize,
}

impl<'a> Unnest<'a> {
    pub fn new(node: &'a Node, array: &'a Expr, slots: [Slot; 2]) -> Self {
        Self { node, array, slots, elements: None, offset: 0 }
    }
}

#[async_trait]
impl<'a> Operator<'a> for Unnest<'a> {
    async fn next(&mut self, run: &mut Run<'a>, wanted: usize) -> Result<Batch> {
        if self.elements.is_none()
            && let Value::Array(elements) = run.eval(self.array).await?
        {
            self.elements = Some(elements);
        }
        let (elements, mut out) = (self.elements.as_deref().unwrap_or_default(), Batch::default());
        while self.offset < elements.len() && !out.is_full(wanted) {
            run.frame[self.slots[0]] = elements[self.offset].clone();
            run.frame[self.slots[1]] = Value::Int64(self.offset as i64);
            out.push(&self.node.output, &run.frame);
            self.offset += 1;
        }
        out.ending(self.offset == elements.len())
    }
}

/// Adds columns to each row, or drops some rows.
pub struct Map<'a> {
    pub node: &'a Node,
    pub input: Input<'a>,
}

#[async_trait]
impl<'a> Operator<'a> for Map<'a> {
    async fn next(&mut self, run: &mut Run<'a>, wanted: usize) -> Result<Batch> {
        let mut out = Batch::default();
        if self.input.refill(run, wanted).await? && self.node.traits.waits {
            let subqueries: Vec<_> =
                self.node.kind.expressions().flat_map(Expr::subqueries).collect();
            for subquery in subqueries.into_iter().filter(|subquery| !subquery.constant) {
                read_ahead(&mut self.input, &subquery.plan, run).await?;
            }
        }
        while !out.is_full(wanted) && self.input.advance(run) {
            let keep = match &self.node.kind {
                Kind::Filter(conditions) => run.holds(conditions).await?,
                Kind::Compute(columns) => {
                    for (slot, value) in columns {
                        run.frame[*slot] = run.eval(value).await?;
                    }
                    true
                }
                Kind::Sample { size, .. } => match run.eval_now(size)? {
                    Value::Float64(percent @ 0.0..=100.0) => {
                        (run.host.random() >> 11) as f64 / ((1u64 << 53) as f64) < percent / 100.0
                    }
                    _ => return Err(Error::out_of_range("PERCENT must be in the range [0, 100]")),
                },
                _ => unreachable!("other nodes have other operators"),
            };
            if keep {
                out.push(&self.node.output, &run.frame);
            }
        }
        out.ending(self.input.is_done())
    }
}

pub struct Limit<'a> {
    node: &'a Node,
    terms: &'a [Expr],
    input: Input<'a>,
    seen: usize,
}

impl<'a> Limit<'a> {
    pub fn new(node: &'a Node, terms: &'a [Expr], run: &mut Run<'a>) -> Self {
        Self { node, terms, input: Input::open(&node.inputs[0], run), seen: 0 }
    }
}

#[async_trait]
impl<'a> Operator<'a> for Limit<'a> {
    async fn next(&mut self, run: &mut Run<'a>, wanted: usize) -> Result<Batch> {
        let count = run.count(&self.terms[0])?;
        let offset = self.terms.get(1).map_or(Ok(0), |offset| run.count(offset))?;
        let (end, mut out) = (if count == 0 { 0 } else { offset + count }, Batch::default());
        if self.seen < end {
            let to_skip = offset.saturating_sub(self.seen);
            self.input.refill(run, (end - self.seen).min(to_skip + wanted)).await?;
        }
        while self.seen < end && self.input.advance(run) {
            self.seen += 1;
            if self.seen > offset {
                out.push(&self.node.output, &run.frame);
            }
        }
        out.ending(self.seen == end || self.input.is_done())
    }
}
