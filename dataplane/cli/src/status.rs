//! `toji status`: one pod's own view, which it gives with or without a quorum.

use anyhow::{Context, Result};
use serde_json::json;
use toji_proto::toji::v1::{GetStatusRequest, control_client::ControlClient};

use crate::client;

#[derive(clap::Args)]
pub struct Command {
    /// The pod's internal port.
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9030")]
    endpoint: String,
    /// Print one JSON object.
    #[arg(long)]
    json: bool,
}

impl Command {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self) -> Result<()> {
        let mut control = ControlClient::new(client::connect(&self.endpoint).await?);
        let status = control.get_status(GetStatusRequest {}).await;
        let status =
            status.with_context(|| format!("{} gave no status", self.endpoint))?.into_inner();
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
