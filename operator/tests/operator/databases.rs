use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use toji_operator::database::{DatabaseStatus, pending, rewind};

fn ddl(statements: &[&str]) -> Vec<String> {
    statements.iter().map(|&statement| statement.into()).collect()
}

fn after(statements: &[&str]) -> DatabaseStatus {
    let applied_digest =
        pending(&ddl(statements), &Default::default()).unwrap().pop().unwrap().digest;
    DatabaseStatus {
        applied_statements: statements.len() as i32,
        applied_digest,
        ..Default::default()
    }
}

#[test]
fn only_appended_statements_are_pending() {
    let ddl = ddl(&["create", "drop", "create"]);
    let all = pending(&ddl, &Default::default()).unwrap();
    assert_eq!(pending(&ddl, &after(&["create", "drop"])).unwrap(), all[2..]);
    assert_ne!(all[0].digest, all[2].digest, "a repeated statement is a new operation");
}

#[test]
fn a_statement_that_is_only_laid_out_differently_is_not_applied_again() {
    for layout in ["drop it\n", "drop\r\n  it;\r\n", " drop it ;"] {
        assert_eq!(pending(&ddl(&[layout]), &after(&["drop it"])).unwrap(), []);
    }
}

#[test]
fn an_applied_statement_cannot_be_edited_or_removed() {
    for edited in [&["other", "drop"][..], &["create"], &["drop", "create"], &[]] {
        let refusal = pending(&ddl(edited), &after(&["create", "drop"])).unwrap_err();
        assert_eq!(refusal.reason, "HistoryChanged");
    }
}

#[test]
fn statements_that_a_fallback_may_have_lost_are_pending_again_once() {
    let day = |day: i64| Timestamp::from_second(day * 86_400).unwrap();
    let (ddl, mut status) = (ddl(&["old", "near", "lost"]), after(&["old", "near", "lost"]));
    status.applied_times = [1, 30, 31].map(|number| Time(day(number))).into();
    rewind(&ddl, &mut status, day(30)).unwrap();
    let texts: Vec<_> = pending(&ddl, &status).unwrap().iter().map(|it| it.text).collect();
    assert_eq!(texts, ["near", "lost"]);

    let mut status =
        DatabaseStatus { recovered_to: status.recovered_to, ..after(&["old", "near"]) };
    rewind(&ddl, &mut status, day(30)).unwrap();
    assert_eq!(status.applied_statements, 2);
}
