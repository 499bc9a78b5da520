//! Walks runs key by key, in either direction.

use std::cmp::Reverse;
use std::collections::VecDeque;

use toji_encoding::key::{self, DatabaseId};
use toji_encoding::{KeyRange, Timestamp};

use crate::block::{Block, Entry};
use crate::file::{BLOCK_BYTES, Place, local_bounds};
use crate::{Error, RangeDelete, Run, Store, Version, View, filter};

const STEPS_BEFORE_SEEKING: usize = 4;
const MAX_READ_AHEAD_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Walk {
    Forward,
    Backward,
    /// Forward, over blocks that will not be read again, and so are not cached.
    Once,
}

/// A stored key, in the two pieces that a file gives.
pub type SplitKey<'a> = (DatabaseId, &'a [u8]);

/// Several runs as one.
pub struct Merge<'a> {
    cursors: Vec<Cursor<'a>>,
    walk: Walk,
}

impl<'a> Merge<'a> {
    pub async fn open(
        store: &'a Store,
        runs: &'a [Run],
        range: &'a KeyRange,
        walk: Walk,
    ) -> Result<Self, Error> {
        let mut cursors = Vec::new();
        for views in runs.iter().map(|run| run.views_in(range)).filter(|views| !views.is_empty()) {
            let mut cursor =
                Cursor { store, views, range, walk, open: None, read_ahead: BLOCK_BYTES as u64 };
            cursor.open_next_view().await?;
            cursors.push(cursor);
        }
        Ok(Self { cursors, walk })
    }

    /// The range deletes that the same runs hold within `range`.
    pub async fn range_deletes(
        store: &Store,
        runs: &[Run],
        range: &KeyRange,
    ) -> Result<Vec<RangeDelete>, Error> {
        let mut deletes = Vec::new();
        for run in runs {
            for view in run.views_in(range) {
                deletes
                    .extend(store.range_deletes(view).await?.iter().filter_map(|d| d.clip(range)));
            }
        }
        Ok(deletes)
    }

    pub fn next_key(&self) -> Option<SplitKey<'_>> {
        let keys = self.cursors.iter().filter_map(|cursor| cursor.open.as_ref().map(Open::key));
        if self.walk == Walk::Backward { keys.max() } else { keys.min() }
    }

    /// The quick way through a long scan. It steps forward past keys that only one block has, none
    /// at or after `limit`, while `visit` says to go on. That is shown each one's newest version at `at`.
    #[inline]
    pub fn skim(
        &mut self,
        limit: Option<SplitKey<'_>>,
        at: Timestamp,
        mut visit: impl FnMut(SplitKey<'_>, Option<(&Block, Entry<'_>)>) -> bool,
    ) {
        let opens =
            || self.cursors.iter().zip(0..).filter_map(|(own, n)| Some((own.open.as_ref()?, n)));
        let first = opens().min_by_key(|(open, _)| open.key());
        let Some((Open { view, block, bounds, position, .. }, leading)) = first else { return };
        let others = opens().filter(|&(_, n)| n != leading).map(|(open, _)| open.key());
        let (database, end) = others.chain(limit).fold((view.database, bounds.1), Ord::min);
        let (at, mut reached) = (at.min(view.ceiling), *position);
        let (mut entry, mut newest) = (view.dated(block.entry(reached)), None);
        for position in (reached + 1..block.len()).take_while(|_| database == view.database) {
            let (key, next) = (entry.key, view.dated(block.entry(position)));
            newest = newest.or((entry.timestamp <= at).then_some((block, entry)));
            entry = next;
            if entry.key == key && position - reached <= STEPS_BEFORE_SEEKING {
                continue;
            }
            // The cursor must be left on a key of its range.
            if entry.key == key || entry.key >= end {
                break;
            }
            reached = position;
            if !visit((database, key), newest.take()) {
                break;
            }
        }
        let leading: &mut Cursor<'_> = &mut self.cursors[leading];
        leading.open.as_mut().expect("it was chosen for its next entry").position = reached;
    }

    /// Steps past `key`. `visit` is shown some of its versions, among them the newest at `at`.
    pub async fn take(
        &mut self,
        key: SplitKey<'_>,
        at: Timestamp,
        mut visit: impl FnMut(&Block, Entry<'_>),
    ) -> Result<(), Error> {
        for cursor in &mut self.cursors {
            let mut older_seen = 0;
            while let Some(open) = cursor.open.as_mut() {
                let entry = open.view.dated(open.block.entry(open.position));
                if (open.view.database, entry.key) != key {
                    break;
                }
                if entry.timestamp <= open.view.ceiling {
                    older_seen += usize::from(entry.timestamp <= at);
                    visit(&open.block, entry);
                }
                if older_seen > STEPS_BEFORE_SEEKING && cursor.walk == Walk::Forward {
                    Box::pin(cursor.skip_versions(key.1)).await?;
                } else if !cursor.step_in_block() {
                    Box::pin(cursor.step_out_of_block()).await?;
                }
            }
        }
        Ok(())
    }

    /// Steps forward past one version: the newest that is left of the next key.
    pub async fn next_version(&mut self) -> Result<Option<(Vec<u8>, Version)>, Error> {
        loop {
            let orders = self.cursors.iter().map(|cursor| cursor.open.as_ref().map(Open::order));
            let first = orders.zip(0usize..).filter_map(|(order, at)| Some((order?, at))).min();
            let Some(cursor) = first.map(|(_, at)| at).map(|at| &mut self.cursors[at]) else {
                return Ok(None);
            };
            let open = cursor.open.as_ref().expect("it was chosen for its next entry");
            let entry = open.view.dated(open.block.entry(open.position));
            let found = (entry.timestamp <= open.view.ceiling)
                .then(|| (open.view.database.key(entry.key), open.block.version(&entry)));
            if !cursor.step_in_block() {
                Box::pin(cursor.step_out_of_block()).await?;
            }
            if found.is_some() {
                return Ok(found);
            }
        }
    }
}

impl Walk {
    fn step(self, position: usize, length: usize) -> Option<usize> {
        match self {
            Self::Backward => position.checked_sub(1),
            _ => Some(position + 1).filter(|&next| next < length),
        }
    }
}

struct Cursor<'a> {
    store: &'a Store,
    /// Those not opened yet.
    views: &'a [View],
    range: &'a KeyRange,
    walk: Walk,
    open: Option<Open<'a>>,
    /// Grows with each miss, so that a long scan is limited by bandwidth and not by latency.
    read_ahead: u64,
}

struct Open<'a> {
    view: &'a View,
    bounds: (&'a [u8], &'a [u8]),
    index: Block,
    index_position: usize,
    block: Block,
    position: usize,
    /// The blocks that come next, already fetched.
    ahead: VecDeque<Block>,
}

impl Open<'_> {
    fn key(&self) -> SplitKey<'_> {
        (self.view.database, self.block.entry(self.position).key)
    }

    fn order(&self) -> (SplitKey<'_>, Reverse<Timestamp>) {
        let entry = self.view.dated(self.block.entry(self.position));
        ((self.view.database, entry.key), Reverse(entry.timestamp))
    }

    fn is_within_range(&self) -> bool {
        (self.bounds.0..self.bounds.1).contains(&self.key().1)
    }
}

impl<'a> Cursor<'a> {
    /// Returns whether that left it on an entry of its range.
    fn step_in_block(&mut self) -> bool {
        let open = self.open.as_mut().expect("it is on an entry");
        let next = self.walk.step(open.position, open.block.len());
        open.position = next.unwrap_or(open.position);
        next.is_some() && open.is_within_range()
    }

    /// Goes forward past all of this key's versions in the open view.
    async fn skip_versions(&mut self, key: &[u8]) -> Result<(), Error> {
        let open = self.open.as_mut().expect("it is on an entry");
        let index_position = open.index.seek(key, Timestamp(0));
        if index_position < open.index.len() {
            if index_position != open.index_position {
                let file = open.view.section.file;
                open.block = self.store.blocks.data(file, &open.index, index_position).await?;
                (open.index_position, open.ahead) = (index_position, VecDeque::new());
            }
            open.position = open.block.seek(key, Timestamp(0));
            if open.is_within_range() {
                return Ok(());
            }
        }
        self.open_next_view().await
    }

    async fn step_out_of_block(&mut self) -> Result<(), Error> {
        if self.open.as_ref().is_some_and(Open::is_within_range) {
            self.open_next_block().await?;
        }
        if self.open.as_ref().is_some_and(|open| !open.is_within_range()) {
            self.open_next_view().await?;
        }
        Ok(())
    }

    async fn open_next_view(&mut self) -> Result<(), Error> {
        self.open = None;
        while let Some(view) = match self.walk {
            Walk::Backward => self.views.split_off_last(),
            _ => self.views.split_off_first(),
        } {
            self.open = self.seek(view).await?.filter(Open::is_within_range);
            if self.open.is_some() {
                break;
            }
        }
        Ok(())
    }

    async fn seek(&self, view: &'a View) -> Result<Option<Open<'a>>, Error> {
        let (section, prefix) = (&view.section, view.database.prefix());
        let (mut start, mut end) = local_bounds(view.database, &view.range);
        start = start.max(self.range.start.strip_prefix(&prefix).unwrap_or(start));
        end = end.min(self.range.end.strip_prefix(&prefix).unwrap_or(end));

        let root = key::root(start);
        if root.len() < start.len() && end.starts_with(root) {
            let filter = self.store.blocks.get(section.file, section.filter).await?;
            if !filter::may_hold(&filter.0, filter::hash(root)) {
                return Ok(None);
            }
        }

        let index = self.store.blocks.get(section.file, section.index).await?;
        let block_at = async |at| self.store.blocks.data(section.file, &index, at).await;
        let bound = if self.walk == Walk::Backward { end } else { start };
        let mut index_position = index.seek(bound, Timestamp::MAX);
        let mut found = None;
        if index_position < index.len() {
            let block = block_at(index_position).await?;
            found = Some((block.seek(bound, Timestamp::MAX), block));
        }
        if self.walk == Walk::Backward {
            found = match found {
                Some((position @ 1.., block)) => Some((position - 1, block)),
                _ if index_position == 0 => None,
                _ => {
                    index_position -= 1;
                    let block = block_at(index_position).await?;
                    Some((block.len() - 1, block))
                }
            };
        }
        let (bounds, ahead) = ((start, end), VecDeque::new());
        Ok(found.map(|(position, block)| Open {
            view,
            bounds,
            index,
            index_position,
            block,
            position,
            ahead,
        }))
    }

    async fn open_next_block(&mut self) -> Result<(), Error> {
        let (store, walk) = (self.store, self.walk);
        let open = self.open.as_mut().expect("a block has just ended");
        let Some(next) = walk.step(open.index_position, open.index.len()) else {
            return self.open_next_view().await;
        };
        let file = open.view.section.file;
        let known = open
            .ahead
            .pop_front()
            .or_else(|| store.blocks.cached(file, Place::in_index(&open.index, next)));
        open.block = match known {
            Some(block) => block,
            None => {
                self.read_ahead = (self.read_ahead * 4).min(MAX_READ_AHEAD_BYTES);
                let wanted =
                    std::iter::successors(Some(next), |&at| walk.step(at, open.index.len()));
                let mut bytes = 0;
                let fits = |place: &Place| {
                    let before = bytes;
                    bytes += place.unpacked;
                    before < self.read_ahead
                };
                let mut places: Vec<_> =
                    wanted.map(|at| Place::in_index(&open.index, at)).take_while(fits).collect();
                places.sort_by_key(|place| place.offset);
                let mut blocks = store.blocks.fetch(file, &places).await?;
                if walk != Walk::Once {
                    places
                        .iter()
                        .zip(&blocks)
                        .for_each(|(&place, block)| store.blocks.remember(file, place, block));
                }
                if walk == Walk::Backward {
                    blocks.reverse();
                }
                open.ahead = blocks.into();
                open.ahead.pop_front().expect("at least one block was fetched")
            }
        };
        open.index_position = next;
        open.position = if walk == Walk::Backward { open.block.len() - 1 } else { 0 };
        Ok(())
    }
}
