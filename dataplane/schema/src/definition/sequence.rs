use serde::{Deserialize, Serialize};

use crate::Tag;

/// A bit-reversed sequence. Its counter is stored under its tag, so a restart takes a new tag.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sequence {
    /// An identity column's sequence has none.
    pub name: Option<String>,
    pub tag: Tag,
    /// Whether DDL named the kind, or left it to the database's default.
    pub explicit_kind: bool,
    pub start_with_counter: Option<i64>,
    /// Values never to give, both ends included.
    pub skip_range: Option<(i64, i64)>,
}

impl Sequence {
    pub fn first_counter(&self) -> i64 {
        self.start_with_counter.unwrap_or(1)
    }

    /// The value for a positive counter, unless it is to be skipped.
    pub fn value(&self, counter: i64) -> Option<i64> {
        let value = ((counter as u64).reverse_bits() >> 1) as i64;
        self.skip_range.is_none_or(|(min, max)| !(min..=max).contains(&value)).then_some(value)
    }
}
