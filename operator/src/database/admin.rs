//! One database, through the admin API.

use prost_types::FieldMask;
use toji_proto::google::{
    longrunning::{GetOperationRequest, operations_client::OperationsClient},
    spanner::admin::database::v1::{
        backup_schedule::BackupTypeSpec, backup_schedule_spec::ScheduleSpec,
        database_admin_client::DatabaseAdminClient, *,
    },
};
use tonic::transport::Channel;

use super::{Statement, resource::Backups};
use crate::{
    backup::DAY_SECONDS,
    conditions::Cause,
    managed::{PARENT, found, outcome},
};

/// Schedules of other names are left to whoever made them.
const SCHEDULE_ID: &str = "kubernetes";

pub struct Admin {
    databases: DatabaseAdminClient<Channel>,
    operations: OperationsClient<Channel>,
    id: String,
    pub name: String,
}

impl Admin {
    pub fn new(channel: Channel, id: String) -> Self {
        Self {
            databases: DatabaseAdminClient::new(channel.clone()),
            operations: OperationsClient::new(channel),
            name: format!("{PARENT}/databases/{id}"),
            id,
        }
    }

    pub async fn exists(&mut self) -> Result<bool, Cause> {
        let request = GetDatabaseRequest { name: self.name.clone() };
        Ok(found(self.databases.get_database(request).await)?.is_some())
    }

    pub async fn create(&mut self) -> Result<(), Cause> {
        let request = CreateDatabaseRequest {
            parent: PARENT.into(),
            create_statement: format!("CREATE DATABASE `{}`", self.id),
            ..Default::default()
        };
        outcome(self.databases.create_database(request).await?.into_inner())
    }

    pub async fn delete(&mut self) -> Result<(), Cause> {
        let request = DropDatabaseRequest { database: self.name.clone() };
        found(self.databases.drop_database(request).await).map(drop)
    }

    pub async fn schedule(&mut self, wanted: Option<&Backups>) -> Result<(), Cause> {
        let name = format!("{}/backupSchedules/{SCHEDULE_ID}", self.name);
        let request = GetBackupScheduleRequest { name: name.clone() };
        let present = found(self.databases.get_backup_schedule(request).await)?;
        let Some(Backups { schedule: cron, keep_days }) = wanted else {
            if present.is_some() {
                self.databases.delete_backup_schedule(DeleteBackupScheduleRequest { name }).await?;
            }
            return Ok(());
        };
        let seconds = i64::from(*keep_days) * DAY_SECONDS;
        let spec = ScheduleSpec::CronSpec(CrontabSpec { text: cron.clone(), ..Default::default() });
        let backup_schedule = Some(BackupSchedule {
            name,
            spec: Some(BackupScheduleSpec { schedule_spec: Some(spec) }),
            retention_duration: Some(prost_types::Duration { seconds, nanos: 0 }),
            backup_type_spec: Some(BackupTypeSpec::FullBackupSpec(FullBackupSpec {})),
            ..Default::default()
        });
        let terms = |schedule: BackupSchedule| {
            let ScheduleSpec::CronSpec(cron) = schedule.spec?.schedule_spec?;
            Some((cron.text, schedule.retention_duration?.seconds))
        };
        match present.map(terms) {
            Some(terms) if terms == Some((cron.clone(), seconds)) => {}
            Some(_) => {
                let paths = vec!["spec.cron_spec.text".into(), "retention_duration".into()];
                let update_mask = Some(FieldMask { paths });
                let request = UpdateBackupScheduleRequest { backup_schedule, update_mask };
                self.databases.update_backup_schedule(request).await?;
            }
            None => {
                let (parent, backup_schedule_id) = (self.name.clone(), SCHEDULE_ID.into());
                let request =
                    CreateBackupScheduleRequest { parent, backup_schedule_id, backup_schedule };
                self.databases.create_backup_schedule(request).await?;
            }
        }
        Ok(())
    }

    /// Starts the statement unless it has been started. `Ok` once it is done.
    pub async fn apply(&mut self, statement: &Statement<'_>) -> Result<(), Cause> {
        let operation_id = format!("kubernetes_{}", statement.digest);
        let name = format!("{}/operations/{operation_id}", self.name);
        if let Some(started) =
            found(self.operations.get_operation(GetOperationRequest { name }).await)?
        {
            return outcome(started);
        }
        let request = UpdateDatabaseDdlRequest {
            database: self.name.clone(),
            statements: vec![statement.text.into()],
            operation_id,
            ..Default::default()
        };
        outcome(self.databases.update_database_ddl(request).await?.into_inner())
    }
}
