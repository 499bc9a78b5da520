//! Values one after another, each as its length and the bytes of its cell. Loads send rows so.
//!
//! Equal values of one type pack alike, so the form also serves for checksums.

use toji_encoding::varint;

use crate::{Json, Type, Value, WideNumbers, cell};

pub fn put(out: &mut Vec<u8>, value: &Value, scratch: &mut Vec<u8>) {
    let bytes = cell::encode(value, scratch);
    varint::put(out, bytes.map_or(0, |bytes| bytes.len() as u64 + 1));
    out.extend_from_slice(bytes.unwrap_or_default());
}

/// Takes a value off the front of `bytes`, which anyone may have made.
pub fn take(bytes: &mut &[u8], ty: &Type) -> Option<Value> {
    let Some(length) = varint::take(bytes)?.checked_sub(1) else { return Some(Value::Null) };
    let value = cell::decode(bytes.split_off(..length.try_into().ok()?)?, ty).ok()?;
    checked(value, ty)
}

/// Decoding trusts that a cell was once a valid value.
fn checked(value: Value, ty: &Type) -> Option<Value> {
    match (&value, ty) {
        (Value::CommitTimestamp, _) => None,
        (Value::Int64(number), Type::Enum(_)) => i32::try_from(*number).is_ok().then_some(value),
        (Value::Json(text), _) => Some((&Json::parse(text, WideNumbers::Refuse).ok()?).into()),
        (Value::Array(elements), Type::Array(ty)) => {
            let elements = elements.iter().map(|element| checked(element.clone(), ty));
            elements.collect::<Option<_>>().map(Value::Array)
        }
        _ => Some(value),
    }
}
