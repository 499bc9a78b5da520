//! `toji import` and `toji export`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ArgGroup;
use toji_transfer::files::{self, Format, ImportOptions};
use toji_transfer::{Location, Server, catch_interrupt, dump, shards};

const IMPORT_USAGE: &str = "toji import TABLE FILE [OPTIONS]
       toji import --all FOLDER --database NAME
       toji import plan --from URL... [--shard-key COLUMN]
       toji import --from URL... [--shard-key COLUMN] [--schema FILE] --database NAME";
/// The flags that only a single file takes.
const FOR_A_FILE: [&str; 14] = [
    "table",
    "file",
    "format",
    "encoding",
    "delimiter",
    "columns",
    "ignore_unknown_columns",
    "null",
    "from_line",
    "date_order",
    "decimal_mark",
    "skip_bad_rows",
    "overwrite",
    "batch_rows",
];

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(group = ArgGroup::new("source").arg("from").conflicts_with_all(FOR_A_FILE))]
#[command(disable_help_subcommand = true, override_usage = IMPORT_USAGE)]
pub struct Import {
    #[command(subcommand)]
    plan: Option<Plan>,
    #[arg(required_unless_present_any = ["all", "from"], requires = "file")]
    table: Option<String>,
    /// CSV, JSON Lines or Parquet: a path, s3://BUCKET/KEY, or - for standard input.
    file: Option<Location>,
    /// The database to load into [default: for a file, the only one, if there is only one].
    #[arg(long, value_name = "NAME", required_unless_present = "table")]
    database: Option<String>,
    /// Load what `toji export --all` wrote into a new or an empty database.
    #[arg(long, value_name = "FOLDER", conflicts_with_all = FOR_A_FILE)]
    #[arg(conflicts_with_all = ["from", "time_zone"])]
    all: Option<Location>,
    #[command(flatten)]
    server: Server,
    #[command(flatten, next_help_heading = "For a file")]
    options: ImportOptions,
    #[command(flatten, next_help_heading = "For other databases, whose writes must be stopped")]
    source: shards::Options,
    /// The DDL to create the database with [default: what `toji import plan` prints].
    #[arg(long, value_name = "FILE", requires = "from")]
    schema: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Plan {
    /// Print the DDL that an import from other databases would use, and what does not carry over.
    Plan(shards::Options),
}

impl Import {
    pub fn run(mut self) -> Result<()> {
        if let Some(Plan::Plan(source)) = &self.plan {
            print!("{}", shards::plan(source)?);
            return Ok(());
        }
        let database = self.server.database(self.database.as_deref())?;
        if let Some((table, file)) = self.table.zip(self.file) {
            catch_interrupt()?;
            return files::import(&database, &table, &file, &self.options);
        }
        if let Some(folder) = &self.all {
            return dump::import(&database, folder);
        }
        let read = |path| {
            std::fs::read_to_string(path)
                .with_context(|| format!("cannot read the schema {path:?}"))
        };
        let script = self.schema.as_ref().map(read).transpose()?;
        self.source.time_zone = self.options.time_zone();
        shards::import(&database, &self.source, script.as_deref())
    }
}

#[derive(clap::Args)]
#[command(
    override_usage = "toji export TABLE [FILE] [OPTIONS]\n       toji export --all FOLDER [OPTIONS]"
)]
pub struct Export {
    #[arg(required_unless_present = "all")]
    table: Option<String>,
    /// A path, s3://BUCKET/KEY, or - for standard output.
    #[arg(default_value = "-")]
    file: Location,
    /// Write the DDL and every table to this folder, or under s3://BUCKET/PREFIX.
    #[arg(long, value_name = "FOLDER", conflicts_with = "table")]
    all: Option<Location>,
    /// [default: by the file's name, or else csv]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// The database to read [default: the only one, if there is only one].
    #[arg(long, value_name = "NAME")]
    database: Option<String>,
    #[command(flatten)]
    server: Server,
}

impl Export {
    pub fn run(self) -> Result<()> {
        let database = self.server.database(self.database.as_deref())?;
        catch_interrupt()?;
        match self.all {
            Some(folder) => {
                dump::export(&database, &folder, self.format.unwrap_or(Format::Csv), None)
            }
            None => {
                files::export(&database, &self.table.unwrap_or_default(), &self.file, self.format)
            }
        }
    }
}
