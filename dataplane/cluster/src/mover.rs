//! Moving a range: flush, warm the target's cache, freeze at the source, adopt at the target, publish, release.
//! The directory records the move first, and every step can be repeated, so any head can finish it.

use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use toji_encoding::KeyRange;
use toji_encoding::key::DatabaseId;
use toji_node::calls::{Adopt, Barrier, Freeze, Move, Release, Unload};
use toji_replication::LogId;
use toji_txn::Map;
use tokio::time::timeout;

use crate::Error;
use crate::directory::Moving;
use crate::head::Head;

const WARMING_LIMIT: Duration = Duration::from_millis(300);

impl Head {
    pub(crate) async fn move_on_command(&self, range: KeyRange, number: u32) -> Result<(), Error> {
        let is_key = |bound: &[u8]| bound.len() >= DatabaseId::LENGTH;
        if range.is_empty()
            || !is_key(&range.start)
            || !is_key(&range.end)
            || !Map::all_keys().covers(&range)
        {
            return Err(Error::Refused(
                "the range is empty, or its bounds are not stored keys".into(),
            ));
        }
        let seen = self.ranges.lock().await;
        self.finish_move().await?;
        let directory = self.directory();
        let to = directory.log_of(number).filter(|_| directory.is_wanted(number));
        let to = to.ok_or_else(|| Error::Refused(format!("the instance has no node {number}")))?;
        for (from, part) in
            directory.map.owners_of(&range).into_iter().filter(|(from, _)| *from != to)
        {
            self.move_range(part.clone(), from, to, seen.heat.keys(&part)).await?;
        }
        Ok(())
    }

    /// The caller holds `ranges`, and no move is under way.
    pub(crate) async fn move_range(
        &self,
        range: KeyRange,
        from: LogId,
        to: LogId,
        hot_keys: Vec<Bytes>,
    ) -> Result<(), Error> {
        let map = self.client.map();
        let trees = self.client.call(from, &Unload(range.clone())).await?;
        timeout(
            WARMING_LIMIT,
            join_all(
                map.nodes[&to].addresses.iter().map(|address| {
                    toji_node::warm(self.client.peers(), address, &trees, &hot_keys)
                }),
            ),
        )
        .await
        .ok();
        // While the bucket is down, only the source's caches have the rows.
        self.check_claim().await?;
        // Once frozen, the range is out of service until the target takes it.
        self.client.call(to, &Barrier { reached: None }).await?;
        self.update(|directory| {
            directory.last_epoch += 1;
            if !map.nodes[&to].is_used {
                directory.change_map(|map| {
                    map.nodes.entry(to).and_modify(|node| node.is_used = true);
                });
            }
            let what = Move { epoch: directory.last_epoch, range };
            directory.moving = Some(Moving { what, from, to, is_published: false });
        })
        .await?;
        tracing::debug!("recorded a move");
        self.finish_move().await
    }

    pub(crate) async fn finish_move(&self) -> Result<(), Error> {
        let Some(Moving { what, from, to, is_published }) = self.directory().moving.clone() else {
            return Ok(());
        };
        if !is_published {
            let handoff = self.client.call(from, &Freeze(what.clone())).await?;
            tracing::debug!("froze a range");
            self.client.call(to, &Adopt(what.clone(), handoff)).await?;
            tracing::debug!("a range was adopted");
            if what.range == DatabaseId::OUTCOMES.range() {
                tracing::info!(log = from.0, "a drained node left the instance");
                return self
                    .update(|directory| {
                        directory.remove(from);
                        directory.moving = None;
                    })
                    .await;
            }
            self.update(|directory| {
                directory.change_map(|map| map.assign(&what.range, to));
                directory.moving.iter_mut().for_each(|moving| moving.is_published = true);
            })
            .await?;
            tracing::debug!("published a move");
        }
        self.client.call(from, &Release(what)).await?;
        tracing::debug!(from = from.0, to = to.0, "moved a range");
        self.equipment.placed.moved.fetch_add(1, Ordering::Relaxed);
        self.update(|directory| directory.moving = None).await
    }
}
