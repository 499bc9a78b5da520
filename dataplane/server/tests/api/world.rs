use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use object_store::memory::InMemory;
use prost_types::value::Kind;
use prost_types::{ListValue, Value};
use toji_api::Api;
use toji_database::Databases;
use toji_env::Env;
use toji_env::simulated::MemoryDisk;
use toji_proto::google::longrunning::operations_client::OperationsClient;
use toji_proto::google::longrunning::{Operation, WaitOperationRequest, operation};
use toji_proto::google::spanner::admin::database::v1::UpdateDatabaseDdlRequest;
use toji_proto::google::spanner::admin::database::v1::database_admin_client::DatabaseAdminClient;
use toji_proto::google::spanner::v1::spanner_client::SpannerClient;
use toji_proto::google::spanner::v1::transaction_options::read_only::TimestampBound;
use toji_proto::google::spanner::v1::transaction_options::{Mode, ReadOnly, ReadWrite};
use toji_proto::google::spanner::v1::transaction_selector::Selector;
pub use toji_proto::google::spanner::v1::*;
use toji_server::{Config, Pod};
pub use tonic::Code;
use tonic::Status;
use tonic::service::Routes;

pub const INSTANCE: &str = "projects/default/instances/default";
pub const DATABASE: &str = "projects/default/instances/default/databases/db";

pub type Answer<T> = Result<T, Status>;

/// A pod with one database, and a multiplexed session on it.
#[derive(Clone)]
pub struct World {
    pub databases: Databases,
    pub api: Api,
    pub routes: Routes,
    pub session: String,
}

impl World {
    pub async fn new(schema: &str) -> Self {
        Self::with_memory(schema, 1 << 30).await
    }

    pub async fn with_memory(schema: &str, bytes: usize) -> Self {
        let config = Config::new("127.0.0.1:0", "127.0.0.1:0", bytes);
        let (disk, bucket) = (Arc::new(MemoryDisk::new(1)), Arc::new(InMemory::new()));
        let pod = Arc::new(Pod::bind(Env::real(), disk, bucket, config).await.unwrap());
        let running = pod.clone();
        tokio::task::spawn(async move { running.run(std::future::pending()).await.unwrap() });
        let databases = pod.ready().await;
        databases.ensure("db", schema).await.unwrap();
        let mut world = Self::on(databases, String::new());
        world.session = world.new_session(true).await.name;
        world
    }

    fn on(databases: Databases, session: String) -> Self {
        let config = toji_api::Config { processing_units: Arc::new(|| 2000) };
        let api = Api::new(Env::real(), databases.clone(), config);
        tokio::spawn(api.run());
        Self { databases, routes: api.grpc_routes(), api, session }
    }

    /// The same data behind services that have cached and remember nothing.
    pub fn elsewhere(&self) -> Self {
        let databases = self.databases.sibling(64 << 20);
        Self::on(databases, self.session.clone())
    }

    pub fn spanner(&self) -> SpannerClient<Routes> {
        SpannerClient::new(self.routes.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn admin(&self) -> DatabaseAdminClient<Routes> {
        DatabaseAdminClient::new(self.routes.clone())
    }

    pub fn operations(&self) -> OperationsClient<Routes> {
        OperationsClient::new(self.routes.clone())
    }

    pub async fn new_session(&self, multiplexed: bool) -> Session {
        let session = Some(Session { multiplexed, ..Default::default() });
        let request = CreateSessionRequest { database: DATABASE.into(), session };
        self.spanner().create_session(request).await.unwrap().into_inner()
    }

    pub async fn start_ddl(&self, script: &str) -> Answer<Operation> {
        let statements = script.split(';').map(String::from).collect();
        let request = UpdateDatabaseDdlRequest {
            database: DATABASE.into(),
            statements,
            ..Default::default()
        };
        Ok(self.admin().update_database_ddl(request).await?.into_inner())
    }

    pub async fn finish(&self, mut operation: Operation) -> Answer<Operation> {
        while !operation.done {
            let request = WaitOperationRequest { name: operation.name, timeout: None };
            operation = self.operations().wait_operation(request).await?.into_inner();
        }
        match operation.result {
            Some(operation::Result::Error(error)) => {
                Err(Status::new(error.code.into(), error.message))
            }
            _ => Ok(operation),
        }
    }

    pub async fn ddl(&self, script: &str) -> Answer<Operation> {
        self.finish(self.start_ddl(script).await?).await
    }

    pub fn sql_request(&self, selector: Option<Selector>, sql: &str) -> ExecuteSqlRequest {
        let transaction = Some(TransactionSelector { selector });
        ExecuteSqlRequest {
            session: self.session.clone(),
            transaction,
            sql: sql.into(),
            ..Default::default()
        }
    }

    pub async fn query_in(&self, selector: Option<Selector>, sql: &str) -> Answer<String> {
        Ok(text(self.spanner().execute_sql(self.sql_request(selector, sql)).await?.get_ref()))
    }

    pub async fn query(&self, sql: &str) -> String {
        self.query_in(None, sql).await.unwrap()
    }

    pub fn read_request(&self, source: &str, columns: &str, keys: KeySet) -> ReadRequest {
        let (table, index) = source.split_once('@').unwrap_or((source, ""));
        ReadRequest {
            session: self.session.clone(),
            table: table.into(),
            index: index.into(),
            columns: columns.split(',').map(String::from).collect(),
            key_set: Some(keys),
            ..Default::default()
        }
    }

    /// `source` is `Table` or `Table@Index`.
    pub async fn read(&self, source: &str, columns: &str, keys: KeySet) -> Answer<String> {
        Ok(text(self.spanner().read(self.read_request(source, columns, keys)).await?.get_ref()))
    }

    pub fn commit_request(
        &self,
        transaction: commit_request::Transaction,
        mutations: Vec<Mutation>,
    ) -> CommitRequest {
        let (session, transaction) = (self.session.clone(), Some(transaction));
        CommitRequest {
            session,
            transaction,
            mutations,
            return_commit_stats: true,
            ..Default::default()
        }
    }

    pub async fn write(&self, mutations: impl Into<Vec<Mutation>>) -> Answer<CommitResponse> {
        let single_use = commit_request::Transaction::SingleUseTransaction(read_write());
        Ok(self
            .spanner()
            .commit(self.commit_request(single_use, mutations.into()))
            .await?
            .into_inner())
    }

    pub async fn begin_with(&self, options: TransactionOptions) -> Txn {
        let request = BeginTransactionRequest {
            session: self.session.clone(),
            options: Some(options),
            ..Default::default()
        };
        let id = self.spanner().begin_transaction(request).await.unwrap().into_inner().id;
        Txn { world: self.clone(), id, seqno: AtomicI64::new(0) }
    }

    pub async fn begin(&self) -> Txn {
        self.begin_with(read_write()).await
    }

    /// Runs statements in one transaction, again for as long as it is aborted.
    pub async fn dml(&self, script: &str) -> Answer<()> {
        loop {
            let txn = self.begin().await;
            let attempt = async {
                for sql in script.split(';') {
                    txn.sql(sql).await?;
                }
                txn.commit([]).await.map(drop)
            };
            match attempt.await {
                Err(status) if status.code() == Code::Aborted => {}
                outcome => return txn.rollback().await.and(outcome),
            }
        }
    }
}

pub struct Txn {
    pub world: World,
    pub id: Vec<u8>,
    seqno: AtomicI64,
}

impl Txn {
    pub fn selector(&self) -> Option<Selector> {
        Some(Selector::Id(self.id.clone()))
    }

    pub async fn sql(&self, sql: &str) -> Answer<String> {
        self.numbered(self.seqno.fetch_add(1, Ordering::Relaxed), sql).await
    }

    pub async fn numbered(&self, seqno: i64, sql: &str) -> Answer<String> {
        let request = ExecuteSqlRequest { seqno, ..self.world.sql_request(self.selector(), sql) };
        Ok(text(self.world.spanner().execute_sql(request).await?.get_ref()))
    }

    pub async fn commit(&self, mutations: impl Into<Vec<Mutation>>) -> Answer<CommitResponse> {
        let id = commit_request::Transaction::TransactionId(self.id.clone());
        Ok(self
            .world
            .spanner()
            .commit(self.world.commit_request(id, mutations.into()))
            .await?
            .into_inner())
    }

    pub async fn rollback(&self) -> Answer<()> {
        let request = RollbackRequest {
            session: self.world.session.clone(),
            transaction_id: self.id.clone(),
        };
        self.world.spanner().rollback(request).await.map(drop)
    }
}

pub fn options(mode: Mode) -> TransactionOptions {
    TransactionOptions { mode: Some(mode), ..Default::default() }
}

pub fn read_write() -> TransactionOptions {
    options(Mode::ReadWrite(ReadWrite::default()))
}

pub fn read_only(bound: TimestampBound) -> TransactionOptions {
    options(Mode::ReadOnly(ReadOnly { timestamp_bound: Some(bound), return_read_timestamp: true }))
}

pub fn value_text(value: &Value) -> String {
    match value.kind.as_ref().unwrap() {
        Kind::StringValue(text) => text.clone(),
        Kind::NullValue(_) => "NULL".into(),
        Kind::BoolValue(value) => value.to_string(),
        other => format!("{other:?}"),
    }
}

/// The rows, or for DML that returns none, its count.
pub fn text(result: &ResultSet) -> String {
    match result.stats.as_ref().and_then(|stats| stats.row_count) {
        Some(
            result_set_stats::RowCount::RowCountExact(count)
            | result_set_stats::RowCount::RowCountLowerBound(count),
        ) if result.rows.is_empty() => format!("{count} changed"),
        _ => {
            let row =
                |row: &ListValue| row.values.iter().map(value_text).collect::<Vec<_>>().join(",");
            result.rows.iter().map(row).collect::<Vec<_>>().join(";")
        }
    }
}

fn list(row: &str) -> ListValue {
    let value = |text: &str| if text == "NULL" { Kind::NullValue(0).into() } else { text.into() };
    ListValue { values: row.split_terminator(',').map(value).collect() }
}

fn write(kind: fn(mutation::Write) -> mutation::Operation, target: &str, rows: &str) -> Mutation {
    let (table, columns) = target.trim_end_matches(')').split_once('(').unwrap();
    let columns = columns.split(',').map(String::from).collect();
    let write = mutation::Write {
        table: table.into(),
        columns,
        values: rows.split(';').map(list).collect(),
    };
    Mutation { operation: Some(kind(write)) }
}

/// `target` is `Table(Column,Column)`.
pub fn insert(target: &str, rows: &str) -> Mutation {
    write(mutation::Operation::Insert, target, rows)
}

pub fn update(target: &str, rows: &str) -> Mutation {
    write(mutation::Operation::Update, target, rows)
}

pub fn upsert(target: &str, rows: &str) -> Mutation {
    write(mutation::Operation::InsertOrUpdate, target, rows)
}

pub fn replace(target: &str, rows: &str) -> Mutation {
    write(mutation::Operation::Replace, target, rows)
}

pub fn delete(table: &str, keys: KeySet) -> Mutation {
    let delete = mutation::Delete { table: table.into(), key_set: Some(keys) };
    Mutation { operation: Some(mutation::Operation::Delete(delete)) }
}

pub fn all() -> KeySet {
    KeySet { all: true, ..Default::default() }
}

pub fn keys(keys: &str) -> KeySet {
    KeySet { keys: keys.split(';').map(list).collect(), ..Default::default() }
}

/// From `start` up to, but without, `end`.
pub fn range(start: &str, end: &str) -> KeySet {
    let range = KeyRange {
        start_key_type: Some(key_range::StartKeyType::StartClosed(list(start))),
        end_key_type: Some(key_range::EndKeyType::EndOpen(list(end))),
    };
    KeySet { ranges: vec![range], ..Default::default() }
}

/// The rows that `row` gives for each number.
pub fn rows(numbers: std::ops::Range<usize>, row: impl Fn(usize) -> String) -> String {
    numbers.map(row).collect::<Vec<_>>().join(";")
}

#[track_caller]
pub fn refused<T: Debug>(answer: Answer<T>, code: Code, words: &str) {
    let status = answer.unwrap_err();
    assert!(status.code() == code && status.message().contains(words), "{status:?}");
}
