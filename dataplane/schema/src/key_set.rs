use prost_types::ListValue;
use serde::{Deserialize, Serialize};
use toji_encoding::{
    KeyRange, Span,
    key::{self, DatabaseId},
};
use toji_proto::google::spanner::v1::{
    self as api,
    key_range::{EndKeyType, StartKeyType},
};

use crate::{Error, KeyColumn, Layout, Result, Table, Value};

/// Rows of a table or entries of an index, named by the values of their keys.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KeySet {
    /// Whole keys, or prefixes that stand for every key that begins with them.
    pub keys: Vec<Vec<Value>>,
    /// From a start to an end, in the key's own order.
    pub ranges: Vec<(KeyBound, KeyBound)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KeyBound {
    pub prefix: Vec<Value>,
    /// Whether the keys that begin with the prefix are inside the range.
    pub closed: bool,
}

impl KeySet {
    pub fn all() -> Self {
        Self { keys: vec![Vec::new()], ranges: Vec::new() }
    }

    /// Decodes keys of these columns: a table's primary key, or an index's declared key.
    pub fn from_wire(wire: &api::KeySet, table: &Table, key: &[KeyColumn]) -> Result<Self> {
        let decode = |list: &ListValue, whole: bool| {
            let (given, expected) = (list.values.len(), key.len());
            if given > expected || (whole && given < expected) {
                return Err(Error::precondition(format!(
                    "Wrong number of key parts for {}. Expected: {expected}. Got: {given}.",
                    table.name
                )));
            }
            key.iter()
                .zip(&list.values)
                .map(|(part, v)| table.value_from_wire(part.column, v))
                .collect()
        };
        let bound =
            |list, closed| Ok::<_, Error>(KeyBound { prefix: decode(list, false)?, closed });
        let mut set = if wire.all { Self::all() } else { Self::default() };
        for list in &wire.keys {
            set.keys.push(decode(list, true)?);
        }
        for range in &wire.ranges {
            let unbounded = || Error::invalid("A key range needs both a start and an end");
            let start = match range.start_key_type.as_ref().ok_or_else(unbounded)? {
                StartKeyType::StartClosed(list) => bound(list, true)?,
                StartKeyType::StartOpen(list) => bound(list, false)?,
            };
            let end = match range.end_key_type.as_ref().ok_or_else(unbounded)? {
                EndKeyType::EndClosed(list) => bound(list, true)?,
                EndKeyType::EndOpen(list) => bound(list, false)?,
            };
            set.ranges.push((start, end));
        }
        Ok(set)
    }

    /// Sorted and disjoint spans. A range also holds keys of other tables in the same hierarchy.
    pub fn spans(&self, database: DatabaseId, layout: &Layout) -> Vec<Span> {
        let bound = |bound: &KeyBound, after: bool| {
            let prefix = layout.stored_key(database, &bound.prefix);
            if after { key::after_prefix(&prefix) } else { prefix }
        };
        let keys = self.keys.iter().map(|values| match layout.stored_key(database, values) {
            whole if values.len() == layout.key.len() => Span::Key(whole.into()),
            prefix => Span::Range(KeyRange::prefix(&prefix)),
        });
        let ranges = self.ranges.iter().map(|(start, end)| {
            Span::Range(KeyRange::new(bound(start, !start.closed), bound(end, end.closed)))
        });
        let mut spans = keys.chain(ranges).collect();
        sort_spans(&mut spans);
        spans
    }
}

/// Sorts spans, joins those that overlap and drops those that are empty.
pub fn sort_spans(spans: &mut Vec<Span>) {
    spans.retain(|span| !matches!(span, Span::Range(range) if range.is_empty()));
    spans.sort_unstable_by(|a, b| a.start().cmp(b.start()));
    spans.dedup_by(|next, kept| {
        let overlaps = kept.overlaps(next);
        if let (true, Span::Range(range)) = (overlaps, next) {
            let KeyRange { start, end } = kept.to_range();
            *kept = Span::Range(KeyRange::new(start, end.max(range.end.clone())));
        }
        overlaps
    });
}
