//! CAST, and the coercions that analysis adds.

use toji_schema::{Date, Error, Interval, Moment, Numeric, Result, Type, Uuid, Value};

use super::{
    args::{excerpt, utf8},
    decimal,
    format::float_text,
    proto, time,
};
use crate::settings::Settings;

pub fn can_cast(from: &Type, to: &Type) -> bool {
    use Type::*;
    match (from, to) {
        (Array(from), Array(to)) => is_same_shape(from, to),
        (Struct(from), Struct(to)) => {
            from.len() == to.len()
                && from.iter().zip(to.iter()).all(|(a, b)| can_cast(&a.ty, &b.ty))
        }
        _ if from == to => true,
        (Array(_) | Struct(_) | Json, _) | (_, Array(_) | Struct(_) | Json) => false,
        (String, _) | (_, String) => true,
        (Int64 | Numeric | Float32 | Float64, Int64 | Numeric | Float32 | Float64) => true,
        (Int64, Bool | Enum(_)) | (Bool | Enum(_), Int64) => true,
        (Bytes, Proto(_) | Uuid) | (Proto(_) | Uuid, Bytes) => true,
        (Date, Timestamp) | (Timestamp, Date) => true,
        _ => false,
    }
}

/// Whether two types differ at most in the names of fields.
pub fn is_same_shape(a: &Type, b: &Type) -> bool {
    match (a, b) {
        (Type::Array(a), Type::Array(b)) => is_same_shape(a, b),
        (Type::Struct(a), Type::Struct(b)) => {
            a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| is_same_shape(&a.ty, &b.ty))
        }
        _ => a == b,
    }
}

pub fn cast(value: &Value, from: &Type, to: &Type, settings: &Settings) -> Result<Value> {
    let zone = &settings.zone;
    let result = match (value, from, to) {
        _ if value.is_null() || is_same_shape(from, to) => Some(value.clone()),
        (Value::Struct(values), Type::Struct(from), Type::Struct(to)) => {
            let fields = values.iter().zip(from.iter().zip(to.iter()));
            let fields = fields.map(|(value, (from, to))| cast(value, &from.ty, &to.ty, settings));
            Some(Value::Struct(fields.collect::<Result<_>>()?))
        }
        (_, Type::Proto(_) | Type::Enum(_), _) | (_, _, Type::Proto(_) | Type::Enum(_)) => {
            proto::cast(value, from, to, settings)?
        }
        (_, _, Type::String) => Some(to_text(value, settings)?.into()),
        (Value::String(text), ..) => from_text(text, to, settings),
        (Value::Bool(value), ..) => Some(i64::from(*value).into()),
        (Value::Int64(value), _, Type::Bool) => Some((*value != 0).into()),
        (Value::Int64(value), _, Type::Numeric) => Some(Numeric::from(*value).into()),
        (Value::Int64(value), _, Type::Float32) => Some((*value as f32).into()),
        (Value::Int64(value), ..) => Some((*value as f64).into()),
        (Value::Numeric(value), _, Type::Int64) => {
            let whole = decimal::ratio(value.scaled(), 1, Numeric::ONE);
            whole.and_then(|whole| i64::try_from(whole).ok()).map(Value::from)
        }
        (Value::Numeric(value), ..) => from_float(value.to_f64(), to),
        (Value::Float32(value), ..) => from_float((*value).into(), to),
        (Value::Float64(value), ..) => from_float(*value, to),
        (Value::Bytes(bytes), ..) => Uuid::from_slice(bytes).ok().map(Value::from),
        (Value::Uuid(uuid), ..) => Some(uuid.as_bytes()[..].into()),
        (Value::Date(date), ..) => zone.start_of(*date).map(Value::from),
        (Value::Timestamp(moment), ..) => zone.date_of(*moment).map(Value::from),
        _ => unreachable!("analysis allows only the casts above"),
    };
    result.ok_or_else(|| {
        let shown = match value {
            Value::String(text) => excerpt(text),
            _ => value.to_string().chars().take(100).collect(),
        };
        Error::out_of_range(format!("Cannot cast {shown} to {to}"))
    })
}

fn from_float(value: f64, to: &Type) -> Option<Value> {
    match to {
        Type::Int64 => {
            let range = i64::MIN as f64..-(i64::MIN as f64);
            range.contains(&value.round()).then(|| (value.round() as i64).into())
        }
        Type::Numeric => decimal::from_float(value).map(Value::from),
        Type::Float32 => {
            ((value as f32).is_finite() == value.is_finite()).then(|| (value as f32).into())
        }
        _ => Some(value.into()),
    }
}

/// Of a value that is not NULL, a proto, an enum, an array or a struct.
pub fn to_text(value: &Value, settings: &Settings) -> Result<String> {
    Ok(match value {
        Value::String(text) | Value::Json(text) => text.to_string(),
        Value::Bytes(bytes) => utf8(bytes)?.to_owned(),
        Value::Float64(value) => float_text(*value, &[15, 17], |text| text.parse() == Ok(*value)),
        Value::Float32(value) => {
            float_text((*value).into(), &[6, 8, 9], |text| text.parse() == Ok(*value))
        }
        Value::Timestamp(moment) => settings.zone.text_of(*moment),
        Value::Interval(interval) => time::interval_text(*interval),
        _ => value.to_string(),
    })
}

fn from_text(text: &str, to: &Type, settings: &Settings) -> Option<Value> {
    let trimmed = text.trim_ascii();
    Some(match to {
        Type::Bool => text.to_ascii_lowercase().parse::<bool>().ok()?.into(),
        Type::Int64 => parse_integer(trimmed)?.into(),
        Type::Float32 => trimmed.parse::<f32>().ok()?.into(),
        Type::Float64 => trimmed.parse::<f64>().ok()?.into(),
        Type::Numeric => Numeric::parse(text)?.into(),
        Type::Date => Date::parse(text)?.into(),
        Type::Timestamp => Moment::into(settings.zone.parse_moment(text, true)?),
        Type::Uuid => Value::parse_uuid(text)?,
        Type::Interval => Interval::parse(text).or_else(|| time::parse_interval(text))?.into(),
        _ => text.as_bytes().into(),
    })
}

fn parse_integer(text: &str) -> Option<i64> {
    match text.split_once(['x', 'X']) {
        Some((sign @ ("0" | "-0" | "+0"), hex)) if !hex.is_empty() => {
            i64::from_str_radix(&format!("{sign}{hex}"), 16).ok()
        }
        _ => text.parse().ok(),
    }
}
