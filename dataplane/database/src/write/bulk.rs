//! Inserts in bulk. The rules are those of `rows`, but what they give is gathered for table files,
//! and expectations are gathered as lists of keys.

use toji_schema::{Layout, Result, State, Table, Tag, Value, WriteKind};
use toji_txn::Unsorted;

use super::references::{in_key_order, values_in};
use super::rows::check_key_size;
use super::{Rule, Rules, Writer, layout_of};
use crate::reservation::Reservation;
use crate::{Database, limits};

/// How often memory is accounted for, and other work gets a turn.
const BYTES_PER_TURN: usize = 64 << 10;

/// Keys of one table or index.
pub(crate) struct Gathered<R> {
    pub tag: Tag,
    /// Whether they are written, or only expected.
    pub is_written: bool,
    rule: Option<Rule>,
    pub rows: R,
}

impl<R> Gathered<R> {
    pub fn map<T>(self, change: impl FnOnce(R) -> T) -> Gathered<T> {
        let Self { tag, is_written, rule, rows } = self;
        Gathered { tag, is_written, rule, rows: change(rows) }
    }

    /// Whether each key must be there already, or must not be. `None` if either will do.
    pub fn wants_rows(&self) -> Option<bool> {
        self.rule.map(Rule::wants_row)
    }

    /// The error for a key that is not as it must be.
    pub fn refuse<T>(&self, database: &Database, key: &[u8]) -> Result<T> {
        Err(self.rule.unwrap_or(Rule::Inserted).error(database, self.tag, key))
    }
}

/// Files cannot wait for a commit timestamp, and an unfinished index has rules of its own.
pub(crate) fn suits_files(table: &Table, columns: &[usize]) -> bool {
    let may_be_pending = |(position, column): (usize, &toji_schema::Column)| {
        column.allow_commit_timestamp && column.default.is_some() && !columns.contains(&position)
    };
    table.indexes.iter().all(|index| index.state == State::Public)
        && !table.columns.iter().enumerate().any(may_be_pending)
}

impl<'a> Writer<'a> {
    /// `next` sets the given columns of a row, or says that there are no more.
    pub async fn gather(
        mut self,
        rules: &'a Rules,
        columns: &[usize],
        mut next: impl FnMut(&mut [Value]) -> Result<bool>,
        reservation: &mut Reservation,
    ) -> Result<Vec<Gathered<Unsorted>>> {
        let (table, database) = (&*rules.table, self.database);
        let mut given = vec![false; table.columns.len()];
        columns.iter().for_each(|&column| given[column] = true);
        self.check_columns(rules, WriteKind::Insert, &given)?;

        let parent = table.parent.filter(|parent| parent.on_delete.is_some());
        let parent = parent.map(|parent| &database.table(parent.table).layout);
        let references = table.foreign_keys.iter().enumerate().filter(|(_, key)| key.enforced);
        let references = references.map(|(at, key)| {
            let other = database.table(key.referenced_table);
            (at, key, layout_of(other, key.referenced_index.unwrap_or(other.tag())))
        });
        let references: Vec<_> = references.collect();

        let own = table.tag();
        let list =
            |tag, is_written, rule| Gathered { tag, is_written, rule, rows: Unsorted::default() };
        let mut lists = vec![list(own, true, Some(Rule::Inserted))];
        for index in &table.indexes {
            lists.push(list(index.tag(), true, index.unique.then_some(Rule::UniqueIn(own))));
        }
        lists.extend(parent.map(|parent| list(parent.tag(), false, Some(Rule::ParentOf(own)))));
        for &(foreign_key, _, layout) in &references {
            let rule = Rule::ReferencedBy { table: own, foreign_key };
            lists.push(list(layout.tag(), false, Some(rule)));
        }

        let (mut row, mut accounted) = (vec![Value::Null; given.len()], 0);
        let memory = &self.statement.databases.0.write_memory;
        while next(&mut row)? {
            self.fill(rules, &mut row, |column| !given[column]).await?;
            self.check_values(table, &row, |_| true)?;
            rules.check(self.statement, &row, |_, _| true).await?;
            self.gather_row(table, &row, (parent, &references), &mut lists)?;

            let bytes = lists.iter().map(|list| list.rows.memory_bytes()).sum::<usize>();
            if bytes - accounted >= BYTES_PER_TURN {
                limits::COMMIT_BYTES.check(bytes)?;
                // As much again is for the sort and the files.
                memory.grow(reservation, 2 * (bytes - std::mem::replace(&mut accounted, bytes)))?;
                tokio::task::yield_now().await;
            }
        }
        self.refuse_future_times().await.and(Ok(lists))
    }

    fn gather_row(
        &self,
        table: &Table,
        row: &[Value],
        (parent, references): (Option<&Layout>, &[(usize, &toji_schema::ForeignKey, &Layout)]),
        lists: &mut [Gathered<Unsorted>],
    ) -> Result<()> {
        let mut lists = lists.iter_mut().map(|list| &mut list.rows);
        let indexes =
            table.indexes.iter().map(|index| index.includes(row).then_some(&index.layout));
        let mut bytes = 0;
        for (layout, list) in [Some(&table.layout)].into_iter().chain(indexes).zip(&mut lists) {
            let Some(layout) = layout else { continue };
            check_key_size(layout, row)?;
            bytes += list.push(
                |out| self.put_key(out, layout, layout.key_of(row)),
                |out| drop(layout.put_cells(out, table, row)),
            );
            // Indexes can store one large row many times over.
            self.statement.databases.0.write_memory.check(bytes)?;
        }
        for (layout, list) in parent.into_iter().zip(&mut lists) {
            list.push(|out| self.put_key(out, layout, table.layout.key_of(row)), |_| {});
        }
        for ((_, key, layout), list) in references.iter().zip(lists) {
            if let Some(values) = values_in(row, &key.columns) {
                let values = in_key_order(layout, &key.referenced_columns, &values);
                list.push(|out| self.put_key(out, layout, values), |_| {});
            }
        }
        Ok(())
    }

    fn put_key<'v>(
        &self,
        out: &mut Vec<u8>,
        layout: &Layout,
        values: impl IntoIterator<Item = &'v Value>,
    ) {
        out.extend(self.database.id.prefix());
        layout.put_key(out, values);
    }
}
