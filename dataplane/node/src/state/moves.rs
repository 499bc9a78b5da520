//! Handing a range from one log to another. No stored data is copied: only views are.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use toji_encoding::{KeyRange, Span};
use toji_storage::{Horizons, Memtable};

use super::outcomes::Outcomes;
use super::{Prepared, Split, State};
use crate::calls::Move;
use crate::locks::Claim;
use crate::{CommitName, Placed, TxnId};

/// All that the next owner of a range needs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Handoff {
    splits: Vec<Split>,
    /// The rows and outcomes that are not in files yet.
    tail: Memtable,
    outcomes: Outcomes,
    prepared: BTreeMap<TxnId, Prepared>,
    forbidden: BTreeSet<TxnId>,
    horizons: Horizons,
    generation: u64,
}

impl State {
    pub(super) fn freeze(&mut self, Move { epoch, range }: &Move) -> bool {
        if *epoch <= self.last_move_epoch || !self.serves(&Span::Range(range.clone())) {
            return false;
        }
        self.last_move_epoch = *epoch;
        self.divide(&range.start);
        self.divide(&range.end);
        let leaving = self.splits.range_mut(range.start.clone()..range.end.clone());
        leaving.for_each(|(_, split)| split.is_leaving = true);
        true
    }

    fn is_frozen_for(&self, Move { epoch, range }: &Move) -> bool {
        *epoch == self.last_move_epoch
            && self.splits.get(&range.start).is_some_and(|split| split.is_leaving)
    }

    /// Flushes and finished transactions may change this, but it is complete whenever it is taken.
    pub fn handoff(&self, moving: &Move) -> Option<Handoff> {
        if !self.is_frozen_for(moving) {
            return None;
        }
        let range = &moving.range;
        let leaving =
            self.splits.range(range.start.clone()..range.end.clone()).map(|(_, split)| split);
        let splits: Vec<_> = leaving.filter(|split| !split.holds_outcomes()).cloned().collect();
        let outcomes = self.outcomes();
        let outcome_range =
            if self.is_retired() { outcomes.range.clone() } else { CommitName::requests() };

        let mut tail = Memtable::default();
        let parts =
            splits.iter().map(|split| (split, &split.range)).chain([(outcomes, &outcome_range)]);
        for (split, range) in parts {
            self.memtables(split.is_in_sealed).for_each(|memtable| tail.absorb(memtable, range));
        }
        let inside = |(txn, prepared): (&TxnId, &Prepared)| {
            Some((*txn, prepared.keep(|span| span.clip(range).into_iter().collect())?))
        };
        Some(Handoff {
            splits,
            tail,
            outcomes: self.inherited.clone().with(
                self.log,
                moving.epoch,
                outcomes.tree.clip(&outcome_range),
            ),
            prepared: self.prepared.iter().filter_map(inside).collect(),
            forbidden: self.forbidden.clone(),
            horizons: self.horizons.clone(),
            generation: self.generation,
        })
    }

    pub(super) fn adopt(&mut self, moving: &Move, handoff: Handoff) -> bool {
        if moving.epoch <= self.last_move_epoch {
            return false;
        }
        self.last_move_epoch = moving.epoch;
        for split in handoff.splits {
            self.insert_split(Split { is_in_sealed: false, is_leaving: false, ..split });
        }
        let outcomes = self.outcomes().range.clone();
        self.active.absorb(&handoff.tail, &KeyRange::new(outcomes.start, moving.range.end.clone()));
        self.inherited.absorb(handoff.outcomes);
        self.inherited.take(self.log);
        for (txn, prepared) in handoff.prepared {
            tracing::debug!("a prepared transaction moved");
            self.add_prepared(txn, Prepared { index: 0, ..prepared });
        }
        self.forbidden.extend(handoff.forbidden);
        self.horizons.advance(&handoff.horizons);
        self.generation = self.generation.max(handoff.generation);
        true
    }

    pub(super) fn release(&mut self, moving: &Move) -> bool {
        if !self.is_frozen_for(moving) || self.is_retired() {
            return false;
        }
        let range = &moving.range;
        self.splits.retain(|_, split| !split.is_leaving);
        self.active.forget(range);
        let outside = |span: &Span| match span {
            Span::Range(own) => own.without(range).map(Span::Range).collect(),
            Span::Key(key) if range.contains(key) => Vec::new(),
            Span::Key(_) => vec![span.clone()],
        };
        let prepared = self
            .prepared
            .iter()
            .filter_map(|(txn, prepared)| Some((*txn, prepared.keep(outside)?)));
        self.prepared = prepared.collect();
        true
    }
}

impl Prepared {
    /// The same transaction, with each span cut down to its `parts`, if any are left.
    fn keep(&self, parts: impl Fn(&Span) -> Vec<Span>) -> Option<Self> {
        let claims = self
            .claims
            .iter()
            .flat_map(|claim| parts(&claim.span).into_iter().map(|span| Claim { span, ..*claim }));
        let writes = self.writes.iter().flat_map(|placed| {
            parts(&placed.span).into_iter().map(|span| Placed { write: placed.write.clone(), span })
        });
        Some(Self { claims: claims.collect(), writes: writes.collect(), ..*self })
            .filter(|kept| !kept.claims.is_empty())
    }
}
