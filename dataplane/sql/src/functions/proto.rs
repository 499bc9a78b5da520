//! Protocol buffers as SQL values: a message is its bytes, and an enum is its number.

use std::collections::{BTreeMap, HashMap};

use prost::Message;
use prost_reflect::{
    Cardinality, DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor,
    Value as Reflected,
};
use toji_schema::{Error, Result, Type, Value};

use super::args::fail;
use crate::settings::Settings;

/// The SQL type of a field. A map is an array of its entries.
pub fn field_type(field: &FieldDescriptor) -> Type {
    let element = match field.kind() {
        Kind::Bool => Type::Bool,
        Kind::Float => Type::Float32,
        Kind::Double => Type::Float64,
        Kind::String => Type::String,
        Kind::Bytes => Type::Bytes,
        Kind::Message(message) => Type::Proto(message.full_name().into()),
        Kind::Enum(enumeration) => Type::Enum(enumeration.full_name().into()),
        _ => Type::Int64,
    };
    if field.cardinality() == Cardinality::Repeated { Type::array(element) } else { element }
}

fn decode(bytes: &[u8], descriptor: MessageDescriptor) -> Result<DynamicMessage> {
    let name = descriptor.full_name().to_owned();
    DynamicMessage::decode(descriptor, bytes)
        .or_else(|error| fail(format!("The bytes are not a {name}: {error}")))
}

pub fn get(message: &[u8], field: &FieldDescriptor, presence: bool) -> Result<Value> {
    let message = decode(message, field.parent_message().clone())?;
    match field_type(field) {
        _ if presence => Ok(message.has_field(field).into()),
        Type::Proto(_) if !message.has_field(field) => Ok(Value::Null),
        _ => to_sql(&message.get_field(field), field),
    }
}

fn to_sql(value: &Reflected, field: &FieldDescriptor) -> Result<Value> {
    Ok(match value {
        Reflected::Bool(value) => (*value).into(),
        Reflected::I32(value) | Reflected::EnumNumber(value) => i64::from(*value).into(),
        Reflected::U32(value) => i64::from(*value).into(),
        Reflected::I64(value) => (*value).into(),
        Reflected::U64(value) => i64::try_from(*value).or_else(|_| fail("int64 overflow"))?.into(),
        Reflected::F32(value) => (*value).into(),
        Reflected::F64(value) => (*value).into(),
        Reflected::String(text) => text.as_str().into(),
        Reflected::Bytes(bytes) => bytes[..].into(),
        Reflected::Message(message) => encode(message).into(),
        Reflected::List(all) => {
            Value::Array(all.iter().map(|element| to_sql(element, field)).collect::<Result<_>>()?)
        }
        Reflected::Map(map) => Value::array(entries(map, field).iter().map(encode)),
    })
}

/// The entries of a map as messages, in the order of their keys.
fn entries(map: &HashMap<MapKey, Reflected>, field: &FieldDescriptor) -> Vec<DynamicMessage> {
    let Kind::Message(descriptor) = field.kind() else { unreachable!("a map is of messages") };
    let sorted: BTreeMap<_, _> = map.iter().collect();
    let entry = |(key, value): (&MapKey, &Reflected)| {
        let mut entry = DynamicMessage::new(descriptor.clone());
        entry.set_field_by_number(1, key.clone().into());
        entry.set_field_by_number(2, value.clone());
        entry
    };
    sorted.into_iter().map(entry).collect()
}

/// Encodes a message. The library writes maps in the order of a hash table, so fields that may
/// hold one are written here, and the same message always gives the same bytes.
fn encode(message: &DynamicMessage) -> Vec<u8> {
    let (mut plain, mut nested) = (message.clone(), Vec::new());
    for (field, value) in message.fields().filter(|(field, _)| !field.is_group()) {
        let parts = match value {
            Reflected::Map(map) => entries(map, &field),
            Reflected::Message(one) => vec![one.clone()],
            Reflected::List(all) => all.iter().filter_map(Reflected::as_message).cloned().collect(),
            _ => Vec::new(),
        };
        for part in parts {
            plain.clear_field(&field);
            prost::encoding::bytes::encode(field.number(), &encode(&part), &mut nested);
        }
    }
    [plain.encode_to_vec(), nested].concat()
}

fn from_sql(value: &Value, field: &FieldDescriptor) -> Result<Reflected> {
    let out_of_range =
        |_| Error::out_of_range(format!("{value} is out of range for {}", field.full_name()));
    Ok(match (value, field.kind()) {
        (Value::Array(all), _) => {
            let all =
                all.iter().map(|element| from_sql(element, field)).collect::<Result<Vec<_>>>()?;
            let entry = |entry: &Reflected| {
                let part =
                    |number| Some(entry.as_message()?.get_field_by_number(number)?.into_owned());
                Some((part(1)?.into_map_key()?, part(2)?))
            };
            if field.is_map() {
                Reflected::Map(all.iter().filter_map(entry).collect())
            } else {
                Reflected::List(all)
            }
        }
        (Value::Bool(value), _) => Reflected::Bool(*value),
        (Value::Float32(value), _) => Reflected::F32(*value),
        (Value::Float64(value), _) => Reflected::F64(*value),
        (Value::String(text), _) => Reflected::String(text.to_string()),
        (Value::Bytes(bytes), Kind::Message(descriptor)) => {
            Reflected::Message(decode(bytes, descriptor)?)
        }
        (Value::Bytes(bytes), _) => Reflected::Bytes(bytes.to_vec().into()),
        (Value::Int64(number), kind) => match kind {
            Kind::Enum(_) => Reflected::EnumNumber((*number).try_into().map_err(out_of_range)?),
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => {
                Reflected::I32((*number).try_into().map_err(out_of_range)?)
            }
            Kind::Uint32 | Kind::Fixed32 => {
                Reflected::U32((*number).try_into().map_err(out_of_range)?)
            }
            Kind::Uint64 | Kind::Fixed64 => {
                Reflected::U64((*number).try_into().map_err(out_of_range)?)
            }
            _ => Reflected::I64(*number),
        },
        _ => return fail(format!("Repeated field {} cannot hold NULL", field.full_name())),
    })
}

/// The message with the field at each path set, or cleared by NULL.
pub fn set(
    message: &[u8],
    ty: &Type,
    paths: &[Vec<FieldDescriptor>],
    values: &[Value],
    settings: &Settings,
) -> Result<Value> {
    let mut message = decode(message, settings.message(&ty.to_string())?)?;
    for (path, value) in paths.iter().zip(values) {
        let (field, parents) = path.split_last().expect("a path has a field");
        let mut inner = &mut message;
        for parent in parents {
            if !inner.has_field(parent) {
                return fail(format!(
                    "Cannot set a field of {}, which is NULL",
                    parent.full_name()
                ));
            }
            inner =
                inner.get_field_mut(parent).as_message_mut().expect("analysis checked the path");
        }
        match value {
            Value::Null if field.is_required() => {
                return fail(format!("Required field {} cannot be NULL", field.full_name()));
            }
            Value::Null => inner.clear_field(field),
            _ => inner.set_field(field, from_sql(value, field)?),
        }
    }
    Ok(encode(&message).into())
}

/// In text format, on one line unless `pretty`.
pub fn message_text(bytes: &[u8], name: &str, pretty: bool, settings: &Settings) -> Result<String> {
    let lines = lines(&decode(bytes, settings.message(name)?)?);
    Ok(match pretty {
        true => lines.iter().map(|line| format!("{line}\n")).collect(),
        false => lines.iter().map(|line| line.trim()).collect::<Vec<_>>().join(" "),
    })
}

/// The library writes repeated fields as lists and maps in no fixed order, which Spanner does not.
fn lines(message: &DynamicMessage) -> Vec<String> {
    let mut all = Vec::new();
    for (field, value) in message.fields() {
        let values = match value {
            Reflected::List(values) => values.clone(),
            Reflected::Map(map) => {
                entries(map, &field).into_iter().map(Reflected::Message).collect()
            }
            one => vec![one.clone()],
        };
        for value in values {
            let text = match (&value, field.kind()) {
                (Reflected::Message(inner), _) => {
                    all.push(format!("{} {{", field.name()));
                    all.extend(lines(inner).into_iter().map(|line| format!("  {line}")));
                    all.push("}".to_owned());
                    continue;
                }
                (Reflected::EnumNumber(number), Kind::Enum(names))
                    if let Some(known) = names.get_value(*number) =>
                {
                    known.name().to_owned()
                }
                _ => value.to_string(),
            };
            all.push(format!("{}: {text}", field.name()));
        }
    }
    all
}

/// Its name, or its number if it has none.
pub fn enum_text(number: i64, name: &str, settings: &Settings) -> Result<String> {
    let value = settings.enumeration(name)?.get_value(number as i32);
    Ok(value.map_or_else(|| number.to_string(), |value| value.name().to_owned()))
}

/// A cast from or to a message or an enum, if the value has a counterpart.
pub fn cast(value: &Value, from: &Type, to: &Type, settings: &Settings) -> Result<Option<Value>> {
    Ok(match (value, from, to) {
        (Value::Bytes(bytes), Type::Proto(name), Type::String) => {
            Some(message_text(bytes, name, false, settings)?.into())
        }
        (Value::String(text), _, Type::Proto(name)) => {
            let descriptor = settings.message(name)?;
            let parsed =
                is_shallow(text).then(|| DynamicMessage::parse_text_format(descriptor, text));
            parsed.and_then(Result::ok).map(|message| encode(&message).into())
        }
        (Value::Int64(number), Type::Enum(name), Type::String) => {
            Some(enum_text(*number, name, settings)?.into())
        }
        (Value::String(text), _, Type::Enum(name)) => settings
            .enumeration(name)?
            .get_value_by_name(text)
            .map(|value| i64::from(value.number()).into()),
        (Value::Int64(number), _, Type::Enum(name)) => {
            let enumeration = settings.enumeration(name)?;
            let is_open = enumeration.parent_file().syntax() == prost_reflect::Syntax::Proto3;
            let number = i32::try_from(*number).ok();
            number
                .filter(|number| is_open || enumeration.get_value(*number).is_some())
                .map(|_| value.clone())
        }
        _ => Some(value.clone()),
    })
}

/// Whether a message in text format nests little enough for the library's parser,
/// which recurses without a bound.
fn is_shallow(text: &str) -> bool {
    // What would end the string or the comment that this is in.
    let (mut depth, mut closer, mut bytes) = (0u32, None, text.bytes());
    while let Some(byte) = bytes.next() {
        match (byte, closer) {
            (b'\\', Some(b'"' | b'\'')) => drop(bytes.next()),
            (_, Some(_)) => closer = closer.filter(|closer| *closer != byte),
            (b'"' | b'\'', None) => closer = Some(byte),
            (b'#', None) => closer = Some(b'\n'),
            (b'{' | b'<', None) if depth == 32 => return false,
            (b'{' | b'<', None) => depth += 1,
            (b'}' | b'>', None) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    true
}
