//! The one write path: mutations in, stored writes out.
//!
//! A [`Writer`] handles one DML statement, or the mutations of one commit, in three steps:
//!
//! 1. `rows` and `deletes` apply each mutation in order to the table's rows, with the rules that
//!    concern one row: types, NOT NULL, defaults, generated columns, checks, parents and children.
//! 2. `indexes` brings the indexes up to the net change, so two rows may swap unique values.
//! 3. `references` holds the net change to the foreign keys.
//!
//! Where a rule only needs a row to exist or not, the writer reads nothing: it assumes so, and
//! records an *expectation*. DML confirms them all with one read when the statement ends. A commit
//! sends them along for the leader to confirm, so plain mutations cost no read at all.
//!
//! The writer fills a buffer of its own, on top of the transaction's. A statement that fails or is
//! cancelled therefore leaves nothing behind.

mod backfill;
mod buffer;
mod bulk;
mod deletes;
mod expectation;
mod indexes;
mod references;
mod rows;
mod rules;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use buffer::Buffer;
use buffer::Entry;
pub(crate) use bulk::{Gathered, suits_files};
use bytes::Bytes;
use expectation::{Expectation, Rule};
pub(crate) use expectation::{describe_key, layout_of};
pub(crate) use rows::check_key_size;
pub(crate) use rules::Rules;
use toji_encoding::{CellSet, Span};
use toji_schema::{Layout, Mutation, Result, Tag, Value};
use toji_txn::{Change, Lock, Read, Slots};

use crate::error::{from_txn, is_transient};
use crate::paging::{put_back, take_leading};
use crate::statement::{Rows, Writing, pairs};
use crate::{Database, Statement, limits};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// Errors are due when the statement ends.
    Dml,
    /// Errors can wait for the commit, which comes next.
    Commit,
}

pub(crate) struct Written {
    pub buffer: Buffer,
    /// The tables whose definitions the writes rest on.
    pub tables: Vec<Tag>,
    pub mutation_count: usize,
}

pub(crate) struct Writer<'a> {
    statement: &'a Statement<'a>,
    database: &'a Database,
    writing: &'a Writing<'a>,
    origin: Origin,
    own: Buffer,
    /// The net changes to rows of tracked tables.
    changes: BTreeMap<Bytes, RowChange<'a>>,
    /// The changes whose old index entries and referring rows are still to be dealt with.
    unsettled: Vec<Bytes>,
    tables: BTreeSet<Tag>,
    mutation_count: usize,
    /// The latest time that was written to a column with allow_commit_timestamp.
    latest_time: Option<rows::TimeWritten<'a>>,
}

struct RowChange<'a> {
    rules: &'a Rules,
    before: Option<Vec<Value>>,
    after: Option<Vec<Value>>,
    /// Whether it was deleted along the way, even if it was then written again.
    was_deleted: bool,
}

/// A stored key, with the table or index that it belongs to.
#[derive(Clone, PartialEq)]
struct Key {
    bytes: Bytes,
    tag: Tag,
    /// Where the commit timestamp goes.
    slots: Vec<u32>,
}

impl Key {
    fn stored(bytes: Bytes, tag: Tag) -> Self {
        Self { bytes, tag, slots: Vec::new() }
    }
}

impl<'a> Writer<'a> {
    pub fn new(statement: &'a Statement<'a>, origin: Origin) -> Self {
        Self {
            statement,
            database: &statement.database,
            writing: statement.writing.as_ref().expect("a writer's statement is in a transaction"),
            origin,
            own: Buffer::default(),
            changes: BTreeMap::new(),
            unsettled: Vec::new(),
            tables: BTreeSet::new(),
            mutation_count: 0,
            latest_time: None,
        }
    }

    pub async fn run(mut self, mutations: Vec<Mutation>) -> Result<Written> {
        let applied = self.apply(mutations).await;
        self.finish(applied).await
    }

    async fn finish(mut self, applied: Result<()>) -> Result<Written> {
        match applied {
            Err(error) if is_transient(&error) => return Err(error),
            Ok(()) if self.origin == Origin::Commit => {}
            // A false assumption came before the error, and may have caused it.
            _ => Box::pin(self.confirm_expectations()).await.and(applied)?,
        }
        let tables = self.tables.into_iter().collect();
        Ok(Written { buffer: self.own, tables, mutation_count: self.mutation_count })
    }

    async fn apply(&mut self, mutations: Vec<Mutation>) -> Result<()> {
        enum Step<'a> {
            Write(rows::Batch<'a>),
            Delete(&'a Rules, Vec<Span>),
        }
        let (mut steps, mut wanted) = (Vec::with_capacity(mutations.len()), Vec::new());
        for mutation in mutations {
            let rules = self.rules(mutation.table())?;
            steps.push(match mutation {
                Mutation::Write { kind, columns, rows, .. } => {
                    let batch = self.plan_writes(rules, kind, &columns, rows).await?;
                    wanted.extend(batch.rows_to_read());
                    Step::Write(batch)
                }
                Mutation::Delete { keys, .. } => {
                    self.count(keys.keys.len() + keys.ranges.len())?;
                    let spans = keys.spans(self.database.id, &rules.table.layout);
                    wanted.extend(deletes::rows_to_read(rules, &spans));
                    Step::Delete(rules, spans)
                }
            });
        }
        self.fetch(wanted).await?;
        for step in steps {
            match step {
                Step::Write(batch) => self.write_rows(batch).await?,
                Step::Delete(rules, spans) => Box::pin(self.delete(rules, spans)).await?,
            }
        }
        if !self.changes.is_empty() {
            Box::pin(self.follow_changes()).await?;
        }
        self.refuse_future_times().await
    }

    async fn follow_changes(&mut self) -> Result<()> {
        while !self.unsettled.is_empty() {
            let keys = std::mem::take(&mut self.unsettled);
            self.remove_index_entries(&keys).await?;
            self.cascade_references(&keys).await?;
        }
        self.add_index_entries().await?;
        self.check_references().await
    }

    fn rules(&mut self, table: Tag) -> Result<&'a Rules> {
        self.tables.insert(table);
        self.database.rules(table)
    }

    fn count(&mut self, mutations: usize) -> Result<()> {
        self.mutation_count += mutations;
        limits::MUTATIONS.check(self.mutation_count)
    }

    fn key<'v>(&self, layout: &Layout, values: impl IntoIterator<Item = &'v Value>) -> Key {
        let mut bytes = Vec::with_capacity(48);
        bytes.extend(self.database.id.prefix());
        let slots = layout.put_key(&mut bytes, values).into_iter().map(|at| at as u32).collect();
        Key { bytes: bytes.into(), tag: layout.tag(), slots }
    }

    /// Takes note that a row went from `before` to `after`.
    fn track(
        &mut self,
        rules: &'a Rules,
        key: &Key,
        before: Option<Vec<Value>>,
        after: Option<Vec<Value>>,
    ) {
        if rules.is_tracked {
            let first = || RowChange { rules, before, after: None, was_deleted: false };
            self.changes.entry(key.bytes.clone()).or_insert_with(first).after = after;
            self.unsettled.push(key.bytes.clone());
        }
    }

    fn entry(&self, key: &[u8]) -> Option<&Entry> {
        self.own.entries.get(key).or_else(|| self.writing.earlier.entries.get(key))
    }

    /// This statement's entry for a key, which is about to take `size` bytes of cells.
    fn entry_mut(&mut self, key: &Key, size: usize) -> Result<&mut Entry> {
        self.own.bytes += key.bytes.len() + size;
        limits::COMMIT_BYTES.check(self.writing.earlier.bytes + self.own.bytes)?;
        self.statement.databases.0.write_memory.check(self.own.memory_bytes())?;
        let is_new = !key.slots.is_empty() || self.own.is_cleared(&key.bytes);
        Ok(self.own.entries.entry(key.bytes.clone()).or_insert_with(|| {
            self.writing.earlier.entries.get(&key.bytes).cloned().unwrap_or_else(|| Entry {
                tag: key.tag,
                change: if is_new { Change::Delete } else { Change::Check },
                slots: Slots { in_key: key.slots.clone(), in_cells: Vec::new() },
                expectation: None,
            })
        }))
    }

    fn put(&mut self, key: &Key, cells: Bytes, slots: Vec<u32>) -> Result<()> {
        let entry = self.entry_mut(key, cells.len())?;
        (entry.change, entry.slots.in_cells) = (Change::Put(cells), slots);
        Ok(())
    }

    /// Whether a row exists now, if that is known or already assumed.
    fn exists(&self, key: &Key) -> Option<bool> {
        match self.entry(&key.bytes) {
            Some(entry) => Some(entry.change != Change::Delete),
            None if !key.slots.is_empty() || self.own.is_cleared(&key.bytes) => Some(false),
            None => self.writing.fetched.lock().get(&key.bytes).map(Option::is_some),
        }
    }

    /// Holds a row to a rule: at once if it is known whether the row exists, or else later.
    fn require(&mut self, key: &Key, rule: Rule) -> Result<()> {
        match self.exists(key) {
            Some(exists) if exists != rule.wants_row() => {
                Err(rule.error(self.database, key.tag, &key.bytes))
            }
            Some(_) => Ok(()),
            None => {
                let order = self.own.entries.len();
                self.entry_mut(key, 0)?.expectation = Some(Expectation { rule, order });
                Ok(())
            }
        }
    }

    /// Reads in one go, and locks, those of these rows whose cells are not known yet.
    async fn fetch(&self, mut keys: Vec<Key>) -> Result<()> {
        keys.retain(|key| {
            let is_replaced =
                |entry: &Entry| matches!(entry.change, Change::Put(_) | Change::Delete);
            key.slots.is_empty()
                && !self.entry(&key.bytes).is_some_and(is_replaced)
                && !self.writing.fetched.lock().contains_key(&key.bytes)
        });
        if keys.is_empty() {
            return Ok(());
        }
        let keys = keys.into_iter().map(|key| key.bytes).collect();
        Box::pin(self.writing.fetch(keys)).await
    }

    /// The cells that a fetched row has now.
    fn current(&self, key: &Key) -> Result<Option<Bytes>> {
        let committed = self.writing.fetched.lock().get(&key.bytes).cloned().flatten();
        let committed = committed.filter(|_| !self.own.is_cleared(&key.bytes));
        match self.entry(&key.bytes) {
            Some(entry) => entry.applied_to(committed),
            None => Ok(committed),
        }
    }

    /// A page of rows as they are now.
    async fn scan(&self, read: &mut Read, lock: Lock) -> Result<Rows> {
        let asked = take_leading(&mut read.spans, read.reverse);
        let mut page = Read { spans: asked.clone(), tags: read.tags.clone(), ..*read };
        let rows = pairs(self.writing.txn.read(&mut page, lock).await.map_err(from_txn)?);
        let rows = self.writing.earlier.overlay(rows, asked.clone(), &mut page)?;
        let rows = self.own.overlay(rows, asked, &mut page)?;
        put_back(&mut read.spans, page.spans, read.reverse);
        Ok(rows)
    }

    async fn confirm_expectations(&mut self) -> Result<()> {
        let is_open = |entry: &Entry| entry.expectation.is_some_and(|e| e.rule != Rule::Seen);
        let open = self.own.entries.iter().filter(|(_, entry)| is_open(entry));
        let mut read = Read::new(open.map(|(key, _)| Span::Key(key.clone())));
        let (lock, mut present) =
            (Lock { cells: CellSet::EXISTENCE, exclusive: false }, BTreeSet::new());
        while !read.is_done() {
            let rows = self.writing.txn.read(&mut read, lock).await.map_err(from_txn)?;
            present.extend(rows.into_iter().map(|row| row.key));
        }
        let open = self.own.entries.iter_mut().filter(|(_, entry)| is_open(entry));
        let failed = open
            .filter_map(|(key, entry)| Some((key, entry.tag, entry.expectation.take()?)))
            .filter(|(key, _, expectation)| present.contains(*key) != expectation.rule.wants_row())
            .min_by_key(|(_, _, expectation)| expectation.order);
        failed.map_or(Ok(()), |(key, tag, failed)| Err(failed.rule.error(self.database, tag, key)))
    }
}
