use std::sync::Arc;

use anyhow::Result;
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical, ZstdLevel};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type as Field;
use toji_schema::{Column, Type, Value};

use crate::definition::quoted;
use crate::location::Output;
use crate::shape::Shape;
use crate::snapshot::Snapshot;
use crate::text;

/// Of values in memory.
const ROW_GROUP_BYTES: usize = 32 << 20;

pub struct Writer {
    file: SerializedFileWriter<Output>,
    columns: Vec<Pending>,
    bytes: usize,
}

/// A column's part of the next row group.
#[derive(Default)]
struct Pending {
    is_list: bool,
    values: Vec<Value>,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
}

/// Parquet has microseconds for the years 1 to 9999, and nanoseconds only for some centuries.
/// So a column that uses its nanoseconds is written as text.
fn uses_nanoseconds(snapshot: &Snapshot, table: &str, column: &Column) -> Result<bool> {
    let (table, name) = (quoted(table), format!("t.{}", quoted(&column.name)));
    let (from, time) = match &column.ty {
        Type::Timestamp => (format!("{table} t"), &*name),
        ty if ty.element() == Some(&Type::Timestamp) => {
            (format!("{table} t, UNNEST({name}) element_"), "element_")
        }
        _ => return Ok(false),
    };
    let sql = format!(
        "SELECT 1 FROM {from} WHERE {time} != TIMESTAMP_MICROS(UNIX_MICROS({time})) LIMIT 1"
    );
    Ok(snapshot.number(&sql)?.is_some())
}

fn leaf(name: &str, ty: &Type) -> Result<Field> {
    let of = |physical, logical| {
        Field::primitive_type_builder(name, physical).with_logical_type(logical)
    };
    let sixteen_bytes = |logical| of(Physical::FIXED_LEN_BYTE_ARRAY, Some(logical)).with_length(16);
    let field = match ty {
        Type::Bool => of(Physical::BOOLEAN, None),
        Type::Int64 | Type::Enum(_) => of(Physical::INT64, None),
        Type::Float32 => of(Physical::FLOAT, None),
        Type::Float64 => of(Physical::DOUBLE, None),
        Type::Numeric => {
            sixteen_bytes(LogicalType::decimal(9, 38)).with_precision(38).with_scale(9)
        }
        Type::Uuid => sixteen_bytes(LogicalType::Uuid),
        Type::Date => of(Physical::INT32, Some(LogicalType::Date)),
        Type::Timestamp => {
            of(Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS)))
        }
        Type::Bytes | Type::Proto(_) => of(Physical::BYTE_ARRAY, None),
        Type::Json => of(Physical::BYTE_ARRAY, Some(LogicalType::Json)),
        _ => of(Physical::BYTE_ARRAY, Some(LogicalType::String)),
    };
    Ok(field.with_repetition(Repetition::OPTIONAL).build()?)
}

fn list(name: &str, element: &Type) -> Result<Field> {
    let group = |name, repetition, inner: Field| {
        Field::group_type_builder(name).with_repetition(repetition).with_fields(vec![inner.into()])
    };
    let elements = group("list", Repetition::REPEATED, leaf("element", element)?).build()?;
    Ok(group(name, Repetition::OPTIONAL, elements)
        .with_logical_type(Some(LogicalType::List))
        .build()?)
}

impl Writer {
    pub fn new(snapshot: &Snapshot, shape: &Shape, output: Output) -> Result<Self> {
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for column in shape.columns() {
            let is_list = column.ty.element().is_some();
            let ty = match uses_nanoseconds(snapshot, &shape.table.name, column)? {
                true => &Type::String,
                false => column.ty.element().unwrap_or(&column.ty),
            };
            fields.push(Arc::new(if is_list {
                list(&column.name, ty)
            } else {
                leaf(&column.name, ty)
            }?));
            columns.push(Pending { is_list, ..Pending::default() });
        }
        let schema = Field::group_type_builder("schema").with_fields(fields).build()?;
        let properties =
            WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
        let file = SerializedFileWriter::new(output, schema.into(), properties.build().into())?;
        Ok(Self { file, columns, bytes: 0 })
    }

    /// Takes the values of whole rows.
    pub fn write(&mut self, values: &[Value]) -> Result<()> {
        for row in values.chunks(self.columns.len()) {
            self.columns.iter_mut().zip(row).for_each(|(column, value)| column.add(value));
        }
        self.bytes += values.iter().map(Value::size).sum::<usize>();
        if self.bytes >= ROW_GROUP_BYTES { self.write_group() } else { Ok(()) }
    }

    fn write_group(&mut self) -> Result<()> {
        if std::mem::take(&mut self.bytes) > 0 {
            let mut group = self.file.next_row_group()?;
            for pending in &mut self.columns {
                let mut column = group.next_column()?.expect("the schema has each");
                pending.write(column.untyped())?;
                *pending = Pending { is_list: pending.is_list, ..Pending::default() };
                column.close()?;
            }
            group.close()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Output> {
        self.write_group()?;
        Ok(self.file.into_inner()?)
    }
}

impl Pending {
    fn add(&mut self, value: &Value) {
        let mut level = |definition, repetition, value: &Value| {
            self.definitions.push(definition + i16::from(!value.is_null()));
            self.repetitions.push(repetition);
            self.values.extend((!value.is_null()).then(|| value.clone()));
        };
        match value {
            Value::Array(elements) if elements.is_empty() => level(1, 0, &Value::Null),
            Value::Array(elements) => elements
                .iter()
                .enumerate()
                .for_each(|(at, element)| level(2, i16::from(at > 0), element)),
            _ => level(0, 0, value),
        }
    }

    fn write(&self, writer: &mut ColumnWriter<'_>) -> Result<()> {
        macro_rules! write_as {
            ($writer:ident, $($pattern:pat => $value:expr),+) => {{
                let convert = |value: &Value| match value {
                    $($pattern => $value,)+
                    _ => unreachable!("the field was made for the column's type"),
                };
                let values: Vec<_> = self.values.iter().map(convert).collect();
                let repetitions = self.is_list.then_some(&*self.repetitions);
                $writer.write_batch(&values, Some(&self.definitions), repetitions)?
            }};
        }
        let as_text = |value| {
            let mut out = String::new();
            text::write(&mut out, &value);
            ByteArray::from(out.into_bytes())
        };
        match writer {
            ColumnWriter::BoolColumnWriter(w) => write_as!(w, Value::Bool(value) => *value),
            ColumnWriter::Int32ColumnWriter(w) => write_as!(w, Value::Date(date) => date.0),
            ColumnWriter::Int64ColumnWriter(w) => {
                write_as!(w, Value::Int64(value) => *value, Value::Timestamp(time) => time.split_micros().0)
            }
            ColumnWriter::FloatColumnWriter(w) => write_as!(w, Value::Float32(value) => *value),
            ColumnWriter::DoubleColumnWriter(w) => write_as!(w, Value::Float64(value) => *value),
            ColumnWriter::ByteArrayColumnWriter(w) => write_as!(w,
                Value::Bytes(bytes) => bytes.to_vec().into(),
                Value::String(text) | Value::Json(text) => text.as_bytes().to_vec().into(),
                Value::Timestamp(time) => as_text(Value::Timestamp(*time))
            ),
            ColumnWriter::FixedLenByteArrayColumnWriter(w) => write_as!(w,
                Value::Numeric(number) => number.scaled().to_be_bytes().to_vec().into(),
                Value::Uuid(uuid) => uuid.as_bytes().to_vec().into()
            ),
            ColumnWriter::Int96ColumnWriter(_) => unreachable!("no field has that type"),
        };
        Ok(())
    }
}
