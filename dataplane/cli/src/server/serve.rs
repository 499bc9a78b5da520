use std::time::Duration;

use anyhow::{Context, Result};
use toji_server::{Config, Membership, Pod};
use tokio::time::{sleep, timeout};

use super::{Options, PeerFiles, ballast, log_at, stop_signal};

const CHECKPOINT_LIMIT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    options: Options,
    /// The instance's bucket and prefix, as s3://bucket/prefix.
    #[arg(long, value_name = "URL")]
    store: String,
    /// The number of this pod's node, from 1.
    #[arg(long, value_name = "N")]
    node: u32,
    /// The internal port, for other pods and the operator.
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9030")]
    peer_listen: String,
    /// How other pods reach the internal port.
    #[arg(long, value_name = "HOST:PORT")]
    advertise: String,
    /// The advertised addresses of this node's pods, in the same order on each.
    #[arg(long, value_name = "A,B,C", value_delimiter = ',', required = true)]
    peers: Vec<String>,
    /// Those of node 1's pods.
    #[arg(long, value_name = "A,B,C", value_delimiter = ',', required = true)]
    seeds: Vec<String>,
    #[command(flatten)]
    files: PeerFiles,
    /// For tests of upgrades: stand in for a release that has this stored format.
    #[arg(long, hide = true, env = "TOJI_NEWEST_FORMAT")]
    newest_format: Option<u32>,
    /// For soak tests: keep old versions and outcomes for so many seconds, and not for an hour.
    #[arg(long, hide = true, value_parser = clap::value_parser!(u64).range(12..))]
    retention_seconds: Option<u64>,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let Self { options, store, node, peer_listen, advertise, peers, seeds, files, .. } = self;
        log_at("warn,toji=info,openraft=off", true);
        let membership = Some(Membership { node, peer_listen, advertise, peers, seeds });
        let mut config = Config { membership, ..options.config() };
        config.newest_format = self.newest_format.unwrap_or(config.newest_format);
        if let Some(retention) = self.retention_seconds.map(Duration::from_secs) {
            (config.cluster.retention, config.cluster.sweep_every) = (retention, retention / 12);
        }
        let runtime = options.runtime()?;
        let result = runtime.block_on(async {
            let stop = stop_signal()?;
            ballast::keep(options.data_dir.clone(), config.vitals.clone()).with_context(|| {
                format!("the data folder {:?} cannot be used", options.data_dir)
            })?;
            let pod = options.bind(&store, &files, config).await?;
            let stop = async {
                stop.await;
                timeout(CHECKPOINT_LIMIT, last_checkpoint(&pod)).await.ok();
            };
            Ok(pod.run(stop).await?)
        });
        runtime.shutdown_background();
        result
    }
}

/// When a namespace is deleted, all its pods are told to stop while they write their last checkpoint.
async fn last_checkpoint(pod: &Pod) {
    while pod.status().reason == "Checkpointing" {
        // Long enough, too, for the operator to hear that it is done.
        sleep(Duration::from_secs(3)).await;
    }
}
