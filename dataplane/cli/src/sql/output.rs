//! Rows as a table, as CSV or as JSON. The last two are printed as the rows arrive.

use std::io::{self, BufWriter, Stdout, Write, stdout};
use std::process::{Command, Stdio};

use anyhow::Result;
use comfy_table::{CellAlignment, ContentArrangement, ContentLineStyle, Table, presets};
use prost_types::Value;
use prost_types::value::Kind;
use toji_proto::google::spanner::v1::struct_type::Field;
use toji_proto::google::spanner::v1::{Type, TypeCode};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// Aligned columns, for people.
    #[default]
    Table,
    /// Every value exactly as it is, and nothing for NULL.
    Csv,
    /// CSV that is safe to open in a spreadsheet: text that looks like a formula gets an apostrophe.
    Spreadsheet,
    /// An array of objects for each statement.
    Json,
}

#[derive(Clone, Copy, Default)]
pub struct Style {
    pub format: Format,
    /// Whether a table has a line for each value, and not for each row.
    pub is_expanded: bool,
    /// The columns and rows of the terminal, if someone is at one.
    pub screen: Option<(u16, u16)>,
}

impl Style {
    /// Prints text, through a pager if it is longer than the screen.
    pub fn show(&self, text: &str) -> io::Result<()> {
        let is_long = self.screen.is_some_and(|(_, rows)| text.lines().count() >= rows.into());
        if is_long && page(text).unwrap_or(false) { Ok(()) } else { write!(stdout(), "{text}") }
    }
}

/// Tells whether there is a pager.
fn page(text: &str) -> io::Result<bool> {
    let pager = std::env::var("PAGER").unwrap_or_else(|_| "less -FX".into());
    let mut words = pager.split_whitespace();
    let Some(program) = words.next() else { return Ok(false) };
    let mut pager = Command::new(program).args(words).stdin(Stdio::piped()).spawn()?;
    // The reader may leave before the end.
    pager.stdin.take().map(|mut pipe| pipe.write_all(text.as_bytes()));
    pager.wait().map(|_| true)
}

pub struct Printer {
    style: Style,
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
    pub fn new(style: Style, columns: Vec<Field>) -> Result<Self> {
        let sink = match style.format {
            Format::Table => Sink::Table(empty_table(style, &columns).into()),
            Format::Csv | Format::Spreadsheet => {
                if style.format == Format::Spreadsheet {
                    // Without this mark, Excel does not read UTF-8.
                    write!(stdout(), "\u{feff}")?;
                }
                let mut writer = csv::Writer::from_writer(stdout());
                let names = columns.iter().map(|column| csv_text(style, column.name.clone()));
                writer.write_record(names).map_err(io_error)?;
                Sink::Csv(writer.into())
            }
            Format::Json => Sink::Json(BufWriter::new(stdout())),
        };
        Ok(Self { style, columns, rows: 0, sink })
    }

    pub fn row(&mut self, row: &[Value]) -> Result<()> {
        let cells = row.iter().zip(&self.columns);
        let cells = cells.map(|(value, column)| (text(value, type_of(column)), column));
        let shown = |cell: Option<String>| cell.as_deref().map_or("NULL".into(), printable);
        match &mut self.sink {
            Sink::Table(table) if self.style.is_expanded => {
                let mut number = Some((self.rows + 1).to_string());
                table.add_rows(cells.map(|(cell, column)| {
                    [number.take().unwrap_or_default(), printable(&column.name), shown(cell)]
                }));
            }
            Sink::Table(table) => drop(table.add_row(cells.map(|(cell, _)| shown(cell)))),
            Sink::Csv(writer) => {
                let field = |(cell, column): (Option<String>, &Field)| match is_number(column) {
                    true => cell.unwrap_or_default(),
                    false => csv_text(self.style, cell.unwrap_or_default()),
                };
                writer.write_record(cells.map(field)).map_err(io_error)?
            }
            Sink::Json(out) => {
                let before = if self.rows == 0 { "[" } else { ",\n " };
                write!(out, "{before}{}", object(row, &self.columns))?;
            }
        }
        self.rows += 1;
        Ok(())
    }

    /// Gives what is left to print, and the number of rows.
    pub fn finish(self) -> Result<(String, usize)> {
        let rest = match self.sink {
            Sink::Table(table) => format!("{table}\n"),
            Sink::Csv(mut writer) => writer.flush().map(|()| String::new())?,
            Sink::Json(mut out) => {
                out.flush()?;
                if self.rows == 0 { "[]\n" } else { "]\n" }.into()
            }
        };
        Ok((rest, self.rows))
    }
}

fn empty_table(style: Style, columns: &[Field]) -> Table {
    let mut table = Table::new();
    let solid = ContentLineStyle::new('│', '│', '│');
    table.load_style(presets::UTF8_FULL_CONDENSED.header_lines(solid).content_lines(solid));
    if style.is_expanded {
        table.set_header(["Row", "Column", "Value"]);
    } else {
        table.set_header(columns.iter().map(|column| printable(&column.name)));
        let numbers = table.column_iter_mut().zip(columns).filter(|(_, field)| is_number(field));
        numbers.for_each(|(column, _)| column.set_cell_alignment(CellAlignment::Right));
    }
    if let Some((width, _)) = style.screen {
        table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width);
    }
    table
}

fn csv_text(style: Style, text: String) -> String {
    let is_formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']);
    if is_formula && style.format == Format::Spreadsheet { format!("'{text}") } else { text }
}

/// Keeps the kind of error, so that a closed pipe can be told.
fn io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

fn is_number(field: &Field) -> bool {
    use TypeCode::*;
    matches!(type_of(field).code(), Int64 | Float32 | Float64 | Numeric)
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
pub fn printable(text: &str) -> String {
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
