//! Estimates of how many values are distinct, by HyperLogLog.
//!
//! A sketch is stored as a version, the kind of its values and its precision, and then either one
//! byte for every register or, if that is shorter, four bytes for each register that is set.

use std::{collections::BTreeMap, sync::Arc};

use toji_schema::{Result, Value};

use super::{
    Accumulator, AggregateBody, Body, Function, Library,
    args::{fail, fits},
};

const VERSION: u8 = 1;
const PRECISIONS: std::ops::RangeInclusive<u8> = 10..=24;
const DEFAULT_PRECISION: i64 = 15;

struct Sketch {
    kind: u8,
    /// How many of a hash's first bits choose its register.
    precision: u8,
    /// The highest rank seen in each: the position of the first one among a hash's other bits.
    registers: BTreeMap<u32, u8>,
}

impl Sketch {
    /// Of one value, with the precision that follows it if any does.
    fn of_value(args: &[Value]) -> Result<Self> {
        let precision = match args.get(1).unwrap_or(&DEFAULT_PRECISION.into()) {
            Value::Int64(precision) => u8::try_from(*precision).ok(),
            _ => None,
        };
        let Some(precision) = precision.filter(|precision| PRECISIONS.contains(precision)) else {
            return fail("The precision of a sketch must be from 10 to 24");
        };
        let (kind, hash) = match &args[0] {
            Value::String(text) => (b's', farmhash::fingerprint64(text.as_bytes())),
            Value::Bytes(bytes) => (b'b', farmhash::fingerprint64(bytes)),
            Value::Int64(number) => (b'i', farmhash::fingerprint64(&number.to_le_bytes())),
            Value::Float64(number) => {
                (b'f', farmhash::fingerprint64((number + 0.0).to_string().as_bytes()))
            }
            other => (b'n', farmhash::fingerprint64(other.to_string().as_bytes())),
        };
        let mut sketch = Self { kind, precision, registers: BTreeMap::new() };
        sketch.add(hash);
        Ok(sketch)
    }

    fn add(&mut self, hash: u64) {
        let rank = ((hash << self.precision).leading_zeros() as u8).min(64 - self.precision) + 1;
        let register = self.registers.entry((hash >> (64 - self.precision)) as u32).or_default();
        *register = rank.max(*register);
    }

    /// The result has the lower of the two precisions.
    fn merge(&mut self, mut other: Self) -> Result<()> {
        if self.kind != other.kind {
            return fail("Sketches of different types cannot be merged");
        }
        if other.precision < self.precision {
            std::mem::swap(self, &mut other);
        }
        // Each register stands for a hash that would have set it.
        for (register, rank) in other.registers {
            let first_one = (1u64 << 63).checked_shr(u32::from(other.precision + rank - 1));
            self.add(u64::from(register) << (64 - other.precision) | first_one.unwrap_or(0));
        }
        Ok(())
    }

    /// Ertl's estimator, which needs no table of corrections for small counts.
    fn estimate(&self) -> i64 {
        let count = f64::from(1u32 << self.precision);
        let mut empty = 1.0 - self.registers.len() as f64 / count;
        let mut sigma = empty;
        for power in 0..64 {
            empty *= empty;
            sigma += empty * 2f64.powi(power);
        }
        let set: f64 = self.registers.values().map(|rank| 0.5f64.powi((*rank).into())).sum();
        (count * count / (2.0 * std::f64::consts::LN_2) / (count * sigma + set)).round() as i64
    }

    fn encode(&self) -> Result<Value> {
        let (mut bytes, count) = (vec![VERSION, self.kind, self.precision], 1u32 << self.precision);
        if self.registers.len() * 4 < count as usize {
            let entries =
                self.registers.iter().map(|(register, rank)| register << 8 | u32::from(*rank));
            bytes.extend(entries.flat_map(u32::to_be_bytes));
        } else {
            bytes.extend((0..count).map(|register| self.registers.get(&register).unwrap_or(&0)));
        }
        fits(bytes.len()).map(|()| bytes.into())
    }

    fn decode(args: &[Value]) -> Result<Self> {
        let invalid = || fail("The bytes are not a sketch that HLL_COUNT made in Toji");
        let Value::Bytes(bytes) = &args[0] else { return invalid() };
        let [VERSION, kind, precision, ref body @ ..] = **bytes else { return invalid() };
        let registers: BTreeMap<u32, u8> = match body.as_chunks() {
            _ if !PRECISIONS.contains(&precision) => return invalid(),
            _ if body.len() == 1 << precision => {
                (0..).zip(body.iter().copied()).filter(|entry| entry.1 > 0).collect()
            }
            (entries, []) => {
                entries.iter().map(|entry| (u32::from_be_bytes(*entry) >> 8, entry[3])).collect()
            }
            _ => return invalid(),
        };
        let is_valid = |(register, rank): (&u32, &u8)| {
            register >> precision == 0 && (1..=65 - precision).contains(rank)
        };
        if registers.iter().all(is_valid) {
            Ok(Self { kind, precision, registers })
        } else {
            invalid()
        }
    }
}

type Read = fn(&[Value]) -> Result<Sketch>;
type Finish = fn(Option<Sketch>) -> Result<Value>;

/// Merges the sketches of a group's rows.
struct Merger {
    so_far: Result<Option<Sketch>>,
    read: Read,
    finish: Finish,
}

impl Accumulator for Merger {
    fn add(&mut self, args: &[Value]) {
        let Ok(so_far) = &mut self.so_far else { return };
        let merged = (self.read)(args).and_then(|next| match so_far {
            Some(sketch) => sketch.merge(next),
            None => {
                *so_far = Some(next);
                Ok(())
            }
        });
        if let Err(error) = merged {
            self.so_far = Err(error);
        }
    }

    fn bytes(&self) -> usize {
        self.so_far.iter().flatten().map(|sketch| sketch.registers.len() * 16).sum()
    }

    fn finish(self: Box<Self>) -> Result<Value> {
        (self.finish)(self.so_far?)
    }
}

impl Function {
    fn merging(&mut self, signatures: &str, read: Read, finish: Finish) {
        let start = Arc::new(move || Box::new(Merger { so_far: Ok(None), read, finish }) as _);
        self.add(
            signatures,
            Body::Aggregate(AggregateBody { start, collects: false, merges: false }),
        );
    }
}

pub fn declare(library: &mut Library) {
    library.section("Approximate counts");
    let count: Finish = |sketch| Ok(sketch.map_or(0, |sketch| sketch.estimate()).into());
    let bytes: Finish = |sketch| sketch.map_or(Ok(Value::Null), |sketch| sketch.encode());
    library
        .function("APPROX_COUNT_DISTINCT", "An aggregate: about how many values are distinct.")
        .merging("ORDERABLE -> INT64", Sketch::of_value, count);
    library
        .function(
            "HLL_COUNT.INIT",
            "An aggregate: a sketch of the values, in a format that is Toji's own.",
        )
        .merging(
            "INT64, [INT64] -> BYTES; NUMERIC, [INT64] -> BYTES; TEXT, [INT64] -> BYTES",
            Sketch::of_value,
            bytes,
        );
    library
        .function(
            "HLL_COUNT.MERGE_PARTIAL",
            "An aggregate: one sketch of all that the sketches have.",
        )
        .merging("BYTES -> BYTES", Sketch::decode, bytes);
    library
        .function(
            "HLL_COUNT.MERGE",
            "An aggregate: about how many distinct values the sketches have.",
        )
        .merging("BYTES -> INT64", Sketch::decode, count);
    library
        .function("HLL_COUNT.EXTRACT", "About how many distinct values a sketch has.")
        .lenient("BYTES -> INT64", move |a| {
            count((!a.is_null(0)).then(|| Sketch::decode(a.values)).transpose()?)
        });
}
