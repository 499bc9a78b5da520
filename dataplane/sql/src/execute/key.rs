use std::{
    borrow::Borrow,
    hash::{Hash, Hasher},
};

use indexmap::IndexMap;
use toji_schema::Value;

/// Keeps its entries in the order of their arrival, and is searched by a slice of values.
pub type KeyMap<V> = IndexMap<Key, V, foldhash::fast::RandomState>;

/// The key of a group or of a join. Most are one value, which takes no allocation.
#[derive(PartialEq, Eq)]
pub enum Key {
    One(Value),
    Many(Box<[Value]>),
}

impl Key {
    pub fn new(values: &[Value]) -> Self {
        match values {
            [only] => Self::One(only.clone()),
            _ => Self::Many(values.into()),
        }
    }

    #[inline]
    pub fn values(&self) -> &[Value] {
        match self {
            Self::One(only) => std::slice::from_ref(only),
            Self::Many(values) => values,
        }
    }
}

impl Borrow<[Value]> for Key {
    #[inline]
    fn borrow(&self) -> &[Value] {
        self.values()
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.values().hash(state);
    }
}
