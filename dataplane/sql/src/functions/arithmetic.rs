//! The arithmetic and bitwise operators, and their variants that give NULL for an error.

use toji_schema::{Interval, Moment, Numeric, Result, Value};

use super::{
    Args, Function, Library,
    args::{fail, or_overflow},
    decimal,
};

type Body = fn(&Args<'_>) -> Result<Value>;

const INT: &str = "INT64, INT64 -> INT64";
const FLOAT: &str = "FLOAT64, FLOAT64 -> FLOAT64";
const NUMERIC: &str = "NUMERIC, NUMERIC -> NUMERIC";

const ADD: [(&str, Body); 3] = [
    (INT, |a| integer(a, a.int(0).checked_add(a.int(1)))),
    (FLOAT, |a| float(a, a.float(0) + a.float(1))),
    (NUMERIC, |a| scaled(a.numeric(0).scaled().checked_add(a.numeric(1).scaled()))),
];
const SUBTRACT: [(&str, Body); 3] = [
    (INT, |a| integer(a, a.int(0).checked_sub(a.int(1)))),
    (FLOAT, |a| float(a, a.float(0) - a.float(1))),
    (NUMERIC, |a| scaled(a.numeric(0).scaled().checked_sub(a.numeric(1).scaled()))),
];
const NEGATE: [(&str, Body); 3] = [
    ("INT64 -> INT64", |a| integer(a, a.int(0).checked_neg())),
    ("FLOAT64 -> FLOAT64; FLOAT32 -> FLOAT32", |a| Ok(a.same_float(-a.float(0)))),
    ("NUMERIC -> NUMERIC", |a| scaled(Some(-a.numeric(0).scaled()))),
];
const MULTIPLY: [(&str, Body); 3] = [
    (INT, |a| integer(a, a.int(0).checked_mul(a.int(1)))),
    (FLOAT, |a| float(a, a.float(0) * a.float(1))),
    (NUMERIC, |a| {
        scaled(decimal::ratio(a.numeric(0).scaled(), a.numeric(1).scaled(), Numeric::ONE))
    }),
];
const DIVIDE: [(&str, Body); 2] = [
    (FLOAT, |a| nonzero(a, a.float(1) != 0.0).and_then(|()| float(a, a.float(0) / a.float(1)))),
    (NUMERIC, |a| {
        nonzero(a, a.numeric(1).scaled() != 0)?;
        scaled(decimal::ratio(a.numeric(0).scaled(), Numeric::ONE, a.numeric(1).scaled()))
    }),
];

fn describe(a: &Args<'_>) -> String {
    match a.values {
        [x, y] if a.call.function.is_operator => format!("{x} {} {y}", a.call.function.name),
        values => format!("{}({})", a.call.function.name, toji_schema::list(values)),
    }
}

pub fn integer(a: &Args<'_>, result: Option<i64>) -> Result<Value> {
    result
        .map_or_else(|| fail(format!("int64 overflow: {}", describe(a))), |value| Ok(value.into()))
}

/// The result, unless finite arguments gave one that is not.
pub fn float(a: &Args<'_>, result: f64) -> Result<Value> {
    let is_finite = |value: &Value| match value {
        Value::Float64(value) => value.is_finite(),
        Value::Float32(value) => value.is_finite(),
        _ => true,
    };
    let result = a.same_float(result);
    if !is_finite(&result) && a.values.iter().all(is_finite) {
        return fail(format!("Floating point overflow or error: {}", describe(a)));
    }
    Ok(result)
}

pub fn scaled(result: Option<i128>) -> Result<Value> {
    or_overflow(result.and_then(Numeric::from_scaled), "numeric")
}

pub fn nonzero(a: &Args<'_>, is_nonzero: bool) -> Result<()> {
    if is_nonzero { Ok(()) } else { fail(format!("division by zero: {}", describe(a))) }
}

pub fn interval(months: i128, days: i128, nanos: i128) -> Result<Value> {
    or_overflow(Interval::new(months, days, nanos), "INTERVAL")
}

/// Divides each part, and carries what is left of it into the next.
pub fn divide_interval((months, days, nanos): (i128, i128, i128), by: i128) -> Result<Value> {
    let days = days + months % by * 30;
    interval(months / by, days / by, (nanos + days % by * Moment::DAY) / by)
}

fn times(value: Interval, by: i64) -> Result<Value> {
    let ((months, days, nanos), by) = (value.parts(), i128::from(by));
    interval(months * by, days * by, nanos.saturating_mul(by))
}

fn combine(a: &Args<'_>, sign: i128) -> Result<Value> {
    let (x, y) = (a.interval(0).parts(), a.interval(1).parts());
    interval(x.0 + sign * y.0, x.1 + sign * y.1, x.2 + sign * y.2)
}

fn shift(moment: Moment, by: Interval, sign: i128) -> Result<Value> {
    match by.parts() {
        (0, ..) => {
            or_overflow(Moment::from_nanos(moment.nanos() + sign * by.length_nanos()), "TIMESTAMP")
        }
        _ => fail("An INTERVAL with years or months cannot be added to a TIMESTAMP"),
    }
}

fn with_all<'a>(function: &'a mut Function, bodies: &[(&str, Body)]) -> &'a mut Function {
    bodies.iter().fold(function, |function, (signature, body)| function.strict(signature, *body))
}

pub fn declare(library: &mut Library) {
    library.section("Operators");
    let same = |a: &Args<'_>| Ok(a.values[0].clone());
    with_all(library.operator("+", "The sum."), &ADD)
        .strict("INTERVAL, INTERVAL -> INTERVAL", |a| combine(a, 1))
        .strict("TIMESTAMP, INTERVAL -> TIMESTAMP", |a| shift(a.moment(0), a.interval(1), 1))
        .strict("INTERVAL, TIMESTAMP -> TIMESTAMP", |a| shift(a.moment(1), a.interval(0), 1))
        .strict("INT64 -> INT64; FLOAT64 -> FLOAT64; FLOAT32 -> FLOAT32; NUMERIC -> NUMERIC", same);
    with_all(
        with_all(library.operator("-", "The difference, or the negation."), &SUBTRACT),
        &NEGATE,
    )
    .strict("INTERVAL -> INTERVAL", |a| times(a.interval(0), -1))
    .strict("INTERVAL, INTERVAL -> INTERVAL", |a| combine(a, -1))
    .strict("TIMESTAMP, INTERVAL -> TIMESTAMP", |a| shift(a.moment(0), a.interval(1), -1))
    .strict("TIMESTAMP, TIMESTAMP -> INTERVAL", |a| {
        interval(0, 0, a.moment(0).nanos() - a.moment(1).nanos())
    })
    .strict("DATE, DATE -> INTERVAL", |a| interval(0, (a.date(0).0 - a.date(1).0).into(), 0));
    with_all(library.operator("*", "The product."), &MULTIPLY)
        .strict("INTERVAL, INT64 -> INTERVAL", |a| times(a.interval(0), a.int(1)))
        .strict("INT64, INTERVAL -> INTERVAL", |a| times(a.interval(1), a.int(0)));
    with_all(library.operator("/", "The quotient."), &DIVIDE).strict(
        "INTERVAL, INT64 -> INTERVAL",
        |a| {
            nonzero(a, a.int(1) != 0)?;
            divide_interval(a.interval(0).parts(), a.int(1).into())
        },
    );
    declare_bitwise(library);

    library.section("Mathematical");
    for (name, summary, bodies) in [
        ("SAFE_ADD", "`+`, but NULL on overflow.", &ADD[..]),
        ("SAFE_SUBTRACT", "`-`, but NULL on overflow.", &SUBTRACT),
        ("SAFE_MULTIPLY", "`*`, but NULL on overflow.", &MULTIPLY),
        ("SAFE_DIVIDE", "`/`, but NULL on overflow or division by zero.", &DIVIDE),
        ("SAFE_NEGATE", "The negation, or NULL on overflow.", &NEGATE),
    ] {
        let function = library.function(name, summary);
        for &(signature, body) in bodies {
            function.strict(signature, move |a| Ok(body(a).unwrap_or_default()));
        }
    }
}

fn declare_bitwise(library: &mut Library) {
    for (name, summary, combine) in [
        ("&", "Bitwise AND.", (|x, y| x & y) as fn(i64, i64) -> i64),
        ("|", "Bitwise OR.", |x, y| x | y),
        ("^", "Bitwise XOR.", |x, y| x ^ y),
    ] {
        let operator = library.operator(name, summary);
        operator.strict(INT, move |a| Ok(combine(a.int(0), a.int(1)).into()));
        operator.strict("BYTES, BYTES -> BYTES", move |a| {
            if a.bytes(0).len() != a.bytes(1).len() {
                return fail(format!("Bitwise {name} needs BYTES of equal length"));
            }
            let pairs = a.bytes(0).iter().zip(a.bytes(1));
            Ok(pairs
                .map(|(x, y)| combine((*x).into(), (*y).into()) as u8)
                .collect::<Vec<_>>()
                .into())
        });
    }
    library
        .operator("~", "Bitwise NOT.")
        .strict("INT64 -> INT64", |a| Ok((!a.int(0)).into()))
        .strict("BYTES -> BYTES", |a| Ok(a.bytes(0).iter().map(|x| !x).collect::<Vec<_>>().into()));
    for (name, summary, sign) in
        [("<<", "Shifts bits left.", 1), (">>", "Shifts bits right, filling with zeros.", -1)]
    {
        library
            .operator(name, summary)
            .strict("INT64, INT64 -> INT64", move |a| {
                let shifted = shift_bits(&a.int(0).to_be_bytes(), a.int(1), sign)?;
                Ok(shifted.iter().fold(0, |all, byte| all << 8 | i64::from(*byte)).into())
            })
            .strict("BYTES, INT64 -> BYTES", move |a| {
                Ok(shift_bits(a.bytes(0), a.int(1), sign)?.into())
            });
    }
}

/// Shifts left if `sign` is positive.
fn shift_bits(bytes: &[u8], by: i64, sign: i64) -> Result<Vec<u8>> {
    if by < 0 {
        return fail("Bitwise shift by negative offset");
    }
    let (whole, part) = ((by * sign).div_euclid(8), (by * sign).rem_euclid(8));
    let byte =
        |at: i64| usize::try_from(at).ok().and_then(|at| bytes.get(at)).copied().unwrap_or(0);
    let shifted =
        |at| (u16::from_be_bytes([byte(at + whole), byte(at + whole + 1)]) << part >> 8) as u8;
    Ok((0..bytes.len() as i64).map(shifted).collect())
}
