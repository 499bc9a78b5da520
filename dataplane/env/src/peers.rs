//! Calls between pods.
//!
//! A pod keeps one gRPC stream to each pod that it calls, for each [`Lane`]. Calls on a stream
//! reach their handlers in order, and those that are ready together share one write. Nothing is
//! ever sent twice: a caller learns whether a failed call may have run, and decides.

use std::collections::BTreeMap;
use std::future::Future;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use parking_lot::{Mutex, RwLock};
use serde::Serialize;
use serde::de::DeserializeOwned;
use toji_encoding::record;
use toji_proto::toji::v1::Frame;
use toji_proto::toji::v1::peer_client::PeerClient;
use toji_proto::toji::v1::peer_server::{Peer, PeerServer};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;
use tonic::{Request, Response, Status, Streaming};

use crate::Env;

const MAX_FRAME_BYTES: usize = 1 << 30;

/// The layer that a call is for.
#[derive(Debug, Clone, Copy)]
pub enum Service {
    Replication = 1,
    Node = 2,
    Oracle = 3,
    Directory = 4,
    Greeting = 5,
    Rows = 6,
    Report = 7,
    Warm = 8,
    Echo = 9,
    Statistics = 10,
    History = 11,
    Spare = 12,
}

/// Heartbeats and timestamps have a connection of their own, so that rows never delay them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Urgent,
    Log,
    Rows,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error("{0}")]
    NotDelivered(String),
    #[error("the connection broke before the answer came")]
    Lost,
}

type Answer = Result<Bytes, CallError>;
type Handler = Arc<dyn Fn(&[u8]) -> Result<BoxFuture<'static, Vec<u8>>, String> + Send + Sync>;
type Link = mpsc::UnboundedSender<(Frame, oneshot::Sender<Answer>)>;

#[derive(Clone)]
pub struct Peers(Arc<Shared>);

struct Shared {
    env: Env,
    address: Arc<str>,
    claim: AtomicU64,
    handlers: RwLock<BTreeMap<u32, Handler>>,
    links: Mutex<BTreeMap<Arc<str>, BTreeMap<Lane, Link>>>,
    channels: Mutex<BTreeMap<String, Channel>>,
}

impl Peers {
    /// `address` is how other pods reach this one.
    pub fn new(env: Env, address: &str) -> Self {
        Self(Arc::new(Shared {
            env,
            address: address.into(),
            claim: AtomicU64::new(0),
            handlers: RwLock::default(),
            links: Mutex::default(),
            channels: Mutex::default(),
        }))
    }

    pub fn address(&self) -> &Arc<str> {
        &self.0.address
    }

    /// From now on, calls from pods with another claim on the bucket are refused.
    pub fn set_claim(&self, claim: u64) {
        self.0.claim.store(claim, Ordering::Relaxed);
    }

    /// Answers a service's calls. The futures of one stream share a task, so they must not block.
    pub fn handle<Q, A, F>(
        &self,
        service: Service,
        handler: impl Fn(Q) -> F + Send + Sync + 'static,
    ) where
        Q: DeserializeOwned,
        A: Serialize,
        F: Future<Output = A> + Send + 'static,
    {
        let handler: Handler = Arc::new(move |payload| {
            let question = record::decode(payload).map_err(|error| error.to_string())?;
            Ok(handler(question).map(|answer| record::encode(&answer)).boxed())
        });
        self.0.handlers.write().insert(service as u32, handler);
    }

    /// Sends a call at once; the future only waits for its answer.
    pub fn call<Q: Serialize, A: DeserializeOwned>(
        &self,
        address: &str,
        lane: Lane,
        service: Service,
        question: &Q,
    ) -> impl Future<Output = Result<A, CallError>> + Send + use<Q, A> {
        let frame = Frame {
            service: service as u32,
            claim: self.0.claim.load(Ordering::Relaxed),
            payload: record::encode(question).into(),
            ..Frame::default()
        };
        let answer = if *address == *self.0.address {
            let answer = self.dispatch(&frame).map_err(CallError::NotDelivered);
            async { Ok(Bytes::from(answer?.await)) }.left_future()
        } else {
            self.send(address, lane, frame)
                .map(|answer| answer.unwrap_or(Err(CallError::Lost)))
                .right_future()
        };
        async { record::decode(&answer.await?).map_err(|_| CallError::Lost) }
    }

    /// A channel to a pod's internal port, for calls that are forwarded whole.
    pub fn channel(&self, address: &str) -> std::io::Result<Channel> {
        let mut channels = self.0.channels.lock();
        if !channels.contains_key(address) {
            channels.insert(address.to_owned(), self.0.env.channel(address)?);
        }
        Ok(channels[address].clone())
    }

    pub fn service(&self) -> PeerServer<Self> {
        PeerServer::new(self.clone()).max_decoding_message_size(MAX_FRAME_BYTES)
    }

    /// Lets go of the handlers, which hold the rest of the pod.
    pub fn close(&self) {
        let handlers = std::mem::take(&mut *self.0.handlers.write());
        drop(handlers);
        self.0.links.lock().clear();
    }

    fn send(&self, address: &str, lane: Lane, frame: Frame) -> oneshot::Receiver<Answer> {
        let (sender, answer) = oneshot::channel();
        let mut call = (frame, sender);
        let mut links = self.0.links.lock();
        if let Some(link) = links.get(address).and_then(|lanes| lanes.get(&lane)) {
            match link.send(call) {
                Ok(()) => return answer,
                Err(returned) => call = returned.0,
            }
        }
        let (link, calls) = mpsc::unbounded_channel();
        link.send(call).expect("the receiver is right here");
        links.entry(address.into()).or_default().insert(lane, link);
        tokio::spawn(run_link(self.0.env.clone(), address.to_owned(), calls));
        answer
    }

    fn dispatch(&self, frame: &Frame) -> Result<BoxFuture<'static, Vec<u8>>, String> {
        let own_claim = self.0.claim.load(Ordering::Relaxed);
        if frame.claim != 0 && own_claim != 0 && frame.claim != own_claim {
            return Err(format!("the caller holds claim {}, not {own_claim}", frame.claim));
        }
        let handler = self.0.handlers.read().get(&frame.service).cloned();
        handler.ok_or("the pod is starting or stopping")?(&frame.payload)
    }
}

/// Carries calls until the connection breaks. The next call then makes a new link.
async fn run_link(
    env: Env,
    address: String,
    mut calls: mpsc::UnboundedReceiver<(Frame, oneshot::Sender<Answer>)>,
) {
    let (frames, outgoing) = mpsc::unbounded_channel();
    let connect = async {
        let mut client =
            PeerClient::new(env.channel(&address)?).max_decoding_message_size(MAX_FRAME_BYTES);
        Ok::<_, Status>(client.exchange(UnboundedReceiverStream::new(outgoing)).await?.into_inner())
    };
    let reason = match connect.await {
        Err(status) => format!("cannot reach {address}: {}", status.message()),
        Ok(mut answers) => {
            let mut waiting = BTreeMap::new();
            for id in 0.. {
                tokio::select! {
                    biased;
                    call = calls.recv() => {
                        let Some((frame, caller)) = call else { return };
                        waiting.insert(id, caller);
                        frames.send(Frame { id, ..frame }).ok();
                    }
                    answer = answers.next() => {
                        let Some(Ok(frame)) = answer else { break };
                        let answer = match frame.refusal.is_empty() {
                            true => Ok(frame.payload),
                            false => Err(CallError::NotDelivered(frame.refusal)),
                        };
                        waiting.remove(&frame.id).map(|caller| caller.send(answer));
                    }
                }
            }
            format!("the connection to {address} broke")
        }
    };
    calls.close();
    while let Some((_, caller)) = calls.recv().await {
        caller.send(Err(CallError::NotDelivered(reason.clone()))).ok();
    }
}

#[tonic::async_trait]
impl Peer for Peers {
    type ExchangeStream = UnboundedReceiverStream<Result<Frame, Status>>;

    async fn exchange(
        &self,
        request: Request<Streaming<Frame>>,
    ) -> Result<Response<Self::ExchangeStream>, Status> {
        let (answers, outgoing) = mpsc::unbounded_channel();
        let (peers, mut calls) = (self.clone(), request.into_inner());
        tokio::spawn(async move {
            let mut running = FuturesUnordered::new();
            let mut connected = true;
            loop {
                let answer = tokio::select! {
                    biased;
                    Some((id, payload)) = running.next() => {
                        Frame { id, payload: Bytes::from(payload), ..Frame::default() }
                    }
                    call = calls.next(), if connected => {
                        // A call runs to its end even if its caller is gone.
                        let Some(Ok(call)) = call else { connected = false; continue };
                        let id = call.id;
                        match peers.dispatch(&call) {
                            Ok(answer) => { running.push(answer.map(move |bytes| (id, bytes))); continue }
                            Err(refusal) => Frame { id, refusal, ..Frame::default() },
                        }
                    }
                    else => break,
                };
                answers.send(Ok(answer)).ok();
            }
        });
        Ok(Response::new(UnboundedReceiverStream::new(outgoing)))
    }
}
