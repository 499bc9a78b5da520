//! `toji backup`, `toji restore` and `toji clone`, through the public API.

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use toji_proto::google::spanner::admin::database::v1::database_admin_client::DatabaseAdminClient;
use toji_proto::google::spanner::admin::database::v1::*;
use toji_transfer::files::Format;
use toji_transfer::{Location, Server, catch_interrupt, dump, wait};

use crate::client::{Channel, connect, full_name};

#[derive(clap::Subcommand)]
pub enum BackupCommand {
    /// Back a database up. It takes about a second, and copies no data.
    Create {
        #[arg(long)]
        database: String,
        /// The backup's name [default: the database's, and the time].
        name: Option<String>,
        /// Back it up as it was at this time, such as 2030-01-31T09:00:00Z.
        #[arg(long, value_name = "TIMESTAMP")]
        at: Option<Timestamp>,
        /// When to delete the backup.
        #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..=365))]
        keep_days: u16,
        #[command(flatten)]
        server: Server,
    },
    /// List the backups.
    List {
        #[arg(long, default_value = DEFAULT_INSTANCE)]
        instance: String,
        #[command(flatten)]
        server: Server,
    },
    /// Copy a backup's rows to another bucket or a folder, from where any instance can restore it.
    Copy {
        name: String,
        /// s3://BUCKET/PREFIX, with this shell's AWS_* settings, or a folder.
        destination: Location,
        #[command(flatten)]
        server: Server,
    },
    /// Delete a backup.
    Delete {
        name: String,
        #[command(flatten)]
        server: Server,
    },
}

#[derive(clap::Args)]
pub struct Restore {
    /// A backup's name, or where a copy of one is: s3://BUCKET/PREFIX or ./FOLDER.
    backup: String,
    /// The database to create.
    database: String,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Args)]
pub struct CloneCommand {
    database: String,
    /// The database to create.
    new: String,
    /// Copy it as it was at this time, such as 2030-01-31T09:00:00Z.
    #[arg(long, value_name = "TIMESTAMP")]
    at: Option<Timestamp>,
    #[command(flatten)]
    server: Server,
}

const DEFAULT_INSTANCE: &str = "projects/default/instances/default";

impl BackupCommand {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Create { database, name, at, keep_days, server } => {
                println!("{}", wait(Admin::of(&server)?.create(&database, name, at, keep_days))?);
                Ok(())
            }
            Self::List { instance, server } => wait(Admin::of(&server)?.list(instance)),
            Self::Copy { name, destination, server } => copy(&server, &name, &destination),
            Self::Delete { name, server } => wait(Admin::of(&server)?.delete(&name)),
        }
    }
}

/// Table files hold other databases' rows too, and timestamps of this instance's. So a copy is an
/// export, of a database that is restored for the purpose.
fn copy(server: &Server, name: &str, destination: &Location) -> Result<()> {
    let mut admin = Admin::of(server)?;
    let backup = wait(admin.get(name))?;
    let instance = backup.name.split("/backups/").next().unwrap_or_default();
    let scratch = format!("{instance}/databases/copying-{:016x}", fastrand::u64(..));
    let scratch = server.database(Some(&scratch))?;
    catch_interrupt()?;
    wait(admin.restore(name, &scratch.name))?;
    let origin = Some((&*backup.database, backup.version_time.unwrap_or_default()));
    let copied = dump::export(&scratch, destination, Format::Parquet, origin);
    copied.and(scratch.drop_database().with_context(|| format!("cannot drop {}", scratch.name)))
}

impl Restore {
    pub fn run(self) -> Result<()> {
        let Self { backup, database, server } = self;
        if backup.contains('/') && !backup.starts_with("projects/") {
            return dump::import(&server.database(Some(&database))?, &backup.parse()?);
        }
        wait(Admin::of(&server)?.restore(&backup, &database))?;
        println!("{}", full_name(&database));
        Ok(())
    }
}

impl CloneCommand {
    pub fn run(self) -> Result<()> {
        let mut admin = Admin::of(&self.server)?;
        let name = format!("clone-{:016x}", fastrand::u64(..));
        let backup = wait(admin.create(&self.database, Some(name), self.at, 1))?;
        let restored = wait(admin.restore(&backup, &self.new));
        restored.inspect(|()| println!("{}", full_name(&self.new))).and(wait(admin.delete(&backup)))
    }
}

/// Toji answers these calls with operations that are done already.
struct Admin(DatabaseAdminClient<Channel>);

impl Admin {
    fn of(server: &Server) -> Result<Self> {
        Ok(Self(DatabaseAdminClient::new(wait(connect(&server.endpoint, &server.credentials))?)))
    }

    async fn get(&mut self, backup: &str) -> Result<Backup> {
        let request = GetBackupRequest { name: backup_name(backup) };
        Ok(self.0.get_backup(request).await.map_err(plain)?.into_inner())
    }

    /// Returns the backup's full name.
    async fn create(
        &mut self,
        database: &str,
        id: Option<String>,
        at: Option<Timestamp>,
        keep_days: u16,
    ) -> Result<String> {
        let (now, (parent, database_id)) = (Timestamp::now(), split(database)?);
        let backup_id =
            id.unwrap_or_else(|| format!("{database_id}-{}", now.strftime("%Y%m%d-%H%M%S")));
        let backup = Some(Backup {
            database: full_name(database),
            version_time: at.map(to_wire),
            expire_time: Some(to_wire(now + SignedDuration::from_hours(24 * i64::from(keep_days)))),
            ..Backup::default()
        });
        let name = format!("{parent}/backups/{backup_id}");
        let request = CreateBackupRequest { parent, backup_id, backup, encryption_config: None };
        self.0.create_backup(request).await.map_err(plain).and(Ok(name))
    }

    async fn restore(&mut self, backup: &str, database: &str) -> Result<()> {
        let (parent, database_id) = split(database)?;
        let source = Some(restore_database_request::Source::Backup(backup_name(backup)));
        let request =
            RestoreDatabaseRequest { parent, database_id, source, encryption_config: None };
        self.0.restore_database(request).await.map_err(plain)?;
        Ok(())
    }

    async fn delete(&mut self, backup: &str) -> Result<()> {
        // The API says nothing of a name that is mistyped.
        let name = self.get(backup).await?.name;
        self.0.delete_backup(DeleteBackupRequest { name }).await.map_err(plain)?;
        Ok(())
    }

    async fn list(&mut self, parent: String) -> Result<()> {
        let mut request = ListBackupsRequest { parent, ..Default::default() };
        println!("{:44} {:30} {:>14} {:28} EXPIRES", "NAME", "DATABASE", "BYTES", "AS OF");
        loop {
            let page = self.0.list_backups(request.clone()).await.map_err(plain)?.into_inner();
            for backup in page.backups {
                let [name, database] = [&backup.name, &backup.database]
                    .map(|name| name.rsplit('/').next().unwrap_or(name));
                let [version, expiry] = [backup.version_time, backup.expire_time]
                    .map(|at| at.unwrap_or_default().to_string());
                println!("{name:44} {database:30} {:14} {version:28} {expiry}", backup.size_bytes);
            }
            if page.next_page_token.is_empty() {
                return Ok(());
            }
            request.page_token = page.next_page_token;
        }
    }
}

/// A database's instance, and its id there.
fn split(database: &str) -> Result<(String, String)> {
    let name = full_name(database);
    let parts = name.split_once("/databases/").map(|(parent, id)| (parent.into(), id.into()));
    parts.context("a database is NAME or projects/P/instances/I/databases/NAME")
}

fn backup_name(name: &str) -> String {
    if name.contains('/') { name.into() } else { format!("{DEFAULT_INSTANCE}/backups/{name}") }
}

fn to_wire(time: Timestamp) -> prost_types::Timestamp {
    prost_types::Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() }
}

fn plain(status: tonic::Status) -> anyhow::Error {
    anyhow::anyhow!("{}", status.message())
}
