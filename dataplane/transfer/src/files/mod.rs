//! One table, to and from one file.

mod csv;
mod export;
mod header;
mod import;
mod json_lines;
mod parquet;
mod records;

use std::io::{BufReader, Read};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
pub use export::export;
pub(crate) use export::write_table;
pub use import::{ImportOptions, import};
use toji_schema::{Table, Value};

use crate::shape::Shape;
use crate::{Location, text};

const BUFFER_BYTES: usize = 256 << 10;
/// A longer line is refused, so that a stray quote cannot draw a whole file into memory.
const LONGEST_ROW_BYTES: usize = toji_schema::limits::COMMIT_BYTES.most;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Csv,
    Tsv,
    /// JSON Lines: an object on each line.
    #[value(alias = "ndjson", alias = "json")]
    Jsonl,
    Parquet,
    /// For export alone: CSV in which text that looks like a formula gets an apostrophe.
    Spreadsheet,
}

impl Format {
    fn of_name(location: &Location) -> Option<Self> {
        clap::ValueEnum::from_str(location.to_string().rsplit_once('.')?.1, true).ok()
    }

    pub(crate) fn extension(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(clap::Args, Clone, Default)]
#[group(skip)]
pub struct ReadOptions {
    /// [default: by the file's name, or else its first bytes]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// The text's encoding, such as windows-1252 or shift_jis [default: UTF-8, or by its BOM].
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// What is between a CSV file's values [default: whichever of , ; | and tab the header has].
    #[arg(long, value_name = "CHARACTER", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// The columns of a CSV file that has no header.
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    columns: Vec<String>,
    /// Leave out the file's columns that the table does not have.
    #[arg(long)]
    ignore_unknown_columns: bool,
    /// Another way that a CSV file spells NULL, such as NA.
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Vec<String>,
    /// Begin at this line, or at this row of a Parquet file. The header is still read.
    #[arg(long, value_name = "N", default_value_t = 1)]
    from_line: u64,
    #[command(flatten)]
    text: text::Options,
}

fn encoding(name: &str) -> Result<&'static Encoding> {
    Encoding::for_label(name.as_bytes()).context("it is not the name of an encoding")
}

fn delimiter(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => bail!("it must be one ASCII character, or `tab`"),
    }
}

/// Takes what a file holds, in order. An error from it ends the reading.
pub(crate) trait Sink {
    /// `place` is a line, or a row's number.
    fn row(&mut self, place: u64, shape: &Shape, row: &[Value]) -> Result<()>;
    fn bad_row(&mut self, place: u64, cause: anyhow::Error) -> Result<()>;
}

/// A file that is open, and whose format is known.
pub(crate) struct Input<'a> {
    location: &'a Location,
    options: &'a ReadOptions,
    format: Format,
    bytes: Box<dyn Read>,
}

impl<'a> Input<'a> {
    pub fn open(location: &'a Location, options: &'a ReadOptions) -> Result<Self> {
        let (mut bytes, mut start) = (location.open()?, Vec::new());
        bytes
            .by_ref()
            .take(8)
            .read_to_end(&mut start)
            .with_context(|| format!("cannot read {location}"))?;
        let by_content = match start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start) {
            [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => {
                bail!("{location} is compressed; unpack it into a pipe, and give - as the file")
            }
            [b'P', b'K', 3, 4, ..] => {
                bail!("{location} is a workbook or an archive; save it as CSV")
            }
            [b'P', b'A', b'R', b'1', ..] => Format::Parquet,
            [b'{', ..] => Format::Jsonl,
            _ => Format::Csv,
        };
        let format = options.format.or(Format::of_name(location)).unwrap_or(by_content);
        ensure!(format != Format::Spreadsheet, "a spreadsheet's file is read as --format csv");
        let is_for_csv =
            options.delimiter.is_some() || !options.columns.is_empty() || !options.null.is_empty();
        if is_for_csv && matches!(format, Format::Jsonl | Format::Parquet) {
            bail!(
                "--delimiter, --columns and --null are for CSV, and {location} is {}",
                format.extension()
            );
        }
        Ok(Self {
            location,
            options,
            format,
            bytes: Box::new(std::io::Cursor::new(start).chain(bytes)),
        })
    }

    /// What its places are.
    pub fn unit(&self) -> &'static str {
        if self.format == Format::Parquet { "row" } else { "line" }
    }

    /// With `is_patch`, a column that a row does not mention is left out instead of being NULL.
    pub fn read(self, table: &Arc<Table>, is_patch: bool, sink: &mut dyn Sink) -> Result<()> {
        let Self { location, options, format, bytes } = self;
        let mut columns = header::Columns::new(table, options);
        let text = |bytes| {
            let mut decoder = DecodeReaderBytesBuilder::new();
            decoder
                .encoding(options.encoding)
                .utf8_passthru(true)
                .strip_bom(true)
                .bom_override(true);
            BufReader::with_capacity(BUFFER_BYTES, decoder.build(bytes))
        };
        let outcome = match format {
            Format::Jsonl => json_lines::read(text(bytes), &mut columns, is_patch, sink),
            Format::Parquet => parquet::read(location.seekable(bytes)?, &mut columns, sink),
            _ => csv::read(text(bytes), &mut columns, sink),
        };
        columns.tell_of_assumptions();
        outcome
    }
}

fn utf8(bytes: &[u8]) -> Result<&str> {
    let text = str::from_utf8(bytes).ok();
    text.context("it is not UTF-8; name the file's encoding, as in --encoding windows-1252")
}
