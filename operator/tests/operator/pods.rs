use serde_json::{Value, json};

use crate::scenario::{Scenario, at};

fn pod(scenario: &Scenario, place: &str) -> Value {
    json!(scenario.desired().unwrap().pod(at(place)))
}

#[test]
fn pods_spread_over_the_zones_that_there_are() {
    for (zones, expected, redundancy) in [
        (&["d", "c", "b", "a"][..], json!(["a", "b", "c"]), "True ThreeZones"),
        (&["x", "y"], json!(["x", "y", "x"]), "False TooFewZones"),
        (&[], json!([null, null, null]), "False NoZones"),
    ] {
        let mut scenario = Scenario::new(1000);
        scenario.observed.zones = zones.iter().map(|&zone| zone.into()).collect();
        let pinned = ["1-a", "1-b", "1-c"].map(|place| {
            pod(&scenario, place)["spec"]["nodeSelector"]["topology.kubernetes.io/zone"].clone()
        });
        assert_eq!(json!(pinned), expected);
        assert!(scenario.condition("ZoneRedundant").starts_with(redundancy));
    }
}

#[test]
fn a_template_adds_to_a_pod_but_cannot_change_which_pod_it_is() {
    let scenario = Scenario::new(2000).edit(json!({"podTemplate": {
        "metadata": {"name": "mine", "labels": {"team": "games", "toji.dev/node": "9"}},
        "spec": {"containers": [{"name": "toji", "resources": {"limits": {"cpu": 2}}}]},
    }}));
    let pod = pod(&scenario, "2-b");
    assert_eq!(pod["metadata"]["name"], "game-2-b");
    assert_eq!(pod["metadata"]["labels"]["team"], "games");
    assert_eq!(pod["metadata"]["labels"]["toji.dev/node"], "2");
    let server = &pod["spec"]["containers"][0];
    assert_eq!(server["resources"]["limits"], json!({"cpu": "2", "memory": "4096Mi"}));
    let advertised = json!("--advertise=game-2-b.game-peers.arcade.svc:9030");
    assert!(server["args"].as_array().unwrap().contains(&advertised));
}

#[test]
fn pods_go_with_their_instance_and_volumes_stay() {
    let scenario = Scenario::new(1000);
    assert_eq!(pod(&scenario, "1-a")["metadata"]["ownerReferences"][0]["name"], "game");
    assert_eq!(scenario.desired().unwrap().volume(at("1-a")).metadata.owner_references, None);
}
