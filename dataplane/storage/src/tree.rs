use std::sync::Arc;

use serde::{Deserialize, Serialize};
use toji_encoding::key::DatabaseId;
use toji_encoding::{KeyRange, Timestamp};

use crate::FileName;
use crate::file::Section;

/// The versions of a file's section that lie within a range, up to a ceiling.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    pub(crate) section: Section,
    /// The database whose keys the section's are taken to be.
    pub(crate) database: DatabaseId,
    /// Stored keys, all within that database.
    pub(crate) range: KeyRange,
    pub(crate) ceiling: Timestamp,
    /// The whole section's size.
    pub(crate) bytes: u64,
}

/// Views that were written together: sorted, and with no key in common.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run(pub(crate) Arc<[View]>);

impl Run {
    pub fn files(&self) -> impl Iterator<Item = FileName> {
        self.0.iter().map(|view| view.section.file)
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.0.iter().map(|view| view.bytes).sum()
    }

    pub(crate) fn view_of(&self, key: &[u8]) -> Option<&View> {
        let view = self.0.get(self.0.partition_point(|view| *view.range.end <= *key))?;
        view.range.contains(key).then_some(view)
    }

    pub(crate) fn views_in(&self, range: &KeyRange) -> &[View] {
        let rest = &self.0[self.0.partition_point(|view| view.range.end <= range.start)..];
        &rest[..rest.partition_point(|view| view.range.start < range.end)]
    }

    pub fn clip(&self, range: &KeyRange) -> Self {
        let clip = |view: &View| Some(View { range: view.range.intersect(range)?, ..view.clone() });
        Self(self.views_in(range).iter().filter_map(clip).collect())
    }
}

/// The stored part of a split: its runs, the latest added first. It is cheap to clone.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tree(Arc<[Run]>);

impl Tree {
    fn of(runs: impl IntoIterator<Item = Run>) -> Self {
        Self(runs.into_iter().filter(|run| !run.0.is_empty()).collect())
    }

    pub fn runs(&self) -> &[Run] {
        &self.0
    }

    pub fn files(&self) -> impl Iterator<Item = FileName> {
        self.0.iter().flat_map(Run::files)
    }

    /// At most this much: a view counts its whole section.
    pub fn bytes(&self) -> u64 {
        self.0.iter().map(Run::bytes).sum()
    }

    pub fn add(&mut self, run: Run) {
        if !self.0.contains(&run) {
            *self = Self::of([run].into_iter().chain(self.0.iter().cloned()));
        }
    }

    pub fn clip(&self, range: &KeyRange) -> Self {
        Self::of(self.0.iter().map(|run| run.clip(range)))
    }

    /// Puts `output` in the place of `inputs`, if they are all still here.
    pub fn replace(&mut self, inputs: &[Run], output: Run) -> bool {
        let Some(at) = self.0.windows(inputs.len()).position(|runs| runs == inputs) else {
            return false;
        };
        let (before, after) = (&self.0[..at], &self.0[at + inputs.len()..]);
        *self = Self::of(before.iter().cloned().chain([output]).chain(after.iter().cloned()));
        true
    }

    /// Lets go of the views that hold nothing from `horizon` on.
    pub fn expire(&mut self, horizon: Timestamp) {
        let live = |view: &&View| view.section.newest >= horizon;
        *self =
            Self::of(self.0.iter().map(|run| Run(run.0.iter().filter(live).cloned().collect())));
    }
}
