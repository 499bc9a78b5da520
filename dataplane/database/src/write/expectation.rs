use toji_schema::{Code, Error, Layout, Table, Tag, list};

use crate::Database;
use crate::error::aborted;

/// That a committed row exists, or that it does not.
#[derive(Clone, Copy)]
pub(super) struct Expectation {
    pub rule: Rule,
    /// Of several that fail, the earliest is reported.
    pub order: usize,
}

/// The reason for an expectation, and so the error if it fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rule {
    Inserted,
    Updated,
    /// The row was just read. Saying so lets the write lock only the cells that it changes.
    Seen,
    ParentOf(Tag),
    UniqueIn(Tag),
    ReferencedBy {
        table: Tag,
        foreign_key: usize,
    },
}

impl Rule {
    pub fn wants_row(self) -> bool {
        !matches!(self, Self::Inserted | Self::UniqueIn(_))
    }

    /// `key` is a stored key of the table or index with this tag.
    pub fn error(self, database: &Database, tag: Tag, key: &[u8]) -> Error {
        let row = |table: &Table| describe_key(table, layout_of(table, tag), key);
        match self {
            Self::Inserted => {
                let table = database.table(tag);
                let message = format!("Row {} in table {} already exists", row(table), table.name);
                Error::new(Code::AlreadyExists, message)
            }
            Self::Updated => {
                let table = database.table(tag);
                let (row, name) = (row(table), &table.name);
                Error::not_found(format!(
                    "Row {row} in table {name} is missing. Row cannot be updated."
                ))
            }
            Self::Seen => aborted("another transaction deleted a row that it updates"),
            Self::ParentOf(child) => {
                let (parent, child) = (database.table(tag), &database.table(child).name);
                Error::not_found(format!(
                    "Parent row {} in table {} is missing. A row of {child} cannot be written.",
                    row(parent),
                    parent.name
                ))
            }
            Self::UniqueIn(table) => {
                let table = database.table(table);
                let index = table.index(tag).map_or("", |index| &index.name);
                let message = format!(
                    "Unique index violation on index {index} at index key {}. It conflicts with \
                     another row in table {}.",
                    row(table),
                    table.name
                );
                Error::new(Code::AlreadyExists, message)
            }
            Self::ReferencedBy { table, foreign_key } => {
                let table = database.table(table);
                let foreign_key = &table.foreign_keys[foreign_key];
                let referenced = database.table(foreign_key.referenced_table);
                let name = |&column: &usize| referenced.columns[column].name.as_str();
                Error::precondition(format!(
                    "Foreign key constraint `{}` is violated on table `{}`. Cannot find referenced \
                     values {} in {}({}).",
                    foreign_key.name,
                    table.name,
                    row(referenced),
                    referenced.name,
                    foreign_key.referenced_columns.iter().map(name).collect::<Vec<_>>().join(", ")
                ))
            }
        }
    }
}

/// The layout of the table's index with this tag, or else its own.
pub(crate) fn layout_of(table: &Table, tag: Tag) -> &Layout {
    table.index(tag).map_or(&table.layout, |index| &index.layout)
}

pub(crate) fn describe_key(table: &Table, layout: &Layout, key: &[u8]) -> String {
    let row = layout.decode(table, key, &[]);
    format!("[{}]", row.map(|row| list(layout.key_of(&row))).unwrap_or_default())
}
