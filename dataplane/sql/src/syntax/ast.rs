//! The syntax tree of queries and DML. Each `at` is a byte offset in the text.

use std::rc::Rc;

use toji_schema::{Type, Value};

use super::ddl_ast::Ddl;

#[derive(Debug)]
pub enum Statement {
    Query(Vec<Hint>, Query),
    Dml(Vec<Hint>, Box<Dml>),
    Ddl(Box<Ddl>),
    /// Valid GoogleSQL for a feature that is not built, which this names.
    Refused(&'static str),
}

/// One name, or several with dots between them.
#[derive(Debug, Clone)]
pub struct Name {
    pub text: String,
    pub at: usize,
}

impl Name {
    pub fn is(&self, other: &str) -> bool {
        self.text.eq_ignore_ascii_case(other)
    }

    pub fn last(&self) -> &str {
        self.text.rsplit('.').next().unwrap_or_default()
    }
}

#[derive(Debug)]
pub struct Hint {
    pub name: Name,
    pub value: String,
}

#[derive(Debug)]
pub enum TypeName {
    Plain(Type),
    Array(Box<TypeName>),
    Struct(Vec<(String, TypeName)>),
    /// A proto message or enum.
    Named(Name),
}

#[derive(Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub at: usize,
}

#[derive(Debug)]
pub enum ExprKind {
    Literal(Value),
    /// Its text, so that no digit is lost if it becomes a NUMERIC.
    Float(String),
    /// Such as `DATE '2020-01-01'`.
    TypedLiteral(Type, String),
    Name(String),
    Parameter(usize),
    Field(Box<Expr>, Name),
    /// Of a function, or of an operator by its usual spelling.
    Call(Box<Call>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    /// The value and its two bounds.
    Between(Box<[Expr; 3]>),
    /// The value, and then the list.
    InList(Vec<Expr>),
    Case {
        subject: Option<Box<Expr>>,
        branches: Vec<(Expr, Expr)>,
        otherwise: Option<Box<Expr>>,
    },
    Cast {
        value: Box<Expr>,
        to: Box<TypeName>,
        safe: bool,
    },
    Array(Option<Box<TypeName>>, Vec<Expr>),
    Struct(Option<Box<TypeName>>, Vec<Aliased>),
    Tuple(Vec<Expr>),
    Subquery(SubqueryKind, Box<Query>),
    /// The amount, its part, and the last part of a range.
    Interval(Box<Expr>, Box<(Name, Option<Name>)>),
    Lambda(Vec<Name>, Box<Expr>),
    With(Vec<(Name, Expr)>, Box<Expr>),
    Sequence(Name),
    /// A proto message. One in braces within another has no name.
    New(Option<Name>, Vec<Aliased>),
    ReplaceFields(Box<Expr>, Vec<Aliased>),
    Default,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SubqueryKind {
    Scalar,
    Array,
    Exists,
    /// The right side of IN.
    List,
}

#[derive(Debug)]
pub struct Aliased {
    pub value: Expr,
    pub alias: Option<Name>,
}

impl Aliased {
    /// The alias, or else the last name of a path, or else nothing.
    pub fn name(&self) -> &str {
        match (&self.alias, &self.value.kind) {
            (Some(name), _) | (_, ExprKind::Field(_, name)) => &name.text,
            (_, ExprKind::Name(name)) => name,
            _ => "",
        }
    }
}

#[derive(Debug, Default)]
pub struct Call {
    pub name: String,
    pub args: Vec<Expr>,
    pub named_args: Vec<(Name, Expr)>,
    /// `COUNT(*)`.
    pub star: bool,
    pub distinct: bool,
    pub ignore_nulls: Option<bool>,
    /// `HAVING MAX` if true, and `HAVING MIN` if not.
    pub having: Option<(bool, Expr)>,
    pub order_by: Vec<OrderKey>,
    pub limit: Option<Expr>,
    pub hints: Vec<Hint>,
}

impl Call {
    pub fn is_subscript(&self) -> bool {
        matches!(&*self.name, "[]" | "[OFFSET]" | "[ORDINAL]" | "[SAFE_OFFSET]" | "[SAFE_ORDINAL]")
    }
}

#[derive(Debug)]
pub struct OrderKey {
    pub value: Expr,
    pub collation: Option<Expr>,
    pub descending: bool,
}

#[derive(Debug)]
pub struct Query {
    pub with: Vec<(Name, Rc<Query>)>,
    pub body: Body,
    pub order_by: Vec<OrderKey>,
    pub limit: Option<Box<(Expr, Option<Expr>)>>,
    pub for_update: bool,
    pub at: usize,
}

#[derive(Debug)]
pub enum Body {
    Select(Box<Select>),
    Nested(Box<Query>),
    Set { operator: SetOperator, all: bool, operands: Vec<Body> },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SetOperator {
    Union,
    Intersect,
    Except,
}

#[derive(Debug, Default)]
pub struct Select {
    pub distinct: bool,
    pub shape: Shape,
    pub items: Vec<SelectItem>,
    pub from: Option<Source>,
    pub filter: Option<Expr>,
    pub group_by: Vec<Expr>,
    pub having: Option<Expr>,
    pub hints: Vec<Hint>,
    pub at: usize,
}

/// What follows `SELECT AS`.
#[derive(Debug, Default)]
pub enum Shape {
    #[default]
    Columns,
    Struct,
    Value,
    Proto(Name),
}

#[derive(Debug)]
pub enum SelectItem {
    Value(Aliased),
    Star { of: Option<Expr>, except: Vec<Name>, replace: Vec<Aliased>, at: usize },
}

/// An item of a FROM clause.
#[derive(Debug)]
pub struct Source {
    pub kind: SourceKind,
    pub hints: Vec<Hint>,
    pub alias: Option<Name>,
    /// The name of the column of `WITH OFFSET`.
    pub offset: Option<Name>,
    pub sample: Option<Box<Sample>>,
    pub at: usize,
}

#[derive(Debug)]
pub enum SourceKind {
    /// A table, a view, a WITH query or an array.
    Path(Name),
    Query(Box<Query>),
    Unnest(Box<Expr>),
    Joins(Box<Source>, Vec<Join>),
    /// Valid GoogleSQL for a feature that is not built, which this names.
    Refused(&'static str),
}

#[derive(Debug)]
pub struct Join {
    pub kind: JoinKind,
    pub right: Source,
    pub on: Option<Expr>,
    pub using: Vec<Name>,
    pub hints: Vec<Hint>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinKind {
    Cross,
    Inner,
    Left,
    Right,
    Full,
}

#[derive(Debug)]
pub struct Sample {
    pub method: Name,
    pub size: Expr,
    pub percent: bool,
}

#[derive(Debug)]
pub struct Dml {
    pub table: Name,
    pub hints: Vec<Hint>,
    pub alias: Option<Name>,
    pub action: Action,
    pub filter: Option<Expr>,
    pub expected_rows: Option<Expr>,
    pub returning: Vec<SelectItem>,
    /// The name of the column of `WITH ACTION`.
    pub action_column: Option<Name>,
}

#[derive(Debug)]
pub enum Action {
    Insert(Insert),
    Update(Vec<Assignment>),
    Delete,
}

#[derive(Debug)]
pub struct Insert {
    pub columns: Vec<Name>,
    pub rows: InsertRows,
    pub conflict: Option<Conflict>,
}

#[derive(Debug)]
pub enum InsertRows {
    Values(Vec<Vec<Expr>>),
    Query(Query),
}

#[derive(Debug)]
pub enum Conflict {
    OrIgnore,
    OrUpdate,
    /// `DO NOTHING` has no assignments. The filter of `DO UPDATE` is the statement's.
    On {
        columns: Vec<Name>,
        index: Option<Name>,
        assignments: Vec<Assignment>,
    },
}

#[derive(Debug)]
pub enum Assignment {
    Set(Name, Expr),
    /// A statement on an array within the row.
    Nested(Box<Dml>),
}

impl Assignment {
    pub fn target(&self) -> &Name {
        match self {
            Self::Set(target, _) => target,
            Self::Nested(nested) => &nested.table,
        }
    }
}
