//! What to do next with the splits. This is a pure function of what the head has seen.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use toji_encoding::KeyRange;
use toji_replication::LogId;
use toji_txn::Map;

use super::heat::Heat;

/// A split may carry this part of a node's fair load, so that nodes can be evened out finely.
const SPLITS_PER_SHARE: f64 = 6.0;
/// Nodes that differ by less than this part of the mean are even enough.
const TOLERANCE: f64 = 0.1;
/// A difference in load counts only beyond so many standard errors, or chance would keep splits moving.
const SIGNIFICANCE: f64 = 4.0;

#[derive(Debug, Clone, Copy)]
pub struct Policy {
    pub max_split_bytes: u64,
    /// In point reads a second. Less than this is never worth a division or a move.
    pub least_load: f64,
    pub merge_after: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            max_split_bytes: 256 << 20,
            least_load: 100.0,
            merge_after: Duration::from_secs(600),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Split {
    pub range: KeyRange,
    pub node: LogId,
    pub bytes: u64,
    /// A key with about half of the bytes on each side.
    pub middle: Option<Bytes>,
    pub load: f64,
    pub cold_for: Duration,
    /// Whether a user asked for a split to begin here.
    pub is_pinned: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    Divide(LogId, Vec<Bytes>),
    /// Removes the boundaries at these keys.
    Merge(LogId, Vec<Bytes>),
    Move {
        range: KeyRange,
        from: LogId,
        to: LogId,
    },
    /// The node is unwanted and empty.
    Retire(LogId),
}

pub struct Layout<'a> {
    pub policy: Policy,
    /// In key order, with no gaps.
    pub splits: &'a [Split],
    /// The nodes that can take more, of which there is at least one, and those to be drained.
    pub staying: &'a [LogId],
    pub leaving: &'a [LogId],
    /// Sorted.
    pub pins: &'a [Bytes],
    pub heat: &'a Heat,
}

impl Layout<'_> {
    pub fn next_step(&self) -> Option<Step> {
        (self.drain())
            .or_else(|| self.divide())
            .or_else(|| self.balance_load())
            .or_else(|| self.balance_size())
            .or_else(|| self.merge())
    }

    /// The load above which a split is divided.
    pub fn hot_load(&self) -> f64 {
        (self.share(|split| split.load) / SPLITS_PER_SHARE).max(self.policy.least_load)
    }

    /// Far enough below [`Self::hot_load`] that two cold splits never merge into a hot one.
    pub fn cold_load(&self) -> f64 {
        self.hot_load() / 8.0
    }

    fn drain(&self) -> Option<Step> {
        let &from = self.leaving.last()?;
        let Some(first) = self.splits.iter().position(|split| split.node == from) else {
            return Some(Step::Retire(from));
        };
        // Small neighbours go together, so that a node with thousands drains in a few moves.
        let (mut load, mut bytes) = (self.splits[first].load, self.splits[first].bytes);
        let companions = self.splits[first + 1..].iter().take_while(|split| {
            (load, bytes) = (load + split.load, bytes + split.bytes);
            split.node == from && load <= self.hot_load() && bytes <= self.policy.max_split_bytes
        });
        let (first, last) = (&self.splits[first], companions.last());
        let range =
            KeyRange::new(first.range.start.clone(), last.unwrap_or(first).range.end.clone());
        let is_hot = first.load > self.cold_load();
        let (to, _) = self.totals(|split| if is_hot { split.load } else { self.bulk(split) })[0];
        Some(Step::Move { range, from, to })
    }

    fn divide(&self) -> Option<Step> {
        let (hot_load, mut cuts) = (self.hot_load(), BTreeMap::<_, Vec<_>>::new());
        for split in self.splits {
            let pins = &self.pins[self.pins.partition_point(|pin| *pin <= split.range.start)..];
            let mut keys = pins[..pins.partition_point(|pin| *pin < split.range.end)].to_vec();
            if keys.is_empty() {
                let is_hot =
                    split.load > hot_load + SIGNIFICANCE / 2.0 * self.heat.noise(&split.range);
                let by_load = is_hot.then(|| self.heat.cut(&split.range).ok()).flatten().flatten();
                let by_size =
                    split.middle.clone().filter(|_| split.bytes > self.policy.max_split_bytes);
                keys.extend(
                    by_load
                        .or(by_size)
                        .filter(|key| *key > split.range.start && *key < split.range.end),
                );
            }
            if !keys.is_empty() {
                cuts.entry(split.node).or_default().extend(keys);
            }
        }
        cuts.pop_first().map(|(node, keys)| Step::Divide(node, keys))
    }

    fn balance_load(&self) -> Option<Step> {
        let cold_load = self.cold_load();
        // The gap between two nodes has the noise of both.
        let noise = self.heat.noise(&Map::all_keys()) * (2.0 / self.staying.len() as f64).sqrt();
        self.balance(
            |split| split.load,
            (self.policy.least_load, SIGNIFICANCE * noise),
            |split| split.load > cold_load,
        )
    }

    /// Only cold splits move for their size, so that this never undoes the balance of load.
    fn balance_size(&self) -> Option<Step> {
        let (cold_load, small) = (self.cold_load(), self.small_bytes());
        self.balance(
            |split| self.bulk(split),
            (small, 0.0),
            |split| split.load <= cold_load && self.bulk(split) >= small,
        )
    }

    /// Moves to the lightest node the split that comes closest to closing a gap.
    fn balance(
        &self,
        weight: impl Fn(&Split) -> f64,
        (least_gap, noise): (f64, f64),
        may_move: impl Fn(&Split) -> bool,
    ) -> Option<Step> {
        let totals = self.totals(&weight);
        let (&(to, lightest), others) = totals.split_first()?;
        let least_gap = least_gap.max(TOLERANCE * self.share(&weight)) + noise;
        others.iter().rev().take_while(|(_, total)| total - lightest > least_gap).find_map(
            |&(from, total)| {
                let gap = total - lightest;
                let gap_after = |split: &Split| (gap - 2.0 * weight(split)).abs();
                let useful = |split: &&Split| {
                    split.node == from && may_move(split) && weight(split) < 0.75 * gap
                };
                let best = self
                    .splits
                    .iter()
                    .filter(useful)
                    .min_by(|a, b| gap_after(a).total_cmp(&gap_after(b)))?;
                Some(Step::Move { range: best.range.clone(), from, to })
            },
        )
    }

    fn merge(&self) -> Option<Step> {
        let cold_load = self.cold_load();
        let is_cold =
            |split: &Split| split.cold_for >= self.policy.merge_after && split.load <= cold_load;
        let fits = |left: &Split, right: &Split| {
            is_cold(left)
                && is_cold(right)
                && !right.is_pinned
                && left.bytes + right.bytes <= self.policy.max_split_bytes / 2
        };
        let pairs = || self.splits.array_windows().filter(|[left, right]| fits(left, right));
        if let Some([first, _]) = pairs().find(|[left, right]| left.node == right.node) {
            let mut keys = Vec::new();
            for [left, right] in
                pairs().filter(|[left, right]| left.node == first.node && right.node == first.node)
            {
                if keys.last() != Some(&left.range.start) {
                    keys.push(right.range.start.clone());
                }
            }
            return Some(Step::Merge(first.node, keys));
        }
        // Only a split too small to be moved for its size crosses over, so it is never moved back.
        pairs().find_map(|[left, right]| {
            let (small, large) =
                if self.bulk(left) < self.bulk(right) { (left, right) } else { (right, left) };
            (self.bulk(small) < self.small_bytes() && self.staying.contains(&large.node)).then(
                || Step::Move { range: small.range.clone(), from: small.node, to: large.node },
            )
        })
    }

    fn small_bytes(&self) -> f64 {
        self.policy.max_split_bytes as f64 / 16.0
    }

    /// A split that a user asked for is spread out as if it had data already.
    fn bulk(&self, split: &Split) -> f64 {
        (split.bytes as f64).max(if split.is_pinned { self.small_bytes() } else { 0.0 })
    }

    fn share(&self, weight: impl Fn(&Split) -> f64) -> f64 {
        self.splits.iter().map(weight).sum::<f64>() / self.staying.len() as f64
    }

    /// Those of the nodes that stay, lightest first.
    fn totals(&self, weight: impl Fn(&Split) -> f64) -> Vec<(LogId, f64)> {
        let mut totals: BTreeMap<_, _> = self.staying.iter().map(|&node| (node, 0.0)).collect();
        for split in self.splits {
            totals.entry(split.node).and_modify(|total| *total += weight(split));
        }
        let mut totals: Vec<_> = totals.into_iter().collect();
        totals.sort_by(|a, b| a.1.total_cmp(&b.1));
        totals
    }
}

/// Given the zone of each node's leader, a node whose leader should change, and to which zone.
/// `can_lead` tells whether a node's pod in a zone has been well for a while.
pub fn misplaced_leader(
    leaders: &BTreeMap<LogId, usize>,
    zones: usize,
    can_lead: impl Fn(LogId, usize) -> bool,
) -> Option<(LogId, usize)> {
    let count = |zone: usize| leaders.values().filter(|&&own| own == zone).count();
    // The first node's leader is the head, so it is the last to be disturbed.
    leaders.iter().rev().find_map(|(&node, &own)| {
        (0..zones)
            .find(|&zone| count(zone) + 1 < count(own) && can_lead(node, zone))
            .map(|zone| (node, zone))
    })
}
