use toji_schema::Value;

use super::{Library, args::fail};

pub fn declare(library: &mut Library) {
    library.section("Statistics");
    let summary = "A percentile, from 0 to 100, of a distribution in SPANNER_SYS.";
    library.function("SPANNER_SYS.DISTRIBUTION_PERCENTILE", summary).strict(
        "DISTRIBUTION, FLOAT64 -> FLOAT64",
        |a| match (&a.values[0], a.float(1)) {
            (Value::Struct(fields), percent @ 0.0..=100.0) => {
                Ok(percentile(fields, percent).into())
            }
            _ => fail("A percentile must be between 0 and 100"),
        },
    );
}

/// It takes the values in a bucket to be spread evenly, and those in the last to be at its start.
fn percentile(fields: &[Value], percent: f64) -> Option<f64> {
    let [.., Value::Float64(growth), Value::Float64(scale), Value::Array(counts)] = fields else {
        return None;
    };
    let count = |value: &Value| if let Value::Int64(count) = value { *count as f64 } else { 0.0 };
    let mut rank = counts.iter().map(count).sum::<f64>() * percent / 100.0;
    let (mut start, mut end) = (0.0, *scale);
    for (bucket, count) in counts.iter().map(count).enumerate() {
        if count > 0.0 && rank <= count {
            let width = if bucket + 1 == counts.len() { 0.0 } else { end - start };
            return Some(start + width * rank / count);
        }
        (rank, start, end) = (rank - count, end, end * growth);
    }
    None
}
