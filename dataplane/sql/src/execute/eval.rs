//! Expressions. Most never wait, and are evaluated by plain recursion. One with a subquery or a
//! sequence in it takes the same steps in a future, down to the parts that have none.

use futures::future::BoxFuture;
use toji_schema::{Code, Error, Result, Sequence, Value};

use super::{BATCH_ROWS, Input, Run, STEPS_BETWEEN_YIELDS};
use crate::{
    functions::{apply, equal},
    plan::{Expr, Op, Subquery, SubqueryKind},
};

/// A larger expression is evaluated in a future too, so that it can yield on the way.
const MAX_SIZE_AT_ONCE: usize = 128;
/// Handling so many bytes of a value counts as one step.
const BYTES_PER_STEP: usize = 64;
/// The frame is measured each time that so many bytes of values have been made.
const MEASURE_EVERY_BYTES: usize = 1 << 20;

#[inline]
fn is_quick(expr: &Expr) -> bool {
    !expr.traits.waits && expr.traits.size <= MAX_SIZE_AT_ONCE
}

/// The bytes that a value holds, without looking into its elements.
#[inline]
fn length(value: &Value) -> usize {
    match value {
        Value::String(text) | Value::Json(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::Array(values) => values.len() * size_of::<Value>(),
        _ => 0,
    }
}

/// Expands to the value of an expression, given the name of a macro that evaluates an argument.
macro_rules! evaluate {
    ($run:ident, $expr:ident, $value:ident) => {
        match &$expr.op {
            Op::Const(value) => Ok(value.clone()),
            Op::Slot(slot) => Ok($run.frame[*slot].clone()),
            Op::Logic { decider } => {
                let mut result = Value::Bool(!decider);
                for operand in &$expr.args {
                    match $value!(operand) {
                        Value::Bool(truth) if truth == *decider => return Ok(truth.into()),
                        Value::Null => result = Value::Null,
                        _ => {}
                    }
                }
                Ok(result)
            }
            Op::Case => {
                let (subject, mut rest) = $expr.args.split_at(1 - $expr.args.len() % 2);
                let subject = if let [given] = subject { $value!(given) } else { true.into() };
                while let [test, _, after @ ..] = rest {
                    let matches = equal(&subject, &$value!(test)) == Some(true);
                    rest = if matches { &rest[1..2] } else { after };
                }
                Ok($value!(&rest[0]))
            }
            Op::Coalesce => {
                for candidate in &$expr.args {
                    let value = $value!(candidate);
                    if !value.is_null() {
                        return Ok(value);
                    }
                }
                Ok(Value::Null)
            }
            Op::Let(slots) => {
                for (slot, variable) in slots.iter().zip(&$expr.args) {
                    $run.frame[*slot] = $value!(variable);
                }
                Ok($value!(&$expr.args[slots.len()]))
            }
            _ => {
                let start = $run.stack.len();
                for arg in &$expr.args {
                    let value = $value!(arg);
                    $run.steps += length(&value) / BYTES_PER_STEP;
                    $run.stack.push(value);
                }
                let result = apply($expr, &$run.stack[start..], &$run.env);
                $run.stack.truncate(start);
                if let Ok(value) = &result {
                    $run.note_made(length(value))?;
                }
                result
            }
        }
    };
}

impl<'a> Run<'a> {
    #[inline]
    pub async fn eval(&mut self, expr: &'a Expr) -> Result<Value> {
        self.step(1).await;
        if is_quick(expr) { self.eval_now(expr) } else { self.eval_waiting(expr).await }
    }

    /// Whether to evaluate it with no future at all, which is most of the cost of a short one.
    #[inline]
    fn goes_on_with(&mut self, expr: &Expr) -> bool {
        self.steps += 1;
        self.steps < STEPS_BETWEEN_YIELDS && is_quick(expr)
    }

    /// One row can hold many large values, so the frame and the stack are charged for too.
    #[inline]
    fn note_made(&mut self, bytes: usize) -> Result<()> {
        self.made_bytes += bytes;
        if self.made_bytes < MEASURE_EVERY_BYTES { Ok(()) } else { self.measure_frame(bytes) }
    }

    #[cold]
    fn measure_frame(&mut self, newest_bytes: usize) -> Result<()> {
        self.steps += std::mem::take(&mut self.made_bytes) / BYTES_PER_STEP;
        let bytes = self.frame.iter().chain(&self.stack).map(length).sum::<usize>();
        let held = self.hold();
        self.frame_held.insert(held).grow(bytes + newest_bytes)
    }

    #[inline]
    pub(super) async fn eval_all(
        &mut self,
        all: impl Iterator<Item = &'a Expr> + Send,
        out: &mut Vec<Value>,
    ) -> Result<()> {
        out.clear();
        for expr in all {
            out.push(match (self.goes_on_with(expr), &expr.op) {
                (true, Op::Slot(slot)) => self.frame[*slot].clone(),
                (true, _) => self.eval_now(expr)?,
                (false, _) => self.eval(expr).await?,
            });
        }
        Ok(())
    }

    #[inline]
    pub(super) async fn holds(&mut self, conditions: &'a [Expr]) -> Result<bool> {
        for condition in conditions {
            let truth = match self.goes_on_with(condition) {
                true => self.eval_now(condition)?,
                false => self.eval(condition).await?,
            };
            if !matches!(truth, Value::Bool(true)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A number of rows, as LIMIT and its like take.
    pub(super) fn count(&mut self, expr: &Expr) -> Result<usize> {
        match self.eval_now(expr)? {
            Value::Int64(count @ 0..) => Ok(count as usize),
            other => Err(Error::out_of_range(format!(
                "A count of rows, such as a LIMIT or an OFFSET, cannot be {other}"
            ))),
        }
    }

    /// The sum of some counts, or no bound at all if there are none.
    pub(super) fn most(&mut self, terms: &[Expr]) -> Result<usize> {
        let start = if terms.is_empty() { usize::MAX } else { 0 };
        terms.iter().try_fold(start, |sum, term| Ok(sum + self.count(term)?))
    }

    pub(super) fn eval_now(&mut self, expr: &Expr) -> Result<Value> {
        macro_rules! now {
            ($arg:expr) => {
                match &$arg.op {
                    Op::Slot(slot) => self.frame[*slot].clone(),
                    Op::Const(value) => value.clone(),
                    _ => self.eval_now($arg)?,
                }
            };
        }
        evaluate!(self, expr, now)
    }

    fn eval_waiting(&mut self, expr: &'a Expr) -> BoxFuture<'_, Result<Value>> {
        macro_rules! later {
            ($arg:expr) => {
                self.eval($arg).await?
            };
        }
        match &expr.op {
            Op::Subquery(subquery) => Box::pin(async move {
                let start = self.stack.len();
                match self.subquery(subquery).await {
                    Err(error) if subquery.safe && error.code == Code::OutOfRange => {
                        self.stack.truncate(start);
                        Ok(Value::Null)
                    }
                    result => result,
                }
            }),
            Op::System(table) => Box::pin(async move {
                Ok(Value::array(
                    self.host
                        .system_rows(*table)
                        .await?
                        .into_iter()
                        .map(|row| Value::Struct(row.into())),
                ))
            }),
            Op::Sequence { sequence, next } => Box::pin(self.sequence(sequence, *next)),
            _ => Box::pin(async move { evaluate!(self, expr, later) }),
        }
    }

    async fn sequence(&mut self, sequence: &Sequence, next: bool) -> Result<Value> {
        if !next {
            return Ok(self.host.last_counter(sequence).await?.into());
        }
        // Consecutive counters are spread evenly, so a range that is skipped this often is all.
        for _ in 0..1 << 20 {
            if let Some(value) = sequence.value(self.host.next_counter(sequence).await?) {
                return Ok(value.into());
            }
            self.step(1).await;
        }
        Err(Error::precondition("The sequence's skip range leaves it no values"))
    }

    async fn subquery(&mut self, subquery: &'a Subquery) -> Result<Value> {
        if let Some((value, _)) = self.results.get(&subquery.id) {
            return Ok(value.clone());
        }
        let mut input = Input::open(&subquery.plan, self);
        let (mut values, mut held) = (Vec::new(), self.hold());
        let most = match subquery.kind {
            SubqueryKind::Exists => 1,
            SubqueryKind::Scalar => 2,
            SubqueryKind::Array => usize::MAX,
        };
        while values.len() < most && input.next(self, most.min(BATCH_ROWS)).await? {
            let value = subquery.column.map_or(Value::Null, |slot| self.frame[slot].clone());
            held.grow(value.size())?;
            values.push(value);
        }
        let value = match subquery.kind {
            SubqueryKind::Exists => Value::Bool(!values.is_empty()),
            SubqueryKind::Array => Value::Array(values.into()),
            SubqueryKind::Scalar if values.len() < 2 => values.pop().unwrap_or_default(),
            SubqueryKind::Scalar => {
                return Err(Error::out_of_range("A scalar subquery produced more than one row"));
            }
        };
        if !subquery.constant {
            self.note_made(length(&value))?;
        } else {
            self.results.insert(subquery.id, (value.clone(), held));
        }
        Ok(value)
    }
}
