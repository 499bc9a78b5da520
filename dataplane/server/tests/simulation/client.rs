//! A small Spanner client, which sends each call to any pod, as a Service might.

use std::collections::BTreeMap;
use std::future::Future;
use std::rc::Rc;
use std::time::Duration;

use prost_types::value::Kind;
use prost_types::{ListValue, Value};
use toji_encoding::Timestamp;
use toji_proto::google::spanner::v1::spanner_client::SpannerClient;
use toji_proto::google::spanner::v1::transaction_options::{Mode, ReadOnly, ReadWrite};
use toji_proto::google::spanner::v1::transaction_selector::Selector;
use toji_proto::google::spanner::v1::*;
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status};

use crate::world::{Dice, Instance, NODES};

const CALL_LIMIT: Duration = Duration::from_secs(4);

pub struct Client {
    pub dice: Dice,
    pub session: String,
    instance: Rc<Instance>,
    channels: BTreeMap<(&'static str, u16), Channel>,
}

/// A transaction, which begins with its first statement.
pub struct Txn {
    pub selector: Selector,
    pub read_timestamp: Option<Timestamp>,
    seqno: i64,
}

impl Txn {
    pub fn read_write() -> Self {
        Self::new(read_write())
    }

    pub fn snapshot() -> Self {
        let read_only = ReadOnly { return_read_timestamp: true, ..Default::default() };
        Self::new(TransactionOptions {
            mode: Some(Mode::ReadOnly(read_only)),
            ..Default::default()
        })
    }

    fn new(options: TransactionOptions) -> Self {
        Self { selector: Selector::Begin(options), read_timestamp: None, seqno: 0 }
    }
}

fn micros(time: prost_types::Timestamp) -> Timestamp {
    Timestamp(time.seconds as u64 * 1_000_000 + time.nanos as u64 / 1000)
}

pub fn read_write() -> TransactionOptions {
    TransactionOptions { mode: Some(Mode::ReadWrite(ReadWrite::default())), ..Default::default() }
}

pub fn write(table: &str, columns: [&str; 2], values: [String; 2]) -> mutation::Write {
    let values = values.map(|text| Value { kind: Some(Kind::StringValue(text)) }).into();
    mutation::Write {
        table: table.into(),
        columns: columns.map(String::from).into(),
        values: vec![ListValue { values }],
    }
}

impl Client {
    pub fn new(dice: Dice, session: String, instance: Rc<Instance>) -> Self {
        let ports = NODES.as_flattened().iter().flat_map(|&pod| [(pod, 9010), (pod, 9030)]);
        let channels = ports
            .map(|(pod, port)| ((pod, port), dice.0.channel(&format!("{pod}:{port}")).unwrap()))
            .collect();
        Self { dice, session, instance, channels }
    }

    pub fn any_pod(&self, port: u16) -> Channel {
        let node = self.dice.pick(&self.instance.nodes.borrow());
        self.channels[&(self.dice.pick(&NODES[node as usize - 1]), port)].clone()
    }

    /// Gives each row's values as text.
    pub async fn sql(&self, txn: &mut Txn, sql: String) -> Result<Vec<Vec<String>>, Status> {
        txn.seqno += 1;
        let request = ExecuteSqlRequest {
            session: self.session.clone(),
            transaction: Some(TransactionSelector { selector: Some(txn.selector.clone()) }),
            seqno: txn.seqno,
            sql,
            ..Default::default()
        };
        let result = resend(4, async || {
            SpannerClient::new(self.any_pod(9010)).execute_sql(request.clone()).await
        })
        .await?;
        if let Some(begun) = result.metadata.and_then(|metadata| metadata.transaction) {
            txn.selector = Selector::Id(begun.id);
            txn.read_timestamp = begun.read_timestamp.map(micros);
        }
        let text = |value: Value| match value.kind {
            Some(Kind::StringValue(text)) => text,
            other => panic!("{other:?} is not text"),
        };
        Ok(result.rows.into_iter().map(|row| row.values.into_iter().map(text).collect()).collect())
    }

    /// Sends a commit until it is answered, and then perhaps once more, for the same answer.
    pub async fn commit(
        &self,
        number: u64,
        transaction: commit_request::Transaction,
        writes: Vec<mutation::Operation>,
    ) -> Result<Timestamp, Status> {
        let send = async || {
            let mut request = Request::new(CommitRequest {
                session: self.session.clone(),
                transaction: Some(transaction.clone()),
                mutations: writes
                    .iter()
                    .map(|write| Mutation { operation: Some(write.clone()) })
                    .collect(),
                ..Default::default()
            });
            request.metadata_mut().insert(
                "x-goog-spanner-request-id",
                format!("1.7.1.1.{number}.1").parse().unwrap(),
            );
            SpannerClient::new(self.any_pod(9010)).commit(request).await
        };
        let answer = resend(6, send).await?;
        if self.dice.below(4) == 0 {
            match resend(1, send).await {
                Ok(again) => assert_eq!(again.commit_timestamp, answer.commit_timestamp),
                Err(status) => {
                    assert_ne!(status.code(), Code::Aborted, "{status}, after it had committed")
                }
            }
        }
        Ok(micros(answer.commit_timestamp.unwrap()))
    }
}

/// Panics at any error that a fault should not cause.
pub async fn resend<T, F>(tries: u32, call: impl Fn() -> F) -> Result<T, Status>
where
    F: Future<Output = Result<Response<T>, Status>>,
{
    let mut last = Status::unavailable("there was no answer");
    for _ in 0..tries {
        match tokio::time::timeout(CALL_LIMIT, call()).await {
            Ok(Ok(response)) => return Ok(response.into_inner()),
            Ok(Err(status)) if matches!(status.code(), Code::Aborted | Code::AlreadyExists) => {
                return Err(status);
            }
            Ok(Err(status)) => {
                // When every pod restarts, the oracle has only a wrong wall clock to go by.
                let is_too_old = status.message().contains("no longer kept");
                // A broken connection's error has a source. One that the server sent has none.
                let is_broken = std::error::Error::source(&status).is_some();
                assert!(
                    is_too_old
                        || is_broken
                        || matches!(status.code(), Code::Unavailable | Code::Unknown),
                    "{status}"
                );
                last = status;
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            Err(_) => {}
        }
    }
    Err(Status::unavailable(last.to_string()))
}
