//! How much memory a request will take once it is decoded, which can be 75 times its length.

use prost::encoding::{WireType, decode_key, decode_varint};
use prost_reflect::{Kind, MessageDescriptor};

use super::CALL_BYTES;
use crate::json::POOL;

/// With its place in a vector that has doubled, and what the allocator adds.
const VALUE_BYTES: usize = 64;
const MESSAGE_BYTES: usize = 192;
/// A value of a REST request is built three times: as JSON, by reflection, and as itself.
const JSON_VALUE_BYTES: usize = 384;
/// Decoding fails past this depth.
const DEEPEST: usize = 100;

/// `path` names the method.
pub fn of_proto(path: &str, message: &[u8]) -> usize {
    // A glance settles nearly every request: only such a byte can begin a field that has contents.
    let possible_fields = || message.iter().filter(|&byte| byte & 7 == 2).count();
    let mut bytes = message.len();
    if (bytes >= CALL_BYTES || possible_fields() * VALUE_BYTES >= CALL_BYTES)
        && let Some((service, name)) = path.trim_start_matches('/').split_once('/')
        && let Some(service) = POOL.get_service_by_name(service)
        && let Some(method) = service.methods().find(|own| own.name() == name)
    {
        add_fields(&method.input(), message, 0, &mut bytes);
    }
    bytes
}

/// Stops where the message is malformed, as decoding will.
fn add_fields(
    message: &MessageDescriptor,
    mut rest: &[u8],
    depth: usize,
    bytes: &mut usize,
) -> Option<()> {
    while !rest.is_empty() && depth <= DEEPEST {
        let (number, wire_type) = decode_key(&mut rest).ok()?;
        if wire_type != WireType::LengthDelimited {
            prost::encoding::skip_field(wire_type, number, &mut rest, Default::default()).ok()?;
            continue;
        }
        let length = decode_varint(&mut rest).ok()? as usize;
        let contents = rest.split_off(..length)?;
        match message.get_field(number).map(|field| (field.kind(), field.is_list())) {
            Some((Kind::Message(inner), _)) => {
                *bytes += if inner.name() == "Value" { VALUE_BYTES } else { MESSAGE_BYTES };
                add_fields(&inner, contents, depth + 1, bytes)?;
            }
            Some((_, true)) => *bytes += VALUE_BYTES,
            _ => {}
        }
    }
    Some(())
}

pub fn of_json(text: &[u8]) -> usize {
    let (mut values, mut is_quoted, mut bytes) = (0, false, text.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => is_quoted = !is_quoted,
            b',' | b'[' | b'{' if !is_quoted => values += 1,
            _ => {}
        }
    }
    2 * text.len() + values * JSON_VALUE_BYTES
}
