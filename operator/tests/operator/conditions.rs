use k8s_openapi::jiff::SignedDuration;
use serde_json::json;
use toji_operator::instance::SeenPod;

use crate::scenario::Scenario;

#[test]
fn a_status_that_says_nothing_new_is_unchanged() {
    let mut scenario = Scenario::serving(2000);
    scenario.observed.now += SignedDuration::from_hours(1);
    let status = scenario.status();
    assert_eq!(Some(&status), scenario.instance.status.as_ref());
    assert_eq!((status.ready_pods.as_str(), status.processing_units), ("6/6", 2000));
    assert_eq!(status.leaders, ["game-1-a", "game-2-a"]);
    assert_eq!(status.conditions[0].observed_generation, Some(7));
    assert_eq!(scenario.condition("Ready"), "True Ready: 2000 processing units are serving");
}

#[test]
fn the_cause_is_named_before_its_effects() {
    let mut scenario = Scenario::serving(1000);
    scenario.unready("1-c", "StoreUnavailable", 5);
    assert!(scenario.condition("Available").starts_with("True"));
    scenario.unready("1-a", "WaitingForPeers", 5);
    assert_eq!(
        scenario.condition("Ready"),
        "False StoreUnavailable: pod game-1-c: so says the pod"
    );
    assert!(scenario.condition("Available").starts_with("False NoQuorum"));
}

#[test]
fn a_spec_that_cannot_run_is_refused_by_name() {
    let template = json!({"spec": {"containers": [{"name": "toji", "resource": {}}]}});
    for (fields, expected) in [
        (json!({"podResourcesPer1000Units": {"cpu": "lots"}}), "cpu: `lots` is not a positive"),
        (json!({"podResourcesPer1000Units": {"memory": "4M"}}), "leaves a pod 4Mi"),
        (json!({"volume": {"size": "-1Gi"}}), "volume.size: `-1Gi`"),
        (json!({"zones": ["south"]}), "no Kubernetes node is in `south`"),
        (json!({"podTemplate": template}), "podTemplate.spec.containers[0].resource is not"),
        (json!({"podTemplate": {"spec": 1}}), "InvalidSpec: podTemplate: invalid type"),
    ] {
        let scenario = Scenario::new(1000).edit(fields);
        assert!(scenario.desired().is_err());
        let ready = scenario.condition("Ready");
        assert!(ready.starts_with("False") && ready.contains(expected), "{ready}");
    }
}

#[test]
fn volumes_keep_their_bucket_and_zones() {
    let edited = |fields| Scenario::serving(1000).edit(fields).condition("Ready");
    assert!(edited(json!({"storage": {"url": "s3://other"}})).contains("VolumesOfAnotherBucket"));
    assert!(edited(json!({"zones": ["east"]})).contains("zones cannot change"));
    assert!(edited(json!({"zones": ["west", "east", "north"]})).starts_with("True"));
}

#[test]
fn a_paused_instance_says_what_is_waiting() {
    let scenario = Scenario::serving(1000).edit(json!({"paused": true, "image": "toji:2"}));
    let expected = "False Paused: spec.paused is set, and 3 pods have yet to restart";
    assert_eq!(scenario.condition("Ready"), expected);
}

#[test]
fn kubernetes_reasons_for_not_running_are_passed_on() {
    let server = |state, last| json!({"containerStatuses": [{"name": "toji", "state": state, "lastState": last}]});
    let waiting = |reason, message| json!({"waiting": {"reason": reason, "message": message}});
    let log = "INFO starting\nError: cannot open the log\n\nCaused by:\n    No space left\n";
    for (status, expected) in [
        (
            json!({"conditions": [{"reason": "Unschedulable", "message": "Insufficient cpu"}]}),
            "Unschedulable: Insufficient cpu",
        ),
        (server(waiting("ErrImagePull", "not found"), json!({})), "ImageUnavailable: not found"),
        (
            server(waiting("CreateContainerConfigError", "no secret"), json!({})),
            "CreateContainerConfigError: no secret",
        ),
        (
            server(
                waiting("CrashLoopBackOff", ""),
                json!({"terminated": {"exitCode": 1, "message": log}}),
            ),
            "Crashing: exit code 1: Error: cannot open the log Caused by: No space left",
        ),
        (
            server(json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}}), json!({})),
            "Crashing: exit code 137: OOMKilled",
        ),
    ] {
        let pod = serde_json::from_value(json!({"status": status})).unwrap();
        let cause = SeenPod::new(&pod, None).not_running.unwrap();
        assert_eq!(format!("{}: {}", cause.reason, cause.message), expected);
    }
}
