//! Reads and queries.

use std::pin::pin;
use std::sync::Arc;

use toji_database::{Bound, Database, Error, Prepared, Result, TableRead};
use toji_proto::google::spanner::v1::execute_sql_request::QueryMode;
use toji_proto::google::spanner::v1::result_set_stats::RowCount;
use toji_proto::google::spanner::v1::*;
use toji_schema::{Field, wire};
use toji_sql::StatementKind;

use super::call::{Call, statement};
use super::meter::{Asked, Meter, Seen};
use super::partitions::{self, partition_range};
use super::results::Results;
use super::selector::Selected;
use crate::Services;

impl Services {
    pub(super) async fn run_read(
        &self,
        request: &ReadRequest,
        results: Results,
    ) -> Result<PartialResultSet> {
        let mut meter = Meter::new(self, Asked::Read(request));
        let mut last =
            meter.clock.time(pin!(self.read_rows(request, results, &mut meter.seen))).await;
        meter.finish(&mut last);
        last
    }

    async fn read_rows(
        &self,
        request: &ReadRequest,
        results: Results,
        seen: &mut Seen,
    ) -> Result<PartialResultSet> {
        let mut call = Call::begin(self, request, results).await?;
        seen.begin(&call);
        let within =
            partition_range(&request.partition_token, || partitions::digest_of_read(request))?;
        seen.is_partitioned = within.is_some();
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
        drop(statement);
        seen.add(&call.results, 0);
        call.finish()
    }

    pub(super) async fn run_sql(
        &self,
        request: &ExecuteSqlRequest,
        results: Results,
    ) -> Result<PartialResultSet> {
        let mut meter = Meter::new(self, Asked::Sql(request));
        let mut last = meter
            .clock
            .time(pin!(async {
                let mut call = Call::begin(self, request, results).await?;
                self.run_statement(&mut call, request, &mut meter.seen).await?;
                call.finish()
            }))
            .await;
        meter.finish(&mut last);
        last
    }

    async fn run_statement(
        &self,
        call: &mut Call<'_>,
        request: &ExecuteSqlRequest,
        seen: &mut Seen,
    ) -> Result<()> {
        let mode = QueryMode::try_from(request.query_mode)
            .map_err(|_| Error::invalid("Unknown query_mode"))?;
        if mode != QueryMode::Plan {
            seen.begin(call);
        }
        let (sql, types) = (&request.sql, &request.param_types);
        let within =
            partition_range(&request.partition_token, || partitions::digest_of_query(sql))?;
        seen.is_partitioned = within.is_some();
        call.check_options(
            request.directed_read_options.is_some(),
            request.data_boost_enabled,
            within.is_some(),
        )?;
        if let Selected::PartitionedDml = call.selected {
            return Box::pin(self.run_partitioned_dml(call, request, seen)).await;
        }
        let prepare = |database: &Database| match within {
            Some(_) => Ok(Arc::new(database.plan_partitioned(sql, types)?.0)),
            None => self.databases.prepare(database, sql, types),
        };
        let (database, prepared) = call.resolve(prepare).await?;
        let plan = &prepared.plan;
        seen.fingerprint = Some(prepared.fingerprint);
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
            let profile = Box::pin(self.run_dml(call, database, &prepared, dml)).await?;
            seen.report(mode, plan, &profile, &mut call.results);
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
        let mut rows = plan
            .query(&statement, plan.bind(request.params.as_ref())?)
            .timed(mode == QueryMode::Profile);
        while let Some(batch) = rows.next().await? {
            call.results.add(&batch.into_values()).await?;
            if rows.is_done() {
                break;
            }
        }
        seen.report(mode, plan, rows.profile(), &mut call.results);
        Ok(())
    }

    async fn run_partitioned_dml(
        &self,
        call: &mut Call<'_>,
        request: &ExecuteSqlRequest,
        seen: &mut Seen,
    ) -> Result<()> {
        if request.query_mode() != QueryMode::Normal {
            return Err(Error::invalid("Partitioned DML can run only in the NORMAL query mode"));
        }
        let snapshot = self.databases.snapshot(call.session.database, Bound::Strong).await?;
        (seen.database, seen.is_partitioned) = (Some(snapshot.database.id), true);
        let changed = self.databases.modify_partitioned(call.session.database, request).await?;
        call.results.metadata().row_type = Some(StructType::default());
        call.results.message.stats.get_or_insert_default().row_count =
            Some(RowCount::RowCountLowerBound(changed as i64));
        seen.add(&call.results, 0);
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
