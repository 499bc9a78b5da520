use std::process::ExitCode;

use clap::Parser;
use toji::{backup, server, sql, status, transfer, workload};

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
    /// Delete a stopped instance from its bucket, for good.
    Erase(server::Erase),
    /// Run SQL, in a shell or from a script.
    Sql(sql::Command),
    /// Show a database's splits: their keys, nodes, sizes and load.
    Splits(sql::Options),
    /// Load a file into a table, or bring in a whole database.
    Import(Box<transfer::Import>),
    /// Write a table, or a whole database, to files.
    Export(transfer::Export),
    /// Make, list, copy and delete backups.
    #[command(subcommand)]
    Backup(backup::BackupCommand),
    /// Make a new database from a backup.
    Restore(backup::Restore),
    /// Make a writable copy of a database, as it is or as it was, without copying its data.
    Clone(backup::CloneCommand),
    /// Generate load through the public API, and check every answer.
    #[command(subcommand)]
    Workload(workload::Command),
    /// Show how one pod is doing.
    Status(status::Command),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Start(command) => command.run(),
        Command::Serve(command) => command.run(),
        Command::Erase(command) => command.run(),
        Command::Sql(command) => command.run(),
        Command::Splits(options) => options.show_splits(),
        Command::Import(command) => command.run(),
        Command::Export(command) => command.run(),
        Command::Backup(command) => command.run(),
        Command::Restore(command) => command.run(),
        Command::Clone(command) => command.run(),
        Command::Workload(command) => command.run(),
        Command::Status(command) => command.run(),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("Error: {error:#}");
    ExitCode::FAILURE
}
