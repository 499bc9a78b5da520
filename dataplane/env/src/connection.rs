//! A socket whose writes are gathered.
//!
//! HTTP/2 flushes after every frame that is not tiny, and a system call costs more than a cached
//! read. So writes go to an outbox, and a task sends all that is there once the tasks ahead of it
//! have run. Nothing waits for a timer.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};
use tonic::transport::server::Connected;

const OUTBOX_BYTES: usize = 128 << 10;
/// A buffer that has grown past this is not kept, so that idle connections stay small.
const KEPT_BYTES: usize = 64 << 10;
/// How long a connection that has been dropped waits for its peer to take the last bytes.
const LINGER: Duration = Duration::from_secs(5);

/// A peer that takes no byte for so long has gone, or will never read.
const STALL_LIMIT: Duration = Duration::from_secs(60);

pub struct Connection {
    reader: Pin<Box<dyn AsyncRead + Send>>,
    outbox: Arc<Mutex<Outbox>>,
    names: Option<Vec<String>>,
    _dropped: oneshot::Sender<()>,
}

#[derive(Default)]
struct Outbox {
    bytes: Vec<u8>,
    is_closing: bool,
    ending: Option<Result<(), io::ErrorKind>>,
    sender: Option<Waker>,
    writer: Option<Waker>,
    reader: Option<Waker>,
    last_heard: Option<Instant>,
}

/// Ends a connection from outside, as if its peer had reset it.
#[derive(Clone)]
pub struct Closer(Weak<Mutex<Outbox>>);

impl Closer {
    pub fn close(&self) {
        if let Some(outbox) = self.0.upgrade() {
            outbox.lock().end(Err(io::ErrorKind::ConnectionAborted));
        }
    }

    /// `None` once it has ended.
    pub(crate) fn last_heard(&self) -> Option<Instant> {
        let outbox = self.0.upgrade()?;
        let outbox = outbox.lock();
        outbox.last_heard.filter(|_| outbox.ending.is_none())
    }
}

impl Outbox {
    fn end(&mut self, ending: Result<(), io::ErrorKind>) {
        self.ending = Some(ending);
        wake(&mut self.writer);
        wake(&mut self.reader);
    }
}

impl Connection {
    pub(crate) fn new(
        (reader, writer): (
            impl AsyncRead + Send + 'static,
            impl AsyncWrite + Send + Unpin + 'static,
        ),
    ) -> Self {
        let outbox = Outbox { last_heard: Some(Instant::now()), ..Outbox::default() };
        let (outbox, (_dropped, dropped)) = (Arc::new(Mutex::new(outbox)), oneshot::channel());
        let shared = outbox.clone();
        tokio::spawn(async move {
            let ending = tokio::select! {
                biased;
                result = send(&shared, writer) => result.map_err(|error| error.kind()),
                () = dropped.then(|_| tokio::time::sleep(LINGER)) => return,
            };
            shared.lock().end(ending);
        });
        Self { reader: Box::pin(reader), outbox, names: None, _dropped }
    }

    pub(crate) fn proving(mut self, names: Vec<String>) -> Self {
        self.names = Some(names);
        self
    }

    /// The DNS names in the client's verified certificate. `None` unless it was accepted by TLS.
    pub fn client_names(&self) -> Option<&[String]> {
        self.names.as_deref()
    }

    pub fn closer(&self) -> Closer {
        Closer(Arc::downgrade(&self.outbox))
    }

    fn close(&self) {
        let mut outbox = self.outbox.lock();
        outbox.is_closing = true;
        wake(&mut outbox.sender);
    }
}

async fn send(outbox: &Mutex<Outbox>, mut socket: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut bytes = Vec::new();
    loop {
        std::future::poll_fn(|context| {
            let mut outbox = outbox.lock();
            if outbox.bytes.is_empty() && !outbox.is_closing {
                outbox.sender = Some(context.waker().clone());
                return Poll::Pending;
            }
            std::mem::swap(&mut bytes, &mut outbox.bytes);
            wake(&mut outbox.writer);
            Poll::Ready(())
        })
        .await;
        if bytes.is_empty() {
            return socket.shutdown().await;
        }
        let write = async { socket.write_all(&bytes).await.and(socket.flush().await) };
        timeout(STALL_LIMIT, write).await??;
        bytes.clear();
        bytes.shrink_to(KEPT_BYTES);
    }
}

fn wake(waker: &mut Option<Waker>) {
    waker.take().into_iter().for_each(Waker::wake);
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}

impl Connected for Connection {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = self.reader.as_mut().poll_read(context, buffer);
        let mut outbox = self.outbox.lock();
        match (&read, outbox.ending) {
            (_, Some(Err(io::ErrorKind::ConnectionAborted))) | (Poll::Pending, Some(Err(_))) => {
                return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
            }
            (Poll::Pending, _) => outbox.reader = Some(context.waker().clone()),
            (Poll::Ready(_), _) => outbox.last_heard = Some(Instant::now()),
        }
        read
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut outbox = self.outbox.lock();
        if let Some(ending) = outbox.ending {
            return Poll::Ready(Err(ending.err().unwrap_or(io::ErrorKind::BrokenPipe).into()));
        }
        let room = OUTBOX_BYTES - outbox.bytes.len();
        if room == 0 {
            outbox.writer = Some(context.waker().clone());
            return Poll::Pending;
        }
        let taken = &bytes[..bytes.len().min(room)];
        outbox.bytes.extend_from_slice(taken);
        wake(&mut outbox.sender);
        Poll::Ready(Ok(taken.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.close();
        let mut outbox = self.outbox.lock();
        outbox.writer = Some(context.waker().clone());
        outbox.ending.map_or(Poll::Pending, |ending| Poll::Ready(ending.map_err(io::Error::from)))
    }
}
