//! Feeds a [`Machine`] from the log, and keeps its snapshot.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, StoredMembership};
use toji_encoding::record;
use toji_env::Disk;
use tokio::sync::{Mutex, Notify, watch};

use crate::Types;
use crate::pieces::Pieces;

pub const SNAPSHOT_FILE: &str = "snapshot";

/// Replicated state. Both calls must be deterministic, and neither waits for anything.
pub trait Machine: Send + Sync + 'static {
    fn apply(&self, index: u64, command: &Bytes) -> Result<Applied, toji_encoding::Error>;
    fn restore(&self, snapshot: &[u8]) -> Result<(), toji_encoding::Error>;
}

#[derive(Default)]
pub struct Applied {
    /// For the proposer: whether each part of the command took effect.
    pub verdicts: Vec<bool>,
    pub snapshot: Option<SnapshotStep>,
}

/// A snapshot holds no rows, so it can replace the log only once its rows are in the bucket.
pub enum SnapshotStep {
    /// The state after this command.
    Capture(Bytes),
    /// The last capture's rows are in the bucket.
    Durable,
}

type Snapshot = SnapshotOf<Types, Bytes>;

/// The newest snapshot that may replace the log, and its copy on disk.
#[derive(Clone)]
pub struct Snapshots {
    disk: Arc<dyn Disk>,
    durable: Arc<parking_lot::Mutex<Option<Snapshot>>>,
    saved: Arc<Mutex<Option<Snapshot>>>,
}

impl Snapshots {
    async fn save(&self, snapshot: &Snapshot) -> io::Result<()> {
        let mut saved = self.saved.lock().await;
        if saved.as_ref().is_none_or(|saved| saved.meta.last_log_id < snapshot.meta.last_log_id) {
            let meta = &snapshot.meta;
            let contents = record::encode_checked(&(
                meta.last_log_id,
                &meta.last_membership,
                &snapshot.snapshot,
            ));
            self.disk.replace(SNAPSHOT_FILE, contents.into()).await?;
            *saved = Some(snapshot.clone());
        }
        Ok(())
    }
}

async fn load(disk: &dyn Disk) -> io::Result<Option<Snapshot>> {
    let Some(contents) = disk.read(SNAPSHOT_FILE).await? else { return Ok(None) };
    let (last_log_id, last_membership, snapshot) =
        record::decode_checked(&contents).map_err(|error| {
            let is_newer = matches!(error, toji_encoding::Error::UnknownVersion(_));
            let kind = if is_newer { io::ErrorKind::Other } else { io::ErrorKind::InvalidData };
            io::Error::new(kind, format!("the log's {SNAPSHOT_FILE} is unreadable: {error}"))
        })?;
    Ok(Some(Snapshot { meta: SnapshotMetaOf::<Types> { last_log_id, last_membership }, snapshot }))
}

impl RaftSnapshotBuilder<Types> for Snapshots {
    type SnapshotData = Bytes;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let snapshot = self.durable.lock().clone();
        let snapshot = snapshot.ok_or_else(|| io::Error::other("nothing has been flushed yet"))?;
        self.save(&snapshot).await?;
        Ok(snapshot)
    }
}

pub struct Driver {
    machine: Arc<dyn Machine>,
    position: SnapshotMetaOf<Types>,
    pieces: Pieces,
    captured: Option<Snapshot>,
    snapshots: Snapshots,
    pub applied: watch::Sender<u64>,
    pub can_cut: Arc<Notify>,
}

impl Driver {
    pub async fn open(disk: Arc<dyn Disk>, machine: Arc<dyn Machine>) -> io::Result<Self> {
        let saved = load(&*disk).await?;
        let snapshots =
            Snapshots { disk, durable: Arc::default(), saved: Arc::new(Mutex::new(saved.clone())) };
        let (position, pieces, applied, can_cut) = Default::default();
        let mut driver =
            Self { machine, position, pieces, captured: None, snapshots, applied, can_cut };
        saved.map(|snapshot| driver.restore(snapshot)).transpose()?;
        Ok(driver)
    }

    fn restore(&mut self, snapshot: Snapshot) -> io::Result<()> {
        self.machine.restore(&snapshot.snapshot).map_err(io::Error::other)?;
        self.position = snapshot.meta.clone();
        (self.pieces, self.captured) = Default::default();
        self.applied.send_replace(self.position.last_log_id.map_or(0, |id| id.index));
        *self.snapshots.durable.lock() = Some(snapshot);
        Ok(())
    }

    fn step(&mut self, step: SnapshotStep) {
        match step {
            SnapshotStep::Capture(snapshot) => {
                self.captured = Some(Snapshot { meta: self.position.clone(), snapshot });
            }
            // There is no capture when the machine was restored from that very one.
            SnapshotStep::Durable if self.captured.is_none() => {}
            SnapshotStep::Durable => {
                *self.snapshots.durable.lock() = self.captured.take();
                self.can_cut.notify_one();
            }
        }
    }
}

impl RaftStateMachine<Types> for Driver {
    type SnapshotData = Bytes;
    type SnapshotBuilder = Snapshots;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.position.last_log_id, self.position.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let (id, mut applied) = (entry.log_id, Applied::default());
            self.position.last_log_id = Some(id);
            match entry.payload {
                EntryPayload::Blank => self.pieces = Pieces::default(),
                EntryPayload::Membership(members) => {
                    self.position.last_membership = StoredMembership::new(Some(id), members);
                }
                EntryPayload::Normal(piece) => {
                    if let Some(command) = self.pieces.add(piece.0).await {
                        applied =
                            self.machine.apply(id.index, &command).map_err(io::Error::other)?;
                    }
                }
            }
            if let Some(step) = applied.snapshot {
                self.step(step);
            }
            self.applied.send_replace(id.index);
            if let Some(responder) = responder {
                responder.send(applied.verdicts);
            }
            // Replaying a whole log must not starve heartbeats.
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Snapshots {
        self.snapshots.clone()
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        snapshot: Bytes,
    ) -> io::Result<()> {
        let snapshot = Snapshot { meta: meta.clone(), snapshot };
        tracing::debug!("installing a snapshot");
        self.snapshots.save(&snapshot).await?;
        self.restore(snapshot)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.snapshots.saved.lock().await.clone())
    }
}
