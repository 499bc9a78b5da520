//! The machine's own clock, sockets and files.

#![allow(clippy::disallowed_methods)]

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use toji_encoding::Timestamp;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::tls::Tls;
use crate::{AppendFile, Audience, Connection, Disk, Listener, Network, Scratch};

pub fn wall_clock() -> Timestamp {
    Timestamp(0).plus(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

pub struct Tcp(pub watch::Receiver<Tls>);

#[async_trait]
impl Network for Tcp {
    async fn listen(&self, address: &str, audience: Audience) -> io::Result<Listener> {
        const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
        let listener = TcpListener::bind(address).await?;
        let address = listener.local_addr()?.to_string();
        let sockets = futures::stream::unfold(listener, |listener| async {
            let accepted = listener.accept().await.and_then(|(socket, _)| prompt(socket));
            if accepted.is_err() {
                // Usually there are no descriptors left, and trying again at once would spin.
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            Some((accepted, listener))
        });
        let tls = self.0.clone();
        let handshakes = sockets.map(move |socket| {
            let tls = tls.borrow().clone();
            async move {
                let accepted = timeout(HANDSHAKE_LIMIT, tls.accept(socket?, audience)).await?;
                accepted.inspect_err(|error| tracing::debug!(?audience, %error, "refused"))
            }
        });
        // Each holds a descriptor, which bounds them. With a lower bound, idle ones would shut others out.
        Ok(Listener { address, connections: handshakes.buffer_unordered(usize::MAX).boxed() })
    }

    async fn connect(&self, address: &str) -> io::Result<Connection> {
        let tls = self.0.borrow().clone();
        tls.connect(prompt(TcpStream::connect(address).await?)?, address).await
    }
}

fn prompt(socket: TcpStream) -> io::Result<TcpStream> {
    socket.set_nodelay(true).map(|()| socket)
}

/// A folder that this process has to itself.
pub struct LocalDisk {
    folder: PathBuf,
    _lock: File,
}

impl LocalDisk {
    /// Fails with [`io::ErrorKind::ResourceBusy`] while another process has the folder.
    pub fn open(folder: &Path) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let folder = folder.canonicalize()?;
        // The folder's own name must outlive a power cut too. A parent may be unreadable.
        for parent in folder.ancestors().skip(1).take(2) {
            sync_folder(parent).ok();
        }
        let lock = File::create(folder.join("lock"))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { folder, _lock: lock }),
            Err(TryLockError::WouldBlock) => {
                Err(io::Error::new(io::ErrorKind::ResourceBusy, "another Toji server is using it"))
            }
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    async fn with<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(&Path, &Path) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (folder, path) = (self.folder.clone(), self.folder.join(name));
        blocking(move || {
            work(&folder, &path).map_err(|error| {
                io::Error::new(error.kind(), format!("{}: {error}", path.display()))
            })
        })
        .await
    }
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

#[async_trait]
impl Disk for LocalDisk {
    async fn list(&self) -> io::Result<Vec<String>> {
        self.with("", |folder, _| {
            let mut names = fs::read_dir(folder)?
                .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
                .collect::<io::Result<Vec<_>>>()?;
            names.sort();
            Ok(names)
        })
        .await
    }

    async fn read(&self, name: &str) -> io::Result<Option<Bytes>> {
        self.with(name, |_, path| match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            // A killed process may have left bytes that a power cut could still take.
            result => File::open(path)?.sync_data().and(Ok(Some(result?.into()))),
        })
        .await
    }

    async fn replace(&self, name: &str, contents: Bytes) -> io::Result<()> {
        self.with(name, move |folder, path| {
            let draft = path.with_extension("draft");
            let mut file = File::create(&draft)?;
            file.write_all(&contents)?;
            file.sync_all()?;
            fs::rename(draft, path)?;
            sync_folder(folder)
        })
        .await
    }

    async fn create(&self, name: &str) -> io::Result<Box<dyn AppendFile>> {
        self.with(name, |folder, path| {
            let file = Arc::new(File::create_new(path)?);
            sync_folder(folder)?;
            Ok(Box::new(LocalFile { file, written_bytes: 0, zeroed_bytes: 0 }) as _)
        })
        .await
    }

    async fn remove(&self, name: &str) -> io::Result<()> {
        self.with(name, |folder, path| fs::remove_file(path).and_then(|()| sync_folder(folder)))
            .await
    }

    async fn scratch(&self) -> io::Result<Arc<dyn Scratch>> {
        let file = self.with("", |folder, _| tempfile::tempfile_in(folder)).await?;
        Ok(Arc::new(LocalScratch { file: Arc::new(file), written_bytes: AtomicUsize::new(0) }))
    }
}

struct LocalScratch {
    file: Arc<File>,
    written_bytes: AtomicUsize,
}

#[async_trait]
impl Scratch for LocalScratch {
    async fn read_at(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        let (file, mut bytes) = (self.file.clone(), vec![0; length]);
        blocking(move || file.read_exact_at(&mut bytes, offset).map(|()| bytes.into())).await
    }

    async fn write_at(&self, offset: u64, bytes: Bytes) -> io::Result<()> {
        // Pages that are not on the disk yet count as the pod's memory, and cannot be reclaimed.
        const SYNC_BYTES: usize = 8 << 20;
        let before = self.written_bytes.fetch_add(bytes.len(), Ordering::Relaxed);
        let (file, syncs) = (self.file.clone(), before % SYNC_BYTES + bytes.len() >= SYNC_BYTES);
        blocking(move || {
            file.write_all_at(&bytes, offset)?;
            if syncs { file.sync_data() } else { Ok(()) }
        })
        .await
    }
}

struct LocalFile {
    file: Arc<File>,
    written_bytes: u64,
    zeroed_bytes: u64,
}

#[async_trait]
impl AppendFile for LocalFile {
    async fn append(&mut self, mut bytes: Vec<u8>) -> io::Result<()> {
        // A sync that grows the file also waits for the file system's journal.
        // Writing zeros ahead lets most syncs skip that.
        const GROWTH_BYTES: u64 = 1 << 20;
        let (file, offset) = (self.file.clone(), self.written_bytes);
        self.written_bytes += bytes.len() as u64;
        if self.written_bytes > self.zeroed_bytes {
            self.zeroed_bytes = self.written_bytes.next_multiple_of(GROWTH_BYTES);
            bytes.resize((self.zeroed_bytes - offset) as usize, 0);
        }
        blocking(move || file.write_all_at(&bytes, offset).and_then(|()| file.sync_data())).await
    }
}
