//! `toji sql`: a shell, and a runner of scripts.
//!
//! `input` divides text into statements and tells what each asks for. `shell` carries them out
//! through the public API, by way of `session` and `admin`, and `output` prints what comes back.

mod admin;
mod editor;
mod input;
mod interrupt;
mod output;
mod plan;
mod session;
mod shell;

use std::io::{ErrorKind, IsTerminal, read_to_string, stdin};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use editor::Editor;
use input::Request;
use output::Format;
use shell::Shell;
use tokio::runtime::Runtime;

use crate::client::{Credentials, connect};

#[derive(clap::Args)]
pub struct Command {
    #[command(flatten)]
    options: Options,
    /// Run these statements and exit. The first that fails ends the run, with exit status 1.
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    execute: Option<String>,
    /// Run the statements in this file in the same way, as also those piped to standard input.
    #[arg(short, long, conflicts_with = "execute")]
    file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Options {
    /// Where the API listens.
    #[arg(long, value_name = "HOST:PORT", env = "SPANNER_EMULATOR_HOST")]
    #[arg(default_value = "127.0.0.1:9010")]
    endpoint: String,
    /// The database to use [default: the only one, if there is only one].
    #[arg(long, value_name = "NAME")]
    database: Option<String>,
    /// How to print rows.
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    #[command(flatten)]
    credentials: Credentials,
}

impl Options {
    /// `toji splits`.
    pub fn show_splits(self) -> Result<()> {
        Command { options: self, execute: Some("SHOW SPLITS".into()), file: None }.run()
    }
}

impl Command {
    pub fn run(self) -> Result<()> {
        let script = match (&self.execute, &self.file) {
            (Some(sql), _) => Some(sql.clone()),
            (_, Some(path)) => Some(read_script(path)?),
            _ if stdin().is_terminal() => None,
            _ => Some(read_to_string(stdin()).context("cannot read standard input")?),
        };
        // Its worker keeps the connection and any transaction alive while the user types.
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let Options { endpoint, database, format, credentials } = &self.options;
        let channel = runtime.block_on(connect(endpoint, credentials))?;
        let open = Shell::open(channel, database.as_deref(), *format, script.is_none());
        let mut shell =
            runtime.block_on(open).map_err(|error| anyhow::anyhow!(describe(&error)))?;
        runtime.block_on(interrupt::listen())?;
        let outcome = match script {
            Some(script) => runtime.block_on(run_script(&mut shell, &script)).map(drop),
            None => converse(&runtime, &mut shell),
        };
        let was_unfinished = runtime.block_on(shell.abandon_transaction());
        match outcome {
            Err(error)
                if error
                    .downcast_ref()
                    .is_some_and(|e: &std::io::Error| e.kind() == ErrorKind::BrokenPipe) =>
            {
                Ok(())
            }
            Ok(()) if was_unfinished => bail!("the transaction had no COMMIT, and was rolled back"),
            outcome => outcome.map_err(|error| anyhow::anyhow!(describe(&error))),
        }
    }
}

fn read_script(path: &Path) -> Result<String> {
    let text = if path == "-" { read_to_string(stdin()) } else { std::fs::read_to_string(path) };
    text.with_context(|| format!("cannot read {}", path.display()))
}

/// Tells whether the user wants to go on.
async fn run_script(shell: &mut Shell, script: &str) -> Result<bool> {
    let statements = input::split(script)?;
    for &(line, text) in &statements {
        let outcome = match Request::parse(text) {
            Ok(Request::Exit) => return Ok(false),
            Ok(request) => shell.run(request).await,
            Err(error) => Err(error),
        };
        match statements.len() {
            1 => outcome?,
            _ => outcome.with_context(|| format!("the statement at line {line}"))?,
        }
    }
    Ok(true)
}

fn converse(runtime: &Runtime, shell: &mut Shell) -> Result<()> {
    println!(
        "Toji {}. End statements with a semicolon, and type help for help.",
        env!("CARGO_PKG_VERSION")
    );
    let mut editor = Editor::new()?;
    loop {
        if let Some(names) = runtime.block_on(shell.new_names()) {
            editor.complete_with(names);
        }
        let Some(text) = editor.read(&shell.prompt())? else { return Ok(()) };
        shell.style.screen = editor.screen();
        interrupt::forget();
        let script = match Request::parse(text.trim()) {
            Ok(Request::Include(path)) => read_script(Path::new(path)),
            _ => Ok(text.clone()),
        };
        match script.and_then(|script| runtime.block_on(run_script(shell, &script))) {
            Ok(true) => {}
            Ok(false) => return Ok(()),
            Err(error) => eprintln!("Error: {}\n", describe(&error)),
        }
    }
}

/// An error and its causes, with a status as its code and its message alone.
fn describe(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        let Some(status) = cause.downcast_ref::<tonic::Status>() else {
            parts.push(cause.to_string());
            continue;
        };
        parts.push(format!("{:?}: {}", status.code(), status.message()));
        break;
    }
    parts.dedup();
    output::printable(&parts.join(": "))
}
