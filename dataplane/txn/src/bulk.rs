//! Loading rows as files, past the logs and the memtables.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join_all;
use toji_encoding::{KeyRange, Span, Timestamp, key};
use toji_node::Error as NodeError;
use toji_node::calls::{Ingest, Pace, Probe};
use toji_node::{Change, Write};
use toji_storage::{Keys, Memtable, Run, Sorted, Version};

use crate::patience::patiently;
use crate::transaction::Phase;
use crate::{Client, Error, Transaction};

/// Bounds a call's size, and for how long it holds up a leader.
const PROBE_BYTES: usize = 256 << 10;

impl Transaction {
    /// Locks the ranges of these sorted keys, and gives the first that lacks a row if it
    /// `wants_rows`, or else the first that has one.
    pub async fn probe(
        &self,
        mut keys: &[&[u8]],
        wants_rows: bool,
    ) -> Result<Option<Bytes>, Error> {
        while !keys.is_empty() {
            match patiently!(&self.client, self.probe_start(keys, wants_rows).await)? {
                (done, None) => keys = &keys[done..],
                (_, wrong) => return Ok(wrong),
            }
            tokio::task::yield_now().await;
        }
        Ok(None)
    }

    /// Probes as many keys as one call takes, and returns their number too.
    async fn probe_start(
        &self,
        keys: &[&[u8]],
        wants_rows: bool,
    ) -> Result<(usize, Option<Bytes>), NodeError> {
        let all = KeyRange::new(keys[0].to_vec(), key::successor(keys[keys.len() - 1]));
        let (node, part) = self.client.map().leading_part(&Span::Range(all), false);
        let (end, mut bytes) = (part.to_range().end, 0);
        let fits = |key: &&&[u8]| {
            bytes += key.len();
            ***key < *end && bytes - key.len() < PROBE_BYTES
        };
        let count = keys.iter().take_while(fits).count();
        let (locker, keys) = (self.approach(node, Phase::Open)?, Keys::new(&keys[..count]));
        let (wrong, ticket) = self.client.call(node, &Probe { locker, keys, wants_rows }).await?;
        self.keep_ticket(node, ticket).and(Ok((count, wrong)))
    }
}

impl Client {
    /// Writes rows to files, and gives the write by which a commit puts them, if there are any.
    /// A commit that comes two sweeps later is aborted.
    pub async fn write_files(&self, rows: &Sorted) -> Result<Option<Write>, Error> {
        let Some(range) = rows.range() else { return Ok(None) };
        let generation = patiently!(self, self.pace(&range).await)?;
        let run = self.node().load_files(rows, generation).await?;
        Ok(Some(Write::new(range.start, Change::Load(run))))
    }

    async fn pace(&self, range: &KeyRange) -> Result<u64, NodeError> {
        let nodes: BTreeSet<_> = self.map().owners_of(range).iter().map(|part| part.0).collect();
        let generations =
            try_join_all(nodes.into_iter().map(|node| self.call(node, &Pace))).await?;
        Ok(generations.into_iter().max().unwrap_or_default())
    }

    /// Writes rows as versions at a past timestamp, which any later version or delete hides.
    ///
    /// It takes no locks and is not atomic, so it is for keys that nothing reads yet. It can be
    /// repeated. The rows are of one database, and of two with one key the last is kept.
    pub async fn ingest(&self, at: Timestamp, rows: Vec<(Bytes, Bytes)>) -> Result<(), Error> {
        let mut sorted = Memtable::default();
        for (key, value) in rows {
            sorted.insert(&key, Version { timestamp: at, value: Some(value) });
            tokio::task::consume_budget().await;
        }
        let (sorted, mut generation) = (Arc::new(sorted), 0);
        loop {
            let run = self.node().write_files(sorted.clone(), generation).await?;
            match patiently!(self, self.publish(at, &run).await) {
                // A sweep may be deleting these files.
                Err(NodeError::Outdated(newer)) => generation = newer,
                result => return Ok(result?),
            }
        }
    }

    async fn publish(&self, timestamp: Timestamp, run: &Run) -> Result<(), NodeError> {
        let parts = run.range().map_or(Vec::new(), |range| self.map().owners_of(&range));
        let publish = |(node, range)| async move {
            self.call(node, &Ingest { run: run.clip(&range), range, timestamp }).await
        };
        try_join_all(parts.into_iter().map(publish)).await.map(drop)
    }
}
