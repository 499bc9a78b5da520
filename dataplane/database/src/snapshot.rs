use std::sync::Arc;
use std::time::Duration;

use toji_encoding::Timestamp;
use toji_schema::{Code, Error, Result};
use toji_txn::Stamp;

use crate::error::{from_txn, too_old};
use crate::{Database, Databases, Statement};

/// How a read chooses its timestamp.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bound {
    Strong,
    At(Timestamp),
    NotBefore(Timestamp),
    ExactStaleness(Duration),
    MaxStaleness(Duration),
    /// One that an earlier call chose, for a transaction or a stream that goes on.
    Chosen(Timestamp),
}

/// A database as it was at one timestamp. It takes no locks and holds nothing back.
pub struct Snapshot {
    pub database: Arc<Database>,
    pub timestamp: Timestamp,
}

impl Snapshot {
    pub fn statement<'a>(&self, databases: &'a Databases) -> Statement<'a> {
        Statement::new(databases, self.database.clone(), self.timestamp, None)
    }
}

impl Databases {
    /// Waits if the timestamp is yet to come.
    pub async fn snapshot(&self, name: &str, bound: Bound) -> Result<Snapshot> {
        let catalog = &self.0.catalog;
        if let Bound::Chosen(timestamp) = bound
            && let Some(database) = catalog.known_at(name, timestamp)
        {
            return Ok(Snapshot { database, timestamp });
        }
        let stamp = self.0.client.now().await.map_err(from_txn)?;
        let database = catalog.open(name, stamp).await?.database;
        let timestamp = choose(bound, stamp.timestamp, &database)?;
        if (database.since..=stamp.timestamp).contains(&timestamp) {
            return Ok(Snapshot { database, timestamp });
        }
        let database = Box::pin(self.version_at(name, timestamp, stamp)).await?;
        Ok(Snapshot { database, timestamp })
    }

    /// The timestamp that [`Self::snapshot`] would choose, without waiting for it.
    pub async fn read_timestamp(&self, name: &str, bound: Bound) -> Result<Timestamp> {
        let now = self.snapshot(name, Bound::Strong).await?;
        choose(bound, now.timestamp, &now.database)
    }

    async fn version_at(&self, name: &str, at: Timestamp, mut now: Stamp) -> Result<Arc<Database>> {
        while now.timestamp < at {
            self.0.env.sleep(at.since(now.timestamp)).await;
            now = self.0.client.now().await.map_err(from_txn)?;
        }
        let current = self.0.catalog.open(name, now).await?.database;
        if current.since <= at { Ok(current) } else { self.0.catalog.past(&current, at).await }
    }
}

/// Bounded staleness reads at the present: the freshest timestamp costs no more than any other.
fn choose(bound: Bound, now: Timestamp, database: &Database) -> Result<Timestamp> {
    const LONGEST_WAIT: Duration = Duration::from_secs(60 * 60);
    let timestamp = match bound {
        Bound::Strong | Bound::MaxStaleness(_) => return Ok(now),
        // It may be held past the retention. If it is not, the splits' horizon refuses the read.
        Bound::Chosen(timestamp) if timestamp <= now => return Ok(timestamp),
        Bound::At(timestamp) | Bound::Chosen(timestamp) => timestamp,
        Bound::NotBefore(timestamp) => timestamp.max(now),
        Bound::ExactStaleness(age) => now.minus(age),
    };
    let oldest = now.minus(toji_sql::retention_period(&database.schema));
    if timestamp < oldest {
        return Err(too_old(oldest));
    }
    if timestamp > now.plus(LONGEST_WAIT) {
        let message = "The read timestamp is more than an hour in the future";
        return Err(Error::new(Code::DeadlineExceeded, message));
    }
    Ok(timestamp)
}
