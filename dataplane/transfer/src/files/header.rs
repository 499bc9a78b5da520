//! Matching a file's names to a table's columns, and holding its values to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use toji_schema::{Column, Table, Type, Value};

use super::ReadOptions;
use crate::shape::Shape;
use crate::text::{Parser, excerpt};

pub struct Columns<'a> {
    pub table: &'a Arc<Table>,
    pub options: &'a ReadOptions,
    /// One for each of the table's columns.
    parsers: Vec<Parser<'a>>,
    /// By their loose names. One that two columns share names neither.
    loose: BTreeMap<String, Option<usize>>,
}

/// `User ID`, `user_id` and `UserId` are one name.
fn loose(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

pub fn has_default(column: &Column) -> bool {
    column.default.is_some() || column.identity.is_some()
}

impl<'a> Columns<'a> {
    pub fn new(table: &'a Arc<Table>, options: &'a ReadOptions) -> Self {
        let mut names = BTreeMap::new();
        for (position, column) in table.columns.iter().enumerate() {
            names
                .entry(loose(&column.name))
                .and_modify(|own| *own = None)
                .or_insert(Some(position));
        }
        let parsers = vec![Parser::new(&options.text); table.columns.len()];
        Self { table, options, parsers, loose: names }
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.table.column_named(name.trim()).or_else(|| *self.loose.get(&loose(name))?)
    }

    /// The column that a name's values go to, if they go anywhere.
    pub fn target(&self, name: &str) -> Result<Option<usize>> {
        let Some(position) = self.find(name) else {
            ensure!(
                self.options.ignore_unknown_columns,
                "table {} has no column {}, only {}; --ignore-unknown-columns leaves it out",
                self.table.name,
                excerpt(name),
                self.all_names(),
            );
            return Ok(None);
        };
        Ok(self.table.columns[position].generated.is_none().then_some(position))
    }

    pub fn all_names(&self) -> String {
        Shape::new(self.table, 0..self.table.columns.len()).names().join(", ")
    }

    /// The shape of rows that have these columns, if such rows can be written.
    pub fn shape(&self, positions: impl IntoIterator<Item = usize>) -> Result<Shape> {
        let shape = Shape::new(self.table, positions);
        for (position, column) in self.table.columns.iter().enumerate() {
            let is_needed = column.not_null || self.table.layout.key_position(position).is_some();
            match shape.positions.iter().filter(|own| **own == position).count() {
                0 if is_needed && !has_default(column) && column.generated.is_none() => {
                    bail!("column {} is missing, and has no default", column.name)
                }
                2.. => bail!("column {} is there twice", column.name),
                _ => {}
            }
        }
        ensure!(!shape.positions.is_empty(), "there is no column of table {}", self.table.name);
        Ok(shape)
    }

    /// What `read` makes for a column, if the column can hold it.
    #[inline]
    pub fn value(
        &mut self,
        position: usize,
        read: impl FnOnce(&mut Parser, &Type) -> Result<Value>,
    ) -> Result<Value> {
        let column = &self.table.columns[position];
        let value = read(&mut self.parsers[position], &column.ty)
            .and_then(|value| Ok(column.check(&self.table.name, &value).and(Ok(value))?));
        value.with_context(|| format!("column {}", column.name))
    }

    pub fn tell_of_assumptions(&self) {
        for (column, parser) in self.table.columns.iter().zip(&self.parsers) {
            if parser.assumed_utc {
                let name = &column.name;
                eprintln!(
                    "Column {name} has times with no zone, read as UTC. --time-zone names another."
                );
            }
        }
    }
}
