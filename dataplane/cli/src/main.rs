use clap::Parser;
use toji::{status, workload};

/// A distributed SQL database, compatible with the Cloud Spanner API.
#[derive(Parser)]
#[command(name = "toji", version)]
enum Command {
    /// Generate load through the public API, and check every answer.
    #[command(subcommand)]
    Workload(workload::Command),
    /// Show how one pod is doing.
    Status(status::Command),
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Workload(command) => command.run(),
        Command::Status(command) => command.run(),
    }
}
