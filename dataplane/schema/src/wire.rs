//! Types and values in the form that the Spanner API sends them.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use prost_types::{ListValue, value::Kind};
use toji_proto::google::spanner::v1::{self as api, TypeCode, struct_type};

use crate::{
    Date, Error, Field, Interval, Json, Moment, Numeric, Result, Type, Value, WideNumbers,
};

/// What a mutation sends in place of a TIMESTAMP to ask for its own.
pub const COMMIT_TIMESTAMP: &str = "spanner.commit_timestamp()";

/// Writes padding, and reads with or without it.
pub const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

const PLAIN_TYPES: [(Type, TypeCode); 12] = [
    (Type::Int64, TypeCode::Int64),
    (Type::String, TypeCode::String),
    (Type::Bool, TypeCode::Bool),
    (Type::Float32, TypeCode::Float32),
    (Type::Float64, TypeCode::Float64),
    (Type::Numeric, TypeCode::Numeric),
    (Type::Bytes, TypeCode::Bytes),
    (Type::Date, TypeCode::Date),
    (Type::Timestamp, TypeCode::Timestamp),
    (Type::Json, TypeCode::Json),
    (Type::Uuid, TypeCode::Uuid),
    (Type::Interval, TypeCode::Interval),
];

impl Type {
    pub fn to_wire(&self) -> api::Type {
        let of = |code: TypeCode| api::Type { code: code.into(), ..Default::default() };
        match self {
            Self::Array(element) => api::Type {
                array_element_type: Some(Box::new(element.to_wire())),
                ..of(TypeCode::Array)
            },
            Self::Struct(fields) => {
                api::Type { struct_type: Some(row_type(fields)), ..of(TypeCode::Struct) }
            }
            Self::Proto(name) => {
                api::Type { proto_type_fqn: name.to_string(), ..of(TypeCode::Proto) }
            }
            Self::Enum(name) => {
                api::Type { proto_type_fqn: name.to_string(), ..of(TypeCode::Enum) }
            }
            _ => of(PLAIN_TYPES.iter().find(|(ty, _)| ty == self).expect("all are listed").1),
        }
    }

    pub fn from_wire(wire: &api::Type) -> Result<Self> {
        let missing = |what| Error::invalid(format!("A type is missing its {what}"));
        if wire.type_annotation != 0 {
            return Err(Error::unimplemented("PostgreSQL type annotations"));
        }
        Ok(match wire.code() {
            TypeCode::Array => {
                let element = wire.array_element_type.as_ref();
                match Self::from_wire(element.ok_or_else(|| missing("array_element_type"))?)? {
                    Self::Array(_) => return Err(Error::invalid("An ARRAY cannot hold arrays")),
                    element => Self::array(element),
                }
            }
            TypeCode::Struct => {
                let fields = wire.struct_type.iter().flat_map(|row| &row.fields).map(|field| {
                    let ty = field.r#type.as_ref().ok_or_else(|| missing("field's type"))?;
                    Ok(Field::new(&field.name, Self::from_wire(ty)?))
                });
                Self::Struct(fields.collect::<Result<_>>()?)
            }
            TypeCode::Proto => Self::Proto(wire.proto_type_fqn.as_str().into()),
            TypeCode::Enum => Self::Enum(wire.proto_type_fqn.as_str().into()),
            code => {
                let found = PLAIN_TYPES.into_iter().find(|plain| plain.1 == code);
                found.ok_or_else(|| missing("code"))?.0
            }
        })
    }
}

pub fn row_type(fields: &[Field]) -> api::StructType {
    let field = |field: &Field| struct_type::Field {
        name: field.name.clone(),
        r#type: Some(field.ty.to_wire()),
    };
    api::StructType { fields: fields.iter().map(field).collect() }
}

impl Value {
    pub fn to_wire(&self) -> prost_types::Value {
        let float = |value: f64| match value {
            f64::INFINITY => Kind::StringValue("Infinity".into()),
            f64::NEG_INFINITY => Kind::StringValue("-Infinity".into()),
            _ if value.is_nan() => Kind::StringValue("NaN".into()),
            _ => Kind::NumberValue(value),
        };
        let kind = match self {
            Self::Null => Kind::NullValue(0),
            Self::Bool(value) => Kind::BoolValue(*value),
            Self::Int64(value) => Kind::StringValue(value.to_string()),
            Self::Float32(value) => float((*value).into()),
            Self::Float64(value) => float(*value),
            Self::String(text) | Self::Json(text) => Kind::StringValue(String::from(&**text)),
            Self::Bytes(bytes) => Kind::StringValue(BASE64.encode(bytes)),
            Self::Array(values) | Self::Struct(values) => {
                Kind::ListValue(ListValue { values: values.iter().map(Self::to_wire).collect() })
            }
            _ => Kind::StringValue(self.to_string()),
        };
        prost_types::Value { kind: Some(kind) }
    }

    /// The value, unless `wire` is not one of that type. The caller knows which error that is.
    pub fn from_wire(wire: &prost_types::Value, ty: &Type) -> Option<Self> {
        Some(match (wire.kind.as_ref()?, ty) {
            (Kind::NullValue(_), _) => Self::Null,
            (Kind::BoolValue(value), Type::Bool) => Self::Bool(*value),
            (Kind::NumberValue(value), _) => Self::from_float(*value, ty)?,
            (Kind::StringValue(text), _) => Self::from_wire_text(text, ty)?,
            (Kind::ListValue(list), Type::Array(element)) => {
                let values = list.values.iter().map(|value| Self::from_wire(value, element));
                Self::Array(values.collect::<Option<_>>()?)
            }
            (Kind::ListValue(list), Type::Struct(fields)) if fields.len() == list.values.len() => {
                let values = list.values.iter().zip(fields.iter());
                Self::Struct(values.map(|(v, f)| Self::from_wire(v, &f.ty)).collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }

    fn from_float(value: f64, ty: &Type) -> Option<Self> {
        match ty {
            Type::Float64 => Some(Self::Float64(value)),
            Type::Float32 if (value as f32).is_finite() == value.is_finite() => {
                Some(Self::Float32(value as f32))
            }
            _ => None,
        }
    }

    fn from_wire_text(text: &str, ty: &Type) -> Option<Self> {
        Some(match ty {
            Type::Int64 => Self::Int64(text.parse().ok()?),
            Type::Enum(_) => Self::Int64(text.parse::<i32>().ok()?.into()),
            Type::String => text.into(),
            Type::Bytes | Type::Proto(_) => BASE64.decode(text).ok()?.into(),
            Type::Float32 | Type::Float64 if matches!(text, "NaN" | "Infinity" | "-Infinity") => {
                Self::from_float(text.parse().ok()?, ty)?
            }
            Type::Numeric => Numeric::parse_exact(text)?.into(),
            Type::Date => Date::parse(text)?.into(),
            Type::Timestamp => Moment::parse(text)?.into(),
            Type::Json => (&Json::parse(text, WideNumbers::Refuse).ok()?).into(),
            Type::Uuid => Self::parse_uuid(text)?,
            Type::Interval => Interval::parse(text)?.into(),
            _ => return None,
        })
    }

    /// Parses 32 hexadecimal digits, perhaps in braces, with a hyphen after any group of four.
    pub fn parse_uuid(text: &str) -> Option<Self> {
        let braced = text.strip_prefix('{').and_then(|text| text.strip_suffix('}'));
        let groups = || braced.unwrap_or(text).split('-');
        let digits: String = groups().collect();
        let valid = digits.len() == 32 && groups().all(|g| !g.is_empty() && g.len() % 4 == 0);
        crate::Uuid::try_parse(&digits).ok().filter(|_| valid).map(Self::Uuid)
    }
}
