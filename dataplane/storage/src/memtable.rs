use std::collections::BTreeMap;
use std::ops::Bound;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use toji_encoding::{KeyRange, Timestamp};

use crate::{RangeDelete, Version};

/// What the tree and the allocator spend on a version, beside its bytes.
const OVERHEAD_BYTES: usize = 160;

/// Most keys lie within the tree's own nodes, so a search misses the processor's cache less often.
type Key = SmallVec<u8, 32>;
/// A key's versions, oldest first.
type Versions = SmallVec<Version, 1>;

/// The versions that are not in a file yet. Only the log writes to it, so it has no lock of its own.
#[derive(Debug, Clone, Default)]
pub struct Memtable {
    rows: BTreeMap<Key, Versions>,
    range_deletes: Vec<RangeDelete>,
    bytes: usize,
}

impl Memtable {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn insert(&mut self, key: &[u8], version: Version) {
        self.bytes += size(key, &version);
        let versions = self.rows.entry(Key::from(key)).or_default();
        match versions.binary_search_by_key(&version.timestamp, |own| own.timestamp) {
            Ok(same) => versions[same] = version,
            Err(place) => versions.insert(place, version),
        }
    }

    /// The range must lie within one database.
    pub fn delete_range(&mut self, delete: RangeDelete) {
        self.bytes += OVERHEAD_BYTES + delete.range.start.len() + delete.range.end.len();
        self.range_deletes.push(delete);
    }

    pub fn get(&self, key: &[u8], at: Timestamp) -> Option<Version> {
        let version = self.rows.get(key).and_then(|versions| visible(versions, at)).cloned();
        Version::newest(version, RangeDelete::covering(&self.range_deletes, key, at))
    }

    pub fn has_any_in(&self, range: &KeyRange) -> bool {
        self.range(range).next().is_some()
            || self.range_deletes.iter().any(|d| d.range.overlaps(range))
    }

    /// Whether `range` holds more than so many bytes.
    pub fn exceeds(&self, range: &KeyRange, mut bytes: usize) -> bool {
        let mut sizes = self
            .range(range)
            .flat_map(|(key, versions)| versions.iter().map(|version| size(key, version)));
        sizes.any(|size| bytes.checked_sub(size).map(|less| bytes = less).is_none())
    }

    /// Adds all that `other` holds within `range`.
    pub fn absorb(&mut self, other: &Self, range: &KeyRange) {
        for (key, versions) in other.range(range) {
            versions.iter().for_each(|version| self.insert(key, version.clone()));
        }
        other.range_deletes.iter().filter_map(|d| d.clip(range)).for_each(|d| self.delete_range(d));
    }

    /// Drops all within `range`. The size stays, since the log still holds those writes.
    pub fn forget(&mut self, range: &KeyRange) {
        self.rows
            .extract_if(Key::from(&range.start[..])..Key::from(&range.end[..]), |_, _| true)
            .for_each(drop);
        let outside = |RangeDelete { range: own, timestamp }| {
            own.without(range).map(move |range| RangeDelete { range, timestamp })
        };
        self.range_deletes = self.range_deletes.drain(..).flat_map(outside).collect();
    }

    pub(crate) fn range(
        &self,
        range: &KeyRange,
    ) -> impl DoubleEndedIterator<Item = (&Key, &Versions)> + use<'_> {
        self.rows.range::<[u8], _>((Bound::Included(&*range.start), Bound::Excluded(&*range.end)))
    }

    pub(crate) fn range_deletes(&self) -> &[RangeDelete] {
        &self.range_deletes
    }
}

fn size(key: &[u8], version: &Version) -> usize {
    OVERHEAD_BYTES + key.len() + version.value.as_ref().map_or(0, Bytes::len)
}

pub fn visible(versions: &[Version], at: Timestamp) -> Option<&Version> {
    versions[..versions.partition_point(|version| version.timestamp <= at)].last()
}

/// A move sends the part of a memtable that it takes along.
impl Serialize for Memtable {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let rows: Vec<_> =
            self.rows.iter().map(|(key, versions)| (&key[..], &versions[..])).collect();
        (rows, &self.range_deletes).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Memtable {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (rows, deletes) = <(Vec<(Bytes, Vec<Version>)>, Vec<_>)>::deserialize(deserializer)?;
        let mut memtable = Self::default();
        for (key, versions) in rows {
            versions.into_iter().for_each(|version| memtable.insert(&key, version));
        }
        deletes.into_iter().for_each(|delete| memtable.delete_range(delete));
        Ok(memtable)
    }
}
