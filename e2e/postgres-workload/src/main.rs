//! `toji workload kv` against PostgreSQL: the same workers, values, checks and report, through
//! prepared statements on a connection for each worker.

use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Parser;
use toji::workload::kv;
use tokio_postgres::{Client, Config, NoTls, Statement};

/// Point reads and upserts of single rows, on PostgreSQL.
#[derive(Parser)]
struct Flags {
    /// For example `host=127.0.0.1 port=5432 user=postgres`.
    #[arg(long)]
    connect: Config,
    #[command(flatten)]
    options: kv::Options,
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
        let (client, socket) = config.connect(NoTls).await.context("cannot connect")?;
        tokio::spawn(socket);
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
    let Flags { connect, options } = Flags::parse();
    options.driver.runtime()?.block_on(async {
        let mut connections = Vec::new();
        for _ in 0..options.driver.concurrency {
            connections.push(Connection::open(&connect).await?);
        }
        kv::run(&options, connections).await
    })
}
