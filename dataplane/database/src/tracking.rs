//! What a read-write transaction has done, for its row in the statistics.

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};

use toji_encoding::CellSet;
use toji_env::Instant;
use toji_schema::{Code, Mutation, Result, Tag, WriteKind};
use toji_statistics::{Attempt, Ending, Recorder, TransactionShape};
use toji_txn::{Change, Course, Write};
use xxhash_rust::xxh3::xxh3_64;

use crate::Database;

const TAG_LENGTH: usize = 50;
/// A row names no more than so many columns of a kind.
const MOST_NAMES: usize = 32;

/// A request's or a transaction's tag, as Spanner keeps it: printable ASCII, and short.
pub fn clean_tag(tag: &str) -> Cow<'_, str> {
    let (tag, is_printable) = (tag.trim_start_matches('_'), |c: &char| (' '..='~').contains(c));
    if tag.len() <= TAG_LENGTH && tag.chars().all(|c| is_printable(&c)) {
        return tag.into();
    }
    tag.chars().take(TAG_LENGTH).map(|c| Some(c).filter(is_printable).unwrap_or('_')).collect()
}

/// What stands for a tagged transaction's fingerprint in the locks.
pub(crate) fn lock_tag(fingerprint: u64) -> u32 {
    fingerprint as u32 | 1
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Access {
    Read,
    Write,
    Delete,
}

pub(crate) struct Tracking {
    tag: String,
    /// Sorted, with one for each kind of access to a table or an index.
    accesses: Vec<((Access, Tag), CellSet)>,
    attempt: Attempt,
    began: Instant,
    /// An attempt that is aborted may lie about for a long time before it is dropped.
    pub last_used: Instant,
}

impl Tracking {
    pub fn new(began: Instant) -> Self {
        let (tag, accesses, attempt) = Default::default();
        Self { tag, accesses, attempt, began, last_used: began }
    }

    pub fn note_retry(&mut self) {
        self.attempt.is_retry = true;
    }

    /// The first tag counts. If this is it, returns its [`lock_tag`].
    pub fn set_tag(&mut self, tag: &str) -> Option<u32> {
        if !self.tag.is_empty() {
            return None;
        }
        self.tag = clean_tag(tag).into_owned();
        (!self.tag.is_empty()).then(|| lock_tag(self.fingerprint()))
    }

    pub fn note_read(&mut self, tags: &[Tag], cells: CellSet) {
        tags.iter().for_each(|&tag| self.note((Access::Read, tag), cells));
    }

    pub fn note_mutation(&mut self, database: &Database, mutation: &Mutation) {
        let tag = mutation.table();
        if let Mutation::Write { kind, columns, .. } = mutation {
            let table = database.table(tag);
            self.note((Access::Write, tag), table.layout.cell_set(table, columns.iter().copied()));
            if *kind != WriteKind::Replace {
                return;
            }
        }
        self.note((Access::Delete, tag), CellSet::NONE);
    }

    fn note(&mut self, access: (Access, Tag), cells: CellSet) {
        match self.accesses.binary_search_by_key(&access, |(own, _)| *own) {
            Ok(at) => self.accesses[at].1 = self.accesses[at].1.union(cells),
            Err(at) => self.accesses.insert(at, (access, cells)),
        }
    }

    pub fn note_writes(&mut self, writes: &[Write]) {
        let size = |write: &Write| match &write.change {
            Change::Put(cells) | Change::Merge(cells) => write.key.len() + cells.len(),
            Change::Check => 0,
            _ => write.key.len(),
        };
        self.attempt.bytes = writes.iter().map(size).sum();
    }

    pub fn note_commit<T>(&mut self, asked: Instant, outcome: &Result<T>) {
        self.last_used = Instant::now();
        self.attempt.commit_latency = Some(self.last_used - asked);
        self.attempt.ending = match outcome.as_ref().map_err(|error| error.code) {
            Ok(_) => Ending::Succeeded,
            Err(Code::Aborted) => Ending::Aborted,
            Err(Code::Unavailable | Code::Unknown | Code::ResourceExhausted) => Ending::Cancelled,
            Err(_) => Ending::Failed,
        };
    }

    fn fingerprint(&self) -> u64 {
        if !self.tag.is_empty() {
            return xxh3_64(self.tag.as_bytes());
        }
        let mut hasher = DefaultHasher::new();
        self.accesses.hash(&mut hasher);
        hasher.finish()
    }

    pub fn record(&self, recorder: &Recorder, database: &Database, course: Course) {
        let attempt = Attempt {
            ending: if course.was_aborted { Ending::Aborted } else { self.attempt.ending },
            latency: self.last_used - self.began,
            participants: course.participants,
            ..self.attempt
        };
        let sources = |wanted| {
            let accesses = self.accesses.iter().filter(move |((access, _), _)| *access == wanted);
            accesses.filter_map(|&((_, tag), cells)| Some((database.source(tag)?, cells)))
        };
        let columns = |access| {
            sources(access).flat_map(|(own, cells)| own.columns(cells)).take(MOST_NAMES).collect()
        };
        let deleted = sources(Access::Delete).map(|(own, _)| own.name.into()).take(MOST_NAMES);
        recorder.transaction((database.id, self.fingerprint()), &attempt, || TransactionShape {
            tag: self.tag.clone(),
            read_columns: columns(Access::Read),
            written_columns: columns(Access::Write),
            delete_tables: deleted.collect(),
        });
    }
}
