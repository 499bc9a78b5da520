//! What a pod has done to which keys, for people to look at. Nothing depends on it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use toji_encoding::key::DatabaseId;
use toji_encoding::{CellSet, Span};
use toji_env::Env;

use crate::locks::Mode;

const MAX_TOUCHES: usize = 4096;
const MAX_CONTENDED_KEYS: usize = 1024;
/// Longer keys are cut short.
const KEY_BYTES: usize = 160;

/// What was done at a key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub rows_read: f32,
    pub rows_written: f32,
    pub bytes: f32,
    /// In point reads.
    pub units: f32,
}

impl Work {
    pub fn times(self, factor: f32) -> Self {
        Self {
            rows_read: self.rows_read * factor,
            rows_written: self.rows_written * factor,
            bytes: self.bytes * factor,
            units: self.units * factor,
        }
    }
}

/// A key at which transactions waited, or the start of a range.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Contended {
    pub key: Bytes,
    pub is_range: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Waits {
    pub count: u64,
    pub seconds: f64,
    /// Those that waited and those that were waited for.
    pub requests: BTreeSet<LockRequest>,
}

impl Waits {
    pub const MAX_REQUESTS: usize = 20;

    pub fn add(&mut self, count: u64, seconds: f64, all: impl IntoIterator<Item = LockRequest>) {
        self.count += count;
        self.seconds += seconds;
        for request in all {
            if self.requests.len() < Self::MAX_REQUESTS {
                self.requests.insert(request);
            }
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LockRequest {
    pub mode: Mode,
    pub cells: CellSet,
    /// [`crate::calls::Locker::tag`].
    pub tag: u32,
}

#[derive(Debug, Default)]
pub struct Activity {
    /// A sample of keys, each with all the work that it stands for.
    pub touches: Vec<(Bytes, Work)>,
    /// Waits at too many keys are put down to their database's first.
    pub waits: BTreeMap<Contended, Waits>,
    /// One touch in two to this power is kept.
    shift: u32,
}

pub struct ActivityLog {
    env: Env,
    recent: Mutex<Activity>,
    all_waits: Mutex<(u64, Duration)>,
}

impl ActivityLog {
    pub(crate) fn new(env: Env) -> Self {
        Self { env, recent: Mutex::default(), all_waits: Mutex::default() }
    }

    pub(crate) fn touch(&self, key: &[u8], work: Work) {
        let mut recent = self.recent.lock();
        if recent.touches.len() == MAX_TOUCHES {
            recent.shift = (recent.shift + 1).min(62);
            recent.touches.retain_mut(|(_, work)| {
                *work = work.times(2.0);
                self.env.random().is_multiple_of(2)
            });
        }
        let share = 1 << recent.shift;
        if share == 1 || self.env.random().is_multiple_of(share) {
            recent.touches.push((shortened(key), work.times(share as f32)));
        }
    }

    pub(crate) fn wait(&self, span: &Span, time: Duration, requests: [LockRequest; 2]) {
        let mut all = self.all_waits.lock();
        *all = (all.0 + 1, all.1 + time);
        let waits = &mut self.recent.lock().waits;
        let is_range = matches!(span, Span::Range(_));
        let mut at = Contended { key: shortened(span.start()), is_range };
        if waits.len() >= MAX_CONTENDED_KEYS && !waits.contains_key(&at) {
            at = Contended { key: at.key.slice(..DatabaseId::LENGTH), is_range: true };
        }
        waits.entry(at).or_default().add(1, time.as_secs_f64(), requests);
    }

    /// All since the last call.
    pub fn take(&self) -> Activity {
        std::mem::take(&mut self.recent.lock())
    }

    /// How often a transaction has waited for a lock on this pod, and for how long in all.
    pub fn all_waits(&self) -> (u64, Duration) {
        *self.all_waits.lock()
    }
}

/// A copy, so that no block or request is kept in memory.
fn shortened(key: &[u8]) -> Bytes {
    Bytes::copy_from_slice(&key[..key.len().min(KEY_BYTES)])
}
