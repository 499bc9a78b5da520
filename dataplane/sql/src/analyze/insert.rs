//! INSERT. One that may meet existing rows is a left join of the new rows with the table.

use std::sync::Arc;

use toji_schema::{Result, State, Table, Type};

use super::{
    Analyzer,
    dml::{Assigned, action, column_at, key_columns, names_of_new_row},
    scope::{Names, Scope},
};
use crate::{
    functions::operator,
    plan::{Dml, Expr, Join, JoinMethod, Kind, Node, Op, Slot},
    syntax::ast::{self, Conflict, Insert, InsertRows},
};

/// Columns that must be unique, and whether two rows with NULLs there conflict.
type Target = (Vec<usize>, bool);

impl Analyzer<'_> {
    pub(super) fn insert(
        &mut self,
        ast: &ast::Dml,
        insert: &Insert,
        table: &Arc<Table>,
        alias: &str,
        dml: &mut Dml,
    ) -> Result<Node> {
        let mut listed = Vec::new();
        for name in &insert.columns {
            let column = self.writable_column(table, &name.text, name.at)?;
            if listed.contains(&column) {
                return self.fail(
                    name.at,
                    format!("INSERT has columns with duplicate name: {}", name.text),
                );
            }
            listed.push(column);
        }
        if listed.is_empty() {
            return self.fail(ast.table.at, "INSERT must specify a column list");
        }
        let (node, mut values) = self.inserted_rows(&insert.rows, table, &listed)?;
        for (position, column) in
            table.columns.iter().enumerate().filter(|(_, column)| column.state == State::Public)
        {
            let is_key =
                table.layout.key_position(position).is_some() && column.generated.is_none();
            if !listed.contains(&position) {
                let value = self
                    .default_value(table, position)?
                    .or(is_key.then(|| Expr::null(column.ty.clone())));
                values.extend(value.map(|value| (position, value)));
            }
        }
        dml.inserted = values.keys().copied().collect();
        let node = self.new_row(node, table, &mut dml.row, |column| values.remove(&column))?;
        let Some(conflict) = &insert.conflict else {
            return Ok(node.compute(vec![(dml.action, action("INSERT"))]));
        };
        dml.conflicts = self.targets(conflict, table, ast.table.at)?;
        if !matches!(conflict, Conflict::OrUpdate)
            && !matches!(conflict, Conflict::On { assignments, .. } if !assignments.is_empty())
        {
            let mut node = node;
            for target in &dml.conflicts {
                let (joined, _, found) = self.join_existing(node, table, dml.row, target)?;
                node = joined.filter(vec![operator("IS NULL", vec![found])]);
            }
            return Ok(node.compute(vec![(dml.action, action("INSERT"))]));
        }
        let (new, empty) = (dml.row, Scope::default());
        let (node, old, found) = self.join_existing(node, table, new, &dml.conflicts[0])?;
        let mut names = Names::of_table(alias, table, old);
        names.ranges.extend(names_of_new_row("excluded", table, new).ranges);
        let scope = empty.within(names);
        let assigned = match conflict {
            Conflict::On { assignments, .. } => {
                self.assignments(assignments, table, alias, old, &scope)?
            }
            _ => {
                let others = listed
                    .into_iter()
                    .filter(|column| table.layout.key_position(*column).is_none());
                others.map(|column| (column, column_at(table, new, column))).collect()
            }
        };
        let allowed =
            Expr::logic(false, self.condition(ast.filter.as_ref(), "WHERE clause", &scope)?);
        let node = node.filter(vec![Expr::logic(
            true,
            vec![operator("IS NULL", vec![found.clone()]), allowed],
        )]);
        let mut updated = self.updated_row(assigned, table, old, dml)?;
        let either = |update: Expr, insert: Expr| {
            let ty = insert.ty.clone();
            Expr::new(Op::Case, vec![found.clone(), update, insert], ty)
        };
        let value = |column| Some(either(updated.remove(&column)?, column_at(table, new, column)));
        let node = self.new_row(node, table, &mut dml.row, value)?;
        Ok(node.compute(vec![(dml.action, either(action("UPDATE"), action("INSERT")))]))
    }

    /// The rows to insert, and the value in them of each listed column.
    fn inserted_rows(
        &mut self,
        rows: &InsertRows,
        table: &Table,
        listed: &[usize],
    ) -> Result<(Node, Assigned)> {
        let types: Vec<Type> =
            listed.iter().map(|column| table.columns[*column].ty.clone()).collect();
        let wrong_count = |count| {
            format!("Inserted row has wrong column count; Has {count}, expected {}", listed.len())
        };
        let (node, slots): (_, Vec<_>) = match rows {
            InsertRows::Values(rows) => {
                let mut all = Vec::new();
                for row in rows {
                    if row.len() != listed.len() {
                        return self.fail(row[0].at, wrong_count(row.len()));
                    }
                    let values = row.iter().zip(listed).map(|(value, column)| {
                        self.column_value(value, table, *column, &Scope::default())
                    });
                    all.push(values.collect::<Result<_>>()?);
                }
                let slots: Vec<_> = listed.iter().map(|_| self.new_slot()).collect();
                (Node::new(Kind::Values { slots: slots.clone(), rows: all }, Vec::new()), slots)
            }
            InsertRows::Query(query) => {
                let relation = self.query(query, &Scope::default())?;
                if relation.columns.len() != listed.len() {
                    return self.fail(query.at, wrong_count(relation.columns.len()));
                }
                let relation = self.conform(relation, &types, query.at)?;
                (relation.node, relation.columns.iter().map(|column| column.slot).collect())
            }
        };
        let values = slots.into_iter().zip(types).map(|(slot, ty)| Expr::slot(slot, ty));
        Ok((node, listed.iter().copied().zip(values).collect()))
    }

    fn targets(&self, conflict: &Conflict, table: &Table, at: usize) -> Result<Vec<Target>> {
        let primary = (key_columns(table), true);
        let Conflict::On { columns, index, assignments } = conflict else {
            return Ok(vec![primary]);
        };
        let unique = table.indexes.iter().filter(|own| own.unique && own.state == State::Public);
        let unique = unique.filter(|own| index.as_ref().is_none_or(|name| name.is(&own.name)));
        let unique = unique.map(|own| {
            (
                own.declared_key().iter().map(|part| part.column).collect(),
                own.filtered_columns().next().is_none(),
            )
        });
        let mut targets: Vec<Target> =
            index.is_none().then_some(primary).into_iter().chain(unique).collect();
        if !columns.is_empty() {
            let is_named =
                |column: &usize| columns.iter().any(|name| name.is(&table.columns[*column].name));
            targets.retain(|(own, _)| own.len() == columns.len() && own.iter().all(is_named));
            targets.truncate(1);
        } else if index.is_none() && !assignments.is_empty() {
            return self.fail(at, "ON CONFLICT DO UPDATE needs a conflict target");
        }
        if targets.is_empty() {
            return self.fail(at, "The conflict target must be the primary key or a unique index");
        }
        Ok(targets)
    }

    /// Joins each new row with the existing one that it conflicts with. Returns also the first slot
    /// of that row, and a value that is TRUE if there is one and otherwise NULL.
    fn join_existing(
        &mut self,
        node: Node,
        table: &Arc<Table>,
        new: Slot,
        (columns, nulls_conflict): &Target,
    ) -> Result<(Node, Slot, Expr)> {
        let ((scan, old), found) = (self.scan(table, &[])?, self.new_slot());
        let name = if *nulls_conflict { "$SAME" } else { "=" };
        let on = columns.iter().map(|column| {
            operator(name, [old, new].map(|row| column_at(table, row, *column)).into())
        });
        let join = Join {
            keeps: [true, false],
            on: on.collect(),
            method: Some(JoinMethod::Apply),
            ..Join::default()
        };
        let existing = scan.compute(vec![(found, Expr::constant(true, Type::Bool))]);
        Ok((node.join(existing, join), old, Expr::slot(found, Type::Bool)))
    }
}
