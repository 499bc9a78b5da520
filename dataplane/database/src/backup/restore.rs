use toji_encoding::record;
use toji_schema::{Result, Schema, Table};

use super::Backup;
use crate::change::Stage;
use crate::error::from_cluster;
use crate::names::{self, DATABASE};
use crate::records::{Own, read_row};
use crate::{Databases, Operation, OperationKind};

impl Databases {
    /// Makes a new database that shares the backup's files. Neither can harm the other.
    pub async fn restore_database(&self, backup: &str, name: &str) -> Result<Operation> {
        DATABASE.check(name)?;
        names::check_new_id("database", names::id(name), 2..=30, "-_")?;
        let begin = self.edit(|mut edit| async move {
            let backup = edit.backup(backup).await?;
            edit.check_new_database(name).await?;
            let id = edit.next_database_id().await?;
            let pending = edit.begin_pending(self.0.env.random(), backup.image, Some(id));
            edit.commit().await.and(Ok((pending, id, backup)))
        });
        let (pending, id, backup): &(_, _, Backup) = &begin.await?;
        self.0.cluster.graft_image(backup.image, *id).await.map_err(from_cluster)?;

        let now = self.now().await?;
        let own = async |record: Own| read_row(&self.0.client, now, record.key(*id)).await;
        let stored: Schema = record::decode(&own(Own::Schema).await?.unwrap_or_default().value)?;
        let version = stored.version + 1;
        // A statement that was under way is undone, as if it had been cancelled.
        let stage = own(Own::Stage).await?.map(|row| record::decode::<Stage>(&row.value));
        let schema = &without_deletion_policies(stage.transpose()?.map_or(stored, Stage::undone));
        self.edit(|mut edit| async move {
            edit.end_pending(pending).await?;
            edit.check_new_database(name).await?;
            edit.delete(Own::Stage.key(*id));
            let info =
                edit.add_database(name, *id, (schema.clone(), version), Some(backup.clone()));
            self.commit_operation(edit, name, OperationKind::RestoreDatabase(info)).await
        })
        .await
    }
}

/// As in Spanner. A policy would soon delete the very rows that a restore may be meant to bring back.
fn without_deletion_policies(mut schema: Schema) -> Schema {
    let expiring = schema.tables().filter(|table| table.deletion_policy.is_some());
    for table in expiring.cloned().collect::<Vec<_>>() {
        schema.put_table(Table { deletion_policy: None, ..(*table).clone() });
    }
    schema
}
