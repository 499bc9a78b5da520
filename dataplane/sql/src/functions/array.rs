use std::{cmp::Ordering, collections::HashSet};

use toji_schema::{Numeric, Result, Value};

use super::{
    Args, Library,
    args::{array_of, fail},
    comparison::{equal, extreme},
    json,
    string::join_with,
};

/// Spanner's limit on GENERATE_ARRAY and GENERATE_DATE_ARRAY.
const MAX_GENERATED: usize = 16_000;

pub fn concatenate(a: &Args<'_>) -> Result<Value> {
    array_of((0..a.values.len()).flat_map(|position| a.array(position)).cloned())
}

/// The values that `nth` gives, from its zeroth, until one is past the end.
pub fn generate(step: Ordering, end: &Value, nth: impl Fn(i64) -> Option<Value>) -> Result<Value> {
    if step.is_eq() {
        return fail("Sequence step cannot be 0.");
    }
    let values =
        (0..=MAX_GENERATED as i64).map_while(nth).take_while(|value| value.cmp(end) != step);
    match values.collect::<Vec<_>>() {
        all if all.len() <= MAX_GENERATED => array_of(all),
        _ => fail(format!("Cannot generate arrays with more than {MAX_GENERATED} elements")),
    }
}

fn element(a: &Args<'_>, first: i64, safe: bool) -> Result<Value> {
    let position = a.int(1).checked_sub(first).and_then(|position| usize::try_from(position).ok());
    match position.and_then(|position| a.array(0).get(position)) {
        None if !safe => fail(format!("Array index {} is out of bounds", a.int(1))),
        found => Ok(found.cloned().into()),
    }
}

pub fn declare(library: &mut Library) {
    library.section("Operators");
    library
        .operator("[]", "An element, from 0, or a member of a JSON object.")
        .strict("ARRAY<T>, INT64 -> T", |a| element(a, 0, false))
        .strict("JSON, INT64 -> JSON; JSON, STRING -> JSON", json::subscript);
    for (name, summary, first, safe) in [
        ("[OFFSET]", "An element, from 0.", 0, false),
        ("[ORDINAL]", "An element, from 1.", 1, false),
        ("[SAFE_OFFSET]", "An element, from 0, or NULL.", 0, true),
        ("[SAFE_ORDINAL]", "An element, from 1, or NULL.", 1, true),
    ] {
        library
            .operator(name, summary)
            .strict("ARRAY<T>, INT64 -> T", move |a| element(a, first, safe));
    }

    library.section("Array");
    library
        .function("ARRAY_LENGTH", "How many elements it has.")
        .strict("ARRAY<T> -> INT64", |a| Ok((a.array(0).len() as i64).into()));
    library
        .function("ARRAY_CONCAT", "The elements of all the arrays.")
        .strict("ARRAY<T>... -> ARRAY<T>", concatenate);
    library
        .function("ARRAY_REVERSE", "The elements in reverse order.")
        .strict("ARRAY<T> -> ARRAY<T>", |a| Ok(Value::array(a.array(0).iter().rev().cloned())));
    for (name, summary, pick) in [
        ("ARRAY_FIRST", "The first element.", <[Value]>::first as fn(&[Value]) -> Option<&Value>),
        ("ARRAY_LAST", "The last element.", <[Value]>::last),
    ] {
        library.function(name, summary).strict("ARRAY<T> -> T", move |a| {
            pick(a.array(0))
                .cloned()
                .map_or_else(|| fail(format!("{name} was given an empty array")), Ok)
        });
    }
    for (name, summary, want) in [
        ("ARRAY_MAX", "The greatest element.", Ordering::Greater),
        ("ARRAY_MIN", "The least element.", Ordering::Less),
    ] {
        library.function(name, summary).strict("ARRAY<ORDERABLE> -> ORDERABLE", move |a| {
            let known = a.array(0).iter().filter(|element| !element.is_null());
            Ok(known.reduce(|x, y| extreme(x, y, want)).cloned().into())
        });
    }
    library
        .function("ARRAY_SLICE", "The elements from one offset to another; -1 is the last.")
        .strict("ARRAY<T>, INT64, INT64 -> ARRAY<T>", |a| {
            let length = a.array(0).len() as i64;
            let [first, last] =
                [a.int(1), a.int(2)].map(|at| if at < 0 { at + length } else { at });
            let slice =
                (first.max(0)..=last.min(length - 1)).map(|at| a.array(0)[at as usize].clone());
            Ok(Value::array(slice))
        });
    library
        .function("ARRAY_IS_DISTINCT", "Whether no element is there twice.")
        .strict("ARRAY<ORDERABLE> -> BOOL", |a| {
            Ok((a.array(0).iter().collect::<HashSet<_>>().len() == a.array(0).len()).into())
        });
    library
        .function(
            "ARRAY_TO_STRING",
            "The elements with a delimiter between. NULL ones become the third argument.",
        )
        .strict("ARRAY<TEXT>, TEXT, [TEXT] -> TEXT", |a| {
            let parts = a.array(0).iter().filter_map(|element| match element {
                Value::String(text) => Some(text.as_bytes()),
                Value::Bytes(bytes) => Some(&**bytes),
                _ => a.has(2).then(|| a.bytes(2)),
            });
            join_with(a, parts, a.bytes(1))
        });
    declare_searches(library);
    declare_generators(library);
}

fn declare_searches(library: &mut Library) {
    library
        .function(
            "ARRAY_TRANSFORM",
            "What a lambda of an element, and perhaps its offset, gives for each.",
        )
        .strict("ARRAY<ANY>, LAMBDA<T> -> ARRAY<T>", |a| Ok(a.values[1].clone()));
    library.function("ARRAY_FILTER", "The elements for which such a lambda is TRUE.").strict(
        "ARRAY<T>, LAMBDA<BOOL> -> ARRAY<T>",
        |a| {
            let kept = a.array(0).iter().zip(a.array(1)).filter(|(_, keep)| **keep == true.into());
            Ok(Value::array(kept.map(|(element, _)| element.clone())))
        },
    );
    library
        .function("ARRAY_INCLUDES", "Whether an element equals a value, or makes a lambda TRUE.")
        .strict("ARRAY<EQUATABLE>, EQUATABLE -> BOOL", |a| {
            Ok(a.array(0).iter().any(|element| equal(element, &a.values[1]) == Some(true)).into())
        })
        .strict("ARRAY<ANY>, LAMBDA<BOOL> -> BOOL", |a| {
            Ok(a.array(1).contains(&true.into()).into())
        });
    for (name, summary, all) in [
        ("ARRAY_INCLUDES_ALL", "Whether it has every element of the second.", true),
        ("ARRAY_INCLUDES_ANY", "Whether it has any element of the second.", false),
    ] {
        library.function(name, summary).strict(
            "ARRAY<EQUATABLE>, ARRAY<EQUATABLE> -> BOOL",
            move |a| {
                let known: HashSet<_> =
                    a.array(0).iter().filter(|x| equal(x, x) == Some(true)).collect();
                let mut found = a.array(1).iter().map(|wanted| known.contains(wanted));
                Ok(if all { found.all(|found| found) } else { found.any(|found| found) }.into())
            },
        );
    }
}

fn declare_generators(library: &mut Library) {
    let exact = |start: i128, step: i128, n: i64| start.checked_add(step.checked_mul(n.into())?);
    library
        .function(
            "GENERATE_ARRAY",
            "The numbers from a start to an end, by a step of 1 unless given.",
        )
        .strict("INT64, INT64, INT64 = 1 -> ARRAY<INT64>", move |a| {
            let nth = |n| {
                i64::try_from(exact(a.int(0).into(), a.int(2).into(), n)?).ok().map(Value::from)
            };
            generate(a.int(2).cmp(&0), &a.values[1], nth)
        })
        .strict("FLOAT64, FLOAT64, [FLOAT64] -> ARRAY<FLOAT64>", |a| {
            let (start, step) = (a.float(0), if a.has(2) { a.float(2) } else { 1.0 });
            if !step.is_finite() || start.is_nan() || a.float(1).is_nan() {
                return fail("A sequence needs a finite step, and ends that are not NaN");
            }
            let next = std::cell::Cell::new(start);
            generate(Value::from(step).cmp(&0.0.into()), &a.values[1], |_| {
                Some(next.replace(next.get() + step).into())
            })
        })
        .strict("NUMERIC, NUMERIC, [NUMERIC] -> ARRAY<NUMERIC>", move |a| {
            let step = if a.has(2) { a.numeric(2).scaled() } else { Numeric::ONE };
            let nth =
                |n| Numeric::from_scaled(exact(a.numeric(0).scaled(), step, n)?).map(Value::from);
            generate(step.cmp(&0), &a.values[1], nth)
        });
}
