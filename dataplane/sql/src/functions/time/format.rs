//! The `strftime` formats of FORMAT_DATE and FORMAT_TIMESTAMP.

use toji_schema::{Date, Moment, Result};

use super::{
    calendar::{self, MONTHS, WEEKDAYS},
    zone::Clock,
};
use crate::functions::args::fits;

/// A piece of a format.
pub enum Element<'a> {
    Text(char),
    /// The letter that ends it, and all of it, such as `%E3S`.
    Field(char, &'a str),
}

pub fn elements(mut format: &str) -> impl Iterator<Item = Element<'_>> {
    std::iter::from_fn(move || {
        let first = format.chars().next()?;
        let after = format.strip_prefix('%').map(|rest| match rest.strip_prefix(['E', 'O']) {
            Some(rest) => rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == '*'),
            None => rest,
        });
        let letter = after.and_then(|rest| Some((rest.chars().next()?, format.len() - rest.len())));
        let (last, start) = letter.unwrap_or((first, 0));
        let (whole, rest) = format.split_at(start + last.len_utf8());
        format = rest;
        Some(if letter.is_some() { Element::Field(last, whole) } else { Element::Text(first) })
    })
}

/// The format that a letter is short for.
pub fn expansion(letter: char) -> Option<&'static str> {
    Some(match letter {
        'c' => "%a %b %e %T %Y",
        'D' | 'x' => "%m/%d/%y",
        'F' => "%Y-%m-%d",
        'R' => "%H:%M",
        'r' => "%I:%M:%S %p",
        'T' | 'X' => "%H:%M:%S",
        _ => return None,
    })
}

pub fn is_of_time(letter: char) -> bool {
    "cHIklMPpRrSsTXZz".contains(letter)
}

/// Without a clock, the elements for a time of day are left as they are.
pub fn format(pattern: &str, date: Date, clock: Option<&Clock>) -> Result<String> {
    let mut out = String::new();
    for element in elements(pattern) {
        match element {
            Element::Text(c) => out.push(c),
            Element::Field(letter, whole) if is_of_time(letter) && clock.is_none() => out += whole,
            Element::Field(letter, _) if let Some(long) = expansion(letter) => {
                out += &format(long, date, clock)?
            }
            Element::Field(letter, whole) => {
                let time = || time_field(letter, whole, clock?);
                out += &date_field(letter, whole, date)
                    .or_else(time)
                    .unwrap_or_else(|| whole.to_owned());
            }
        }
        fits(out.len())?;
    }
    Ok(out)
}

fn date_field(letter: char, whole: &str, date: Date) -> Option<String> {
    let (year, month, day) = date.civil();
    let (month_name, weekday) = (MONTHS[month as usize - 1], calendar::weekday(date, 0));
    let field = |part| calendar::field(date, part);
    Some(match letter {
        'A' => WEEKDAYS[weekday as usize].into(),
        'a' => WEEKDAYS[weekday as usize][..3].into(),
        'B' => month_name.into(),
        'b' | 'h' => month_name[..3].into(),
        'C' => (year / 100).to_string(),
        'd' => format!("{day:02}"),
        'e' => format!("{day:2}"),
        'G' => field("ISOYEAR").to_string(),
        'g' => format!("{:02}", field("ISOYEAR") % 100),

        'j' => format!("{:03}", field("DAYOFYEAR")),
        'm' => format!("{month:02}"),
        'Q' => field("QUARTER").to_string(),
        'U' => format!("{:02}", calendar::week(date, 0)),
        'u' => (calendar::weekday(date, 1) + 1).to_string(),
        'V' => format!("{:02}", field("ISOWEEK")),
        'W' => format!("{:02}", calendar::week(date, 1)),
        'w' => weekday.to_string(),
        'Y' if whole == "%E4Y" => format!("{year:04}"),
        'Y' => year.to_string(),
        'y' => format!("{:02}", year % 100),
        'n' => "\n".into(),
        't' => "\t".into(),
        '%' => "%".into(),
        _ => return None,
    })
}

fn time_field(letter: char, whole: &str, clock: &Clock) -> Option<String> {
    let (hour, second) = (clock.nanos / Moment::HOUR, clock.nanos / Moment::SECOND % 60);
    let (on_dial, half) = ((hour + 11) % 12 + 1, if hour < 12 { "AM" } else { "PM" });
    Some(match letter {
        'H' => format!("{hour:02}"),
        'k' => format!("{hour:2}"),
        'I' => format!("{on_dial:02}"),
        'l' => format!("{on_dial:2}"),
        'M' => format!("{:02}", clock.nanos / Moment::MINUTE % 60),
        'p' => half.into(),
        'P' => half.to_lowercase(),
        'S' => {
            let nine = format!("{:09}", clock.nanos % Moment::SECOND);
            let fraction = match whole.trim_matches(['%', 'E', 'O', 'S']) {
                "" => String::new(),
                "*" => nine.trim_end_matches('0').to_owned(),
                count => nine
                    .chars()
                    .chain(std::iter::repeat('0'))
                    .take(count.parse::<u8>().ok()?.into())
                    .collect(),
            };
            format!("{second:02}{}{fraction}", if fraction.is_empty() { "" } else { "." })
        }
        's' => clock.unix_seconds.to_string(),
        'z' => clock.offset(if whole.contains('E') { ":" } else { "" }),
        'Z' => match clock.offset_minutes {
            0 => "UTC".into(),
            minutes if minutes % 60 == 0 => format!("UTC{:+}", minutes / 60),
            _ => format!("UTC{}", clock.offset("")),
        },
        _ => return None,
    })
}
