use std::fs;
use std::path::Path;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftLogStorageExt, RaftSnapshotBuilder, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{StorageError, StoredMembership};
use tempfile::TempDir;
use toji_env::LocalDisk;

use super::*;
use crate::Command;

async fn open(folder: &Path) -> io::Result<LogStore> {
    LogStore::open(Arc::new(LocalDisk::open(folder)?)).await
}

async fn close(log: LogStore) {
    drop(log);
    tokio::task::yield_now().await;
}

fn entry(index: u64, bytes: usize) -> EntryOf<Types> {
    let log_id = openraft::testing::log_id::<Types>(1, 1, index);
    EntryOf::<Types> { log_id, payload: EntryPayload::Normal(Command(vec![7; bytes].into())) }
}

async fn indexes(folder: &Path) -> io::Result<Vec<u64>> {
    let mut log = open(folder).await?;
    let entries = log.try_get_log_entries(..).await?;
    close(log).await;
    Ok(entries.iter().map(|entry| entry.log_id.index).collect())
}

#[tokio::test]
async fn a_torn_tail_is_dropped_and_damage_is_refused() {
    let folder = TempDir::new().unwrap();
    let mut log = open(folder.path()).await.unwrap();
    for index in 0..3 {
        log.blocking_append([entry(index, 1000)]).await.unwrap();
    }
    close(log).await;
    let first = folder.path().join("log-000000000001");
    let whole = fs::read(&first).unwrap();
    let flip = |offset: usize| {
        let mut contents = whole.clone();
        contents[offset] ^= 1;
        fs::write(&first, contents).unwrap();
    };

    flip(1500);
    assert!(
        indexes(folder.path())
            .await
            .unwrap_err()
            .to_string()
            .contains("log-000000000001 is damaged")
    );
    flip(2500);
    assert_eq!(indexes(folder.path()).await.unwrap(), [0, 1]);

    // Once a later file vouches for the last frame, losing it is damage too.
    fs::write(&first, &whole).unwrap();
    let mut log = open(folder.path()).await.unwrap();
    log.blocking_append([entry(3, 10)]).await.unwrap();
    close(log).await;
    assert_eq!(indexes(folder.path()).await.unwrap(), [0, 1, 2, 3]);
    flip(2500);
    assert_eq!(indexes(folder.path()).await.unwrap_err().kind(), io::ErrorKind::InvalidData);
}

#[tokio::test]
async fn purging_removes_files_and_keeps_the_vote() {
    let folder = TempDir::new().unwrap();
    let mut log = open(folder.path()).await.unwrap();
    let vote = VoteOf::<Types>::new(4, 2);
    log.save_vote(&vote).await.unwrap();
    for index in 0..3 {
        log.blocking_append([entry(index, 9 << 20)]).await.unwrap();
    }
    log.purge(entry(1, 0).log_id).await.unwrap();
    close(log).await;

    assert!(!folder.path().join("log-000000000002").exists());
    assert_eq!(indexes(folder.path()).await.unwrap(), [2]);
    assert_eq!(open(folder.path()).await.unwrap().read_vote().await.unwrap(), Some(vote));
}

#[tokio::test]
async fn passes_the_openraft_suite() {
    Suite::test_all(Fresh).await.unwrap();
}

struct Fresh;

impl StoreBuilder<Types, LogStore, Empty, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, LogStore, Empty), StorageError<Types>> {
        let folder = TempDir::new().unwrap();
        let log = open(folder.path()).await.unwrap();
        Ok((folder, log, Empty::default()))
    }
}

/// The suite wants a snapshot at any index, which the real machine makes only at a flush.
#[derive(Clone, Default)]
struct Empty(SnapshotMetaOf<Types>, Arc<Mutex<Option<SnapshotOf<Types, Bytes>>>>);

impl RaftSnapshotBuilder<Types> for Empty {
    type SnapshotData = Bytes;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Bytes>> {
        let snapshot = SnapshotOf::<Types, _> { meta: self.0.clone(), snapshot: Bytes::new() };
        Ok(self.1.lock().insert(snapshot).clone())
    }
}

impl RaftStateMachine<Types> for Empty {
    type SnapshotData = Bytes;
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.0.last_log_id, self.0.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.0.last_log_id = Some(entry.log_id);
            if let EntryPayload::Membership(members) = entry.payload {
                self.0.last_membership = StoredMembership::new(Some(entry.log_id), members);
            }
            responder.into_iter().for_each(|responder| responder.send(Vec::new()));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, _: Bytes) -> io::Result<()> {
        self.0 = meta.clone();
        self.build_snapshot().await.map(drop)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Bytes>>> {
        Ok(self.1.lock().clone())
    }
}
