//! The parts of a JSON object or array as they are written, so that no number becomes a float.

use std::borrow::Cow;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::IgnoredAny;
use serde_json::Deserializer;

fn eat(text: &mut &str, mark: char) -> bool {
    text.trim_ascii_start().strip_prefix(mark).map(|rest| *text = rest).is_some()
}

fn take_value<'a>(text: &mut &'a str) -> Result<&'a str> {
    let mut values = Deserializer::from_str(text).into_iter::<IgnoredAny>();
    values.next().context("it ends early")?.map_err(|error| {
        let error = error.to_string();
        anyhow!(
            "{} in {}",
            error.split(" at line").next().unwrap_or_default(),
            super::excerpt(text)
        )
    })?;
    let (value, rest) = text.split_at(values.byte_offset());
    *text = rest;
    Ok(value.trim_ascii_start())
}

fn items<'a, T>(
    mut text: &'a str,
    [open, close]: [char; 2],
    item: impl Fn(&mut &'a str) -> Result<T>,
) -> Result<Vec<T>> {
    ensure!(eat(&mut text, open), "it does not begin with {open}");
    let mut items = Vec::new();
    while !eat(&mut text, close) {
        ensure!(items.is_empty() || eat(&mut text, ','), "a comma or {close} is missing");
        items.push(item(&mut text)?);
    }
    ensure!(text.trim_ascii().is_empty(), "there is text after its end");
    Ok(items)
}

pub fn elements(array: &str) -> Result<Vec<&str>> {
    items(array, ['[', ']'], take_value)
}

pub fn members(object: &str) -> Result<Vec<(Cow<'_, str>, &str)>> {
    items(object, ['{', '}'], |text| {
        let name = take_value(text)?;
        ensure!(name.starts_with('"') && eat(text, ':'), "a name and a colon are missing");
        Ok((unquoted(name)?, take_value(text)?))
    })
}

/// The contents of a valid string.
pub fn unquoted(string: &str) -> Result<Cow<'_, str>> {
    Ok(match string.contains('\\') {
        true => Cow::Owned(serde_json::from_str(string)?),
        false => Cow::Borrowed(&string[1..string.len() - 1]),
    })
}

pub fn is_valid(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}
