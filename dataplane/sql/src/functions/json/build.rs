//! Functions that make JSON, or change it.

use std::collections::BTreeMap;

use base64::Engine;
use toji_schema::{Json, Moment, Result, Type, Value, WideNumbers, fraction_text, wire::BASE64};

use super::{
    convert::wide_numbers,
    path::{self, Step},
};
use crate::{
    functions::{
        Args, Library,
        args::{fail, fits},
        proto,
    },
    settings::Settings,
};

/// How many nulls one call may add to reach past the ends of arrays.
const MAX_PADDING: usize = 1_000_000;

/// With `safe`, what has no JSON form becomes `null`.
fn encode(value: &Value, ty: &Type, safe: bool, settings: &Settings) -> Result<Json> {
    Ok(match (value, ty) {
        (Value::Null, _) => Json::Null,
        (Value::Bool(value), _) => Json::Bool(*value),
        (Value::Int64(number), Type::Enum(name)) => {
            Json::String(proto::enum_text(*number, name, settings)?)
        }
        (Value::Int64(value), _) => Json::Int((*value).into()),
        (Value::Float32(value), _) => float((*value).into()),
        (Value::Float64(value), _) => float(*value),
        (Value::Numeric(value), _) => Json::parse(&value.to_string(), WideNumbers::Refuse)?,
        (Value::Json(text), _) => Json::parse(text, WideNumbers::Round)?,
        (Value::String(text), _) => Json::String(text.to_string()),
        (Value::Bytes(bytes), Type::Bytes) => Json::String(BASE64.encode(bytes)),
        (Value::Bytes(_), _) if safe => Json::Null,
        (Value::Bytes(_), _) => return fail(format!("A {ty} cannot be converted to JSON")),
        (Value::Timestamp(moment), _) => {
            let fraction = fraction_text(moment.nanos().rem_euclid(Moment::SECOND));
            Json::String(format!("{}{fraction}Z", &moment.to_string()[..19]))
        }
        (Value::Array(all), Type::Array(element)) => Json::Array(
            all.iter()
                .map(|value| encode(value, element, safe, settings))
                .collect::<Result<_>>()?,
        ),
        (Value::Struct(values), Type::Struct(fields)) => {
            let mut members = BTreeMap::new();
            for (value, field) in values.iter().zip(fields.iter()) {
                members
                    .entry(field.name.clone())
                    .or_insert(encode(value, &field.ty, safe, settings)?);
            }
            Json::Object(members)
        }
        _ => Json::String(value.to_string()),
    })
}

fn float(value: f64) -> Json {
    match value {
        _ if value.is_finite() => Json::Float(value),
        _ => Json::String(value.to_string().replace("inf", "Infinity")),
    }
}

fn argument(a: &Args<'_>, position: usize) -> Result<Json> {
    fits(a.values.iter().map(Value::size).sum::<usize>() / 4)?;
    encode(&a.values[position], a.ty(position), false, a.env.settings)
}

fn depth(json: &Json) -> usize {
    match json {
        Json::Array(elements) => elements.iter().map(|json| 1 + depth(json)).max().unwrap_or(0),
        Json::Object(members) => members.values().map(|json| 1 + depth(json)).max().unwrap_or(0),
        _ => 0,
    }
}

fn finish(json: &Json) -> Result<Value> {
    if depth(json) > Json::MAX_DEPTH {
        return fail(format!("JSON cannot nest more than {} levels deep", Json::MAX_DEPTH));
    }
    let value = Value::from(json);
    fits(value.size()).map(|()| value)
}

fn object<'a>(pairs: impl Iterator<Item = (&'a Value, Result<Json>)>) -> Result<Value> {
    let mut members = BTreeMap::new();
    for (key, value) in pairs {
        let Value::String(key) = key else { return fail("A key in JSON_OBJECT cannot be NULL") };
        members.entry(key.to_string()).or_insert(value?);
    }
    finish(&Json::Object(members))
}

pub fn declare(library: &mut Library) {
    library
        .function("PARSE_JSON", "The JSON that a string holds.")
        .strict("STRING, wide_number_mode => STRING = 'exact' -> JSON", |a| {
            finish(&Json::parse(a.text(0), wide_numbers(a)?)?)
        });
    library
        .function("TO_JSON_STRING", "The text of some JSON.")
        .lenient("JSON -> STRING", |a| Ok(if a.is_null(0) { "null" } else { a.text(0) }.into()));
    for (name, summary, safe) in [
        ("TO_JSON", "A value as JSON.", false),
        ("SAFE_TO_JSON", "The same, with `null` for each part that has no JSON form.", true),
    ] {
        library.function(name, summary).lenient("ANY -> JSON", move |a| {
            finish(&encode(&a.values[0], a.ty(0), safe, a.env.settings)?)
        });
    }
    library.function("JSON_ARRAY", "An array of the arguments.").lenient(
        "-> JSON; ANY... -> JSON",
        |a| {
            finish(&Json::Array(
                (0..a.values.len()).map(|at| argument(a, at)).collect::<Result<_>>()?,
            ))
        },
    );
    library
        .function("JSON_OBJECT", "An object of keys and values. The first of two equal keys wins.")
        .lenient("-> JSON; (STRING, ANY)... -> JSON", |a| {
            object((0..a.values.len()).step_by(2).map(|at| (&a.values[at], argument(a, at + 1))))
        })
        .lenient("ARRAY<STRING>, ARRAY<ANY> -> JSON", |a| match (&a.values[0], argument(a, 1)?) {
            (Value::Array(keys), Json::Array(values)) if keys.len() == values.len() => {
                object(keys.iter().zip(values.into_iter().map(Ok)))
            }
            _ => fail(
                "JSON_OBJECT needs arrays of keys and values that are of one length, and not NULL",
            ),
        });
    declare_changes(library);
}

fn declare_changes(library: &mut Library) {
    let signature = |flag| format!("JSON, (STRING, ANY)..., {flag} => BOOL = TRUE -> JSON");
    library.function("JSON_SET", "Sets the value at each path.").lenient(
        &signature("create_if_missing"),
        |a| {
            change(a, |editor, json, steps, value| {
                if let Some(place) = editor.reach(json, steps, editor.flag)? {
                    *place = value.json;
                }
                Ok(())
            })
        },
    );
    library
        .function("JSON_ARRAY_APPEND", "Adds to the end of the array at each path.")
        .lenient(&signature("append_each_element"), |a| {
            change(a, |editor, json, steps, value| editor.insert(json, steps, None, value))
        });
    library.function("JSON_ARRAY_INSERT", "Inserts into an array at each path.").lenient(
        &signature("insert_each_element"),
        |a| {
            change(a, |editor, json, steps, value| match steps.split_last() {
                Some((Step::Element(position), steps)) => {
                    editor.insert(json, steps, Some(*position), value)
                }
                _ => Ok(()),
            })
        },
    );
    library
        .function("JSON_REMOVE", "Removes what is at each path.")
        .lenient("JSON, STRING... -> JSON", remove);
    library.function("JSON_STRIP_NULLS", "Removes nulls, at and below a path.").lenient(
        "JSON, STRING = '$', include_arrays => BOOL = TRUE, remove_empty => BOOL = FALSE -> JSON",
        |a| {
            let steps = (!a.is_null(1)).then(|| path::parse(a.text(1))).transpose()?;
            let Some(steps) = steps.filter(|_| !a.values.iter().any(Value::is_null)) else {
                return Ok(a.values[0].clone());
            };
            let mut json = a.json(0)?;
            if let Some(place) = Editor::default().reach(&mut json, &steps, false)?
                && strip_nulls(place, a.bool(2), a.bool(3))
            {
                *place = Json::Null;
            }
            finish(&json)
        },
    );
}

#[derive(Default)]
struct Editor {
    /// The call's last argument.
    flag: bool,
    padding: usize,
}

struct NewValue {
    json: Json,
    is_sql_array: bool,
    is_null: bool,
}

/// Applies an edit for each pair of a path and a value.
fn change(
    a: &Args<'_>,
    edit: fn(&mut Editor, &mut Json, &[Step], NewValue) -> Result<()>,
) -> Result<Value> {
    let last = a.values.len() - 1;
    let places = (1..last).step_by(2).filter(|at| !a.is_null(*at));
    let paths =
        places.map(|at| Ok((at + 1, path::parse(a.text(at))?))).collect::<Result<Vec<_>>>()?;
    if a.is_null(0) || a.is_null(last) {
        return Ok(a.values[0].clone());
    }
    let (mut json, mut editor) = (a.json(0)?, Editor { flag: a.bool(last), padding: 0 });
    for (at, steps) in paths {
        let (is_sql_array, is_null) = (a.ty(at).element().is_some(), a.is_null(at));
        edit(
            &mut editor,
            &mut json,
            &steps,
            NewValue { json: argument(a, at)?, is_sql_array, is_null },
        )?;
    }
    finish(&json)
}

impl Editor {
    fn pad(&mut self, elements: &mut Vec<Json>, length: usize) -> Result<()> {
        self.padding = self.padding.saturating_add(length.saturating_sub(elements.len()));
        if self.padding > MAX_PADDING {
            return fail(format!("Exceeded maximum array size of {MAX_PADDING}"));
        }
        elements.resize(length.max(elements.len()), Json::Null);
        Ok(())
    }

    /// The value at a path. With `create`, what is missing or `null` on the way is made.
    fn reach<'a>(
        &mut self,
        mut json: &'a mut Json,
        steps: &[Step],
        create: bool,
    ) -> Result<Option<&'a mut Json>> {
        for step in steps {
            if create && *json == Json::Null {
                *json = match step {
                    Step::Member(_) => Json::Object(BTreeMap::new()),
                    Step::Element(_) => Json::Array(Vec::new()),
                };
            }
            let next = match (json, step) {
                (Json::Object(members), Step::Member(key)) => match create {
                    true => Some(members.entry(key.clone()).or_default()),
                    false => members.get_mut(key),
                },
                (Json::Array(elements), Step::Element(position)) => {
                    if create {
                        self.pad(elements, position.saturating_add(1))?;
                    }
                    elements.get_mut(*position)
                }
                _ => None,
            };
            let Some(next) = next else { return Ok(None) };
            json = next;
        }
        Ok(Some(json))
    }

    /// Inserts into the array at a path: at a position, or else at its end.
    fn insert(
        &mut self,
        json: &mut Json,
        steps: &[Step],
        at: Option<usize>,
        value: NewValue,
    ) -> Result<()> {
        let new = match value.json {
            Json::Array(elements) if self.flag && value.is_sql_array => elements,
            _ if self.flag && value.is_sql_array && value.is_null => return Ok(()),
            json => vec![json],
        };
        let Some(place) = self.reach(json, steps, false)? else { return Ok(()) };
        if *place == Json::Null {
            *place = Json::Array(Vec::new());
        }
        if let Json::Array(elements) = place {
            // With nothing to insert, the position that was asked for is padded too.
            let reached = at.map_or(0, |at| at.saturating_add(new.is_empty().into()));
            let at = at.unwrap_or(elements.len());
            self.pad(elements, reached)?;
            elements.splice(at..at, new);
        }
        Ok(())
    }
}

fn remove(a: &Args<'_>) -> Result<Value> {
    let mut json = (!a.is_null(0)).then(|| a.json(0)).transpose()?;
    for at in (1..a.values.len()).filter(|at| !a.is_null(*at)) {
        let steps = path::parse(a.text(at))?;
        let Some((last, steps)) = steps.split_last() else {
            return fail("The JSONPath cannot be '$'");
        };
        let parent =
            json.as_mut().map(|json| Editor::default().reach(json, steps, false)).transpose()?;
        match (parent.flatten(), last) {
            (Some(Json::Object(members)), Step::Member(key)) => drop(members.remove(key)),
            (Some(Json::Array(elements)), Step::Element(at)) if *at < elements.len() => {
                drop(elements.remove(*at))
            }
            _ => {}
        }
    }
    json.as_ref().map_or(Ok(Value::Null), finish)
}

/// Removes nulls within some JSON, and says whether it should itself be removed.
fn strip_nulls(json: &mut Json, in_arrays: bool, empty_too: bool) -> bool {
    match json {
        Json::Object(members) => {
            members.retain(|_, value| !strip_nulls(value, in_arrays, empty_too));
            empty_too && members.is_empty()
        }
        Json::Array(elements) => {
            elements
                .retain_mut(|element| !(strip_nulls(element, in_arrays, empty_too) && in_arrays));
            empty_too && in_arrays && elements.is_empty()
        }
        _ => *json == Json::Null,
    }
}
