use toji_operator::database::{DatabaseStatus, pending};

fn ddl(statements: &[&str]) -> Vec<String> {
    statements.iter().map(|&statement| statement.into()).collect()
}

fn after(statements: &[&str]) -> DatabaseStatus {
    let applied_digest =
        pending(&ddl(statements), &Default::default()).unwrap().pop().unwrap().digest;
    DatabaseStatus {
        applied_statements: statements.len() as i32,
        applied_digest,
        conditions: vec![],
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
fn an_applied_statement_cannot_be_edited_or_removed() {
    for edited in [&["other", "drop"][..], &["create"], &["drop", "create"], &[]] {
        let refusal = pending(&ddl(edited), &after(&["create", "drop"])).unwrap_err();
        assert_eq!(refusal.reason, "HistoryChanged");
    }
}
