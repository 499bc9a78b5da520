use k8s_openapi::jiff::SignedDuration;
use serde_json::{Value, json};
use toji_operator::{autoscaler::Decision, instance::*};
use toji_proto::toji::v1::Load;

use crate::scenario::{Scenario, creations};

/// Serving `units`, above a floor of 100, with every pod's CPU at `percent` of its request.
fn loaded(units: u32, percent: f64) -> Scenario {
    let mut scenario = autoscaled(units, json!({"maxProcessingUnits": 8000}));
    load(&mut scenario, |load| load.cores = percent / 100.0 * f64::from(units.min(1000)) / 1000.0);
    scenario
}

fn autoscaled(units: u32, autoscaling: Value) -> Scenario {
    Scenario::serving(units).edit(json!({"processingUnits": 100, "autoscaling": autoscaling}))
}

fn load(scenario: &mut Scenario, change: impl Fn(&mut Load)) {
    for report in scenario.observed.pods.values_mut().filter_map(|pod| pod.report.as_mut()) {
        change(report.vitals.get_or_insert_default().load.get_or_insert_default());
    }
}

fn decide(scenario: &mut Scenario, hotspot: Option<f64>) -> Decision {
    let desired = scenario.desired().unwrap();
    let mut reading = reading(&desired, &scenario.observed);
    reading.iter_mut().for_each(|it| it.hotspot = hotspot.map(|share| ("one row".into(), share)));
    let decision = desired.decide(reading.as_ref(), scenario.observed.now).unwrap();
    let status =
        status(&scenario.instance, &Ok(desired), &scenario.observed, None, Some(&decision));
    // All that the next pass knows has been through the API server.
    scenario.instance.status = serde_json::from_value(json!(status)).unwrap();
    decision
}

/// The size chosen after a pass every five seconds for so long.
fn after(scenario: &mut Scenario, seconds: i64) -> i32 {
    for _ in 0..seconds / 5 {
        decide(scenario, None);
        scenario.observed.now += SignedDuration::from_secs(5);
    }
    decide(scenario, None).choice.processing_units
}

#[test]
fn the_size_is_in_proportion_to_the_load_beyond_a_dead_band_and_doubles_when_saturated() {
    for (units, percent, expected) in [
        (3000, 65.0, 3000),
        (3000, 74.0, 3000),
        (3000, 75.0, 4000),
        (3000, 90.0, 5000),
        (3000, 96.0, 6000),
        (5000, 100.0, 8000),
        (400, 80.0, 500),
        (900, 80.0, 2000),
    ] {
        assert_eq!(after(&mut loaded(units, percent), 0), expected, "{percent}% of {units}");
    }
}

#[test]
fn a_decision_is_recorded_with_its_figures_before_it_is_acted_on_and_is_not_repeated() {
    let mut scenario = loaded(1000, 80.0);
    assert_eq!(scenario.changes(), []);
    let change = decide(&mut scenario, None).change.unwrap();
    assert_eq!(
        format!("{} {}", change.reason, change.message),
        "ScaledOut from 1000 to 2000 units: CPU is above its target; \
         CPU 80% of 1000 units for a target of 65%, throttled 0%, queueing 0.0 ms"
    );
    assert_eq!(scenario.changes(), creations(2));
    assert_eq!(after(&mut scenario, 600), 2000, "the new pods are slow to start");
    assert_eq!(scenario.instance.spec.processing_units, 100);
}

#[test]
fn the_busiest_zone_counts() {
    let mut scenario = loaded(2000, 10.0);
    scenario.report("1-b").vitals.as_mut().unwrap().load.as_mut().unwrap().cores = 0.9;
    assert_eq!(scenario.status().cpu_percent, Some(50));
    scenario.report("2-b").vitals.as_mut().unwrap().load.as_mut().unwrap().cores = 0.7;
    assert_eq!(after(&mut scenario, 0), 3000);
}

#[test]
fn throttling_and_queueing_propose_sizes_and_the_largest_wins() {
    for (percent, throttled, queue_seconds, expected) in [
        (50.0, 0.4, 0.0, 600),
        (50.0, 0.0, 0.08, 800),
        (80.0, 0.4, 0.03, 600),
        (20.0, 0.4, 0.08, 400),
    ] {
        let mut scenario = loaded(400, percent);
        load(&mut scenario, |load| *load = Load { throttled, queue_seconds, ..*load });
        assert_eq!(after(&mut scenario, 0), expected, "{percent} {throttled} {queue_seconds}");
    }
}

#[test]
fn it_scales_in_after_a_quiet_window_to_the_most_that_was_needed_in_it() {
    let mut scenario = loaded(4000, 10.0);
    assert_eq!(after(&mut scenario, 300), 4000);
    load(&mut scenario, |load| load.cores = 0.6);
    assert_eq!(after(&mut scenario, 5), 4000);
    load(&mut scenario, |load| load.cores = 0.3);
    after(&mut scenario, 5);
    load(&mut scenario, |load| load.cores = 0.1);
    assert_eq!(after(&mut scenario, 590), 4000);
    assert_eq!(after(&mut scenario, 5), 2000);
    assert_eq!(after(&mut scenario, 5), 700, "the smaller size's window has run meanwhile");
}

#[test]
fn time_that_no_operator_watched_is_not_quiet() {
    let mut scenario = loaded(4000, 10.0);
    after(&mut scenario, 60);
    scenario.observed.now += SignedDuration::from_hours(1);
    assert_eq!(after(&mut scenario, 595), 4000);
    assert_eq!(after(&mut scenario, 5), 700);
}

#[test]
fn with_a_zone_down_it_grows_and_does_not_shrink() {
    for (percent, expected) in [(5.0, 2000), (90.0, 3000)] {
        let mut scenario = loaded(2000, percent);
        ["1-c", "2-c"].iter().for_each(|place| scenario.not_running(place, "Unschedulable"));
        assert_eq!(decide(&mut scenario, None).verdict.unwrap_err().reason, "MetricsMissing");
        assert_eq!(after(&mut scenario, 3600), expected);
    }
}

#[test]
fn a_node_that_never_found_room_does_not_block_scaling_in() {
    let mut scenario = loaded(2000, 50.0);
    scenario.roster([1]);
    ["2-a", "2-b", "2-c"].iter().for_each(|place| scenario.not_running(place, "Unschedulable"));
    assert_eq!(after(&mut scenario, 600), 800);
}

#[test]
fn a_hot_row_gets_one_whole_node_and_no_more() {
    assert_eq!(decide(&mut loaded(300, 100.0), Some(1.0)).choice.processing_units, 600);
    assert_eq!(decide(&mut loaded(800, 100.0), Some(1.0)).choice.processing_units, 1000);
    let decision = decide(&mut loaded(1000, 100.0), Some(0.95));
    assert_eq!(decision.choice.processing_units, 1000);
    assert!(decision.verdict.unwrap_err().message.starts_with("one row has more load than a node"));
    let with_other_load = decide(&mut loaded(1000, 100.0), Some(0.7));
    assert_eq!(with_other_load.choice.processing_units, 2000);
}

#[test]
fn a_higher_floor_or_a_lower_maximum_acts_at_once_even_without_metrics() {
    let scenario = autoscaled(1000, json!({"maxProcessingUnits": 8000}));
    assert_eq!(scenario.edit(json!({"processingUnits": 2000})).changes(), creations(2));
    assert_eq!(autoscaled(3000, json!({"maxProcessingUnits": 2000})).desired().unwrap().nodes, 2);
}

#[test]
fn a_schedule_raises_the_floor_by_its_own_clock() {
    let evenings = json!({
        "cron": "30 18 * * MON-FRI", "timeZone": "America/New_York",
        "durationMinutes": 360, "processingUnits": 3000,
    });
    for (time, expected) in [
        ("2026-01-09T23:29:59Z", 1000),
        ("2026-01-09T23:30:00Z", 3000),
        ("2026-01-10T05:29:59Z", 3000),
        ("2026-01-10T05:30:00Z", 1000),
        ("2026-01-10T23:30:00Z", 1000),
        ("2026-07-10T22:30:00Z", 3000),
    ] {
        let mut scenario =
            autoscaled(1000, json!({"maxProcessingUnits": 8000, "schedules": [evenings]}));
        scenario.observed.now = time.parse().unwrap();
        assert_eq!(scenario.desired().unwrap().processing_units, expected, "{time}");
    }
    for (field, value, expected) in [
        ("cron", "61 * * * *", "autoscaling.schedules[0].cron"),
        ("cron", "0 0 30 2 *", "never comes"),
        ("timeZone", "Mars/Olympus", "`Mars/Olympus` is not a name"),
    ] {
        let mut schedule = evenings.clone();
        schedule[field] = value.into();
        let scenario =
            autoscaled(1000, json!({"maxProcessingUnits": 8000, "schedules": [schedule]}));
        assert!(scenario.condition("Ready").contains(expected), "{}", scenario.condition("Ready"));
    }
}
