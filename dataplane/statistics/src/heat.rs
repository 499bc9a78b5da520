//! The load on each range of keys, as the columns of a heat map.

use std::ops::AddAssign;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use toji_encoding::Timestamp;
use toji_encoding::key::{self, DatabaseId, Part};

/// About so many cells share a frame's load evenly.
const CELLS: usize = 192;
/// While there are few tables, even a quiet one is cut into this many.
const LEAST_CELLS_IN_GROUP: usize = 16;
const MOST_CELLS: usize = 2 * CELLS;

/// Sums over a frame's time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Heat {
    pub rows_read: f32,
    pub rows_written: f32,
    pub bytes: f32,
    pub cpu_seconds: f32,
    pub lock_wait_seconds: f32,
    /// In point reads.
    pub units: f32,
}

impl AddAssign for Heat {
    fn add_assign(&mut self, other: Self) {
        self.rows_read += other.rows_read;
        self.rows_written += other.rows_written;
        self.bytes += other.bytes;
        self.cpu_seconds += other.cpu_seconds;
        self.lock_wait_seconds += other.lock_wait_seconds;
        self.units += other.units;
    }
}

/// The stored keys from `first` to `last`, all in one group. A hot key has a cell to itself.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cell {
    pub first: Bytes,
    pub last: Bytes,
    pub heat: Heat,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Frame {
    pub end: Timestamp,
    pub cells: Vec<Cell>,
    /// Where splits began at the end, and the numbers of their nodes.
    pub splits: Vec<(Bytes, u32)>,
}

/// The database, and the tag of the root table or global index, that a stored key lies under.
/// The instance's and the databases' own records have none.
pub fn group_of(stored: &[u8]) -> Option<(DatabaseId, u32)> {
    let (database, mut key) =
        stored.get(DatabaseId::LENGTH..).map(|_| DatabaseId::split(stored))?;
    match key::take(&mut key) {
        Ok(Part::Tag(tag)) if tag > 0 && database >= DatabaseId::FIRST_USER => {
            Some((database, tag))
        }
        _ => None,
    }
}

impl Frame {
    /// One for all the time of these.
    pub(crate) fn merge(frames: Vec<Self>, end: Timestamp) -> Option<Self> {
        let splits = frames.last()?.splits.clone();
        let cells = condense(frames.into_iter().flat_map(|frame| frame.cells).collect());
        Some(Self { end, cells, splits })
    }
}

/// Joins neighbours until there are few enough.
pub(crate) fn condense(mut cells: Vec<Cell>) -> Vec<Cell> {
    cells.sort_unstable_by(|a, b| (&a.first, &a.last).cmp(&(&b.first, &b.last)));
    cells.dedup_by(|next, cell| {
        let is_same = (&next.first, &next.last) == (&cell.first, &cell.last);
        if is_same {
            cell.heat += next.heat;
        }
        is_same
    });
    let sum = |of: fn(&Heat) -> f32| cells.iter().map(|cell| of(&cell.heat)).sum::<f32>();
    let (units, waits) = (sum(|heat| heat.units), sum(|heat| heat.lock_wait_seconds));
    // A key with many of the lock waits stands out too, but they cannot take all the cells.
    let weight = |Cell { heat, .. }: &Cell| {
        heat.units / units.max(f32::MIN_POSITIVE) + heat.lock_wait_seconds / (4.0 * waits).max(0.1)
    };
    let groups: Vec<_> = cells.chunk_by(|a, b| group_of(&a.first) == group_of(&b.first)).collect();
    let least = (CELLS / 2 / groups.len().max(1)).clamp(1, LEAST_CELLS_IN_GROUP);
    let mut joined = Vec::<Cell>::new();
    for group in groups {
        let step = (group.iter().map(weight).sum::<f32>() / least as f32).min(1.0 / CELLS as f32);
        let mut filled = f32::INFINITY;
        for cell in group {
            match joined.last_mut() {
                Some(open) if filled < step && weight(cell) < step => {
                    open.last = (&open.last).max(&cell.last).clone();
                    open.heat += cell.heat;
                }
                _ => {
                    joined.push(cell.clone());
                    filled = 0.0;
                }
            }
            filled += weight(cell);
        }
    }
    if joined.len() > MOST_CELLS {
        joined.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
        joined.truncate(MOST_CELLS);
        joined.sort_by(|a, b| a.first.cmp(&b.first));
    }
    joined
}

#[cfg(test)]
mod tests {
    use toji_encoding::key::Direction;

    use super::*;

    fn cell(tag: u32, id: i64, units: f32) -> Cell {
        let mut stored = DatabaseId::FIRST_USER.key(&[]);
        key::put_tag(&mut stored, tag);
        key::put(&mut stored, &Part::Int(id), Direction::Ascending);
        let heat = Heat { units, ..Heat::default() };
        Cell { first: stored.clone().into(), last: stored.into(), heat }
    }

    #[test]
    fn cells_keep_the_load_the_tables_and_a_hot_key_apart() {
        let even = (0..20_000).map(|id| cell(1 + id as u32 % 2, id, 1.0));
        let cells = condense(even.chain((0..500).map(|_| cell(1, 1042, 1.0))).collect());
        assert!((CELLS / 2..=MOST_CELLS).contains(&cells.len()), "{}", cells.len());
        assert_eq!(cells.iter().map(|cell| cell.heat.units).sum::<f32>(), 20_500.0);
        assert!(cells.iter().all(|cell| group_of(&cell.first) == group_of(&cell.last)));
        assert!(cells.contains(&cell(1, 1042, 501.0)));
    }

    #[test]
    fn of_very_many_tables_the_busiest_are_kept() {
        let cells = condense((1..5000).map(|tag| cell(tag, 0, tag as f32)).collect());
        assert_eq!((cells.len(), cells.last()), (MOST_CELLS, Some(&cell(4999, 0, 4999.0))));
    }
}
