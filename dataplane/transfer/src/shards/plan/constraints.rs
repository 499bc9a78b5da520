//! A planned table's indexes and foreign keys.

use toji_schema::Type;

use super::{Plan, hot_spot};
use crate::definition::quoted;
use crate::shards::catalog::{SourceKey, SourceTable};
use crate::shards::roles::Role;

impl Plan {
    pub(super) fn add_indexes(&mut self, at: usize, table: &SourceTable) {
        let planned = &self.tables[at];
        let ascending =
            |columns: &[String]| columns.iter().map(|column| (column.clone(), false)).collect();
        let old_key = Some(ascending(&planned.old_key)).filter(|key: &Vec<_>| !key.is_empty());
        let mut wanted: Vec<_> = old_key
            .map(|key| (format!("by_{}", planned.old_key.join("_")), key, false, true))
            .into_iter()
            .collect();
        wanted.extend(
            table
                .indexes
                .iter()
                .map(|index| (index.name.clone(), index.columns.clone(), index.unique, false)),
        );
        for (name, columns, unique, is_global) in wanted {
            self.add_index(at, table, (&name, columns), unique, is_global);
        }
        let loose =
            |column: &String| table.column(column).is_some_and(|column| column.ignores_case);
        if table.primary_key.iter().any(loose) {
            let key = self.tables[at].key.iter().map(|column| (column.clone(), false)).collect();
            self.add_index(at, table, ("key", key), true, false);
        }
    }

    fn add_index(
        &mut self,
        at: usize,
        table: &SourceTable,
        (source, mut columns): (&str, Vec<(String, bool)>),
        unique: bool,
        is_global: bool,
    ) {
        let planned = &self.tables[at];
        let sharding_key =
            planned.role.sharding_key().filter(|_| matches!(planned.role, Role::Keyed(_)));
        let has_key = |key: &str| columns.iter().any(|(column, _)| column == key);
        // A unique index stays unique over all users, and so cannot be under one.
        let local =
            sharding_key.filter(|key| !is_global && (!unique || has_key(key))).map(String::from);
        let mut notes = Vec::new();
        if let Some(key) = &local {
            if !has_key(key) {
                notes.push(
                    "it is now under the sharding key; to search without that key, make it global"
                        .to_owned(),
                );
            }
            columns.retain(|(column, _)| column != key);
            columns.insert(0, (key.clone(), false));
        } else if unique
            && planned.role != Role::Replicated
            && !planned.role.sharding_key().is_some_and(has_key)
        {
            notes.push("it was unique within each shard, and is now unique over all".to_owned());
        }
        let is_prefix = columns.len() <= planned.key.len()
            && columns.iter().zip(&planned.key).all(|((own, down), key)| own == key && !down);
        if is_prefix && !unique {
            return;
        }
        let prefix = if source.starts_with(&planned.name) {
            String::new()
        } else {
            format!("{}_", planned.name)
        };
        let name = self.names.claim(&format!("{prefix}{source}"));
        let mut parts = Vec::new();
        for (column, descends) in &columns {
            let own = self.tables[at].column(column).clone();
            let mut part = quoted(&own.name);
            if unique
                && own.mapped.ty == Type::String
                && table.column(column).is_some_and(|column| column.ignores_case)
            {
                let (lower, table) = (format!("{}_lower", own.name), quoted(&self.tables[at].name));
                let statement = format!(
                    "ALTER TABLE {table} ADD COLUMN IF NOT EXISTS `{lower}` STRING(MAX) AS (LOWER({part})) HIDDEN"
                );
                self.attempt(at, &format!("the column {lower}"), &statement);
                notes.push(format!(
                    "{} ignored case, so the index is on {lower}; `=` now tells cases apart, and accents and trailing spaces count",
                    own.name
                ));
                part = quoted(&lower);
            }
            parts.push(part + if *descends { " DESC" } else { "" });
        }
        let planned = &self.tables[at];
        // In the source, rows with a NULL never clash.
        let has_null = columns.iter().any(|(column, _)| !planned.column(column).not_null);
        let kind = if unique && has_null {
            "UNIQUE NULL_FILTERED "
        } else if unique {
            "UNIQUE "
        } else {
            ""
        };
        let is_under_root = local.is_some_and(|key| parts[0] == planned.list([&*key]));
        let under = self
            .root()
            .filter(|_| is_under_root)
            .map(|root| format!(", INTERLEAVE IN {}", quoted(&root.name)));
        let statement = format!(
            "CREATE {kind}INDEX `{name}` ON {} ({}){}",
            quoted(&planned.name),
            parts.join(", "),
            under.unwrap_or_default()
        );
        let first = table.column(&columns[0].0).filter(|_| !is_under_root && !is_global);
        let hot = first.and_then(|first| hot_spot(&format!("Index {name}"), first, columns[0].1));
        self.tables[at]
            .notes
            .extend(notes.iter().map(|note| format!("Index {name}: {note}.")).chain(hot));
        self.attempt(at, &format!("the index {source}"), &statement);
    }

    pub(super) fn add_foreign_key(&mut self, at: usize, key: &SourceKey) {
        let (planned, source) = (&self.tables[at], &key.name);
        let mut notes = Vec::new();
        notes.extend(
            (key.on_update != "NO ACTION")
                .then(|| format!("Left out: ON UPDATE {} of {source}.", key.on_update)),
        );
        notes.extend(
            key.on_delete
                .starts_with("SET")
                .then(|| format!("Left out: ON DELETE {} of {source}.", key.on_delete)),
        );
        let statement = match self.find(&key.table).zip(self.widened(planned, key)) {
            _ if planned.absorbed.as_ref() == Some(source) => None,
            Some((other, pairs)) => {
                if pairs.len() > key.columns.len() {
                    notes.push(format!("Foreign key {source} gains the sharding key, so both rows must have the same."));
                } else if other.old_key.contains(&pairs[0].1) && pairs.len() == other.old_key.len()
                {
                    notes.push(format!("Foreign key {source} needs the old keys of {} to be unique over all shards.", other.name));
                }
                let (own, theirs) = (
                    planned.list(pairs.iter().map(|p| &*p.0)),
                    other.list(pairs.iter().map(|p| &*p.1)),
                );
                let action = if key.on_delete == "CASCADE" { " ON DELETE CASCADE" } else { "" };
                let (table, other) = (quoted(&planned.name), quoted(&other.name));
                let name = self.names.claim(source);
                Some(format!(
                    "ALTER TABLE {table} ADD CONSTRAINT `{name}` FOREIGN KEY ({own}) REFERENCES {other} ({theirs}){action}"
                ))
            }
            None => {
                notes.push(format!(
                    "Left out: the foreign key {source}, to a table of another database."
                ));
                None
            }
        };
        self.tables[at].notes.extend(notes);
        statement.iter().for_each(|statement| {
            self.attempt(at, &format!("the foreign key {source}"), statement)
        });
    }
}
