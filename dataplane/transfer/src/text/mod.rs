//! Values as text. Writing has one form for each type. Reading also takes the other usual ones,
//! and refuses what could mean two things.

pub mod json;
mod number;
mod time;

use std::fmt::Write;

use anyhow::{Context, Result, bail};
use base64::Engine;
use jiff::tz::TimeZone;
use toji_schema::wire::BASE64;
use toji_schema::{Json, Type, Value, WideNumbers};

pub use number::DecimalMark;
pub use time::DateOrder;

#[derive(clap::Args, Clone, Default)]
#[group(skip)]
pub struct Options {
    /// How to read a date such as 03/04/2025.
    #[arg(long, value_enum, value_name = "ORDER")]
    pub date_order: Option<DateOrder>,
    /// How to read a number such as 1,234.
    #[arg(long, value_enum, value_name = "MARK")]
    pub decimal_mark: Option<DecimalMark>,
    /// The zone of times that name none, such as Asia/Tokyo [default: UTC].
    #[arg(long, value_name = "ZONE", value_parser = TimeZone::get)]
    pub time_zone: Option<TimeZone>,
}

/// Reads one column's values, and remembers how they were spelled.
#[derive(Clone)]
pub struct Parser<'a> {
    options: &'a Options,
    decimal_mark: Option<DecimalMark>,
    /// Whether a time was taken to be in UTC for want of a zone.
    pub assumed_utc: bool,
}

/// The start of a value, for a message.
pub fn excerpt(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(60)];
    format!("{start:?}{}", if start.len() < text.len() { "…" } else { "" })
}

impl<'a> Parser<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self { options, decimal_mark: options.decimal_mark, assumed_utc: false }
    }

    pub fn parse(&mut self, text: &str, ty: &Type) -> Result<Value> {
        let plain = match ty {
            Type::String => return Ok(text.into()),
            Type::Int64 => text.parse().ok().map(Value::Int64),
            _ => None,
        };
        let other = || self.parse_trimmed(text.trim(), ty);
        plain
            .map_or_else(other, Ok)
            .with_context(|| format!("cannot read {} as {ty}", excerpt(text)))
    }

    fn parse_trimmed(&mut self, text: &str, ty: &Type) -> Result<Value> {
        Ok(match ty {
            Type::Bool => {
                let is_among =
                    |words: [&str; 6]| words.iter().any(|w| w.eq_ignore_ascii_case(text));
                match is_among(["true", "t", "yes", "y", "on", "1"]) {
                    false if !is_among(["false", "f", "no", "n", "off", "0"]) => {
                        bail!("it is none of true, false, yes, no, on, off, 1 and 0")
                    }
                    truth => truth.into(),
                }
            }
            Type::Int64 | Type::Enum(_) | Type::Numeric | Type::Float32 | Type::Float64 => {
                number::parse(
                    text,
                    ty,
                    &mut self.decimal_mark,
                    self.options.decimal_mark.is_some(),
                )?
            }
            Type::Date => time::date(text, self.options.date_order)?.into(),
            Type::Timestamp => {
                let (local, offset) = time::timestamp(text, self.options.date_order)?;
                self.moment(local, offset)?
            }
            Type::Bytes | Type::Proto(_) => match text.strip_prefix("\\x") {
                Some(digits) => from_hex(digits).context("it is not hexadecimal")?.into(),
                None => BASE64
                    .decode(text)
                    .ok()
                    .context("it is neither base64 nor \\x and hexadecimal")?
                    .into(),
            },
            Type::Json => (&Json::parse(text, WideNumbers::Refuse)?).into(),
            Type::Uuid => Value::parse_uuid(text).context("it is not 32 hexadecimal digits")?,
            Type::Array(element) => {
                let elements =
                    json::elements(text).context("it is not a JSON array, such as [1, 2]")?;
                let elements = elements.into_iter().map(|json| self.parse_json(json, element));
                Value::Array(elements.collect::<Result<_>>()?)
            }
            Type::String | Type::Interval | Type::Struct(_) => bail!("no column is read so"),
        })
    }

    /// The moment at which a clock showed so many nanoseconds, at this offset or else in the zone.
    pub fn moment(&mut self, local: i128, offset_seconds: Option<i32>) -> Result<Value> {
        let zone = self.options.time_zone.as_ref();
        self.assumed_utc |= offset_seconds.is_none() && zone.is_none();
        Ok(time::moment(local, offset_seconds, zone)?.into())
    }

    /// Reads what [`write_json`] writes.
    pub fn parse_json(&mut self, json: &str, ty: &Type) -> Result<Value> {
        match (json.as_bytes()[0], ty) {
            (b'n', _) => Ok(Value::Null),
            (b'"', _) => {
                let text = json::unquoted(json)?;
                match ty {
                    Type::Json if !json::is_valid(&text) => self.parse(json, ty),
                    _ => self.parse(&text, ty),
                }
            }
            (_, Type::Json) | (b'[', Type::Array(_)) => self.parse(json, ty),
            (b'[' | b'{', _) | (_, Type::Bytes | Type::Proto(_)) => {
                bail!("cannot read {} as {ty}", excerpt(json))
            }
            // JSON's own numbers are never in doubt.
            _ => Parser::new(&Options::EXACT).parse(json, ty),
        }
    }
}

impl Options {
    /// For text that a program wrote.
    pub const EXACT: Self =
        Self { date_order: None, decimal_mark: Some(DecimalMark::Point), time_zone: None };
}

fn from_hex(digits: &str) -> Option<Vec<u8>> {
    let (pairs, rest) = digits.as_bytes().as_chunks();
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let byte = |&[high, low]: &[u8; 2]| Some((digit(high)? * 16 + digit(low)?) as u8);
    pairs.iter().map(byte).collect::<Option<_>>().filter(|_| rest.is_empty())
}

/// Appends a value that is not NULL.
pub fn write(out: &mut String, value: &Value) {
    match value {
        Value::String(text) | Value::Json(text) => out.push_str(text),
        Value::Bytes(bytes) => BASE64.encode_string(bytes, out),
        Value::Array(_) => write_json(out, value),
        _ => match as_float(value) {
            Some(f64::INFINITY) => out.push_str("Infinity"),
            Some(f64::NEG_INFINITY) => out.push_str("-Infinity"),
            _ => write!(out, "{value}").expect("a string takes anything"),
        },
    }
}

fn as_float(value: &Value) -> Option<f64> {
    match *value {
        Value::Float32(number) => Some(number.into()),
        Value::Float64(number) => Some(number),
        _ => None,
    }
}

/// A JSON value stands as it is. But a string or a null is put in a string, so that `null` is
/// left to mean NULL.
pub fn write_json(out: &mut String, value: &Value) {
    match value {
        Value::Null => out.push_str("null"),
        Value::Json(text) if !text.starts_with(['"', 'n']) => out.push_str(text),
        Value::String(text) | Value::Json(text) => {
            out.push_str(&serde_json::to_string(&**text).expect("any string can be JSON"))
        }
        Value::Array(elements) => {
            out.push('[');
            for (position, element) in elements.iter().enumerate() {
                out.push_str(if position > 0 { "," } else { "" });
                write_json(out, element);
            }
            out.push(']');
        }
        Value::Bool(_) | Value::Int64(_) => write(out, value),
        _ if as_float(value).is_some_and(f64::is_finite) => write(out, value),
        _ => {
            out.push('"');
            write(out, value);
            out.push('"');
        }
    }
}

#[cfg(test)]
mod tests;
