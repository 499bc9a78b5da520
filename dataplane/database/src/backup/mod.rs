//! Backups. Each names an *image*, which refers to the database's own files, so none copies data.
//!
//! Making or restoring one takes two transactions, with the head's work between them. The first
//! leaves a [`Pending`] record, by which upkeep clears away whatever a crash interrupts.

mod restore;
mod schedule;

use std::ops::RangeInclusive;
use std::time::Duration;

pub use schedule::BackupSchedule;
use serde::{Deserialize, Serialize};
use toji_encoding::Timestamp;
use toji_encoding::key::DatabaseId;
use toji_schema::{Code, Error, Result};
use toji_txn::Keep;

use crate::error::from_cluster;
use crate::names::{self, BACKUP};
use crate::records::{Edit, Kind, Record};
use crate::{Databases, Operation, OperationKind, Page};

const HOUR: Duration = Duration::from_secs(3600);
/// How long a backup may be kept.
const LIFE: RangeInclusive<Duration> = HOUR.saturating_mul(6)..=HOUR.saturating_mul(366 * 24);
/// After this, work that is still pending is taken to have died.
const PENDING_LIMIT: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Backup {
    pub name: String,
    /// The database that it is of, which may since have been dropped.
    pub database: String,
    pub version_time: Timestamp,
    pub created: Timestamp,
    pub expires: Timestamp,
    /// The latest that it, or any copy, can be made to expire.
    pub max_expires: Timestamp,
    pub size_bytes: u64,
    pub schedule: Option<String>,
    image: u64,
}

impl Record for Backup {
    const KIND: Kind = Kind::Backup;
}

pub struct NewBackup<'a> {
    pub name: &'a str,
    pub database: &'a str,
    /// By default, the present.
    pub version_time: Option<Timestamp>,
    pub expires: Timestamp,
    pub schedule: Option<&'a str>,
}

/// It holds an image for work that is under way.
#[derive(Serialize, Deserialize)]
struct Pending {
    name: String,
    began: Timestamp,
    /// The id that a restore is filling.
    database: Option<DatabaseId>,
}

impl Record for Pending {
    const KIND: Kind = Kind::PendingBackup;
}

fn hold_key(holder: &str) -> bytes::Bytes {
    Keep::key(DatabaseId::SYSTEM, holder)
}

impl Edit {
    fn begin_pending(&mut self, nonce: u64, image: u64, database: Option<DatabaseId>) -> String {
        let name = format!("{nonce:016x}");
        self.put(&name, &Pending { name: name.clone(), began: self.began(), database });
        self.put_key(hold_key(&name), &Keep::Image(image));
        name
    }

    async fn end_pending(&mut self, name: &str) -> Result<Pending> {
        let pending = self.get(name).await?;
        self.delete(Pending::key(name));
        self.delete(hold_key(name));
        pending
            .ok_or_else(|| Error::new(Code::DeadlineExceeded, "It took too long, and was undone"))
    }

    async fn backup(&self, name: &str) -> Result<Backup> {
        BACKUP.check(name)?;
        self.get(name).await?.ok_or_else(|| BACKUP.not_found(name))
    }

    async fn check_new_backup(&self, name: &str) -> Result<()> {
        BACKUP.check(name)?;
        names::check_new_id("backup", names::id(name), 2..=60, "-_")?;
        self.instance(names::parent(name)).await?;
        match self.get::<Backup>(name).await? {
            Some(_) => {
                Err(Error::new(Code::AlreadyExists, format!("Backup already exists: {name}")))
            }
            None => Ok(()),
        }
    }

    fn add_backup(&mut self, backup: &Backup) {
        self.put(&backup.name, backup);
        self.put_key(hold_key(&backup.name), &Keep::Image(backup.image));
    }

    fn remove_backup(&mut self, name: &str) {
        self.delete(Backup::key(name));
        self.delete(hold_key(name));
    }

    /// As in Spanner, an instance goes only after its backups.
    pub(crate) async fn check_has_no_backups(&self, instance: &str) -> Result<()> {
        match self.list::<Backup>(&format!("{instance}/backups/")).await?.first() {
            Some(Backup { name, .. }) => Err(Error::precondition(format!(
                "{instance} has backups, such as {name}; delete them first"
            ))),
            None => Ok(()),
        }
    }
}

impl Backup {
    fn check_expiry(&self) -> Result<()> {
        if (self.created.plus(*LIFE.start())..=self.max_expires).contains(&self.expires) {
            return Ok(());
        }
        Err(Error::invalid(
            "expire_time must be from 6 hours to 366 days after the backup's creation",
        ))
    }
}

impl Databases {
    pub async fn create_backup(&self, new: &NewBackup<'_>) -> Result<Operation> {
        let (now, image) = (self.now().await?, self.0.env.random());
        let mut backup = Backup {
            name: new.name.into(),
            database: new.database.into(),
            version_time: new.version_time.unwrap_or(now),
            created: now,
            expires: new.expires,
            max_expires: now.plus(*LIFE.end()),
            size_bytes: 0,
            schedule: new.schedule.map(String::from),
            image,
        };
        backup.check_expiry()?;
        let version_time = backup.version_time;
        let begin = self.edit(|mut edit| async move {
            edit.check_new_backup(new.name).await?;
            let info = edit.database(new.database).await?;
            if names::parent(new.database) != names::parent(new.name) {
                return Err(Error::invalid("A backup must be made in its database's instance"));
            }
            if !(info.earliest_version(now)..=now).contains(&version_time) {
                return Err(Error::invalid(
                    "version_time must be between the database's earliest_version_time and now",
                ));
            }
            let pending = edit.begin_pending(image, image, None);
            edit.commit().await.and(Ok((pending, info.id)))
        });
        let (pending, id) = &begin.await?;
        backup.size_bytes =
            self.0.cluster.take_image(image, *id, version_time).await.map_err(from_cluster)?;
        let backup = &backup;
        self.edit(|mut edit| async move {
            edit.end_pending(pending).await?;
            edit.check_new_backup(&backup.name).await?;
            edit.add_backup(backup);
            self.commit_operation(edit, &backup.name, OperationKind::CreateBackup(backup.clone()))
                .await
        })
        .await
    }

    /// The copy shares the image, and outlives the original.
    pub async fn copy_backup(
        &self,
        source: &str,
        name: &str,
        expires: Timestamp,
    ) -> Result<Operation> {
        self.edit(|mut edit| async move {
            edit.check_new_backup(name).await?;
            let original = edit.backup(source).await?;
            Backup { expires, ..original.clone() }.check_expiry()?;
            let copy = Backup { name: name.into(), expires, schedule: None, ..original };
            edit.add_backup(&copy);
            self.commit_operation(edit, name, OperationKind::CopyBackup(copy, source.into())).await
        })
        .await
    }

    pub async fn backup(&self, name: &str) -> Result<Backup> {
        BACKUP.check(name)?;
        self.get(name).await?.ok_or_else(|| BACKUP.not_found(name))
    }

    /// In order of name.
    pub async fn backups(
        &self,
        instance: &str,
        keep: impl Fn(&Backup) -> bool,
    ) -> Result<Vec<Backup>> {
        self.instance(instance).await?;
        self.list(&format!("{instance}/backups/"), Page { after: "", size: usize::MAX }, keep).await
    }

    pub async fn set_backup_expiry(&self, name: &str, expires: Timestamp) -> Result<Backup> {
        self.edit(|mut edit| async move {
            let backup = Backup { expires, ..edit.backup(name).await? };
            backup.check_expiry()?;
            edit.put(name, &backup);
            edit.commit().await.and(Ok(backup))
        })
        .await
    }

    /// Google's own tests delete a backup twice, so one that is not there is no error.
    pub async fn delete_backup(&self, name: &str) -> Result<()> {
        BACKUP.check(name)?;
        self.edit(|mut edit| async move {
            edit.remove_backup(name);
            edit.commit().await.map(drop)
        })
        .await
    }

    /// Makes the backups that are due at `now`, and clears away expired ones and dead work.
    pub async fn tend_backups(&self, now: Timestamp) -> Result<()> {
        let page = Page { after: "", size: 100 };
        let is_expired = |backup: &Backup| backup.expires <= now;
        for Backup { name, .. } in &self.list("", page, is_expired).await? {
            self.edit(|mut edit| async move {
                // Its expiry may just have been put off.
                if edit.get(name).await?.as_ref().is_some_and(is_expired) {
                    edit.remove_backup(name);
                }
                edit.commit().await
            })
            .await?;
        }
        let is_dead = |pending: &Pending| now.since(pending.began) > PENDING_LIMIT;
        for Pending { name, .. } in &self.list("", page, is_dead).await? {
            self.edit(|mut edit| async move {
                if let Some(database) = edit.end_pending(name).await?.database {
                    edit.delete_range(database.range());
                }
                edit.commit().await
            })
            .await?;
        }
        self.run_backup_schedules(now).await
    }
}
