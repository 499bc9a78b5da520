//! Queries, DML and transactions in one database.

use std::time::Duration;

use anyhow::{Context, Result};
use prost_types::Value;
use toji_database::names;
use toji_proto::google::spanner::v1::execute_sql_request::QueryMode;
use toji_proto::google::spanner::v1::spanner_client::SpannerClient;
use toji_proto::google::spanner::v1::transaction_options::{IsolationLevel, Mode, ReadWrite};
use toji_proto::google::spanner::v1::transaction_selector::Selector;
use toji_proto::google::spanner::v1::{self as api, *};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tonic::Code;

use super::input::Kind;
use super::interrupt::{code_of, interruptible};
use super::output::{Printer, Style};
use crate::client::{Channel, Chunks, is_transient};

/// Well within the time after which the server aborts an idle transaction.
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(4);
const MAX_ATTEMPTS: usize = 20;
const RESEND_AFTER: Duration = Duration::from_millis(250);

pub struct Session {
    spanner: SpannerClient<Channel>,
    name: String,
    transaction: Option<Open>,
    seqno: i64,
}

struct Open {
    id: Vec<u8>,
    writes: bool,
    /// Dropping it stops the task.
    _keep_alive: JoinSet<()>,
}

/// What a statement gave, apart from the rows that were printed as they came.
#[derive(Default)]
pub struct Outcome {
    pub columns: Vec<struct_type::Field>,
    pub values: Vec<Value>,
    pub printer: Option<Printer>,
    pub stats: ResultSetStats,
}

/// Whether a call that ended so may have taken effect all the same.
fn is_in_doubt<T>(outcome: &Result<T>) -> bool {
    matches!(code_of(outcome), Some(Code::Cancelled | Code::Unavailable | Code::Unknown))
}

impl Session {
    pub async fn open(channel: Channel, database: String) -> Result<Self> {
        let mut spanner = SpannerClient::new(channel);
        let session = Some(api::Session { multiplexed: true, ..Default::default() });
        let create = spanner.create_session(CreateSessionRequest { database, session });
        let name = interruptible(create).await?.into_inner().name;
        Ok(Self { spanner, name, transaction: None, seqno: 0 })
    }

    pub fn database(&self) -> &str {
        names::parent(&self.name)
    }

    pub fn is_in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    /// A query of the shell's own, outside any transaction. It may use the parameter `@name`.
    pub async fn look_up(&mut self, sql: &str, name: &str) -> Result<Outcome> {
        let mut request = self.request(sql, None, QueryMode::Normal);
        request.params.get_or_insert_default().fields.insert("name".into(), name.into());
        self.execute(request, None).await
    }

    pub async fn partitioned(&mut self, text: &str) -> Result<Outcome> {
        let id = self.begin(Mode::PartitionedDml(Default::default()), Default::default()).await?;
        let request = self.request(text, Some(id), QueryMode::Normal);
        self.execute(request, None).await
    }

    pub async fn statement(
        &mut self,
        text: &str,
        writes: bool,
        mode: QueryMode,
        style: Style,
    ) -> Result<Outcome> {
        if writes && self.transaction.is_none() {
            return self.statement_alone(text, mode).await;
        }
        let id = self.transaction.as_ref().map(|open| open.id.clone());
        let request = self.request(text, id, mode);
        let outcome = self.execute(request, (mode == QueryMode::Normal).then_some(style)).await;
        let is_spoilt =
            (writes && is_in_doubt(&outcome)) || code_of(&outcome) == Some(Code::Aborted);
        match is_spoilt && self.abandon_transaction().await {
            true => outcome.context("the transaction was rolled back"),
            false => outcome,
        }
    }

    /// Its rows are held back until it has committed, since an aborted attempt is run again.
    async fn statement_alone(&mut self, text: &str, mode: QueryMode) -> Result<Outcome> {
        let mut options = ReadWrite::default();
        for attempt in 1.. {
            let id = self.begin(Mode::ReadWrite(options.clone()), Default::default()).await?;
            let request = self.request(text, Some(id.clone()), mode);
            let outcome = match self.execute(request, None).await {
                Ok(outcome) => self.commit(&id).await.map(|()| outcome),
                Err(error) => {
                    self.rollback(id.clone()).await;
                    Err(error)
                }
            };
            if code_of(&outcome) != Some(Code::Aborted) || attempt == MAX_ATTEMPTS {
                return outcome;
            }
            options.multiplexed_session_previous_transaction_id = id;
        }
        unreachable!("the last attempt returns")
    }

    fn request(&mut self, sql: &str, id: Option<Vec<u8>>, mode: QueryMode) -> ExecuteSqlRequest {
        self.seqno += 1;
        ExecuteSqlRequest {
            session: self.name.clone(),
            transaction: Some(TransactionSelector { selector: id.map(Selector::Id) }),
            sql: sql.into(),
            seqno: self.seqno,
            query_mode: mode.into(),
            ..Default::default()
        }
    }

    /// With a style, it prints the rows as they come.
    async fn execute(
        &mut self,
        request: ExecuteSqlRequest,
        style: Option<Style>,
    ) -> Result<Outcome> {
        interruptible(async {
            let mut stream = self.spanner.execute_streaming_sql(request).await?.into_inner();
            let (mut outcome, mut chunks) = (Outcome::default(), Chunks::default());
            while let Some(part) = stream.message().await? {
                let row_type = part.metadata.and_then(|metadata| metadata.row_type);
                outcome.columns.extend(row_type.unwrap_or_default().fields);
                outcome.stats = part.stats.unwrap_or_default();
                chunks.join(part.values, part.chunked_value, &mut outcome.values)?;
                style.map(|style| outcome.print(style)).transpose()?;
            }
            anyhow::Ok(outcome)
        })
        .await
    }

    async fn begin(&mut self, mode: Mode, level: IsolationLevel) -> Result<Vec<u8>> {
        let (mode, isolation_level) = (Some(mode), level.into());
        let request = BeginTransactionRequest {
            session: self.name.clone(),
            options: Some(TransactionOptions { mode, isolation_level, ..Default::default() }),
            ..Default::default()
        };
        Ok(interruptible(self.spanner.begin_transaction(request)).await?.into_inner().id)
    }

    pub async fn open_transaction(&mut self, kind: Kind) -> Result<()> {
        let read_write = Mode::ReadWrite(Default::default());
        let (mode, level) = match kind {
            Kind::ReadOnly => (Mode::ReadOnly(Default::default()), Default::default()),
            Kind::Serializable => (read_write, IsolationLevel::Serializable),
            Kind::RepeatableRead => (read_write, IsolationLevel::RepeatableRead),
        };
        let (id, mut keep_alive) = (self.begin(mode, level).await?, JoinSet::new());
        let request = self.request("SELECT 1", Some(id.clone()), QueryMode::Normal);
        let mut spanner = self.spanner.clone();
        keep_alive.spawn(async move {
            loop {
                sleep(KEEP_ALIVE_EVERY).await;
                spanner.execute_sql(request.clone()).await.ok();
            }
        });
        let writes = kind != Kind::ReadOnly;
        self.transaction = Some(Open { id, writes, _keep_alive: keep_alive });
        Ok(())
    }

    pub async fn commit_transaction(&mut self) -> Result<()> {
        let open = self.transaction.take().context("there is no transaction to commit")?;
        if open.writes { self.commit(&open.id).await } else { Ok(()) }
    }

    /// A commit that is sent again applies once, so one with no answer is sent until it has one.
    async fn commit(&mut self, id: &[u8]) -> Result<()> {
        let transaction = Some(commit_request::Transaction::TransactionId(id.into()));
        let request =
            CommitRequest { session: self.name.clone(), transaction, ..Default::default() };
        let outcome = interruptible(async {
            for _ in 1..MAX_ATTEMPTS {
                match self.spanner.commit(request.clone()).await {
                    Err(status) if is_transient(&status) => sleep(RESEND_AFTER).await,
                    answer => return answer,
                }
            }
            self.spanner.commit(request).await
        });
        match outcome.await.map(drop) {
            outcome if is_in_doubt(&outcome) => outcome.context("it may or may not have committed"),
            outcome => outcome,
        }
    }

    /// If the server does not hear of it, the transaction ends there by being idle.
    async fn rollback(&mut self, transaction_id: Vec<u8>) {
        let request = RollbackRequest { session: self.name.clone(), transaction_id };
        interruptible(self.spanner.rollback(request)).await.ok();
    }

    /// Tells whether there was one.
    pub async fn abandon_transaction(&mut self) -> bool {
        let Some(open) = self.transaction.take() else { return false };
        if open.writes {
            self.rollback(open.id).await;
        }
        true
    }
}

impl Outcome {
    /// Prints the whole rows among the values so far.
    pub fn print(&mut self, style: Style) -> Result<()> {
        let width = self.columns.len();
        if width == 0 {
            return Ok(());
        }
        let printer = match &mut self.printer {
            Some(printer) => printer,
            none => none.insert(Printer::new(style, self.columns.clone())?),
        };
        self.values.chunks_exact(width).try_for_each(|row| printer.row(row))?;
        self.values.drain(..self.values.len() / width * width);
        Ok(())
    }
}
