//! The rows about schemas, tables, columns, indexes, views, functions and sequences.

use toji_encoding::key::Direction;
use toji_schema::{Column, Field, Index, KeyColumn, Result, Schema, State, Table, Type, Value};

use super::{Row, TABLES, split_name};
use crate::{
    SysTable,
    ddl::{print, routine, view},
    syntax::parse_routine,
};

const NULL: Value = Value::Null;

pub fn schemata(schema: &Schema) -> Result<Vec<Row>> {
    let bundle = schema.proto_bundle.as_ref().map(|bundle| &bundle.descriptors[..]);
    let named = ["INFORMATION_SCHEMA", "SPANNER_SYS"]
        .into_iter()
        .chain(schema.named_schemas.iter().map(|name| &**name));
    let named = named.map(|name| Row::default().with("").with(name));
    Ok([Row::default().with("").with("").with(NULL).with(bundle)]
        .into_iter()
        .chain(named)
        .collect())
}

fn option(row: Row, name: &str, value: &Value) -> Row {
    match value {
        Value::String(text) => row.with(name).with("STRING").with(&**text),
        Value::Bool(_) => row.with(name).with("BOOL").with(value.to_string().to_uppercase()),
        _ => row.with(name).with("INT64").with(value.to_string()),
    }
}

pub fn database_options(schema: &Schema) -> Result<Vec<Row>> {
    let row = |name: &str, value: &Value| option(Row::default().with("").with(""), name, value);
    let dialect = row("database_dialect", &"GOOGLE_STANDARD_SQL".into());
    Ok([dialect]
        .into_iter()
        .chain(schema.options.iter().map(|(name, value)| row(name, value)))
        .collect())
}

pub fn tables(schema: &Schema) -> Result<Vec<Row>> {
    let base = schema.tables().map(|table| {
        let on_delete = table.parent.map(|parent| parent.on_delete);
        Row::of(&table.name)
            .with(print::parent_of(schema, &table.layout).map(|parent| split_name(&parent.name).1))
            .with(on_delete.flatten().map(print::on_delete))
            .with("BASE TABLE")
            .with("COMMITTED")
            .with(on_delete.map_or("", |action| if action.is_some() { "IN PARENT" } else { "IN" }))
            .with(table.deletion_policy.map(|policy| print::deletion_policy(table, policy)))
    });
    let other = |name: &str, kind| Row::of(name).with(NULL).with(NULL).with(kind);
    let synonyms =
        schema.tables().filter_map(|table| Some(other(table.synonym.as_ref()?, "SYNONYM")));
    let views = schema.views.iter().map(|view| other(&view.name, "VIEW"));
    let system =
        TABLES.iter().map(|table| other(&format!("INFORMATION_SCHEMA.{}", table.name), "VIEW"));
    let statistics = SysTable::all().map(|table| other(&table.name(), "VIEW"));
    Ok(base.chain(synonyms).chain(views).chain(system).chain(statistics).collect())
}

pub fn synonyms(schema: &Schema) -> Result<Vec<Row>> {
    Ok(schema
        .tables()
        .filter_map(|table| Some(Row::of(&table.name).object(table.synonym.as_ref()?)))
        .collect())
}

fn spanner_type(column: &Column) -> String {
    let declared = print::column_type(&column.ty, column.max_length, column.vector_length);
    match column.ty.element().unwrap_or(&column.ty) {
        Type::Proto(name) => declared.replace(&format!("`{name}`"), &format!("PROTO<{name}>")),
        Type::Enum(name) => declared.replace(&format!("`{name}`"), &format!("ENUM<{name}>")),
        _ => declared,
    }
}

fn column(schema: &Schema, table: &str, position: i64, column: &Column) -> Row {
    let identity = column.identity.and_then(|tag| schema.sequence(tag));
    let (min, max) = identity.and_then(|sequence| sequence.skip_range).unzip();
    let numbers = [identity.and_then(|sequence| sequence.start_with_counter), min, max];
    let generated = column.generated.as_ref();
    let row = Row::of(table)
        .with(&*column.name)
        .with(position)
        .with(column.default.as_deref())
        .with(NULL)
        .yes_or_no(!column.not_null)
        .with(spanner_type(column))
        .with(if generated.is_some() { "ALWAYS" } else { "NEVER" })
        .with(generated.map(|generated| &*generated.sql))
        .with(generated.map(|generated| if generated.stored { "YES" } else { "NO" }))
        .with(column.hidden)
        .with(if column.state == State::Public { "COMMITTED" } else { "WRITE_ONLY" })
        .yes_or_no(identity.is_some())
        .with(identity.map(|_| "BY DEFAULT"))
        .with(identity.map(|_| "BIT_REVERSED_POSITIVE_SEQUENCE"));
    let row = numbers
        .into_iter()
        .fold(row, |row, number| row.with(number.map(|number| number.to_string())));
    row.with(column.on_update.as_deref())
}

pub fn columns(schema: &Schema) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut add = |table: &str, columns: &[Column]| {
        rows.extend(
            columns.iter().zip(1..).map(|(own, position)| column(schema, table, position, own)),
        );
    };
    let plain = |fields: Vec<Field>| {
        fields.into_iter().map(|field| Column::new(field.name, 0, field.ty)).collect::<Vec<_>>()
    };
    schema.tables().for_each(|table| add(&table.name, &table.columns));
    for own in &schema.views {
        add(&own.name, &plain(view::analyze(schema, own)?.0));
    }
    TABLES.iter().for_each(|table| {
        add(&format!("INFORMATION_SCHEMA.{}", table.name), &plain(table.fields()))
    });
    SysTable::all().for_each(|table| add(&table.name(), &plain(table.columns())));
    Ok(rows)
}

pub fn column_options(schema: &Schema) -> Result<Vec<Row>> {
    let rows = schema.tables().flat_map(|table| {
        let columns = table.columns.iter().filter(|column| column.allow_commit_timestamp);
        columns.map(|column| {
            option(Row::of(&table.name).with(&*column.name), "allow_commit_timestamp", &true.into())
        })
    });
    Ok(rows.collect())
}

/// Each table with its indexes, and with nothing for its primary key.
fn keys(schema: &Schema) -> impl Iterator<Item = (&Table, Option<&Index>)> {
    schema.tables().flat_map(|table| {
        [None].into_iter().chain(table.indexes.iter().map(Some)).map(|index| (&**table, index))
    })
}

fn of_index(table: &Table, index: Option<&Index>) -> Row {
    let (name, kind) =
        index.map_or(("PRIMARY_KEY", "PRIMARY_KEY"), |index| (split_name(&index.name).1, "INDEX"));
    Row::of(&table.name).with(name).with(kind)
}

pub fn indexes(schema: &Schema) -> Result<Vec<Row>> {
    let rows = keys(schema).map(|(table, index)| {
        let parent = index.and_then(|index| print::parent_of(schema, &index.layout));
        of_index(table, index)
            .with(parent.map_or("", |parent| split_name(&parent.name).1))
            .with(index.is_none_or(|index| index.unique))
            .with(index.is_some_and(|index| index.null_filtered))
            .with(index.map(
                |index| if index.state == State::Public { "READ_WRITE" } else { "WRITE_ONLY" },
            ))
            .with(index.and_then(|index| print::index_filter(table, index.filtered_columns())))
            .with(index.is_some_and(|index| index.managed))
    });
    Ok(rows.collect())
}

pub fn index_columns(schema: &Schema) -> Result<Vec<Row>> {
    let rows = keys(schema).flat_map(|(table, index)| {
        let key = index.map_or(&table.layout.key[..], Index::declared_key).iter().zip(1..);
        let key = key.map(|(KeyColumn { column, direction }, position)| {
            (*column, Some((position, *direction)))
        });
        let stored =
            index.into_iter().flat_map(|index| &index.storing).map(|column| (*column, None));
        key.chain(stored).map(move |(position, place): (usize, Option<(i64, _)>)| {
            let column = &table.columns[position];
            let is_filtered =
                index.is_some_and(|index| index.filtered_columns().any(|own| own == position));
            of_index(table, index)
                .with(&*column.name)
                .with(place.map(|place| place.0))
                .with(
                    place.map(|place| if place.1 == Direction::Ascending { "ASC" } else { "DESC" }),
                )
                .yes_or_no(!column.not_null && !is_filtered)
                .with(spanner_type(column))
        })
    });
    Ok(rows.collect())
}

pub fn views(schema: &Schema) -> Result<Vec<Row>> {
    let rows = schema.views.iter().map(|view| {
        Row::of(&view.name).with(&*view.sql).with(if view.definer_rights {
            "DEFINER"
        } else {
            "INVOKER"
        })
    });
    Ok(rows.collect())
}

pub fn routines(schema: &Schema) -> Result<Vec<Row>> {
    let rows = schema.routines.iter().map(|own| {
        let (inlined, _) = routine::analyze(schema, own)?;
        let row = Row::of(&own.name).object(&own.name).with("FUNCTION");
        let row = row.with(inlined.body.ty.to_string()).with("SQL");
        Ok(row.with(parse_routine(&own.definition)?.sql).with("INVOKER"))
    });
    rows.collect()
}

pub fn parameters(schema: &Schema) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for own in &schema.routines {
        let (inlined, _) = routine::analyze(schema, own)?;
        let written = parse_routine(&own.definition)?.parameters.into_iter().zip(1i64..);
        rows.extend(written.zip(inlined.parameters).map(
            |(((name, _, default), position), typed)| {
                Row::of(&own.name)
                    .with(position)
                    .with(name)
                    .with(typed.value.ty.to_string())
                    .with(default)
            },
        ));
    }
    Ok(rows)
}

pub fn sequences(schema: &Schema) -> Result<Vec<Row>> {
    Ok(schema
        .sequences
        .iter()
        .filter_map(|sequence| Some(Row::of(sequence.name.as_ref()?).with("INT64")))
        .collect())
}

pub fn sequence_options(schema: &Schema) -> Result<Vec<Row>> {
    let named =
        schema.sequences.iter().filter_map(|sequence| Some((sequence.name.as_ref()?, sequence)));
    let rows = named.flat_map(|(name, sequence)| {
        print::sequence_options(sequence)
            .map(move |(key, value)| option(Row::of(name), key, &value))
    });
    Ok(rows.collect())
}
