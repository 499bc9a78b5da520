//! The example mail service, with either of two indexes on the time at which mail arrives.
//!
//! Every new entry of the global index goes at its start, so one node takes part in every delivery.
//! The interleaved one lies beside its user's mail, so a delivery needs only that user's node.

use anyhow::{Result, ensure};
use toji_proto::google::spanner::v1::{ExecuteSqlRequest, RequestOptions};

use super::driver::{self, Worker};
use crate::client::{self, Client, Target, int, text};

const TABLES: &str = "
    CREATE TABLE Users (UserId INT64 NOT NULL, Address STRING(128)) PRIMARY KEY(UserId);
    CREATE TABLE Mails (
      UserId INT64 NOT NULL,
      MailId INT64 NOT NULL,
      ArrivedAt TIMESTAMP NOT NULL OPTIONS (allow_commit_timestamp = true),
      Subject STRING(128),
    ) PRIMARY KEY(UserId, MailId), INTERLEAVE IN PARENT Users ON DELETE CASCADE;";
const SUBJECTS: [&str; 4] = ["Your invoice", "Lunch?", "Re: the release", "Minutes of the meeting"];
const USERS_PER_COMMIT: usize = 1000;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub driver: driver::Options,
    /// The database, made and filled if it is missing [default: mail-global or mail-interleaved].
    #[arg(long)]
    database: Option<String>,
    /// Which index orders the mail by its arrival.
    #[arg(long, value_enum, default_value = "global")]
    index: Index,
    /// How many users get mail.
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    users: u32,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Index {
    /// One list of all mail, with a hot edge.
    Global,
    /// A list for each user, which spreads as the users do.
    Interleaved,
}

impl Index {
    /// Its usual database, its name, and the rest of its definition.
    fn parts(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Global => ("mail-global", "MailsByArrival", "(ArrivedAt DESC) STORING (Subject)"),
            Self::Interleaved => (
                "mail-interleaved",
                "Inbox",
                "(UserId, ArrivedAt DESC) STORING (Subject), INTERLEAVE IN Users",
            ),
        }
    }

    fn scan(self) -> String {
        format!("Mails@{{FORCE_INDEX={}}}", self.parts().1)
    }
}

struct Postman {
    client: Client,
    index: Index,
    users: i64,
    /// Acknowledged deliveries.
    delivered: i64,
}

impl Postman {
    async fn deliver(&mut self, user: i64) -> Result<()> {
        let (now, subject) = ("spanner.commit_timestamp()", fastrand::usize(..SUBJECTS.len()));
        let mail = [int(user), int(fastrand::i64(0..)), text(now), text(SUBJECTS[subject])];
        let columns = ["UserId", "MailId", "ArrivedAt", "Subject"];
        self.client.write(vec![client::insert("Mails", columns, mail)]).await?;
        self.delivered += 1;
        Ok(())
    }

    /// Each index is asked what it is good for: everyone's newest mail, or one user's.
    async fn list_newest(&self, user: i64) -> Result<()> {
        let filter = if self.index == Index::Global { "" } else { " WHERE UserId = @user" };
        let sql = format!(
            "SELECT UNIX_MICROS(ArrivedAt), Subject FROM {}{filter} ORDER BY ArrivedAt DESC LIMIT 10",
            self.index.scan()
        );
        let tagged = RequestOptions { request_tag: "list-newest".into(), ..Default::default() };
        let query = client::query(&sql, [("user", int(user))]);
        let rows = self.client.query(ExecuteSqlRequest { request_options: Some(tagged), ..query });
        let rows = rows.await?;
        let times = rows.strings()?.into_iter().map(|[time, _]| time.parse::<i64>());
        let times = times.collect::<Result<Vec<_>, _>>()?;
        ensure!(times.is_sorted_by(|a, b| a >= b), "the newest mail is out of order: {times:?}");
        Ok(())
    }
}

impl Worker for Postman {
    async fn step(&mut self) -> Result<&'static str> {
        let user = fastrand::i64(1..=self.users);
        match fastrand::u8(..10) {
            0 => self.list_newest(user).await.map(|()| "list"),
            _ => self.deliver(user).await.map(|()| "deliver"),
        }
    }
}

async fn count(client: &Client, source: &str) -> Result<i64> {
    let rows = client.query(client::query(&format!("SELECT COUNT(*) FROM {source}"), [])).await?;
    Ok(rows.strings::<1>()?.concat().concat().parse()?)
}

pub(super) async fn run(target: &Target, options: &Options) -> Result<()> {
    let (index, users) = (options.index, i64::from(options.users));
    let (database, name, definition) = index.parts();
    let schema = format!("{TABLES} CREATE INDEX {name} ON Mails{definition};");
    let clients = Client::open(target, options.database.as_deref().unwrap_or(database), &schema);
    let clients = clients.await?;
    let client = &clients[0];
    for first in (count(client, "Users").await? + 1..=users).step_by(USERS_PER_COMMIT) {
        let user = |id| {
            let row = [int(id), text(format!("user{id}@example.com"))];
            client::upsert("Users", ["UserId", "Address"], row)
        };
        client.write((first..=users).take(USERS_PER_COMMIT).map(user).collect()).await?;
    }
    let before = count(client, "Mails").await?;

    let postman =
        |own: &Client| Postman { client: own.tagged("deliver"), index, users, delivered: 0 };
    let postmen = clients.iter().cycle().take(options.driver.concurrency.into()).map(postman);
    let (report, postmen) = driver::run(&options.driver, postmen.collect()).await?;

    let delivered: i64 = postmen.iter().map(|postman| postman.delivered).sum();
    for source in ["Mails@{FORCE_INDEX=_BASE_TABLE}", &index.scan()] {
        let added = count(client, source).await? - before;
        ensure!(
            added == delivered,
            "{source} gained {added} mails, but {delivered} were delivered"
        );
    }
    report.print(
        format!("the table and {name} each gained the {delivered} mails"),
        options.driver.json,
    )
}
