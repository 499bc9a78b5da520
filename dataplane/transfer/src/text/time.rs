//! Dates and times.

use anyhow::{Context, Result, bail, ensure};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use toji_schema::{Date, Moment, take_fraction};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum DateOrder {
    /// The day comes first.
    Dmy,
    /// The month comes first.
    Mdy,
}

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const UNKNOWN: &str = "it is not like 2025-04-03 or 2025-04-03 14:05:00+09:00";

pub fn date(text: &str, order: Option<DateOrder>) -> Result<Date> {
    if let Some(date) = Date::parse(text) {
        return Ok(date);
    }
    let (local, _) = timestamp(text, order)?;
    ensure!(local % Moment::DAY == 0, "it has a time of day");
    Date::checked((local / Moment::DAY) as i64).context("it is not in the years 1 to 9999")
}

/// What the clock showed, in nanoseconds, and its offset in seconds if that is given.
pub fn timestamp(text: &str, order: Option<DateOrder>) -> Result<(i128, Option<i32>)> {
    let mut rest = text;
    if let Some(local) = Moment::take_civil(&mut rest)
        && let Some(offset) = offset(rest.trim_start())
    {
        return Ok((local, offset));
    }
    let hour =
        text.find(':').map(|colon| text[..colon].trim_end_matches(|c: char| c.is_ascii_digit()));
    let (day, time) = text.split_at(hour.map_or(text.len(), str::len));
    let day = day.strip_suffix(['T', 't']).unwrap_or(day);
    let (nanos, offset) = if time.is_empty() { (0, None) } else { clock(time).context(UNKNOWN)? };
    Ok((i128::from(calendar(day, order)?.0) * Moment::DAY + nanos, offset))
}

pub fn moment(local: i128, offset_seconds: Option<i32>, zone: Option<&TimeZone>) -> Result<Moment> {
    let seconds = match (offset_seconds, zone) {
        (None, Some(zone)) => {
            // No zone has rules for its last days, which the library cannot show.
            let second =
                (local.div_euclid(Moment::SECOND) as i64).min(jiff::Timestamp::MAX.as_second());
            let shown = Offset::UTC.to_datetime(jiff::Timestamp::from_second(second)?);
            match zone.to_ambiguous_timestamp(shown).offset() {
                AmbiguousOffset::Unambiguous { offset } => offset.seconds(),
                _ => {
                    bail!("the clocks of --time-zone skipped or repeated it, so it needs an offset")
                }
            }
        }
        _ => offset_seconds.unwrap_or(0),
    };
    let moment = Moment::from_nanos(local - i128::from(seconds) * Moment::SECOND);
    moment.context("it is not in the years 1 to 9999")
}

fn position_among(names: &[&str], word: &str) -> Option<usize> {
    let word = word.to_ascii_lowercase();
    names.iter().position(|name| word.len() >= 3 && name.starts_with(&word))
}

fn calendar(text: &str, order: Option<DateOrder>) -> Result<Date> {
    let words = text.split([' ', '/', '-', '.', ',', '年', '月', '日']);
    let words = words.filter(|word| !word.is_empty() && position_among(&WEEKDAYS, word).is_none());
    let is_number = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit());
    let parts = match words.collect::<Vec<_>>()[..] {
        [all] if all.len() == 8 && is_number(all) => [&all[..4], &all[4..6], &all[6..]],
        [days] | [days, _] if days.len() == 5 && is_number(days) => {
            bail!(
                "it may be a spreadsheet's count of days; format the column as dates and save again"
            )
        }
        [year, month, day] if year.len() == 4 && is_number(year) => [year, month, day],
        [_, _, year] if year.len() == 2 => bail!("its year needs four digits"),
        [first, second, year] if year.len() == 4 => {
            let is_day = |word: &str| word.parse().is_ok_and(|number: u8| number > 12);
            let is_month = |word: &str| position_among(&MONTHS, word).is_some();
            match order {
                _ if is_month(first) => [year, first, second],
                _ if is_month(second) => [year, second, first],
                Some(DateOrder::Mdy) => [year, first, second],
                Some(DateOrder::Dmy) => [year, second, first],
                None if is_day(first) || first == second => [year, second, first],
                None if is_day(second) => [year, first, second],
                None => bail!(
                    "its day or its month could be first; pass --date-order dmy or --date-order mdy"
                ),
            }
        }
        _ => bail!(UNKNOWN),
    };
    let number = |word: &str| word.parse::<i64>().ok();
    let [year, month, day] = parts;
    let month = position_among(&MONTHS, month).map(|at| at as i64 + 1).or_else(|| number(month));
    let day = ["st", "nd", "rd", "th"].iter().find_map(|end| day.strip_suffix(end)).unwrap_or(day);
    let (Some(year), Some(month), Some(day)) = (number(year), month, number(day)) else {
        bail!(UNKNOWN)
    };
    Date::from_civil(year, month, day).context("there is no such day")
}

/// Removes one or two digits from the front.
fn take_two(text: &mut &str, below: i32) -> Option<i32> {
    let (digits, rest) = text.split_at(text.bytes().take(2).take_while(u8::is_ascii_digit).count());
    *text = rest;
    digits.parse().ok().filter(|number| *number < below)
}

fn clock(mut text: &str) -> Option<(i128, Option<i32>)> {
    let mut hour = take_two(&mut text, 24)?;
    let mut part = || {
        let Some(rest) = text.strip_prefix(':') else { return Some(0) };
        text = rest;
        take_two(&mut text, 60)
    };
    let seconds = part()? * 60 + part()?;
    let fraction = take_fraction(&mut text)?;
    let rest = text.trim_start().to_ascii_uppercase();
    let mut rest = &*rest;
    if let Some((after, is_afternoon)) =
        rest.strip_prefix("AM").zip(Some(false)).or(rest.strip_prefix("PM").zip(Some(true)))
    {
        hour = (1..=12).contains(&hour).then_some(hour % 12 + 12 * i32::from(is_afternoon))?;
        rest = after.trim_start();
    }
    Some((i128::from(hour * 3600 + seconds) * Moment::SECOND + fraction, offset(rest)?))
}

fn offset(text: &str) -> Option<Option<i32>> {
    let mut rest =
        ["UTC", "GMT", "Z", "z"].iter().find_map(|name| text.strip_prefix(name)).unwrap_or(text);
    if rest.is_empty() {
        return Some((!text.is_empty()).then_some(0));
    }
    let sign = if rest.starts_with('-') { -1 } else { 1 };
    rest = rest.strip_prefix(['+', '-'])?;
    let mut seconds = take_two(&mut rest, 24)? * 3600;
    for unit in [60, 1] {
        if !rest.is_empty() {
            rest = rest.strip_prefix(':').unwrap_or(rest);
            seconds += take_two(&mut rest, 60)? * unit;
        }
    }
    rest.is_empty().then_some(Some(sign * seconds))
}
