use std::{fs, path::PathBuf};

use anyhow::{Context, Result, bail};
use clap::Parser;
use futures::future::join_all;
use kube::Client;
use kube_lease_manager::LeaseManagerBuilder;
use toji_operator::{
    backup::Backup, database::Database, definitions, instance, managed, metrics, passes::Scope,
    security::credential,
};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

/// Runs Toji instances on Kubernetes.
#[derive(Parser)]
#[command(name = "toji-operator", version)]
enum Command {
    /// Reconcile the resources, while this replica holds the lease.
    Run {
        #[command(flatten)]
        defaults: instance::Defaults,
        /// Only in this namespace. It can be repeated [default: all].
        #[arg(long = "namespace", value_name = "NAME")]
        namespaces: Vec<String>,
        /// Where /metrics is served.
        #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9021")]
        metrics_listen: String,
    },
    /// Print the custom resource definitions.
    Crds {
        /// Write a file for each into these folders instead.
        folders: Vec<PathBuf>,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match Command::parse() {
        Command::Run { defaults, namespaces, metrics_listen } => {
            run(defaults, namespaces, &metrics_listen).await
        }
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

async fn run(
    defaults: instance::Defaults,
    namespaces: Vec<String>,
    metrics_listen: &str,
) -> Result<()> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    tracing_subscriber::fmt().with_env_filter(filter).json().flatten_event(true).init();
    #[expect(clippy::disallowed_methods, reason = "the operator is never simulated")]
    let listener = tokio::net::TcpListener::bind(metrics_listen).await;
    tokio::spawn(metrics::serve(
        listener.with_context(|| format!("cannot listen on {metrics_listen}"))?,
    ));
    let client = Client::try_default().await.context("cannot reach Kubernetes")?;
    let lease = LeaseManagerBuilder::new(client.clone(), "toji-operator")
        .with_namespace(client.default_namespace())
        .with_duration(15)
        .with_grace(8)
        .build()
        .await?;

    let mut namespaces: Vec<_> = namespaces.into_iter().map(Some).collect();
    namespaces.extend(namespaces.is_empty().then_some(None));
    let control = async |namespace| {
        let scope = Scope { client: client.clone(), namespace };
        let instances = instance::control(scope.clone(), defaults.clone());
        let databases = managed::control::<Database>(scope.clone());
        let backups = managed::control::<Backup>(scope.clone());
        tokio::join!(instances, databases, backups, credential::control(scope))
    };
    let lead = async {
        while !lease.changed().await? {}
        tracing::info!("this replica leads");
        metrics::LEADER.set(1);
        // Waiting for a change is also what renews the lease.
        tokio::select! {
            change = lease.changed() => change.map(drop)?,
            _ = join_all(namespaces.into_iter().map(control)) => {}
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
