//! Dates, timestamps and intervals.

mod calendar;
mod format;
mod interval;
mod parse;
mod zone;

use calendar::{DATE_FIELDS, DATE_STEPS, DATE_UNITS, TIME_UNITS, unit_nanos};
pub use interval::{interval_text, parse_interval, parse_interval_range};
use toji_schema::{Date, Moment, Result, Value};
pub use zone::Zone;

use super::{
    Args, Library, Volatility,
    args::{excerpt, fail, or_overflow},
    array::generate,
    json,
};

fn date(date: Option<Date>) -> Result<Value> {
    or_overflow(date.and_then(|date| Date::checked(date.0.into())), "DATE")
}

fn moment(moment: Option<Moment>) -> Result<Value> {
    or_overflow(moment, "TIMESTAMP")
}

pub fn declare(library: &mut Library) {
    library.section("Date and time");
    declare_dates(library);
    declare_timestamps(library);
    declare_epoch(library);
    library
        .function("EXTRACT", "A part, written `EXTRACT(part FROM value [AT TIME ZONE zone])`.")
        .strict(&format!("{{{DATE_FIELDS}}}, DATE -> INT64"), |a| {
            Ok(calendar::field(a.date(1), a.text(0)).into())
        })
        .strict("{DATE}, TIMESTAMP, [STRING] -> DATE", |a| date(a.zone(2)?.date_of(a.moment(1))))
        .strict(&format!("{{{DATE_FIELDS} {TIME_UNITS}}}, TIMESTAMP, [STRING] -> INT64"), |a| {
            let (date, time) = a.zone(2)?.local(a.moment(1));
            Ok(calendar::time_field(time, a.text(0))
                .unwrap_or_else(|| calendar::field(date, a.text(0)))
                .into())
        })
        .strict(&format!("{{YEAR MONTH DAY {TIME_UNITS}}}, INTERVAL -> INT64"), interval::extract);
    interval::declare(library);
}

fn declare_dates(library: &mut Library) {
    library
        .function("CURRENT_DATE", "Today, in a time zone or else the database's.")
        .lenient("[STRING] -> DATE", |a| {
            let zone = a.zone(if a.has(0) && a.is_null(0) { 1 } else { 0 })?;
            date(zone.date_of(a.host().now().into()))
        })
        .volatility(Volatility::Clock);
    library
        .function(
            "DATE",
            "The date of a timestamp in a time zone, or that of a year, month and day.",
        )
        .strict("TIMESTAMP, [STRING] -> DATE", |a| date(a.zone(1)?.date_of(a.moment(0))))
        .strict("INT64, INT64, INT64 -> DATE", |a| {
            match Date::from_civil(a.int(0), a.int(1), a.int(2)) {
                None => fail(format!("There is no date {}-{}-{}", a.int(0), a.int(1), a.int(2))),
                valid => date(valid),
            }
        });
    for (name, summary, sign) in [
        ("DATE_ADD, ADDDATE", "So much later. A day that the month lacks becomes its last.", 1),
        ("DATE_SUB, SUBDATE", "So much earlier.", -1),
    ] {
        let signature = format!("DATE, INTERVAL INT64 {{{DATE_STEPS}}} -> DATE");
        library.function(name, summary).strict(&signature, move |a| {
            date(calendar::add(a.date(0), a.int(1).saturating_mul(sign), a.text(2)))
        });
    }
    library
        .function("DATE_DIFF", "How many boundaries of a unit lie from the second to the first.")
        .strict(&format!("DATE, DATE, {{{DATE_UNITS}}} -> INT64"), |a| {
            Ok((calendar::ordinal(a.date(0), a.text(2)) - calendar::ordinal(a.date(1), a.text(2)))
                .into())
        });
    library
        .function("DATE_TRUNC", "The first day of its unit.")
        .strict(&format!("DATE, {{{DATE_UNITS}}} -> DATE"), |a| {
            date(calendar::truncate(a.date(0), a.text(1)))
        });
    library
        .function("FORMAT_DATE", "As text, by a `strftime` format.")
        .strict("STRING, DATE -> STRING", |a| {
            format::format(a.text(0), a.date(1), None).map(Value::from)
        });
    library
        .function("PARSE_DATE", "From text, by such a format.")
        .strict("STRING, STRING -> DATE", |a| date(Some(parse::parse_date(a.text(0), a.text(1))?)));
    let stepped = format!(
        "DATE, DATE -> ARRAY<DATE>; DATE, DATE, INTERVAL INT64 {{{DATE_STEPS}}} -> ARRAY<DATE>"
    );
    library.function("GENERATE_DATE_ARRAY", "The dates from a start to an end, by a step.").strict(
        &stepped,
        |a| {
            let (step, unit) = if a.has(2) { (a.int(2), a.text(3)) } else { (1, "DAY") };
            let next = std::cell::Cell::new(Some(a.date(0)));
            generate(step.cmp(&0), &a.values[1], |_| {
                next.replace(calendar::add(next.get()?, step, unit)).map(Value::from)
            })
        },
    );
}

fn truncate(a: &Args<'_>) -> Result<Value> {
    let (zone, unit) = (a.zone(2)?, a.text(1));
    let (date, time) = zone.local(a.moment(0));
    moment(match unit_nanos(unit).filter(|_| unit != "DAY") {
        Some(nanos) => Moment::from_nanos(a.moment(0).nanos() - time % nanos),
        None => calendar::truncate(date, unit).and_then(|date| zone.start_of(date)),
    })
}

fn declare_timestamps(library: &mut Library) {
    let unit = |a: &Args<'_>| unit_nanos(a.text(2)).expect("the signature has only such units");
    library
        .function("CURRENT_TIMESTAMP", "The time at which the statement began.")
        .strict("-> TIMESTAMP", |a| moment(Some(a.host().now().into())))
        .volatility(Volatility::Clock);
    library
        .function(
            "TIMESTAMP",
            "The timestamp of some text, or the start of a date, in a time zone.",
        )
        .strict("STRING, [STRING] -> TIMESTAMP", |a| {
            match a.zone(1)?.parse_moment(a.text(0), !a.has(1)) {
                None => fail(format!("Invalid timestamp: {}", excerpt(a.text(0)))),
                valid => moment(valid),
            }
        })
        .strict("DATE, [STRING] -> TIMESTAMP", |a| moment(a.zone(1)?.start_of(a.date(0))));
    library
        .function("STRING", "A timestamp as text in a time zone, or the text of a JSON string.")
        .strict("TIMESTAMP, [STRING] -> STRING", |a| Ok(a.zone(1)?.text_of(a.moment(0)).into()))
        .strict("JSON -> STRING", |a| json::to_string(a, &a.json(0)?));
    for (name, summary, sign) in [
        ("TIMESTAMP_ADD", "So much later. A day is 24 hours.", 1),
        ("TIMESTAMP_SUB", "So much earlier.", -1),
    ] {
        let signature = format!("TIMESTAMP, INTERVAL INT64 {{DAY {TIME_UNITS}}} -> TIMESTAMP");
        library.function(name, summary).strict(&signature, move |a| {
            moment(Moment::from_nanos(a.moment(0).nanos() + sign * i128::from(a.int(1)) * unit(a)))
        });
    }
    library
        .function("TIMESTAMP_DIFF", "How many whole units lie from the second to the first.")
        .strict(&format!("TIMESTAMP, TIMESTAMP, {{DAY {TIME_UNITS}}} -> INT64"), move |a| {
            or_overflow(
                i64::try_from((a.moment(0).nanos() - a.moment(1).nanos()) / unit(a)).ok(),
                "int64",
            )
        });
    library.function("TIMESTAMP_TRUNC", "The start of its unit, in a time zone.").strict(
        &format!("TIMESTAMP, {{{DATE_UNITS} {TIME_UNITS}}}, [STRING] -> TIMESTAMP"),
        truncate,
    );
    library
        .function("FORMAT_TIMESTAMP", "As text, by a `strftime` format, in a time zone.")
        .strict("STRING, TIMESTAMP, [STRING] -> STRING", |a| {
            let (date, clock) = a.zone(2)?.clock(a.moment(1));
            format::format(a.text(0), date, Some(&clock)).map(Value::from)
        });
    library
        .function("PARSE_TIMESTAMP", "From text, by such a format.")
        .strict("STRING, STRING, [STRING] -> TIMESTAMP", |a| {
            moment(parse::parse_timestamp(a.text(0), a.text(1), &a.zone(2)?)?)
        });
}

fn declare_epoch(library: &mut Library) {
    library
        .function("UNIX_DATE", "Days since 1970.")
        .strict("DATE -> INT64", |a| Ok(i64::from(a.date(0).0).into()));
    library
        .function("DATE_FROM_UNIX_DATE", "The date so many days after 1970 began.")
        .strict("INT64 -> DATE", |a| date(Date::checked(a.int(0))));
    for (to_count, from_count, nanos) in [
        ("UNIX_SECONDS", "TIMESTAMP_SECONDS", Moment::SECOND),
        ("UNIX_MILLIS", "TIMESTAMP_MILLIS", 1_000_000),
        ("UNIX_MICROS", "TIMESTAMP_MICROS", 1000),
    ] {
        library
            .function(to_count, "Whole units since 1970 began in UTC.")
            .strict("TIMESTAMP -> INT64", move |a| {
                Ok((a.moment(0).nanos().div_euclid(nanos) as i64).into())
            });
        library
            .function(from_count, "The timestamp so many units after 1970 began in UTC.")
            .strict("INT64 -> TIMESTAMP", move |a| {
                moment(Moment::from_nanos(i128::from(a.int(0)) * nanos))
            });
    }
}
