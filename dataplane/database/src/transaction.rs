//! Read-write transactions.
//!
//! DML goes into a buffer that later statements read through. Mutations arrive only with the
//! commit, so no read sees them. The transaction moves to a newer schema when this pod learns of
//! one, as long as the tables that it has used are unchanged, and the commit is held to the same
//! rule at its own timestamp.

use std::collections::BTreeSet;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use toji_encoding::key::DatabaseId;
use toji_encoding::{KeyRange, Timestamp};
use toji_env::Instant;
use toji_proto::google::spanner::v1 as api;
use toji_schema::{Code, Mutation, Result, Tag, Value};
use toji_sql::{Modification, Plan};
use toji_txn::{Begin, Catalog, Commit, Committed, Recheck, Stamp, TxnId};

use crate::catalog::Opened;
use crate::error::{from_txn, is_transient};
use crate::optimistic::UnlockedReads;
use crate::reservation::Reservation;
use crate::statement::{Purpose, Writing};
use crate::tracking::Tracking;
use crate::write::{Buffer, Origin, Writer, Written};
use crate::{Database, Databases, Isolation, Statement, records};

const SCHEMA_CHANGED: &str = "the schema of one of its tables changed";

/// Its calls may overlap. Dropping it rolls it back.
pub struct Transaction {
    databases: Databases,
    txn: Arc<toji_txn::Transaction>,
    /// A timestamp and when it was heard, which together give each statement its time.
    clock: (Timestamp, Instant),
    unlocked: Option<UnlockedReads>,
    /// Who began it. Its later calls may come by way of another pod.
    user: Option<Arc<str>>,
    /// Held by the one statement or commit that is writing.
    writer: tokio::sync::Mutex<()>,
    state: Mutex<State>,
    pub(crate) tracking: Mutex<Tracking>,
}

impl Drop for Transaction {
    fn drop(&mut self) {
        let recorder = &self.databases.0.statistics.recorder;
        if recorder.settings.is_on {
            let database = &self.state.get_mut().opened.database;
            self.tracking.get_mut().record(recorder, database, self.txn.course());
        }
    }
}

struct State {
    opened: Opened,
    /// Every table that was read or written.
    tables: BTreeSet<Tag>,
    buffer: Arc<Buffer>,
    reservation: Reservation,
    mutation_count: usize,
}

impl Databases {
    /// `priority` is that of an aborted attempt, which this one inherits.
    pub async fn begin(
        &self,
        name: &str,
        isolation: Isolation,
        priority: Option<Timestamp>,
    ) -> Result<Transaction> {
        let client = &self.0.client;
        let begin = client.begin(Begin { priority, request: None });
        let (txn, stamp) = futures::try_join!(begin, client.now()).map_err(from_txn)?;
        let opened = self.0.catalog.open(name, stamp).await?;
        let transaction = Transaction::new(self, Arc::new(txn), opened, isolation, stamp.timestamp);
        if priority.is_some() {
            transaction.tracking.lock().note_retry();
        }
        Ok(transaction)
    }

    /// Starts on whichever schema is cached, which the commit will hold to account.
    pub(crate) async fn resume(
        &self,
        name: &str,
        txn: Arc<toji_txn::Transaction>,
        now: Timestamp,
    ) -> Result<Transaction> {
        let opened = self.open_cached(name).await?;

        Ok(Transaction::new(self, txn, opened, Isolation::LOCKING, now))
    }

    /// The outcome of a transaction that no pod remembers. It cannot commit after this.
    pub async fn settle(&self, id: TxnId) -> Result<Committed> {
        self.0.client.settle(id).await.map_err(from_txn)
    }

    pub async fn home(&self, id: TxnId) -> Result<toji_txn::Home> {
        self.0.client.home(id).await.map_err(from_txn)
    }
}

impl Transaction {
    fn new(
        databases: &Databases,
        txn: Arc<toji_txn::Transaction>,
        opened: Opened,
        isolation: Isolation,
        now: Timestamp,
    ) -> Self {
        let memory = &databases.0.write_memory;
        let state = State {
            opened,
            reservation: memory.reservation(),
            tables: BTreeSet::new(),
            buffer: Arc::default(),
            mutation_count: 0,
        };
        let began = databases.0.env.now();
        Self {
            tracking: Mutex::new(Tracking::new(began)),
            databases: databases.clone(),
            txn,
            clock: (now, began),
            unlocked: (isolation != Isolation::LOCKING)
                .then(|| UnlockedReads::new(isolation, memory.reservation())),
            user: crate::user::current(),
            writer: Default::default(),
            state: Mutex::new(state),
        }
    }

    pub fn id(&self) -> TxnId {
        self.txn.id()
    }

    pub fn priority(&self) -> Timestamp {
        self.txn.priority()
    }

    pub fn database_id(&self) -> DatabaseId {
        self.state.lock().opened.database.id
    }

    /// Names it in the statistics, unless it has a tag already.
    pub fn set_tag(&self, tag: &str) {
        if let Some(tag) = (!tag.is_empty()).then(|| self.tracking.lock().set_tag(tag)).flatten() {
            self.txn.set_tag(tag);
        }
    }

    pub fn rollback(&self) {
        self.txn.rollback();
    }

    /// The schema for the next statement: the newest that this pod knows of.
    pub fn database(&self) -> Result<Arc<Database>> {
        let mut state = self.state.lock();
        if let Some(latest) = self.databases.0.catalog.latest(&state.opened.database.name)
            && latest.database.since >= state.opened.database.since
        {
            self.hold_to(&state.opened.database, &latest.database, state.tables.iter().copied())?;
            state.opened = latest;
        }
        Ok(state.opened.database.clone())
    }

    /// Calls `resolve` with the schema and, if that fails and there is a newer one, with that.
    pub async fn resolve<T>(
        &self,
        resolve: impl Fn(&Database) -> Result<T>,
    ) -> Result<(Arc<Database>, T)> {
        let database = self.database()?;
        if let Ok(resolved) = resolve(&database) {
            return Ok((database, resolved));
        }
        Box::pin(self.databases.open_now(&database.name)).await?;
        let database = self.database()?;
        resolve(&database).map(|resolved| (database, resolved))
    }

    fn hold_to(
        &self,
        old: &Database,
        new: &Database,
        tables: impl Iterator<Item = Tag>,
    ) -> Result<()> {
        if old.agrees_on(new, tables) {
            return Ok(());
        }
        Err(from_txn(self.txn.abort(SCHEMA_CHANGED)))
    }

    /// Takes note that these tables were used as `database` has them.
    fn use_tables(&self, state: &mut State, database: &Database, tables: &[Tag]) -> Result<()> {
        self.hold_to(database, &state.opened.database, tables.iter().copied())?;
        state.tables.extend(tables);
        Ok(())
    }

    /// A statement that reads these tables, and sees the DML that has ended by now.
    pub fn statement(&self, database: Arc<Database>, tables: &[Tag]) -> Result<Statement<'_>> {
        self.statement_for(Purpose::Reading, database, tables)
    }

    fn statement_for(
        &self,
        purpose: Purpose,
        database: Arc<Database>,
        tables: &[Tag],
    ) -> Result<Statement<'_>> {
        let mut state = self.state.lock();
        self.use_tables(&mut state, &database, tables)?;
        let (unlocked, tracking) = (self.unlocked.as_ref(), Some(&self.tracking));
        let writing = Writing {
            unlocked,
            purpose,
            tracking,
            ..Writing::new(&self.txn, state.buffer.clone())
        };
        let used = self.databases.0.env.now();
        self.tracking.lock().last_used = used;
        let now = self.clock.0.plus(used - self.clock.1);
        let mut statement = Statement::new(&self.databases, database, now, Some(writing));
        statement.user = self.user.clone();
        Ok(statement)
    }

    /// Runs DML, perhaps on one partition only. If it fails it has changed nothing.
    pub async fn modify(
        &self,
        database: Arc<Database>,
        plan: &Plan,
        parameters: Vec<Value>,
        within: Option<KeyRange>,
    ) -> Result<Modification> {
        let _writer = self.writer.lock().await;
        let purpose = match plan.tables() {
            [_] => Purpose::ModifyingWhatItReads,
            _ => Purpose::Modifying,
        };
        let mut statement = self.statement_for(purpose, database.clone(), plan.tables())?;
        statement.within = within;
        let mut modification = plan.modify(&statement, parameters).await?;
        // What a statement returned is kept, in case the client sends the statement again.
        let returned = modification.returned.rows().flatten().map(Value::size).sum();
        self.databases.0.write_memory.grow(&mut self.state.lock().reservation, returned)?;
        let mutations = take(&mut modification.mutations);
        self.apply(statement, Origin::Dml, mutations).await?;
        Ok(modification)
    }

    async fn apply(
        &self,
        statement: Statement<'_>,
        origin: Origin,
        mutations: Vec<Mutation>,
    ) -> Result<()> {
        let database = statement.database.clone();
        mutations.iter().for_each(|own| self.tracking.lock().note_mutation(&database, own));
        let Written { buffer, tables, mutation_count } =
            match Writer::new(&statement, origin).run(mutations).await {
                Ok(written) => written,
                Err(error) if is_transient(&error) => return Err(error),
                Err(error) => return Box::pin(self.confirm(&database)).await.and(Err(error)),
            };
        // It shares the buffer, which would otherwise have to be copied.
        drop(statement);
        let mut state = self.state.lock();
        self.use_tables(&mut state, &database, &tables)?;
        self.databases.0.write_memory.grow(&mut state.reservation, buffer.memory_bytes())?;
        Arc::make_mut(&mut state.buffer).absorb(buffer);
        state.mutation_count += mutation_count;
        Ok(())
    }

    /// Aborts if a refused write may be down to an old schema or an old snapshot.
    async fn confirm(&self, database: &Database) -> Result<()> {
        let current = self.databases.open_now(&database.name).await?.database;
        self.hold_to(database, &current, database.schema.tables().map(|table| table.tag()))?;
        match &self.unlocked {
            Some(unlocked) => unlocked.validate_reads(&self.txn).await,
            None => Ok(()),
        }
    }

    /// Ends the transaction, whatever the result. The note of the outcome is the mutation count.
    pub async fn commit(&self, mutations: &[api::Mutation]) -> Result<Committed> {
        let _writer = self.writer.lock().await;
        let asked = self.databases.0.env.now();
        let outcome = self.try_commit(mutations).await;
        self.tracking.lock().note_commit(asked, &outcome);
        if outcome.is_err() {
            self.rollback();
        }
        outcome
    }

    async fn try_commit(&self, mutations: &[api::Mutation]) -> Result<Committed> {
        if !mutations.is_empty() {
            let decode = |database: &Database| -> Result<Vec<_>> {
                mutations.iter().map(|wire| Mutation::from_wire(wire, &database.schema)).collect()
            };
            let (database, mutations) = self.resolve(decode).await?;
            let mut statement = self.statement(database, &[])?;
            // A single-use transaction knows the time only roughly, and a default may ask for it.
            let columns = |mutation: &Mutation| &statement.database.table(mutation.table()).columns;
            if mutations.iter().flat_map(columns).any(|column| column.default.is_some()) {
                statement.now = Box::pin(self.databases.now()).await?;
            }
            self.apply(statement, Origin::Commit, mutations).await?;
        }
        let (planned, buffer, catalog, note) = {
            let mut state = self.state.lock();
            let Opened { database, catalog } = state.opened.clone();
            let planned =
                Planned { databases: &self.databases, database, tables: take(&mut state.tables) };
            (
                planned,
                Arc::unwrap_or_clone(take(&mut state.buffer)),
                catalog,
                state.mutation_count as u64,
            )
        };
        if let Some(unlocked) = &self.unlocked {
            Box::pin(async {
                unlocked.validate_reads(&self.txn).await?;
                unlocked.validate_writes(&self.databases, &self.txn, || buffer.spans()).await
            })
            .await?;
        }
        let (writes, expectations) = buffer.into_writes();
        self.tracking.lock().note_writes(&writes);
        let catalog = Catalog::PlannedOn { version: catalog, recheck: &planned };
        let commit = Commit { writes, catalog, note };
        match records::commit(&self.databases.0.client, &self.txn, commit).await {
            Err(toji_txn::Error::Unexpected { write }) => {
                Box::pin(self.confirm_schema(&planned)).await?;
                Err(expectations.error(&planned.database, write))
            }
            outcome => outcome.map_err(from_txn),
        }
    }

    async fn confirm_schema(&self, planned: &Planned<'_>) -> Result<()> {
        let current = self.databases.open_now(&planned.database.name).await?.database;
        self.hold_to(&planned.database, &current, planned.tables.iter().copied())
    }
}

/// What a commit was planned on.
pub(crate) struct Planned<'a> {
    pub databases: &'a Databases,
    pub database: Arc<Database>,
    pub tables: BTreeSet<Tag>,
}

#[async_trait::async_trait]
impl Recheck for Planned<'_> {
    async fn still_holds(&self, stamp: Stamp) -> Result<bool, toji_txn::Error> {
        // The read may wait for a schema change that is itself waiting for this commit's locks.
        const PATIENCE: Duration = Duration::from_secs(2);
        let open = self.databases.0.catalog.open(&self.database.name, stamp);
        match tokio::time::timeout(PATIENCE, open).await {
            Ok(Ok(now)) => Ok(self.database.agrees_on(&now.database, self.tables.iter().copied())),
            Ok(Err(error)) if error.code == Code::DataLoss => {
                Err(toji_txn::Error::Damaged(error.message))
            }
            Ok(Err(_)) | Err(_) => Ok(false),
        }
    }
}
