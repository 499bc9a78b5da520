use std::sync::Arc;

use regex::bytes::{Captures, Regex, RegexBuilder};
use toji_schema::{Result, Value};

use super::{
    Args, Library,
    args::{fail, fits, try_array_of},
};

pub fn declare(library: &mut Library) {
    library.section("String");
    library
        .function("REGEXP_CONTAINS", "Whether part of it matches an RE2 regular expression.")
        .strict("TEXT, TEXT -> BOOL", |a| Ok(compiled(a)?.is_match(a.bytes(0)).into()));
    library.function("REGEXP_EXTRACT", "The first match, or its one group.").strict(
        "TEXT, TEXT -> TEXT",
        |a| {
            let regex = extractor(a)?;
            let found = regex.captures(a.bytes(0)).and_then(|groups| groups.get(groups.len() - 1));
            found.map_or(Ok(Value::Null), |found| a.same_text(found.as_bytes()))
        },
    );
    library.function("REGEXP_EXTRACT_ALL", "Every match, or its one group.").strict(
        "TEXT, TEXT -> ARRAY<TEXT>",
        |a| {
            let (regex, text) = (extractor(a)?, a.bytes(0));
            let is_within =
                |groups: &Captures<'_>| text.is_empty() || groups.get_match().start() < text.len();
            try_array_of(matches(a, &regex).filter(is_within).map(|groups| {
                a.same_text(groups.get(groups.len() - 1).map_or(&[], |found| found.as_bytes()))
            }))
        },
    );
    library
        .function(
            "REGEXP_REPLACE",
            "Replaces every match. In the replacement, `\\1` is the first group.",
        )
        .strict("TEXT, TEXT, TEXT -> TEXT", replace);
}

fn compiled(a: &Args<'_>) -> Result<Arc<Regex>> {
    a.prepared(1, || {
        // In BYTES, each byte of the pattern is one character.
        let pattern = match a.is_unicode() {
            true => a.text(1).to_owned(),
            false => a.bytes(1).iter().map(|byte| char::from(*byte)).collect(),
        };
        let mut builder = RegexBuilder::new(&from_re2(&pattern, a.is_unicode()));
        builder.unicode(a.is_unicode()).octal(true).nest_limit(50).build().or_else(|error| {
            let text = error.to_string();
            let cause = text.lines().next_back().unwrap_or_default().trim_start_matches("error: ");
            fail(format!("Cannot parse regular expression: {cause}"))
        })
    })
}

fn extractor(a: &Args<'_>) -> Result<Arc<Regex>> {
    match compiled(a)? {
        regex if regex.captures_len() <= 2 => Ok(regex),
        _ => fail(
            "Regular expressions passed to extraction functions must not have more than 1 group",
        ),
    }
}

/// Leaves out the empty matches that are inside a character.
fn matches<'a>(a: &Args<'a>, regex: &'a Regex) -> impl Iterator<Item = Captures<'a>> + use<'a> {
    let text = a.is_unicode().then(|| a.text(0));
    regex.captures_iter(a.bytes(0)).filter(move |groups| {
        text.is_none_or(|text| text.is_char_boundary(groups.get_match().start()))
    })
}

fn replace(a: &Args<'_>) -> Result<Value> {
    let (regex, text) = (compiled(a)?, a.bytes(0));
    let (mut out, mut copied) = (Vec::new(), 0);
    for groups in matches(a, &regex) {
        out.extend(&text[copied..groups.get_match().start()]);
        copied = groups.get_match().end();
        let mut replacement = a.bytes(2).iter();
        while let Some(&byte) = replacement.next() {
            match (byte, (byte == b'\\').then(|| replacement.next()).flatten()) {
                (b'\\', Some(digit @ b'0'..=b'9')) if usize::from(digit - b'0') < groups.len() => {
                    out.extend(
                        groups.get(usize::from(digit - b'0')).map_or(&[][..], |g| g.as_bytes()),
                    );
                }
                (b'\\', next) if next != Some(&b'\\') => {
                    return fail(
                        "In a replacement, a backslash must come before a group's number or another",
                    );
                }
                _ => out.push(byte),
            }
            fits(out.len())?;
        }
    }
    out.extend(&text[copied..]);
    a.same_text(&out)
}

/// Rewrites what RE2 and the `regex` crate read differently. Chiefly, RE2's classes are ASCII.
fn from_re2(pattern: &str, unicode: bool) -> String {
    let literal = |c: char| match c {
        _ if c.is_ascii_alphanumeric() => c.to_string(),
        _ if unicode => format!("\\x{{{:x}}}", c as u32),
        _ => format!("\\x{:02x}", c as u32),
    };
    let (mut out, mut chars) = (String::new(), pattern.chars());
    // Within a class, the length of `out` where its first member goes.
    let mut class = None;
    while let Some(c) = chars.next() {
        let rest = chars.as_str();
        let mut skip = |length: usize| chars = rest[length..].chars();
        match (c, class) {
            ('\\', _) if let Some(next) = rest.chars().next() => {
                skip(next.len_utf8());
                let (members, negation) =
                    (next.to_ascii_lowercase(), if next.is_uppercase() { "^" } else { "" });
                match next {
                    'd' | 'D' | 'w' | 'W' | 's' | 'S' => {
                        let members =
                            [('d', "0-9"), ('w', "0-9A-Za-z_")].iter().find(|set| set.0 == members);
                        out +=
                            &format!("[{negation}{}]", members.map_or(r"\t\n\f\r ", |set| set.1));
                    }
                    'b' | 'B' => out += &format!("(?-u:\\{next})"),
                    'C' => out += "(?s-u:.)",
                    'Q' => {
                        let (quoted, after) =
                            rest[1..].split_once("\\E").unwrap_or((&rest[1..], ""));
                        out.extend(quoted.chars().map(literal));
                        skip(rest.len() - after.len());
                    }
                    // A back reference, which the crate would take for octal, is left to fail.
                    '1'..='9' if !rest[1..].starts_with(|c: char| c.is_ascii_digit()) => {
                        out += "\\8"
                    }
                    'p' | 'P' | 'x'
                        if let Some(end) =
                            rest.find('}').filter(|_| rest[1..].starts_with('{')) =>
                    {
                        out += &format!("\\{}", &rest[..=end]);
                        skip(end + 1);
                    }
                    _ if next.is_ascii_alphanumeric() => out.extend([c, next]),
                    _ => out += &literal(next),
                }
            }
            ('[', None) => {
                let negated = rest.starts_with('^');
                out += if negated { "[^" } else { "[" };
                skip(usize::from(negated));
                class = Some(out.len());
            }
            ('[', Some(_)) if let Some(end) = rest.find(":]").filter(|_| rest.starts_with(':')) => {
                out += &format!("[{}", &rest[..end + 2]);
                skip(end + 2);
            }
            (']', Some(start)) if out.len() > start => {
                out.push(c);
                class = None;
            }
            ('[' | ']' | '&' | '~', Some(_)) => out += &literal(c),
            ('{', None) if !is_count(rest) => out += &literal(c),
            _ if !c.is_ascii() => out += &literal(c),
            _ => out.push(c),
        }
    }
    out
}

/// Whether this, after a brace, is the rest of `{n}`, `{n,}` or `{n,m}`.
fn is_count(text: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let after = text.trim_start_matches(is_digit);
    let after_most =
        after.strip_prefix(',').map_or(after, |most| most.trim_start_matches(is_digit));
    text.starts_with(is_digit) && after_most.starts_with('}')
}
