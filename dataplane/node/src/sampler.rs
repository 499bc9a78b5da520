//! A bounded sample of the keys that a pod works on, from which the head sees where the load is.

use std::sync::atomic::{AtomicI64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use toji_env::Env;

const MAX_KEYS: usize = 512;

/// Work is counted in units of one point read.
pub const WRITE_UNITS: u64 = 4;
pub const SCANNED_ROWS_PER_UNIT: u64 = 16;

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
}

impl Sampler {
    pub fn new(env: Env) -> Self {
        Self { env, units_to_skip: AtomicI64::new(0), sample: Mutex::default() }
    }

    #[inline]
    pub fn record(&self, key: &Bytes, units: u64) {
        if self.units_to_skip.fetch_sub(units as i64, Ordering::Relaxed) < units as i64 {
            self.keep(key);
        }
    }

    fn keep(&self, key: &Bytes) {
        // A copy, so that the sample keeps no block or request in memory.
        let (key, mut sample) = (Bytes::copy_from_slice(key), self.sample.lock());
        while self.units_to_skip.load(Ordering::Relaxed) < 0 {
            if sample.keys.len() == MAX_KEYS {
                sample.keys.retain(|_| self.env.random().is_multiple_of(2));
                sample.shift += 1;
            }
            sample.keys.push(key.clone());
            // A fixed stride could fall in step with a transaction's keys.
            let stride = 1 + self.env.random() % ((2 << sample.shift) - 1);
            self.units_to_skip.fetch_add(stride as i64, Ordering::Relaxed);
        }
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
        for _ in 0..100_000 {
            sampler.record(&"read".into(), 1);
            sampler.record(&"write".into(), WRITE_UNITS);
        }
        let Sample { keys, shift } = sampler.take();
        let units = |wanted: &str| keys.iter().filter(|&key| key == wanted).count() << shift;
        assert!(keys.len() <= MAX_KEYS);
        assert!((70_000..130_000).contains(&units("read")), "{}", units("read"));
        assert!((330_000..470_000).contains(&units("write")), "{}", units("write"));
    }
}
