//! A shard's rows, as those of the tables that they go to.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use toji_schema::{Tag, Type, Value};

use super::Options;
use super::catalog::{Catalog, SourceColumn, SourceTable};
use super::server::{Cells, Server};
use crate::copy::{Source, Visit};
use crate::shape::Shape;
use crate::text::{self, Parser};

/// For each table of the database: the shards' table, and their name for each column of its shape.
pub type Mapping = BTreeMap<Tag, (String, Vec<String>)>;

pub struct Shard<'a> {
    pub server: Box<dyn Server>,
    pub catalog: &'a Catalog,
    pub mapping: &'a Mapping,
    pub options: &'a Options,
}

impl<'a> Shard<'a> {
    fn origin(&self, shape: &Shape) -> (&'a SourceTable, Vec<&'a SourceColumn>) {
        let (table, columns) = &self.mapping[&shape.table.tag()];
        let table = &self.catalog.tables[table];
        (table, columns.iter().filter_map(|name| table.column(name)).collect())
    }
}

impl Source for Shard<'_> {
    fn name(&self) -> String {
        format!("shard {}", self.server.name())
    }

    fn count(&mut self, shape: &Shape) -> Result<u64> {
        let sql = format!("SELECT COUNT(*) FROM {}", self.origin(shape).0.from);
        Ok(self.server.rows(&sql)?.concat().concat().parse()?)
    }

    fn read(&mut self, shape: &Shape, visit: Visit) -> Result<()> {
        let (table, columns) = self.origin(shape);
        let named = |column: &String| format!("t.{}", self.server.quote(column));
        let selected: Vec<_> =
            columns.iter().map(|own| own.mapped.select.replace("{}", &named(&own.name))).collect();
        let order = match &table.primary_key[..] {
            [] => self.server.row_id().map(String::from),
            key => Some(key.iter().map(named).collect::<Vec<_>>().join(", ")),
        };
        let order = order.map(|order| format!(" ORDER BY {order}")).unwrap_or_default();
        let sql = format!("SELECT {} FROM {} t{order}", selected.join(", "), table.from);

        let spelling =
            text::Options { time_zone: self.options.time_zone.clone(), ..text::Options::EXACT };
        let mut converter = Converter {
            parser: Parser::new(&spelling),
            options: self.options,
            sends_bytes: self.server.sends_bytes(),
        };
        let mut row = Vec::new();
        self.server.query(&sql, &mut |cells| {
            row.clear();
            for ((cell, source), column) in cells.iter().zip(&columns).zip(shape.columns()) {
                let value = converter.convert(*cell, &source.mapped.ty, &column.ty);
                let value = value.and_then(|value| {
                    Ok(column.check(&shape.table.name, &value).and(Ok(value))?)
                });
                row.push(value.with_context(|| {
                    format!("key {}, column {}", key(table, &columns, cells), source.name)
                })?);
            }
            visit(&row)
        })
    }
}

/// A row's primary key in its shard, or else its first values.
fn key(table: &SourceTable, columns: &[&SourceColumn], cells: Cells) -> String {
    let is_shown = |(column, _): &(&&SourceColumn, _)| {
        table.primary_key.is_empty() || table.primary_key.contains(&column.name)
    };
    let show = |(column, cell): (&&SourceColumn, &Option<&[u8]>)| {
        let value =
            cell.map_or("NULL".into(), |bytes| text::excerpt(&String::from_utf8_lossy(bytes)));
        let is_number = matches!(column.mapped.ty, Type::Int64 | Type::Numeric);
        format!("{} = {}", column.name, if is_number { value.trim_matches('"') } else { &value })
    };
    format!(
        "({})",
        columns
            .iter()
            .zip(cells)
            .filter(is_shown)
            .take(16)
            .map(show)
            .collect::<Vec<_>>()
            .join(", ")
    )
}

struct Converter<'a> {
    parser: Parser<'a>,
    options: &'a Options,
    sends_bytes: bool,
}

impl Converter<'_> {
    /// `planned` is the type that the plan gave the column, which its reviewer may have changed.
    fn convert(&mut self, cell: Option<&[u8]>, planned: &Type, ty: &Type) -> Result<Value> {
        let Some(bytes) = cell else { return Ok(Value::Null) };
        match (planned, ty) {
            (Type::Bytes, Type::Bytes) if !self.sends_bytes => {}
            (_, Type::Bytes) => return Ok(bytes.into()),
            (Type::Bytes, Type::Uuid) if self.sends_bytes => {
                return Ok(toji_schema::Uuid::from_bytes(
                    bytes.try_into().context("it is not 16 bytes")?,
                )
                .into());
            }
            _ => {}
        }
        let text = str::from_utf8(bytes).context("it is not UTF-8")?;
        if matches!(ty, Type::Date | Type::Timestamp) && text.starts_with("0000-00-00") {
            if self.options.zero_dates_as_null {
                return Ok(Value::Null);
            }
            bail!("it is a zero date; --zero-dates-as-null makes those NULL");
        }
        self.parser.parse(text, ty)
    }
}
