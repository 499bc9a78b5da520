use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::{AppendFile, Disk, Scratch};

/// Files in memory, which outlive their host's crashes. Each change takes time,
/// so a crash can fall before it, after it or, for an append, in the middle.
#[derive(Clone)]
pub struct MemoryDisk(Arc<Mutex<Platter>>);

struct Platter {
    files: BTreeMap<String, Vec<u8>>,
    /// Where each file's last whole append began.
    last_appends: BTreeMap<String, usize>,
    scratches: Vec<Weak<MemoryScratch>>,
    random: SmallRng,
}

impl MemoryDisk {
    pub fn new(seed: u64) -> Self {
        let (files, last_appends, scratches) = Default::default();
        let random = SmallRng::seed_from_u64(seed);
        Self(Arc::new(Mutex::new(Platter { files, last_appends, scratches, random })))
    }

    /// Changes a byte of a file, but none of its last append, since that would pass for a torn one.
    pub fn damage(&self, name: &str) {
        let Platter { files, last_appends, random, .. } = &mut *self.0.lock();
        let contents = files.get_mut(name).expect("the file exists");
        let end = last_appends.get(name).copied().unwrap_or(contents.len());
        flip(&mut contents[..end], random);
    }

    /// Changes a byte of each scratch file.
    pub fn damage_scratch(&self) {
        let Platter { scratches, random, .. } = &mut *self.0.lock();
        scratches.iter().filter_map(Weak::upgrade).for_each(|own| flip(&mut own.0.lock(), random));
    }

    async fn change(&self, change: impl FnOnce(&mut BTreeMap<String, Vec<u8>>)) {
        let pause = || Duration::from_millis(self.0.lock().random.random_range(0..3));
        tokio::time::sleep(pause()).await;
        change(&mut self.0.lock().files);
        tokio::time::sleep(pause()).await;
    }
}

#[async_trait]
impl Disk for MemoryDisk {
    async fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.lock().files.keys().cloned().collect())
    }

    async fn read(&self, name: &str) -> io::Result<Option<Bytes>> {
        Ok(self.0.lock().files.get(name).cloned().map(Bytes::from))
    }

    async fn replace(&self, name: &str, contents: Bytes) -> io::Result<()> {
        self.change(|files| drop(files.insert(name.to_owned(), contents.into()))).await;
        Ok(())
    }

    async fn create(&self, name: &str) -> io::Result<Box<dyn AppendFile>> {
        self.0.lock().last_appends.insert(name.to_owned(), 0);
        self.replace(name, Bytes::new()).await?;
        Ok(Box::new(MemoryFile { disk: self.clone(), name: name.to_owned(), length: 0 }))
    }

    async fn remove(&self, name: &str) -> io::Result<()> {
        self.change(|files| drop(files.remove(name))).await;
        Ok(())
    }

    async fn scratch(&self) -> io::Result<Arc<dyn Scratch>> {
        let (scratch, scratches) = (Arc::<MemoryScratch>::default(), &mut self.0.lock().scratches);
        scratches.retain(|scratch| scratch.strong_count() > 0);
        scratches.push(Arc::downgrade(&scratch));
        Ok(scratch)
    }
}

fn flip(bytes: &mut [u8], random: &mut SmallRng) {
    if !bytes.is_empty() {
        bytes[random.random_range(0..bytes.len())] ^= 1 << random.random_range(0..8);
    }
}

#[derive(Default)]
pub struct MemoryScratch(pub Mutex<Vec<u8>>);

#[async_trait]
impl Scratch for MemoryScratch {
    async fn read_at(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        tokio::task::yield_now().await;
        let bytes = self.0.lock();
        let bytes = bytes.get(offset as usize..offset as usize + length);
        Ok(Bytes::copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?))
    }

    async fn write_at(&self, offset: u64, new: Bytes) -> io::Result<()> {
        tokio::task::yield_now().await;
        let (mut bytes, end) = (self.0.lock(), offset as usize + new.len());
        if bytes.len() < end {
            bytes.resize(end, 0);
        }
        bytes[offset as usize..end].copy_from_slice(&new);
        Ok(())
    }
}

struct MemoryFile {
    disk: MemoryDisk,
    name: String,
    length: usize,
}

#[async_trait]
impl AppendFile for MemoryFile {
    /// It reaches the disk in two pieces, in either order.
    async fn append(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        let tear = self.disk.0.lock().random.random_range(0..=bytes.len());
        let mut pieces = [0..tear, tear..bytes.len()];
        pieces.rotate_left(tear % 2);
        for piece in pieces {
            let write = |files: &mut BTreeMap<String, Vec<u8>>| {
                let contents = files.entry(self.name.clone()).or_default();
                contents.resize(contents.len().max(self.length + piece.end), 0);
                contents[self.length..][piece.clone()].copy_from_slice(&bytes[piece]);
            };
            self.disk.change(write).await;
        }
        self.disk.0.lock().last_appends.insert(self.name.clone(), self.length);
        self.length += bytes.len();
        Ok(())
    }
}
