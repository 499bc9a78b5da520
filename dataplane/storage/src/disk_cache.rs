//! Stretches of table files on the pod's own disk, in a ring: the oldest make way for the newest.
//!
//! Only memory knows what lies where, so nothing here outlives the process or needs a sync.
//! Blocks keep their checksums, and the caller checks them as it would the bucket's.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use toji_env::Scratch;
use tokio::sync::Semaphore;

use crate::FileName;

/// Bounds the index's memory to a hundredth of the ring's size.
const LEAST_EXTENT_BYTES: u64 = 16 << 10;

pub struct DiskCache {
    file: Arc<dyn Scratch>,
    capacity: u64,
    ring: Mutex<Ring>,
    /// In order, so that a slow write cannot land on top of a later one.
    one_write: tokio::sync::Mutex<()>,
    /// A disk that falls behind is given less to keep.
    waiting_bytes: Arc<Semaphore>,
}

/// Positions only grow. The place in the file is a position modulo the capacity.
#[derive(Default)]
struct Ring {
    end: u64,
    /// How much of the newest is remembered, since the index takes memory. At most the capacity.
    window: u64,
    /// By file and offset, each extent's positions.
    extents: BTreeMap<(FileName, u64), Range<u64>>,
    oldest_first: VecDeque<((FileName, u64), u64)>,
}

impl DiskCache {
    pub fn new(file: Arc<dyn Scratch>, capacity: u64, most_waiting_bytes: usize) -> Self {
        Self {
            file,
            capacity,
            ring: Mutex::new(Ring { window: capacity, ..Ring::default() }),
            one_write: Default::default(),
            waiting_bytes: Arc::new(Semaphore::new(most_waiting_bytes)),
        }
    }

    pub fn limit(&self, bytes: u64) {
        let mut ring = self.ring.lock();
        ring.window = bytes.min(self.capacity);
        ring.forget_the_oldest();
    }

    pub async fn get(&self, file: FileName, range: Range<u64>) -> Option<Bytes> {
        let position = {
            let ring = self.ring.lock();
            let (&(_, offset), extent) =
                ring.extents.range((file, 0)..=(file, range.start)).next_back()?;
            (range.end - offset <= extent.end - extent.start)
                .then_some(extent.start + (range.start - offset))?
        };
        let length = (range.end - range.start) as usize;
        let bytes = self.file.read_at(position % self.capacity, length).await.ok()?;
        // The ring may have come round meanwhile.
        (self.ring.lock().end <= position + self.capacity).then_some(bytes)
    }

    /// Returns at once, and keeps the bytes if the disk has time for them.
    pub fn offer(self: &Arc<Self>, file: FileName, offset: u64, bytes: Bytes) {
        let waiting = u32::try_from(bytes.len())
            .ok()
            .filter(|&length| u64::from(length) <= self.capacity / 4)
            .and_then(|length| self.waiting_bytes.clone().try_acquire_many_owned(length).ok());
        if let Some(waiting) = waiting {
            let cache = self.clone();
            tokio::spawn(async move {
                cache.write((file, offset), bytes).await;
                drop(waiting);
            });
        }
    }

    async fn write(&self, key: (FileName, u64), bytes: Bytes) {
        let _turn = self.one_write.lock().await;
        let length = bytes.len() as u64;
        let start = self.ring.lock().reserve(length.max(LEAST_EXTENT_BYTES), self.capacity);
        match self.file.write_at(start % self.capacity, bytes).await {
            Ok(()) => self.ring.lock().add(key, start..start + length),
            Err(error) => tracing::debug!(%error, "cannot write to the disk cache"),
        }
    }
}

impl Ring {
    fn reserve(&mut self, length: u64, capacity: u64) -> u64 {
        let wraps = self.end % capacity + length > capacity;
        let start = if wraps { self.end.next_multiple_of(capacity) } else { self.end };
        self.end = start + length;
        self.forget_the_oldest();
        start
    }

    fn forget_the_oldest(&mut self) {
        while let Some((key, position)) =
            self.oldest_first.pop_front_if(|(_, position)| *position + self.window < self.end)
        {
            if self.extents.get(&key).is_some_and(|extent| extent.start == position) {
                self.extents.remove(&key);
            }
        }
    }

    fn add(&mut self, (file, offset): (FileName, u64), extent: Range<u64>) {
        // A look-up finds only the last extent that starts before it.
        let end = offset + (extent.end - extent.start);
        let is_covered = |&(_, start): &(FileName, u64), own: &mut Range<u64>| {
            start + (own.end - own.start) <= end
        };
        self.extents.extract_if((file, offset)..(file, end), is_covered).for_each(drop);
        self.oldest_first.push_back(((file, offset), extent.start));
        self.extents.insert((file, offset), extent);
    }
}
