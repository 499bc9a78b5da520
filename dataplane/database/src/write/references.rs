//! Foreign keys.

use std::collections::BTreeMap;

use bytes::Bytes;
use toji_encoding::{KeyRange, Span};
use toji_schema::{
    Error, ForeignKey, Layout, OnDelete, Result, Table, Tag, Value, list, sort_spans,
};
use toji_txn::{Lock, Read};

use super::expectation::layout_of;
use super::{Key, Rule, Rules, Writer};

/// For each foreign key, by its referenced table and its place among that table's references:
/// the spans where rows that refer to certain values would be.
type Searches<'a> = BTreeMap<(Tag, usize), (&'a Rules, Vec<Span>)>;

fn values_of<'r>(row: &'r Option<Vec<Value>>, columns: &[usize]) -> Option<Vec<&'r Value>> {
    values_in(row.as_ref()?, columns)
}

/// The values of these columns, unless one is NULL and so refers to nothing.
pub(super) fn values_in<'r>(row: &'r [Value], columns: &[usize]) -> Option<Vec<&'r Value>> {
    columns.iter().map(|&column| Some(&row[column]).filter(|value| !value.is_null())).collect()
}

/// The values of `columns` in the order of a key that begins with those columns.
pub(super) fn in_key_order<'v>(
    layout: &Layout,
    columns: &[usize],
    values: &[&'v Value],
) -> Vec<&'v Value> {
    let value_of = |column| columns.iter().position(|&c| c == column).map(|at| values[at]);
    layout.key.iter().map_while(|part| value_of(part.column)).collect()
}

/// Where the rows that refer through this key are found by its values.
fn referring_layout<'t>(table: &'t Table, key: &ForeignKey) -> &'t Layout {
    layout_of(table, key.index.unwrap_or(table.tag()))
}

impl<'a> Writer<'a> {
    /// The key that exists if these values are there to be referred to.
    fn referenced_key(&self, key: &ForeignKey, values: &[&Value]) -> Key {
        let table = self.database.table(key.referenced_table);
        let layout = layout_of(table, key.referenced_index.unwrap_or(table.tag()));
        self.key(layout, in_key_order(layout, &key.referenced_columns, values))
    }

    fn search_for(
        &self,
        searches: &mut Searches<'a>,
        rules: &'a Rules,
        at: usize,
        values: &[&Value],
    ) {
        let (from, key) = &rules.references[at];
        let layout = referring_layout(from, key);
        let prefix = self.key(layout, in_key_order(layout, &key.columns, values)).bytes;
        let search = searches.entry((rules.table.tag(), at)).or_insert((rules, Vec::new()));
        search.1.push(Span::Range(KeyRange::prefix(&prefix)));
    }

    /// Up to about `most` of the rows that a search is for, with their primary keys at least.
    async fn referring_rows(
        &mut self,
        (from, key): (&Table, &ForeignKey),
        mut spans: Vec<Span>,
        most: usize,
    ) -> Result<Vec<Vec<Value>>> {
        self.tables.insert(from.tag());
        sort_spans(&mut spans);
        let layout = referring_layout(from, key);
        let mut read = Read { tags: vec![layout.tag()], max_rows: most, ..Read::new(spans) };
        let lock = Lock {
            cells: layout.cell_set(from, from.layout.key.iter().map(|part| part.column)),
            exclusive: false,
        };
        let mut rows = Vec::new();
        while !read.is_done() && rows.len() < most {
            for (stored, cells) in self.scan(&mut read, lock).await? {
                rows.push(layout.decode(from, &stored, &cells)?);
            }
            // The transaction may have deleted many of the rows that are there.
            read.max_rows = read.max_rows.saturating_mul(4);
        }
        Ok(rows)
    }

    /// Deletes the rows that referred, with ON DELETE CASCADE, to those of `keys` that were deleted.
    /// A row that this same statement made refer to them stays, for the final check to judge.
    pub(super) async fn cascade_references(&mut self, keys: &[Bytes]) -> Result<()> {
        let mut searches = Searches::new();
        for change in keys.iter().map(|key| &self.changes[key]).filter(|change| change.was_deleted)
        {
            for (at, (_, key)) in change.rules.references.iter().enumerate() {
                if key.on_delete == OnDelete::Cascade
                    && let Some(values) = values_of(&change.before, &key.referenced_columns)
                {
                    self.search_for(&mut searches, change.rules, at, &values);
                }
            }
        }
        for ((_, at), (rules, spans)) in searches {
            let (from, key) = &rules.references[at];
            let most = crate::limits::MUTATIONS.most + 1;
            let rows = self.referring_rows((from, key), spans, most).await?;
            let is_old = |key: &Bytes| {
                self.changes
                    .get(key)
                    .is_none_or(|change| change.before.is_some() && !change.was_deleted)
            };
            let keys = rows.iter().map(|row| self.key(&from.layout, from.layout.key_of(row)).bytes);
            let mut spans: Vec<_> = keys.filter(is_old).map(Span::Key).collect();
            sort_spans(&mut spans);
            self.count(spans.len())?;
            let from = self.rules(from.tag())?;
            self.delete(from, spans).await?;
        }
        Ok(())
    }

    pub(super) fn require_referenced(
        &mut self,
        table: &Table,
        at: usize,
        row: &Option<Vec<Value>>,
    ) -> Result<()> {
        let key = &table.foreign_keys[at];
        let Some(values) = values_of(row, &key.columns) else { return Ok(()) };
        let rule = Rule::ReferencedBy { table: table.tag(), foreign_key: at };
        self.require(&self.referenced_key(key, &values), rule)
    }

    pub(super) async fn check_references(&mut self) -> Result<()> {
        let mut searches = Searches::new();
        for change in std::mem::take(&mut self.changes).into_values() {
            let (before, after, table) = (&change.before, &change.after, &change.rules.table);
            for (at, key) in table.foreign_keys.iter().enumerate().filter(|(_, key)| key.enforced) {
                if values_of(before, &key.columns) != values_of(after, &key.columns) {
                    self.require_referenced(table, at, after)?;
                }
            }
            for (at, (_, key)) in change.rules.references.iter().enumerate() {
                let columns = &key.referenced_columns;
                // Another row may have taken the values over.
                if let Some(old) = values_of(before, columns)
                    && values_of(after, columns).is_none_or(|new| new != old)
                    && self.exists(&self.referenced_key(key, &old)) != Some(true)
                {
                    self.search_for(&mut searches, change.rules, at, &old);
                }
            }
        }
        for ((_, at), (rules, spans)) in searches {
            let (from, key) = &rules.references[at];
            if let Some(row) = self.referring_rows((from, key), spans, 1).await?.first() {
                return Err(Error::precondition(format!(
                    "Foreign key constraint `{}` is violated when deleting or updating a referenced \
                     row of {}: row [{}] of table `{}` still refers to it.",
                    key.name,
                    rules.table.name,
                    list(from.layout.key_of(row)),
                    from.name
                )));
            }
        }
        Ok(())
    }
}
