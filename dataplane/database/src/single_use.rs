//! Commits of mutations alone, in a transaction that the client never sees.

use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use toji_proto::google::spanner::v1::Mutation;
use toji_proto::google::spanner::v1::mutation::Operation;
use toji_schema::{Code, Result, Value};
use toji_txn::{Begin, Committed, RequestId};

use crate::error::from_txn;
use crate::{Database, Databases};

impl Databases {
    /// Applies a named `request` once, however often it is sent. Aborts are retried here.
    /// The tag names it in the statistics. The note of the outcome is the mutation count.
    pub async fn write(
        &self,
        name: &str,
        (mutations, tag): (&[Mutation], &str),
        request: Option<u128>,
    ) -> Result<Committed> {
        let outcome = self.try_write(name, (mutations, tag), request).await;
        match (&outcome, request) {
            // An insert that is sent again meets its own row.
            (Err(error), Some(request)) if error.code != Code::Unavailable => {
                let earlier =
                    Box::pin(self.0.client.find_request(request)).await.map_err(from_txn)?;
                earlier.map_or(outcome, Ok)
            }
            _ => outcome,
        }
    }

    async fn try_write(
        &self,
        name: &str,
        (mutations, tag): (&[Mutation], &str),
        request: Option<u128>,
    ) -> Result<Committed> {
        let has_tried = &AtomicBool::new(false);
        loop {
            let mut database = self.open_cached(name).await?.database;
            let mut anchor = request.and_then(|_| anchor_of(&database, mutations));
            if request.is_some() && anchor.is_none() {
                database = Box::pin(self.open_now(name)).await?.database;
                anchor = anchor_of(&database, mutations);
            }
            let anchor = anchor.unwrap_or_else(|| database.id.range().start);
            let begin =
                Begin { priority: None, request: request.map(|name| RequestId { name, anchor }) };
            let since = database.since;
            let attempt = self.attempt(begin, |txn| async move {
                let began = txn.id().begin;
                let transaction = self.resume(name, txn, began).await?;
                transaction.set_tag(tag);
                if has_tried.swap(true, Ordering::Relaxed) {
                    transaction.tracking.lock().note_retry();
                }
                match transaction.database()?.since == since {
                    true => transaction.commit(mutations).await.map(Some),
                    // The anchor may be different under the new schema.
                    false => Ok(None),
                }
            });
            if let Some(committed) = attempt.await? {
                return Ok(committed);
            }
        }
    }
}

/// A key that every pod derives alike from the same request, so that one node sees every copy of
/// it. It is as much as is given of the first row's key, whose node is in the commit anyway.
pub(crate) fn anchor_of(database: &Database, mutations: &[Mutation]) -> Option<Bytes> {
    use Operation::*;
    let (table, columns, values) = match mutations.first()?.operation.as_ref()? {
        Insert(write) | Update(write) | InsertOrUpdate(write) | Replace(write) => {
            (&write.table, Some(&write.columns), write.values.first())
        }
        Delete(delete) => (&delete.table, None, delete.key_set.as_ref()?.keys.first()),
        Send(_) | Ack(_) => return None,
    };
    let table = database.schema.table_named(table)?;
    let key = table.layout.key.iter().enumerate().map_while(|(position, part)| {
        let column = &table.columns[part.column];
        let at = match columns {
            Some(names) => names.iter().position(|name| name.eq_ignore_ascii_case(&column.name))?,
            None => position,
        };
        Value::from_wire(values?.values.get(at)?, &column.ty)
    });
    Some(table.layout.stored_key(database.id, &key.collect::<Vec<_>>()).into())
}
