//! Keys, as lists of parts.
//!
//! A key is the root table's *tag* and its key columns, then for each level of interleaving
//! another tag and further columns. So a row's key is a prefix of its children's keys, and a
//! row and all that it owns are one range. As stored, the key follows its [`DatabaseId`].
//!
//! A part's first byte tells its kind, and so its length. A descending part is the ascending
//! one with every bit flipped. No part begins with `0x00` or `0xff`, which are left for bounds.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::{Error, KeyRange, Timestamp};

const TAG: u8 = 0x01;
const NULL: u8 = 0x02;
/// Zero. Other integers add or subtract their length in bytes.
const INT: u8 = 0x18;
const FLOAT: u8 = 0x30;
const WIDE: u8 = 0x31;
const TIME: u8 = 0x32;
const BYTES: u8 = 0x33;
/// Within bytes, `0x00 ESCAPED` is a zero and `0x00 END` is the end.
const ESCAPED: u8 = 0xff;
const END: u8 = 0x01;

const MALFORMED: Error = Error::Malformed("key");

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Direction {
    Ascending,
    Descending,
}

/// One part of a key. NULL sorts before every value; values of one kind sort naturally.
#[derive(Debug, Clone, PartialEq)]
pub enum Part<'a> {
    /// Names a table or an index.
    Tag(u32),
    Null,
    Int(i64),
    /// NaN sorts first, and the two zeros are one key.
    Float(f64),
    Wide(i128),
    /// Fixed in width, so that a commit timestamp can be filled in later: see [`fill_slot`].
    Time {
        micros: i64,
        nanos: u16,
    },
    Bytes(Cow<'a, [u8]>),
}

pub fn put_tag(out: &mut Vec<u8>, tag: u32) {
    out.push(TAG);
    put_int(out, tag.into());
}

/// Appends a part. A tag is always ascending.
pub fn put(out: &mut Vec<u8>, part: &Part<'_>, direction: Direction) {
    let start = out.len();
    match part {
        Part::Tag(tag) => return put_tag(out, *tag),
        Part::Null => out.push(NULL),
        Part::Int(value) => put_int(out, *value),
        Part::Float(value) => {
            let bits = (value + 0.0).to_bits();
            let sortable = match value {
                _ if value.is_nan() => 0,
                _ if bits >> 63 == 1 => !bits,
                _ => bits | 1 << 63,
            };
            out.push(FLOAT);
            out.extend(sortable.to_be_bytes());
        }
        Part::Wide(value) => {
            out.push(WIDE);
            out.extend((value ^ i128::MIN).to_be_bytes());
        }
        Part::Time { micros, nanos } => {
            out.push(TIME);
            out.extend(micros_to_bytes(*micros));
            out.extend(nanos.to_be_bytes());
        }
        Part::Bytes(bytes) => {
            out.push(BYTES);
            for run in bytes.split_inclusive(|&byte| byte == 0) {
                out.extend_from_slice(run);
                if run.ends_with(&[0]) {
                    out.push(ESCAPED);
                }
            }
            out.extend([0, END]);
        }
    }
    if direction == Direction::Descending {
        out[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}

fn put_int(out: &mut Vec<u8>, value: i64) {
    let length = match value {
        0.. => 8 - value.leading_zeros() / 8,
        _ => (8 - value.leading_ones() / 8).max(1),
    } as u8;
    out.push(if value < 0 { INT - length } else { INT + length });
    out.extend_from_slice(&value.to_be_bytes()[8 - usize::from(length)..]);
}

/// Removes the first part from `input`, and returns its bytes.
#[inline]
pub fn skip<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Error> {
    let first = *input.first().ok_or(MALFORMED)?;
    let flip = flip_of(first);
    let length = match first ^ flip {
        TAG => 2 + usize::from(input.get(1).ok_or(MALFORMED)?.abs_diff(INT)),
        NULL => 1,
        kind if kind.abs_diff(INT) <= 8 => 1 + usize::from(kind.abs_diff(INT)),
        FLOAT => 9,
        WIDE => 17,
        TIME => 11,
        BYTES => {
            let end = [flip, END ^ flip];
            2 + input.windows(2).position(|pair| pair == end).ok_or(MALFORMED)?
        }
        _ => return Err(MALFORMED),
    };
    input.split_off(..length).ok_or(MALFORMED)
}

/// Removes the first part from `input`, and decodes it.
pub fn take<'a>(input: &mut &'a [u8]) -> Result<Part<'a>, Error> {
    let part = skip(input)?;
    let (flip, body) = (flip_of(part[0]), &part[1..]);
    let number = |bytes: &[u8], high: u128| {
        bytes.iter().fold(high, |value, byte| value << 8 | u128::from(byte ^ flip))
    };
    Ok(match part[0] ^ flip {
        TAG => Part::Tag(number(&body[1..], 0).try_into().map_err(|_| MALFORMED)?),
        NULL => Part::Null,
        FLOAT => Part::Float(match number(body, 0) as u64 {
            0 => f64::NAN,
            bits if bits >> 63 == 1 => f64::from_bits(bits ^ 1 << 63),
            bits => f64::from_bits(!bits),
        }),
        WIDE => Part::Wide(number(body, 0) as i128 ^ i128::MIN),
        TIME => Part::Time {
            micros: number(&body[..8], 0) as i64 ^ i64::MIN,
            nanos: number(&body[8..], 0) as u16,
        },
        BYTES => Part::Bytes(unescape(&body[..body.len() - 2], flip)),
        kind => Part::Int(number(body, if kind < INT { u128::MAX } else { 0 }) as i64),
    })
}

fn flip_of(first_byte: u8) -> u8 {
    if first_byte < 0x80 { 0 } else { 0xff }
}

fn unescape(body: &[u8], flip: u8) -> Cow<'_, [u8]> {
    if flip == 0 && !body.contains(&0) {
        return Cow::Borrowed(body);
    }
    let mut bytes = body.iter().map(|byte| byte ^ flip);
    let mut out = Vec::with_capacity(body.len());
    while let Some(byte) = bytes.next() {
        out.push(byte);
        if byte == 0 {
            bytes.next();
        }
    }
    Cow::Owned(out)
}

/// The part of a key that names its root row: all before its second tag.
pub fn root(key: &[u8]) -> &[u8] {
    let mut rest = key;
    while skip(&mut rest).is_ok() {
        if rest.first() == Some(&TAG) {
            return &key[..key.len() - rest.len()];
        }
    }
    key
}

/// The tag of the table or index that a key belongs to.
#[inline]
pub fn last_tag(mut key: &[u8]) -> Option<u32> {
    let mut last = None;
    while !key.is_empty()
        && let Ok(part) = skip(&mut key)
    {
        if part[0] == TAG {
            last = Some(part);
        }
    }
    Some(last?[2..].iter().fold(0, |tag, &byte| tag << 8 | u32::from(byte)))
}

/// The first bound after `key` itself, and before its children.
pub fn successor(key: &[u8]) -> Vec<u8> {
    [key, &[0x00]].concat()
}

/// The first bound after every key that begins with these whole parts.
pub fn after_prefix(parts: &[u8]) -> Vec<u8> {
    [parts, &[0xff]].concat()
}

/// The eight sortable bytes that a slot holds, in a key or in a cell.
pub fn micros_to_bytes(micros: i64) -> [u8; 8] {
    (micros ^ i64::MIN).to_be_bytes()
}

pub fn micros_from_bytes(bytes: [u8; 8]) -> i64 {
    i64::from_be_bytes(bytes) ^ i64::MIN
}

/// Writes `timestamp` into the [`Part::Time`] that begins at `offset`, in that part's direction.
pub fn fill_slot(key: &mut [u8], offset: usize, timestamp: Timestamp) {
    let flip = flip_of(key[offset]);
    key[offset + 1..offset + 9]
        .copy_from_slice(&micros_to_bytes(timestamp.0 as i64).map(|byte| byte ^ flip));
}

/// The first eight bytes of a stored key. Files leave them out, so that clones can share files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DatabaseId(pub u64);

impl DatabaseId {
    pub const LENGTH: usize = 8;
    /// Each log's own record of what it committed. No split covers it.
    pub const OUTCOMES: Self = Self(0);
    /// The instance's list of databases.
    pub const SYSTEM: Self = Self(1);
    /// The ids from here up to, but without, [`Self::END`] are users' databases.
    pub const FIRST_USER: Self = Self(2);
    pub const END: Self = Self(u64::MAX);

    pub fn prefix(self) -> [u8; Self::LENGTH] {
        self.0.to_be_bytes()
    }

    /// The stored form of a key within this database.
    pub fn key(self, key: &[u8]) -> Vec<u8> {
        [&self.prefix(), key].concat()
    }

    pub fn range(self) -> KeyRange {
        KeyRange::new(self.key(&[]), Self(self.0 + 1).key(&[]))
    }

    /// Divides a stored key into its database and its key within it.
    #[inline]
    pub fn split(stored: &[u8]) -> (Self, &[u8]) {
        let (id, key) = stored.split_first_chunk().expect("a stored key begins with its database");
        (Self(u64::from_be_bytes(*id)), key)
    }
}
