//! JSONPath, and following one through tidy JSON text without building a tree.

use toji_schema::{Json, Result, WideNumbers};

use crate::functions::args::{excerpt, fail};

pub enum Step {
    Member(String),
    Element(usize),
}

/// Parses `$`, and then steps of the forms `.name`, `."quoted name"` and `[0]`.
pub fn parse(path: &str) -> Result<Vec<Step>> {
    let steps = || {
        let (mut rest, mut steps) = (path.strip_prefix('$')?, Vec::new());
        while !rest.is_empty() && steps.len() < Json::MAX_DEPTH {
            steps.push(take_step(&mut rest)?);
        }
        rest.is_empty().then_some(steps)
    };
    steps().map_or_else(|| fail(format!("Invalid JSONPath: {}", excerpt(path))), Ok)
}

fn take_step(rest: &mut &str) -> Option<Step> {
    if let Some(inside) = rest.strip_prefix('[') {
        let (digits, after) = inside.split_once(']')?;
        *rest = after;
        return digits.trim().parse().ok().map(Step::Element);
    }
    *rest = rest.strip_prefix('.')?;
    if rest.starts_with('"') {
        let quoted = take_value(rest)?;
        return Some(Step::Member(quoted[1..quoted.len() - 1].replace("\\\"", "\"")));
    }
    let is_plain = |c: char| c.is_alphanumeric() || "_-: ".contains(c);
    let (name, after) = rest.split_at(rest.find(|c| !is_plain(c)).unwrap_or(rest.len()));
    *rest = after;
    (!name.is_empty()).then(|| Step::Member(name.to_owned()))
}

/// Removes one value from the front of `text`, checking only that its brackets and quotes close.
fn take_value<'a>(text: &mut &'a str) -> Option<&'a str> {
    let (mut depth, mut in_string, mut bytes) = (0usize, false, text.bytes().enumerate());
    let end = loop {
        let Some((at, byte)) = bytes.next() else {
            break (depth == 0 && !in_string).then_some(text.len())?;
        };
        match byte {
            b'\\' if in_string => drop(bytes.next()),
            b'"' if in_string && depth == 0 => break at + 1,
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b',' | b':' | b']' | b'}' if depth == 0 => break at,
            b'[' | b'{' => depth += 1,
            b']' | b'}' if depth == 1 => break at + 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
    };
    let (value, rest) = text.split_at(end);
    *text = rest;
    Some(value).filter(|value| !value.is_empty())
}

/// The elements of an array; or, by turns, the keys and the values of an object.
pub fn children(text: &str, opener: char) -> Option<impl Iterator<Item = &str>> {
    let mut rest = text.strip_prefix(opener)?;
    Some(std::iter::from_fn(move || {
        let value = take_value(&mut rest)?;
        rest = rest.strip_prefix([',', ':']).unwrap_or_default();
        Some(value)
    }))
}

pub fn element(text: &str, position: usize) -> Option<&str> {
    children(text, '[')?.nth(position)
}

pub fn member<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let (mut parts, wanted) = (children(text, '{')?, Json::String(name.to_owned()).to_string());
    loop {
        let (key, value) = (parts.next()?, parts.next()?);
        if key == wanted {
            return Some(value);
        }
    }
}

/// The text of the value at the end of these steps. A number may name an element or a member.
pub fn follow<'a>(text: &'a str, steps: &[Step]) -> Option<&'a str> {
    steps.iter().try_fold(text, |text, step| match step {
        Step::Element(position) => {
            element(text, *position).or_else(|| member(text, &position.to_string()))
        }
        Step::Member(name) => member(text, name).or_else(|| element(text, name.parse().ok()?)),
    })
}

/// JSON in a STRING without the white space between its tokens, and with its strings quoted in
/// the usual way, though they may have been in single quotes. It ends early at a broken string.
pub fn tidy(mut text: &str) -> String {
    let mut out = String::new();
    while let Some(c) = text.chars().next() {
        text = &text[c.len_utf8()..];
        if c == '"' || c == '\'' {
            let Some(string) = take_string(&mut text, c) else { break };
            out += &string.to_string();
        } else if !c.is_ascii_whitespace() {
            out.push(c);
        }
    }
    out
}

/// Removes the rest of a string that began with this quote.
fn take_string(text: &mut &str, quote: char) -> Option<Json> {
    let (mut chars, mut usual) = (text.chars(), String::from('"'));
    loop {
        match chars.next()? {
            '\\' => match chars.next()? {
                '\'' => usual.push('\''),
                escaped => usual.extend(['\\', escaped]),
            },
            c if c == quote => break,
            c if c == '"' || c < ' ' => usual += &format!("\\u{:04x}", c as u32),
            c => usual.push(c),
        }
    }
    *text = chars.as_str();
    Json::parse(&(usual + "\""), WideNumbers::Round).ok()
}
