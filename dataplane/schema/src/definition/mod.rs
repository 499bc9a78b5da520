mod column;
mod sequence;
mod table;

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use column::{Column, Generated};
pub use sequence::Sequence;
use serde::{Deserialize, Serialize};
pub use table::{Check, DeletionPolicy, ForeignKey, Index, OnDelete, Parent, Table};

use crate::{Error, Result, Value};

/// Names a table, an index or a sequence for good. Zero is for the database's own records.
pub type Tag = u32;

/// Options, by their names in lower case.
pub type Options = BTreeMap<String, Value>;

/// How far an online change has brought a column, an index or a constraint.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// Writes maintain or enforce it, but old rows may not agree yet, so nothing reads it.
    WriteOnly,
    /// A write-only index whose old rows are being written in bulk, with no locks.
    Filling,
    /// Write-only again after that. A transaction from before must not take it for unchanged.
    Filled,
    Public,
}

/// One version of a database's definition. Names are compared without regard to case,
/// and one in a named schema is `schema.name`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    /// For whoever stores the schema to set. DDL leaves it alone.
    pub version: u64,
    /// The highest tag ever given out.
    pub last_tag: Tag,
    tables: BTreeMap<Tag, Arc<Table>>,
    /// The names and synonyms of the tables, sorted by [`compare_names`].
    table_names: Vec<(Arc<str>, Tag)>,
    pub views: Vec<Arc<View>>,
    pub routines: Vec<Arc<Routine>>,
    pub sequences: Vec<Sequence>,
    pub named_schemas: Vec<String>,
    pub options: Options,
    pub proto_bundle: Option<Arc<ProtoBundle>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub name: String,
    pub sql: String,
    /// SQL SECURITY DEFINER, rather than INVOKER.
    pub definer_rights: bool,
}

/// A function that a user defined in SQL.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Routine {
    pub name: String,
    /// All that follows its name in CREATE FUNCTION.
    pub definition: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ProtoBundle {
    /// The full names of the messages and enums that SQL may use.
    pub types: BTreeSet<String>,
    /// An encoded `FileDescriptorSet` that defines them.
    pub descriptors: Vec<u8>,
}

fn compare_names(a: &str, b: &str) -> Ordering {
    let lower = |byte: u8| byte.to_ascii_lowercase();
    a.bytes().map(lower).cmp(b.bytes().map(lower))
}

impl Schema {
    /// In the order of their creation, so parents come before their children.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables.values()
    }

    pub fn table(&self, tag: Tag) -> Option<&Arc<Table>> {
        self.tables.get(&tag)
    }

    /// The table with this name or synonym.
    pub fn table_named(&self, name: &str) -> Option<&Arc<Table>> {
        self.table(self.table_names[self.search_names(name).ok()?].1)
    }

    pub fn require_table(&self, name: &str) -> Result<&Arc<Table>> {
        self.table_named(name).ok_or_else(|| Error::not_found(format!("Table not found: {name}")))
    }

    /// The index with this name, in any state, and its table.
    pub fn index_named(&self, name: &str) -> Option<(&Arc<Table>, &Index)> {
        self.tables().find_map(|table| Some((table, table.index_named(name)?)))
    }

    pub fn view_named(&self, name: &str) -> Option<&Arc<View>> {
        self.views.iter().find(|view| view.name.eq_ignore_ascii_case(name))
    }

    pub fn routine_named(&self, name: &str) -> Option<&Arc<Routine>> {
        self.routines.iter().find(|routine| routine.name.eq_ignore_ascii_case(name))
    }

    pub fn sequence(&self, tag: Tag) -> Option<&Sequence> {
        self.sequences.iter().find(|sequence| sequence.tag == tag)
    }

    pub fn sequence_named(&self, name: &str) -> Option<&Sequence> {
        let named = |own: &String| own.eq_ignore_ascii_case(name);
        self.sequences.iter().find(|sequence| sequence.name.as_ref().is_some_and(named))
    }

    /// The sequence of the identity column `table.column`.
    pub fn identity_named(&self, name: &str) -> Option<&Sequence> {
        let (table, column) = name.rsplit_once('.')?;
        let table = self.table_named(table)?;
        self.sequence(table.columns[table.column_named(column)?].identity?)
    }

    /// The tables that are interleaved directly in this one.
    pub fn children(&self, table: Tag) -> impl Iterator<Item = &Arc<Table>> {
        self.tables().filter(move |child| child.parent.is_some_and(|parent| parent.table == table))
    }

    /// The indexes, of any table, that are interleaved directly in this one.
    pub fn indexes_in(&self, table: Tag) -> impl Iterator<Item = (&Arc<Table>, &Index)> {
        self.tables()
            .flat_map(|of| of.indexes.iter().map(move |index| (of, index)))
            .filter(move |(_, index)| index.layout.parent() == Some(table))
    }

    /// The foreign keys that refer to this table, each with its own table.
    pub fn references_to(&self, table: Tag) -> impl Iterator<Item = (&Arc<Table>, &ForeignKey)> {
        self.tables()
            .flat_map(|from| from.foreign_keys.iter().map(move |key| (from, key)))
            .filter(move |(_, key)| key.referenced_table == table)
    }

    /// A database option whose value is a string.
    pub fn text_option(&self, name: &str) -> Option<&str> {
        match self.options.get(name)? {
            Value::String(text) => Some(text),
            _ => None,
        }
    }

    pub fn new_tag(&mut self) -> Tag {
        self.last_tag += 1;
        self.last_tag
    }

    /// Adds a table, or replaces the one with its tag.
    pub fn put_table(&mut self, table: Table) {
        self.remove_table(table.tag());
        for name in std::iter::once(&table.name).chain(&table.synonym) {
            let (Ok(at) | Err(at)) = self.search_names(name);
            self.table_names.insert(at, (name.as_str().into(), table.tag()));
        }
        self.tables.insert(table.tag(), Arc::new(table));
    }

    pub fn remove_table(&mut self, tag: Tag) {
        if self.tables.remove(&tag).is_some() {
            self.table_names.retain(|(_, named)| *named != tag);
        }
    }

    fn search_names(&self, name: &str) -> Result<usize, usize> {
        self.table_names.binary_search_by(|(own, _)| compare_names(own, name))
    }
}
