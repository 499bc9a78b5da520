//! The coordinator. Every node with writes or locks takes part: one decides, and the rest prepare.

use std::collections::BTreeMap;

use futures::future::join_all;
use toji_encoding::{Span, Timestamp};
use toji_node::calls::{self, Prepare, Settle};
use toji_node::{
    CatalogVersion, CommitName, Deciders, Error as NodeError, Outcome, Placed, Stamp, Write,
};
use toji_replication::LogId;

use crate::patience::Patience;
use crate::transaction::Phase;
use crate::{Error, Map, Transaction};

/// Each recheck means that yet another schema, anywhere in the instance, changed meanwhile.
const MAX_RECHECKS: usize = 100;

pub struct Commit<'a> {
    pub writes: Vec<Write>,
    pub catalog: Catalog<'a>,
    /// Kept with the outcome, so that a resent commit gets the same answer.
    pub note: u64,
}

pub enum Catalog<'a> {
    /// The writes do not depend on a schema.
    Ignore,
    /// The writes change a schema, so the commit timestamp becomes a new catalog version.
    Change,
    /// The writes were planned on this version. If the commit timestamp comes with another,
    /// `recheck` is asked, with the locks still held, and the commit goes on or is aborted.
    PlannedOn { version: CatalogVersion, recheck: &'a dyn Recheck },
}

#[async_trait::async_trait]
pub trait Recheck: Send + Sync {
    /// Whether the writes are still right under the schema at `stamp`.
    async fn still_holds(&self, stamp: Stamp) -> Result<bool, Error>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Committed {
    pub timestamp: Timestamp,
    /// [`Commit::note`].
    pub note: u64,
}

impl From<Outcome> for Committed {
    fn from(Outcome { timestamp, note, .. }: Outcome) -> Self {
        Self { timestamp, note }
    }
}

impl Committed {
    pub(crate) fn settled(answer: Result<Option<Outcome>, NodeError>) -> Result<Self, Error> {
        match answer {
            Ok(outcome) => outcome.map(Self::from).ok_or_else(|| NodeError::Forbidden.into()),
            Err(NodeError::TooOld(_)) => Err(Error::Unknown(
                "the transaction is older than the outcomes that are kept".into(),
            )),
            Err(error) => Err(error.into()),
        }
    }
}

/// One node's writes, and where each stands in the whole commit.
#[derive(Default)]
struct Share {
    writes: Vec<Placed>,
    positions: Vec<usize>,
}

/// How a try ended, when it is known not to have committed.
enum Failure {
    /// Nothing is prepared, so the writes can be shared out again by a newer map.
    Retry(NodeError),
    Final(Error),
}

impl Failure {
    fn of(error: NodeError, positions: &[usize]) -> Self {
        Self::Final(match error {
            NodeError::Unexpected(position) => Error::Unexpected { write: positions[position] },
            error => match Error::from(error) {
                // This transaction ends here, so sending its commit again would be no use.
                Error::Unavailable(cause) => Error::Aborted(cause),
                error => error,
            },
        })
    }
}

impl Transaction {
    /// Ends the transaction, whatever the result. Dropping the future leaves the outcome open.
    pub async fn commit(&self, commit: Commit<'_>) -> Result<Committed, Error> {
        if !self.change_phase(Phase::Open, Phase::Preparing) {
            if self.progress.lock().phase == Phase::Aborted {
                return Err(NodeError::Forbidden.into());
            }
            // Perhaps an earlier commit was dropped midway.
            return self.client.settle(self.id()).await;
        }
        let mut patience = Patience::default();
        let error = loop {
            match self.try_commit(&commit).await {
                Ok(result) => return result,
                Err(Failure::Final(error)) => break error,
                Err(Failure::Retry(error)) => match patience.bear(&self.client, error).await {
                    Ok(()) => {}
                    Err(error) => break error.into(),
                },
            }
        };
        self.end(&mut self.progress.lock(), None);
        Err(error)
    }

    async fn try_commit(&self, commit: &Commit<'_>) -> Result<Result<Committed, Error>, Failure> {
        let (decider, own, others) = self.share_out(&commit.writes, &self.client.map());
        let is_alone = others.is_empty();
        self.progress.lock().course.participants = 1 + others.len();
        if !is_alone {
            tracing::debug!("asking nodes to prepare");
            let prepares =
                others.into_iter().map(|(node, share)| self.prepare(node, share, decider));
            let failures = Box::pin(join_all(prepares)).await.into_iter().filter_map(Result::err);
            // The first to fail stops the others, whose errors say no more than that.
            let is_echo = |failure: &Failure| matches!(failure, Failure::Final(Error::Aborted(_)));
            failures.min_by_key(is_echo).map_or(Ok(()), Err)?;
            tracing::debug!("every participant has prepared");
        }

        let mut call = calls::Commit {
            locker: self
                .approach(decider, Phase::Preparing)
                .map_err(|error| Failure::of(error, &[]))?,
            name: self.name(),
            anchor: self.request.as_ref().map(|request| request.anchor.clone()),
            writes: own.writes,
            catalog: match commit.catalog {
                Catalog::Ignore => calls::Catalog::Ignore,
                Catalog::Change => calls::Catalog::Change,
                Catalog::PlannedOn { version, .. } => calls::Catalog::PlannedOn(version),
            },
            note: commit.note,
        };
        let (mut patience, mut rechecks) = (Patience::default(), 0);
        loop {
            self.change_phase(Phase::Preparing, Phase::Deciding);
            let error = match self.client.call(decider, &call).await {
                Ok(outcome) => return Ok(self.conclude(decider, Ok(Some(outcome)))),
                Err(NodeError::Lost) => {
                    tracing::debug!("a commit's answer was lost");
                    let settle = Settle { txn: self.id(), name: call.name };
                    return Ok(self
                        .conclude(decider, Deciders::settle(&self.client, decider, settle).await));
                }
                Err(error) => error,
            };
            self.change_phase(Phase::Deciding, Phase::Preparing);
            match (error, &commit.catalog) {
                (NodeError::StaleCatalog(stamp, ticket), Catalog::PlannedOn { recheck, .. }) => {
                    rechecks += 1;
                    if rechecks > MAX_RECHECKS
                        || !recheck.still_holds(stamp).await.map_err(Failure::Final)?
                    {
                        return Err(Failure::Final(Error::Aborted(
                            "the schema changed under the transaction".into(),
                        )));
                    }
                    (call.catalog, call.locker.ticket) =
                        (calls::Catalog::PlannedOn(stamp.catalog), Some(ticket));
                }
                (NodeError::Unexpected(position), _) => {
                    return Err(Failure::of(NodeError::Unexpected(position), &own.positions));
                }
                (error, _) if is_alone => return Err(Failure::Retry(error)),
                (error, _) => self.bear_prepared(&mut patience, error, &own.positions).await?,
            }
        }
    }

    async fn prepare(&self, node: LogId, share: Share, decider: LogId) -> Result<(), Failure> {
        let prepared = async {
            let locker =
                self.approach(node, Phase::Preparing).map_err(|error| Failure::of(error, &[]))?;
            let call = Prepare { locker, name: self.name(), decider, writes: share.writes };
            let mut patience = Patience::default();
            while let Err(error) = self.client.call(node, &call).await {
                self.approach(node, Phase::Preparing).map_err(|error| Failure::of(error, &[]))?;
                self.bear_prepared(&mut patience, error, &share.positions).await?;
            }
            Ok(())
        };
        prepared.await.inspect_err(|_| {
            self.change_phase(Phase::Preparing, Phase::Aborted);
        })
    }

    /// Once anything may be prepared, the writes stay where they are, or the transaction aborts.
    /// Nor does it wait long for a lock: snapshot reads wait for what it has prepared and cannot
    /// wound it, and the lock's holder may be making one.
    async fn bear_prepared(
        &self,
        patience: &mut Patience,
        error: NodeError,
        positions: &[usize],
    ) -> Result<(), Failure> {
        let borne = patience.bear(&self.client, error.clone()).await;
        match error {
            NodeError::NoLeader => borne,
            error => Err(error),
        }
        .map_err(|error| Failure::of(error, positions))
    }

    /// Tells the other nodes what the deciding log said. If it did not say, they will ask it.
    fn conclude(
        &self,
        decider: LogId,
        answer: Result<Option<Outcome>, NodeError>,
    ) -> Result<Committed, Error> {
        let mut progress = self.progress.lock();
        if let Ok(outcome) = &answer {
            progress.nodes.remove(&decider);
            if !progress.nodes.is_empty() {
                tracing::debug!("a commit across nodes is decided");
            }
            self.end(
                &mut progress,
                outcome.filter(|outcome| outcome.txn == self.id()).map(|outcome| outcome.timestamp),
            );
        }
        progress.nodes.clear();
        Committed::settled(answer)
    }

    /// Returns the deciding node, its share, and the other nodes' shares.
    fn share_out(&self, writes: &[Write], map: &Map) -> (LogId, Share, BTreeMap<LogId, Share>) {
        let mut shares = BTreeMap::<_, Share>::new();
        for (position, write) in writes.iter().enumerate() {
            let mut place = |node, span| {
                let share = shares.entry(node).or_default();
                share.writes.push(Placed { write: write.clone(), span });
                share.positions.push(position);
            };
            match write.span(self.id().begin) {
                Span::Key(key) => place(map.owner(&key), Span::Key(key)),
                Span::Range(range) if range.is_empty() => {}
                Span::Range(range) => map
                    .owners_of(&range)
                    .into_iter()
                    .for_each(|(node, part)| place(node, Span::Range(part))),
            }
        }
        for (&node, _) in self.progress.lock().nodes.iter().filter(|(_, ticket)| ticket.is_some()) {
            shares.entry(node).or_default();
        }
        let decider = match &self.request {
            Some(request) => map.owner(&request.anchor),
            None if shares.contains_key(&self.client.own_log()) => self.client.own_log(),
            None => shares.keys().next().copied().unwrap_or(LogId::FIRST),
        };
        (decider, shares.remove(&decider).unwrap_or_default(), shares)
    }

    fn name(&self) -> CommitName {
        self.request
            .as_ref()
            .map_or(CommitName::Txn(self.id()), |request| CommitName::Request(request.name))
    }

    fn change_phase(&self, from: Phase, to: Phase) -> bool {
        let mut progress = self.progress.lock();
        let is_allowed = progress.phase == from;
        if is_allowed {
            progress.phase = to;
        }
        is_allowed
    }
}
