//! Moving a range: flush, freeze at the source, adopt at the target, publish, release.
//! The directory records the move first, and every step can be repeated, so any head can finish it.

use toji_encoding::KeyRange;
use toji_encoding::key::DatabaseId;
use toji_node::calls::{Adopt, Barrier, Flush, Freeze, Move, Release};
use toji_replication::LogId;
use toji_txn::Map;

use crate::Error;
use crate::directory::Moving;
use crate::head::Head;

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
        let _ranges = self.ranges.lock().await;
        self.finish_move().await?;
        let directory = self.directory();
        let to = directory.log_of(number).filter(|_| directory.is_wanted(number));
        let to = to.ok_or_else(|| Error::Refused(format!("the instance has no node {number}")))?;
        for (from, part) in
            directory.map.owners_of(&range).into_iter().filter(|(from, _)| *from != to)
        {
            self.move_range(part, from, to).await?;
        }
        Ok(())
    }

    /// Finishes a move that was cut short, and drains the nodes that are no longer wanted.
    pub(crate) async fn tend_ranges(&self) -> Result<(), Error> {
        let _ranges = self.ranges.lock().await;
        self.finish_move().await?;
        loop {
            let directory = self.directory();
            let (staying, leaving): (Vec<_>, Vec<_>) =
                directory.map.nodes.iter().partition(|(_, node)| directory.is_wanted(node.number));
            let Some(&(&from, _)) = leaving.last() else { return Ok(()) };
            let owners = directory.map.owners_of(&Map::all_keys());
            match owners.iter().find(|(owner, _)| *owner == from) {
                Some((_, range)) => {
                    let ranges_of =
                        |log: &LogId| owners.iter().filter(|(owner, _)| owner == log).count();
                    let to = staying.iter().map(|&(&log, _)| log).min_by_key(ranges_of);
                    self.move_range(range.clone(), from, to.unwrap_or(LogId::FIRST)).await?;
                }
                // Its outcomes go last, and with them the node.
                None => self.move_range(DatabaseId::OUTCOMES.range(), from, LogId::FIRST).await?,
            }
        }
    }

    /// The caller holds `ranges`, and no move is under way.
    async fn move_range(&self, range: KeyRange, from: LogId, to: LogId) -> Result<(), Error> {
        self.client.refresh().await?;
        // Once frozen, the range is out of service until the target takes it.
        self.client.call(from, &Flush).await?;
        self.client.call(to, &Barrier { reached: None }).await?;
        self.update(|directory| {
            directory.last_epoch += 1;
            let what = Move { epoch: directory.last_epoch, range };
            directory.moving = Some(Moving { what, from, to, is_published: false });
        })
        .await?;
        self.finish_move().await
    }

    pub(crate) async fn finish_move(&self) -> Result<(), Error> {
        let Some(Moving { what, from, to, is_published }) = self.directory().moving.clone() else {
            return Ok(());
        };
        if !is_published {
            self.client.refresh().await?;
            let handoff = self.client.call(from, &Freeze(what.clone())).await?;
            self.client.call(to, &Adopt(what.clone(), handoff)).await?;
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
        }
        self.client.call(from, &Release(what)).await?;
        tracing::debug!(from = from.0, to = to.0, "moved a range");
        self.update(|directory| directory.moving = None).await
    }
}
