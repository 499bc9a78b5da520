use serde_json::json;
use toji_operator::{
    conditions::Cause,
    instance::{Member, SeenVolume, Step::*, Why::*},
};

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
    assert_eq!(scenario.changes(), [DeleteVolume(at("1-a"), VolumeDeleted)]);
    scenario.discard("1-a");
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
fn volumes_that_cannot_expand_are_replaced_one_at_a_time_in_the_whole_instance() {
    let mut scenario = Scenario::serving(2000).edit(json!({"volume": {"size": "20Gi"}}));
    scenario.observed.volumes.values_mut().for_each(|volume| volume.cannot_expand = true);
    assert_eq!(scenario.changes(), [DeleteVolume(at("1-a"), Outdated)]);
    scenario.discard("1-a");
    assert_eq!(scenario.changes(), [DeletePod(at("1-a"), VolumeDeleted)]);
    *scenario.volume("1-a") =
        SeenVolume { bytes: 20 << 30, cannot_expand: false, ..scenario.volume("1-b").clone() };
    scenario.unready("1-a", "CatchingUp", 5);
    assert_eq!(scenario.changes(), []);
    scenario.not_running("1-a", "Unschedulable");
    assert_eq!(scenario.changes(), [DeleteVolume(at("2-a"), Outdated)], "it must not block others");
}

#[test]
fn another_storage_class_first_replaces_the_volume_that_never_had_a_disk() {
    let mut scenario = Scenario::serving(1000).edit(json!({"volume": {"storageClassName": "ssd"}}));
    scenario.volume("1-c").unbound = true;
    scenario.not_running("1-c", "Unschedulable");
    assert_eq!(scenario.changes(), [DeleteVolume(at("1-c"), Outdated)]);
}

#[test]
fn a_lost_disk_is_replaced() {
    let mut scenario = Scenario::serving(1000);
    scenario.volume("1-b").lost = true;
    assert_eq!(scenario.changes(), [DeleteVolume(at("1-b"), VolumeLost)]);
}

#[test]
fn a_dead_machine_loses_its_pod_and_keeps_its_volume() {
    let mut scenario = Scenario::serving(1000);
    scenario.pod("1-b").machine_is_dead = true;
    scenario.unready("1-b", "", 60);
    assert_eq!(scenario.changes(), []);
    assert!(scenario.condition("Ready").starts_with("False MachineDown: pod game-1-b"));
    scenario.unready("1-b", "", 121);
    assert_eq!(scenario.changes(), [DeletePod(at("1-b"), MachineDead)]);
}

#[test]
fn a_volume_is_left_behind_only_if_the_zone_has_another_machine() {
    let drained =
        "1 node(s) were unschedulable, 2 node(s) didn't match Pod's node affinity/selector";
    let elsewhere = "1 node(s) didn't match PersistentVolume's node affinity";
    for (message, seconds, expected) in [
        (drained.to_owned(), 3600, vec![]),
        (format!("{elsewhere}, {drained}"), 60, vec![]),
        (format!("{elsewhere}, {drained}"), 121, vec![DeleteVolume(at("1-b"), Stranded)]),
    ] {
        let mut scenario = Scenario::serving(1000);
        scenario.unready("1-b", "", seconds);
        scenario.pod("1-b").not_running = Some(Cause::new("Unschedulable", message));
        assert_eq!(scenario.changes(), expected);
    }
}

#[test]
fn a_full_disk_says_what_to_edit() {
    let mut scenario = Scenario::serving(1000);
    scenario.report("1-c").vitals.get_or_insert_default().disk_is_full = true;
    let expected = "False DiskFull: pod game-1-c: its volume is full; raise spec.volume.size";
    assert_eq!(scenario.condition("Ready"), expected);
}

#[test]
fn leaving_out_a_class_that_gave_no_disk_corrects_it() {
    let mut scenario = Scenario::serving(1000);
    for volume in scenario.observed.volumes.values_mut() {
        (volume.class, volume.class_was_named) = (Some("typo".into()), true);
    }
    scenario.volume("1-c").unbound = true;
    assert_eq!(scenario.changes(), [DeleteVolume(at("1-c"), Outdated)]);
}
