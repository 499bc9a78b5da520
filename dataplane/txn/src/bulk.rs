//! Loading rows as files, past the logs and the memtables.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join_all;
use toji_encoding::Timestamp;
use toji_node::Error as NodeError;
use toji_node::calls::Ingest;
use toji_storage::{Memtable, Run, Version};

use crate::patience::patiently;
use crate::{Client, Error};

impl Client {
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
