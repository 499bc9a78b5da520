//! One pod's statements and transactions, since the head last took them.

use std::time::Duration;

use parking_lot::Mutex;
use toji_encoding::key::DatabaseId;
use toji_env::Instant;

use crate::figures::Period;
use crate::{Settings, Shape, Statements, TransactionShape, Transactions};

/// In an outage every statement is slow.
const SLOW_LINES_PER_SECOND: u32 = 10;

pub struct Recorder {
    pub settings: Settings,
    period: Mutex<(Period, Totals)>,
    slow_lines: Mutex<Option<(Instant, u32)>>,
}

/// Since the pod started.
#[derive(Debug, Clone, Copy, Default)]
pub struct Totals {
    pub one_phase_commits: u64,
    pub two_phase_commits: u64,
    pub aborts: u64,
    pub slow_statements: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Query,
    Read,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Ending {
    Succeeded,
    Failed,
    Aborted,
    /// By the client: a call that it left, or a transaction that it rolled back.
    #[default]
    Cancelled,
}

/// One execution of a statement or a read.
#[derive(Debug, Clone, Copy, Default)]
pub struct Run {
    pub ending: Ending,
    pub latency: Duration,
    pub cpu: Duration,
    pub rows: u64,
    pub bytes: u64,
    pub rows_scanned: u64,
    pub rows_written: u64,
    pub in_read_write: bool,
}

/// One attempt at a read-write transaction.
#[derive(Debug, Clone, Copy, Default)]
pub struct Attempt {
    pub ending: Ending,
    pub is_retry: bool,
    pub latency: Duration,
    /// If it was asked to commit.
    pub commit_latency: Option<Duration>,
    pub participants: usize,
    pub bytes: usize,
}

impl Recorder {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings, period: Mutex::default(), slow_lines: Mutex::default() }
    }

    /// `shape` is asked only for a fingerprint that is new.
    pub fn statement(
        &self,
        (database, source, fingerprint): (DatabaseId, Source, u64),
        run: &Run,
        shape: impl FnOnce() -> Shape,
    ) {
        let (period, totals) = &mut *self.period.lock();
        totals.slow_statements += u64::from(run.latency >= self.settings.slow_after);
        let most = period.most_rows();
        let usage = period.databases.entry(database).or_default();
        let top = if source == Source::Query { &mut usage.queries } else { &mut usage.reads };
        let row =
            top.row(fingerprint, most, || Statements { shape: shape(), ..Default::default() });
        row.cpu_seconds += run.cpu.as_secs_f64();
        row.in_read_write += u64::from(run.in_read_write);
        if run.ending != Ending::Succeeded {
            row.failed += 1;
            row.failed_seconds += run.latency.as_secs_f64();
            row.cancelled += u64::from(run.ending == Ending::Cancelled);
            return;
        }
        row.latency.record(run.latency);
        row.rows += run.rows;
        row.bytes += run.bytes;
        row.rows_scanned += run.rows_scanned;
        row.rows_written += run.rows_written;
    }

    pub fn transaction(
        &self,
        (database, fingerprint): (DatabaseId, u64),
        attempt: &Attempt,
        shape: impl FnOnce() -> TransactionShape,
    ) {
        let (period, totals) = &mut *self.period.lock();
        let most = period.most_rows();
        let top = &mut period.databases.entry(database).or_default().transactions;
        let row =
            top.row(fingerprint, most, || Transactions { shape: shape(), ..Default::default() });
        row.latency.record(attempt.latency);
        row.retries += u64::from(attempt.is_retry);
        if let Some(latency) = attempt.commit_latency {
            row.commits += 1;
            row.commit_seconds += latency.as_secs_f64();
            row.participants += attempt.participants.max(1) as u64;
            row.bytes += attempt.bytes as u64;
        }
        match attempt.ending {
            Ending::Succeeded if attempt.participants > 1 => totals.two_phase_commits += 1,
            Ending::Succeeded => totals.one_phase_commits += 1,
            Ending::Aborted => (row.aborts, totals.aborts) = (row.aborts + 1, totals.aborts + 1),
            Ending::Failed => row.refused += 1,
            Ending::Cancelled => {}
        }
    }

    /// Whether a statement is slow, and the log has room for it.
    pub fn should_log(&self, run: &Run) -> bool {
        if run.latency < self.settings.slow_after {
            return false;
        }
        let mut lines = self.slow_lines.lock();
        lines.take_if(|(since, _)| since.elapsed() >= Duration::from_secs(1));
        let (_, count) = lines.get_or_insert_with(|| (Instant::now(), 0));
        *count += 1;
        *count <= SLOW_LINES_PER_SECOND
    }

    pub fn totals(&self) -> Totals {
        self.period.lock().1
    }

    pub(crate) fn take(&self) -> Period {
        std::mem::take(&mut self.period.lock().0)
    }
}
