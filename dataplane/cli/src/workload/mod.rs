//! `toji workload`: load generators that check what they are told.
//!
//! [`driver`] runs workers and measures them. [`kv`], [`game`] and `mail` say what a worker does,
//! and end by checking that the database holds exactly what was acknowledged. So do [`tpcb`] and
//! [`tpcc`], which are written in SQL for any [`session`].

pub mod driver;
pub mod game;
pub mod kv;
mod mail;
mod report;
pub mod session;
pub mod tpcb;
pub mod tpcc;

use anyhow::Result;
use toji_proto::google::spanner::v1::{ExecuteSqlRequest, ReadRequest, RequestOptions};

use crate::client::{self, Client, Target, int, text};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Point reads and upserts of single rows.
    Kv {
        #[command(flatten)]
        target: Target,
        /// The database, made if it is missing.
        #[arg(long, default_value = "kv")]
        database: String,
        /// Which call reads a row.
        #[arg(long, value_enum, default_value = "sql")]
        read_by: ReadBy,
        /// The priority of reads.
        #[arg(long, value_enum, default_value = "high")]
        priority: Priority,
        #[command(flatten)]
        options: kv::Options,
    },
    /// Players hand items to each other, while searches must find each item exactly once.
    Game {
        #[command(flatten)]
        target: Target,
        /// The database, made and filled if it is missing.
        #[arg(long, default_value = "game")]
        database: String,
        #[command(flatten)]
        options: game::Options,
    },
    /// Mail arrives for many users, under an index with a hot edge or one that spreads.
    Mail {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        options: mail::Options,
    },
    /// Deposits in a bank, after TPC-B.
    Tpcb {
        #[command(flatten)]
        target: Target,
        /// The database, made and filled if it is missing.
        #[arg(long, default_value = "tpcb")]
        database: String,
        #[command(flatten)]
        options: tpcb::Options,
    },
    /// A wholesaler's orders, after TPC-C, with its consistency conditions.
    Tpcc {
        #[command(flatten)]
        target: Target,
        /// The database, made and filled if it is missing.
        #[arg(long, default_value = "tpcc")]
        database: String,
        #[command(flatten)]
        options: tpcc::Options,
    },
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Kv { target, database, read_by, priority, options } => {
                options.driver.runtime()?.block_on(async {
                    let clients = Client::open(&target, &database, KV_SCHEMA).await?;
                    let table = |client| KvTable { client, read_by, priority };
                    kv::run(&options, clients.into_iter().map(table).collect()).await
                })
            }
            Self::Game { target, database, options } => options.driver.runtime()?.block_on(async {
                game::run(&options, Client::open(&target, &database, game::SCHEMA).await?).await
            }),
            Self::Mail { target, options } => {
                options.driver.runtime()?.block_on(mail::run(&target, &options))
            }
            Self::Tpcb { target, database, options } => options.driver.runtime()?.block_on(async {
                let clients = Client::open(&target, &database, tpcb::SCHEMA).await?;
                tpcb::run(&options, session::Toji::for_workers(&clients, &options.driver)).await
            }),
            Self::Tpcc { target, database, options } => options.driver.runtime()?.block_on(async {
                let clients = Client::open(&target, &database, tpcc::SCHEMA).await?;
                tpcc::run(&options, session::Toji::for_workers(&clients, &options.driver)).await
            }),
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ReadBy {
    /// A query with a parameter.
    Sql,
    /// The Read call.
    Key,
}

/// Numbered as the API numbers them.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Priority {
    Low = 1,
    Medium,
    High,
}

const KV_SCHEMA: &str = "CREATE TABLE Kv (Id INT64 NOT NULL, Value STRING(MAX)) PRIMARY KEY(Id)";

#[derive(Clone)]
struct KvTable {
    client: Client,
    read_by: ReadBy,
    priority: Priority,
}

impl kv::Table for KvTable {
    async fn get(&self, id: i64) -> Result<Option<String>> {
        let options = || RequestOptions { priority: self.priority as i32, ..Default::default() };
        let request_options = (self.priority != Priority::High).then(options);
        let rows = match self.read_by {
            ReadBy::Sql => {
                let sql = "SELECT Value FROM Kv WHERE Id = @id";
                let request = client::query(sql, [("id", int(id))]);
                self.client.query(ExecuteSqlRequest { request_options, ..request }).await?
            }
            ReadBy::Key => {
                let request = client::read("Kv", &["Value"], client::key([int(id)]));
                self.client.read(ReadRequest { request_options, ..request }).await?
            }
        };
        match rows.strings()?[..] {
            [] => Ok(None),
            [[value]] => Ok(Some(value.to_owned())),
            _ => anyhow::bail!("several rows have the key {id}"),
        }
    }

    async fn put(&self, rows: Vec<(i64, String)>) -> Result<()> {
        let upsert = |(id, value)| client::upsert("Kv", ["Id", "Value"], [int(id), text(value)]);
        Ok(self.client.write(rows.into_iter().map(upsert).collect()).await?)
    }
}
