//! From a shard's catalog to one schema: a pure function.
//!
//! It writes DDL and applies it. So what it prints is valid, and an index, a default or a
//! constraint that is refused becomes a note.

mod constraints;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use toji_schema::Type;

use crate::definition::{Definition, in_dependency_order, quoted, quoted_list};
use crate::shards::Options;
use crate::shards::catalog::{Catalog, Fallback, SourceColumn, SourceKey, SourceTable};
use crate::shards::columns::{Names, PlannedColumn, declare, refinements};
use crate::shards::roles::{Role, roles};

pub struct Plan {
    pub definition: Definition,
    pub tables: Vec<PlannedTable>,
    names: Names,
}

pub struct PlannedTable {
    pub source: String,
    pub name: String,
    pub role: Role,
    pub columns: Vec<PlannedColumn>,
    /// By the columns' names in the source. It is empty for a table that is given a new column.
    key: Vec<String>,
    /// The old primary key, if it was unique only within a shard and is now a part of the key.
    pub old_key: Vec<String>,
    /// The foreign key that the interleaving stands for.
    absorbed: Option<String>,
    pub notes: Vec<String>,
}

impl PlannedTable {
    pub fn column(&self, source: &str) -> &PlannedColumn {
        let exact = self.columns.iter().find(|column| column.source == source);
        let found = exact
            .or_else(|| self.columns.iter().find(|own| own.source.eq_ignore_ascii_case(source)));
        found.expect("a catalog names only its tables' columns")
    }

    fn list<'a>(&self, sources: impl IntoIterator<Item = &'a str>) -> String {
        quoted_list(sources.into_iter().map(|source| &*self.column(source).name))
    }
}

impl Plan {
    pub fn new(catalog: &Catalog, options: &Options) -> Result<Self> {
        let mut tables: Vec<_> = roles(catalog, options)?.into_iter().collect();
        tables.sort_by_key(|(_, role)| !matches!(role, Role::Root(_)));
        let tables = in_dependency_order(tables, |(name, role), (other, other_role)| {
            let refers = catalog.tables[name].foreign_keys.iter().any(|key| key.table == *other);
            match (role, other_role) {
                (Role::Keyed(_), Role::Root(_)) => true,
                (Role::Root(_), Role::Keyed(_) | Role::Merged) => false,
                _ => refers,
            }
        });
        let mut plan =
            Self { definition: Definition::default(), tables: Vec::new(), names: Names::default() };
        let names: Vec<_> = tables.iter().map(|(source, _)| plan.names.claim(source)).collect();
        for ((source, role), name) in tables.into_iter().zip(names) {
            let table = &catalog.tables[&source];
            let failed = format!("table {source} cannot be planned");
            plan.add_table((source, name, role), table, options).context(failed)?;
        }
        for at in 0..plan.tables.len() {
            let table = &catalog.tables[&plan.tables[at].source];
            plan.add_indexes(at, table);
            table.foreign_keys.iter().for_each(|key| plan.add_foreign_key(at, key));
        }
        Ok(plan)
    }

    fn find(&self, source: &str) -> Option<&PlannedTable> {
        self.tables.iter().find(|table| table.source == source)
    }

    fn root(&self) -> Option<&PlannedTable> {
        self.tables.iter().find(|table| matches!(table.role, Role::Root(_)))
    }

    /// Applies a statement that the table can do without.
    fn attempt(&mut self, at: usize, what: &str, statement: &str) {
        if let Err(error) = self.definition.apply(statement) {
            self.tables[at].notes.push(format!("Left out: {what}. {error}"));
        }
    }

    fn add_table(
        &mut self,
        (source, name, role): (String, String, Role),
        table: &SourceTable,
        options: &Options,
    ) -> Result<()> {
        let mut notes: Vec<_> =
            table.notes.iter().map(|what| format!("Left out: {what}.")).collect();
        notes.extend((name != source).then(|| format!("It is renamed from {source}.")));
        let mut names = Names::default();
        let columns = table.columns.iter().map(|column| {
            let is_sharding_key = role.sharding_key() == Some(&column.name);
            let new_name =
                options.shard_key.as_deref().filter(|_| is_sharding_key).unwrap_or(&column.name);
            let mut planned = PlannedColumn::new(column, names.claim(new_name), options);
            planned.conform_to(self.referenced_by(table, column, is_sharding_key), is_sharding_key);
            notes.extend(planned.notes(column));
            planned
        });
        let columns = columns.collect();
        let key = table.primary_key.clone();
        let mut planned = PlannedTable {
            source,
            name,
            role,
            columns,
            key,
            old_key: Vec::new(),
            absorbed: None,
            notes,
        };
        let interleaving = self.place(&mut planned, table);
        planned.notes.extend(describe_role(&planned, options));
        planned.notes.extend(
            planned
                .key
                .first()
                .and_then(|first| hot_spot("The primary key", table.column(first)?, false)),
        );

        let mut elements: Vec<_> = planned.columns.iter().map(declare).collect();
        let mut key = vec![planned.list(planned.key.iter().map(|column| &**column))];
        if table.primary_key.is_empty() {
            let name = names.claim("row_id");
            planned.notes.push(format!("It had no primary key, so it gets the column {name}."));
            elements.push(format!(
                "{name} INT64 NOT NULL GENERATED BY DEFAULT AS IDENTITY (BIT_REVERSED_POSITIVE)"
            ));
            key.push(name);
            key.retain(|part| !part.is_empty());
        }
        let (name, elements, key) = (quoted(&planned.name), elements.join(", "), key.join(", "));
        self.definition.apply(&format!(
            "CREATE TABLE {name} ({elements}) PRIMARY KEY ({key}){interleaving}"
        ))?;

        let mut optional = Vec::new();
        for (column, own) in table.columns.iter().zip(&planned.columns) {
            optional.extend(refinements(
                &planned.name,
                column,
                own,
                &mut self.names,
                &mut planned.notes,
            ));
        }
        self.tables.push(planned);
        optional
            .iter()
            .for_each(|(what, statement)| self.attempt(self.tables.len() - 1, what, statement));
        Ok(())
    }

    /// The column whose values this one holds, if that is planned already.
    fn referenced_by(
        &self,
        table: &SourceTable,
        column: &SourceColumn,
        is_sharding_key: bool,
    ) -> Option<&PlannedColumn> {
        let root = self.root().filter(|_| is_sharding_key).map(|root| root.column(&root.key[0]));
        root.or_else(|| {
            table.foreign_keys.iter().find_map(|key| {
                let (_, theirs) = key.columns.iter().find(|(own, _)| *own == column.name)?;
                Some(self.find(&key.table)?.column(theirs))
            })
        })
    }

    /// The foreign key's pairs of columns, with the sharding key if the other table's key gained it.
    fn widened(&self, table: &PlannedTable, key: &SourceKey) -> Option<Vec<(String, String)>> {
        let other = if key.table == table.source { table } else { self.find(&key.table)? };
        let mut pairs = key.columns.clone();
        let theirs: BTreeSet<_> = pairs.iter().map(|(_, theirs)| theirs).collect();
        if theirs == other.old_key.iter().collect()
            && let Some((own, theirs)) = table.role.sharding_key().zip(other.role.sharding_key())
        {
            pairs.insert(0, (own.into(), theirs.into()));
        }
        Some(pairs)
    }

    /// The table's columns that hold the whole key of the table that `key` refers to, in its
    /// order, if interleaving can stand for the foreign key.
    fn parent_key(&self, table: &PlannedTable, key: &SourceKey) -> Option<Vec<String>> {
        let (parent, pairs) = (self.find(&key.table)?, self.widened(table, key)?);
        let own = parent.key.iter().map(|theirs| {
            let (own, _) = pairs.iter().find(|pair| pair.1 == *theirs)?;
            table.column(own).can_stand_for(parent.column(theirs)).then(|| own.clone())
        });
        let own: Vec<_> = own.collect::<Option<_>>()?;
        let is_whole =
            own.len() == pairs.len() && own.first().map(|own| &**own) == table.role.sharding_key();
        (is_whole && !key.on_delete.starts_with("SET")).then_some(own)
    }

    /// Has the sharding key lead the primary key, and returns the INTERLEAVE clause.
    fn place(&self, planned: &mut PlannedTable, table: &SourceTable) -> String {
        let Role::Keyed(sharding_key) = planned.role.clone() else { return String::new() };
        let parents =
            table.foreign_keys.iter().filter_map(|key| Some((key, self.parent_key(planned, key)?)));
        let (mut key, mut clause) = (vec![sharding_key.clone()], String::new());
        if let Some((foreign, columns)) = parents.max_by_key(|(_, columns)| columns.len()) {
            let parent = quoted(&self.find(&foreign.table).expect("it has a key").name);
            clause = format!(", INTERLEAVE IN PARENT {parent} ON DELETE {}", foreign.on_delete);
            (key, planned.absorbed) = (columns, Some(foreign.name.clone()));
        } else if let Some(root) = self.root() {
            clause = format!(", INTERLEAVE IN {}", quoted(&root.name));
        }
        if !table.primary_key.is_empty()
            && !key.iter().all(|column| table.primary_key.contains(column))
        {
            planned.old_key = table.primary_key.clone();
        }
        let rest: Vec<_> =
            table.primary_key.iter().filter(|column| !key.contains(column)).cloned().collect();
        planned.key = [key, rest].concat();
        clause
    }
}

fn describe_role(table: &PlannedTable, options: &Options) -> Option<String> {
    Some(match &table.role {
        Role::Root(_) => "It is the root table: its key is the sharding key.".into(),
        Role::Keyed(_) if table.old_key.is_empty() => return None,
        Role::Keyed(_) => format!(
            "Its old key ({}) is no longer unique by itself, since shards may have used the same values.",
            table.old_key.join(", ")
        ),
        Role::Merged if options.shard_key.is_none() => return None,
        Role::Merged => {
            "It has no sharding key, but each shard holds a part of it. Its keys must not collide."
                .into()
        }
        Role::Replicated => {
            "It has no sharding key. It is copied once, after checking that the shards agree."
                .into()
        }
    })
}

/// A key that begins with this column sends every insert to one split.
fn hot_spot(what: &str, first: &SourceColumn, descends: bool) -> Option<String> {
    let verb = |is_rising: bool| if is_rising != descends { "grows" } else { "shrinks" };
    let (verb, cure) = match (&first.default, &first.mapped.ty) {
        (Some(Fallback::Counter { is_rising }), _) => {
            (verb(*is_rising), "New ids are bit-reversed instead, and so have no order")
        }
        (_, Type::Timestamp | Type::Date) => {
            (verb(true), "Put a column with many values before it")
        }
        _ => return None,
    };
    Some(format!(
        "{what} begins with {}, which only {verb}, so that one split would take every insert. {cure}.",
        first.name
    ))
}
