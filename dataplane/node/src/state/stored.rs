//! What a checkpoint keeps of the logs, and how a new log starts from it.

use serde::{Deserialize, Serialize};
use toji_encoding::key::DatabaseId;
use toji_encoding::{KeyRange, Span, Timestamp};
use toji_storage::{FileName, Horizons, Tree};

use super::outcomes::Outcomes;
use super::{Split, State};
use crate::Error;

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

    pub fn image(&self, database: DatabaseId, at: Timestamp) -> Result<Image, Error> {
        let (keys, horizon) = (database.range(), self.horizons.of(database));
        if at < horizon {
            return Err(Error::TooOld(horizon));
        }
        let clip = |(range, tree): &(KeyRange, Tree)| {
            range.intersect(&keys).map(|part| (part.clone(), tree.clip(&part).up_to(at)))
        };
        Ok(Image(self.splits.iter().filter_map(clip).collect()))
    }
}

/// One database's splits at one timestamp.
#[derive(Debug, Serialize, Deserialize)]
pub struct Image(Vec<(KeyRange, Tree)>);

impl Image {
    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|(_, tree)| tree.bytes()).sum()
    }

    pub fn files(&self) -> impl Iterator<Item = FileName> {
        self.0.iter().flat_map(|(_, tree)| tree.files())
    }

    pub fn into_splits_of(self, database: DatabaseId) -> Vec<(KeyRange, Tree)> {
        let moved =
            |(range, tree): (KeyRange, Tree)| (range.moved_to(database), tree.moved_to(database));
        self.0.into_iter().map(moved).collect()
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

    /// A range that has any files already is left as it is, so a repeat changes nothing.
    pub(super) fn graft(&mut self, range: KeyRange, tree: Tree) -> bool {
        if !self.serves(&Span::Range(range.clone())) {
            return false;
        }
        self.divide(&range.start);
        self.divide(&range.end);
        for (_, split) in self.splits.range_mut(range.start..range.end) {
            if split.tree.runs().is_empty() {
                split.tree = tree.clip(&split.range);
            }
        }
        true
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
