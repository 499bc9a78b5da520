//! Merging runs, so that reads have few to look in, and dropping versions that none can see.

use bytes::Bytes;
use toji_encoding::{KeyRange, Timestamp, key};

use crate::cursor::{Merge, Walk};
use crate::{Error, Horizons, Origin, RangeDelete, Run, Store, Tree, Version};

/// So many runs of like size become one. A byte is rewritten once for each fourfold growth.
const FAN_IN: usize = 4;
/// Bounds a compaction's read-ahead memory.
const MAX_INPUTS: usize = 16;
/// The work handed to another thread at a time.
const BATCH_BYTES: usize = 512 << 10;

/// What reads may still ask for.
#[derive(Debug, Clone)]
pub enum Retention {
    /// Every row as it was at any time from its database's horizon on.
    ReadsFrom(Horizons),
    /// Only what was written from this time on.
    WritesFrom(Timestamp),
}

impl Retention {
    fn horizon(&self, stored_key: &[u8]) -> Timestamp {
        match self {
            Self::ReadsFrom(horizons) => horizons.at(stored_key),
            Self::WritesFrom(horizon) => *horizon,
        }
    }
}

#[derive(Debug)]
pub struct Compaction {
    pub inputs: Vec<Run>,
    retention: Retention,
    /// With no other run beneath them, deletes have nothing left to hide.
    is_whole_tree: bool,
    is_for_garbage: bool,
}

#[derive(Default)]
struct Seen {
    key: Vec<u8>,
    timestamp: Timestamp,
}

impl Compaction {
    pub fn choose(tree: &Tree, retention: &Retention) -> Option<Self> {
        let runs = tree.runs();
        let is_for_garbage = runs.len() <= MAX_INPUTS && has_garbage(runs, retention);
        let inputs = if is_for_garbage { runs } else { runs_of_like_size(runs)? };
        Some(Self {
            inputs: inputs.to_vec(),
            retention: retention.clone(),
            is_whole_tree: inputs.len() == runs.len(),
            is_for_garbage,
        })
    }

    /// The bytes of the runs that are due to be merged.
    pub fn debt(tree: &Tree) -> u64 {
        runs_of_like_size(tree.runs()).unwrap_or_default().iter().map(Run::bytes).sum()
    }

    /// Large runs with no key range in common, as a load in key order leaves, need no rewriting.
    fn concatenation(&self, file_bytes: usize) -> Option<Run> {
        let mut views: Vec<_> = self.inputs.iter().flat_map(|run| run.0.iter()).collect();
        views.sort_by(|a, b| a.range.start.cmp(&b.range.start));
        let bytes: u64 = views.iter().map(|view| view.bytes).sum();
        (!self.is_for_garbage
            && bytes >= (views.len() * file_bytes / 4) as u64
            && views.array_windows().all(|[a, b]| a.range.end <= b.range.start))
        .then(|| Run(views.into_iter().cloned().collect()))
    }

    pub async fn run(&self, store: &Store, range: &KeyRange, origin: Origin) -> Result<Run, Error> {
        let file_bytes = store.file_bytes();
        if let Some(run) = self.concatenation(file_bytes) {
            return Ok(run);
        }
        let deletes = Merge::range_deletes(store, &self.inputs, range).await?;
        let mut kept_deletes = deletes.clone();
        kept_deletes.retain(|delete| !self.is_spent_delete(&delete.range.start, delete.timestamp));

        let mut inputs = Merge::open(store, &self.inputs, range, Walk::Once).await?;
        let mut file = store.new_file(origin, range.start.clone(), &kept_deletes);
        let (mut views, mut written_key) = (Vec::new(), Vec::new());
        let mut last = Seen::default();
        loop {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while bytes < BATCH_BYTES.min(file_bytes)
                && let Some((key, version)) = inputs.next_version().await?
            {
                bytes += 64 + key.len() + version.value.as_ref().map_or(0, Bytes::len);
                if self.keeps(&key, &version, &deletes, &mut last) {
                    batch.push((key, version));
                }
            }
            if bytes == 0 {
                break;
            }
            if let Some((next, _)) = batch.first().filter(|_| file.bytes() >= file_bytes) {
                // One hot row can have more versions than fit in a file, or in memory.
                let end = Bytes::from(key::successor(&written_key).max(next.clone()));
                views.extend(store.upload(file, &end).await?);
                file = store.new_file(origin, end, &kept_deletes);
            }
            batch.last().into_iter().for_each(|(key, _)| written_key.clone_from(key));
            let add = move || {
                batch.iter().for_each(|(key, version)| file.add(key, [version].into_iter()));
                file
            };
            file = store.env.compute(add).await;
        }
        views.extend(store.upload(file, &range.end).await?);
        Ok(Run(views.into()))
    }

    /// Whether a read may still see this version. They come in order, each key's newest first.
    fn keeps(
        &self,
        key: &[u8],
        version: &Version,
        deletes: &[RangeDelete],
        last: &mut Seen,
    ) -> bool {
        let timestamp = version.timestamp;
        let newer = (last.key == key).then_some(last.timestamp);
        key.clone_into(&mut last.key);
        last.timestamp = timestamp;
        let horizon = self.retention.horizon(key);
        match self.retention {
            _ if newer == Some(timestamp) => false,
            Retention::WritesFrom(_) => timestamp >= horizon,
            Retention::ReadsFrom(_) if timestamp > horizon => true,
            Retention::ReadsFrom(_) => {
                let deleted = RangeDelete::covering(deletes, key, horizon);
                newer.is_none_or(|newer| newer > horizon)
                    && deleted.is_none_or(|deleted| deleted.timestamp <= timestamp)
                    && (version.value.is_some() || !self.is_spent_delete(key, timestamp))
            }
        }
    }

    fn is_spent_delete(&self, key: &[u8], timestamp: Timestamp) -> bool {
        self.is_whole_tree && timestamp <= self.retention.horizon(key)
    }
}

/// The first stretch of runs in which none is much larger than those before it together.
fn runs_of_like_size(runs: &[Run]) -> Option<&[Run]> {
    let sizes: Vec<_> = runs.iter().map(Run::bytes).collect();
    (0..runs.len())
        .find_map(|first| {
            let (mut count, mut total) = (1, sizes[first]);
            while count < MAX_INPUTS
                && sizes.get(first + count).is_some_and(|&next| next <= total * 3 / 2)
            {
                (count, total) = (count + 1, total + sizes[first + count]);
            }
            let largest = sizes[first..first + count].iter().max()?;
            (count >= FAN_IN && *largest <= total / 2 || count == MAX_INPUTS)
                .then(|| &runs[first..first + count])
        })
        // Sizes can be so uneven that no stretch is alike. Reads must stay cheap even then.
        .or_else(|| (runs.len() >= MAX_INPUTS).then(|| &runs[..MAX_INPUTS / 2]))
}

/// Whether retention has passed for a range delete, or for a quarter of the versions that are
/// stale or may hide one in the largest run. This frees space even when writes have stopped.
fn has_garbage(runs: &[Run], retention: &Retention) -> bool {
    // Outcomes are never replaced, and expire a file at a time.
    let Retention::ReadsFrom(horizons) = retention else { return false };
    let largest = (0..runs.len()).max_by_key(|&position| runs[position].bytes());
    // Small range deletes may keep coming, so they cause one rewrite in a retention period.
    let base_is_old = |database| {
        let mut views = largest.iter().flat_map(|&base| runs[base].0.iter());
        views.all(|view| view.database != database || view.section.newest <= horizons.of(database))
    };
    let (mut versions, mut doubtful) = (0, 0);
    for (position, run) in runs.iter().enumerate() {
        for view in run.0.iter() {
            let section = &view.section;
            versions += view.share_of(section.versions);
            if section.newest > horizons.of(view.database) {
                continue;
            } else if section.range_deletes.is_some() && base_is_old(view.database) {
                return true;
            }
            let is_base = Some(position) == largest;
            doubtful +=
                view.share_of(if is_base { section.stale_versions } else { section.versions });
        }
    }
    4 * doubtful > versions
}
