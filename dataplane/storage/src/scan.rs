use bytes::{Bytes, BytesMut};
use toji_encoding::key::{self, DatabaseId};
use toji_encoding::{KeyRange, Timestamp};

use crate::cursor::{Merge, SplitKey, Walk};
use crate::memtable::visible;
use crate::{Error, Memtable, RangeDelete, Row, Store, Tree, Version};

/// Bounds the time for which a scan holds up the log, which is waiting to write the memtable.
const MAX_MEMTABLE_KEYS: usize = 1024;

/// What a page may still take.
#[derive(Debug)]
pub struct Budget {
    pub rows: usize,
    pub bytes: usize,
    /// Counts the keys that are passed over too, so that a page's time is bounded.
    pub keys: usize,
    /// When any of the keys so far last changed, if only by a delete.
    pub changed_at: Timestamp,
}

impl Budget {
    pub fn new(rows: usize, bytes: usize, keys: usize) -> Self {
        Self { rows, bytes, keys, changed_at: Timestamp::default() }
    }

    pub fn is_spent(&self) -> bool {
        self.rows == 0 || self.bytes == 0 || self.keys == 0
    }

    /// Counts a key, and returns its row if it has one.
    #[inline]
    pub fn spend(&mut self, key: Bytes, version: Option<Version>) -> Option<Row> {
        self.keys = self.keys.saturating_sub(1);
        let Version { timestamp, value } = version?;
        self.changed_at = self.changed_at.max(timestamp);
        let row = Row { key, value: value?, timestamp };
        self.rows = self.rows.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(row.key.len() + row.value.len());
        Some(row)
    }
}

/// One page of a range at a timestamp. It first copies what it needs from the memtables, while
/// its caller keeps them still, and then merges that with the files, which may take a while.
pub struct Scan<'a> {
    /// Shrinks to the part for which the memtables have been copied.
    range: KeyRange,
    at: Timestamp,
    reverse: bool,
    tags: &'a [u32],
    recent: Vec<(Bytes, Version)>,
    deletes: Vec<RangeDelete>,
    keys: KeySpace,
}

/// Lets a page's keys share a few allocations.
#[derive(Default)]
struct KeySpace {
    bytes: BytesMut,
    used: usize,
}

impl KeySpace {
    #[inline]
    fn join(&mut self, (database, key): SplitKey<'_>) -> Bytes {
        let length = DatabaseId::LENGTH + key.len();
        if self.bytes.capacity() < length {
            self.bytes = BytesMut::with_capacity(self.used.max(8 * length));
        }
        self.used += length;
        self.bytes.extend_from_slice(&database.prefix());
        self.bytes.extend_from_slice(key);
        self.bytes.split().freeze()
    }
}

#[inline]
fn has_tag(tags: &[u32], key: &[u8]) -> bool {
    tags.is_empty() || key::last_tag(key).is_some_and(|tag| tags.contains(&tag))
}

impl<'a> Scan<'a> {
    /// Gives only keys whose last tag is among `tags`, unless there are none.
    pub fn new(range: KeyRange, at: Timestamp, reverse: bool, tags: &'a [u32]) -> Self {
        Self {
            range,
            at,
            reverse,
            tags,
            recent: Vec::new(),
            deletes: Vec::new(),
            keys: KeySpace::default(),
        }
    }

    pub fn include(&mut self, memtable: &Memtable, budget: &Budget) {
        let mut keys = memtable.range(&self.range);
        let (mut seen, mut live) = (0, 0);
        while let Some((key, versions)) = if self.reverse { keys.next_back() } else { keys.next() }
        {
            if seen == MAX_MEMTABLE_KEYS || live == budget.rows {
                self.range = self.before(key);
                break;
            }
            seen += 1;
            if let Some(version) = visible(versions, self.at).filter(|_| self.wants(key)) {
                live += usize::from(version.value.is_some());
                self.recent.push((self.keys.join(DatabaseId::split(key)), version.clone()));
            }
        }
        self.deletes.extend(memtable.range_deletes().iter().filter_map(|d| d.clip(&self.range)));
    }

    /// Adds the rows to `rows`, and returns the part of the range that they cover.
    pub async fn finish(
        mut self,
        store: &Store,
        tree: &Tree,
        budget: &mut Budget,
        rows: &mut Vec<Row>,
    ) -> Result<KeyRange, Error> {
        let mut recent = std::mem::take(&mut self.recent);
        recent.retain(|(key, _)| self.range.contains(key));
        recent.sort_by(|a, b| if self.reverse { b.0.cmp(&a.0) } else { a.0.cmp(&b.0) });
        let mut recent = recent.into_iter().peekable();

        self.deletes.extend(Merge::range_deletes(store, tree.runs(), &self.range).await?);
        let walk = if self.reverse { Walk::Backward } else { Walk::Forward };
        let mut files = Merge::open(store, tree.runs(), &self.range, walk).await?;
        loop {
            if !self.reverse && self.deletes.is_empty() && !budget.is_spent() {
                let limit = recent.peek().map(|(key, _)| DatabaseId::split(key));
                files.skim(limit, self.at, |key, newest| {
                    match newest.filter(|_| has_tag(self.tags, key.1)) {
                        Some((block, entry)) => {
                            let version = block.version(&entry);
                            rows.extend(budget.spend(self.keys.join(key), Some(version)));
                        }
                        None => budget.keys -= 1,
                    }
                    !budget.is_spent()
                });
            }
            let in_memory = recent.peek().map(|(key, _)| key);
            let key = match (files.next_key(), in_memory) {
                (None, None) => return Ok(self.range.clone()),
                (None, Some(key)) => key.clone(),
                (Some(stored), Some(key)) if (DatabaseId::split(key) < stored) != self.reverse => {
                    key.clone()
                }
                (Some(stored), _) => self.keys.join(stored),
            };
            if budget.is_spent() {
                return Ok(self.before(&key));
            }

            let mut newest = RangeDelete::covering(&self.deletes, &key, self.at);
            while let Some((_, version)) = recent.next_if(|(own, _)| *own == key) {
                newest = Version::newest(newest, Some(version));
            }
            let wanted = self.wants(&key);
            files
                .take(DatabaseId::split(&key), self.at, |block, entry| {
                    let is_older = newest.as_ref().is_some_and(|v| entry.timestamp < v.timestamp);
                    if wanted && entry.timestamp <= self.at && !is_older {
                        newest = Version::newest(newest.take(), Some(block.version(&entry)));
                    }
                })
                .await?;
            rows.extend(budget.spend(key, newest));
        }
    }

    fn wants(&self, stored_key: &[u8]) -> bool {
        has_tag(self.tags, &stored_key[DatabaseId::LENGTH..])
    }

    /// The part of the range that the scan passes before it meets `key`.
    fn before(&self, key: &[u8]) -> KeyRange {
        match self.reverse {
            true => KeyRange::new(key::successor(key), self.range.end.clone()),
            false => KeyRange::new(self.range.start.clone(), key.to_vec()),
        }
    }
}
