//! A database's DDL, as a schema that can be looked into and printed again.

use std::sync::Arc;

use anyhow::{Context, Result};
use toji_schema::{ForeignKey, OnDelete, Schema, Table};
use toji_sql::{apply_ddl, print_ddl, split_statements};

#[derive(Clone, Default)]
pub struct Definition {
    pub schema: Schema,
    /// Of the proto bundle's types.
    pub descriptors: Vec<u8>,
}

/// A name for use in a statement, whatever words it is made of.
pub fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('.', "`.`"))
}

pub fn quoted_list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    names.into_iter().map(quoted).collect::<Vec<_>>().join(", ")
}

impl Definition {
    pub fn new(statements: &[impl AsRef<str>], descriptors: Vec<u8>) -> Result<Self> {
        let mut definition = Self { schema: Schema::default(), descriptors };
        for statement in statements.iter().map(AsRef::as_ref) {
            let first_line = statement.lines().next().unwrap_or_default();
            definition.apply(statement).with_context(|| format!("in `{first_line}`"))?;
        }
        Ok(definition)
    }

    pub fn from_script(script: &str, descriptors: Vec<u8>) -> Result<Self> {
        Self::new(&split_statements(script.trim_start_matches('\u{feff}'))?, descriptors)
    }

    /// Options are taken to be this database's, whichever one the statement names.
    pub fn apply(&mut self, statement: &str) -> toji_schema::Result<()> {
        let database = statement.split_whitespace().nth(2).unwrap_or_default().trim_matches('`');
        self.schema = apply_ddl(&self.schema, database, statement, &self.descriptors)?.schema;
        Ok(())
    }

    pub fn script(&self, database: &str) -> String {
        print_ddl(&self.schema, database)
            .iter()
            .map(|statement| format!("{statement};\n\n"))
            .collect()
    }

    /// The DDL without foreign keys, so that rows can come in any order but after their parents,
    /// and without deletion policies, so that they stay to be compared.
    pub fn for_loading(&self, database: &str) -> Vec<String> {
        let mut schema = self.schema.clone();
        for table in self.schema.tables() {
            schema.put_table(Table {
                foreign_keys: Vec::new(),
                deletion_policy: None,
                ..(**table).clone()
            });
        }
        print_ddl(&schema, database)
    }

    /// Statements that add whichever of those `present` lacks.
    pub fn after_loading(&self, present: &Schema) -> Vec<String> {
        let all = self.schema.tables().flat_map(|t| t.foreign_keys.iter().map(move |key| (t, key)));
        let is_missing = |(table, key): &(&Arc<Table>, &ForeignKey)| {
            let there = present.table_named(&table.name);
            there.is_some_and(|there| there.foreign_keys.iter().all(|own| own.name != key.name))
        };
        let keys = all.filter(is_missing).map(|(table, key)| self.add_foreign_key(table, key));
        let policies = self.schema.tables().filter_map(|table| {
            let there = present.table_named(&table.name)?;
            let policy = table.deletion_policy.filter(|_| there.deletion_policy.is_none())?;
            let (name, column) = (quoted(&table.name), quoted(&table.columns[policy.column].name));
            let policy = format!("OLDER_THAN({column}, INTERVAL {} DAY)", policy.days);
            Some(format!("ALTER TABLE {name} ADD ROW DELETION POLICY ({policy})"))
        });
        keys.chain(policies).collect()
    }

    fn add_foreign_key(&self, table: &Table, key: &ForeignKey) -> String {
        let other = self.schema.table(key.referenced_table).expect("the schema is valid");
        let names = |table: &Table, columns: &[usize]| {
            quoted_list(columns.iter().map(|&column| &*table.columns[column].name))
        };
        format!(
            "ALTER TABLE {} ADD CONSTRAINT {} FOREIGN KEY ({}) REFERENCES {} ({}){}{}",
            quoted(&table.name),
            quoted(&key.name),
            names(table, &key.columns),
            quoted(&other.name),
            names(other, &key.referenced_columns),
            if key.on_delete == OnDelete::Cascade { " ON DELETE CASCADE" } else { "" },
            if key.enforced { "" } else { " NOT ENFORCED" },
        )
    }
}

/// Puts each item after those that it `needs`, and otherwise keeps their order. A cycle is cut.
pub fn in_dependency_order<T>(mut items: Vec<T>, needs: impl Fn(&T, &T) -> bool) -> Vec<T> {
    let mut ordered = Vec::new();
    while !items.is_empty() {
        let is_free = |&at: &usize| {
            (0..items.len()).all(|other| other == at || !needs(&items[at], &items[other]))
        };
        ordered.push(items.remove((0..items.len()).find(is_free).unwrap_or(0)));
    }
    ordered
}
