use std::collections::HashSet;

use toji_schema::{Code, Result, Value};

use super::{
    Run,
    sort::{Directed, Sorted},
};
use crate::{
    functions::{Accumulator, is_nan},
    memory::{Held, row_bytes},
    plan::AggregateCall,
};

/// One aggregate function in one group.
pub struct State {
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
    pub fn new(call: &AggregateCall) -> Self {
        let is_modified = call.distinct || call.having.is_some() || is_ordered(call);
        Self { accumulator: (call.body.start)(), modifiers: is_modified.then(Box::default) }
    }

    #[inline]
    pub async fn add<'a>(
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
        self.measuring(held, |accumulator| accumulator.add(args))
    }

    pub fn save(&self) -> Value {
        self.accumulator.save()
    }

    pub fn merge(&mut self, saved: &Value, held: &mut Held<'_>) -> Result<()> {
        self.measuring(held, |accumulator| accumulator.merge(saved))
    }

    #[inline]
    fn measuring(
        &mut self,
        held: &mut Held<'_>,
        change: impl Fn(&mut dyn Accumulator),
    ) -> Result<()> {
        let before = self.accumulator.bytes();
        change(&mut *self.accumulator);
        let after = self.accumulator.bytes();
        held.shrink(before.saturating_sub(after));
        held.grow(after.saturating_sub(before))
    }

    pub fn finish(mut self, call: &AggregateCall) -> Result<Value> {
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
