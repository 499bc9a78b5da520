//! Ids after a copy: keeping new ones clear of the imported, and telling of those that repeat.

use std::collections::BTreeMap;

use anyhow::Result;
use toji_schema::{Column, Schema, Sequence, Table, Type, Value, list};

use crate::definition::{quoted, quoted_list};
use crate::snapshot::Snapshot;

/// The sequence that gives a column its values.
fn sequence_of<'a>(schema: &'a Schema, column: &Column) -> Option<&'a Sequence> {
    let named = || {
        let words =
            column.default.as_ref()?.split(|c: char| !c.is_alphanumeric() && !"_.".contains(c));
        let mut words = words
            .filter(|word| !word.is_empty())
            .skip_while(|word| !word.eq_ignore_ascii_case("SEQUENCE"));
        schema.sequence_named(words.nth(1)?)
    };
    column
        .identity
        .map_or_else(named, |tag| schema.sequence(tag))
        .filter(|_| column.ty == Type::Int64)
}

/// Statements that have each sequence skip the range of the values in its columns.
pub fn skip_imported(
    snapshot: &Snapshot,
    schema: &Schema,
    imported: &[(&Table, &Column)],
) -> Result<Vec<String>> {
    let mut ranges = BTreeMap::new();
    for (table, column) in imported {
        let Some(sequence) = sequence_of(schema, column) else { continue };
        let (table, column) = (quoted(&table.name), quoted(&column.name));
        let found = snapshot.query(&format!(
            "SELECT MIN(t.{column}), MAX(t.{column}) FROM {table} t WHERE t.{column} > 0"
        ))?;
        let [Value::Int64(min), Value::Int64(max)] = found.concat()[..] else { continue };
        let first = || (sequence, sequence.skip_range.unwrap_or((min, max)), table, column);
        let (_, range, ..) = ranges.entry(sequence.tag).or_insert_with(first);
        *range = (range.0.min(min), range.1.max(max));
    }
    let statement = |(sequence, (min, max), table, column): (
        &Sequence,
        (i64, i64),
        String,
        String,
    )| {
        // A sequence tries one value after another, and so needs a fair share to be left.
        anyhow::ensure!(
            max - min < i64::MAX - i64::MAX / 1024,
            "the ids in {table}.{column} reach from {min} to {max}, which leaves no range for new ones; \
             take its default off, and run the command again"
        );
        Ok(match &sequence.name {
            Some(name) => format!(
                "ALTER SEQUENCE {} SET OPTIONS (skip_range_min = {min}, skip_range_max = {max})",
                quoted(name)
            ),
            None => format!(
                "ALTER TABLE {table} ALTER COLUMN {column} ALTER IDENTITY SET SKIP RANGE {min}, {max}"
            ),
        })
    };
    ranges.into_values().map(statement).collect()
}

/// Tells whether shards used the same values for a key that the sharding key now leads.
pub fn report_repeats(snapshot: &Snapshot, table: &Table, old_key: &[&str]) -> Result<()> {
    let key = quoted_list(old_key.iter().copied());
    let repeated =
        format!("SELECT {key} FROM {} t GROUP BY {key} HAVING COUNT(*) > 1", quoted(&table.name));
    let count = snapshot.number(&format!("SELECT COUNT(*) FROM ({repeated})"))?.unwrap_or(0);
    if count > 0 {
        let example = list(&snapshot.query(&format!("{repeated} LIMIT 1"))?.concat());
        println!(
            "{}: {count} of the values of ({}), such as ({example}), are in more than one shard. \
             All their rows are kept, and the sharding key tells them apart.",
            table.name,
            old_key.join(", ")
        );
    }
    Ok(())
}
