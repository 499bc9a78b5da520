//! The table file format.
//!
//! A file holds one *section* for each database, and a section's keys leave the database's id
//! out, so that a clone can share it. A section is its data blocks, an index block (each data
//! block's last entry and place), a filter of its keys and root rows, and perhaps a block of range
//! deletes. Each of these is stored as `bytes, format, CRC-32`, where the format tells the version
//! and the compression. The file ends with a list of its sections, that list's length, and `TOJI`;
//! readers get the same list from their views, so it is only there for repair.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use toji_encoding::key::{self, DatabaseId};
use toji_encoding::{KeyRange, Timestamp, record, varint};

use crate::block::{Block, BlockBuilder};
use crate::{RangeDelete, Version, View, filter};

pub const BLOCK_BYTES: usize = 16 << 10;
const MAX_MARKS: usize = 32;
const PLAIN_V1: u8 = 1;
const LZ4_V1: u8 = 2;
pub const FOLDER: &str = "tables";

/// Under which claim on the bucket, and since which sweep, a file was written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Origin {
    pub claim: u64,
    pub generation: u64,
}

impl Origin {
    /// One generation of grace lets a long compaction outlast the start of a sweep.
    pub fn is_outdated_in(self, generation: u64) -> bool {
        self.generation + 1 < generation
    }
}

/// Never used twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileName {
    pub origin: Origin,
    pub(crate) nonce: [u64; 2],
}

impl FileName {
    pub(crate) fn path(self) -> Path {
        Path::from(format!("{FOLDER}/{self}"))
    }

    pub(crate) fn parse(path: &Path) -> Option<Self> {
        let parts = path.filename()?.split('-').map(|part| u64::from_str_radix(part, 16).ok());
        let [claim, generation, high, low] = parts.collect::<Option<Vec<_>>>()?.try_into().ok()?;
        Some(Self { origin: Origin { claim, generation }, nonce: [high, low] })
            .filter(|name| name.path() == *path)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Origin { claim, generation }, [high, low]) = (self.origin, self.nonce);
        write!(out, "{claim:04x}-{generation:08x}-{high:016x}-{low:016x}")
    }
}

/// Where a stored block lies in its file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub offset: u64,
    pub length: u64,
    /// Its size in memory.
    pub unpacked: u64,
}

impl Place {
    pub fn end(self) -> u64 {
        self.offset + self.length
    }

    pub fn in_index(index: &Block, position: usize) -> Self {
        let mut value = index.entry(position).value.unwrap_or_default();
        let mut number = || varint::take(&mut value).expect("an index entry holds a place");
        Self { offset: number(), length: number(), unpacked: number() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Section {
    pub file: FileName,
    pub index: Place,
    pub filter: Place,
    pub range_deletes: Option<Place>,
    pub oldest: Timestamp,
    pub newest: Timestamp,
    pub bytes: u64,
    pub versions: u64,
    /// The deletes, and the versions that a newer one here replaces.
    pub stale_versions: u64,
}

impl Section {
    /// Those that any look-up needs.
    pub fn lookup_blocks(&self) -> impl Iterator<Item = Place> + use<> {
        [self.index, self.filter].into_iter().chain(self.range_deletes)
    }
}

pub fn store(out: &mut Vec<u8>, block: &[u8]) -> Place {
    let offset = out.len();
    let compressed = lz4_flex::block::compress_prepend_size(block);
    let worthwhile = compressed.len() < block.len() - block.len() / 8;
    let (bytes, format) = if worthwhile { (&*compressed, LZ4_V1) } else { (block, PLAIN_V1) };
    out.extend_from_slice(bytes);
    out.push(format);
    out.extend(crc32fast::hash(&out[offset..]).to_le_bytes());
    Place {
        offset: offset as u64,
        length: (out.len() - offset) as u64,
        unpacked: block.len() as u64,
    }
}

/// Checks and unpacks a stored block, into memory of its own.
pub fn load(stored: &[u8]) -> Result<Bytes, String> {
    let (checked, checksum) = stored.split_last_chunk().ok_or("it is cut short")?;
    if crc32fast::hash(checked) != u32::from_le_bytes(*checksum) {
        return Err("its checksum does not match".into());
    }
    match checked.split_last().ok_or("it is cut short")? {
        (&PLAIN_V1, bytes) => Ok(Bytes::copy_from_slice(bytes)),
        (&LZ4_V1, bytes) => lz4_flex::block::decompress_size_prepended(bytes)
            .map(Bytes::from)
            .map_err(|error| error.to_string()),
        (&format, _) => Err(toji_encoding::Error::UnknownVersion(format).to_string()),
    }
}

/// Builds one file from keys in rising order.
pub struct FileBuilder {
    name: FileName,
    /// Where this file's share of its run begins.
    start: Bytes,
    out: Vec<u8>,
    section: Option<SectionBuilder>,
    views: Vec<View>,
    /// Those of the whole run. Each section takes the parts within its own share.
    range_deletes: Vec<RangeDelete>,
}

struct SectionBuilder {
    database: DatabaseId,
    offset: usize,
    block: BlockBuilder,
    index: BlockBuilder,
    hashes: Vec<u64>,
    block_ends: Vec<Vec<u8>>,
    first_key: Option<Vec<u8>>,
    last: (Vec<u8>, Timestamp),
    oldest: Timestamp,
    newest: Timestamp,
    versions: u64,
    stale_versions: u64,
}

impl FileBuilder {
    pub fn new(name: FileName, start: Bytes, range_deletes: Vec<RangeDelete>) -> Self {
        Self { name, start, out: Vec::new(), section: None, views: Vec::new(), range_deletes }
    }

    /// The memory that it holds. Rows that compress very well take most for their filter.
    pub fn bytes(&self) -> usize {
        self.out.len() + self.section.as_ref().map_or(0, |own| size_of_val(&*own.hashes))
    }

    /// Adds versions of a key, newest first.
    pub fn add<'a>(&mut self, stored_key: &[u8], versions: impl Iterator<Item = &'a Version>) {
        let (database, key) = DatabaseId::split(stored_key);
        if self.section.as_ref().is_none_or(|section| section.database != database) {
            self.finish_sections_before(&database.range().start);
        }
        let section =
            self.section.get_or_insert_with(|| SectionBuilder::new(database, self.out.len()));
        let root = key::root(key);
        if root.len() < key.len() && !section.last.0.starts_with(root) {
            section.hashes.push(filter::hash(root));
        }
        let goes_on = section.first_key.is_some() && section.last.0 == key;
        section.hashes.extend((!goes_on).then(|| filter::hash(key)));
        section.first_key.get_or_insert_with(|| stored_key.to_vec());
        key.clone_into(&mut section.last.0);
        for (age, version) in versions.enumerate() {
            section.versions += 1;
            section.stale_versions += u64::from(goes_on || age > 0 || version.value.is_none());
            section.block.add(key, version.timestamp, version.value.as_deref());
            section.last.1 = version.timestamp;
            section.saw(version.timestamp);
            if section.block.bytes() >= BLOCK_BYTES {
                section.finish_block(&mut self.out);
            }
        }
    }

    /// Ends the file, whose share of the run stops before `end`. It may have no views.
    pub fn finish(mut self, end: &Bytes) -> (FileName, Bytes, Vec<View>) {
        self.finish_sections_before(end);
        let list = store(&mut self.out, &record::encode(&self.views));
        self.out.extend((list.length as u32).to_le_bytes());
        self.out.extend(b"TOJI");
        (self.name, self.out.into(), self.views)
    }

    /// Ends the open section, and adds one for each database before `end` that has only deletes.
    fn finish_sections_before(&mut self, end: &Bytes) {
        let share = KeyRange::new(self.start.clone(), end.clone());
        let mut deletes: Vec<_> =
            self.range_deletes.iter().filter_map(|d| d.clip(&share)).collect();
        deletes.sort_by(|a, b| a.range.start.cmp(&b.range.start));
        let database_of = |delete: &RangeDelete| DatabaseId::split(&delete.range.start).0;
        let mut groups = deletes.chunk_by(|a, b| database_of(a) == database_of(b)).peekable();
        if let Some(section) = self.section.take() {
            let own = groups.next_if(|group| database_of(&group[0]) == section.database);
            self.views.push(section.finish(self.name, &mut self.out, own.unwrap_or_default()));
        }
        for group in groups {
            let section = SectionBuilder::new(database_of(&group[0]), self.out.len());
            self.views.push(section.finish(self.name, &mut self.out, group));
        }
        self.start = share.end.max(share.start);
    }
}

impl SectionBuilder {
    fn new(database: DatabaseId, offset: usize) -> Self {
        Self {
            database,
            offset,
            block: BlockBuilder::default(),
            index: BlockBuilder::default(),
            hashes: Vec::new(),
            block_ends: Vec::new(),
            first_key: None,
            last: Default::default(),
            oldest: Timestamp::MAX,
            newest: Timestamp(0),
            versions: 0,
            stale_versions: 0,
        }
    }

    fn saw(&mut self, timestamp: Timestamp) {
        (self.oldest, self.newest) = (self.oldest.min(timestamp), self.newest.max(timestamp));
    }

    fn finish_block(&mut self, out: &mut Vec<u8>) {
        if self.block.bytes() > 0 {
            let place = self.block.finish(|block| store(out, block));
            let mut value = Vec::new();
            for number in [place.offset, place.length, place.unpacked] {
                varint::put(&mut value, number);
            }
            self.index.add(&self.last.0, self.last.1, Some(&value));
            self.block_ends.push(self.last.0.clone());
        }
    }

    fn finish(mut self, file: FileName, out: &mut Vec<u8>, deletes: &[RangeDelete]) -> View {
        self.finish_block(out);
        let database = self.database;
        for delete in deletes {
            let (start, end) = local_bounds(database, &delete.range);
            self.block.add(start, delete.timestamp, Some(end));
            self.saw(delete.timestamp);
        }
        let section = Section {
            file,
            index: self.index.finish(|block| store(out, block)),
            filter: store(out, &filter::build(&self.hashes)),
            range_deletes: (!deletes.is_empty())
                .then(|| self.block.finish(|block| store(out, block))),
            oldest: self.oldest,
            newest: self.newest,
            bytes: (out.len() - self.offset) as u64,
            versions: self.versions,
            stale_versions: self.stale_versions,
        };
        let end = database.key(&key::successor(&self.last.0));
        let keys = self.first_key.map(|first| KeyRange::new(first, end));
        let range = (deletes.iter().map(|delete| delete.range.clone()).chain(keys))
            .reduce(|a, b| KeyRange::new(a.start.min(b.start), a.end.max(b.end)))
            .expect("a section holds a key or a delete");
        View {
            section,
            database,
            range,
            ceiling: Timestamp::MAX,
            bytes: section.bytes,
            marks: marks(&self.block_ends),
        }
    }
}

/// Each names a root row, unless that row's family fills the whole step since the last mark.
fn marks(block_ends: &[Vec<u8>]) -> Arc<[Bytes]> {
    let mut last_root = None;
    let mark = |end| {
        let root = key::root(end);
        Bytes::copy_from_slice(if last_root.replace(root) == Some(root) { end } else { root })
    };
    block_ends
        .iter()
        .map(Vec::as_slice)
        .step_by(block_ends.len() / MAX_MARKS + 1)
        .map(mark)
        .collect()
}

/// The bounds, without the database's id, of a range that begins in that database.
pub fn local_bounds(database: DatabaseId, range: &KeyRange) -> (&[u8], &[u8]) {
    let end = range.end.strip_prefix(&database.prefix()).unwrap_or(&[0xff]);
    (&range.start[DatabaseId::LENGTH..], end)
}
