//! Loading rows as files, past the logs and the memtables.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join_all;
use toji_encoding::{KeyRange, Span, Timestamp};
use toji_node::Error as NodeError;
use toji_node::calls::{Ingest, Lock, LockedRead};
use toji_node::{Change, Write};
use toji_storage::{Memtable, Run, Sorted, Version};

use crate::patience::patiently;
use crate::transaction::Phase;
use crate::{Client, Error, Read, Transaction};

impl Transaction {
    /// Locks all of a range, whatever it holds.
    pub async fn lock_range(&self, mut range: KeyRange, lock: Lock) -> Result<(), Error> {
        while !range.is_empty() {
            range.start = patiently!(&self.client, self.lock_start(&range, lock).await)?;
        }
        Ok(())
    }

    /// Locks as far as one node has the range, and returns where that is.
    async fn lock_start(&self, range: &KeyRange, lock: Lock) -> Result<Bytes, NodeError> {
        let (node, span) = self.client.map().leading_part(&Span::Range(range.clone()), false);
        let end = span.to_range().end;
        let page = Read { max_rows: 1, ..Read::new([]) }.page(vec![span]);
        let call = LockedRead { locker: self.approach(node, Phase::Open)?, page, lock };
        let (_, ticket) = self.client.call(node, &call).await?;
        self.keep_ticket(node, ticket).and(Ok(end))
    }
}

impl Client {
    /// Writes rows to files, and gives the write by which a commit puts them, if there are any.
    /// A commit that comes two sweeps later is aborted.
    pub async fn write_files(&self, rows: &Sorted) -> Result<Option<Write>, Error> {
        let run = self.node().load_files(rows).await?;
        Ok(run.range().map(|range| Write::new(range.start, Change::Load(run))))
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
