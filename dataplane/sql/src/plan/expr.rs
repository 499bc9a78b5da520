use std::sync::Arc;

use prost_reflect::FieldDescriptor;
use serde::{Deserialize, Serialize};
use toji_schema::{Sequence, Type, Value};

use super::{Node, Slot, Slots, Traits};
use crate::functions::{Call, Volatility};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Expr {
    pub op: Op,
    pub args: Vec<Expr>,
    pub ty: Type,
    #[serde(skip)]
    pub form: Form,
    pub traits: Traits,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Op {
    Const(Value),
    Slot(Slot),

    // These evaluate all their arguments first.
    Call(Call),
    Cast {
        safe: bool,
    },
    Array,
    Struct,
    Field(usize),

    // These evaluate only the arguments that they need.
    /// OR if the value that decides it is true, and AND if it is false.
    Logic {
        decider: bool,
    },
    /// Perhaps a subject, then pairs of a test and a result, then the result for no match.
    Case,
    Coalesce,
    /// The last argument, with each slot set to the argument in its place.
    Let(Vec<Slot>),

    // These cannot be sent to another pod. They must come last, or the others would be misnumbered.
    /// A field of a message, or with `presence` whether it is set.
    #[serde(skip)]
    ProtoField {
        field: FieldDescriptor,
        presence: bool,
    },
    /// The first argument, a message, with the field at each path set to a later argument.
    #[serde(skip)]
    ProtoSet(Vec<Vec<FieldDescriptor>>),
    #[serde(skip)]
    Subquery(Box<Subquery>),
    /// Its next value, or else its state.
    #[serde(skip)]
    Sequence {
        sequence: Box<Sequence>,
        next: bool,
    },
    /// The rows of a table of SPANNER_SYS, as an array of structs.
    #[serde(skip)]
    System(crate::SysTable),
}

/// How an expression was written, which decides what it may be coerced to.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Form {
    #[default]
    Computed,
    Literal,
    /// A floating-point literal, with its digits.
    Decimal(Arc<str>),
    /// `NULL` or `ERROR(…)`, which can be of any type, and is INT64 until told.
    Untyped,
    Parameter,
    /// A parameter whose type is to be inferred.
    Undeclared,
    /// An argument that is a bare word, such as `DAY`, held as a string.
    Keyword,
    /// An argument that was a lambda, held as the array of its results.
    Lambda,
    /// An argument that names a sequence, held as a string.
    Sequence,
}

#[derive(Debug, Clone)]
pub struct Subquery {
    /// Copies of one subquery share it.
    pub id: usize,
    pub kind: SubqueryKind,
    pub plan: Node,
    pub column: Option<Slot>,
    /// It reads nothing of a row outside it, so it is run once.
    pub constant: bool,
    /// An error in evaluating it gives NULL.
    pub safe: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SubqueryKind {
    Scalar,
    Array,
    Exists,
}

impl PartialEq for Subquery {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl PartialEq for Expr {
    fn eq(&self, other: &Self) -> bool {
        self.op == other.op && self.ty == other.ty && self.args == other.args
    }
}

impl Expr {
    pub fn new(op: Op, args: Vec<Expr>, ty: Type) -> Self {
        let own = match &op {
            Op::Subquery(subquery) => Traits { waits: true, ..subquery.plan.traits },
            Op::Sequence { .. } | Op::System(_) => {
                Traits { waits: true, volatile: true, ..Traits::default() }
            }
            Op::Call(call) => Traits {
                volatile: call.function.volatility == Volatility::Random,
                ..Traits::default()
            },
            _ => Traits::default(),
        };
        let traits = Traits::above(args.iter().map(|arg| arg.traits).chain([own]));
        Self { op, args, ty, form: Form::Computed, traits }
    }

    pub fn constant(value: impl Into<Value>, ty: Type) -> Self {
        Self::new(Op::Const(value.into()), Vec::new(), ty)
    }

    pub fn null(ty: Type) -> Self {
        Self::constant(Value::Null, ty)
    }

    pub fn slot(slot: Slot, ty: Type) -> Self {
        Self::new(Op::Slot(slot), Vec::new(), ty)
    }

    pub fn logic(decider: bool, operands: Vec<Expr>) -> Self {
        Self::new(Op::Logic { decider }, operands, Type::Bool)
    }

    /// A field of a struct.
    pub fn field(self, position: usize) -> Self {
        let ty = self.ty.fields().expect("only a struct has fields")[position].ty.clone();
        Self::new(Op::Field(position), vec![self], ty)
    }

    pub fn with_form(self, form: Form) -> Self {
        Self { form, ..self }
    }

    pub fn as_slot(&self) -> Option<Slot> {
        if let Op::Slot(slot) = self.op { Some(slot) } else { None }
    }

    pub fn as_constant(&self) -> Option<&Value> {
        if let Op::Const(value) = &self.op { Some(value) } else { None }
    }

    /// The name of the function or operator, and its arguments.
    pub fn as_call(&self) -> Option<(&'static str, &[Expr])> {
        if let Op::Call(call) = &self.op { Some((call.function.name, &self.args)) } else { None }
    }

    /// The conditions that must all hold for this one to.
    pub fn conjuncts(self) -> Vec<Expr> {
        match self.op {
            Op::Logic { decider: false } => {
                self.args.into_iter().flat_map(Self::conjuncts).collect()
            }
            Op::Const(Value::Bool(true)) => Vec::new(),
            _ => vec![self],
        }
    }

    /// Visits this expression and its arguments, but not the plans of subqueries.
    pub fn visit<'a>(&'a self, visitor: &mut impl FnMut(&'a Expr)) {
        visitor(self);
        self.args.iter().for_each(|arg| arg.visit(visitor));
    }

    pub fn subqueries(&self) -> Vec<&Subquery> {
        let mut all = Vec::new();
        if self.traits.waits {
            self.visit(&mut |expr| {
                if let Op::Subquery(subquery) = &expr.op {
                    all.push(&**subquery);
                }
            });
        }
        all
    }

    pub(super) fn own_reads(&self, slots: &mut Slots) {
        self.visit(&mut |expr| slots.extend(expr.as_slot()));
    }

    /// Whether another pod can evaluate it, with no other row and no proto bundle.
    pub fn is_portable(&self) -> bool {
        fn needs_bundle(ty: &Type) -> bool {
            match ty {
                Type::Array(element) => needs_bundle(element),
                Type::Struct(fields) => fields.iter().any(|field| needs_bundle(&field.ty)),
                _ => matches!(ty, Type::Proto(_) | Type::Enum(_)),
            }
        }
        let is_plain = !self.traits.waits && !self.traits.volatile && !needs_bundle(&self.ty);
        is_plain && self.args.iter().all(Self::is_portable)
    }

    /// Every slot that it reads, in subqueries too.
    pub fn reads(&self) -> Slots {
        let mut slots: Slots =
            self.subqueries().into_iter().flat_map(|own| own.plan.reads()).collect();
        self.own_reads(&mut slots);
        slots
    }

    pub fn reads_any(&self, slots: &[Slot]) -> bool {
        self.reads().iter().any(|slot| slots.contains(slot))
    }

    /// Replaces the outermost parts for which `with` gives another, in subqueries too.
    pub fn replace(&mut self, with: &impl Fn(&Expr) -> Option<Expr>) {
        if let Some(other) = with(self) {
            *self = other;
        } else if let Op::Subquery(subquery) = &mut self.op {
            subquery.plan.replace(with);
        } else {
            self.args.iter_mut().for_each(|arg| arg.replace(with));
        }
    }
}
