//! Transactions, and running them again when they abort.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use toji_proto::google::spanner::v1::result_set_stats::RowCount;
use toji_proto::google::spanner::v1::spanner_client::SpannerClient;
use toji_proto::google::spanner::v1::transaction_options::{Mode, ReadOnly};
use toji_proto::google::spanner::v1::transaction_selector::Selector;
use toji_proto::google::spanner::v1::{
    ExecuteBatchDmlRequest, ExecuteSqlRequest, Mutation, ResultSet, RollbackRequest,
    TransactionOptions, TransactionSelector, commit_request, execute_batch_dml_request,
};
use tokio::time::{Instant, sleep};
use tonic::{Code, Status};

use super::{Client, Rows, read_write};

/// Google's Python client gives up on a transaction after this long.
const PATIENCE: Duration = Duration::from_secs(30);

/// How many attempts this process has had to make again.
pub static ABORTS: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
pub struct Retries {
    count: u32,
    first_abort: Option<Instant>,
}

impl Retries {
    /// Returns `status` as the error unless it is worth another attempt.
    pub async fn wait_if_aborted(&mut self, status: Status) -> Result<(), Status> {
        let since = *self.first_abort.get_or_insert_with(Instant::now);
        if status.code() != Code::Aborted || since.elapsed() > PATIENCE {
            return Err(status);
        }
        self.count += 1;
        ABORTS.fetch_add(1, Ordering::Relaxed);
        sleep(Duration::from_micros(fastrand::u64(..1000 << self.count.min(7)))).await;
        Ok(())
    }
}

/// It begins with its first statement, and no other may be sent until that is answered.
pub struct Transaction {
    client: Client,
    options: TransactionOptions,
    id: OnceLock<Vec<u8>>,
    seqno: AtomicI64,
    was_aborted: AtomicBool,
}

impl Client {
    /// If the transaction `before` it was aborted, this one takes its place in the queue for locks.
    pub fn begin(&self, is_read_only: bool, before: Option<&Transaction>) -> Transaction {
        let aborted = before.filter(|before| before.was_aborted.load(Ordering::Relaxed));
        let mut options =
            read_write(aborted.and_then(|own| own.id.get().cloned()).unwrap_or_default());
        if is_read_only {
            options.mode = Some(Mode::ReadOnly(ReadOnly::default()));
        }
        let (id, seqno, was_aborted) = Default::default();
        Transaction { client: self.clone(), options, id, seqno, was_aborted }
    }

    /// In one transaction, runs `query` and commits the mutations that `decide` makes of its rows.
    pub async fn read_modify_write(
        &self,
        query: ExecuteSqlRequest,
        decide: impl Fn(&Rows) -> Result<Vec<Mutation>>,
    ) -> Result<()> {
        let (mut retries, mut transaction) = (Retries::default(), self.begin(false, None));
        loop {
            let outcome = match transaction.query(query.clone()).await {
                Ok(rows) => transaction.commit(decide(&rows)?).await,
                Err(status) => Err(status),
            };
            match outcome {
                Ok(()) => return Ok(()),
                Err(status) => retries.wait_if_aborted(status).await?,
            }
            transaction = self.begin(false, Some(&transaction));
        }
    }
}

impl Transaction {
    pub fn has_begun(&self) -> bool {
        self.id.get().is_some()
    }

    fn next_call(&self) -> (Option<TransactionSelector>, i64) {
        let begin = || Selector::Begin(self.options.clone());
        let selector = Some(self.id.get().cloned().map_or_else(begin, Selector::Id));
        (Some(TransactionSelector { selector }), self.seqno.fetch_add(1, Ordering::Relaxed))
    }

    fn note(&self, status: Status) -> Status {
        self.was_aborted.fetch_or(status.code() == Code::Aborted, Ordering::Relaxed);
        status
    }

    /// The id that must be committed or rolled back, if there is one.
    fn open_id(&self) -> Option<Vec<u8>> {
        let is_read_only = matches!(self.options.mode, Some(Mode::ReadOnly(_)));
        self.id.get().filter(|_| !is_read_only).cloned()
    }

    pub async fn query(&self, request: ExecuteSqlRequest) -> Result<Rows, Status> {
        let (transaction, seqno) = self.next_call();
        let rows = self.client.query(ExecuteSqlRequest { transaction, seqno, ..request }).await;
        let rows = rows.map_err(|status| self.note(status))?;
        self.id.get_or_init(|| rows.transaction_id.clone());
        Ok(rows)
    }

    /// Runs DML statements in one call, and gives how many rows each changed.
    pub async fn change(
        &self,
        all: impl Iterator<Item = ExecuteSqlRequest>,
    ) -> Result<Vec<u64>, Status> {
        let statement = |ExecuteSqlRequest { sql, params, param_types, .. }| {
            execute_batch_dml_request::Statement { sql, params, param_types }
        };
        let (transaction, seqno) = self.next_call();
        let (session, statements) = (self.client.session.clone(), all.map(statement).collect());
        let request = ExecuteBatchDmlRequest {
            session,
            transaction,
            seqno,
            statements,
            ..Default::default()
        };
        let call = self.client.connection.call(request, |channel, request| async {
            SpannerClient::new(channel).execute_batch_dml(request).await
        });
        let answer = call.await.map_err(|status| self.note(status))?.into_inner();
        let first = answer.result_sets.first().and_then(|first| first.metadata.as_ref());
        if let Some(begun) = first.and_then(|metadata| metadata.transaction.as_ref()) {
            self.id.get_or_init(|| begun.id.clone());
        }
        if let Some(error) = answer.status.filter(|status| status.code != 0) {
            return Err(self.note(Status::new(error.code.into(), error.message)));
        }
        let count = |result: ResultSet| match result.stats.and_then(|stats| stats.row_count) {
            Some(RowCount::RowCountExact(count)) => count as u64,
            _ => 0,
        };
        Ok(answer.result_sets.into_iter().map(count).collect())
    }

    /// A read-write transaction must have begun.
    pub async fn commit(&self, mutations: Vec<Mutation>) -> Result<(), Status> {
        let Some(id) = self.open_id() else { return Ok(()) };
        let commit = self.client.commit(commit_request::Transaction::TransactionId(id), mutations);
        commit.await.map_err(|status| self.note(status))
    }

    pub async fn roll_back(&self) -> Result<(), Status> {
        let open = self.open_id().filter(|_| !self.was_aborted.load(Ordering::Relaxed));
        let Some(transaction_id) = open else { return Ok(()) };
        let request = RollbackRequest { session: self.client.session.clone(), transaction_id };
        let call = self.client.connection.call(request, |channel, request| async {
            SpannerClient::new(channel).rollback(request).await
        });
        call.await.map(drop)
    }
}
