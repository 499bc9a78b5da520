//! The expressions in a table's definition.

use toji_schema::{Error, Result, Table, Type, Value};

use super::{
    Analyzer,
    scope::{Column, Scope},
};
use crate::{
    plan::{Expr, Op, Slot},
    syntax::{
        ast::{self, ExprKind},
        parse_expression,
    },
};

impl Analyzer<'_> {
    /// A value for a column, which alone may be PENDING_COMMIT_TIMESTAMP().
    pub(super) fn column_value(
        &mut self,
        ast: &ast::Expr,
        table: &Table,
        column: usize,
        scope: &Scope<'_>,
    ) -> Result<Expr> {
        let definition = &table.columns[column];
        match &ast.kind {
            ExprKind::Default => Ok(self
                .default_value(table, column)?
                .unwrap_or_else(|| Expr::null(definition.ty.clone()))),
            ExprKind::Call(call)
                if call.name == "PENDING_COMMIT_TIMESTAMP"
                    && call.args.is_empty()
                    && definition.ty == Type::Timestamp =>
            {
                definition.check(&table.name, &Value::CommitTimestamp)?;
                Ok(Expr::constant(Value::CommitTimestamp, Type::Timestamp))
            }
            _ => self.typed(
                ast,
                &definition.ty,
                &format!("A value for column {}", definition.name),
                scope,
            ),
        }
    }

    /// SQL from a column's definition that reads no column.
    pub fn constant_value(&mut self, sql: &str, table: &Table, column: usize) -> Result<Expr> {
        let ast = parse_expression(sql)?;
        self.in_schema(|this| this.column_value(&ast, table, column, &Scope::default()))
    }

    /// What a column gets when an insert gives it nothing, if it has a default or an identity.
    pub fn default_value(&mut self, table: &Table, column: usize) -> Result<Option<Expr>> {
        let definition = &table.columns[column];
        if let Some(sequence) = definition.identity.and_then(|tag| self.schema.sequence(tag)) {
            let op = Op::Sequence { sequence: Box::new(sequence.clone()), next: true };
            return Ok(Some(Expr::new(op, Vec::new(), Type::Int64)));
        }
        definition.default.as_ref().map(|sql| self.constant_value(sql, table, column)).transpose()
    }

    /// SQL over the row of a table that begins at this slot.
    pub fn over_row(&mut self, table: &Table, sql: &str, ty: &Type, row: Slot) -> Result<Expr> {
        let columns = table.columns.iter().zip(row..);
        let columns = columns
            .map(|(column, slot)| Column::new(&column.name, Expr::slot(slot, column.ty.clone())));
        let (ast, empty) = (parse_expression(sql)?, Scope::default());
        self.in_schema(|this| {
            this.typed(&ast, ty, "The expression", &empty.with_columns(columns.collect()))
        })
    }

    pub fn check(&mut self, table: &Table, sql: &str, row: Slot) -> Result<Expr> {
        self.over_row(table, sql, &Type::Bool, row)
    }

    /// The generated columns with their values, each after those that it reads.
    pub fn generated_columns(&mut self, table: &Table, row: Slot) -> Result<Vec<(usize, Expr)>> {
        let (mut waiting, mut ordered) = (Vec::new(), Vec::new());
        for (position, column) in table.columns.iter().enumerate() {
            if let Some(generated) = &column.generated {
                waiting.push((position, self.over_row(table, &generated.sql, &column.ty, row)?));
            }
        }
        while let Some((first, _)) = waiting.first() {
            let name = &table.columns[*first].name;
            let (unknown, before): (Vec<_>, _) =
                (waiting.iter().map(|(column, _)| row + column).collect(), ordered.len());
            ordered.extend(waiting.extract_if(.., |(_, value)| !value.reads_any(&unknown)));
            if ordered.len() == before {
                return Err(Error::precondition(format!(
                    "Cycle detected while analyzing generated column {name}"
                )));
            }
        }
        Ok(ordered)
    }
}
