//! The states of counts and sums, which can be worked out in parts and then added together.

use num_bigint::BigInt;
use num_traits::ToPrimitive;
use toji_schema::{Result, Value};

use super::args::or_overflow;

pub trait Total: Default + Send + 'static {
    fn save(&self) -> Value;

    /// Adds what another part saved.
    fn merge(&mut self, saved: &Value);
}

impl Total for i64 {
    fn save(&self) -> Value {
        (*self).into()
    }

    fn merge(&mut self, saved: &Value) {
        *self += whole(saved) as i64;
    }
}

/// An exact sum of INT64 or NUMERIC values.
#[derive(Default)]
pub struct ExactSum {
    count: i64,
    small: i128,
    carried: BigInt,
}

pub fn whole(value: &Value) -> i128 {
    match value {
        Value::Int64(value) => (*value).into(),
        Value::Numeric(value) => value.scaled(),
        _ => unreachable!("analysis checked the type"),
    }
}

impl ExactSum {
    pub fn add(&mut self, args: &[Value]) {
        self.count += 1;
        self.increase(whole(&args[0]));
    }

    fn increase(&mut self, by: i128) {
        match self.small.checked_add(by) {
            Some(sum) => self.small = sum,
            None => self.carried += by,
        }
    }

    pub fn finish(self, with: impl Fn(BigInt, i64) -> Result<Value>) -> Result<Value> {
        if self.count == 0 { Ok(Value::Null) } else { with(self.carried + self.small, self.count) }
    }
}

/// The exponent of the least float.
const LEAST: i32 = -1074;

/// An exact sum of floats. It does not depend on their order, nor so on where pages end.
#[derive(Default)]
pub struct FloatSum {
    pub count: i64,
    /// The sum of the values that are infinite or NaN.
    special: f64,
    /// That of the others is `small` shifted left by `shift`, plus `carried`, in units of the
    /// least float. Values of like size all go into `small`.
    small: i128,
    shift: u32,
    carried: BigInt,
}

pub fn float(value: &Value) -> f64 {
    match value {
        Value::Float64(value) => *value,
        _ => unreachable!("analysis checked the type"),
    }
}

impl FloatSum {
    pub fn add(&mut self, args: &[Value]) {
        let value = float(&args[0]);
        self.count += 1;
        if !value.is_finite() || value == 0.0 {
            return self.special += value;
        }
        let (exponent, fraction) =
            ((value.to_bits() >> 52) as u32 & 0x7ff, value.to_bits() % (1 << 52));
        let digits = i128::from(fraction | u64::from(exponent > 0) << 52) * value.signum() as i128;
        let shift = exponent.saturating_sub(1);
        let above = shift.checked_sub(self.shift).filter(|above| *above <= 64);
        match above.and_then(|above| self.small.checked_add(digits << above)) {
            Some(sum) => self.small = sum,
            None => {
                self.carried = self.exact();
                self.shift = shift.saturating_sub(32);
                self.small = digits << (shift - self.shift);
            }
        }
    }

    fn exact(&self) -> BigInt {
        (BigInt::from(self.small) << self.shift) + &self.carried
    }

    pub fn divided_by(&self, divisor: i64) -> Result<Value> {
        if self.count == 0 || self.special != 0.0 {
            return Ok((self.count > 0).then_some(self.special).into());
        }
        let quotient = (self.exact() << 128u32) / divisor;
        let dropped = quotient.bits().saturating_sub(120);
        let exponent = dropped as i32 + LEAST - 128;
        // In two halves, since the power alone may be out of range.
        let scale =
            |leading: f64| leading * 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2);
        or_overflow((quotient >> dropped).to_f64().map(scale).filter(|x| x.is_finite()), "double")
    }
}

impl Total for ExactSum {
    fn save(&self) -> Value {
        let sum = (&self.carried + self.small).to_signed_bytes_le();
        Value::Struct([self.count.into(), sum.into()].into())
    }

    fn merge(&mut self, saved: &Value) {
        if let Value::Struct(saved) = saved
            && let [Value::Int64(count), Value::Bytes(sum)] = &**saved
        {
            self.count += count;
            self.carried += BigInt::from_signed_bytes_le(sum);
        }
    }
}

impl Total for FloatSum {
    fn save(&self) -> Value {
        let exact = self.exact();
        let zeros = exact.trailing_zeros().unwrap_or(0);
        let digits = (exact >> zeros).to_signed_bytes_le();
        Value::Struct(
            [self.count.into(), self.special.into(), digits.into(), (zeros as i64).into()].into(),
        )
    }

    fn merge(&mut self, saved: &Value) {
        if let Value::Struct(saved) = saved
            && let [Value::Int64(count), special, Value::Bytes(digits), Value::Int64(zeros)] =
                &**saved
        {
            self.count += count;
            self.special += float(special);
            self.carried += BigInt::from_signed_bytes_le(digits) << zeros;
        }
    }
}
