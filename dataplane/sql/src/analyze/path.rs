//! Names with dots between them.

use toji_schema::{Result, Type};

use super::{
    Analyzer,
    expression::literal,
    scope::{Column, Scope, find_column},
};
use crate::{
    plan::{Expr, Join, Node},
    syntax::{
        ast::{self, ExprKind, Name},
        suggestion,
    },
};

/// The start of a path in UNNEST, which may go through arrays, and then has a value for each of
/// some rows.
struct Flattening {
    rows: Option<Node>,
    value: Expr,
}

impl Analyzer<'_> {
    /// `base.name`.
    pub(super) fn path(
        &mut self,
        base: &ast::Expr,
        name: &Name,
        scope: &Scope<'_>,
    ) -> Result<Expr> {
        if let ExprKind::Name(alias) = &base.kind
            && let Some(range) = scope.table_range(alias)
        {
            return self.column_of(&range.columns, name, alias);
        }
        let base = self.expr(base, scope)?;
        self.field(base, name)
    }

    fn column_of(&mut self, columns: &[Column], name: &Name, alias: &str) -> Result<Expr> {
        match find_column(columns, &name.text).map_err(|error| self.place(name.at, error))? {
            Some(value) => self.mention(value, &name.text, name.at),
            None => {
                let hint = suggestion(&name.text, columns.iter().map(|column| &*column.name));
                self.fail(name.at, format!("Name {} not found inside {alias}{hint}", name.text))
            }
        }
    }

    fn field(&mut self, base: Expr, name: &Name) -> Result<Expr> {
        let Name { text, at } = name;
        match &base.ty {
            Type::Struct(fields) => {
                let mut found = fields.iter().enumerate().filter(|(_, field)| name.is(&field.name));
                match (found.next(), found.next()) {
                    (Some((position, _)), None) => Ok(base.field(position)),
                    (Some(_), _) => {
                        self.fail(*at, format!("Struct field name {text} is ambiguous"))
                    }
                    _ => {
                        let hint = suggestion(text, fields.iter().map(|field| &*field.name));
                        self.fail(
                            *at,
                            format!("Field name {text} does not exist in {}{hint}", base.ty),
                        )
                    }
                }
            }
            Type::Proto(_) => self.message_field(base, name),
            Type::Json => self.apply("[]", vec![base, literal(text.as_str().into())], *at),
            other => {
                self.fail(*at, format!("Cannot access field {text} on a value with type {other}"))
            }
        }
    }

    /// The argument of UNNEST.
    pub(super) fn flattened(&mut self, ast: &ast::Expr, scope: &Scope<'_>) -> Result<Expr> {
        let path = self.flattening(ast, scope)?;
        self.finish_flattening(path, ast.at)
    }

    /// A path in FROM that leads to an array.
    pub(super) fn flattened_names(&mut self, names: &Name, scope: &Scope<'_>) -> Result<Expr> {
        let at = names.at;
        let mut names = names.text.split('.').map(|text| Name { text: text.to_owned(), at });
        let first = names.next().expect("a path has a name").text;
        let value = match scope.table_range(&first).and_then(|range| Some((range, names.next()?))) {
            Some((range, column)) => self.column_of(&range.columns, &column, &first)?,
            None => self.name(&first, scope, at)?,
        };
        let path = names
            .try_fold(Flattening { rows: None, value }, |path, name| self.step(path, &name))?;
        self.finish_flattening(path, at)
    }

    fn flattening(&mut self, ast: &ast::Expr, scope: &Scope<'_>) -> Result<Flattening> {
        match &ast.kind {
            ExprKind::Field(base, name) if !matches!(&base.kind, ExprKind::Name(alias) if scope.table_range(alias).is_some()) =>
            {
                let path = self.flattening(base, scope)?;
                self.step(path, name)
            }
            ExprKind::Call(call)
                if let ([array, position], true) = (&call.args[..], call.is_subscript()) =>
            {
                let Flattening { rows, value } = self.flattening(array, scope)?;
                let args = vec![value, self.expr(position, scope)?];
                Ok(Flattening { rows, value: self.apply(&call.name, args, ast.at)? })
            }
            _ => Ok(Flattening { rows: None, value: self.expr(ast, scope)? }),
        }
    }

    fn step(&mut self, path: Flattening, name: &Name) -> Result<Flattening> {
        let Flattening { rows, value } = self.spread(path, name.at)?;
        Ok(Flattening { rows, value: self.field(value, name)? })
    }

    /// If the value is an array, makes a row of each element.
    fn spread(&mut self, path: Flattening, at: usize) -> Result<Flattening> {
        self.check_size(path.value.traits, at)?;
        if path.value.ty.element().is_none() {
            return Ok(path);
        }
        let (mut rows, value, _) = self.unnest(path.value);
        if let Some(outer) = path.rows {
            self.joins += 1;
            rows = outer.join(rows, Join::default());
        }
        Ok(Flattening { rows: Some(rows), value })
    }

    fn finish_flattening(&mut self, mut path: Flattening, at: usize) -> Result<Expr> {
        if path.rows.is_some() {
            path = self.spread(path, at)?;
        }
        match path.rows {
            Some(rows) => self.array_of_rows(rows, path.value, at),
            None => Ok(path.value),
        }
    }
}
