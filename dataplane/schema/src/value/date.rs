use std::{fmt, ops::RangeInclusive};

use serde::{Deserialize, Serialize};

/// A day of the Gregorian calendar, counted from 1970-01-01.
///
/// A DATE is in the years 1 to 9999: see [`Date::checked`]. The day of a TIMESTAMP in some time
/// zone may be just outside them, so the calendar here is not bounded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Date(pub i32);

/// The calendar repeats every 400 years.
const ERA_DAYS: i32 = 146_097;
/// From 0000-03-01. Years that begin in March have their leap day last.
const EPOCH_DAYS: i32 = 719_468;

impl Date {
    pub const MIN: Self = Self(-719_162);
    pub const MAX: Self = Self(2_932_896);

    /// The date, if it is a valid DATE.
    pub fn checked(days: i64) -> Option<Self> {
        i32::try_from(days).ok().map(Self).filter(|date| (Self::MIN..=Self::MAX).contains(date))
    }

    /// The date, if the month has such a day.
    pub fn from_civil(year: i64, month: i64, day: i64) -> Option<Self> {
        let valid = (-1..=10_001).contains(&year)
            && (1..=12).contains(&month)
            && (1..=Self::days_in_month(year, month)).contains(&day);
        valid.then(|| {
            let year = (year - i64::from(month <= 2)) as i32;
            let (era, year) = (year.div_euclid(400), year.rem_euclid(400));
            let day_of_year = ((153 * ((month + 9) % 12) + 2) / 5 + day - 1) as i32;
            Self(era * ERA_DAYS + year * 365 + year / 4 - year / 100 + day_of_year - EPOCH_DAYS)
        })
    }

    /// The year, the month and the day.
    pub fn civil(self) -> (i64, i64, i64) {
        let days = i64::from(self.0) + i64::from(EPOCH_DAYS);
        let (era, day) = (days.div_euclid(ERA_DAYS.into()), days.rem_euclid(ERA_DAYS.into()));
        let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
        let day = day - (365 * year + year / 4 - year / 100);
        let from_march = (5 * day + 2) / 153;
        let month = (from_march + 2) % 12 + 1;
        (era * 400 + year + i64::from(month <= 2), month, day - (153 * from_march + 2) / 5 + 1)
    }

    pub fn days_in_month(year: i64, month: i64) -> i64 {
        match month {
            2 => 28 + i64::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        }
    }

    /// Parses `YYYY-[M]M-[D]D`.
    pub fn parse(mut text: &str) -> Option<Self> {
        let date = Self::take(&mut text)?;
        Self::checked(date.0.into()).filter(|_| text.is_empty())
    }

    pub(super) fn take(text: &mut &str) -> Option<Self> {
        let digits = if text.starts_with("10000") { 5 } else { 4 };
        let year = take_digits(text, digits..=digits)?;
        let mut part = || {
            *text = text.strip_prefix('-')?;
            take_digits(text, 1..=2)
        };
        Self::from_civil(year, part()?, part()?)
    }
}

/// Removes a number of so many digits from the front of `text`.
pub(super) fn take_digits(text: &mut &str, count: RangeInclusive<usize>) -> Option<i64> {
    let length = text.bytes().take(*count.end()).take_while(u8::is_ascii_digit).count();
    let (digits, rest) = text.split_at(length);
    *text = rest;
    digits.parse().ok().filter(|_| count.contains(&length))
}

impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (year, month, day) = self.civil();
        write!(f, "{year:04}-{month:02}-{day:02}")
    }
}
