//! Numbers, with or without marks between their thousands.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};
use toji_schema::{Numeric, Type, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum DecimalMark {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

const SETTLE: &str = "pass --decimal-mark point or --decimal-mark comma";
const SPACERS: [char; 5] = [' ', '\'', '’', '\u{a0}', '\u{202f}'];

/// `mark` is the one that the column has used so far, or that `is_given` by a flag.
pub fn parse(
    text: &str,
    ty: &Type,
    mark: &mut Option<DecimalMark>,
    is_given: bool,
) -> Result<Value> {
    let is_whole = matches!(ty, Type::Int64 | Type::Enum(_));
    let usual = if matches!(text.as_bytes(), [.., b'0'..=b'9']) && text.is_ascii() {
        Cow::Borrowed(text)
    } else {
        Cow::Owned(with_usual_signs(text))
    };
    let text = plain(&usual, is_whole, mark, is_given)?;
    let float: f64 = text.parse().ok().context("it is not a number")?;
    let is_in_range = |near: f64| {
        let mut digits = text.bytes().take_while(|byte| !matches!(byte, b'e' | b'E'));
        near.is_normal() || !digits.any(|byte| matches!(byte, b'1'..=b'9')) || near.is_subnormal()
    };
    let exact = || Numeric::parse_exact(&text);
    Ok(match ty {
        Type::Float64 if is_in_range(float) => float.into(),
        Type::Float32 if is_in_range((float as f32).into()) => text.parse::<f32>()?.into(),
        Type::Float64 | Type::Float32 => bail!("it is out of range"),
        Type::Numeric => {
            exact().context("NUMERIC has 29 digits before the point, and 9 after")?.into()
        }
        _ => {
            let scaled = exact().context("it is out of range")?.scaled();
            ensure!(scaled % Numeric::ONE == 0, "it is not a whole number");
            // A spreadsheet shows a long number so, and saves what it shows.
            let is_cut_short = !is_given && text.contains("E+");
            ensure!(
                !is_cut_short,
                "its last digits are lost; format the column as text and save again"
            );
            i64::try_from(scaled / Numeric::ONE).ok().context("it is out of range")?.into()
        }
    })
}

/// With ASCII for full-width digits, and with a minus in front for accountants' `(5)` and `5-`.
fn with_usual_signs(text: &str) -> String {
    let narrow = |c: char| match c {
        '\u{ff01}'..='\u{ff5e}' => char::from((u32::from(c) - 0xfee0) as u8),
        '−' => '-',
        _ => c,
    };
    let text: String = text.chars().map(narrow).collect();
    let in_brackets = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    in_brackets.or(text.strip_suffix('-')).map_or(text.clone(), |digits| format!("-{digits}"))
}

/// The number with a point, and nothing between its thousands.
fn plain<'a>(
    text: &'a str,
    is_whole: bool,
    mark: &mut Option<DecimalMark>,
    is_given: bool,
) -> Result<Cow<'a, str>> {
    let shown = shown_mark(text, is_whole, *mark)?;
    if let Some(shown) = shown.filter(|_| !is_given) {
        let is_same = *mark.get_or_insert(shown) == shown;
        ensure!(
            is_same,
            "earlier rows have another decimal mark, and may have been misread; {SETTLE}"
        );
    }
    let is_usual = |byte: u8| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte);
    let (decimal, thousands) =
        if *mark == Some(DecimalMark::Comma) { (',', '.') } else { ('.', ',') };
    if decimal == '.' && text.bytes().all(is_usual) {
        return Ok(text.into());
    }
    let (whole, fraction) = text.split_once(decimal).map_or((text, None), |(a, b)| (a, Some(b)));
    let mut groups = whole.split(|c| c == thousands || SPACERS.contains(&c));
    let first = groups.next().unwrap_or_default();
    let mut out = first.to_owned();
    for group in groups {
        ensure!(leads_thousands(first) && is_thousand(group), "it is not a number");
        out += group;
    }
    Ok(fraction.map_or(out.clone(), |fraction| format!("{out}.{fraction}")).into())
}

fn leads_thousands(group: &str) -> bool {
    let digits = group.trim_start_matches(['-', '+']);
    (1..=3).contains(&digits.len())
        && digits.bytes().all(|b| b.is_ascii_digit())
        && !digits.starts_with('0')
}

fn is_thousand(group: &str) -> bool {
    group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit())
}

/// The decimal mark that this number is written with, if it tells.
fn shown_mark(
    text: &str,
    is_whole: bool,
    known: Option<DecimalMark>,
) -> Result<Option<DecimalMark>> {
    use DecimalMark::{Comma, Point};
    let Some(at) = text.rfind(['.', ',']) else { return Ok(None) };
    let (before, last, after) = (&text[..at], char::from(text.as_bytes()[at]), &text[at + 1..]);
    let (own, other) = if last == '.' { (Point, Comma) } else { (Comma, Point) };
    if before.contains(last) {
        return Ok(Some(other));
    }
    if !leads_thousands(before) || !is_thousand(after) {
        return Ok(Some(own));
    }
    match (known, own) {
        (Some(_), _) => Ok(None),
        (None, _) if is_whole && after != "000" => Ok(Some(other)),
        (None, Point) if !is_whole => Ok(Some(Point)),
        (None, _) => bail!("it could be {before}{after} or {before}.{after}; {SETTLE}"),
    }
}
