//! One lane's share of a step: some work at the start of one range of keys.

use std::sync::Arc;

use bytes::Bytes;
use toji_encoding::{CellSet, KeyRange, Span, Timestamp};
use toji_schema::{Error, Result, Table, Tag};
use toji_sql::Work;
use toji_txn::{Begin, Catalog, Commit, Lock, Read};

use super::pass::{Pass, Piece};
use super::survey::{Findings, Survey};
use crate::catalog::Opened;
use crate::error::{from_txn, is_transient};
use crate::statement::{Rows, Writing, pairs};
use crate::transaction::Planned;
use crate::write::{Origin, Writer, describe_key};
use crate::{Databases, Statement, records};

/// How many ranges a pod works on at once, over all its schema changes.
pub(crate) const LANES: usize = 4;
/// Few enough that a writer never waits long for their locks.
pub(super) const LOCKED_ROWS: usize = 500;
/// What a lane does in one step.
const LOCKED_PAGES: usize = 4;
const SURVEYED_ROWS: u64 = 1 << 20;

#[derive(Clone)]
pub(super) struct Lane {
    pub databases: Databases,
    pub opened: Opened,
    pub work: Work,
    pub pass: Pass,
    /// A timestamp at which the schema is that of `opened`.
    pub at: Timestamp,
}

/// What a lane did.
#[derive(Default)]
pub(super) struct Done {
    pub rows: u64,
    pub counted: u64,
    /// Keys along the way, each with how many rows there are since the one before.
    pub marks: Vec<(Bytes, u64)>,
    pub rest: Option<KeyRange>,
}

impl Lane {
    pub async fn run(self, piece: Piece) -> Result<Done> {
        let _turn = self.databases.0.changes.lanes.acquire().await;
        let survey = match (self.pass, &self.work) {
            (Pass::Locked { .. }, _) => return self.work_under_locks(piece.range).await,
            (Pass::Fill | Pass::Compare, &Work::BackfillIndex { table, index })
                if piece.tag == table =>
            {
                let database = self.opened.database.name.clone();
                Survey::Index { database, table, index, with_entries: self.pass == Pass::Fill }
            }
            _ => Survey::Count,
        };
        let (mut done, mut bytes) = (Done::default(), 0);
        let is_enough = |page: &Findings| {
            (done.rows, done.counted) = (done.rows + page.rows, done.counted + page.counted);
            done.marks.extend(page.last_key.clone().map(|key| (key, page.rows)));
            bytes += page.entry_bytes();
            done.rows >= SURVEYED_ROWS || bytes >= self.databases.0.changes.lane_bytes()
        };
        let source = (piece.tag, &piece.range);
        let (pages, rest) = survey.run(&self.databases, self.at, source, is_enough).await?;
        if let (Pass::Fill, Work::BackfillIndex { index, .. }) = (self.pass, &self.work) {
            self.ingest(*index, pages).await?;
        }
        Ok(Done { rest, ..done })
    }

    /// The entries become versions at the timestamp that their rows were read at. So a write that
    /// came after that hides its row's entry, whichever of the two is stored first.
    async fn ingest(&self, index: Tag, pages: Vec<Findings>) -> Result<()> {
        let sort = move || {
            let mut entries: Vec<_> = pages.iter().flat_map(Findings::entries).collect();
            entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            let clash = entries.windows(2).find(|pair| pair[0].0 == pair[1].0);
            (clash.map(|pair| pair[0].0.clone()), entries)
        };
        match self.databases.0.env.compute(sort).await {
            (Some(key), _) => {
                Err(clash(self.opened.database.table(self.work.table()), index, Some(&key)))
            }
            (None, entries) if entries.is_empty() => Ok(()),
            (None, entries) => {
                self.databases.0.client.ingest(self.at, entries).await.map_err(from_txn)
            }
        }
    }

    async fn work_under_locks(&self, range: KeyRange) -> Result<Done> {
        let mut done = Done { rest: Some(range), ..Done::default() };
        for _ in 0..LOCKED_PAGES {
            let Some(range) = &done.rest else { break };
            let page =
                self.databases.attempt(Begin::default(), |txn| self.work_on_page(txn, range));
            let Some((rows, rest)) = page.await? else { break };
            (done.rows, done.rest) = (done.rows + rows, rest);
        }
        Ok(done)
    }

    /// How many rows it did, and what is left. Gives nothing if the change has been cancelled.
    async fn work_on_page(
        &self,
        txn: Arc<toji_txn::Transaction>,
        range: &KeyRange,
    ) -> Result<Option<(u64, Option<KeyRange>)>> {
        let (databases, database, table) =
            (&self.databases, &self.opened.database, self.work.table());
        let Opened { database: latest, catalog } = databases.open_cached(&database.name).await?;
        if latest.since != database.since {
            return Ok(None);
        }
        let page = databases.stretch(database, table, range.start.clone(), LOCKED_ROWS).await?;
        let locked = KeyRange::new(page.range.start, page.range.end.min(range.end.clone()));
        let (rows, unread) = lock_rows(&txn, table, locked.clone()).await?;
        let (count, writing) = (rows.len() as u64, Writing::new(&txn, Arc::default()));
        let statement = Statement::new(databases, database.clone(), self.at, Some(writing));
        let (writes, outcome) =
            match Writer::new(&statement, Origin::Dml).work_on(&self.work, table, rows).await {
                Ok(written) => (written.buffer.into_writes().0, Ok(())),
                Err(error) if is_transient(&error) => return Err(error),
                // The commit shows that the locks held, and so that the fault is real.
                Err(error) => (Vec::new(), Err(error)),
            };
        if outcome.is_err() || !writes.is_empty() {
            let planned = Planned { databases, database: database.clone(), tables: [table].into() };
            let catalog = Catalog::PlannedOn { version: catalog, recheck: &planned };
            let commit = Commit { writes, catalog, note: 0 };
            records::commit(&databases.0.client, &txn, commit).await.map_err(from_txn)?;
        }
        let rest = KeyRange::new(unread.unwrap_or(locked.end), range.end.clone());
        outcome.and(Ok(Some((count, Some(rest).filter(|rest| !rest.is_empty())))))
    }
}

/// Also gives where the rest of the range begins, if one page did not cover it.
pub(super) async fn lock_rows(
    txn: &toji_txn::Transaction,
    table: Tag,
    range: KeyRange,
) -> Result<(Rows, Option<Bytes>)> {
    let max_rows = 2 * LOCKED_ROWS;
    let mut read = Read { tags: vec![table], max_rows, ..Read::new([Span::Range(range)]) };
    let lock = Lock { cells: CellSet::ALL, exclusive: false };
    let rows = pairs(txn.read(&mut read, lock).await.map_err(from_txn)?);
    Ok((rows, read.spans.front().map(|span| span.start().clone())))
}

/// The error for rows that have, or for a while had, one key in a unique index.
pub(super) fn clash(table: &Table, index: Tag, key: Option<&[u8]>) -> Error {
    let index = table.index(index).expect("the work is for this schema");
    let (index, layout, name) = (&index.name, &index.layout, &table.name);
    Error::precondition(match key.map(|key| describe_key(table, layout, key)) {
        Some(key) => format!(
            "Unique index violation on index {index} at index key {key}. More than one row in \
             table {name} has it."
        ),
        None => format!(
            "Unique index violation on index {index}. Two rows in table {name} had one key while \
             the index was being built."
        ),
    })
}
