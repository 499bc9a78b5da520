//! Calls of the functions that users define. Each is expanded where it is called.

use toji_schema::{Error, Result, Routine};

use super::{
    Analyzer,
    scope::{Column, Scope},
};
use crate::{
    plan::{Expr, Op, Slot},
    syntax::{ast, parse_expression, parse_routine},
};

/// A call is compared with this many before it.
const RECENT_CALLS: usize = 256;

/// A function's body, which reads its parameters from slots.
pub struct Inlined {
    pub parameters: Vec<InlinedParameter>,
    pub body: Expr,
}

pub struct InlinedParameter {
    pub name: String,
    pub value: Expr,
    pub default: Option<Expr>,
}

impl Analyzer<'_> {
    pub fn routine(&mut self, routine: &Routine) -> Result<Inlined> {
        let definition = parse_routine(&routine.definition)?;
        let Some(sql) = definition.sql else {
            return Err(Error::unimplemented("remote functions"));
        };
        let (in_view, empty) = (std::mem::take(&mut self.in_view), Scope::default());
        let inlined = self.in_schema(|this| {
            let mut parameters: Vec<InlinedParameter> = Vec::new();
            for (name, ty, default) in definition.parameters {
                if parameters.iter().any(|other| other.name.eq_ignore_ascii_case(&name)) {
                    return this.fail(0, format!("Duplicate parameter name {name}"));
                }
                let ty = this.resolve_type(&ty, 0)?;
                let default = default
                    .map(|sql| this.typed(&parse_expression(&sql)?, &ty, "A default", &empty))
                    .transpose()?;
                let value = Expr::slot(this.new_slot(), ty);
                parameters.push(InlinedParameter { name, value, default });
            }
            let columns = parameters.iter().map(|own| Column::new(&own.name, own.value.clone()));
            let (body, scope) = (parse_expression(&sql)?, empty.with_columns(columns.collect()));
            let body = match &definition.result {
                Some(ty) => this.typed(&body, &this.resolve_type(ty, 0)?, "The result", &scope)?,
                None => this.expr(&body, &scope)?,
            };
            Ok(Inlined { parameters, body })
        });
        self.in_view = in_view;
        inlined
    }

    pub(super) fn call_routine(
        &mut self,
        routine: &Routine,
        call: &ast::Call,
        scope: &Scope<'_>,
        at: usize,
    ) -> Result<Expr> {
        let name = &routine.name;
        self.uses.definitions.insert(name.clone());
        let Inlined { parameters, body } = self.routine(routine)?;
        let (mut args, mut used) = (Vec::new(), 0);
        for (position, parameter) in parameters.iter().enumerate() {
            let named = call.named_args.iter().find(|(name, _)| name.is(&parameter.name));
            let what = format!("Argument {} of {name}", parameter.name);
            let given = call.args.get(position).or(named.map(|(_, value)| value));
            used += usize::from(given.is_some());
            args.push(match (given, &parameter.default) {
                (Some(given), _) => self.typed(given, &parameter.value.ty, &what, scope)?,
                (None, Some(default)) => default.clone(),
                (None, None) => return self.fail(at, format!("{what} is missing")),
            });
        }
        if used != call.args.len() + call.named_args.len() {
            let names: Vec<_> = parameters.iter().map(|parameter| &*parameter.name).collect();
            let message = format!("Function {name} takes each of ({}) once", names.join(", "));
            return self.fail(at, message);
        }
        self.note_copies(&body, 1)?;
        // Equal calls must be equal expressions, for GROUP BY to find them.
        let mut recent = self.inlined.iter().rev().take(RECENT_CALLS);
        let same = recent.find(|(other, call)| other == name && call.args.starts_with(&args));
        if let Some((_, call)) = same {
            return Ok(call.clone());
        }
        let slots: Vec<Slot> = parameters.iter().filter_map(|own| own.value.as_slot()).collect();
        let ty = args.push_mut(body).ty.clone();
        let call = Expr::new(Op::Let(slots), args, ty);
        self.note_copies(&call, 1)?;
        Ok(self.inlined.push_mut((name.clone(), call)).1.clone())
    }
}
