//! Chooses an instance's size from its pods' own load.
//!
//! [`Policy::decide`] is pure, and all that it remembers is the [`Choice`] in the Instance's status.
//! It grows at once and shrinks slowly: a size is computed from the pods that are serving, so asking
//! again while new ones start gives the same answer, and no cooldown is needed.

mod resource;
mod schedule;

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::{SignedDuration, Timestamp},
};
pub use resource::{Autoscaling, Choice, Enough, Quiet};

use crate::conditions::Cause;

pub const UNITS_PER_NODE: u32 = 1000;
const SMALLEST_STEP: u32 = 100;
/// Load up to this multiple of the target is left alone.
const DEAD_BAND: f64 = 1.15;
/// From here on, CPU no longer tells how much work is waiting.
const SATURATED: f64 = 0.95;
const LARGEST_FACTOR: f64 = 2.0;
const THROTTLING_LIMIT: f64 = 0.25;
const QUEUE_LIMIT_SECONDS: f64 = 0.02;
/// A resize itself makes work wait, so for this long afterwards only CPU counts.
const SETTLING: SignedDuration = SignedDuration::from_secs(30);
/// How often a quiet spell is noted to be going on. A longer gap was not watched, and ends it.
const WATCH_EVERY: SignedDuration = SignedDuration::from_secs(60);
/// A hotspot with this share of the load leaves nothing that is worth a node.
const ALL_THE_LOAD: f64 = 0.9;

/// The load of the last few seconds. Each figure is the mean of the zone where it is highest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    /// The processing units that were serving it.
    pub units: f64,
    /// CPU used, over CPU requested.
    pub cpu: f64,
    pub throttled: f64,
    pub queue_seconds: f64,
    /// Whether every pod of the instance gave its figures.
    pub is_complete: bool,
    /// What cannot be divided, and its share of the load.
    pub hotspot: Option<(String, f64)>,
}

#[derive(Clone, Debug)]
pub struct Policy {
    /// The spec's size, or a schedule's if that is larger now.
    pub floor: u32,
    pub max: u32,
    pub target: f64,
    pub quiet_window: SignedDuration,
}

pub struct Decision {
    pub choice: Choice,
    /// An `Err` says what keeps the size from following the load.
    pub verdict: Result<Cause, Cause>,
    /// The figures behind a new size.
    pub change: Option<Cause>,
}

/// The smallest valid size that has so many units.
pub fn valid_size(units: f64) -> u32 {
    // Rounding first keeps 1000.0000001 from costing a node.
    let units = units.round().clamp(1.0, 1e9) as u32;
    units.next_multiple_of(if units > UNITS_PER_NODE { UNITS_PER_NODE } else { SMALLEST_STEP })
}

impl Policy {
    pub fn new(spec: &Autoscaling, units: u32, now: Timestamp) -> Result<Self, String> {
        let max = spec.max_processing_units.unsigned_abs().max(units);
        Ok(Self {
            floor: schedule::floor(&spec.schedules, now)?.clamp(units, max),
            max,
            target: f64::from(spec.target_cpu_percent) / 100.0,
            quiet_window: SignedDuration::from_secs(spec.scale_in_after_seconds.into()),
        })
    }

    pub fn bound(&self, units: u32) -> u32 {
        units.clamp(self.floor, self.max)
    }

    pub fn decide(&self, last: &Choice, reading: Option<&Reading>, now: Timestamp) -> Decision {
        let from = last.processing_units.unsigned_abs();
        let following = || Ok(Cause::new("Following", "the size follows the load"));
        let resize = |to: u32, verdict, why: String| {
            let reason = if to > from { "ScaledOut" } else { "ScaledIn" };
            Decision {
                choice: Choice {
                    processing_units: to as i32,
                    changed_at: Some(Time(now)),
                    quiet: None,
                },
                verdict,
                change: Some(Cause::new(reason, format!("from {from} to {to} units: {why}"))),
            }
        };
        let stay = |verdict, quiet| Decision {
            choice: Choice { quiet, ..last.clone() },
            verdict,
            change: None,
        };
        let missing =
            || Err(Cause::new("MetricsMissing", "until every pod reports, it can only grow"));
        if self.bound(from) != from {
            let why = format!("the floor is {} and the maximum {}", self.floor, self.max);
            return resize(self.bound(from), following(), why);
        }
        let Some(reading) = reading else { return stay(missing(), None) };

        let is_settled =
            last.changed_at.as_ref().is_none_or(|at| now.duration_since(at.0) >= SETTLING);
        let (urgent, signal) = self.most_urgent(reading, is_settled);
        let (useful, verdict) = match self.useful_despite_hotspot(reading) {
            Some((useful, cause)) if useful.max(from) < urgent => {
                let message = format!(
                    "{cause} has more load than a node can serve, and more nodes would not share it; \
                     `toji splits` shows where"
                );
                (useful, Err(Cause::new("Hotspot", message)))
            }
            _ if urgent > self.max => {
                (self.max, Err(Cause::new("AtMaximum", "the load calls for more than the maximum")))
            }
            _ if !reading.is_complete => (urgent, missing()),
            _ => (urgent, following()),
        };
        if self.bound(useful) > from {
            let why = format!("{signal}; {}", self.figures(reading));
            return resize(self.bound(useful), verdict, why);
        }

        let needed = self.bound(valid_size(reading.units * reading.cpu / self.target).max(urgent));
        if needed >= from || verdict.is_err() {
            return stay(verdict, None);
        }
        let mut quiet = Quiet::going_on(last.quiet.as_ref(), needed as i32, now);
        let has_lasted = |size: &mut Enough| now.duration_since(size.since.0) >= self.quiet_window;
        let Some(proven) = quiet.enough.extract_if(.., has_lasted).last() else {
            return stay(verdict, Some(quiet));
        };
        let window = self.quiet_window.as_secs();
        let why = format!("no more was needed for {window} s; {}", self.figures(reading));
        let mut decision = resize(self.bound(proven.processing_units.unsigned_abs()), verdict, why);
        // Still smaller sizes keep the time that they have been enough for.
        decision.choice.quiet = Some(quiet);
        decision
    }

    /// The largest size that any signal beyond its limit proposes, or 0.
    fn most_urgent(&self, reading: &Reading, is_settled: bool) -> (u32, &'static str) {
        let Reading { cpu, throttled, queue_seconds, .. } = *reading;
        // Pods that wait while they use little are short of a machine, and not of units.
        let is_busy = is_settled && cpu > self.target / 2.0;
        let queueing = (queue_seconds / QUEUE_LIMIT_SECONDS).sqrt().min(LARGEST_FACTOR);
        [
            (is_busy && queue_seconds > QUEUE_LIMIT_SECONDS, queueing, "calls are queueing"),
            (is_busy && throttled > THROTTLING_LIMIT, 1.0 + throttled, "the pods are throttled"),
            (cpu > self.target * DEAD_BAND, cpu / self.target, "CPU is above its target"),
            (cpu >= SATURATED, LARGEST_FACTOR, "CPU is saturated"),
        ]
        .into_iter()
        .filter(|(is_beyond, ..)| *is_beyond)
        .map(|(_, factor, signal)| (valid_size(reading.units * factor), signal))
        .max_by_key(|(size, _)| *size)
        .unwrap_or_default()
    }

    /// A hotspot can use one node at most. Any others serve only the rest of the load.
    fn useful_despite_hotspot<'a>(&self, reading: &'a Reading) -> Option<(u32, &'a str)> {
        let (cause, share) = reading.hotspot.as_ref()?;
        let (needed, node) = (reading.units * reading.cpu / self.target, f64::from(UNITS_PER_NODE));
        let rest = if *share >= ALL_THE_LOAD { 0.0 } else { needed * (1.0 - share) };
        (needed * share > node).then(|| (valid_size(node + rest), cause.as_str()))
    }

    fn figures(&self, reading: &Reading) -> String {
        format!(
            "CPU {:.0}% of {:.0} units for a target of {:.0}%, throttled {:.0}%, queueing {:.1} ms",
            reading.cpu * 100.0,
            reading.units,
            self.target * 100.0,
            reading.throttled * 100.0,
            reading.queue_seconds * 1000.0,
        )
    }
}

impl Quiet {
    fn going_on(last: Option<&Self>, needed: i32, now: Timestamp) -> Self {
        let unseen_for = |quiet: &Self| now.duration_since(quiet.seen_at.0);
        let watched = last.filter(|quiet| unseen_for(quiet) < 2 * WATCH_EVERY).cloned();
        let mut quiet = watched.unwrap_or(Self { seen_at: Time(now), enough: Vec::new() });
        if unseen_for(&quiet) >= WATCH_EVERY {
            quiet.seen_at = Time(now);
        }
        // This size has been enough for as long as any that it now overtakes.
        let overtaken = quiet.enough.extract_if(.., |size| size.processing_units <= needed);
        let since = overtaken.map(|size| size.since).min().unwrap_or(Time(now));
        quiet.enough.push(Enough { processing_units: needed, since });
        quiet
    }
}
