use std::ops::Bound;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use toji_encoding::key::DatabaseId;
use toji_encoding::{KeyRange, Span};
use toji_storage::{Run, Tree};

use super::State;
use crate::calls::Ingest;

/// A range of keys: its part of the memtables, and its views of files.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Split {
    pub range: KeyRange,
    pub tree: Tree,
    /// Whether the sealed memtable has rows of this split's. If the split arrived after the seal,
    /// any that it has of the same keys are stale.
    pub is_in_sealed: bool,
    pub is_leaving: bool,
}

impl Split {
    pub(super) fn new(range: KeyRange) -> Self {
        Self { range, tree: Tree::default(), is_in_sealed: false, is_leaving: false }
    }

    pub fn holds_outcomes(&self) -> bool {
        self.range == DatabaseId::OUTCOMES.range()
    }

    fn part(&self, range: KeyRange) -> Self {
        Self { tree: self.tree.clip(&range), range, ..*self }
    }
}

impl State {
    pub fn splits(&self) -> impl Iterator<Item = &Split> {
        self.splits.values()
    }

    /// The split that serves the first key of `span`, or its last.
    pub fn serving(&self, span: &Span, from_end: bool) -> Option<&Split> {
        let bound = match span {
            Span::Range(range) if from_end => Bound::Excluded(&*range.end),
            _ => Bound::Included(&**span.start()),
        };
        let (_, split) = self.splits.range::<[u8], _>((Bound::Unbounded, bound)).next_back()?;
        let reaches = match bound {
            Bound::Excluded(end) => *end <= *split.range.end,
            _ => *span.start() < split.range.end,
        };
        // A retired log still answers for its outcomes.
        (reaches && (!split.is_leaving || split.holds_outcomes())).then_some(split)
    }

    pub fn serves(&self, span: &Span) -> bool {
        let Some(split) = self.serving(span, false) else { return false };
        let Span::Range(range) = span else { return true };
        let mut reached = &split.range.end;
        while *reached < range.end {
            match self.splits.get(reached) {
                Some(next) if !next.is_leaving => reached = &next.range.end,
                _ => return false,
            }
        }
        true
    }

    pub(super) fn outcomes(&self) -> &Split {
        self.splits.values().next().expect("every log has outcomes")
    }

    pub(super) fn outcomes_mut(&mut self) -> &mut Split {
        self.splits.values_mut().next().expect("every log has outcomes")
    }

    /// A log that has handed over its outcomes can decide nothing more.
    pub fn is_retired(&self) -> bool {
        self.outcomes().is_leaving
    }

    pub(super) fn insert_split(&mut self, split: Split) {
        self.splits.insert(split.range.start.clone(), split);
    }

    /// Makes `key` the first of a split, if it lies within one.
    pub(super) fn divide(&mut self, key: &Bytes) {
        let whole = self.serving(&Span::Key(key.clone()), false);
        if let Some(whole) =
            whole.filter(|split| split.range.start != *key && !split.holds_outcomes())
        {
            let left = whole.part(KeyRange::new(whole.range.start.clone(), key.clone()));
            let right = whole.part(KeyRange::new(key.clone(), whole.range.end.clone()));
            self.insert_split(left);
            self.insert_split(right);
        }
    }

    /// Joins the split that begins at `key` to the one before it.
    pub(super) fn merge(&mut self, key: &Bytes) -> bool {
        let mut pair = self.splits.range_mut(..=key.clone()).rev().map(|(_, split)| split);
        let (Some(right), Some(left)) = (pair.next(), pair.next()) else { return false };
        let are_neighbours =
            (&left.range.end, &right.range.start) == (key, key) && !left.holds_outcomes();
        if !are_neighbours
            || left.is_leaving
            || right.is_leaving
            || left.is_in_sealed != right.is_in_sealed
        {
            return false;
        }
        left.range.end = right.range.end.clone();
        left.tree.extend(&right.tree);
        self.splits.remove(key).is_some()
    }

    /// Takes effect only if the split and the inputs are still as the compaction found them.
    pub(super) fn publish_compaction(
        &mut self,
        range: &KeyRange,
        inputs: &[Run],
        output: Run,
    ) -> bool {
        let split = self
            .splits
            .get_mut(&range.start)
            .filter(|split| split.range == *range && !split.is_leaving);
        split.is_some_and(|split| split.tree.replace(inputs, output))
    }

    /// A delete from before the horizon may be gone, and could not hide what arrives now.
    pub(super) fn ingest(&mut self, Ingest { range, run, timestamp }: Ingest) -> bool {
        if timestamp <= self.horizons.at(&range.start) || !self.serves(&Span::Range(range.clone()))
        {
            return false;
        }
        self.add_run(range, &run);
        true
    }

    /// Gives each split its part of what a run has within `range`.
    pub(super) fn add_run(&mut self, range: KeyRange, run: &Run) {
        self.splits_version = self.index;
        let run = run.clip(&range);
        let splits = self.splits.range_mut(..range.end).rev().map(|(_, split)| split);
        for split in splits.take_while(|split| split.range.end > range.start) {
            split.tree.add(run.clip(&split.range));
        }
    }
}
