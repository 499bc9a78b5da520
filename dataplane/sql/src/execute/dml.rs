use std::collections::HashSet;

use toji_schema::{Error, KeySet, Mutation, Result, Value, WriteKind, list};

use super::{BATCH_ROWS, Batch, Input, Profile, Run};
use crate::{
    memory::row_bytes,
    plan::{Dml, Node, Slot},
};

/// What a DML statement would do. Its mutations are to be applied in order, all or none.
#[derive(Debug)]
pub struct Modification {
    pub mutations: Vec<Mutation>,
    pub row_count: u64,
    /// The rows of THEN RETURN.
    pub returned: Batch,
    pub profile: Profile,
}

pub async fn modify<'a>(
    root: &'a Node,
    dml: &'a Dml,
    returning: &[Slot],
    mut run: Run<'a>,
) -> Result<Modification> {
    // Beside the locks that DML takes, the clock costs nothing.
    run.profile.is_timed = true;
    let (mut input, mut held) = (Input::open(root, &mut run), run.hold());
    let (mut inserts, mut updates, mut deletes) = (Vec::new(), Vec::new(), Vec::new());
    let (mut returned, mut seen) = (Batch::default(), HashSet::new());
    while input.next(&mut run, BATCH_ROWS).await? {
        let values = |columns: &[usize]| -> Vec<Value> {
            columns.iter().map(|column| run.frame[dml.row + column].clone()).collect()
        };
        let keys =
            dml.conflicts.iter().enumerate().filter_map(|(which, (columns, nulls_conflict))| {
                Some((which, values(columns)))
                    .filter(|key| *nulls_conflict || !key.1.contains(&Value::Null))
            });
        let keys: Vec<_> = keys.collect();
        match keys.iter().find(|key| seen.contains(*key)) {
            Some(_) if dml.updated.is_empty() => continue,
            Some((_, key)) => {
                return Err(Error::invalid(format!(
                    "One statement cannot affect a row a second time, as it would for key ({})",
                    list(key)
                )));
            }
            None => held.grow(keys.iter().map(|key| row_bytes(&key.1)).sum())?,
        }
        seen.extend(keys);
        let (rows, columns) = match &run.frame[dml.action] {
            Value::String(action) if &**action == "INSERT" => (&mut inserts, &dml.inserted),
            Value::String(action) if &**action == "UPDATE" => (&mut updates, &dml.updated),
            _ => (&mut deletes, &dml.deleted),
        };
        let row = values(columns);
        held.grow(row_bytes(&row))?;
        rows.push(row);
        if !returning.is_empty() {
            held.grow(returned.push(returning, &run.frame))?;
        }
    }
    let row_count = inserts.len() + updates.len() + deletes.len();
    if let Some(expected) = dml.expected_rows.as_ref().map(|count| run.count(count)).transpose()?
        && expected != row_count
    {
        return Err(Error::out_of_range(format!(
            "ASSERT_ROWS_MODIFIED expected {expected} rows modified, but found {row_count}"
        )));
    }
    let (table, mut mutations) = (dml.table, Vec::new());
    for (kind, columns, rows) in
        [(WriteKind::Insert, &dml.inserted, inserts), (WriteKind::Update, &dml.updated, updates)]
    {
        if !rows.is_empty() {
            mutations.push(Mutation::Write { kind, table, columns: columns.clone(), rows });
        }
    }
    if !deletes.is_empty() {
        mutations.push(Mutation::Delete { table, keys: KeySet { keys: deletes, ranges: vec![] } });
    }
    Ok(Modification { mutations, row_count: row_count as u64, returned, profile: run.profile })
}
