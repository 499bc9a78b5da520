use toji_schema::{Error, Json, Numeric, Result, Type, Value, WideNumbers};

use super::{
    Analyzer,
    coerce::{cost, is_untyped, supertype},
    scope::{Column, Scope},
};
use crate::{
    functions::{Variable, can_cast, cast, operator, parse_interval_range},
    plan::{Expr, Form, Kind, Node, Op, Slot, Subquery, SubqueryKind},
    syntax::ast::{self, ExprKind, Name},
};

impl Analyzer<'_> {
    pub(super) fn expr(&mut self, ast: &ast::Expr, scope: &Scope<'_>) -> Result<Expr> {
        self.recursion += 1;
        self.check_size(Default::default(), ast.at)?;
        let expr = self.expr_of_kind(&ast.kind, scope, ast.at);
        self.recursion -= 1;
        self.check_size(expr.as_ref().map(|expr| expr.traits).unwrap_or_default(), ast.at)?;
        expr
    }

    pub(super) fn exprs(&mut self, all: &[ast::Expr], scope: &Scope<'_>) -> Result<Vec<Expr>> {
        let mut exprs = Vec::with_capacity(all.len());
        for ast in all {
            exprs.push(self.expr(ast, scope)?);
        }
        Ok(exprs)
    }

    /// An expression that must be of a type, in the place that `what` names.
    pub(super) fn typed(
        &mut self,
        ast: &ast::Expr,
        ty: &Type,
        what: &str,
        scope: &Scope<'_>,
    ) -> Result<Expr> {
        let expr = self.expr(ast, scope)?;
        self.coerce(expr, ty, what, ast.at)
    }

    /// The conjuncts of a condition that may have no aggregate.
    pub(super) fn condition(
        &mut self,
        ast: Option<&ast::Expr>,
        place: &'static str,
        scope: &Scope<'_>,
    ) -> Result<Vec<Expr>> {
        let Some(ast) = ast else { return Ok(Vec::new()) };
        self.without_aggregates(place, |this| this.typed(ast, &Type::Bool, place, scope))
            .map(Expr::conjuncts)
    }

    fn expr_of_kind(&mut self, kind: &ExprKind, scope: &Scope<'_>, at: usize) -> Result<Expr> {
        match kind {
            ExprKind::Literal(value) => Ok(literal(value.clone())),
            ExprKind::Float(digits) => self.float(digits, at),
            ExprKind::TypedLiteral(ty, text) => self.typed_literal(ty, text, at),
            ExprKind::Name(name) => self.name(name, scope, at),
            ExprKind::Parameter(position) => Ok(self.parameter(*position)),
            ExprKind::Field(base, name) => self.path(base, name, scope),
            ExprKind::Call(call) => self.call(call, scope, at),
            ExprKind::And(operands) => self.logic(false, operands, scope),
            ExprKind::Or(operands) => self.logic(true, operands, scope),
            ExprKind::Between(operands) => self.between(&**operands, scope, at),
            ExprKind::InList(items) => self.in_list(items, scope, at),
            ExprKind::Case { subject, branches, otherwise } => {
                self.case(subject.as_deref(), branches, otherwise.as_deref(), scope, at)
            }
            ExprKind::Cast { value, to, safe } => self.cast(value, to, *safe, scope),
            ExprKind::Array(ty, elements) => self.array(ty.as_deref(), elements, scope, at),
            ExprKind::Struct(ty, fields) => self.structure(ty.as_deref(), fields, scope, at),
            ExprKind::Tuple(fields) => self.tuple(fields, scope, at),
            ExprKind::Subquery(kind, query) => self.subquery(*kind, query, None, scope),
            ExprKind::Interval(amount, units) => {
                self.interval(amount, &units.0, units.1.as_ref(), scope)
            }
            ExprKind::With(variables, body) => self.with(variables, body, scope),
            ExprKind::New(Some(name), fields) => self.new_message(name, fields, scope),
            ExprKind::ReplaceFields(message, fields) => self.replace_fields(message, fields, scope),
            _ => self.fail(at, "A lambda, a sequence or a message in braces cannot be used here"),
        }
    }

    fn float(&self, digits: &str, at: usize) -> Result<Expr> {
        match digits.parse::<f64>() {
            Ok(value) if value.is_finite() => {
                Ok(Expr::constant(value, Type::Float64).with_form(Form::Decimal(digits.into())))
            }
            _ => self.fail(at, format!("Invalid floating point literal: {digits}")),
        }
    }

    fn typed_literal(&self, ty: &Type, text: &str, at: usize) -> Result<Expr> {
        let value = match ty {
            Type::Json => Json::parse(text, WideNumbers::Refuse).map(|json| Value::from(&json)),
            Type::Numeric if let Some(number) = Numeric::parse(text) => Ok(number.into()),
            _ => cast(&text.into(), &Type::String, ty, self.settings),
        };
        let value =
            value.or_else(|error| self.fail(at, format!("Invalid {ty} literal: {error}")))?;
        Ok(Expr::constant(value, ty.clone()))
    }

    fn parameter(&self, position: usize) -> Expr {
        match &self.parameters[position] {
            Some(ty) => Expr::slot(position, ty.clone()).with_form(Form::Parameter),
            None => Expr::slot(position, Type::Int64).with_form(Form::Undeclared),
        }
    }

    pub(super) fn name(&mut self, name: &str, scope: &Scope<'_>, at: usize) -> Result<Expr> {
        let level = scope.level_of(name);
        if self.in_view && level.is_some_and(|names| names.needs_qualifier(name)) {
            return self.fail(
                at,
                format!("In a view, column {name} must be named with its table's alias"),
            );
        }
        let found = level.map_or(Ok(None), |names| names.find(name));
        match (found.map_err(|error| self.place(at, error))?, name.to_ascii_uppercase()) {
            (Some(value), _) => self.mention(value, name, at),
            (None, upper) if matches!(&*upper, "CURRENT_DATE" | "CURRENT_TIMESTAMP") => {
                self.call(&ast::Call { name: upper, ..Default::default() }, scope, at)
            }
            (None, _) => {
                self.fail(at, format!("Unrecognized name: {name}{}", scope.suggestion(name)))
            }
        }
    }

    pub(super) fn mention(&mut self, value: Expr, name: &str, at: usize) -> Result<Expr> {
        self.note_copies(&value, 1)?;
        self.mentions.extend(value.reads().into_iter().map(|slot| (slot, name.to_owned(), at)));
        Ok(value)
    }

    /// The rows of an array, its element and that element's offset.
    pub(super) fn unnest(&mut self, array: Expr) -> (Node, Expr, Expr) {
        let ty = array.ty.element().cloned().unwrap_or(Type::Int64);
        let (element, offset) = (self.new_slot(), self.new_slot());
        let node = Node::new(Kind::Unnest { array: Box::new(array), element, offset }, Vec::new());
        (node, Expr::slot(element, ty), Expr::slot(offset, Type::Int64))
    }

    /// The array of a value's results for the rows of a plan.
    pub(super) fn array_of_rows(&mut self, node: Node, value: Expr, at: usize) -> Result<Expr> {
        let (ty, column) = (self.array_type(value.ty.clone(), at)?, self.new_slot());
        Ok(self.of_plan(SubqueryKind::Array, node.compute(vec![(column, value)]), Some(column), ty))
    }

    fn of_plan(&mut self, kind: SubqueryKind, plan: Node, column: Option<Slot>, ty: Type) -> Expr {
        let subquery =
            Subquery { id: self.new_slot(), kind, plan, column, constant: false, safe: false };
        Expr::new(Op::Subquery(Box::new(subquery)), Vec::new(), ty)
    }

    /// The rows of IN's subquery become an array, of a type that suits the `needle`.
    pub(super) fn subquery(
        &mut self,
        kind: ast::SubqueryKind,
        query: &ast::Query,
        needle: Option<&Expr>,
        scope: &Scope<'_>,
    ) -> Result<Expr> {
        self.uses.subquery = true;
        let relation = self.query(query, scope)?;
        let (node, at) = (relation.node, query.at);
        match (kind, &relation.columns[..]) {
            (ast::SubqueryKind::Exists, _) => {
                Ok(self.of_plan(SubqueryKind::Exists, node, None, Type::Bool))
            }
            (ast::SubqueryKind::Scalar, [only]) => {
                Ok(self.of_plan(SubqueryKind::Scalar, node, Some(only.slot), only.value.ty.clone()))
            }
            (_, [only]) => {
                let value = only.read();
                let common = needle.and_then(|needle| supertype(&[&value, needle]));
                let value = self.coerce(
                    value,
                    common.as_ref().unwrap_or(&only.value.ty),
                    "The subquery",
                    at,
                )?;
                self.array_of_rows(node, value, at)
            }
            _ => self.fail(at, "This subquery must have one column; use SELECT AS STRUCT for more"),
        }
    }

    fn logic(&mut self, decider: bool, operands: &[ast::Expr], scope: &Scope<'_>) -> Result<Expr> {
        let mut all = Vec::with_capacity(operands.len());
        for operand in operands {
            all.push(self.typed(operand, &Type::Bool, "An operand of AND or OR", scope)?);
        }
        Ok(Expr::logic(decider, all))
    }

    fn between(&mut self, operands: &[ast::Expr], scope: &Scope<'_>, at: usize) -> Result<Expr> {
        let args = self.exprs(operands, scope)?;
        let whole = self.apply("BETWEEN", args, at)?;
        if whole.args[0].as_slot().is_none() {
            return Ok(whole);
        }
        // As two comparisons, it can be a range of keys.
        let side = |name, bound: &Expr| operator(name, vec![whole.args[0].clone(), bound.clone()]);
        Ok(Expr::logic(false, vec![side(">=", &whole.args[1]), side("<=", &whole.args[2])]))
    }

    fn in_list(&mut self, items: &[ast::Expr], scope: &Scope<'_>, at: usize) -> Result<Expr> {
        let items = self.exprs(items, scope)?;
        let (mut items, ty) = self.unify(items, "The operands of IN", at)?;
        let needle = items.remove(0);
        let list = Expr::new(Op::Array, items, self.array_type(ty, at)?);
        self.apply("IN", vec![needle, list], at)
    }

    fn case(
        &mut self,
        subject: Option<&ast::Expr>,
        branches: &[(ast::Expr, ast::Expr)],
        otherwise: Option<&ast::Expr>,
        scope: &Scope<'_>,
        at: usize,
    ) -> Result<Expr> {
        let (mut tests, mut results) = (Vec::new(), Vec::new());
        if let Some(subject) = subject {
            tests.push(self.expr(subject, scope)?);
        }
        for (test, result) in branches {
            tests.push(match subject {
                Some(_) => self.expr(test, scope),
                None => self.typed(test, &Type::Bool, "A condition of CASE", scope),
            }?);
            results.push(self.expr(result, scope)?);
        }
        results.push(otherwise.map_or(Ok(literal(Value::Null)), |ast| self.expr(ast, scope))?);
        let (mut tests, compared) = self.unify(tests, "The values that CASE compares", at)?;
        if !Variable::Equatable.admits(&compared) {
            return self.fail(at, format!("CASE cannot compare values of type {compared}"));
        }
        let (mut results, ty) = self.unify(results, "The results of CASE", at)?;
        let (mut args, last) = (Vec::from_iter(subject.map(|_| tests.remove(0))), results.pop());
        args.extend(tests.into_iter().zip(results).flat_map(<[Expr; 2]>::from).chain(last));
        Ok(Expr::new(Op::Case, args, ty))
    }

    fn cast(
        &mut self,
        ast: &ast::Expr,
        to: &ast::TypeName,
        safe: bool,
        scope: &Scope<'_>,
    ) -> Result<Expr> {
        let (value, to) = (self.expr(ast, scope)?, self.resolve_type(to, ast.at)?);
        self.cast_to(value, &to, safe).map_err(|error| self.place(ast.at, error))
    }

    fn cast_to(&mut self, value: Expr, to: &Type, safe: bool) -> Result<Expr> {
        let is_flexible = value.op == Op::Array && value.form != Form::Computed;
        let parts: Option<Vec<_>> = match to {
            Type::Array(element) if is_flexible => Some(vec![&**element; value.args.len()]),
            Type::Struct(fields) if value.op == Op::Struct && fields.len() == value.args.len() => {
                Some(fields.iter().map(|field| &field.ty).collect())
            }
            _ => None,
        };
        let keeps_digits =
            matches!(&value.form, Form::Decimal(digits) if Numeric::parse(digits).is_some());
        let converted =
            if is_untyped(&value) || value.ty == *to || (keeps_digits && *to == Type::Numeric) {
                self.convert(value, to)?
            } else if let Some(types) = parts.filter(|_| !safe || cost(&value, to).is_some()) {
                let args =
                    value.args.into_iter().zip(types).map(|(arg, ty)| self.cast_to(arg, ty, safe));
                Expr::new(value.op, args.collect::<Result<_>>()?, to.clone())
            } else if can_cast(&value.ty, to) {
                Expr::new(Op::Cast { safe }, vec![value], to.clone())
            } else {
                return Err(Error::invalid(format!("Invalid cast from {} to {to}", value.ty)));
            };
        Ok(converted.with_form(Form::Computed))
    }

    fn interval(
        &mut self,
        amount: &ast::Expr,
        first: &Name,
        last: Option<&Name>,
        scope: &Scope<'_>,
    ) -> Result<Expr> {
        let [from, to] = [first, last.unwrap_or(first)].map(|unit| unit.text.to_ascii_uppercase());
        match (&amount.kind, last) {
            (_, Some(_)) if from == to => {
                self.fail(amount.at, "An INTERVAL's range needs two units")
            }
            (ExprKind::Literal(Value::String(text)), _) => {
                match parse_interval_range(text, &from, &to) {
                    Some(interval) => Ok(Expr::constant(interval, Type::Interval)),
                    None => self.fail(
                        amount.at,
                        format!("Invalid INTERVAL value {text:?} from {from} to {to}"),
                    ),
                }
            }
            (_, None) => {
                let args = vec![self.expr(amount, scope)?, keyword(&from)];
                self.apply("INTERVAL", args, amount.at)
            }
            _ => self.fail(amount.at, "An INTERVAL with a range of units needs a string literal"),
        }
    }

    fn with(
        &mut self,
        variables: &[(Name, ast::Expr)],
        body: &ast::Expr,
        outer: &Scope<'_>,
    ) -> Result<Expr> {
        let (mut scope, mut slots, mut args) =
            (outer.with_columns(Vec::new()), Vec::new(), Vec::new());
        for (name, value) in variables {
            if scope.names.columns.iter().any(|column| column.is(&name.text)) {
                return self
                    .fail(name.at, format!("Duplicate variable name {} in WITH", name.text));
            }
            let (value, slot) = (self.expr(value, &scope)?, self.new_slot());
            scope.names.columns.push(Column::new(&name.text, Expr::slot(slot, value.ty.clone())));
            slots.push(slot);
            args.push(value);
        }
        let ty = args.push_mut(self.expr(body, &scope)?).ty.clone();
        if self
            .aggregates
            .iter()
            .flatten()
            .any(|call| call.expressions().any(|arg| arg.reads_any(&slots)))
        {
            return self
                .fail(body.at, "A variable of WITH cannot be used in an aggregate function");
        }
        Ok(Expr::new(Op::Let(slots), args, ty))
    }
}

pub fn literal(value: Value) -> Expr {
    let (ty, form) = match value {
        Value::Null => (Type::Int64, Form::Untyped),
        Value::Bool(_) => (Type::Bool, Form::Literal),
        Value::String(_) => (Type::String, Form::Literal),
        Value::Bytes(_) => (Type::Bytes, Form::Literal),
        _ => (Type::Int64, Form::Literal),
    };
    Expr::constant(value, ty).with_form(form)
}

pub fn keyword(word: &str) -> Expr {
    Expr::constant(word.to_ascii_uppercase(), Type::String).with_form(Form::Keyword)
}
