//! JSON as Spanner normalises it. General libraries differ in the details that matter here:
//! the first of two equal keys wins, and a number that would lose digits can be refused.

use std::{
    collections::BTreeMap,
    fmt::{self, Write},
};

use crate::{Error, Result};

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Json {
    #[default]
    Null,
    Bool(bool),
    /// Within the range of a signed or an unsigned 64-bit integer.
    Int(i128),
    /// Finite.
    Float(f64),
    String(String),
    Array(Vec<Json>),
    Object(BTreeMap<String, Json>),
}

/// What to do with a number that neither an integer nor a FLOAT64 holds exactly.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WideNumbers {
    Refuse,
    Round,
}

impl Json {
    pub const MAX_DEPTH: usize = 80;

    pub fn parse(text: &str, wide_numbers: WideNumbers) -> Result<Self> {
        let mut parser = Parser { rest: text, wide_numbers };
        let parsed = parser.value(0).and_then(|json| {
            if parser.rest.trim_ascii().is_empty() { Ok(json) } else { Err("unexpected text") }
        });
        let offset = text.len() - parser.rest.len();
        parsed.map_err(|why| Error::out_of_range(format!("Invalid JSON: {why} at byte {offset}")))
    }

    /// Writes `text` as a JSON string.
    pub fn quote(text: &str, out: &mut impl Write) -> fmt::Result {
        out.write_char('"')?;
        for c in text.chars() {
            match ESCAPES.iter().find(|(_, plain)| *plain == c) {
                Some((letter, _)) => write!(out, "\\{letter}")?,
                None if c < ' ' => write!(out, "\\u{:04x}", c as u32)?,
                None => out.write_char(c)?,
            }
        }
        out.write_char('"')
    }
}

const ESCAPES: [(char, char); 7] =
    [('"', '"'), ('\\', '\\'), ('b', '\x08'), ('f', '\x0c'), ('n', '\n'), ('r', '\r'), ('t', '\t')];

struct Parser<'a> {
    rest: &'a str,
    wide_numbers: WideNumbers,
}

impl Parser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start_matches([' ', '\t', '\n', '\r']);
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn value(&mut self, depth: usize) -> Result<Json, &'static str> {
        if depth > Json::MAX_DEPTH {
            Err("more than 80 levels of nesting")
        } else if self.eat("\"") {
            self.string().map(Json::String)
        } else if self.eat("[") {
            let mut elements = Vec::new();
            self.items("]", |parser| parser.value(depth + 1).map(|json| elements.push(json)))?;
            Ok(Json::Array(elements))
        } else if self.eat("{") {
            let mut members = BTreeMap::new();
            self.items("}", |parser| {
                parser.eat("\"").then_some(()).ok_or("expected a key")?;
                let key = parser.string()?;
                parser.eat(":").then_some(()).ok_or("expected a colon")?;
                members.entry(key).or_insert(parser.value(depth + 1)?);
                Ok(())
            })?;
            Ok(Json::Object(members))
        } else {
            [("null", Json::Null), ("true", Json::Bool(true)), ("false", Json::Bool(false))]
                .into_iter()
                .find(|(word, _)| self.eat(word))
                .map_or_else(|| self.number(), |(_, json)| Ok(json))
        }
    }

    fn items(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<(), &'static str>,
    ) -> Result<(), &'static str> {
        let mut first = true;
        while !self.eat(close) {
            if !std::mem::take(&mut first) && !self.eat(",") {
                return Err("expected a comma or a closing bracket");
            }
            item(self)?;
        }
        Ok(())
    }

    fn string(&mut self) -> Result<String, &'static str> {
        let mut out = String::new();
        loop {
            let end = self.rest.find(|c| c < ' ' || c == '"' || c == '\\');
            let (plain, rest) = self.rest.split_at(end.ok_or("unclosed string")?);
            out.push_str(plain);
            self.rest = &rest[1..];
            match rest.as_bytes()[0] {
                b'"' => return Ok(out),
                b'\\' => out.push(self.escape().ok_or("invalid escape")?),
                _ => return Err("control character in a string"),
            }
        }
    }

    fn escape(&mut self) -> Option<char> {
        let letter = self.rest.chars().next()?;
        self.rest = &self.rest[letter.len_utf8()..];
        match letter {
            '/' => Some('/'),
            'u' => {
                let first = self.code_unit()?;
                char::from_u32(first.into()).or_else(|| {
                    self.rest = self.rest.strip_prefix("\\u")?;
                    char::decode_utf16([first, self.code_unit()?]).next()?.ok()
                })
            }
            _ => ESCAPES.iter().find(|escape| escape.0 == letter).map(|escape| escape.1),
        }
    }

    fn code_unit(&mut self) -> Option<u16> {
        let (digits, rest) = self.rest.split_at_checked(4)?;
        self.rest = rest;
        u16::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
    }

    fn number(&mut self) -> Result<Json, &'static str> {
        let length = self.rest.bytes().take_while(|byte| b"0123456789+-.eE".contains(byte)).count();
        let (text, rest) = self.rest.split_at(length);
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let mantissa = unsigned.split(['e', 'E']).next().unwrap_or_default();
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
        let is_digits = |part: &str| part.starts_with(|c: char| c.is_ascii_digit());
        if !is_digits(whole) || !is_digits(fraction) || (whole.len() > 1 && whole.starts_with('0'))
        {
            return Err("expected a value");
        }
        let integer = text.parse().ok().filter(|n| (i64::MIN.into()..=u64::MAX.into()).contains(n));
        let json = match (integer, text.parse::<f64>()) {
            (Some(integer), _) => Json::Int(integer),
            (None, Ok(float)) if float.is_finite() => {
                let exact = || significant(mantissa) == significant(&format!("{}", float.abs()));
                if self.wide_numbers == WideNumbers::Refuse && !exact() {
                    return Err("a number that cannot be stored without loss of precision");
                }
                Json::Float(float)
            }
            _ => return Err("invalid or oversized number"),
        };
        self.rest = rest;
        Ok(json)
    }
}

fn significant(decimal: &str) -> String {
    decimal.replace('.', "").trim_matches('0').to_owned()
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |position| if position == 0 { "" } else { "," };
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) if *value == 0.0 || (1e-4..1e15).contains(&value.abs()) => {
                write!(f, "{value:?}")
            }
            Self::Float(value) => {
                let text = format!("{value:e}");
                let (mantissa, exponent) = text.split_once('e').ok_or(fmt::Error)?;
                write!(f, "{mantissa}e{:+03}", exponent.parse::<i32>().map_err(|_| fmt::Error)?)
            }
            Self::String(text) => Self::quote(text, f),
            Self::Array(elements) => {
                f.write_char('[')?;
                for (position, element) in elements.iter().enumerate() {
                    write!(f, "{}{element}", comma(position))?;
                }
                f.write_char(']')
            }
            Self::Object(members) => {
                f.write_char('{')?;
                for (position, (key, value)) in members.iter().enumerate() {
                    f.write_str(comma(position))?;
                    Self::quote(key, f)?;
                    write!(f, ":{value}")?;
                }
                f.write_char('}')
            }
        }
    }
}
