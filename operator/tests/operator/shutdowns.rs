use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::SignedDuration};
use serde_json::json;
use toji_operator::instance::{Member, Step, Step::*, Why::*};

use crate::scenario::{Scenario, creations};

const CHECKPOINT: &str = "2026-01-01T00:00:00.000001Z";

fn deleted(mut scenario: Scenario) -> Scenario {
    scenario.instance.metadata.deletion_timestamp = Some(Time(scenario.observed.now));
    scenario
}

/// Takes the instance from its last checkpoint to having nothing, checking the order of that.
fn stop(scenario: &mut Scenario) {
    let members = Member::of_node(1);
    scenario.observed.stopped_at = Some(CHECKPOINT.into());
    scenario.instance.status.as_mut().unwrap().stopped_at = Some(CHECKPOINT.into());
    let volumes = members.map(|member| DeleteVolume(member, Checkpointed));
    assert_eq!(scenario.changes(), [&[DeleteBudget { node: 1 }][..], &volumes].concat());
    members.iter().for_each(|member| scenario.discard(&member.to_string()));
    assert_eq!(scenario.changes(), members.map(|member| DeletePod(member, Checkpointed)));
    scenario.observed.pods.clear();
    scenario.observed.stopped_at = None;
    assert_eq!(scenario.changes(), []);
    scenario.observed.volumes.clear();
}

#[test]
fn a_suspension_that_waits_for_a_pause_to_end_says_so() {
    let scenario = Scenario::serving(1000).edit(json!({"suspended": true, "paused": true}));
    assert!(scenario.condition("Ready").starts_with("False Paused"));
}

#[test]
fn a_suspended_instance_loses_nothing_before_its_checkpoint_and_everything_after() {
    let mut scenario = Scenario::serving(1000).edit(json!({"suspended": true}));
    scenario.observed.stop_failure = Some("the store is down".into());
    assert_eq!(scenario.changes(), []);
    let waiting = "False Checkpointing: waiting for the last checkpoint: the store is down";
    assert_eq!(scenario.condition("Ready"), waiting);
    stop(&mut scenario);
    assert_eq!(scenario.changes(), []);
    assert!(scenario.condition("Ready").starts_with("False Suspended"));

    let scenario = scenario.edit(json!({"suspended": false}));
    assert_eq!(scenario.changes(), creations(1));
    assert_eq!(scenario.status().stopped_at, None);
}

#[test]
fn a_stop_that_is_no_longer_wanted_is_finished_before_the_instance_starts_again() {
    let mut scenario = Scenario::serving(1000);
    stop(&mut scenario);
    assert_eq!(scenario.changes(), creations(1));
}

#[test]
fn the_memory_of_a_checkpoint_deletes_no_volume() {
    let mut scenario = Scenario::serving(1000).edit(json!({"suspended": true}));
    scenario.instance.status.as_mut().unwrap().stopped_at = Some(CHECKPOINT.into());
    assert_eq!(scenario.changes(), [], "the pods have restarted, and serve again");
    assert_eq!(scenario.status().stopped_at, None);
}

#[test]
fn pods_that_a_foreground_deletion_took_come_back_without_an_owner_for_the_checkpoint() {
    let mut scenario = deleted(Scenario::serving(1000));
    let pods = std::mem::take(&mut scenario.observed.pods);
    assert_eq!(scenario.changes(), Member::of_node(1).map(CreatePod));
    let pod = scenario.desired().unwrap().pod(Member::of_node(1)[0]);
    assert_eq!(pod.metadata.owner_references, Some(Vec::new()));
    scenario.observed.pods = pods;
    stop(&mut scenario);
    assert_eq!(scenario.changes(), [LetGo { as_asked: true }]);
}

#[test]
fn the_bucket_is_emptied_only_on_request_and_only_by_the_instance_that_stopped_there() {
    let delete = json!({"deletionPolicy": "Delete"});
    let mut scenario = deleted(Scenario::serving(1000).edit(delete.clone()));
    stop(&mut scenario);
    assert_eq!(scenario.changes(), [Erase]);
    scenario.observed.eraser = Some(Default::default());
    assert_eq!(scenario.changes(), []);
    scenario.observed.eraser.as_mut().unwrap().succeeded = true;
    assert_eq!(scenario.changes(), [LetGo { as_asked: true }]);
    assert_eq!(deleted(Scenario::new(1000).edit(delete)).changes(), [LetGo { as_asked: false }]);
}

#[test]
fn a_deletion_that_can_get_no_checkpoint_keeps_the_volumes() {
    let members = Member::of_node(1);
    let mut scenario = deleted(Scenario::serving(1000));
    members.iter().for_each(|member| scenario.unready(&member.to_string(), "StoreUnavailable", 9));
    assert_eq!(scenario.changes(), []);
    scenario.observed.now += SignedDuration::from_mins(6);
    assert_eq!(scenario.changes(), members.map(|member| DeletePod(member, InstanceDeleted)));
    scenario.observed.pods.clear();
    assert_eq!(scenario.changes(), members.map(|member| HoldVolume(member, false)));
    scenario.observed.volumes.values_mut().for_each(|volume| volume.held = false);
    assert_eq!(scenario.changes(), [LetGo { as_asked: false }]);
}

#[test]
fn a_namespace_that_outran_the_checkpoint_waits_for_the_users_word() {
    let mut scenario = deleted(Scenario::serving(1000));
    scenario.observed.namespace_is_ending = true;
    scenario.observed.pods.clear();
    scenario.observed.volumes.values_mut().for_each(|volume| volume.terminating = true);
    scenario.observed.now += SignedDuration::from_hours(24);
    assert_eq!(scenario.changes(), []);
    assert!(scenario.condition("Ready").starts_with("False UnsavedCommits"));
    let steps = scenario.edit(json!({"deletionPolicy": "Delete"})).changes();
    assert_eq!(steps.iter().filter(|step| matches!(step, Step::DeleteVolume(..))).count(), 3);
}
