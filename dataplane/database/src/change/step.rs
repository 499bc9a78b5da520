use std::sync::Arc;

use bytes::Bytes;
use toji_encoding::{CellSet, KeyRange, Span, record};
use toji_schema::{Error, Result, Schema, State, Table, Tag};
use toji_sql::{SchemaChange, Work};
use toji_txn::{Lock, Read};

use super::{Position, Queue, Stage, plan};
use crate::error::{from_txn, is_transient};
use crate::records::{Edit, Own, Record};
use crate::statement::{Rows, Writing, pairs};
use crate::write::{Origin, Writer};
use crate::{Database, Databases, DdlProgress, Operation, OperationKind, Statement, names};

/// Few enough that a writer never waits long for their locks.
pub(super) const ROWS_PER_STEP: usize = 500;

/// One transaction on a database's queue.
pub(super) struct Step<'a> {
    pub databases: &'a Databases,
    pub edit: Edit,
    /// As the step found it.
    pub database: Arc<Database>,
    pub queue: Queue,
}

impl<'a> Step<'a> {
    pub async fn begin(databases: &'a Databases, edit: Edit, name: &str) -> Result<Self> {
        // Dropping the database deletes the queue, so this lock keeps that out too.
        let queue = edit.get(name).await?;
        let queue = queue.unwrap_or_else(|| Queue { database: name.into(), ..Queue::default() });
        let database = databases.open_now(name).await?.database;
        let version = edit.row(Own::Version.key(database.id)).await?;
        let version: Option<u64> = version.map(|row| record::decode(&row.value)).transpose()?;
        if version != Some(database.schema.version) {
            return Err(crate::error::aborted("the schema changed"));
        }
        Ok(Self { databases, edit, database, queue })
    }

    /// Tells whether there is more to do.
    pub async fn commit(mut self) -> Result<bool> {
        let has_more = !self.queue.operations.is_empty() || !self.queue.garbage.is_empty();
        match has_more {
            true => self.edit.put(&self.database.name, &self.queue),
            false => self.edit.delete(Queue::key(&self.database.name)),
        }
        self.edit.commit().await.and(Ok(has_more))
    }

    /// The schema once the staged statement is done, and the operations that are to follow it.
    pub async fn outlook(&self) -> Result<(Schema, Vec<DdlProgress>)> {
        let mut queued = Vec::new();
        for name in &self.queue.operations {
            queued.push(progress_of(&mut self.operation(name).await?).clone());
        }
        if self.queue.position.is_none() {
            return Ok((Schema::clone(&self.database.schema), queued));
        }
        queued[0].applied += 1;
        Ok((self.stage().await?.done, queued))
    }

    pub async fn submit(&mut self, operation: Operation) -> Result<()> {
        self.queue.operations.push_back(operation.name.clone());
        if self.queue.operations.len() > 1 {
            self.edit.put(&operation.name, &operation);
            return Ok(());
        }
        self.apply_statements(operation, Schema::clone(&self.database.schema)).await
    }

    pub async fn advance(&mut self) -> Result<()> {
        let Some(name) = self.queue.operations.front().cloned() else {
            return self.erase_garbage().await;
        };
        let Some(position) = &self.queue.position else {
            let operation = self.operation(&name).await?;
            return self.apply_statements(operation, Schema::clone(&self.database.schema)).await;
        };
        let (stage, at) = (self.stage().await?, position.work);
        let Some(work) = stage.staged.work.get(at) else {
            let mut operation = self.operation(&name).await?;
            progress_of(&mut operation).applied += 1;
            self.leave_stage(&stage.staged.write_only, &stage.dropped);
            return self.apply_statements(operation, stage.done).await;
        };
        match self.work_on_page(work, position.key.clone()).await {
            Ok(Some(key)) => self.queue.position = Some(Position { work: at, key }),
            Ok(None) => {
                let mut operation = self.operation(&name).await?;
                progress_of(&mut operation).percent =
                    (100 * (at + 1) / (stage.staged.work.len() + 1)) as u8;
                self.edit.put(&name, &operation);
                self.enter_work(&stage, at + 1);
            }
            Err(error) if is_transient(&error) => return Err(error),
            Err(error) => self.fail(&name, error).await?,
        }
        Ok(())
    }

    /// Ends a queued operation. The statements that it has applied stay.
    pub async fn fail(&mut self, name: &str, error: Error) -> Result<()> {
        let Some(place) = self.queue.operations.iter().position(|queued| queued == name) else {
            return Ok(());
        };
        if place == 0 && self.queue.position.is_some() {
            let staged = self.stage().await?.staged;
            self.leave_stage(&staged.write_only, &staged.created);
            self.store(staged.undone);
        }
        let operation = self.operation(name).await?;
        self.end(operation, Err(error));
        Ok(())
    }

    /// Applies the operation's next statements to `schema`, up to one that has to be staged.
    async fn apply_statements(
        &mut self,
        mut operation: Operation,
        mut schema: Schema,
    ) -> Result<()> {
        let progress = progress_of(&mut operation);
        progress.percent = 0;
        let mut outcome = Ok(());
        while let Some(statement) = progress.statements.get(progress.applied) {
            let id = names::id(&self.database.name);
            let SchemaChange { schema: done, staged, dropped, .. } =
                match plan(&schema, id, &statement.text, &progress.proto_descriptors) {
                    Ok(change) => change,
                    Err(error) => {
                        outcome = Err(error);
                        break;
                    }
                };
            if let Some(staged) = staged
                && self.has_rows(&staged.work).await?
            {
                let stage = Stage { staged, done, dropped };
                self.enter_work(&stage, 0);
                self.edit.put(&self.database.name, &stage);
                self.edit.put(&operation.name, &operation);
                return Ok(());
            }
            self.discard(&schema, &dropped);
            schema = done;
            progress.applied += 1;
            tokio::task::yield_now().await;
        }
        self.store(schema);
        self.end(operation, outcome);
        Ok(())
    }

    fn end(&mut self, mut operation: Operation, outcome: Result<()>) {
        progress_of(&mut operation).proto_descriptors.clear();
        operation.outcome = Some(outcome);
        self.queue.operations.retain(|name| *name != operation.name);
        self.edit.put(&operation.name, &operation);
    }

    fn store(&mut self, schema: Schema) {
        self.edit.put_schema(self.database.id, schema, self.database.schema.version + 1);
    }

    /// A new foreign key is checked through indexes, so it waits until they are filled.
    fn enter_work(&mut self, stage: &Stage, work: usize) {
        let remaining = &stage.staged.work[work..];
        let mut schema = stage.staged.write_only.clone();
        if remaining.iter().any(|work| matches!(work, Work::BackfillIndex { .. })) {
            for table in stage.staged.write_only.tables() {
                if table.foreign_keys.iter().any(|key| key.state == State::WriteOnly) {
                    let mut table = Table::clone(table);
                    table
                        .foreign_keys
                        .iter_mut()
                        .for_each(|key| key.enforced &= key.state == State::Public);
                    schema.put_table(table);
                }
            }
        }
        schema.version = self.database.schema.version;
        if schema != *self.database.schema {
            self.store(schema);
        }
        self.queue.position = Some(Position { work, key: Bytes::new() });
    }

    fn leave_stage(&mut self, schema: &Schema, dropped: &[Tag]) {
        self.queue.position = None;
        self.edit.delete(Stage::key(&self.database.name));
        self.discard(schema, dropped);
    }

    /// Tables that have no rows are locked, so that they stay that way until the step commits.
    async fn has_rows(&self, work: &[Work]) -> Result<bool> {
        for table in
            work.iter().map(table_of).filter(|&tag| self.database.schema.table(tag).is_some())
        {
            let first = self.databases.stretch(&self.database, table, Bytes::new(), 1).await?;
            if first.has_rows || first.next.is_some() {
                return Ok(true);
            }
            let (rows, rest) = self.lock_rows(table, first.range).await?;
            if !rows.is_empty() || rest.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns where the next page begins, if there is one.
    async fn work_on_page(&mut self, work: &Work, start: Bytes) -> Result<Option<Bytes>> {
        let table = table_of(work);
        let page = self.databases.stretch(&self.database, table, start, ROWS_PER_STEP).await?;
        let (rows, rest) = self.lock_rows(table, page.range).await?;
        let writing = Writing::new(&self.edit.txn, Arc::default());
        let statement =
            Statement::new(self.databases, self.database.clone(), self.edit.began(), Some(writing));
        let written = Writer::new(&statement, Origin::Dml).work_on(work, table, rows).await?;
        drop(statement);
        self.edit.writes.extend(written.buffer.into_writes().0);
        Ok(rest.or(page.next))
    }

    /// Also gives where the rest of the range begins, if one page did not cover it.
    async fn lock_rows(&self, table: Tag, range: KeyRange) -> Result<(Rows, Option<Bytes>)> {
        let max_rows = 2 * ROWS_PER_STEP;
        let mut read = Read { tags: vec![table], max_rows, ..Read::new([Span::Range(range)]) };
        let lock = Lock { cells: CellSet::ALL, exclusive: false };
        let rows = pairs(self.edit.txn.read(&mut read, lock).await.map_err(from_txn)?);
        Ok((rows, read.spans.front().map(|span| span.start().clone())))
    }

    async fn operation(&self, name: &str) -> Result<Operation> {
        Operation::found(self.edit.get(name).await?, name)
    }

    async fn stage(&self) -> Result<Stage> {
        let stage = self.edit.get(&self.database.name).await?;
        Ok(stage.ok_or(toji_encoding::Error::Malformed("schema change"))?)
    }
}

fn progress_of(operation: &mut Operation) -> &mut DdlProgress {
    match &mut operation.kind {
        OperationKind::UpdateDdl(progress) => progress,
        _ => unreachable!("only schema changes are queued"),
    }
}

fn table_of(work: &Work) -> Tag {
    use Work::*;
    let (BackfillIndex { table, .. }
    | BackfillColumn { table, .. }
    | ValidateColumn { table, .. }
    | ValidateCheck { table, .. }
    | ValidateForeignKey { table, .. }
    | ValidateParent { table }) = work;
    *table
}
