use jiff::{
    Timestamp,
    tz::{AmbiguousOffset, Offset, TimeZone},
};
use toji_schema::{Date, Moment, Result, fraction_text};

use crate::functions::args::{excerpt, fail};

/// A time zone, from the database of zones that is built into the program.
#[derive(Debug, Clone)]
pub struct Zone(TimeZone);

/// A time of day, as it is printed.
pub struct Clock {
    pub nanos: i128,
    pub offset_minutes: i32,
    pub unix_seconds: i64,
}

/// The library's instants end a day before SQL's, and no zone changes in that day.
fn instant(nanos: i128) -> Timestamp {
    let seconds = (nanos.div_euclid(Moment::SECOND) as i64).min(Timestamp::MAX.as_second());
    Timestamp::from_second(seconds).expect("it is within the library's years")
}

fn split(local_nanos: i128) -> (Date, i128) {
    (Date(local_nanos.div_euclid(Moment::DAY) as i32), local_nanos.rem_euclid(Moment::DAY))
}

impl Zone {
    pub const UTC: Self = Self(TimeZone::UTC);

    /// A name such as `Asia/Tokyo`, or an offset such as `+9`, `-03:30` or `UTC+0100`.
    pub fn parse(name: &str) -> Result<Self> {
        let fixed = Self::from_offset(name.strip_prefix("UTC").unwrap_or(name));
        let named = || TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).map(Self);
        fixed
            .or_else(named)
            .map_or_else(|| fail(format!("Invalid time zone: {}", excerpt(name))), Ok)
    }

    pub fn from_offset(text: &str) -> Option<Self> {
        let digits = text.strip_prefix(['+', '-']).filter(|digits| digits.is_ascii())?;
        let compact = (digits.len() == 4).then(|| digits.split_at(2));
        let (hours, minutes) = digits.split_once(':').or(compact).unwrap_or((digits, "0"));
        let number = |text: &str| {
            text.parse::<i32>()
                .ok()
                .filter(|_| text.len() <= 2 && text.bytes().all(|b| b.is_ascii_digit()))
        };
        let minutes = number(hours)? * 60 + number(minutes).filter(|minutes| *minutes < 60)?;
        let seconds = if text.starts_with('-') { -60 * minutes } else { 60 * minutes };
        Offset::from_seconds(seconds)
            .ok()
            .filter(|_| minutes <= 14 * 60)
            .map(|at| Self(TimeZone::fixed(at)))
    }

    fn offset_seconds(&self, moment: Moment) -> i32 {
        self.0.to_offset(instant(moment.nanos())).seconds()
    }

    /// The date, and the nanoseconds since its midnight.
    pub fn local(&self, moment: Moment) -> (Date, i128) {
        split(moment.nanos() + i128::from(self.offset_seconds(moment)) * Moment::SECOND)
    }

    /// As [`Self::local`], but with an offset of whole minutes, so that it can be printed.
    pub fn clock(&self, moment: Moment) -> (Date, Clock) {
        let offset_minutes = self.offset_seconds(moment) / 60;
        let (date, nanos) = split(moment.nanos() + i128::from(offset_minutes) * Moment::MINUTE);
        let unix_seconds = moment.nanos().div_euclid(Moment::SECOND) as i64;
        (date, Clock { nanos, offset_minutes, unix_seconds })
    }

    pub fn date_of(&self, moment: Moment) -> Option<Date> {
        Date::checked(self.local(moment).0.0.into())
    }

    /// When clocks here show this. A time that a change skips or repeats has the offset from before.
    pub fn moment_of(&self, local_nanos: i128) -> Option<Moment> {
        let shown = TimeZone::UTC.to_datetime(instant(local_nanos));
        let (AmbiguousOffset::Unambiguous { offset }
        | AmbiguousOffset::Gap { before: offset, .. }
        | AmbiguousOffset::Fold { before: offset, .. }) =
            self.0.to_ambiguous_timestamp(shown).offset();
        Moment::from_nanos(local_nanos - i128::from(offset.seconds()) * Moment::SECOND)
    }

    pub fn start_of(&self, date: Date) -> Option<Moment> {
        self.moment_of(i128::from(date.0) * Moment::DAY)
    }

    /// Parses the text of a TIMESTAMP literal, which is in this zone unless it names its own.
    pub fn parse_moment(&self, mut text: &str, may_name_zone: bool) -> Option<Moment> {
        let local = Moment::take_civil(&mut text)?;
        match text {
            "" => self.moment_of(local),
            _ if !may_name_zone => None,
            "Z" | "z" => Moment::from_nanos(local),
            _ => match text.strip_prefix(' ') {
                Some(name) if !name.starts_with(['+', '-']) => {
                    Self::parse(name).ok()?.moment_of(local)
                }
                _ => Self::from_offset(text)?.moment_of(local),
            },
        }
    }

    /// As CAST gives it.
    pub fn text_of(&self, moment: Moment) -> String {
        let (date, clock) = self.clock(moment);
        let (seconds, fraction) =
            (clock.nanos / Moment::SECOND, fraction_text(clock.nanos % Moment::SECOND));
        let time = format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
        format!("{date} {time}{fraction}{}", clock.offset(":").trim_end_matches(":00"))
    }
}

impl Clock {
    /// The sign, the hours and the minutes of its offset, with this between the last two.
    pub fn offset(&self, between: &str) -> String {
        let (sign, minutes) =
            (if self.offset_minutes < 0 { '-' } else { '+' }, self.offset_minutes.abs());
        format!("{sign}{:02}{between}{:02}", minutes / 60, minutes % 60)
    }
}
