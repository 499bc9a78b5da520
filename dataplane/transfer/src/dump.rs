//! A whole database as a folder: its DDL, a file for each table, and a manifest.
//!
//! The manifest is written last, so a folder that has one is complete.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use toji_schema::Value;

use crate::copy::{Copy, Source, Visit};
use crate::definition::Definition;
use crate::files::{Format, Input, ReadOptions, Sink, write_table};
use crate::progress::{Progress, rows};
use crate::runtime::in_parallel;
use crate::shape::{Shape, Tally};
use crate::{Database, Location};

const MANIFEST: &str = "manifest.json";
const SCHEMA: &str = "schema.sql";
const DESCRIPTORS: &str = "descriptors.pb";
const VERSION: u32 = 1;
const PARALLEL_TABLES: usize = 4;

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    database: String,
    timestamp: String,
    extension: String,
    tables: BTreeMap<String, Tally>,
}

/// A database, and a time at which it was as it is being written.
pub type Origin<'a> = (&'a str, prost_types::Timestamp);

/// Writes a database as it is now. One that was restored for the purpose names its `origin`.
pub fn export(
    database: &Database,
    folder: &Location,
    format: Format,
    origin: Option<Origin>,
) -> Result<()> {
    ensure!(format != Format::Spreadsheet, "--format spreadsheet is for one table");
    ensure!(!folder.join(MANIFEST)?.exists()?, "{folder} holds a database already");
    let (snapshot, mut definition) = database.defined_snapshot(Definition::new)?;
    snapshot.advance_sequences(&mut definition)?;
    let (source, time) = origin.unwrap_or((&database.name, snapshot.timestamp));
    let id = source.rsplit('/').next().unwrap_or(source);
    folder.join(SCHEMA)?.write_all(definition.script(id).as_bytes())?;
    if definition.schema.proto_bundle.is_some() {
        folder.join(DESCRIPTORS)?.write_all(&definition.descriptors)?;
    }
    let (extension, progress) = (format.extension(), Progress::new(id, None));
    let tables = definition.schema.tables().filter(|table| !table.columns.is_empty());
    let tables = in_parallel(PARALLEL_TABLES, tables, |table| {
        let file = folder.join(&format!("{}.{extension}", table.name))?;
        Ok((table.name.clone(), write_table(&snapshot, table, &file, format, &progress)?))
    })?;
    drop(progress);
    let total = rows(tables.iter().map(|(_, tally)| tally.rows).sum());
    let timestamp = time.to_string();
    let tables = tables.into_iter().collect();
    let manifest =
        Manifest { version: VERSION, database: source.into(), timestamp, extension, tables };
    folder.join(MANIFEST)?.write_all(&serde_json::to_vec_pretty(&manifest)?)?;
    println!("Wrote {id} to {folder}: its schema and {total}, as of {}.", manifest.timestamp);
    Ok(())
}

/// Loads a folder into a new or an empty database.
pub fn import(database: &Database, folder: &Location) -> Result<()> {
    let manifest = folder.join(MANIFEST)?;
    ensure!(manifest.exists()?, "{folder} has no {MANIFEST}, so it is not a complete export");
    let manifest: Manifest = serde_json::from_slice(&manifest.read_all()?)
        .with_context(|| format!("{manifest} is damaged"))?;
    ensure!(manifest.version == VERSION, "{folder} has the unknown version {}", manifest.version);
    let (schema, descriptors) = (folder.join(SCHEMA)?, folder.join(DESCRIPTORS)?);
    let descriptors = if descriptors.exists()? { descriptors.read_all()? } else { Vec::new() };
    let definition = Definition::from_script(&String::from_utf8(schema.read_all()?)?, descriptors)
        .with_context(|| schema.to_string())?;
    for table in manifest.tables.keys() {
        definition.schema.require_table(table).with_context(|| schema.to_string())?;
    }
    let copy = Copy::begin(database, &definition)?;
    copy.run(&mut [Folder { folder, manifest }], copy.whole_tables()?)?;
    copy.finish(Vec::new())
}

struct Folder<'a> {
    folder: &'a Location,
    manifest: Manifest,
}

impl Folder<'_> {
    fn tally(&self, shape: &Shape) -> Result<Tally> {
        self.manifest
            .tables
            .get(&shape.table.name)
            .copied()
            .context("the manifest does not list it")
    }
}

impl Source for Folder<'_> {
    /// A copy can go on from another place where the same export lies.
    fn name(&self) -> String {
        format!("the export of {}", self.manifest.timestamp)
    }

    fn count(&mut self, shape: &Shape) -> Result<u64> {
        Ok(self.tally(shape)?.rows)
    }

    fn read(&mut self, shape: &Shape, visit: Visit) -> Result<()> {
        let file =
            self.folder.join(&format!("{}.{}", shape.table.name, self.manifest.extension))?;
        let options = ReadOptions::default();
        let input = Input::open(&file, &options)?;
        let (tally, buffer) = Default::default();
        let mut sink = Checked { shape, unit: input.unit(), visit, tally, buffer };
        input.read(&shape.table, false, &mut sink).with_context(|| file.to_string())?;
        let (found, listed) = (sink.tally, self.tally(shape)?);
        ensure!(
            found == listed,
            "{file} is damaged: it has {found}, and was written with {listed}"
        );
        Ok(())
    }
}

struct Checked<'a> {
    shape: &'a Shape,
    unit: &'static str,
    visit: Visit<'a>,
    tally: Tally,
    buffer: [Vec<u8>; 2],
}

impl Sink for Checked<'_> {
    fn row(&mut self, _: u64, shape: &Shape, row: &[Value]) -> Result<()> {
        ensure!(shape.positions == self.shape.positions, "its columns are not those of the table");
        self.tally.add(row, &mut self.buffer);
        (self.visit)(row)
    }

    fn bad_row(&mut self, place: u64, cause: anyhow::Error) -> Result<()> {
        Err(cause.context(format!("{} {place}", self.unit)))
    }
}
