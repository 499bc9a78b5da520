use std::{fs, path::PathBuf};

use anyhow::{Context, Result, bail};
use clap::Parser;
use kube::Client;
use kube_lease_manager::LeaseManagerBuilder;
use toji_operator::{database, definitions, instance};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

/// Runs Toji instances on Kubernetes.
#[derive(Parser)]
#[command(name = "toji-operator", version)]
enum Command {
    /// Reconcile the resources of every namespace, while this replica holds the lease.
    Run(instance::Defaults),
    /// Print the custom resource definitions.
    Crds {
        /// Write a file for each into these folders instead.
        folders: Vec<PathBuf>,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match Command::parse() {
        Command::Run(defaults) => run(defaults).await,
        Command::Crds { folders } => {
            for (name, yaml) in definitions::files()? {
                if folders.is_empty() {
                    print!("---\n{yaml}");
                }
                for path in folders.iter().map(|folder| folder.join(&name)) {
                    fs::write(&path, &yaml).with_context(|| path.display().to_string())?;
                }
            }
            Ok(())
        }
    }
}

async fn run(defaults: instance::Defaults) -> Result<()> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    tracing_subscriber::fmt().with_env_filter(filter).with_ansi(false).init();
    let client = Client::try_default().await.context("cannot reach Kubernetes")?;
    let lease = LeaseManagerBuilder::new(client.clone(), "toji-operator")
        .with_namespace(client.default_namespace())
        .with_duration(15)
        .with_grace(8)
        .build()
        .await?;

    let lead = async {
        while !lease.changed().await? {}
        tracing::info!("this replica leads");
        // Waiting for a change is also what renews the lease.
        tokio::select! {
            change = lease.changed() => change.map(drop)?,
            () = instance::control(client.clone(), defaults) => {}
            () = database::control(client) => {}
        }
        bail!("this replica no longer leads")
    };
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        failure = lead => return failure,
        _ = terminate.recv() => {}
    }
    Ok(lease.release().await?)
}
