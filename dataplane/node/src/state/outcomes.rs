//! The outcomes that other logs decided, and that this one may be asked about.
//!
//! A resent request goes to whoever owns its anchor then, and a log that leaves bequeaths all it
//! decided. The heir only refers to the other log's files until they expire: compacting them with
//! its own would copy an hour's outcomes at every move.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use toji_encoding::Timestamp;
use toji_replication::LogId;
use toji_storage::Tree;

/// Each log's stored outcomes, as of a move's epoch. A later one has all that an earlier one had.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Outcomes(BTreeMap<LogId, (u64, Tree)>);

impl Outcomes {
    pub fn trees(&self) -> impl Iterator<Item = &Tree> {
        self.0.values().map(|(_, tree)| tree)
    }

    pub fn with(mut self, log: LogId, epoch: u64, tree: Tree) -> Self {
        self.0.insert(log, (epoch, tree));
        self
    }

    pub fn take(&mut self, log: LogId) -> Option<Tree> {
        self.0.remove(&log).map(|(_, tree)| tree)
    }

    pub fn absorb(&mut self, other: Self) {
        for (log, (epoch, tree)) in other.0 {
            if self.0.get(&log).is_none_or(|(own, _)| *own <= epoch) {
                self.0.insert(log, (epoch, tree));
            }
        }
    }

    pub fn change(&mut self, change: impl Fn(&mut Tree)) {
        self.0.values_mut().for_each(|(_, tree)| change(tree));
    }

    pub fn expire(&mut self, horizon: Timestamp) {
        self.change(|tree| tree.expire(horizon));
        self.0.retain(|_, (_, tree)| !tree.runs().is_empty());
    }
}
