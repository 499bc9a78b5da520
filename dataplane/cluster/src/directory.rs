//! The head's durable state, as plain data.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use toji_encoding::Timestamp;
use toji_node::calls::Move;
use toji_replication::{LogId, Member};
use toji_txn::{Map, NodeEntry};

use crate::Error;
use crate::history::History;

pub const REGISTER: &str = "directory";
pub const PINS_REGISTER: &str = "pins";
const MAX_PINS: usize = 20_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Directory {
    pub map: Arc<Map>,
    founders: BTreeMap<LogId, Vec<Member>>,
    last_log: LogId,
    /// Nodes with higher numbers cannot join, and are drained. Until it is set, any can join.
    pub size: Option<u32>,
    pub last_epoch: u64,
    pub moving: Option<Moving>,
    pub generation: u64,
    pub history: History,
}

/// The keys at which users have asked for splits to begin, and until when by the wall clock.
/// They are kept apart from the directory, which every move rewrites.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Pins(BTreeMap<Bytes, Timestamp>);

impl Pins {
    /// A pin that has expired already removes an earlier one at its key.
    pub fn with(&self, new: Vec<(Bytes, Timestamp)>, now: Timestamp) -> Result<Self, Error> {
        let mut pins = self.0.clone();
        pins.extend(new);
        pins.retain(|_, expiry| *expiry > now);
        if pins.len() > MAX_PINS {
            return Err(Error::Refused(format!(
                "an instance can have at most {MAX_PINS} split points"
            )));
        }
        Ok(Self(pins))
    }

    /// Sorted.
    pub fn keys(&self, now: Timestamp) -> Vec<Bytes> {
        self.0.iter().filter(|(_, expiry)| **expiry > now).map(|(key, _)| key.clone()).collect()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Moving {
    pub what: Move,
    pub from: LogId,
    pub to: LogId,
    /// Whether the map already names the new owner.
    pub is_published: bool,
}

/// What a pod needs to take its place in the instance.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Founding {
    pub log: LogId,
    /// The disks that start the log. Any other disk joins it later.
    pub founders: Vec<Member>,
}

impl Directory {
    pub fn new(first_addresses: Arc<[Arc<str>]>) -> Self {
        Self {
            map: Arc::new(Map::new(first_addresses)),
            founders: BTreeMap::new(),
            last_log: LogId::FIRST,
            size: None,
            last_epoch: 0,
            moving: None,
            generation: 0,
            history: History::default(),
        }
    }

    /// That of an instance which carries on from this one's checkpoint, with one node.
    pub fn resumed(self, first_addresses: Arc<[Arc<str>]>, checkpoint: Timestamp) -> Self {
        let Self { last_log, last_epoch, history, .. } = self;
        let mut resumed = Self { last_log, last_epoch, history, ..Self::new(first_addresses) };
        resumed.change_map(|map| {
            (map.processing_units, map.checkpoint) = (self.map.processing_units, Some(checkpoint))
        });
        resumed
    }

    pub fn change_map(&mut self, change: impl FnOnce(&mut Map)) {
        let map = Arc::make_mut(&mut self.map);
        map.version += 1;
        change(map);
    }

    pub fn log_of(&self, number: u32) -> Option<LogId> {
        self.map.nodes.iter().find(|(_, node)| node.number == number).map(|(&log, _)| log)
    }

    pub fn is_wanted(&self, number: u32) -> bool {
        self.size.is_none_or(|size| number <= size)
    }

    /// Finds a node, or adds it if `founders` are offered. The first offer wins.
    pub fn found(
        &mut self,
        number: u32,
        founders: Option<Vec<Member>>,
    ) -> Result<Option<Founding>, Error> {
        if let Some(founders) = founders.filter(|_| self.log_of(number).is_none()) {
            if !self.is_wanted(number) {
                return Err(Error::Refused(format!(
                    "the instance has not been resized to hold node {number}"
                )));
            }
            let log = LogId(self.last_log.0 + 1);
            let addresses = founders.iter().map(|member| Arc::from(&*member.address)).collect();
            let node = NodeEntry { number, addresses, is_used: false };
            self.change_map(|map| drop(map.nodes.insert(log, node)));
            self.founders.insert(log, founders);
            self.last_log = log;
        }
        Ok(self
            .log_of(number)
            .and_then(|log| Some(Founding { log, founders: self.founders.get(&log)?.clone() })))
    }

    /// A node that is unwanted and was never used can go without a word, even with no quorum.
    pub fn needless_node(&self) -> Option<LogId> {
        let is_needless =
            |(_, node): &(_, &NodeEntry)| !node.is_used && !self.is_wanted(node.number);
        self.map.nodes.iter().find(is_needless).map(|(&log, _)| log)
    }

    pub fn remove(&mut self, log: LogId) {
        self.change_map(|map| drop(map.nodes.remove(&log)));
        self.founders.remove(&log);
    }
}
