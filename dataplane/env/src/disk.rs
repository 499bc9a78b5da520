use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

/// One flat folder of files. Every call is durable by the time that it returns;
/// a crash during an append may leave any part of it.
#[async_trait]
pub trait Disk: Send + Sync + 'static {
    /// The files' names, sorted.
    async fn list(&self) -> io::Result<Vec<String>>;

    async fn read(&self, name: &str) -> io::Result<Option<Bytes>>;

    /// Creates or replaces a file. A crash leaves the old contents or the new.
    async fn replace(&self, name: &str, contents: Bytes) -> io::Result<()>;

    /// Creates an empty file, which may be followed by zeros when it is read.
    async fn create(&self, name: &str) -> io::Result<Box<dyn AppendFile>>;

    async fn remove(&self, name: &str) -> io::Result<()>;

    async fn scratch(&self) -> io::Result<Arc<dyn Scratch>>;
}

/// A file with no name, for what need not outlive the process. It goes when it is dropped.
#[async_trait]
pub trait Scratch: Send + Sync {
    async fn read_at(&self, offset: u64, length: usize) -> io::Result<Bytes>;

    async fn write_at(&self, offset: u64, bytes: Bytes) -> io::Result<()>;
}

#[async_trait]
pub trait AppendFile: Send {
    async fn append(&mut self, bytes: Vec<u8>) -> io::Result<()>;
}
