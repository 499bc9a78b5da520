//! What a schema change learns of a table from the pods that have its rows, without locks.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use toji_encoding::{KeyRange, Span, Timestamp, key, record};
use toji_schema::{Result, Tag, Value};
use toji_txn::{Read, Row};

use crate::error::{aborted, from_txn};
use crate::fragments::Fragment;
use crate::write::check_key_size;
use crate::{Bound, Databases};

const PAGE_ROWS: usize = 4096;
/// Generated columns can make entries far larger than their rows, so a page may be cut short.
const PAGE_ENTRY_BYTES: usize = 2 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Survey {
    Count,
    /// Counts the rows that belong in an index, and perhaps makes their entries.
    Index {
        database: Arc<str>,
        table: Tag,
        index: Tag,
        with_entries: bool,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Findings {
    /// How many rows were looked at, and how many of those count.
    pub rows: u64,
    pub counted: u64,
    pub last_key: Option<Bytes>,
    is_cut_short: bool,
    /// Each entry's key and then its cells, and the lengths of those.
    entries: Bytes,
    lengths: Vec<[u32; 2]>,
}

impl Findings {
    pub fn entries(&self) -> impl Iterator<Item = (Bytes, Bytes)> {
        let mut rest = self.entries.clone();
        self.lengths
            .iter()
            .map(move |both| both.map(|length| rest.split_to(length as usize)).into())
    }

    /// About how much memory the entries take on their way into a file.
    pub fn entry_bytes(&self) -> usize {
        self.entries.len() + self.lengths.len() * size_of::<(Bytes, Bytes)>()
    }
}

impl Survey {
    pub async fn of_page(
        &self,
        databases: &Databases,
        at: Timestamp,
        page: Vec<Row>,
    ) -> Result<Findings> {
        let Self::Index { database, table, index, with_entries } = self else {
            let (rows, last_key) = (page.len() as u64, page.last().map(|row| row.key.clone()));
            return Ok(Findings { rows, counted: rows, last_key, ..Findings::default() });
        };
        let snapshot = databases.snapshot(database, Bound::Chosen(at)).await?;
        let (database, statement) = (&snapshot.database, snapshot.statement(databases));
        let index = database.schema.table(*table).and_then(|table| table.index(*index));
        let (index, rules) = (index.ok_or(aborted("the index is gone"))?, database.rules(*table)?);
        let (table, layout) = (&rules.table, &index.layout);
        let used: Vec<_> =
            (0..table.columns.len()).filter(|&column| layout.holds(column)).collect();
        let needed = rules.with_inputs(&used);
        let mut row = vec![Value::Null; table.columns.len()];
        let (mut findings, mut entries) = (Findings::default(), Vec::new());
        for Row { key, value, .. } in &page {
            if entries.len() > PAGE_ENTRY_BYTES {
                findings.is_cut_short = true;
                break;
            }
            findings.rows += 1;
            table.layout.decode_into(table, key, value, &mut row, |column| needed[column])?;
            rules.compute(&statement, &mut row, |column| needed[column]).await?;
            findings.counted += u64::from(index.includes(&row));
            if *with_entries && index.includes(&row) {
                check_key_size(layout, &row)?;
                let start = entries.len();
                entries.extend(database.id.prefix());
                layout.put_key(&mut entries, layout.key_of(&row));
                let middle = entries.len();
                layout.put_cells(&mut entries, table, &row);
                findings.lengths.push([middle - start, entries.len() - middle].map(|n| n as u32));
            }
            tokio::task::consume_budget().await;
        }
        let last_key = page[..findings.rows as usize].last().map(|row| row.key.clone());
        Ok(Findings { last_key, entries: entries.into(), ..findings })
    }

    /// Surveys the keys in `range` that have this tag, page by page until `is_enough`. Returns the
    /// findings, and what is left of the range.
    pub async fn run(
        &self,
        databases: &Databases,
        at: Timestamp,
        (tag, range): (Tag, &KeyRange),
        mut is_enough: impl FnMut(&Findings) -> bool,
    ) -> Result<(Vec<Findings>, Option<KeyRange>)> {
        let read = Read {
            tags: vec![tag],
            max_rows: PAGE_ROWS,
            ..Read::new([Span::Range(range.clone())])
        };
        let fragment = Fragment::Survey(self.clone()).encode();
        let (mut scan, mut all) =
            (databases.0.client.scan(at, read, Some(fragment), 1), Vec::new());
        while let Some(page) = scan.next().await.map_err(from_txn)? {
            let Some(output) = page.output else { continue };
            let findings = record::decode::<Result<Findings>>(&output)??;
            let Some(last) = &findings.last_key else { continue };
            let rest = KeyRange::new(key::successor(last), range.end.clone());
            let stops = is_enough(&findings) || findings.is_cut_short;
            all.push(findings);
            if stops {
                return Ok((all, Some(rest).filter(|rest| !rest.is_empty())));
            }
        }
        Ok((all, None))
    }
}
