//! `toji status`: one pod's own view, which it gives with or without a quorum.

use anyhow::{Context, Result};
use serde_json::json;
use toji_proto::toji::v1::{GetStatusRequest, Load, control_client::ControlClient};

use crate::{client, server::PeerFiles};

#[derive(clap::Args)]
pub struct Command {
    /// The pod's internal port.
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9030")]
    endpoint: String,
    /// Print one JSON object.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    files: PeerFiles,
}

impl Command {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self) -> Result<()> {
        let mut control =
            ControlClient::new(client::dial(&self.endpoint, self.files.tls()?).await?);
        let status = control.get_status(GetStatusRequest {}).await;
        let status =
            status.with_context(|| format!("{} gave no status", self.endpoint))?.into_inner();
        let (vitals, budget) =
            (status.vitals.unwrap_or_default(), status.budget.unwrap_or_default());
        let rounded = |figure: fn(Load) -> f64| vitals.load.map(|l| (figure(l) * 1000.0).round());
        let checkpoint = Some(status.checkpoint_micros as i64).filter(|&micros| micros > 0);
        let checkpoint = checkpoint.map(jiff::Timestamp::from_microsecond).transpose()?;
        let fields = [
            ("node", json!(status.node)),
            ("ready", json!(status.ready)),
            ("reason", json!(status.reason)),
            ("message", json!(status.message)),
            ("leader", json!(status.leader)),
            ("term", json!(status.term)),
            ("first_log_index", json!(status.first_log_index)),
            ("applied_log_index", json!(status.applied_log_index)),
            ("splits", json!(status.splits)),
            ("files", json!(status.files)),
            ("stored_bytes", json!(status.stored_bytes)),
            ("memtable_bytes", json!(status.memtable_bytes)),
            ("cpu_millis", json!(rounded(|load| load.cores))),
            ("cpu_budget_millis", json!(budget.cpu_millis)),
            ("throttled_permille", json!(rounded(|load| load.throttled))),
            ("queue_millis", json!(rounded(|load| load.queue_seconds))),
            ("resident_bytes", json!(vitals.resident_bytes)),
            ("memory_bytes", json!(budget.memory_bytes)),
            ("disk_is_full", json!(vitals.disk_is_full)),
            ("format", json!(status.format)),
            ("newest_format", json!(status.newest_format)),
            ("checkpoint", json!(checkpoint.map(|time| time.to_string()))),
        ];
        if self.json {
            println!("{}", serde_json::Value::from_iter(fields));
        } else {
            for (name, value) in fields.iter().filter(|(_, value)| value != "") {
                println!("{name:18} {value}");
            }
        }
        Ok(())
    }
}
