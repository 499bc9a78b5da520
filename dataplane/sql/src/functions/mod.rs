//! Every function and operator, each declared once with its signatures and its body.
//!
//! A signature is text, in the form that `docs/functions.md` explains and lists. Names that begin
//! with `$` are for the planner, and SQL cannot call them.

mod aggregate;
mod args;
mod arithmetic;
mod array;
mod binary;
mod cast;
mod comparison;
mod decimal;
mod distribution;
mod format;
mod json;
mod math;
mod net;
pub mod portable;
pub mod proto;
mod reference;
mod regexp;
mod restriction;
mod signature;
mod sketch;
mod string;
mod time;
mod totals;

use std::{
    any::Any,
    collections::BTreeMap,
    fmt,
    sync::{Arc, LazyLock, OnceLock},
};

pub use aggregate::{Accumulator, AggregateBody};
use args::Args;
pub use args::Env;
pub use cast::{can_cast, cast, is_same_shape};
pub use comparison::{equal, is_nan};
pub use reference::function_reference;
pub use signature::{Param, Pattern, Signature, Variable};
pub use time::{Zone, parse_interval_range};
use toji_schema::{Code, Result, Type, Value};

use crate::plan::{Expr, Op};

pub struct Function {
    pub name: &'static str,
    aliases: Vec<&'static str>,
    section: &'static str,
    summary: &'static str,
    pub signatures: Vec<Signature>,
    pub volatility: Volatility,
    pub is_operator: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Volatility {
    Pure,
    /// The same throughout one statement.
    Clock,
    Random,
}

type ScalarFn = dyn Fn(&Args<'_>) -> Result<Value> + Send + Sync;

#[derive(Clone)]
pub enum Body {
    /// A strict function is NULL if any argument is, without running.
    Scalar {
        run: Arc<ScalarFn>,
        strict: bool,
    },
    /// The executor does the work, evaluating only the arguments that it needs.
    Lazy(Op),
    /// The next value of a sequence, or else its state.
    Sequence {
        next: bool,
    },
    Aggregate(AggregateBody),
}

/// A scalar function, with one of its bodies chosen.
#[derive(Clone)]
pub struct Call {
    pub function: &'static Function,
    run: &'static ScalarFn,
    strict: bool,
    /// Its own errors become NULL.
    safe: bool,
    /// What the body made of a constant argument, such as a compiled pattern.
    prepared: OnceLock<Arc<dyn Any + Send + Sync>>,
}

impl PartialEq for Call {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.function, other.function) && self.safe == other.safe
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.function.name)
    }
}

#[derive(Default)]
struct Library {
    functions: Vec<Function>,
    by_name: BTreeMap<&'static str, usize>,
    section: &'static str,
}

static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    let mut library = Library::default();
    let modules = [
        comparison::declare,
        arithmetic::declare,
        aggregate::declare,
        sketch::declare,
        math::declare,
        string::declare,
        format::declare,
        regexp::declare,
        binary::declare,
        array::declare,
        time::declare,
        json::declare,
        net::declare,
        distribution::declare,
    ];
    modules.iter().for_each(|declare| declare(&mut library));
    library
});

impl Library {
    /// Begins a part of the reference.
    fn section(&mut self, title: &'static str) {
        self.section = title;
    }

    /// Declares a function. `names` are its name and then its aliases, with commas between.
    fn function(&mut self, names: &'static str, summary: &'static str) -> &mut Function {
        for name in names.split(", ") {
            let earlier = self.by_name.insert(name, self.functions.len());
            assert!(earlier.is_none(), "{name} is declared once");
        }
        let mut aliases: Vec<_> = names.split(", ").collect();
        self.functions.push_mut(Function {
            name: aliases.remove(0),
            aliases,
            section: self.section,
            summary,
            signatures: Vec::new(),
            volatility: Volatility::Pure,
            is_operator: false,
        })
    }

    fn operator(&mut self, names: &'static str, summary: &'static str) -> &mut Function {
        let function = self.function(names, summary);
        function.is_operator = true;
        function
    }
}

impl Function {
    /// Adds signatures, with semicolons between them, that share a body.
    fn add(&mut self, signatures: &str, body: Body) -> &mut Self {
        self.signatures.extend(Signature::parse_all(signatures, &body));
        self
    }

    fn strict(
        &mut self,
        signatures: &str,
        run: impl Fn(&Args<'_>) -> Result<Value> + Send + Sync + 'static,
    ) -> &mut Self {
        self.add(signatures, Body::Scalar { run: Arc::new(run), strict: true })
    }

    /// Adds signatures whose body sees NULL arguments.
    fn lenient(
        &mut self,
        signatures: &str,
        run: impl Fn(&Args<'_>) -> Result<Value> + Send + Sync + 'static,
    ) -> &mut Self {
        self.add(signatures, Body::Scalar { run: Arc::new(run), strict: false })
    }

    fn volatility(&mut self, volatility: Volatility) -> &mut Self {
        self.volatility = volatility;
        self
    }

    /// A call of one of its scalar signatures, with arguments of just the right types.
    pub fn call(&'static self, body: &'static Body, args: Vec<Expr>, ty: Type, safe: bool) -> Expr {
        let op = match body {
            Body::Scalar { run, strict } => {
                let prepared = OnceLock::new();
                Op::Call(Call { function: self, run: &**run, strict: *strict, safe, prepared })
            }
            Body::Lazy(op) => op.clone(),
            _ => unreachable!("analysis builds the calls of aggregates and sequences"),
        };
        Expr::new(op, args, ty)
    }
}

/// The function or operator with this name, in upper case.
pub fn find(name: &str) -> Option<&'static Function> {
    LIBRARY.by_name.get(name).map(|position| &LIBRARY.functions[*position])
}

/// The names that SQL can call.
pub fn names() -> impl Iterator<Item = &'static str> {
    let is_callable = |(name, at): &(&&str, &usize)| {
        !name.starts_with('$') && !LIBRARY.functions[**at].is_operator
    };
    LIBRARY.by_name.iter().filter(is_callable).map(|(name, _)| *name)
}

/// A call of a function's first signature, with arguments of just the right types.
pub fn operator(name: &str, args: Vec<Expr>) -> Expr {
    let function = find(name).expect("the planner calls only what is declared");
    let signature = &function.signatures[0];
    let ty = signature.result.resolve(&args[0].ty);
    function.call(&signature.body, args, ty, false)
}

/// The value of an expression that evaluates all its arguments, given their values.
pub fn apply(expr: &Expr, values: &[Value], env: &Env<'_>) -> Result<Value> {
    let (result, safe) = match (&expr.op, values) {
        (Op::Call(call), _) if call.strict && values.iter().any(Value::is_null) => {
            return Ok(Value::Null);
        }
        (Op::Call(call), _) => ((call.run)(&Args { values, expr, call, env }), call.safe),
        (Op::Array, _) => return args::array_of(values.iter().cloned()),
        (Op::Struct, _) => return Ok(Value::Struct(values.into())),
        (Op::Cast { safe }, [value]) => {
            (cast(value, &expr.args[0].ty, &expr.ty, env.settings), *safe)
        }
        (Op::Field(position), [Value::Struct(fields)]) => return Ok(fields[*position].clone()),
        (Op::ProtoField { field, presence }, [Value::Bytes(message)]) => {
            return proto::get(message, field, *presence);
        }
        (Op::ProtoSet(paths), [Value::Bytes(message), fields @ ..]) => {
            return proto::set(message, &expr.ty, paths, fields, env.settings);
        }
        // A field of NULL.
        _ => return Ok(Value::Null),
    };
    match result {
        Err(error) if safe && error.code == Code::OutOfRange => Ok(Value::Null),
        result => result,
    }
}
