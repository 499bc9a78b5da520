//! Five shapes of load, through the autoscaler and through a plain linear policy.
//!
//! Both see CPU averaged over 10 s, every 5 s, and never above 100%. Run with `--nocapture` for the
//! table in docs/autoscaling.md.

use std::f64::consts::TAU;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use toji_operator::autoscaler::{Choice, Policy, Reading, valid_size};

const TICK: i64 = 5;
const MINUTE: i64 = 60;
const HOUR: i64 = 3600;
/// From a decision until the new size carries the load. It is paid for from the decision on.
const RESIZE_SECONDS: i64 = 45;
/// Demand above this share of what is serving counts as overload.
const OVERLOAD: f64 = 0.9;
const POLICY: Policy =
    Policy { floor: 1000, max: 30_000, target: 0.65, quiet_window: SignedDuration::from_mins(10) };

/// The units that the load would keep fully busy, at each tick of a day.
fn shapes() -> [(&'static str, Vec<f64>); 5] {
    let day = |shape: &mut dyn FnMut(i64) -> f64| {
        (0..24 * HOUR / TICK).map(|n| shape(n * TICK)).collect()
    };
    let (mut seed, mut drift) = (7u64, 0.0);
    let mut noise = move || {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        // Its standard deviation is about 1, and it forgets in about a minute.
        drift = drift * 0.92 + ((seed >> 11) as f64 / (1u64 << 53) as f64 - 0.5) * 1.36;
        drift
    };
    let rise_and_fall =
        |t: i64, top: i64| 1.0 - ((t - top).abs() as f64 / HOUR as f64 * 2.0).min(1.0);
    [
        ("step", day(&mut |t| if t / (2 * HOUR) % 2 == 1 { 4800.0 } else { 1200.0 })),
        ("ramp", day(&mut |t| 600.0 + 8400.0 * rise_and_fall(t % (3 * HOUR), 2 * HOUR))),
        ("daily", day(&mut |t| 4400.0 - 3600.0 * (TAU * t as f64 / (24 * HOUR) as f64).cos())),
        ("spike", day(&mut |t| if t % (2 * HOUR) >= 115 * MINUTE { 6000.0 } else { 1200.0 })),
        ("noisy", day(&mut |_| 3000.0 * (1.0 + 0.15 * noise()))),
    ]
}

#[derive(Clone, Copy, Default)]
struct Score {
    overloaded_minutes: f64,
    unit_hours: f64,
    resizes: u32,
}

fn replay(demand: &[f64], mut choose: impl FnMut(u32, &Reading, i64) -> u32) -> Score {
    let first = POLICY.bound(valid_size(demand[0] / POLICY.target));
    let (mut chosen, mut serving, mut coming) = (first, first, Vec::<(i64, u32)>::new());
    let mut score = Score::default();
    for (tick, window) in demand.windows(2).enumerate() {
        let now = tick as i64 * TICK;
        coming.extract_if(.., |(at, _)| *at <= now).for_each(|(_, size)| serving = size);
        let units = f64::from(serving);
        let cpu = window.iter().map(|demand| (demand / units).min(1.0)).sum::<f64>() / 2.0;
        let size =
            choose(chosen, &Reading { units, cpu, is_complete: true, ..Default::default() }, now);
        if size != chosen {
            coming.push((now + RESIZE_SECONDS, size));
            (chosen, score.resizes) = (size, score.resizes + 1);
        }
        score.unit_hours += f64::from(chosen.max(serving)) * TICK as f64 / HOUR as f64;
        score.overloaded_minutes +=
            f64::from(window[1] > units * OVERLOAD) * TICK as f64 / MINUTE as f64;
    }
    score
}

fn autoscaler(demand: &[f64]) -> Score {
    let mut choice = Choice::default();
    replay(demand, |chosen, reading, now| {
        choice.processing_units = chosen as i32;
        choice = POLICY.decide(&choice, Some(reading), Timestamp::from_second(now).unwrap()).choice;
        choice.processing_units as u32
    })
}

/// Size in proportion to load, 5 minutes after the last change at the earliest, or 30 to scale in.
fn linear(demand: &[f64]) -> Score {
    let mut changed_at = -HOUR;
    replay(demand, |chosen, reading, now| {
        let size = POLICY.bound(valid_size(reading.units * reading.cpu / POLICY.target));
        let cooldown = if size > chosen { 5 * MINUTE } else { 30 * MINUTE };
        if size == chosen || now - changed_at < cooldown {
            return chosen;
        }
        changed_at = now;
        size
    })
}

#[test]
fn it_has_half_the_overload_of_a_linear_policy_for_no_more_units() {
    let print = |name: &str, [ours, theirs]: [Score; 2]| {
        println!(
            "| {name} | {:.1} | {:.1} | {:.0} | {:.0} | {} | {} |",
            ours.overloaded_minutes,
            theirs.overloaded_minutes,
            ours.unit_hours,
            theirs.unit_hours,
            ours.resizes,
            theirs.resizes
        );
    };
    let mut totals = [Score::default(); 2];
    for (name, demand) in shapes() {
        let scores = [autoscaler(&demand), linear(&demand)];
        print(name, scores);
        for (total, score) in totals.iter_mut().zip(scores) {
            total.overloaded_minutes += score.overloaded_minutes;
            total.unit_hours += score.unit_hours;
            total.resizes += score.resizes;
        }
    }
    print("all", totals);
    let [ours, theirs] = totals;
    assert!(ours.overloaded_minutes <= theirs.overloaded_minutes / 2.0);
    assert!(ours.unit_hours <= theirs.unit_hours);
}
