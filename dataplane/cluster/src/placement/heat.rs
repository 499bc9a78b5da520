//! Where the load lies, from the pods' samples of the last few seconds.

use std::collections::VecDeque;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use toji_encoding::KeyRange;
use toji_encoding::key::{self, DatabaseId};
use toji_node::Sample;

const WINDOW_ROUNDS: usize = 4;
/// A cut must leave each side at least this share of the load, in every round of the window.
const LEAST_SHARE: f64 = 0.15;
const LEAST_HITS: usize = 32;

/// Why dividing a hot split would not share its load.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hotspot {
    Row(Bytes),
    RisingKey,
    FallingKey,
}

/// The sampled keys of one round, sorted, each with the units a second that it stands for.
type Round = Vec<(Bytes, f64)>;

#[derive(Default)]
pub struct Heat {
    /// Oldest first.
    rounds: VecDeque<Round>,
}

impl Heat {
    /// Adds every pod's sample of the last `seconds`.
    pub fn add_round(&mut self, samples: impl IntoIterator<Item = Sample>, seconds: f64) {
        let hits = |Sample { keys, shift }| {
            keys.into_iter().map(move |key| (key, f64::from(shift).exp2() / seconds))
        };
        let mut round: Round = samples.into_iter().flat_map(hits).collect();
        round.sort_by(|a, b| a.0.cmp(&b.0));
        if self.rounds.len() == WINDOW_ROUNDS {
            self.rounds.pop_front();
        }
        self.rounds.push_back(round);
    }

    /// In units a second.
    pub fn load(&self, range: &KeyRange) -> f64 {
        self.within(range).map(total).sum::<f64>() / WINDOW_ROUNDS as f64
    }

    /// The standard error of [`Self::load`], which comes from sampling alone.
    pub fn noise(&self, range: &KeyRange) -> f64 {
        let squares = self.within(range).flatten().map(|(_, units)| units * units);
        squares.sum::<f64>().sqrt() / WINDOW_ROUNDS as f64
    }

    pub fn keys(&self, range: &KeyRange) -> Vec<Bytes> {
        let mut keys: Vec<_> = self.within(range).flatten().map(|(key, _)| key.clone()).collect();
        keys.sort();
        keys.dedup();
        keys
    }

    /// A key that shares the range's load, between root rows if that can be. `Ok(None)` if it is
    /// too early to tell.
    pub fn cut(&self, range: &KeyRange) -> Result<Option<Bytes>, Hotspot> {
        let rounds: Vec<_> = self.within(range).filter(|hits| hits.len() >= LEAST_HITS).collect();
        let [first, .., last] = rounds[..] else { return Ok(None) };
        let (early, middle) = (median(first), median(last));
        let root = |key: &Bytes| {
            key.slice(..DatabaseId::LENGTH + key::root(&key[DatabaseId::LENGTH..]).len())
        };
        let shares = |cut: &Bytes| {
            rounds
                .iter()
                .all(|hits| (LEAST_SHARE..=1.0 - LEAST_SHARE).contains(&share_before(hits, cut)))
        };
        let cuts = [
            root(middle),
            key::after_prefix(&root(middle)).into(),
            middle.clone(),
            key::successor(middle).into(),
        ];
        match cuts.into_iter().find(shares) {
            Some(cut) => Ok(Some(cut)),
            None if early == middle => Err(Hotspot::Row(middle.clone())),
            None if share_before(last, early) == 0.0 => Err(Hotspot::RisingKey),
            None if share_before(first, middle) == 0.0 => Err(Hotspot::FallingKey),
            None => Ok(None),
        }
    }

    fn within(&self, range: &KeyRange) -> impl Iterator<Item = &[(Bytes, f64)]> {
        self.rounds.iter().map(|round| {
            let position = |bound: &Bytes| round.partition_point(|(key, _)| key < bound);
            &round[position(&range.start)..position(&range.end)]
        })
    }
}

fn total(hits: &[(Bytes, f64)]) -> f64 {
    hits.iter().map(|(_, units)| units).sum()
}

fn share_before(hits: &[(Bytes, f64)], cut: &Bytes) -> f64 {
    total(&hits[..hits.partition_point(|(key, _)| key < cut)]) / total(hits)
}

fn median(hits: &[(Bytes, f64)]) -> &Bytes {
    let mut rest = total(hits) / 2.0;
    let middle = hits.iter().find(|(_, units)| {
        rest -= units;
        rest <= 0.0
    });
    &middle.unwrap_or(&hits[0]).0
}
