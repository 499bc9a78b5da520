//! Erasing the data of dropped tables, indexes and sequences.

use serde::{Deserialize, Serialize};
use toji_encoding::{KeyRange, Span};
use toji_schema::{Result, Schema, State, Tag};
use toji_txn::Read;

use super::step::Step;
use crate::error::from_txn;
use crate::records::Own;

const ROWS_PER_STEP: usize = 4000;

/// The rows of something that was interleaved, which have to be picked out from among others.
#[derive(Serialize, Deserialize)]
pub(super) struct Garbage {
    tag: Tag,
    remaining: KeyRange,
}

impl Step<'_> {
    /// `schema` is one that still has them.
    pub fn discard(&mut self, schema: &Schema, dropped: &[Tag]) {
        let id = self.database.id;
        // What this very step created has no data.
        for &tag in dropped.iter().filter(|&&tag| tag <= self.database.schema.last_tag) {
            let layouts = schema.tables().flat_map(|table| {
                table.indexes.iter().map(|index| &index.layout).chain([&table.layout])
            });
            let Some(layout) = { layouts }.find(|layout| layout.tag() == tag) else {
                self.edit.delete(Own::Counter(tag).key(id));
                continue;
            };
            let remaining = KeyRange::prefix(&layout.stored_key(id, []));
            match layout.levels.len() {
                1 => self.edit.delete_range(remaining),
                _ => self.queue.garbage.push(Garbage { tag, remaining }),
            }
        }
    }

    /// A step that a cancellation overtook may have gone on to write entries of the index that it
    /// was filling. `before` is the schema that the step had.
    pub fn discard_again(&mut self, before: &Schema) {
        let indexes =
            before.tables().flat_map(|table| table.indexes.iter().map(move |own| (table, own)));
        let now = &self.database.schema;
        let gone = indexes.filter(|(table, index)| {
            index.state != State::Public
                && now.table(table.tag()).is_none_or(|table| table.index(index.tag()).is_none())
        });
        self.discard(before, &gone.map(|(_, index)| index.tag()).collect::<Vec<_>>());
    }

    /// Nothing writes to garbage, so finding it takes no locks.
    pub async fn erase_garbage(&mut self) -> Result<()> {
        let Some(Garbage { tag, remaining }) = self.queue.garbage.pop() else { return Ok(()) };
        let mut read = Read {
            tags: vec![tag],
            max_rows: ROWS_PER_STEP,
            ..Read::new([Span::Range(remaining)])
        };
        let now = self.databases.now().await?;
        for row in self.databases.0.client.read(now, &mut read).await.map_err(from_txn)? {
            self.edit.delete(row.key);
        }
        self.queue
            .garbage
            .extend(read.spans.front().map(|span| Garbage { tag, remaining: span.to_range() }));
        Ok(())
    }
}
