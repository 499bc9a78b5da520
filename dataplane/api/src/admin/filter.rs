//! The filters of list calls, such as `(done:true) AND NOT labels.env=dev`.
//!
//! Case never matters. As in Google's other APIs, OR binds tighter than AND, and AND may be left out.

use std::cmp::Ordering;

use prost::Name;
use prost_reflect::SerializeOptions;
use serde_json::Value;
use toji_database::{Error, Result};

use crate::json::to_json;

const MAX_BYTES: usize = 2048;
const MAX_DEPTH: usize = 32;
const OPERATORS: [&str; 7] = ["<=", ">=", "!=", "<", ">", "=", ":"];

#[derive(Debug)]
pub enum Filter {
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Not(Box<Filter>),
    Compare { path: String, operator: &'static str, value: String },
}

impl Filter {
    /// `fields` are those that a path may begin with.
    pub fn parse(text: &str, fields: &[&str]) -> Result<Self> {
        let invalid =
            |problem: String| Error::invalid(format!("Invalid filter {text:?}: {problem}"));
        if text.len() > MAX_BYTES {
            return Err(invalid(format!("it is longer than {MAX_BYTES} bytes")));
        }
        let lower = text.to_lowercase();
        let mut parser = Parser { rest: &lower, fields };
        let filter = parser.all(0).map_err(invalid)?;
        if parser.rest.is_empty() {
            Ok(filter)
        } else {
            Err(invalid("a parenthesis is never opened".into()))
        }
    }

    pub fn accepts(&self, message: &impl Name) -> bool {
        let options = SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);
        matches!(self, Self::All(none) if none.is_empty())
            || self.holds(&to_json(message, &options))
    }

    fn holds(&self, json: &Value) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.holds(json)),
            Self::Any(parts) => parts.iter().any(|part| part.holds(json)),
            Self::Not(part) => !part.holds(json),
            Self::Compare { path, operator, value } => holds_at(json, path, operator, value),
        }
    }
}

/// A comparison holds for a list if it holds for any element.
fn holds_at(json: &Value, path: &str, operator: &str, wanted: &str) -> bool {
    let text = match json {
        Value::Array(elements) => {
            return elements.iter().any(|e| holds_at(e, path, operator, wanted));
        }
        _ if !path.is_empty() => {
            let (field, rest) = path.split_once('.').unwrap_or((path, ""));
            return json.get(field).is_some_and(|inner| holds_at(inner, rest, operator, wanted));
        }
        Value::String(text) => text.to_lowercase(),
        other => other.to_string().to_lowercase(),
    };
    let order = match (text.parse::<f64>(), wanted.parse::<f64>()) {
        (Ok(own), Ok(wanted)) => own.total_cmp(&wanted),
        _ => text.as_str().cmp(wanted),
    };
    match (operator, order) {
        (":", _) => wanted == "*" || text.contains(wanted),
        ("!=", order) => order.is_ne(),
        (_, Ordering::Less) => operator.contains('<'),
        (_, Ordering::Equal) => operator.contains('='),
        (_, Ordering::Greater) => operator.contains('>'),
    }
}

struct Parser<'a> {
    rest: &'a str,
    fields: &'a [&'a str],
}

impl<'a> Parser<'a> {
    fn take(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        let is_word = token.starts_with(char::is_alphabetic);
        let after =
            self.rest.strip_prefix(token).filter(|after| !is_word || after.starts_with([' ', '(']));
        after.inspect(|after| self.rest = after).is_some()
    }

    fn take_until(&mut self, ends: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(ends).unwrap_or(self.rest.len()));
        taken
    }

    fn all(&mut self, depth: usize) -> Result<Filter, String> {
        let mut parts = Vec::new();
        while self.take("and") || !(self.rest.is_empty() || self.rest.starts_with(')')) {
            let mut any = vec![self.term(depth)?];
            while self.take("or") {
                any.push(self.term(depth)?);
            }
            parts.push(Filter::Any(any));
        }
        Ok(Filter::All(parts))
    }

    fn term(&mut self, depth: usize) -> Result<Filter, String> {
        if depth > MAX_DEPTH {
            return Err("it is nested too deeply".into());
        }
        if self.take("not") || self.take("-") {
            return Ok(Filter::Not(Box::new(self.term(depth + 1)?)));
        }
        if self.take("(") {
            let inner = self.all(depth + 1)?;
            return if self.take(")") {
                Ok(inner)
            } else {
                Err("a parenthesis is never closed".into())
            };
        }
        let path = self.take_until(|c| c.is_whitespace() || "<>!=:()".contains(c)).to_owned();
        if !self.fields.iter().any(|field| path.split('.').next() == Some(field)) {
            return Err(format!("{path:?} is not one of the fields {}", self.fields.join(", ")));
        }
        let operator = OPERATORS.into_iter().find(|operator| self.take(operator));
        let operator = operator.ok_or_else(|| format!("{path} needs an operator and a value"))?;
        let is_quoted = self.take("\"");
        let value =
            self.take_until(|c| if is_quoted { c == '"' } else { c.is_whitespace() || c == ')' });
        if if is_quoted { !self.take("\"") } else { value.is_empty() } {
            return Err(format!("the value for {path} is missing or never ends"));
        }
        Ok(Filter::Compare { path, operator, value: value.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIELDS: [&str; 4] = ["name", "done", "labels", "metadata"];

    #[test]
    fn filters_choose_by_fields() {
        let json = serde_json::json!({
            "name": "Howl's Castle", "done": true, "labels": {"env": "dev"},
            "metadata": {"@type": "a/b.C", "progress": [{"percent": 9}, {"percent": 50}]},
        });
        for (text, expected) in [
            ("", true),
            ("NAME:howl labels.env:*", true),
            ("name:howl AND labels.tier:*", false),
            ("name=howl", false),
            ("name = \"howl's castle\"", true),
            ("(metadata.@type=a/b.C) AND NOT (done:false)", true),
            ("done:false AND name:x OR name:howl", false),
            ("metadata.progress.percent >= 10", true),
            ("metadata.progress.percent > 100", false),
            ("-labels.env!=dev", true),
        ] {
            assert_eq!(Filter::parse(text, &FIELDS).unwrap().holds(&json), expected, "{text}");
        }
    }

    #[test]
    fn bad_filters_are_refused() {
        for text in
            ["size:1", "name", "name:", "(done:true", "done:true)", "name:\"a", &"(".repeat(99)]
        {
            assert!(Filter::parse(text, &FIELDS).is_err(), "{text}");
        }
    }
}
