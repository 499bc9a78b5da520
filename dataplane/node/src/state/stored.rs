//! What a checkpoint keeps of the logs, and how a new log starts from it.

use serde::{Deserialize, Serialize};
use toji_encoding::{KeyRange, Timestamp};
use toji_storage::{FileName, Horizons, Tree};

use super::outcomes::Outcomes;
use super::{Split, State};

/// The files of one node, or of several, as they were at one timestamp.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Stored {
    /// In key order.
    splits: Vec<(KeyRange, Tree)>,
    outcomes: Outcomes,
    horizons: Horizons,
}

impl Stored {
    /// `None` unless the nodes' splits cover `keys`, each key once.
    pub fn join(nodes: Vec<Self>, keys: &KeyRange) -> Option<Self> {
        let mut all = Self::default();
        for node in nodes {
            all.splits.extend(node.splits);
            all.outcomes.absorb(node.outcomes);
            all.horizons.advance(&node.horizons);
        }
        all.splits.sort_by(|a, b| a.0.start.cmp(&b.0.start));
        let reached = (all.splits.iter()).try_fold(&keys.start, |reached, (range, _)| {
            (range.start == *reached).then_some(&range.end)
        });
        (reached == Some(&keys.end)).then_some(all)
    }

    pub fn files(&self) -> impl Iterator<Item = FileName> {
        self.splits.iter().map(|(_, tree)| tree).chain(self.outcomes.trees()).flat_map(Tree::files)
    }
}

impl State {
    /// It is whole if every commit up to `at` has been flushed.
    pub fn stored(&self, at: Timestamp) -> Stored {
        let splits = self.splits().filter(|split| !split.holds_outcomes());
        // No copy that a move made is as new as the log's own.
        let epoch = self.last_move_epoch + 1;
        let mut outcomes =
            self.inherited.clone().with(self.log, epoch, self.outcomes().tree.clone());
        outcomes.change(|tree| *tree = tree.up_to(at));
        Stored {
            splits: splits.map(|split| (split.range.clone(), split.tree.up_to(at))).collect(),
            outcomes,
            horizons: self.horizons.clone(),
        }
    }

    pub(super) fn restore(&mut self, Stored { splits, mut outcomes, horizons }: Stored) {
        self.splits.retain(|_, split| split.holds_outcomes());
        for (range, tree) in splits {
            self.insert_split(Split { tree, ..Split::new(range) });
        }
        self.outcomes_mut().tree = outcomes.take(self.log).unwrap_or_default();
        (self.inherited, self.horizons) = (outcomes, horizons);
    }
}
