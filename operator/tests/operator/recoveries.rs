use serde_json::json;
use toji_operator::instance::{Member, Step::*, Why::*};

use crate::scenario::{Scenario, at};

const CHECKPOINT: &str = "1970-01-01T00:00:07.5Z";

fn with_checkpoint(units: u32) -> Scenario {
    let mut scenario = Scenario::serving(units);
    scenario.report("1-a").checkpoint_micros = 7_500_000;
    scenario
}

/// Sets `recoverTo`, and lets one pass go by.
fn told(scenario: Scenario, time: Option<&str>) -> Scenario {
    let mut scenario = scenario.edit(json!({"recoverTo": time}));
    scenario.instance.status = Some(scenario.status());
    scenario
}

#[test]
fn a_node_that_lost_its_volumes_names_the_time_and_every_pod_restarts_only_for_that_time() {
    let mut scenario = with_checkpoint(2000);
    scenario.unready("2-b", "VolumesLost", 5);
    let said = scenario.condition("Ready");
    assert!(said.starts_with("False VolumesLost: node 2") && said.contains(CHECKPOINT), "{said}");
    assert_eq!(scenario.changes(), []);

    let scenario = told(scenario, Some("1970-01-01T00:00:07Z"));
    assert!(scenario.condition("Ready").ends_with("and not to 1970-01-01T00:00:07Z"));
    assert_eq!(scenario.changes(), []);

    let mut scenario = told(scenario, Some("1970-01-01T09:00:07.500+09:00"));
    let everyone = [1, 2].into_iter().flat_map(Member::of_node);
    let restarts: Vec<_> = everyone.map(|member| DeletePod(member, FallingBack)).collect();
    assert_eq!(scenario.changes(), restarts);
    let pod = json!(scenario.desired().unwrap().pod(at("1-a"))).to_string();
    assert!(pod.contains(&format!("--recover-to={CHECKPOINT}")));

    // An operator that died halfway is followed by one that no pod tells of the loss.
    scenario.restarted("2-b").recover_to = Some(CHECKPOINT.into());
    assert_eq!(scenario.changes().len(), 5);
    assert_eq!(scenario.instance.fell_back_to(), None);
    let withdrawn = told(scenario, None);
    assert_eq!(withdrawn.changes(), [DeletePod(at("2-b"), FallingBack)]);
}

#[test]
fn a_damaged_log_counts_as_a_lost_volume() {
    let mut scenario = with_checkpoint(1000);
    scenario.unready("1-b", "LogDamaged", 5);
    assert!(scenario.condition("Ready").starts_with("False LogDamaged"));
    scenario.unready("1-c", "CatchingUp", 5);
    assert!(scenario.condition("Ready").starts_with("False VolumesLost"));
    assert_eq!(told(scenario, Some(CHECKPOINT)).changes().len(), 3);
}

#[test]
fn the_right_time_does_nothing_to_an_instance_that_has_lost_nothing() {
    let mut scenario = with_checkpoint(1000);
    scenario.unready("1-b", "CatchingUp", 5);
    let scenario = told(scenario, Some(CHECKPOINT));
    assert_eq!(scenario.changes(), []);
    assert_eq!(scenario.status().recovered_to, None);
}

#[test]
fn volumes_that_are_out_of_reach_go_with_consent_which_does_not_outlast_its_loss() {
    let mut scenario = with_checkpoint(1000);
    scenario.unready("1-a", "NoLeader", 100);
    scenario.volume("1-b").lost = true;
    scenario.volume("1-c").terminating = true;
    ["1-b", "1-c"].into_iter().for_each(|place| drop(scenario.observed.pods.remove(&at(place))));
    assert!(scenario.condition("Ready").starts_with("False VolumesLost: node 1"));
    let deletes = |scenario: &Scenario| {
        let mut steps = scenario.changes();
        steps.retain(|step| matches!(step, DeleteVolume(..)));
        steps
    };
    assert_eq!(deletes(&scenario), []);

    let mut scenario = told(scenario, Some(CHECKPOINT));
    let both = [DeleteVolume(at("1-b"), VolumeLost), DeleteVolume(at("1-c"), VolumeDeleted)];
    assert_eq!(deletes(&scenario), both);
    scenario.report("1-a").checkpoint_micros += 1;
    assert_eq!(deletes(&scenario), []);
    scenario.instance.status = Some(scenario.status());
    assert_eq!(scenario.instance.fell_back_to(), CHECKPOINT.parse().ok());
}

#[test]
fn new_volumes_under_a_claimed_prefix_are_a_loss_only_to_an_instance_that_has_served() {
    let mut scenario = with_checkpoint(1000);
    ["1-a", "1-b", "1-c"].into_iter().for_each(|place| scenario.unready(place, "PrefixClaimed", 5));
    for (has_served, reason) in [(true, "False VolumesLost"), (false, "False PrefixClaimed")] {
        scenario.instance.status.as_mut().unwrap().has_served = has_served;
        let said = scenario.condition("Ready");
        assert!(said.starts_with(reason) && said.contains(CHECKPOINT), "{said}");
    }
}
