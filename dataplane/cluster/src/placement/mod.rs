//! Dividing, merging and moving splits, by their size and by the load that pods sample.
//!
//! Each round, the head polls every pod, and then carries out what [`plan`] asks for until it asks
//! for nothing more or the round is over. What it has seen is only in memory: a new head looks again.

mod heat;
mod plan;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use heat::Heat;
pub use heat::Hotspot;
pub use plan::Policy;
use plan::{Layout, Split, Step};
use serde::{Deserialize, Serialize};
use toji_encoding::KeyRange;
use toji_encoding::key::DatabaseId;
use toji_env::Instant;
use toji_node::calls::{Describe, Divide, HandOver, Merge, SplitSummary};
use toji_replication::LogId;
use toji_txn::{Life, Map};
use tokio::time::{sleep_until, timeout};

use crate::Error;
use crate::directory::{Directory, Pins};
use crate::head::Head;

const ROUND: Duration = Duration::from_secs(1);
/// How often the splits of an idle instance are looked at. There may be very many.
const IDLE_ROUND: Duration = Duration::from_secs(15);
const POLL_LIMIT: Duration = Duration::from_millis(500);
/// A pod is given leadership only after it has been well for so many rounds.
const ROUNDS_TO_TRUST: u32 = 10;

/// A split, as people are shown it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SplitStatus {
    pub range: KeyRange,
    pub node: u32,
    pub bytes: u64,
    /// In point reads a second.
    pub load: f64,
    pub is_pinned: bool,
    pub hotspot: Option<Hotspot>,
}

/// What this pod has done to splits while it was the head.
#[derive(Default)]
pub struct Placements {
    pub divided: AtomicUsize,
    pub merged: AtomicUsize,
    pub moved: AtomicUsize,
}

/// What the head has seen of the instance.
pub struct Observations {
    pub heat: Heat,
    polled_at: Instant,
    /// Each node's splits, and their version.
    splits: BTreeMap<LogId, (u64, Vec<SplitSummary>)>,
    /// When each split, by its first key, was last seen to be new or not cold.
    warm_at: BTreeMap<Bytes, Instant>,
    /// For each node's pods, for how many rounds they have been well.
    well_for: BTreeMap<LogId, Vec<u32>>,
    leaders: BTreeMap<LogId, usize>,
    mean_client_calls: u64,
    /// When there was last nothing to do, and for which directory and pins.
    settled: Option<(Instant, Arc<Directory>, Arc<Pins>)>,
}

impl Observations {
    pub fn new() -> Self {
        let (heat, splits, warm_at, well_for, leaders, mean_client_calls, settled) =
            Default::default();
        Self {
            heat,
            polled_at: Instant::now(),
            splits,
            warm_at,
            well_for,
            leaders,
            mean_client_calls,
            settled,
        }
    }
}

impl Head {
    pub(crate) async fn place_forever(&self) {
        loop {
            let end = Instant::now() + ROUND;
            if let Err(error) = self.place_until(end).await {
                tracing::warn!(%error, "placement is held up, and will be tried again");
            }
            sleep_until(end).await;
        }
    }

    async fn place_until(&self, end: Instant) -> Result<(), Error> {
        let mut seen = self.ranges.lock().await;
        if self.end_unfinished_stop().await? != Life::Serving {
            return Ok(());
        }
        self.finish_move().await?;
        if let Some(node) = self.directory().needless_node() {
            self.update(|directory| directory.remove(node)).await?;
        }
        self.poll(&mut seen).await;
        self.spread_leaders(&seen).await?;
        let looked_at = (Instant::now(), self.directory(), self.pins());
        if self.is_idle(&seen) {
            return Ok(());
        }
        seen.settled = Some(looked_at);
        while let Some(step) = self.survey_splits(&mut seen, |layout| layout.next_step()).await? {
            seen.settled = None;
            tracing::debug!(?step, "placing");
            match step {
                Step::Divide(node, keys) => {
                    self.client.call(node, &Divide(keys.clone())).await?;
                    self.equipment.placed.divided.fetch_add(keys.len(), Ordering::Relaxed);
                }
                Step::Merge(node, keys) => {
                    self.client.call(node, &Merge(keys.clone())).await?;
                    self.equipment.placed.merged.fetch_add(keys.len(), Ordering::Relaxed);
                }
                Step::Move { range, from, to } => {
                    self.move_range(range.clone(), from, to, seen.heat.keys(&range)).await?
                }
                // Its outcomes go last, and with them the node.
                Step::Retire(node) => {
                    self.move_range(DatabaseId::OUTCOMES.range(), node, LogId::FIRST, Vec::new())
                        .await?
                }
            }
            if Instant::now() >= end {
                break;
            }
        }
        Ok(())
    }

    fn is_idle(&self, seen: &Observations) -> bool {
        let Some((at, directory, pins)) = &seen.settled else { return false };
        at.elapsed() < IDLE_ROUND
            && Arc::ptr_eq(directory, &self.directory())
            && Arc::ptr_eq(pins, &self.pins())
            && seen.heat.load(&Map::all_keys()) < self.equipment.settings.placement.least_load / 8.0
    }

    pub(crate) async fn list_splits(&self, within: &KeyRange) -> Result<Vec<SplitStatus>, Error> {
        let mut seen = self.ranges.lock().await;
        self.finish_move().await?;
        let map = self.directory().map.clone();
        self.survey_splits(&mut seen, |layout| {
            let hot_load = layout.hot_load();
            let status = |split: &Split| SplitStatus {
                range: split.range.clone(),
                node: map.nodes.get(&split.node).map_or(0, |node| node.number),
                bytes: split.bytes,
                load: split.load,
                is_pinned: split.is_pinned,
                hotspot: (split.load > hot_load)
                    .then(|| layout.heat.cut(&split.range).err())
                    .flatten(),
            };
            layout.splits.iter().filter(|split| split.range.overlaps(within)).map(status).collect()
        })
        .await
    }

    async fn poll(&self, seen: &mut Observations) {
        let map = self.directory().map.clone();
        let (peers, mean_calls) = (self.client.peers(), seen.mean_client_calls);
        let poll_pod = async |address: &str| {
            timeout(POLL_LIMIT, toji_node::poll(peers, address, mean_calls)).await.ok()?
        };
        let polls = map
            .nodes
            .values()
            .map(|node| join_all(node.addresses.iter().map(|address| poll_pod(address))));
        let seconds = std::mem::replace(&mut seen.polled_at, Instant::now())
            .elapsed()
            .max(ROUND)
            .as_secs_f64();
        let reports = join_all(polls).await;

        let well = || reports.iter().flatten().flatten().filter(|report| report.is_well);
        seen.mean_client_calls =
            well().map(|report| report.client_calls).sum::<u64>() / well().count().max(1) as u64;
        let before = std::mem::take(&mut seen.well_for);
        seen.leaders.clear();
        for (&node, reports) in map.nodes.keys().zip(&reports) {
            let rounds = |(zone, report): (usize, &Option<toji_node::Report>)| match report {
                Some(report) if report.is_well => {
                    before.get(&node).map_or(0, |rounds| rounds[zone]).saturating_add(1)
                }
                _ => 0,
            };
            seen.well_for.insert(node, reports.iter().enumerate().map(rounds).collect());
            let leader = reports
                .iter()
                .position(|report| report.as_ref().is_some_and(|report| report.is_leader));
            seen.leaders.extend(leader.map(|zone| (node, zone)));
        }
        seen.heat.add_round(
            reports.into_iter().flatten().flatten().map(|report| report.sample),
            seconds,
        );
    }

    async fn spread_leaders(&self, seen: &Observations) -> Result<(), Error> {
        let map = self.directory().map.clone();
        let can_lead = |node, zone| {
            seen.well_for[&node].get(zone).is_some_and(|&rounds| rounds >= ROUNDS_TO_TRUST)
        };
        let zones = map.nodes[&LogId::FIRST].addresses.len();
        if let Some((node, zone)) = plan::misplaced_leader(&seen.leaders, zones, can_lead) {
            self.client.call(node, &HandOver(map.nodes[&node].addresses[zone].clone())).await?;
        }
        Ok(())
    }

    /// Brings the lists of splits up to date, and shows them to `look`.
    async fn survey_splits<T>(
        &self,
        seen: &mut Observations,
        look: impl FnOnce(&Layout<'_>) -> T,
    ) -> Result<T, Error> {
        let (directory, now) = (self.directory(), Instant::now());
        let (map, policy) = (directory.map.clone(), self.equipment.settings.placement);
        let owns_keys =
            |node: &LogId| map.owners_of(&Map::all_keys()).iter().any(|(owner, _)| owner == node);
        // A new node that has no leader yet holds up nothing.
        let nodes: Vec<_> = map
            .nodes
            .keys()
            .copied()
            .filter(|node| {
                *node == LogId::FIRST || seen.leaders.contains_key(node) || owns_keys(node)
            })
            .collect();
        let describe = |&node: &LogId| {
            let call = Describe {
                known_version: seen.splits.get(&node).map(|(version, _)| *version),
                large_bytes: policy.max_split_bytes,
            };
            async move { self.client.call(node, &call).await }
        };
        for (&node, description) in nodes.iter().zip(join_all(nodes.iter().map(describe)).await) {
            seen.splits.extend(description?.map(|description| (node, description)));
        }
        seen.splits.retain(|node, _| nodes.contains(node));

        let pins = self.pins().keys(self.equipment.env.wall_clock());
        let mut splits = Vec::new();
        for (&node, (_, summaries)) in &seen.splits {
            splits.extend(summaries.iter().cloned().map(
                |SplitSummary { range, bytes, middle }| {
                    Split {
                        load: seen.heat.load(&range),
                        cold_for: seen
                            .warm_at
                            .get(&range.start)
                            .map_or(Duration::ZERO, |&warm_at| now - warm_at),
                        is_pinned: pins.binary_search(&range.start).is_ok(),
                        range,
                        node,
                        bytes,
                        middle,
                    }
                },
            ));
        }
        splits.sort_by(|a, b| a.range.start.cmp(&b.range.start));
        let (staying, leaving): (Vec<_>, Vec<_>) =
            nodes.iter().partition(|node| directory.is_wanted(map.nodes[node].number));
        let layout = Layout {
            policy,
            splits: &splits,
            staying: &staying,
            leaving: &leaving,
            pins: &pins,
            heat: &seen.heat,
        };
        let cold_load = layout.cold_load();
        let warm_at =
            |split: &Split| if split.load > cold_load { now } else { now - split.cold_for };
        seen.warm_at =
            splits.iter().map(|split| (split.range.start.clone(), warm_at(split))).collect();
        Ok(look(&layout))
    }
}
