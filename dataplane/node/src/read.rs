//! Reads from this pod's copy of the state.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use toji_encoding::{KeyRange, Span, Timestamp};
use toji_storage::{Budget, Row, Scan, Store, Tree, Version};
use tokio::sync::watch;

use crate::Error;
use crate::sampler::{SCANNED_ROWS_PER_UNIT, Sampler};
use crate::state::{Shared, Split, State};

const PAGE_BYTES: usize = 1 << 20;
const WARMING_REQUESTS: usize = 16;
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
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Rows {
    pub rows: Vec<Row>,
    /// How many of the page's spans were begun, and what is left of the last of them.
    pub spans_begun: usize,
    pub rest: Option<KeyRange>,
}

#[derive(Clone)]
pub struct Reader {
    pub state: Arc<Shared>,
    pub store: Store,
    pub applied: watch::Receiver<u64>,
    pub sampler: Arc<Sampler>,
}

impl Reader {
    /// At [`Timestamp::MAX`] the caller holds locks, and so need not wait for prepared writes.
    pub async fn page(&self, at: Timestamp, page: &Page) -> Result<Rows, Error> {
        let mut budget = Budget { rows: page.max_rows.max(1), bytes: PAGE_BYTES, keys: PAGE_KEYS };
        let mut out = Rows::default();
        for span in &page.spans {
            if budget.is_spent() {
                break;
            }
            out.spans_begun += 1;
            let keys_before = budget.keys;
            match span {
                Span::Key(key) => {
                    let version = self.version(key, at).await?;
                    let row = version.and_then(|Version { timestamp, value }| {
                        Some(Row { key: key.clone(), value: value?, timestamp })
                    });
                    budget.spend(row.as_ref());
                    out.rows.extend(row);
                }
                Span::Range(range) => {
                    out.rest =
                        Box::pin(self.scan(range, at, page, &mut budget, &mut out.rows)).await?;
                }
            }
            self.sampler.record(
                span.start(),
                1 + (keys_before - budget.keys) as u64 / SCANNED_ROWS_PER_UNIT,
            );
        }
        Ok(out)
    }

    /// Brings the blocks of these keys into the cache, before their splits arrive.
    pub async fn warm(self, trees: Vec<Tree>, keys: Vec<Bytes>) {
        for tree in &trees {
            let fetch =
                async |key: &Bytes| drop(self.store.get(tree, key, Timestamp::MAX, None).await);
            // The first brings the indexes and filters that the rest need too.
            for batch in
                keys.iter().take(1).map(std::slice::from_ref).chain(keys.chunks(WARMING_REQUESTS))
            {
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

    /// Returns what the budget did not reach.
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
            budget.spend(None);
            tokio::task::consume_budget().await;
        }
        Ok(rest)
    }

    /// Shows `look` the split at one end of `span`, once it holds all that a read at `at` must see.
    async fn when_settled<T>(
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
                if at < split.horizon {
                    return Err(Error::TooOld(split.horizon));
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
