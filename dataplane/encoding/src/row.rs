//! Rows, as numbered cells.
//!
//! A row is its cells in rising order of number, each as `number, length + 1, bytes`. A NULL
//! cell is absent. A *patch* has the same form, and may also hold `number, 0` to clear a cell.

use serde::{Deserialize, Serialize};

use crate::{Error, Timestamp, key, varint};

/// A cell's number, and its bytes unless a patch clears it.
pub type Cell<'a> = (u32, Option<&'a [u8]>);

/// Appends a cell, whose number must be above all before it.
pub fn put(out: &mut Vec<u8>, number: u32, bytes: Option<&[u8]>) {
    varint::put(out, number.into());
    varint::put(out, bytes.map_or(0, |bytes| bytes.len() as u64 + 1));
    out.extend_from_slice(bytes.unwrap_or_default());
}

/// The cells of a row or a patch, in order.
#[inline]
pub fn cells(mut row: &[u8]) -> impl Iterator<Item = Result<Cell<'_>, Error>> {
    std::iter::from_fn(move || {
        (!row.is_empty()).then(|| {
            take(&mut row).ok_or_else(|| {
                row = &[];
                Error::Malformed("row")
            })
        })
    })
}

#[inline]
fn take<'a>(row: &mut &'a [u8]) -> Option<Cell<'a>> {
    let number = varint::take(row)?.try_into().ok()?;
    match varint::take(row)?.checked_sub(1) {
        Some(length) => Some((number, Some(row.split_off(..length.try_into().ok()?)?))),
        None => Some((number, None)),
    }
}

/// `row` with the cells of `patch` set or cleared.
pub fn merge(row: &[u8], patch: &[u8]) -> Result<Vec<u8>, Error> {
    let mut out = Vec::with_capacity(row.len().max(patch.len()));
    let mut old = cells(row);
    let mut next_old = old.next().transpose()?;
    for cell in cells(patch) {
        let (number, bytes) = cell?;
        while let Some((old_number, old_bytes)) = next_old.filter(|cell| cell.0 <= number) {
            if old_number < number {
                put(&mut out, old_number, old_bytes);
            }
            next_old = old.next().transpose()?;
        }
        if bytes.is_some() {
            put(&mut out, number, bytes);
        }
    }
    while let Some((number, bytes)) = next_old {
        put(&mut out, number, bytes);
        next_old = old.next().transpose()?;
    }
    Ok(out)
}

/// Writes `timestamp` over the first eight bytes of each of these cells,
/// as [`key::micros_to_bytes`] gives it.
pub fn fill_slots(row: &[u8], numbers: &[u32], timestamp: Timestamp) -> Vec<u8> {
    let mut out = Vec::with_capacity(row.len());
    for (number, bytes) in cells(row).flatten() {
        put(&mut out, number, bytes);
        if let Some(bytes) = bytes.filter(|bytes| bytes.len() >= 8 && numbers.contains(&number)) {
            let start = out.len() - bytes.len();
            out[start..start + 8].copy_from_slice(&key::micros_to_bytes(timestamp.0 as i64));
        }
    }
    out
}

/// The cells that a lock covers. Whether the row exists is a cell too.
///
/// Numbers share 63 bits, so two sets may seem to meet when they don't, but never the reverse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CellSet(u64);

impl CellSet {
    pub const NONE: Self = Self(0);
    pub const EXISTENCE: Self = Self(1 << 63);
    pub const ALL: Self = Self(u64::MAX);

    pub fn with(self, number: u32) -> Self {
        Self(self.0 | 1 << (number % 63))
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// The cells that a patch changes.
    pub fn of_patch(patch: &[u8]) -> Self {
        cells(patch).flatten().fold(Self::NONE, |set, (number, _)| set.with(number))
    }
}
