//! From JSON to SQL values.

use toji_schema::{Json, Result, Type, Value, WideNumbers};

use crate::functions::{
    Args, Library,
    args::{excerpt, fail, try_array_of},
    cast::cast,
};

type Convert = fn(&Args<'_>, &Json) -> Result<Value>;

fn mismatch(json: &Json, wanted: &str) -> Result<Value> {
    fail(format!("The JSON {} is not {wanted}", excerpt(&json.to_string())))
}

pub fn to_string(_: &Args<'_>, json: &Json) -> Result<Value> {
    if let Json::String(text) = json {
        Ok(text.as_str().into())
    } else {
        mismatch(json, "a string")
    }
}

fn to_bool(_: &Args<'_>, json: &Json) -> Result<Value> {
    if let Json::Bool(value) = json { Ok((*value).into()) } else { mismatch(json, "a boolean") }
}

fn to_int(_: &Args<'_>, json: &Json) -> Result<Value> {
    let whole = match json {
        Json::Int(value) => i64::try_from(*value).ok(),
        Json::Float(value) if value.fract() == 0.0 => i64::try_from(*value as i128).ok(),
        _ => None,
    };
    whole.map_or_else(|| mismatch(json, "an INT64"), |whole| Ok(whole.into()))
}

/// What the second argument says to do with a number that would lose digits.
pub fn wide_numbers(a: &Args<'_>) -> Result<WideNumbers> {
    match a.text(1) {
        "exact" => Ok(WideNumbers::Refuse),
        "round" => Ok(WideNumbers::Round),
        other => fail(format!("Invalid `wide_number_mode` specified: {}", excerpt(other))),
    }
}

fn to_float(a: &Args<'_>, json: &Json) -> Result<Value> {
    let is_narrow = *a.expr.ty.element().unwrap_or(&a.expr.ty) == Type::Float32;
    let narrow = |value: f64| if is_narrow { f64::from(value as f32) } else { value };
    let (value, is_exact) = match *json {
        Json::Int(whole) => (
            narrow(whole as f64),
            narrow(whole as f64) as i128 == whole && (is_narrow || whole.abs() <= 1 << 53),
        ),
        Json::Float(value) if is_narrow && value.abs() > f32::MAX.into() => {
            return mismatch(json, "in the range of FLOAT32");
        }
        Json::Float(value) => (narrow(value), narrow(value) == value),
        _ => return mismatch(json, "a number"),
    };
    match wide_numbers(a)? {
        WideNumbers::Refuse if !is_exact => mismatch(json, "a float, without loss of precision"),
        _ if is_narrow => Ok((value as f32).into()),
        _ => Ok(value.into()),
    }
}

pub fn declare(library: &mut Library) {
    let mode = ", wide_number_mode => STRING = 'round'";
    for (ty, array, more, convert) in [
        ("BOOL", "BOOL_ARRAY", "", to_bool as Convert),
        ("INT64", "INT64_ARRAY", "", to_int),
        ("FLOAT32", "FLOAT32_ARRAY", mode, to_float),
        ("FLOAT64", "FLOAT64_ARRAY", mode, to_float),
        ("STRING", "STRING_ARRAY", "", to_string),
    ] {
        // STRING is declared with the functions of timestamps, since it also takes one.
        if ty != "STRING" {
            library
                .function(ty, "The scalar, which must be of this type.")
                .strict(&format!("JSON{more} -> {ty}"), move |a| convert(a, &a.json(0)?));
        }
        library.function(array, "The array, whose elements must all be of this type.").strict(
            &format!("JSON{more} -> ARRAY<{ty}>"),
            move |a| {
                a.has(1).then(|| wide_numbers(a)).transpose()?;
                match a.json(0)? {
                    Json::Array(elements) => {
                        try_array_of(elements.iter().map(|json| convert(a, json)))
                    }
                    other => mismatch(&other, "an array"),
                }
            },
        );
    }
    for name in ["LAX_BOOL", "LAX_INT64", "LAX_FLOAT64", "LAX_STRING"] {
        library
            .function(name, "The scalar, converted to this type if it can be; otherwise NULL.")
            .strict(&format!("JSON -> {}", &name[4..]), |a| {
                Ok(lax(a, a.json(0)?).unwrap_or_default())
            });
    }
}

fn lax(a: &Args<'_>, json: Json) -> Option<Value> {
    let to = &a.expr.ty;
    let convert = |value: Value, from: Type, to| cast(&value, &from, to, a.env.settings).ok();
    match (json, to) {
        (Json::Null | Json::Array(_) | Json::Object(_), _) | (Json::Bool(_), Type::Float64) => None,
        (Json::Bool(value), _) => convert(value.into(), Type::Bool, to),
        (Json::String(text), Type::Int64) if !text.contains(['x', 'X']) => {
            convert(convert(text.into(), Type::String, &Type::Numeric)?, Type::Numeric, to)
        }
        (Json::String(_), Type::Int64) => None,
        (Json::String(text), _) => convert(text.into(), Type::String, to),
        (Json::Int(value), Type::Bool) => Some((value != 0).into()),
        (Json::Int(value), _) => convert(value.to_string().into(), Type::String, to),
        (Json::Float(value), Type::Bool) => Some((value != 0.0).into()),
        (Json::Float(value), _) => convert(value.into(), Type::Float64, to),
    }
}
