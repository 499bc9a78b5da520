use serde_json::json;
use toji_operator::instance::{Step, Why};

use crate::scenario::{Scenario, at};

fn upgrading(processing_units: u32) -> Scenario {
    Scenario::serving(processing_units).edit(json!({"image": "toji:2"}))
}

fn restarts<const N: usize>(places: [&str; N]) -> [Step; N] {
    places.map(|place| Step::DeletePod(at(place), Why::Outdated))
}

#[test]
fn an_upgrade_tries_one_pod_then_goes_by_zone_with_the_leaders_last() {
    let mut scenario = upgrading(2000);
    for round in [&["1-b"][..], &["2-b"], &["1-c", "2-c"], &["1-a", "2-a"]] {
        assert_eq!(scenario.status().image.unwrap(), "toji:1");
        assert_eq!(
            scenario.changes(),
            round.iter().flat_map(|&p| restarts([p])).collect::<Vec<_>>()
        );
        for place in round {
            scenario.pod(place).terminating = true;
        }
        assert_eq!(scenario.changes(), []);
        for place in round {
            scenario.restarted(place);
        }
    }
    assert_eq!(scenario.changes(), []);
    assert_eq!(scenario.status().image.unwrap(), "toji:2");
}

#[test]
fn a_pod_that_is_catching_up_holds_back_the_next_zone() {
    let mut scenario = upgrading(1000);
    scenario.restarted("1-b");
    scenario.unready("1-b", "CatchingUp", 100);
    assert_eq!(scenario.changes(), []);
}

#[test]
fn a_bad_image_stops_at_its_first_pod_and_a_corrected_spec_repairs_it() {
    let mut scenario = upgrading(2000);
    scenario.restarted("1-b");
    scenario.not_running("1-b", "ImageUnavailable");
    assert_eq!(scenario.changes(), []);
    scenario.unready("1-c", "NoLeader", 100);
    assert_eq!(scenario.changes(), [], "another pod's trouble must not spread the bad image");

    let mut scenario = scenario.edit(json!({"image": null}));
    scenario.restarted("1-c");
    assert_eq!(scenario.changes(), restarts(["1-b"]));
}

#[test]
fn an_election_is_waited_out_but_a_node_that_stays_down_gets_the_new_spec_at_once() {
    let mut scenario = upgrading(1000);
    let places = ["1-a", "1-b", "1-c"];
    places.iter().for_each(|place| scenario.unready(place, "NoLeader", 2));
    assert_eq!(scenario.changes(), []);
    places.iter().for_each(|place| scenario.unready(place, "StoreUnavailable", 60));
    assert_eq!(scenario.changes(), restarts(places));
}

#[test]
fn a_pod_that_is_down_goes_before_any_that_serves() {
    let mut scenario = upgrading(1000);
    scenario.unready("1-c", "CatchingUp", 2);
    assert_eq!(scenario.changes(), restarts(["1-c"]));
}

#[test]
fn a_new_operator_restarts_nothing() {
    let mut scenario = Scenario::serving(1000);
    scenario.defaults.image = "toji:2".into();
    assert_eq!(scenario.changes(), []);
    // Changing how this is computed would restart every instance in the world.
    assert_eq!(scenario.desired().unwrap().revision, "92dba89d2dca9e83");
}

#[test]
fn whatever_a_pod_is_made_from_rolls_it() {
    for fields in [
        json!({"podResourcesPer1000Units": {"cpu": 2}}),
        json!({"storage": {"url": "s3://bucket/game", "credentialsSecret": "other"}}),
        json!({"podTemplate": {"spec": {"serviceAccountName": "toji"}}}),
    ] {
        assert_eq!(Scenario::serving(1000).edit(fields).changes(), restarts(["1-b"]));
    }
}

#[test]
fn turning_tls_off_restarts_every_pod_at_once() {
    let scenario = Scenario::serving(1000).edit(json!({"security": {"insecure": true}}));
    assert_eq!(scenario.changes(), restarts(["1-a", "1-b", "1-c"]));
}

#[test]
fn a_node_that_has_found_no_room_does_not_hold_up_an_upgrade() {
    let mut scenario = upgrading(2000);
    scenario.roster([1]);
    for place in ["2-a", "2-b", "2-c"] {
        scenario.restarted(place);
        scenario.not_running(place, "Unschedulable");
    }
    assert_eq!(scenario.changes(), restarts(["1-b"]));
}
