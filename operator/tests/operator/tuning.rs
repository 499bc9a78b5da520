use k8s_openapi::jiff::SignedDuration;
use serde_json::json;
use toji_operator::instance::{Member, Size, Step, Step::*, Why};
use toji_proto::toji::v1::Budget;

use crate::scenario::{Scenario, at};

const MIB: u64 = 1 << 20;
const SMALL: Size = Size { cpu_millis: 200, memory_bytes: 819 * MIB };
const FULL: Size = Size { cpu_millis: 1000, memory_bytes: 4096 * MIB };

/// With only the pod `1-a` still to be resized.
fn resizing(from: u32, to: u32) -> Scenario {
    let mut scenario = Scenario::serving(from).edit(json!({"processingUnits": to}));
    scenario.restarted("1-b");
    scenario.restarted("1-c");
    scenario
}

fn budget(cpu: Size, memory: Size) -> Budget {
    Budget { cpu_millis: cpu.cpu_millis, memory_bytes: memory.memory_bytes }
}

#[test]
fn a_pod_shrinks_its_caches_before_its_limit_drops() {
    let (mut scenario, a) = (resizing(1000, 200), at("1-a"));
    scenario.report("1-a").vitals.get_or_insert_default().resident_bytes = 2000 * MIB;
    assert_eq!(scenario.changes(), [SetBudget(a, budget(FULL, SMALL)), BeginResize(a)]);
    scenario.report("1-a").budget = Some(budget(FULL, SMALL));
    scenario.pod("1-a").resizing = Some((SMALL, scenario.observed.now));
    assert_eq!(scenario.changes(), []);
    assert_eq!(scenario.condition("Ready"), "False Resizing: 1 pods have yet to get their size");
    scenario.report("1-a").vitals.get_or_insert_default().resident_bytes = 500 * MIB;
    assert_eq!(scenario.changes(), [Resize(a)]);
    scenario.pod("1-a").specified = SMALL;
    assert_eq!(scenario.changes(), []);
    scenario.pod("1-a").actual = SMALL;
    assert_eq!(scenario.changes(), [SetBudget(a, budget(SMALL, SMALL)), EndResize(a)]);
}

#[test]
fn a_pod_uses_more_memory_only_once_it_has_it() {
    let (mut scenario, a) = (resizing(200, 1000), at("1-a"));
    scenario.pod("1-a").resizing = Some((FULL, scenario.observed.now));
    assert_eq!(scenario.changes(), [Resize(a)]);
    scenario.pod("1-a").specified = FULL;
    assert_eq!(scenario.changes(), []);
    scenario.pod("1-a").actual = FULL;
    assert_eq!(scenario.changes(), [SetBudget(a, budget(FULL, FULL)), EndResize(a)]);
}

#[test]
fn a_resize_that_is_stuck_or_infeasible_becomes_a_restart() {
    for is_infeasible in [false, true] {
        let mut scenario = resizing(200, 1000);
        scenario.pod("1-a").resizing = Some((FULL, scenario.observed.now));
        scenario.pod("1-a").specified = FULL;
        scenario.pod("1-a").resize_is_infeasible = is_infeasible;
        scenario.observed.now += SignedDuration::from_secs(if is_infeasible { 0 } else { 61 });
        assert_eq!(scenario.changes(), [DeletePod(at("1-a"), Why::Outdated)]);
    }
}

#[test]
fn a_change_of_mind_halfway_puts_the_old_size_back() {
    let (mut scenario, a) = (Scenario::serving(200), at("1-a"));
    scenario.pod("1-a").specified = FULL;
    scenario.pod("1-a").resizing = Some((FULL, scenario.observed.now));
    assert_eq!(scenario.changes(), [BeginResize(a)]);
    scenario.pod("1-a").resizing = Some((SMALL, scenario.observed.now));
    assert_eq!(scenario.changes(), [Resize(a)]);
}

#[test]
fn a_size_that_an_admission_controller_altered_is_left_alone() {
    let mut scenario = Scenario::serving(200);
    (scenario.pod("1-a").specified, scenario.pod("1-a").actual) = (FULL, FULL);
    assert_eq!(scenario.changes(), [SetBudget(at("1-a"), budget(FULL, FULL))]);
}

#[test]
fn a_kubelet_is_prompted_until_its_pod_has_the_new_secret() {
    let mut scenario = Scenario::serving(1000);
    scenario.observed.security_digest = Some(7);
    for place in ["1-b", "1-c"] {
        scenario.report(place).vitals.get_or_insert_default().security_digest = 7;
    }
    assert_eq!(scenario.changes(), [PromptKubelet(at("1-a"))]);
    scenario.pod("1-a").prompted = Some((7, scenario.observed.now));
    assert_eq!(scenario.changes(), []);
    assert!(scenario.condition("Secure").starts_with("True Delivering"));
    scenario.observed.now += SignedDuration::from_secs(6);
    assert_eq!(scenario.changes(), [PromptKubelet(at("1-a"))]);
}

#[test]
fn a_newer_format_waits_for_every_pod_and_for_the_user() {
    let finalizations = |scenario: &Scenario| -> Vec<Step> {
        scenario.changes().into_iter().filter(|step| matches!(step, FinalizeFormat(..))).collect()
    };
    let mut scenario = Scenario::serving(1000);
    ["1-a", "1-b", "1-c"].iter().for_each(|place| scenario.report(place).newest_format = 2);
    assert_eq!((finalizations(&scenario), scenario.status().newest_format), (vec![], Some(2)));

    let mut scenario = scenario.edit(json!({"format": 2}));
    assert_eq!(finalizations(&scenario), Member::of_node(1).map(|pod| FinalizeFormat(pod, 2)));
    scenario.report("1-c").newest_format = 1;
    assert_eq!(finalizations(&scenario), []);
    assert!(scenario.condition("Ready").starts_with("False UnknownFormat"));
    scenario.not_running("1-c", "Crashing");
    assert_eq!(finalizations(&scenario), []);
}
