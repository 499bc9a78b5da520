//! Blocks from the bucket, through a cache in memory and then one on disk.
//!
//! A request to the bucket costs as much as a hundred cached reads, whatever its size. So a miss
//! brings in a whole *stretch* of neighbouring blocks while the cache has room, or when that
//! stretch has missed lately, as those of a new hot file do. Other misses fetch one block, so data
//! that is much larger than the cache does not churn it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use bytes::Bytes;
use foyer_memory::{Cache, CacheBuilder, S3FifoConfig};
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::block::Block;
use crate::disk_cache::DiskCache;
use crate::file::{self, BLOCK_BYTES, Place};
use crate::spares::Spares;
use crate::{Error, FileName};

const STRETCH_BLOCKS: usize = 64;
/// Rows can be large, and then a stretch is too.
const MAX_STRETCH_BYTES: u64 = 2 * (STRETCH_BLOCKS * BLOCK_BYTES) as u64;
const ENTRY_OVERHEAD_BYTES: usize = 256;
const MAX_FETCHES: usize = 256;
/// Bounds what is on its way from the bucket.
const MAX_FETCHING_BYTES: usize = 64 << 20;

/// A block, or the stretch that it begins.
type Key = (FileName, u64);

/// How many reads of blocks each level has answered.
#[derive(Default)]
pub struct BlockReads {
    pub memory: AtomicU64,
    pub disk: AtomicU64,
    pub bucket: AtomicU64,
}

pub struct Blocks {
    pub reads: BlockReads,
    bucket: Arc<dyn ObjectStore>,
    cache: Cache<Key, Bytes>,
    cache_bytes: AtomicUsize,
    pub disk: Option<Arc<DiskCache>>,
    pub spares: Spares,
    recent_misses: Mutex<VecDeque<Key>>,
    /// Readers that miss the same key take turns, so only the first asks the bucket.
    turns: Vec<tokio::sync::Mutex<()>>,
    fetching_bytes: Semaphore,
    most_fetching_bytes: usize,
}

impl Blocks {
    pub fn new(
        bucket: Arc<dyn ObjectStore>,
        cache_bytes: usize,
        disk: Option<Arc<DiskCache>>,
    ) -> Self {
        let cache = CacheBuilder::new(cache_bytes)
            .with_shards(4)
            .with_eviction_config(S3FifoConfig::default())
            .with_weighter(|_: &Key, block: &Bytes| block.len() + ENTRY_OVERHEAD_BYTES)
            .build();
        let turns = (0..MAX_FETCHES).map(|_| Default::default()).collect();
        let most_fetching_bytes = (cache_bytes / 16).min(MAX_FETCHING_BYTES);
        Self {
            reads: BlockReads::default(),
            bucket,
            cache,
            cache_bytes: cache_bytes.into(),
            disk,
            spares: Spares::default(),
            recent_misses: Mutex::default(),
            turns,
            fetching_bytes: Semaphore::new(most_fetching_bytes),
            most_fetching_bytes,
        }
    }

    pub fn resize(&self, cache_bytes: usize) {
        if self.cache_bytes.swap(cache_bytes, Ordering::Relaxed) != cache_bytes {
            self.cache.resize(cache_bytes).expect("the eviction settings stay as they were");
        }
    }

    pub fn cached(&self, file: FileName, place: Place) -> Option<Block> {
        let entry = self.cache.get(&(file, place.offset))?;
        self.reads.memory.fetch_add(1, Ordering::Relaxed);
        Some(Block(entry.value().clone()))
    }

    pub fn remember(&self, file: FileName, place: Place, block: &Block) {
        self.cache.insert((file, place.offset), block.0.clone());
    }

    /// The next commit will need the blocks at `places`, and the next compaction the whole file.
    pub fn note_upload(
        &self,
        file: FileName,
        contents: Bytes,
        places: impl Iterator<Item = Place>,
    ) -> Result<(), Error> {
        for place in places {
            self.remember(
                file,
                place,
                &load(file, &[place], &contents[place.offset as usize..])?[0],
            );
        }
        self.disk.iter().for_each(|disk| disk.offer(file, 0, contents.clone()));
        Ok(())
    }

    /// An index, a filter or a list of range deletes.
    pub async fn get(&self, file: FileName, place: Place) -> Result<Block, Error> {
        match self.cached(file, place) {
            Some(block) => Ok(block),
            None => Box::pin(self.miss(file, place, vec![place])).await,
        }
    }

    /// The data block at a position in its index.
    pub async fn data(
        &self,
        file: FileName,
        index: &Block,
        position: usize,
    ) -> Result<Block, Error> {
        let place = Place::in_index(index, position);
        if let Some(block) = self.cached(file, place) {
            return Ok(block);
        }
        let first = position - position % STRETCH_BLOCKS;
        let stretch =
            (first..index.len().min(first + STRETCH_BLOCKS)).map(|at| Place::in_index(index, at));
        Box::pin(self.miss(file, place, stretch.collect())).await
    }

    async fn miss(
        &self,
        file: FileName,
        wanted: Place,
        mut stretch: Vec<Place>,
    ) -> Result<Block, Error> {
        let key = (file, stretch[0].offset);
        let _turn = self.turns[self.cache.hash(&key) as usize % MAX_FETCHES].lock().await;
        if let Some(block) = self.cached(file, wanted) {
            return Ok(block);
        }
        let bytes: u64 = stretch.iter().map(|place| place.unpacked).sum();
        let room = MAX_STRETCH_BYTES.min(self.fetching_bytes.available_permits() as u64);
        if stretch.len() > 1 && (bytes > room || !self.deserves_stretch(key)) {
            stretch = vec![wanted];
        }
        let mut blocks = self.fetch(file, &stretch).await?;
        stretch.iter().zip(&blocks).for_each(|(&place, block)| self.remember(file, place, block));
        Ok(blocks.swap_remove(stretch.partition_point(|place| place.offset < wanted.offset)))
    }

    fn deserves_stretch(&self, key: Key) -> bool {
        let capacity = self.cache_bytes.load(Ordering::Relaxed);
        let mut misses = self.recent_misses.lock();
        let has_missed = misses.contains(&key);
        misses.push_front(key);
        // A thirty-second of the stretches that fit, so that chance repeats cost little.
        misses.truncate(capacity / (32 * STRETCH_BLOCKS * BLOCK_BYTES));
        has_missed || self.cache.usage() < capacity / 4 * 3
    }

    /// Reads blocks that follow one another in a file, with one request.
    pub async fn fetch(&self, file: FileName, places: &[Place]) -> Result<Vec<Block>, Error> {
        let range = places[0].offset..places[places.len() - 1].end();
        let bytes = places
            .iter()
            .map(|place| place.unpacked)
            .sum::<u64>()
            .min(self.most_fetching_bytes as u64);
        let _room = self.fetching_bytes.acquire_many(bytes as u32).await;
        if let Some(disk) = &self.disk
            && let Some(bytes) = disk.get(file, range.clone()).await
        {
            match load(file, places, &bytes) {
                Ok(blocks) => {
                    self.reads.disk.fetch_add(1, Ordering::Relaxed);
                    return Ok(blocks);
                }
                Err(error) => tracing::warn!(%error, "a copy in the disk cache is being replaced"),
            }
        }
        self.reads.bucket.fetch_add(1, Ordering::Relaxed);
        let mut mended_until = 0;
        loop {
            let bytes = self.bucket.get_range(&file.path(), range.clone()).await;
            let bytes = bytes.map_err(|error| match error {
                object_store::Error::NotFound { .. } => Error::Missing(file),
                error => error.into(),
            })?;
            match load(file, places, &bytes) {
                Ok(blocks) => {
                    self.disk.iter().for_each(|disk| disk.offer(file, range.start, bytes.clone()));
                    return Ok(blocks);
                }
                Err(error @ Error::Damaged { offset, .. }) if offset >= mended_until => {
                    let place = places[places.partition_point(|place| place.offset < offset)];
                    Box::pin(self.spares.mend(&*self.bucket, file, place, error)).await?;
                    mended_until = place.end();
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// A block as it is stored, if either cache has it.
    pub async fn spare(&self, file: FileName, place: Place) -> Option<Bytes> {
        let Some(block) = self.cached(file, place) else {
            return self.disk.as_ref()?.get(file, place.offset..place.end()).await;
        };
        let mut stored = Vec::new();
        file::store(&mut stored, &block.0);
        Some(stored.into())
    }
}

fn load(file: FileName, places: &[Place], bytes: &[u8]) -> Result<Vec<Block>, Error> {
    let start = places[0].offset;
    let load = |place: &Place| {
        let stored = bytes.get((place.offset - start) as usize..(place.end() - start) as usize);
        let damaged = |cause| Error::Damaged { file, offset: place.offset, cause };
        file::load(stored.unwrap_or_default()).map(Block).map_err(damaged)
    };
    places.iter().map(load).collect()
}
