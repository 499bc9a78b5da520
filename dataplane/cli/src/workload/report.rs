//! What a run prints, for people or as JSON.

use std::{
    collections::BTreeMap,
    fmt,
    io::{Write, stdout},
    sync::atomic::Ordering,
    time::Duration,
};

use anyhow::Result;
use hdrhistogram::Histogram;
use serde::Serialize;

/// Microseconds, for each kind of operation.
#[derive(Default)]
pub struct Latencies(BTreeMap<&'static str, Histogram<u64>>);

impl Latencies {
    fn of(&mut self, operation: &'static str) -> &mut Histogram<u64> {
        self.0.entry(operation).or_insert_with(|| Histogram::new(2).expect("a valid precision"))
    }

    pub fn record(&mut self, operation: &'static str, latency: Duration) -> Result<()> {
        Ok(self.of(operation).record(latency.as_micros().try_into()?)?)
    }

    pub fn merge(&mut self, other: Self) -> Result<()> {
        other.0.into_iter().try_for_each(|(operation, other)| Ok(self.of(operation).add(other)?))
    }
}

fn print(value: &(impl Serialize + fmt::Display), json: bool) -> Result<()> {
    let text = if json { serde_json::to_string(value)? } else { value.to_string() };
    Ok(writeln!(stdout(), "{text}")?)
}

#[derive(Default, Serialize)]
pub struct Progress {
    seconds: f64,
    operations: u64,
    /// Attempts that were made again.
    aborts: u64,
    /// Since the line before.
    per_second: f64,
}

impl Progress {
    pub fn advance(&mut self, elapsed: Duration, operations: u64) {
        let seconds = elapsed.as_secs_f64();
        let per_second = (operations - self.operations) as f64 / (seconds - self.seconds);
        let aborts = crate::client::ABORTS.load(Ordering::Relaxed);
        *self = Self { seconds, operations, aborts, per_second };
    }

    pub fn print(&self, json: bool) -> Result<()> {
        print(self, json)
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { seconds, operations, aborts, per_second } = self;
        write!(
            f,
            "{seconds:4.0} s {operations:10} operations {per_second:8.0} a second {aborts:6} aborts"
        )
    }
}

#[derive(Serialize)]
pub struct Report {
    seconds: f64,
    results: BTreeMap<&'static str, Summary>,
    /// What was found true of the database afterwards.
    checked: String,
}

#[derive(Serialize)]
struct Summary {
    count: u64,
    per_second: f64,
    p50_ms: f64,
    p95_ms: f64,
    p99_ms: f64,
    max_ms: f64,
    histogram: Vec<Bucket>,
}

#[derive(Serialize)]
struct Bucket {
    up_to_ms: f64,
    count: u64,
}

impl Report {
    pub fn new(elapsed: Duration, latencies: &Latencies) -> Self {
        let seconds = elapsed.as_secs_f64();
        let ms = |micros: u64| micros as f64 / 1000.0;
        let summarize = |histogram: &Histogram<u64>| Summary {
            count: histogram.len(),
            per_second: histogram.len() as f64 / seconds,
            p50_ms: ms(histogram.value_at_quantile(0.5)),
            p95_ms: ms(histogram.value_at_quantile(0.95)),
            p99_ms: ms(histogram.value_at_quantile(0.99)),
            max_ms: ms(histogram.max()),
            histogram: histogram
                .iter_log(125, 2.0)
                .map(|step| Bucket {
                    up_to_ms: ms(step.value_iterated_to() + 1),
                    count: step.count_since_last_iteration(),
                })
                .skip_while(|bucket| bucket.count == 0)
                .collect(),
        };
        let results = latencies.0.iter().map(|(&name, each)| (name, summarize(each))).collect();
        Self { seconds, results, checked: String::new() }
    }

    pub fn print(self, checked: String, json: bool) -> Result<()> {
        print(&Self { checked, ..self }, json)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const BAR: u64 = 40;
        for (name, summary) in &self.results {
            let Summary { count, per_second, p50_ms, p95_ms, p99_ms, max_ms, histogram } = summary;
            writeln!(f, "\n{name}: {count} in {:.1} s, {per_second:.0} a second", self.seconds)?;
            writeln!(
                f,
                "  ms: p50 {p50_ms:.2}, p95 {p95_ms:.2}, p99 {p99_ms:.2}, max {max_ms:.2}"
            )?;
            let tallest = histogram.iter().map(|bucket| bucket.count).max().unwrap_or(1);
            for Bucket { up_to_ms, count } in histogram {
                let bar = "█".repeat((count * BAR).div_ceil(tallest) as usize);
                writeln!(f, "  < {up_to_ms:8} ms {count:9} {bar}")?;
            }
        }
        write!(f, "\nChecked: {}.", self.checked)
    }
}
