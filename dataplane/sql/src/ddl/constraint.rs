use std::{collections::BTreeSet, sync::Arc};

use toji_encoding::key::Direction;
use toji_schema::{Check, Error, ForeignKey, Index, KeyColumn, Result, State, Table, Tag};

use super::{Editor, Work, columns_of, edit_table, index::plain_index, require};
use crate::syntax::ddl_ast::{Constraint, Reference, Rule};

fn own_name(table: &Table) -> &str {
    table.name.rsplit('.').next().unwrap_or_default()
}

impl Editor {
    /// A name like those that Spanner makes up: a stem, a hash, and a number if one is needed.
    fn make_up_name(&self, stem: &str) -> String {
        let hash = farmhash::fingerprint64(stem.as_bytes());
        let mut names = (1..).map(|number| format!("{stem:.100}_{hash:016X}_{number}"));
        names
            .find(|name| self.names().all(|(_, taken)| !taken.eq_ignore_ascii_case(name)))
            .expect("some number is free")
    }

    fn current(&self, table: Tag) -> Arc<Table> {
        self.schema.table(table).expect("the table was found by name").clone()
    }

    pub(super) fn add_constraint(&mut self, tag: Tag, constraint: &Constraint) -> Result<()> {
        let table = self.current(tag);
        let given =
            constraint.name.as_ref().map(|name| self.claim("Constraint", name)).transpose()?;
        match &constraint.rule {
            Rule::Check(sql) => {
                let name =
                    given.unwrap_or_else(|| self.make_up_name(&format!("CK_{}", own_name(&table))));
                self.work.push(Work::ValidateCheck { table: tag, name: name.clone() });
                let check = Check { name, sql: sql.clone(), state: State::Public };
                edit_table(&mut self.schema, tag, |table| table.checks.push(check));
                Ok(())
            }
            Rule::ForeignKey(reference) => self.add_foreign_key(&table, given, reference),
        }
    }

    fn add_foreign_key(
        &mut self,
        table: &Table,
        name: Option<String>,
        reference: &Reference,
    ) -> Result<()> {
        let other = self.table(&reference.table)?;
        let name = name.unwrap_or_else(|| {
            self.make_up_name(&format!("FK_{}_{}", own_name(table), own_name(&other)))
        });
        let in_key =
            |error: Error| Error::precondition(format!("Foreign key {name} is invalid. {error}"));
        let columns = columns_of(table, &reference.columns).map_err(in_key)?;
        let referenced_columns =
            columns_of(&other, &reference.referenced_columns).map_err(in_key)?;
        require!(
            !columns.is_empty() && columns.len() == referenced_columns.len(),
            "Foreign key {name} must have as many columns as it refers to, and at least one."
        );
        let key = ForeignKey {
            referenced_index: self.backing_index(other.tag(), &referenced_columns, true),
            index: reference
                .enforced
                .then(|| self.backing_index(table.tag(), &columns, false))
                .flatten(),
            name,
            columns,
            referenced_table: other.tag(),
            referenced_columns,
            on_delete: reference.on_delete,
            enforced: reference.enforced,
            state: State::Public,
        };
        if key.enforced {
            self.work.push(Work::ValidateForeignKey { table: table.tag(), name: key.name.clone() });
        }
        edit_table(&mut self.schema, table.tag(), |table| table.foreign_keys.push(key));
        Ok(())
    }

    /// An index that finds rows by these columns, unless the primary key does. Keys share them.
    fn backing_index(&mut self, tag: Tag, columns: &[usize], unique: bool) -> Option<Tag> {
        let table = self.current(tag);
        let begins = |key: &[KeyColumn]| {
            key.iter().map(|part| part.column).take(columns.len()).eq(columns.iter().copied())
        };
        if begins(&table.layout.key) && (!unique || table.layout.key.len() == columns.len()) {
            return None;
        }
        let suits = |index: &&Index| {
            index.managed
                && index.unique == unique
                && index.declared == columns.len()
                && begins(&index.layout.key)
        };
        if let Some(index) = table.indexes.iter().find(suits) {
            return Some(index.tag());
        }
        let names: Vec<_> = columns.iter().map(|column| &*table.columns[*column].name).collect();
        let name = self.make_up_name(&format!(
            "IDX_{}_{}_{}",
            own_name(&table),
            names.join("_"),
            if unique { "U" } else { "N" }
        ));
        let key =
            columns.iter().map(|&column| KeyColumn { column, direction: Direction::Ascending });
        Some(self.push_index(
            tag,
            Index { name, managed: true, ..plain_index(key.collect(), unique, true) },
        ))
    }

    pub(super) fn drop_constraint(&mut self, mut table: Table, name: &str) -> Result<()> {
        let checks = table.checks.extract_if(.., |check| check.name == name).count();
        if checks + table.foreign_keys.extract_if(.., |key| key.name == name).count() == 0 {
            return Err(Error::not_found(format!("{name} is not a constraint in {}", table.name)));
        }
        self.schema.put_table(table);
        self.drop_unused_indexes();
        Ok(())
    }

    /// Drops the indexes of foreign keys that are gone.
    pub(super) fn drop_unused_indexes(&mut self) {
        let keys = self.schema.tables().flat_map(|table| &table.foreign_keys);
        let used: BTreeSet<_> =
            keys.flat_map(|key| [key.index, key.referenced_index]).flatten().collect();
        let is_unused = |index: &Index| index.managed && !used.contains(&index.tag());
        let tables = self.schema.tables().filter(|table| table.indexes.iter().any(is_unused));
        for tag in tables.map(|table| table.tag()).collect::<Vec<_>>() {
            edit_table(&mut self.schema, tag, |table| {
                table.indexes.retain(|index| !is_unused(index))
            });
        }
    }
}
