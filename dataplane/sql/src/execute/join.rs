use async_trait::async_trait;
use toji_schema::{Result, Value};

use super::{
    BATCH_ROWS, Batch, Input, Operator, Run,
    fetched::read_ahead,
    key::{Key, KeyMap},
    large_join::LargeJoin,
    ordered::Ordered,
};
use crate::{
    functions::equal,
    memory::{Held, row_bytes},
    plan::{Join, JoinMethod, Node},
};

/// For each left row in turn, goes through the right rows that may match it.
pub struct Joiner<'a> {
    node: &'a Node,
    join: &'a Join,
    left: Input<'a>,
    /// Of an apply join, the run for the current left row.
    right: Option<Input<'a>>,
    kept: Kept<'a>,
    /// While in the middle of a left row, whether it has matched.
    matched: Option<bool>,
    /// The next kept row that may match it.
    candidate: Option<usize>,
    key: Vec<Value>,
    /// All the rows of a hash join whose right side did not fit in memory, each after a number.
    spilled: Option<Box<Ordered<'a>>>,
}

/// Whether a key has no NULL or NaN, which match nothing.
pub fn can_match(key: &[Value]) -> bool {
    key.iter().all(|value| equal(value, value) == Some(true))
}

/// Right rows in memory: all of them for a hash join, and those of one key for a merge join.
struct Kept<'a> {
    rows: Batch,
    /// For each key, its first row and its last.
    chains: KeyMap<(usize, usize)>,
    /// For each row, the next with its key.
    next: Vec<Option<usize>>,
    matched: Vec<bool>,
    /// How many rows have been looked at for having had no match.
    swept: usize,
    held: Held<'a>,
}

impl<'a> Kept<'a> {
    fn new(held: Held<'a>) -> Self {
        let (rows, chains) = Default::default();
        Self { rows, chains, next: Vec::new(), matched: Vec::new(), swept: 0, held }
    }

    fn push(&mut self, key: &[Value], right: &Node, frame: &[Value]) -> Result<()> {
        let position = self.rows.len();
        self.held.grow(self.rows.push(&right.output, frame) + row_bytes(key))?;
        self.next.push(None);
        self.matched.push(false);
        if can_match(key) {
            let (_, last) = self.chains.entry(Key::new(key)).or_insert((position, position));
            if *last != position {
                self.next[std::mem::replace(last, position)] = Some(position);
            }
        }
        Ok(())
    }
}

impl<'a> Joiner<'a> {
    pub fn new(node: &'a Node, join: &'a Join, run: &mut Run<'a>) -> Self {
        let (left, kept) = (Input::open(&node.inputs[0], run), Kept::new(run.hold()));
        Self {
            node,
            join,
            left,
            right: None,
            kept,
            matched: None,
            candidate: None,
            key: Vec::new(),
            spilled: None,
        }
    }

    fn applies(&self) -> bool {
        self.join.method == Some(JoinMethod::Apply)
    }

    /// Keeps right rows: all, or for a merge join those with the left row's key.
    async fn keep_right_rows(&mut self, run: &mut Run<'a>) -> Result<()> {
        let (node, merges) = (&self.node.inputs[1], self.join.method == Some(JoinMethod::Merge));
        if merges {
            self.kept = Kept::new(run.hold());
        }
        let right = self.right.get_or_insert_with(|| Input::open(node, run));
        let mut key = Vec::new();
        while right.next(run, BATCH_ROWS).await? {
            run.eval_all(self.join.keys.iter().map(|[_, value]| value), &mut key).await?;
            if merges && key > self.key {
                right.position -= 1;
                break;
            }
            if !merges || key == self.key {
                self.kept.push(&key, node, &run.frame)?;
            }
            if !merges && !key.is_empty() && self.kept.held.is_crowded() {
                let Kept { rows, held, .. } =
                    std::mem::replace(&mut self.kept, Kept::new(run.hold()));
                let join = LargeJoin { node: self.node, join: self.join };
                let joined = Box::pin(join.run(&mut self.left, (rows, held), right, run)).await?;
                self.spilled = Some(Box::new(joined));
            }
        }
        Ok(())
    }

    async fn begin_row(&mut self, run: &mut Run<'a>) -> Result<()> {
        self.matched = Some(false);
        if self.applies() {
            self.right = Some(Input::open(&self.node.inputs[1], run));
            return Ok(());
        }
        run.eval_all(self.join.keys.iter().map(|[value, _]| value), &mut self.key).await?;
        if self.join.method == Some(JoinMethod::Merge)
            && !self.kept.chains.contains_key(&self.key[..])
        {
            self.keep_right_rows(run).await?;
        }
        self.candidate = self.kept.chains.get(&self.key[..]).map(|chain| chain.0);
        Ok(())
    }

    /// Loads the next right row that matches the left row.
    async fn next_match(&mut self, run: &mut Run<'a>, wanted: usize) -> Result<bool> {
        if self.applies()
            && let Some(right) = &mut self.right
        {
            return right.next(run, wanted).await;
        }
        while let Some(row) = self.candidate {
            self.candidate = self.kept.next[row];
            self.kept.rows.load(row, &self.node.inputs[1].output, &mut run.frame);
            run.step(1).await;
            if run.holds(&self.join.on).await? {
                self.kept.matched[row] = true;
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn push_without(&self, side: usize, out: &mut Batch, run: &mut Run<'a>) {
        self.node.inputs[side].output.iter().for_each(|slot| run.frame[*slot] = Value::Null);
        out.push(&self.node.output, &run.frame);
    }

    /// Adds right rows that had no match, and says whether they are all out.
    fn sweep(&mut self, out: &mut Batch, run: &mut Run<'a>, wanted: usize) -> bool {
        while self.kept.swept < self.kept.rows.len() && !out.is_full(wanted) {
            if !self.kept.matched[self.kept.swept] {
                self.kept.rows.load(self.kept.swept, &self.node.inputs[1].output, &mut run.frame);
                self.push_without(0, out, run);
            }
            self.kept.swept += 1;
        }
        self.kept.swept == self.kept.rows.len()
    }
}

#[async_trait]
impl<'a> Operator<'a> for Joiner<'a> {
    async fn next(&mut self, run: &mut Run<'a>, wanted: usize) -> Result<Batch> {
        if self.join.method == Some(JoinMethod::Hash) && self.right.is_none() {
            self.keep_right_rows(run).await?;
        }
        let mut out = Batch::default();
        if let Some(rows) = &mut self.spilled {
            while !out.is_full(wanted) && rows.next(&mut self.key, run).await? {
                out.push_values(self.key.drain(1..));
            }
            return out.ending(rows.is_done());
        }
        if self.matched.is_some() {
            self.left.reload(run);
        } else if self.left.refill(run, wanted).await? && self.applies() && !self.join.unbatched {
            read_ahead(&mut self.left, &self.node.inputs[1], run).await?;
        }
        while !out.is_full(wanted) {
            if self.matched.is_none() {
                if !self.left.advance(run) {
                    break;
                }
                self.begin_row(run).await?;
            }
            if self.next_match(run, wanted).await? {
                self.matched = Some(true);
                out.push(&self.node.output, &run.frame);
            } else if self.matched.take() == Some(false) && self.join.keeps[0] {
                self.push_without(1, &mut out, run);
            }
        }
        let left_is_done = self.matched.is_none() && self.left.is_done();
        let last = left_is_done && (!self.join.keeps[1] || self.sweep(&mut out, run, wanted));
        out.ending(last)
    }
}
