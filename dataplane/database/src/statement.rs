use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use toji_encoding::key::DatabaseId;
use toji_encoding::{CellSet, KeyRange, Span, Timestamp};
use toji_schema::{Error, Result, Sequence, Value};
use toji_sql::{Host, MemoryBudget, Page, Pages, SysTable};
use toji_txn::{Lock, Read, Row};

use crate::error::from_txn;
use crate::fragments::Fragment;
use crate::optimistic::UnlockedReads;
use crate::paging::{covered, put_back, take_leading};
use crate::tracking::Tracking;
use crate::write::Buffer;
use crate::{Database, Databases};

/// Keeps other writers off a row, and so keeps all its cells as they are, but lets readers in.
/// Two who mean to write one row then queue, where with shared locks one would have to abort.
pub(crate) const FOR_UPDATE: Lock = Lock { cells: CellSet::NONE, exclusive: true };

/// Stored keys and their cells.
pub(crate) type Rows = Vec<(Bytes, Bytes)>;

/// What one query, read or DML statement sees of a database.
pub struct Statement<'a> {
    pub(crate) databases: &'a Databases,
    pub database: Arc<Database>,
    /// CURRENT_TIMESTAMP, and outside a read-write transaction the timestamp of every read.
    pub now: Timestamp,
    /// With `now`, all that a second run needs to give the same rows.
    pub seed: u64,
    /// The partition that reads are confined to.
    pub within: Option<KeyRange>,
    pub(crate) user: Option<Arc<str>>,
    draws: AtomicU64,
    pub(crate) writing: Option<Writing<'a>>,
}

/// A statement's share of its read-write transaction.
pub(crate) struct Writing<'a> {
    pub txn: &'a toji_txn::Transaction,
    /// What the transaction's earlier statements wrote.
    pub earlier: Arc<Buffer>,
    /// Set if the transaction reads a snapshot instead of taking locks.
    pub unlocked: Option<&'a UnlockedReads>,
    pub purpose: Purpose,
    pub tracking: Option<&'a Mutex<Tracking>>,
    /// Committed rows, or their absence, that were read [`FOR_UPDATE`].
    pub fetched: Mutex<BTreeMap<Bytes, Option<Bytes>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Reading,
    Modifying,
    /// DML on a single table, which will likely write each row that it looks up by key.
    ModifyingWhatItReads,
}

impl<'a> Writing<'a> {
    pub fn new(txn: &'a toji_txn::Transaction, earlier: Arc<Buffer>) -> Self {
        Self {
            txn,
            earlier,
            unlocked: None,
            tracking: None,
            purpose: Purpose::Reading,
            fetched: Mutex::default(),
        }
    }

    /// Locks whole rows that are about to be written, and adds them to `fetched`.
    pub async fn fetch(&self, mut keys: Vec<Bytes>) -> Result<()> {
        keys.sort_unstable();
        keys.dedup();
        let mut spans: VecDeque<_> = keys.into_iter().map(Span::Key).collect();
        while !spans.is_empty() {
            let mut read = Read::new(take_leading(&mut spans, false));
            self.fetch_page(&mut read).await?;
            put_back(&mut spans, read.spans, false);
        }
        Ok(())
    }

    async fn fetch_page(&self, read: &mut Read) -> Result<Vec<Row>> {
        let asked = read.spans.clone();
        let rows = self.txn.read(read, FOR_UPDATE).await;
        let rows = rows.map_err(from_txn)?;
        let mut fetched = self.fetched.lock();
        fetched.extend(covered(asked, read).into_iter().map(|span| (span.start().clone(), None)));
        fetched.extend(rows.iter().map(|row| (row.key.clone(), Some(row.value.clone()))));
        Ok(rows)
    }

    async fn read(&self, databases: &Databases, read: &mut Read, lock: Lock) -> Result<Rows> {
        let asked = (!self.earlier.is_empty()).then(|| read.spans.clone());
        let by_key = || read.spans.iter().all(|span| matches!(span, Span::Key(_)));
        let rows = match self.unlocked {
            Some(unlocked) => {
                let for_update = lock.exclusive || self.purpose != Purpose::Reading;
                Box::pin(unlocked.read(databases, self.txn, read, lock, for_update)).await?
            }
            None if self.purpose == Purpose::ModifyingWhatItReads && by_key() => {
                self.fetch_page(read).await?
            }
            None => crate::locked_read::page(self.txn, read, lock).await?,
        };
        match asked {
            Some(asked) => self.earlier.overlay(pairs(rows), asked, read),
            None => Ok(pairs(rows)),
        }
    }
}

pub(crate) fn pairs(rows: Vec<Row>) -> Rows {
    rows.into_iter().map(|row| (row.key, row.value)).collect()
}

impl<'a> Statement<'a> {
    pub(crate) fn new(
        databases: &'a Databases,
        database: Arc<Database>,
        now: Timestamp,
        writing: Option<Writing<'a>>,
    ) -> Self {
        let seed = databases.0.env.random();
        let (user, draws) = (crate::user::current(), AtomicU64::new(0));
        Self { databases, database, now, seed, within: None, user, draws, writing }
    }

    /// A read of those parts of `spans` that are in the partition. It takes the tags of `wanted`.
    fn read_of(&self, mut spans: VecDeque<Span>, wanted: &mut toji_sql::Read) -> Read {
        if let Some(range) = &self.within {
            spans = spans.iter().filter_map(|span| span.clip(range)).collect();
        }
        let tags = take(&mut wanted.tags);
        Read { spans, tags, reverse: wanted.reverse, max_rows: wanted.max_rows }
    }
}

#[async_trait::async_trait]
impl Host for Statement<'_> {
    fn database(&self) -> DatabaseId {
        self.database.id
    }

    async fn read(&self, wanted: &mut toji_sql::Read) -> Result<Rows> {
        let mut read = self.read_of(take_leading(&mut wanted.spans, wanted.reverse), wanted);
        let rows = match &self.writing {
            _ if read.is_done() => Ok(Vec::new()),
            None => {
                self.databases.0.client.read(self.now, &mut read).await.map(pairs).map_err(from_txn)
            }
            Some(writing) => {
                writing
                    .tracking
                    .iter()
                    .for_each(|own| own.lock().note_read(&read.tags, wanted.cells));
                let lock = Lock { cells: wanted.cells, exclusive: wanted.exclusive };
                Box::pin(writing.read(self.databases, &mut read, lock)).await
            }
        };
        put_back(&mut wanted.spans, read.spans, read.reverse);
        wanted.tags = read.tags;
        rows
    }

    /// A read-write transaction has locks to take and writes of its own to see, so it reads here.
    fn stretches(&self, read: &toji_sql::Read) -> usize {
        let (Some(first), Some(last), None) =
            (read.spans.front(), read.spans.back(), &self.writing)
        else {
            return 0;
        };
        let (client, whole) =
            (&self.databases.0.client, KeyRange::new(first.start().clone(), last.to_range().end));
        let within =
            self.within.as_ref().map_or(Some(whole.clone()), |range| range.intersect(&whole));
        match &within.map(|range| client.map().owners_of(&range)).unwrap_or_default()[..] {
            [(only, _)] if *only == client.own_log() => 0,
            stretches => stretches.len(),
        }
    }

    fn scatter(&self, mut read: toji_sql::Read, plan: Option<Bytes>, lanes: usize) -> Pages<'_> {
        let fragment = plan.map(|plan| Fragment::Query(plan).encode());
        let scan = self.databases.0.client.scan(
            self.now,
            self.read_of(take(&mut read.spans), &mut read),
            fragment,
            lanes,
        );
        Box::pin(futures::stream::try_unfold(scan, async |mut scan| {
            let page = scan.next().await.map_err(from_txn)?.map(|page| match page.output {
                Some(answer) => Page::Answer(answer),
                None => Page::Stored(pairs(page.rows)),
            });
            Ok(page.map(|page| (page, scan)))
        }))
    }

    async fn scratch(&self) -> Result<Option<Box<dyn toji_sql::Scratch>>> {
        let file = self.databases.0.disk.scratch().await.map_err(cannot_spill)?;
        Ok(Some(Box::new(SpillFile(file))))
    }

    async fn next_counter(&self, sequence: &Sequence) -> Result<i64> {
        if self.writing.is_none() {
            return Err(Error::invalid("A sequence can be used only in a read-write transaction"));
        }
        self.databases.next_counter(&self.database, sequence).await
    }

    async fn last_counter(&self, sequence: &Sequence) -> Result<Option<i64>> {
        self.databases.last_counter(&self.database, sequence).await
    }

    async fn system_rows(&self, table: SysTable) -> Result<Vec<Vec<Value>>> {
        self.databases.system_rows(&self.database, table).await
    }

    fn now(&self) -> Timestamp {
        self.now
    }

    fn user(&self) -> &str {
        self.user.as_deref().unwrap_or("anonymous")
    }

    fn random(&self) -> u64 {
        let draw = self.draws.fetch_add(1, Ordering::Relaxed);
        xxhash_rust::xxh3::xxh3_64_with_seed(&draw.to_le_bytes(), self.seed)
    }

    fn memory(&self) -> &MemoryBudget {
        &self.databases.0.memory
    }
}

struct SpillFile(Arc<dyn toji_env::Scratch>);

fn cannot_spill(error: std::io::Error) -> Error {
    Error::precondition(format!(
        "The statement does not fit in memory, and the pod's disk failed: {error}"
    ))
}

#[async_trait::async_trait]
impl toji_sql::Scratch for SpillFile {
    async fn write_at(&self, offset: u64, bytes: Bytes) -> Result<()> {
        self.0.write_at(offset, bytes).await.map_err(cannot_spill)
    }

    async fn read_at(&self, offset: u64, length: usize) -> Result<Bytes> {
        self.0.read_at(offset, length).await.map_err(cannot_spill)
    }
}
