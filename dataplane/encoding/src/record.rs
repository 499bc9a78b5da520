//! Rust values as bytes: a format version, then the value in postcard's encoding.
//!
//! Postcard is positional. Adding an enum variant at the end keeps old bytes readable;
//! any other change to a stored type needs a new version.

use serde::{Serialize, de::DeserializeOwned};

use crate::Error;

const VERSION: u8 = 1;

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut out = Vec::with_capacity(128);
    append(&mut out, value);
    out
}

pub fn append<T: Serialize + ?Sized>(out: &mut Vec<u8>, value: &T) {
    out.push(VERSION);
    postcard::to_io(value, out).expect("plain data always encodes");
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
