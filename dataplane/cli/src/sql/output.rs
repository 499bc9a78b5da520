//! Rows as a table, as CSV or as JSON. The last two are printed as the rows arrive.

use std::io::{BufWriter, Stdout, Write, stdout};

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};
use prost_types::Value;
use prost_types::value::Kind;
use toji_proto::google::spanner::v1::struct_type::Field;
use toji_proto::google::spanner::v1::{Type, TypeCode};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    /// An array of objects for each statement.
    Json,
}

pub struct Printer {
    columns: Vec<Field>,
    rows: usize,
    sink: Sink,
}

enum Sink {
    Table(Box<Table>),
    Csv(Box<csv::Writer<Stdout>>),
    Json(BufWriter<Stdout>),
}

impl Printer {
    pub fn new(format: Format, columns: Vec<Field>) -> Result<Self> {
        let names = columns.iter().map(|column| &column.name);
        let sink = match format {
            Format::Table => {
                let mut table = Table::new();
                table.load_style(presets::UTF8_FULL_CONDENSED).set_header(names);
                for (column, field) in table.column_iter_mut().zip(&columns) {
                    use TypeCode::*;
                    if matches!(type_of(field).code(), Int64 | Float32 | Float64 | Numeric) {
                        column.set_cell_alignment(CellAlignment::Right);
                    }
                }
                Sink::Table(table.into())
            }
            Format::Csv => {
                let mut writer = csv::Writer::from_writer(stdout());
                writer.write_record(names).map_err(std::io::Error::from)?;
                Sink::Csv(writer.into())
            }
            Format::Json => Sink::Json(BufWriter::new(stdout())),
        };
        Ok(Self { columns, rows: 0, sink })
    }

    pub fn row(&mut self, row: &[Value]) -> Result<()> {
        let cells =
            row.iter().zip(&self.columns).map(|(value, column)| text(value, type_of(column)));
        match &mut self.sink {
            Sink::Table(table) => {
                table.add_row(cells.map(|cell| cell.as_deref().map_or("NULL".into(), printable)));
            }
            Sink::Csv(writer) => writer
                .write_record(cells.map(Option::unwrap_or_default))
                .map_err(|error| match error.into_kind() {
                    csv::ErrorKind::Io(error) => error,
                    other => std::io::Error::other(format!("{other:?}")),
                })?,
            Sink::Json(out) => {
                let before = if self.rows == 0 { "[" } else { ",\n " };
                write!(out, "{before}{}", object(row, &self.columns))?;
            }
        }
        self.rows += 1;
        Ok(())
    }

    /// Gives the number of rows.
    pub fn finish(self) -> Result<usize> {
        match self.sink {
            Sink::Table(table) => writeln!(stdout(), "{}", table.to_string().replace('┆', "│"))?,
            Sink::Csv(mut writer) => writer.flush()?,
            Sink::Json(mut out) => {
                writeln!(out, "{}]", if self.rows == 0 { "[" } else { "" })?;
                out.flush()?;
            }
        }
        Ok(self.rows)
    }
}

fn type_of(field: &Field) -> &Type {
    static UNKNOWN: Type = Type {
        code: 0,
        array_element_type: None,
        struct_type: None,
        type_annotation: 0,
        proto_type_fqn: String::new(),
    };
    field.r#type.as_ref().unwrap_or(&UNKNOWN)
}

/// Stored text must not be able to drive the terminal.
fn printable(text: &str) -> String {
    let show = |c: char| {
        if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.into() }
    };
    text.chars().map(show).collect()
}

/// Nothing for NULL.
pub fn text(value: &Value, ty: &Type) -> Option<String> {
    match value.kind.as_ref()? {
        Kind::NullValue(_) => None,
        Kind::StringValue(text) => Some(text.clone()),
        _ => Some(json(value, ty)),
    }
}

fn json(value: &Value, ty: &Type) -> String {
    match (&value.kind, &ty.array_element_type, &ty.struct_type) {
        (Some(Kind::BoolValue(value)), ..) => value.to_string(),
        (Some(Kind::NumberValue(value)), ..) if ty.code() == TypeCode::Float32 => {
            format!("{:?}", *value as f32)
        }
        (Some(Kind::NumberValue(value)), ..) => format!("{value:?}"),
        (Some(Kind::StringValue(text)), ..) => match ty.code() {
            TypeCode::Int64 | TypeCode::Enum | TypeCode::Json => text.clone(),
            _ => serde_json::Value::from(text.as_str()).to_string(),
        },
        (Some(Kind::ListValue(list)), Some(element), _) => {
            format!(
                "[{}]",
                list.values.iter().map(|value| json(value, element)).collect::<Vec<_>>().join(", ")
            )
        }
        (Some(Kind::ListValue(list)), _, Some(row)) => object(&list.values, &row.fields),
        _ => "null".into(),
    }
}

/// A field whose name is empty or taken is named after its position.
fn object(values: &[Value], fields: &[Field]) -> String {
    let member = |(at, (value, field)): (usize, (&Value, &Field))| {
        let is_usable =
            !field.name.is_empty() && fields[..at].iter().all(|other| other.name != field.name);
        let name =
            if is_usable { field.name.clone() } else { format!("{}_{}", field.name, at + 1) };
        format!("{}: {}", serde_json::Value::from(name), json(value, type_of(field)))
    };
    format!(
        "{{{}}}",
        values.iter().zip(fields).enumerate().map(member).collect::<Vec<_>>().join(", ")
    )
}
