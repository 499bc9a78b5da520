//! Rust values as bytes: a format version, then the value in postcard's encoding.
//!
//! Postcard is positional. Adding an enum variant at the end keeps old bytes readable;
//! any other change to a stored type needs a new version.

use std::cell::RefCell;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};

use crate::Error;

const VERSION: u8 = 1;

thread_local! {
    /// What [`decode_sharing`] is decoding.
    static SOURCE: RefCell<Bytes> = const { RefCell::new(Bytes::new()) };
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut out = Vec::new();
    append(&mut out, value);
    out
}

pub fn append<T: Serialize + ?Sized>(out: &mut Vec<u8>, value: &T) {
    const INFALLIBLE: &str = "plain data always encodes";
    // Measuring first costs less than growing a buffer full of rows.
    out.reserve_exact(1 + postcard::serialized_size(value).expect(INFALLIBLE));
    out.push(VERSION);
    postcard::to_extend(value, out).expect(INFALLIBLE);
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    match bytes.split_first() {
        Some((&VERSION, body)) => {
            postcard::from_bytes(body).map_err(|_| Error::Malformed("record"))
        }
        Some((&version, _)) => Err(Error::UnknownVersion(version)),
        None => Err(Error::Malformed("record")),
    }
}

/// A record and then its CRC-32, for a file that holds nothing else.
pub fn encode_checked<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut out = encode(value);
    out.extend(crc32fast::hash(&out).to_le_bytes());
    out
}

pub fn decode_checked<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    match bytes.split_last_chunk() {
        Some((body, checksum)) if crc32fast::hash(body).to_le_bytes() == *checksum => decode(body),
        _ => Err(Error::Malformed("record: its checksum does not match")),
    }
}

/// Like [`decode`], but fields marked with [`shared`] keep `bytes` alive instead of copying it.
pub fn decode_sharing<T: DeserializeOwned>(bytes: &Bytes) -> Result<T, Error> {
    SOURCE.set(bytes.clone());
    let value = decode(bytes);
    SOURCE.take();
    value
}

/// For `#[serde(deserialize_with)]`.
pub fn shared<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    let field = <&[u8]>::deserialize(deserializer)?;
    Ok(SOURCE.with_borrow(|source| match source.is_empty() {
        true => Bytes::copy_from_slice(field),
        false => source.slice_ref(field),
    }))
}
