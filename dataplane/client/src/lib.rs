//! A small client of the public API: one multiplexed session over a few connections.
//!
//! It retries as Google's clients do, so whatever a command sees, an application would see too.
//! Start at [`Client`]; `connection` has the rule for sending a call again.

// It faces the real world, and never runs under the simulator.
#![allow(clippy::disallowed_methods)]

mod admin;
mod chunks;
mod connection;
pub mod credentials;
mod rows;
mod transaction;

use std::sync::Arc;

use anyhow::{Context, Result};
use toji_proto::google::spanner::v1::{
    CommitRequest, CreateSessionRequest, ExecuteSqlRequest, Mutation, ReadRequest, RequestOptions,
    Session, TransactionOptions, commit_request, spanner_client::SpannerClient,
    transaction_options,
};
use tonic::Status;

pub use admin::{finish, full_name};
pub use chunks::Chunks;
pub use connection::{Channel, Connection, connect, dial, is_transient};
pub use credentials::Credentials;
pub use rows::{
    Rows, delete, insert, int, key, prefix, query, read, text, upsert, with_parameters,
};
pub use transaction::{ABORTS, Retries, Transaction};

/// Which servers to call.
#[derive(clap::Args, Clone)]
pub struct Target {
    /// Where the API listens. With several, connections are spread over them.
    #[arg(long = "endpoint", value_name = "HOST:PORT", value_delimiter = ',')]
    #[arg(default_value = "127.0.0.1:9010")]
    pub endpoints: Vec<String>,
    /// Connections to each endpoint.
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..))]
    pub connections: u16,
    #[command(flatten)]
    pub credentials: Credentials,
}

/// A database's session on one connection. Clones share both.
#[derive(Clone)]
pub struct Client {
    connection: Arc<Connection>,
    session: String,
    transaction_tag: Option<&'static str>,
}

impl Client {
    /// Returns a client for each connection, having made the database and `schema` if missing.
    pub async fn open(target: &Target, database: &str, schema: &str) -> Result<Vec<Self>> {
        let mut connections = Vec::new();
        for _ in 0..target.connections {
            for endpoint in &target.endpoints {
                connections.push(Arc::new(Connection::open(endpoint, &target.credentials).await?));
            }
        }
        let first = connections.first().context("no endpoint was given")?;
        let database = admin::full_name(database);
        admin::ensure_schema(first, &database, schema)
            .await
            .with_context(|| format!("cannot prepare {database}"))?;

        let session = Some(Session { multiplexed: true, ..Default::default() });
        let session = first
            .call(CreateSessionRequest { database, session }, |channel, request| async {
                SpannerClient::new(channel).create_session(request).await
            })
            .await?;
        let session = session.into_inner().name;
        let client =
            |connection| Self { connection, session: session.clone(), transaction_tag: None };
        Ok(connections.into_iter().map(client).collect())
    }

    /// One whose commits have this tag in the statistics.
    pub fn tagged(&self, tag: &'static str) -> Self {
        Self { transaction_tag: Some(tag), ..self.clone() }
    }

    /// Runs a statement, at a fresh timestamp unless it names a transaction.
    pub async fn query(&self, mut request: ExecuteSqlRequest) -> Result<Rows, Status> {
        request.session.clone_from(&self.session);
        let call = self.connection.call(request, |channel, request| async {
            Rows::collect(SpannerClient::new(channel).execute_streaming_sql(request).await?).await
        });
        call.await
    }

    /// Reads by key, at a fresh timestamp unless the request names a transaction.
    pub async fn read(&self, mut request: ReadRequest) -> Result<Rows, Status> {
        request.session.clone_from(&self.session);
        let call = self.connection.call(request, |channel, request| async {
            Rows::collect(SpannerClient::new(channel).streaming_read(request).await?).await
        });
        call.await
    }

    /// Commits mutations in one call. Its request id keeps a resent call from applying twice.
    pub async fn write(&self, mutations: Vec<Mutation>) -> Result<(), Status> {
        let transaction = commit_request::Transaction::SingleUseTransaction(read_write(Vec::new()));
        let mut retries = transaction::Retries::default();
        loop {
            match self.commit(transaction.clone(), mutations.clone()).await {
                Ok(()) => return Ok(()),
                Err(status) => retries.wait_if_aborted(status).await?,
            }
        }
    }

    async fn commit(
        &self,
        transaction: commit_request::Transaction,
        mutations: Vec<Mutation>,
    ) -> Result<(), Status> {
        let request = CommitRequest {
            session: self.session.clone(),
            transaction: Some(transaction),
            mutations,
            request_options: self
                .transaction_tag
                .map(|tag| RequestOptions { transaction_tag: tag.into(), ..Default::default() }),
            ..Default::default()
        };
        let call = self.connection.call(request, |channel, request| async {
            SpannerClient::new(channel).commit(request).await
        });
        call.await.map(drop)
    }
}

/// Naming the aborted attempt before this one lets it keep its place in the queue for locks.
fn read_write(previous_attempt: Vec<u8>) -> TransactionOptions {
    let mode = transaction_options::ReadWrite {
        multiplexed_session_previous_transaction_id: previous_attempt,
        ..Default::default()
    };
    TransactionOptions {
        mode: Some(transaction_options::Mode::ReadWrite(mode)),
        ..Default::default()
    }
}
