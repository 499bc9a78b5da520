//! One value as a key part, and as the bytes of a cell.

use std::borrow::Cow;

use toji_encoding::{
    Error,
    key::{self, Part},
    varint,
};

use crate::{Date, Moment, Numeric, Type, Uuid, Value};

/// What a slot holds until its transaction commits. It sorts after every TIMESTAMP.
const PENDING_MICROS: i64 = i64::MAX;

pub fn to_part(value: &Value) -> Part<'_> {
    match value {
        Value::Null => Part::Null,
        Value::Bool(value) => Part::Int((*value).into()),
        Value::Int64(value) => Part::Int(*value),
        Value::Float64(value) => Part::Float(*value),
        Value::Numeric(value) => Part::Wide(value.scaled()),
        Value::String(text) => Part::Bytes(Cow::Borrowed(text.as_bytes())),
        Value::Bytes(bytes) => Part::Bytes(Cow::Borrowed(bytes)),
        Value::Uuid(uuid) => Part::Bytes(Cow::Borrowed(uuid.as_bytes())),
        Value::Date(date) => Part::Int(date.0.into()),
        Value::Timestamp(moment) => {
            let (micros, nanos) = moment.split_micros();
            Part::Time { micros, nanos }
        }
        Value::CommitTimestamp => Part::Time { micros: PENDING_MICROS, nanos: 0 },
        _ => unreachable!("DDL admits only key types to a key"),
    }
}

pub fn from_part(part: Part<'_>, ty: &Type) -> Result<Value, Error> {
    let value = match (part, ty) {
        (Part::Null, _) => Some(Value::Null),
        (Part::Int(value), _) => from_int(value, ty),
        (Part::Float(value), Type::Float64) => Some(Value::Float64(value)),
        (Part::Wide(value), Type::Numeric) => Numeric::from_scaled(value).map(Value::Numeric),
        (Part::Time { micros, nanos }, Type::Timestamp) => from_time(micros, nanos),
        (Part::Bytes(bytes), Type::String | Type::Bytes | Type::Uuid) => parse(&bytes, ty),
        _ => None,
    };
    value.ok_or(Error::Malformed("key"))
}

fn from_int(value: i64, ty: &Type) -> Option<Value> {
    match ty {
        Type::Int64 | Type::Enum(_) => Some(Value::Int64(value)),
        Type::Bool => Some(Value::Bool(value != 0)),
        Type::Date => Date::checked(value).map(Value::Date),
        _ => None,
    }
}

fn from_time(micros: i64, nanos: u16) -> Option<Value> {
    match micros {
        PENDING_MICROS => Some(Value::CommitTimestamp),
        _ => Moment::from_nanos(i128::from(micros) * 1000 + i128::from(nanos)).map(Into::into),
    }
}

/// The bytes of a cell, or nothing for NULL. They may be made in `scratch`.
pub fn encode<'a>(value: &'a Value, scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    scratch.clear();
    match value {
        Value::Null => return None,
        Value::String(text) | Value::Json(text) => return Some(text.as_bytes()),
        Value::Bytes(bytes) => return Some(bytes),
        Value::Uuid(uuid) => return Some(uuid.as_bytes()),
        Value::Float32(value) => scratch.extend(value.to_le_bytes()),
        Value::Float64(value) => scratch.extend(value.to_le_bytes()),
        Value::Array(elements) => {
            let mut inner = Vec::new();
            for element in elements.iter() {
                let bytes = encode(element, &mut inner);
                varint::put(scratch, bytes.map_or(0, |bytes| bytes.len() as u64 + 1));
                scratch.extend_from_slice(bytes.unwrap_or_default());
            }
        }
        _ => match to_part(value) {
            Part::Int(value) => varint::put(scratch, (value << 1 ^ value >> 63) as u64),
            Part::Wide(value) => scratch.extend(value.to_le_bytes()),
            Part::Time { micros, nanos } => {
                scratch.extend(key::micros_to_bytes(micros));
                scratch.extend(nanos.to_be_bytes());
            }
            _ => unreachable!("the other parts are of values encoded above"),
        },
    }
    Some(scratch)
}

#[inline]
pub fn decode(bytes: &[u8], ty: &Type) -> Result<Value, Error> {
    match ty {
        Type::Int64 => parse_int(bytes).map(Value::Int64),
        _ => parse(bytes, ty),
    }
    .ok_or(Error::Malformed("cell"))
}

fn parse(mut bytes: &[u8], ty: &Type) -> Option<Value> {
    Some(match ty {
        Type::String => str::from_utf8(bytes).ok()?.into(),
        Type::Json => Value::Json(str::from_utf8(bytes).ok()?.into()),
        Type::Bytes | Type::Proto(_) => bytes.into(),
        Type::Uuid => Uuid::from_slice(bytes).ok()?.into(),
        Type::Float32 => f32::from_le_bytes(bytes.try_into().ok()?).into(),
        Type::Float64 => f64::from_le_bytes(bytes.try_into().ok()?).into(),
        Type::Numeric => Numeric::from_scaled(i128::from_le_bytes(bytes.try_into().ok()?))?.into(),
        Type::Timestamp => {
            let (micros, nanos) = bytes.split_first_chunk()?;
            from_time(key::micros_from_bytes(*micros), u16::from_be_bytes(nanos.try_into().ok()?))?
        }
        Type::Array(element) => {
            let mut elements = Vec::new();
            while !bytes.is_empty() {
                elements.push(match varint::take(&mut bytes)?.checked_sub(1) {
                    Some(length) => parse(bytes.split_off(..length.try_into().ok()?)?, element)?,
                    None => Value::Null,
                });
            }
            Value::Array(elements.into())
        }
        _ => from_int(parse_int(bytes)?, ty)?,
    })
}

#[inline]
fn parse_int(mut bytes: &[u8]) -> Option<i64> {
    varint::take(&mut bytes).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}
