//! The `Spanner` service. This file only sends each call to where it belongs.

mod call;
mod chunks;
mod commit;
mod dml;
mod forward;
mod meter;
mod open;
mod partitions;
mod queries;
mod results;
mod selector;
mod sessions;
mod tokens;

pub use forward::FORWARDED;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
pub use open::OpenTransactions;
use results::Results;
pub use sessions::PooledSessions;
use toji_database::Result;
use toji_proto::google::spanner::v1::spanner_server::Spanner;
use toji_proto::google::spanner::v1::*;
use tokens::TransactionId;
pub use tokens::is_read_only_id;
use tonic::{Request, Status};

use crate::Api;
use crate::status::{Reply, from_status, reply, to_status, unimplemented_methods};

type Stream<T> = BoxStream<'static, Result<T, Status>>;

/// Answers with another pod's reply, if the call is in a transaction that lives there. One that is in
/// no read-write transaction is new work, and waits for its turn.
macro_rules! forward {
    ($api:ident.$method:ident($request:ident) $(, $convert:expr)?) => {
        let id = selector::id_of(&$request.get_ref().transaction).and_then(TransactionId::txn_id);
        if id.is_none() {
            $api.admission.enter(&$request.get_ref().request_options).await.map_err(to_status)?;
        }
        if let Some(id) = id.filter(|&id| !$api.transactions.contains(id)) {
            let call = |mut pod: forward::Pod, request| async move { pod.$method(request).await };
            let answer = Box::pin($api.forward_statement(id, $request, call)).await;
            return reply(answer$(.map($convert))?);
        }
    };
}

fn relay(stream: tonic::Streaming<PartialResultSet>) -> Stream<PartialResultSet> {
    stream.map_err(|status| to_status(from_status(status))).boxed()
}

#[tonic::async_trait]
impl Spanner for Api {
    type ExecuteStreamingSqlStream = Stream<PartialResultSet>;
    type StreamingReadStream = Stream<PartialResultSet>;
    type BatchWriteStream = Stream<BatchWriteResponse>;
    type FetchCacheUpdateStream = Stream<CacheUpdate>;

    async fn create_session(&self, request: Request<CreateSessionRequest>) -> Reply<Session> {
        let CreateSessionRequest { database, session } = request.into_inner();
        let sessions = self.create_sessions(&database, session.unwrap_or_default(), 1).await;
        reply(sessions.map(|mut sessions| sessions.remove(0)))
    }

    async fn batch_create_sessions(
        &self,
        request: Request<BatchCreateSessionsRequest>,
    ) -> Reply<BatchCreateSessionsResponse> {
        let BatchCreateSessionsRequest { database, session_template, session_count } =
            request.into_inner();
        let template = session_template.unwrap_or_default();
        let sessions = self.create_sessions(&database, template, session_count).await;
        reply(sessions.map(|session| BatchCreateSessionsResponse { session }))
    }

    async fn get_session(&self, request: Request<GetSessionRequest>) -> Reply<Session> {
        reply(self.describe_session(&request.get_ref().name).await)
    }

    async fn list_sessions(
        &self,
        request: Request<ListSessionsRequest>,
    ) -> Reply<ListSessionsResponse> {
        reply(self.pooled_sessions(request.get_ref()).await)
    }

    async fn delete_session(&self, request: Request<DeleteSessionRequest>) -> Reply<()> {
        reply(self.end_session(&request.get_ref().name).await)
    }

    async fn execute_sql(&self, request: Request<ExecuteSqlRequest>) -> Reply<ResultSet> {
        forward!(self.execute_sql(request));
        let results = self.run_sql(request.get_ref(), Results::whole()).await;
        reply(results.map(results::to_result_set))
    }

    async fn execute_streaming_sql(
        &self,
        request: Request<ExecuteSqlRequest>,
    ) -> Reply<Stream<PartialResultSet>> {
        forward!(self.execute_streaming_sql(request), relay);
        let (api, request) = (self.clone(), request.into_inner());
        let run = |results| async move { api.run_sql(&request, results).await };
        reply(results::stream(run, (&self.requests, "ExecuteStreamingSql")).await)
    }

    async fn execute_batch_dml(
        &self,
        request: Request<ExecuteBatchDmlRequest>,
    ) -> Reply<ExecuteBatchDmlResponse> {
        forward!(self.execute_batch_dml(request));
        reply(self.run_batch_dml(request.get_ref()).await)
    }

    async fn read(&self, request: Request<ReadRequest>) -> Reply<ResultSet> {
        forward!(self.read(request));
        let results = self.run_read(request.get_ref(), Results::whole()).await;
        reply(results.map(results::to_result_set))
    }

    async fn streaming_read(
        &self,
        request: Request<ReadRequest>,
    ) -> Reply<Stream<PartialResultSet>> {
        forward!(self.streaming_read(request), relay);
        let (api, request) = (self.clone(), request.into_inner());
        let run = |results| async move { api.run_read(&request, results).await };
        reply(results::stream(run, (&self.requests, "StreamingRead")).await)
    }

    async fn begin_transaction(
        &self,
        request: Request<BeginTransactionRequest>,
    ) -> Reply<Transaction> {
        reply(self.begin_explicitly(request.get_ref()).await)
    }

    async fn commit(&self, request: Request<CommitRequest>) -> Reply<CommitResponse> {
        reply(self.run_commit(request).await)
    }

    async fn rollback(&self, request: Request<RollbackRequest>) -> Reply<()> {
        reply(self.run_rollback(request).await)
    }

    async fn partition_query(
        &self,
        request: Request<PartitionQueryRequest>,
    ) -> Reply<PartitionResponse> {
        reply(self.divide_query(request.into_inner()).await)
    }

    async fn partition_read(
        &self,
        request: Request<PartitionReadRequest>,
    ) -> Reply<PartitionResponse> {
        reply(self.divide_read(request.into_inner()).await)
    }

    async fn batch_write(
        &self,
        request: Request<BatchWriteRequest>,
    ) -> Reply<Stream<BatchWriteResponse>> {
        reply(self.write_groups(request.into_inner()).await.map(|groups| groups.map(Ok).boxed()))
    }

    unimplemented_methods! {
        "client-side routing": fetch_cache_update(FetchCacheUpdateRequest) -> Stream<CacheUpdate>;
    }
}
