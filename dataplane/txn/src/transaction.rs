use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join_all;
use parking_lot::Mutex;
use toji_encoding::Timestamp;
use toji_node::calls::{Confirm, Finish, Lock, LockedRead, Locker};
use toji_node::{Row, Ticket, TxnId};
use toji_replication::LogId;

use crate::patience::patiently;
use crate::{Client, Error, Read};

/// Names a commit that has no transaction id known to the client, so that it is applied once.
#[derive(Debug, Clone)]
pub struct RequestId {
    pub name: u128,
    /// A stored key that every resend computes alike. Its owner decides the commit.
    pub anchor: Bytes,
}

#[derive(Debug, Clone, Default)]
pub struct Begin {
    /// The lower wins a conflict. It is the begin timestamp unless inherited from an earlier attempt.
    pub priority: Option<Timestamp>,
    pub request: Option<RequestId>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Open,
    Preparing,
    /// The deciding log may have the commit, so only it can say how this ends.
    Deciding,
    Committed,
    Aborted,
}

#[derive(Default)]
pub(crate) struct Progress {
    pub phase: Phase,
    /// The nodes that may hold locks, with the tickets of those that are known to.
    pub nodes: BTreeMap<LogId, Option<Ticket>>,
    pub tag: u32,
    pub course: Course,
}

/// How a transaction went, for statistics.
#[derive(Debug, Clone, Copy, Default)]
pub struct Course {
    /// The nodes that took part in its commit.
    pub participants: usize,
    /// Whether it had to end before its commit, and was not merely rolled back.
    pub was_aborted: bool,
}

/// A read-write transaction. It keeps its locks alive; dropping it releases them.
pub struct Transaction {
    pub(crate) client: Client,
    pub(crate) request: Option<RequestId>,
    pub(crate) progress: Arc<Mutex<Progress>>,
    id: TxnId,
    priority: Timestamp,
}

impl Transaction {
    pub(crate) fn new(
        client: Client,
        id: TxnId,
        begin: Begin,
        progress: Arc<Mutex<Progress>>,
    ) -> Self {
        Self {
            client,
            id,
            priority: begin.priority.unwrap_or(id.begin),
            request: begin.request,
            progress,
        }
    }

    pub fn id(&self) -> TxnId {
        self.id
    }

    pub fn priority(&self) -> Timestamp {
        self.priority
    }

    /// Names it in the statistics of locks.
    pub fn set_tag(&self, tag: u32) {
        self.progress.lock().tag = tag;
    }

    pub fn course(&self) -> Course {
        self.progress.lock().course
    }

    /// Locks what a page covers, and reads its latest committed versions.
    pub async fn read(&self, read: &mut Read, lock: Lock) -> Result<Vec<Row>, Error> {
        match patiently!(&self.client, self.read_once(read, lock).await).map_err(Error::from) {
            Err(Error::Aborted(reason)) => Err(self.abort(reason)),
            result => result,
        }
    }

    /// Rolls back, and gives the error to report. That is not `Aborted` if a commit has begun.
    pub fn abort(&self, reason: impl Into<String>) -> Error {
        self.rollback();
        let mut progress = self.progress.lock();
        progress.course.was_aborted |= progress.phase == Phase::Aborted;
        match progress.phase {
            Phase::Aborted => Error::Aborted(reason.into()),
            _ => Error::Refused("The transaction has already been asked to commit".into()),
        }
    }

    async fn read_once(&self, read: &mut Read, lock: Lock) -> Result<Vec<Row>, toji_node::Error> {
        let Some((node, page)) = read.next_page(&self.client.map()) else { return Ok(Vec::new()) };
        let call = LockedRead { locker: self.approach(node, Phase::Open)?, page, lock };
        let (rows, ticket) = self.client.call(node, &call).await?;
        self.keep_ticket(node, ticket)?;
        // What is as it was when the transaction began fits all that it has read since.
        if rows.changed_at > self.id.begin && self.progress.lock().nodes.len() > 1 {
            Box::pin(self.confirm_all_but(node)).await?;
        }
        Ok(read.advance(&call.page, rows).rows)
    }

    /// A transaction that was wounded on one node must not be shown its wounder's writes on another.
    async fn confirm_all_but(&self, node: LogId) -> Result<(), toji_node::Error> {
        let nodes = self.progress.lock().nodes.clone();
        let others = nodes.into_iter().filter(|(other, ticket)| *other != node && ticket.is_some());
        let confirm = |(other, _)| async move {
            self.client.call(other, &Confirm(self.approach(other, Phase::Open)?)).await
        };
        try_join_all(others.map(confirm)).await.map(drop).map_err(|error| match error {
            // The node has left the instance, and its locks with it.
            toji_node::Error::Moved => toji_node::Error::Wounded,
            error => error,
        })
    }

    /// Releases the locks, unless the commit has begun. Later calls fail with `Aborted`.
    pub fn rollback(&self) {
        let mut progress = self.progress.lock();
        if progress.phase == Phase::Open {
            self.end(&mut progress, None);
        }
    }

    /// The next try after `Aborted`, with the same priority and request.
    pub async fn again(&self) -> Result<Self, Error> {
        self.client
            .begin(Begin { priority: Some(self.priority), request: self.request.clone() })
            .await
    }

    /// Notes that `node` is about to be asked for locks, which is right only in this phase.
    pub(crate) fn approach(&self, node: LogId, phase: Phase) -> Result<Locker, toji_node::Error> {
        let mut progress = self.progress.lock();
        if progress.phase != phase {
            return Err(toji_node::Error::Forbidden);
        }
        Ok(Locker {
            txn: self.id,
            priority: self.priority,
            tag: progress.tag,
            ticket: *progress.nodes.entry(node).or_default(),
        })
    }

    /// Two calls that crossed may have been given their locks under different tickets.
    pub(crate) fn keep_ticket(&self, node: LogId, ticket: Ticket) -> Result<(), toji_node::Error> {
        match self.progress.lock().nodes.get_mut(&node).map(|kept| *kept.get_or_insert(ticket)) {
            Some(kept) if kept == ticket => Ok(()),
            _ => Err(toji_node::Error::Wounded),
        }
    }

    pub(crate) fn end(&self, progress: &mut Progress, committed_at: Option<Timestamp>) {
        progress.phase = if committed_at.is_some() { Phase::Committed } else { Phase::Aborted };
        for node in std::mem::take(&mut progress.nodes).into_keys() {
            self.client.finish_later(node, Finish { txn: self.id, committed_at });
        }
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.client.forget(self.id);
        let mut progress = self.progress.lock();
        if progress.phase != Phase::Deciding {
            self.end(&mut progress, None);
        }
    }
}
