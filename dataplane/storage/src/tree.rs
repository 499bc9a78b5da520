use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use toji_encoding::key::DatabaseId;
use toji_encoding::{KeyRange, Timestamp};

use crate::FileName;
use crate::block::Entry;
use crate::file::{Section, local_bounds};

/// The versions of a file's section that lie within a range, up to a ceiling.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    pub(crate) section: Section,
    /// The database whose keys the section's are taken to be.
    pub(crate) database: DatabaseId,
    /// Stored keys, all within that database.
    pub(crate) range: KeyRange,
    pub(crate) ceiling: Timestamp,
    /// About how much of the section lies within the range.
    pub(crate) bytes: u64,
    /// Keys, without the database's id, at even steps through those bytes. They let a split be
    /// measured and halved with no request to the bucket.
    pub(crate) marks: Arc<[Bytes]>,
}

impl View {
    fn clip(&self, range: &KeyRange) -> Option<Self> {
        let range = self.range.intersect(range)?;
        let (start, end) = local_bounds(self.database, &range);
        let marks: Arc<[_]> =
            self.marks.iter().filter(|mark| (start..end).contains(&&***mark)).cloned().collect();
        let bytes = self.bytes * (2 * marks.len() as u64 + 1) / (2 * self.marks.len() as u64 + 1);
        Some(Self { range, bytes, marks, ..*self })
    }

    /// An entry of its section, with its true timestamp. Loaded files do not hold that.
    #[inline]
    pub(crate) fn dated<'a>(&self, entry: Entry<'a>) -> Entry<'a> {
        Entry { timestamp: entry.timestamp.max(self.section.oldest), ..entry }
    }

    /// This view's share of something that was counted for its whole section.
    pub(crate) fn share_of(&self, count: u64) -> u64 {
        (count * self.bytes).div_ceil(self.section.bytes)
    }
}

/// Views that were written together, sorted. Two have a key in common only if its versions did not
/// fit in one file, and then the newer come first.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run(pub(crate) Arc<[View]>);

impl Run {
    pub fn files(&self) -> impl Iterator<Item = FileName> {
        self.0.iter().map(|view| view.section.file)
    }

    /// From its first key to its last.
    pub fn range(&self) -> Option<KeyRange> {
        Some(KeyRange::new(self.0.first()?.range.start.clone(), self.0.last()?.range.end.clone()))
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.0.iter().map(|view| view.bytes).sum()
    }

    pub(crate) fn views_of(&self, key: &[u8]) -> &[View] {
        let rest = &self.0[self.0.partition_point(|view| *view.range.end <= *key)..];
        &rest[..rest.iter().take_while(|view| *view.range.start <= *key).count()]
    }

    pub(crate) fn views_in(&self, range: &KeyRange) -> &[View] {
        let rest = &self.0[self.0.partition_point(|view| view.range.end <= range.start)..];
        &rest[..rest.partition_point(|view| view.range.start < range.end)]
    }

    pub fn clip(&self, range: &KeyRange) -> Self {
        Self(self.views_in(range).iter().filter_map(|view| view.clip(range)).collect())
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

    /// An estimate.
    pub fn bytes(&self) -> u64 {
        self.0.iter().map(Run::bytes).sum()
    }

    pub(crate) fn views(&self) -> impl Iterator<Item = &View> {
        self.0.iter().flat_map(|run| run.0.iter())
    }

    /// The parts of [`Self::bytes`]. A database may be listed many times.
    pub fn bytes_by_database(&self) -> impl Iterator<Item = (DatabaseId, u64)> {
        self.views().map(|view| (view.database, view.bytes))
    }

    /// A stored key with about half of the bytes before it.
    pub fn middle(&self) -> Option<Bytes> {
        let mut marks: Vec<_> = self
            .views()
            .flat_map(|view| {
                view.marks
                    .iter()
                    .map(|mark| (view.database, mark, view.bytes / view.marks.len() as u64))
            })
            .collect();
        marks.sort();
        let mut rest = marks.iter().map(|mark| mark.2).sum::<u64>() / 2;
        let (database, mark, _) = marks
            .into_iter()
            .find(|mark| rest.checked_sub(mark.2).map(|less| rest = less).is_none())?;
        Some(database.key(mark).into())
    }

    /// Adds the tree of the keys that follow this one's. Runs pair up, so reads look in no more of them.
    pub fn extend(&mut self, right: &Self) {
        let depth = self.0.len().max(right.0.len());
        let views = |tree: &Self, height: usize| {
            tree.0.iter().rev().nth(height).map_or(Vec::new(), |run| run.0.to_vec())
        };
        *self = Self::of(
            (0..depth)
                .rev()
                .map(|height| Run([views(self, height), views(right, height)].concat().into())),
        );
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

    /// The tree as it was at a timestamp, with all later versions hidden.
    pub fn up_to(&self, ceiling: Timestamp) -> Self {
        let lower = |view: &View| {
            let lowered = View { ceiling: view.ceiling.min(ceiling), ..view.clone() };
            (view.section.oldest <= ceiling).then_some(lowered)
        };
        Self::of(self.0.iter().map(|run| Run(run.0.iter().filter_map(lower).collect())))
    }

    /// The same files as those of another database. The tree must lie within one.
    pub fn moved_to(&self, database: DatabaseId) -> Self {
        let moved =
            |view: &View| View { database, range: view.range.moved_to(database), ..view.clone() };
        Self::of(self.0.iter().map(|run| Run(run.0.iter().map(moved).collect())))
    }

    /// Lets go of the views that hold nothing from `horizon` on.
    pub fn expire(&mut self, horizon: Timestamp) {
        let live = |view: &&View| view.section.newest >= horizon;
        *self =
            Self::of(self.0.iter().map(|run| Run(run.0.iter().filter(live).cloned().collect())));
    }
}
