//! Who owns a bucket prefix: the instance named by the highest of its numbered, create-only claims.
//!
//! A clean stop *releases* the claim, and the next start makes the next one. A stop that fails is
//! *withdrawn*. Both are the same create-only object, so an upload that arrives late cannot release
//! a claim under which writes have gone on.

use std::sync::Arc;

use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toji_encoding::Timestamp;
use toji_replication::Member;

use crate::manifests::{CheckpointId, Manifests};

const FOLDER: &str = "claims";
const FORMAT: u32 = 1;

/// Stored as JSON, for whoever looks into the bucket.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub number: u64,
    /// The disks that start the first node's log. Only one claim can win, so it starts only once.
    pub founders: Vec<Member>,
    /// The checkpoint of the claim before, from which this one carries on.
    pub resumes: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
struct Stop {
    is_released: bool,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    contents: T,
}

#[derive(Debug, thiserror::Error)]
pub enum ClaimError {
    #[error("the store cannot be used: {0}")]
    Store(#[from] object_store::Error),
    #[error(
        "the store ignores conditional writes (If-None-Match), so it could not keep two instances apart"
    )]
    IgnoresConditions,
    #[error("{0} is damaged, or was written by a newer release of Toji")]
    Unreadable(Path),
}

impl Claim {
    /// A claim starts with a copy of the checkpoint that it resumes. The copy is a microsecond
    /// later, so that consent to fall back on the original is not taken for consent to do it again.
    pub(crate) fn first_checkpoint(&self) -> Option<CheckpointId> {
        self.resumes.map(|at| CheckpointId { claim: self.number, timestamp: Timestamp(at.0 + 1) })
    }
}

#[derive(Clone)]
pub struct Claims(pub Arc<dyn ObjectStore>);

impl Claims {
    pub async fn latest(&self) -> Result<Option<Claim>, ClaimError> {
        match self.highest(FOLDER.into()).await? {
            Some(number) => self.get(number).await,
            None => Ok(None),
        }
    }

    pub async fn get(&self, number: u64) -> Result<Option<Claim>, ClaimError> {
        self.read(claim_path(number)).await
    }

    /// Claims an unclaimed prefix, unless someone else has just done so.
    pub async fn make_first(&self, founders: Vec<Member>) -> Result<(), ClaimError> {
        self.write(&claim_path(1), Claim { number: 1, founders, resumes: None }).await.map(drop)
    }

    /// Takes over from a claim at one of its checkpoints, unless someone else has just done so.
    pub async fn make_next(
        &self,
        last: &Claim,
        timestamp: Timestamp,
        founders: Vec<Member>,
    ) -> Result<(), ClaimError> {
        let claim = Claim { number: last.number + 1, founders, resumes: Some(timestamp) };
        let checkpoints = self.manifests();
        let checkpoint = checkpoints.get(CheckpointId { claim: last.number, timestamp }).await?;
        checkpoints.put(claim.first_checkpoint().expect("it resumes"), &checkpoint).await?;
        self.write(&claim_path(claim.number), claim).await.map(drop)
    }

    /// Makes a claim for no instance, so that none starts while the prefix is being erased.
    /// Returns whether that is the latest.
    pub async fn close(&self) -> Result<bool, ClaimError> {
        if let Some(last) = self.latest().await?
            && self.released_at(&last).await?.is_some()
        {
            let claim = Claim { number: last.number + 1, founders: Vec::new(), resumes: None };
            self.write(&claim_path(claim.number), claim).await?;
        }
        Ok(self.latest().await?.is_some_and(|claim| claim.founders.is_empty()))
    }

    /// The last checkpoint of a claim that has been released.
    pub async fn released_at(&self, claim: &Claim) -> Result<Option<Timestamp>, ClaimError> {
        let Some(at) = self.highest(stops(claim)).await?.map(Timestamp) else { return Ok(None) };
        let stop: Option<Stop> = self.read(stop_path(claim, at)).await?;
        Ok(stop.filter(|stop| stop.is_released).and(Some(at)))
    }

    /// Releases the claim or withdraws the stop, and returns whichever was done first.
    pub(crate) async fn end_stop(
        &self,
        claim: &Claim,
        at: Timestamp,
        is_released: bool,
    ) -> Result<bool, ClaimError> {
        let path = stop_path(claim, at);
        self.write(&path, Stop { is_released }).await?;
        let stop: Option<Stop> = self.read(path.clone()).await?;
        Ok(stop.ok_or(ClaimError::Unreadable(path))?.is_released)
    }

    pub async fn newest_checkpoint(&self, claim: &Claim) -> Result<Option<Timestamp>, ClaimError> {
        let all = self.manifests().list::<CheckpointId>().await?;
        Ok(all.iter().rfind(|id| id.claim == claim.number).map(|id| id.timestamp))
    }

    pub(crate) fn manifests(&self) -> Manifests<'_> {
        Manifests(&*self.0)
    }

    /// Checks that the store refuses to create an object twice. `nonce` keeps pods from racing.
    pub async fn probe(&self, nonce: u64) -> Result<(), ClaimError> {
        let path = Path::from(format!("probes/{nonce:016x}"));
        self.create(&path, "first".into()).await?;
        let created_again = self.create(&path, "second".into()).await?;
        self.0.delete(&path).await?;
        if created_again { Err(ClaimError::IgnoresConditions) } else { Ok(()) }
    }

    async fn highest(&self, folder: Path) -> Result<Option<u64>, ClaimError> {
        let objects: Vec<_> = self.0.list(Some(&folder)).try_collect().await?;
        Ok(objects.iter().filter_map(|object| object.location.filename()?.parse().ok()).max())
    }

    async fn read<T: DeserializeOwned>(&self, path: Path) -> Result<Option<T>, ClaimError> {
        let bytes = match self.0.get(&path).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            object => object?.bytes().await?,
        };
        match serde_json::from_slice(&bytes) {
            Ok(Versioned { format: FORMAT, contents }) => Ok(Some(contents)),
            _ => Err(ClaimError::Unreadable(path)),
        }
    }

    async fn write(&self, path: &Path, contents: impl Serialize) -> Result<bool, ClaimError> {
        let json = serde_json::to_vec_pretty(&Versioned { format: FORMAT, contents });
        self.create(path, json.expect("plain data always encodes")).await
    }

    async fn create(&self, path: &Path, contents: Vec<u8>) -> Result<bool, ClaimError> {
        match self.0.put_opts(path, contents.into(), PutMode::Create.into()).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            Err(object_store::Error::NotImplemented { .. }) => Err(ClaimError::IgnoresConditions),
            Err(error) => Err(error.into()),
        }
    }
}

fn claim_path(number: u64) -> Path {
    Path::from(format!("{FOLDER}/{number:08}"))
}

fn stops(claim: &Claim) -> Path {
    Path::from(format!("stops/{:08}", claim.number))
}

fn stop_path(claim: &Claim, at: Timestamp) -> Path {
    Path::from(format!("{}/{}", stops(claim), at.0))
}

#[cfg(test)]
mod tests {
    use object_store::memory::InMemory;

    use super::*;

    fn founders(id: u64) -> Vec<Member> {
        vec![Member { id, address: "a:9030".into() }]
    }

    #[tokio::test]
    async fn only_the_first_claim_wins() {
        let claims = Claims(Arc::new(InMemory::new()));
        claims.probe(7).await.unwrap();
        assert_eq!(claims.latest().await.unwrap(), None);
        claims.make_first(founders(u64::MAX)).await.unwrap();
        claims.make_first(founders(2)).await.unwrap();
        assert_eq!(claims.latest().await.unwrap().unwrap().founders, founders(u64::MAX));

        let newer = r#"{"format": 2, "number": 2, "founders": []}"#;
        claims.0.put(&claim_path(2), newer.into()).await.unwrap();
        assert!(matches!(claims.latest().await, Err(ClaimError::Unreadable(_))));
    }

    #[tokio::test]
    async fn a_stop_is_released_or_withdrawn_but_never_both() {
        let claims = Claims(Arc::new(InMemory::new()));
        let claim = Claim { number: 1, founders: founders(1), resumes: None };
        assert!(!claims.end_stop(&claim, Timestamp(9), false).await.unwrap());
        assert!(!claims.end_stop(&claim, Timestamp(9), true).await.unwrap());
        assert_eq!(claims.released_at(&claim).await.unwrap(), None);

        assert!(claims.end_stop(&claim, Timestamp(10), true).await.unwrap());
        assert!(claims.end_stop(&claim, Timestamp(10), false).await.unwrap());
        assert_eq!(claims.released_at(&claim).await.unwrap(), Some(Timestamp(10)));
    }
}
