//! Reads from this pod's copy of the state.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use toji_encoding::{KeyRange, Span, Timestamp};
use toji_storage::{Budget, Origin, Row, Scan, Store, Tree, Version};
use tokio::sync::watch;

use crate::sampler::Sampler;
use crate::state::{Shared, Split, State};
use crate::{Config, Error};

const PAGE_BYTES: usize = 1 << 20;
/// How many requests one reader makes of the bucket at once.
const WARMING_REQUESTS: usize = 32;
const PAGE_KEYS: usize = 16 << 10;
/// After so long, a caller that is waiting for another transaction is told so, and asks again.
pub const WAIT_LIMIT: Duration = Duration::from_secs(2);

/// The next part of a read that one node serves.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Page {
    /// In the order of reading.
    pub spans: Vec<Span>,
    pub tags: Vec<u32>,
    pub reverse: bool,
    pub max_rows: usize,
    /// For [`crate::Fragments`], in a read without locks.
    pub fragment: Option<Bytes>,
}

/// A page's rows, or else what its fragment made of them.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Scanned {
    pub rows: Vec<Row>,
    pub output: Option<Bytes>,
    pub rows_read: usize,
}

impl Scanned {
    pub fn bytes(&self) -> usize {
        let rows = self.rows.iter().map(|row| size_of::<Row>() + row.key.len() + row.value.len());
        rows.chain(self.output.as_ref().map(Bytes::len)).sum()
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Rows {
    pub found: Scanned,
    /// How many of the page's spans were begun, and what is left of the last of them.
    pub spans_begun: usize,
    pub rest: Option<KeyRange>,
    /// When anything that the page covered last changed.
    pub changed_at: Timestamp,
}

#[derive(Clone)]
pub struct Reader {
    pub state: Arc<Shared>,
    pub store: Store,
    pub memtable_bytes: Arc<AtomicUsize>,
    pub applied: watch::Receiver<u64>,
    pub sampler: Arc<Sampler>,
}

impl Reader {
    /// At [`Timestamp::MAX`] the caller holds locks, and so need not wait for prepared writes.
    pub async fn page(&self, at: Timestamp, page: &Page) -> Result<Rows, Error> {
        let mut budget = Budget::new(page.max_rows.max(1), PAGE_BYTES, PAGE_KEYS);
        let (mut out, mut warm_until) = (Rows::default(), 0);
        for (position, span) in page.spans.iter().enumerate() {
            if budget.is_spent() {
                break;
            }
            out.spans_begun += 1;
            let (keys_before, more_rows) = (budget.keys, budget.rows - 1);
            let rows_before = out.found.rows.len();
            out.rest = {
                let mut read = pin!(self.span(span, at, page, &mut budget, &mut out.found.rows));
                match futures::poll!(&mut read) {
                    Poll::Ready(rest) => rest,
                    Poll::Pending if position < warm_until => read.await,
                    // This is waiting for the bucket, so those after it probably would too.
                    Poll::Pending => {
                        let more = more_rows.min(WARMING_REQUESTS);
                        warm_until = page.spans.len().min(position + 1 + more);
                        let warm = Box::pin(self.warm_spans(&page.spans[position + 1..warm_until]));
                        futures::join!(read, warm).0
                    }
                }?
            };
            self.sampler.read(span, keys_before - budget.keys, &out.found.rows[rows_before..]);
        }
        (out.found.rows_read, out.changed_at) = (out.found.rows.len(), budget.changed_at);
        Ok(out)
    }

    /// Returns what the budget did not reach.
    async fn span(
        &self,
        span: &Span,
        at: Timestamp,
        page: &Page,
        budget: &mut Budget,
        rows: &mut Vec<Row>,
    ) -> Result<Option<KeyRange>, Error> {
        let key = match span {
            Span::Key(key) => key,
            Span::Range(range) => return Box::pin(self.scan(range, at, page, budget, rows)).await,
        };
        let version = self.version(key, at).await?;
        rows.extend(budget.spend(key.clone(), version));
        Ok(None)
    }

    async fn warm_spans(&self, spans: &[Span]) {
        let warm = async |span: &Span| {
            let tree = self.state.0.read().serving(span, false)?.tree.clone();
            self.store.get(&tree, span.start(), Timestamp::MAX, None).await.ok()
        };
        join_all(spans.iter().map(warm)).await;
    }

    /// That of a file written now.
    pub fn origin(&self, config: &Config) -> Origin {
        Origin { claim: config.claim, generation: self.state.0.read().generation }
    }

    /// Fills the cache for splits that are about to arrive: first with what any read needs, and
    /// then with the blocks of these keys.
    pub async fn warm(self, trees: Vec<Tree>, keys: Vec<Bytes>) {
        self.store.warm(&trees).await;
        for tree in &trees {
            let fetch =
                async |key: &Bytes| drop(self.store.get(tree, key, Timestamp::MAX, None).await);
            for batch in keys.chunks(WARMING_REQUESTS) {
                join_all(batch.iter().map(&fetch)).await;
            }
        }
    }

    pub async fn version(&self, key: &Bytes, at: Timestamp) -> Result<Option<Version>, Error> {
        let look = |state: &State, split: &Split| {
            let recent = state.memtables(split.is_in_sealed).map(|memtable| memtable.get(key, at));
            (recent.fold(None, Version::newest), split.tree.clone())
        };
        let (recent, tree) = self.when_settled(&Span::Key(key.clone()), false, at, look).await?;
        Ok(self.store.get(&tree, key, at, recent).await?)
    }

    async fn scan(
        &self,
        range: &KeyRange,
        at: Timestamp,
        page: &Page,
        budget: &mut Budget,
        rows: &mut Vec<Row>,
    ) -> Result<Option<KeyRange>, Error> {
        let mut rest = Some(range.clone());
        while let Some(range) = rest.take_if(|_| !budget.is_spent()) {
            let begin = |state: &State, split: &Split| {
                let part =
                    range.intersect(&split.range).expect("the split holds one end of the range");
                let mut scan = Scan::new(part, at, page.reverse, &page.tags);
                state
                    .memtables(split.is_in_sealed)
                    .for_each(|memtable| scan.include(memtable, budget));
                (scan, split.tree.clone())
            };
            let (scan, tree) =
                self.when_settled(&Span::Range(range.clone()), page.reverse, at, begin).await?;
            let covered = scan.finish(&self.store, &tree, budget, rows).await?;
            rest = range.without(&covered).next();
            budget.spend(Bytes::new(), None);
            tokio::task::consume_budget().await;
        }
        Ok(rest)
    }

    /// Shows `look` the split at one end of `span`, once it holds all that a read at `at` must see.
    pub async fn when_settled<T>(
        &self,
        span: &Span,
        from_end: bool,
        at: Timestamp,
        look: impl FnOnce(&State, &Split) -> T,
    ) -> Result<T, Error> {
        // What is prepared after this point will commit after `at`.
        let mut prepared_by = None;
        let mut applied = None;
        loop {
            {
                let state = self.state.0.read();
                let split = state.serving(span, from_end).ok_or(Error::Moved)?;
                let horizon = state.horizons.at(span.start());
                if at < horizon {
                    return Err(Error::TooOld(horizon));
                }
                let prepared_by = *prepared_by.get_or_insert(state.index);
                let is_pending =
                    at != Timestamp::MAX && state.has_prepared_write(span, at, prepared_by);
                if !is_pending && !state.lacks_sealed_rows() {
                    return Ok(look(&state, split));
                }
            }
            let (applied, deadline) = applied.get_or_insert_with(|| {
                let mut applied = self.applied.clone();
                applied.mark_changed();
                (applied, toji_env::Instant::now() + WAIT_LIMIT)
            });
            let changed = Box::pin(tokio::time::timeout_at(*deadline, applied.changed())).await;
            changed.map_err(|_| Error::Blocked)?.map_err(|_| Error::NoLeader)?;
        }
    }
}
