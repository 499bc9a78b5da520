//! Online schema changes.
//!
//! Each database has a [`Queue`] of operations, which are carried out in steps. A step is one
//! transaction that begins by locking the queue, and stores its progress there. So any pod can
//! take the next step, several at once do no harm, and a crash loses one step at most.
//!
//! A step applies as many statements as need no work on rows. One that does need it is *staged*:
//!
//! 1. Its write-only schema is stored. Every commit after that one maintains the new index or
//!    obeys the new constraint, since a commit is held to the schema at its own timestamp.
//! 2. Its work is done in passes over the table (`pass`). In each step, a few lanes each do a
//!    bounded share of the pass (`lane`), all of which can be done again without harm.
//! 3. Its final schema is stored, or, if the work failed or was cancelled, the one that undoes it.

mod garbage;
mod lane;
mod pass;
mod step;
mod survey;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use garbage::Garbage;
use lane::LANES;
use parking_lot::Mutex;
use pass::Position;
use serde::{Deserialize, Serialize};
use step::Step;
pub(crate) use survey::Survey;
use toji_encoding::Timestamp;
use toji_encoding::key::DatabaseId;
use toji_schema::{Code, Error, Result, Schema, Tag};
use toji_sql::{Staged, apply_ddl};
use toji_txn::Begin;
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinHandle};

use crate::records::{Edit, Kind, Own, Record};
use crate::{Databases, DdlProgress, DdlStatement, Operation, OperationKind, Page, limits, names};

/// A step may be long, or wait for a row's lock, and a user's call must not wait behind it.
const BEFORE_STEPS: Begin = Begin { priority: Some(Timestamp(0)), request: None };

/// What remains to be done to a database. There is no record while nothing does.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Queue {
    database: String,
    /// The names of operations. The first is under way.
    operations: VecDeque<String>,
    /// Set while a statement is staged.
    position: Option<Position>,
    garbage: Vec<Garbage>,
    updated: Timestamp,
}

/// What all the schema changes on one pod share.
pub(crate) struct Changes {
    lanes: Semaphore,
    /// For all the lanes together.
    pub memory_bytes: AtomicUsize,
    /// For each database, the task that last began to take its steps.
    drivers: Mutex<BTreeMap<String, AbortHandle>>,
}

impl Default for Changes {
    fn default() -> Self {
        Self { lanes: Semaphore::new(LANES), memory_bytes: 0.into(), drivers: Mutex::default() }
    }
}

impl Changes {
    /// How much a lane sorts and writes at once. It is copied on its way into a file.
    fn lane_bytes(&self) -> usize {
        (self.memory_bytes.load(Relaxed) / LANES / 2).min(32 << 20)
    }
}

/// The staged statement. It is kept apart from the queue because it is large and does not change.
#[derive(Serialize, Deserialize)]
pub(crate) struct Stage {
    staged: Staged,
    done: Schema,
    dropped: Vec<Tag>,
}

impl Record for Queue {
    const KIND: Kind = Kind::ChangeQueue;

    fn committed_at(&mut self, timestamp: Timestamp) {
        self.updated = timestamp;
    }
}

impl Stage {
    pub(crate) fn undone(self) -> Schema {
        self.staged.undone
    }
}

impl Edit {
    pub(crate) fn put_schema(&mut self, database: DatabaseId, mut schema: Schema, version: u64) {
        schema.version = version;
        self.is_schema_change = true;
        self.put_key(Own::Version.key(database), &version);
        self.put_key(Own::Schema.key(database), &schema);
    }
}

impl Databases {
    /// Refuses statements that could never apply, and otherwise starts an operation.
    /// One that is quick is done by the time that it is returned.
    pub async fn update_ddl(
        &self,
        name: &str,
        operation_id: Option<&str>,
        statements: &[String],
        proto_descriptors: &[u8],
    ) -> Result<Operation> {
        const QUICK: Duration = Duration::from_millis(500);
        if let Some(id) = operation_id {
            names::check_new_id("operation", id, 1..=128, "_")?;
        }
        statements.iter().try_for_each(|text| toji_sql::check_ddl_syntax(text))?;
        let submit = self.edit_as(BEFORE_STEPS, |edit| async move {
            let id = operation_id.map_or_else(|| self.new_operation_id(edit.began()), String::from);
            let operation = format!("{name}/operations/{id}");
            let mut step = Step::begin(self, edit, name).await?;
            if step.edit.get::<Operation>(&operation).await?.is_some() {
                let message = format!("Operation already exists: {operation}");
                return Err(Error::new(Code::AlreadyExists, message));
            }
            let statements = self.describe(&step, statements, proto_descriptors).await?;
            let proto_descriptors = proto_descriptors.to_vec();
            let progress = DdlProgress { statements, proto_descriptors, applied: 0, percent: 0 };
            let started = step.edit.began();
            let kind = OperationKind::UpdateDdl(progress);
            step.submit(Operation {
                name: operation.clone(),
                kind,
                started,
                updated: started,
                outcome: None,
            })
            .await?;
            // Whoever drives an earlier operation goes on to this one.
            let is_first = step.queue.operations.len() <= 1;
            Ok((operation, step.commit().await? && is_first))
        });
        let (operation, needs_driver) = submit.await?;
        let driver = needs_driver.then(|| self.drive_changes(name));
        let mut found = self.operation(&operation).await?;
        if let (Some(driver), None) = (driver, &found.outcome) {
            tokio::time::timeout(QUICK, driver).await.ok();
            found = self.operation(&operation).await?;
        }
        // This pod's open transactions go by its cache.
        self.open_now(name).await?;
        Ok(found)
    }

    /// Tries the statements on the schema as it will be when their turn comes.
    async fn describe(
        &self,
        step: &Step<'_>,
        statements: &[String],
        descriptors: &[u8],
    ) -> Result<Vec<DdlStatement>> {
        limits::QUEUED_CHANGES.check(step.queue.operations.len() + 1)?;
        let (mut schema, queued) = step.outlook().await?;
        let id = names::id(&step.database.name).to_owned();
        let (statements, descriptors) = (statements.to_vec(), descriptors.to_vec());
        let describe = move || {
            for progress in queued {
                for statement in &progress.statements[progress.applied..] {
                    let Ok(change) =
                        apply_ddl(&schema, &id, &statement.text, &progress.proto_descriptors)
                    else {
                        break;
                    };
                    schema = change.schema;
                }
            }
            let describe = |text: String| {
                let change = apply_ddl(&schema, &id, &text, &descriptors)?;
                schema = change.schema;
                let (action, entity_type) = (change.action.into(), change.entity_type.into());
                Ok(DdlStatement {
                    text,
                    action,
                    entity_type,
                    entity_names: change.entity_names,
                    committed: None,
                })
            };
            statements.into_iter().map(describe).collect()
        };
        self.0.env.compute(describe).await
    }

    /// Stops an operation and undoes its unfinished statement. One that is done stays as it is.
    pub async fn cancel_operation(&self, operation: &str) -> Result<()> {
        if self.operation(operation).await?.outcome.is_some() {
            return Ok(());
        }
        let name = names::parent(operation);
        let cancel = self.edit_as(BEFORE_STEPS, |edit| async move {
            let mut step = Step::begin(self, edit, name).await?;
            step.fail(operation, Error::new(Code::Cancelled, "The operation was cancelled"))
                .await?;
            step.commit().await
        });
        if cancel.await? {
            self.drive_changes(name);
        }
        Ok(())
    }

    /// Takes up the queues whose pods seem to have stopped working on them.
    pub(crate) async fn resume_changes(&self) -> Result<()> {
        const STALLED: Duration = Duration::from_secs(5);
        let (now, page) = (self.now().await?, Page { after: "", size: 16 });
        for queue in self.list("", page, |queue: &Queue| now.since(queue.updated) > STALLED).await?
        {
            let drivers = || self.0.changes.drivers.lock();
            if drivers().get(&queue.database).is_none_or(AbortHandle::is_finished) {
                self.drive_changes(&queue.database);
            }
        }
        Ok(())
    }

    fn drive_changes(&self, name: &str) -> JoinHandle<()> {
        let (databases, own_name) = (self.clone(), name.to_owned());
        let driver = tokio::spawn(async move {
            if let Err(error) = databases.take_steps(&own_name).await
                && error.code != Code::NotFound
            {
                tracing::warn!(name = own_name, %error, "a schema change is paused");
            }
        });
        let mut drivers = self.0.changes.drivers.lock();
        drivers.retain(|_, driver| !driver.is_finished());
        drivers.insert(name.to_owned(), driver.abort_handle());
        driver
    }

    async fn take_steps(&self, name: &str) -> Result<()> {
        // The schema of the last step that did not commit.
        let overtaken = &Mutex::new(None::<Arc<Schema>>);
        let take_step = |edit| async move {
            let mut step = Step::begin(self, edit, name).await?;
            let before =
                overtaken.lock().get_or_insert_with(|| step.database.schema.clone()).clone();
            step.discard_again(&before);
            step.advance().await?;
            step.commit().await
        };
        while self.edit(take_step).await? {
            overtaken.lock().take();
        }
        Ok(())
    }
}
