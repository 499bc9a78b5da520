//! Golden scripts. Each statement in `scripts/*.sql` ends a line with a semicolon, and is followed
//! by its outcome, on lines that begin with `-->`. `UPDATE_GOLDENFILES=1` rewrites those lines.
//!
//! Besides SQL there are `EXPLAIN statement`, `PARAMETERS statement` and `SHOW DDL`.

use std::{
    collections::BTreeSet,
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use prost_types::value::Kind;
use toji_proto::google::spanner::v1::{PlanNode, plan_node};
use toji_schema::{Result, Schema, list};
use toji_sql::{Plan, check_ddl_syntax, print_ddl};

use crate::database::Database;

const FOLDER: &str = "tests/sql/scripts";

pub fn descriptors() -> Vec<u8> {
    let mut compiler = protox::Compiler::new([FOLDER]).unwrap();
    compiler.open_file("music.proto").unwrap().encode_file_descriptor_set()
}

pub fn scripts() -> BTreeSet<PathBuf> {
    let paths = fs::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "sql")).collect()
}

/// Whatever the schema, its DDL makes the same one again.
pub fn check_printed_ddl(schema: &Schema, descriptors: &[u8]) {
    let (printed, mut copy) = (print_ddl(schema, "test"), Database::default());
    for statement in &printed {
        copy.ddl(statement, descriptors).unwrap_or_else(|error| panic!("{statement}: {error}"));
    }
    assert_eq!(print_ddl(&copy.schema, "test"), printed);
}

#[test]
fn scripts_give_their_outcomes() {
    let (descriptors, mut mint) = (descriptors(), goldenfile::Mint::new(FOLDER));
    for path in scripts() {
        let mut file = mint.new_goldenfile(path.file_name().unwrap()).unwrap();
        file.write_all(run_script(&path, &descriptors).as_bytes()).unwrap();
    }
}

fn run_script(path: &Path, descriptors: &[u8]) -> String {
    let (mut database, mut out, mut statement) =
        (Database::default(), String::new(), String::new());
    for line in fs::read_to_string(path).unwrap().lines().filter(|line| !line.starts_with("-->")) {
        out += &format!("{line}\n");
        if !line.starts_with("--") {
            statement += &format!("{line}\n");
        }
        if statement.ends_with(";\n") {
            let outcome = run(
                &mut database,
                std::mem::take(&mut statement).trim().trim_end_matches(';'),
                descriptors,
            );
            let outcome = outcome.unwrap_or_else(|error| format!("{:?}: {error}", error.code));
            out.extend(
                outcome.lines().map(|line| format!("--> {line}").trim_end().to_owned() + "\n"),
            );
        }
    }
    check_printed_ddl(&database.schema, descriptors);
    out
}

fn run(database: &mut Database, statement: &str, descriptors: &[u8]) -> Result<String> {
    let plan = |text| Plan::new(&database.schema, text, &[]);
    if statement == "SHOW DDL" {
        Ok(print_ddl(&database.schema, "test").join("\n"))
    } else if let Some(text) = statement.strip_prefix("EXPLAIN ") {
        Ok(tree(&plan(text)?.explain(None).plan_nodes, 0, 0))
    } else if let Some(text) = statement.strip_prefix("PARAMETERS ") {
        let all: Vec<_> = plan(text)?
            .parameters()
            .iter()
            .map(|own| format!("@{} {}", own.name, own.ty))
            .collect();
        Ok(all.join(", "))
    } else if ["CREATE", "ALTER", "DROP", "RENAME"].iter().any(|verb| statement.starts_with(verb)) {
        check_ddl_syntax(statement)?;
        let work =
            database.ddl(statement, descriptors)?.staged.into_iter().flat_map(|staged| staged.work);
        Ok(work.map(|work| format!("{work:?}\n")).collect())
    } else {
        let (rows, changed) = database.run(&plan(statement)?, Vec::new())?;
        let rows = rows.iter().map(|row| list(row) + "\n");
        Ok(rows.chain(changed.map(|count| format!("{count} changed"))).collect())
    }
}

/// An operator on a line, with its conditions, and its inputs indented below it.
fn tree(nodes: &[PlanNode], index: usize, depth: usize) -> String {
    let (node, mut below) = (&nodes[index], String::new());
    let mut line = "  ".repeat(depth) + &node.display_name;
    for (key, value) in node.metadata.iter().flat_map(|metadata| &metadata.fields) {
        match &value.kind {
            Some(Kind::StringValue(name)) if key == "scan_target" => line += &format!(" {name}"),
            _ if key != "scan_type" => line += &format!(" [{key}]"),
            _ => {}
        }
    }
    for link in &node.child_links {
        let child = &nodes[link.child_index as usize];
        match child
            .short_representation
            .as_ref()
            .filter(|_| child.kind() == plan_node::Kind::Scalar)
        {
            Some(short) if link.r#type.ends_with("Condition") => {
                line += &format!("; {}: {}", link.r#type, short.description)
            }
            Some(_) => {}
            None => below += &tree(nodes, link.child_index as usize, depth + 1),
        }
    }
    format!("{line}\n{below}")
}
