//! Some of a table's columns, and the count and checksum of rows of them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use toji_schema::{Column, Table, Value, list, packed};
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone)]
pub struct Shape {
    pub table: Arc<Table>,
    /// Positions in the table.
    pub positions: Arc<[usize]>,
}

impl Shape {
    pub fn new(table: &Arc<Table>, positions: impl IntoIterator<Item = usize>) -> Self {
        Self { table: table.clone(), positions: positions.into_iter().collect() }
    }

    /// The columns that can be written. The rest follow from them.
    pub fn writable(table: &Arc<Table>) -> Self {
        Self::new(table, (0..table.columns.len()).filter(|&c| table.columns[c].generated.is_none()))
    }

    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        self.positions.iter().map(|&position| &self.table.columns[position])
    }

    pub fn names(&self) -> Vec<String> {
        self.columns().map(|column| column.name.clone()).collect()
    }

    /// A row's primary key, as far as it has one.
    pub fn describe_key(&self, row: &[Value]) -> String {
        let place = |column| self.positions.iter().position(|&own| own == column);
        let key = self.table.layout.key.iter().filter_map(|part| row.get(place(part.column)?));
        format!("({})", list(key))
    }
}

/// It does not depend on the order of the rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub rows: u64,
    pub checksum: u64,
}

impl Tally {
    pub fn add<'a>(&mut self, row: impl IntoIterator<Item = &'a Value>, buffer: &mut [Vec<u8>; 2]) {
        let [bytes, scratch] = buffer;
        bytes.clear();
        row.into_iter().for_each(|value| packed::put(bytes, value, scratch));
        *self = [*self, Self { rows: 1, checksum: xxh3_64(bytes) }].into_iter().sum();
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |all, one| Self {
            rows: all.rows + one.rows,
            checksum: all.checksum.wrapping_add(one.checksum),
        })
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}, checksum {:016x}", crate::progress::rows(self.rows), self.checksum)
    }
}
