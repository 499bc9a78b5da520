//! Where this crate's own records are kept, and the small transactions that change them.
//!
//! The directory's records are in the system database, by kind and then by resource name. A
//! database's schema and sequence counters are among its own keys, under tag 0, so that they go
//! wherever its rows go.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use toji_encoding::key::{self, DatabaseId, Direction, Part};
use toji_encoding::{CellSet, KeyRange, Span, Timestamp, record};
use toji_schema::{Code, Result, Tag};
use toji_txn::{Begin, Catalog, Change, Client, Commit, Committed, Lock, Read, Row, Write};

use crate::Databases;
use crate::error::from_txn;

/// The tags of the system database.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    LastDatabaseId = 1,
    Instance = 2,
    Database = 3,
    Operation = 4,
    Session = 5,
    ChangeQueue = 6,
    Backup = 7,
    PendingBackup = 8,
    BackupSchedule = 9,
    Hold = 10,
}

pub(crate) trait Record: Serialize + DeserializeOwned {
    const KIND: Kind;

    /// Takes note of when this version was committed, which its writer could not know.
    fn committed_at(&mut self, _: Timestamp) {}

    fn key(name: &str) -> Bytes {
        let mut out = DatabaseId::SYSTEM.prefix().to_vec();
        key::put_tag(&mut out, Self::KIND as u32);
        key::put(&mut out, &Part::Bytes(name.as_bytes().into()), Direction::Ascending);
        out.into()
    }

    /// The keys of every name that begins so. Names are printable ASCII.
    fn under(prefix: &str) -> KeyRange {
        KeyRange::new(Self::key(prefix), Self::key(&format!("{prefix}\x7f")))
    }

    fn from_row(row: &Row) -> Result<Self> {
        let mut value: Self = record::decode(&row.value)?;
        value.committed_at(row.timestamp);
        Ok(value)
    }
}

/// A database's own records.
#[derive(Clone, Copy)]
pub(crate) enum Own {
    /// The schema's version alone, so that checking a cached schema is cheap.
    Version,
    Schema,
    /// A statement that is under way. It is here so that a backup has it too.
    Stage,
    /// A sequence's first counter that no pod has taken.
    Counter(Tag),
}

impl Own {
    pub fn key(self, database: DatabaseId) -> Bytes {
        let mut out = database.prefix().to_vec();
        key::put_tag(&mut out, 0);
        let number = match self {
            Self::Stage => -3,
            Self::Version => -2,
            Self::Schema => -1,
            Self::Counter(sequence) => sequence.into(),
        };
        key::put(&mut out, &Part::Int(number), Direction::Ascending);
        out.into()
    }
}

/// Which part of a list to return.
#[derive(Debug, Clone, Copy)]
pub struct Page<'a> {
    /// The last name of the page before, or nothing.
    pub after: &'a str,
    pub size: usize,
}

/// The row with this key at a timestamp.
pub(crate) async fn read_row(client: &Client, at: Timestamp, key: Bytes) -> Result<Option<Row>> {
    let mut read = Read::new([Span::Key(key)]);
    let mut found = None;
    while !read.is_done() {
        found = found.or(client.read(at, &mut read).await.map_err(from_txn)?.pop());
    }
    Ok(found)
}

/// Commits, and finds out what happened if the answer is lost on the way.
pub(crate) async fn commit(
    client: &Client,
    txn: &toji_txn::Transaction,
    commit: Commit<'_>,
) -> Result<Committed, toji_txn::Error> {
    match txn.commit(commit).await {
        Err(toji_txn::Error::Unavailable(_)) => client.settle(txn.id()).await,
        outcome => outcome,
    }
}

impl Databases {
    /// A timestamp after every commit that has been acknowledged.
    pub async fn now(&self) -> Result<Timestamp> {
        Ok(self.0.client.now().await.map_err(from_txn)?.timestamp)
    }

    pub(crate) async fn get<R: Record>(&self, name: &str) -> Result<Option<R>> {
        let row = read_row(&self.0.client, self.now().await?, R::key(name)).await?;
        row.as_ref().map(R::from_row).transpose()
    }

    /// The records whose names begin with `prefix` and that `keep` accepts, in order of name.
    pub(crate) async fn list<R: Record>(
        &self,
        prefix: &str,
        page: Page<'_>,
        keep: impl Fn(&R) -> bool,
    ) -> Result<Vec<R>> {
        let mut range = R::under(prefix);
        range.start = range.start.max(key::successor(&R::key(page.after)).into());
        let mut read = Read::new((!range.is_empty()).then_some(Span::Range(range)));
        let (now, mut found) = (self.now().await?, Vec::new());
        while !read.is_done() && found.len() < page.size {
            for row in self.0.client.read(now, &mut read).await.map_err(from_txn)? {
                found.extend(Some(R::from_row(&row)?).filter(&keep));
            }
        }
        found.truncate(page.size);
        Ok(found)
    }

    /// Runs `work` in a transaction, and again with the same priority for as long as it is aborted.
    pub(crate) async fn attempt<T, F: Future<Output = Result<T>>>(
        &self,
        begin: Begin,
        work: impl Fn(Arc<toji_txn::Transaction>) -> F,
    ) -> Result<T> {
        const MAX_ATTEMPTS: u64 = 64;
        let mut txn = Arc::new(self.0.client.begin(begin).await.map_err(from_txn)?);
        let mut attempts = 0;
        loop {
            attempts += 1;
            match work(txn.clone()).await {
                Err(error) if error.code == Code::Aborted && attempts < MAX_ATTEMPTS => {}
                outcome => return outcome,
            }
            txn.rollback();
            if attempts > 2 {
                self.0.env.sleep(Duration::from_millis(attempts)).await;
            }
            txn = Arc::new(txn.again().await.map_err(from_txn)?);
        }
    }

    /// Like [`Self::attempt`], for work on records. The work ends by committing its [`Edit`].
    pub(crate) async fn edit<T, F: Future<Output = Result<T>>>(
        &self,
        work: impl Fn(Edit) -> F,
    ) -> Result<T> {
        self.edit_as(Begin::default(), work).await
    }

    pub(crate) async fn edit_as<T, F: Future<Output = Result<T>>>(
        &self,
        begin: Begin,
        work: impl Fn(Edit) -> F,
    ) -> Result<T> {
        let client = &self.0.client;
        let edit =
            |txn| Edit { client: client.clone(), txn, writes: Vec::new(), is_schema_change: false };
        self.attempt(begin, |txn| work(edit(txn))).await
    }
}

/// A transaction on records. It does not read its own writes.
pub(crate) struct Edit {
    client: Client,
    pub txn: Arc<toji_txn::Transaction>,
    pub writes: Vec<Write>,
    /// Whether every pod must check its cached schemas from this commit on.
    pub is_schema_change: bool,
}

impl Edit {
    pub fn began(&self) -> Timestamp {
        self.txn.id().begin
    }

    /// Locks exclusively, since most of what an edit reads it goes on to write.
    async fn rows(&self, span: Span) -> Result<Vec<Row>> {
        let (mut read, mut rows) = (Read::new([span]), Vec::new());
        let lock = Lock { cells: CellSet::ALL, exclusive: true };
        while !read.is_done() {
            rows.extend(self.txn.read(&mut read, lock).await.map_err(from_txn)?);
        }
        Ok(rows)
    }

    pub async fn row(&self, key: Bytes) -> Result<Option<Row>> {
        Ok(self.rows(Span::Key(key)).await?.pop())
    }

    pub async fn get<R: Record>(&self, name: &str) -> Result<Option<R>> {
        self.row(R::key(name)).await?.as_ref().map(R::from_row).transpose()
    }

    pub async fn list<R: Record>(&self, prefix: &str) -> Result<Vec<R>> {
        self.rows(Span::Range(R::under(prefix))).await?.iter().map(R::from_row).collect()
    }

    pub fn put<R: Record>(&mut self, name: &str, value: &R) {
        self.put_key(R::key(name), value);
    }

    pub fn put_key(&mut self, key: Bytes, value: &impl Serialize) {
        self.writes.push(Write::new(key, Change::Put(record::encode(value).into())));
    }

    pub fn delete(&mut self, key: Bytes) {
        self.writes.push(Write::new(key, Change::Delete));
    }

    pub fn delete_range(&mut self, range: KeyRange) {
        self.writes.push(Write::new(range.start, Change::DeleteUntil(range.end)));
    }

    /// Of several writes to one key, the last counts.
    pub async fn commit(self) -> Result<Timestamp> {
        let mut writes = self.writes;
        writes.reverse();
        writes.sort_by(|a, b| a.key.cmp(&b.key));
        writes.dedup_by(|a, b| a.key == b.key);
        let catalog = if self.is_schema_change { Catalog::Change } else { Catalog::Ignore };
        let outcome = commit(&self.client, &self.txn, Commit { writes, catalog, note: 0 }).await;
        Ok(outcome.map_err(from_txn)?.timestamp)
    }
}
