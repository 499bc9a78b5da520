use std::sync::Arc;

use toji_proto::google::spanner::v1::{self as api, struct_type};
use toji_schema::{Error, KeyColumn, KeySet, Layout, Result, State, Table, Tag, Value};
use toji_sql::{Host, Read};

use crate::write::layout_of;
use crate::{Database, Statement};

/// A read of some columns by key, from a table or from an index.
pub struct TableRead {
    table: Arc<Table>,
    /// The table or index that is read.
    source: Tag,
    columns: Vec<usize>,
    /// Whether some of the columns must be computed, from the whole row.
    computes: bool,
    read: Read,
}

impl TableRead {
    pub fn new(database: &Database, request: &api::ReadRequest) -> Result<Self> {
        let table = database.schema.require_table(&request.table)?;
        let (layout, key) = source_of(table, &request.index)?;
        let column = |name: &String| match table.require_column(name)? {
            column if request.index.is_empty() || layout.holds(column) => Ok(column),
            _ => Err(Error::not_found(format!(
                "Column not found in index {}: {name}",
                request.index
            ))),
        };
        let columns = request.columns.iter().map(column).collect::<Result<Vec<_>>>()?;
        let computes = columns.iter().any(|&column| !layout.holds(column));
        let keys =
            request.key_set.as_ref().ok_or_else(|| Error::invalid("A read needs a key_set"))?;
        let read = Read {
            spans: KeySet::from_wire(keys, table, key)?.spans(database.id, layout).into(),
            tags: vec![layout.tag()],
            cells: match computes {
                true => layout.cell_set(table, 0..table.columns.len()),
                false => layout.cell_set(table, columns.iter().copied()),
            },
            reverse: false,
            exclusive: request.lock_hint() == api::read_request::LockHint::Exclusive,
            max_rows: match usize::try_from(request.limit) {
                Ok(0) => usize::MAX,
                Ok(limit) => limit,
                Err(_) => return Err(Error::invalid("The limit of a read cannot be negative")),
            },
        };
        Ok(Self { table: table.clone(), source: layout.tag(), columns, computes, read })
    }

    pub fn table(&self) -> Tag {
        self.table.tag()
    }

    /// The table or index that is read.
    pub fn layout(&self) -> &Layout {
        layout_of(&self.table, self.source)
    }

    pub fn row_type(&self) -> api::StructType {
        let field = |&column: &usize| {
            let column = &self.table.columns[column];
            struct_type::Field { name: column.name.clone(), r#type: Some(column.ty.to_wire()) }
        };
        api::StructType { fields: self.columns.iter().map(field).collect() }
    }

    pub fn is_done(&self) -> bool {
        self.read.spans.is_empty() || self.read.max_rows == 0
    }

    /// The values of the next rows, one row after another. There may be none before the end.
    pub async fn next(&mut self, statement: &Statement<'_>) -> Result<Vec<Value>> {
        let mut page = statement.read(&mut self.read).await?;
        page.truncate(self.read.max_rows);
        self.read.max_rows -= page.len();
        let mut values = Vec::with_capacity(page.len() * self.columns.len());
        let mut row = vec![Value::Null; self.table.columns.len()];
        for (key, cells) in &page {
            let wanted = |column| self.computes || self.columns.contains(&column);
            self.layout().decode_into(&self.table, key, cells, &mut row, wanted)?;
            if self.computes {
                let rules = statement.database.rules(self.table.tag())?;
                Box::pin(rules.compute_virtual(statement, &mut row, &self.columns)).await?;
            }
            values.extend(self.columns.iter().map(|&column| row[column].clone()));
        }
        if values.iter().any(|value| matches!(value, Value::CommitTimestamp)) {
            return Err(Error::precondition(format!(
                "Table {} holds a pending commit timestamp, which cannot be read before the commit",
                self.table.name
            )));
        }
        Ok(values)
    }
}

/// The layout of a table, or of its index with this name, and the key that a client knows it by.
pub(crate) fn source_of<'t>(
    table: &'t Table,
    index: &str,
) -> Result<(&'t Layout, &'t [KeyColumn])> {
    if index.is_empty() {
        return Ok((&table.layout, &table.layout.key));
    }
    match table.index_named(index).filter(|index| index.state == State::Public) {
        Some(index) => Ok((&index.layout, index.declared_key())),
        None => Err(Error::not_found(format!("Index not found on table {}: {index}", table.name))),
    }
}
