use serde::{Deserialize, Serialize};
use toji_encoding::Timestamp;
use toji_encoding::key::DatabaseId;
use toji_schema::{Code, Error, Result, Schema};

use super::Retention;
use crate::change::Queue;
use crate::names::{self, DATABASE};
use crate::records::{Edit, Kind, Record};
use crate::{Backup, BackupSchedule, Databases, Operation, OperationKind, Page, Session};

/// A database's entry in the directory.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DatabaseInfo {
    pub name: String,
    pub id: DatabaseId,
    pub drop_protection: bool,
    pub created: Option<Timestamp>,
    pub retention: Retention,
    pub restored_from: Option<Backup>,
}

impl Record for DatabaseInfo {
    const KIND: Kind = Kind::Database;

    fn committed_at(&mut self, timestamp: Timestamp) {
        self.created.get_or_insert(timestamp);
    }
}

#[derive(Serialize, Deserialize)]
struct LastDatabaseId(DatabaseId);

impl Record for LastDatabaseId {
    const KIND: Kind = Kind::LastDatabaseId;
}

impl Edit {
    pub(crate) async fn database(&self, name: &str) -> Result<DatabaseInfo> {
        DATABASE.check(name)?;
        match self.get(name).await? {
            Some(database) => Ok(database),
            None => self.instance(names::parent(name)).await.and(Err(DATABASE.not_found(name))),
        }
    }

    pub(crate) async fn check_new_database(&self, name: &str) -> Result<()> {
        self.instance(names::parent(name)).await?;
        match self.get::<DatabaseInfo>(name).await? {
            Some(_) => {
                Err(Error::new(Code::AlreadyExists, format!("Database already exists: {name}")))
            }
            None => Ok(()),
        }
    }

    pub(crate) async fn next_database_id(&mut self) -> Result<DatabaseId> {
        let last = self.get::<LastDatabaseId>("").await?;
        let id = last.map_or(DatabaseId::FIRST_USER, |last| DatabaseId(last.0.0 + 1));
        self.put("", &LastDatabaseId(id));
        Ok(id)
    }

    pub(crate) fn add_database(
        &mut self,
        name: &str,
        id: DatabaseId,
        (schema, version): (Schema, u64),
        restored_from: Option<Backup>,
    ) -> DatabaseInfo {
        let retention = Retention::of(&schema);
        let mut info = DatabaseInfo {
            name: name.into(),
            id,
            drop_protection: false,
            created: None,
            retention: retention.clone(),
            restored_from,
        };
        self.retain(&mut info, retention, Timestamp(0));
        self.put(name, &info);
        self.put_schema(id, schema, version);
        info
    }

    pub(super) fn drop_database(&mut self, database: &DatabaseInfo) -> Result<()> {
        let name = &database.name;
        if database.drop_protection {
            return Err(Error::precondition(format!(
                "Database {name} has drop protection; turn off enable_drop_protection first"
            )));
        }
        self.is_schema_change = true;
        self.delete(DatabaseInfo::key(name));
        self.delete(Queue::key(name));
        self.delete_range(BackupSchedule::under(&format!("{name}/")));
        self.delete_range(Operation::under(&format!("{name}/")));
        self.delete_range(Session::under(&format!("{name}/")));
        self.delete_range(toji_txn::Keep::keys_of(database.id));
        self.delete_range(database.id.range());
        Ok(())
    }
}

impl Databases {
    pub async fn database_info(&self, name: &str) -> Result<DatabaseInfo> {
        DATABASE.check(name)?;
        match self.get(name).await? {
            Some(database) => Ok(database),
            None => self.instance(names::parent(name)).await.and(Err(DATABASE.not_found(name))),
        }
    }

    pub async fn databases(&self, instance: &str, page: Page<'_>) -> Result<Vec<DatabaseInfo>> {
        self.instance(instance).await?;
        self.list(&format!("{instance}/databases/"), page, |_| true).await
    }

    /// Those of every instance.
    pub async fn all_databases(&self) -> Result<Vec<DatabaseInfo>> {
        self.list("", Page { after: "", size: usize::MAX }, |_| true).await
    }

    /// Creates a database with its whole schema, or nothing.
    pub async fn create_database(
        &self,
        name: &str,
        statements: Vec<String>,
        proto_descriptors: Vec<u8>,
    ) -> Result<Operation> {
        DATABASE.check(name)?;
        let id = names::id(name).to_owned();
        names::check_new_id("database", &id, 2..=30, "-_")?;
        let build = move || {
            statements.iter().try_fold(Schema::default(), |schema, statement| {
                toji_sql::apply_ddl(&schema, &id, statement, &proto_descriptors).map(|c| c.schema)
            })
        };
        let schema = &self.0.env.compute(build).await?;
        self.edit(|mut edit| async move {
            edit.check_new_database(name).await?;
            let id = edit.next_database_id().await?;
            let info = edit.add_database(name, id, (schema.clone(), 1), None);
            self.commit_operation(edit, name, OperationKind::CreateDatabase(info)).await
        })
        .await
    }

    /// Creates a database from a script of DDL unless it exists, and tells whether it did.
    pub async fn ensure(&self, name: &str, script: &str) -> Result<bool> {
        let statements = toji_sql::split_statements(script)?.into_iter().map(String::from);
        match self.create_database(&names::qualify(name), statements.collect(), Vec::new()).await {
            Err(error) if error.message.starts_with("Database already exists") => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    pub async fn protect_database(&self, name: &str, drop_protection: bool) -> Result<Operation> {
        self.edit(|mut edit| async move {
            let info = DatabaseInfo { drop_protection, ..edit.database(name).await? };
            edit.put(name, &info);
            self.commit_operation(edit, name, OperationKind::UpdateDatabase(info)).await
        })
        .await
    }

    /// Google's own tests drop a database twice, so one that is not there is no error.
    pub async fn drop_database(&self, name: &str) -> Result<()> {
        self.edit(|mut edit| async move {
            match edit.database(name).await {
                Err(error) if DATABASE.missing_in(&error).is_some() => {}
                database => edit.drop_database(&database?)?,
            }
            edit.commit().await
        })
        .await?;
        self.0.catalog.forget(name);
        Ok(())
    }
}
