//! Values on the wire: the requests that carry them, and the rows that come back.

use anyhow::{Result, bail};
use prost_types::{ListValue, Struct, Value, value::Kind};
use toji_proto::google::spanner::v1::{
    ExecuteSqlRequest, KeyRange, KeySet, Mutation, PartialResultSet, ReadRequest, Type, TypeCode,
    key_range::{EndKeyType, StartKeyType},
    mutation::{Delete, Operation, Write},
};
use tonic::{Response, Status, Streaming};

/// A parameter, key part or cell.
pub struct Typed(TypeCode, String);

pub fn int(value: i64) -> Typed {
    Typed(TypeCode::Int64, value.to_string())
}

pub fn text(value: impl Into<String>) -> Typed {
    Typed(TypeCode::String, value.into())
}

fn list(values: impl IntoIterator<Item = Typed>) -> ListValue {
    ListValue { values: values.into_iter().map(|Typed(_, value)| value.into()).collect() }
}

fn names(columns: &[&str]) -> Vec<String> {
    columns.iter().map(|&column| column.to_owned()).collect()
}

pub fn query<const N: usize>(sql: &str, parameters: [(&str, Typed); N]) -> ExecuteSqlRequest {
    with_parameters(sql, parameters.map(|(name, value)| (name.to_owned(), value)))
}

pub fn with_parameters(
    sql: &str,
    parameters: impl IntoIterator<Item = (String, Typed)>,
) -> ExecuteSqlRequest {
    let mut request = ExecuteSqlRequest { sql: sql.to_owned(), ..Default::default() };
    for (name, Typed(code, value)) in parameters {
        let params = request.params.get_or_insert_with(Struct::default);
        params.fields.insert(name.clone(), value.into());
        let declared = Type { code: code.into(), ..Default::default() };
        request.param_types.insert(name, declared);
    }
    request
}

pub fn read(table: &str, columns: &[&str], keys: KeySet) -> ReadRequest {
    let (table, columns) = (table.to_owned(), names(columns));
    ReadRequest { table, columns, key_set: Some(keys), ..Default::default() }
}

/// The one row with this key.
pub fn key(key: impl IntoIterator<Item = Typed>) -> KeySet {
    KeySet { keys: vec![list(key)], ..Default::default() }
}

/// Every row whose key begins so.
pub fn prefix(parts: impl IntoIterator<Item = Typed>) -> KeySet {
    let parts = list(parts);
    let range = KeyRange {
        start_key_type: Some(StartKeyType::StartClosed(parts.clone())),
        end_key_type: Some(EndKeyType::EndClosed(parts)),
    };
    KeySet { ranges: vec![range], ..Default::default() }
}

fn write<const N: usize>(table: &str, columns: [&str; N], row: [Typed; N]) -> Write {
    Write { table: table.to_owned(), columns: names(&columns), values: vec![list(row)] }
}

pub fn insert<const N: usize>(table: &str, columns: [&str; N], row: [Typed; N]) -> Mutation {
    Mutation { operation: Some(Operation::Insert(write(table, columns, row))) }
}

pub fn upsert<const N: usize>(table: &str, columns: [&str; N], row: [Typed; N]) -> Mutation {
    Mutation { operation: Some(Operation::InsertOrUpdate(write(table, columns, row))) }
}

pub fn delete(table: &str, keys: KeySet) -> Mutation {
    let delete = Delete { table: table.to_owned(), key_set: Some(keys) };
    Mutation { operation: Some(Operation::Delete(delete)) }
}

/// A whole result.
#[derive(Default)]
pub struct Rows {
    /// Set if the request began a transaction.
    pub(super) transaction_id: Vec<u8>,
    width: usize,
    values: Vec<Value>,
    chunks: super::Chunks,
}

impl Rows {
    pub(super) async fn collect(
        response: Response<Streaming<PartialResultSet>>,
    ) -> Result<Self, Status> {
        let mut stream = response.into_inner();
        let mut rows = Self::default();
        while let Some(part) = stream.message().await? {
            rows.append(part)?;
        }
        Ok(rows)
    }

    fn append(&mut self, part: PartialResultSet) -> Result<(), Status> {
        if let Some(metadata) = part.metadata {
            self.width = metadata.row_type.map_or(0, |row| row.fields.len());
            self.transaction_id = metadata.transaction.unwrap_or_default().id;
        }
        self.chunks.join(part.values, part.chunked_value, &mut self.values)
    }

    /// The values, row after row, which must all be integers and strings.
    pub fn into_strings(self) -> Result<Vec<String>> {
        let string = |value: Value| match value.kind {
            Some(Kind::StringValue(value)) => Ok(value),
            other => bail!("expected an integer or a string, got {other:?}"),
        };
        self.values.into_iter().map(string).collect()
    }

    /// The rows, which must be `N` columns wide and hold only integers and strings.
    pub fn strings<const N: usize>(&self) -> Result<Vec<[&str; N]>> {
        let (rows, rest) = self.values.as_chunks::<N>();
        if self.width != N || !rest.is_empty() {
            bail!("expected {N} columns, got {} with {} values", self.width, self.values.len());
        }
        let mut strings = vec![[""; N]; rows.len()];
        for (string, value) in strings.as_flattened_mut().iter_mut().zip(&self.values) {
            match &value.kind {
                Some(Kind::StringValue(value)) => *string = value,
                other => bail!("expected an integer or a string, got {other:?}"),
            }
        }
        Ok(strings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cut_across_messages_is_joined() {
        let mut rows = Rows { width: 2, ..Default::default() };
        for (values, chunked_value) in [(vec!["1", "Ex"], true), (vec!["cal"], true)]
            .into_iter()
            .chain([(vec!["ibur", "2", "Aegis"], false)])
        {
            let values = values.into_iter().map(Value::from).collect();
            rows.append(PartialResultSet { values, chunked_value, ..Default::default() }).unwrap();
        }
        assert_eq!(rows.strings().unwrap(), [["1", "Excalibur"], ["2", "Aegis"]]);
        assert!(rows.strings::<4>().is_err());
    }
}
