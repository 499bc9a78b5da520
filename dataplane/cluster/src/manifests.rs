//! Checkpoints and images as they lie in the bucket: a record, and then its CRC-32.
//! Both refer to table files, and hold no rows.

use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toji_encoding::{Timestamp, record};
use toji_node::{Image, Stored};

use crate::ClaimError;
use crate::directory::{Directory, Pins};

/// All that an instance needs to carry on from one timestamp.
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

pub trait ManifestId: Copy + Ord {
    type Contents: Serialize + DeserializeOwned;
    const FOLDER: &str;

    fn name(self) -> String;
    fn parse(name: &str) -> Option<Self>;

    fn path(self) -> Path {
        Path::from(format!("{}/{}", Self::FOLDER, self.name()))
    }
}

impl ManifestId for CheckpointId {
    type Contents = Checkpoint;
    const FOLDER: &str = "checkpoints";

    fn name(self) -> String {
        format!("{:08}-{:020}", self.claim, self.timestamp.0)
    }

    fn parse(name: &str) -> Option<Self> {
        let (claim, timestamp) = name.split_once('-')?;
        Some(Self { claim: claim.parse().ok()?, timestamp: Timestamp(timestamp.parse().ok()?) })
    }
}

impl ManifestId for u64 {
    type Contents = Image;
    const FOLDER: &str = "images";

    fn name(self) -> String {
        format!("{self:016x}")
    }

    fn parse(name: &str) -> Option<Self> {
        Self::from_str_radix(name, 16).ok()
    }
}

pub struct Manifests<'a>(pub &'a dyn ObjectStore);

impl Manifests<'_> {
    /// Sorted. Objects that Toji did not name are left out.
    pub async fn list<Id: ManifestId>(&self) -> Result<Vec<Id>, ClaimError> {
        let objects: Vec<_> = self.0.list(Some(&Id::FOLDER.into())).try_collect().await?;
        let id = |path: Path| Id::parse(path.filename()?).filter(|id| id.path() == path);
        let mut ids: Vec<_> =
            objects.into_iter().filter_map(|object| id(object.location)).collect();
        ids.sort();
        Ok(ids)
    }

    pub async fn get<Id: ManifestId>(&self, id: Id) -> Result<Id::Contents, ClaimError> {
        let contents = self.0.get(&id.path()).await?.bytes().await?;
        record::decode_checked(&contents).map_err(|_| ClaimError::Unreadable(id.path()))
    }

    pub async fn put<Id: ManifestId>(
        &self,
        id: Id,
        contents: &Id::Contents,
    ) -> Result<(), ClaimError> {
        self.0.put(&id.path(), record::encode_checked(contents).into()).await?;
        Ok(())
    }

    pub async fn delete(&self, id: impl ManifestId) -> Result<(), ClaimError> {
        match self.0.delete(&id.path()).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            result => Ok(result?),
        }
    }
}
