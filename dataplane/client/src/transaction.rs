//! Read-write transactions, run again when they abort.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use toji_proto::google::spanner::v1::{
    ExecuteSqlRequest, Mutation, TransactionSelector, commit_request, transaction_selector,
};
use tokio::time::{Instant, sleep};
use tonic::{Code, Status};

use super::{Client, Rows, read_write};

/// Google's Python client gives up on a transaction after this long.
const PATIENCE: Duration = Duration::from_secs(30);

/// How many attempts this process has had to make again.
pub static ABORTS: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
pub(super) struct Retries {
    count: u32,
    first_abort: Option<Instant>,
}

impl Retries {
    /// Returns `status` as the error unless it is worth another attempt.
    pub(super) async fn wait_if_aborted(&mut self, status: Status) -> Result<(), Status> {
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

impl Client {
    /// In one transaction, runs `query` and commits the mutations that `decide` makes of its rows.
    pub async fn read_modify_write(
        &self,
        query: ExecuteSqlRequest,
        decide: impl Fn(&Rows) -> Result<Vec<Mutation>>,
    ) -> Result<()> {
        let mut retries = Retries::default();
        let mut id = Vec::new();
        loop {
            let begin = transaction_selector::Selector::Begin(read_write(id.clone()));
            let transaction = Some(TransactionSelector { selector: Some(begin) });
            let outcome = match self.query(ExecuteSqlRequest { transaction, ..query.clone() }).await
            {
                Ok(rows) => {
                    let mutations = decide(&rows)?;
                    id = rows.transaction_id;
                    let transaction = commit_request::Transaction::TransactionId(id.clone());
                    self.commit(transaction, mutations).await
                }
                Err(status) => Err(status),
            };
            match outcome {
                Ok(()) => return Ok(()),
                Err(status) => retries.wait_if_aborted(status).await?,
            }
        }
    }
}
