//! Inserts and updates.

use toji_encoding::Span;
use toji_schema::{Column, Error, Layout, Moment, Result, Table, Value, WriteKind};

use super::{Change, Expectation, Key, Origin, Rule, Rules, Writer};
use crate::limits;

/// The rows of one mutation, each as wide as its table and with its key worked out.
pub(super) struct Batch<'a> {
    rules: &'a Rules,
    kind: WriteKind,
    /// For each column, whether the mutation has a value for it.
    given: Vec<bool>,
    /// Whether the rules call for each row as it was.
    reads_rows: bool,
    rows: Vec<(Key, Vec<Value>)>,
}

impl Batch<'_> {
    pub fn rows_to_read(&self) -> impl Iterator<Item = Key> {
        self.rows.iter().filter(|_| self.reads_rows).map(|(key, _)| key.clone())
    }
}

pub(super) struct TimeWritten<'a> {
    time: Moment,
    table: &'a Table,
    column: &'a Column,
}

impl<'a> Writer<'a> {
    pub(super) async fn plan_writes(
        &mut self,
        rules: &'a Rules,
        kind: WriteKind,
        columns: &[usize],
        values: Vec<Vec<Value>>,
    ) -> Result<Batch<'a>> {
        let (table, layout) = (&*rules.table, &rules.table.layout);
        let mut given = vec![false; table.columns.len()];
        columns.iter().for_each(|&column| given[column] = true);
        self.check_columns(rules, kind, &given)?;
        let is_key = |column: usize| layout.key_position(column).is_some();
        let written = (0..given.len()).filter(|&column| given[column] || is_key(column)).count();
        self.count(written.max(1) * values.len())?;

        let defaults = &rules.expressions.defaults;
        let reads_rows = match kind {
            WriteKind::Insert => false,
            WriteKind::Update => columns.iter().any(|&c| rules.constrained[c] && !is_key(c)),
            WriteKind::InsertOrUpdate => {
                rules.constrained.contains(&true) || defaults.iter().any(|(c, _)| !given[*c])
            }
            WriteKind::Replace => rules.is_tracked && rules.family.len() == 1,
        };
        let is_key_given = layout.key.iter().all(|part| given[part.column]);
        let mut rows = Vec::with_capacity(values.len());
        for values in values {
            let mut row = vec![Value::Null; given.len()];
            columns.iter().zip(values).for_each(|(&column, value)| row[column] = value);
            if !is_key_given {
                self.fill(rules, &mut row, |c| rules.feeds_key[c] && !given[c]).await?;
            }
            check_key_size(layout, &row)?;
            rows.push((self.key(layout, layout.key_of(&row)), row));
        }
        Ok(Batch { rules, kind, given, reads_rows, rows })
    }

    /// Refuses a list of columns that no row could be written with.
    pub(super) fn check_columns(
        &self,
        rules: &Rules,
        kind: WriteKind,
        given: &[bool],
    ) -> Result<()> {
        let table = &rules.table;
        let is_key_given = table.layout.key.iter().all(|part| given[part.column]);
        for (position, column) in table.columns.iter().enumerate() {
            let (name, table_name) = (&column.name, &table.name);
            let is_key = table.layout.key_position(position).is_some();
            let has_default = rules.expressions.defaults.iter().any(|(c, _)| *c == position);
            let problem = match (given[position], column.generated.is_some()) {
                // An update may name its row by a generated key.
                (true, true)
                    if is_key && (kind == WriteKind::Update || self.origin == Origin::Dml) =>
                {
                    continue;
                }
                (true, true) => {
                    format!("Cannot write into generated column `{table_name}.{name}`.")
                }
                (true, false) | (false, true) => continue,
                _ if kind == WriteKind::Update => {
                    let is_needed = rules.feeds_key[position] && !is_key_given;
                    if !is_needed || (is_key && !has_default && !column.not_null) {
                        continue;
                    }
                    format!(
                        "An update of table {table_name} needs a value for {name}, to find its row."
                    )
                }
                _ if column.not_null && !has_default => format!(
                    "A new row in table {table_name} does not specify a non-null value for NOT NULL \
                     column: {name}"
                ),
                _ => continue,
            };
            return Err(Error::precondition(problem));
        }
        Ok(())
    }

    /// Gives the chosen columns their default or generated values, if they have any.
    pub(super) async fn fill(
        &self,
        rules: &Rules,
        row: &mut [Value],
        chosen: impl Fn(usize) -> bool,
    ) -> Result<()> {
        for (column, expression) in &rules.expressions.defaults {
            if chosen(*column) {
                row[*column] = expression.eval(self.statement, row).await?;
            }
        }
        for (column, expression) in &rules.expressions.generated {
            if chosen(*column) && rules.constrained[*column] {
                row[*column] = expression.eval(self.statement, row).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn write_rows(&mut self, batch: Batch<'a>) -> Result<()> {
        let Batch { rules, kind, given, reads_rows, rows } = batch;
        let update_rule = if self.origin == Origin::Dml { Rule::Seen } else { Rule::Updated };
        for (key, row) in rows {
            let before = match if reads_rows { self.current(&key)? } else { None } {
                Some(cells) => Some(rules.decode(self.statement, &key.bytes, &cells).await?),
                None => None,
            };
            match (kind, before) {
                (WriteKind::Insert, _) => {
                    self.require(&key, Rule::Inserted)?;
                    self.insert(rules, &given, &key, row).await?;
                }
                (WriteKind::Replace, before) => {
                    if rules.family.len() > 1 {
                        let span = Span::Key(key.bytes.clone());
                        Box::pin(self.delete_found(rules, vec![span], Some(&key))).await?;
                    }
                    self.track(rules, &key, before, None);
                    self.insert(rules, &given, &key, row).await?;
                }
                (_, Some(before)) => self.update(rules, given.clone(), &key, row, before).await?,
                (WriteKind::Update, None) if reads_rows => {
                    return Err(update_rule.error(self.database, key.tag, &key.bytes));
                }
                (WriteKind::Update, None) => {
                    self.require(&key, update_rule)?;
                    self.note_seen(&key)?;
                    self.patch(rules, &given, &key, &row)?;
                }
                (WriteKind::InsertOrUpdate, None) => {
                    if reads_rows || rules.table.layout.cells.iter().all(|&column| given[column]) {
                        self.insert(rules, &given, &key, row).await?;
                    } else {
                        self.require_parent(&rules.table, &row)?;
                        self.patch(rules, &given, &key, &row)?;
                    }
                }
            }
        }
        Ok(())
    }

    async fn insert(
        &mut self,
        rules: &'a Rules,
        given: &[bool],
        key: &Key,
        mut row: Vec<Value>,
    ) -> Result<()> {
        let table = &*rules.table;
        let is_key_given = table.layout.key.iter().all(|part| given[part.column]);
        let is_filled = |column: usize| given[column] || (rules.feeds_key[column] && !is_key_given);
        self.fill(rules, &mut row, |column| !is_filled(column)).await?;
        self.check_values(table, &row, |_| true)?;
        rules.check(self.statement, &row, |_, _| true).await?;
        self.require_parent(table, &row)?;
        let mut cells = Vec::with_capacity(row.iter().map(Value::size).sum::<usize>());
        let slots = table.layout.put_cells(&mut cells, table, &row);
        self.put(key, cells.into(), slots)?;
        self.track(rules, key, None, Some(row));
        Ok(())
    }

    pub(super) async fn update(
        &mut self,
        rules: &'a Rules,
        mut changed: Vec<bool>,
        key: &Key,
        mut row: Vec<Value>,
        before: Vec<Value>,
    ) -> Result<()> {
        let layout = &rules.table.layout;
        for column in (0..row.len()).filter(|&column| !changed[column]) {
            row[column] = before[column].clone();
        }
        layout.key.iter().for_each(|part| changed[part.column] = false);
        for (column, expression) in rules.generated().collect::<Vec<_>>() {
            if expression.columns().iter().any(|&input| changed[input]) {
                row[*column] = expression.eval(self.statement, &row).await?;
                changed[*column] = true;
            }
        }
        if layout.key_of(&row).ne(layout.key_of(&before)) {
            let name = &rules.table.name;
            return Err(Error::precondition(format!(
                "Cannot change a generated key column of {name}."
            )));
        }
        let is_affected =
            |_: &str, check: &toji_sql::RowExpr| check.columns().iter().any(|&c| changed[c]);
        rules.check(self.statement, &row, is_affected).await?;
        self.note_seen(key)?;
        self.patch(rules, &changed, key, &row)?;
        self.track(rules, key, Some(before), Some(row));
        Ok(())
    }

    /// Notes that a row was just read, so that writing it will lock only the cells that change.
    fn note_seen(&mut self, key: &Key) -> Result<()> {
        let entry = self.entry_mut(key, 0)?;
        if entry.change == Change::Check {
            entry.expectation.get_or_insert(Expectation { rule: Rule::Seen, order: 0 });
        }
        Ok(())
    }

    /// Sets the `changed` columns of a row, which is created if need be.
    fn patch(
        &mut self,
        rules: &'a Rules,
        changed: &[bool],
        key: &Key,
        row: &[Value],
    ) -> Result<()> {
        let table = &*rules.table;
        self.check_values(table, row, |column| changed[column])?;
        let mut patch = Vec::new();
        let slots = table.layout.put_patch(&mut patch, table, row, |column| changed[column]);
        self.entry_mut(key, patch.len())?.patch(patch, slots)
    }

    pub(super) fn require_parent(&mut self, table: &Table, row: &[Value]) -> Result<()> {
        let Some(parent) = table.parent.filter(|parent| parent.on_delete.is_some()) else {
            return Ok(());
        };
        let key = self.key(&self.database.table(parent.table).layout, table.layout.key_of(row));
        self.require(&key, Rule::ParentOf(table.tag()))
    }

    pub(super) fn check_values(
        &mut self,
        table: &'a Table,
        row: &[Value],
        chosen: impl Fn(usize) -> bool,
    ) -> Result<()> {
        for (position, (column, value)) in table.columns.iter().zip(row).enumerate() {
            if !chosen(position) {
                continue;
            }
            column.check(&table.name, value)?;
            if let (true, &Value::Timestamp(time)) = (column.allow_commit_timestamp, value)
                && self.latest_time.as_ref().is_none_or(|latest| latest.time < time)
            {
                self.latest_time = Some(TimeWritten { time, table, column });
            }
        }
        Ok(())
    }

    /// A column of commit timestamps stays in commit order only if it never holds a future time.
    pub(super) async fn refuse_future_times(&self) -> Result<()> {
        let Some(TimeWritten { time, table, column }) = self.latest_time else { return Ok(()) };
        if time <= self.writing.txn.id().begin.into() {
            return Ok(());
        }
        let now = Moment::from(Box::pin(self.statement.databases.now()).await?);
        (time <= now).then_some(()).ok_or_else(|| {
            Error::precondition(format!(
                "Cannot write timestamps in the future {time} > {now} (current time) because the \
                 allow_commit_timestamp column option is set to true for column {}.{}.",
                table.name, column.name
            ))
        })
    }
}

pub(crate) fn check_key_size(layout: &Layout, row: &[Value]) -> Result<()> {
    let size = |value: &Value| match value {
        Value::String(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        _ => 8,
    };
    limits::KEY_BYTES.check(layout.key_of(row).map(size).sum())
}
