//! DML, and its replay when a client sends a statement again.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;

use prost::Message;
use toji_database::{Code, Database, Error, Prepared, Result};
use toji_proto::google::spanner::v1::result_set_stats::RowCount;
use toji_proto::google::spanner::v1::{
    ExecuteBatchDmlRequest, ExecuteBatchDmlResponse, execute_batch_dml_request,
};
use toji_schema::Value;
use toji_sql::{Profile, StatementKind};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::call::Call;
use super::meter::{Asked, Meter, Seen};
use super::results::{Results, to_result_set};
use super::selector::Selected;
use crate::{Services, status};

/// Clients send again only what is still in flight, which is far less.
const REQUESTS_REMEMBERED: usize = 64;

pub(super) struct Dml<'a> {
    pub sql: &'a str,
    pub params: Option<&'a prost_types::Struct>,
    /// The request's `seqno`, and the statement's place in its batch.
    pub seqno: (i64, usize),
    pub is_last: bool,
}

/// What a transaction's recent statements gave. A batch is kept statement by statement, so one
/// that was cut short goes on from where it stopped.
#[derive(Default)]
pub struct Replay {
    requests: BTreeMap<i64, Vec<Answered>>,
    forgotten_up_to: Option<i64>,
    /// Whether the client has said that it will send no more statements.
    pub is_closed: bool,
}

/// The digest of a statement, and what it gave.
type Answered = (u64, Result<Arc<Outcome>>);

struct Outcome {
    row_count: u64,
    returned: Vec<Value>,
    profile: Profile,
}

pub(super) fn closed() -> Error {
    Error::precondition("Only Commit or Rollback may follow a transaction's last statement")
}

impl Replay {
    fn find(&self, (seqno, place): (i64, usize), digest: u64) -> Option<Result<Arc<Outcome>>> {
        match self.requests.get(&seqno).and_then(|statements| statements.get(place)) {
            Some((earlier, outcome)) if *earlier == digest => Some(outcome.clone()),
            Some(_) => Some(Err(Error::invalid(format!(
                "Another request has already used the seqno {seqno}"
            )))),
            None if self.forgotten_up_to >= Some(seqno) => {
                Some(Err(Error::invalid(format!("The seqno {seqno} is out of order"))))
            }
            None => self.is_closed.then(|| Err(closed())),
        }
    }

    fn remember(&mut self, seqno: i64, digest: u64, outcome: Result<Arc<Outcome>>) {
        self.requests.entry(seqno).or_default().push((digest, outcome));
        if self.requests.len() > REQUESTS_REMEMBERED {
            self.forgotten_up_to = self.requests.pop_first().map(|(seqno, _)| seqno);
        }
    }
}

impl Services {
    pub(super) async fn run_dml(
        &self,
        call: &mut Call<'_>,
        database: Arc<Database>,
        prepared: &Prepared,
        dml: Dml<'_>,
    ) -> Result<Profile> {
        let Selected::ReadWrite(open) = &call.selected else {
            return Err(Error::invalid(
                "DML statements can only be performed in a read-write or partitioned DML transaction",
            ));
        };
        let params = dml.params.map(Message::encode_to_vec).unwrap_or_default();
        let digest = xxh3_64_with_seed(&params, xxh3_64(dml.sql.as_bytes()));
        let mut replay = open.replay.lock().await;
        let outcome = match replay.find(dml.seqno, digest) {
            Some(outcome) => outcome?,
            None => {
                let plan = &prepared.plan;
                let modify = open.transaction.modify(database, plan, plan.bind(dml.params)?, None);
                let outcome = modify.await.map(|done| {
                    Arc::new(Outcome {
                        row_count: done.row_count,
                        returned: done.returned.into_values(),
                        profile: done.profile,
                    })
                });
                // These two changed nothing, and the client sends the statement again to retry it.
                let is_passing =
                    |e: &Error| matches!(e.code, Code::Unavailable | Code::ResourceExhausted);
                if !outcome.as_ref().is_err_and(is_passing) {
                    replay.remember(dml.seqno.0, digest, outcome.clone());
                }
                replay.is_closed = dml.is_last && outcome.is_ok();
                outcome?
            }
        };
        drop(replay);
        call.results.start(prepared.row_type.clone(), call.resume.unwrap_or_default());
        call.results.add(&outcome.returned).await?;
        let stats = call.results.message.stats.get_or_insert_default();
        stats.row_count = Some(RowCount::RowCountExact(outcome.row_count as i64));
        Ok(outcome.profile.clone())
    }

    /// Stops at the first failure, which is part of the response.
    pub(super) async fn run_batch_dml(
        &self,
        request: &ExecuteBatchDmlRequest,
    ) -> Result<ExecuteBatchDmlResponse> {
        let mut meter = Meter::new(self, Asked::Batch(request));
        let response = meter.clock.time(pin!(self.run_batch(request, &mut meter.seen))).await;
        meter.end(
            response.as_ref().is_ok_and(|own| own.result_sets.len() == request.statements.len()),
        );
        response
    }

    async fn run_batch(
        &self,
        request: &ExecuteBatchDmlRequest,
        seen: &mut Seen,
    ) -> Result<ExecuteBatchDmlResponse> {
        if request.statements.is_empty() {
            return Err(Error::invalid("No statements in batch DML request"));
        }
        let mut call = Call::begin(self, request, Results::whole()).await?;
        seen.begin(&call);
        if !matches!(call.selected, Selected::ReadWrite(_)) {
            return Err(Error::invalid(
                "Batch DML can only be performed in a read-write transaction",
            ));
        }
        let mut response = ExecuteBatchDmlResponse {
            precommit_token: call.results.message.precommit_token.take(),
            status: Some(Default::default()),
            result_sets: Vec::with_capacity(request.statements.len()),
        };
        for (place, statement) in request.statements.iter().enumerate() {
            let is_last = request.last_statements && place + 1 == request.statements.len();
            let outcome =
                self.run_batched(&mut call, statement, (request.seqno, place), is_last).await;
            let outcome = outcome.map(|profile| seen.add(&call.results, profile.rows_scanned()));
            match outcome.and_then(|()| call.take_result()) {
                Ok(result) => response.result_sets.push(to_result_set(result)),
                // Clients retry these only if they are the status of the call itself.
                Err(error)
                    if matches!(
                        error.code,
                        Code::Aborted | Code::Unavailable | Code::ResourceExhausted
                    ) =>
                {
                    return Err(error);
                }
                Err(error) => {
                    response.status = Some(status::to_proto(&error));
                    break;
                }
            }
        }
        // Only the first result set carries the id of a transaction that began here.
        if !response.result_sets.is_empty() {
            call.finish()?;
        }
        Ok(response)
    }

    async fn run_batched(
        &self,
        call: &mut Call<'_>,
        statement: &execute_batch_dml_request::Statement,
        seqno: (i64, usize),
        is_last: bool,
    ) -> Result<Profile> {
        let execute_batch_dml_request::Statement { sql, params, param_types } = statement;
        let (database, prepared) =
            call.resolve(|database| self.databases.prepare(database, sql, param_types)).await?;
        if prepared.plan.kind() == StatementKind::Query {
            return Err(Error::invalid("A batch can hold only DML statements"));
        }
        let dml = Dml { sql, params: params.as_ref(), seqno, is_last };
        self.run_dml(call, database, &prepared, dml).await
    }
}
