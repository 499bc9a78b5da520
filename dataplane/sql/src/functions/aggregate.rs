use std::{cmp::Ordering, fmt, sync::Arc};

use num_bigint::BigInt;
use num_traits::ToPrimitive;
use toji_schema::{Numeric, Result, Value};

use super::{
    Body, Function, Library,
    args::{fail, fits, or_overflow, utf8},
    arithmetic::{divide_interval, scaled},
    comparison::extreme,
    decimal,
    totals::{ExactSum, FloatSum, Total, float, whole},
};

/// An aggregate's state in one group. Errors wait for the end, where a sum may be back in range.
pub trait Accumulator: Send {
    fn add(&mut self, args: &[Value]);

    /// The memory of a state that grows, though it keeps no argument.
    fn bytes(&self) -> usize {
        0
    }

    /// Its state, as a part of a group. Only one whose body `merges` is asked.
    fn save(&self) -> Value {
        unreachable!("the planner checks that it merges")
    }

    /// Takes in what a later part of the group saved.
    fn merge(&mut self, _saved: &Value) {
        unreachable!("the planner checks that it merges")
    }

    fn finish(self: Box<Self>) -> Result<Value>;
}

#[derive(Clone)]
pub struct AggregateBody {
    pub start: Arc<dyn Fn() -> Box<dyn Accumulator> + Send + Sync>,
    /// It keeps its arguments, so their order matters and they take memory.
    pub collects: bool,
    /// It can be run over parts of a group.
    pub merges: bool,
}

impl fmt::Debug for AggregateBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("AggregateBody")
    }
}

struct Fold<S, A, F>(S, A, F);

impl<S: Send, A, F> Accumulator for Fold<S, A, F>
where
    A: Fn(&mut S, &[Value]) + Send,
    F: Fn(S) -> Result<Value> + Send,
{
    fn add(&mut self, args: &[Value]) {
        self.1(&mut self.0, args);
    }

    fn finish(self: Box<Self>) -> Result<Value> {
        self.2(self.0)
    }
}

struct Totalled<S, A, F>(Fold<S, A, F>);

impl<S: Total, A, F> Accumulator for Totalled<S, A, F>
where
    A: Fn(&mut S, &[Value]) + Send,
    F: Fn(S) -> Result<Value> + Send,
{
    fn add(&mut self, args: &[Value]) {
        self.0.add(args);
    }

    fn save(&self) -> Value {
        self.0.0.save()
    }

    fn merge(&mut self, saved: &Value) {
        self.0.0.merge(saved);
    }

    fn finish(self: Box<Self>) -> Result<Value> {
        self.0.2(self.0.0)
    }
}

/// One value so far, and how to combine it with another.
struct Reduced<C>(Value, C);

impl<C: Fn(&Value, &Value) -> Value + Send> Accumulator for Reduced<C> {
    fn add(&mut self, args: &[Value]) {
        self.merge(&args[0]);
    }

    fn bytes(&self) -> usize {
        self.0.size()
    }

    fn save(&self) -> Value {
        self.0.clone()
    }

    fn merge(&mut self, saved: &Value) {
        if !saved.is_null() {
            self.0 = if self.0.is_null() { saved.clone() } else { self.1(&self.0, saved) };
        }
    }

    fn finish(self: Box<Self>) -> Result<Value> {
        Ok(self.0)
    }
}

impl Function {
    /// Adds signatures of an aggregate. Rows whose first argument is NULL are left out, unless
    /// the call respects NULLs.
    fn fold<S: Default + Send + 'static>(
        &mut self,
        signatures: &str,
        add: impl Fn(&mut S, &[Value]) + Copy + Send + Sync + 'static,
        finish: impl Fn(S) -> Result<Value> + Copy + Send + Sync + 'static,
    ) -> &mut Self {
        let start = Arc::new(move || Box::new(Fold(S::default(), add, finish)) as _);
        self.add(
            signatures,
            Body::Aggregate(AggregateBody { start, collects: false, merges: false }),
        )
    }

    /// Like [`Self::fold`], for an aggregate that can be run over parts of a group.
    fn total<S: Total>(
        &mut self,
        signatures: &str,
        add: impl Fn(&mut S, &[Value]) + Copy + Send + Sync + 'static,
        finish: impl Fn(S) -> Result<Value> + Copy + Send + Sync + 'static,
    ) -> &mut Self {
        let start = Arc::new(move || Box::new(Totalled(Fold(S::default(), add, finish))) as _);
        self.add(
            signatures,
            Body::Aggregate(AggregateBody { start, collects: false, merges: true }),
        )
    }

    /// Notes that its signatures so far keep their arguments.
    fn collects(&mut self) {
        for signature in &mut self.signatures {
            if let Body::Aggregate(body) = &mut signature.body {
                body.collects = true;
            }
        }
    }

    /// Adds an aggregate that combines its values two at a time.
    fn reduce(
        &mut self,
        signatures: &str,
        combine: impl Fn(&Value, &Value) -> Value + Copy + Send + Sync + 'static,
    ) {
        let start = Arc::new(move || Box::new(Reduced(Value::Null, combine)) as _);
        self.add(
            signatures,
            Body::Aggregate(AggregateBody { start, collects: false, merges: true }),
        );
    }
}

const SHRINK: f64 = f64::from_bits((1023 - 600) << 52);

/// Welford's running mean and sum of squared differences: plain, scaled down and scaled up.
#[derive(Default)]
struct Spread {
    count: f64,
    moments: [(f64, f64); 3],
}

impl Spread {
    const SCALES: [f64; 3] = [1.0, SHRINK, 1.0 / SHRINK];

    fn add(&mut self, args: &[Value]) {
        self.count += 1.0;
        for ((mean, squares), scale) in self.moments.iter_mut().zip(Self::SCALES) {
            let value = float(&args[0]) * scale;
            let difference = value - *mean;
            *mean += difference / self.count;
            *squares += difference * (value - *mean);
        }
    }

    fn finish(self, root: bool) -> Result<Value> {
        let variances = self.moments.map(|(_, squares)| squares / (self.count - 1.0));
        let best = match variances {
            [plain, ..] if !plain.is_finite() => 1,
            [plain, _, grown] if plain < 1e-290 && grown.is_finite() => 2,
            _ => 0,
        };
        let (variance, scale) = (variances[best], Self::SCALES[best]);
        let result = if root { variance.sqrt() / scale } else { variance / scale / scale };
        Ok((self.count > 1.0).then_some(result).into())
    }
}

fn add_interval(sum: &mut (i128, (i128, i128, i128)), args: &[Value]) {
    if let Value::Interval(interval) = &args[0] {
        let ((months, days, nanos), (count, total)) = (interval.parts(), *sum);
        *sum = (count + 1, (total.0 + months, total.1 + days, total.2 + nanos));
    }
}

pub fn declare(library: &mut Library) {
    library.section("Aggregate");
    let count = |count: i64| Ok(count.into());
    library
        .function("COUNT", "How many values are not NULL; or with `*`, how many rows there are.")
        .total("ANY -> INT64", |count, _| *count += 1, count);
    library.function("COUNTIF", "How many values are TRUE.").total(
        "BOOL -> INT64",
        |count, args| *count += i64::from(args[0] == true.into()),
        count,
    );
    library.function("ANY_VALUE", "One of the values.").reduce("T -> T", |first, _| first.clone());
    for (name, summary, want) in [
        ("MAX", "The greatest value.", Ordering::Greater),
        ("MIN", "The least value.", Ordering::Less),
    ] {
        let combine = move |a: &Value, b: &Value| extreme(a, b, want).clone();
        library.function(name, summary).reduce("ORDERABLE -> ORDERABLE", combine);
    }
    library
        .function("LOGICAL_AND", "Whether all are TRUE.")
        .reduce("BOOL -> BOOL", |a, b| a.min(b).clone());
    library
        .function("LOGICAL_OR", "Whether any is TRUE.")
        .reduce("BOOL -> BOOL", |a, b| a.max(b).clone());
    for (name, summary, combine) in [
        (
            "BIT_AND",
            "The bits that are set in all the values.",
            (|a, b| a & b) as fn(i128, i128) -> i128,
        ),
        ("BIT_OR", "The bits that are set in any value.", |a, b| a | b),
        ("BIT_XOR", "The bits that are set in an odd number of values.", |a, b| a ^ b),
    ] {
        let combine = move |a: &Value, b: &Value| Value::Int64(combine(whole(a), whole(b)) as i64);
        library.function(name, summary).reduce("INT64 -> INT64", combine);
    }
    declare_arithmetic(library);
    declare_collectors(library);
}

fn declare_arithmetic(library: &mut Library) {
    let intervals =
        |count, total, by| if count == 0 { Ok(Value::Null) } else { divide_interval(total, by) };
    library
        .function("SUM", "The sum.")
        .total("INT64 -> INT64", ExactSum::add, |all| {
            all.finish(|sum, _| or_overflow(sum.to_i64(), "int64"))
        })
        .total("FLOAT64 -> FLOAT64", FloatSum::add, |all| all.divided_by(1))
        .total("NUMERIC -> NUMERIC", ExactSum::add, |all| {
            all.finish(|sum, _| scaled(sum.to_i128()))
        })
        .fold("INTERVAL -> INTERVAL", add_interval, move |(count, total)| {
            intervals(count, total, 1)
        });
    library
        .function("AVG", "The mean.")
        .total("INT64 -> FLOAT64", ExactSum::add, |all| {
            all.finish(|sum, count| Ok(sum.to_f64().map(|sum| sum / count as f64).into()))
        })
        .total("FLOAT64 -> FLOAT64", FloatSum::add, |all| all.divided_by(all.count))
        .total("NUMERIC -> NUMERIC", ExactSum::add, |all| {
            all.finish(|sum, count| scaled(decimal::divide(sum, &count.into())))
        })
        .fold("INTERVAL -> INTERVAL", add_interval, move |(count, total)| {
            intervals(count, total, count)
        });
    for (name, summary, root) in [
        ("STDDEV_SAMP, STDDEV", "The standard deviation of a sample.", true),
        ("VAR_SAMP, VARIANCE", "The variance of a sample.", false),
    ] {
        let add_exactly = |(all, squares): &mut (ExactSum, BigInt), args: &[Value]| {
            all.add(args);
            *squares += BigInt::from(whole(&args[0])).pow(2);
        };
        library
            .function(name, summary)
            .fold("FLOAT64 -> FLOAT64", Spread::add, move |spread| spread.finish(root))
            .fold("NUMERIC -> FLOAT64", add_exactly, move |(all, squares)| {
                all.finish(|sum, count| {
                    let spread = (&squares * count - sum.pow(2)).to_f64().filter(|_| count > 1);
                    let divisor = count as f64 * (count - 1) as f64 * (Numeric::ONE as f64).powi(2);
                    let variance = spread.map(|spread| spread / divisor);
                    Ok(if root { variance.map(f64::sqrt) } else { variance }.into())
                })
            });
    }
}

fn declare_collectors(library: &mut Library) {
    let array = |all: Option<Vec<Value>>| Ok(all.map(Value::array).into());
    library
        .function("ARRAY_AGG", "The values, as an array.")
        .fold(
            "T -> ARRAY<T>",
            |all: &mut Option<Vec<_>>, args| all.get_or_insert_default().push(args[0].clone()),
            array,
        )
        .collects();
    let concatenate = |all: &mut Option<Vec<Value>>, args: &[Value]| {
        if let Value::Array(elements) = &args[0] {
            all.get_or_insert_default().extend_from_slice(elements);
        }
    };
    library
        .function("ARRAY_CONCAT_AGG", "The elements of all the arrays.")
        .fold("ARRAY<T> -> ARRAY<T>", concatenate, array)
        .collects();
    library
        .function("STRING_AGG", "The values, with a delimiter or else a comma between them.")
        .fold("STRING, [STRING] -> STRING", Joined::add, |all| {
            all.finish(|text| utf8(text).map(Into::into))
        })
        .fold("BYTES, [BYTES] -> BYTES", Joined::add, |all| all.finish(|bytes| Ok(bytes.into())))
        .collects();
}

#[derive(Default)]
struct Joined {
    bytes: Option<Vec<u8>>,
    null_delimiter: bool,
}

impl Joined {
    fn add(&mut self, args: &[Value]) {
        self.null_delimiter |= args.iter().any(Value::is_null);
        let comma = Value::from(",");
        let delimiter = self.bytes.is_some().then(|| args.get(1).unwrap_or(&comma));
        for part in delimiter.into_iter().chain(&args[..1]) {
            self.bytes.get_or_insert_default().extend(match part {
                Value::String(text) => text.as_bytes(),
                Value::Bytes(bytes) => bytes,
                _ => &[],
            });
        }
    }

    fn finish(self, value: fn(&[u8]) -> Result<Value>) -> Result<Value> {
        match self.bytes {
            _ if self.null_delimiter => fail("Illegal NULL separator in STRING_AGG"),
            Some(bytes) => fits(bytes.len()).and_then(|()| value(&bytes)),
            None => Ok(Value::Null),
        }
    }
}
