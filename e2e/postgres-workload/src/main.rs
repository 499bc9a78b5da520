//! `toji workload kv`, `tpcb` and `tpcc` against PostgreSQL: the same workers, values, checks and
//! report, through prepared statements on a connection for each worker.

mod session;

use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Parser;
use toji::workload::{driver, kv, tpcb, tpcc};
use tokio_postgres::{Client, Config, NoTls, Statement};

/// Point reads and upserts of single rows, on PostgreSQL.
#[derive(Parser)]
struct Flags {
    /// For example `host=127.0.0.1 port=5432 user=postgres`.
    #[arg(long)]
    connect: Config,
    #[command(flatten)]
    options: kv::Options,
    #[command(subcommand)]
    other: Option<Workload>,
}

#[derive(clap::Subcommand)]
enum Workload {
    /// Deposits in a bank, after TPC-B.
    Tpcb(tpcb::Options),
    /// A wholesaler's orders, after TPC-C.
    Tpcc(tpcc::Options),
}

async fn open(config: &Config) -> Result<Client> {
    let (client, socket) = config.connect(NoTls).await.context("cannot connect")?;
    tokio::spawn(socket);
    Ok(client)
}

async fn sessions(
    config: &Config,
    driver: &driver::Options,
    schema: &str,
) -> Result<Vec<session::Postgres>> {
    session::create(&open(config).await?, schema).await?;
    let mut sessions = Vec::new();
    for _ in 0..driver.concurrency {
        sessions.push(session::Postgres::new(open(config).await?));
    }
    Ok(sessions)
}

const CREATE: &str = "CREATE TABLE IF NOT EXISTS kv (id bigint PRIMARY KEY, value text)";
const ON_CONFLICT: &str = "ON CONFLICT (id) DO UPDATE SET value = excluded.value";

#[derive(Clone)]
struct Connection {
    client: Arc<Client>,
    select: Statement,
    upsert: Statement,
}

impl Connection {
    async fn open(config: &Config) -> Result<Self> {
        let client = open(config).await?;
        client.batch_execute(CREATE).await?;
        let select = client.prepare("SELECT value FROM kv WHERE id = $1").await?;
        let upsert =
            client.prepare(&format!("INSERT INTO kv VALUES ($1, $2) {ON_CONFLICT}")).await?;
        Ok(Self { client: Arc::new(client), select, upsert })
    }
}

impl kv::Table for Connection {
    async fn get(&self, id: i64) -> Result<Option<String>> {
        Ok(self.client.query_opt(&self.select, &[&id]).await?.map(|row| row.get(0)))
    }

    async fn put(&self, rows: Vec<(i64, String)>) -> Result<()> {
        if let [(id, value)] = &rows[..] {
            self.client.execute(&self.upsert, &[id, value]).await?;
        } else {
            let (ids, values): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
            let sql = format!(
                "INSERT INTO kv SELECT * FROM unnest($1::bigint[], $2::text[]) {ON_CONFLICT}"
            );
            self.client.execute(&sql, &[&ids, &values]).await?;
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let Flags { connect, options, other } = Flags::parse();
    match other {
        Some(Workload::Tpcb(own)) => own.driver.runtime()?.block_on(async {
            tpcb::run(&own, sessions(&connect, &own.driver, tpcb::SCHEMA).await?).await
        }),
        Some(Workload::Tpcc(own)) => own.driver.runtime()?.block_on(async {
            tpcc::run(&own, sessions(&connect, &own.driver, tpcc::SCHEMA).await?).await
        }),
        None => options.driver.runtime()?.block_on(async {
            let mut connections = Vec::new();
            for _ in 0..options.driver.concurrency {
                connections.push(Connection::open(&connect).await?);
            }
            kv::run(&options, connections).await
        }),
    }
}
