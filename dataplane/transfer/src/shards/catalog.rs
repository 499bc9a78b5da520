//! What a shard's catalog says, in the same terms for either kind of server.

use std::collections::{BTreeMap, BTreeSet};

use toji_schema::{Column, Type};

#[derive(Default)]
pub struct Catalog {
    /// By name, which has its schema unless that is the usual one.
    pub tables: BTreeMap<String, SourceTable>,
    /// Views, routines and the like, none of which is carried over.
    pub others: BTreeSet<String>,
}

#[derive(Default)]
pub struct SourceTable {
    /// As it stands in a FROM clause.
    pub from: String,
    pub columns: Vec<SourceColumn>,
    pub primary_key: Vec<String>,
    pub indexes: Vec<SourceIndex>,
    pub foreign_keys: Vec<SourceKey>,
    /// What it has that is not carried over.
    pub notes: Vec<String>,
}

pub struct SourceColumn {
    pub name: String,
    /// Its type, in the source's words.
    pub declared: String,
    pub mapped: Mapped,
    pub not_null: bool,
    pub default: Option<Fallback>,
    pub ignores_case: bool,
    /// The values of an enum.
    pub choices: Vec<String>,
}

/// Where a value comes from when an insert gives none.
#[derive(Debug, PartialEq)]
pub enum Fallback {
    Counter { is_rising: bool },
    Now,
    Uuid,
    Literal(String),
    Expression(String),
    Generated,
}

/// What becomes of a type.
#[derive(Clone)]
pub struct Mapped {
    pub ty: Type,
    pub length: Option<u32>,
    /// SQL that gives the value as text, with `{}` for the column.
    pub select: &'static str,
    /// How it does not carry over exactly.
    pub caveat: Option<&'static str>,
}

pub struct SourceIndex {
    pub name: String,
    /// Each with whether it descends.
    pub columns: Vec<(String, bool)>,
    pub unique: bool,
}

pub struct SourceKey {
    pub name: String,
    /// Each with the column that it refers to.
    pub columns: Vec<(String, String)>,
    pub table: String,
    /// Such as `CASCADE`.
    pub on_delete: String,
    pub on_update: String,
}

pub const NO_ZONE: &str = "it has no time zone, and is read in that of --time-zone, or else UTC";
pub const JSON: &str = "it is normalised, and a number that a double cannot hold is an error";
pub const AS_TEXT: &str = "there is no such type, so it is kept as text";

impl Mapped {
    pub fn to(ty: Type) -> Self {
        Self { ty, length: None, select: "{}", caveat: None }
    }

    pub fn text(length: Option<u32>) -> Self {
        let length = length.filter(|length| (1..=Column::MAX_STRING_LENGTH).contains(length));
        Self { length, ..Self::to(Type::String) }
    }

    pub fn decimal(precision: i64, scale: i64) -> Self {
        match precision - scale <= 29 && scale <= 9 {
            true => Self::to(Type::Numeric),
            false => Self::to(Type::String).but(
                "it is wider than NUMERIC's 29 digits before the point and 9 after, so it is kept \
                 as text; make it NUMERIC if the values fit",
            ),
        }
    }

    pub fn by(self, select: &'static str) -> Self {
        Self { select, ..self }
    }

    pub fn but(self, caveat: &'static str) -> Self {
        Self { caveat: Some(caveat), ..self }
    }
}

impl SourceTable {
    pub fn column(&self, name: &str) -> Option<&SourceColumn> {
        let exact = self.columns.iter().find(|column| column.name == name);
        exact.or_else(|| self.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name)))
    }

    /// The columns of an index, whose rows in the catalog come one after another.
    pub fn index(&mut self, name: String, unique: bool) -> &mut Vec<(String, bool)> {
        if self.indexes.last().is_none_or(|last| last.name != name) {
            self.indexes.push(SourceIndex { name, columns: Vec::new(), unique });
        }
        &mut self.indexes.last_mut().expect("there is one").columns
    }

    /// The same for a foreign key, given with its next column.
    pub fn add_to_foreign_key(&mut self, key: SourceKey) {
        match self.foreign_keys.last_mut().filter(|last| last.name == key.name) {
            Some(last) => last.columns.extend(key.columns),
            None => self.foreign_keys.push(key),
        }
    }
}

impl Catalog {
    /// Takes note of something that is not carried over, with its table if it has one.
    pub fn leave_out(&mut self, table: &str, what: String) {
        match self.tables.get_mut(table) {
            Some(table) => table.notes.push(what),
            None => drop(self.others.insert(what)),
        }
    }

    /// Each with whether the rows of shards that differ in it can still be copied.
    fn facts(&self) -> BTreeMap<String, bool> {
        let mut facts = BTreeMap::new();
        for (name, table) in &self.tables {
            facts.insert(
                format!("table {name} with primary key ({})", table.primary_key.join(", ")),
                false,
            );
            for SourceColumn { name: column, declared, not_null, default, ignores_case, .. } in
                &table.columns
            {
                facts.insert(format!("column {name}.{column} {declared}"), false);
                facts.extend(not_null.then(|| (format!("NOT NULL on {name}.{column}"), true)));
                facts.extend(
                    ignores_case.then(|| (format!("case-insensitive {name}.{column}"), true)),
                );
                facts.extend(
                    default
                        .as_ref()
                        .map(|own| (format!("default {own:?} on {name}.{column}"), true)),
                );
            }
            for SourceIndex { columns, unique, .. } in &table.indexes {
                let columns: Vec<_> = columns.iter().map(|(column, _)| &**column).collect();
                let kind = if *unique { "unique index" } else { "index" };
                facts.insert(format!("{kind} on {name} ({})", columns.join(", ")), true);
            }
            for SourceKey { columns, table, on_delete, .. } in &table.foreign_keys {
                let columns: Vec<_> = columns.iter().map(|(column, _)| &**column).collect();
                let columns = columns.join(", ");
                facts.insert(
                    format!(
                        "foreign key from {name} ({columns}) to {table}, ON DELETE {on_delete}"
                    ),
                    true,
                );
            }
        }
        facts
    }

    /// How `other` differs from this one, each with whether a copy can go ahead.
    pub fn differences(&self, other: &Self) -> Vec<(String, bool)> {
        let (ours, theirs) = (self.facts(), other.facts());
        let only = |verb: &str, these: &BTreeMap<String, bool>, those: &BTreeMap<String, bool>| {
            let only = these.iter().filter(|(fact, _)| !those.contains_key(*fact));
            only.map(|(fact, is_mild)| (format!("{verb} {fact}"), *is_mild)).collect::<Vec<_>>()
        };
        [only("lacks", &ours, &theirs), only("has", &theirs, &ours)].concat()
    }
}
