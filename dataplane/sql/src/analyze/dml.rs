//! UPDATE and DELETE, and what they share with INSERT.
//!
//! A DML statement is a query whose rows each hold an action and a whole row of the table as it
//! will be. Pruning then drops the columns that neither a mutation nor THEN RETURN needs.

use std::collections::BTreeMap;

use toji_schema::{Result, State, Table, Type};

use super::{
    Analyzer, Relation, message,
    scope::{Column, Names, Scope},
};
use crate::{
    functions::operator,
    plan::{Dml, Expr, Node, Op, Slot},
    syntax::{
        ast::{self, Action, Assignment, InsertRows, Name},
        suggestion,
    },
};

/// New values, by column.
pub type Assigned = BTreeMap<usize, Expr>;

pub fn action(name: &str) -> Expr {
    Expr::constant(name, Type::String)
}

pub fn column_at(table: &Table, row: Slot, column: usize) -> Expr {
    Expr::slot(row + column, table.columns[column].ty.clone())
}

pub fn key_columns(table: &Table) -> Vec<usize> {
    table.layout.key.iter().map(|part| part.column).collect()
}

/// The names of a row that is not written yet, where a pending commit timestamp cannot be read.
pub fn names_of_new_row(alias: &str, table: &Table, row: Slot) -> Names {
    let mut columns = Names::of_table(alias, table, row).columns;
    for column in &mut columns {
        if column
            .value
            .as_slot()
            .is_some_and(|slot| table.columns[slot - row].allow_commit_timestamp)
        {
            column.value = operator("$KNOWN", vec![column.value.clone()]);
        }
    }
    Names::of_columns(Some(alias), columns)
}

impl Analyzer<'_> {
    pub(super) fn dml(&mut self, ast: &ast::Dml) -> Result<(Relation, Dml)> {
        if self.schema.view_named(&ast.table.text).is_some() {
            return self.fail(
                ast.table.at,
                format!("{} is a view, which DML cannot change", ast.table.text),
            );
        }
        let (table, alias) =
            (self.table(&ast.table)?, ast.alias.as_ref().unwrap_or(&ast.table).last());
        let mut dml = Dml {
            table: table.tag(),
            action: self.new_slot(),
            row: 0,
            inserted: Vec::new(),
            updated: Vec::new(),
            deleted: Vec::new(),
            conflicts: Vec::new(),
            expected_rows: ast
                .expected_rows
                .as_ref()
                .map(|count| self.row_count(count, &Type::Int64))
                .transpose()?,
        };
        let empty = Scope::default();
        let node = if let Action::Insert(insert) = &ast.action {
            self.insert(ast, insert, &table, alias, &mut dml)?
        } else {
            let (scan, old) = self.scan(&table, &ast.hints)?;
            let scope = empty.within(Names::of_table(alias, &table, old));
            let node = scan.filter(self.condition(ast.filter.as_ref(), "WHERE clause", &scope)?);
            if let Action::Update(assignments) = &ast.action {
                let assigned = self.assignments(assignments, &table, alias, old, &scope)?;
                let mut values = self.updated_row(assigned, &table, old, &mut dml)?;
                self.new_row(node, &table, &mut dml.row, |column| values.remove(&column))?
                    .compute(vec![(dml.action, action("UPDATE"))])
            } else {
                (dml.row, dml.deleted) = (old, key_columns(&table));
                node.compute(vec![(dml.action, action("DELETE"))])
            }
        };
        let scope = empty.within(names_of_new_row(alias, &table, dml.row));
        let mut columns = self
            .without_aggregates("THEN RETURN", |this| this.select_list(&ast.returning, &scope))?;
        columns.extend(
            ast.action_column
                .as_ref()
                .map(|name| Column::new(&name.text, Expr::slot(dml.action, Type::String))),
        );
        Ok((self.project(node, columns), dml))
    }

    /// Computes a row into new slots, the first of which goes in `row`. A column with no value
    /// is generated if it can be, and is otherwise NULL.
    pub(super) fn new_row(
        &mut self,
        node: Node,
        table: &Table,
        row: &mut Slot,
        mut value: impl FnMut(usize) -> Option<Expr>,
    ) -> Result<Node> {
        *row = self.new_slots(table.columns.len());
        let (mut columns, mut generated) = (Vec::new(), self.generated_columns(table, *row)?);
        for (position, column) in table.columns.iter().enumerate() {
            match value(position) {
                Some(value) => {
                    generated.retain(|(own, _)| *own != position);
                    columns.push((position, value));
                }
                None if column.generated.is_none() => {
                    columns.push((position, Expr::null(column.ty.clone())))
                }
                None => {}
            }
        }
        Ok(node.compute(
            columns
                .into_iter()
                .chain(generated)
                .map(|(column, value)| (*row + column, value))
                .collect(),
        ))
    }

    /// The values of an updated row, but for those to be generated again. Notes what is written.
    pub(super) fn updated_row(
        &mut self,
        mut assigned: Assigned,
        table: &Table,
        old: Slot,
        dml: &mut Dml,
    ) -> Result<Assigned> {
        let key = key_columns(table);
        for (position, column) in
            table.columns.iter().enumerate().filter(|(_, column)| column.state == State::Public)
        {
            if let Some(sql) =
                column.on_update.as_ref().filter(|_| !assigned.contains_key(&position))
            {
                assigned.insert(position, self.constant_value(sql, table, position)?);
            }
        }
        dml.updated = key.iter().chain(assigned.keys()).copied().collect();
        let kept = (0..table.columns.len())
            .filter(|column| table.columns[*column].generated.is_none() || key.contains(column));
        for column in kept {
            assigned.entry(column).or_insert_with(|| column_at(table, old, column));
        }
        Ok(assigned)
    }

    /// The position of a column that DML may write.
    pub(super) fn writable_column(&self, table: &Table, name: &str, at: usize) -> Result<usize> {
        match table.column_named(name) {
            Some(column) if table.columns[column].generated.is_none() => Ok(column),
            Some(_) => {
                self.fail(at, format!("Cannot write to generated column {}.{name}", table.name))
            }
            None => {
                let hint = suggestion(name, table.columns.iter().map(|column| &*column.name));
                self.fail(at, format!("Column {name} is not present in table {}{hint}", table.name))
            }
        }
    }

    pub(super) fn assignments(
        &mut self,
        all: &[Assignment],
        table: &Table,
        alias: &str,
        old: Slot,
        scope: &Scope<'_>,
    ) -> Result<Assigned> {
        let (mut assigned, generated) = (Assigned::new(), self.generated_columns(table, old)?);
        for assignment in self.without_overlaps(all, alias)? {
            let (Name { at, .. }, names) =
                (assignment.target(), path_within(assignment.target(), alias));
            let column = self.writable_column(table, names[0], *at)?;
            let generates_key = |(key, value): &(usize, Expr)| {
                table.layout.key_position(*key).is_some() && value.reads_any(&[old + column])
            };
            if table.layout.key_position(column).is_some() || generated.iter().any(generates_key) {
                return self.fail(
                    *at,
                    format!("Cannot UPDATE column {}, which decides the primary key", names[0]),
                );
            }
            let current = assigned.remove(&column).unwrap_or_else(|| column_at(table, old, column));
            let value = self.without_aggregates("SET", |this| match assignment {
                Assignment::Set(_, value) if names.len() == 1 => {
                    this.column_value(value, table, column, scope)
                }
                _ => this.assign_within(current, &names[1..], assignment, scope),
            })?;
            // A pending commit timestamp may be copied, though not read.
            let copied = value
                .as_call()
                .filter(|(name, _)| *name == "$KNOWN")
                .map(|(_, args)| args[0].clone());
            assigned.insert(column, copied.unwrap_or(value));
        }
        Ok(assigned)
    }

    /// Refuses to set one thing twice. Several nested statements may share an array.
    fn without_overlaps<'s>(&self, all: &'s [Assignment], alias: &str) -> Result<&'s [Assignment]> {
        let mut seen: BTreeMap<String, bool> = BTreeMap::new();
        for assignment in all {
            let (target, is_nested) =
                (assignment.target(), matches!(assignment, Assignment::Nested(_)));
            let path = path_within(target, alias).join(".").to_ascii_lowercase() + ".";
            let overlaps = |(other, nested): (&String, &bool)| match *other == path {
                true => !(is_nested && *nested),
                false => other.starts_with(&path) || path.starts_with(other),
            };
            if seen.iter().any(overlaps) {
                return self.fail(
                    target.at,
                    format!("Update item {} is assigned more than once", target.text),
                );
            }
            seen.insert(path, is_nested);
        }
        Ok(all)
    }

    /// `current`, with an assignment made to the field that `names` lead to.
    fn assign_within(
        &mut self,
        current: Expr,
        names: &[&str],
        assignment: &Assignment,
        scope: &Scope<'_>,
    ) -> Result<Expr> {
        let at = assignment.target().at;
        let (path, ty) = self.descriptors(&current.ty, names.iter().copied(), at)?;
        let value = match assignment {
            Assignment::Set(_, value) => self.typed(value, &ty, "The new value", scope)?,
            Assignment::Nested(nested) => {
                self.note_copies(&current, 1)?;
                self.nested_dml(
                    nested,
                    path.iter().cloned().fold(current.clone(), message::get),
                    scope,
                )?
            }
        };
        let value =
            if path.is_empty() { value } else { message::set(current, vec![(path, value)]) };
        self.check_size(value.traits, at).map(|()| value)
    }

    /// An array after a statement has changed its elements.
    fn nested_dml(&mut self, ast: &ast::Dml, array: Expr, outer: &Scope<'_>) -> Result<Expr> {
        let (at, ty) = (ast.table.at, array.ty.clone());
        let Some(element_type) =
            ty.element().filter(|_| ast.returning.is_empty() && ast.expected_rows.is_none())
        else {
            return self.fail(
                at,
                "Nested DML changes an array, and has no THEN RETURN or ASSERT_ROWS_MODIFIED",
            );
        };
        if let Action::Insert(insert) = &ast.action {
            let added = match &insert.rows {
                _ if !insert.columns.is_empty() || insert.conflict.is_some() => {
                    return self.fail(at, "A nested INSERT takes only values");
                }
                InsertRows::Values(rows) => {
                    let values = rows
                        .iter()
                        .flatten()
                        .map(|value| self.typed(value, element_type, "An element", outer));
                    Expr::new(Op::Array, values.collect::<Result<_>>()?, ty.clone())
                }
                InsertRows::Query(query) => {
                    self.subquery(ast::SubqueryKind::Array, query, None, outer)?
                }
            };
            return self.apply("ARRAY_CONCAT", vec![array, added], at);
        }
        let (node, element, _) = self.unnest(array);
        let alias = ast.alias.as_ref().unwrap_or(&ast.table).last();
        let scope = outer.within(self.names_of_value(Some(alias), element.clone())?);
        let matches =
            Expr::logic(false, self.condition(ast.filter.as_ref(), "WHERE clause", &scope)?);
        let Action::Update(assignments) = &ast.action else {
            let keeps = operator("NOT", vec![operator("IS TRUE", vec![matches])]);
            return self.array_of_rows(node.filter(vec![keeps]), element, at);
        };
        let mut changed = element.clone();
        for assignment in self.without_overlaps(assignments, alias)? {
            let names = if assignment.target().is(alias) {
                vec![]
            } else {
                path_within(assignment.target(), alias)
            };
            changed = self.assign_within(changed, &names, assignment, &scope)?;
        }
        self.array_of_rows(
            node,
            Expr::new(Op::Case, vec![matches, changed, element], element_type.clone()),
            at,
        )
    }
}

/// The names of a path, without the alias that it may begin with.
fn path_within<'n>(path: &'n Name, alias: &str) -> Vec<&'n str> {
    let within = path.text.split_once('.').filter(|(first, _)| first.eq_ignore_ascii_case(alias));
    within.map_or(&*path.text, |(_, rest)| rest).split('.').collect()
}
