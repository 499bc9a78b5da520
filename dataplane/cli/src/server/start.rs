use std::path::PathBuf;

use anyhow::{Context, Result};
use toji_server::Pod;

use super::{Options, log_at, stop_signal};
use crate::workload::game;

const DEMO_DATABASE: &str = "game";

#[derive(clap::Args)]
pub struct Start {
    #[command(flatten)]
    options: Options,
    /// Keep table files here: s3://bucket/prefix or a folder [default: DIR/store].
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// Create this database, unless it exists.
    #[arg(long, value_name = "NAME")]
    database: Option<String>,
    /// The DDL to create the database with.
    #[arg(long, value_name = "FILE", requires = "database")]
    schema: Option<PathBuf>,
    /// Create the database `game`, with players and their items, unless it exists.
    #[arg(long, conflicts_with_all = ["database", "tls_cert"])]
    demo: bool,
}

impl Start {
    pub fn run(self) -> Result<()> {
        log_at("warn,openraft=off", false);
        let read = |path| {
            std::fs::read_to_string(path)
                .with_context(|| format!("cannot read the schema {path:?}"))
        };
        let schema = self.schema.as_ref().map(read).transpose()?;
        let own_store = self.options.data_dir.join("store").to_string_lossy().into_owned();
        let runtime = self.options.runtime()?;
        let result = runtime.block_on(async {
            let stop = stop_signal()?;
            let pod = self
                .options
                .bind(
                    self.store.as_ref().unwrap_or(&own_store),
                    &Default::default(),
                    self.options.config(),
                )
                .await?;
            tokio::select! {
                result = pod.run(stop) => Ok(result?),
                Err(error) = self.welcome(&pod, schema.as_deref()) => Err(error),
            }
        });
        runtime.shutdown_background();
        result
    }

    async fn welcome(&self, pod: &Pod, schema: Option<&str>) -> Result<()> {
        let (databases, grpc) = (pod.ready().await, pod.grpc_address());
        if let Some(name) = &self.database {
            let ddl = schema.unwrap_or_default().trim_start_matches('\u{feff}');
            let created = databases
                .ensure(name, ddl)
                .await
                .with_context(|| format!("cannot create the database {name}"))?;
            if !created && schema.is_some() {
                eprintln!(
                    "The database {name} exists and keeps its schema: --schema applies only to a new one."
                );
            }
        }
        if self.demo && databases.ensure(DEMO_DATABASE, game::SCHEMA).await? {
            game::load(grpc, DEMO_DATABASE).await.context("cannot load the demo")?;
        }

        println!("Toji is ready, with its data in {}.\n", self.options.data_dir.display());
        let is_secure = self.options.security.are_given();
        let scheme = if is_secure { "https" } else { "http" };
        println!("  gRPC      {grpc}\n  Console   {scheme}://{}", pod.http_address());
        match self.database.as_deref().or(self.demo.then_some(DEMO_DATABASE)) {
            Some(name) => println!("  Database  {}", toji_database::names::qualify(name)),
            None => println!("  Instance  projects/default/instances/default"),
        }
        if is_secure {
            println!("\nClients need TLS, with a certificate or a token.");
            return Ok(());
        }
        println!(
            "\nPoint Google's Spanner clients at it:\n\n  export SPANNER_EMULATOR_HOST={grpc}\n"
        );
        if self.demo {
            println!("Play the game under load, and check that no item is lost or doubled:\n");
            println!("  toji workload game --endpoint {grpc}\n");
            println!("In a checkout, `toji` is target/release/toji.");
        }
        Ok(())
    }
}
