//! The formats of PARSE_DATE and PARSE_TIMESTAMP.

use std::ops::RangeInclusive;

use toji_schema::{Date, Moment, Result};

use super::{
    Zone,
    calendar::{self, MONTHS, WEEKDAYS, plus_days},
    format::{Element, elements, expansion, is_of_time},
};
use crate::functions::args::{excerpt, fail};

/// What the text has said so far. A later element overrides an earlier one.
#[derive(Default)]
struct Fields {
    year: Option<i64>,
    century: Option<i64>,
    year_in_century: Option<i64>,
    iso_year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    /// A day of the year or a week, with the letter of its element.
    within_year: Option<(char, i64)>,
    /// From Sunday.
    weekday: Option<i64>,
    hour: i64,
    on_dial: bool,
    afternoon: bool,
    minute: i64,
    second: i64,
    fraction: i128,
    zone: Option<Zone>,
    unix_seconds: Option<i64>,
}

fn invalid<T>(text: &str) -> Result<T> {
    fail(format!("Failed to parse input string {}", excerpt(text)))
}

pub fn parse_date(format: &str, text: &str) -> Result<Date> {
    for element in elements(format) {
        if let Element::Field(letter, whole) = element
            && is_of_time(letter)
        {
            return fail(format!("Invalid format: {whole} is not allowed for the DATE type"));
        }
    }
    Fields::read(format, text).and_then(|fields| fields.date()).map_or_else(|| invalid(text), Ok)
}

/// The timestamp, if it is in range.
pub fn parse_timestamp(format: &str, text: &str, zone: &Zone) -> Result<Option<Moment>> {
    let Some(fields) = Fields::read(format, text) else { return invalid(text) };
    if let Some(seconds) = fields.unix_seconds {
        return Ok(Moment::from_nanos(i128::from(seconds) * Moment::SECOND));
    }
    let Some(date) = fields.date() else { return invalid(text) };
    let hour = if fields.on_dial {
        fields.hour % 12 + 12 * i64::from(fields.afternoon)
    } else {
        fields.hour
    };
    let seconds = i64::from(date.0) * 86_400 + hour * 3600 + fields.minute * 60 + fields.second;
    let local =
        i128::from(seconds) * Moment::SECOND + if fields.second < 60 { fields.fraction } else { 0 };
    Ok(fields.zone.as_ref().unwrap_or(zone).moment_of(local))
}

fn take<'a>(text: &mut &'a str, most: usize, accept: impl Fn(&u8) -> bool) -> &'a str {
    let (taken, rest) = text.split_at(text.bytes().take(most).take_while(accept).count());
    *text = rest;
    taken
}

fn number(text: &mut &str, digits: usize, range: RangeInclusive<i64>) -> Option<i64> {
    take(text, digits, u8::is_ascii_digit).parse().ok().filter(|number| range.contains(number))
}

/// The position of the name that comes next, whole or in three letters.
fn name(text: &mut &str, names: &[&str]) -> Option<i64> {
    let mut spellings =
        (0..).zip(names).flat_map(|(at, name)| [(at, *name), (at, &name[..name.len().min(3)])]);
    let (position, spelling) = spellings.find(|(_, spelling)| {
        text.get(..spelling.len()).is_some_and(|start| start.eq_ignore_ascii_case(spelling))
    })?;
    *text = &text[spelling.len()..];
    Some(position)
}

impl Fields {
    fn read(format: &str, text: &str) -> Option<Self> {
        let (mut fields, mut rest) = (Self::default(), text.trim_end_matches('\0').trim_ascii());
        fields.take_all(format, &mut rest)?;
        rest.is_empty().then_some(fields)
    }

    fn take_all(&mut self, format: &str, text: &mut &str) -> Option<()> {
        let mut elements = elements(format).peekable();
        while let Some(element) = elements.next() {
            match element {
                Element::Text(c) if !c.is_ascii_whitespace() => *text = text.strip_prefix(c)?,
                Element::Text(_) | Element::Field('n' | 't', _) => *text = text.trim_ascii_start(),
                Element::Field(letter, _) if let Some(long) = expansion(letter) => {
                    self.take_all(long, text)?
                }
                Element::Field(letter, whole) => {
                    let abuts = matches!(elements.peek(), Some(Element::Field(..)));
                    self.take_field(letter, whole, abuts, text)?;
                }
            }
        }
        Some(())
    }

    /// `abuts` says that another field follows at once, so that a year has only four digits.
    fn take_field(
        &mut self,
        letter: char,
        whole: &str,
        abuts: bool,
        text: &mut &str,
    ) -> Option<()> {
        if matches!(letter, 'e' | 'k' | 'l') {
            *text = text.trim_ascii_start();
        }
        let year_digits = if abuts || whole == "%E4Y" { 4 } else { 5 };
        match letter {
            'Y' if whole == "%E4Y" && !text.get(..4)?.bytes().all(|byte| byte.is_ascii_digit()) => {
                return None;
            }
            'Y' => {
                self.year = Some(number(text, year_digits, 0..=10_000)?);
                (self.century, self.year_in_century, self.iso_year) = (None, None, None);
            }
            'y' => (self.year_in_century, self.iso_year) = (Some(number(text, 2, 0..=99)?), None),
            'C' => (self.century, self.iso_year) = (Some(number(text, 2, 0..=99)?), None),
            'G' => self.iso_year = Some(number(text, year_digits, 0..=10_000)?),
            'g' => self.iso_year = Some(near_year(number(text, 2, 0..=99)?)),
            'm' => (self.month, self.within_year) = (Some(number(text, 2, 1..=12)?), None),
            'B' | 'b' | 'h' => {
                (self.month, self.within_year) = (Some(name(text, &MONTHS)? + 1), None)
            }
            'Q' => (self.month, self.day) = (Some(number(text, 1, 1..=4)? * 3 - 2), None),
            'd' | 'e' => (self.day, self.within_year) = (Some(number(text, 2, 1..=31)?), None),
            'j' | 'J' => self.within_year = Some((letter, number(text, 3, 1..=371)?)),
            'U' | 'W' | 'V' => self.within_year = Some((letter, number(text, 2, 0..=53)?)),
            'A' | 'a' => self.weekday = Some(name(text, &WEEKDAYS)?),
            'u' => self.weekday = Some(number(text, 1, 1..=7)? % 7),
            'w' => self.weekday = Some(number(text, 1, 0..=6)?),
            'H' | 'k' => (self.hour, self.on_dial) = (number(text, 2, 0..=23)?, false),
            'I' | 'l' => (self.hour, self.on_dial) = (number(text, 2, 1..=12)?, true),
            'p' | 'P' => self.afternoon = name(text, &["AM", "PM"])? == 1,
            'M' => self.minute = number(text, 2, 0..=59)?,
            'S' => self.take_seconds(whole, text)?,
            's' => {
                self.unix_seconds =
                    Some(take(text, 20, |b| b.is_ascii_digit() || *b == b'-').parse().ok()?)
            }
            'z' if name(text, &["Z"]).is_some() => self.zone = Some(Zone::UTC),
            'z' => {
                self.zone =
                    Some(Zone::from_offset(take(text, 6, |b| b"+-:0123456789".contains(b)))?)
            }
            'Z' => self.zone = Some(Zone::parse(take(text, 64, u8::is_ascii_graphic)).ok()?),
            '%' => *text = text.strip_prefix('%')?,
            _ => return None,
        }
        Some(())
    }

    fn take_seconds(&mut self, whole: &str, text: &mut &str) -> Option<()> {
        self.second = number(text, 2, 0..=60)?;
        let places = whole.trim_matches(['%', 'E', 'O', 'S']);
        if let Some(rest) = text.strip_prefix('.').filter(|_| !matches!(places, "" | "0")) {
            *text = rest;
            let digits = take(text, places.parse().unwrap_or(usize::MAX), u8::is_ascii_digit);
            self.fraction =
                format!("{digits:0<9.9}").parse().ok().filter(|_| !digits.is_empty())?;
        }
        Some(())
    }

    fn date(&self) -> Option<Date> {
        let year = match (self.century, self.year_in_century) {
            (Some(century), within) => century * 100 + within.unwrap_or(0),
            (None, Some(within)) => near_year(within),
            (None, None) => self.year.unwrap_or(1970),
        };
        let from = |first: i64| self.weekday.map_or(0, |weekday| (weekday - first).rem_euclid(7));
        let (new_year, iso_year) = (Date::from_civil(year, 1, 1)?, self.iso_year.unwrap_or(1970));
        let in_iso_year = |days| {
            let date = plus_days(calendar::iso_year_start(iso_year)?, days);
            (calendar::field(date, "ISOYEAR") == iso_year).then_some(date)
        };
        match self.within_year {
            Some(('j', day)) => {
                Some(plus_days(new_year, day - 1)).filter(|date| date.civil().0 == year)
            }
            Some(('J', day)) => in_iso_year(day - 1),
            Some(('V', week)) => in_iso_year((week - 1) * 7 + from(1)),
            Some((letter, week)) => {
                let first = i64::from(letter == 'W');
                let first_week = plus_days(new_year, (7 - calendar::weekday(new_year, first)) % 7);
                let date = plus_days(first_week, (week - 1) * 7 + from(first));
                (date.civil().0 <= year).then_some(date)
            }
            None if self.iso_year.is_some() && self.month.is_none() => in_iso_year(from(1)),
            None => Date::from_civil(year, self.month.unwrap_or(1), self.day.unwrap_or(1)),
        }
    }
}

/// The year from 1969 to 2068 that ends in two digits.
fn near_year(digits: i64) -> i64 {
    digits + if digits < 69 { 2000 } else { 1900 }
}
