use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Type {
    Bool,
    Int64,
    Float32,
    Float64,
    Numeric,
    String,
    Bytes,
    Date,
    Timestamp,
    Json,
    Uuid,
    Interval,
    Array(Arc<Type>),
    Struct(Arc<[Field]>),
    /// A message, by its full name. Its values are [`crate::Value::Bytes`].
    Proto(Arc<str>),
    /// An enum, by its full name. Its values are [`crate::Value::Int64`].
    Enum(Arc<str>),
}

/// A field of a struct, or a column of a result. Names may be empty, and may repeat.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub ty: Type,
}

impl Field {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty }
    }
}

impl Type {
    pub fn array(element: Type) -> Self {
        Self::Array(Arc::new(element))
    }

    pub fn element(&self) -> Option<&Type> {
        match self {
            Self::Array(element) => Some(element),
            _ => None,
        }
    }

    pub fn fields(&self) -> Option<&[Field]> {
        match self {
            Self::Struct(fields) => Some(fields),
            _ => None,
        }
    }

    /// Whether a column of this type can be part of a key.
    pub fn is_key_type(&self) -> bool {
        use Type::*;
        !matches!(self, Float32 | Json | Interval | Array(_) | Struct(_) | Proto(_))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bool => "BOOL",
            Self::Int64 => "INT64",
            Self::Float32 => "FLOAT32",
            Self::Float64 => "FLOAT64",
            Self::Numeric => "NUMERIC",
            Self::String => "STRING",
            Self::Bytes => "BYTES",
            Self::Date => "DATE",
            Self::Timestamp => "TIMESTAMP",
            Self::Json => "JSON",
            Self::Uuid => "UUID",
            Self::Interval => "INTERVAL",
            Self::Proto(name) | Self::Enum(name) => name,
            Self::Array(element) => return write!(f, "ARRAY<{element}>"),
            Self::Struct(fields) => {
                let field = |Field { name, ty }: &Field| format!("{name} {ty}").trim().to_owned();
                let fields: Vec<_> = fields.iter().map(field).collect();
                return write!(f, "STRUCT<{}>", fields.join(", "));
            }
        })
    }
}
