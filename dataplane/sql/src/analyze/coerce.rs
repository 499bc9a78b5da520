//! Implicit conversions, and the common type of several expressions.

use toji_schema::{Error, Field, Numeric, Result, Type};

use super::Analyzer;
use crate::{
    functions::{cast, is_same_shape},
    plan::{Expr, Form, Op},
};

/// Converting a computed value is worse than converting any number of literals.
const COMPUTED: u32 = 100;

/// Whether it can be of any type.
pub fn is_untyped(expr: &Expr) -> bool {
    matches!(expr.form, Form::Untyped | Form::Undeclared) && expr.op != Op::Array
}

/// What converts as each element of an array would.
pub fn elements(array: &Expr) -> Vec<Expr> {
    match array.ty.element() {
        Some(_) if array.op == Op::Array && array.form != Form::Computed => array.args.clone(),
        element => element.map(|ty| Expr::null(ty.clone())).into_iter().collect(),
    }
}

/// What converts as a field of a struct would.
fn field(value: &Expr, position: usize) -> Option<Expr> {
    let computed = Expr::null(value.ty.fields()?.get(position)?.ty.clone());
    Some(if value.op == Op::Struct { value.args[position].clone() } else { computed })
}

/// How far a coercion goes, if it is allowed. The nearest signature of a function is chosen.
pub fn cost(expr: &Expr, to: &Type) -> Option<u32> {
    use Type::*;
    let is_literal = matches!(expr.form, Form::Literal | Form::Decimal(_));
    let is_given = is_literal || expr.form == Form::Parameter;
    let distance = match (&expr.ty, to) {
        _ if matches!(expr.form, Form::Keyword | Form::Lambda | Form::Sequence) => return None,
        (from, to) if is_same_shape(from, to) => return Some(0),
        _ if is_untyped(expr) => return Some(1),
        (Array(_), Array(element)) if expr.op == Op::Array && expr.form != Form::Computed => {
            return expr.args.iter().try_fold(1, |most, arg| Some(cost(arg, element)?.max(most)));
        }
        (Struct(from), Struct(fields)) if from.len() == fields.len() => {
            let costs = fields.iter().enumerate().map(|(at, to)| cost(&field(expr, at)?, &to.ty));
            return costs.sum();
        }
        (Int64 | Float32, Float64) => 2,
        (Int64, Numeric) => 3,
        (Int64 | Float64, Float32) | (Float64, Numeric) if is_literal => 4,
        (Numeric, Float64) => 5,
        (String, Date | Timestamp | Uuid | Enum(_) | Proto(_)) | (Int64, Enum(_)) if is_given => 4,
        (Bytes, Proto(_)) if is_given => 4,
        _ => return None,
    };
    Some(if is_literal { distance } else { distance + COMPUTED })
}

/// The most exact type that all can be coerced to.
pub fn supertype(all: &[&Expr]) -> Option<Type> {
    let mut typed: Vec<_> = all.iter().copied().filter(|expr| !is_untyped(expr)).collect();
    let Some(first) = typed.first() else { return Some(Type::Int64) };
    if let Type::Struct(fields) = &first.ty {
        let common = |(position, own): (usize, &Field)| {
            let parts =
                typed.iter().map(|value| field(value, position)).collect::<Option<Vec<_>>>()?;
            Some(Field::new(&own.name, supertype(&parts.iter().collect::<Vec<_>>())?))
        };
        let common = Type::Struct(fields.iter().enumerate().map(common).collect::<Option<_>>()?);
        return typed.iter().all(|value| cost(value, &common).is_some()).then_some(common);
    }
    // A literal takes the type of what it is used with, if it can.
    typed.sort_by_key(|expr| match expr.form {
        Form::Computed => 0,
        Form::Parameter => 1,
        Form::Untyped => 3,
        _ => 2,
    });
    let mut candidates: Vec<_> = typed.iter().map(|expr| &expr.ty).collect();
    candidates.dedup();
    let mut candidates = candidates.into_iter().chain([&Type::Float64]);
    candidates.find(|ty| typed.iter().all(|expr| cost(expr, ty).is_some())).cloned()
}

impl Analyzer<'_> {
    /// `what` names the place, for the error if the type does not suit it.
    pub(super) fn coerce(&mut self, expr: Expr, to: &Type, what: &str, at: usize) -> Result<Expr> {
        if cost(&expr, to).is_none() {
            return self
                .fail(at, format!("{what} must be of type {to}, but is of type {}", expr.ty));
        }
        self.convert(expr, to).map_err(|error| self.place(at, error))
    }

    /// Coerces them all to their common type.
    pub(super) fn unify(
        &mut self,
        all: Vec<Expr>,
        what: &str,
        at: usize,
    ) -> Result<(Vec<Expr>, Type)> {
        let Some(ty) = supertype(&all.iter().collect::<Vec<_>>()) else {
            return self.no_supertype(all.iter(), what, at);
        };
        let all = all.into_iter().map(|expr| self.coerce(expr, &ty, what, at));
        Ok((all.collect::<Result<_>>()?, ty))
    }

    pub(super) fn no_supertype<'e, T>(
        &self,
        all: impl Iterator<Item = &'e Expr>,
        what: &str,
        at: usize,
    ) -> Result<T> {
        let types: indexmap::IndexSet<_> = all.map(|expr| expr.ty.to_string()).collect();
        let types = types.into_iter().collect::<Vec<_>>().join(", ");
        self.fail(at, format!("{what} have no common supertype: {types}"))
    }

    /// Makes a conversion that is known to be allowed.
    pub(super) fn convert(&mut self, expr: Expr, to: &Type) -> Result<Expr> {
        let Expr { op, args, ty, form, .. } = &expr;
        Ok(match (op, form) {
            (Op::Slot(parameter), Form::Undeclared) => {
                self.parameters[*parameter].get_or_insert_with(|| to.clone());
                Expr::slot(*parameter, to.clone()).with_form(Form::Parameter)
            }
            (Op::Array | Op::Struct, _)
                if args.iter().any(|arg| arg.form != Form::Computed) || ty != to =>
            {
                let types = to.fields().into_iter().flatten().map(|field| &field.ty);
                let types = types.chain(to.element().into_iter().cycle());
                let args = expr.args.into_iter().zip(types).map(|(arg, ty)| self.convert(arg, ty));
                Expr::new(expr.op, args.collect::<Result<_>>()?, to.clone()).with_form(expr.form)
            }
            (_, Form::Untyped) => Expr { ty: to.clone(), form: Form::Computed, ..expr },
            _ if ty == to => expr,
            (_, Form::Decimal(digits)) if *to == Type::Numeric => {
                let invalid =
                    || Error::invalid(format!("Could not cast literal {digits} to type NUMERIC"));
                Expr::constant(Numeric::parse(digits).ok_or_else(invalid)?, Type::Numeric)
            }
            (Op::Const(value), Form::Literal | Form::Decimal(_)) => {
                let value = cast(value, ty, to, self.settings)
                    .map_err(|error| Error::invalid(error.message))?;
                Expr::constant(value, to.clone()).with_form(Form::Literal)
            }
            _ => Expr::new(Op::Cast { safe: false }, vec![expr], to.clone()),
        })
    }
}
