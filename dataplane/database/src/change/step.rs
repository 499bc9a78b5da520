use std::cmp::Ordering::{Equal, Less};
use std::sync::Arc;

use bytes::Bytes;
use toji_encoding::{KeyRange, Timestamp, record};
use toji_schema::{Error, Result, Schema, State, Table, Tag};
use toji_sql::{SchemaChange, Work, apply_ddl};
use toji_txn::{CatalogVersion, Keep};
use tokio::task::JoinSet;

use super::lane::{LANES, Lane, lock_rows};
use super::pass::{Pass, Position, pieces};
use super::{Queue, Stage};
use crate::catalog::Opened;
use crate::directory::Retention;
use crate::error::{from_txn, is_transient};
use crate::records::{Edit, Own, Record};
use crate::{Database, Databases, DdlProgress, Operation, OperationKind, names};

/// Under this name a comparison keeps the versions that it reads.
const KEEPER: &str = "backfill";

/// One transaction on a database's queue.
pub(super) struct Step<'a> {
    pub databases: &'a Databases,
    pub edit: Edit,
    /// As the step found it, at `now` and under `catalog`.
    pub database: Arc<Database>,
    now: Timestamp,
    catalog: CatalogVersion,
    pub queue: Queue,
    /// That of the schema that it stores, if it stores one.
    retention: Option<Retention>,
}

impl<'a> Step<'a> {
    pub async fn begin(databases: &'a Databases, edit: Edit, name: &str) -> Result<Self> {
        // Dropping the database deletes the queue, so this lock keeps that out too.
        let queue = edit.get(name).await?;
        let queue = queue.unwrap_or_else(|| Queue { database: name.into(), ..Queue::default() });
        let stamp = databases.0.client.now().await.map_err(from_txn)?;
        let Opened { database, catalog } = databases.0.catalog.open(name, stamp).await?;
        let version = edit.row(Own::Version.key(database.id)).await?;
        let version: Option<u64> = version.map(|row| record::decode(&row.value)).transpose()?;
        if version != Some(database.schema.version) {
            return Err(crate::error::aborted("the schema changed"));
        }
        Ok(Self {
            databases,
            edit,
            database,
            now: stamp.timestamp,
            catalog,
            queue,
            retention: None,
        })
    }

    /// Tells whether there is more to do.
    pub async fn commit(mut self) -> Result<bool> {
        if let Some(retention) = self.retention.take()
            && retention != Retention::of(&self.database.schema)
        {
            let mut info = self.edit.database(&self.database.name).await?;
            self.edit.retain(&mut info, retention, self.now);
            self.edit.put(&info.name, &info);
        }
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
        let mut operation = self.operation(&name).await?;
        let Some(mut position) = self.queue.position.take() else {
            return self.apply_statements(operation, Schema::clone(&self.database.schema)).await;
        };
        let stage = self.stage().await?;
        let (all, at) = (&stage.staged.work, position.work);
        let outcome = self.work(&mut position, &all[at]).await;
        let done = at as f64 + position.progress(&self.database, &all[at]);
        self.queue.position = Some(position);
        match outcome {
            Ok(true) => self.store_staged(&stage),
            Ok(false) if at + 1 < all.len() => self.enter_work(&stage, at + 1),
            Ok(false) => {
                progress_of(&mut operation).applied += 1;
                self.leave_stage(&stage.staged.write_only, &stage.dropped);
                return self.apply_statements(operation, stage.done).await;
            }
            Err(error) if is_transient(&error) => return Err(error),
            Err(error) => return self.fail(&name, error).await,
        }
        let percent = (99.0 * done / all.len() as f64) as u8;
        if percent > progress_of(&mut operation).percent {
            progress_of(&mut operation).percent = percent;
            self.edit.put(&name, &operation);
        }
        Ok(())
    }

    /// Has each lane do some of the pass, and says whether there is more to this work.
    async fn work(&mut self, position: &mut Position, work: &Work) -> Result<bool> {
        if position.pass == Pass::Compare && position.compared_at.is_none() {
            position.compared_at = Some(self.now);
            self.edit.put_key(Keep::key(self.database.id, KEEPER), &Keep::Since(self.now));
        }
        let lane = Lane {
            databases: self.databases.clone(),
            opened: Opened { database: self.database.clone(), catalog: self.catalog },
            work: work.clone(),
            pass: position.pass,
            at: position.compared_at.unwrap_or(self.now),
        };
        let mut lanes = JoinSet::new();
        for (order, piece) in position.pieces.drain(..position.pieces.len().min(LANES)).enumerate()
        {
            let done = lane.clone().run(piece.clone());
            lanes.spawn(async move { (order, piece, done.await) });
        }
        // All are waited for even if one fails, so that none writes after the change is undone.
        let mut results = lanes.join_all().await;
        results.sort_by_key(|result| result.0);
        for (_, piece, done) in results {
            position.note(piece, work.table(), done?);
        }
        Ok(!position.pieces.is_empty() || position.go_on(&self.database, work)?)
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
                match apply_ddl(&schema, id, &statement.text, &progress.proto_descriptors) {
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
                self.edit.put_key(Own::Stage.key(self.database.id), &stage);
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
        self.retention = Some(Retention::of(&schema));
        self.edit.put_schema(self.database.id, schema, self.database.schema.version + 1);
    }

    fn enter_work(&mut self, stage: &Stage, work: usize) {
        let table = stage.staged.write_only.table(stage.staged.work[work].table());
        let layout = &table.expect("the work is for this schema").layout;
        let whole = KeyRange::prefix(&layout.stored_key(self.database.id, []));
        let stretches = self.databases.0.client.map().owners_of(&whole).into_iter();
        let cuts = stretches.map(|(_, stretch)| stretch.start).collect();
        self.queue.position = Some(Position::new(work, pieces(&self.database, layout, cuts)));
        self.store_staged(stage);
    }

    /// Stores the schema that the position calls for. A change to a table aborts the transactions
    /// that used it, so once this commits, none that goes by the old rules can.
    fn store_staged(&mut self, stage: &Stage) {
        let Some(position) = &self.queue.position else { return };
        let remaining = &stage.staged.work[position.work..];
        let awaits_index = remaining.iter().any(|work| matches!(work, Work::BackfillIndex { .. }));
        let state_of = |tag| {
            let is_own =
                |work: &Work| matches!(*work, Work::BackfillIndex { index, .. } if index == tag);
            let place = stage.staged.work.iter().position(is_own)?;
            match (place.cmp(&position.work), position.pass) {
                (Equal, Pass::Fill) => Some(State::Filling),
                (Less, _) | (Equal, Pass::Compare | Pass::Locked { must_fail: true }) => {
                    Some(State::Filled)
                }
                _ => None,
            }
        };
        let mut schema = stage.staged.write_only.clone();
        for tag in stage.staged.work.iter().map(Work::table) {
            let Some(mut table) = schema.table(tag).map(|table| Table::clone(table)) else {
                continue;
            };
            // A new foreign key is checked through indexes, so it waits until they are filled.
            for key in table.foreign_keys.iter_mut().filter(|key| key.state != State::Public) {
                key.enforced &= !awaits_index;
            }
            for index in table.indexes.iter_mut().filter(|own| own.unique) {
                index.state = state_of(index.tag()).unwrap_or(index.state);
            }
            schema.put_table(table);
        }
        schema.version = self.database.schema.version;
        if schema != *self.database.schema {
            self.store(schema);
        }
    }

    fn leave_stage(&mut self, schema: &Schema, dropped: &[Tag]) {
        self.queue.position = None;
        self.edit.delete(Own::Stage.key(self.database.id));
        self.edit.delete(Keep::key(self.database.id, KEEPER));
        self.discard(schema, dropped);
    }

    /// Tables that have no rows are locked, so that they stay that way until the step commits.
    async fn has_rows(&self, work: &[Work]) -> Result<bool> {
        for table in
            work.iter().map(Work::table).filter(|&tag| self.database.schema.table(tag).is_some())
        {
            let first = self.databases.stretch(&self.database, table, Bytes::new(), 1).await?;
            if first.has_rows || first.next.is_some() {
                return Ok(true);
            }
            let (rows, rest) = lock_rows(&self.edit.txn, table, first.range).await?;
            if !rows.is_empty() || rest.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn operation(&self, name: &str) -> Result<Operation> {
        Operation::found(self.edit.get(name).await?, name)
    }

    async fn stage(&self) -> Result<Stage> {
        let row = self.edit.row(Own::Stage.key(self.database.id)).await?;
        Ok(record::decode(&row.unwrap_or_default().value)?)
    }
}

fn progress_of(operation: &mut Operation) -> &mut DdlProgress {
    match &mut operation.kind {
        OperationKind::UpdateDdl(progress) => progress,
        _ => unreachable!("only schema changes are queued"),
    }
}
