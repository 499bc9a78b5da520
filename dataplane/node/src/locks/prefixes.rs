use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use bytes::Bytes;
use toji_encoding::{KeyRange, Span};

use super::Holder;

/// Who holds ranges in one mode, by the bytes that all keys of a range begin with. Most ranges are
/// one row's children, so a claim meets few of them however many transactions run.
#[derive(Default)]
pub struct Prefixes(BTreeMap<Bytes, BTreeSet<Holder>>);

impl Prefixes {
    /// Gives the range's prefix, unless the holder was listed under it already.
    pub fn insert(&mut self, range: &KeyRange, holder: Holder) -> Option<Bytes> {
        let prefix = range.start.slice(..shared_length(&range.start, &range.end));
        self.0.entry(prefix.clone()).or_default().insert(holder).then_some(prefix)
    }

    pub fn remove(&mut self, prefix: &[u8], holder: Holder) {
        if let Some(holders) = self.0.get_mut(prefix)
            && holders.remove(&holder)
            && holders.is_empty()
        {
            self.0.remove(prefix);
        }
    }

    /// Adds everyone whose ranges meet `span`, and perhaps others.
    pub fn gather(&self, span: &Span, found: &mut Vec<Holder>) {
        let mut head = &span.start()[..];
        if let Span::Range(range) = span
            && !range.is_empty()
        {
            let within = (Bound::Excluded(head), Bound::Excluded(&*range.end));
            found.extend(self.0.range::<[u8], _>(within).flat_map(|(_, holders)| holders));
        }
        while let Some((prefix, holders)) =
            self.0.range::<[u8], _>((Bound::Unbounded, Bound::Included(head))).next_back()
        {
            if head.starts_with(prefix) {
                found.extend(holders);
                let Some(shorter) = prefix.len().checked_sub(1) else { break };
                head = &head[..shorter];
            } else {
                head = &head[..shared_length(prefix, head)];
            }
        }
    }
}

fn shared_length(one: &[u8], other: &[u8]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}
