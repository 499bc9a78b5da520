//! Taking checkpoints, stopping on one, and resuming from one.

use std::sync::Arc;

use futures::future::try_join_all;
use toji_encoding::{Timestamp, record};
use toji_node::calls::Persist;
use toji_node::{Leader, Stamp, Stored};
use toji_txn::{Life, Map};

use crate::directory::{self, Directory};
use crate::head::{Equipment, Head};
use crate::manifests::{Checkpoint, CheckpointId};
use crate::{Error, oracle};

impl Head {
    /// The caller holds `ranges`.
    pub(crate) async fn checkpoint(&self) -> Result<Timestamp, Error> {
        self.finish_move().await?;
        let stamp = self.issuer.stamps(0, false).await?;
        self.checkpoint_at(stamp).await?;
        Ok(stamp.timestamp)
    }

    /// Has every node flush, and gathers their views. The caller holds `ranges`.
    pub(crate) async fn persist(&self, stamp: Stamp) -> Result<Stored, Error> {
        let (map, call) = (self.client.map(), Persist(stamp));
        let nodes = try_join_all(map.used_logs().map(|node| self.client.call(node, &call))).await?;
        // Another head could have moved a range.
        self.leader.check_lease()?;
        let stored = Stored::join(nodes, &Map::all_keys());
        stored.ok_or_else(|| Error::Failed("a key has no owner, or two".into()))
    }

    async fn checkpoint_at(&self, stamp: Stamp) -> Result<CheckpointId, Error> {
        self.check_claim().await?;
        let stored = self.persist(stamp).await?;
        let directory = Directory::clone(&self.directory());
        let checkpoint = Checkpoint { stored, directory, pins: (*self.pins()).clone() };
        let id = CheckpointId { claim: self.equipment.claim.number, timestamp: stamp.timestamp };
        self.equipment.claims.manifests().put(id, &checkpoint).await?;
        tracing::debug!("took a checkpoint");
        self.update(|directory| directory.change_map(|map| map.checkpoint = Some(id.timestamp)))
            .await?;
        Ok(id)
    }

    /// An instance that finds its claim taken stops for good: nobody would see what it wrote.
    pub(crate) async fn check_claim(&self) -> Result<(), Error> {
        let own = &self.equipment.claim;
        match self.equipment.claims.latest().await? {
            Some(latest) if latest == *own => return Ok(()),
            Some(latest) if latest.number > own.number => {
                tracing::error!(
                    claim = latest.number,
                    "another instance has taken the bucket over"
                );
                self.set_life(Life::Superseded).await?;
            }
            _ => {}
        }
        Err(Error::Failed("this instance no longer holds the claim on its bucket".into()))
    }

    /// Refuses all work, writes and verifies a last checkpoint, and releases the claim.
    pub(crate) async fn stop(&self) -> Result<(), Error> {
        let _ranges = self.ranges.lock().await;
        match self.end_unfinished_stop().await? {
            Life::Stopped => return Ok(()),
            Life::Superseded => return self.check_claim().await,
            _ => self.finish_move().await?,
        }
        let stamp = self.issuer.halt().await?;
        self.set_life(Life::Stopping(stamp.timestamp)).await?;
        tracing::info!("stopping");
        self.equipment.verified(self.checkpoint_at(stamp).await?).await?;
        match self.end_stop(stamp.timestamp, true).await? {
            Life::Stopped => Ok(()),
            _ => Err(Error::Failed("the stop was withdrawn by a new head".into())),
        }
    }

    /// Goes back to serving after a stop that was interrupted, unless it had released the claim.
    /// The caller holds `ranges`, so no stop is under way.
    pub(crate) async fn end_unfinished_stop(&self) -> Result<Life, Error> {
        let life = self.directory().map.life;
        match life {
            Life::Stopping(at) => self.end_stop(at, false).await,
            life => self.set_life(life).await,
        }
    }

    async fn end_stop(&self, at: Timestamp, releases: bool) -> Result<Life, Error> {
        let Equipment { claims, claim, .. } = &self.equipment;
        if claims.end_stop(claim, at, releases).await? {
            tracing::info!("the instance has stopped, and the bucket holds all of it");
            self.set_life(Life::Stopped).await
        } else {
            tracing::warn!("a stop was interrupted, and the instance serves again");
            self.set_life(Life::Serving).await
        }
    }

    async fn set_life(&self, life: Life) -> Result<Life, Error> {
        if self.directory().map.life != life {
            self.update(|directory| directory.change_map(|map| map.life = life)).await?;
        }
        self.issuer.set_halted(life != Life::Serving);
        Ok(life)
    }
}

impl Equipment {
    /// Fills the first node's log, if it is new and its claim resumes an earlier one.
    pub async fn resume(&self, leader: &Leader, addresses: Arc<[Arc<str>]>) -> Result<(), Error> {
        let first = self.claim.first_checkpoint();
        let Some(id) = first.filter(|_| leader.register(directory::REGISTER).is_none()) else {
            return Ok(());
        };
        let Checkpoint { stored, directory, pins } = self.verified(id).await?;
        let registers = [
            (directory::REGISTER, record::encode(&directory.resumed(addresses, id.timestamp))),
            (directory::PINS_REGISTER, record::encode(&pins)),
            (oracle::REGISTER, record::encode(&id.timestamp)),
        ];
        leader.restore(stored, registers.map(|(name, value)| (name, value.into())).into()).await?;
        tracing::info!("resumed from a checkpoint");
        Ok(())
    }

    /// Reads a checkpoint back, and sees that the bucket has all its files.
    async fn verified(&self, id: CheckpointId) -> Result<Checkpoint, Error> {
        let checkpoint = self.claims.manifests().get(id).await?;
        let present = self.store.list().await?;
        let missing = checkpoint.stored.files().find(|file| !present.contains(file));
        missing.map_or(Ok(checkpoint), |file| Err(toji_storage::Error::Missing(file).into()))
    }
}
