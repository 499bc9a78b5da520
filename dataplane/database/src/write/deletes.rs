//! Deletes, and their cascade to interleaved rows.

use bytes::Bytes;
use toji_encoding::key::{self, DatabaseId};
use toji_encoding::{KeyRange, Span};
use toji_schema::{Error, OnDelete, Result, Value, sort_spans};
use toji_txn::Read;

use super::expectation::describe_key;
use super::{Key, Origin, Rules, Writer};
use crate::statement::FOR_UPDATE;

/// Up to here rows are deleted one by one, since every later read pays a little for a range delete.
const FEW_ROWS: usize = 1000;

/// Whether the spans name each row that is deleted, so that there are none to look for.
fn names_every_row(rules: &Rules, spans: &[Span]) -> bool {
    rules.family.len() == 1 && spans.iter().all(|span| matches!(span, Span::Key(_)))
}

pub(super) fn rows_to_read(rules: &Rules, spans: &[Span]) -> impl Iterator<Item = Key> {
    let spans = if rules.is_tracked && names_every_row(rules, spans) { spans } else { &[] };
    let tag = rules.table.tag();
    spans.iter().map(move |span| Key::stored(span.start().clone(), tag))
}

impl<'a> Writer<'a> {
    pub(super) async fn delete(&mut self, rules: &'a Rules, spans: Vec<Span>) -> Result<()> {
        if !names_every_row(rules, &spans) {
            return self.delete_found(rules, spans, None).await;
        }
        let keys = spans.iter().map(|span| Key::stored(span.start().clone(), rules.table.tag()));
        self.fetch(rows_to_read(rules, &spans).collect()).await?;
        for key in keys.collect::<Vec<_>>() {
            match if rules.is_tracked { self.current(&key)? } else { Some(Bytes::new()) } {
                Some(cells) => self.delete_row(rules, &key, &cells, false).await?,
                None => continue,
            }
        }
        Ok(())
    }

    /// Deletes the rows in these spans with all that is interleaved in them.
    /// The row of `replaced` is about to be written again, so what refers to it stays.
    pub(super) async fn delete_found(
        &mut self,
        rules: &'a Rules,
        spans: Vec<Span>,
        replaced: Option<&Key>,
    ) -> Result<()> {
        let with_children = |span| match span {
            Span::Key(key) if rules.family.len() > 1 => Span::Range(KeyRange::prefix(&key)),
            span => span,
        };
        let mut spans = spans.into_iter().map(with_children).collect();
        sort_spans(&mut spans);
        let mut read = Read { tags: rules.family.clone(), max_rows: FEW_ROWS, ..Read::new(spans) };

        self.tables.extend(&rules.family);
        let mut found = 0;
        while !read.is_done() {
            if found >= FEW_ROWS && rules.is_self_contained && self.origin == Origin::Commit {
                return read.spans.iter().try_for_each(|span| self.clear(rules, span));
            }
            for (key, cells) in self.scan(&mut read, FOR_UPDATE).await? {
                let tag = key::last_tag(DatabaseId::split(&key).1);
                let own = self.rules(tag.ok_or(toji_encoding::Error::Malformed("key"))?)?;
                let (table, key) = (&own.table, Key::stored(key, own.table.tag()));
                let stays = table.parent.is_some_and(|p| p.on_delete == Some(OnDelete::NoAction));
                if stays && key.tag != rules.table.tag() {
                    return Err(Error::precondition(format!(
                        "Integrity constraint violation during DELETE/REPLACE. Found child row {} \
                         in table {}.",
                        describe_key(table, &table.layout, &key.bytes),
                        table.name
                    )));
                }
                let is_replaced = replaced.is_some_and(|replaced| replaced.bytes == key.bytes);
                self.delete_row(own, &key, &cells, is_replaced).await?;
                found += 1;
            }
        }
        Ok(())
    }

    async fn delete_row(
        &mut self,
        rules: &'a Rules,
        key: &Key,
        cells: &[u8],
        is_replaced: bool,
    ) -> Result<()> {
        self.entry_mut(key, 0)?.delete();
        if !rules.is_tracked {
            return Ok(());
        }
        let before: Vec<Value> = rules.decode(self.statement, &key.bytes, cells).await?;
        let cascades = rules.references.iter().find(|(_, key)| key.on_delete == OnDelete::Cascade);
        let is_new = self.changes.get(&key.bytes).is_some_and(|change| change.before.is_none());
        if let (Some((_, foreign_key)), true, false) = (cascades, is_new, is_replaced) {
            return Err(Error::precondition(format!(
                "Cannot write row {} of table {} and delete it in the same commit, because the \
                 foreign key `{}` cascades from it.",
                describe_key(&rules.table, &rules.table.layout, &key.bytes),
                rules.table.name,
                foreign_key.name
            )));
        }
        self.track(rules, key, Some(before), None);
        if let Some(change) = self.changes.get_mut(&key.bytes) {
            change.was_deleted |= !is_replaced;
        }
        Ok(())
    }

    /// Deletes everything in a span of a self-contained table without looking at it.
    fn clear(&mut self, rules: &Rules, span: &Span) -> Result<()> {
        let range = match span {
            Span::Key(key) => KeyRange::prefix(key),
            Span::Range(range) => range.clone(),
        };
        let bounds = || &range.start..&range.end;
        let buffers = [&self.own, &*self.writing.earlier];
        let buffered = buffers.iter().flat_map(|buffer| buffer.entries.range::<Bytes, _>(bounds()));
        for key in buffered.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.entry_mut(&Key::stored(key, rules.table.tag()), 0)?.delete();
        }
        self.changes.range_mut::<Bytes, _>(bounds()).for_each(|(_, change)| change.after = None);
        self.own.clear(range);
        Ok(())
    }
}
