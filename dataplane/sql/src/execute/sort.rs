use std::{cmp::Reverse, collections::BTreeMap};

use async_trait::async_trait;
use toji_schema::{Result, Value};

use super::{BATCH_ROWS, Batch, Input, Operator, Run, batch::gather, ordered::Ordered};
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
    /// Whether a row with this key would be among the first `most`.
    pub fn admits(&self, key: &[Directed], most: usize) -> bool {
        self.rows.len() < most || self.rows.last_key_value().is_some_and(|last| *key < *last.0.0)
    }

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
        if !self.admits(&key, most) {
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

/// Up to this many rows are picked out by keeping only the best so far.
const FEW_ROWS: usize = 4096;

pub struct Sorter<'a> {
    node: &'a Node,
    /// With none, the order is random, so that the rows kept are a fair sample.
    keys: Option<&'a [SortKey]>,
    keep: &'a [Expr],
    input: Input<'a>,
    few: Sorted,
    /// The rows, each after its key, and how many more of them to give.
    many: Option<(Box<Ordered<'a>>, usize)>,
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
        Self { node, keys, keep, input, few: Sorted::default(), many: None, held: run.hold() }
    }

    async fn sort_few(&mut self, most: usize, run: &mut Run<'a>) -> Result<()> {
        while self.input.next(run, BATCH_ROWS).await? {
            let key = match self.keys {
                Some(keys) => run.sort_key(keys).await?,
                None => vec![Directed::Ascending(Value::Int64(run.host.random() as i64))],
            };
            if self.few.admits(&key, most) {
                self.few.push(key, gather(&self.node.output, &run.frame), most, &mut self.held)?;
            }
        }
        Ok(())
    }

    async fn sort_many(&mut self, keys: &'a [SortKey], run: &mut Run<'a>) -> Result<Ordered<'a>> {
        let descending = keys.iter().map(|key| key.descending).collect();
        let (mut ordered, mut row) = (Ordered::new(self.node.id, descending, run), Vec::new());
        while self.input.next(run, BATCH_ROWS).await? {
            run.eval_all(keys.iter().map(|key| &key.value), &mut row).await?;
            row.extend(self.node.output.iter().map(|slot| run.frame[*slot].clone()));
            ordered.push(&mut row, run).await?;
        }
        Ok(ordered)
    }
}

#[async_trait]
impl<'a> Operator<'a> for Sorter<'a> {
    async fn next(&mut self, run: &mut Run<'a>, wanted: usize) -> Result<Batch> {
        if !self.input.is_done() {
            match (run.most(self.keep)?, self.keys) {
                (most, Some(keys @ [_, ..])) if most > FEW_ROWS => {
                    self.many = Some((Box::new(self.sort_many(keys, run).await?), most));
                }
                (most, _) => self.sort_few(most, run).await?,
            }
        }
        let (mut out, mut row) = (Batch::default(), Vec::new());
        let Some((ordered, most)) = &mut self.many else {
            while !out.is_full(wanted)
                && let Some(row) = self.few.pop()
            {
                out.push_values(row);
            }
            return out.ending(self.few.rows.is_empty());
        };
        while !out.is_full(wanted) && *most > 0 && ordered.next(&mut row, run).await? {
            out.push_values(row.drain(row.len() - self.node.output.len()..));
            *most -= 1;
        }
        out.ending(*most == 0 || ordered.is_done())
    }
}
