//! Connections as TCP gives them: bytes may be late, but none is lost unless all later ones are.

use std::collections::BTreeMap;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc::{
    UnboundedReceiver, UnboundedSender, WeakUnboundedSender, unbounded_channel,
};
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::{Audience, Connection, Listener, Network};

/// The network between all machines.
#[derive(Clone)]
pub struct Switch(Arc<Mutex<Wires>>);

struct Wires {
    now: Duration,
    seed: u64,
    latency: Duration,
    listeners: BTreeMap<String, UnboundedSender<(Reader, Writer)>>,
    links: BTreeMap<(String, String), Arc<Mutex<Link>>>,
    pipes_made: u64,
    in_flight: BTreeMap<Turn, (Arc<Mutex<Link>>, Packet)>,
}

/// When a packet is due, its pipe and its place in that. So the order in which a crash drops its
/// sockets, which Tokio does not fix, changes nothing.
type Turn = (Duration, u64, u64);

/// One direction between two machines.
#[derive(Default)]
struct Link {
    is_cut: bool,
    extra_latency: Duration,
    /// What came while it was cut, and will be sent again.
    held: Vec<Packet>,
    readers: Vec<WeakUnboundedSender<Segment>>,
}

enum Packet {
    Open { address: String, server_ends: Box<(Reader, Writer)> },
    Segment(UnboundedSender<Segment>, Segment),
}

enum Segment {
    Bytes(Bytes),
    End,
    Reset,
}

impl Switch {
    pub(super) fn new(seed: u64, latency: Duration) -> Self {
        let (listeners, links, in_flight) = Default::default();
        let now = Duration::ZERO;
        let wires = Wires { now, seed, latency, listeners, links, pipes_made: 0, in_flight };
        Self(Arc::new(Mutex::new(wires)))
    }

    pub(super) fn socket_of(&self, machine: &'static str) -> Arc<dyn Network> {
        Arc::new(Socket { switch: self.clone(), machine })
    }

    pub fn cut(&self, from: &str, to: &str) {
        self.link(from, to).lock().is_cut = true;
    }

    /// Adds up to so much to each packet's time.
    pub fn delay(&self, from: &str, to: &str, most: Duration) {
        self.link(from, to).lock().extra_latency = most;
    }

    /// Ends a cut or a delay.
    pub fn mend(&self, from: &str, to: &str) {
        let link = self.link(from, to);
        let held = {
            let mut link = link.lock();
            (link.is_cut, link.extra_latency) = (false, Duration::ZERO);
            std::mem::take(&mut link.held)
        };
        held.into_iter().for_each(|packet| self.arrive(packet));
    }

    /// Breaks the connections between two machines, and loses what is on its way.
    pub fn reset(&self, one: &str, other: &str) {
        for link in [self.link(one, other), self.link(other, one)] {
            let readers = std::mem::take(&mut link.lock().readers);
            for reader in readers.iter().filter_map(WeakUnboundedSender::upgrade) {
                reader.send(Segment::Reset).ok();
            }
        }
    }

    fn link(&self, from: &str, to: &str) -> Arc<Mutex<Link>> {
        self.0.lock().links.entry((from.into(), to.into())).or_default().clone()
    }

    pub(super) fn deliver(&self, now: Duration) {
        let due: Vec<_> = {
            let mut wires = self.0.lock();
            wires.now = now;
            wires.in_flight.extract_if(..(now, 0, 0), |_, _| true).collect()
        };
        for (_, (link, packet)) in due {
            if link.lock().is_cut { link.lock().held.push(packet) } else { self.arrive(packet) }
        }
    }

    fn arrive(&self, packet: Packet) {
        match packet {
            Packet::Segment(reader, segment) => drop(reader.send(segment)),
            Packet::Open { address, mut server_ends } => {
                let listener = self.0.lock().listeners.get(&address).cloned();
                if let Some(listener) = listener.filter(|listener| !listener.is_closed()) {
                    server_ends.1.send_segment(Segment::Bytes(Bytes::new()));
                    listener.send(*server_ends).ok();
                }
            }
        }
    }

    fn pipe(&self, from: &str, to: &str) -> (Reader, Writer) {
        let (link, (reader, segments)) = (self.link(from, to), unbounded_channel());
        link.lock().readers.retain(|reader| reader.strong_count() > 0);
        link.lock().readers.push(reader.downgrade());
        let mut wires = self.0.lock();
        wires.pipes_made += 1;
        let random = SmallRng::seed_from_u64(wires.seed.rotate_left(32) ^ wires.pipes_made);
        let last = (Duration::ZERO, wires.pipes_made, 0);
        let writer = Writer { switch: self.clone(), link, reader, random, last };
        (Reader { segments, next: Segment::Bytes(Bytes::new()) }, writer)
    }
}

struct Socket {
    switch: Switch,
    machine: &'static str,
}

#[async_trait]
impl Network for Socket {
    async fn listen(&self, address: &str, _: Audience) -> io::Result<Listener> {
        let (_, port) = address.split_once(':').ok_or(io::ErrorKind::InvalidInput)?;
        let (listener, accepted) = unbounded_channel();
        self.switch.0.lock().listeners.insert(format!("{}:{port}", self.machine), listener);
        let accepted = UnboundedReceiverStream::new(accepted).map(|ends| Ok(Connection::new(ends)));
        Ok(Listener { address: address.to_owned(), connections: accepted.boxed() })
    }

    async fn connect(&self, address: &str) -> io::Result<Connection> {
        let (server, _) = address.split_once(':').ok_or(io::ErrorKind::InvalidInput)?;
        let (server_reader, mut writer) = self.switch.pipe(self.machine, server);
        let (mut reader, server_writer) = self.switch.pipe(server, self.machine);
        let server_ends = Box::new((server_reader, server_writer));
        writer.send(Packet::Open { address: address.to_owned(), server_ends });
        match reader.segments.recv().await {
            Some(Segment::Bytes(_)) => Ok(Connection::new((reader, writer))),
            _ => Err(io::ErrorKind::ConnectionRefused.into()),
        }
    }
}

struct Reader {
    segments: UnboundedReceiver<Segment>,
    next: Segment,
}

impl AsyncRead for Reader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            match &mut self.next {
                Segment::Bytes(bytes) if bytes.is_empty() => {
                    self.next = ready!(self.segments.poll_recv(context)).unwrap_or(Segment::End);
                }
                Segment::Bytes(bytes) => {
                    buffer.put_slice(&bytes.split_to(bytes.len().min(buffer.remaining())));
                    return Poll::Ready(Ok(()));
                }
                Segment::End => return Poll::Ready(Ok(())),
                Segment::Reset => return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into())),
            }
        }
    }
}

struct Writer {
    switch: Switch,
    link: Arc<Mutex<Link>>,
    reader: UnboundedSender<Segment>,
    random: SmallRng,
    last: Turn,
}

impl Writer {
    fn send(&mut self, packet: Packet) {
        let mut wires = self.switch.0.lock();
        let longest = wires.latency + self.link.lock().extra_latency;
        // Most packets are quick.
        let due = wires.now + longest.mul_f64(self.random.random::<f64>().powi(2));
        self.last = (self.last.0.max(due), self.last.1, self.last.2 + 1);
        wires.in_flight.insert(self.last, (self.link.clone(), packet));
    }

    fn send_segment(&mut self, segment: Segment) {
        self.send(Packet::Segment(self.reader.clone(), segment));
    }
}

impl AsyncWrite for Writer {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.send_segment(Segment::Bytes(Bytes::copy_from_slice(bytes)));
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// A [`Connection`] drops its writer next, which tells the other end.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.send_segment(Segment::End);
    }
}
