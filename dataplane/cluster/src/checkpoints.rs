//! Checkpoints as they lie in the bucket: a record, and then its CRC-32.

use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use toji_encoding::{Timestamp, record};
use toji_node::Stored;

use crate::ClaimError;
use crate::directory::{Directory, Pins};

const FOLDER: &str = "checkpoints";

/// All that an instance needs to carry on from one timestamp. It refers to files, and holds no rows.
#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    pub stored: Stored,
    pub directory: Directory,
    pub pins: Pins,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CheckpointId {
    pub claim: u64,
    pub timestamp: Timestamp,
}

impl CheckpointId {
    fn path(self) -> Path {
        Path::from(format!("{FOLDER}/{:08}-{:020}", self.claim, self.timestamp.0))
    }

    fn parse(path: &Path) -> Option<Self> {
        let (claim, timestamp) = path.filename()?.split_once('-')?;
        Some(Self { claim: claim.parse().ok()?, timestamp: Timestamp(timestamp.parse().ok()?) })
            .filter(|id| id.path() == *path)
    }
}

pub struct Checkpoints<'a>(pub &'a dyn ObjectStore);

impl Checkpoints<'_> {
    /// Oldest first.
    pub async fn list(&self) -> Result<Vec<CheckpointId>, ClaimError> {
        let objects: Vec<_> = self.0.list(Some(&FOLDER.into())).try_collect().await?;
        let mut ids: Vec<_> =
            objects.iter().filter_map(|object| CheckpointId::parse(&object.location)).collect();
        ids.sort();
        Ok(ids)
    }

    pub async fn get(&self, id: CheckpointId) -> Result<Checkpoint, ClaimError> {
        let contents = self.0.get(&id.path()).await?.bytes().await?;
        record::decode_checked(&contents).map_err(|_| ClaimError::Unreadable(id.path()))
    }

    pub async fn put(&self, id: CheckpointId, checkpoint: &Checkpoint) -> Result<(), ClaimError> {
        self.0.put(&id.path(), record::encode_checked(checkpoint).into()).await?;
        Ok(())
    }

    pub async fn delete(&self, id: CheckpointId) -> Result<(), ClaimError> {
        match self.0.delete(&id.path()).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            result => Ok(result?),
        }
    }
}
