//! Work that is divided by ranges of keys: partitioned reads, queries and DML.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use toji_encoding::key::{self, DatabaseId};
use toji_encoding::{KeyRange, Span};
use toji_proto::google::spanner::v1 as api;
use toji_schema::{Error, Layout, Result, Tag, Value};
use toji_sql::{Plan, StatementKind};
use toji_txn::{Begin, Read};

use crate::error::{from_cluster, from_txn};
use crate::{Bound, Database, Databases, Snapshot, limits};

const ROWS_PER_TRANSACTION: usize = 1000;
const CONCURRENT_RANGES: usize = 8;

/// Some of a table's keys. A locked read locks all that it asks for, so work that goes through a
/// table piece by piece first finds each piece without locks.
pub(crate) struct Stretch {
    pub range: KeyRange,
    pub has_rows: bool,
    /// Where the next begins, unless this is the last.
    pub next: Option<Bytes>,
}

impl Databases {
    /// The keys from `start` on that at present hold at most so many of the table's rows.
    pub(crate) async fn stretch(
        &self,
        database: &Database,
        table: Tag,
        start: Bytes,
        max_rows: usize,
    ) -> Result<Stretch> {
        let whole = KeyRange::prefix(&database.table(table).layout.stored_key(database.id, []));
        let mut range = KeyRange::new(whole.start.max(start), whole.end);
        let mut rest =
            Read { tags: vec![table], max_rows, ..Read::new([Span::Range(range.clone())]) };
        let rows = self.0.client.read(self.now().await?, &mut rest).await.map_err(from_txn)?;
        let next = rest.spans.front().map(|span| span.start().clone());
        range.end = next.clone().unwrap_or(range.end);
        Ok(Stretch { range, has_rows: !rows.is_empty(), next })
    }

    /// Ranges that together hold every key of the database, cut where this layout's splits begin.
    pub async fn partitions(&self, snapshot: &Snapshot, layout: &Layout) -> Result<Vec<KeyRange>> {
        let id = snapshot.database.id;
        let range = KeyRange::prefix(&layout.stored_key(id, []));
        let splits = self.0.cluster.splits(range).await.map_err(from_cluster)?;
        // A query may join a root row with all that is interleaved in it.
        let between_roots =
            |boundary: &Bytes| id.key(key::root(DatabaseId::split(boundary).1)).into();
        let mut cuts: Vec<Bytes> =
            splits.iter().skip(1).map(|split| between_roots(&split.range.start)).collect();
        cuts.extend([id.range().start, id.range().end]);
        cuts.sort();
        cuts.dedup();
        Ok(cuts.windows(2).map(|pair| KeyRange::new(pair[0].clone(), pair[1].clone())).collect())
    }

    /// Runs an UPDATE or a DELETE in many small transactions, and counts the rows that it changed.
    pub async fn modify_partitioned(
        &self,
        name: &str,
        request: &api::ExecuteSqlRequest,
    ) -> Result<u64> {
        let database = self.snapshot(name, Bound::Strong).await?.database;
        let (_, table) = database.plan_partitioned(&request.sql, &request.param_types)?;
        let whole = KeyRange::prefix(&database.table(table).layout.stored_key(database.id, []));
        let cuts = self.0.client.boundaries(&whole).await.map_err(from_txn)?;
        let starts = [whole.start].into_iter().chain(cuts.clone());
        let ranges: Vec<_> = starts.zip(cuts.into_iter().chain([whole.end])).collect();
        stream::iter(ranges)
            .map(|(start, end)| self.modify_range(name, request, KeyRange::new(start, end)))
            .buffer_unordered(CONCURRENT_RANGES)
            .try_fold(0, |all, changed| std::future::ready(Ok(all + changed)))
            .await
    }

    /// The same for keys that one node has, one transaction after another.
    async fn modify_range(
        &self,
        name: &str,
        request: &api::ExecuteSqlRequest,
        KeyRange { mut start, end }: KeyRange,
    ) -> Result<u64> {
        let (mut size, mut changed) = (ROWS_PER_TRANSACTION, 0);
        let mut planned = None;
        loop {
            let snapshot = self.snapshot(name, Bound::Strong).await?;
            let database = &snapshot.database;
            let (_, (prepared, table)) = match &mut planned {
                Some(current @ (_, _)) if current.0 == database.since => current,
                stale => stale.insert((
                    database.since,
                    database.plan_partitioned(&request.sql, &request.param_types)?,
                )),
            };
            if !matches!(prepared.plan.kind(), StatementKind::Update | StatementKind::Delete) {
                return Err(Error::invalid("Partitioned DML must be an UPDATE or a DELETE"));
            }
            let parameters = prepared.plan.bind(request.params.as_ref())?;
            let Stretch { range, next, .. } =
                self.stretch(database, *table, start.clone(), size).await?;
            let range = KeyRange::new(range.start, range.end.min(end.clone()));
            match self.modify_partition(&snapshot, &prepared.plan, parameters, range).await {
                Ok(Some(count)) => changed += count,
                Ok(None) => continue,
                Err(error) if size > 1 && self.is_too_large(&error) => {
                    size /= 2;
                    continue;
                }
                Err(error) => return Err(error),
            }
            let Some(next) = next.filter(|next| *next < end) else { return Ok(changed) };
            start = next;
        }
    }

    /// Gives nothing if the schema has changed under the plan.
    async fn modify_partition(
        &self,
        snapshot: &Snapshot,
        plan: &Plan,
        parameters: Vec<Value>,
        range: KeyRange,
    ) -> Result<Option<u64>> {
        // A partition with nothing to change is left unlocked.
        let mut trial = snapshot.statement(self);
        trial.within = Some(range.clone());
        if plan.modify(&trial, parameters.clone()).await.is_ok_and(|trial| trial.row_count == 0) {
            return Ok(Some(0));
        }
        let (database, parameters, range) = (&snapshot.database, &parameters, &range);
        self.attempt(Begin::default(), |txn| async move {
            let transaction = self.resume(&database.name, txn, snapshot.timestamp).await?;
            if transaction.database()?.since != database.since {
                return Ok(None);
            }
            let modify =
                transaction.modify(database.clone(), plan, parameters.clone(), Some(range.clone()));
            let count = modify.await?.row_count;
            transaction.commit(&[]).await.and(Ok(Some(count)))
        })
        .await
    }

    fn is_too_large(&self, error: &Error) -> bool {
        let limits = [limits::MUTATIONS, limits::COMMIT_BYTES].map(|limit| limit.exceeded());
        limits.contains(error) || *error == self.0.write_memory.too_small()
    }
}
