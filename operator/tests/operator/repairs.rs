use serde_json::json;
use toji_operator::instance::{Member, Step::*, Why::*};

use crate::scenario::{Scenario, at};

#[test]
fn a_lost_pod_comes_back_on_its_volume() {
    let mut scenario = Scenario::serving(1000);
    scenario.pod("1-a").terminating = true;
    assert_eq!(scenario.changes(), []);
    scenario.observed.pods.remove(&at("1-a"));
    assert_eq!(scenario.changes(), [CreatePod(at("1-a"))]);
}

#[test]
fn an_evicted_pod_makes_way_for_a_new_one() {
    let mut scenario = Scenario::serving(1000);
    scenario.pod("1-c").ended = true;
    assert_eq!(scenario.changes(), [DeletePod(at("1-c"), Ended)]);
}

#[test]
fn deleted_volumes_are_replaced_one_at_a_time_even_during_an_upgrade() {
    let mut scenario = Scenario::serving(1000).edit(json!({"image": "toji:2"}));
    scenario.volume("1-a").terminating = true;
    scenario.volume("1-b").terminating = true;
    assert_eq!(scenario.changes(), [DeletePod(at("1-a"), VolumeDeleted)]);
    scenario.observed.pods.remove(&at("1-a"));
    assert_eq!(scenario.changes(), []);
    scenario.observed.volumes.remove(&at("1-a"));
    assert_eq!(scenario.changes(), [CreateVolume(at("1-a")), CreatePod(at("1-a"))]);
}

#[test]
fn a_node_without_a_quorum_keeps_its_deleted_volumes() {
    let mut scenario = Scenario::serving(1000).edit(json!({"image": "toji:2"}));
    for place in ["1-a", "1-b", "1-c"] {
        scenario.volume(place).terminating = true;
        scenario.unready(place, "NoLeader", 100);
    }
    assert_eq!(scenario.changes(), []);
}

#[test]
fn a_larger_size_expands_the_volumes() {
    let scenario = Scenario::serving(1000).edit(json!({"volume": {"size": "20Gi"}}));
    assert_eq!(scenario.changes(), Member::of_node(1).map(ExpandVolume));
}

#[test]
fn another_storage_class_replaces_only_volumes_that_never_had_a_disk() {
    let mut scenario = Scenario::serving(1000).edit(json!({"volume": {"storageClassName": "ssd"}}));
    scenario.volume("1-c").unbound = true;
    assert_eq!(scenario.changes(), [DeleteVolume(at("1-c"), Outdated)]);
    assert!(scenario.condition("Ready").starts_with("False VolumeOutdated: volume game-1-a"));
}
