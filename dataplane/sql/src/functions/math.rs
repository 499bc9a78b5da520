use std::collections::BTreeMap;

use toji_schema::{Numeric, Result, Value};

use super::{
    Args, Library,
    args::fail,
    arithmetic::{float, integer, nonzero, scaled},
    decimal,
};

const FLOAT: &str = "FLOAT64 -> FLOAT64";
const ANY_FLOAT: &str = "FLOAT64 -> FLOAT64; FLOAT32 -> FLOAT32";
const TWO_FLOATS: &str = "FLOAT64, FLOAT64 -> FLOAT64";
const NUMERIC: &str = "NUMERIC -> NUMERIC";
const TWO_NUMERICS: &str = "NUMERIC, NUMERIC -> NUMERIC";
const ONE: i128 = Numeric::ONE;

fn raw(a: &Args<'_>, position: usize) -> i128 {
    a.numeric(position).scaled()
}

pub fn declare(library: &mut Library) {
    library.section("Mathematical");
    library
        .function("ABS", "The absolute value.")
        .strict("INT64 -> INT64", |a| integer(a, a.int(0).checked_abs()))
        .strict(ANY_FLOAT, |a| Ok(a.same_float(a.float(0).abs())))
        .strict(NUMERIC, |a| scaled(Some(raw(a, 0).abs())));
    library
        .function("SIGN", "-1, 0 or 1.")
        .strict("INT64 -> INT64", |a| Ok(a.int(0).signum().into()))
        .strict(ANY_FLOAT, |a| {
            Ok(a.same_float(if a.float(0) == 0.0 { 0.0 } else { a.float(0).signum() }))
        })
        .strict(NUMERIC, |a| scaled(Some(raw(a, 0).signum() * ONE)));
    library
        .function("IS_INF", "Whether it is infinite.")
        .strict("FLOAT64 -> BOOL", |a| Ok(a.float(0).is_infinite().into()));
    library
        .function("IS_NAN", "Whether it is NaN.")
        .strict("FLOAT64 -> BOOL", |a| Ok(a.float(0).is_nan().into()));
    library
        .function("IEEE_DIVIDE", "The quotient, which may be infinite or NaN.")
        .strict("FLOAT64, FLOAT64 -> FLOAT64; FLOAT32, FLOAT32 -> FLOAT32", |a| {
            Ok(a.same_float(a.float(0) / a.float(1)))
        });
    library
        .function("DIV", "The whole part of the quotient.")
        .strict("INT64, INT64 -> INT64", |a| {
            nonzero(a, a.int(1) != 0).and_then(|()| integer(a, a.int(0).checked_div(a.int(1))))
        })
        .strict(TWO_NUMERICS, |a| {
            nonzero(a, raw(a, 1) != 0)
                .and_then(|()| scaled((raw(a, 0) / raw(a, 1)).checked_mul(ONE)))
        });
    library
        .function("MOD", "The remainder, with the sign of the dividend.")
        .strict("INT64, INT64 -> INT64", |a| {
            nonzero(a, a.int(1) != 0).map(|()| a.int(0).wrapping_rem(a.int(1)).into())
        })
        .strict(TWO_NUMERICS, |a| {
            nonzero(a, raw(a, 1) != 0).and_then(|()| scaled(Some(raw(a, 0) % raw(a, 1))))
        });
    library
        .function("BIT_COUNT", "How many bits are set.")
        .strict("INT64 -> INT64", |a| Ok(i64::from(a.int(0).count_ones()).into()))
        .strict("BYTES -> INT64", |a| {
            Ok(a.bytes(0).iter().map(|byte| i64::from(byte.count_ones())).sum::<i64>().into())
        });
    library
        .function("BIT_REVERSE", "The bits in reverse order, but for the sign bit if so asked.")
        .strict("INT64, BOOL -> INT64", |a| {
            let (value, reversed) = (a.int(0), a.int(0).reverse_bits());
            Ok(if a.bool(1) { (reversed >> 1 & i64::MAX) | (value & i64::MIN) } else { reversed }
                .into())
        });
    declare_rounding(library);
    declare_powers(library);
    declare_trigonometry(library);
    declare_vectors(library);
}

fn declare_rounding(library: &mut Library) {
    // Each rounds a float to a whole number, and says what to add to a NUMERIC before truncating.
    type Rounding = (fn(f64) -> f64, fn(i128, i128) -> i128);
    let modes: [(_, _, bool, Rounding); 4] = [
        (
            "ROUND",
            "Rounds to so many decimal places, halves away from zero.",
            true,
            (f64::round, |value, unit| value.signum() * (unit / 2)),
        ),
        ("TRUNC", "Rounds toward zero, to so many decimal places.", true, (f64::trunc, |_, _| 0)),
        (
            "CEIL, CEILING",
            "Rounds up.",
            false,
            (f64::ceil, |value, unit| i128::from(value > 0) * (unit - 1)),
        ),
        (
            "FLOOR",
            "Rounds down.",
            false,
            (f64::floor, |value, unit| i128::from(value < 0) * (1 - unit)),
        ),
    ];
    for (name, summary, takes_places, (round, nudge)) in modes {
        let places = |a: &Args<'_>| if a.has(1) { a.int(1).clamp(-400, 400) as i32 } else { 0 };
        let more = if takes_places { ", [INT64]" } else { "" };
        library
            .function(name, summary)
            .strict(&format!("FLOAT64{more} -> FLOAT64; FLOAT32{more} -> FLOAT32"), move |a| {
                let (value, power) = (a.float(0), 10f64.powi(places(a).abs()));
                float(
                    a,
                    match places(a) {
                        _ if !value.is_finite() => value,
                        0.. if (value * power).abs() < 1e16 => round(value * power) / power,
                        0.. => value,
                        _ if power.is_infinite() => 0.0,
                        _ => round(value / power) * power,
                    },
                )
            })
            .strict(&format!("NUMERIC{more} -> NUMERIC"), move |a| {
                let Some(unit) = 10i128.checked_pow((9 - places(a)).max(0) as u32) else {
                    return scaled(Some(0));
                };
                scaled(
                    raw(a, 0).checked_add(nudge(raw(a, 0), unit)).map(|value| value / unit * unit),
                )
            });
    }
}

fn numeric_log(a: &Args<'_>, base: Option<i128>) -> Result<Value> {
    if raw(a, 0) <= 0 || base.is_some_and(|base| base <= 0 || base == ONE) {
        return fail("A logarithm needs a positive number, and a positive base that is not 1");
    }
    scaled(decimal::log(raw(a, 0), base))
}

fn float_log(a: &Args<'_>, log: fn(f64) -> f64) -> Result<Value> {
    float(a, log(a.float(0)))
}

fn numeric_pow(a: &Args<'_>) -> Result<Value> {
    match (raw(a, 0), raw(a, 1)) {
        (_, 0) => scaled(Some(ONE)),
        (0, exponent) => nonzero(a, exponent > 0).and_then(|()| scaled(Some(0))),
        (..0, exponent) if exponent % ONE != 0 => {
            fail("A negative NUMERIC has no fractional power")
        }
        (base, exponent) => {
            let sign = if base < 0 && exponent / ONE % 2 != 0 { -1 } else { 1 };
            scaled(decimal::pow(base.abs(), exponent).map(|result| result * sign))
        }
    }
}

fn declare_powers(library: &mut Library) {
    library
        .function("SQRT", "The square root.")
        .strict(FLOAT, |a| match a.float(0) {
            negative if negative < 0.0 => fail("Argument to SQRT cannot be negative"),
            value => Ok(value.sqrt().into()),
        })
        .strict(NUMERIC, |a| match raw(a, 0) {
            ..0 => fail("Argument to SQRT cannot be negative"),
            value => scaled(decimal::sqrt(value)),
        });
    library
        .function("POW, POWER", "The first argument to the power of the second.")
        .strict(TWO_FLOATS, |a| float(a, a.float(0).powf(a.float(1))))
        .strict(TWO_NUMERICS, numeric_pow);
    library
        .function("EXP", "e to this power.")
        .strict(FLOAT, |a| float(a, a.float(0).exp()))
        .strict(NUMERIC, |a| scaled(decimal::exp(raw(a, 0))));
    library
        .function("LN", "The natural logarithm.")
        .strict(FLOAT, |a| float_log(a, f64::ln))
        .strict(NUMERIC, |a| numeric_log(a, None));
    library
        .function("LOG", "The logarithm to a base, which is e unless given.")
        .strict(FLOAT, |a| float_log(a, f64::ln))
        .strict(TWO_FLOATS, |a| {
            let is_defined = a.float(1) > 0.0 && a.float(1).is_finite();
            float(a, if is_defined { a.float(0).ln() / a.float(1).ln() } else { f64::NAN })
        })
        .strict("NUMERIC, [NUMERIC] -> NUMERIC", |a| numeric_log(a, a.has(1).then(|| raw(a, 1))));
    library
        .function("LOG10", "The logarithm to base 10.")
        .strict(FLOAT, |a| float_log(a, f64::log10))
        .strict(NUMERIC, |a| numeric_log(a, Some(10 * ONE)));
}

fn declare_trigonometry(library: &mut Library) {
    // The standard library's ASINH and ACOSH overflow on large arguments.
    fn asinh(x: f64) -> f64 {
        if x.abs() > 1e150 {
            (x.abs().ln() + std::f64::consts::LN_2).copysign(x)
        } else {
            x.asinh()
        }
    }
    for (name, summary, function) in
        [
            ("SIN", "The sine.", f64::sin as fn(f64) -> f64),
            ("COS", "The cosine.", f64::cos),
            ("TAN", "The tangent.", f64::tan),
            ("ASIN", "The inverse sine.", f64::asin),
            ("ACOS", "The inverse cosine.", f64::acos),
            ("ATAN", "The inverse tangent.", f64::atan),
            ("SINH", "The hyperbolic sine.", f64::sinh),
            ("COSH", "The hyperbolic cosine.", f64::cosh),
            ("TANH", "The hyperbolic tangent.", f64::tanh),
            ("ASINH", "The inverse hyperbolic sine.", asinh),
            ("ACOSH", "The inverse hyperbolic cosine.", |x| {
                if x > 1e150 { asinh(x) } else { x.acosh() }
            }),
            ("ATANH", "The inverse hyperbolic tangent.", f64::atanh),
        ]
    {
        library.function(name, summary).strict(FLOAT, move |a| float(a, function(a.float(0))));
    }
    library
        .function("ATAN2", "The angle of the point whose y is the first argument and x the second.")
        .strict(TWO_FLOATS, |a| Ok(a.float(0).atan2(a.float(1)).into()));
}

/// The pairs of magnitudes of two vectors. A sparse vector is structs of a dimension and a magnitude.
fn magnitudes(a: &Args<'_>) -> Result<Vec<[f64; 2]>> {
    let mut pairs = BTreeMap::<Value, [Option<f64>; 2]>::new();
    let is_sparse = a.ty(0).element().is_some_and(|element| element.fields().is_some());
    if !is_sparse && a.array(0).len() != a.array(1).len() {
        return fail(format!(
            "Array length mismatch: {} and {}",
            a.array(0).len(),
            a.array(1).len()
        ));
    }
    let magnitude = |value: &Value| match value {
        Value::Float64(value) => Ok(*value),
        Value::Float32(value) => Ok(f64::from(*value)),
        Value::Int64(value) => Ok(*value as f64),
        _ => fail("A vector cannot have a NULL element"),
    };
    if !is_sparse {
        let pairs = a.array(0).iter().zip(a.array(1));
        return pairs.map(|(x, y)| Ok([magnitude(x)?, magnitude(y)?])).collect();
    }
    for (side, element) in (0..2).flat_map(|side| a.array(side).iter().map(move |e| (side, e))) {
        let Value::Struct(fields) = element else {
            return fail("A vector cannot have a NULL element");
        };
        let known = &mut pairs.entry(fields[0].clone()).or_default()[side];
        if fields[0].is_null() || known.replace(magnitude(&fields[1])?).is_some() {
            return fail("The dimensions of a vector must be distinct, and not NULL");
        }
    }
    Ok(pairs.into_values().map(|pair| pair.map(Option::unwrap_or_default)).collect())
}

fn declare_vectors(library: &mut Library) {
    let of = |elements: &[&str]| {
        let signature = |element| format!("ARRAY<{element}>, ARRAY<{element}> -> FLOAT64");
        elements.iter().map(signature).collect::<Vec<_>>().join("; ")
    };
    let distances = of(&["FLOAT64", "FLOAT32", "STRUCT<INT64 FLOAT64>", "STRUCT<STRING FLOAT64>"]);
    let sum = |pairs: &[[f64; 2]], term: fn(f64, f64) -> f64| {
        let sum = pairs.iter().fold(0.0, |sum, [x, y]| sum + term(*x, *y));
        let overflowed = !sum.is_finite() && pairs.as_flattened().iter().all(|x| x.is_finite());
        if overflowed { fail("double overflow") } else { Ok(sum) }
    };
    library
        .function("DOT_PRODUCT", "The dot product of two vectors.")
        .strict(&of(&["FLOAT64", "FLOAT32", "INT64"]), move |a| {
            Ok(sum(&magnitudes(a)?, |x, y| x * y)?.into())
        });
    library
        .function("EUCLIDEAN_DISTANCE", "The distance between two vectors.")
        .strict(&distances, move |a| {
            Ok(sum(&magnitudes(a)?, |x, y| (x - y) * (x - y))?.sqrt().into())
        });
    library.function("COSINE_DISTANCE", "One less the cosine between two vectors.").strict(
        &distances,
        move |a| {
            let pairs = magnitudes(a)?;
            let lengths = sum(&pairs, |x, _| x * x)?.sqrt() * sum(&pairs, |_, y| y * y)?.sqrt();
            if lengths == 0.0 {
                return fail("Cannot compute cosine distance against zero vector");
            }
            Ok((1.0 - sum(&pairs, |x, y| x * y)? / lengths).into())
        },
    );
}
