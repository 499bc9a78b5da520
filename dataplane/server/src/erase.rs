//! Removes a stopped instance from its bucket, for good.

use std::error::Error as StdError;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use object_store::{ObjectStore, ObjectStoreExt};
use toji_cluster::Claims;

use crate::Error;

/// Whatever else is under the prefix is not Toji's.
const CONTENTS: [&str; 7] =
    [toji_statistics::FOLDER, "checkpoints", "stops", "images", "tables", "formats", "probes"];

/// It refuses an instance that has not been stopped, and can be repeated after any failure.
pub async fn erase(bucket: Arc<dyn ObjectStore>) -> Result<(), Error> {
    erase_if_released(&bucket).await.map_err(|error| Error::Bucket(error.to_string()))
}

async fn erase_if_released(bucket: &Arc<dyn ObjectStore>) -> Result<(), Box<dyn StdError>> {
    let empty = async |folder: &str| {
        let paths = bucket.list(Some(&folder.into())).map_ok(|object| object.location);
        bucket.delete_stream(paths.boxed()).try_for_each(|_| async { Ok(()) }).await
    };
    let claims = Claims(bucket.clone());
    if claims.latest().await?.is_none() {
        return Ok(());
    }
    if !claims.close().await? {
        return Err("the store belongs to an instance that has not been stopped".into());
    }
    for folder in CONTENTS {
        empty(folder).await?;
    }
    // The newest claim, which keeps others out, goes last.
    let mut all: Vec<_> = bucket.list(Some(&"claims".into())).try_collect().await?;
    all.sort_by(|a, b| a.location.cmp(&b.location));
    for claim in all {
        bucket.delete(&claim.location).await?;
    }
    Ok(())
}
