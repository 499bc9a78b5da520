//! The rows of SPANNER_SYS: the instance's statistics, in terms of a database's tables.

use toji_encoding::key::{self, DatabaseId};
use toji_encoding::{KeyRange, Timestamp};
use toji_schema::{Code, Error, Field, Moment, Result, Value};
use toji_sql::{Subject, SysTable};
use toji_statistics::{
    Contended, Distribution, Figures, HotSplit, Hotspot, Interval, LockMode, LockRequest,
    Statements, Top, Transactions, Usage, Waits,
};

use crate::tracking::lock_tag;
use crate::{Database, Databases};

impl Databases {
    /// An interval has rows once it has ended, and only if something happened in it.
    pub(crate) async fn system_rows(
        &self,
        database: &Database,
        table: SysTable,
    ) -> Result<Vec<Vec<Value>>> {
        let interval = match (table.subject, table.minutes) {
            (Subject::Splits, _) => return self.splits(database).await,
            (_, 1) => Interval::Minute,
            (_, 10) => Interval::TenMinutes,
            _ => Interval::Hour,
        };
        let now = self.now().await?;
        let periods = self.statistics().usage(database.id, interval, now.minus(interval.kept()));
        let periods = periods.await.map_err(|cause| {
            Error::new(Code::Unavailable, format!("The statistics cannot be read: {cause}"))
        })?;
        let ended = periods.iter().rev().filter(|(end, _)| *end <= now);
        Ok(ended.flat_map(|(end, usage)| database.statistics_rows(table, *end, usage)).collect())
    }
}

impl Database {
    /// One interval's rows, the heaviest first.
    pub fn statistics_rows(
        &self,
        table: SysTable,
        end: Timestamp,
        usage: &Usage,
    ) -> Vec<Vec<Value>> {
        let rows = Rows { columns: table.columns(), is_total: table.is_total, end };
        match table.subject {
            Subject::Splits => Vec::new(),
            Subject::Queries => rows.of(&usage.queries, statement_cell),
            Subject::Reads => rows.of(&usage.reads, statement_cell),
            Subject::Transactions => rows.of(&usage.transactions, transaction_cell),
            Subject::Locks => rows.of(&usage.locks, |at, waits, column| match (column, at) {
                ("ROW_RANGE_START_KEY", Some(at)) => self.contended_key(at).into_bytes().into(),
                ("SAMPLE_LOCK_REQUESTS", Some(at)) => self.lock_requests(at, waits, usage),
                _ => waits.seconds.into(),
            }),
            Subject::HotSplits => rows.of(&usage.splits, |bounds, split, column| {
                let (start, end) = bounds.expect("splits have no totals").clone();
                self.split_cell(&KeyRange { start, end }, split, column)
            }),
            Subject::TableSizes => {
                let Some(sizes) = &usage.sizes else { return Vec::new() };
                let row = |source: crate::Source<'_>| {
                    let bytes = sizes.get(&source.layout.tag()).unwrap_or(&0.0).round();
                    vec![Moment::from(end).into(), source.name.into(), bytes.into()]
                };
                self.sources().map(row).collect()
            }
        }
    }

    fn contended_key(&self, Contended { key, is_range }: &Contended) -> String {
        match self.describe_key(key) {
            Some(key) if *is_range => format!("{}+)", key.strip_suffix(')').unwrap_or(&key)),
            Some(key) => key,
            None => "(other)".into(),
        }
    }

    fn lock_requests(&self, at: &Contended, waits: &Waits, usage: &Usage) -> Value {
        let source = key::last_tag(&at.key[DatabaseId::LENGTH..]).and_then(|tag| self.source(tag));
        let transactions = usage.transactions.heaviest_first();
        let samples = |&LockRequest { mode, cells, tag }| {
            let mode = match mode {
                LockMode::Read => "ReaderShared",
                LockMode::Write => "Exclusive",
                LockMode::Slot => "WriterSharedTimestamp",
            };
            let tagged = transactions.iter().find(|(own, _)| lock_tag(**own) == tag);
            let tag = tagged.map_or("", |(_, row)| &row.shape.tag);
            let column = source.and_then(|source| source.columns(cells).next());
            Value::Struct([column.into(), mode.into(), tag.into()].into())
        };
        Value::array(waits.requests.iter().map(samples))
    }

    fn split_cell(&self, range: &KeyRange, split: &HotSplit, column: &str) -> Value {
        match column {
            "SPLIT_START" => self.describe_key(&range.start).unwrap_or("<begin>".into()).into(),
            "SPLIT_LIMIT" => self.describe_key(&range.end).unwrap_or("<end>".into()).into(),
            "CPU_USAGE_SCORE" => ((split.share.min(1.0) * 100.0).round() as i64).into(),
            "AFFECTED_TABLES" => {
                let affected =
                    self.sources().filter(|own| self.keys_under(own.root()).overlaps(range));
                Value::array(affected.map(|source| source.name))
            }
            _ => Value::array(split.hotspot.as_ref().map(|hotspot| match hotspot {
                Hotspot::Row(_) => "HOT_ROW",
                Hotspot::RisingKey | Hotspot::FallingKey => "MOVING_HOT_SPOT",
            })),
        }
    }
}

struct Rows {
    columns: Vec<Field>,
    is_total: bool,
    end: Timestamp,
}

impl Rows {
    /// `cell` gives a column's value. A total has no key.
    fn of<K: Ord, V: Figures>(
        &self,
        top: &Top<K, V>,
        cell: impl Fn(Option<&K>, &V, &str) -> Value,
    ) -> Vec<Vec<Value>> {
        let row = |key: Option<&K>, figures: &V| {
            let rest = self.columns[1..].iter().map(|column| cell(key, figures, &column.name));
            [Moment::from(self.end).into()].into_iter().chain(rest).collect()
        };
        match self.is_total {
            true => top.total().iter().map(|total| row(None, total)).collect(),
            false => top.heaviest_first().iter().map(|(key, own)| row(Some(key), own)).collect(),
        }
    }
}

fn count(count: u64) -> Value {
    (count as i64).into()
}

fn mean(sum: f64, count: u64) -> Value {
    (count > 0).then(|| sum / count as f64).into()
}

fn strings(all: &[String]) -> Value {
    Value::array(all.iter().map(String::as_str))
}

fn statement_cell(fingerprint: Option<&u64>, row: &Statements, column: &str) -> Value {
    let (shape, runs) = (&row.shape, row.latency.count());
    match column {
        "REQUEST_TAG" => shape.tag.as_str().into(),
        "QUERY_TYPE" => if shape.is_partitioned { "PARTITIONED_QUERY" } else { "QUERY" }.into(),
        "READ_TYPE" => if shape.is_partitioned { "PARTITIONED_READ" } else { "READ" }.into(),
        "TEXT" => Value::String(shape.text.clone()),
        "TEXT_TRUNCATED" => shape.is_truncated.into(),
        "READ_COLUMNS" => strings(&shape.columns),
        "TEXT_FINGERPRINT" | "FPRINT" => fingerprint.map(|&own| own as i64).into(),
        "EXECUTION_COUNT" => count(runs),
        "AVG_LATENCY_SECONDS" => mean(row.latency.seconds, runs),
        "AVG_ROWS" => mean(row.rows as f64, runs),
        "AVG_BYTES" => mean(row.bytes as f64, runs),
        "AVG_ROWS_SCANNED" => mean(row.rows_scanned as f64, runs),
        "AVG_ROWS_WRITTEN" => mean(row.rows_written as f64, runs),
        "AVG_CPU_SECONDS" => mean(row.cpu_seconds, runs + row.failed),
        "ALL_FAILED_EXECUTION_COUNT" => count(row.failed),
        "ALL_FAILED_AVG_LATENCY_SECONDS" => mean(row.failed_seconds, row.failed),
        "CANCELLED_OR_DISCONNECTED_EXECUTION_COUNT" => count(row.cancelled),
        "RUN_IN_RW_TRANSACTION_EXECUTION_COUNT" => count(row.in_read_write),
        "LATENCY_DISTRIBUTION" => distribution(&row.latency),
        _ => unreachable!("statements have no column {column}"),
    }
}

fn transaction_cell(fingerprint: Option<&u64>, row: &Transactions, column: &str) -> Value {
    match column {
        "TRANSACTION_TAG" => row.shape.tag.as_str().into(),
        "FPRINT" => fingerprint.map(|&own| own as i64).into(),
        "READ_COLUMNS" => strings(&row.shape.read_columns),
        "WRITE_CONSTRUCTIVE_COLUMNS" => strings(&row.shape.written_columns),
        "WRITE_DELETE_TABLES" => strings(&row.shape.delete_tables),
        "ATTEMPT_COUNT" => count(row.latency.count()),
        "COMMIT_ATTEMPT_COUNT" => count(row.commits),
        "COMMIT_ABORT_COUNT" => count(row.aborts),
        "COMMIT_RETRY_COUNT" => count(row.retries),
        "COMMIT_FAILED_PRECONDITION_COUNT" => count(row.refused),
        "AVG_PARTICIPANTS" => mean(row.participants as f64, row.commits),
        "AVG_TOTAL_LATENCY_SECONDS" => mean(row.latency.seconds, row.latency.count()),
        "AVG_COMMIT_LATENCY_SECONDS" => mean(row.commit_seconds, row.commits),
        "AVG_BYTES" => mean(row.bytes as f64, row.commits),
        "TOTAL_LATENCY_DISTRIBUTION" => distribution(&row.latency),
        _ => unreachable!("transactions have no column {column}"),
    }
}

fn distribution(times: &Distribution) -> Value {
    let deviation = times.squares - times.seconds.powi(2) / times.count().max(1) as f64;
    let fields = [
        count(times.count()),
        mean(times.seconds, times.count()),
        deviation.max(0.0).into(),
        count(times.buckets.len() as u64 - 2),
        2.0_f64.into(),
        Distribution::SCALE.as_secs_f64().into(),
        Value::array(times.buckets.map(count)),
    ];
    Value::array([Value::Struct(fields.into())])
}
