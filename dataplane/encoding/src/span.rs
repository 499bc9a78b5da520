use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::key::DatabaseId;

/// The keys from `start` up to, but without, `end`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    pub start: Bytes,
    pub end: Bytes,
}

impl KeyRange {
    pub fn new(start: impl Into<Bytes>, end: impl Into<Bytes>) -> Self {
        Self { start: start.into(), end: end.into() }
    }

    /// Every key that begins with these whole parts: a row and all that is interleaved in it.
    pub fn prefix(parts: &[u8]) -> Self {
        Self::new(parts.to_vec(), crate::key::after_prefix(parts))
    }

    pub fn is_prefix(&self) -> bool {
        self.end.split_last() == Some((&0xff, &self.start))
    }

    pub fn is_empty(&self) -> bool {
        self.start >= self.end
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        *self.start <= *key && *key < *self.end
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    pub fn intersect(&self, other: &Self) -> Option<Self> {
        let (start, end) = ((&self.start).max(&other.start), (&self.end).min(&other.end));
        (start < end).then(|| Self::new(start.clone(), end.clone()))
    }

    /// The same keys in another database. The range must lie within one.
    pub fn moved_to(&self, database: DatabaseId) -> Self {
        let (own, start) = DatabaseId::split(&self.start);
        let end = self.end.strip_prefix(&own.prefix());
        Self::new(
            database.key(start),
            end.map_or(database.range().end, |end| database.key(end).into()),
        )
    }

    /// What is left of this range before and after `other`.
    pub fn without(&self, other: &Self) -> impl Iterator<Item = Self> + use<> {
        let before = Self::new(self.start.clone(), (&self.end).min(&other.start).clone());
        let after = Self::new((&self.start).max(&other.end).clone(), self.end.clone());
        [before, after].into_iter().filter(|range| !range.is_empty())
    }
}

/// One key, without the rows interleaved in it, or a range.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Span {
    Key(#[serde(deserialize_with = "crate::record::shared")] Bytes),
    Range(KeyRange),
}

impl Span {
    pub fn start(&self) -> &Bytes {
        match self {
            Self::Key(key) => key,
            Self::Range(range) => &range.start,
        }
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        match self {
            Self::Key(own) => own == key,
            Self::Range(range) => range.contains(key),
        }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Key(key), span) | (span, Self::Key(key)) => span.contains(key),
            (Self::Range(a), Self::Range(b)) => a.overlaps(b),
        }
    }

    /// The part of this span inside `range`.
    pub fn clip(&self, range: &KeyRange) -> Option<Self> {
        match self {
            Self::Key(key) => range.contains(key).then(|| self.clone()),
            Self::Range(own) => own.intersect(range).map(Self::Range),
        }
    }

    pub fn to_range(&self) -> KeyRange {
        match self {
            Self::Key(key) => KeyRange::new(key.clone(), crate::key::successor(key)),
            Self::Range(range) => range.clone(),
        }
    }
}
