//! A hash join whose right side does not fit in memory. Both sides are sorted by key and merged,
//! and the result is sorted back into the order that hashing would have given. Only the right
//! rows of one key must fit.

use toji_schema::{Result, Value};

use super::{BATCH_ROWS, Batch, Input, Run, batch::load, join::can_match, ordered::Ordered};
use crate::{
    memory::{Held, row_bytes},
    plan::{Join, Node},
};

const LEFT: usize = 0;
const RIGHT: usize = 1;
/// Right rows are numbered from here, so that those with no match come after all others.
const FIRST_RIGHT: i64 = 1 << 62;

pub struct LargeJoin<'a> {
    pub node: &'a Node,
    pub join: &'a Join,
}

/// Rows of one input, each after its key and its number.
struct Side<'a> {
    which: usize,
    rows: Ordered<'a>,
    next_number: i64,
}

impl<'a> LargeJoin<'a> {
    /// `kept` are the first rows of `right`. Each row of the result comes after a number.
    pub async fn run(
        &self,
        left: &mut Input<'a>,
        kept: (Batch, Held<'a>),
        right: &mut Input<'a>,
        run: &mut Run<'a>,
    ) -> Result<Ordered<'a>> {
        let [mut lefts, mut rights] = [(LEFT, 0), (RIGHT, FIRST_RIGHT)].map(|(which, first)| {
            let rows = Ordered::ascending(self.node.id, self.join.keys.len(), run);
            Side { which, rows, next_number: first }
        });
        let mut row = Vec::new();
        for position in 0..kept.0.len() {
            kept.0.load(position, &right.node.output, &mut run.frame);
            self.add(&mut rights, &mut row, run).await?;
        }
        drop(kept);
        for (input, side) in [(right, &mut rights), (left, &mut lefts)] {
            while input.next(run, BATCH_ROWS).await? {
                self.add(side, &mut row, run).await?;
            }
        }
        self.merge(lefts.rows, rights.rows, run).await
    }

    /// Adds the row that is in the frame.
    async fn add(
        &self,
        side: &mut Side<'a>,
        row: &mut Vec<Value>,
        run: &mut Run<'a>,
    ) -> Result<()> {
        let which = side.which;
        run.eval_all(self.join.keys.iter().map(|pair| &pair[which]), row).await?;
        row.push(side.next_number.into());
        row.extend(self.node.inputs[which].output.iter().map(|slot| run.frame[*slot].clone()));
        side.next_number += 1;
        side.rows.push(row, run).await
    }

    async fn merge(
        &self,
        mut lefts: Ordered<'a>,
        mut rights: Ordered<'a>,
        run: &mut Run<'a>,
    ) -> Result<Ordered<'a>> {
        let (width, mut out) = (self.join.keys.len(), Ordered::ascending(self.node.id, 1, run));
        let (mut left, mut right, mut held) = (Vec::new(), Vec::new(), run.hold());
        let mut has_left = lefts.next(&mut left, run).await?;
        let mut has_right = rights.next(&mut right, run).await?;
        while has_left || (has_right && self.join.keeps[RIGHT]) {
            if has_right && (!has_left || right[..width] < left[..width]) {
                self.alone(RIGHT, &right, &mut out, run).await?;
                has_right = rights.next(&mut right, run).await?;
                continue;
            }
            let (key, mut group) = (left[..width].to_vec(), Vec::new());
            held.clear();
            while has_right && right[..width] == key && can_match(&key) {
                held.grow(row_bytes(&right))?;
                group.push((std::mem::take(&mut right), false));
                has_right = rights.next(&mut right, run).await?;
            }
            while has_left && left[..width] == key {
                self.pair(&left, &mut group, &mut out, run).await?;
                has_left = lefts.next(&mut left, run).await?;
            }
            for (right, _) in group.iter().filter(|(_, matched)| !matched) {
                self.alone(RIGHT, right, &mut out, run).await?;
            }
        }
        Ok(out)
    }

    /// Joins a left row with the right rows of its key, and notes which of them matched.
    async fn pair(
        &self,
        left: &[Value],
        group: &mut [(Vec<Value>, bool)],
        out: &mut Ordered<'a>,
        run: &mut Run<'a>,
    ) -> Result<()> {
        let mut has_match = false;
        self.load(LEFT, left, run);
        for (right, matched) in group {
            self.load(RIGHT, right, run);
            if run.holds(&self.join.on).await? {
                (has_match, *matched) = (true, true);
                self.give(left, out, run).await?;
            }
        }
        if has_match { Ok(()) } else { self.alone(LEFT, left, out, run).await }
    }

    /// Gives a row that has no match, if the join keeps those.
    async fn alone(
        &self,
        side: usize,
        row: &[Value],
        out: &mut Ordered<'a>,
        run: &mut Run<'a>,
    ) -> Result<()> {
        if !self.join.keeps[side] {
            return Ok(());
        }
        self.node.inputs[1 - side].output.iter().for_each(|slot| run.frame[*slot] = Value::Null);
        self.load(side, row, run);
        self.give(row, out, run).await
    }

    fn load(&self, side: usize, row: &[Value], run: &mut Run<'a>) {
        load(&row[self.join.keys.len() + 1..], &self.node.inputs[side].output, &mut run.frame);
    }

    /// Gives the row that is in the frame, under the number of `numbered`.
    async fn give(
        &self,
        numbered: &[Value],
        out: &mut Ordered<'a>,
        run: &mut Run<'a>,
    ) -> Result<()> {
        let values = self.node.output.iter().map(|slot| &run.frame[*slot]);
        let mut row =
            [&numbered[self.join.keys.len()]].into_iter().chain(values).cloned().collect();
        out.push(&mut row, run).await
    }
}
