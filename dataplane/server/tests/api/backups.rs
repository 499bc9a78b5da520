use std::time::Duration;

use toji_database::Page;
use toji_encoding::Timestamp;
use toji_proto::google::spanner::admin::database::v1::backup_schedule::BackupTypeSpec;
use toji_proto::google::spanner::admin::database::v1::backup_schedule_spec::ScheduleSpec;
use toji_proto::google::spanner::admin::database::v1::*;
use tokio::time::sleep;

use crate::world::*;

const SCHEMA: &str = "CREATE TABLE T (Id INT64, V INT64) PRIMARY KEY(Id); CREATE INDEX ByV ON T(V)";
const VALUES: &str = "SELECT Id, V FROM T@{FORCE_INDEX=ByV} ORDER BY V";
const HOUR: Duration = Duration::from_secs(3600);

fn wire(time: Timestamp) -> Option<prost_types::Timestamp> {
    let (seconds, micros) = (time.0 / 1_000_000, time.0 % 1_000_000);
    Some(prost_types::Timestamp { seconds: seconds as i64, nanos: micros as i32 * 1000 })
}

impl World {
    async fn now(&self) -> Timestamp {
        self.databases.now().await.unwrap()
    }

    async fn back_up(&self, id: &str, at: Option<Timestamp>, life: Duration) -> Answer<()> {
        let backup = Some(Backup {
            database: DATABASE.into(),
            version_time: at.and_then(wire),
            expire_time: wire(self.now().await.plus(life)),
            ..Default::default()
        });
        let (parent, backup_id) = (INSTANCE.into(), id.into());
        let request = CreateBackupRequest { parent, backup_id, backup, encryption_config: None };
        self.finish(self.admin().create_backup(request).await?.into_inner()).await.map(drop)
    }

    /// Gives a world on the new database.
    async fn restore(&self, backup: &str, id: &str) -> Answer<Self> {
        let source =
            restore_database_request::Source::Backup(format!("{INSTANCE}/backups/{backup}"));
        let (parent, database_id, source) = (INSTANCE.into(), id.into(), Some(source));
        let request =
            RestoreDatabaseRequest { parent, database_id, source, encryption_config: None };
        self.finish(self.admin().restore_database(request).await?.into_inner()).await?;
        let session = Some(Session { multiplexed: true, ..Default::default() });
        let request =
            CreateSessionRequest { database: format!("{INSTANCE}/databases/{id}"), session };
        let session = self.spanner().create_session(request).await?.into_inner().name;
        Ok(Self { session, ..self.clone() })
    }

    async fn backup_ids(&self, filter: &str) -> Vec<String> {
        let (parent, filter) = (INSTANCE.into(), filter.into());
        let request = ListBackupsRequest { parent, filter, ..Default::default() };
        let backups = self.admin().list_backups(request).await.unwrap().into_inner().backups;
        backups.iter().map(|backup| toji_database::names::id(&backup.name).into()).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_backup_outlives_its_database_and_a_restore_its_backup() {
    let world = World::new(SCHEMA).await;
    world.write([insert("T(Id,V)", "1,10;2,20")]).await.unwrap();
    let before_the_mistake = world.now().await;
    world.dml("DELETE FROM T WHERE Id = 1").await.unwrap();
    world.back_up("past", Some(before_the_mistake), 24 * HOUR).await.unwrap();
    world.back_up("present", None, 24 * HOUR).await.unwrap();

    let twin = world.restore("present", "twin").await.unwrap();
    twin.write([insert("T(Id,V)", "3,5")]).await.unwrap();
    world.write([insert("T(Id,V)", "4,40")]).await.unwrap();
    assert_eq!([twin.query(VALUES).await, world.query(VALUES).await], ["3,5;2,20", "2,20;4,40"]);

    world.admin().drop_database(DropDatabaseRequest { database: DATABASE.into() }).await.unwrap();
    let name = format!("{INSTANCE}/backups/present");
    world.admin().delete_backup(DeleteBackupRequest { name }).await.unwrap();
    // Retention passes, the dropped rows are compacted away, and unused files are swept.
    sleep(HOUR * 3 / 2).await;
    assert_eq!(twin.query(VALUES).await, "3,5;2,20");
    assert_eq!(world.restore("past", "db").await.unwrap().query(VALUES).await, "1,10;2,20");
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_backed_up_or_restored_is_refused() {
    let world = World::new(SCHEMA).await;
    let (now, invalid) = (world.now().await, Code::InvalidArgument);
    refused(world.back_up("bb", None, 5 * HOUR).await, invalid, "expire_time");
    refused(world.back_up("bb", None, 367 * 24 * HOUR).await, invalid, "expire_time");
    refused(
        world.back_up("bb", Some(now.minus(2 * HOUR)), 7 * HOUR).await,
        invalid,
        "version_time",
    );
    refused(world.back_up("bb", Some(now.plus(HOUR)), 7 * HOUR).await, invalid, "version_time");
    refused(world.back_up("B", None, 7 * HOUR).await, invalid, "backup id");
    world.back_up("bb", None, 7 * HOUR).await.unwrap();
    refused(world.back_up("bb", None, 7 * HOUR).await, Code::AlreadyExists, "bb");
    refused(world.restore("bb", "db").await.map(drop), Code::AlreadyExists, "db");
    refused(world.restore("other", "new").await.map(drop), Code::NotFound, "Backup");
}

#[tokio::test(start_paused = true)]
async fn schedules_make_backups_and_expiry_removes_them() {
    let world = World::new(SCHEMA).await;
    let create = async |text: &str| {
        let cron = ScheduleSpec::CronSpec(CrontabSpec { text: text.into(), ..Default::default() });
        let backup_schedule = Some(BackupSchedule {
            spec: Some(BackupScheduleSpec { schedule_spec: Some(cron) }),
            retention_duration: (48 * HOUR).try_into().ok(),
            backup_type_spec: Some(BackupTypeSpec::FullBackupSpec(FullBackupSpec {})),
            ..Default::default()
        });
        let (parent, backup_schedule_id) = (DATABASE.into(), "nightly".into());
        let request = CreateBackupScheduleRequest { parent, backup_schedule_id, backup_schedule };
        world.admin().create_backup_schedule(request).await
    };
    refused(create("0 25 * * *").await, Code::InvalidArgument, "crontab");
    create("0 2 * * *").await.unwrap();
    world.back_up("short", None, 7 * HOUR).await.unwrap();
    let now = world.now().await;
    let (source, copy) = (format!("{INSTANCE}/backups/short"), format!("{INSTANCE}/backups/long"));
    world.databases.copy_backup(&source, &copy, now.plus(99 * HOUR)).await.unwrap();

    world.databases.tend_backups(now).await.unwrap();
    assert_eq!(world.backup_ids("").await, ["long", "short"]);
    sleep(Duration::from_secs(1)).await;
    world.back_up("newest", None, 7 * HOUR).await.unwrap();
    assert_eq!(world.backup_ids("").await, ["newest", "long", "short"]);
    for _ in 0..2 {
        world.databases.tend_backups(now.plus(24 * HOUR)).await.unwrap();
    }
    assert_eq!(world.backup_ids("backup_schedules:nightly").await.len(), 1);
    assert_eq!(world.backup_ids("NOT backup_schedules:nightly").await, ["long"]);
    world.restore("long", "new").await.unwrap();

    world.admin().drop_database(DropDatabaseRequest { database: DATABASE.into() }).await.unwrap();
    world.databases.ensure("db", SCHEMA).await.unwrap();
    let page = Page { after: "", size: 9 };
    assert_eq!(world.databases.backup_schedules(DATABASE, page).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_deletion_policy_does_not_take_restored_rows_away_again() {
    let world = World::new(
        "CREATE TABLE T (Id INT64, Made TIMESTAMP) PRIMARY KEY(Id),
         ROW DELETION POLICY (OLDER_THAN(Made, INTERVAL 1 DAY))",
    )
    .await;
    world.write([insert("T(Id,Made)", "1,2001-01-01T00:00:00Z")]).await.unwrap();
    world.back_up("bb", None, 7 * HOUR).await.unwrap();
    let restored = world.restore("bb", "new").await.unwrap();
    world.databases.expire(world.now().await).await.unwrap();
    let ids = "SELECT Id FROM T";
    assert_eq!([world.query(ids).await, restored.query(ids).await], ["", "1"]);
}
