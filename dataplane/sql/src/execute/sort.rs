use std::{cmp::Reverse, collections::BTreeMap};

use async_trait::async_trait;
use toji_schema::{Result, Value};

use super::{
    BATCH_ROWS, Batch, Input, Operator, Run,
    batch::{gather, load},
};
use crate::{
    memory::{Held, row_bytes},
    plan::{Expr, Node, SortKey},
};

/// A value that sorts in its key's direction.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Directed {
    Ascending(Value),
    Descending(Reverse<Value>),
}

impl Directed {
    pub fn value(&self) -> &Value {
        let (Self::Ascending(value) | Self::Descending(Reverse(value))) = self;
        value
    }
}

impl<'a> Run<'a> {
    pub(super) async fn sort_key(&mut self, keys: &'a [SortKey]) -> Result<Vec<Directed>> {
        let mut out = Vec::with_capacity(keys.len());
        for key in keys {
            let value = self.eval(&key.value).await?;
            out.push(match key.descending {
                true => Directed::Descending(Reverse(value)),
                false => Directed::Ascending(value),
            });
        }
        Ok(out)
    }
}

/// Rows in the order of their keys, and then of their arrival. It is a tree, so that no one step
/// takes long, and so that the first few of many rows take little memory.
#[derive(Default)]
pub struct Sorted {
    rows: BTreeMap<(Vec<Directed>, usize), Vec<Value>>,
    arrived: usize,
}

impl Sorted {
    /// Adds a row, and keeps only the first `most`.
    pub fn push(
        &mut self,
        key: Vec<Directed>,
        row: Vec<Value>,
        most: usize,
        held: &mut Held<'_>,
    ) -> Result<()> {
        let bytes = |key: &[Directed], row: &[Value]| {
            row_bytes(key.iter().map(Directed::value)) + row_bytes(row)
        };
        if self.rows.len() == most && self.rows.last_key_value().is_none_or(|last| key >= last.0.0)
        {
            return Ok(());
        }
        held.grow(bytes(&key, &row))?;
        self.arrived += 1;
        self.rows.insert((key, self.arrived), row);
        if self.rows.len() > most
            && let Some(((key, _), row)) = self.rows.pop_last()
        {
            held.shrink(bytes(&key, &row));
        }
        Ok(())
    }

    pub fn pop(&mut self) -> Option<Vec<Value>> {
        self.rows.pop_first().map(|(_, row)| row)
    }
}

pub struct Sorter<'a> {
    node: &'a Node,
    /// With none, the order is random, so that the rows kept are a fair sample.
    keys: Option<&'a [SortKey]>,
    keep: &'a [Expr],
    input: Input<'a>,
    sorted: Sorted,
    held: Held<'a>,
}

impl<'a> Sorter<'a> {
    pub fn new(
        node: &'a Node,
        keys: Option<&'a [SortKey]>,
        keep: &'a [Expr],
        run: &mut Run<'a>,
    ) -> Self {
        let input = Input::open(&node.inputs[0], run);
        Self { node, keys, keep, input, sorted: Sorted::default(), held: run.hold() }
    }
}

#[async_trait]
impl<'a> Operator<'a> for Sorter<'a> {
    async fn next(&mut self, run: &mut Run<'a>, wanted: usize) -> Result<Batch> {
        let output = &self.node.output;
        let mut most = if self.keep.is_empty() { usize::MAX } else { 0 };
        for term in self.keep {
            most += run.count(term)?;
        }
        while self.input.next(run, BATCH_ROWS).await? {
            let key = match self.keys {
                Some(keys) => run.sort_key(keys).await?,
                None => vec![Directed::Ascending(Value::Int64(run.host.random() as i64))],
            };
            self.sorted.push(key, gather(output, &run.frame), most, &mut self.held)?;
        }
        let mut out = Batch::default();
        while !out.is_full(wanted)
            && let Some(row) = self.sorted.pop()
        {
            load(&row, output, &mut run.frame);
            out.push(output, &run.frame);
        }
        out.ending(self.sorted.rows.is_empty())
    }
}
