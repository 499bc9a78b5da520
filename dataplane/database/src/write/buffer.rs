use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Included, Unbounded};

use bytes::Bytes;
use toji_encoding::{KeyRange, Span, key, row};
use toji_schema::{Error, Result, Tag, sort_spans};
use toji_txn::{Change, Expect, Read, Slots, Write};

use super::expectation::Expectation;
use crate::Database;
use crate::paging::{covered, put_back, side_of};
use crate::statement::Rows;

/// Writes that are not committed yet, with one entry for each key.
#[derive(Clone, Default)]
pub(crate) struct Buffer {
    pub(super) entries: BTreeMap<Bytes, Entry>,
    /// Disjoint ranges, from start to end, whose committed rows are all deleted. Entries count on
    /// top of them.
    cleared: BTreeMap<Bytes, Bytes>,
    /// Of all that was written, even if it was then overwritten.
    pub(super) bytes: usize,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub tag: Tag,
    /// `Check` stands for a row that is taken to exist, and is left as it is.
    pub change: Change,
    pub slots: Slots,
    /// What was assumed of the committed row, and has yet to be confirmed.
    pub expectation: Option<Expectation>,
}

impl Entry {
    /// The row's cells after this entry, given those before it.
    pub fn applied_to(&self, before: Option<Bytes>) -> Result<Option<Bytes>> {
        Ok(match &self.change {
            Change::Put(cells) => Some(cells.clone()),
            Change::Merge(patch) => Some(row::merge(&before.unwrap_or_default(), patch)?.into()),
            Change::Delete | Change::DeleteUntil(_) => None,
            Change::Check => before,
            Change::Load(_) => unreachable!("a buffer holds no files"),
        })
    }

    /// Sets or clears the cells of `patch`, of which those in `slots` await the commit timestamp.
    pub fn patch(&mut self, patch: Vec<u8>, slots: Vec<u32>) -> Result<()> {
        let patched = |number: &u32| row::cells(&patch).flatten().any(|cell| cell.0 == *number);
        self.slots.in_cells.retain(|number| !patched(number));
        self.slots.in_cells.extend(slots);
        self.change = match &self.change {
            Change::Check => Change::Merge(patch.into()),
            Change::Put(cells) => Change::Put(row::merge(cells, &patch)?.into()),
            Change::Delete | Change::DeleteUntil(_) => Change::Put(row::merge(&[], &patch)?.into()),
            Change::Load(_) => unreachable!("a buffer holds no files"),
            Change::Merge(earlier) => {
                let cells = row::cells(earlier).chain(row::cells(&patch));
                let mut both = Vec::with_capacity(earlier.len() + patch.len());
                for (number, bytes) in cells.collect::<Result<BTreeMap<_, _>, _>>()? {
                    row::put(&mut both, number, bytes);
                }
                Change::Merge(both.into())
            }
        };
        Ok(())
    }

    pub fn delete(&mut self) {
        self.change = Change::Delete;
        self.slots.in_cells.clear();
    }

    fn needs_write(&self) -> bool {
        match self.change {
            Change::Check => self.expectation.is_some(),
            // A key with a slot was never committed, so there is nothing to delete.
            Change::Delete => self.slots.in_key.is_empty(),
            _ => true,
        }
    }
}

impl Buffer {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.cleared.is_empty()
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes + self.entries.len() * 2 * size_of::<(Bytes, Entry)>()
    }

    pub(super) fn is_cleared(&self, key: &[u8]) -> bool {
        let before = self.cleared.range::<[u8], _>((Unbounded, Included(key))).next_back();
        before.is_some_and(|(_, end)| key < &end[..])
    }

    pub(super) fn clear(&mut self, KeyRange { mut start, mut end }: KeyRange) {
        while let Some((from, to)) = self.cleared.range::<Bytes, _>(..=&end).next_back()
            && *to >= start
        {
            let (from, to) = (from.clone(), to.clone());
            self.cleared.remove(&from);
            (start, end) = (start.min(from), end.max(to));
        }
        self.cleared.insert(start, end);
    }

    fn cleared(&self) -> impl Iterator<Item = KeyRange> {
        self.cleared.iter().map(|(start, end)| KeyRange::new(start.clone(), end.clone()))
    }

    /// Takes in the writes of a statement, whose entries already include those that they replace.
    pub fn absorb(&mut self, later: Self) {
        if self.is_empty() {
            *self = later;
            return;
        }
        later.cleared().for_each(|range| self.clear(range));
        self.entries.extend(later.entries);
        self.bytes += later.bytes;
    }

    /// A page of `read` as it is after these writes. `asked` are the spans that it had before.
    /// If there are more writes than fit in a page, the rest of the page is left to be read again.
    pub fn overlay(&self, mut rows: Rows, asked: VecDeque<Span>, read: &mut Read) -> Result<Rows> {
        rows.retain(|(key, _)| !self.is_cleared(key));
        let within = |span: &Span| match span {
            Span::Key(key) => self.entries.range::<Bytes, _>(key..=key),
            Span::Range(range) => self.entries.range::<Bytes, _>(&range.start..&range.end),
        };
        let wanted = |entry: &Entry| read.tags.is_empty() || read.tags.contains(&entry.tag);
        let (covered, reverse) = (covered(asked, read), read.reverse);
        let mut entries = covered.iter().flat_map(within).filter(|(_, entry)| wanted(entry));
        let mut entries =
            std::iter::from_fn(|| if reverse { entries.next_back() } else { entries.next() })
                .peekable();
        if entries.peek().is_none() {
            return Ok(rows);
        }
        let mut page = BTreeMap::from_iter(rows);
        for (key, entry) in entries.by_ref().take(read.max_rows.max(1)) {
            let cells = entry.applied_to(page.remove(key))?;
            page.extend(cells.map(|cells| (key.clone(), cells)));
        }
        if let Some((next, _)) = entries.next() {
            let edge = if reverse { key::successor(next).into() } else { next.clone() };
            let rest = side_of(edge, reverse);
            page.retain(|key, _| !rest.contains(key));
            let unread = covered.iter().filter_map(|span| span.clip(&rest)).collect();
            put_back(&mut read.spans, unread, reverse);
        }
        Ok(if reverse { page.into_iter().rev().collect() } else { page.into_iter().collect() })
    }

    /// The committed keys that are changed.
    pub fn spans(&self) -> Vec<Span> {
        let changed = self.entries.iter().filter(|(_, entry)| entry.change != Change::Check);
        let keys = changed.map(|(key, _)| Span::Key(key.clone()));
        let mut spans = keys.chain(self.cleared().map(Span::Range)).collect();
        sort_spans(&mut spans);
        spans
    }

    pub fn into_writes(self) -> (Vec<Write>, Expectations) {
        let mut cleared = self.cleared().collect::<Vec<_>>().into_iter().peekable();
        let clear = |range: KeyRange| Write::new(range.start, Change::DeleteUntil(range.end));
        let (mut writes, mut expectations) = (Vec::with_capacity(self.entries.len()), Vec::new());
        for (key, entry) in self.entries.into_iter().filter(|(_, entry)| entry.needs_write()) {
            while let Some(range) = cleared.next_if(|range| range.start <= key) {
                writes.push(clear(range));
            }
            let mut expect = Expect::Anything;
            if let Some(expectation) = entry.expectation {
                expect =
                    if expectation.rule.wants_row() { Expect::Present } else { Expect::Absent };
                expectations.push((writes.len(), key.clone(), entry.tag, expectation));
            }
            writes.push(Write { key, change: entry.change, expect, slots: entry.slots });
        }
        writes.extend(cleared.map(clear));
        (writes, Expectations(expectations))
    }
}

/// Why each write of a commit expects what it does.
pub(crate) struct Expectations(Vec<(usize, Bytes, Tag, Expectation)>);

impl Expectations {
    pub fn error(&self, database: &Database, write: usize) -> Error {
        match self.0.iter().find(|expectation| expectation.0 == write) {
            Some((_, key, tag, expectation)) => expectation.rule.error(database, *tag, key),
            None => crate::error::from_txn(toji_txn::Error::Unexpected { write }),
        }
    }
}
