//! JSONPath, and following one through JSON text without building a tree.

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
        while !rest.is_empty() && rest != "." && steps.len() < Json::MAX_DEPTH {
            steps.push(take_step(&mut rest)?);
        }
        matches!(rest, "" | ".").then_some(steps)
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
    *text = text.trim_ascii_start();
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
    *text = rest.trim_ascii_start();
    Some(value.trim_ascii_end()).filter(|value| !value.is_empty())
}

/// The elements of an array; or, by turns, the keys and the values of an object.
pub fn children(text: &str, opener: char) -> Option<impl Iterator<Item = &str>> {
    let mut rest = text.trim_ascii_start().strip_prefix(opener)?;
    Some(std::iter::from_fn(move || {
        let value = take_value(&mut rest)?;
        rest = rest.strip_prefix([',', ':']).unwrap_or_default();
        Some(value)
    }))
}

/// The text of the value at the end of these steps.
pub fn follow<'a>(text: &'a str, steps: &[Step]) -> Option<&'a str> {
    steps.iter().try_fold(text.trim_ascii(), |text, step| match step {
        Step::Element(position) => children(text, '[')?.nth(*position),
        Step::Member(name) => {
            let mut parts = children(text, '{')?;
            loop {
                let (key, value) = (parts.next()?, parts.next()?);
                let found = match key.contains('\\') {
                    true => matches!(Json::parse(key, WideNumbers::Round), Ok(Json::String(key)) if key == *name),
                    false => key.strip_prefix('"')?.strip_suffix('"')? == name,
                };
                if found {
                    return Some(value);
                }
            }
        }
    })
}

/// The text without the white space between its tokens.
pub fn compact(text: &str) -> String {
    let (mut in_string, mut escaped) = (false, false);
    let kept = text.chars().filter(|c| {
        in_string ^= *c == '"' && !escaped;
        escaped = *c == '\\' && !escaped;
        in_string || !c.is_ascii_whitespace()
    });
    kept.collect()
}
