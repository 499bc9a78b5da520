use std::fs::File;

use anyhow::{Context, Result, bail, ensure};
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::column::reader::ColumnReader;
use parquet::data_type::AsBytes;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};
use toji_schema::{Date, Moment, Type, Uuid, Value};

use crate::files::Sink;
use crate::files::header::Columns;
use crate::text::{self, Options, Parser};

/// Few, since a row can be large.
const ROWS_AT_A_TIME: usize = 256;
/// INT96 counts its days from long before 1970.
const JULIAN_EPOCH: i128 = 2_440_588;

/// A value as it is stored, before its annotation gives it a meaning.
enum Stored {
    Bool(bool),
    Int32(i32),
    Int64(i64),
    /// Nanoseconds since 1970.
    Int96(i128),
    Float(f32),
    Double(f64),
    Bytes(parquet::data_type::ByteArray),
}

/// Some rows of one column.
struct Chunk {
    reader: ColumnReader,
    about: ColumnDescPtr,
    values: std::vec::IntoIter<Stored>,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    next_level: usize,
}

pub fn read(file: File, columns: &mut Columns, sink: &mut dyn Sink) -> Result<()> {
    let file = SerializedFileReader::new(file).context("it is not a whole Parquet file")?;
    let (schema, mut leaves) = (file.metadata().file_metadata().schema_descr(), Vec::new());
    for (leaf, about) in schema.columns().iter().enumerate() {
        let name = schema.get_column_root(leaf).name();
        if let Some(position) = columns.target(name)? {
            let is_flat = about.path().parts().len() == 1 || about.max_rep_level() == 1;
            let is_alone = (0..schema.num_columns()).all(|other| {
                other == leaf
                    || schema.get_column_root_idx(other) != schema.get_column_root_idx(leaf)
            });
            ensure!(
                is_flat && is_alone,
                "column {name}: structs, maps and lists of lists are not implemented"
            );
            leaves.push((leaf, position));
        }
    }
    let shape = columns.shape(leaves.iter().map(|(_, position)| *position))?;
    let (mut place, mut row) = (0, Vec::new());
    for group in 0..file.num_row_groups() {
        let group = file.get_row_group(group)?;
        let chunk = |&(leaf, _): &(usize, usize)| {
            Ok(Chunk::new(group.get_column_reader(leaf)?, schema.column(leaf)))
        };
        let mut chunks = leaves.iter().map(chunk).collect::<Result<Vec<_>>>()?;
        let mut left = usize::try_from(group.metadata().num_rows())?;
        while left > 0 {
            let count = left.min(ROWS_AT_A_TIME);
            chunks.iter_mut().try_for_each(|chunk| chunk.fill(count)).context("it is damaged")?;
            left -= count;
            for _ in 0..count {
                // Every column must step past the row, even if one of its values is bad.
                let mut cause = None;
                row.clear();
                for (chunk, (_, position)) in chunks.iter_mut().zip(&leaves) {
                    match columns.value(*position, |parser, ty| chunk.next(parser, ty)) {
                        Ok(value) => row.push(value),
                        Err(error) => cause = cause.or(Some(error)),
                    }
                }
                place += 1;
                match cause {
                    _ if place < columns.options.from_line => {}
                    Some(cause) => sink.bad_row(place, cause)?,
                    None => sink.row(place, &shape, &row)?,
                }
            }
        }
    }
    Ok(())
}

impl Chunk {
    fn new(reader: ColumnReader, about: ColumnDescPtr) -> Self {
        let (values, definitions, repetitions) = Default::default();
        Self { reader, about, values, definitions, repetitions, next_level: 0 }
    }

    fn fill(&mut self, rows: usize) -> Result<()> {
        self.definitions.clear();
        self.repetitions.clear();
        macro_rules! read {
            ($reader:ident, $convert:expr) => {{
                let (mut values, levels) =
                    (Vec::new(), (&mut self.definitions, &mut self.repetitions));
                let (found, ..) =
                    $reader.read_records(rows, Some(levels.0), Some(levels.1), &mut values)?;
                ensure!(found == rows, "a column ends early");
                values.into_iter().map($convert).collect::<Vec<_>>().into_iter()
            }};
        }
        self.values = match &mut self.reader {
            ColumnReader::BoolColumnReader(r) => read!(r, Stored::Bool),
            ColumnReader::Int32ColumnReader(r) => read!(r, Stored::Int32),
            ColumnReader::Int64ColumnReader(r) => read!(r, Stored::Int64),
            ColumnReader::Int96ColumnReader(r) => read!(r, |value| {
                let [low, high, day] = [0, 1, 2].map(|at| i128::from(value.data()[at]));
                Stored::Int96((day - JULIAN_EPOCH) * Moment::DAY + (high << 32 | low))
            }),
            ColumnReader::FloatColumnReader(r) => read!(r, Stored::Float),
            ColumnReader::DoubleColumnReader(r) => read!(r, Stored::Double),
            ColumnReader::ByteArrayColumnReader(r) => read!(r, Stored::Bytes),
            ColumnReader::FixedLenByteArrayColumnReader(r) => {
                read!(r, |value| Stored::Bytes(value.into()))
            }
        };
        self.next_level = 0;
        Ok(())
    }

    /// The next row's value.
    fn next(&mut self, parser: &mut Parser, ty: &Type) -> Result<Value> {
        let first = self.next_level;
        let repeats = self.repetitions.get(first + 1..).unwrap_or_default();
        self.next_level += 1 + repeats.iter().take_while(|level| **level > 0).count();
        let (about, values) = (&*self.about, &mut self.values);
        // A column that is required has no levels.
        let levels = self.definitions.get(first..self.next_level).unwrap_or(&[0]);
        let mut take = |level: i16, ty: &Type| match level == about.max_def_level() {
            true => convert(values.next().context("the file is damaged")?, about, parser, ty),
            false => Ok(Value::Null),
        };
        if about.max_rep_level() == 0 {
            return take(levels[0], ty);
        }
        let elements: Vec<_> = match about.repeated_ancestor_def_level() - levels[0] {
            2.. => return Ok(Value::Null),
            1 => Vec::new(),
            _ => levels.iter().map(|&level| take(level, ty.element().unwrap_or(ty))).collect(),
        };
        ensure!(ty.element().is_some(), "cannot read a list as {ty}");
        Ok(Value::Array(elements.into_iter().collect::<Result<_>>()?))
    }
}

/// A value of another type than its column's is read from its text, so nothing is rounded.
fn convert(
    stored: Stored,
    about: &ColumnDescriptor,
    parser: &mut Parser,
    ty: &Type,
) -> Result<Value> {
    use ConvertedType::*;
    let exactly = |text: &str| Parser::new(&Options::EXACT).parse(text, ty);
    let decimal = |digits: i128| exactly(&decimal_text(digits, about.type_scale() as usize));
    let (value, own) = match (stored, about.logical_type_ref(), about.converted_type()) {
        (Stored::Int32(digits), _, DECIMAL) => return decimal(digits.into()),
        (Stored::Int64(digits), _, DECIMAL) => return decimal(digits.into()),
        (Stored::Bytes(bytes), _, DECIMAL) => return decimal(signed(bytes.as_bytes())?),
        (Stored::Int32(days), _, DATE) => (
            Date::checked(days.into()).context("it is not in the years 1 to 9999")?.into(),
            Type::Date,
        ),
        (Stored::Int64(count), Some(LogicalType::Timestamp(kind)), _) => {
            let nanos = match kind.unit {
                TimeUnit::MILLIS => 1_000_000,
                TimeUnit::MICROS => 1000,
                TimeUnit::NANOS => 1,
            };
            let offset = (kind.is_adjusted_to_u_t_c || *ty == Type::Date).then_some(0);
            (parser.moment(i128::from(count) * nanos, offset)?, Type::Timestamp)
        }
        (Stored::Int64(count), _, unit @ (TIMESTAMP_MILLIS | TIMESTAMP_MICROS)) => {
            let nanos = if unit == TIMESTAMP_MILLIS { 1_000_000 } else { 1000 };
            (parser.moment(i128::from(count) * nanos, Some(0))?, Type::Timestamp)
        }
        (Stored::Int96(nanos), ..) => (parser.moment(nanos, Some(0))?, Type::Timestamp),
        (_, Some(LogicalType::Time(_) | LogicalType::Float16), _)
        | (_, _, TIME_MILLIS | TIME_MICROS | INTERVAL) => {
            bail!("Parquet's TIME, INTERVAL and FLOAT16 are not implemented")
        }
        (Stored::Int32(number), _, UINT_32) => (i64::from(number as u32).into(), Type::Int64),
        (Stored::Int64(number @ ..0), _, UINT_64) => return exactly(&(number as u64).to_string()),
        (Stored::Int32(number), ..) => (i64::from(number).into(), Type::Int64),
        (Stored::Int64(number), ..) => (number.into(), Type::Int64),
        (Stored::Bool(truth), ..) => (truth.into(), Type::Bool),
        (Stored::Float(number), ..) if *ty == Type::Float64 => return Ok(f64::from(number).into()),
        (Stored::Float(number), ..) => (number.into(), Type::Float32),
        (Stored::Double(number), ..) => (number.into(), Type::Float64),
        (Stored::Bytes(bytes), Some(LogicalType::Uuid), _) => {
            (Uuid::from_slice(bytes.as_bytes()).ok().context("it is no UUID")?.into(), Type::Uuid)
        }
        (Stored::Bytes(bytes), ..) if matches!(ty, Type::Bytes | Type::Proto(_)) => {
            return Ok(bytes.as_bytes().into());
        }
        (Stored::Bytes(bytes), ..) => {
            return parser
                .parse(str::from_utf8(bytes.as_bytes()).ok().context("it is not UTF-8")?, ty);
        }
    };
    if own == *ty {
        return Ok(value);
    }
    ensure!(!matches!(ty, Type::Bytes | Type::Proto(_)), "cannot read {own} as {ty}");
    let mut text = String::new();
    text::write(&mut text, &value);
    exactly(&text)
}

fn decimal_text(digits: i128, scale: usize) -> String {
    let mut text = format!("{:01$}", digits.unsigned_abs(), scale.min(1000) + 1);
    if scale > 0 {
        text.insert(text.len().saturating_sub(scale), '.');
    }
    format!("{}{text}", if digits < 0 { "-" } else { "" })
}

/// Reads two's complement, with the most significant byte first.
fn signed(bytes: &[u8]) -> Result<i128> {
    let sign = if bytes.first().is_some_and(|byte| *byte >= 0x80) { -1 } else { 0 };
    let number = bytes
        .iter()
        .try_fold(sign, |number: i128, &byte| Some(number.checked_mul(256)? | i128::from(byte)));
    number.context("the decimal has over 38 digits")
}
