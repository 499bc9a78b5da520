//! Merging runs, so that reads have few to look in, and dropping versions that none can see.

use std::cmp::Reverse;

use bytes::Bytes;
use toji_encoding::key::DatabaseId;
use toji_encoding::{KeyRange, Timestamp};

use crate::cursor::{Merge, Walk};
use crate::{Error, Origin, RangeDelete, Run, Store, Tree, Version};

/// So many runs of like size become one. A byte is rewritten once for each fourfold growth.
const FAN_IN: usize = 4;
/// Bounds a compaction's read-ahead memory.
const MAX_INPUTS: usize = 16;
/// The work handed to another thread at a time.
const BATCH_BYTES: usize = 512 << 10;

/// What reads may still ask for.
#[derive(Debug, Clone, Copy)]
pub enum Retention {
    /// Every row as it was at any time from this one on.
    ReadsFrom(Timestamp),
    /// Only what was written from this time on.
    WritesFrom(Timestamp),
}

#[derive(Debug)]
pub struct Compaction {
    pub inputs: Vec<Run>,
    /// With no other run beneath them, deletes have nothing left to hide.
    is_whole_tree: bool,
}

impl Compaction {
    /// The first stretch of runs in which none is much larger than those before it on average.
    pub fn choose(tree: &Tree) -> Option<Self> {
        let runs = tree.runs();
        let sizes: Vec<_> = runs.iter().map(Run::bytes).collect();
        (0..runs.len()).find_map(|first| {
            let (mut count, mut total) = (1, sizes[first]);
            while count < MAX_INPUTS
                && sizes.get(first + count).is_some_and(|&next| next <= total * 3 / 2)
            {
                (count, total) = (count + 1, total + sizes[first + count]);
            }
            let largest = sizes[first..first + count].iter().max()?;
            (count >= FAN_IN && *largest <= total / 2 || count == MAX_INPUTS).then(|| Self {
                inputs: runs[first..first + count].to_vec(),
                is_whole_tree: count == runs.len(),
            })
        })
    }

    pub async fn run(
        &self,
        store: &Store,
        range: &KeyRange,
        retention: Retention,
        origin: Origin,
    ) -> Result<Run, Error> {
        let deletes = Merge::range_deletes(store, &self.inputs, range).await?;
        let mut kept_deletes = deletes.clone();
        kept_deletes.retain(|delete| !self.is_spent_delete(delete.timestamp, retention));

        let mut inputs = Merge::open(store, &self.inputs, range, Walk::Once).await?;
        let mut file = store.new_file(origin, range.start.clone(), &kept_deletes);
        let mut views = Vec::new();
        while let Some((database, key)) = inputs.next_key() {
            if file.bytes() >= store.file_bytes {
                let start = Bytes::from(database.key(key));
                views.extend(store.upload(file, &start).await?);
                file = store.new_file(origin, start, &kept_deletes);
            }
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while let Some((database, key)) =
                inputs.next_key().filter(|_| bytes < BATCH_BYTES.min(store.file_bytes))
            {
                let (key, mut versions) = (database.key(key), Vec::new());
                inputs
                    .take(DatabaseId::split(&key), |block, entry| {
                        versions.push(block.version(&entry))
                    })
                    .await?;
                bytes += versions
                    .iter()
                    .map(|v| 64 + key.len() + v.value.as_ref().map_or(0, Bytes::len))
                    .sum::<usize>();
                self.thin(&key, &mut versions, &deletes, retention);
                batch.extend((!versions.is_empty()).then_some((key, versions)));
            }
            let add = move || {
                batch.iter().for_each(|(key, versions)| file.add(key, versions.iter()));
                file
            };
            file = store.env.compute(add).await;
        }
        views.extend(store.upload(file, &range.end).await?);
        Ok(Run(views.into()))
    }

    /// Leaves the versions that a read may still see, newest first.
    fn thin(
        &self,
        key: &[u8],
        versions: &mut Vec<Version>,
        deletes: &[RangeDelete],
        retention: Retention,
    ) {
        versions.sort_by_key(|version| Reverse(version.timestamp));
        versions.dedup_by_key(|version| version.timestamp);
        match retention {
            Retention::WritesFrom(horizon) => {
                versions.retain(|version| version.timestamp >= horizon)
            }
            Retention::ReadsFrom(horizon) => {
                let later = versions.partition_point(|version| version.timestamp > horizon);
                let deleted_at = RangeDelete::covering(deletes, key, horizon).map(|v| v.timestamp);
                let keeps_current = versions.get(later).is_some_and(|current| {
                    deleted_at.is_none_or(|deleted_at| deleted_at <= current.timestamp)
                        && (current.value.is_some()
                            || !self.is_spent_delete(current.timestamp, retention))
                });
                versions.truncate(later + usize::from(keeps_current));
            }
        }
    }

    fn is_spent_delete(&self, timestamp: Timestamp, retention: Retention) -> bool {
        let (Retention::ReadsFrom(horizon) | Retention::WritesFrom(horizon)) = retention;
        self.is_whole_tree && timestamp <= horizon
    }
}
