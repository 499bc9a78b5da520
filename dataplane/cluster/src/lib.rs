//! What is done once for the whole instance, by the leader of its first node: the *head*.
//!
//! The head gives out timestamps (`oracle`), keeps the list of nodes and their ranges
//! (`directory`), decides on splits (`placement`), moves them (`mover`), takes checkpoints
//! (`stop`) and deletes unused files (`sweep`). Its state lies in the first node's log, so a new
//! head carries on where the last one stopped. Every pod reaches it through a [`Cluster`].
//! Before any of that, [`Claims`] gives the instance its bucket prefix.
//!
//! Invariants:
//! - Timestamps only rise, across heads and restarts, whatever the wall clocks say.
//! - At most one move is under way, and no range changes hands during a checkpoint or a survey.
//! - A file is deleted only when no log or kept checkpoint refers to it, and no log would accept it.
//! - Nothing is committed under a claim that has been released.

mod claim;
mod cluster;
mod directory;
mod echo;
mod head;
mod history;
mod images;
mod manifests;
mod mover;
mod oracle;
mod placement;
mod stop;
mod sweep;

pub use claim::{Claim, ClaimError, Claims};
pub use cluster::{Cluster, Contact};
pub use directory::Founding;
pub use head::Settings;
pub use placement::{Hotspot, Placements, Policy, SplitStatus};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    #[error(transparent)]
    Node(#[from] toji_node::Error),
    #[error("{0}")]
    Refused(String),
    /// Worth trying again.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    fn failed(cause: impl std::error::Error) -> Self {
        Self::Failed(cause.to_string())
    }
}

impl From<ClaimError> for Error {
    fn from(error: ClaimError) -> Self {
        Self::failed(error)
    }
}

impl From<toji_storage::Error> for Error {
    fn from(error: toji_storage::Error) -> Self {
        Self::Node(error.into())
    }
}
