use std::fmt;

use serde::{Deserialize, Serialize};
use toji_encoding::Timestamp;

use super::date::{Date, take_digits};

/// A value of type TIMESTAMP: nanoseconds since the Unix epoch, in the years 1 to 9999 UTC.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Moment(i128);

impl Moment {
    pub const SECOND: i128 = 1_000_000_000;
    pub const MINUTE: i128 = 60 * Self::SECOND;
    pub const HOUR: i128 = 60 * Self::MINUTE;
    pub const DAY: i128 = 24 * Self::HOUR;
    pub const MIN: Self = Self(Date::MIN.0 as i128 * Self::DAY);
    pub const MAX: Self = Self((Date::MAX.0 as i128 + 1) * Self::DAY - 1);

    pub fn from_nanos(nanos: i128) -> Option<Self> {
        (Self::MIN.0..=Self::MAX.0).contains(&nanos).then_some(Self(nanos))
    }

    pub fn nanos(self) -> i128 {
        self.0
    }

    /// Whole microseconds, and the nanoseconds after them.
    pub fn split_micros(self) -> (i64, u16) {
        (self.0.div_euclid(1000) as i64, self.0.rem_euclid(1000) as u16)
    }

    /// Parses RFC 3339 with the zone `Z`.
    pub fn parse(mut text: &str) -> Option<Self> {
        let has_time = text.contains(['T', 't']);
        let nanos = Self::take_civil(&mut text)?;
        Self::from_nanos(nanos).filter(|_| has_time && text == "Z")
    }

    /// Removes `YYYY-[M]M-[D]D[( |T)[H]H:[M]M:[S]S[.F]]` from the front of `text`,
    /// and returns its nanoseconds as if it were in UTC.
    pub fn take_civil(text: &mut &str) -> Option<i128> {
        let midnight = i128::from(Date::take(text)?.0) * Self::DAY;
        let time = text.strip_prefix([' ', 'T', 't']);
        let Some(time) = time.filter(|time| time.starts_with(|c: char| c.is_ascii_digit())) else {
            return Some(midnight);
        };
        *text = time;
        let hour = take_digits(text, 1..=2).filter(|hour| *hour < 24)?;
        let mut part = |most| {
            *text = text.strip_prefix(':')?;
            take_digits(text, 1..=2).filter(|part| *part <= most)
        };
        let (minute, second) = (part(59)?, part(60)?);
        // A leap second is the start of the next minute.
        let fraction = take_fraction(text)? * i128::from(second < 60);
        Some(midnight + i128::from(hour * 3600 + minute * 60 + second) * Self::SECOND + fraction)
    }
}

/// Removes a point and one to nine digits, if `text` begins with a point, and gives nanoseconds.
pub fn take_fraction(text: &mut &str) -> Option<i128> {
    let Some(digits) = text.strip_prefix('.') else { return Some(0) };
    *text = digits;
    let number = take_digits(text, 1..=9)?;
    Some(i128::from(number) * 10i128.pow((9 - (digits.len() - text.len())) as u32))
}

/// The nanoseconds within a second, as nothing or as a point and three, six or nine digits.
pub fn fraction_text(nanos: i128) -> String {
    match nanos {
        0 => String::new(),
        _ if nanos % 1_000_000 == 0 => format!(".{:03}", nanos / 1_000_000),
        _ if nanos % 1000 == 0 => format!(".{:06}", nanos / 1000),
        _ => format!(".{nanos:09}"),
    }
}

impl From<Timestamp> for Moment {
    fn from(timestamp: Timestamp) -> Self {
        Self(i128::from(timestamp.0) * 1000).min(Self::MAX)
    }
}

/// RFC 3339, in UTC.
impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let date = Date(self.0.div_euclid(Self::DAY) as i32);
        let seconds = (self.0.rem_euclid(Self::DAY) / Self::SECOND) as u32;
        let fraction = fraction_text(self.0.rem_euclid(Self::SECOND));
        let (hour, minute, second) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
        write!(f, "{date}T{hour:02}:{minute:02}:{second:02}{}Z", fraction.trim_end_matches('0'))
    }
}
