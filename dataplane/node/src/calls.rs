//! All that a node's leader can be asked. A [`crate::Link`] sends these.

use std::collections::BTreeSet;
use std::future::Future;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toji_encoding::{CellSet, KeyRange, Timestamp};
use toji_env::peers::Lane;
use toji_replication::LogId;
use toji_storage::{FileName, Horizons, Keys, Run, Tree};

use crate::{
    CatalogVersion, CommitName, Error, Handoff, Leader, Outcome, Page, Placed, Rows, Stamp, Stored,
    Ticket, TxnId,
};

pub trait Call: Sync {
    type Answer: DeserializeOwned + Send;
    const LANE: Lane;

    fn wire(&self) -> impl Serialize + Send + Sync;
    fn run(&self, leader: &Leader) -> impl Future<Output = Result<Self::Answer, Error>> + Send;
}

/// Declares each call once: its lane, the leader's method, and its answer. Add new ones at the end.
macro_rules! calls {
    ($($name:ident on $lane:ident: $method:ident -> $answer:ty;)*) => {
        #[derive(Deserialize)]
        pub(crate) enum Request { $($name($name)),* }

        #[derive(Serialize)]
        enum RequestRef<'a> { $($name(&'a $name)),* }

        #[derive(Serialize)]
        #[serde(untagged)]
        pub(crate) enum Answer { $($name($answer)),* }

        impl Request {
            pub(crate) async fn run(self, leader: &Leader) -> Result<Answer, Error> {
                match self { $(Self::$name(call) => Box::pin(call.run(leader)).await.map(Answer::$name)),* }
            }
        }

        $(impl Call for $name {
            type Answer = $answer;
            const LANE: Lane = Lane::$lane;

            fn wire(&self) -> impl Serialize + Send + Sync {
                RequestRef::$name(self)
            }

            fn run(&self, leader: &Leader) -> impl Future<Output = Result<$answer, Error>> + Send {
                leader.$method(self)
            }
        })*
    };
}

calls! {
    Barrier on Urgent: barrier -> (Stamp, u64);
    LockedRead on Rows: locked_read -> (Rows, Ticket);
    Commit on Rows: commit -> Outcome;
    Prepare on Rows: prepare -> ();
    Finish on Rows: finish -> ();
    KeepAlive on Urgent: keep_alive -> ();
    Settle on Urgent: settle -> Option<Outcome>;
    Find on Urgent: find -> Option<Outcome>;
    Unload on Rows: unload -> Vec<Tree>;
    Freeze on Rows: freeze -> Handoff;
    Adopt on Rows: adopt -> ();
    Release on Urgent: release -> ();
    Survey on Rows: survey -> Surveyed;
    Expire on Urgent: expire -> ();
    Describe on Rows: describe -> Option<(u64, Vec<SplitSummary>)>;
    Divide on Urgent: divide -> ();
    Merge on Urgent: merge -> ();
    HandOver on Urgent: hand_over -> ();
    Ingest on Rows: ingest -> ();
    Persist on Rows: persist -> Stored;
    Confirm on Rows: confirm -> ();
    Graft on Rows: graft -> ();
    Pace on Rows: pace -> u64;
    Probe on Rows: probe -> (Option<Bytes>, Ticket);
}

/// Asks how far the log must be applied for reads up to a stamp that the oracle has `reached`,
/// or else up to a new one.
#[derive(Debug, Serialize, Deserialize)]
pub struct Barrier {
    pub reached: Option<Stamp>,
}

/// Who asks for locks.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Locker {
    pub txn: TxnId,
    /// The lower wins a conflict.
    pub priority: Timestamp,
    /// From this node's earlier answers, if there were any.
    pub ticket: Option<Ticket>,
    /// Stands for the client's transaction tag in the statistics of locks, or is 0.
    pub tag: u32,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Lock {
    pub cells: CellSet,
    /// Keeps other writers off the rows, and readers off the cells, which may be none.
    pub exclusive: bool,
}

/// Locks a page's spans, and reads their latest versions.
#[derive(Debug, Serialize, Deserialize)]
pub struct LockedRead {
    pub locker: Locker,
    pub page: Page,
    pub lock: Lock,
}

/// Fails unless the transaction still holds all the locks that it was given.
#[derive(Debug, Serialize, Deserialize)]
pub struct Confirm(pub Locker);

/// Decides a transaction, with this node's own writes. Any other nodes have prepared.
#[derive(Debug, Serialize, Deserialize)]
pub struct Commit {
    pub locker: Locker,
    pub name: CommitName,
    /// For a request: a key of this node's, by which every resend finds its way here.
    pub anchor: Option<Bytes>,
    pub writes: Vec<Placed>,
    pub catalog: Catalog,
    pub note: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Catalog {
    Ignore,
    Change,
    PlannedOn(CatalogVersion),
}

/// Logs a transaction's locks and writes, and leaves its fate to another log.
#[derive(Debug, Serialize, Deserialize)]
pub struct Prepare {
    pub locker: Locker,
    pub name: CommitName,
    pub decider: LogId,
    pub writes: Vec<Placed>,
}

/// Ends a transaction here: applies or drops what it prepared, and releases its locks.
#[derive(Debug, Serialize, Deserialize)]
pub struct Finish {
    pub txn: TxnId,
    pub committed_at: Option<Timestamp>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct KeepAlive(pub Vec<TxnId>);

/// Reports the commit of this name, or else forbids this transaction for good.
#[derive(Debug, Serialize, Deserialize)]
pub struct Settle {
    pub txn: TxnId,
    pub name: CommitName,
}

/// Reports the commit of this name, if there has been one.
#[derive(Debug, Serialize, Deserialize)]
pub struct Find(pub CommitName);

/// Readies a range for a move: flushes if it has much in memory, and gives its splits' views.
#[derive(Debug, Serialize, Deserialize)]
pub struct Unload(pub KeyRange);

/// A range on its way between two logs. Each step can be repeated, and a log ignores the steps
/// of any move older than the last that it took part in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub epoch: u64,
    pub range: KeyRange,
}

/// Stops serving the range, and gives all that the next owner needs.
#[derive(Debug, Serialize, Deserialize)]
pub struct Freeze(pub Move);

#[derive(Debug, Serialize, Deserialize)]
pub struct Adopt(pub Move, pub Handoff);

/// Forgets a frozen range that has been adopted.
#[derive(Debug, Serialize, Deserialize)]
pub struct Release(pub Move);

/// Refuses new files that are outdated in this generation, and reports what is in use.
#[derive(Debug, Serialize, Deserialize)]
pub struct Survey {
    pub generation: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Surveyed {
    pub files: BTreeSet<FileName>,
    /// When the oldest prepared transaction began.
    pub oldest_prepared: Option<Timestamp>,
}

/// Lets versions go, and outcomes from before the usual horizon.
#[derive(Debug, Serialize, Deserialize)]
pub struct Expire(pub Horizons);

/// Adopts new files, whose versions have this timestamp, for a range that the node serves.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ingest {
    pub range: KeyRange,
    pub run: Run,
    pub timestamp: Timestamp,
}

/// Waits until compaction leaves room for a load, and gives the generation for its files.
#[derive(Debug, Serialize, Deserialize)]
pub struct Pace;

/// Locks the range of some sorted keys, and finds the first that lacks a row, or that has one.
#[derive(Debug, Serialize, Deserialize)]
pub struct Probe {
    pub locker: Locker,
    pub keys: Keys,
    pub wants_rows: bool,
}

/// Makes each range a split with these views, whose files an image holds.
#[derive(Debug, Serialize, Deserialize)]
pub struct Graft(pub Vec<(KeyRange, Tree)>);

/// Puts every commit up to a stamp in the bucket, and lists the files.
#[derive(Debug, Serialize, Deserialize)]
pub struct Persist(pub Stamp);

/// Lists the node's splits and gives the list's version, unless that is known already.
#[derive(Debug, Serialize, Deserialize)]
pub struct Describe {
    pub known_version: Option<u64>,
    /// Only a split above this size is given its middle.
    pub large_bytes: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SplitSummary {
    pub range: KeyRange,
    pub bytes: u64,
    pub middle: Option<Bytes>,
}

/// Makes a split begin at each of these keys.
#[derive(Debug, Serialize, Deserialize)]
pub struct Divide(pub Vec<Bytes>);

/// Joins the split that begins at each of these keys to the one before it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Merge(pub Vec<Bytes>);

/// Passes the leadership to the pod at this address.
#[derive(Debug, Serialize, Deserialize)]
pub struct HandOver(pub Arc<str>);
