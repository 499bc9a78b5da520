//! From stored keys and tags back to the tables and indexes that users know.

use toji_encoding::key::{self, DatabaseId, Part};
use toji_encoding::{CellSet, KeyRange};
use toji_schema::{Index, Layout, Table, Tag, Value, list};

use crate::Database;

/// A table, or an index of it.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub name: &'a str,
    pub table: &'a Table,
    pub index: Option<&'a Index>,
    pub layout: &'a Layout,
}

impl Source<'_> {
    /// The table at the top of its interleaving, or its own tag.
    pub fn root(&self) -> Tag {
        self.layout.levels[0].tag
    }

    /// Such as `Users.Name`. A set with none of its columns stands for `_exists`.
    pub(crate) fn columns(self, cells: CellSet) -> impl Iterator<Item = String> {
        let columns = self.layout.cells.iter().map(move |&column| &self.table.columns[column]);
        let mut names = columns.filter(move |own| cells.meets(CellSet::NONE.with(own.cell)));
        let first = names.next().map_or("_exists", |column| &column.name);
        let names = [first].into_iter().chain(names.map(|column| &*column.name));
        names.map(move |column| format!("{}.{column}", self.name))
    }
}

impl Database {
    /// Each table, and then its indexes.
    pub fn sources(&self) -> impl Iterator<Item = Source<'_>> {
        self.schema.tables().flat_map(|table| {
            let own = Source { name: &table.name, table, index: None, layout: &table.layout };
            let indexes = table.indexes.iter().map(move |index| Source {
                name: &index.name,
                index: Some(index),
                layout: &index.layout,
                ..own
            });
            [own].into_iter().chain(indexes)
        })
    }

    pub fn source(&self, tag: Tag) -> Option<Source<'_>> {
        self.sources().find(|source| source.layout.tag() == tag)
    }

    /// The stored keys of a root table with all that is interleaved in it, or of a global index.
    pub fn keys_under(&self, root: Tag) -> KeyRange {
        let mut prefix = self.id.key(&[]);
        key::put_tag(&mut prefix, root);
        KeyRange::prefix(&prefix)
    }

    /// A key or a boundary as a user would write it, such as `Users(1042)`, unless it is outside
    /// the tables.
    pub fn describe_key(&self, stored: &[u8]) -> Option<String> {
        let (id, mut rest) = stored.get(DatabaseId::LENGTH..).map(|_| DatabaseId::split(stored))?;
        let (mut tag, mut length) = (None, 0);
        while let Ok(part) = key::take(&mut rest) {
            match part {
                Part::Tag(own) => tag = Some(own),
                _ => length += 1,
            }
        }
        let tag = tag.filter(|&tag| id == self.id && tag != 0)?;
        let Some(Source { name, table, layout, .. }) = self.source(tag) else {
            return Some("(dropped)".into());
        };
        let mut row = vec![Value::Null; table.columns.len()];
        let is_given = |column| layout.key_position(column).is_some_and(|at| at < length);
        layout.decode_into(table, stored, &[], &mut row, is_given).ok()?;
        Some(format!("{name}({})", list(layout.key_of(&row).take(length))))
    }
}
