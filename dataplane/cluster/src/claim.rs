//! Who owns a bucket prefix: the instance named by the highest of its numbered, create-only claims.

use std::sync::Arc;

use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use serde::{Deserialize, Serialize};
use toji_replication::Member;

const FOLDER: &str = "claims";
const FORMAT: u32 = 1;

/// Stored as JSON, for whoever looks into the bucket.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    format: u32,
    pub number: u64,
    /// The disks that start the first node's log. Only one claim can win, so it starts only once.
    pub founders: Vec<Member>,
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

#[derive(Clone)]
pub struct Claims(pub Arc<dyn ObjectStore>);

impl Claims {
    pub async fn latest(&self) -> Result<Option<Claim>, ClaimError> {
        let objects: Vec<_> = self.0.list(Some(&FOLDER.into())).try_collect().await?;
        let numbers = objects.iter().filter_map(|object| object.location.filename()?.parse().ok());
        let Some(path) = numbers.max().map(path) else { return Ok(None) };
        let claim = serde_json::from_slice::<Claim>(&self.0.get(&path).await?.bytes().await?);
        claim
            .ok()
            .filter(|claim| claim.format == FORMAT)
            .map(Some)
            .ok_or(ClaimError::Unreadable(path))
    }

    /// Claims an unclaimed prefix, unless someone else has just done so.
    pub async fn make_first(&self, founders: Vec<Member>) -> Result<(), ClaimError> {
        let claim = Claim { format: FORMAT, number: 1, founders };
        let contents = serde_json::to_vec_pretty(&claim).expect("plain data always encodes");
        self.create(&path(claim.number), contents).await.map(drop)
    }

    /// Checks that the store refuses to create an object twice. `nonce` keeps pods from racing.
    pub async fn probe(&self, nonce: u64) -> Result<(), ClaimError> {
        let path = Path::from(format!("probes/{nonce:016x}"));
        self.create(&path, "first".into()).await?;
        let created_again = self.create(&path, "second".into()).await?;
        self.0.delete(&path).await?;
        if created_again { Err(ClaimError::IgnoresConditions) } else { Ok(()) }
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

fn path(number: u64) -> Path {
    Path::from(format!("{FOLDER}/{number:08}"))
}

#[cfg(test)]
mod tests {
    use object_store::memory::InMemory;

    use super::*;

    #[tokio::test]
    async fn only_the_first_claim_wins() {
        let claims = Claims(Arc::new(InMemory::new()));
        let founders = |id| vec![Member { id, address: "a:9030".into() }];
        claims.probe(7).await.unwrap();
        assert_eq!(claims.latest().await.unwrap(), None);
        claims.make_first(founders(1)).await.unwrap();
        claims.make_first(founders(2)).await.unwrap();
        assert_eq!(claims.latest().await.unwrap().unwrap().founders, founders(1));

        let newer = r#"{"format": 2, "number": 2, "founders": []}"#;
        claims.0.put(&path(2), newer.into()).await.unwrap();
        assert!(matches!(claims.latest().await, Err(ClaimError::Unreadable(_))));
    }
}
