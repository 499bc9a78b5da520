//! Times in the API's form.

use std::time::Duration;

use toji_database::{Error, Result};
use toji_encoding::Timestamp;

pub fn to_wire(timestamp: Timestamp) -> prost_types::Timestamp {
    let (seconds, micros) = (timestamp.0 / 1_000_000, timestamp.0 % 1_000_000);
    prost_types::Timestamp { seconds: seconds as i64, nanos: micros as i32 * 1000 }
}

/// Rounds down to a microsecond, and up to the epoch.
pub fn from_wire(wire: prost_types::Timestamp, field: &str) -> Result<Timestamp> {
    let nanos = u32::try_from(wire.nanos).ok().filter(|nanos| *nanos < 1_000_000_000);
    let nanos = nanos.ok_or_else(|| Error::invalid(format!("{field} is not a valid timestamp")))?;
    Ok(Timestamp(0).plus(Duration::new(wire.seconds.max(0) as u64, nanos)))
}

pub fn duration(wire: prost_types::Duration, field: &str) -> Result<Duration> {
    wire.try_into().map_err(|_| Error::invalid(format!("{field} cannot be negative")))
}
