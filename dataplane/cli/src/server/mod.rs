//! The commands that run a pod: `start` on a laptop, and `serve` among others.

mod ballast;
mod erase;
mod meter;
mod security;
mod serve;
mod start;

use std::io::IsTerminal;
use std::net::ToSocketAddrs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub use erase::Erase;
use security::ApiFiles;
pub use security::PeerFiles;
pub use serve::Serve;
pub use start::Start;
use toji_encoding::Timestamp;
use toji_env::LocalDisk;
use toji_server::{Config, Pod, open_bucket};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

const STACK_BYTES: usize = 8 << 20;

#[derive(clap::Args)]
struct Options {
    /// Where the log is kept.
    #[arg(long, value_name = "DIR", default_value = "toji-data")]
    data_dir: PathBuf,
    /// The Spanner gRPC API.
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9010")]
    listen: String,
    /// The console, the REST API, /metrics, /healthz and /readyz.
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9020")]
    http_listen: String,
    #[command(flatten)]
    security: ApiFiles,
    /// Listen beyond loopback without TLS, so that anyone who connects can do anything.
    #[arg(long, conflicts_with = "tls_cert")]
    insecure: bool,
    /// The threads that serve calls [default: one for each CPU].
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    threads: Option<u16>,
    /// The memory to share out among memtables, the cache and queries.
    #[arg(long, value_name = "BYTES", default_value_t = 2 << 30)]
    memory_bytes: usize,
    /// Flush the memtable at this size [default: a sixteenth of the memory, up to 64 MiB].
    #[arg(long, value_name = "BYTES")]
    memtable_bytes: Option<usize>,
    /// Keep so much of the bucket's data in the data folder, but at most five times the memory.
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    disk_cache_bytes: u64,
    /// If the logs are lost, take the store over at its newest checkpoint, which must be at this
    /// time. Every later commit is lost.
    #[arg(long, value_name = "TIMESTAMP")]
    recover_to: Option<jiff::Timestamp>,
    /// Log each statement or read that takes this long, without its parameters or literals.
    #[arg(long, env = "TOJI_SLOW_QUERY_MS", value_name = "MILLISECONDS", default_value_t = 1000)]
    slow_query_ms: u64,
    /// For measuring what they cost: keep no statistics, and no metrics of calls.
    #[arg(long, hide = true)]
    no_statistics: bool,
}

impl Options {
    fn config(&self) -> Config {
        Config {
            memtable_bytes: self.memtable_bytes,
            disk_cache_bytes: self.disk_cache_bytes,
            recover_to: self.recover_to.map(|time| Timestamp(time.as_microsecond() as u64)),
            statistics: toji_server::StatisticsSettings {
                is_on: !self.no_statistics,
                slow_after: Duration::from_millis(self.slow_query_ms),
            },
            ..Config::new(&self.listen, &self.http_listen, self.memory_bytes)
        }
    }

    fn runtime(&self) -> Result<Runtime> {
        // A broken invariant must stop the pod: its peers take over, and it replays its log.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::abort();
        }));
        let threads = self.threads.map_or(std::thread::available_parallelism()?.get(), usize::from);
        Ok(crate::runtime(threads).thread_stack_size(STACK_BYTES).build()?)
    }

    async fn bind(&self, store: &str, peers: &PeerFiles, mut config: Config) -> Result<Pod> {
        let internal = config.membership.as_ref().map(|membership| &membership.peer_listen);
        let api = [&self.listen, &self.http_listen].into_iter();
        let plain = api.filter(|_| !self.security.are_given());
        for address in plain.chain(internal.filter(|_| !peers.are_given())) {
            let mut resolved =
                address.to_socket_addrs().with_context(|| format!("cannot listen on {address}"))?;
            ensure!(
                self.insecure || resolved.all(|address| address.ip().is_loopback()),
                "{address} is not a loopback address, so it needs a certificate for TLS; pass --insecure to listen there without one"
            );
        }
        let disk = Arc::new(open_folder(&self.data_dir)?);
        let env = security::enforce(&self.security, peers, &mut config)?;
        tokio::spawn(meter::run(config.vitals.clone()));
        Ok(Pod::bind(env, disk, open_bucket(store)?, config).await?)
    }
}

fn open_folder(folder: &Path) -> Result<LocalDisk> {
    LocalDisk::open(folder)
        .with_context(|| format!("the data folder {} cannot be used", folder.display()))
}

/// Logs go to standard error: as text for a person, and as JSON for a collector.
fn log_at(default: &str, as_json: bool) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| default.into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    if as_json {
        logs.json().flatten_event(true).init()
    } else {
        logs.with_ansi(std::io::stderr().is_terminal()).init()
    }
}

/// Listens from this call on, so that no signal is missed.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
