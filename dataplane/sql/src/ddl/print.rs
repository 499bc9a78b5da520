//! A schema as DDL, laid out as Spanner's GetDatabaseDdl gives it.

use toji_encoding::key::Direction;
use toji_schema::{
    Column, DeletionPolicy, ForeignKey, Index, KeyColumn, Layout, OnDelete, Schema, Sequence,
    State, Table, Type, Value,
};

use super::{routine, sequence::KIND, view};
use crate::{analyze::Uses, syntax::is_reserved};

/// Statements that make the public parts of the schema again, in an order that works.
pub fn print_ddl(schema: &Schema, database_name: &str) -> Vec<String> {
    let mut all = Vec::new();
    if !schema.options.is_empty() {
        let options = options(schema.options.iter().map(|(name, value)| (&**name, value.clone())));
        all.push(format!("ALTER DATABASE {} SET {options}", quoted(database_name)));
    }
    if let Some(bundle) = &schema.proto_bundle {
        let types: String =
            bundle.types.iter().map(|name| format!("  {},\n", quoted(name))).collect();
        all.push(format!("CREATE PROTO BUNDLE (\n{types})"));
    }
    all.extend(schema.named_schemas.iter().map(|name| format!("CREATE SCHEMA {}", quoted(name))));
    all.extend(schema.sequences.iter().filter_map(sequence));
    let (early, last) = views_and_routines(schema);
    all.extend(early);
    let mut later = Vec::new();
    for own in schema.tables() {
        let public = own.foreign_keys.iter().filter(|key| key.state == State::Public);
        let (now, forward): (Vec<_>, Vec<_>) =
            public.partition(|key| key.referenced_table <= own.tag());
        all.push(table(schema, own, &now));
        for shown in own.indexes.iter().filter(|own| !own.managed && own.state == State::Public) {
            let is_forward = shown.layout.parent().is_some_and(|parent| parent > own.tag());
            if is_forward { &mut later } else { &mut all }.push(index(schema, own, shown));
        }
        later.extend(forward.iter().map(|key| {
            format!("ALTER TABLE {} ADD {}", quoted(&own.name), foreign_key(schema, own, key))
        }));
    }
    all.extend(later);
    all.extend(last);
    all
}

/// The functions that tables may use, which are those that read no table, and then the rest.
fn views_and_routines(schema: &Schema) -> (Vec<String>, Vec<String>) {
    let routines = schema.routines.iter().map(|own| {
        let uses = routine::analyze(schema, own).map(|(_, uses)| uses).unwrap_or_default();
        (uses, format!("CREATE FUNCTION {}{}", quoted(&own.name), own.definition))
    });
    let views = schema.views.iter().map(|own| {
        let uses = view::analyze(schema, own).map(|(_, uses)| uses).unwrap_or_default();
        let rights = if own.definer_rights { "DEFINER" } else { "INVOKER" };
        (uses, format!("CREATE VIEW {} SQL SECURITY {rights} AS {}", quoted(&own.name), own.sql))
    });
    let (mut early, mut last): (Vec<_>, Vec<_>) = routines.partition(|(uses, _)| !uses.subquery);
    last.extend(views);
    // Each uses more than any that it uses does.
    let in_order = |all: &mut Vec<(Uses, String)>| {
        all.sort_by_key(|(uses, _)| uses.definitions.len());
        all.drain(..).map(|(_, statement)| statement).collect()
    };
    (in_order(&mut early), in_order(&mut last))
}

/// Puts in backticks each part of a name that would not otherwise be read as one.
pub fn quoted(name: &str) -> String {
    let is_syntax = |part: &str| {
        ["CONSTRAINT", "SYNONYM", "PARENT", "TOKENLIST"]
            .iter()
            .any(|word| word.eq_ignore_ascii_case(part))
    };
    let part = |part: &str| {
        if is_reserved(part) || is_syntax(part) || part.contains('-') {
            format!("`{part}`")
        } else {
            part.to_owned()
        }
    };
    name.split('.').map(part).collect::<Vec<_>>().join(".")
}

fn options<'a>(all: impl Iterator<Item = (&'a str, Value)>) -> String {
    let option = |(name, value)| match value {
        Value::String(text) => format!("  {name} = '{}'", text.escape_default()),
        _ => format!("  {name} = {value}"),
    };
    format!("OPTIONS (\n{}\n)", all.map(option).collect::<Vec<_>>().join(",\n"))
}

/// The options of a sequence that are set.
pub fn sequence_options(sequence: &Sequence) -> impl Iterator<Item = (&'static str, Value)> {
    let (min, max) = sequence.skip_range.unzip();
    let numbers = [
        ("skip_range_min", min),
        ("skip_range_max", max),
        ("start_with_counter", sequence.start_with_counter),
    ];
    let kind = sequence.explicit_kind.then_some(("sequence_kind", KIND.into()));
    kind.into_iter()
        .chain(numbers.into_iter().filter_map(|(name, number)| Some((name, number?.into()))))
}

fn sequence(sequence: &Sequence) -> Option<String> {
    let set = sequence_options(sequence)
        .next()
        .map(|_| format!(" {}", options(sequence_options(sequence))));
    Some(format!("CREATE SEQUENCE {}{}", quoted(sequence.name.as_ref()?), set.unwrap_or_default()))
}

/// A type as a column declares it.
pub fn column_type(ty: &Type, max_length: Option<u32>, vector_length: Option<u32>) -> String {
    match ty {
        Type::String | Type::Bytes => {
            format!("{ty}({})", max_length.map_or("MAX".into(), |length| length.to_string()))
        }
        Type::Array(element) => {
            let vector = vector_length.map(|length| format!("(vector_length=>{length})"));
            format!(
                "ARRAY<{}>{}",
                column_type(element, max_length, None),
                vector.unwrap_or_default()
            )
        }
        Type::Proto(name) | Type::Enum(name) => format!("`{name}`"),
        _ => ty.to_string(),
    }
}

/// The parts that there are, with spaces between them.
fn words<const N: usize>(parts: [Option<String>; N]) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn word(text: &str, present: bool) -> Option<String> {
    present.then(|| text.to_owned())
}

fn column(schema: &Schema, column: &Column) -> String {
    let identity = column.identity.and_then(|tag| schema.sequence(tag)).map(|sequence| {
        let clauses = words([
            word("BIT_REVERSED_POSITIVE", sequence.explicit_kind),
            sequence.skip_range.map(|(min, max)| format!("SKIP RANGE {min}, {max}")),
            sequence.start_with_counter.map(|counter| format!("START COUNTER WITH {counter}")),
        ]);
        words([
            word("GENERATED BY DEFAULT AS IDENTITY", true),
            word(&format!("({clauses})"), !clauses.is_empty()),
        ])
    });
    words([
        Some(quoted(&column.name)),
        Some(column_type(&column.ty, column.max_length, column.vector_length)),
        word("NOT NULL", column.not_null),
        column.default.as_ref().map(|sql| format!("DEFAULT ({sql})")),
        column.on_update.as_ref().map(|sql| format!("ON UPDATE ({sql})")),
        column.generated.as_ref().map(|generated| format!("AS ({})", generated.sql)),
        word("STORED", column.generated.is_some() && !column.is_virtual()),
        identity,
        word("HIDDEN", column.hidden),
        word("OPTIONS (\n    allow_commit_timestamp = true\n  )", column.allow_commit_timestamp),
    ])
}

fn names(table: &Table, columns: &[usize]) -> String {
    columns.iter().map(|column| quoted(&table.columns[*column].name)).collect::<Vec<_>>().join(", ")
}

fn key(table: &Table, key: &[KeyColumn]) -> String {
    let part = |part: &KeyColumn| {
        words([
            Some(names(table, &[part.column])),
            word("DESC", part.direction == Direction::Descending),
        ])
    };
    key.iter().map(part).collect::<Vec<_>>().join(", ")
}

pub fn on_delete(action: OnDelete) -> &'static str {
    match action {
        OnDelete::Cascade => "CASCADE",
        OnDelete::NoAction => "NO ACTION",
    }
}

pub fn deletion_policy(table: &Table, policy: DeletionPolicy) -> String {
    format!("OLDER_THAN({}, INTERVAL {} DAY)", names(table, &[policy.column]), policy.days)
}

pub fn index_filter(table: &Table, columns: impl Iterator<Item = usize>) -> Option<String> {
    let tests: Vec<_> = columns.map(|column| names(table, &[column]) + " IS NOT NULL").collect();
    word(&tests.join(" AND "), !tests.is_empty())
}

/// The table that a table or an index with these levels is interleaved in.
pub fn parent_of<'a>(schema: &'a Schema, layout: &Layout) -> Option<&'a Table> {
    schema.table(layout.parent()?).map(|table| &**table)
}

fn foreign_key(schema: &Schema, table: &Table, key: &ForeignKey) -> String {
    let other =
        schema.table(key.referenced_table).expect("a table is not dropped while referred to");
    words([
        Some(format!(
            "CONSTRAINT {} FOREIGN KEY({})",
            quoted(&key.name),
            names(table, &key.columns)
        )),
        Some(format!(
            "REFERENCES {}({})",
            quoted(&other.name),
            names(other, &key.referenced_columns)
        )),
        word("ON DELETE CASCADE", key.on_delete == OnDelete::Cascade),
        word("NOT ENFORCED", !key.enforced),
    ])
}

fn table(schema: &Schema, table: &Table, foreign_keys: &[&ForeignKey]) -> String {
    let columns = table
        .columns
        .iter()
        .filter(|own| own.state == State::Public)
        .map(|own| column(schema, own));
    let checks = table.checks.iter().filter(|check| check.state == State::Public);
    let elements: String = columns
        .chain(foreign_keys.iter().map(|key| foreign_key(schema, table, key)))
        .chain(
            checks.map(|check| format!("CONSTRAINT {} CHECK({})", quoted(&check.name), check.sql)),
        )
        .chain(table.synonym.iter().map(|synonym| format!("SYNONYM({})", quoted(synonym))))
        .map(|element| format!("  {element},\n"))
        .collect();
    let mut text = format!(
        "CREATE TABLE {} (\n{elements}) PRIMARY KEY({})",
        quoted(&table.name),
        key(table, &table.layout.key)
    );
    if let Some(name) = parent_of(schema, &table.layout).map(|parent| quoted(&parent.name)) {
        text += &match table.parent.and_then(|parent| parent.on_delete) {
            Some(action) => {
                format!(",\n  INTERLEAVE IN PARENT {name} ON DELETE {}", on_delete(action))
            }
            None => format!(",\n  INTERLEAVE IN {name}"),
        };
    }
    if let Some(policy) = table.deletion_policy {
        text += &format!(", ROW DELETION POLICY ({})", deletion_policy(table, policy));
    }
    text
}

fn index(schema: &Schema, table: &Table, index: &Index) -> String {
    let text = words([
        word("CREATE", true),
        word("UNIQUE", index.unique),
        word("NULL_FILTERED", index.null_filtered),
        Some(format!(
            "INDEX {} ON {}({})",
            quoted(&index.name),
            quoted(&table.name),
            key(table, index.declared_key())
        )),
        word(&format!("STORING ({})", names(table, &index.storing)), !index.storing.is_empty()),
        index_filter(table, index.where_not_null.iter().copied())
            .map(|filter| format!("WHERE {filter}")),
    ]);
    let parent = parent_of(schema, &index.layout)
        .map(|parent| format!(", INTERLEAVE IN {}", quoted(&parent.name)));
    text + &parent.unwrap_or_default()
}
