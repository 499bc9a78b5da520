//! The DDL that would spread a key which only grows or only shrinks.

use serde_json::{Value, json};
use toji_database::{Database, Source};
use toji_encoding::key::Direction;
use toji_schema::{Index, KeyColumn, Table, Type};
use toji_sql::quote_name as quote;

const SHARDS: usize = 16;

pub(crate) fn for_edge(database: &Database, source: Source<'_>) -> Vec<Value> {
    let Source { table, index, .. } = source;
    match index {
        // A foreign key decides how its index is laid out.
        Some(index) if index.managed => Vec::new(),
        Some(index) => {
            let interleaved = interleave(database, table, index);
            interleaved.into_iter().chain([spread_index(database, table, index)]).collect()
        }
        None => spread_table(database, table).into_iter().collect(),
    }
}

/// Uniqueness across all rows needs a global index.
fn interleave(database: &Database, table: &Table, index: &Index) -> Option<Value> {
    let root = database.table(table.layout.levels[0].tag);
    if index.unique || root.tag() == table.tag() {
        return None;
    }
    let prefix = &table.layout.key[..root.layout.key.len()];
    let is_in_prefix = |part: &&KeyColumn| prefix.iter().any(|own| own.column == part.column);
    let key = prefix.iter().chain(index.declared_key().iter().filter(|part| !is_in_prefix(part)));
    let name = unused(database, format!("{}In{}", index.name, root.name.replace('.', "")));
    let create = create_index(&name, table, index, &key_list(table, key));
    Some(json!({
        "text": format!(
            "If you look it up for one row of {0} at a time, interleave it in {0}. It is then as \
             spread out as they are.",
            root.name
        ),
        "ddl": format!("{create},\n  INTERLEAVE IN {};\nDROP INDEX {};", quote(&root.name), quote(&index.name)),
    }))
}

fn spread_index(database: &Database, table: &Table, index: &Index) -> Value {
    // Two rows that clash must have the same shard.
    let hashed = if index.unique { index.declared_key() } else { &table.layout.key };
    let (shard, definition) = shard_column(table, hashed);
    let key = format!("{shard}, {}", key_list(table, index.declared_key().iter()));
    let name = unused(database, format!("{}ByShard", index.name));
    json!({
        "text": format!(
            "To search all rows, put a hash in front of the key, and read all {SHARDS} of its values."
        ),
        "ddl": format!(
            "ALTER TABLE {} ADD COLUMN {shard} {definition};\n{};\nDROP INDEX {};",
            quote(&table.name),
            create_index(&name, table, index, &key),
            quote(&index.name)
        ),
    })
}

fn spread_table(database: &Database, table: &Table) -> Option<Value> {
    let opening = format!("CREATE TABLE {} (", quote(&table.name));
    let statement = database.ddl().into_iter().find(|own| own.starts_with(&opening))?;
    // The names of constraints are taken, for as long as the old table is there.
    let lines = statement.lines().skip(1).take_while(|line| !line.starts_with(") PRIMARY KEY"));
    let is_named =
        |line: &&str| ["  CONSTRAINT ", "  SYNONYM"].iter().any(|own| line.starts_with(own));
    let columns: String =
        lines.filter(|line| !is_named(line)).map(|own| format!("{own}\n")).collect();
    let (shard, definition) = shard_column(table, &table.layout.key);
    Some(json!({
        "text": "A primary key cannot be changed, so copy the rows to a table whose key begins with \
                 a hash. For ids of your own, a UUID or a bit-reversed sequence does the same.",
        "ddl": format!(
            "CREATE TABLE {} (\n{columns}  {shard} {definition},\n) PRIMARY KEY({shard}, {});",
            quote(&unused(database, format!("{}ByShard", table.name))),
            key_list(table, table.layout.key.iter())
        ),
    }))
}

/// Its name, and the rest of its definition. A commit timestamp comes too late to be hashed.
fn shard_column(table: &Table, key: &[KeyColumn]) -> (String, String) {
    let columns = key.iter().map(|part| &table.columns[part.column]);
    let texts: Vec<_> = columns
        .filter(|column| !column.allow_commit_timestamp)
        .map(|column| match (&column.ty, quote(&column.name)) {
            (Type::String, name) => name.to_string(),
            (Type::Bytes, name) => format!("TO_HEX({name})"),
            (_, name) => format!("CAST({name} AS STRING)"),
        })
        .collect();
    let hash = |text: &str| format!("ABS(MOD(FARM_FINGERPRINT(\n    {text}\n  ), {SHARDS}))");
    let definition = match texts.is_empty() {
        true => format!("INT64\n  DEFAULT ({})", hash("GENERATE_UUID()")),
        false => format!("INT64\n  AS ({}) STORED", hash(&texts.join(" ||\n    "))),
    };
    (first_free("Shard".into(), |name| table.column_named(name).is_some()), definition)
}

fn create_index(name: &str, table: &Table, index: &Index, key: &str) -> String {
    let names = |columns: &[usize], suffix: &str, between: &str| {
        let each = columns.iter().map(|&at| format!("{}{suffix}", quote(&table.columns[at].name)));
        each.collect::<Vec<_>>().join(between)
    };
    let clauses = [
        (index.unique, "UNIQUE ".into()),
        (index.null_filtered, "NULL_FILTERED ".into()),
        (true, format!("INDEX {}\n  ON {}({key})", quote(name), quote(&table.name))),
        (!index.storing.is_empty(), format!("\n  STORING ({})", names(&index.storing, "", ", "))),
        (
            !index.where_not_null.is_empty(),
            format!("\n  WHERE {}", names(&index.where_not_null, " IS NOT NULL", " AND ")),
        ),
    ];
    let given = clauses.into_iter().filter_map(|(is_given, text)| is_given.then_some(text));
    format!("CREATE {}", given.collect::<String>())
}

fn key_list<'a>(table: &Table, key: impl Iterator<Item = &'a KeyColumn>) -> String {
    let part = |part: &KeyColumn| {
        let order = if part.direction == Direction::Descending { " DESC" } else { "" };
        format!("{}{order}", quote(&table.columns[part.column].name))
    };
    key.map(part).collect::<Vec<_>>().join(", ")
}

fn unused(database: &Database, name: String) -> String {
    first_free(name, |name| database.sources().any(|own| own.name.eq_ignore_ascii_case(name)))
}

fn first_free(name: String, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{name}{number}"));
    let free = [name.clone()].into_iter().chain(numbered).find(|name| !is_taken(name));
    free.expect("there are more numbers than names")
}
