//! Loading a batch of rows in one transaction.
//!
//! A large batch is written to table files first, with no locks. Its transaction then locks the
//! ranges that the batch spans, confirms what it expects of the keys there, and commits the files.
//! So the log has one short entry for it, and readers and writers see a commit like any other.

use std::sync::Arc;

use prost_types::ListValue;
use toji_encoding::{CellSet, KeyRange, Span, Timestamp};
use toji_proto::google::spanner::v1::{self as api, mutation::Operation};
use toji_proto::toji::v1::Batch;
use toji_schema::{Code, Error, Mutation, Result, Table, Value, packed};
use toji_txn::{Begin, Catalog, Commit, Lock, Read, RequestId, Sorted, Unsorted, Write};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use crate::catalog::Opened;
use crate::error::from_txn;
use crate::reservation::Reservation;
use crate::statement::{FOR_UPDATE, Writing};
use crate::transaction::Planned;
use crate::write::{Gathered, Origin, Writer, suits_files};
use crate::{Databases, Statement, limits, records};

/// A batch with fewer rows and fewer bytes is not worth a file, and locks only its own keys.
const LEAST_ROWS: u64 = 2000;
const LEAST_BYTES: usize = 1 << 20;
const LOOKUPS_PER_READ: usize = 1024;

/// A batch that is ready to commit.
pub struct Load {
    databases: Databases,
    database: String,
    request: u128,
    form: Result<Form>,
    also: Vec<api::Mutation>,
    _reservation: Reservation,
}

enum Form {
    Mutation(api::Mutation),
    Files(Files),
}

struct Files {
    opened: Opened,
    /// The table's own comes first.
    lists: Vec<Gathered<Sorted>>,
    writes: Vec<Write>,
}

/// The rows of a batch that are still to be read.
struct Unpacker<'a> {
    table: &'a Table,
    columns: Vec<usize>,
    bytes: &'a [u8],
    rows: u64,
}

impl<'a> Unpacker<'a> {
    fn new(table: &'a Table, batch: &'a Batch) -> Result<Self> {
        let mut columns = Vec::new();
        for (position, name) in batch.columns.iter().enumerate() {
            let column = table.require_column(name)?;
            let ty = table.columns[column].ty.to_string();
            if columns.contains(&column) || batch.types.get(position) != Some(&ty) {
                return Err(Error::invalid(format!("Column {name} must be given once, as {ty}")));
            }
            columns.push(column);
        }
        if columns.is_empty() {
            return Err(Error::invalid("A batch needs a column"));
        }
        Ok(Self { table, columns, bytes: &batch.rows, rows: batch.row_count })
    }

    /// Sets the batch's columns in a row of the table, and returns whether there was one.
    fn next(&mut self, row: &mut [Value]) -> Result<bool> {
        let malformed = || Error::invalid("The batch's rows are malformed");
        let Some(rest) = self.rows.checked_sub(1) else {
            return if self.bytes.is_empty() { Ok(false) } else { Err(malformed()) };
        };
        self.rows = rest;
        for &column in &self.columns {
            let ty = &self.table.columns[column].ty;
            row[column] = packed::take(&mut self.bytes, ty).ok_or_else(malformed)?;
        }
        Ok(true)
    }

    fn into_mutation(mut self, batch: &Batch) -> Result<api::Mutation> {
        limits::MUTATIONS.check((self.rows as usize).saturating_mul(self.columns.len()))?;
        let (mut row, mut values) = (vec![Value::Null; self.table.columns.len()], Vec::new());
        while self.next(&mut row)? {
            let row = self.columns.iter().map(|&column| row[column].to_wire());
            values.push(ListValue { values: row.collect() });
        }
        let (table, columns) = (batch.table.clone(), batch.columns.clone());
        let kind = if batch.overwrite { Operation::InsertOrUpdate } else { Operation::Insert };
        Ok(api::Mutation { operation: Some(kind(api::mutation::Write { table, columns, values })) })
    }
}

impl Databases {
    /// Does all that can be done for a batch without locks. Errors wait for [`Load::commit`].
    pub async fn load(&self, batch: Batch) -> Load {
        let mut reservation = self.0.write_memory.reservation();
        let form = Box::pin(self.prepare_load(&batch, &mut reservation)).await;
        let Batch { database, id, also, .. } = batch;
        let request = xxh3_128_with_seed(id.as_bytes(), xxh3_64(database.as_bytes()));
        Load { databases: self.clone(), database, request, form, also, _reservation: reservation }
    }

    async fn prepare_load(&self, batch: &Batch, reservation: &mut Reservation) -> Result<Form> {
        if batch.id.is_empty() {
            return Err(Error::invalid("A batch needs an id"));
        }
        self.0.write_memory.grow(reservation, batch.rows.len())?;
        let opened = self.open_now(&batch.database).await?;
        let table = opened.database.schema.require_table(&batch.table)?;
        let mut rows = Unpacker::new(table, batch)?;
        let is_small = batch.row_count < LEAST_ROWS && batch.rows.len() < LEAST_BYTES;
        if is_small || batch.overwrite || !suits_files(table, &rows.columns) {
            return rows.into_mutation(batch).map(Form::Mutation);
        }

        // It takes no locks, and is there for defaults that draw on a sequence.
        let txn = self.0.client.begin(Begin::default()).await.map_err(from_txn)?;
        let writing = Some(Writing::new(&txn, Arc::default()));
        let statement = Statement::new(self, opened.database.clone(), self.now().await?, writing);
        let (rules, columns) = (opened.database.rules(table.tag())?, rows.columns.clone());
        let writer = Writer::new(&statement, Origin::Commit);
        let lists = writer.gather(rules, &columns, |row| rows.next(row), reservation).await?;
        let sort = move || lists.into_iter().map(|list| list.map(Unsorted::sort)).collect();
        let lists: Vec<_> = self.0.env.compute(sort).await;

        let mut writes = Vec::new();
        for list in lists.iter().filter(|list| list.is_written) {
            if let Some(key) = list.rows.repeated_key() {
                return list.refuse(&opened.database, key);
            }
            writes.extend(self.0.client.write_files(&list.rows).await.map_err(from_txn)?);
        }
        Ok(Form::Files(Files { opened: opened.clone(), lists, writes }))
    }
}

impl Load {
    /// Whether the commit will only report an error, or that the batch was applied before.
    pub fn has_failed(&self) -> bool {
        self.form.is_err()
    }

    pub async fn commit(mut self) -> Result<()> {
        let (databases, request) = (&self.databases, self.request);
        let outcome = match &self.form {
            Ok(Form::Mutation(mutation)) => {
                self.also.insert(0, mutation.clone());
                return databases
                    .write(&self.database, (&self.also, ""), Some(request))
                    .await
                    .map(drop);
            }
            Ok(Form::Files(files)) => {
                let anchor = files.writes.first().map(|write| write.key.clone());
                let request = anchor.map(|anchor| RequestId { name: request, anchor });
                let begin = Begin { priority: None, request };
                databases.attempt(begin, |txn| self.commit_files(txn, files)).await
            }
            Err(error) => Err(error.clone()),
        };
        match outcome {
            // A batch that is sent again meets its own rows.
            Err(error) if error.code != Code::Unavailable => {
                let earlier = databases.0.client.find_request(request).await.map_err(from_txn)?;
                earlier.map(drop).ok_or(error)
            }
            outcome => outcome,
        }
    }

    async fn commit_files(&self, txn: Arc<toji_txn::Transaction>, files: &Files) -> Result<()> {
        let (databases, Files { opened, lists, .. }) = (&self.databases, files);
        let (database, table) = (&opened.database, lists[0].tag);
        let Opened { database: latest, catalog } = databases.open_now(&self.database).await?;
        if !database.agrees_on(&latest, [table].into_iter()) {
            return Err(Error::new(Code::Unavailable, "The table's schema has just changed"));
        }

        let expecting =
            lists.iter().filter_map(|list| Some((list, list.rows.range()?, list.wants_rows()?)));
        let expecting: Vec<_> = expecting.collect();
        for (_, range, wants_rows) in &expecting {
            let existence = Lock { cells: CellSet::EXISTENCE, exclusive: false };
            let lock = if *wants_rows { existence } else { FOR_UPDATE };
            txn.lock_range(range.clone(), lock).await.map_err(from_txn)?;
        }
        let now = databases.now().await?;
        for (list, range, wants_rows) in expecting {
            if wants_rows || self.has_rows(now, list.tag, range).await? {
                self.confirm(now, files, list, wants_rows).await?;
            }
        }

        let also = self.also.iter().map(|wire| Mutation::from_wire(wire, &latest.schema));
        let also = also.collect::<Result<Vec<_>>>()?;
        let is_unrelated = |mutation: &Mutation| {
            latest.rules(mutation.table()).is_ok_and(|rules| !rules.is_tracked)
                && latest.table(mutation.table()).layout.levels[0].tag
                    != database.table(table).layout.levels[0].tag
        };
        if !also.iter().all(is_unrelated) {
            return Err(Error::invalid("A batch's other changes must be to unrelated tables"));
        }
        let writing = Some(Writing::new(&txn, Arc::default()));
        let statement = Statement::new(databases, latest.clone(), now, writing);
        let written = Writer::new(&statement, Origin::Dml).run(also).await?;
        let tables = written.tables.into_iter().chain([table]).collect();
        let planned = Planned { databases, database: latest, tables };
        let commit = Commit {
            writes: [files.writes.clone(), written.buffer.into_writes().0].concat(),
            catalog: Catalog::PlannedOn { version: catalog, recheck: &planned },
            note: 0,
        };
        records::commit(&databases.0.client, &txn, commit).await.map(drop).map_err(from_txn)
    }

    async fn has_rows(&self, at: Timestamp, tag: u32, range: KeyRange) -> Result<bool> {
        let mut read = Read { tags: vec![tag], max_rows: 1, ..Read::new([Span::Range(range)]) };
        while !read.is_done() {
            if !self.databases.0.client.read(at, &mut read).await.map_err(from_txn)?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Looks up each key of a list, but for those that the batch itself supplies.
    async fn confirm(
        &self,
        at: Timestamp,
        files: &Files,
        list: &Gathered<Sorted>,
        wants_rows: bool,
    ) -> Result<()> {
        let own =
            files.lists.iter().find(|own| wants_rows && own.is_written && own.tag == list.tag);
        let mut keys: Vec<_> = list.rows.keys().collect();
        keys.dedup();
        keys.retain(|key| own.is_none_or(|own| !own.rows.contains(key)));
        for keys in keys.chunks(LOOKUPS_PER_READ) {
            let mut read = Read::new(keys.iter().map(|key| Span::Key(list.rows.share(key))));
            let mut found = Vec::new();
            while !read.is_done() {
                found.extend(self.databases.0.client.read(at, &mut read).await.map_err(from_txn)?);
            }
            let mut found = found.iter().peekable();
            let mut is_there = |key: &[u8]| found.next_if(|row| row.key == key).is_some();
            if let Some(key) = keys.iter().find(|key| is_there(key) != wants_rows) {
                return list.refuse(&files.opened.database, key);
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}
