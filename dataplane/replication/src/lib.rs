//! One Raft log, on openraft, and the lease of its leader.
//!
//! A [`Replica`] is one pod's copy of the log. It feeds committed commands, as bytes, to a
//! [`Machine`]. While it leads it has a [`Tenure`], through which commands are proposed.
//! Other pods find that leader with a [`Route`].
//!
//! Invariants:
//! - A tenure begins with every earlier command applied, and nothing that it proposed can be
//!   applied after a later tenure has begun.
//! - While [`Tenure::holds_lease`], no other pod can lead. This depends on clocks' rates only.
//! - A member id belongs to one disk. A pod that lost its disk joins under a new one.
//! - The log is cut only behind a snapshot that the machine has called durable.

mod log_store;
mod machine;
mod outlook;
mod pieces;
mod replica;
mod route;
mod segments;
mod tenure;
mod transport;

use std::fmt;

use bytes::Bytes;
pub use machine::{Applied, Machine, SnapshotStep};
use openraft::impls::TokioRuntime;
use openraft::rt::deterministic_rng::DeterministicRng;
pub use replica::{Replica, Standing};
pub use route::{NotLeader, Route, RouteError};
use serde::{Deserialize, Serialize};
pub use tenure::{Deposed, Tenure};

/// The names of the files in which a disk holds its log.
pub async fn files(disk: &dyn toji_env::Disk) -> std::io::Result<Vec<String>> {
    let mut names = disk.list().await?;
    names.retain(|name| name == machine::SNAPSHOT_FILE || segments::number_of(name).is_some());
    Ok(names)
}

/// Names a log for as long as its instance lives. It is never used again.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct LogId(pub u32);

impl LogId {
    /// The first node's log, which also holds the instance's directory and oracle.
    pub const FIRST: Self = Self(1);
}

/// One disk's place in a log.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: u64,
    pub address: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Command(Bytes);

impl fmt::Display for Command {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} bytes", self.0.len())
    }
}

openraft::declare_raft_types!(
    Types:
        D = Command,
        R = Vec<bool>,
        LeaderId = openraft::impls::leader_id_std::LeaderId<u64, u64>,
        AsyncRuntime = DeterministicRng<TokioRuntime>,
);

type Raft = openraft::Raft<Types, machine::Driver>;
