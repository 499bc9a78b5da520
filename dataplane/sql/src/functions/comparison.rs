//! Comparison, logic and the conditional expressions.

use std::{cmp::Ordering, collections::HashSet, sync::Arc};

use icu_collator::{
    Collator, CollatorBorrowed,
    options::{CollatorOptions, Strength},
};
use toji_schema::{Error, Result, Value};

use super::{
    Args, Body, Library,
    args::{excerpt, fail},
    string::units,
};
use crate::plan::Op;

/// A longer list is searched by hashing.
const SHORT_LIST: usize = 16;

pub fn is_nan(value: &Value) -> bool {
    match value {
        Value::Float64(value) => value.is_nan(),
        Value::Float32(value) => value.is_nan(),
        _ => false,
    }
}

/// SQL's `=`, where `None` is unknown.
#[inline]
pub fn equal(a: &Value, b: &Value) -> Option<bool> {
    match (a, b) {
        (Value::Null, _) | (_, Value::Null) => None,
        (Value::Struct(a), Value::Struct(b)) => {
            let differences = a.iter().zip(b.iter()).map(|(a, b)| equal(a, b).map(|same| !same));
            any(differences).map(|differ| !differ)
        }
        _ => Some(a == b && !is_nan(a)),
    }
}

/// OR, in three-valued logic.
fn any(truths: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut result = Some(false);
    for truth in truths {
        match truth {
            Some(true) => return truth,
            Some(false) => {}
            None => result = None,
        }
    }
    result
}

fn ordered(a: &Value, b: &Value, accept: fn(Ordering) -> bool) -> Option<bool> {
    (!a.is_null() && !b.is_null()).then(|| !is_nan(a) && !is_nan(b) && accept(a.cmp(b)))
}

/// The least or the greatest of two values that are not NULL. NaN wins either way.
pub fn extreme<'a>(a: &'a Value, b: &'a Value, want: Ordering) -> &'a Value {
    if !is_nan(a) && (is_nan(b) || b.cmp(a) == want) { b } else { a }
}

pub fn declare(library: &mut Library) {
    library.section("Operators");
    let (equatable, orderable) = ("EQUATABLE, EQUATABLE -> BOOL", "ORDERABLE, ORDERABLE -> BOOL");
    library
        .operator("=", "Equal. NaN equals nothing.")
        .strict(equatable, |a| Ok(equal(&a.values[0], &a.values[1]).into()));
    library
        .operator("!=", "Not equal; also written `<>`.")
        .strict(equatable, |a| Ok(equal(&a.values[0], &a.values[1]).map(|same| !same).into()));
    for (name, summary, accept) in [
        ("<", "Less.", Ordering::is_lt as fn(_) -> _),
        ("<=", "Less or equal.", Ordering::is_le),
        (">", "Greater.", Ordering::is_gt),
        (">=", "Greater or equal.", Ordering::is_ge),
    ] {
        let compare = move |a: &Args<'_>| Ok(ordered(&a.values[0], &a.values[1], accept).into());
        library.operator(name, summary).strict(orderable, compare);
    }
    library.operator("BETWEEN", "Within two bounds, both included.").lenient(
        "ORDERABLE, ORDERABLE, ORDERABLE -> BOOL",
        |a| {
            let tests =
                [(1, 0), (0, 2)].map(|(x, y)| ordered(&a.values[x], &a.values[y], Ordering::is_le));
            Ok(any(tests.into_iter().map(|test| test.map(|holds| !holds))).map(|out| !out).into())
        },
    );
    library
        .operator("IN", "Equal to a member of a list, a subquery or `UNNEST(array)`.")
        .lenient("EQUATABLE, ARRAY<EQUATABLE> -> BOOL", is_member);
    library
        .operator("LIKE", "Matches a pattern, where `%` is any text and `_` is one character.")
        .strict("TEXT, TEXT -> BOOL", like);
    library.operator("NOT", "The opposite.").strict("BOOL -> BOOL", |a| Ok((!a.bool(0)).into()));
    for (name, summary, signature, value) in [
        ("IS NULL", "Whether it is NULL.", "ANY -> BOOL", Value::Null),
        ("IS UNKNOWN", "Whether it is NULL.", "BOOL -> BOOL", Value::Null),
        ("IS TRUE", "Whether it is TRUE; never NULL.", "BOOL -> BOOL", true.into()),
        ("IS FALSE", "Whether it is FALSE; never NULL.", "BOOL -> BOOL", false.into()),
    ] {
        library
            .operator(name, summary)
            .lenient(signature, move |a| Ok((a.values[0] == value).into()));
    }
    declare_for_planner(library);

    library.section("Conditional");
    library
        .function("IF", "The second argument if the first is TRUE, and otherwise the third.")
        .add("BOOL, T, T -> T", Body::Lazy(Op::Case));
    library
        .function("COALESCE", "The first argument that is not NULL.")
        .add("T... -> T", Body::Lazy(Op::Coalesce));
    library
        .function("IFNULL", "The first argument, or the second if that is NULL.")
        .add("T, T -> T", Body::Lazy(Op::Coalesce));
    library.function("NULLIF", "The first argument, or NULL if it equals the second.").lenient(
        "EQUATABLE, EQUATABLE -> EQUATABLE",
        |a| {
            Ok((equal(&a.values[0], &a.values[1]) != Some(true))
                .then(|| a.values[0].clone())
                .into())
        },
    );
    library.function("ERROR", "Fails with this message.").lenient("STRING -> T", |a| {
        fail(if a.is_null(0) { "ERROR was called with a NULL message" } else { a.text(0) })
    });
    for (name, summary, want) in [
        ("GREATEST", "The greatest argument.", Ordering::Greater),
        ("LEAST", "The least argument.", Ordering::Less),
    ] {
        library.function(name, summary).strict("ORDERABLE... -> ORDERABLE", move |a| {
            Ok(a.values.iter().reduce(|x, y| extreme(x, y, want)).cloned().into())
        });
    }
}

fn declare_for_planner(library: &mut Library) {
    library
        .operator("$SAME", "Equal as keys are.")
        .lenient("T, T -> BOOL", |a| Ok((a.values[0] == a.values[1]).into()));
    library.function("$KNOWN", "Refuses a pending commit timestamp.").strict(
        "T -> T",
        |a| match &a.values[0] {
            Value::CommitTimestamp => Err(Error::precondition(
                "A column cannot be read after PENDING_COMMIT_TIMESTAMP() is written to it",
            )),
            value => Ok(value.clone()),
        },
    );
    library.function("$FIELDS", "One field of each struct.").strict("ANY, INT64 -> ANY", |a| {
        Ok(Value::array(a.array(0).iter().map(|element| match element {
            Value::Struct(fields) => fields[a.int(1) as usize].clone(),
            _ => Value::Null,
        })))
    });
    library
        .function("$PATTERN_PREFIX", "What all the matches of a LIKE pattern begin with.")
        .strict("STRING -> STRING", |a| Ok(a.text(0).split(['%', '_', '\\']).next().into()));
    // No byte of UTF-8 is 0xff, and a STRING and a BYTES are the same in a key.
    library
        .function("$AFTER_PREFIX", "A key after every string with this prefix.")
        .strict("STRING -> BYTES", |a| Ok([a.bytes(0), &[0xff]].concat().into()));
    library
        .function("$COLLATE", "Bytes that sort as a string does under a collation.")
        .lenient("STRING, STRING -> BYTES", collation_key);
}

fn is_member(a: &Args<'_>) -> Result<Value> {
    let needle = &a.values[0];
    let Value::Array(list) = &a.values[1] else { return Ok(false.into()) };
    let is_stable = Arc::strong_count(list) > 1;
    // Only a value with no NULL or NaN in it equals itself, and so can be found by hashing.
    let is_definite = |value: &Value| equal(value, value) == Some(true);
    let search = |list: &[Value]| Ok(any(list.iter().map(|member| equal(needle, member))).into());
    let is_partly_null = matches!(needle, Value::Struct(_)) && !is_definite(needle);
    if list.len() <= SHORT_LIST || !is_stable || is_partly_null {
        return search(list);
    }
    let members = a.prepared(1, || {
        let (definite, others): (HashSet<_>, HashSet<_>) =
            list.iter().cloned().partition(is_definite);
        Ok((definite, Vec::from_iter(others)))
    })?;
    match needle {
        Value::Null => Ok(Value::Null),
        _ if members.0.contains(needle) => Ok(true.into()),
        _ => search(&members.1),
    }
}

enum Piece {
    Anything,
    One,
    Exactly(Vec<u8>),
}

fn like(a: &Args<'_>) -> Result<Value> {
    let pattern = a.prepared(1, || {
        let (mut pieces, mut rest) = (Vec::new(), units(a.bytes(1), a.is_unicode()));
        while let Some(unit) = rest.next() {
            let unit = match unit {
                b"%" | b"_" => {
                    pieces.push(if unit == b"%" { Piece::Anything } else { Piece::One });
                    continue;
                }
                b"\\" => {
                    rest.next().map_or_else(|| fail("LIKE pattern ends with a backslash"), Ok)?
                }
                _ => unit,
            };
            match pieces.last_mut() {
                Some(Piece::Exactly(run)) => run.extend(unit),
                _ => pieces.push(Piece::Exactly(unit.to_vec())),
            }
        }
        Ok(pieces)
    })?;
    let after_one = |text: &'_ [u8]| units(text, a.is_unicode()).next().map(<[u8]>::len);
    let (mut text, mut pieces) = (a.bytes(0), &pattern[..]);
    // On a mismatch only the last `%` need take more, since earlier pieces matched earliest.
    let mut retry = None;
    loop {
        let length = match pieces.split_off_first() {
            None if text.is_empty() => return Ok(true.into()),
            None => None,
            Some(Piece::Anything) => {
                retry = Some((text, pieces));
                Some(0)
            }
            Some(Piece::One) => after_one(text),
            Some(Piece::Exactly(run)) => text.starts_with(run).then_some(run.len()),
        };
        match (length, retry) {
            (Some(length), _) => text = &text[length..],
            (None, Some((from, after))) if let Some(length) = after_one(from) => {
                (text, pieces) = (&from[length..], after);
                retry = Some((text, pieces));
            }
            _ => return Ok(false.into()),
        }
    }
}

fn collation_key(a: &Args<'_>) -> Result<Value> {
    if a.is_null(1) {
        return fail("COLLATE needs the name of a collation, and not NULL");
    }
    let collator = a.prepared(1, || collator(a.text(1)))?;
    Ok(match &*collator {
        _ if a.is_null(0) => Value::Null,
        None => a.bytes(0).into(),
        Some(collator) => {
            let mut key = Vec::new();
            let Ok(()) = collator.write_sort_key_to(a.text(0), &mut key);
            key.into()
        }
    })
}

/// Nothing, for the order of code points.
fn collator(name: &str) -> Result<Option<CollatorBorrowed<'static>>> {
    let invalid =
        || Error::out_of_range(format!("COLLATE has invalid collation name {}", excerpt(name)));
    let (language, attribute) = name.split_once(':').unwrap_or((name, "cs"));
    let mut options = CollatorOptions::default();
    let language = match (language, attribute) {
        _ if name == "binary" => return Ok(None),
        ("unicode", "cs") => return Ok(None),
        ("unicode", "ci") => "und",
        ("binary", _) => return Err(invalid()),
        (_, "cs" | "ci") => language,
        _ => return Err(invalid()),
    };
    options.strength = (attribute == "ci").then_some(Strength::Secondary);
    let locale: icu_locale_core::Locale =
        language.replace('_', "-").parse().map_err(|_| invalid())?;
    Collator::try_new(locale.into(), options).map(Some).map_err(|_| invalid())
}
