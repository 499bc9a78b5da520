//! Types by name, and the expressions that build arrays and structs.

use toji_schema::{Field, Result, Type, limits};

use super::{
    Analyzer,
    coerce::is_untyped,
    scope::{Column, Scope, as_struct},
};
use crate::{
    plan::{Expr, Form, Op},
    settings::type_not_found,
    syntax::ast::{self, Aliased, TypeName},
};

/// Structs share their parts, so without a bound a short statement could name a vast type.
const MAX_TYPE_SIZE: usize = 10_000;
const MAX_TYPE_DEPTH: usize = 30;

/// How many types it is made of, and how deeply they nest.
fn measure(ty: &Type) -> (usize, usize) {
    let parts = ty.fields().into_iter().flatten().map(|field| &field.ty).chain(ty.element());
    parts.map(measure).fold((1, 1), |all, part| (all.0 + part.0, all.1.max(part.1 + 1)))
}

impl Analyzer<'_> {
    pub fn resolve_type(&self, name: &TypeName, at: usize) -> Result<Type> {
        match name {
            TypeName::Plain(ty) => Ok(ty.clone()),
            TypeName::Array(element) => self.array_type(self.resolve_type(element, at)?, at),
            TypeName::Struct(fields) => {
                let fields = fields
                    .iter()
                    .map(|(name, ty)| Ok(Field::new(name, self.resolve_type(ty, at)?)));
                Ok(Type::Struct(fields.collect::<Result<_>>()?))
            }
            TypeName::Named(name) => {
                let found = self.settings.named_type(&name.text);
                found.ok_or_else(|| self.place(name.at, type_not_found(&name.text)))
            }
        }
    }

    pub(super) fn array_type(&self, element: Type, at: usize) -> Result<Type> {
        match element {
            Type::Array(_) => {
                self.fail(at, format!("An array cannot have elements of type {element}"))
            }
            _ => Ok(Type::array(element)),
        }
    }

    pub(super) fn array(
        &mut self,
        ty: Option<&TypeName>,
        items: &[ast::Expr],
        scope: &Scope<'_>,
        at: usize,
    ) -> Result<Expr> {
        let elements = self.exprs(items, scope)?;
        if let Some(ty) = ty.map(|ty| self.resolve_type(ty, at)).transpose()? {
            let element = ty.element().expect("the parser saw ARRAY");
            let elements = elements.into_iter().zip(items);
            let elements =
                elements.map(|(value, item)| self.coerce(value, element, "An element", item.at));
            return Ok(Expr::new(Op::Array, elements.collect::<Result<_>>()?, ty));
        }
        if elements.iter().all(is_untyped) {
            return Ok(
                Expr::new(Op::Array, elements, Type::array(Type::Int64)).with_form(Form::Untyped)
            );
        }
        let is_literal = elements.iter().all(|element| element.form != Form::Computed);
        let forms: Vec<_> = elements.iter().map(|element| element.form.clone()).collect();
        let (mut elements, element) = self.unify(elements, "The elements of the array", at)?;
        for (element, _) in
            elements.iter_mut().zip(forms).filter(|(_, form)| *form == Form::Untyped)
        {
            element.form = Form::Untyped;
        }
        let array = Expr::new(Op::Array, elements, self.array_type(element, at)?);
        Ok(array.with_form(if is_literal { Form::Literal } else { Form::Computed }))
    }

    pub(super) fn tuple(
        &mut self,
        items: &[ast::Expr],
        scope: &Scope<'_>,
        at: usize,
    ) -> Result<Expr> {
        let values = self.exprs(items, scope)?;
        self.struct_of(values.into_iter().map(|value| Column::new("", value)).collect(), at)
    }

    pub(super) fn structure(
        &mut self,
        ty: Option<&TypeName>,
        items: &[Aliased],
        scope: &Scope<'_>,
        at: usize,
    ) -> Result<Expr> {
        let mut columns = Vec::new();
        for item in items {
            columns.push(Column::new(item.name(), self.expr(&item.value, scope)?));
        }
        let value = self.struct_of(columns, at)?;
        let Some(ty) = ty else { return Ok(value) };
        if items.iter().any(|item| item.alias.is_some()) {
            return self.fail(at, "A STRUCT with a type cannot also name its fields with AS");
        }
        let mut value = self.coerce(value, &self.resolve_type(ty, at)?, "The STRUCT", at)?;
        value.args.iter_mut().for_each(|field| field.form = Form::Computed);
        Ok(value.with_form(Form::Computed))
    }

    pub(super) fn struct_of(&self, columns: Vec<Column>, at: usize) -> Result<Expr> {
        limits::STRUCT_FIELDS.check(columns.len()).map_err(|error| self.place(at, error))?;
        let is_literal = columns.iter().all(|column| column.value.form != Form::Computed);
        let value = as_struct(columns);
        match measure(&value.ty) {
            (..=MAX_TYPE_SIZE, ..=MAX_TYPE_DEPTH) if is_literal => {
                Ok(value.with_form(Form::Literal))
            }
            (..=MAX_TYPE_SIZE, ..=MAX_TYPE_DEPTH) => Ok(value),
            _ => self.fail(at, "The STRUCT has too many fields, or nests too deeply"),
        }
    }
}
