use std::time::Duration;

use serde::{Deserialize, Serialize};
use toji_encoding::Timestamp;

/// Past timestamps, oldest first, each with the monotonic time known to have passed since.
/// Retention is measured by both, so that a jump of the wall clock discards nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct History(Vec<(Timestamp, Duration)>);

impl History {
    pub fn add(&mut self, now: Timestamp, elapsed: Duration) {
        self.0.iter_mut().for_each(|(_, age)| *age += elapsed);
        self.0.push((now, Duration::ZERO));
        // Gaps may grow to a sixteenth of their age, so a year takes a few hundred entries.
        let mut position = 1;
        while let Some([(_, older), _, (_, newer)]) = self.0.get(position - 1..position + 2) {
            if *older - *newer <= *newer / 16 {
                self.0.remove(position);
            } else {
                position += 1;
            }
        }
    }

    /// The newest timestamp that is known to be so old.
    pub fn ago(&self, now: Timestamp, period: Duration) -> Option<Timestamp> {
        let is_old = |(timestamp, age): &&_| *age >= period && *timestamp <= now.minus(period);
        self.0.iter().rfind(is_old).map(|(timestamp, _)| *timestamp)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn retention_passes_on_both_clocks() {
        let mut history = History::default();
        let mut sweep = |now_seconds: u64, elapsed_seconds| {
            let now = Timestamp(now_seconds * 1_000_000);
            history.add(now, SECOND * elapsed_seconds);
            history.ago(now, SECOND * 10).map(|horizon| horizon.0 / 1_000_000)
        };
        assert_eq!(sweep(100, 0), None);
        assert_eq!(sweep(5000, 5), None, "the oracle jumped");
        assert_eq!(sweep(5005, 5), Some(100));
        assert_eq!(sweep(5006, 20), Some(100), "the oracle ran slow");
        assert_eq!(sweep(5015, 1), Some(5005));
    }

    #[test]
    fn a_month_of_sweeps_stays_small_and_close() {
        let (mut history, mut now) = (History::default(), Timestamp(0));
        for _ in 0..30 * 24 * 12 {
            now = now.plus(SECOND * 300);
            history.add(now, SECOND * 300);
        }
        assert!(history.0.len() < 200, "{} entries", history.0.len());
        for period in [SECOND * 3600, SECOND * 7 * 86_400] {
            let kept = now.since(history.ago(now, period).unwrap());
            assert!((period..=period + period / 12).contains(&kept), "{kept:?} for {period:?}");
        }
    }
}
