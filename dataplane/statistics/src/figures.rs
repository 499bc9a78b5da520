//! What is kept of a period, and how two periods become one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use toji_cluster::Hotspot;
use toji_encoding::key::DatabaseId;
use toji_node::{Contended, Waits};

use crate::Frame;

/// The rows of one kind that a database keeps, and that all databases keep together.
const MOST_ROWS: usize = 100;
const MOST_ROWS_IN_ALL: usize = 400;
const MOST_HOT_SPLITS: usize = 10;

/// Sums, of which the heaviest are worth a row of their own.
pub trait Figures: Default {
    fn add(&mut self, other: &Self);
    fn weight(&self) -> f64;
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Period {
    pub databases: BTreeMap<DatabaseId, Usage>,
    /// Oldest first.
    pub frames: Vec<Frame>,
}

impl Period {
    pub fn add(&mut self, later: Self) {
        for (id, usage) in later.databases {
            self.databases.entry(id).or_default().add(usage);
        }
        let most = self.most_rows();
        self.databases.values_mut().for_each(|usage| usage.trim(most));
        for frame in later.frames {
            // A restart can cut a frame in two.
            match self.frames.last_mut().filter(|last| last.end == frame.end) {
                Some(last) => last.cells.extend(frame.cells),
                None => self.frames.push(frame),
            }
        }
    }

    pub fn most_rows(&self) -> usize {
        (MOST_ROWS_IN_ALL / self.databases.len().max(1)).clamp(2, MOST_ROWS)
    }
}

/// What one database did.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Usage {
    /// These three are by fingerprint.
    pub queries: Top<u64, Statements>,
    pub reads: Top<u64, Statements>,
    pub transactions: Top<u64, Transactions>,
    pub locks: Top<Contended, Waits>,
    /// By start and end.
    pub splits: Top<(Bytes, Bytes), HotSplit>,
    /// The stored bytes of each table and index, by its tag, when they were last weighed.
    pub sizes: Option<BTreeMap<u32, f64>>,
}

impl Usage {
    pub fn add(&mut self, later: Self) {
        self.queries.add(later.queries);
        self.reads.add(later.reads);
        self.transactions.add(later.transactions);
        self.locks.add(later.locks);
        self.splits.add(later.splits);
        self.sizes = later.sizes.or(self.sizes.take());
    }

    fn trim(&mut self, most: usize) {
        self.queries.trim(most);
        self.reads.trim(most);
        self.transactions.trim(most);
        self.locks.trim(most);
        self.splits.trim(most.min(MOST_HOT_SPLITS));
    }
}

/// The heaviest of something, and the sum of the rest.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Top<K: Ord, V> {
    pub(crate) rows: BTreeMap<K, V>,
    rest: V,
}

impl<K: Ord, V: Default> Default for Top<K, V> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), rest: V::default() }
    }
}

impl<K: Ord, V: Figures> Top<K, V> {
    pub fn heaviest_first(&self) -> Vec<(&K, &V)> {
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_by(|a, b| b.1.weight().total_cmp(&a.1.weight()));
        rows
    }

    pub fn total(&self) -> Option<V> {
        let mut total = V::default();
        self.rows.values().chain([&self.rest]).for_each(|row| total.add(row));
        (!self.rows.is_empty()).then_some(total)
    }

    /// Light rows make way for new ones, so that a heavy one is never shut out for coming late.
    pub(crate) fn row(&mut self, key: K, most: usize, new: impl FnOnce() -> V) -> &mut V {
        if self.rows.len() > 2 * most {
            self.trim(most);
        }
        self.rows.entry(key).or_insert_with(new)
    }

    fn add(&mut self, other: Self) {
        self.rest.add(&other.rest);
        for (key, row) in other.rows {
            self.rows.entry(key).and_modify(|own| own.add(&row)).or_insert(row);
        }
    }

    fn trim(&mut self, most: usize) {
        if self.rows.len() > most {
            let mut rows: Vec<_> = std::mem::take(&mut self.rows).into_iter().collect();
            rows.sort_by(|a, b| b.1.weight().total_cmp(&a.1.weight()));
            rows.drain(most..).for_each(|(_, row)| self.rest.add(&row));
            self.rows = rows.into_iter().collect();
        }
    }
}

/// Times, in buckets that double. The first is for all below [`Self::SCALE`], and the last has no end.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Distribution {
    pub buckets: [u64; 22],
    pub seconds: f64,
    pub squares: f64,
}

impl Distribution {
    pub const SCALE: Duration = Duration::from_micros(32);

    pub(crate) fn record(&mut self, time: Duration) {
        let scales = time.as_micros() as u64 / Self::SCALE.as_micros() as u64;
        let bucket = scales.checked_ilog2().map_or(0, |power| power as usize + 1);
        self.buckets[bucket.min(self.buckets.len() - 1)] += 1;
        self.seconds += time.as_secs_f64();
        self.squares += time.as_secs_f64().powi(2);
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    fn add(&mut self, other: &Self) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(own, count)| *own += count);
        self.seconds += other.seconds;
        self.squares += other.squares;
    }
}

/// What the statements or reads of one row have in common, or with a tag, what the first was like.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Shape {
    pub tag: String,
    pub is_partitioned: bool,
    /// Of a statement.
    pub text: Arc<str>,
    pub is_truncated: bool,
    /// Of a read.
    pub columns: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Statements {
    pub shape: Shape,
    /// Of those that succeeded.
    pub latency: Distribution,
    pub cpu_seconds: f64,
    pub rows: u64,
    pub bytes: u64,
    pub rows_scanned: u64,
    pub rows_written: u64,
    pub in_read_write: u64,
    /// The cancelled are among the failed.
    pub failed: u64,
    pub failed_seconds: f64,
    pub cancelled: u64,
}

impl Figures for Statements {
    fn add(&mut self, other: &Self) {
        self.latency.add(&other.latency);
        self.cpu_seconds += other.cpu_seconds;
        self.rows += other.rows;
        self.bytes += other.bytes;
        self.rows_scanned += other.rows_scanned;
        self.rows_written += other.rows_written;
        self.in_read_write += other.in_read_write;
        self.failed += other.failed;
        self.failed_seconds += other.failed_seconds;
        self.cancelled += other.cancelled;
    }

    fn weight(&self) -> f64 {
        self.cpu_seconds
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct TransactionShape {
    pub tag: String,
    pub read_columns: Vec<String>,
    pub written_columns: Vec<String>,
    pub delete_tables: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Transactions {
    pub shape: TransactionShape,
    /// Of every attempt.
    pub latency: Distribution,
    pub retries: u64,
    pub aborts: u64,
    /// These are of the attempts that were asked to commit.
    pub commits: u64,
    pub refused: u64,
    pub participants: u64,
    pub commit_seconds: f64,
    pub bytes: u64,
}

impl Figures for Transactions {
    fn add(&mut self, other: &Self) {
        self.latency.add(&other.latency);
        self.retries += other.retries;
        self.aborts += other.aborts;
        self.commits += other.commits;
        self.refused += other.refused;
        self.participants += other.participants;
        self.commit_seconds += other.commit_seconds;
        self.bytes += other.bytes;
    }

    fn weight(&self) -> f64 {
        self.latency.seconds
    }
}

impl Figures for Waits {
    fn add(&mut self, other: &Self) {
        Waits::add(self, other.count, other.seconds, other.requests.iter().copied());
    }

    fn weight(&self) -> f64 {
        self.seconds
    }
}

/// A split at its busiest.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct HotSplit {
    /// The share of its node's CPU that it took.
    pub share: f64,
    pub hotspot: Option<Hotspot>,
}

impl Figures for HotSplit {
    fn add(&mut self, other: &Self) {
        self.share = self.share.max(other.share);
        self.hotspot = other.hotspot.clone().or(self.hotspot.take());
    }

    fn weight(&self) -> f64 {
        self.share
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_light_rows_neither_grows_the_list_nor_hides_a_late_heavy_one() {
        let mut top = Top::<u64, Waits>::default();
        for key in 0..10_000 {
            top.row(key, 10, Waits::default).add(1, if key == 9000 { 50.0 } else { 1.0 }, []);
        }
        assert!(top.rows.len() <= 21);
        assert_eq!(*top.heaviest_first()[0].0, 9000);
        let total = top.total().unwrap();
        assert_eq!((total.count, total.seconds), (10_000, 10_049.0));
    }

    #[test]
    fn a_time_falls_in_the_bucket_that_begins_at_it() {
        let mut times = Distribution::default();
        for micros in [0, 31, 32, 63, 64, u64::MAX] {
            times.record(Duration::from_micros(micros));
        }
        assert_eq!((&times.buckets[..4], times.buckets[21]), (&[2, 2, 1, 0][..], 1));
    }
}
