mod date;
mod interval;
mod json;
mod moment;
mod numeric;

use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

pub use date::Date;
pub use interval::Interval;
pub use json::{Json, WideNumbers};
pub use moment::{Moment, fraction_text, take_fraction};
pub use numeric::Numeric;
use serde::{Deserialize, Serialize};
pub use uuid::Uuid;

/// A value of any [`crate::Type`]. Cloning one copies no contents.
///
/// `Eq` and `Ord` are those of keys, GROUP BY and ORDER BY, not of SQL's `=`: NULL equals NULL and
/// sorts first, NaN equals NaN and sorts next, and the two zeros are equal.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Int64(i64),
    Float32(f32),
    Float64(f64),
    Numeric(Numeric),
    String(Arc<str>),
    Bytes(Arc<[u8]>),
    Date(Date),
    Timestamp(Moment),
    /// A TIMESTAMP that is not known until its transaction commits.
    CommitTimestamp,
    /// Normalised text, as [`Json`] prints it.
    Json(Arc<str>),
    Uuid(Uuid),
    Interval(Interval),
    Array(Arc<[Value]>),
    Struct(Arc<[Value]>),
}

impl Value {
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn array(elements: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self::Array(elements.into_iter().map(Into::into).collect())
    }

    /// About how many bytes of memory the value holds, if it shares none.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::String(text) | Self::Json(text) => text.len(),
                Self::Bytes(bytes) => bytes.len(),
                Self::Array(values) | Self::Struct(values) => values.iter().map(Self::size).sum(),
                _ => 0,
            }
    }
}

fn compare_floats(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| b.is_nan().cmp(&a.is_nan()))
}

impl Ord for Value {
    /// Only values of one type are ever compared.
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        use Value::*;
        match (self, other) {
            (Int64(a), Int64(b)) => a.cmp(b),
            (String(a), String(b)) | (Json(a), Json(b)) => a.cmp(b),
            (Bool(a), Bool(b)) => a.cmp(b),
            (Float32(a), Float32(b)) => compare_floats((*a).into(), (*b).into()),
            (Float64(a), Float64(b)) => compare_floats(*a, *b),
            (Numeric(a), Numeric(b)) => a.cmp(b),
            (Bytes(a), Bytes(b)) => a.cmp(b),
            (Date(a), Date(b)) => a.cmp(b),
            (Timestamp(a), Timestamp(b)) => a.cmp(b),
            (Uuid(a), Uuid(b)) => a.cmp(b),
            (Interval(a), Interval(b)) => a.length_nanos().cmp(&b.length_nanos()),
            (Array(a), Array(b)) | (Struct(a), Struct(b)) => a.cmp(b),
            _ => {
                let rank = |value: &Self| (!value.is_null(), matches!(value, CommitTimestamp));
                rank(self).cmp(&rank(other))
            }
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other) && self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let float_bits = |value: f64| if value.is_nan() { 1 } else { (value + 0.0).to_bits() };
        match self {
            Self::Null | Self::CommitTimestamp => state.write_u8(0xff),
            Self::Bool(value) => value.hash(state),
            Self::Int64(value) => value.hash(state),
            Self::Float32(value) => float_bits((*value).into()).hash(state),
            Self::Float64(value) => float_bits(*value).hash(state),
            Self::Numeric(value) => value.hash(state),
            Self::String(text) | Self::Json(text) => text.hash(state),
            Self::Bytes(bytes) => bytes.hash(state),
            Self::Date(date) => date.hash(state),
            Self::Timestamp(moment) => moment.hash(state),
            Self::Uuid(uuid) => uuid.hash(state),
            Self::Interval(interval) => interval.length_nanos().hash(state),
            Self::Array(values) | Self::Struct(values) => values.hash(state),
        }
    }
}

/// The form for messages.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Bool(value) => value.fmt(f),
            Self::Int64(value) => value.fmt(f),
            Self::Float32(value) => write!(f, "{value:?}"),
            Self::Float64(value) => write!(f, "{value:?}"),
            Self::Numeric(value) => value.fmt(f),
            Self::String(text) => write!(f, "{text:?}"),
            Self::Bytes(bytes) => write!(f, "b\"{}\"", bytes.escape_ascii()),
            Self::Date(date) => date.fmt(f),
            Self::Timestamp(moment) => moment.fmt(f),
            Self::CommitTimestamp => f.write_str(crate::wire::COMMIT_TIMESTAMP),
            Self::Json(text) => f.write_str(text),
            Self::Uuid(uuid) => uuid.fmt(f),
            Self::Interval(interval) => interval.fmt(f),
            Self::Array(values) => write!(f, "[{}]", list(values.iter())),
            Self::Struct(values) => write!(f, "({})", list(values.iter())),
        }
    }
}

/// Values for a message, with commas between them.
pub fn list<'a>(values: impl IntoIterator<Item = &'a Value>) -> String {
    values.into_iter().map(Value::to_string).collect::<Vec<_>>().join(", ")
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),* $(,)?) => {$(
        impl From<$source> for Value {
            #[inline]
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from! {
    bool => Bool, i64 => Int64, f32 => Float32, f64 => Float64, Numeric => Numeric,
    &str => String, String => String, &[u8] => Bytes, Vec<u8> => Bytes, Date => Date,
    Moment => Timestamp, Uuid => Uuid, Interval => Interval,
}

impl From<&Json> for Value {
    fn from(json: &Json) -> Self {
        Self::Json(json.to_string().into())
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
