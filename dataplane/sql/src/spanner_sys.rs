//! The names and columns of SPANNER_SYS. Its rows come from the [`crate::Host`].

use toji_schema::{Field, Type};

use crate::syntax::plain_type;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    /// Toji's own list of the splits as they are now.
    Splits,
    Queries,
    Reads,
    Transactions,
    Locks,
    HotSplits,
    TableSizes,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SysTable {
    pub subject: Subject,
    /// Whether an interval has one row for everything.
    pub is_total: bool,
    /// The length of an interval.
    pub minutes: u64,
}

impl SysTable {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        use Subject::*;
        let tops = [Queries, Reads, Transactions, Locks, HotSplits].map(|own| (own, false));
        let totals = [Queries, Reads, Transactions, Locks].map(|own| (own, true));
        let periodic = tops.into_iter().chain(totals).flat_map(|(subject, is_total)| {
            [1, 10, 60].map(|minutes| Self { subject, is_total, minutes })
        });
        let others =
            [Splits, TableSizes].map(|subject| Self { subject, is_total: false, minutes: 60 });
        periodic.chain(others)
    }

    pub fn name(self) -> String {
        let stem = match self.subject {
            Subject::Splits => return "SPANNER_SYS.SPLITS".into(),
            Subject::TableSizes => return "SPANNER_SYS.TABLE_SIZES_STATS_1HOUR".into(),
            Subject::Queries => "QUERY",
            Subject::Reads => "READ",
            Subject::Transactions => "TXN",
            Subject::Locks => "LOCK",
            Subject::HotSplits => "SPLIT",
        };
        let interval = match self.minutes {
            1 => "MINUTE",
            10 => "10MINUTE",
            _ => "HOUR",
        };
        format!(
            "SPANNER_SYS.{stem}_STATS_{}_{interval}",
            if self.is_total { "TOTAL" } else { "TOP" }
        )
    }

    pub fn columns(self) -> Vec<Field> {
        let (naming, figures) = match self.subject {
            Subject::Splits => {
                return fields(
                    "START_KEY END_KEY NODE:INT64 BYTES:INT64 LOAD:FLOAT64 IS_PINNED:BOOL HOTSPOT",
                );
            }
            Subject::Queries => (
                "REQUEST_TAG QUERY_TYPE TEXT TEXT_TRUNCATED:BOOL TEXT_FINGERPRINT:INT64",
                "EXECUTION_COUNT:INT64 AVG_LATENCY_SECONDS:FLOAT64 AVG_ROWS:FLOAT64 \
                 AVG_BYTES:FLOAT64 AVG_ROWS_SCANNED:FLOAT64 AVG_CPU_SECONDS:FLOAT64 \
                 ALL_FAILED_EXECUTION_COUNT:INT64 ALL_FAILED_AVG_LATENCY_SECONDS:FLOAT64 \
                 CANCELLED_OR_DISCONNECTED_EXECUTION_COUNT:INT64 AVG_ROWS_WRITTEN:FLOAT64 \
                 RUN_IN_RW_TRANSACTION_EXECUTION_COUNT:INT64 LATENCY_DISTRIBUTION:DISTRIBUTIONS",
            ),
            Subject::Reads => (
                "REQUEST_TAG READ_TYPE READ_COLUMNS:STRINGS FPRINT:INT64",
                "EXECUTION_COUNT:INT64 AVG_ROWS:FLOAT64 AVG_BYTES:FLOAT64 AVG_CPU_SECONDS:FLOAT64 \
                 RUN_IN_RW_TRANSACTION_EXECUTION_COUNT:INT64 AVG_LATENCY_SECONDS:FLOAT64",
            ),
            Subject::Transactions => (
                "TRANSACTION_TAG FPRINT:INT64 READ_COLUMNS:STRINGS \
                 WRITE_CONSTRUCTIVE_COLUMNS:STRINGS WRITE_DELETE_TABLES:STRINGS",
                "ATTEMPT_COUNT:INT64 COMMIT_ATTEMPT_COUNT:INT64 COMMIT_ABORT_COUNT:INT64 \
                 COMMIT_RETRY_COUNT:INT64 COMMIT_FAILED_PRECONDITION_COUNT:INT64 \
                 AVG_PARTICIPANTS:FLOAT64 AVG_TOTAL_LATENCY_SECONDS:FLOAT64 \
                 AVG_COMMIT_LATENCY_SECONDS:FLOAT64 AVG_BYTES:FLOAT64 \
                 TOTAL_LATENCY_DISTRIBUTION:DISTRIBUTIONS",
            ),
            Subject::Locks if self.is_total => ("", "TOTAL_LOCK_WAIT_SECONDS:FLOAT64"),
            Subject::Locks => (
                "ROW_RANGE_START_KEY:BYTES",
                "LOCK_WAIT_SECONDS:FLOAT64 SAMPLE_LOCK_REQUESTS:LOCK_REQUESTS",
            ),
            Subject::HotSplits => (
                "SPLIT_START SPLIT_LIMIT",
                "CPU_USAGE_SCORE:INT64 AFFECTED_TABLES:STRINGS UNSPLITTABLE_REASONS:STRINGS",
            ),
            Subject::TableSizes => ("TABLE_NAME", "USED_BYTES:FLOAT64"),
        };
        fields(&format!(
            "INTERVAL_END:TIMESTAMP {} {figures}",
            if self.is_total { "" } else { naming }
        ))
    }
}

pub(crate) fn distribution() -> Type {
    structure(
        "COUNT:INT64 MEAN:FLOAT64 SUM_OF_SQUARED_DEVIATION:FLOAT64 NUM_FINITE_BUCKETS:INT64 \
         GROWTH_FACTOR:FLOAT64 SCALE:FLOAT64 BUCKET_COUNTS:INTS",
    )
}

fn structure(names: &str) -> Type {
    Type::Struct(fields(names).into())
}

/// Names, with `:TYPE` after those that are not strings.
pub(crate) fn fields(names: &str) -> Vec<Field> {
    let field = |column: &str| {
        let (name, ty) = column.split_once(':').unwrap_or((column, "STRING"));
        let ty = match ty {
            "STRINGS" => Type::array(Type::String),
            "INTS" => Type::array(Type::Int64),
            "DISTRIBUTIONS" => Type::array(distribution()),
            "LOCK_REQUESTS" => Type::array(structure("COLUMN LOCK_MODE TRANSACTION_TAG")),
            plain => plain_type(plain).expect("it names a type"),
        };
        Field::new(name, ty)
    };
    names.split_whitespace().map(field).collect()
}
