use serde::{Deserialize, Serialize};

use crate::{Column, Error, KeyColumn, Layout, Result, State, Tag, Value};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub name: String,
    pub synonym: Option<String>,
    pub columns: Vec<Column>,
    /// The lowest cell number never used.
    pub next_cell: u32,
    /// Its key is the primary key.
    pub layout: Layout,
    pub parent: Option<Parent>,
    pub indexes: Vec<Index>,
    pub foreign_keys: Vec<ForeignKey>,
    pub checks: Vec<Check>,
    pub deletion_policy: Option<DeletionPolicy>,
}

/// The table that another is interleaved in. The child's key begins with the parent's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parent {
    pub table: Tag,
    /// `None` is a plain INTERLEAVE IN, whose rows need no parent row.
    pub on_delete: Option<OnDelete>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnDelete {
    NoAction,
    Cascade,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub name: String,
    /// The key is the declared columns and then the rest of the primary key. A unique index keeps
    /// that rest in cells, so that two rows that clash have one key.
    pub layout: Layout,
    /// How many of the key's columns were declared.
    pub declared: usize,
    pub storing: Vec<usize>,
    pub unique: bool,
    pub null_filtered: bool,
    /// The columns of its `WHERE … IS NOT NULL`.
    pub where_not_null: Vec<usize>,
    /// Made for foreign keys, and dropped with the last of them.
    pub managed: bool,
    pub state: State,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ForeignKey {
    pub name: String,
    pub columns: Vec<usize>,
    pub referenced_table: Tag,
    pub referenced_columns: Vec<usize>,
    pub on_delete: OnDelete,
    pub enforced: bool,
    /// The index whose key begins with `columns`, in their order. There is none if the primary
    /// key does so, or if the constraint is not enforced.
    pub index: Option<Tag>,
    /// The unique index on `referenced_columns`, in their order, unless they are the primary key.
    pub referenced_index: Option<Tag>,
    pub state: State,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub sql: String,
    pub state: State,
}

/// Rows are deleted once this TIMESTAMP column is so many days old.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeletionPolicy {
    pub column: usize,
    pub days: i64,
}

impl Table {
    pub fn tag(&self) -> Tag {
        self.layout.tag()
    }

    /// The position of the public column with this name.
    pub fn column_named(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| {
            column.name.eq_ignore_ascii_case(name) && column.state == State::Public
        })
    }

    pub fn require_column(&self, name: &str) -> Result<usize> {
        let missing = || format!("Column not found in table {}: {name}", self.name);
        self.column_named(name).ok_or_else(|| Error::not_found(missing()))
    }

    pub fn index(&self, tag: Tag) -> Option<&Index> {
        self.indexes.iter().find(|index| index.tag() == tag)
    }

    /// The index with this name, in any state.
    pub fn index_named(&self, name: &str) -> Option<&Index> {
        self.indexes.iter().find(|index| index.name.eq_ignore_ascii_case(name))
    }

    pub(crate) fn value_from_wire(
        &self,
        column: usize,
        wire: &prost_types::Value,
    ) -> Result<Value> {
        let Column { name, ty, .. } = &self.columns[column];
        Value::from_wire(wire, ty).ok_or_else(|| {
            let table = &self.name;
            Error::precondition(format!(
                "Invalid value for column {name} in table {table}: Expected {ty}."
            ))
        })
    }
}

impl Index {
    pub fn tag(&self) -> Tag {
        self.layout.tag()
    }

    pub fn declared_key(&self) -> &[KeyColumn] {
        &self.layout.key[..self.declared]
    }

    /// The columns where a NULL keeps a row out of the index.
    pub fn filtered_columns(&self) -> impl Iterator<Item = usize> {
        let key = if self.null_filtered { self.declared_key() } else { &[] };
        key.iter().map(|part| part.column).chain(self.where_not_null.iter().copied())
    }

    /// Whether the row has an entry.
    pub fn includes(&self, row: &[Value]) -> bool {
        self.filtered_columns().all(|column| !row[column].is_null())
    }
}
