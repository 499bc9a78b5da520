//! A bounded sample of the keys that a pod works on, from which the head sees where the load is.

use std::sync::atomic::{AtomicI64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use toji_encoding::{Span, Timestamp};
use toji_env::Env;

use crate::{ActivityLog, Change, Placed, Row, Work};

const MAX_KEYS: usize = 512;

/// Work is counted in units of one point read.
const WRITE_UNITS: u64 = 4;
const SCANNED_ROWS_PER_UNIT: u64 = 16;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sample {
    pub keys: Vec<Bytes>,
    /// Each key stands for two to this power of units.
    pub shift: u32,
}

pub struct Sampler {
    env: Env,
    units_to_skip: AtomicI64,
    sample: Mutex<Sample>,
    /// It is told of each key that is sampled.
    pub activity: ActivityLog,
}

impl Sampler {
    pub fn new(env: Env) -> Self {
        let activity = ActivityLog::new(env.clone());
        Self { env, units_to_skip: AtomicI64::new(0), sample: Mutex::default(), activity }
    }

    /// A read that looked at so many keys, and found these rows.
    #[inline]
    pub fn read(&self, span: &Span, keys: usize, rows: &[Row]) {
        let units = 1 + keys as u64 / SCANNED_ROWS_PER_UNIT;
        if self.is_due(units) {
            self.keep_read(span.start(), units, rows);
        }
    }

    fn keep_read(&self, start: &Bytes, units: u64, rows: &[Row]) {
        const MAX_ROWS_SHOWN: usize = 16;
        let factor = self.keep(start) / units as f32;
        let bytes = rows.iter().map(|row| row.key.len() + row.value.len()).sum::<usize>() as f32;
        let rows_read = rows.len().max(1) as f32;
        let work = Work { rows_read, rows_written: 0.0, bytes, units: units as f32 };
        // A scan is shown where its rows are, and not where it began.
        let shown = (units as usize).min(MAX_ROWS_SHOWN);
        for _ in 0..shown {
            let row = (self.env.random() as usize).checked_rem(rows.len()).map(|at| &rows[at].key);
            self.activity.touch(row.unwrap_or(start), work.times(factor / shown as f32));
        }
    }

    /// A write that will commit soon after `floor`.
    #[inline]
    pub fn write(&self, Placed { write, span }: &Placed, floor: Timestamp) {
        if self.is_due(WRITE_UNITS) {
            // The span of a descending slot starts at the end of time, where no row will ever be.
            let slotted = (!write.slots.in_key.is_empty()).then(|| write.key_at(floor));
            let key = slotted.as_ref().filter(|key| span.contains(key)).unwrap_or(span.start());
            let bytes = match &write.change {
                Change::Put(cells) | Change::Merge(cells) => key.len() + cells.len(),
                _ => key.len(),
            } as f32;
            let rows_written = f32::from(write.change != Change::Check);
            let units = WRITE_UNITS as f32;
            let work = Work { rows_read: 1.0 - rows_written, rows_written, bytes, units };
            self.activity.touch(key, work.times(self.keep(key) / units));
        }
    }

    #[inline]
    fn is_due(&self, units: u64) -> bool {
        self.units_to_skip.fetch_sub(units as i64, Ordering::Relaxed) < units as i64
    }

    /// Returns how many units the key stands for.
    fn keep(&self, key: &Bytes) -> f32 {
        let mut units = 0.0;
        // A copy, so that the sample keeps no block or request in memory.
        let (key, mut sample) = (Bytes::copy_from_slice(key), self.sample.lock());
        while self.units_to_skip.load(Ordering::Relaxed) < 0 {
            if sample.keys.len() == MAX_KEYS {
                sample.keys.retain(|_| self.env.random().is_multiple_of(2));
                sample.shift += 1;
            }
            sample.keys.push(key.clone());
            units += (1_u64 << sample.shift) as f32;
            // A fixed stride could fall in step with a transaction's keys.
            let stride = 1 + self.env.random() % ((2 << sample.shift) - 1);
            self.units_to_skip.fetch_add(stride as i64, Ordering::Relaxed);
        }
        units
    }

    /// The sample since the last one.
    pub fn take(&self) -> Sample {
        let mut sample = self.sample.lock();
        let shift = sample.shift.saturating_sub(2);
        std::mem::replace(&mut sample, Sample { keys: Vec::new(), shift })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_is_bounded_and_keeps_the_proportions() {
        let sampler = Sampler::new(Env::simulated(1, Default::default()));
        let write = crate::Write::new("write", Change::Delete);
        let placed = Placed { span: write.span(Timestamp(0)), write };
        for _ in 0..100_000 {
            sampler.read(&Span::Key("read".into()), 1, &[]);
            sampler.write(&placed, Timestamp(0));
        }
        let touches = sampler.activity.take().touches;
        let read: f32 = touches.iter().map(|(_, work)| work.rows_read).sum();
        let written: f32 = touches.iter().map(|(_, work)| work.rows_written).sum();
        assert!((70e3..130e3).contains(&read) && (70e3..130e3).contains(&written));
        let Sample { keys, shift } = sampler.take();
        let units = |wanted: &str| keys.iter().filter(|&key| key == wanted).count() << shift;
        assert!(keys.len() <= MAX_KEYS);
        assert!((70_000..130_000).contains(&units("read")), "{}", units("read"));
        assert!((330_000..470_000).contains(&units("write")), "{}", units("write"));
    }
}
