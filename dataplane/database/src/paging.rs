//! Keeping track of which keys a page of a read has dealt with.

use std::collections::VecDeque;

use bytes::Bytes;
use toji_encoding::key::DatabaseId;
use toji_encoding::{KeyRange, Span};
use toji_txn::Read;

/// A page deals with no more spans than this, so the work done for it need not grow with the rest.
const PAGE_SPANS: usize = 1024;

/// Takes the spans that the next page may deal with.
pub(crate) fn take_leading(spans: &mut VecDeque<Span>, reverse: bool) -> VecDeque<Span> {
    match spans.len().checked_sub(PAGE_SPANS) {
        None => std::mem::take(spans),
        Some(rest) if reverse => spans.split_off(rest),
        Some(_) => spans.drain(..PAGE_SPANS).collect(),
    }
}

/// Makes these the next spans to be read.
pub(crate) fn put_back(spans: &mut VecDeque<Span>, leading: VecDeque<Span>, reverse: bool) {
    match reverse {
        _ if spans.is_empty() => *spans = leading,
        true => spans.extend(leading),
        false => leading.into_iter().rev().for_each(|span| spans.push_front(span)),
    }
}

/// The keys before `key`, or else those from it on.
pub(crate) fn side_of(key: Bytes, is_before: bool) -> KeyRange {
    match is_before {
        true => KeyRange::new(Bytes::new(), key),
        false => KeyRange::new(key, DatabaseId::END.key(&[])),
    }
}

/// The part of `asked` that a page dealt with, given the read as that page left it.
pub(crate) fn covered(asked: VecDeque<Span>, read: &Read) -> Vec<Span> {
    let done = match (read.reverse, read.spans.front(), read.spans.back()) {
        (false, Some(next), _) => side_of(next.start().clone(), true),
        (true, _, Some(next)) => side_of(next.to_range().end, false),
        _ => return asked.into(),
    };
    asked.iter().filter_map(|span| span.clip(&done)).collect()
}
