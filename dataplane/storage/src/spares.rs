//! Mending a block that is damaged in the bucket, from a copy that some pod has cached.

use std::sync::OnceLock;

use bytes::Bytes;
use futures::future::BoxFuture;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::file::{self, Place};
use crate::{Error, FileName, Store};

type Search = dyn Fn(FileName, Place) -> BoxFuture<'static, Vec<Bytes>> + Send + Sync;

#[derive(Default)]
pub struct Spares(OnceLock<Box<Search>>);

impl Spares {
    /// Gives `damage` back if there is no whole copy.
    pub async fn mend(
        &self,
        bucket: &dyn ObjectStore,
        file: FileName,
        place: Place,
        damage: Error,
    ) -> Result<(), Error> {
        let Some(search) = self.0.get() else { return Err(damage) };
        let is_whole = |copy: &Bytes| copy.len() as u64 == place.length && file::load(copy).is_ok();
        let Some(copy) = search(file, place).await.into_iter().find(is_whole) else {
            return Err(damage);
        };
        // The file gets back the bytes that it was written with, so its backups are mended too.
        let mut contents = Vec::from(bucket.get(&file.path()).await?.bytes().await?);
        contents.resize(contents.len().max(place.end() as usize), 0);
        contents[place.offset as usize..place.end() as usize].copy_from_slice(&copy);
        bucket.put(&file.path(), contents.into()).await?;
        tracing::warn!(%damage, "a damaged block was mended from a cached copy");
        Ok(())
    }
}

impl Store {
    /// `search` asks each pod that may have a block for its [`Store::spare`].
    pub fn find_spares_with(
        &self,
        search: impl Fn(FileName, Place) -> BoxFuture<'static, Vec<Bytes>> + Send + Sync + 'static,
    ) {
        self.blocks.spares.0.get_or_init(|| Box::new(search));
    }

    pub async fn spare(self, file: FileName, place: Place) -> Option<Bytes> {
        self.blocks.spare(file, place).await
    }
}
