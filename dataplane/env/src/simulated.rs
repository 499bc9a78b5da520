//! A pod's world inside a turmoil simulation.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use toji_encoding::Timestamp;
use turmoil::net::{TcpListener, TcpStream};

use crate::{AppendFile, Audience, Connection, Disk, Env, Listener, Network, Scratch, World};

impl Env {
    /// `clock_start` is what this host's wall clock read when the simulation began.
    pub fn simulated(seed: u64, clock_start: Timestamp) -> Self {
        Self(Arc::new(World {
            wall_clock: Box::new(move || {
                clock_start.plus(turmoil::sim_elapsed().unwrap_or_default())
            }),
            random: Mutex::new(SmallRng::seed_from_u64(seed)),
            network: Arc::new(Turmoil),
            has_threads: false,
        }))
    }
}

struct Turmoil;

#[async_trait]
impl Network for Turmoil {
    async fn listen(&self, address: &str, _: Audience) -> io::Result<Listener> {
        let listener = TcpListener::bind(address).await?;
        let connections = futures::stream::unfold(listener, |listener| async {
            Some((
                listener.accept().await.map(|(socket, _)| Connection::new(socket.into_split())),
                listener,
            ))
        });
        Ok(Listener { address: address.to_owned(), connections: connections.boxed() })
    }

    async fn connect(&self, address: &str) -> io::Result<Connection> {
        Ok(Connection::new(TcpStream::connect(address).await?.into_split()))
    }
}

/// Files in memory, which outlive their host's crashes. Each change takes time,
/// so a crash can fall before it, after it or, for an append, in the middle.
#[derive(Clone)]
pub struct MemoryDisk(Arc<Mutex<Platter>>);

struct Platter {
    files: BTreeMap<String, Vec<u8>>,
    random: SmallRng,
}

impl MemoryDisk {
    pub fn new(seed: u64) -> Self {
        let platter = Platter { files: BTreeMap::new(), random: SmallRng::seed_from_u64(seed) };
        Self(Arc::new(Mutex::new(platter)))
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
        self.replace(name, Bytes::new()).await?;
        Ok(Box::new(MemoryFile { disk: self.clone(), name: name.to_owned() }))
    }

    async fn remove(&self, name: &str) -> io::Result<()> {
        self.change(|files| drop(files.remove(name))).await;
        Ok(())
    }

    async fn scratch(&self) -> io::Result<Arc<dyn Scratch>> {
        Ok(Arc::new(MemoryScratch::default()))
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
}

#[async_trait]
impl AppendFile for MemoryFile {
    async fn append(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        let tear = self.disk.0.lock().random.random_range(0..=bytes.len());
        for piece in [&bytes[..tear], &bytes[tear..]] {
            let name = self.name.clone();
            self.disk.change(|files| files.entry(name).or_default().extend_from_slice(piece)).await;
        }
        Ok(())
    }
}
