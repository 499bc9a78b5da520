//! What the instance has been doing, for `SPANNER_SYS` and the console. This crate knows no schema.
//!
//! Each pod adds up its own statements and transactions (`recorder`), and its node samples keys.
//! Every ten seconds the head takes all that from the pods (`pods`), adds it to the present minute
//! and writes that to the bucket (`chronicle`). Any pod reads the past from there (`archive`).
//! `figures` and `heat` say what is kept, and `weights` finds out where the stored bytes lie.
//!
//! Invariants:
//! - Nothing else depends on any of this. When a pod or the bucket fails, some figures are lost.
//! - Whatever clients do, a period is bounded in size. What it leaves out still counts in its totals.
//! - While clients do nothing, no request is made of the bucket.

mod archive;
mod chronicle;
mod figures;
mod heat;
mod pods;
mod recorder;
mod weights;

use std::sync::Arc;
use std::time::Duration;

pub use archive::{FOLDER, Interval};
pub use figures::{
    Distribution, Figures, HotSplit, Shape, Statements, Top, TransactionShape, Transactions, Usage,
};
pub use heat::{Cell, Frame, Heat, group_of};
use object_store::ObjectStore;
pub use pods::{PodState, Vitals};
pub use recorder::{Attempt, Ending, Recorder, Run, Source, Totals};
use toji_cluster::Contact;
pub use toji_cluster::{Hotspot, SplitStatus};
use toji_env::Env;
use toji_node::Node;
pub use toji_node::{Contended, LockMode, LockRequest, Waits};
use toji_replication::Route;
use toji_txn::Client;
pub use weights::Weights;

use crate::archive::Archive;
use crate::chronicle::Chronicle;
use crate::weights::Scale;

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    /// It is turned off only to measure what it costs.
    pub is_on: bool,
    /// A statement or a read that takes this long is logged.
    pub slow_after: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { is_on: true, slow_after: Duration::from_secs(1) }
    }
}

/// Why the statistics cannot be had just now.
pub type Error = String;

/// The parts of a pod that its statistics come from.
pub struct Sources {
    pub node: Arc<Node>,
    pub client: Client,
    pub contact: Contact,
    pub bucket: Arc<dyn ObjectStore>,
    pub vitals: Box<dyn Fn() -> Vitals + Send + Sync>,
}

/// One pod's way to the whole instance's statistics. [`Statistics::run`] must be running.
pub struct Statistics {
    pub recorder: Recorder,
    env: Env,
    sources: Sources,
    head: Route,
    archive: Archive,
    scale: Scale,
    /// Only on the head, once it has been needed.
    chronicle: tokio::sync::Mutex<Option<Chronicle>>,
}

impl Statistics {
    /// `seeds` are the first node's pods. Up to `cache_bytes` of the past is kept in memory.
    pub fn new(
        env: Env,
        sources: Sources,
        seeds: Arc<[Arc<str>]>,
        (settings, cache_bytes): (Settings, usize),
    ) -> Arc<Self> {
        let statistics = Arc::new(Self {
            recorder: Recorder::new(settings),
            head: Route::new(sources.client.peers().clone(), seeds),
            archive: Archive::new(sources.bucket.clone(), cache_bytes),
            scale: Scale::default(),
            chronicle: Default::default(),
            env,
            sources,
        });
        statistics.answer_pods();
        statistics.answer_as_head();
        statistics
    }

    /// All the instance's splits, in order.
    pub async fn splits(&self) -> Result<Vec<SplitStatus>, Error> {
        self.sources.contact.splits(toji_txn::Map::all_keys()).await.map_err(explain)
    }
}

fn explain(cause: impl std::fmt::Display) -> Error {
    cause.to_string()
}
