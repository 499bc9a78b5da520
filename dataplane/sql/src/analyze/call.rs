//! Calls of functions and operators, and the choice among their signatures.

use toji_schema::{Code, Error, Result, Type, Value};

use super::{
    Analyzer,
    coerce::{cost, elements, is_untyped, supertype},
    expression::{keyword, literal},
    scope::{Column, Scope},
};
use crate::{
    functions::{self, Body, Function, Param, Pattern, Signature, Volatility},
    plan::{AggregateCall, Expr, Form, Kind, Op, Slot, SortKey},
    syntax::{
        ast::{self, ExprKind, Name},
        suggestion,
    },
};

/// Spanner's functions that belong to features which are not built, by the starts of their names.
const REFUSED: [(&str, &str); 5] = [
    ("PENDING_COMMIT_TIMESTAMP_INT64", "commit timestamps in INT64 columns"),
    ("ML. AI.", "ML"),
    ("SEARCH SCORE SNIPPET TOKEN DEBUG_TOKENLIST", "full-text search"),
    ("APPROX_", "vector indexes"),
    (
        "ELEMENT_ PATH NODES EDGES LABELS PROPERTY_ SOURCE_NODE DESTINATION_NODE IS_FIRST",
        "graph queries",
    ),
];

/// Common GoogleSQL functions that Spanner lacks. It tells them from names that it does not know.
const NOT_IN_SPANNER: &str = "ASCII CBRT CHR CORR COVAR_POP COVAR_SAMP GENERATE_TIMESTAMP_ARRAY \
    IFERROR INITCAP ISERROR JSON_EXTRACT JSON_EXTRACT_ARRAY JSON_EXTRACT_SCALAR LAST_DAY LEFT RAND \
    RANGE_BUCKET REGEXP_INSTR RIGHT STDDEV_POP TRANSLATE UNICODE VAR_POP";

const MAX_AGGREGATES: usize = 1000;

#[derive(Default)]
struct Arguments {
    positional: Vec<Expr>,
    named: Vec<(String, Expr)>,
    /// The array that a lambda is applied to, which is evaluated once, into this slot.
    array: Option<(Slot, Expr)>,
}

enum Argument {
    /// Its place among the positional arguments and then the named ones.
    Given(usize),
    Default(Box<Expr>),
}

/// A signature that suits the arguments.
struct Match {
    signature: &'static Signature,
    /// Each with the type to convert it to.
    arguments: Vec<(Argument, Type)>,
    result: Type,
    cost: u32,
}

/// Puts the arguments in the order of the parameters.
fn arrange<'s>(signature: &'s Signature, given: &Arguments) -> Option<Vec<(&'s Param, Argument)>> {
    let (Signature { params, repeated, .. }, count) = (signature, given.positional.len());
    let extra =
        count.saturating_sub(repeated.end).checked_next_multiple_of(repeated.len()).unwrap_or(0);
    let again = params[repeated.clone()].iter().cycle().take(extra);
    let mut arranged = Vec::new();
    for (position, param) in
        params[..repeated.end].iter().chain(again).chain(&params[repeated.end..]).enumerate()
    {
        let named = given.named.iter().position(|(name, _)| Some(name) == param.name.as_ref());
        arranged.push((
            param,
            match (position < count, named, &param.default) {
                (true, None, _) if !param.named_only => Argument::Given(position),
                (false, Some(named), _) => Argument::Given(count + named),
                (false, None, Some(Value::String(word)))
                    if matches!(param.pattern, Pattern::Keyword(_)) =>
                {
                    Argument::Default(keyword(word).into())
                }
                (false, None, Some(default)) => Argument::Default(literal(default.clone()).into()),
                (false, None, None) if param.optional => continue,
                _ => return None,
            },
        ));
    }
    let used = arranged.iter().filter(|(_, source)| matches!(source, Argument::Given(_))).count();
    (used == count + given.named.len()).then_some(arranged)
}

fn try_signature(signature: &'static Signature, given: &Arguments) -> Option<Match> {
    let arranged = arrange(signature, given)?;
    let all: Vec<_> =
        given.positional.iter().chain(given.named.iter().map(|named| &named.1)).collect();
    let pairs = arranged.iter().map(|(param, source)| match source {
        Argument::Given(at) => (&param.pattern, all[*at]),
        Argument::Default(value) => (&param.pattern, &**value),
    });
    let (mut direct, mut inner, mut variables) = (Vec::new(), Vec::new(), Vec::new());
    for (pattern, arg) in pairs.clone() {
        match pattern {
            Pattern::Variable(variable) => {
                direct.push(arg);
                variables.push(variable);
            }
            Pattern::Array(element) | Pattern::Lambda(element)
                if let Pattern::Variable(variable) = &**element =>
            {
                inner.extend(elements(arg));
                variables.push(variable);
            }
            _ => {}
        }
    }
    let variable = supertype(&inner.iter().chain(direct).collect::<Vec<_>>())?;
    let (mut total, mut types) = (0, Vec::new());
    for (pattern, arg) in pairs {
        let ty = match pattern {
            Pattern::Any => arg.ty.clone(),
            Pattern::Array(any) if **any == Pattern::Any => {
                pattern.resolve(arg.ty.element().unwrap_or(&arg.ty))
            }
            _ => pattern.resolve(&variable),
        };
        total += match (pattern, &arg.form, arg.as_constant()) {
            (Pattern::Keyword(words), Form::Keyword, Some(Value::String(word))) => {
                words.iter().any(|known| *known == **word).then_some(0)
            }
            (Pattern::Lambda(_), Form::Lambda, _) => (arg.ty == ty).then_some(0),
            (Pattern::Sequence, Form::Sequence, _) => Some(0),
            (Pattern::Keyword(_) | Pattern::Lambda(_) | Pattern::Sequence, ..) => None,
            _ => cost(arg, &ty),
        }?;
        types.push(ty);
    }
    let result = signature.result.resolve(&variable);
    let nests_arrays =
        types.iter().chain([&result]).any(|ty| ty.element().and_then(Type::element).is_some());
    let arguments = arranged.into_iter().map(|(_, source)| source).zip(types).collect();
    (!nests_arrays && variables.iter().all(|own| own.admits(&variable))).then_some(Match {
        signature,
        arguments,
        result,
        cost: total,
    })
}

fn no_match(function: &Function, given: &Arguments) -> String {
    let describe = |arg: &Expr| match (&arg.form, arg.as_constant()) {
        (Form::Keyword, Some(Value::String(word))) => word.to_string(),
        (Form::Lambda, _) => "LAMBDA".to_owned(),
        _ if is_untyped(arg) => "NULL".to_owned(),
        _ => arg.ty.to_string(),
    };
    let named = given.named.iter().map(|(name, arg)| format!("{name} => {}", describe(arg)));
    let types: Vec<_> = given.positional.iter().map(describe).chain(named).take(20).collect();
    let known: Vec<_> =
        function.signatures.iter().map(|signature| format!("({})", signature.text.0)).collect();
    format!(
        "No matching signature for {} {} for argument types: {}. Supported signatures: {}",
        if function.is_operator { "operator" } else { "function" },
        function.name,
        types.join(", "),
        known.join("; ")
    )
}

impl Analyzer<'_> {
    fn function(&self, name: &str, at: usize) -> Result<&'static Function> {
        let is_refused =
            |(starts, _): &&(&str, _)| starts.split(' ').any(|start| name.starts_with(start));
        match functions::find(name).filter(|_| !name.starts_with('$')) {
            Some(function) => Ok(function),
            None if name == "PENDING_COMMIT_TIMESTAMP" => self.fail(
                at,
                "PENDING_COMMIT_TIMESTAMP() can only be the whole value of a TIMESTAMP column in DML",
            ),
            None if NOT_IN_SPANNER.split(' ').any(|known| known == name) => {
                Err(self.place(at, Error::new(Code::Unimplemented, format!("Unsupported built-in function: {name}"))))
            }
            None if let Some((_, feature)) = REFUSED.iter().find(is_refused) => {
                Err(self.place(at, Error::unimplemented(format!("{feature}, which {name} is for"))))
            }
            None => {
                let defined = self.schema.routines.iter().map(|routine| &*routine.name);
                let nearest = suggestion(name, defined.chain(functions::names().map(|own| own as _)));
                self.fail(at, format!("Function not found: {name}{nearest}"))
            }
        }
    }

    /// A call of a scalar function whose arguments are already analyzed.
    pub(super) fn apply(&mut self, name: &str, positional: Vec<Expr>, at: usize) -> Result<Expr> {
        let function = functions::find(name).expect("analysis applies only what is declared");
        self.scalar(function, Arguments { positional, ..Default::default() }, false, at)
    }

    pub(super) fn call(&mut self, call: &ast::Call, scope: &Scope<'_>, at: usize) -> Result<Expr> {
        self.function_hints(&call.hints)?;
        let (safe, schema) = (call.name.strip_prefix("SAFE."), self.schema);
        let name = safe.unwrap_or(&call.name);
        let is_modified = call.star
            || call.distinct
            || call.ignore_nulls.is_some()
            || call.having.is_some()
            || !call.order_by.is_empty()
            || call.limit.is_some();
        if let Some(routine) =
            schema.routine_named(name).filter(|_| functions::find(name).is_none())
        {
            if safe.is_some() || is_modified {
                let name = &routine.name;
                return self.fail(at, format!("Function {name} takes no modifier, nor SAFE."));
            }
            return self.call_routine(routine, call, scope, at);
        }
        let function = self.function(name, at)?;
        if matches!(function.signatures[0].body, Body::Aggregate(_)) {
            return self.aggregate(function, call, safe.is_some(), scope, at);
        }
        if is_modified {
            return self.fail(
                at,
                format!("{} is not an aggregate function, so it takes no modifier", function.name),
            );
        }
        let arguments = self.arguments(function, call, scope)?;
        self.scalar(function, arguments, safe.is_some(), at)
    }

    fn arguments(
        &mut self,
        function: &Function,
        call: &ast::Call,
        scope: &Scope<'_>,
    ) -> Result<Arguments> {
        let mut all = Arguments::default();
        for arg in &call.args {
            let patterns = |ahead: usize| {
                let position = all.positional.len() + ahead;
                function
                    .signatures
                    .iter()
                    .filter_map(move |own| Some(&own.params.get(position)?.pattern))
            };
            let is_keyword =
                |ahead| patterns(ahead).any(|pattern| matches!(pattern, Pattern::Keyword(_)));
            let value = match &arg.kind {
                ExprKind::Name(word) if is_keyword(0) => Ok(keyword(word)),
                ExprKind::Interval(amount, units) if is_keyword(1) && units.1.is_none() => {
                    all.positional.push(self.expr(amount, scope)?);
                    Ok(keyword(&units.0.text))
                }
                ExprKind::Lambda(names, body) if all.positional.len() == 1 => {
                    let is_test = patterns(0)
                        .any(|own| *own == Pattern::Lambda(Box::new(Pattern::Exact(Type::Bool))));
                    self.lambda(&mut all, call, (names, body), is_test, scope)
                }
                ExprKind::Sequence(name) => {
                    Ok(Expr::constant(&*name.text, Type::String).with_form(Form::Sequence))
                }
                ExprKind::Subquery(kind @ ast::SubqueryKind::List, query) => {
                    self.subquery(*kind, query, all.positional.first(), scope)
                }
                _ if function.name == "IN" && all.positional.len() == 1 => {
                    self.flattened(arg, scope)
                }
                _ => self.expr(arg, scope),
            };
            all.positional.push(value?);
        }
        for (name, value) in &call.named_args {
            all.named.push((name.text.to_ascii_lowercase(), self.expr(value, scope)?));
        }
        Ok(all)
    }

    /// The array of a lambda's results for the elements of the first argument.
    fn lambda(
        &mut self,
        all: &mut Arguments,
        call: &ast::Call,
        (names, body): (&[Name], &ast::Expr),
        is_test: bool,
        outer: &Scope<'_>,
    ) -> Result<Expr> {
        let ty = Type::array(all.positional[0].ty.element().cloned().unwrap_or(Type::Int64));
        let array =
            self.coerce(all.positional.remove(0), &ty, "The argument before a lambda", body.at)?;
        if names.len() > 2 {
            return self.fail(body.at, "A lambda takes an element, and perhaps its offset");
        }
        let slot = self.new_slot();
        all.positional.push(Expr::slot(slot, ty.clone()));
        all.array = Some((slot, array));
        let (mut node, element, offset) = self.unnest(Expr::slot(slot, ty));
        let scope = outer.with_columns(
            names
                .iter()
                .zip([element, offset])
                .map(|(name, value)| Column::new(&name.text, value))
                .collect(),
        );
        let mut value = self.without_aggregates("a lambda", |this| match is_test {
            true => this.typed(body, &Type::Bool, "The lambda's result", &scope),
            false => this.expr(body, &scope),
        })?;
        // A search stops at the first element that it finds.
        if call.name.ends_with("ARRAY_INCLUDES") {
            let test = std::mem::replace(&mut value, literal(true.into()));
            node = node.filter(vec![test]).then(Kind::Limit(vec![literal(Value::Int64(1))]));
        }
        let mut results = self.array_of_rows(node, value, body.at)?.with_form(Form::Lambda);
        if let Op::Subquery(subquery) = &mut results.op {
            subquery.safe = call.name.starts_with("SAFE.");
        }
        Ok(results)
    }

    /// The nearest signature, the arguments converted for it, and the type of the result.
    fn resolve(
        &mut self,
        function: &'static Function,
        given: Arguments,
        at: usize,
    ) -> Result<(&'static Body, Vec<Expr>, Type)> {
        let matches =
            function.signatures.iter().filter_map(|signature| try_signature(signature, &given));
        let Some(best) = matches.min_by_key(|found| found.cost) else {
            return self.fail(at, no_match(function, &given));
        };
        function.check(&given.positional, self.settings).map_err(|error| self.place(at, error))?;
        let given =
            given.positional.into_iter().chain(given.named.into_iter().map(|named| named.1));
        let (mut given, mut args): (Vec<_>, _) = (given.map(Some).collect(), Vec::new());
        for (source, ty) in best.arguments {
            let arg = match source {
                Argument::Given(at) => given[at].take().expect("each is used once"),
                Argument::Default(value) => *value,
            };
            // A test for NULL says nothing of a parameter's type.
            let arg = if function.name == "IS NULL" { Ok(arg) } else { self.convert(arg, &ty) };
            args.push(arg.map_err(|error| self.place(at, error))?);
        }
        Ok((&best.signature.body, args, best.result))
    }

    fn scalar(
        &mut self,
        function: &'static Function,
        mut given: Arguments,
        safe: bool,
        at: usize,
    ) -> Result<Expr> {
        let array = given.array.take();
        let (body, args, ty) = self.resolve(function, given, at)?;
        self.uses.clock |= function.volatility == Volatility::Clock;
        if let Body::Sequence { next } = body {
            let Some(Value::String(name)) = args.first().and_then(Expr::as_constant) else {
                return self.fail(at, format!("{} takes a literal name", function.name));
            };
            let sequence = match function.name {
                "GET_TABLE_COLUMN_IDENTITY_STATE" => self.schema.identity_named(name),
                _ => self.schema.sequence_named(name),
            };
            let Some(sequence) = sequence else {
                return self.fail(at, format!("Sequence not found: {name}"));
            };
            self.uses.advances_sequence |= next;
            return Ok(Expr::new(
                Op::Sequence { sequence: Box::new(sequence.clone()), next: *next },
                vec![],
                ty,
            ));
        }
        let call = function.call(body, args, ty.clone(), safe);
        Ok(match array {
            Some((slot, array)) => Expr::new(Op::Let(vec![slot]), vec![array, call], ty),
            None if function.name == "ERROR" => call.with_form(Form::Untyped),
            None => call,
        })
    }

    fn aggregate(
        &mut self,
        function: &'static Function,
        ast: &ast::Call,
        safe: bool,
        scope: &Scope<'_>,
        at: usize,
    ) -> Result<Expr> {
        if let Err(place) = self.aggregates {
            return self
                .fail(at, format!("Aggregate function {} not allowed in {place}", function.name));
        }
        let (mut call, ty) = self.without_aggregates("another aggregate function", |this| {
            this.aggregate_call(function, ast, scope, at)
        })?;
        call.safe = safe;
        let Ok(known) = &mut self.aggregates else { unreachable!("aggregates are allowed here") };
        if known.len() == MAX_AGGREGATES {
            return self.fail(at, format!("A SELECT may have at most {MAX_AGGREGATES} aggregates"));
        }
        let slots: Vec<_> = known.iter().map(|call| call.slot).collect();
        if call.expressions().any(|arg| arg.reads_any(&slots)) {
            return self.fail(at, "Aggregations of aggregations are not allowed");
        }
        let is_plain =
            |call: &AggregateCall| call.having.is_none() && !call.body.collects && !call.safe;
        let is_same = |other: &&AggregateCall| {
            is_plain(other)
                && is_plain(&call)
                && (other.name, other.distinct, &other.args)
                    == (call.name, call.distinct, &call.args)
        };
        let slot = known.iter().find(is_same).map(|same| same.slot);
        Ok(Expr::slot(slot.unwrap_or_else(|| known.push_mut(call).slot), ty))
    }

    fn aggregate_call(
        &mut self,
        function: &'static Function,
        ast: &ast::Call,
        scope: &Scope<'_>,
        at: usize,
    ) -> Result<(AggregateCall, Type)> {
        let name = function.name;
        let mut given = self.arguments(function, ast, scope)?;
        if ast.star && name == "COUNT" && !ast.distinct {
            given.positional.push(literal(true.into()));
        }
        let (Body::Aggregate(body), args, ty) = self.resolve(function, given, at)? else {
            unreachable!("all its signatures are aggregates");
        };
        if ast.distinct {
            self.require_orderable(&args[0], "DISTINCT", at)?;
        }
        if !body.collects && (!ast.order_by.is_empty() || ast.limit.is_some()) {
            return self.fail(at, format!("{name} does not take ORDER BY or LIMIT"));
        }
        if ast.ignore_nulls.is_some()
            && !matches!(name, "ARRAY_AGG" | "ARRAY_CONCAT_AGG" | "STRING_AGG")
        {
            return self.fail(at, format!("{name} does not take IGNORE NULLS or RESPECT NULLS"));
        }
        let mut order_by = Vec::new();
        for key in &ast.order_by {
            let value = self.expr(&key.value, scope)?;
            if ast.distinct && !args.contains(&value) {
                return self.fail(
                    key.value.at,
                    "With DISTINCT, an aggregate can only ORDER BY its argument",
                );
            }
            order_by.push(self.sort_key(value, key, scope)?);
        }
        let mut having = None;
        if let Some((descending, key)) = &ast.having {
            let key =
                having.insert(SortKey { value: self.expr(key, scope)?, descending: *descending });
            self.require_orderable(&key.value, "HAVING MAX or MIN", at)?;
        }
        let limit =
            ast.limit.as_ref().map(|limit| self.row_count(limit, &Type::Int64)).transpose()?;
        let ignore_nulls = name != "ARRAY_AGG" || ast.ignore_nulls == Some(true);
        let (slot, distinct) = (self.new_slot(), ast.distinct);
        Ok((
            AggregateCall {
                slot,
                name,
                body,
                args,
                safe: false,
                distinct,
                ignore_nulls,
                having,
                order_by,
                limit,
            },
            ty,
        ))
    }
}
