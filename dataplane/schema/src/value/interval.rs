use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Moment, date::take_digits, fraction_text, take_fraction};

/// Months, days and nanoseconds, each with its own sign and each within 10,000 years.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Interval {
    months: i32,
    days: i32,
    // Two narrow fields in place of one `i128` keep every `Value` at 32 bytes.
    seconds: i64,
    subsecond_nanos: i32,
}

impl Interval {
    pub fn new(months: i128, days: i128, nanos: i128) -> Option<Self> {
        let within = |value: i128, most: i128| (-most..=most).contains(&value);
        let valid = within(months, 120_000)
            && within(days, 3_660_000)
            && within(nanos, 3_660_000 * Moment::DAY);
        valid.then_some(Self {
            months: months as i32,
            days: days as i32,
            seconds: (nanos / Moment::SECOND) as i64,
            subsecond_nanos: (nanos % Moment::SECOND) as i32,
        })
    }

    /// The months, the days and the nanoseconds.
    pub fn parts(self) -> (i128, i128, i128) {
        let nanos = i128::from(self.seconds) * Moment::SECOND + i128::from(self.subsecond_nanos);
        (self.months.into(), self.days.into(), nanos)
    }

    /// What intervals are compared by: a month is 30 days, and a day 24 hours.
    pub fn length_nanos(self) -> i128 {
        let (months, days, nanos) = self.parts();
        (months * 30 + days) * Moment::DAY + nanos
    }

    /// Parses an ISO 8601 duration, such as `P1Y2M3DT4H5M6.5S`.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.replace(',', ".");
        let mut rest = text.strip_prefix('P').filter(|rest| !rest.is_empty())?;
        let (mut months, mut days, mut nanos, mut in_time) = (0, 0, 0i128, false);
        while !rest.is_empty() {
            if let Some(time) = rest.strip_prefix('T').filter(|_| !in_time) {
                (rest, in_time) = (time, true);
                continue;
            }
            let sign = if rest.starts_with('-') { -1 } else { 1 };
            rest = rest.strip_prefix(['-', '+']).unwrap_or(rest);
            let bare_fraction = rest.starts_with('.');
            let whole = if bare_fraction { 0 } else { take_digits(&mut rest, 1..=18)? };
            let has_fraction = rest.starts_with('.');
            let (count, fraction) = (sign * i128::from(whole), sign * take_fraction(&mut rest)?);
            let (unit, after) = rest.split_at_checked(1)?;
            match (unit, in_time, has_fraction) {
                ("Y", false, false) => months += count * 12,
                ("M", false, false) => months += count,
                ("W", false, false) => days += count * 7,
                ("D", false, false) => days += count,
                ("H", true, false) => nanos = nanos.checked_add(count * Moment::HOUR)?,
                ("M", true, false) => nanos = nanos.checked_add(count * Moment::MINUTE)?,
                ("S", true, _) => nanos = nanos.checked_add(count * Moment::SECOND + fraction)?,
                _ => return None,
            }
            rest = after;
        }
        Self::new(months, days, nanos)
    }
}

/// ISO 8601.
impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (months, days, nanos) = self.parts();
        if (months, days, nanos) == (0, 0, 0) {
            return f.write_str("P0Y");
        }
        let part =
            |count: i128, unit| if count == 0 { String::new() } else { format!("{count}{unit}") };
        write!(f, "P{}{}{}", part(months / 12, 'Y'), part(months % 12, 'M'), part(days, 'D'))?;
        if nanos != 0 {
            let minutes = nanos / Moment::MINUTE;
            write!(f, "T{}{}", part(minutes / 60, 'H'), part(minutes % 60, 'M'))?;
        }
        let rest = nanos.abs() % Moment::MINUTE;
        if rest != 0 {
            let (sign, fraction) =
                (if nanos < 0 { "-" } else { "" }, fraction_text(rest % Moment::SECOND));
            write!(f, "{sign}{}{}S", rest / Moment::SECOND, fraction.trim_end_matches('0'))?;
        }
        Ok(())
    }
}
