//! Files that are written before their commit has a timestamp.
//!
//! Their versions are stored at [`UNSTAMPED`]. The commit puts its timestamp in the views, and
//! readers take no version to be older than its section's `oldest`.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use toji_encoding::key::{self, DatabaseId};
use toji_encoding::{KeyRange, Timestamp, varint};

use crate::file::Section;
use crate::{Error, Origin, Run, Store, Tree, Version, View, filter};

/// Not zero, to which a cursor seeks in order to pass all of a key's versions.
const UNSTAMPED: Timestamp = Timestamp(1);

/// Where a row's key begins, where its value begins, and where that ends.
type Extent = [u32; 3];

/// Rows of one database in any order, in less than 4 GiB.
#[derive(Default)]
pub struct Unsorted {
    bytes: Vec<u8>,
    rows: Vec<Extent>,
}

/// The same in the order of their keys. It is cheap to clone.
#[derive(Clone)]
pub struct Sorted {
    bytes: Bytes,
    rows: Arc<[Extent]>,
}

/// Keys in one buffer, which costs far less to send than a list of them.
#[derive(Debug, Serialize, Deserialize)]
pub struct Keys(Bytes);

impl Keys {
    pub fn new(keys: &[&[u8]]) -> Self {
        let mut out = Vec::new();
        for key in keys {
            varint::put(&mut out, key.len() as u64);
            out.extend_from_slice(key);
        }
        Self(out.into())
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &*self.0;
        std::iter::from_fn(move || {
            varint::take(&mut rest).and_then(|n| rest.split_off(..n as usize))
        })
    }
}

fn key_at<'a>(bytes: &'a [u8], &[start, middle, _]: &Extent) -> &'a [u8] {
    &bytes[start as usize..middle as usize]
}

impl Unsorted {
    /// Adds a row, whose stored key and value the two functions append, and gives its size.
    pub fn push(
        &mut self,
        key: impl FnOnce(&mut Vec<u8>),
        value: impl FnOnce(&mut Vec<u8>),
    ) -> usize {
        let start = self.bytes.len();
        key(&mut self.bytes);
        let middle = self.bytes.len();
        value(&mut self.bytes);
        self.rows.push([start, middle, self.bytes.len()].map(|offset| offset as u32));
        self.bytes.len() - start
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.rows)
    }

    pub fn sort(self) -> Sorted {
        let Self { bytes, mut rows } = self;
        let key = |row: &Extent| key_at(&bytes, row);
        if !rows.is_sorted_by_key(key) {
            // Most comparisons are settled by the first bytes that differ, kept beside each row.
            let shared = rows.iter().fold(key(&rows[0]), |shared, row| {
                &shared[..shared.iter().zip(key(row)).take_while(|(a, b)| a == b).count()]
            });
            let lead = |row: &Extent| {
                let (rest, mut lead) = (&key(row)[shared.len()..], [0; 8]);
                lead.iter_mut().zip(rest).for_each(|(to, from)| *to = *from);
                u64::from_be_bytes(lead)
            };
            let mut led: Vec<_> = rows.iter().map(|row| (lead(row), *row)).collect();
            led.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| key(&a.1).cmp(key(&b.1))));
            rows.iter_mut().zip(led).for_each(|(row, (_, sorted))| *row = sorted);
        }
        Sorted { bytes: bytes.into(), rows: rows.into() }
    }
}

impl Sorted {
    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.rows.iter().map(|row| key_at(&self.bytes, row))
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        self.rows.binary_search_by(|row| key_at(&self.bytes, row).cmp(key)).is_ok()
    }

    pub fn repeated_key(&self) -> Option<&[u8]> {
        self.keys().zip(self.keys().skip(1)).find(|(a, b)| a == b).map(|(key, _)| key)
    }

    /// From the first key to just after the last, unless there are none.
    pub fn range(&self) -> Option<KeyRange> {
        let (first, last) = (self.keys().next()?, self.keys().next_back()?);
        Some(KeyRange::new(first.to_vec(), key::successor(last)))
    }
}

impl Store {
    /// Writes rows with distinct keys to files. Nothing may read them before [`Run::stamped`].
    pub async fn load(&self, rows: &Sorted, origin: Origin) -> Result<Run, Error> {
        let Some(KeyRange { mut start, end }) = rows.range() else { return Ok(Run::default()) };
        let (mut views, mut done) = (Vec::new(), 0);
        while done < rows.rows.len() {
            let mut file = self.new_file(origin, start, &[]);
            let (Sorted { bytes, rows }, file_bytes) = (rows.clone(), self.file_bytes());
            let build = move || {
                for row @ &[_, middle, end] in &rows[done..] {
                    if file.bytes() >= file_bytes {
                        return (file, done, Some(Bytes::copy_from_slice(key_at(&bytes, row))));
                    }
                    let value = Some(bytes.slice(middle as usize..end as usize));
                    let version = Version { timestamp: UNSTAMPED, value };
                    file.add(key_at(&bytes, row), [&version].into_iter());
                    done += 1;
                }
                (file, done, None)
            };
            let (file, reached, next) = self.env.compute(build).await;
            (start, done) = (next.unwrap_or_else(|| end.clone()), reached);
            views.extend(self.upload(file, &start).await?);
        }
        Ok(Run(views.into()))
    }

    /// Marks those of these sorted keys of which `tree` may have a row. It reads only filters.
    pub async fn mark_possible(
        &self,
        tree: &Tree,
        keys: &[&[u8]],
        marks: &mut [bool],
    ) -> Result<(), Error> {
        let mut hashes = Vec::new();
        for View { section, range, .. } in tree.views() {
            let place = |bound: &[u8]| keys.partition_point(|key| *key < bound);
            let within = place(&range.start)..place(&range.end);
            if within.is_empty() {
                continue;
            }
            if hashes.is_empty() {
                hashes.extend(keys.iter().map(|key| filter::hash(&key[DatabaseId::LENGTH..])));
            }
            let bits = self.blocks.get(section.file, section.filter).await?;
            for (mark, &hash) in marks[within.clone()].iter_mut().zip(&hashes[within]) {
                *mark |= filter::may_hold(&bits.0, hash);
            }
        }
        Ok(())
    }
}

impl Run {
    /// The files of [`Store::load`], as versions at this timestamp.
    pub fn stamped(&self, timestamp: Timestamp) -> Self {
        let stamp = |view: &View| View {
            section: Section { oldest: timestamp, newest: timestamp, ..view.section },
            ..view.clone()
        };
        Self(self.0.iter().map(stamp).collect())
    }
}
