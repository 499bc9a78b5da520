//! Measures a statement or a read: for the instance's statistics, for the log if it is slow, and
//! for the client if its query mode asks.

use std::pin::Pin;
use std::time::Duration;

use futures::future::poll_fn;
use toji_database::{Result, clean_tag};
use toji_encoding::key::DatabaseId;
use toji_env::Instant;
use toji_proto::google::spanner::v1::execute_sql_request::QueryMode;
use toji_proto::google::spanner::v1::result_set_stats::RowCount;
use toji_proto::google::spanner::v1::*;
use toji_sql::{Plan, Profile};
use toji_statistics::{Ending, Recorder, Run, Shape, Source};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::call::{Call, InTransaction};
use super::results::Results;
use super::selector::Selected;
use crate::Services;

/// So much of a statement's text, or of a read's names, is kept.
const TEXT_BYTES: usize = 1024;

#[derive(Clone, Copy)]
pub(super) enum Asked<'a> {
    Sql(&'a ExecuteSqlRequest),
    Batch(&'a ExecuteBatchDmlRequest),
    Read(&'a ReadRequest),
}

/// It records the call when it is dropped, and so also one that the client has left.
pub(super) struct Meter<'a> {
    recorder: &'a Recorder,
    asked: Asked<'a>,
    pub clock: Clock,
    pub seen: Seen,
}

pub(super) struct Clock {
    is_on: bool,
    started: Option<Instant>,
    /// The time spent running, as opposed to waiting.
    busy: Duration,
    /// Until the work ended, if it has.
    elapsed: Option<Duration>,
}

/// What the call itself tells the meter.
#[derive(Default)]
pub(super) struct Seen {
    pub database: Option<DatabaseId>,
    /// That of the text, from its plan, so that it need not be hashed again.
    pub fingerprint: Option<u64>,
    pub is_partitioned: bool,
    run: Run,
}

impl Clock {
    pub fn time<F: Future>(&mut self, mut work: Pin<&mut F>) -> impl Future<Output = F::Output> {
        poll_fn(move |context| {
            if !self.is_on {
                return work.as_mut().poll(context);
            }
            let before = Instant::now();
            let started = *self.started.get_or_insert(before);
            let (poll, after) = (work.as_mut().poll(context), Instant::now());
            self.busy += after - before;
            self.elapsed = poll.is_ready().then(|| after - started);
            poll
        })
    }
}

impl Seen {
    pub fn begin(&mut self, call: &Call<'_>) {
        self.run.in_read_write = matches!(call.selected, Selected::ReadWrite(_));
        self.database = match &call.selected {
            Selected::Snapshot(snapshot) => Some(snapshot.database.id),
            Selected::ReadWrite(open) => Some(open.transaction.database_id()),
            Selected::PartitionedDml => None,
        };
    }

    /// Adds one whole result.
    pub fn add(&mut self, results: &Results, rows_scanned: u64) {
        self.run.rows += results.rows();
        self.run.bytes += results.bytes();
        self.run.rows_scanned += rows_scanned;
        if let Some(RowCount::RowCountExact(count) | RowCount::RowCountLowerBound(count)) =
            results.message.stats.as_ref().and_then(|stats| stats.row_count)
        {
            self.run.rows_written += count as u64;
        }
    }

    /// Adds a statement's result, and gives the client the plan if it has asked.
    pub fn report(&mut self, mode: QueryMode, plan: &Plan, profile: &Profile, to: &mut Results) {
        self.add(to, profile.rows_scanned());
        let explained = match mode {
            QueryMode::Profile => plan.explain(Some(profile)),
            QueryMode::WithPlanAndStats => plan.explain(None),
            _ => return,
        };
        to.message.stats.get_or_insert_default().query_plan = Some(explained);
    }
}

impl<'a> Meter<'a> {
    pub fn new(services: &'a Services, asked: Asked<'a>) -> Self {
        let recorder = &services.databases.statistics().recorder;
        let is_on = recorder.settings.is_on || asked.wants_figures();
        let clock = Clock { is_on, started: None, busy: Duration::ZERO, elapsed: None };
        Self { recorder, asked, clock, seen: Seen::default() }
    }

    pub fn end(&mut self, has_succeeded: bool) {
        self.seen.run.ending = if has_succeeded { Ending::Succeeded } else { Ending::Failed };
    }

    /// Ends the call, and adds the figures to its last message if the client has asked.
    pub fn finish(&mut self, last: &mut Result<PartialResultSet>) {
        self.end(last.is_ok());
        let (Ok(last), true) = (last, self.asked.wants_figures()) else { return };
        let milliseconds = |time: Duration| format!("{:.2} msecs", time.as_secs_f64() * 1000.0);
        let figures = [
            ("rows_returned", self.seen.run.rows.to_string()),
            ("rows_scanned", self.seen.run.rows_scanned.to_string()),
            ("elapsed_time", milliseconds(self.clock.elapsed.unwrap_or_default())),
            ("cpu_time", milliseconds(self.clock.busy)),
        ];
        let fields = figures.into_iter().map(|(name, text)| (name.into(), text.into())).collect();
        last.stats.get_or_insert_default().query_stats = Some(prost_types::Struct { fields });
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        let Self { recorder, asked, clock, seen } = self;
        let (Some(database), Some(started)) = (seen.database, clock.started) else { return };
        let latency = clock.elapsed.unwrap_or_else(|| started.elapsed());
        let run = Run { latency, cpu: clock.busy, ..seen.run };
        let tag = clean_tag(asked.options().map_or("", |options| &options.request_tag));
        let fingerprint = match &*tag {
            "" => seen.fingerprint.unwrap_or_else(|| asked.fingerprint()),
            tag => xxh3_64(tag.as_bytes()),
        };
        let source = if let Asked::Read(_) = asked { Source::Read } else { Source::Query };
        let shape =
            || Shape { tag: tag.to_string(), is_partitioned: seen.is_partitioned, ..asked.shape() };
        recorder.statement((database, source, fingerprint), &run, shape);
        if recorder.should_log(&run) {
            let Shape { text, columns, .. } = asked.shape();
            tracing::warn!(
                database = toji_database::names::parent(asked.session()),
                // A literal may be as private as a parameter.
                text = (source == Source::Query).then(|| toji_sql::without_literals(&text)),
                columns = (source == Source::Read).then(|| columns.join(", ")),
                fingerprint = (fingerprint as i64).to_string(),
                request_tag = &*tag,
                seconds = run.latency.as_secs_f64(),
                cpu_seconds = run.cpu.as_secs_f64(),
                rows = run.rows,
                rows_scanned = run.rows_scanned,
                succeeded = run.ending == Ending::Succeeded,
                "slow query",
            );
        }
    }
}

impl<'a> Asked<'a> {
    fn request(self) -> &'a dyn InTransaction {
        match self {
            Self::Sql(request) => request,
            Self::Batch(request) => request,
            Self::Read(request) => request,
        }
    }

    fn options(self) -> Option<&'a RequestOptions> {
        self.request().options()
    }

    fn session(self) -> &'a str {
        self.request().parts().0
    }

    fn wants_figures(self) -> bool {
        let Self::Sql(request) = self else { return false };
        !matches!(request.query_mode(), QueryMode::Normal | QueryMode::Plan)
    }

    /// Of a batch, leaving out each that repeats the one before it.
    fn texts(request: &ExecuteBatchDmlRequest) -> impl Iterator<Item = &str> {
        request.statements.chunk_by(|a, b| a.sql == b.sql).map(|same| &*same[0].sql)
    }

    fn fingerprint(self) -> u64 {
        let add = |so_far, text: &str| xxh3_64_with_seed(text.as_bytes(), so_far);
        match self {
            Self::Sql(request) => xxh3_64(request.sql.as_bytes()),
            Self::Batch(request) => Self::texts(request).fold(0, add),
            Self::Read(ReadRequest { table, index, columns, .. }) => {
                let source = add(add(0, table), index);
                columns.iter().fold(source, |sum, column| sum.wrapping_add(add(source, column)))
            }
        }
    }

    fn shape(self) -> Shape {
        let of_text = |text: &str| Shape {
            text: text[..text.floor_char_boundary(TEXT_BYTES)].into(),
            is_truncated: text.len() > TEXT_BYTES,
            ..Shape::default()
        };
        match self {
            Self::Sql(request) => of_text(&request.sql),
            Self::Batch(request) => of_text(&Self::texts(request).collect::<Vec<_>>().join(";")),
            Self::Read(ReadRequest { table, index, columns, .. }) => {
                let (source, mut bytes) = (if index.is_empty() { table } else { index }, 0);
                let names = columns.iter().map(|column| format!("{source}.{column}"));
                let fits = |name: &String| {
                    bytes += name.len();
                    bytes <= TEXT_BYTES
                };
                let mut columns: Vec<_> = names.take_while(fits).collect();
                columns.sort();
                Shape { columns, ..Shape::default() }
            }
        }
    }
}
