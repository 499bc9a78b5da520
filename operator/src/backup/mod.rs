//! The `Backup` resource: makes one backup, once, and keeps its expiry as the spec says.

mod resource;

use std::time::Duration;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Condition, jiff::Timestamp};
use kube::ResourceExt;
use prost_types::FieldMask;
pub(crate) use resource::default_keep_days;
pub use resource::{Backup, BackupStatus};
use toji_proto::google::spanner::admin::database::v1::{
    self as api, database_admin_client::DatabaseAdminClient,
};
use tonic::transport::Channel;

use crate::{
    conditions::{self, Cause},
    instance::{DeletionPolicy, Instance},
    managed::{Managed, PARENT, found, outcome},
};

pub(crate) const DAY_SECONDS: i64 = 24 * 3600;
/// The first expiry is this much early, lest a fast clock put it past the longest that is allowed.
const SKEW_SECONDS: i64 = 3600;

type Admin = DatabaseAdminClient<Channel>;

impl Managed for Backup {
    const FINALIZER: &str = "toji.dev/delete-backup";
    const LOOK_EVERY: Duration = Duration::from_secs(60);

    fn instance(&self) -> &str {
        &self.spec.instance
    }

    fn deletion_policy(&self) -> DeletionPolicy {
        self.spec.deletion_policy
    }

    fn conditions(status: &mut BackupStatus) -> &mut Vec<Condition> {
        &mut status.conditions
    }

    async fn advance(
        &self,
        _: &Instance,
        admin: Channel,
        status: &mut BackupStatus,
    ) -> Result<Cause, Cause> {
        let mut admin = Admin::new(admin);
        let mut stored = self.stored(&mut admin).await?;
        // One of later data in its place would hide the loss.
        if stored.is_none() && status.version_time.is_none() {
            self.create(&mut admin).await?;
            stored = self.stored(&mut admin).await?;
        }
        let mut stored = stored.ok_or_else(|| status.why_gone(conditions::now()))?;
        if !self.describes(&stored) {
            let message = format!("a backup of {} at another time has this name", stored.database);
            return Err(Cause::new("NameTaken", message));
        }
        status.note(&stored);
        let expire_time = stored.create_time.map(|created| self.expiry(created));
        if stored.expire_time != expire_time {
            let request = api::UpdateBackupRequest {
                backup: Some(api::Backup { expire_time, ..stored }),
                update_mask: Some(FieldMask { paths: vec!["expire_time".into()] }),
            };
            stored = admin.update_backup(request).await?.into_inner();
            status.note(&stored);
        }
        Ok(Cause::new("Ready", format!("{} can be restored", stored.name)))
    }

    async fn remove(&self, admin: Channel) -> Result<(), Cause> {
        let mut admin = Admin::new(admin);
        if let Some(own) = self.stored(&mut admin).await?.filter(|stored| self.describes(stored)) {
            admin.delete_backup(api::DeleteBackupRequest { name: own.name }).await?;
        }
        Ok(())
    }
}

impl Backup {
    /// Whether a backup of its name is the one that it asks for, and that it has seen before.
    pub fn describes(&self, stored: &api::Backup) -> bool {
        let seen = self.status.as_ref().and_then(|status| status.version_time.as_ref());
        let micros = |time: Timestamp| time.as_microsecond();
        let is_its_time = |time: &String| {
            time.parse().ok().map(micros) == stored.version_time.and_then(from_wire).map(micros)
        };
        stored.database == self.database()
            && seen.or(self.spec.version_time.as_ref()).is_none_or(is_its_time)
    }

    fn database(&self) -> String {
        format!("{PARENT}/databases/{}", self.spec.database)
    }

    fn expiry(&self, created: prost_types::Timestamp) -> prost_types::Timestamp {
        let seconds = created.seconds + i64::from(self.spec.keep_days) * DAY_SECONDS;
        prost_types::Timestamp { seconds, ..created }
    }

    async fn stored(&self, admin: &mut Admin) -> Result<Option<api::Backup>, Cause> {
        let name = format!("{PARENT}/backups/{}", self.name_any());
        found(admin.get_backup(api::GetBackupRequest { name }).await)
    }

    async fn create(&self, admin: &mut Admin) -> Result<(), Cause> {
        let version_time = self.spec.version_time.as_deref().map(str::parse).transpose();
        let version_time: Option<Timestamp> = version_time
            .map_err(|error| Cause::new("InvalidSpec", format!("versionTime: {error}")))?;
        let to_wire = |seconds, nanos| prost_types::Timestamp { seconds, nanos };
        let backup = api::Backup {
            database: self.database(),
            version_time: version_time.map(|at| to_wire(at.as_second(), at.subsec_nanosecond())),
            expire_time: Some(
                self.expiry(to_wire(conditions::now().as_second() - SKEW_SECONDS, 0)),
            ),
            ..Default::default()
        };
        let request = api::CreateBackupRequest {
            parent: PARENT.into(),
            backup_id: self.name_any(),
            backup: Some(backup),
            ..Default::default()
        };
        outcome(admin.create_backup(request).await?.into_inner())
    }
}

impl BackupStatus {
    pub fn why_gone(&self, now: Timestamp) -> Cause {
        let expiry = self.expire_time.as_ref().and_then(|time| time.parse::<Timestamp>().ok());
        match expiry.filter(|&expiry| expiry <= now) {
            Some(expiry) => Cause::new("Expired", format!("the backup expired at {expiry}")),
            None => Cause::new("Deleted", "the instance no longer has the backup"),
        }
    }

    fn note(&mut self, stored: &api::Backup) {
        let text = |time: Option<_>| time.and_then(from_wire).map(|time| time.to_string());
        self.version_time = text(stored.version_time);
        self.expire_time = text(stored.expire_time);
        self.size_bytes = stored.size_bytes;
    }
}

fn from_wire(time: prost_types::Timestamp) -> Option<Timestamp> {
    Timestamp::new(time.seconds, time.nanos).ok()
}
