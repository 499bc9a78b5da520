use toji_schema::{Interval, Moment, Result, Value, fraction_text, take_fraction};

use super::calendar::{self, DATE_STEPS, TIME_UNITS, unit_nanos};
use crate::functions::{Args, Library, arithmetic::interval};

/// The fields of an interval's text, each with what comes before it.
const FIELDS: [(&str, char); 6] =
    [("YEAR", ' '), ("MONTH", '-'), ("DAY", ' '), ("HOUR", ' '), ("MINUTE", ':'), ("SECOND", ':')];

/// Months, days and nanoseconds.
fn amount(count: i128, unit: &str) -> [i128; 3] {
    match unit_nanos(unit).filter(|_| unit != "DAY") {
        Some(nanos) => [0, 0, count * nanos],
        None => {
            let (months, days) = calendar::step(unit);
            [count * i128::from(months), count * i128::from(days), 0]
        }
    }
}

fn sum(amounts: impl IntoIterator<Item = [i128; 3]>) -> [i128; 3] {
    amounts.into_iter().fold([0; 3], |sum, more| [0, 1, 2].map(|part| sum[part] + more[part]))
}

pub fn declare(library: &mut Library) {
    library.operator("INTERVAL", "So many units, written `INTERVAL count unit`.").strict(
        &format!("INT64, {{{DATE_STEPS} {TIME_UNITS}}} -> INTERVAL"),
        |a| {
            let [months, days, nanos] = amount(a.int(0).into(), a.text(1));
            interval(months, days, nanos)
        },
    );
    let params = FIELDS.map(|(unit, _)| format!("{}: INT64 = 0", unit.to_lowercase())).join(", ");
    library.function("MAKE_INTERVAL", "The interval with these parts.").strict(
        &(params + " -> INTERVAL"),
        |a| {
            let [months, days, nanos] =
                sum((0..6).map(|at| amount(a.int(at).into(), FIELDS[at].0)));
            interval(months, days, nanos)
        },
    );
    // Carries whole larger units out of a smaller part, and leaves the two with one sign.
    let carry = |large: i128, small: i128, size: i128| {
        ((large * size + small) / size, (large * size + small) % size)
    };
    let signature = "INTERVAL -> INTERVAL";
    library.function("JUSTIFY_DAYS", "Turns each 30 days into a month.").strict(
        signature,
        move |a| {
            let (months, days, nanos) = a.interval(0).parts();
            let (months, days) = carry(months, days, 30);
            interval(months, days, nanos)
        },
    );
    library.function("JUSTIFY_HOURS", "Turns each 24 hours into a day.").strict(
        signature,
        move |a| {
            let (months, days, nanos) = a.interval(0).parts();
            let (days, nanos) = carry(days, nanos, Moment::DAY);
            interval(months, days, nanos)
        },
    );
    library.function("JUSTIFY_INTERVAL", "Does both.").strict(signature, move |a| {
        let (days, nanos) = carry(0, a.interval(0).length_nanos(), Moment::DAY);
        interval(days / 30, days % 30, nanos)
    });
}

pub fn extract(a: &Args<'_>) -> Result<Value> {
    let (months, days, nanos) = a.interval(1).parts();
    Ok(Value::Int64(match a.text(0) {
        "YEAR" => months as i64 / 12,
        "MONTH" => months as i64 % 12,
        part => calendar::time_field(nanos, part).unwrap_or(days as i64),
    }))
}

/// As CAST gives it: `Y-M D H:M:S`.
pub fn interval_text(value: Interval) -> String {
    let (months, days, nanos) = value.parts();
    let sign = |part: i128| if part < 0 { "-" } else { "" };
    let (seconds, fraction) =
        (nanos.abs() / Moment::SECOND, fraction_text(nanos.abs() % Moment::SECOND));
    let time = format!(
        "{}{}:{}:{}{fraction}",
        sign(nanos),
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60
    );
    format!("{}{}-{} {days} {time}", sign(months), months.abs() / 12, months.abs() % 12)
}

/// Parses text that has the fields from one unit to another, such as `1 2:30` from DAY to MINUTE.
pub fn parse_interval_range(mut text: &str, first: &str, last: &str) -> Option<Interval> {
    let position = |unit| FIELDS.iter().position(|field| field.0 == unit);
    let fields = match (position(first), position(last)) {
        (Some(first), Some(last)) => {
            FIELDS.get(first..=last).filter(|fields| !fields.is_empty())?
        }
        _ if first == last
            && [DATE_STEPS, TIME_UNITS].join(" ").split(' ').any(|unit| unit == first) =>
        {
            &[(first, ' ')]
        }
        _ => return None,
    };
    let (mut amounts, mut sign) = (Vec::new(), 1);
    for (position, &(unit, before)) in fields.iter().enumerate() {
        if position > 0 {
            text = text.strip_prefix(before)?;
        }
        if position == 0 || before == ' ' {
            sign = if text.starts_with('-') { -1 } else { 1 };
            text = text.strip_prefix(['-', '+']).unwrap_or(text);
        }
        let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        text = rest;
        let is_bare_fraction = digits.is_empty() && unit == "SECOND" && text.starts_with('.');
        let count = if is_bare_fraction { 0 } else { digits.parse::<i64>().ok()? };
        amounts.push(amount(sign * i128::from(count), unit));
    }
    if last == "SECOND" {
        amounts.push([0, 0, sign * take_fraction(&mut text)?]);
    }
    let [months, days, nanos] = sum(amounts);
    Interval::new(months, days, nanos).filter(|_| text.is_empty())
}

/// Parses text whose own shape shows which fields it has.
pub fn parse_interval(text: &str) -> Option<Interval> {
    let ranges = [("YEAR", 1..6), ("MONTH", 3..6), ("DAY", 4..6), ("HOUR", 5..6)];
    ranges.into_iter().find_map(|(first, lasts)| {
        FIELDS[lasts].iter().find_map(|(last, _)| parse_interval_range(text, first, last))
    })
}
