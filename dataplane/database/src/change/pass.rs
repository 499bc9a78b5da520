//! How far a piece of work on a table's rows has come, and what follows. It is plain data.
//!
//! | work | its passes |
//! | --- | --- |
//! | an index of many rows | `Count`, `Fill`, and if it is unique `Compare` |
//! | anything else | `Count`, `Locked` |

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use toji_encoding::{KeyRange, Timestamp};
use toji_schema::{Index, Layout, Result, Tag};
use toji_sql::Work;

use super::lane::{Done, LANES, LOCKED_ROWS, clash};
use crate::Database;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Pass {
    /// Counts the rows, for progress and to divide them evenly among the lanes.
    Count,
    /// Writes an index's entries as files, from snapshots.
    Fill,
    /// Counts, at one timestamp, a unique index's entries and the rows that should have one. Each
    /// entry is some row's, so the counts differ only if two rows have had one key.
    Compare,
    /// Takes a page at a time through the write path, locked like any transaction's.
    /// After a failed comparison it is only there to find a key to name in the error.
    Locked { must_fail: bool },
}

/// Keys still to be done, of the table or the index with this tag.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Piece {
    pub tag: Tag,
    pub range: KeyRange,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Position {
    /// An index into the stage's work.
    pub work: usize,
    pub pass: Pass,
    pub pieces: Vec<Piece>,
    /// Of a comparison, once it has begun.
    pub compared_at: Option<Timestamp>,
    /// How many rows this pass has done, and how many the table had.
    rows: u64,
    total: u64,
    /// Rows that should have an entry, less entries.
    unmatched: i64,
    /// Some keys of the table, each with about how many rows lie between it and the one before.
    marks: Vec<(Bytes, u64)>,
}

fn index_of<'a>(database: &'a Database, work: &Work) -> Option<&'a Index> {
    let Work::BackfillIndex { table, index } = *work else { return None };
    database.table(table).index(index)
}

/// All the keys of a table or an index, cut at these.
pub(super) fn pieces(database: &Database, layout: &Layout, cuts: Vec<Bytes>) -> Vec<Piece> {
    let KeyRange { mut start, end } = KeyRange::prefix(&layout.stored_key(database.id, []));
    let piece = |end: Bytes| {
        let range = KeyRange::new(std::mem::replace(&mut start, end.clone()), end);
        Piece { tag: layout.tag(), range }
    };
    cuts.into_iter().chain([end]).map(piece).filter(|piece| !piece.range.is_empty()).collect()
}

impl Position {
    pub fn new(work: usize, pieces: Vec<Piece>) -> Self {
        let (pass, compared_at, marks) = (Pass::Count, None, Vec::new());
        Self { work, pass, pieces, compared_at, rows: 0, total: 0, unmatched: 0, marks }
    }

    pub fn note(&mut self, piece: Piece, table: Tag, done: Done) {
        const MAX_MARKS: usize = 32 * LANES;
        self.pieces.extend(done.rest.map(|range| Piece { range, ..piece }));
        let is_of_table = piece.tag == table;
        self.rows += if is_of_table { done.rows } else { 0 };
        match self.pass {
            Pass::Count => self.marks.extend(done.marks),
            Pass::Compare => {
                self.unmatched += done.counted as i64 * if is_of_table { 1 } else { -1 }
            }
            _ => {}
        }
        if self.marks.len() > MAX_MARKS {
            self.marks = thinned(&self.marks, MAX_MARKS / 2);
        }
    }

    /// Begins the pass after this one, which is done, and says whether there is one.
    pub fn go_on(&mut self, database: &Database, work: &Work) -> Result<bool> {
        let (table, index) = (database.table(work.table()), index_of(database, work));
        if self.pass == Pass::Count {
            self.total = self.rows;
            self.marks = thinned(&self.marks, LANES);
        }
        self.pass = match (self.pass, index) {
            (Pass::Count, Some(_)) if self.total > LOCKED_ROWS as u64 => Pass::Fill,
            (Pass::Count, _) => Pass::Locked { must_fail: false },
            (Pass::Fill, Some(index)) if index.unique => Pass::Compare,
            (Pass::Compare, _) if self.unmatched != 0 => Pass::Locked { must_fail: true },
            (Pass::Locked { must_fail: true }, Some(index)) => {
                return Err(clash(table, index.tag(), None));
            }
            _ => return Ok(false),
        };
        let cuts = self.marks.iter().take(self.marks.len().saturating_sub(1));
        self.pieces = pieces(database, &table.layout, cuts.map(|mark| mark.0.clone()).collect());
        if let (Pass::Compare, Some(index)) = (self.pass, index) {
            self.pieces.insert(0, pieces(database, &index.layout, Vec::new()).remove(0));
        }
        (self.rows, self.compared_at) = (0, None);
        Ok(true)
    }

    /// How much of the work is done, from 0 to 1.
    pub fn progress(&self, database: &Database, work: &Work) -> f64 {
        let filling =
            if index_of(database, work).is_some_and(|own| own.unique) { 0.8 } else { 1.0 };
        let of_pass = (self.rows as f64 / self.total.max(1) as f64).min(1.0);
        match self.pass {
            Pass::Count => 0.0,
            Pass::Fill => of_pass * filling,
            Pass::Compare => filling + of_pass * (1.0 - filling),
            Pass::Locked { .. } => of_pass,
        }
    }
}

/// About so many of the marks, in order and with as many rows before each. The last is kept.
fn thinned(marks: &[(Bytes, u64)], count: usize) -> Vec<(Bytes, u64)> {
    let mut sorted = marks.to_vec();
    sorted.sort();
    let total: u64 = sorted.iter().map(|mark| mark.1).sum();
    let (mut kept, mut so_far, mut before) = (Vec::new(), 0, 0);
    for (key, rows) in sorted {
        so_far += rows;
        if so_far * count as u64 / total > before * count as u64 / total {
            kept.push((key, so_far - std::mem::replace(&mut before, so_far)));
        }
    }
    kept
}
