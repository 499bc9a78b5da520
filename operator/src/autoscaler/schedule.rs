//! Floors that hold for a while after each time that a cron expression names.

use croner::parser::{CronParser, Seconds, Year};
use jiff::tz::TimeZone;
use k8s_openapi::jiff::Timestamp;

use super::resource::Schedule;

/// The highest floor that holds now, or 0.
pub fn floor(schedules: &[Schedule], now: Timestamp) -> Result<u32, String> {
    schedules.iter().enumerate().try_fold(0, |floor, (index, schedule)| {
        let holds = holds(schedule, now).map_err(|why| format!("schedules[{index}].{why}"))?;
        Ok(if holds { floor.max(schedule.processing_units.unsigned_abs()) } else { floor })
    })
}

fn holds(schedule: &Schedule, now: Timestamp) -> Result<bool, String> {
    let Schedule { cron, time_zone, duration_minutes, .. } = schedule;
    let zone = TimeZone::get(time_zone)
        .map_err(|_| format!("timeZone: `{time_zone}` is not a name such as Asia/Tokyo"))?;
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
    let starts = parser.parse(cron).map_err(|error| format!("cron: {error}"))?;
    let earliest = now.as_second() - i64::from(*duration_minutes) * 60;
    let earliest =
        jiff::Timestamp::from_second(earliest).unwrap_or_default().to_zoned_datetime(zone);
    let start = starts.find_next_occurrence(&earliest, false);
    let start = start.map_err(|_| format!("cron: `{cron}` never comes"))?;
    Ok(start.timestamp().as_second() <= now.as_second())
}
