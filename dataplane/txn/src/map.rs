use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use toji_encoding::key::DatabaseId;
use toji_encoding::{KeyRange, Span, Timestamp};
use toji_replication::LogId;

/// The instance's nodes, and which of them owns each key. A stale map costs only a retry.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Map {
    /// Rises with every change.
    pub version: u64,
    pub processing_units: u32,
    /// The newest in the bucket.
    pub checkpoint: Option<Timestamp>,
    pub life: Life,
    pub nodes: BTreeMap<LogId, NodeEntry>,
    /// Each owner has the keys from its own up to the next.
    owners: BTreeMap<Bytes, LogId>,
}

/// Only an instance that is serving gives out timestamps.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Life {
    Serving,
    /// With a last checkpoint at this timestamp.
    Stopping(Timestamp),
    /// Its claim on the bucket is released.
    Stopped,
    /// Another instance has taken its claim.
    Superseded,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeEntry {
    /// What people and the operator call it.
    pub number: u32,
    pub addresses: Arc<[Arc<str>]>,
    /// Until it is first given keys, its log holds nothing, and nothing waits for it.
    pub is_used: bool,
}

impl Map {
    /// A new instance, whose first node owns everything.
    pub fn new(addresses: Arc<[Arc<str>]>) -> Self {
        Self {
            version: 0,
            processing_units: 1000,
            checkpoint: None,
            life: Life::Serving,
            nodes: BTreeMap::from([(
                LogId::FIRST,
                NodeEntry { number: 1, addresses, is_used: true },
            )]),
            owners: BTreeMap::from([(Self::all_keys().start, LogId::FIRST)]),
        }
    }

    pub fn all_keys() -> KeyRange {
        KeyRange::new(DatabaseId::SYSTEM.key(&[]), DatabaseId::END.key(&[]))
    }

    pub fn used_logs(&self) -> impl Iterator<Item = LogId> {
        self.nodes.iter().filter(|(_, node)| node.is_used).map(|(&log, _)| log)
    }

    pub fn owner(&self, key: &[u8]) -> LogId {
        self.at_or_before(key).map_or(LogId::FIRST, |(_, &owner)| owner)
    }

    fn at_or_before(&self, key: &[u8]) -> Option<(&Bytes, &LogId)> {
        self.owners.range::<[u8], _>((Bound::Unbounded, Bound::Included(key))).next_back()
    }

    /// `range`, cut wherever its owner changes.
    pub fn owners_of(&self, range: &KeyRange) -> Vec<(LogId, KeyRange)> {
        let mut parts = vec![(self.owner(&range.start), range.clone())];
        let inside = (Bound::Excluded(&*range.start), Bound::Excluded(&*range.end));
        for (start, &owner) in self.owners.range::<[u8], _>(inside) {
            parts.last_mut().into_iter().for_each(|(_, before)| before.end = start.clone());
            parts.push((owner, KeyRange::new(start.clone(), range.end.clone())));
        }
        parts
    }

    /// The owner of the first keys of `span`, or of its last, and how much of it that owner has.
    pub(crate) fn leading_part(&self, span: &Span, from_end: bool) -> (LogId, Span) {
        let Span::Range(range) = span else { return (self.owner(span.start()), span.clone()) };
        let mut inside = self
            .owners
            .range::<[u8], _>((Bound::Excluded(&*range.start), Bound::Excluded(&*range.end)));
        let part = match if from_end { inside.next_back() } else { inside.next() } {
            None => range.clone(),
            Some((cut, _)) if from_end => KeyRange::new(cut.clone(), range.end.clone()),
            Some((cut, _)) => KeyRange::new(range.start.clone(), cut.clone()),
        };
        (self.owner(&part.start), Span::Range(part))
    }

    pub fn assign(&mut self, range: &KeyRange, owner: LogId) {
        if range.end < Self::all_keys().end {
            self.owners.insert(range.end.clone(), self.owner(&range.end));
        }
        self.owners.retain(|start, _| !range.contains(start));
        self.owners.insert(range.start.clone(), owner);
        let mut before = None;
        self.owners.retain(|_, &mut owner| before.replace(owner) != Some(owner));
    }
}
