//! JSON Lines: an object for each row.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, ensure};
use toji_schema::Value;

use super::header::{Columns, has_default};
use super::{LONGEST_ROW_BYTES, Sink, utf8};
use crate::shape::Shape;
use crate::text;

pub fn read(
    mut input: impl BufRead,
    columns: &mut Columns,
    is_patch: bool,
    sink: &mut dyn Sink,
) -> Result<()> {
    let (mut bytes, mut row) = (Vec::new(), Vec::new());
    let mut reader = RowReader { is_patch, shape: None, names: Vec::new() };
    for line in 1.. {
        bytes.clear();
        if input.by_ref().take(LONGEST_ROW_BYTES as u64).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        ensure!(bytes.len() < LONGEST_ROW_BYTES, "line {line}: it is over 100 MiB");
        if line >= columns.options.from_line && !bytes.trim_ascii().is_empty() {
            ensure!(
                reader.shape.is_some() || !bytes.trim_ascii_start().starts_with(b"["),
                "line {line}: it is an array, and not an object on each line; `jq -c '.[]'` makes those"
            );
            match reader.read(&bytes, columns, &mut row) {
                Ok(shape) => sink.row(line, shape, &row)?,
                Err(cause) => sink.bad_row(line, cause)?,
            }
        }
    }
    Ok(())
}

struct RowReader {
    is_patch: bool,
    /// The last row's, which the next most likely shares.
    shape: Option<Shape>,
    names: Vec<(String, Option<usize>)>,
}

impl RowReader {
    fn read(&mut self, line: &[u8], columns: &mut Columns, row: &mut Vec<Value>) -> Result<&Shape> {
        let members = text::json::members(utf8(line)?).context("it is not one JSON object")?;
        let table = columns.table;
        let mut given = vec![None; table.columns.len()];
        for (at, (name, json)) in members.into_iter().enumerate() {
            if self.names.get(at).is_none_or(|(known, _)| *known != name) {
                self.names.truncate(at);
                self.names.push((name.to_string(), columns.target(&name)?));
            }
            if let Some(position) = self.names[at].1 {
                ensure!(given[position].replace(json).is_none(), "column {name} is there twice");
            }
        }
        // A missing member is NULL where that comes to the same, so that the rows share batches.
        let is_written = |&position: &usize| {
            let column = &table.columns[position];
            let is_null = !self.is_patch && !has_default(column) && column.generated.is_none();
            given[position].is_some() || (is_null && table.layout.key_position(position).is_none())
        };
        let positions = (0..given.len()).filter(is_written);
        let shape = match self
            .shape
            .take()
            .filter(|own| positions.clone().eq(own.positions.iter().copied()))
        {
            Some(shape) => shape,
            None => columns.shape(positions)?,
        };
        row.clear();
        for &position in shape.positions.iter() {
            row.push(columns.value(position, |parser, ty| match given[position] {
                Some(json) => parser.parse_json(json, ty),
                None => Ok(Value::Null),
            })?);
        }
        Ok(self.shape.insert(shape))
    }
}

pub fn write_row(out: &mut String, shape: &Shape, row: &[Value]) {
    for (position, (column, value)) in shape.columns().zip(row).enumerate() {
        out.extend([if position == 0 { "{\"" } else { ",\"" }, &column.name, "\":"]);
        text::write_json(out, value);
    }
    out.push_str("}\n");
}
