//! Index entries. Every old one is removed before any new one is added.
//!
//! A unique index has one key for all the rows that would clash. While it is write-only, old rows
//! may really clash, and the entry at a row's key may be another row's or be missing. So then each
//! entry is read, and its owner checked, before it is touched. But while it is being filled in bulk,
//! a row's entry may be yet to arrive, so one that goes is deleted unseen, whoever's it is.

use bytes::Bytes;
use toji_schema::{Index, Result, State, Table, Value};

use super::rows::check_key_size;
use super::{Change, Key, Rule, Writer};

/// A row's entry in an index.
pub(super) struct IndexEntry<'a> {
    table: &'a Table,
    index: &'a Index,
    /// The stored key of the row.
    owner: Bytes,
    key: Key,
    cells: Bytes,
    slots: Vec<u32>,
    /// Whether the row had an entry with this key already.
    keeps_key: bool,
}

impl IndexEntry<'_> {
    fn may_be_anothers(&self) -> bool {
        self.index.unique && self.index.state != State::Public
    }
}

impl<'a> Writer<'a> {
    pub(super) fn index_entry(
        &self,
        table: &'a Table,
        index: &'a Index,
        owner: &Bytes,
        row: Option<&[Value]>,
    ) -> Option<IndexEntry<'a>> {
        let row = row.filter(|row| index.includes(row))?;
        let mut cells = Vec::new();
        let slots = index.layout.put_cells(&mut cells, table, row);
        let key = self.key(&index.layout, index.layout.key_of(row));
        Some(IndexEntry {
            table,
            index,
            owner: owner.clone(),
            key,
            cells: cells.into(),
            slots,
            keeps_key: false,
        })
    }

    /// A changed row's entry in each index, before and after.
    fn entry_pairs(&self, key: &Bytes) -> impl Iterator<Item = [Option<IndexEntry<'a>>; 2]> {
        let change = &self.changes[key];
        let table = &*change.rules.table;
        table.indexes.iter().map(move |index| {
            [&change.before, &change.after]
                .map(|row| self.index_entry(table, index, key, row.as_deref()))
        })
    }

    pub(super) async fn remove_index_entries(&mut self, keys: &[Bytes]) -> Result<()> {
        let had_row = keys.iter().filter(|key| self.changes[*key].before.is_some());
        let gone = had_row
            .flat_map(|key| self.entry_pairs(key))
            .filter_map(|[old, new]| old.filter(|old| new.is_none_or(|new| new.key != old.key)));
        let gone: Vec<_> = gone.collect();
        self.fetch_unsure(&gone).await?;
        for entry in gone {
            let is_removed = match entry.index.state {
                State::Public => self.exists(&entry.key) == Some(false),
                _ => self
                    .own
                    .entries
                    .get(&entry.key.bytes)
                    .is_some_and(|own| own.change == Change::Delete),
            };
            let is_spared = entry.may_be_anothers()
                && entry.index.state != State::Filling
                && !self.is_owner(&entry)?;
            if !is_removed && !is_spared {
                self.count(1)?;
                self.entry_mut(&entry.key, 0)?.delete();
            }
        }
        Ok(())
    }

    pub(super) async fn add_index_entries(&mut self) -> Result<()> {
        let mut added = Vec::new();
        for (key, change) in &self.changes {
            let Some(row) = &change.after else { continue };
            for [old, new] in self.entry_pairs(key) {
                let Some(new) = new else { continue };
                let old = old.filter(|old| old.key == new.key);
                if old.as_ref().is_none_or(|old| old.cells != new.cells)
                    || self.own.is_cleared(&new.key.bytes)
                {
                    check_key_size(&new.index.layout, row)?;
                    added.push(IndexEntry { keeps_key: old.is_some(), ..new });
                }
            }
        }
        self.put_index_entries(added).await
    }

    pub(super) async fn put_index_entries(&mut self, entries: Vec<IndexEntry<'a>>) -> Result<()> {
        self.fetch_unsure(&entries).await?;
        for entry in entries {
            let is_own =
                if entry.may_be_anothers() { self.is_owner(&entry)? } else { entry.keeps_key };
            if entry.index.unique && !is_own {
                self.require(&entry.key, Rule::UniqueIn(entry.table.tag()))?;
            }
            self.count(1)?;
            self.put(&entry.key, entry.cells, entry.slots)?;
        }
        Ok(())
    }

    async fn fetch_unsure(&self, entries: &[IndexEntry<'a>]) -> Result<()> {
        let unsure = entries.iter().filter(|entry| entry.may_be_anothers());
        self.fetch(unsure.map(|entry| entry.key.clone()).collect()).await
    }

    /// Whether what is stored at the entry's key belongs to the entry's row.
    fn is_owner(&self, entry: &IndexEntry) -> Result<bool> {
        let Some(cells) = self.current(&entry.key)? else { return Ok(false) };
        let row = entry.index.layout.decode(entry.table, &entry.key.bytes, &cells)?;
        let primary = &entry.table.layout;
        Ok(self.key(primary, primary.key_of(&row)).bytes == entry.owner)
    }
}
