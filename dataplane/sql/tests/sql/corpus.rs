//! The statements of a conformance corpus that is not part of this project.

use std::{env, fs, path::Path};

#[test]
#[ignore = "needs a corpus: set TOJI_SQL_CORPUS to the folder that has statements.jsonl"]
fn every_statement_of_the_corpus_parses() {
    let folder = env::var("TOJI_SQL_CORPUS").expect("TOJI_SQL_CORPUS is set");
    let lines = fs::read_to_string(Path::new(&folder).join("statements.jsonl")).unwrap();
    let (mut parsed, mut failures) = (0, Vec::new());
    for line in lines.lines() {
        let case: serde_json::Value = serde_json::from_str(line).unwrap();
        let has_tag = |tag: &&str| case["tags"].as_array().unwrap().contains(&(*tag).into());
        if !["graph", "ml", "search", "pipe"].iter().any(has_tag) {
            let start = if case["kind"] == "expr" { "SELECT\n" } else { "" };
            match toji_sql::check_syntax(&format!("{start}{}", case["sql"].as_str().unwrap())) {
                Ok(()) => parsed += 1,
                Err(error) => failures.push(format!("{}: {error}", case["id"])),
            }
        }
    }
    assert!(
        parsed > 0 && failures.is_empty(),
        "{parsed} parsed, but not:\n{}",
        failures.join("\n")
    );
}
