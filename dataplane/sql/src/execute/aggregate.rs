use std::collections::HashSet;

use async_trait::async_trait;
use indexmap::IndexMap;
use toji_schema::{Code, Result, Value};

use super::{
    BATCH_ROWS, Batch, Input, Operator, Run,
    sort::{Directed, Sorted},
};
use crate::{
    functions::{Accumulator, is_nan},
    memory::{Held, row_bytes},
    plan::{Aggregate, AggregateCall, Node},
};

/// Gives its groups in the order that they first appeared.
pub struct Grouper<'a> {
    node: &'a Node,
    aggregate: &'a Aggregate,
    input: Input<'a>,
    groups: IndexMap<Vec<Value>, Vec<State>>,
    /// Groups that have all their rows.
    complete: indexmap::map::IntoIter<Vec<Value>, Vec<State>>,
    held: Held<'a>,
}

/// One aggregate function in one group.
struct State {
    accumulator: Box<dyn Accumulator>,
    /// Only a call with modifiers has one.
    modifiers: Option<Box<Modifiers>>,
}

#[derive(Default)]
struct Modifiers {
    /// The key of HAVING MAX or MIN that the rows so far share.
    best: Option<Directed>,
    seen: HashSet<Value>,
    /// The arguments, until their order is known.
    waiting: Sorted,
}

impl State {
    fn new(call: &AggregateCall) -> Self {
        let is_modified = call.distinct || call.having.is_some() || is_ordered(call);
        Self { accumulator: (call.body.start)(), modifiers: is_modified.then(Box::default) }
    }

    async fn add<'a>(
        &mut self,
        call: &'a AggregateCall,
        args: &mut Vec<Value>,
        run: &mut Run<'a>,
        held: &mut Held<'a>,
    ) -> Result<()> {
        if let Some(having) = &call.having {
            let key = run.sort_key(std::slice::from_ref(having)).await?.remove(0);
            let best = self.modifiers.as_ref().and_then(|modifiers| modifiers.best.as_ref());
            // As MAX and MIN do, this passes over NULL and prefers NaN, which no row then equals.
            let wins = |key: &Directed| is_nan(key.value());
            let matches_nothing = wins(&key);
            let order = best.map(|best| wins(best).cmp(&matches_nothing).then(key.cmp(best)));
            if key.value().is_null() || order.is_some_and(|order| order.is_gt()) {
                return Ok(());
            }
            if order.is_none_or(|order| order.is_lt()) {
                self.accumulator = (call.body.start)();
                self.modifiers =
                    Some(Box::new(Modifiers { best: Some(key), ..Default::default() }));
            }
            if matches_nothing {
                return Ok(());
            }
        }
        run.eval_all(call.args.iter(), args).await?;
        if call.ignore_nulls && args.first().is_some_and(Value::is_null) {
            return Ok(());
        }
        if let Some(modifiers) = &mut self.modifiers {
            if call.distinct {
                if !modifiers.seen.insert(args[0].clone()) {
                    return Ok(());
                }
                held.grow(row_bytes(&args[..1]))?;
            }
            if is_ordered(call) {
                let most = call.limit.as_ref().map_or(Ok(usize::MAX), |limit| run.count(limit))?;
                let key = run.sort_key(&call.order_by).await?;
                return modifiers.waiting.push(key, args.clone(), most, held);
            }
        }
        if call.body.collects {
            held.grow(args.iter().map(Value::size).sum())?;
        }
        let before = self.accumulator.bytes();
        self.accumulator.add(args);
        held.grow(self.accumulator.bytes().saturating_sub(before))
    }

    fn finish(mut self, call: &AggregateCall) -> Result<Value> {
        while let Some(args) = self.modifiers.as_mut().and_then(|modifiers| modifiers.waiting.pop())
        {
            self.accumulator.add(&args);
        }
        match self.accumulator.finish() {
            Err(error) if call.safe && error.code == Code::OutOfRange => Ok(Value::Null),
            result => result,
        }
    }
}

fn is_ordered(call: &AggregateCall) -> bool {
    !call.order_by.is_empty() || call.limit.is_some()
}

impl<'a> Grouper<'a> {
    pub fn new(node: &'a Node, aggregate: &'a Aggregate, run: &mut Run<'a>) -> Self {
        let mut groups = IndexMap::new();
        if aggregate.keys.is_empty() {
            groups.insert(Vec::new(), aggregate.calls.iter().map(State::new).collect());
        }
        let input = Input::open(&node.inputs[0], run);
        Self { node, aggregate, input, groups, complete: Default::default(), held: run.hold() }
    }

    /// Reads until some groups have all their rows.
    async fn gather(&mut self, run: &mut Run<'a>, wanted: usize) -> Result<()> {
        let Aggregate { keys, calls, streams } = self.aggregate;
        let (mut key, mut args) = (Vec::new(), Vec::new());
        self.held.clear();
        while self.input.next(run, BATCH_ROWS).await? {
            key.clear();
            for (_, value) in keys {
                key.push(run.eval(value).await?);
            }
            let known = if keys.is_empty() { Some(0) } else { self.groups.get_index_of(&key) };
            let position = match known {
                Some(position) => position,
                None if *streams == Some(true) && self.groups.len() >= wanted.clamp(1, 64) => {
                    self.input.position -= 1;
                    break;
                }
                None => {
                    self.held.grow(row_bytes(&key) + calls.len() * 128)?;
                    self.groups.insert_full(key.clone(), calls.iter().map(State::new).collect()).0
                }
            };
            for (state, call) in self.groups[position].iter_mut().zip(calls) {
                state.add(call, &mut args, run, &mut self.held).await?;
            }
        }
        self.complete = std::mem::take(&mut self.groups).into_iter();
        Ok(())
    }
}

#[async_trait]
impl<'a> Operator<'a> for Grouper<'a> {
    async fn next(&mut self, run: &mut Run<'a>, wanted: usize) -> Result<Batch> {
        if self.complete.len() == 0 {
            self.gather(run, wanted).await?;
        }
        let mut out = Batch::default();
        while !out.is_full(wanted)
            && let Some((key, states)) = self.complete.next()
        {
            for ((slot, _), value) in self.aggregate.keys.iter().zip(key) {
                run.frame[*slot] = value;
            }
            for (call, state) in self.aggregate.calls.iter().zip(states) {
                run.frame[call.slot] = state.finish(call)?;
            }
            out.push(&self.node.output, &run.frame);
        }
        out.ending(self.complete.len() == 0 && self.input.is_done())
    }
}
