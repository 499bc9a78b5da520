//! The rows about constraints. Primary keys, NOT NULL and the unique indexes of foreign keys count.

use toji_schema::{ForeignKey, KeyColumn, Result, Schema, State, Table, Type};

use super::{Row, split_name};
use crate::{analyze::Analyzer, ddl::print, settings::Settings};

struct Constraint<'a> {
    /// With its table's schema.
    name: String,
    table: &'a Table,
    columns: Vec<usize>,
    kind: Kind<'a>,
}

enum Kind<'a> {
    PrimaryKey,
    Unique,
    Check(String, State),
    ForeignKey(&'a ForeignKey, &'a Table),
}

impl Constraint<'_> {
    /// The table and the columns that it depends on: for a foreign key, those that it refers to.
    fn used(&self) -> (&Table, &[usize]) {
        match self.kind {
            Kind::ForeignKey(key, other) => (other, &key.referenced_columns),
            _ => (self.table, &self.columns),
        }
    }
}

fn qualified(table: &Table, name: &str) -> String {
    format!("{}.{name}", split_name(&table.name).0)
}

fn primary_key_name(table: &Table) -> String {
    format!("PK_{}", split_name(&table.name).1)
}

/// The columns that an expression of a table reads.
fn columns_read(schema: &Schema, table: &Table, sql: &str, ty: &Type) -> Result<Vec<usize>> {
    let settings = Settings::of(schema)?;
    let mut analyzer = Analyzer::new(schema, &settings, None, Vec::new());
    let row = analyzer.new_slots(table.columns.len());
    Ok(analyzer
        .over_row(table, sql, ty, row)?
        .reads()
        .range(..table.columns.len())
        .copied()
        .collect())
}

fn constraints(schema: &Schema) -> Result<Vec<Constraint<'_>>> {
    let mut all = Vec::new();
    for table in schema.tables() {
        let mut add = |name: &str, columns, kind| {
            all.push(Constraint { name: qualified(table, name), table, columns, kind })
        };
        let columns_of = |key: &[KeyColumn]| key.iter().map(|part| part.column).collect();
        add(&primary_key_name(table), columns_of(&table.layout.key), Kind::PrimaryKey);
        for (position, column) in
            table.columns.iter().enumerate().filter(|(_, column)| column.not_null)
        {
            let name = format!("CK_IS_NOT_NULL_{}_{}", split_name(&table.name).1, column.name);
            add(
                &name,
                vec![position],
                Kind::Check(format!("{} IS NOT NULL", column.name), State::Public),
            );
        }
        for check in &table.checks {
            add(
                &check.name,
                columns_read(schema, table, &check.sql, &Type::Bool)?,
                Kind::Check(check.sql.clone(), check.state),
            );
        }
        for (key, other) in table
            .foreign_keys
            .iter()
            .filter_map(|key| Some((key, schema.table(key.referenced_table)?)))
        {
            add(&key.name, key.columns.clone(), Kind::ForeignKey(key, other));
        }
        for index in table.indexes.iter().filter(|index| index.managed && index.unique) {
            add(&index.name, columns_of(index.declared_key()), Kind::Unique);
        }
    }
    Ok(all)
}

/// The rows that each constraint gives.
fn rows<R: IntoIterator<Item = Row>>(
    schema: &Schema,
    of: impl Fn(&Constraint<'_>) -> R,
) -> Result<Vec<Row>> {
    Ok(constraints(schema)?.iter().flat_map(of).collect())
}

pub fn all(schema: &Schema) -> Result<Vec<Row>> {
    rows(schema, |own| {
        let (kind, enforced) = match own.kind {
            Kind::PrimaryKey => ("PRIMARY KEY", true),
            Kind::Unique => ("UNIQUE", true),
            Kind::Check(..) => ("CHECK", true),
            Kind::ForeignKey(key, _) => ("FOREIGN KEY", key.enforced),
        };
        [Row::of(&own.name)
            .object(&own.table.name)
            .with(kind)
            .with("NO")
            .with("NO")
            .yes_or_no(enforced)]
    })
}

pub fn checks(schema: &Schema) -> Result<Vec<Row>> {
    rows(schema, |own| {
        let Kind::Check(sql, state) = &own.kind else { return None };
        Some(Row::of(&own.name).with(&**sql).with(if *state == State::Public {
            "COMMITTED"
        } else {
            "VALIDATING"
        }))
    })
}

pub fn references(schema: &Schema) -> Result<Vec<Row>> {
    rows(schema, |own| {
        let Kind::ForeignKey(key, other) = own.kind else { return None };
        let index = key.referenced_index.and_then(|tag| other.index(tag));
        let unique = index.map_or_else(|| primary_key_name(other), |index| index.name.clone());
        let row =
            Row::of(&own.name).object(&qualified(other, &unique)).with("SIMPLE").with("NO ACTION");
        let state = match (key.state, key.enforced) {
            (State::Public, _) => "COMMITTED",
            (_, false) => "BACKFILLING_INDEXES",
            (_, true) => "VALIDATING_DATA",
        };
        Some(row.with(print::on_delete(key.on_delete)).with(state))
    })
}

pub fn key_columns(schema: &Schema) -> Result<Vec<Row>> {
    rows(schema, |own| {
        let columns =
            own.columns.iter().zip(1i64..).filter(|_| !matches!(own.kind, Kind::Check(..)));
        let row = |(column, position): (&usize, i64)| {
            let row =
                Row::of(&own.name).object(&own.table.name).with(&*own.table.columns[*column].name);
            row.with(position).with(matches!(own.kind, Kind::ForeignKey(..)).then_some(position))
        };
        columns.map(row).collect::<Vec<_>>()
    })
}

pub fn used_tables(schema: &Schema) -> Result<Vec<Row>> {
    rows(schema, |own| [Row::of(&own.used().0.name).object(&own.name)])
}

pub fn used_columns(schema: &Schema) -> Result<Vec<Row>> {
    rows(schema, |own| {
        let (table, columns) = own.used();
        let row = |column: &usize| {
            Row::of(&table.name).with(&*table.columns[*column].name).object(&own.name)
        };
        columns.iter().map(row).collect::<Vec<_>>()
    })
}

/// Which columns each generated column reads.
pub fn column_usage(schema: &Schema) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (table, column) in
        schema.tables().flat_map(|table| table.columns.iter().map(move |column| (table, column)))
    {
        let Some(generated) = &column.generated else { continue };
        let row =
            |read: usize| Row::of(&table.name).with(&*table.columns[read].name).with(&*column.name);
        rows.extend(columns_read(schema, table, &generated.sql, &column.ty)?.into_iter().map(row));
    }
    Ok(rows)
}
