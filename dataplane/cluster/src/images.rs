//! Images: one database's views at one timestamp, kept in the bucket. Backups and clones are made
//! of them, and copy no data.
//!
//! An image stays for as long as a [`toji_txn::Keep::Image`] names it, and that must be committed
//! before it is taken. Taking, grafting and the sweep's survey all hold `ranges`, so a sweep sees a
//! file either in an image or in a log.

use futures::future::try_join_all;
use toji_encoding::Timestamp;
use toji_encoding::key::DatabaseId;
use toji_node::Image;
use toji_node::calls::Graft;

use crate::Error;
use crate::head::Head;

/// Keeps the log's entries small.
const SPLITS_PER_ENTRY: usize = 128;

impl Head {
    /// Returns about how many bytes the image refers to.
    pub(crate) async fn take_image(
        &self,
        id: u64,
        database: DatabaseId,
        at: Timestamp,
    ) -> Result<u64, Error> {
        let _ranges = self.ranges.lock().await;
        self.finish_move().await?;
        let stored = self.persist(self.issuer.stamps(0, false).await?).await?;
        let image = stored.image(database, at)?;
        self.equipment.claims.manifests().put(id, &image).await?;
        // Another head's sweep could have missed it.
        self.leader.check_lease()?;
        tracing::debug!("took an image");
        Ok(image.bytes())
    }

    /// Gives an empty database the image's rows. It can be repeated.
    pub(crate) async fn graft_image(&self, id: u64, database: DatabaseId) -> Result<(), Error> {
        let _ranges = self.ranges.lock().await;
        self.finish_move().await?;
        let image: Image = self.equipment.claims.manifests().get(id).await?;
        let (splits, map) = (image.into_splits_of(database), self.client.map());
        for splits in splits.chunks(SPLITS_PER_ENTRY) {
            let graft = async |(node, owned)| {
                let clip = |(range, tree): &(toji_encoding::KeyRange, toji_storage::Tree)| {
                    range.intersect(&owned).map(|part| (part.clone(), tree.clip(&part)))
                };
                let call = Graft(splits.iter().filter_map(clip).collect());
                self.client.call(node, &call).await
            };
            try_join_all(map.owners_of(&database.range()).into_iter().map(graft)).await?;
        }
        tracing::debug!("grafted an image");
        Ok(self.leader.check_lease()?)
    }
}
