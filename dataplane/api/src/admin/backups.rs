//! Backups, restores and backup schedules, which are part of `DatabaseAdmin`.

use prost_types::FieldMask;
use toji_database::{self as database, Error, NewBackup, Result};
use toji_proto::google::spanner::admin::database::v1::backup_schedule::BackupTypeSpec;
use toji_proto::google::spanner::admin::database::v1::backup_schedule_spec::ScheduleSpec;
use toji_proto::google::spanner::admin::database::v1::*;

use super::{Filter, Pager};
use crate::{Services, time};

const FILTERED_FIELDS: [&str; 8] = [
    "name",
    "database",
    "state",
    "create_time",
    "expire_time",
    "version_time",
    "size_bytes",
    "backup_schedules",
];
const CRON: &str = "spec.cron_spec.text";
const RETENTION: &str = "retention_duration";

pub fn to_wire(backup: &database::Backup) -> Backup {
    // It is the type that says that no customer's key is involved. Encryption is the bucket's.
    let encryption = encryption_info::Type::GoogleDefaultEncryption.into();
    Backup {
        name: backup.name.clone(),
        database: backup.database.clone(),
        version_time: Some(time::to_wire(backup.version_time)),
        create_time: Some(time::to_wire(backup.created)),
        expire_time: Some(time::to_wire(backup.expires)),
        max_expire_time: Some(time::to_wire(backup.max_expires)),
        size_bytes: backup.size_bytes as i64,
        state: backup::State::Ready.into(),
        database_dialect: DatabaseDialect::GoogleStandardSql.into(),
        backup_schedules: backup.schedule.iter().cloned().collect(),
        encryption_info: Some(EncryptionInfo { encryption_type: encryption, ..Default::default() }),
        ..Backup::default()
    }
}

pub fn info_to_wire(backup: &database::Backup) -> BackupInfo {
    let Backup { name, version_time, create_time, database, .. } = to_wire(backup);
    BackupInfo { backup: name, version_time, create_time, source_database: database }
}

pub fn schedule_to_wire(schedule: database::BackupSchedule) -> BackupSchedule {
    let cron = CrontabSpec {
        text: schedule.cron,
        time_zone: "UTC".into(),
        creation_window: Some(prost_types::Duration { seconds: 60, nanos: 0 }),
    };
    BackupSchedule {
        name: schedule.name,
        spec: Some(BackupScheduleSpec { schedule_spec: Some(ScheduleSpec::CronSpec(cron)) }),
        retention_duration: schedule.retention.try_into().ok(),
        update_time: Some(time::to_wire(schedule.updated)),
        encryption_config: None,
        backup_type_spec: Some(match schedule.is_incremental {
            true => BackupTypeSpec::IncrementalBackupSpec(IncrementalBackupSpec {}),
            false => BackupTypeSpec::FullBackupSpec(FullBackupSpec {}),
        }),
    }
}

/// The three kinds of encryption config have the same fields, and the same number for this type.
macro_rules! refuse_keys {
    ($config:expr) => {
        let customer_managed =
            create_backup_encryption_config::EncryptionType::CustomerManagedEncryption;
        if $config.as_ref().is_some_and(|config| {
            config.encryption_type == customer_managed as i32
                || !config.kms_key_name.is_empty()
                || !config.kms_key_names.is_empty()
        }) {
            return Err(Error::unimplemented("customer-managed encryption keys"));
        }
    };
}

fn required<T>(field: Option<T>, name: &str) -> Result<T> {
    field.ok_or_else(|| Error::invalid(format!("{name} is required")))
}

fn expiry(time: Option<prost_types::Timestamp>) -> Result<toji_encoding::Timestamp> {
    time::from_wire(required(time, "expire_time")?, "expire_time")
}

fn paths(mask: Option<FieldMask>, allowed: &[&str]) -> Result<Vec<String>> {
    let paths = mask.unwrap_or_default().paths;
    if paths.is_empty() || !paths.iter().all(|path| allowed.contains(&path.as_str())) {
        return Err(Error::invalid(format!("update_mask must name {}", allowed.join(" or "))));
    }
    Ok(paths)
}

fn copy_field(from: &BackupSchedule, path: &str, to: &mut database::BackupSchedule) -> Result<()> {
    refuse_keys!(from.encryption_config);
    if path == RETENTION {
        to.retention = time::duration(required(from.retention_duration, RETENTION)?, RETENTION)?;
    } else if path == CRON {
        let spec = from.spec.as_ref().and_then(|spec| spec.schedule_spec.as_ref());
        let ScheduleSpec::CronSpec(cron) = required(spec, CRON)?;
        to.cron.clone_from(&cron.text);
    }
    Ok(())
}

impl Services {
    pub(super) async fn new_backup(
        &self,
        request: CreateBackupRequest,
    ) -> Result<database::Operation> {
        refuse_keys!(request.encryption_config);
        let backup = required(request.backup, "backup")?;
        let new = NewBackup {
            name: &format!("{}/backups/{}", request.parent, request.backup_id),
            database: &backup.database,
            version_time: backup
                .version_time
                .map(|at| time::from_wire(at, "version_time"))
                .transpose()?,
            expires: expiry(backup.expire_time)?,
            schedule: None,
        };
        self.databases.create_backup(&new).await
    }

    pub(super) async fn new_copy(&self, request: CopyBackupRequest) -> Result<database::Operation> {
        refuse_keys!(request.encryption_config);
        let name = format!("{}/backups/{}", request.parent, request.backup_id);
        self.databases
            .copy_backup(&request.source_backup, &name, expiry(request.expire_time)?)
            .await
    }

    pub(super) async fn change_backup(&self, request: UpdateBackupRequest) -> Result<Backup> {
        paths(request.update_mask, &["expire_time"])?;
        let Backup { name, expire_time, .. } = required(request.backup, "backup")?;
        Ok(to_wire(&self.databases.set_backup_expiry(&name, expiry(expire_time)?).await?))
    }

    pub(super) async fn find_backups(
        &self,
        request: &ListBackupsRequest,
    ) -> Result<ListBackupsResponse> {
        let pager = Pager::new(request.page_size, &request.page_token)?;
        let filter = Filter::parse(&request.filter, &FILTERED_FIELDS)?;
        let keep = |backup: &database::Backup| filter.accepts(&to_wire(backup));
        // The newest come first, so a page's token has a backup's age before its name.
        let placed = |backup: database::Backup| {
            (format!("{}/{:020}/{}", request.parent, !backup.created.0, backup.name), backup)
        };
        let found = self.databases.backups(&request.parent, keep).await?.into_iter().map(placed);
        let mut found: Vec<_> = found.filter(|(place, _)| **place > *pager.page().after).collect();
        found.sort_by(|a, b| a.0.cmp(&b.0));
        let next_page_token = pager.cut(&mut found, |(place, _)| place);
        let backups = found.iter().map(|(_, backup)| to_wire(backup)).collect();
        Ok(ListBackupsResponse { backups, next_page_token })
    }

    pub(super) async fn find_backup_operations(
        &self,
        request: &ListBackupOperationsRequest,
    ) -> Result<ListBackupOperationsResponse> {
        self.databases.instance(&request.parent).await?;
        let pager = Pager::new(request.page_size, &request.page_token)?;
        let prefix = format!("{}/backups/", request.parent);
        let (operations, next_page_token) =
            self.find_operations(&prefix, &request.filter, pager).await?;
        Ok(ListBackupOperationsResponse { operations, next_page_token })
    }

    pub(super) async fn restore(
        &self,
        request: RestoreDatabaseRequest,
    ) -> Result<database::Operation> {
        refuse_keys!(request.encryption_config);
        let restore_database_request::Source::Backup(backup) = required(request.source, "backup")?;
        let name = format!("{}/databases/{}", request.parent, request.database_id);
        self.databases.restore_database(&backup, &name).await
    }

    pub(super) async fn new_schedule(
        &self,
        request: CreateBackupScheduleRequest,
    ) -> Result<BackupSchedule> {
        let name = format!("{}/backupSchedules/{}", request.parent, request.backup_schedule_id);
        let wanted = required(request.backup_schedule, "backup_schedule")?;
        let kind =
            required(wanted.backup_type_spec, "full_backup_spec or incremental_backup_spec")?;
        let fill = |schedule: &mut database::BackupSchedule| {
            schedule.is_incremental = matches!(kind, BackupTypeSpec::IncrementalBackupSpec(_));
            [CRON, RETENTION].iter().try_for_each(|path| copy_field(&wanted, path, schedule))
        };
        self.databases.set_backup_schedule(&name, true, fill).await.map(schedule_to_wire)
    }

    pub(super) async fn change_schedule(
        &self,
        request: UpdateBackupScheduleRequest,
    ) -> Result<BackupSchedule> {
        let paths = paths(request.update_mask, &[CRON, RETENTION, "encryption_config"])?;
        let wanted = required(request.backup_schedule, "backup_schedule")?;
        let fill = |schedule: &mut database::BackupSchedule| {
            paths.iter().try_for_each(|path| copy_field(&wanted, path, schedule))
        };
        self.databases.set_backup_schedule(&wanted.name, false, fill).await.map(schedule_to_wire)
    }

    pub(super) async fn find_schedules(
        &self,
        request: &ListBackupSchedulesRequest,
    ) -> Result<ListBackupSchedulesResponse> {
        let pager = Pager::new(request.page_size, &request.page_token)?;
        let mut found = self.databases.backup_schedules(&request.parent, pager.page()).await?;
        let next_page_token = pager.cut(&mut found, |schedule| &schedule.name);
        let backup_schedules = found.into_iter().map(schedule_to_wire).collect();
        Ok(ListBackupSchedulesResponse { backup_schedules, next_page_token })
    }
}
