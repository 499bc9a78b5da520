//! Reading, building and changing protocol buffers.

use prost_reflect::FieldDescriptor;
use toji_schema::{Result, Type};

use super::{
    Analyzer,
    scope::{Column, Scope},
};
use crate::{
    functions::proto::field_type,
    plan::{Expr, Op, Traits},
    syntax::{
        ast::{self, Aliased, ExprKind, Name, TypeName},
        suggestion,
    },
};

pub fn get(message: Expr, field: FieldDescriptor) -> Expr {
    let ty = field_type(&field);
    Expr::new(Op::ProtoField { field, presence: false }, vec![message], ty)
}

pub fn set(message: Expr, changes: Vec<(Vec<FieldDescriptor>, Expr)>) -> Expr {
    let (ty, (paths, values)) =
        (message.ty.clone(), changes.into_iter().collect::<(Vec<_>, Vec<_>)>());
    Expr::new(Op::ProtoSet(paths), [message].into_iter().chain(values).collect(), ty)
}

impl Analyzer<'_> {
    fn descriptor(&self, ty: &Type, name: &str, at: usize) -> Result<FieldDescriptor> {
        let Type::Proto(message) = ty else {
            return self.fail(at, format!("Cannot access field {name} on a value with type {ty}"));
        };
        let message = self.settings.message(message).map_err(|error| self.place(at, error))?;
        let fields: Vec<_> = message.fields().collect();
        match fields.iter().find(|field| field.name().eq_ignore_ascii_case(name)) {
            Some(field) => Ok(field.clone()),
            None => {
                let hint = suggestion(name, fields.iter().map(FieldDescriptor::name));
                self.fail(
                    at,
                    format!("Protocol buffer {ty} does not have a field called {name}{hint}"),
                )
            }
        }
    }

    /// The fields that these names lead through, and the type at their end.
    pub(super) fn descriptors<'n>(
        &self,
        message: &Type,
        names: impl Iterator<Item = &'n str>,
        at: usize,
    ) -> Result<(Vec<FieldDescriptor>, Type)> {
        let (mut fields, mut ty) = (Vec::new(), message.clone());
        for name in names {
            ty = field_type(fields.push_mut(self.descriptor(&ty, name, at)?));
            self.check_size(Traits { depth: fields.len(), ..Default::default() }, at)?;
        }
        Ok((fields, ty))
    }

    pub(super) fn message_field(&self, message: Expr, name: &Name) -> Result<Expr> {
        let found = self.descriptor(&message.ty, &name.text, name.at);
        let tested = name
            .text
            .to_ascii_lowercase()
            .strip_prefix("has_")
            .map(|name| self.descriptor(&message.ty, name, 0));
        match (found, tested) {
            (Err(_), Some(Ok(field))) if field.supports_presence() => {
                Ok(Expr::new(Op::ProtoField { field, presence: true }, vec![message], Type::Bool))
            }
            (found, _) => Ok(get(message, found?)),
        }
    }

    pub(super) fn message_type(&self, name: &Name) -> Result<Type> {
        match self.resolve_type(&TypeName::Named(name.clone()), name.at)? {
            ty @ Type::Proto(_) => Ok(ty),
            other => self.fail(name.at, format!("{other} is not a protocol buffer message")),
        }
    }

    pub(super) fn new_message(
        &mut self,
        name: &Name,
        fields: &[Aliased],
        scope: &Scope<'_>,
    ) -> Result<Expr> {
        self.braced(&self.message_type(name)?, fields, scope, name.at)
    }

    fn braced(
        &mut self,
        ty: &Type,
        fields: &[Aliased],
        scope: &Scope<'_>,
        at: usize,
    ) -> Result<Expr> {
        let mut columns = Vec::new();
        for field in fields {
            let ty = field_type(&self.descriptor(ty, field.name(), field.value.at)?);
            columns.push(Column::new(field.name(), self.field_value(&field.value, &ty, scope)?));
        }
        self.message_of(ty, columns, at)
    }

    /// Messages in braces take their type from the field that they are for.
    fn field_value(&mut self, ast: &ast::Expr, ty: &Type, scope: &Scope<'_>) -> Result<Expr> {
        match (&ast.kind, ty) {
            (ExprKind::New(None, fields), Type::Proto(_)) => self.braced(ty, fields, scope, ast.at),
            (ExprKind::Array(None, items), Type::Array(element)) => {
                let items = items.iter().map(|item| self.field_value(item, element, scope));
                Ok(Expr::new(Op::Array, items.collect::<Result<_>>()?, ty.clone()))
            }
            _ => self.typed(ast, ty, "The field's value", scope),
        }
    }

    /// A message whose fields have the values of the columns with their names.
    pub(super) fn message_of(
        &mut self,
        ty: &Type,
        columns: Vec<Column>,
        at: usize,
    ) -> Result<Expr> {
        let mut changes: Vec<(Vec<FieldDescriptor>, Expr)> = Vec::new();
        for column in columns {
            let field = self.descriptor(ty, &column.name, at)?;
            if changes.iter().any(|(path, _)| path[0] == field) {
                return self.fail(at, format!("Field {} is given more than once", column.name));
            }
            let value = self.coerce(column.value, &field_type(&field), "The field's value", at)?;
            changes.push((vec![field], value));
        }
        let is_missing = |field: &FieldDescriptor| {
            field.is_required() && changes.iter().all(|(path, _)| path[0] != *field)
        };
        if let Some(field) = self.settings.message(&ty.to_string())?.fields().find(is_missing) {
            return self.fail(at, format!("Required field {} is missing", field.full_name()));
        }
        Ok(set(Expr::constant(Vec::new(), ty.clone()), changes))
    }

    pub(super) fn replace_fields(
        &mut self,
        message: &ast::Expr,
        fields: &[Aliased],
        scope: &Scope<'_>,
    ) -> Result<Expr> {
        let (message, mut changes) = (self.expr(message, scope)?, Vec::<(Vec<_>, _)>::new());
        for Aliased { value, alias } in fields {
            let Some(name) = alias else {
                return self.fail(value.at, "Expected AS and the path of a field");
            };
            let (path, ty) = self.descriptors(&message.ty, name.text.split('.'), name.at)?;
            if changes.iter().any(|(other, _)| other.starts_with(&path) || path.starts_with(other))
            {
                return self
                    .fail(name.at, format!("Field path {} overlaps an earlier one", name.text));
            }
            changes.push((path, self.field_value(value, &ty, scope)?));
        }
        Ok(set(message, changes))
    }
}
