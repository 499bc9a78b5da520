//! Raft's messages, over the streams between pods.

use std::future::Future;
use std::io;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt};
use openraft::BasicNode;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::v2::RaftNetworkV2;
use openraft::network::{RPCOption, RaftNetworkFactory};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, VoteOf};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toji_encoding::record;
use toji_env::peers::{Lane, Peers, Service};

use crate::outlook::Outlook;
use crate::{LogId, Member, Raft, Types};

const APPENDS_IN_FLIGHT: usize = 16;

#[derive(Serialize, Deserialize)]
pub struct Envelope {
    /// `None` is for whichever log the pod has.
    pub log: Option<LogId>,
    /// A pod with a new disk must not answer for the member that it was.
    pub member: Option<u64>,
    pub message: Message,
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Snapshot(VoteOf<Types>, SnapshotMetaOf<Types>, Bytes),
    Transfer(TransferLeaderRequest<Types>),
    /// Asks the leader to make this member the voter at its address.
    Join(Member),
    Outlook,
}

/// An [`AppendError`] in a form that can be sent.
#[derive(Serialize, Deserialize)]
enum Refusal {
    Conflict(LogIdOf<Types>, Option<Vec<LogIdOf<Types>>>),
    HigherVote(VoteOf<Types>),
}

impl From<AppendError<Types>> for Refusal {
    fn from(error: AppendError<Types>) -> Self {
        match error {
            AppendError::Conflict { log_id, hint } => {
                Self::Conflict(log_id, hint.map(|hint| hint.log_ids))
            }
            AppendError::HigherVote(vote) => Self::HigherVote(vote),
        }
    }
}

impl From<Refusal> for AppendError<Types> {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Conflict(log_id, hint) => {
                Self::Conflict { log_id, hint: hint.map(ConflictHint::new) }
            }
            Refusal::HigherVote(vote) => Self::HigherVote(vote),
        }
    }
}

/// Each message's own answer, encoded, or why there is none.
pub type Answer = Result<Bytes, String>;

pub async fn answer(raft: &Raft, message: Message) -> Answer {
    fn encode<T: Serialize>(result: Result<T, impl ToString>) -> Answer {
        result.map(|answer| record::encode(&answer).into()).map_err(|error| error.to_string())
    }
    match message {
        Message::Append(request) => {
            encode(raft.append_entries(request).await.map(|r| r.map_err(Refusal::from)))
        }
        Message::Vote(request) => encode(raft.vote(request).await),
        Message::PreVote(request) => encode(raft.pre_vote(request).await),
        Message::Transfer(request) => encode(raft.handle_transfer_leader(request).await),
        Message::Snapshot(vote, meta, snapshot) => encode(
            raft.install_full_snapshot(vote, SnapshotOf::<Types, _> { meta, snapshot }).await,
        ),
        Message::Join(member) => encode(Box::pin(crate::replica::admit(raft, member)).await),
        Message::Outlook => Ok(record::encode(&Outlook::of(raft)).into()),
    }
}

pub struct Transport {
    pub peers: Peers,
    pub log: LogId,
}

impl RaftNetworkFactory<Types> for Transport {
    type Network = Link;

    async fn new_client(&mut self, id: u64, node: &BasicNode) -> Link {
        let member = Member { id, address: node.addr.clone() };
        Link { peers: self.peers.clone(), log: self.log, member, lane: Lane::Log }
    }

    async fn new_heartbeat_client(&mut self, id: u64, node: &BasicNode) -> Link {
        Link { lane: Lane::Urgent, ..self.new_client(id, node).await }
    }
}

pub struct Link {
    peers: Peers,
    log: LogId,
    member: Member,
    lane: Lane,
}

impl Link {
    fn append(
        &self,
        request: AppendEntriesRequest<Types>,
    ) -> impl Future<Output = Appended> + Send + use<> {
        let answer = self.call::<Result<_, Refusal>>(self.lane, Message::Append(request));
        answer.map(|answer| Ok(answer?.map_err(AppendError::from)))
    }

    fn call<A: DeserializeOwned>(
        &self,
        lane: Lane,
        message: Message,
    ) -> impl Future<Output = Result<A, RPCError<Types>>> + Send + use<A> {
        let envelope = Envelope { log: Some(self.log), member: Some(self.member.id), message };
        self.peers
            .call::<_, Answer>(&self.member.address, lane, Service::Replication, &envelope)
            .map(|answer| {
                let answer = answer.unwrap_or_else(|error| Err(error.to_string()));
                let answer = answer
                    .and_then(|bytes| record::decode(&bytes).map_err(|error| error.to_string()));
                answer.map_err(|cause| Unreachable::new(&io::Error::other(cause)).into())
            })
    }
}

type Appended = Result<AppendResult<Types>, RPCError<Types>>;

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Bytes;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Appended {
        self.append(request).await
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Appended>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let calls = requests.map(|request| self.append(request));
        std::future::ready(Ok(calls.buffered(APPENDS_IN_FLIGHT).boxed())).boxed()
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Lane::Urgent, Message::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Lane::Urgent, Message::PreVote(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Bytes>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            answer = self.call(Lane::Log, Message::Snapshot(vote, snapshot.meta, snapshot.snapshot)) => Ok(answer?),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(Lane::Urgent, Message::Transfer(request)).await
    }
}
