use std::ops::Range;

use toji_schema::{Field, Type, Value};

use super::Body;
use crate::syntax::plain_type;

pub struct Signature {
    /// The parameters and the result, as they were declared.
    pub text: (String, String),
    pub params: Vec<Param>,
    /// The parameters that may be given again and again.
    pub repeated: Range<usize>,
    pub result: Pattern,
    pub body: Body,
}

#[derive(Clone)]
pub struct Param {
    pub pattern: Pattern,
    pub name: Option<String>,
    pub named_only: bool,
    pub optional: bool,
    pub default: Option<Value>,
}

#[derive(Clone, PartialEq)]
pub enum Pattern {
    Exact(Type),
    /// All the variables of a signature stand for one type.
    Variable(Variable),
    Any,
    Array(Box<Pattern>),
    /// Applied to each element of the first argument. The body gets the array of its results.
    Lambda(Box<Pattern>),
    /// One of some bare words. The body gets it as a string.
    Keyword(Vec<String>),
    Sequence,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Variable {
    Free,
    Equatable,
    Orderable,
}

impl Variable {
    pub fn admits(self, ty: &Type) -> bool {
        match (self, ty) {
            (Self::Free, _) => true,
            (Self::Equatable, Type::Struct(fields)) => fields.iter().all(|f| self.admits(&f.ty)),
            (_, ty) => {
                !matches!(ty, Type::Array(_) | Type::Struct(_) | Type::Json | Type::Proto(_))
            }
        }
    }
}

impl Pattern {
    fn parse(text: &str) -> Self {
        let inside = |open: &str, close: char| text.strip_prefix(open)?.strip_suffix(close);
        if let Some(element) = inside("ARRAY<", '>') {
            return Self::Array(Box::new(Self::parse(element)));
        }
        if let Some(result) = inside("LAMBDA<", '>') {
            return Self::Lambda(Box::new(Self::parse(result)));
        }
        if let Some(fields) = inside("STRUCT<", '>') {
            let fields = fields.split(' ').filter_map(plain_type).map(|ty| Field::new("", ty));
            return Self::Exact(Type::Struct(fields.collect()));
        }
        if let Some(words) = inside("{", '}') {
            return Self::Keyword(words.split(' ').map(String::from).collect());
        }
        match text {
            "T" => Self::Variable(Variable::Free),
            "EQUATABLE" => Self::Variable(Variable::Equatable),
            "ORDERABLE" => Self::Variable(Variable::Orderable),
            "ANY" => Self::Any,
            "SEQUENCE" => Self::Sequence,
            "DISTRIBUTION" => Self::Exact(crate::spanner_sys::distribution()),
            _ => Self::Exact(plain_type(text).unwrap_or_else(|| panic!("{text} is a type"))),
        }
    }

    /// The type that it stands for, given that of its variable or its ANY.
    pub fn resolve(&self, variable: &Type) -> Type {
        match self {
            Self::Exact(ty) => ty.clone(),
            Self::Variable(_) | Self::Any => variable.clone(),
            Self::Array(element) | Self::Lambda(element) => Type::array(element.resolve(variable)),
            Self::Keyword(_) | Self::Sequence => Type::String,
        }
    }
}

impl Param {
    fn parse(text: &str) -> Self {
        let optional = text.strip_prefix('[').and_then(|text| text.strip_suffix(']'));
        let text = optional.unwrap_or(text);
        let (text, default) = text.split_once(" = ").map_or((text, None), |(a, b)| (a, Some(b)));
        let named_only = text.contains(" => ");
        let named = text.split_once(" => ").or(text.split_once(": "));
        let default = default.map(|text| match text {
            "NULL" => Value::Null,
            "TRUE" | "FALSE" => Value::Bool(text == "TRUE"),
            _ => text.parse::<i64>().map_or_else(|_| text.trim_matches('\'').into(), Value::Int64),
        });
        Self {
            pattern: Pattern::parse(named.map_or(text, |(_, pattern)| pattern)),
            name: named.map(|(name, _)| name.to_owned()),
            named_only,
            optional: optional.is_some() || default.is_some(),
            default,
        }
    }
}

impl Signature {
    /// Parses signatures that have semicolons between them. One with TEXT in it stands for two,
    /// of STRING and of BYTES.
    pub fn parse_all(all: &str, body: &Body) -> Vec<Self> {
        let variants = all.split("; ").flat_map(|text| match text.contains("TEXT") {
            true => ["STRING", "BYTES"].map(|ty| text.replace("TEXT", ty)).to_vec(),
            false => vec![text.to_owned()],
        });
        variants.map(|text| Self::parse(&text, body.clone())).collect()
    }

    fn parse(text: &str, body: Body) -> Self {
        let (text, result) = text.rsplit_once("-> ").expect("a signature has a result");
        let (mut params, mut repeated, mut group) = (Vec::new(), 0..0, None);
        for item in text.trim().split(", ").filter(|item| !item.is_empty()) {
            if item.starts_with('(') {
                group = Some(params.len());
            }
            let bare = item.trim_end_matches("...").trim_matches(['(', ')']);
            // `INTERVAL n part` is two arguments.
            match bare.strip_prefix("INTERVAL INT64 ") {
                Some(parts) => params.extend([Param::parse("INT64"), Param::parse(parts)]),
                None => params.push(Param::parse(bare)),
            }
            if item.ends_with("...") {
                repeated = group.unwrap_or(params.len() - 1)..params.len();
            }
        }
        let text = (text.trim().to_owned(), result.to_owned());
        Self { text, params, repeated, result: Pattern::parse(result), body }
    }
}
