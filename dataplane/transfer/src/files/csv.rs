//! CSV as people save it. Nothing, unquoted, is NULL, and `""` is the empty string.

use std::io::{BufRead, Cursor, Read};

use anyhow::{Context, Result, ensure};
use toji_schema::{Type, Value};

use super::header::Columns;
use super::records::{Record, Records};
use super::{Format, Sink, utf8};
use crate::shape::Shape;
use crate::text::{self, excerpt};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// The header is looked for in so many bytes and records at the start.
const SEARCHED_BYTES: u64 = 256 << 10;
const SEARCHED_RECORDS: usize = 100;
/// NULL, in a row that would otherwise be blank.
const NULL: &str = "\\N";

/// How a file is laid out.
struct Layout {
    delimiter: u8,
    /// Zero if there is no header.
    header_line: u64,
    names: Vec<String>,
}

/// The header is the first of the records that name most columns, so a title can come before it.
fn find_layout(start: &[u8], columns: &Columns) -> Result<Layout> {
    let (given, mut best) = (&columns.options.columns, None::<(usize, Layout)>);
    for delimiter in columns.options.delimiter.map_or(DELIMITERS.to_vec(), |only| vec![only]) {
        let (mut records, mut record) = (Records::new(start, delimiter), Record::default());
        for _ in 0..SEARCHED_RECORDS {
            if !records.read(&mut record).unwrap_or(false) {
                break;
            }
            let names = record.fields().map(|(name, _)| String::from_utf8_lossy(name).into_owned());
            let (score, layout) = if given.is_empty() {
                let names: Vec<_> = names.collect();
                let mut found: Vec<_> =
                    names.iter().filter_map(|name| columns.find(name)).collect();
                found.sort_unstable();
                found.dedup();
                (found.len(), Layout { delimiter, header_line: record.line, names })
            } else {
                let score = 1 + usize::from(names.len() == given.len());
                (score, Layout { delimiter, header_line: 0, names: given.clone() })
            };
            if score > best.as_ref().map_or(0, |(best, _)| *best) {
                best = Some((score, layout));
            }
        }
    }
    best.map(|(_, layout)| layout).with_context(|| match start.trim_ascii() {
        [] => "it is empty; if it is JSON Lines with no rows, pass --format jsonl".into(),
        _ => format!(
            "it has no header that names any of {}; if it has none, give its columns with --columns",
            columns.all_names()
        ),
    })
}

pub fn read(mut input: impl BufRead, columns: &mut Columns, sink: &mut dyn Sink) -> Result<()> {
    let mut start = Vec::new();
    input.by_ref().take(SEARCHED_BYTES).read_to_end(&mut start)?;
    let Layout { delimiter, header_line, names } = find_layout(&start, columns)?;
    let in_header =
        || if header_line > 0 { format!("line {header_line}") } else { "--columns".into() };
    let target =
        |name: &String| if name.trim().is_empty() { Ok(None) } else { columns.target(name) };
    let targets = names.iter().map(target).collect::<Result<Vec<_>>>().with_context(in_header)?;
    let shape = columns.shape(targets.iter().flatten().copied()).with_context(in_header)?;
    let reader = RowReader {
        least_fields: names
            .iter()
            .rposition(|name| !name.trim().is_empty())
            .map_or(0, |last| last + 1),
        is_padded: names.len() > 1
            && names.iter().skip(1).all(|name| name.trim() != name || name.is_empty()),
        names,
        targets,
    };

    let mut records = Records::new(Cursor::new(start).chain(input), delimiter);
    let (mut record, mut row) = (Record::default(), Vec::new());
    while records.read(&mut record)? {
        if record.line < header_line && !record.is_blank() {
            eprintln!("Line {} is above the header, and is not loaded.", record.line);
        }
        if record.line <= header_line
            || record.line < columns.options.from_line
            || record.is_blank()
        {
            continue;
        }
        match reader.read(&record, columns, &mut row) {
            Ok(()) => sink.row(record.line, &shape, &row)?,
            Err(cause) => sink.bad_row(record.line, cause)?,
        }
    }
    Ok(())
}

struct RowReader {
    names: Vec<String>,
    targets: Vec<Option<usize>>,
    least_fields: usize,
    /// Whether the header has spaces around its delimiters, so that values will too.
    is_padded: bool,
}

impl RowReader {
    fn read(&self, record: &Record, columns: &mut Columns, row: &mut Vec<Value>) -> Result<()> {
        ensure!(
            !record.has_stray_quote,
            "there is text after a closing quote; a quote within quotes is written twice"
        );
        let (count, least, options) = (record.fields().len(), self.least_fields, columns.options);
        ensure!(count >= least, "it has {count} of the header's {least} fields");
        row.clear();
        for (at, (bytes, is_quoted)) in record.fields().enumerate() {
            let Some(&Some(position)) = self.targets.get(at) else {
                let is_named = self.names.get(at).map(|name| !name.trim().is_empty());
                let is_left_out =
                    is_named.is_some_and(|is_named| is_named || options.ignore_unknown_columns);
                ensure!(
                    is_left_out || bytes.trim_ascii().is_empty(),
                    "field {}, {}, has no name in the header; {}",
                    at + 1,
                    excerpt(&String::from_utf8_lossy(bytes)),
                    if is_named.is_some() {
                        "--ignore-unknown-columns leaves it out"
                    } else {
                        "does a value lack its quotes?"
                    }
                );
                continue;
            };
            row.push(columns.value(position, |parser, ty| {
                let text =
                    utf8(if self.is_padded && !is_quoted { bytes.trim_ascii() } else { bytes })?;
                let is_marked = |text: &str| {
                    text.is_empty() || text == NULL || options.null.iter().any(|own| own == text)
                };
                let is_null = match ty {
                    Type::String | Type::Bytes | Type::Proto(_) => !is_quoted && is_marked(text),
                    Type::Json => is_marked(text),
                    _ => {
                        is_marked(text.trim_ascii())
                            || text.trim_ascii().eq_ignore_ascii_case("null")
                    }
                };
                if is_null {
                    return Ok(Value::Null);
                }
                let is_missing =
                    || ["NA", "N/A", "#N/A", "NONE", "NAN", "-"].contains(&&*text.to_uppercase());
                parser.parse(text, ty).map_err(|error| match is_missing() {
                    true => anyhow::anyhow!("{error:#}; if it means NULL, pass --null {text:?}"),
                    false => error,
                })
            })?);
        }
        Ok(())
    }
}

fn delimiter(format: Format) -> &'static str {
    if format == Format::Tsv { "\t" } else { "," }
}

pub fn write_header(out: &mut String, shape: &Shape, format: Format) {
    // Without this mark, Excel does not read UTF-8.
    out.extend((format == Format::Spreadsheet).then_some('\u{feff}'));
    *out += &shape.names().join(delimiter(format));
    out.push('\n');
}

pub fn write_row(out: &mut String, row: &[Value], format: Format) {
    if row.iter().all(Value::is_null) {
        out.push_str(NULL);
    }
    for (position, value) in row.iter().enumerate() {
        out.extend((position > 0).then_some(delimiter(format)));
        if value.is_null() {
            continue;
        }
        let start = out.len();
        text::write(out, value);
        if format == Format::Spreadsheet
            && matches!(value, Value::String(_) | Value::Bytes(_))
            && out[start..].starts_with(['=', '+', '-', '@', '\t', '\r'])
        {
            out.insert(start, '\'');
        }
        let written = &out[start..];
        let is_special = |byte| DELIMITERS.contains(&byte) || matches!(byte, b'"' | b'\r' | b'\n');
        if written.is_empty()
            || written == NULL
            || written.trim() != written
            || written.bytes().any(is_special)
        {
            let written = out.split_off(start);
            out.extend(["\"", &written.replace('"', "\"\""), "\""]);
        }
    }
    out.push('\n');
}
