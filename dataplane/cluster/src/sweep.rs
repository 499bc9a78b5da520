//! Letting go of old versions, and deleting the files that nothing refers to.
//!
//! A sweep opens a new generation in every log, and each reports the files that it refers to.
//! No range moves meanwhile, so no reference is missed on its way between two logs. From then on
//! a file can gain a reference only if it was reported, or is not outdated. All others can go,
//! unless one of the newest checkpoints has them, or an image.
//!
//! It begins with a checkpoint. One from before, whose upload is still on its way, can then never
//! be the newest; and one from after refers only to files that the logs hold.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join_all;
use toji_encoding::Timestamp;
use toji_env::Instant;
use toji_node::calls::{Expire, Survey};
use toji_storage::{FileName, Horizons};
use toji_txn::Keep;

use crate::head::Head;
use crate::history::History;
use crate::manifests::CheckpointId;
use crate::{ClaimError, Error};

/// More than one, for an instance that is taking over just as the next is written.
const CHECKPOINTS_KEPT: usize = 2;

impl Head {
    /// `aged_at` is when this head last added to the ages in the directory's history.
    pub(crate) async fn sweep(&self, aged_at: &mut Instant) -> Result<(), Error> {
        let ranges = self.ranges.lock().await;
        let now = self.checkpoint().await?;
        let elapsed = std::mem::replace(aged_at, Instant::now()).elapsed();
        self.update(|directory| {
            directory.generation += 1;
            directory.history.add(now, elapsed);
        })
        .await?;
        tracing::debug!("opened a generation");
        let (directory, map) = (self.directory(), self.client.map());
        let survey = Survey { generation: directory.generation };
        let surveys =
            try_join_all(map.used_logs().map(|node| self.client.call(node, &survey))).await?;
        let images = self.equipment.claims.manifests().list().await?;
        // Another head could have moved a range, or taken an image.
        self.leader.check_lease()?;
        drop(ranges);

        let oldest_prepared = surveys.iter().filter_map(|survey| survey.oldest_prepared).min();
        let expire = Expire(self.horizons(&directory.history, now, oldest_prepared).await?);
        try_join_all(map.used_logs().map(|node| self.client.call(node, &expire))).await?;

        let used = surveys.into_iter().flat_map(|survey| survey.files).collect();
        self.delete_all_but(used, images, directory.generation).await
    }

    async fn horizons(
        &self,
        history: &History,
        now: Timestamp,
        oldest_prepared: Option<Timestamp>,
    ) -> Result<Horizons, Error> {
        let ago = |period: Duration| history.ago(now, period).unwrap_or_default();
        let usual = ago(self.equipment.settings.retention).min(oldest_prepared.unwrap_or(now));
        let keeps = self.client.keeps(now).await.map_err(Error::failed)?;
        let older = keeps.into_iter().filter_map(|(database, keep)| match keep {
            Keep::For(period) => Some((database, ago(period))),
            Keep::Since(timestamp) => Some((database, timestamp)),
            Keep::Image(_) => None,
        });
        Ok(Horizons::new(usual, older))
    }

    async fn delete_all_but(
        &self,
        mut used: BTreeSet<FileName>,
        images: Vec<u64>,
        generation: u64,
    ) -> Result<(), Error> {
        let (store, claim) = (&self.equipment.store, self.equipment.claim.number);
        let manifests = self.equipment.claims.manifests();
        let mut spent = manifests.list::<CheckpointId>().await?;
        spent.retain(|id| id.claim <= claim);
        // An instance that falls back on a checkpoint gets the backups that it had then.
        let (mut keeps, mut spent_images) = (Vec::new(), Vec::new());
        for id in spent.split_off(spent.len().saturating_sub(CHECKPOINTS_KEPT)) {
            used.extend(manifests.get(id).await?.stored.files());
            if !images.is_empty() {
                keeps.extend(self.client.keeps(id.timestamp).await.map_err(Error::failed)?);
            }
        }
        for id in images {
            let is_spent = keeps.iter().all(|(_, keep)| *keep != Keep::Image(id));
            let image = manifests.get(id).await;
            if is_spent && matches!(image, Err(ClaimError::Unreadable(_))) {
                manifests.delete(id).await?;
            }
            // Even a spent one may have been grafted since the survey.
            used.extend(image?.files());
            spent_images.extend(is_spent.then_some(id));
        }
        let mut unused = store.list().await?;
        unused.retain(|file| {
            let is_closed = file.origin.claim == claim && file.origin.is_outdated_in(generation);
            (is_closed || file.origin.claim < claim) && !used.contains(file)
        });
        self.check_claim().await?;
        for id in spent {
            manifests.delete(id).await?;
        }
        for id in spent_images {
            manifests.delete(id).await?;
        }
        if !unused.is_empty() {
            tracing::info!(files = unused.len(), "deleting unused table files");
            store.delete(unused.into_iter().collect()).await?;
        }
        Ok(())
    }
}
