use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::ZonedDateTime;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use toji_encoding::Timestamp;
use toji_schema::{Code, Error, Result};

use super::{LIFE, NewBackup};
use crate::names::{self, BACKUP_SCHEDULE};
use crate::records::{Edit, Kind, Record};
use crate::{Databases, Page};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BackupSchedule {
    pub name: String,
    /// In UTC.
    pub cron: String,
    /// For how long each backup is kept.
    pub retention: Duration,
    /// As it was asked for. Every backup shares what it can with the ones before.
    pub is_incremental: bool,
    pub updated: Timestamp,
    /// No backup is owed for a time up to this.
    done_until: Timestamp,
}

impl Record for BackupSchedule {
    const KIND: Kind = Kind::BackupSchedule;
}

impl BackupSchedule {
    /// The last time, up to `now`, that the schedule names.
    fn last_due(&self, now: Timestamp) -> Result<ZonedDateTime> {
        let invalid = |cause| Error::invalid(format!("Invalid crontab {:?}: {cause}", self.cron));
        let parser =
            CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
        let cron: Cron = parser.parse(&self.cron).map_err(invalid)?;
        let now = jiff::Timestamp::from_second((now.0 / 1_000_000) as i64).unwrap_or_default();
        cron.find_previous_occurrence(&now.to_zoned_datetime(TimeZone::UTC), true).map_err(invalid)
    }
}

impl Edit {
    async fn backup_schedule(&self, name: &str) -> Result<BackupSchedule> {
        BACKUP_SCHEDULE.check(name)?;
        self.get(name).await?.ok_or_else(|| BACKUP_SCHEDULE.not_found(name))
    }

    async fn commit_schedule(mut self, schedule: BackupSchedule) -> Result<BackupSchedule> {
        if !LIFE.contains(&schedule.retention) {
            return Err(Error::invalid("retention_duration must be from 6 hours to 366 days"));
        }
        let schedule =
            BackupSchedule { updated: self.began(), done_until: self.began(), ..schedule };
        schedule.last_due(self.began())?;
        self.put(&schedule.name, &schedule);
        self.commit().await.and(Ok(schedule))
    }
}

impl Databases {
    /// `fill` sets the fields of a schedule that `is_new`, or changes those of one that exists.
    pub async fn set_backup_schedule(
        &self,
        name: &str,
        is_new: bool,
        fill: impl Fn(&mut BackupSchedule) -> Result<()>,
    ) -> Result<BackupSchedule> {
        BACKUP_SCHEDULE.check(name)?;
        names::check_new_id("backup schedule", names::id(name), 2..=60, "-_")?;
        let fill = &fill;
        self.edit(|edit| async move {
            edit.database(names::parent(name)).await?;
            let mut schedule = match (edit.get(name).await?, is_new) {
                (None, true) => BackupSchedule { name: name.into(), ..Default::default() },
                (Some(schedule), false) => schedule,
                (None, false) => return Err(BACKUP_SCHEDULE.not_found(name)),
                (Some(_), true) => {
                    let message = format!("Backup schedule already exists: {name}");
                    return Err(Error::new(Code::AlreadyExists, message));
                }
            };
            fill(&mut schedule)?;
            edit.commit_schedule(schedule).await
        })
        .await
    }

    pub async fn backup_schedule(&self, name: &str) -> Result<BackupSchedule> {
        BACKUP_SCHEDULE.check(name)?;
        self.get(name).await?.ok_or_else(|| BACKUP_SCHEDULE.not_found(name))
    }

    pub async fn backup_schedules(
        &self,
        database: &str,
        page: Page<'_>,
    ) -> Result<Vec<BackupSchedule>> {
        self.database_info(database).await?;
        self.list(&format!("{database}/"), page, |_| true).await
    }

    pub async fn delete_backup_schedule(&self, name: &str) -> Result<()> {
        self.edit(|mut edit| async move {
            edit.backup_schedule(name).await?;
            edit.delete(BackupSchedule::key(name));
            edit.commit().await.map(drop)
        })
        .await
    }

    pub(super) async fn run_backup_schedules(&self, now: Timestamp) -> Result<()> {
        let page = Page { after: "", size: usize::MAX };
        for schedule in self.list::<BackupSchedule>("", page, |_| true).await? {
            if let Err(error) = self.run_backup_schedule(&schedule, now).await {
                tracing::warn!(schedule.name, %error, "a scheduled backup failed, and will be tried again");
            }
        }
        Ok(())
    }

    /// Times that were missed while the instance was down make one backup, of the present.
    async fn run_backup_schedule(&self, schedule: &BackupSchedule, now: Timestamp) -> Result<()> {
        let time = schedule.last_due(now)?;
        let due = Timestamp(time.timestamp().as_microsecond() as u64);
        if due <= schedule.done_until {
            return Ok(());
        }
        let (schedule_name, database) = (&schedule.name, names::parent(&schedule.name));
        let (instance, info) = (names::parent(database), self.database_info(database).await?);
        // Every attempt derives the same name.
        let (time, mark) =
            (time.strftime("%Y%m%d-%H%M"), crc32fast::hash(schedule_name.as_bytes()));
        let name = format!("{instance}/backups/{}-{time}-{mark:08x}", names::id(database));
        let present = self.now().await?;
        let is_readable = (info.earliest_version(present)..=present).contains(&due);
        // The margin keeps the shortest retention within the bounds as time goes on.
        let life = (schedule.retention + Duration::from_secs(60)).min(*LIFE.end());
        let new = NewBackup {
            name: &name,
            database,
            version_time: is_readable.then_some(due),
            expires: present.plus(life),
            schedule: Some(schedule_name),
        };
        match self.create_backup(&new).await {
            Err(error) if error.code != Code::AlreadyExists => return Err(error),
            _ => {}
        }
        self.edit(|mut edit| async move {
            let schedule = edit.backup_schedule(schedule_name).await?;
            edit.put(
                schedule_name,
                &BackupSchedule { done_until: due.max(schedule.done_until), ..schedule },
            );
            edit.commit().await.map(drop)
        })
        .await
    }
}
