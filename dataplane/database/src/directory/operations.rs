use std::time::Duration;

use serde::{Deserialize, Serialize};
use toji_encoding::Timestamp;
use toji_schema::{Error, Result};

use crate::records::{Edit, Kind, Record};
use crate::{Backup, DatabaseInfo, Databases, Instance, Page};

/// A long-running operation. All but schema changes are done by the commit that records them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub name: String,
    pub kind: OperationKind,
    pub started: Timestamp,
    /// When it last changed, which for one that is done is when it ended.
    pub updated: Timestamp,
    /// `None` until it is done.
    pub outcome: Option<Result<()>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum OperationKind {
    CreateInstance(Instance),
    UpdateInstance(Instance),
    CreateDatabase(DatabaseInfo),
    UpdateDatabase(DatabaseInfo),
    UpdateDdl(DdlProgress),
    CreateBackup(Backup),
    /// With the name of its source.
    CopyBackup(Backup, String),
    RestoreDatabase(DatabaseInfo),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DdlProgress {
    pub statements: Vec<DdlStatement>,
    pub(crate) proto_descriptors: Vec<u8>,
    /// How many statements have taken effect.
    pub applied: usize,
    /// How far the next one has come.
    pub percent: u8,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DdlStatement {
    pub text: String,
    pub action: String,
    pub entity_type: String,
    pub entity_names: Vec<String>,
    pub committed: Option<Timestamp>,
}

impl Record for Operation {
    const KIND: Kind = Kind::Operation;

    fn committed_at(&mut self, timestamp: Timestamp) {
        use OperationKind::*;
        self.updated = timestamp;
        match &mut self.kind {
            CreateInstance(instance) | UpdateInstance(instance) => instance.committed_at(timestamp),
            CreateDatabase(database) | UpdateDatabase(database) | RestoreDatabase(database) => {
                database.committed_at(timestamp)
            }
            CreateBackup(_) | CopyBackup(..) => {}
            UpdateDdl(progress) => {
                for statement in &mut progress.statements[..progress.applied] {
                    statement.committed.get_or_insert(timestamp);
                }
            }
        }
    }
}

impl Operation {
    /// How long one is kept after it ends.
    const KEPT: Duration = Duration::from_secs(7 * 24 * 60 * 60);

    /// A schema change that its caller named lasts as long as its database, since that name is
    /// what keeps it from being applied again.
    pub(crate) fn has_expired(&self, now: Timestamp) -> bool {
        let is_named = !self.name.contains("/operations/_");
        let is_lasting = |outcome: &Result<()>| is_named && outcome.is_ok();
        self.outcome.as_ref().is_some_and(|outcome| !is_lasting(outcome))
            && now.since(self.updated) > Self::KEPT
    }

    pub(crate) fn found(stored: Option<Self>, name: &str) -> Result<Self> {
        stored.ok_or_else(|| Error::not_found(format!("Operation not found: {name}")))
    }
}

impl Databases {
    /// Later ids sort first, so that a list shows the newest operations first.
    pub(crate) fn new_operation_id(&self, began: Timestamp) -> String {
        format!("_auto_op_{:016x}{:08x}", !began.0, self.0.env.random() as u32)
    }

    /// Commits an edit together with the record of it.
    pub(crate) async fn commit_operation(
        &self,
        mut edit: Edit,
        resource: &str,
        kind: OperationKind,
    ) -> Result<Operation> {
        let started = edit.began();
        let name = format!("{resource}/operations/{}", self.new_operation_id(started));
        let mut operation =
            Operation { name, kind, started, updated: started, outcome: Some(Ok(())) };
        edit.put(&operation.name, &operation);
        operation.committed_at(edit.commit().await?);
        Ok(operation)
    }

    pub async fn operation(&self, name: &str) -> Result<Operation> {
        Operation::found(self.get(name).await?, name)
    }

    /// The operations whose names begin with `prefix`.
    pub async fn operations(
        &self,
        prefix: &str,
        page: Page<'_>,
        keep: impl Fn(&Operation) -> bool,
    ) -> Result<Vec<Operation>> {
        self.list(prefix, page, keep).await
    }

    pub async fn delete_operation(&self, name: &str) -> Result<()> {
        self.edit(|mut edit| async move {
            if Operation::found(edit.get(name).await?, name)?.outcome.is_none() {
                return Err(Error::precondition(format!(
                    "{name} is still running; cancel it first"
                )));
            }
            edit.delete(Operation::key(name));
            edit.commit().await.map(drop)
        })
        .await
    }
}
