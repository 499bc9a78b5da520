//! A database as its user sees it: tables, constraints and a schema that changes, on top of the
//! ordered bytes of `toji-txn`.
//!
//! [`Databases`] is one pod's way in. Start reading at `transaction`, then `write`.
//!
//! - `directory`: the instances, databases, operations and pooled sessions, as stored records.
//! - `catalog`: this pod's cache of each database's schema and plans.
//! - [`Snapshot`] and [`Transaction`] each give a [`Statement`], which queries and [`TableRead`]s
//!   read through.
//! - `write`: the one path by which mutations, DML and backfills become stored writes.
//! - `load`: batches of rows that commit as table files.
//! - `change`: online schema changes.
//! - `backup`: backups, restores and their schedules.
//! - `spanner_sys`: the instance's statistics as tables. `tracking` feeds those of transactions.
//! - `fragments`: what queries and schema changes on other pods have this one do with its rows.
//!
//! Invariants:
//! - Exactly one schema is in force at each timestamp. A read uses that one, and a commit goes
//!   through only if its tables are still as it planned them at its own timestamp.
//! - Whatever the write path reads, it reads under a lock and at the latest version.
//! - Database ids and tags are never reused, so dropped data can be erased at leisure.

mod backup;
mod catalog;
mod change;
mod database;
mod directory;
mod error;
mod fragments;
mod hold;
mod load;
mod locked_read;
pub mod names;
mod optimistic;
mod paging;
mod partition;
mod records;
mod reservation;
mod sequence;
mod single_use;
mod snapshot;
mod sources;
mod spanner_sys;
mod splits;
mod statement;
mod table_read;
mod tracking;
mod transaction;
mod upkeep;
mod user;
mod write;

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

pub use backup::{Backup, BackupSchedule, NewBackup};
pub use database::{Database, ParameterTypes, Prepared};
pub use directory::{
    DatabaseInfo, DdlProgress, DdlStatement, Instance, Operation, OperationKind, Retention, Session,
};
pub use load::{Load, Seat};
pub use optimistic::Isolation;
pub use records::Page;
pub use snapshot::{Bound, Snapshot};
pub use sources::Source;
pub use statement::Statement;
pub use table_read::TableRead;
use toji_cluster::Contact;
use toji_env::{Disk, Env};
pub use toji_schema::{Code, Error, Result, limits};
use toji_sql::MemoryBudget;
use toji_statistics::Statistics;
use toji_txn::Client;
pub use tracking::clean_tag;
pub use transaction::Transaction;
pub use user::as_user;

use crate::catalog::Catalog;
use crate::change::Changes;
use crate::reservation::WriteMemory;

/// Every database of the instance, as one pod sees them.
#[derive(Clone)]
pub struct Databases(Arc<Shared>);

struct Shared {
    own: Weak<Shared>,
    env: Env,
    disk: Arc<dyn Disk>,
    client: Client,
    cluster: Contact,
    statistics: Arc<Statistics>,
    catalog: Catalog,
    changes: Changes,
    memory: MemoryBudget,
    write_memory: WriteMemory,
    load_seats: Arc<tokio::sync::Semaphore>,
}

impl Databases {
    /// `memory_bytes` is for plans, running statements, backfills and uncommitted writes together.
    /// Statements may spill twice as much to `disk`.
    pub fn new(
        env: Env,
        disk: Arc<dyn Disk>,
        client: Client,
        cluster: Contact,
        statistics: Arc<Statistics>,
        memory_bytes: usize,
    ) -> Self {
        let databases = Self(Arc::new_cyclic(|own| Shared {
            own: own.clone(),
            env,
            disk,
            catalog: Catalog::new(client.clone()),
            client,
            cluster,
            statistics,
            changes: Changes::default(),
            memory: MemoryBudget::default(),
            write_memory: WriteMemory::default(),
            load_seats: tokio::sync::Semaphore::new(load::SEATS).into(),
        }));
        databases.set_memory(memory_bytes);
        databases.0.client.serve_fragments(databases.0.own.clone());
        databases
    }

    /// Whatever holds more than its new share keeps that until it ends.
    pub fn set_memory(&self, memory_bytes: usize) {
        let query_bytes = memory_bytes / 16 * 7;
        self.0.catalog.max_plan_bytes.store(memory_bytes / 16, Ordering::Relaxed);
        self.0.changes.memory_bytes.store(memory_bytes / 8, Ordering::Relaxed);
        self.0.memory.resize(query_bytes, query_bytes / 4 * 3, 2 * memory_bytes);
        self.0.write_memory.resize(memory_bytes / 8 * 3);
    }

    /// For the writes of all open transactions together.
    pub fn transaction_memory_bytes(&self) -> usize {
        self.0.write_memory.most_bytes()
    }

    /// The most that one commit can hold on this pod.
    pub fn max_commit_bytes(&self) -> usize {
        self.0.write_memory.most_bytes().min(limits::COMMIT_BYTES.most)
    }

    /// The error for a commit that holds more than that.
    pub fn commit_too_large(&self) -> Error {
        match self.max_commit_bytes() < limits::COMMIT_BYTES.most {
            true => self.0.write_memory.too_small(),
            false => limits::COMMIT_BYTES.exceeded(),
        }
    }

    /// Another way in to the same instance, with caches and memory of its own.
    pub fn sibling(&self, memory_bytes: usize) -> Self {
        let Shared { env, disk, client, cluster, statistics, .. } = &*self.0;
        let (cluster, statistics) = (cluster.clone(), statistics.clone());
        Self::new(env.clone(), disk.clone(), client.clone(), cluster, statistics, memory_bytes)
    }

    pub fn statistics(&self) -> &Arc<Statistics> {
        &self.0.statistics
    }

    pub fn client(&self) -> &Client {
        &self.0.client
    }
}
