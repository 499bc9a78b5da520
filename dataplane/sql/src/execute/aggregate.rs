//! Grouping. Groups are given in the order that they first appeared.
//!
//! When memory runs short, the groups so far stay, and the rows of any others are set aside. Those
//! are sorted by key and aggregated, and the results are sorted back into order of appearance.

use std::vec;

use async_trait::async_trait;
use toji_schema::{Result, Value};

use super::{
    BATCH_ROWS, Batch, Input, Operator, Run,
    accumulate::State,
    batch::{gather, load},
    key::{Key, KeyMap},
    ordered::Ordered,
};
use crate::{
    memory::{Held, row_bytes},
    plan::{Aggregate, Node},
};

/// About what a call's state takes.
const STATE_BYTES: usize = 112;

pub struct Grouper<'a> {
    node: &'a Node,
    aggregate: &'a Aggregate,
    input: Input<'a>,
    /// It has only a part of each group, so it gives states and not results.
    is_partial: bool,
    groups: KeyMap<()>,
    /// For each group in turn, the state of each call.
    states: Vec<State>,
    /// The same for groups that have all their rows.
    complete: (indexmap::map::IntoKeys<Key, ()>, vec::IntoIter<State>),
    /// Each row is a key, a number that rises, and then a struct of either a row of the input or
    /// the saved states of a part, and which it is.
    set_aside: Option<(Box<Ordered<'a>>, i64)>,
    /// Each row is the number of a group's first row, and then its output.
    last_results: Option<Box<Ordered<'a>>>,
    held: Held<'a>,
}

impl<'a> Grouper<'a> {
    pub fn new(node: &'a Node, aggregate: &'a Aggregate, run: &mut Run<'a>) -> Self {
        let mut grouper = Self {
            node,
            aggregate,
            input: Input::open(&node.inputs[0], run),
            is_partial: false,
            groups: KeyMap::default(),
            states: Vec::new(),
            complete: Default::default(),
            set_aside: None,
            last_results: None,
            held: run.hold(),
        };
        if aggregate.keys.is_empty() {
            grouper.add_group(&[]);
        }
        grouper
    }

    pub fn partial(self) -> Self {
        Self { is_partial: true, ..self }
    }

    fn add_group(&mut self, key: &[Value]) -> usize {
        self.states.extend(self.aggregate.calls.iter().map(State::new));
        self.groups.insert_full(Key::new(key), ()).0
    }

    /// Adds to a group the saved states of a part, or else the row that is in the frame.
    #[inline]
    async fn accumulate(
        &mut self,
        group: usize,
        saved: Option<&[Value]>,
        args: &mut Vec<Value>,
        run: &mut Run<'a>,
    ) -> Result<()> {
        let calls = &self.aggregate.calls;
        let states = self.states[group * calls.len()..].iter_mut();
        if let Some(saved) = saved {
            return states
                .zip(saved)
                .try_for_each(|(state, part)| state.merge(part, &mut self.held));
        }
        for (state, call) in states.zip(calls) {
            state.add(call, args, run, &mut self.held).await?;
        }
        Ok(())
    }

    /// Reads until some groups have all their rows.
    async fn gather(&mut self, run: &mut Run<'a>, wanted: usize) -> Result<()> {
        let Aggregate { keys, calls, streams } = self.aggregate;
        let (mut key, mut saved, mut args) = (Vec::new(), Vec::new(), Vec::new());
        let streams = *streams == Some(true);
        self.held.clear();
        while !self.input.is_spent() || self.input.refill(run, BATCH_ROWS).await? {
            let saved = if let Some(part) = self.input.advance_partial() {
                part[..keys.len()].clone_into(&mut key);
                part[keys.len()..].clone_into(&mut saved);
                Some(&saved[..])
            } else {
                self.input.advance(run);
                run.eval_all(keys.iter().map(|(_, value)| value), &mut key).await?;
                None
            };
            let known = if keys.is_empty() { Some(0) } else { self.groups.get_index_of(&key[..]) };
            let group = match known {
                Some(group) => group,
                None if streams && self.groups.len() >= wanted.clamp(1, 64) => {
                    self.input.position -= 1;
                    break;
                }
                None if !streams && (self.set_aside.is_some() || self.held.is_crowded()) => {
                    Box::pin(self.put_aside(&mut key, saved, run)).await?;
                    continue;
                }
                None => {
                    self.held.grow(row_bytes(&key) + calls.len() * STATE_BYTES)?;
                    self.add_group(&key)
                }
            };
            self.accumulate(group, saved, &mut args, run).await?;
        }
        let groups = std::mem::take(&mut self.groups).into_keys();
        self.complete = (groups, std::mem::take(&mut self.states).into_iter());
        Ok(())
    }

    async fn put_aside(
        &mut self,
        key: &mut Vec<Value>,
        saved: Option<&[Value]>,
        run: &mut Run<'a>,
    ) -> Result<()> {
        let ordered = || (Box::new(Ordered::ascending(self.node.id, key.len(), run)), 0);
        let (rows, number) = self.set_aside.get_or_insert_with(ordered);
        let rest = saved.map_or_else(|| gather(&self.input.node.output, &run.frame), Vec::from);
        *number += 1;
        key.extend([(*number).into(), Value::Struct(rest.into()), saved.is_some().into()]);
        rows.push(key, run).await
    }

    async fn group_the_rest(
        &mut self,
        mut rows: Box<Ordered<'a>>,
        run: &mut Run<'a>,
    ) -> Result<Ordered<'a>> {
        let mut results = Ordered::ascending(self.node.id, 1, run);
        let (mut row, mut args, width) = (Vec::new(), Vec::new(), self.aggregate.keys.len());
        (self.complete, self.held) = (Default::default(), run.hold());
        let mut has_row = rows.next(&mut row, run).await?;
        while has_row {
            let (key, mut result) = (row[..width].to_vec(), vec![row[width].clone()]);
            self.held.clear();
            self.states.extend(self.aggregate.calls.iter().map(State::new));
            while has_row
                && row[..width] == key
                && let [_, Value::Struct(rest), Value::Bool(is_saved)] = &row[width..]
            {
                if !is_saved {
                    load(rest, &self.input.node.output, &mut run.frame);
                }
                self.accumulate(0, is_saved.then_some(rest), &mut args, run).await?;
                has_row = rows.next(&mut row, run).await?;
            }
            let mut states = std::mem::take(&mut self.states).into_iter();
            result.extend(self.output(&key, &mut states, run)?);
            results.push(&mut result, run).await?;
        }
        Ok(results)
    }

    /// The row for a group, whose states come next.
    fn output(
        &self,
        key: &[Value],
        states: &mut vec::IntoIter<State>,
        run: &mut Run<'a>,
    ) -> Result<Vec<Value>> {
        let Aggregate { keys, calls, .. } = self.aggregate;
        if self.is_partial {
            let saved = states.take(calls.len()).map(|state| state.save());
            return Ok(key.iter().cloned().chain(saved).collect());
        }
        for ((slot, _), value) in keys.iter().zip(key) {
            run.frame[*slot] = value.clone();
        }
        for (call, state) in calls.iter().zip(states) {
            run.frame[call.slot] = state.finish(call)?;
        }
        Ok(gather(&self.node.output, &run.frame))
    }
}

#[async_trait]
impl<'a> Operator<'a> for Grouper<'a> {
    async fn next(&mut self, run: &mut Run<'a>, wanted: usize) -> Result<Batch> {
        if self.complete.0.len() == 0 {
            match self.set_aside.take() {
                Some((rows, _)) => {
                    let results = Box::pin(self.group_the_rest(rows, run)).await?;
                    self.last_results = Some(Box::new(results));
                }
                None if self.last_results.is_none() => self.gather(run, wanted).await?,
                None => {}
            }
        }
        let (mut out, mut row) = (Batch::default(), Vec::new());
        out.partial = self.is_partial;
        if let Some(results) = &mut self.last_results {
            while !out.is_full(wanted) && results.next(&mut row, run).await? {
                out.push_values(row.drain(1..));
            }
            return out.ending(results.is_done());
        }
        let (mut keys, mut states) = std::mem::take(&mut self.complete);
        while !out.is_full(wanted)
            && let Some(key) = keys.next()
        {
            out.push_values(self.output(key.values(), &mut states, run)?);
        }
        let last = keys.len() == 0 && self.input.is_done() && self.set_aside.is_none();
        self.complete = (keys, states);
        out.ending(last)
    }
}
