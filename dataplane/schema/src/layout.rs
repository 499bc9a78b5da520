use serde::{Deserialize, Serialize};
use toji_encoding::{
    CellSet,
    key::{self, DatabaseId, Direction},
    row,
};

use crate::{Result, Table, Tag, Value, cell};

/// How the rows of a table, or the entries of an index, become keys and cells.
///
/// Keys are appended to a buffer that already holds the database's prefix.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// From the root table down. The last is this table's or this index's own.
    pub levels: Vec<Level>,
    pub key: Vec<KeyColumn>,
    /// The columns that are stored as cells, in rising order.
    pub cells: Vec<usize>,
}

/// A tag in a key, and how many key columns come before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Level {
    pub tag: Tag,
    pub start: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyColumn {
    pub column: usize,
    pub direction: Direction,
}

impl Layout {
    pub fn tag(&self) -> Tag {
        self.levels.last().expect("a layout has its own level").tag
    }

    /// The table that it is interleaved in.
    pub fn parent(&self) -> Option<Tag> {
        self.levels.iter().nth_back(1).map(|level| level.tag)
    }

    pub fn key_position(&self, column: usize) -> Option<usize> {
        self.key.iter().position(|part| part.column == column)
    }

    pub fn holds(&self, column: usize) -> bool {
        self.key_position(column).is_some() || self.cells.binary_search(&column).is_ok()
    }

    /// The values of a row's key columns, in the key's order.
    pub fn key_of<'a>(&'a self, row: &'a [Value]) -> impl Iterator<Item = &'a Value> + Clone {
        self.key.iter().map(|part| &row[part.column])
    }

    /// Appends a key, given its values in order. Fewer values give the prefix that all
    /// such keys share. Returns where in `out` the slots for a commit timestamp begin.
    pub fn put_key<'a>(
        &self,
        out: &mut Vec<u8>,
        values: impl IntoIterator<Item = &'a Value>,
    ) -> Vec<usize> {
        let mut levels = self.levels.iter().peekable();
        let mut put_tags = |out: &mut Vec<u8>, position| {
            while let Some(level) = levels.next_if(|level| level.start == position) {
                key::put_tag(out, level.tag);
            }
        };
        let mut slots = Vec::new();
        put_tags(out, 0);
        for (position, (part, value)) in self.key.iter().zip(values).enumerate() {
            if matches!(value, Value::CommitTimestamp) {
                slots.push(out.len());
            }
            key::put(out, &cell::to_part(value), part.direction);
            put_tags(out, position + 1);
        }
        slots
    }

    /// The stored key, or prefix, with these values.
    pub fn stored_key<'a>(
        &self,
        database: DatabaseId,
        values: impl IntoIterator<Item = &'a Value>,
    ) -> Vec<u8> {
        let mut out = Vec::with_capacity(48);
        out.extend(database.prefix());
        self.put_key(&mut out, values);
        out
    }

    /// Appends all of a row's cells. Returns the numbers of those that are slots.
    pub fn put_cells(&self, out: &mut Vec<u8>, table: &Table, row: &[Value]) -> Vec<u32> {
        self.put_patch(out, table, row, |column| !row[column].is_null())
    }

    /// Appends a patch that sets or clears the `changed` columns.
    /// Returns the numbers of the cells that are slots.
    pub fn put_patch(
        &self,
        out: &mut Vec<u8>,
        table: &Table,
        row: &[Value],
        changed: impl Fn(usize) -> bool,
    ) -> Vec<u32> {
        let (mut slots, mut scratch) = (Vec::new(), Vec::new());
        for &column in self.cells.iter().filter(|column| changed(**column)) {
            let number = table.columns[column].cell;
            if matches!(row[column], Value::CommitTimestamp) {
                slots.push(number);
            }
            row::put(out, number, cell::encode(&row[column], &mut scratch));
        }
        slots
    }

    /// What a reader of these columns locks.
    pub fn cell_set(&self, table: &Table, columns: impl IntoIterator<Item = usize>) -> CellSet {
        let stored = columns.into_iter().filter(|column| self.cells.contains(column));
        stored.fold(CellSet::EXISTENCE, |set, column| set.with(table.columns[column].cell))
    }

    /// A whole row, from a stored key and its cells. Columns that this layout lacks are NULL.
    pub fn decode(&self, table: &Table, stored_key: &[u8], cells: &[u8]) -> Result<Vec<Value>> {
        let mut row = vec![Value::Null; table.columns.len()];
        self.decode_into(table, stored_key, cells, &mut row, |_| true)?;
        Ok(row)
    }

    /// Sets the `wanted` columns of `row`, of those that this layout holds.
    #[inline]
    pub fn decode_into(
        &self,
        table: &Table,
        stored_key: &[u8],
        cells: &[u8],
        row: &mut [Value],
        wanted: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let mut rest = DatabaseId::split(stored_key).1;
        let mut levels = self.levels.iter().peekable();
        let needed = self.key.iter().rposition(|part| wanted(part.column)).map_or(0, |at| at + 1);
        for (position, part) in self.key[..needed].iter().enumerate() {
            while levels.next_if(|level| level.start == position).is_some() {
                key::skip(&mut rest)?;
            }
            if wanted(part.column) {
                let ty = &table.columns[part.column].ty;
                row[part.column] = cell::from_part(key::take(&mut rest)?, ty)?;
            } else {
                key::skip(&mut rest)?;
            }
        }
        let mut stored = row::cells(cells);
        let mut next = stored.next().transpose()?;
        for &position in self.cells.iter().filter(|column| wanted(**column)) {
            let column = &table.columns[position];
            while next.is_some_and(|(number, _)| number < column.cell) {
                next = stored.next().transpose()?;
            }
            row[position] = match next {
                Some((number, Some(bytes))) if number == column.cell => {
                    cell::decode(bytes, &column.ty)?
                }
                _ => Value::Null,
            };
        }
        Ok(())
    }
}
