//! Loads a file into a table, and says what was and was not loaded.

use anyhow::{Result, anyhow, bail};
use toji_schema::Value;
use tonic::Status;

use super::{Input, ReadOptions, Sink};
use crate::loader::{self, Loader, Origin};
use crate::progress::{Progress, rows};
use crate::shape::Shape;
use crate::{Database, Location};

#[derive(clap::Args)]
#[group(skip)]
pub struct ImportOptions {
    #[command(flatten)]
    read: ReadOptions,
    /// Report a bad row and go on, instead of stopping at it. The exit status is still 1.
    #[arg(long)]
    skip_bad_rows: bool,
    #[command(flatten)]
    load: loader::Options,
}

impl ImportOptions {
    /// The one flag here that other sources take too.
    pub fn time_zone(&self) -> Option<jiff::tz::TimeZone> {
        self.read.text.time_zone.clone()
    }
}

struct BadRows<'a> {
    file: &'a Location,
    unit: &'static str,
    /// How many were skipped, if they are.
    skipped: Option<u64>,
}

impl BadRows<'_> {
    fn report(&mut self, place: u64, cause: anyhow::Error) -> Result<()> {
        let error = cause.context(format!("{} {place}", self.unit));
        let Some(skipped) = &mut self.skipped else { return Err(error) };
        *skipped += 1;
        eprintln!("Skipped: {}: {error:#}", self.file);
        Ok(())
    }
}

impl Origin for BadRows<'_> {
    fn refused(&mut self, place: u64, _key: String, cause: Status) -> Result<()> {
        self.report(place, anyhow!("{}", cause.message()))
    }
}

struct Import<'a> {
    loader: Loader<'a, BadRows<'a>>,
    /// The first place that has not been passed on or skipped.
    next: u64,
}

impl Sink for Import<'_> {
    fn row(&mut self, place: u64, shape: &Shape, row: &[Value]) -> Result<()> {
        self.next = place;
        self.loader.push(shape, row, place).map(|()| self.next += 1)
    }

    fn bad_row(&mut self, place: u64, cause: anyhow::Error) -> Result<()> {
        self.next = place;
        self.loader.origin.report(place, cause).map(|()| self.next += 1)
    }
}

pub fn import(
    database: &Database,
    table: &str,
    file: &Location,
    options: &ImportOptions,
) -> Result<()> {
    let definition = database.definition()?;
    let (table, input) =
        (definition.schema.require_table(table)?, Input::open(file, &options.read)?);
    let (name, unit) = (&table.name, input.unit());
    let progress = Progress::new(name, None);
    let bad_rows = BadRows { file, unit, skipped: options.skip_bad_rows.then_some(0) };
    let loader = Loader::new(database, &options.load, &progress, bad_rows);
    let mut import = Import { loader, next: options.read.from_line };
    let read = input.read(table, options.load.overwrite, &mut import);
    // The server may yet refuse a row from before the one that the reading stopped at.
    let outcome = import.loader.flush().and(read);

    let Loader { loaded, stopped_at, doubtful_until, origin: BadRows { skipped, .. }, .. } =
        import.loader;
    let (skipped, next) = (skipped.unwrap_or(0), stopped_at.unwrap_or(import.next));
    let but = if skipped > 0 {
        format!(", but for the {} skipped", rows(skipped))
    } else {
        String::new()
    };
    let done = format!("Loaded {} into {name}", rows(loaded));
    drop(progress);
    match (outcome, doubtful_until) {
        (Ok(()), _) if skipped > 0 => bail!("{done}: all of {file}{but}."),
        (Ok(()), _) => println!("{done}."),
        (Err(error), Some(last)) => bail!(
            "{error:#}\n{done}: all before {unit} {next}{but}. From there to {unit} {last}, either \
             all or none were loaded. Nothing after that was.\nTo go on, pass --from-line {next} --overwrite."
        ),
        (Err(error), None) if loaded == 0 => bail!("{file}: {error:#}\nNothing was loaded."),
        (Err(error), None) => bail!(
            "{file}: {error:#}\n{done}: all before {unit} {next}{but}. Nothing from there on was \
             loaded.\nTo go on, pass --from-line {next}."
        ),
    }
    Ok(())
}
