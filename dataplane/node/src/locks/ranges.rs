use std::collections::BTreeMap;
use std::ops::Bound;

use bytes::Bytes;
use toji_encoding::{CellSet, KeyRange, Span};

/// The ranges that one transaction has locked in one mode. Those that overlap become one,
/// with the cells of both, so that a look-up stays logarithmic.
#[derive(Default)]
pub struct Ranges(BTreeMap<Bytes, (Bytes, CellSet)>);

impl Ranges {
    pub fn add(&mut self, mut range: KeyRange, mut cells: CellSet) {
        let overlapping: Vec<_> =
            self.meeting(&Span::Range(range.clone())).map(|(start, _)| start.clone()).collect();
        for (start, (end, own_cells)) in
            overlapping.iter().filter_map(|start| self.0.remove_entry(start))
        {
            range = KeyRange::new(range.start.min(start), range.end.max(end));
            cells = cells.union(own_cells);
        }
        self.0.insert(range.start, (range.end, cells));
    }

    /// The cells that are locked anywhere in `span`, if any part of it is locked.
    pub fn cells_in(&self, span: &Span) -> Option<CellSet> {
        self.meeting(span).map(|(_, (_, cells))| *cells).reduce(CellSet::union)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (KeyRange, CellSet)> {
        self.0
            .iter()
            .map(|(start, (end, cells))| (KeyRange::new(start.clone(), end.clone()), *cells))
    }

    fn meeting<'a>(
        &'a self,
        span: &'a Span,
    ) -> impl Iterator<Item = (&'a Bytes, &'a (Bytes, CellSet))> {
        let last = match span {
            Span::Key(key) => Bound::Included(&**key),
            Span::Range(range) => Bound::Excluded(&*range.end),
        };
        self.0
            .range::<[u8], _>((Bound::Unbounded, last))
            .rev()
            .take_while(|(_, (end, _))| end > span.start())
    }
}
