use prost_types::value::Kind;
use serde::{Deserialize, Serialize};
use toji_proto::google::spanner::v1::{
    self as api,
    mutation::{Operation, Write},
};

use crate::{Error, KeySet, Result, Schema, Tag, Type, Value, wire};

/// A change to one table, from a client or from DML.
///
/// Values are of their columns' types, and the columns are distinct. All else is for the write
/// path to check: constraints, lengths, missing key columns and the like.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Mutation {
    Write { kind: WriteKind, table: Tag, columns: Vec<usize>, rows: Vec<Vec<Value>> },
    Delete { table: Tag, keys: KeySet },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum WriteKind {
    Insert,
    Update,
    InsertOrUpdate,
    Replace,
}

impl Mutation {
    pub fn table(&self) -> Tag {
        let (Self::Write { table, .. } | Self::Delete { table, .. }) = self;
        *table
    }

    pub fn from_wire(wire: &api::Mutation, schema: &Schema) -> Result<Self> {
        let write = |kind, write| Self::write_from_wire(kind, write, schema);
        match &wire.operation {
            Some(Operation::Insert(rows)) => write(WriteKind::Insert, rows),
            Some(Operation::Update(rows)) => write(WriteKind::Update, rows),
            Some(Operation::InsertOrUpdate(rows)) => write(WriteKind::InsertOrUpdate, rows),
            Some(Operation::Replace(rows)) => write(WriteKind::Replace, rows),
            Some(Operation::Delete(delete)) => {
                let table = schema.require_table(&delete.table)?;
                let keys = delete.key_set.as_ref();
                let keys = keys.ok_or_else(|| Error::invalid("A delete needs a key_set"))?;
                let keys = KeySet::from_wire(keys, table, &table.layout.key)?;
                Ok(Self::Delete { table: table.tag(), keys })
            }
            Some(_) => Err(Error::unimplemented("queues")),
            None => Err(Error::invalid("A mutation needs an operation")),
        }
    }

    fn write_from_wire(kind: WriteKind, write: &Write, schema: &Schema) -> Result<Self> {
        let table = schema.require_table(&write.table)?;
        let mut columns = Vec::with_capacity(write.columns.len());
        for name in &write.columns {
            let column = table.require_column(name)?;
            if columns.contains(&column) {
                return Err(Error::invalid(format!("Multiple values for column {name}")));
            }
            columns.push(column);
        }
        let value = |(&column, value): (&usize, &prost_types::Value)| match &value.kind {
            Some(Kind::StringValue(text))
                if table.columns[column].ty == Type::Timestamp
                    && text == wire::COMMIT_TIMESTAMP =>
            {
                Ok(Value::CommitTimestamp)
            }
            _ => table.value_from_wire(column, value),
        };
        let rows = write.values.iter().map(|row| {
            if row.values.len() != columns.len() {
                return Err(Error::invalid(format!(
                    "A mutation of {} has {} columns but a row of {} values",
                    table.name,
                    columns.len(),
                    row.values.len()
                )));
            }
            columns.iter().zip(&row.values).map(value).collect()
        });
        let rows = rows.collect::<Result<_>>()?;
        Ok(Self::Write { kind, table: table.tag(), columns, rows })
    }
}
