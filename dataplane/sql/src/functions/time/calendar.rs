//! The parts of dates and times, by the words that SQL has for them.

use toji_schema::{Date, Moment};

pub const DATE_STEPS: &str = "YEAR QUARTER MONTH WEEK DAY";
pub const DATE_UNITS: &str = "YEAR ISOYEAR QUARTER MONTH WEEK ISOWEEK DAY";
pub const DATE_FIELDS: &str = "YEAR ISOYEAR QUARTER MONTH WEEK ISOWEEK DAY DAYOFYEAR DAYOFWEEK";
pub const TIME_UNITS: &str = "HOUR MINUTE SECOND MILLISECOND MICROSECOND NANOSECOND";

pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const WEEKDAYS: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

pub fn unit_nanos(unit: &str) -> Option<i128> {
    Some(match unit {
        "DAY" => Moment::DAY,
        "HOUR" => Moment::HOUR,
        "MINUTE" => Moment::MINUTE,
        "SECOND" => Moment::SECOND,
        "MILLISECOND" => 1_000_000,
        "MICROSECOND" => 1000,
        "NANOSECOND" => 1,
        _ => return None,
    })
}

/// A part of some nanoseconds, unless the word is for a part of a date.
pub fn time_field(nanos: i128, part: &str) -> Option<i64> {
    let within = match part {
        "DAY" => return None,
        "HOUR" => nanos,
        "MINUTE" => nanos % Moment::HOUR,
        "SECOND" => nanos % Moment::MINUTE,
        _ => nanos % Moment::SECOND,
    };
    Some((within / unit_nanos(part)?) as i64)
}

/// How many days ago a week began. `first` is 0 for weeks from Sunday, and 1 from Monday.
pub fn weekday(date: Date, first: i64) -> i64 {
    (i64::from(date.0) + 4 - first).rem_euclid(7)
}

pub fn plus_days(date: Date, days: i64) -> Date {
    Date(date.0 + days as i32)
}

/// From 0.
pub fn day_of_year(date: Date) -> i64 {
    let (year, month, day) = date.civil();
    (1..month).map(|month| Date::days_in_month(year, month)).sum::<i64>() + day - 1
}

/// The days before the year's first whole week are in week 0.
pub fn week(date: Date, first: i64) -> i64 {
    (day_of_year(date) + 7 - weekday(date, first)) / 7
}

pub fn field(date: Date, part: &str) -> i64 {
    let (year, month, day) = date.civil();
    // An ISO week is in the year of its Thursday.
    let thursday = plus_days(date, 3 - weekday(date, 1));
    match part {
        "YEAR" => year,
        "ISOYEAR" => thursday.civil().0,
        "QUARTER" => (month + 2) / 3,
        "MONTH" => month,
        "WEEK" => week(date, 0),
        "ISOWEEK" => day_of_year(thursday) / 7 + 1,
        "DAYOFYEAR" => day_of_year(date) + 1,
        "DAYOFWEEK" => weekday(date, 0) + 1,
        _ => day,
    }
}

/// Numbers the units of a kind, one after another.
pub fn ordinal(date: Date, unit: &str) -> i64 {
    match unit {
        "YEAR" | "ISOYEAR" => field(date, unit),
        "QUARTER" => field(date, "YEAR") * 4 + field(date, unit),
        "MONTH" => field(date, "YEAR") * 12 + field(date, unit),
        "WEEK" => (i64::from(date.0) + 4).div_euclid(7),
        "ISOWEEK" => (i64::from(date.0) + 3).div_euclid(7),
        _ => date.0.into(),
    }
}

pub fn iso_year_start(year: i64) -> Option<Date> {
    truncate(Date::from_civil(year, 1, 4)?, "ISOWEEK")
}

pub fn truncate(date: Date, unit: &str) -> Option<Date> {
    let (year, month, _) = date.civil();
    match unit {
        "YEAR" => Date::from_civil(year, 1, 1),
        "ISOYEAR" => iso_year_start(field(date, unit)),
        "QUARTER" => Date::from_civil(year, month - (month - 1) % 3, 1),
        "MONTH" => Date::from_civil(year, month, 1),
        "WEEK" => Some(plus_days(date, -weekday(date, 0))),
        "ISOWEEK" => Some(plus_days(date, -weekday(date, 1))),
        _ => Some(date),
    }
}

/// The months and the days in one of [`DATE_STEPS`].
pub fn step(unit: &str) -> (i64, i64) {
    match unit {
        "YEAR" => (12, 0),
        "QUARTER" => (3, 0),
        "MONTH" => (1, 0),
        "WEEK" => (0, 7),
        _ => (0, 1),
    }
}

pub fn add(date: Date, count: i64, unit: &str) -> Option<Date> {
    let ((year, month, day), (months, days)) = (date.civil(), step(unit));
    let count = i64::from(i32::try_from(count).ok()?);
    let months = year * 12 + month - 1 + count * months;
    let (year, month) = (months.div_euclid(12), months.rem_euclid(12) + 1);
    let date = Date::from_civil(year, month, day.min(Date::days_in_month(year, month)))?;
    Date::checked(i64::from(date.0) + count * days)
}
