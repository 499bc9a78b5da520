//! What is done once for the whole instance, by the leader of its first node: the *head*.
//!
//! The head gives out timestamps (`oracle`), keeps the list of nodes and their ranges
//! (`directory`), decides on splits (`placement`), moves them (`mover`) and deletes unused files
//! (`sweep`). Its state lies in the first node's log, so a new head carries on where the last one stopped. Every pod reaches it
//! through a [`Cluster`]. Before any of that, [`Claims`] gives the instance its bucket prefix.
//!
//! Invariants:
//! - Timestamps only rise, across heads and restarts, whatever the wall clocks say.
//! - At most one move is under way, and no range changes hands during a sweep's survey.
//! - A file is deleted only when no log refers to it and no log would accept it any more.

mod claim;
mod cluster;
mod directory;
mod echo;
mod head;
mod mover;
mod oracle;
mod placement;
mod sweep;

pub use claim::{Claim, ClaimError, Claims};
pub use cluster::{Cluster, Contact};
pub use directory::Founding;
pub use head::Settings;
pub use placement::{Hotspot, Policy, SplitStatus};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    #[error(transparent)]
    Node(#[from] toji_node::Error),
    #[error("{0}")]
    Refused(String),
}
