//! This pod's cache of databases by name.
//!
//! An entry holds for every stamp with the catalog version that it was checked at. A stamp with
//! another version means that some schema may have changed, and costs two small reads to find out.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::RwLock;
use toji_encoding::key::DatabaseId;
use toji_encoding::{Timestamp, record};
use toji_schema::{Result, Schema};
use toji_txn::{CatalogVersion, Client, Stamp};

use crate::error::from_txn;
use crate::names::{self, DATABASE, DEFAULT_INSTANCE, INSTANCE};
use crate::records::{Own, Record, read_row};
use crate::{Database, DatabaseInfo, Databases, Instance, ParameterTypes, Prepared};

/// A database, and a catalog version under which it is the one in force.
#[derive(Clone)]
pub(crate) struct Opened {
    pub database: Arc<Database>,
    pub catalog: CatalogVersion,
}

struct Entry {
    opened: Opened,
    /// The latest timestamp at which it is known to be in force.
    until: AtomicU64,
    /// The earlier version that a stale read last needed.
    past: Option<Arc<Database>>,
}

pub(crate) struct Catalog {
    client: Client,
    entries: RwLock<HashMap<Arc<str>, Entry>>,
    /// Held while a schema is decoded, so that a crowd of requests decodes it once.
    loading: tokio::sync::Mutex<()>,
    plan_bytes: AtomicUsize,
    pub max_plan_bytes: AtomicUsize,
}

impl Catalog {
    const IDLE_EVICTION: Duration = Duration::from_secs(10 * 60);

    pub fn new(client: Client) -> Self {
        Self {
            client,
            entries: RwLock::default(),
            loading: Default::default(),
            plan_bytes: AtomicUsize::new(0),
            max_plan_bytes: AtomicUsize::new(0),
        }
    }

    /// The newest version that this pod has seen, which may be out of date.
    pub fn latest(&self, name: &str) -> Option<Opened> {
        Some(self.entries.read().get(name)?.opened.clone())
    }

    /// The version in force at a timestamp, if that is known without asking.
    pub fn known_at(&self, name: &str, timestamp: Timestamp) -> Option<Arc<Database>> {
        let entries = self.entries.read();
        let Entry { opened: Opened { database, .. }, until, .. } = entries.get(name)?;
        (database.since.0..=until.load(Relaxed)).contains(&timestamp.0).then(|| database.clone())
    }

    pub async fn open(&self, name: &str, stamp: Stamp) -> Result<Opened> {
        if let Some(entry) = self.entries.read().get(name)
            && entry.opened.catalog == stamp.catalog
        {
            entry.until.fetch_max(stamp.timestamp.0, Relaxed);
            return Ok(entry.opened.clone());
        }
        // Boxed, to keep the future of every cached read small.
        Box::pin(self.check(name, stamp)).await
    }

    async fn check(&self, name: &str, stamp: Stamp) -> Result<Opened> {
        DATABASE.check(name)?;
        let at = stamp.timestamp;
        let Some(row) = read_row(&self.client, at, DatabaseInfo::key(name)).await? else {
            self.forget(name);
            let instance = names::parent(name);
            let has_instance = instance == DEFAULT_INSTANCE
                || read_row(&self.client, at, Instance::key(instance)).await?.is_some();
            return Err(match has_instance {
                true => DATABASE.not_found(name),
                false => INSTANCE.not_found(instance),
            });
        };
        let id = DatabaseInfo::from_row(&row)?.id;
        self.load(name, id, at, |database| {
            let opened = Opened { database, catalog: stamp.catalog };
            let mut entries = self.entries.write();
            if entries.get(name).is_none_or(|entry| entry.until.load(Relaxed) < at.0) {
                let entry = Entry { opened: opened.clone(), until: at.0.into(), past: None };
                entries.insert(name.into(), entry);
            }
            opened
        })
        .await
    }

    /// The version of `current` that was in force at an earlier timestamp.
    pub async fn past(&self, current: &Database, at: Timestamp) -> Result<Arc<Database>> {
        self.load(&current.name, current.id, at, |database| {
            if let Some(entry) = self.entries.write().get_mut(&current.name) {
                entry.past = Some(database.clone());
            }
            database
        })
        .await
    }

    /// Gives `keep` the version in force at a timestamp. Before its creation a database is empty.
    async fn load<T>(
        &self,
        name: &str,
        id: DatabaseId,
        at: Timestamp,
        keep: impl FnOnce(Arc<Database>) -> T,
    ) -> Result<T> {
        let Some(row) = read_row(&self.client, at, Own::Version.key(id)).await? else {
            return Ok(keep(Arc::new(Database::new(id, name, Schema::default(), at))));
        };
        let version = record::decode(&row.value)?;
        if let Some(database) = self.with_version(name, id, version) {
            return Ok(keep(database));
        }
        let stored = read_row(&self.client, at, Own::Schema.key(id)).await?.map(|row| row.value);
        let _loading = self.loading.lock().await;
        Ok(keep(match self.with_version(name, id, version) {
            Some(database) => database,
            None => {
                let schema = record::decode(&stored.unwrap_or_default())?;
                Arc::new(Database::new(id, name, schema, row.timestamp))
            }
        }))
    }

    pub fn with_version(&self, name: &str, id: DatabaseId, version: u64) -> Option<Arc<Database>> {
        let entries = self.entries.read();
        let entry = entries.get(name)?;
        let mut versions = std::iter::once(&entry.opened.database).chain(&entry.past);
        versions.find(|database| database.id == id && database.schema.version == version).cloned()
    }

    pub fn forget(&self, name: &str) {
        self.entries.write().remove(name);
    }

    pub fn forget_idle(&self, now: Timestamp) {
        let oldest = now.minus(Self::IDLE_EVICTION);
        self.entries.write().retain(|_, entry| entry.until.load(Relaxed) >= oldest.0);
    }
}

impl Databases {
    /// Plans a statement, or finds it planned.
    pub fn prepare(
        &self,
        database: &Database,
        text: &str,
        types: &ParameterTypes,
    ) -> Result<Arc<Prepared>> {
        if let Some(prepared) = database.cached_plan(text, types) {
            return Ok(prepared);
        }
        let (catalog, prepared) = (&self.0.catalog, Arc::new(database.plan(text, types)?));
        // An estimate. When the cache is full it starts afresh, which costs each statement that
        // is still in use one planning and spares every hit the upkeep of an order.
        let bytes = 4096 + text.len() + 256 * types.len() + prepared.plan.memory_bytes();
        if bytes > catalog.max_plan_bytes.load(Relaxed) / 8 {
            return Ok(prepared);
        }
        if catalog.plan_bytes.fetch_add(bytes, Relaxed) > catalog.max_plan_bytes.load(Relaxed) {
            catalog.plan_bytes.store(bytes, Relaxed);
            for entry in catalog.entries.read().values() {
                entry.opened.database.forget_plans();
                entry.past.iter().for_each(|past| past.forget_plans());
            }
        }
        database.cache_plan(text, prepared.clone());
        Ok(prepared)
    }

    pub(crate) async fn open_cached(&self, name: &str) -> Result<Opened> {
        match self.0.catalog.latest(name) {
            Some(opened) => Ok(opened),
            None => Box::pin(self.open_now(name)).await,
        }
    }

    pub(crate) async fn open_now(&self, name: &str) -> Result<Opened> {
        self.0.catalog.open(name, self.0.client.now().await.map_err(from_txn)?).await
    }
}
