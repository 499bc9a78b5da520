//! A small Spanner client, which sends each call to any pod, as a Service might.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::Future;
use std::rc::Rc;
use std::time::Duration;

use prost_types::value::Kind;
use prost_types::{ListValue, Value};
use toji_encoding::Timestamp;
use toji_proto::google::spanner::v1::spanner_client::SpannerClient;
use toji_proto::google::spanner::v1::transaction_options::read_only::TimestampBound;
use toji_proto::google::spanner::v1::transaction_options::read_write::ReadLockMode;
use toji_proto::google::spanner::v1::transaction_options::{Mode, ReadOnly, ReadWrite};
use toji_proto::google::spanner::v1::transaction_selector::Selector;
use toji_proto::google::spanner::v1::*;
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status};

use crate::world::{CLIENTS, Dice, Instance, NODES};

const CALL_LIMIT: Duration = Duration::from_secs(3);

/// To each pod's ports.
pub type Channels = RefCell<BTreeMap<(&'static str, u16), Channel>>;

pub struct Client {
    pub dice: Dice,
    pub session: String,
    instance: Rc<Instance>,
    channels: Rc<Channels>,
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

    /// It reads without locks, and is checked when it commits.
    pub fn optimistic() -> Self {
        let read_lock_mode = ReadLockMode::Optimistic.into();
        let mode = Some(Mode::ReadWrite(ReadWrite { read_lock_mode, ..Default::default() }));
        Self::new(TransactionOptions { mode, ..Default::default() })
    }

    /// At that timestamp, or else a strong one.
    pub fn snapshot(at: Option<Timestamp>) -> Self {
        let timestamp_bound = at.map(|at| TimestampBound::ReadTimestamp(wire(at)));
        let mode = Some(Mode::ReadOnly(ReadOnly { return_read_timestamp: true, timestamp_bound }));
        Self::new(TransactionOptions { mode, ..Default::default() })
    }

    fn new(options: TransactionOptions) -> Self {
        Self { selector: Selector::Begin(options), read_timestamp: None, seqno: 0 }
    }
}

pub fn wire(time: Timestamp) -> prost_types::Timestamp {
    let (seconds, micros) = (time.0 / 1_000_000, time.0 % 1_000_000);
    prost_types::Timestamp { seconds: seconds as i64, nanos: micros as i32 * 1000 }
}

pub fn micros(time: prost_types::Timestamp) -> Timestamp {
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
    pub fn new(
        dice: Dice,
        session: String,
        instance: Rc<Instance>,
        channels: Rc<Channels>,
    ) -> Self {
        Self { dice, session, instance, channels }
    }

    pub fn any_pod(&self, port: u16) -> Channel {
        let node = self.dice.pick(&self.instance.serving.borrow());
        let pod = self.dice.pick(&NODES[node as usize - 1]);
        let env = || self.instance.switch.env(CLIENTS, 0, Default::default());
        let connect = || env().channel(&format!("{pod}:{port}")).unwrap();
        self.channels.borrow_mut().entry((pod, port)).or_insert_with(connect).clone()
    }

    pub async fn open(&mut self, database: &str) {
        let session = Some(Session { multiplexed: true, ..Default::default() });
        let request = CreateSessionRequest { database: database.into(), session };
        let open =
            async || SpannerClient::new(self.any_pod(9010)).create_session(request.clone()).await;
        self.session = resend(u32::MAX, open).await.unwrap().name;
    }

    /// Gives each row's values as text.
    pub async fn sql(&self, txn: &mut Txn, sql: String) -> Result<Vec<Vec<String>>, Status> {
        txn.seqno += 1;
        tracing::trace!(target: "toji", sql);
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
        .await
        .map_err(expected)?;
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

    pub async fn roll_back(&self, transaction_id: Vec<u8>) {
        let request = RollbackRequest { session: self.session.clone(), transaction_id };
        let send = async || SpannerClient::new(self.any_pod(9010)).rollback(request.clone()).await;
        resend(2, send).await.map_err(expected).ok();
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
        let answer = resend(6, send).await.map_err(expected)?;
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

pub fn is_too_old(status: &Status) -> bool {
    status.message().contains("no longer kept")
}

/// Sends a call again after each error that a fault can cause, and gives back any other.
pub async fn resend<T, F>(tries: u32, call: impl Fn() -> F) -> Result<T, Status>
where
    F: Future<Output = Result<Response<T>, Status>>,
{
    for _ in 0..tries {
        match tokio::time::timeout(CALL_LIMIT, call()).await {
            Ok(Ok(response)) => return Ok(response.into_inner()),
            // A broken connection's error has a source. One that the server sent has none.
            Ok(Err(status))
                if std::error::Error::source(&status).is_none()
                    && !matches!(status.code(), Code::Unavailable | Code::Unknown) =>
            {
                return Err(status);
            }
            failure => {
                let status = failure.ok().and_then(Result::err);
                tracing::trace!(target: "toji", ?status, "a call failed, or timed out");
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }
    Err(Status::unavailable("there was no answer"))
}

/// Panics at any error that a read or a transaction should not meet.
fn expected(status: Status) -> Status {
    tracing::trace!(target: "toji", %status);
    let is_passing = matches!(status.code(), Code::Aborted | Code::Unavailable);
    assert!(is_passing || is_too_old(&status), "{status}");
    status
}
