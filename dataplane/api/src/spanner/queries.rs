//! Reads and queries.

use std::sync::Arc;
use std::time::Duration;

use futures::future::poll_fn;
use prost::Message;
use toji_database::{Database, Error, Prepared, Result, Statement, TableRead, limits};
use toji_env::{Env, Instant};
use toji_proto::google::spanner::v1::execute_sql_request::QueryMode;
use toji_proto::google::spanner::v1::result_set_stats::RowCount;
use toji_proto::google::spanner::v1::*;
use toji_schema::{Field, Tag, wire};
use toji_sql::{Plan, Profile, StatementKind};

use super::partitions::{self, partition_range};
use super::results::Results;
use super::selector::Selected;
use super::sessions::SessionName;
use super::tokens::{ResumeToken, Token};
use crate::Services;

/// One call's transaction, and the results that it is filling.
pub(super) struct Call<'a> {
    services: &'a Services,
    session: SessionName<'a>,
    pub selected: Selected,
    resume: Option<ResumeToken>,
    pub results: Results,
}

impl<'a> Call<'a> {
    pub async fn begin(
        services: &'a Services,
        session: &'a str,
        selector: &Option<TransactionSelector>,
        resume_token: &[u8],
        mut results: Results,
    ) -> Result<Self> {
        let session = services.session(session).await?;
        let resume = ResumeToken::decode_if_given(resume_token)?;
        let (selected, described) = services.select(session, selector, resume).await?;
        results.metadata().transaction = described;
        if let Selected::ReadWrite(open) = &selected {
            results.message.precommit_token = open.precommit_token(session);
        }
        Ok(Self { services, session, selected, resume, results })
    }

    /// Ends one result. If it failed before the client learnt the id of a transaction that it
    /// began, nobody could ever end that transaction, so it ends here.
    pub fn finish(&mut self, outcome: Result<()>) -> Result<PartialResultSet> {
        let results = std::mem::replace(&mut self.results, Results::whole());
        if let (Err(_), Selected::ReadWrite(open)) = (&outcome, &self.selected)
            && results.withholds_transaction()
        {
            self.services.transactions.abandon(open.transaction.id());
        }
        outcome.map(|()| results.finish())
    }

    /// The schema that the call runs under, and what `resolve` makes of it.
    pub async fn resolve<T>(
        &self,
        resolve: impl Fn(&Database) -> Result<T>,
    ) -> Result<(Arc<Database>, T)> {
        match &self.selected {
            Selected::Snapshot(snapshot) => {
                Ok((snapshot.database.clone(), resolve(&snapshot.database)?))
            }
            Selected::ReadWrite(open) => open.transaction.resolve(resolve).await,
            Selected::PartitionedDml => {
                Err(Error::invalid("A partitioned DML transaction can run only DML"))
            }
        }
    }

    fn check_options(&self, directed: bool, data_boost: bool, is_partition: bool) -> Result<()> {
        let is_snapshot = matches!(self.selected, Selected::Snapshot(_));
        Err(Error::invalid(match () {
            _ if directed && !is_snapshot => {
                "Directed reads can be made only in a read-only transaction"
            }
            _ if is_partition && !is_snapshot => {
                "A partition can be read only in a read-only transaction"
            }
            _ if data_boost && !is_partition => "data_boost_enabled needs a partition_token",
            _ => return Ok(()),
        }))
    }

    pub fn skipped_rows(&self) -> u64 {
        self.resume.map_or(0, |token| token.rows)
    }
}

/// The statement of a call, set up to give the same rows again if the call resumes a stream.
fn statement<'a>(
    services: &'a Services,
    selected: &'a Selected,
    resume: Option<ResumeToken>,
    (database, tables): (Arc<Database>, &[Tag]),
) -> Result<(Statement<'a>, ResumeToken)> {
    let mut statement = match selected {
        Selected::Snapshot(snapshot) => snapshot.statement(&services.databases),
        Selected::ReadWrite(open) => {
            if open.replay.try_lock().is_ok_and(|replay| replay.is_closed) {
                return Err(super::dml::closed());
            }
            let mut statement = open.transaction.statement(database, tables)?;
            statement.now = resume.map_or(statement.now, |token| token.timestamp);
            statement
        }
        Selected::PartitionedDml => unreachable!("nothing resolves in such a transaction"),
    };
    let from =
        resume.unwrap_or(ResumeToken { timestamp: statement.now, seed: statement.seed, rows: 0 });
    if from.timestamp != statement.now {
        return Err(Error::invalid("The resume token belongs to another transaction"));
    }
    statement.seed = from.seed;
    Ok((statement, from))
}

impl Services {
    pub(super) async fn run_read(
        &self,
        request: &ReadRequest,
        results: Results,
    ) -> Result<PartialResultSet> {
        limits::REQUEST_BYTES.check(request.encoded_len())?;
        let mut call = Call::begin(
            self,
            &request.session,
            &request.transaction,
            &request.resume_token,
            results,
        )
        .await?;
        let outcome = self.read_rows(&mut call, request).await;
        call.finish(outcome)
    }

    async fn read_rows(&self, call: &mut Call<'_>, request: &ReadRequest) -> Result<()> {
        let within =
            partition_range(&request.partition_token, || partitions::digest_of_read(request))?;
        call.check_options(
            request.directed_read_options.is_some(),
            request.data_boost_enabled,
            within.is_some(),
        )?;
        if request.columns.is_empty() {
            return Err(Error::invalid("A read needs at least one column"));
        }
        if within.is_some() && request.limit != 0 {
            return Err(Error::invalid("A partition cannot be read with a limit"));
        }
        let (database, mut read) =
            call.resolve(|database| TableRead::new(database, request)).await?;
        let (mut statement, from) =
            statement(self, &call.selected, call.resume, (database, &[read.table()]))?;
        statement.within = within;
        call.results.start(read.row_type(), from);
        while !read.is_done() {
            call.results.add(&read.next(&statement).await?).await?;
        }
        Ok(())
    }

    pub(super) async fn run_sql(
        &self,
        request: &ExecuteSqlRequest,
        results: Results,
    ) -> Result<PartialResultSet> {
        limits::REQUEST_BYTES.check(request.encoded_len())?;
        let mut call = Call::begin(
            self,
            &request.session,
            &request.transaction,
            &request.resume_token,
            results,
        )
        .await?;
        let outcome = self.run_statement(&mut call, request).await;
        call.finish(outcome)
    }

    async fn run_statement(&self, call: &mut Call<'_>, request: &ExecuteSqlRequest) -> Result<()> {
        let mode = QueryMode::try_from(request.query_mode)
            .map_err(|_| Error::invalid("Unknown query_mode"))?;
        let mut meter = Meter::start(&self.env, mode);
        let (sql, types) = (&request.sql, &request.param_types);
        let within =
            partition_range(&request.partition_token, || partitions::digest_of_query(sql))?;
        call.check_options(
            request.directed_read_options.is_some(),
            request.data_boost_enabled,
            within.is_some(),
        )?;
        if let Selected::PartitionedDml = call.selected {
            return Box::pin(self.run_partitioned_dml(call, request)).await;
        }
        let prepare = |database: &Database| match within {
            Some(_) => Ok(Arc::new(database.plan_partitioned(sql, types)?.0)),
            None => self.databases.prepare(database, sql, types),
        };
        let (database, prepared) = call.resolve(prepare).await?;
        let plan = &prepared.plan;
        if mode == QueryMode::Plan {
            explain(&prepared, &mut call.results);
            return Ok(());
        }
        if plan.kind() != StatementKind::Query {
            let dml = super::dml::Dml {
                sql,
                params: request.params.as_ref(),
                seqno: (request.seqno, 0),
                is_last: request.last_statement,
            };
            let profile =
                Box::pin(meter.time(self.run_dml(call, database, &prepared, dml))).await?;
            meter.report(plan, &profile, &mut call.results);
            return Ok(());
        }
        if matches!(call.selected, Selected::Snapshot(_))
            && (plan.locks_for_update() || plan.uses_sequences())
        {
            return Err(Error::invalid(
                "FOR UPDATE and sequences can be used only in a read-write transaction",
            ));
        }
        let (mut statement, from) =
            statement(self, &call.selected, call.resume, (database, plan.tables()))?;
        statement.within = within;
        call.results.start(prepared.row_type.clone(), from);
        let mut rows = plan.query(&statement, plan.bind(request.params.as_ref())?);
        while let Some(batch) = meter.time(rows.next()).await? {
            call.results.add(&batch.into_values()).await?;
            if rows.is_done() {
                break;
            }
        }
        meter.report(plan, rows.profile(), &mut call.results);
        Ok(())
    }

    async fn run_partitioned_dml(
        &self,
        call: &mut Call<'_>,
        request: &ExecuteSqlRequest,
    ) -> Result<()> {
        if request.query_mode() != QueryMode::Normal {
            return Err(Error::invalid("Partitioned DML can run only in the NORMAL query mode"));
        }
        let changed = self.databases.modify_partitioned(call.session.database, request).await?;
        call.results.metadata().row_type = Some(StructType::default());
        call.results.message.stats.get_or_insert_default().row_count =
            Some(RowCount::RowCountLowerBound(changed as i64));
        Ok(())
    }
}

fn explain(prepared: &Prepared, results: &mut Results) {
    let plan = &prepared.plan;
    let undeclared = plan.parameters().iter().filter(|parameter| !parameter.declared);
    let undeclared: Vec<_> = undeclared.map(|p| Field::new(&p.name, p.ty.clone())).collect();
    results.metadata().row_type = Some(prepared.row_type.clone());
    results.metadata().undeclared_parameters = Some(wire::row_type(&undeclared));
    results.message.stats = Some(ResultSetStats {
        query_plan: Some(plan.explain(None)),
        query_stats: None,
        row_count: (plan.kind() != StatementKind::Query).then_some(RowCount::RowCountExact(0)),
    });
}

/// Times a statement, if its mode asks for statistics.
struct Meter<'a> {
    env: &'a Env,
    mode: QueryMode,
    started: Option<Instant>,
    /// The time spent running, as opposed to waiting.
    busy: Duration,
}

impl<'a> Meter<'a> {
    fn start(env: &'a Env, mode: QueryMode) -> Self {
        Self {
            env,
            mode,
            started: (mode != QueryMode::Normal).then(|| env.now()),
            busy: Duration::ZERO,
        }
    }

    async fn time<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        poll_fn(|context| {
            let before = self.started.map(|_| self.env.now());
            let poll = work.as_mut().poll(context);
            self.busy += before.map_or(Duration::ZERO, |before| self.env.now() - before);
            poll
        })
        .await
    }

    fn report(&self, plan: &Plan, profile: &Profile, results: &mut Results) {
        let Some(started) = self.started else { return };
        let milliseconds = |time: Duration| format!("{:.2} msecs", time.as_secs_f64() * 1000.0);
        let figures = [
            ("rows_returned", results.rows().to_string()),
            ("rows_scanned", profile.rows_scanned.to_string()),
            ("elapsed_time", milliseconds(self.env.now() - started)),
            ("cpu_time", milliseconds(self.busy)),
        ];
        let fields = figures.into_iter().map(|(name, text)| (name.into(), text.into())).collect();
        let stats = results.message.stats.get_or_insert_default();
        stats.query_stats = Some(prost_types::Struct { fields });
        stats.query_plan = match self.mode {
            QueryMode::Profile => Some(plan.explain(Some(profile))),
            QueryMode::WithPlanAndStats => Some(plan.explain(None)),
            _ => None,
        };
    }
}
