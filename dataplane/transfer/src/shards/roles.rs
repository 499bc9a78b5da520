//! How each table's rows are spread over the shards.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::Options;
use super::catalog::{Catalog, SourceTable};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Role {
    /// It has a row for each value of the sharding key, which is this column.
    Root(String),
    /// It has the sharding key in this column.
    Keyed(String),
    /// It has no sharding key, but each shard holds a part of it.
    Merged,
    /// Each shard holds all of it.
    Replicated,
}

impl Role {
    pub fn sharding_key(&self) -> Option<&str> {
        match self {
            Self::Root(column) | Self::Keyed(column) => Some(column),
            _ => None,
        }
    }
}

pub fn roles(catalog: &Catalog, options: &Options) -> Result<BTreeMap<String, Role>> {
    for name in options.merge.iter().chain(&options.root_table) {
        ensure!(catalog.tables.contains_key(name), "the shards have no table {name}");
    }
    let Some(key) = &options.shard_key else {
        return Ok(catalog.tables.keys().map(|name| (name.clone(), Role::Merged)).collect());
    };
    let role = |(name, table): (&String, &SourceTable)| {
        let unkeyed = if options.merge.contains(name) { Role::Merged } else { Role::Replicated };
        (name.clone(), table.column(key).map_or(unkeyed, |column| Role::Keyed(column.name.clone())))
    };
    let mut roles: BTreeMap<_, _> = catalog.tables.iter().map(role).collect();
    if let Some(root) = options.root_table.as_deref().or_else(|| find_root(catalog, key)) {
        let [column] = &catalog.tables[root].primary_key[..] else {
            anyhow::bail!("the root table {root} must have a primary key of one column");
        };
        roles.insert(root.into(), Role::Root(column.clone()));
    }
    roles
        .values()
        .find_map(Role::sharding_key)
        .with_context(|| format!("no table has a column {key}"))?;
    // Rows that refer to a shard's own rows are that shard's own too.
    while let Some(name) = catalog.tables.iter().find_map(|(name, table)| {
        let is_sharded = |other| roles.get(other).is_some_and(|role| *role != Role::Replicated);
        (!is_sharded(name) && table.foreign_keys.iter().any(|key| is_sharded(&key.table)))
            .then_some(name)
    }) {
        roles.insert(name.clone(), Role::Merged);
    }
    Ok(roles)
}

/// The table that the key refers to, or that is named after it, or whose primary key it is.
fn find_root<'a>(catalog: &'a Catalog, key: &str) -> Option<&'a str> {
    let candidates = || catalog.tables.iter().filter(|(_, table)| table.primary_key.len() == 1);
    let is_referred_to = |(name, table): &(&String, &SourceTable)| {
        catalog.tables.values().flat_map(|other| &other.foreign_keys).any(|own| {
            matches!(&own.columns[..], [(from, to)]
                if own.table == **name && from.eq_ignore_ascii_case(key) && *to == table.primary_key[0])
        })
    };
    let lower = key.to_lowercase();
    let stem = lower.trim_end_matches("id").trim_end_matches('_');
    let plurals = [
        stem.into(),
        format!("{stem}s"),
        format!("{stem}es"),
        format!("{}ies", stem.trim_end_matches('y')),
    ];
    let has_key = |table: &SourceTable| table.primary_key[0].eq_ignore_ascii_case(key);
    let is_named = |(name, table): &(&String, &SourceTable)| {
        plurals.contains(&name.to_lowercase()) && (has_key(table) || table.column(key).is_none())
    };
    let root = candidates().find(is_named).or_else(|| candidates().find(is_referred_to));
    root.or_else(|| candidates().find(|(_, table)| has_key(table))).map(|(name, _)| &**name)
}
