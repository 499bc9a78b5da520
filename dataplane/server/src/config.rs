use std::sync::Arc;

use toji_api::Credentials;
use toji_cluster::Settings;
use toji_encoding::Timestamp;
use toji_proto::toji::v1::Vitals;
use toji_storage::Sizes;
use tokio::sync::watch;

use crate::Error;
use crate::format::NEWEST_FORMAT;

const MAX_MEMTABLE_BYTES: usize = 64 << 20;
const MIN_MEMORY_BYTES: usize = 64 << 20;
/// What a lone pod calls itself, wherever it listens.
const LONE_ADDRESS: &str = "self";

#[derive(Debug, Clone)]
pub struct Config {
    /// The Spanner gRPC API.
    pub listen: String,
    /// Its REST form, the console, the metrics and the probes.
    pub http_listen: String,
    /// `None` for a pod that is a whole instance by itself.
    pub membership: Option<Membership>,
    /// All that the pod may use. The sizes below are shares of it.
    pub memory_bytes: usize,
    /// By default, a share of the memory.
    pub memtable_bytes: Option<usize>,
    /// What the pod may keep of the bucket's files on its own disk.
    pub disk_cache_bytes: u64,
    /// Takes over a claim that was never released, if its newest checkpoint is at this time.
    pub recover_to: Option<Timestamp>,
    pub cluster: Settings,
    pub statistics: toji_statistics::Settings,
    /// Who may call the API. `None` lets anyone do anything.
    pub credentials: Option<watch::Receiver<Credentials>>,
    /// Whoever runs the pod keeps these up to date.
    pub vitals: watch::Sender<Vitals>,
    /// Tests of upgrades raise it, to stand in for a later release.
    pub newest_format: u32,
}

/// A pod's place among others. Addresses are those of internal ports.
#[derive(Debug, Clone)]
pub struct Membership {
    /// From 1.
    pub node: u32,
    pub peer_listen: String,
    /// This pod's own address, which is among `peers`.
    pub advertise: String,
    /// This node's pods, in the same order on each.
    pub peers: Vec<String>,
    /// The first node's pods.
    pub seeds: Vec<String>,
}

impl Config {
    pub fn new(listen: &str, http_listen: &str, memory_bytes: usize) -> Self {
        Self {
            listen: listen.to_owned(),
            http_listen: http_listen.to_owned(),
            membership: None,
            memory_bytes,
            memtable_bytes: None,
            disk_cache_bytes: 0,
            recover_to: None,
            cluster: Settings::default(),
            statistics: Default::default(),
            credentials: None,
            vitals: Default::default(),
            newest_format: NEWEST_FORMAT,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let problem = match &self.membership {
            _ if self.memory_bytes < MIN_MEMORY_BYTES => "a pod needs at least 64 MiB of memory",
            _ if !(1..=self.memory_bytes / 16).contains(&self.memtable_bytes()) => {
                "the memtable's size must be above zero, and at most a sixteenth of the memory"
            }
            Some(Membership { node: 0, .. }) => "nodes are numbered from 1",
            Some(own) if !own.peers.contains(&own.advertise) => {
                "the advertised address is not among the peers"
            }
            Some(own)
                if (1..own.peers.len()).any(|at| own.peers[..at].contains(&own.peers[at])) =>
            {
                "a peer is listed twice"
            }
            Some(own) if own.seeds.is_empty() || (own.node == 1) != (own.seeds == own.peers) => {
                "the seeds must be the peers of node 1, in the same order"
            }
            _ => return Ok(()),
        };
        Err(Error::Config(problem.into()))
    }

    /// The program itself and the calls in flight need about as much in a small pod as in a large one.
    fn storage_bytes(&self) -> usize {
        self.memory_bytes - (self.memory_bytes / 4).min(96 << 20)
    }

    /// Two memtables, each up to twice this, and the log that holds them again: half in all.
    pub(crate) fn memtable_bytes(&self) -> usize {
        self.memtable_bytes.unwrap_or((self.storage_bytes() / 16).min(MAX_MEMTABLE_BYTES))
    }

    pub(crate) fn store_sizes(&self) -> Sizes {
        let file_bytes = (self.memory_bytes / 64).min(32 << 20);
        Sizes { cache_bytes: self.storage_bytes() / 4, file_bytes }
    }

    /// Its index is in memory, and takes up to a hundredth of its size.
    pub(crate) fn usable_disk_cache_bytes(&self) -> u64 {
        self.disk_cache_bytes.min(self.memory_bytes as u64 * 5)
    }

    pub(crate) fn query_bytes(&self) -> usize {
        self.memory_bytes / 5
    }

    pub(crate) fn statistics_bytes(&self) -> usize {
        self.memory_bytes / 128
    }

    pub(crate) fn node(&self) -> u32 {
        self.membership.as_ref().map_or(1, |own| own.node)
    }

    pub(crate) fn address(&self) -> &str {
        self.membership.as_ref().map_or(LONE_ADDRESS, |own| &own.advertise)
    }

    pub(crate) fn peers(&self) -> Arc<[Arc<str>]> {
        addresses(self.membership.as_ref().map(|own| &own.peers))
    }

    pub(crate) fn seeds(&self) -> Arc<[Arc<str>]> {
        addresses(self.membership.as_ref().map(|own| &own.seeds))
    }
}

fn addresses(list: Option<&Vec<String>>) -> Arc<[Arc<str>]> {
    list.map_or([LONE_ADDRESS.into()].into(), |list| {
        list.iter().map(|address| Arc::from(&**address)).collect()
    })
}
