use serde_json::json;
use toji_operator::instance::{Member, Roster, Step, Step::*, Why::NodeLeft};

use crate::scenario::{Scenario, at, creations};

fn resized(from: u32, to: u32) -> Scenario {
    Scenario::serving(from).edit(json!({"processingUnits": to}))
}

fn volume_deletions(node: u32) -> Vec<Step> {
    let volumes = Member::of_node(node).map(|member| DeleteVolume(member, NodeLeft));
    [&[DeleteBudget { node }][..], &volumes].concat()
}

#[test]
fn a_new_instance_gets_three_volumes_and_pods_for_each_node() {
    assert_eq!(Scenario::new(100).changes(), creations(1));
    assert_eq!(Scenario::new(2000).changes(), [creations(1), creations(2)].concat());
}

#[test]
fn a_serving_instance_is_left_alone() {
    assert_eq!(Scenario::serving(3000).changes(), []);
}

#[test]
fn scaling_out_restarts_nothing() {
    assert_eq!(resized(1000, 2000).changes(), creations(2));
}

#[test]
fn a_node_that_is_still_draining_is_kept_and_repaired() {
    let mut scenario = resized(2000, 1000);
    assert_eq!(scenario.condition("Ready"), "False ScalingIn: node 2 has yet to leave");
    assert_eq!(scenario.status().processing_units, 2000);
    scenario.observed.pods.remove(&at("2-b"));
    assert_eq!(scenario.changes(), [CreatePod(at("2-b"))]);
}

#[test]
fn nothing_is_deleted_without_the_databases_word() {
    let mut scenario = resized(2000, 1000);
    for roster in [Roster::NotAsked, Roster::Failed("no quorum".into())] {
        scenario.observed.roster = roster;
        assert_eq!(scenario.changes(), []);
    }
    assert_eq!(scenario.condition("Ready"), "False ResizeFailed: no quorum");
}

#[test]
fn a_node_that_has_left_loses_its_volumes_and_then_its_pods() {
    let mut scenario = resized(3000, 1000);
    scenario.roster([1, 2]);
    assert_eq!(scenario.changes(), volume_deletions(3));
    for place in ["3-a", "3-b", "3-c"] {
        scenario.discard(place);
    }
    assert_eq!(scenario.changes(), Member::of_node(3).map(|member| DeletePod(member, NodeLeft)));
}

#[test]
fn the_first_node_is_never_deleted() {
    let mut scenario = Scenario::serving(1000);
    scenario.roster([]);
    scenario.unready("1-a", "Removed", 0);
    assert_eq!(scenario.changes(), []);
}

#[test]
fn a_node_wanted_again_after_it_left_starts_on_new_volumes() {
    let mut scenario = Scenario::serving(2000);
    scenario.roster([1]);
    assert_eq!(scenario.changes(), [], "it may just not have joined yet");
    scenario.unready("2-b", "Removed", 0);
    assert_eq!(scenario.changes(), volume_deletions(2));

    scenario.observed.pods.retain(|member, _| member.node == 1);
    scenario.observed.volumes.retain(|&member, _| member.node == 1 || member == at("2-c"));
    scenario.discard("2-c");
    assert_eq!(scenario.changes(), [], "old and new volumes must not mix");
    scenario.observed.volumes.remove(&at("2-c"));
    assert_eq!(scenario.changes(), creations(2));
}

#[test]
fn an_instance_applied_again_at_a_smaller_size_starts_every_old_node() {
    let mut scenario = resized(2000, 1000);
    scenario.observed.pods.clear();
    scenario.observed.roster = Roster::NotAsked;
    assert_eq!(scenario.changes(), [1, 2].map(|n| Member::of_node(n).map(CreatePod)).concat());
}

#[test]
fn pods_shrink_only_once_the_other_nodes_have_gone() {
    let mut scenario = resized(2000, 100);
    assert_eq!(scenario.desired().unwrap().size.memory_bytes >> 20, 4096);
    scenario.observed.pods.retain(|member, _| member.node == 1);
    scenario.observed.volumes.retain(|member, _| member.node == 1);
    let desired = scenario.desired().unwrap();
    assert_eq!((desired.size.cpu_millis, desired.size.memory_bytes >> 20), (100, 410));
}

#[test]
fn unschedulable_new_pods_block_neither_a_repair_nor_scaling_back_in() {
    let mut scenario = resized(2000, 1000);
    scenario.roster([1]);
    for place in ["2-a", "2-b", "2-c"] {
        scenario.not_running(place, "Unschedulable");
    }
    scenario.observed.pods.remove(&at("1-c"));
    assert_eq!(scenario.changes(), [vec![CreatePod(at("1-c"))], volume_deletions(2)].concat());
}
