//! FORMAT, which is C's `printf` with a few more specifiers.

use std::{iter::Peekable, str::Chars};

use toji_schema::{Error, Numeric, Result, Type, Value};

use super::{
    Library,
    args::{MAX_BYTES, excerpt, fail, fits},
    cast::to_text,
    proto,
};
use crate::{
    plan::{Expr, Form},
    settings::Settings,
};

pub fn declare(library: &mut Library) {
    library.section("String");
    library
        .function("FORMAT", "As `printf`. `%t` is any value as text, and `%T` is it as a literal.")
        .lenient("STRING -> STRING; STRING, ANY... -> STRING", |a| match a.is_null(0) {
            true => Ok(Value::Null),
            false => {
                let args =
                    (1..a.values.len()).map(|position| (&a.values[position], a.ty(position)));
                format(a.text(0), args, a.env.settings).map(Value::from)
            }
        });
}

#[derive(Default)]
struct Specifier {
    flags: String,
    width: usize,
    precision: Option<usize>,
    letter: char,
}

/// Refuses arguments that do not suit a literal pattern.
pub fn check(args: &[Expr], settings: &Settings) -> Result<()> {
    let Some(Value::String(pattern)) = args[0].as_constant() else { return Ok(()) };
    if args.iter().any(|arg| arg.form == Form::Undeclared) {
        return Ok(());
    }
    let nulls = args[1..].iter().map(|arg| (&Value::Null, &arg.ty));
    format(pattern, nulls, settings).map(drop).map_err(|error| Error::invalid(error.message))
}

/// The text, or nothing if an argument that matters is NULL.
fn format<'a>(
    text: &str,
    mut args: impl Iterator<Item = (&'a Value, &'a Type)>,
    settings: &Settings,
) -> Result<Option<String>> {
    let wrong_count = |how| {
        Error::out_of_range(format!("Too {how} arguments to FORMAT for pattern {}", excerpt(text)))
    };
    let (mut out, mut is_null) = (String::new(), false);
    let mut next = || args.next().ok_or_else(|| wrong_count("few"));
    let mut pattern = text.chars().peekable();
    while let Some(c) = pattern.next() {
        if c != '%' || pattern.next_if_eq(&'%').is_some() {
            out.push(c);
            continue;
        }
        let flags = std::iter::from_fn(|| pattern.next_if(|c| "-+ #0'".contains(*c))).collect();
        let mut spec = Specifier { flags, ..Specifier::default() };
        let mut number = |pattern: &mut Peekable<Chars<'_>>| {
            let digits: String =
                std::iter::from_fn(|| pattern.next_if(char::is_ascii_digit)).collect();
            match pattern.next_if(|c| digits.is_empty() && *c == '*').map(|_| next()).transpose()? {
                None => Ok(format!("0{digits}").parse().unwrap_or(i64::MAX)),
                Some((Value::Int64(number), _)) => Ok(*number),
                Some((_, Type::Int64)) => {
                    is_null = true;
                    Ok(0)
                }
                Some((_, ty)) => fail(format!("A width or precision in FORMAT cannot be {ty}")),
            }
        };
        let width = number(&mut pattern)?;
        spec.flags.extend((width < 0).then_some('-'));
        spec.width = width.unsigned_abs() as usize;
        if pattern.next_if_eq(&'.').is_some() {
            spec.precision = number(&mut pattern)?.try_into().ok();
        }
        fits(spec.width.max(spec.precision.unwrap_or(0)))?;
        spec.letter = pattern.next().unwrap_or('%');
        let (value, ty) = next()?;
        match spec.apply(value, ty, settings)? {
            Some(text) => out += &text,
            None => is_null = true,
        }
        fits(out.len())?;
    }
    if next().is_ok() {
        return Err(wrong_count("many"));
    }
    Ok((!is_null).then_some(out))
}

impl Specifier {
    fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }

    fn apply(&self, value: &Value, ty: &Type, settings: &Settings) -> Result<Option<String>> {
        let lower = self.letter.to_ascii_lowercase();
        let is_number = matches!(ty, Type::Float32 | Type::Float64 | Type::Numeric);
        let suits = match self.letter {
            'd' | 'i' | 'o' | 'x' | 'X' => *ty == Type::Int64,
            'f' | 'F' | 'e' | 'E' | 'g' | 'G' => is_number,
            's' => *ty == Type::String,
            'p' | 'P' => matches!(ty, Type::Proto(_) | Type::Json),
            't' | 'T' => true,
            other => {
                return fail(format!("Invalid format specifier character \"{other}\" in FORMAT"));
            }
        };
        if !suits {
            return fail(format!("Invalid type for %{} in FORMAT: {ty}", self.letter));
        }
        Ok(Some(match value {
            Value::Null if lower != 't' => return Ok(None),
            _ if matches!(lower, 's' | 'p' | 't') => {
                let text = match (value, ty) {
                    (Value::Bytes(bytes), Type::Proto(name)) if self.letter == 'P' => {
                        proto::message_text(bytes, name, true, settings)?
                    }
                    _ => readable(value, ty, self.letter == 'T', settings)?,
                };
                self.pad(
                    "",
                    &text.chars().take(self.precision.unwrap_or(MAX_BYTES)).collect::<String>(),
                    false,
                )
            }
            Value::Int64(value) => self.integer(*value),
            Value::Float32(value) => self.float((*value).into()),
            Value::Float64(value) => self.float(*value),
            Value::Numeric(value) => {
                self.finite(value.scaled() < 0, Decimal::of_numeric(*value), true)
            }
            _ => unreachable!("its type suits the specifier"),
        }))
    }

    fn sign(&self, negative: bool) -> &'static str {
        let flagged = ["+", " "].into_iter().find(|flag| self.flags.contains(flag));
        if negative { "-" } else { flagged.unwrap_or_default() }
    }

    fn pad(&self, prefix: &str, body: &str, may_use_zeros: bool) -> String {
        let missing = self.width.saturating_sub(prefix.len() + body.chars().count());
        match () {
            _ if self.has('-') => format!("{prefix}{body}{}", " ".repeat(missing)),
            _ if self.has('0') && may_use_zeros => format!("{prefix}{}{body}", "0".repeat(missing)),
            _ => format!("{}{prefix}{body}", " ".repeat(missing)),
        }
    }

    fn grouped(&self, digits: &str, size: usize, between: &str) -> String {
        let groups = digits.as_bytes().rchunks(size).rev().map(String::from_utf8_lossy);
        groups.collect::<Vec<_>>().join(if self.has('\'') { between } else { "" })
    }

    fn integer(&self, value: i64) -> String {
        let magnitude = value.unsigned_abs();
        let (digits, prefix, size, between) = match self.letter {
            'o' => (format!("{magnitude:o}"), "0", 4, ","),
            'x' => (format!("{magnitude:x}"), "0x", 4, ":"),
            'X' => (format!("{magnitude:X}"), "0X", 4, ":"),
            _ => (magnitude.to_string(), "", 3, ","),
        };
        let digits = digits.trim_start_matches('0');
        let digits = "0".repeat(self.precision.unwrap_or(1).saturating_sub(digits.len())) + digits;
        let prefix = self.sign(value < 0).to_owned()
            + if self.has('#') && value != 0 && !digits.starts_with(prefix) { prefix } else { "" };
        self.pad(&prefix, &self.grouped(&digits, size, between), self.precision.is_none())
    }

    fn float(&self, value: f64) -> String {
        if value.is_finite() {
            return self.finite(value.is_sign_negative(), Decimal::of_float(value), false);
        }
        self.pad(self.sign(value < 0.0), &self.cased(value.abs().to_string()), false)
    }

    fn cased(&self, text: String) -> String {
        if self.letter.is_uppercase() { text.to_uppercase() } else { text.to_lowercase() }
    }

    fn finite(&self, negative: bool, number: Decimal, halves_away: bool) -> String {
        let precision = self.precision.unwrap_or(6) as i64;
        let (number, scientific, places) = match self.letter.to_ascii_lowercase() {
            'f' => (number.rounded(number.point + precision, halves_away), false, precision),
            'e' => (number.rounded(precision + 1, halves_away), true, precision),
            _ => {
                let (digits, number) =
                    (precision.max(1), number.rounded(precision.max(1), halves_away));
                let scientific = !(-3..=digits).contains(&number.point);
                let shown = if self.has('#') { digits } else { number.digits.len() as i64 };
                let places = (shown - if scientific { 1 } else { number.point }).max(0);
                (number, scientific, places)
            }
        };
        let point = if scientific { 1 } else { number.point };
        let mut text = self.grouped(&number.span((point - 1).min(0), point), 3, ",");
        if places > 0 || self.has('#') {
            text = text + "." + &number.span(point, point + places);
        }
        if scientific {
            text += &format!("e{:+03}", number.point - 1);
        }
        self.pad(self.sign(negative), &self.cased(text), true)
    }
}

/// The exact digits of a magnitude, with no zeros at either end.
struct Decimal {
    digits: Vec<u8>,
    /// How many digits come before the point.
    point: i64,
}

impl Decimal {
    fn new(text: &str, exponent: i64) -> Self {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let all = format!("{whole}{fraction}");
        let leading = all.len() - all.trim_start_matches('0').len();
        let digits = all.trim_matches('0').as_bytes().to_vec();
        let point =
            if digits.is_empty() { 1 } else { whole.len() as i64 - leading as i64 + exponent };
        Self { digits, point }
    }

    fn of_numeric(value: Numeric) -> Self {
        Self::new(&value.scaled().abs().to_string(), -9)
    }

    fn of_float(value: f64) -> Self {
        // No float has more digits than this.
        let text = format!("{:.767e}", value.abs());
        let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
        Self::new(mantissa, exponent.parse().unwrap_or(0))
    }

    /// The digits in these places, which may be outside those that it has.
    fn span(&self, start: i64, end: i64) -> String {
        let digit = |at| usize::try_from(at).ok().and_then(|at| self.digits.get(at));
        (start..end).map(|at| digit(at).map_or('0', |digit| char::from(*digit))).collect()
    }

    /// Keeps so many digits. A half goes to the even digit, unless `halves_away`.
    fn rounded(&self, keep: i64, halves_away: bool) -> Self {
        let keep = keep.min(self.digits.len() as i64);
        let mut kept = self.span(-1, keep.max(0)).into_bytes();
        let dropped = usize::try_from(keep).map_or(&[][..], |keep| &self.digits[keep..]);
        let is_odd = kept.last().is_some_and(|digit| digit % 2 == 1);
        if dropped > &b"5"[..] || (dropped == b"5" && (halves_away || is_odd)) {
            let last = kept.iter().rposition(|digit| *digit != b'9').unwrap_or(0);
            kept[last] += 1;
            kept[last + 1..].fill(b'0');
        }
        Self::new(&String::from_utf8_lossy(&kept), self.point - keep.max(0))
    }
}

/// As `%g`, with the first of some precisions at which the text reads back as the value.
pub fn float_text(value: f64, precisions: &[usize], reads_back: impl Fn(&str) -> bool) -> String {
    let mut text = String::new();
    for precision in precisions {
        text = Specifier { precision: Some(*precision), letter: 'g', ..Default::default() }
            .float(value);
        if reads_back(&text) {
            break;
        }
    }
    text
}

fn escaped(bytes: &[u8], quote: Option<char>, is_text: bool) -> String {
    let escape = |c: char| match c {
        '\n' | '\r' | '\t' if is_text => c.escape_default().to_string(),
        _ if c == '\\' || Some(c) == quote => format!("\\{c}"),
        _ if c.is_ascii_control() || (!is_text && !c.is_ascii()) => format!("\\x{:02x}", c as u32),
        _ => c.to_string(),
    };
    match is_text {
        true => String::from_utf8_lossy(bytes).chars().map(escape).collect(),
        false => bytes.iter().map(|byte| escape(char::from(*byte))).collect(),
    }
}

fn quoted(bytes: &[u8], is_text: bool) -> String {
    let quote = if bytes.contains(&b'"') && !bytes.contains(&b'\'') { '\'' } else { '"' };
    format!("{quote}{}{quote}", escaped(bytes, Some(quote), is_text))
}

/// A value as `%t` shows it, or as a literal, as `%T` does.
fn readable(value: &Value, ty: &Type, literal: bool, settings: &Settings) -> Result<String> {
    let list = |values: &[Value], types: &mut dyn Iterator<Item = &Type>| {
        let items =
            values.iter().zip(types).map(|(value, ty)| readable(value, ty, literal, settings));
        items.collect::<Result<Vec<_>>>().map(|items| items.join(", "))
    };
    let text = match (value, ty) {
        (Value::Null, _) => return Ok("NULL".into()),
        (Value::Array(values), Type::Array(element)) => {
            return Ok(format!("[{}]", list(values, &mut std::iter::repeat(&**element))?));
        }
        (Value::Struct(values), Type::Struct(fields)) => {
            let keyword = if literal && values.len() < 2 { "STRUCT" } else { "" };
            return Ok(format!(
                "{keyword}({})",
                list(values, &mut fields.iter().map(|field| &field.ty))?
            ));
        }
        (Value::Bytes(bytes), Type::Bytes) if literal => {
            return Ok(format!("b{}", quoted(bytes, false)));
        }
        (Value::Bytes(bytes), Type::Bytes) => return Ok(escaped(bytes, None, false)),
        (Value::Bytes(bytes), Type::Proto(name)) => {
            proto::message_text(bytes, name, false, settings)?
        }
        (Value::Int64(number), Type::Enum(name)) => proto::enum_text(*number, name, settings)?,
        (Value::Timestamp(moment), _) => super::Zone::UTC.text_of(*moment),
        _ => to_text(value, settings)?,
    };
    let is_whole = text.bytes().all(|byte| byte == b'-' || byte.is_ascii_digit());
    Ok(match ty {
        Type::Float32 | Type::Float64 if is_whole => text + ".0",
        _ if !literal => text,
        Type::Float32 | Type::Float64 if text.ends_with(['f', 'n']) => {
            format!("CAST(\"{text}\" AS {ty})")
        }
        Type::Bool | Type::Int64 | Type::Float32 | Type::Float64 => text,
        Type::Uuid => format!("CAST(\"{text}\" AS UUID)"),
        Type::Interval => format!("INTERVAL \"{text}\" YEAR TO SECOND"),
        Type::String | Type::Proto(_) | Type::Enum(_) => quoted(text.as_bytes(), true),
        _ => format!("{ty} {}", quoted(text.as_bytes(), true)),
    })
}
