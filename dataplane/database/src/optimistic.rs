//! Read-write transactions that read a snapshot instead of taking locks.
//!
//! A read that the commit depends on is *validated*: made again under a lock, and compared with
//! what the snapshot gave. If the two agree, it is as if the lock had been held all along.

use parking_lot::Mutex;
use toji_encoding::{CellSet, Span, Timestamp};
use toji_schema::Result;
use toji_txn::{Lock, Read, Row, Transaction};
use tokio::sync::OnceCell;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::Databases;
use crate::error::from_txn;
use crate::paging::covered;
use crate::reservation::Reservation;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Isolation {
    /// Otherwise repeatable read, where only writes and reads made for an update can conflict.
    pub serializable: bool,
    /// Whether conflicts are left for the commit to find.
    pub optimistic: bool,
}

impl Isolation {
    pub const LOCKING: Self = Self { serializable: true, optimistic: false };
}

pub(crate) struct UnlockedReads {
    isolation: Isolation,
    /// Chosen by the first read.
    snapshot: OnceCell<Timestamp>,
    /// With the memory that they take.
    to_validate: Mutex<(Vec<Observation>, Reservation)>,
}

#[derive(Clone)]
struct Observation {
    read: Read,
    lock: Lock,
    digest: u128,
}

impl UnlockedReads {
    pub fn new(isolation: Isolation, reservation: Reservation) -> Self {
        Self { isolation, snapshot: OnceCell::new(), to_validate: (Vec::new(), reservation).into() }
    }

    pub async fn read(
        &self,
        databases: &Databases,
        txn: &Transaction,
        read: &mut Read,
        lock: Lock,
        for_update: bool,
    ) -> Result<Vec<Row>> {
        let snapshot = *self.snapshot.get_or_try_init(|| databases.now()).await?;
        let asked = read.spans.clone();
        let rows = databases.0.client.read(snapshot, read).await.map_err(from_txn)?;
        if self.isolation.serializable || for_update {
            let read = Read { tags: read.tags.clone(), ..Read::new(covered(asked, read)) };
            let observation = Observation { read, lock, digest: digest(&rows) };
            if self.isolation.optimistic {
                let (observations, reservation) = &mut *self.to_validate.lock();
                databases.0.write_memory.grow(reservation, observation.memory_bytes())?;
                observations.push(observation);
            } else {
                observation.validate(txn).await?;
            }
        }
        Ok(rows)
    }

    pub async fn validate_reads(&self, txn: &Transaction) -> Result<()> {
        for observation in (0..).map_while(|at| self.to_validate.lock().0.get(at).cloned()) {
            observation.validate(txn).await?;
        }
        Ok(())
    }

    /// Under repeatable read, the first to commit a change to a row wins.
    pub async fn validate_writes(
        &self,
        databases: &Databases,
        txn: &Transaction,
        written: impl FnOnce() -> Vec<Span>,
    ) -> Result<()> {
        let Some(&snapshot) = self.snapshot.get().filter(|_| !self.isolation.serializable) else {
            return Ok(());
        };
        let read = Read::new(written());
        let (mut rest, mut seen) = (read.clone(), 0);
        while !rest.is_done() {
            seen ^= digest(&databases.0.client.read(snapshot, &mut rest).await.map_err(from_txn)?);
        }
        let lock = Lock { cells: CellSet::ALL, exclusive: true };
        Observation { read, lock, digest: seen }.validate(txn).await
    }
}

impl Observation {
    fn memory_bytes(&self) -> usize {
        let keys = |span: &Span| match span {
            Span::Key(key) => key.len(),
            Span::Range(range) => range.start.len() + range.end.len(),
        };
        let spans = self.read.spans.iter().map(|span| size_of::<Span>() + keys(span));
        2 * size_of::<Self>() + spans.sum::<usize>()
    }

    async fn validate(mut self, txn: &Transaction) -> Result<()> {
        let mut latest = 0;
        while !self.read.is_done() {
            latest ^= digest(&txn.read(&mut self.read, self.lock).await.map_err(from_txn)?);
        }
        if latest == self.digest {
            return Ok(());
        }
        Err(from_txn(txn.abort("another transaction changed its rows after its snapshot")))
    }
}

/// Names a set of versions, whatever their order and however they fall into pages.
fn digest(rows: &[Row]) -> u128 {
    rows.iter().fold(0, |digest, row| digest ^ xxh3_128_with_seed(&row.key, row.timestamp.0))
}
