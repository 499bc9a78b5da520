//! Functions that look into JSON.

use std::{collections::BTreeSet, rc::Rc};

use toji_schema::{Json, Result, Value, WideNumbers};

use super::path;
use crate::functions::{
    Args, Library,
    args::{array_of, fail, fits},
};

pub fn subscript(a: &Args<'_>) -> Result<Value> {
    let found = match &a.values[1] {
        Value::Int64(position) => {
            path::element(a.text(0), (*position).try_into().unwrap_or(usize::MAX))
        }
        _ => path::member(a.text(0), a.text(1)),
    };
    Ok(found.map(|text| part(a, text)).into())
}

/// What `read` makes of the valid JSON at a path, or NULL if there is none. A STRING keeps the
/// order of its keys and the digits of its numbers.
fn at_path(a: &Args<'_>, read: impl Fn(&str) -> Option<Result<Value>>) -> Result<Value> {
    let steps = a.prepared(1, || path::parse(a.text(1)))?;
    let tidied = a.is_unicode().then(|| path::tidy(a.text(0)));
    let is_valid = |text: &&str| !a.is_unicode() || Json::parse(text, WideNumbers::Round).is_ok();
    let found = path::follow(tidied.as_deref().unwrap_or(a.text(0)), &steps).filter(is_valid);
    found.and_then(read).unwrap_or(Ok(Value::Null))
}

/// Some JSON, as a value of the type of the first argument.
fn part(a: &Args<'_>, text: &str) -> Value {
    if a.is_unicode() { text.into() } else { Value::Json(text.into()) }
}

/// The text of a scalar, or NULL for `null`.
fn scalar(text: &str) -> Option<Value> {
    match Json::parse(text, WideNumbers::Round).ok()? {
        Json::Array(_) | Json::Object(_) => None,
        Json::Null => Some(Value::Null),
        Json::String(text) => Some(text.into()),
        _ => Some(text.into()),
    }
}

pub fn declare(library: &mut Library) {
    let both = |result: &str| {
        let signature = |ty| format!("{ty}, STRING = '$' -> {}", result.replace("SAME", ty));
        ["STRING", "JSON"].map(signature).join("; ")
    };
    library
        .function("JSON_QUERY", "The JSON at a path.")
        .strict("STRING, STRING -> STRING; JSON, STRING -> JSON", |a| {
            at_path(a, |text| (text != "null" || !a.is_unicode()).then(|| Ok(part(a, text))))
        });
    library
        .function("JSON_VALUE", "The scalar at a path, as a string.")
        .strict(&both("STRING"), |a| at_path(a, |text| scalar(text).map(Ok)));
    library
        .function("JSON_QUERY_ARRAY", "The elements of the array at a path.")
        .strict(&both("ARRAY<SAME>"), |a| {
            at_path(a, |text| Some(array_of(path::children(text, '[')?.map(|text| part(a, text)))))
        });
    library.function("JSON_VALUE_ARRAY", "The scalars of the array at a path, as strings.").strict(
        &both("ARRAY<STRING>"),
        |a| {
            at_path(a, |text| {
                path::children(text, '[')?.map(scalar).collect::<Option<Vec<_>>>().map(array_of)
            })
        },
    );
    library.function("JSON_TYPE", "The kind of the outermost value.").strict(
        "JSON -> STRING",
        |a| {
            Ok(Value::from(match a.text(0).as_bytes()[0] {
                b'{' => "object",
                b'[' => "array",
                b'"' => "string",
                b't' | b'f' => "boolean",
                b'n' => "null",
                _ => "number",
            }))
        },
    );
    library.function("JSON_CONTAINS", "Whether the first has all that the second has.").strict(
        "JSON, JSON -> BOOL",
        |a| {
            Ok(Value::Bool(match (a.json(0)?, a.json(1)?) {
                (whole, part @ (Json::Array(_) | Json::Object(_))) => contains(&whole, &part),
                (Json::Array(elements), scalar) => {
                    elements.iter().any(|element| contains(element, &scalar))
                }
                (whole, scalar) => contains(&whole, &scalar),
            }))
        },
    );
    library
        .function(
            "JSON_KEYS",
            "The paths of the keys, to a depth. The lax modes also look into arrays.",
        )
        .lenient("JSON, max_depth: INT64 = NULL, mode => STRING = 'strict' -> ARRAY<STRING>", keys);
}

fn contains(whole: &Json, part: &Json) -> bool {
    match (whole, part) {
        (Json::Object(whole), Json::Object(part)) => {
            part.iter().all(|(key, part)| whole.get(key).is_some_and(|whole| contains(whole, part)))
        }
        (Json::Array(whole), Json::Array(part)) => {
            part.iter().all(|part| whole.iter().any(|whole| contains(whole, part)))
        }
        (Json::Int(int), Json::Float(float)) | (Json::Float(float), Json::Int(int)) => {
            float.fract() == 0.0 && *float as i128 == *int
        }
        _ => whole == part,
    }
}

fn keys(a: &Args<'_>) -> Result<Value> {
    let depth = if a.is_null(1) { i64::MAX } else { a.int(1) };
    if depth <= 0 {
        return fail("max_depth must be positive");
    }
    if a.is_null(2) {
        return Ok(Value::Null);
    }
    // How many arrays, one directly within another, to look into.
    let arrays = match a.text(2).to_ascii_lowercase().as_str() {
        "strict" => 0,
        "lax" => 1,
        "lax recursive" => usize::MAX,
        _ => return fail("Invalid JSON mode specified"),
    };
    if a.is_null(0) {
        return Ok(Value::Null);
    }
    let (json, mut found, mut bytes) = (a.json(0)?, BTreeSet::new(), 0);
    let mut pending = vec![(&json, Rc::<str>::from(""), depth, arrays)];
    while let Some((json, prefix, depth, arrays_left)) = pending.pop() {
        match json {
            Json::Array(elements) if arrays_left > 0 => {
                pending.extend(
                    elements
                        .iter()
                        .map(|element| (element, prefix.clone(), depth, arrays_left - 1)),
                );
            }
            Json::Object(members) if depth > 0 => {
                for (key, value) in members {
                    let is_plain = !key.contains(['.', '"']);
                    let step =
                        if is_plain { key.clone() } else { Json::String(key.clone()).to_string() };
                    let path = format!("{prefix}{step}");
                    bytes += path.len();
                    fits(bytes)?;
                    pending.push((value, format!("{path}.").into(), depth - 1, arrays));
                    found.insert(path);
                }
            }
            _ => {}
        }
    }
    array_of(found.into_iter().map(Value::from))
}
