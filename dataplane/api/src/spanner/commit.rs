//! Commit, Rollback and BatchWrite.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt};
use prost::Message;
use toji_database::{Code, Error, Result};
use toji_proto::google::spanner::v1::commit_request::Transaction;
use toji_proto::google::spanner::v1::commit_response::CommitStats;
use toji_proto::google::spanner::v1::transaction_options::Mode;
use toji_proto::google::spanner::v1::*;
use toji_txn::{Committed, TxnId};
use tonic::Request;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::call::transaction_tag;
use super::forward::Pod;
use super::open::Open;
use super::selector::mode_of;
use super::tokens::{Token, TransactionId};
use crate::{Api, status, time};

const MAX_COMMIT_DELAY: Duration = Duration::from_millis(500);
/// Waiting longer would save few more writes, and locks are held meanwhile.
const LONGEST_BEAT: Duration = Duration::from_millis(16);
const CONCURRENT_GROUPS: usize = 16;

impl Api {
    pub(super) async fn run_commit(
        &self,
        mut request: Request<CommitRequest>,
    ) -> Result<CommitResponse> {
        let name = request_name(&request);
        let mutations = std::mem::take(&mut request.get_mut().mutations);
        let message = request.get_ref();
        let wants_stats = message.return_commit_stats;
        let tag = transaction_tag(message.request_options.as_ref());
        let delay =
            time::duration(message.max_commit_delay.unwrap_or_default(), "max_commit_delay")?;
        if delay > MAX_COMMIT_DELAY {
            return Err(Error::invalid("max_commit_delay must be between 0 and 500 ms"));
        }
        let session = self.session(&message.session).await?;
        let committed = match &message.transaction {
            None => return Err(Error::invalid("A commit needs a transaction")),
            Some(Transaction::SingleUseTransaction(options)) => {
                let Mode::ReadWrite(_) = mode_of(options)? else {
                    return Err(Error::invalid(
                        "A single-use transaction for a commit must be read-write",
                    ));
                };
                self.admission.enter(&message.request_options).await?;
                self.wait_for_company(delay).await;
                let (databases, database) = (self.databases.clone(), session.database.to_owned());
                let tag = tag.to_owned();
                ToTheEnd::new(
                    async move { databases.write(&database, (&mutations, &tag), name).await },
                )
                .await?
            }
            Some(Transaction::TransactionId(id)) => {
                let (id, _) = TransactionId::decode(id)?.read_write()?;
                let Some(open) = self.transactions.get(id, session, self.env.now())? else {
                    request.get_mut().mutations = mutations;
                    return Box::pin(self.commit_elsewhere(id, request)).await;
                };
                open.transaction.set_tag(tag);
                self.wait_for_company(delay).await;
                let outcome = ToTheEnd::new(self.clone().commit_here(open, mutations)).await;
                if !outcome.as_ref().is_err_and(|error| error.code == Code::Aborted) {
                    self.sessions.swap(session, None);
                }
                outcome?
            }
        };
        Ok(response(committed, wants_stats))
    }

    /// Commits that can wait set out together, on a beat, and so share one write of the log.
    /// Periods are powers of two, so that commits with different delays meet too.
    async fn wait_for_company(&self, delay: Duration) {
        let Some(power) = delay.min(LONGEST_BEAT).as_millis().checked_ilog2() else { return };
        let (period, now) = (1 << power, (self.env.now() - self.started).as_millis() as u64);
        let beat = self.started + Duration::from_millis((now + 1).next_multiple_of(period));
        Box::pin(tokio::time::sleep_until(beat)).await;
    }

    async fn commit_here(self, open: Arc<Open>, mutations: Vec<Mutation>) -> Result<Committed> {
        let mut outcome = open.outcome.lock().await;
        if let Some(outcome) = &*outcome {
            return outcome.clone();
        }
        let result = open.transaction.commit(&mutations).await;
        self.transactions.abandon(open.transaction.id());
        outcome.insert(result).clone()
    }

    async fn commit_elsewhere(
        &self,
        id: TxnId,
        request: Request<CommitRequest>,
    ) -> Result<CommitResponse> {
        let wants_stats = request.get_ref().return_commit_stats;
        let call = |mut pod: Pod, request| async move { pod.commit(request).await };
        match self.forward(id, request, call).await? {
            Some(response) => Ok(response),
            None => Ok(response(self.databases.settle(id).await?, wants_stats)),
        }
    }

    /// Succeeds too for a transaction that has already ended.
    pub(super) async fn run_rollback(&self, request: Request<RollbackRequest>) -> Result<()> {
        let session = self.session(&request.get_ref().session).await?;
        let Ok(id) = TransactionId::decode(&request.get_ref().transaction_id) else {
            return Ok(());
        };
        let (id, _) = id.read_write()?;
        if self.transactions.get(id, session, self.env.now())?.is_some() {
            self.sessions.swap(session, None);
            self.transactions.abandon(id);
            return Ok(());
        }
        let call = |mut pod: Pod, request| async move { pod.rollback(request).await };
        self.forward(id, request, call).await.map(drop)
    }

    pub(super) async fn write_groups(
        &self,
        request: BatchWriteRequest,
    ) -> Result<impl Stream<Item = BatchWriteResponse> + use<>> {
        self.admission.enter(&request.request_options).await?;
        let database: Arc<str> = self.session(&request.session).await?.database.into();
        let tag: Arc<str> = transaction_tag(request.request_options.as_ref()).into();
        let groups = request.mutation_groups;
        if groups.is_empty() || groups.iter().any(|group| group.mutations.is_empty()) {
            return Err(Error::invalid(
                "BatchWrite needs at least one group, and a mutation in each",
            ));
        }
        self.databases.snapshot(&database, toji_database::Bound::Strong).await?;
        let databases = self.databases.clone();
        let write = move |(index, group): (usize, batch_write_request::MutationGroup)| {
            let (databases, database, tag) = (databases.clone(), database.clone(), tag.clone());
            // A task, so that a client that reads slowly does not stall a commit that holds locks.
            let commit = tokio::spawn(async move {
                databases.write(&database, (&group.mutations, &tag), None).await
            });
            commit.map(move |joined| {
                let outcome = joined
                    .unwrap_or_else(|_| Err(Error::new(Code::Unknown, "The pod is stopping")));
                BatchWriteResponse {
                    indexes: vec![index as i32],
                    status: Some(outcome.as_ref().err().map(status::to_proto).unwrap_or_default()),
                    commit_timestamp: outcome
                        .ok()
                        .map(|committed| time::to_wire(committed.timestamp)),
                }
            })
        };
        Ok(futures::stream::iter(groups).enumerate().map(write).buffer_unordered(CONCURRENT_GROUPS))
    }
}

fn response(committed: Committed, wants_stats: bool) -> CommitResponse {
    CommitResponse {
        commit_timestamp: Some(time::to_wire(committed.timestamp)),
        commit_stats: wants_stats.then_some(CommitStats { mutation_count: committed.note as i64 }),
        ..CommitResponse::default()
    }
}

/// Names a single-use commit by its request id without the attempt, its session and its content.
/// The content is there because some clients give different commits the same id.
fn request_name(request: &Request<CommitRequest>) -> Option<u128> {
    let Some(Transaction::SingleUseTransaction(_)) = request.get_ref().transaction else {
        return None;
    };
    let id = request.metadata().get("x-goog-spanner-request-id")?.to_str().ok()?;
    let (id, _attempt) = id.rsplit_once('.')?;
    Some(xxh3_128_with_seed(&request.get_ref().encode_to_vec(), xxh3_64(id.as_bytes())))
}

/// Runs a future in place, and hands it to a task of its own only if it is dropped unfinished.
/// A commit thus goes on when its client goes away, and costs no task when the client stays.
struct ToTheEnd<T: Send + 'static>(Option<BoxFuture<'static, T>>);

impl<T: Send> ToTheEnd<T> {
    fn new(future: impl Future<Output = T> + Send + 'static) -> Self {
        Self(Some(Box::pin(future)))
    }
}

impl<T: Send> Future for ToTheEnd<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let output = ready!(self.0.as_mut().expect("it has not ended").poll_unpin(context));
        self.0 = None;
        Poll::Ready(output)
    }
}

impl<T: Send> Drop for ToTheEnd<T> {
    fn drop(&mut self) {
        if let (Some(future), false) = (self.0.take(), std::thread::panicking())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(future);
        }
    }
}
