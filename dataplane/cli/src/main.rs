use clap::Parser;
use toji::{server, status, workload};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A distributed SQL database, compatible with the Cloud Spanner API.
#[derive(Parser)]
#[command(name = "toji", version)]
enum Command {
    /// Run a whole instance in this process, with its data in a folder.
    Start(server::Start),
    /// Run one pod of an instance, as the operator does.
    Serve(server::Serve),
    /// Generate load through the public API, and check every answer.
    #[command(subcommand)]
    Workload(workload::Command),
    /// Show how one pod is doing.
    Status(status::Command),
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Start(command) => command.run(),
        Command::Serve(command) => command.run(),
        Command::Workload(command) => command.run(),
        Command::Status(command) => command.run(),
    }
}
