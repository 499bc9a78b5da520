use serde_json::{Value, json};
use toji_operator::backup::{Backup, BackupStatus};
use toji_proto::google::spanner::admin::database::v1 as api;

fn backup(spec: Value, status: Value) -> Backup {
    let mut backup = json!({"metadata": {"name": "nightly"}, "spec": spec, "status": status});
    backup["spec"]["instance"] = json!("game");
    serde_json::from_value(backup).unwrap()
}

#[test]
fn a_resource_takes_no_other_backup_of_its_name_for_its_own() {
    let stored = api::Backup {
        database: "projects/default/instances/default/databases/shop".into(),
        version_time: Some("2030-01-01T00:00:00.5Z".parse().unwrap()),
        ..Default::default()
    };
    let owns = |spec, status| backup(spec, status).describes(&stored);
    assert!(owns(json!({"database": "shop"}), json!({})));
    assert!(owns(
        json!({"database": "shop", "versionTime": "2030-01-01T09:00:00.50+09:00"}),
        json!({})
    ));
    assert!(!owns(json!({"database": "other"}), json!({})));
    assert!(!owns(json!({"database": "shop", "versionTime": "2030-01-01T00:00:00Z"}), json!({})));
    assert!(!owns(json!({"database": "shop"}), json!({"versionTime": "2029-01-01T00:00:00Z"})));
}

#[test]
fn a_backup_that_is_gone_has_expired_only_if_its_time_has_come() {
    let expire_time = Some("2030-01-08T00:00:00Z".into());
    let status = BackupStatus { expire_time, ..Default::default() };
    assert_eq!(status.why_gone("2030-01-07T00:00:00Z".parse().unwrap()).reason, "Deleted");
    assert_eq!(status.why_gone("2030-01-09T00:00:00Z".parse().unwrap()).reason, "Expired");
}
