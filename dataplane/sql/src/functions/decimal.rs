//! NUMERIC arithmetic whose steps need more than 128 bits. Numbers are in billionths, and each
//! result is rounded once, halves away from zero.

use num_bigint::BigInt;
use num_traits::{Signed, ToPrimitive, Zero};
use toji_schema::Numeric;

/// The fractional bits of the fixed-point numbers within logarithms and exponentials.
const BITS: usize = 320;

pub fn divide(dividend: BigInt, divisor: &BigInt) -> Option<i128> {
    let half = (divisor.abs() >> 1) * dividend.signum();
    let rounded: BigInt = (dividend + half) / divisor;
    rounded.to_i128()
}

/// `a * b / divisor`.
pub fn ratio(a: i128, b: i128, divisor: i128) -> Option<i128> {
    let product = a.checked_mul(b);
    match product.and_then(|product| product.checked_add(divisor.abs() / 2 * product.signum())) {
        Some(dividend) => dividend.checked_div(divisor),
        None => divide(BigInt::from(a) * b, &divisor.into()),
    }
}

/// The NUMERIC nearest to a float.
pub fn from_float(value: f64) -> Option<Numeric> {
    // Enough digits are printed that a half is told from what is only near it.
    Numeric::parse(&format!("{value:.80}"))
}

pub fn sqrt(value: i128) -> Option<i128> {
    divide((BigInt::from(value) * Numeric::ONE * 4u8).sqrt(), &2.into())
}

fn one() -> BigInt {
    BigInt::from(1) << BITS
}

fn fixed(scaled: i128) -> BigInt {
    one() * scaled / Numeric::ONE
}

/// The sum of a series, given its first term and how to get from one to the next.
fn series(mut term: BigInt, mut step: impl FnMut(BigInt, u32) -> BigInt) -> BigInt {
    let (mut sum, mut count) = (BigInt::zero(), 0);
    while !term.is_zero() {
        sum += &term;
        count += 1;
        term = step(term, count);
    }
    sum
}

/// Of a positive number.
fn fixed_ln(scaled: i128) -> BigInt {
    // ln(x) = 2 atanh((x - 1) / (x + 1)), which converges quickly for x from 1 to 2.
    let near_one = |x: BigInt| {
        let z = ((&x - one()) << BITS) / (x + one());
        let square: BigInt = (&z * &z) >> BITS;
        series(z, |term, n| ((term * &square) >> BITS) * (2 * n - 1) / (2 * n + 1)) * 2
    };
    let x = fixed(scaled);
    let twos = x.bits() as i64 - 1 - BITS as i64;
    near_one(if twos < 0 { x << -twos } else { x >> twos }) + near_one(one() * 2) * twos
}

fn fixed_exp(x: BigInt) -> Option<i128> {
    if x.abs() > one() * 100 {
        return x.is_negative().then_some(0);
    }
    let magnitude = x.abs();
    let grown = series(one(), |term, n| ((term * &magnitude) >> BITS) / n);
    let result = if x.is_negative() { (one() << BITS) / grown } else { grown };
    // The nudge makes an exact half round up, though the series fell just short of it.
    divide(result * Numeric::ONE + (one() >> 150), &one())
}

pub fn exp(value: i128) -> Option<i128> {
    fixed_exp(fixed(value))
}

/// Of a positive number, to a base that is positive and not one, or else to the base e.
pub fn log(value: i128, base: Option<i128>) -> Option<i128> {
    divide(fixed_ln(value) * Numeric::ONE, &base.map_or_else(one, fixed_ln))
}

/// Of a positive base.
pub fn pow(base: i128, exponent: i128) -> Option<i128> {
    fixed_exp(fixed_ln(base) * exponent / Numeric::ONE)
}
