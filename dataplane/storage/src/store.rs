//! Table files in the bucket.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::{ObjectStore, ObjectStoreExt};
use toji_encoding::key::DatabaseId;
use toji_encoding::{KeyRange, Timestamp};
use toji_env::{Env, Scratch};

use crate::blocks::{BlockReads, Blocks};
use crate::disk_cache::DiskCache;
use crate::file::{self, FileBuilder};
use crate::{Error, FileName, Memtable, Origin, RangeDelete, Run, Tree, Version, View, filter};

/// How much of a pod's memory the store may use.
#[derive(Debug, Clone, Copy)]
pub struct Sizes {
    pub cache_bytes: usize,
    /// A file ends at the first key after it reaches this size. It is built in memory.
    pub file_bytes: usize,
}

#[derive(Clone)]
pub struct Store {
    pub(crate) env: Env,
    bucket: Arc<dyn ObjectStore>,
    pub(crate) blocks: Arc<Blocks>,
    file_bytes: Arc<AtomicUsize>,
}

impl Store {
    /// `disk` is a file for the disk cache, and the size to which it may grow.
    pub fn new(
        env: Env,
        bucket: Arc<dyn ObjectStore>,
        Sizes { cache_bytes, file_bytes }: Sizes,
        disk: Option<(Arc<dyn Scratch>, u64)>,
    ) -> Self {
        let disk = disk.map(|(file, bytes)| Arc::new(DiskCache::new(file, bytes, 2 * file_bytes)));
        let blocks = Arc::new(Blocks::new(bucket.clone(), cache_bytes, disk));
        Self { env, blocks, bucket, file_bytes: Arc::new(file_bytes.into()) }
    }

    /// Has the disk cache use no more than this of its file, until it is told otherwise.
    pub fn limit_disk_cache(&self, bytes: u64) {
        self.blocks.disk.iter().for_each(|disk| disk.limit(bytes));
    }

    pub fn resize(&self, sizes: Sizes) {
        self.blocks.resize(sizes.cache_bytes);
        self.file_bytes.store(sizes.file_bytes, Ordering::Relaxed);
    }

    pub fn block_reads(&self) -> &BlockReads {
        &self.blocks.reads
    }

    pub(crate) fn file_bytes(&self) -> usize {
        self.file_bytes.load(Ordering::Relaxed)
    }

    /// The newest version of `key` at `at`, of those in `tree` and the one `found` so far.
    pub async fn get(
        &self,
        tree: &Tree,
        stored_key: &[u8],
        at: Timestamp,
        mut found: Option<Version>,
    ) -> Result<Option<Version>, Error> {
        let key = &stored_key[DatabaseId::LENGTH..];
        let hash = filter::hash(key);
        for view in tree.runs().iter().flat_map(|run| run.views_of(stored_key)) {
            let (section, at) = (&view.section, at.min(view.ceiling));
            if section.oldest > at || found.as_ref().is_some_and(|v| v.timestamp > section.newest) {
                continue;
            }
            if section.range_deletes.is_some() {
                let deletes = Box::pin(self.range_deletes(view)).await?;
                found = Version::newest(found, RangeDelete::covering(&deletes, stored_key, at));
            }
            if !filter::may_hold(&self.blocks.get(section.file, section.filter).await?.0, hash) {
                continue;
            }
            let index = self.blocks.get(section.file, section.index).await?;
            let position = index.seek(key, at);
            if position < index.len() {
                let block = self.blocks.data(section.file, &index, position).await?;
                let entry = view.dated(block.entry(block.seek(key, at)));
                if entry.key == key {
                    found = Version::newest(found, Some(block.version(&entry)));
                }
            }
        }
        Ok(found)
    }

    /// Fetches the indexes and filters of the first few dozen views.
    pub async fn warm(&self, trees: &[Tree]) {
        const VIEWS: usize = 32;
        let views = trees.iter().flat_map(Tree::runs).flat_map(|run| run.0.iter()).take(VIEWS);
        let mut fetches = Vec::new();
        for View { section, .. } in views {
            fetches
                .extend(section.lookup_blocks().map(|place| self.blocks.get(section.file, place)));
        }
        futures::future::join_all(fetches).await;
    }

    pub(crate) async fn range_deletes(&self, view: &View) -> Result<Vec<RangeDelete>, Error> {
        let Some(place) = view.section.range_deletes else { return Ok(Vec::new()) };
        let block = self.blocks.get(view.section.file, place).await?;
        let entries = (0..block.len()).map(|position| block.entry(position));
        let deletes = entries.filter(|entry| entry.timestamp <= view.ceiling).filter_map(|entry| {
            let end = view.database.key(entry.value.unwrap_or_default());
            let range = KeyRange::new(view.database.key(entry.key), end);
            RangeDelete { range, timestamp: entry.timestamp }.clip(&view.range)
        });
        Ok(deletes.collect())
    }

    /// Writes a whole memtable to new files.
    pub async fn flush(&self, memtable: Arc<Memtable>, origin: Origin) -> Result<Run, Error> {
        let mut rest = KeyRange::new(DatabaseId(0).key(&[]), DatabaseId::END.key(&[]));
        let mut views = Vec::new();
        while !rest.is_empty() {
            let mut file = self.new_file(origin, rest.start.clone(), memtable.range_deletes());
            let (memtable, file_bytes, range) = (memtable.clone(), self.file_bytes(), rest.clone());
            let build = move || {
                for (key, versions) in memtable.range(&range) {
                    if file.bytes() >= file_bytes {
                        return (file, Bytes::copy_from_slice(key));
                    }
                    file.add(key, versions.iter().rev());
                }
                (file, range.end)
            };
            let (file, end) = self.env.compute(build).await;
            views.extend(self.upload(file, &end).await?);
            rest.start = end;
        }
        Ok(Run(views.into()))
    }

    pub(crate) fn new_file(
        &self,
        origin: Origin,
        start: Bytes,
        deletes: &[RangeDelete],
    ) -> FileBuilder {
        let name = FileName { origin, nonce: [self.env.random(), self.env.random()] };
        FileBuilder::new(name, start, deletes.to_vec())
    }

    pub(crate) async fn upload(&self, file: FileBuilder, end: &Bytes) -> Result<Vec<View>, Error> {
        let (name, contents, views) = file.finish(end);
        if !views.is_empty() {
            self.bucket.put(&name.path(), contents.clone().into()).await?;
            let places = views.iter().flat_map(|view| view.section.lookup_blocks());
            self.blocks.note_upload(name, contents, places)?;
        }
        Ok(views)
    }

    /// The table files in the bucket. Objects that Toji did not name are left out.
    pub async fn list(&self) -> Result<BTreeSet<FileName>, Error> {
        let objects = self.bucket.list(Some(&file::FOLDER.into())).map_err(Error::from);
        objects
            .try_filter_map(async |object| Ok(FileName::parse(&object.location)))
            .try_collect()
            .await
    }

    pub async fn delete(&self, files: Vec<FileName>) -> Result<(), Error> {
        let paths = futures::stream::iter(files).map(|file| Ok(file.path())).boxed();
        let mut results = self.bucket.delete_stream(paths);
        while let Some(result) = results.next().await {
            match result {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}
