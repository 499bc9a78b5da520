//! A long read at one timestamp, in key order, with several nodes at work at once.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use toji_encoding::Timestamp;
use toji_node::Scanned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;

use crate::{Client, Error, Read};

/// A lane stops when it is so far ahead.
const AHEAD_BYTES: usize = 1 << 20;
const PAGE_OVERHEAD_BYTES: usize = 256;

type Lane = mpsc::UnboundedReceiver<(Result<Scanned, Error>, OwnedSemaphorePermit)>;

/// The read is cut where the owner changes, and each stretch follows its keys if they move.
/// Dropping the scan stops the work.
pub struct Scan {
    source: Source,
    /// Those not begun yet, in the order of reading.
    stretches: VecDeque<Read>,
    most_lanes: usize,
    lanes: VecDeque<Lane>,
    tasks: JoinSet<()>,
}

#[derive(Clone)]
struct Source {
    client: Client,
    at: Timestamp,
    fragment: Option<Bytes>,
    max_rows: Arc<AtomicUsize>,
}

impl Client {
    /// With a `fragment`, each page goes through [`crate::Fragments`] on the pod that has it.
    /// Up to so many `lanes` read ahead. With one, nothing does.
    pub fn scan(&self, at: Timestamp, read: Read, fragment: Option<Bytes>, lanes: usize) -> Scan {
        let max_rows = Arc::new(read.max_rows.into());
        let stretches = if lanes > 1 { read.into_stretches(&self.map()) } else { [read].into() };
        Scan {
            source: Source { client: self.clone(), at, fragment, max_rows },
            most_lanes: if stretches.len() > 1 { lanes } else { 0 },
            stretches,
            lanes: VecDeque::new(),
            tasks: JoinSet::new(),
        }
    }
}

impl Scan {
    /// About what a lane holds: what it is ahead by, and the page that it has just read.
    pub const LANE_BYTES: usize = 2 * AHEAD_BYTES;

    pub fn set_max_rows(&mut self, rows: usize) {
        self.source.max_rows.store(rows, Ordering::Relaxed);
    }

    /// The next page, which may be empty even before the end.
    pub async fn next(&mut self) -> Result<Option<Scanned>, Error> {
        if self.most_lanes == 0 {
            let Some(read) = self.stretches.front_mut() else { return Ok(None) };
            return self.source.page(read).await;
        }
        loop {
            while self.lanes.len() < self.most_lanes
                && let Some(read) = self.stretches.pop_front()
            {
                let (pages, lane) = mpsc::unbounded_channel();
                self.tasks.spawn(self.source.clone().read_ahead(read, pages));
                self.lanes.push_back(lane);
            }
            let Some(lane) = self.lanes.front_mut() else { return Ok(None) };
            match lane.recv().await {
                Some((page, _room)) => return page.map(Some),
                None => self.lanes.pop_front(),
            };
            // A lane that panicked must not pass for one that has ended.
            self.tasks.join_next().await.transpose().expect("a lane ends by itself");
        }
    }
}

impl Source {
    async fn page(&self, read: &mut Read) -> Result<Option<Scanned>, Error> {
        if read.is_done() {
            return Ok(None);
        }
        read.max_rows = self.max_rows.load(Ordering::Relaxed);
        self.client.read_page(self.at, read, self.fragment.as_ref()).await.map(Some)
    }

    async fn read_ahead(
        self,
        mut read: Read,
        pages: mpsc::UnboundedSender<(Result<Scanned, Error>, OwnedSemaphorePermit)>,
    ) {
        let room = Arc::new(Semaphore::new(AHEAD_BYTES));
        while let Some(page) = self.page(&mut read).await.transpose() {
            let bytes =
                page.as_ref().map_or(AHEAD_BYTES, |page| PAGE_OVERHEAD_BYTES + page.bytes());
            let room = room.clone().acquire_many_owned(bytes.min(AHEAD_BYTES) as u32).await;
            pages.send((page, room.expect("the semaphore is never closed"))).ok();
        }
    }
}
