//! Writes a table to a file.

use std::io::Write;

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::{Format, csv, json_lines, parquet};
use crate::definition::Definition;
use crate::progress::{Progress, rows};
use crate::shape::{Shape, Tally};
use crate::snapshot::Snapshot;
use crate::{Database, Location};

pub fn export(
    database: &Database,
    table: &str,
    file: &Location,
    format: Option<Format>,
) -> Result<()> {
    let (snapshot, definition) = database.defined_snapshot(Definition::new)?;
    let table = definition.schema.require_table(table)?;
    let format = format.or(Format::of_name(file)).unwrap_or(Format::Csv);
    let tally = write_table(&snapshot, table, file, format, &Progress::new(&table.name, None))?;
    eprintln!("Exported {} of {}, as of {}.", rows(tally.rows), table.name, snapshot.timestamp);
    Ok(())
}

/// Writes the columns that are stored.
pub(crate) fn write_table(
    snapshot: &Snapshot,
    table: &std::sync::Arc<toji_schema::Table>,
    file: &Location,
    format: Format,
    progress: &Progress,
) -> Result<Tally> {
    let shape =
        &Shape::new(table, (0..table.columns.len()).filter(|&at| !table.columns[at].is_virtual()));
    let (width, failed) = (shape.positions.len(), || format!("cannot write {file}"));
    anyhow::ensure!(width > 0, "table {} has no columns", table.name);
    let read = |write: &(dyn Fn(&[toji_schema::Value]) -> Result<()> + Sync)| {
        snapshot.read_in_parallel(shape, |values| {
            progress.add((values.len() / width) as u64);
            write(values).with_context(failed)
        })
    };
    let (tally, output) = if format == Format::Parquet {
        let writer = Mutex::new(parquet::Writer::new(snapshot, shape, file.create()?)?);
        (
            read(&|values| writer.lock().write(values))?,
            writer.into_inner().finish().with_context(failed)?,
        )
    } else {
        let output = Mutex::new(file.create()?);
        let write =
            |text: String| Ok::<_, anyhow::Error>(output.lock().write_all(text.as_bytes())?);
        if format != Format::Jsonl {
            let mut header = String::new();
            csv::write_header(&mut header, shape, format);
            write(header).with_context(failed)?;
        }
        let tally = read(&|values| {
            let mut text = String::new();
            for row in values.chunks(width) {
                match format {
                    Format::Jsonl => json_lines::write_row(&mut text, shape, row),
                    _ => csv::write_row(&mut text, row, format),
                }
            }
            write(text)
        });
        (tally?, output.into_inner())
    };
    output.finish().with_context(failed).and(Ok(tally))
}
