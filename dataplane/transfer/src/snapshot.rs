//! Reading a database at one timestamp, for as long as that takes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use prost_types::Timestamp;
use toji_client::{Chunks, is_transient};
use toji_proto::google::spanner::v1::spanner_client::SpannerClient;
use toji_proto::google::spanner::v1::transaction_options::read_only::TimestampBound;
use toji_proto::google::spanner::v1::transaction_options::{Mode, ReadOnly};
use toji_proto::google::spanner::v1::*;
use toji_proto::toji::v1::{HoldRequest, transfer_client::TransferClient};
use toji_schema::{Type, Value};
use tokio::task::JoinHandle;
use tonic::{Code, Status};

use crate::Database;
use crate::database::plain;
use crate::definition::{Definition, quoted};
use crate::runtime::{check_interrupt, in_parallel, spawn, wait};
use crate::shape::{Shape, Tally};

const RENEW_HOLD_EVERY: Duration = Duration::from_secs(60);
/// For how long a broken stream is asked for again.
const PATIENCE: Duration = Duration::from_secs(60);
const PARALLEL_PARTITIONS: usize = 4;

pub struct Snapshot {
    database: Database,
    session: String,
    transaction: Option<TransactionSelector>,
    pub timestamp: Timestamp,
    hold: Option<JoinHandle<()>>,
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        self.hold.iter().for_each(JoinHandle::abort);
    }
}

impl Database {
    pub(crate) fn snapshot(&self) -> Result<Snapshot> {
        let session = Some(Session { multiplexed: true, ..Default::default() });
        let request = CreateSessionRequest { database: self.name.clone(), session };
        let session = self.call(request, |channel, request| async {
            SpannerClient::new(channel).create_session(request).await
        });
        let session = session.map_err(plain)?.name;
        let timestamp_bound = Some(TimestampBound::Strong(true));
        let mode = Some(Mode::ReadOnly(ReadOnly { return_read_timestamp: true, timestamp_bound }));
        let options = Some(TransactionOptions { mode, ..Default::default() });
        let request =
            BeginTransactionRequest { session: session.clone(), options, ..Default::default() };
        let begun = self.call(request, |channel, request| async {
            SpannerClient::new(channel).begin_transaction(request).await
        });
        let Transaction { id, read_timestamp, .. } = begun.map_err(plain)?;
        let selector = Some(transaction_selector::Selector::Id(id));
        let (transaction, timestamp) =
            (Some(TransactionSelector { selector }), read_timestamp.unwrap_or_default());
        Ok(Snapshot { database: self.clone(), session, transaction, timestamp, hold: None })
    }

    /// A held snapshot, and what `define` makes of the DDL that is in force at it.
    pub(crate) fn defined_snapshot(
        &self,
        define: impl FnOnce(&[String], Vec<u8>) -> Result<Definition>,
    ) -> Result<(Snapshot, Definition)> {
        for _ in 0..10 {
            let (ddl, snapshot) = (self.ddl().map_err(plain)?, self.snapshot()?);
            if self.ddl().map_err(plain)? == ddl {
                return Ok((snapshot.held()?, define(&ddl.statements, ddl.proto_descriptors)?));
            }
        }
        bail!("the schema of {} keeps changing", self.name)
    }
}

impl Snapshot {
    /// Has the server keep this timestamp readable until the snapshot is dropped.
    pub fn held(mut self) -> Result<Self> {
        let connection = self.database.connection.clone();
        let request =
            HoldRequest { database: self.database.name.clone(), timestamp: Some(self.timestamp) };
        let hold = move || {
            let (connection, request) = (connection.clone(), request.clone());
            async move {
                let call = connection.call(request, |channel, request| async {
                    TransferClient::new(channel).hold(request).await
                });
                call.await.map(drop)
            }
        };
        match wait(hold()) {
            // Another server of the API has only its own retention.
            Err(status) if status.code() == Code::Unimplemented => return Ok(self),
            answer => answer.map_err(plain)?,
        }
        self.hold = Some(spawn(async move {
            loop {
                tokio::time::sleep(RENEW_HOLD_EVERY).await;
                // If the hold is lost, a read will say so.
                hold().await.ok();
            }
        }));
        Ok(self)
    }

    /// For a small result.
    pub fn query(&self, sql: &str) -> Result<Vec<Vec<Value>>> {
        let (session, transaction) = (self.session.clone(), self.transaction.clone());
        let request =
            ExecuteSqlRequest { session, transaction, sql: sql.into(), ..Default::default() };
        // A long query has no deadline, as a call that is sent again would.
        let mut client = SpannerClient::new(self.database.connection.channel());
        let result = match wait(client.execute_sql(request.clone())) {
            Err(status) if is_transient(&status) => {
                self.database.call(request, |channel, request| async {
                    SpannerClient::new(channel).execute_sql(request).await
                })
            }
            answer => answer.map(tonic::Response::into_inner),
        };
        let result = result.map_err(plain).with_context(|| format!("in `{sql}`"))?;
        let fields =
            result.metadata.and_then(|metadata| metadata.row_type).unwrap_or_default().fields;
        let types =
            fields.iter().map(|field| Type::from_wire(&field.r#type.clone().unwrap_or_default()));
        let types = types.collect::<Result<Vec<_>, _>>()?;
        result.rows.iter().map(|row| decode(&row.values, &types)).collect()
    }

    /// The first value of a query's first row, if that is a number.
    pub fn number(&self, sql: &str) -> Result<Option<i64>> {
        Ok(match self.query(sql)?.first().and_then(|row| row.first()) {
            Some(&Value::Int64(number)) => Some(number),
            _ => None,
        })
    }

    /// Makes each sequence of a definition start where the database's own has got to.
    pub fn advance_sequences(&self, definition: &mut Definition) -> Result<()> {
        let named = definition.schema.sequences.iter().filter_map(|sequence| {
            let name = quoted(sequence.name.as_ref()?);
            Some((sequence.tag, format!("GET_INTERNAL_SEQUENCE_STATE(SEQUENCE {name})")))
        });
        let mut states: Vec<_> = named.collect();
        for table in definition.schema.tables() {
            states.extend(table.columns.iter().filter_map(|column| {
                let name = format!("{}.{}", table.name, column.name);
                Some((column.identity?, format!("GET_TABLE_COLUMN_IDENTITY_STATE('{name}')")))
            }));
        }
        for (tag, state) in states {
            let last = self.number(&format!("SELECT {state}"))?;
            for sequence in definition.schema.sequences.iter_mut().filter(|own| own.tag == tag) {
                let next = last.map(|last| last.saturating_add(1));
                sequence.start_with_counter = sequence.start_with_counter.max(next);
            }
        }
        Ok(())
    }

    fn read_request(&self, shape: &Shape) -> ReadRequest {
        ReadRequest {
            session: self.session.clone(),
            transaction: self.transaction.clone(),
            table: shape.table.name.clone(),
            columns: shape.names(),
            key_set: Some(KeySet { all: true, ..Default::default() }),
            ..Default::default()
        }
    }

    /// Shows `visit` the rows in key order, as the values of many whole rows at a time.
    pub fn read(&self, shape: &Shape, visit: impl FnMut(&[Value]) -> Result<()>) -> Result<()> {
        self.stream(shape, self.read_request(shape), visit)
    }

    /// The same from several partitions at once. The tally is of the columns that can be written.
    pub fn read_in_parallel(
        &self,
        shape: &Shape,
        visit: impl Fn(&[Value]) -> Result<()> + Sync,
    ) -> Result<Tally> {
        let ReadRequest { session, transaction, table, columns, key_set, .. } =
            self.read_request(shape);
        let request = PartitionReadRequest {
            session,
            transaction,
            table,
            columns,
            key_set,
            ..Default::default()
        };
        let divided = self.database.call(request, |channel, request| async {
            SpannerClient::new(channel).partition_read(request).await
        });
        let is_written: Vec<_> = shape.columns().map(|column| column.generated.is_none()).collect();
        let read = |Partition { partition_token }| {
            let (mut tally, mut buffer) = (Tally::default(), Default::default());
            let request = ReadRequest { partition_token, ..self.read_request(shape) };
            self.stream(shape, request, |values| {
                for row in values.chunks(is_written.len()) {
                    let written =
                        row.iter().zip(&is_written).filter(|(_, is_written)| **is_written);
                    tally.add(written.map(|(value, _)| value), &mut buffer);
                }
                visit(values)
            })?;
            Ok(tally)
        };
        let tallies = in_parallel(PARALLEL_PARTITIONS, divided.map_err(plain)?.partitions, read)?;
        Ok(tallies.into_iter().sum())
    }

    fn stream(
        &self,
        shape: &Shape,
        mut request: ReadRequest,
        mut visit: impl FnMut(&[Value]) -> Result<()>,
    ) -> Result<()> {
        let types: Vec<_> = shape.columns().map(|column| column.ty.clone()).collect();
        let (mut visited, mut last_answer) = (0, Instant::now());
        // How many values came before the token. A stream goes on from there, at the end of a row.
        let mut before_token = 0;
        loop {
            let (mut chunks, mut values, mut first) = (Chunks::default(), Vec::new(), before_token);
            let mut client = SpannerClient::new(self.database.connection.channel())
                .max_decoding_message_size(usize::MAX);
            let mut parts = wait(client.streaming_read(request.clone()));
            let failure: Status = loop {
                let part = match parts.as_mut().map(|parts| wait(parts.get_mut().message())) {
                    Ok(Ok(Some(part))) => part,
                    Ok(Ok(None)) => return Ok(()),
                    Ok(Err(status)) => break status,
                    Err(status) => break status.clone(),
                };
                chunks.join(part.values, part.chunked_value, &mut values)?;
                let whole = values.len() / types.len() * types.len();
                let unseen = &values[(visited - first).min(whole)..whole];
                check_interrupt()?;
                visit(&decode(unseen, &types)?)?;
                values.drain(..whole);
                (first, last_answer) = (first + whole, Instant::now());
                visited = visited.max(first);
                if !part.resume_token.is_empty() && values.is_empty() && !part.chunked_value {
                    (request.resume_token, before_token) = (part.resume_token, first);
                }
            };
            if !is_transient(&failure) || last_answer.elapsed() > PATIENCE {
                return Err(plain(failure).context(format!("cannot read {}", request.table)));
            }
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}

fn decode(values: &[prost_types::Value], types: &[Type]) -> Result<Vec<Value>> {
    let decode = |(value, ty)| {
        Value::from_wire(value, ty).with_context(|| format!("the server sent an invalid {ty}"))
    };
    values.iter().zip(types.iter().cycle()).map(decode).collect()
}
