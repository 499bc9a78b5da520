//! A database in memory: a [`Host`], and just enough of a write path to keep indexes right.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{executor::block_on, stream};
use toji_encoding::{
    KeyRange, Span, Timestamp,
    key::{self, DatabaseId},
};
use toji_schema::{Code, Error, Mutation, Result, Schema, Sequence, Table, Tag, Value, WriteKind};
use toji_sql::{
    Host, MemoryBudget, Page, Pages, Plan, Read, RowRules, SchemaChange, Scratch, StatementKind,
    Work,
};

const ID: DatabaseId = DatabaseId(7);

pub struct Database {
    pub schema: Arc<Schema>,
    pub stored: BTreeMap<Bytes, Bytes>,
    pub memory: MemoryBudget,
    /// No page has more rows than this.
    pub page_rows: usize,
    /// It acts as if other pods had the rows, and counts the bytes that they would send.
    pub is_remote: bool,
    pub received_bytes: AtomicU64,
    pub has_disk: bool,
    pub reads: AtomicU64,
    random: AtomicU64,
    counters: Mutex<BTreeMap<Tag, i64>>,
}

impl Default for Database {
    fn default() -> Self {
        Self {
            schema: Arc::default(),
            stored: BTreeMap::new(),
            memory: MemoryBudget::new(64 << 20, 16 << 20, 64 << 20),
            page_rows: usize::MAX,
            is_remote: false,
            received_bytes: AtomicU64::new(0),
            has_disk: false,
            reads: AtomicU64::new(0),
            random: AtomicU64::new(0),
            counters: Mutex::default(),
        }
    }
}

#[derive(Default)]
struct File(Mutex<Vec<u8>>);

#[async_trait]
impl Scratch for File {
    async fn write_at(&self, offset: u64, bytes: Bytes) -> Result<()> {
        self.0.lock().unwrap().splice(offset as usize.., bytes);
        Ok(())
    }

    async fn read_at(&self, offset: u64, length: usize) -> Result<Bytes> {
        Ok(Bytes::copy_from_slice(&self.0.lock().unwrap()[offset as usize..][..length]))
    }
}

#[async_trait]
impl Host for Database {
    fn database(&self) -> DatabaseId {
        ID
    }

    async fn read(&self, read: &mut Read) -> Result<Vec<(Bytes, Bytes)>> {
        self.reads.fetch_add(1, Relaxed);
        let spans = read.spans.make_contiguous();
        assert!(spans.is_sorted_by(|a, b| a.to_range().end <= b.start()), "sorted and disjoint");
        let mut page = Vec::new();
        while page.len() < read.max_rows.min(self.page_rows)
            && let Some(span) =
                if read.reverse { read.spans.pop_back() } else { read.spans.pop_front() }
        {
            let KeyRange { start, end } = span.to_range();
            let mut rows = self.stored.range(start.clone()..end.clone()).filter(|(key, _)| {
                key::last_tag(DatabaseId::split(key).1).is_some_and(|tag| read.tags.contains(&tag))
            });
            let Some((key, cells)) = (if read.reverse { rows.next_back() } else { rows.next() })
            else {
                continue;
            };
            page.push((key.clone(), cells.clone()));
            match span {
                Span::Key(_) => {}
                _ if read.reverse => {
                    read.spans.push_back(Span::Range(KeyRange::new(start, key.clone())))
                }
                _ => read.spans.push_front(Span::Range(KeyRange::new(key::successor(key), end))),
            }
        }
        Ok(page)
    }

    fn stretches(&self, _: &Read) -> usize {
        self.is_remote.into()
    }

    fn scatter(&self, read: Read, fragment: Option<Bytes>, _: usize) -> Pages<'_> {
        Box::pin(stream::try_unfold((read, fragment), async move |(mut read, fragment)| {
            if read.spans.is_empty() {
                return Ok(None);
            }
            let rows = self.read(&mut read).await?;
            let (bytes, page) = match &fragment {
                Some(fragment) => {
                    let answer =
                        toji_sql::run_fragment(fragment, self.now(), rows, &self.memory).await;
                    (answer.len(), Page::Answer(answer))
                }
                None => {
                    (rows.iter().map(|row| row.0.len() + row.1.len()).sum(), Page::Stored(rows))
                }
            };
            self.received_bytes.fetch_add(bytes as u64, Relaxed);
            Ok(Some((page, (read, fragment))))
        }))
    }

    async fn scratch(&self) -> Result<Option<Box<dyn Scratch>>> {
        Ok(self.has_disk.then(|| Box::new(File::default()) as _))
    }

    async fn next_counter(&self, sequence: &Sequence) -> Result<i64> {
        let mut counters = self.counters.lock().unwrap();
        Ok(*counters
            .entry(sequence.tag)
            .and_modify(|last| *last += 1)
            .or_insert(sequence.first_counter()))
    }

    async fn last_counter(&self, sequence: &Sequence) -> Result<Option<i64>> {
        Ok(self.counters.lock().unwrap().get(&sequence.tag).copied())
    }

    async fn system_rows(&self, _: toji_sql::SysTable) -> Result<Vec<Vec<Value>>> {
        let rows = self.stored.len() as i64;
        Ok(vec![vec![
            "".into(),
            Value::Null,
            1i64.into(),
            rows.into(),
            0.5.into(),
            false.into(),
            Value::Null,
        ]])
    }

    fn now(&self) -> Timestamp {
        Timestamp(1_700_000_000_000_000)
    }

    fn user(&self) -> &str {
        "tester"
    }

    fn random(&self) -> u64 {
        farmhash::fingerprint64(&self.random.fetch_add(1, Relaxed).to_le_bytes())
    }

    fn memory(&self) -> &MemoryBudget {
        &self.memory
    }
}

impl Database {
    /// Applies DDL, and backfills what it adds.
    pub fn ddl(&mut self, statement: &str, descriptors: &[u8]) -> Result<SchemaChange> {
        let change = toji_sql::apply_ddl(&self.schema, "test", statement, descriptors)?;
        self.schema = Arc::new(change.schema.clone());
        for work in change.staged.iter().flat_map(|staged| &staged.work) {
            if let Work::BackfillIndex { table, .. } | Work::BackfillColumn { table, .. } = work {
                let table = change.schema.table(*table).unwrap();
                let is_own =
                    |key: &&Bytes| key::last_tag(DatabaseId::split(key).1) == Some(table.tag());
                for key in self.stored.keys().filter(is_own).cloned().collect::<Vec<_>>() {
                    let row = table.layout.decode(table, &key, &self.stored[&key])?;
                    self.put(table, row, |column| matches!(work, Work::BackfillColumn { column: new, .. } if *new == column))?;
                }
            }
        }
        Ok(change)
    }

    /// The rows that a statement returns, and for DML how many it changed.
    pub fn run(
        &mut self,
        plan: &Plan,
        params: Vec<Value>,
    ) -> Result<(Vec<Vec<Value>>, Option<u64>)> {
        if plan.kind() != StatementKind::Query {
            let done = block_on(plan.modify(self, params))?;
            done.mutations.iter().try_for_each(|mutation| self.apply(mutation))?;
            return Ok((
                done.returned.rows().map(<[Value]>::to_vec).collect(),
                Some(done.row_count),
            ));
        }
        let (mut rows, mut all) = (plan.query(self, params), Vec::new());
        while let Some(batch) = block_on(rows.next())? {
            all.extend(batch.rows().map(<[Value]>::to_vec));
        }
        Ok((all, None))
    }

    pub fn sql(&mut self, text: &str) -> Result<Vec<Vec<Value>>> {
        Ok(self.run(&Plan::new(&self.schema, text, &[])?, Vec::new())?.0)
    }

    pub fn apply(&mut self, mutation: &Mutation) -> Result<()> {
        let table = self.schema.table(mutation.table()).unwrap().clone();
        match mutation {
            Mutation::Delete { keys, .. } => {
                keys.keys.iter().try_for_each(|key| self.take(&table, key.iter()).map(drop))
            }
            Mutation::Write { kind, columns, rows, .. } => rows.iter().try_for_each(|values| {
                let given = |mut row: Vec<Value>| {
                    columns
                        .iter()
                        .zip(values)
                        .for_each(|(column, value)| row[*column] = value.clone());
                    row
                };
                let row = given(vec![Value::Null; table.columns.len()]);
                match (kind, self.take(&table, table.layout.key_of(&row))?) {
                    (WriteKind::Insert, None) => {
                        self.put(&table, row, |column| !columns.contains(&column))
                    }
                    (WriteKind::Insert, Some(old)) => self
                        .put(&table, old, |_| false)
                        .and(Err(Error::new(Code::AlreadyExists, "The row exists"))),
                    (_, old) => {
                        self.put(&table, given(old.expect("DML updates rows that it read")), |_| {
                            false
                        })
                    }
                }
            }),
        }
    }

    /// Removes a row and its index entries.
    fn take<'a>(
        &mut self,
        table: &Table,
        key: impl Iterator<Item = &'a Value>,
    ) -> Result<Option<Vec<Value>>> {
        let key = table.layout.stored_key(ID, key);
        let Some(cells) = self.stored.remove(&key[..]) else { return Ok(None) };
        let row = self.complete(table, table.layout.decode(table, &key, &cells)?, |_| false)?;
        for index in &table.indexes {
            self.stored.remove(&index.layout.stored_key(ID, index.layout.key_of(&row))[..]);
        }
        Ok(Some(row))
    }

    fn complete(
        &self,
        table: &Table,
        mut row: Vec<Value>,
        is_missing: impl Fn(usize) -> bool,
    ) -> Result<Vec<Value>> {
        let rules = RowRules::new(&self.schema, table)?;
        for (column, value) in
            rules.defaults.iter().filter(|(column, _)| is_missing(*column)).chain(&rules.generated)
        {
            row[*column] = block_on(value.eval(self, &row))?;
        }
        Ok(row)
    }

    fn put(
        &mut self,
        table: &Table,
        row: Vec<Value>,
        is_missing: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let row = self.complete(table, row, is_missing)?;
        let indexes =
            table.indexes.iter().filter(|index| index.includes(&row)).map(|index| &index.layout);
        for layout in indexes.chain([&table.layout]) {
            let mut cells = Vec::new();
            layout.put_cells(&mut cells, table, &row);
            self.stored.insert(layout.stored_key(ID, layout.key_of(&row)).into(), cells.into());
        }
        Ok(())
    }
}
