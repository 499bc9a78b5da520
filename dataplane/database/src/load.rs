//! Loading a batch of rows in one transaction.
//!
//! A large batch is written to table files first, with no locks. Its transaction then locks the
//! ranges that the batch spans, confirms what it expects of the keys there, and commits the files.
//! So the log has one short entry for it, and readers and writers see a commit like any other.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use prost_types::ListValue;
use toji_proto::google::spanner::v1::{self as api, mutation::Operation};
use toji_proto::toji::v1::Batch;
use toji_schema::{Code, Error, Mutation, Result, Table, Value, WriteKind, packed};
use toji_txn::{Begin, Catalog, Commit, RequestId, Sorted, Transaction, Unsorted, Write};
use tokio::sync::OwnedSemaphorePermit;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use crate::catalog::Opened;
use crate::error::from_txn;
use crate::reservation::Reservation;
use crate::single_use::anchor_of;
use crate::statement::Writing;
use crate::transaction::Planned;
use crate::write::{Gathered, Origin, Writer, suits_files};
use crate::{Database, Databases, Statement, limits, records};

/// How many batches a pod holds at once.
pub(crate) const SEATS: usize = 4;
/// Files that are refused so often are probably from before the last two sweeps, and always will be.
const MOST_ATTEMPTS: usize = 8;

/// The right to send this pod a batch.
pub struct Seat {
    databases: Databases,
    reservation: Reservation,
    _permit: OwnedSemaphorePermit,
}

/// A batch that is ready to commit.
pub struct Load {
    seat: Seat,
    database: String,
    request: u128,
    form: Result<Form>,
    also: Vec<api::Mutation>,
}

enum Form {
    Mutation(api::Mutation),
    Files(Files),
}

struct Files {
    database: Arc<Database>,
    request: RequestId,
    /// The table's own comes first.
    lists: Vec<Gathered<Sorted>>,
    writes: Vec<Write>,
}

/// The rows of a batch that are still to be read.
#[derive(Clone)]
struct Unpacker<'a> {
    batch: &'a Batch,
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
        Ok(Self { batch, table, columns, bytes: &batch.rows, rows: batch.row_count })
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

    fn into_mutation(mut self, most_rows: usize) -> Result<api::Mutation> {
        let (mut row, mut values) = (vec![Value::Null; self.table.columns.len()], Vec::new());
        while values.len() < most_rows && self.next(&mut row)? {
            let row = self.columns.iter().map(|&column| row[column].to_wire());
            values.push(ListValue { values: row.collect() });
            limits::MUTATIONS.check(values.len() * self.columns.len())?;
        }
        let Batch { table, columns, overwrite, .. } = self.batch;
        let write = api::mutation::Write { table: table.clone(), columns: columns.clone(), values };
        let kind = if *overwrite { Operation::InsertOrUpdate } else { Operation::Insert };
        Ok(api::Mutation { operation: Some(kind(write)) })
    }
}

impl Databases {
    /// For a batch that is yet to be received, so that memory does not grow with the clients.
    pub fn seat_for_load(&self) -> Result<Seat> {
        let busy = |_| Error::new(Code::Unavailable, "This pod is busy with other loads");
        Ok(Seat {
            _permit: self.0.load_seats.clone().try_acquire_owned().map_err(busy)?,
            reservation: self.0.write_memory.reservation(),
            databases: self.clone(),
        })
    }

    /// A batch takes about three times its size, so with all seats taken, a third of the memory
    /// for writes is still left to others.
    pub fn best_batch_bytes(&self) -> usize {
        self.0.write_memory.most_bytes() / SEATS * 2 / 9
    }
}

impl Seat {
    /// Does all that can be done for a batch without locks. Errors wait for [`Load::commit`].
    pub async fn load(mut self, batch: Batch) -> Load {
        let request = xxh3_128_with_seed(batch.id.as_bytes(), xxh3_64(batch.database.as_bytes()));
        let form = Box::pin(self.prepare(&batch, request)).await;
        Load { seat: self, database: batch.database, request, form, also: batch.also }
    }

    async fn prepare(&mut self, batch: &Batch, name: u128) -> Result<Form> {
        let Self { databases, reservation, .. } = self;
        if batch.id.is_empty() {
            return Err(Error::invalid("A batch needs an id"));
        }
        databases.0.write_memory.grow(reservation, batch.rows.len())?;
        let database = databases.open_now(&batch.database).await?.database;
        let table = database.schema.require_table(&batch.table)?;
        let mut rows = Unpacker::new(table, batch)?;
        if !batch.as_files || batch.overwrite || !suits_files(table, &rows.columns) {
            return rows.into_mutation(usize::MAX).map(Form::Mutation);
        }
        // Not from the files' keys, which defaults may make anew each time that the batch is sent.
        let anchor = anchor_of(&database, &[rows.clone().into_mutation(1)?]);
        let request = RequestId { name, anchor: anchor.unwrap_or(database.id.range().start) };

        // It takes no locks, and is there for defaults that draw on a sequence.
        let client = &databases.0.client;
        let txn = client.begin(Begin::default()).await.map_err(from_txn)?;
        let writing = Some(Writing::new(&txn, Arc::default()));
        let statement =
            Statement::new(databases, database.clone(), databases.now().await?, writing);
        let (rules, columns) = (database.rules(table.tag())?, rows.columns.clone());
        let writer = Writer::new(&statement, Origin::Commit);
        let lists = writer.gather(rules, &columns, |row| rows.next(row), reservation).await?;
        let sort = move || lists.into_iter().map(|list| list.map(Unsorted::sort)).collect();
        let lists: Vec<_> = databases.0.env.compute(sort).await;

        let mut writes = Vec::new();
        for list in lists.iter().filter(|list| list.is_written) {
            if let Some(key) = list.rows.repeated_key() {
                return list.refuse(&database, key);
            }
            writes.extend(client.write_files(&list.rows).await.map_err(from_txn)?);
        }
        Ok(Form::Files(Files { database: database.clone(), request, lists, writes }))
    }
}

impl Load {
    /// Whether the commit will only report an error, or that the batch was applied before.
    pub fn has_failed(&self) -> bool {
        self.form.is_err()
    }

    pub async fn commit(mut self) -> Result<()> {
        let (databases, request) = (&self.seat.databases, self.request);
        let outcome = match &self.form {
            Ok(Form::Mutation(mutation)) => {
                self.also.insert(0, mutation.clone());
                return databases
                    .write(&self.database, (&self.also, ""), Some(request))
                    .await
                    .map(drop);
            }
            Ok(Form::Files(files)) => {
                let begin = Begin { priority: None, request: Some(files.request.clone()) };
                let (attempts, load) = (&AtomicUsize::new(0), &self);
                let attempt = |txn| async move {
                    if attempts.fetch_add(1, Relaxed) == MOST_ATTEMPTS {
                        return Err(Error::new(Code::Unavailable, "The batch keeps being aborted"));
                    }
                    load.commit_files(txn, files).await
                };
                databases.attempt(begin, attempt).await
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

    async fn commit_files(&self, txn: Arc<Transaction>, files: &Files) -> Result<()> {
        let (databases, table) = (&self.seat.databases, files.lists[0].tag);
        let Opened { database, catalog } = databases.open_now(&self.database).await?;
        if !files.database.agrees_on(&database, [table].into_iter()) {
            return Err(Error::new(Code::Unavailable, "The table's schema has just changed"));
        }
        let also = self.also.iter().map(|wire| Mutation::from_wire(wire, &database.schema));
        let also = also.collect::<Result<Vec<_>>>()?;
        // The files and these do not see each other, so no rule may connect them.
        let root = |tag| database.table(tag).layout.levels[0].tag;
        let is_unrelated = |mutation: &Mutation| {
            matches!(mutation, Mutation::Write { kind: WriteKind::InsertOrUpdate, .. })
                && database.rules(mutation.table()).is_ok_and(|rules| !rules.is_tracked)
                && root(mutation.table()) != root(table)
        };
        if !also.iter().all(is_unrelated) {
            return Err(Error::invalid(
                "A batch's other changes must be insert_or_update, in unrelated tables",
            ));
        }
        files.confirm(&txn).await?;

        let writing = Some(Writing::new(&txn, Arc::default()));
        let statement =
            Statement::new(databases, database.clone(), databases.now().await?, writing);
        let written = Writer::new(&statement, Origin::Dml).run(also).await?;
        let tables = written.tables.into_iter().chain([table]).collect();
        let planned = Planned { databases, database, tables };
        let commit = Commit {
            writes: [files.writes.clone(), written.buffer.into_writes().0].concat(),
            catalog: Catalog::PlannedOn { version: catalog, recheck: &planned },
            note: 0,
        };
        records::commit(&databases.0.client, &txn, commit).await.map_err(from_txn)?;
        tracing::debug!("committed a batch as files");
        Ok(())
    }
}

impl Files {
    /// Holds each list's keys to its rule, under locks, but for those that the batch supplies.
    async fn confirm(&self, txn: &Transaction) -> Result<()> {
        for list in &self.lists {
            let Some(wants_rows) = list.wants_rows() else { continue };
            let mut keys: Vec<_> = list.rows.keys().collect();
            if wants_rows {
                keys.dedup();
                let own = self.lists.iter().find(|own| own.is_written && own.tag == list.tag);
                keys.retain(|key| own.is_none_or(|own| !own.rows.contains(key)));
            }
            if let Some(key) = txn.probe(&keys, wants_rows).await.map_err(from_txn)? {
                return list.refuse(&self.database, &key);
            }
        }
        Ok(())
    }
}
