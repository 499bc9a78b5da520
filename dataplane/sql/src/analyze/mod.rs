//! From a syntax tree to a plan: finds what each name means, and gives each expression a type.

mod call;
mod coerce;
mod constructor;
mod dml;
mod expression;
mod from;
mod hints;
mod insert;
mod message;
mod path;
mod query;
mod routine;
mod row;
mod scope;
mod select;

use std::collections::BTreeSet;

use hints::Hints;
pub use query::Relation;
use query::WithQuery;
pub use routine::Inlined;
use scope::Scope;
use toji_schema::{Code, Error, Result, Schema, Tag, Type};

use crate::{
    plan::{AggregateCall, Dml, Expr, Slot, Traits},
    settings::Settings,
    syntax::{ast::Statement, locate},
};

/// Views and WITH queries are expanded where they are used, so the parser's bounds are not enough.
const MAX_RECURSION: usize = 110;
const MAX_TREE_DEPTH: usize = 160;
const MAX_TREE_SIZE: usize = 1_000_000;
const MAX_SLOTS: usize = 200_000;
const MAX_JOINS: usize = toji_schema::limits::JOINS.most;

pub struct Analyzer<'a> {
    schema: &'a Schema,
    settings: &'a Settings,
    /// What errors are located in. SQL from the schema is not in it.
    text: Option<&'a str>,
    /// The type of each, if it is declared or inferred so far. They have the first slots.
    pub parameters: Vec<Option<Type>>,
    /// Use no index, whatever the hints say.
    pub base_tables: bool,
    /// How many have been given out.
    pub slots: usize,
    pub uses: Uses,
    hints: Hints,
    /// Tables are read with exclusive locks.
    exclusive: bool,
    /// A view must name each column that it reads, with its table's alias.
    in_view: bool,
    with_queries: Vec<WithQuery>,
    /// The aggregates of the SELECT so far, or the name of the place that may have none.
    aggregates: Result<Vec<AggregateCall>, &'static str>,
    /// The columns that names have referred to, and where.
    mentions: Vec<(Slot, String, usize)>,
    /// The calls of users' functions so far, each with its name.
    inlined: Vec<(String, Expr)>,
    recursion: usize,
    /// How many views are being expanded.
    view_depth: usize,
    joins: usize,
    /// The size of all that has been copied.
    copied: usize,
}

/// What a statement depends on.
#[derive(Debug, Default)]
pub struct Uses {
    pub tables: Vec<Tag>,
    /// The names of views and of users' functions.
    pub definitions: BTreeSet<String>,
    pub advances_sequence: bool,
    pub for_update: bool,
    pub clock: bool,
    pub subquery: bool,
    /// The whole query has an ORDER BY.
    pub ordered: bool,
}

impl<'a> Analyzer<'a> {
    pub fn new(
        schema: &'a Schema,
        settings: &'a Settings,
        text: Option<&'a str>,
        parameters: Vec<Option<Type>>,
    ) -> Self {
        Self {
            schema,
            settings,
            text,
            slots: parameters.len(),
            parameters,
            base_tables: false,
            uses: Uses::default(),
            hints: Hints::default(),
            exclusive: false,
            in_view: false,
            with_queries: Vec::new(),
            aggregates: Err("this place"),
            mentions: Vec::new(),
            inlined: Vec::new(),
            recursion: 0,
            view_depth: 0,
            joins: 0,
            copied: 0,
        }
    }

    /// The rows that it returns, and for DML how they become mutations.
    pub fn statement(&mut self, statement: &Statement) -> Result<(Relation, Option<Dml>)> {
        let (relation, dml) = match statement {
            Statement::Query(hints, query) => {
                self.statement_hints(hints)?;
                self.uses.ordered = !query.order_by.is_empty();
                (self.query(query, &Scope::default())?, None)
            }
            Statement::Dml(hints, dml) => {
                self.statement_hints(hints)?;
                self.dml(dml).map(|(relation, dml)| (relation, Some(dml)))?
            }
            Statement::Ddl(_) => {
                return Err(Error::invalid(
                    "DDL is not a query or DML: send it with UpdateDatabaseDdl",
                ));
            }
            Statement::Refused(feature) => return Err(Error::unimplemented(feature)),
        };
        if relation.columns.iter().any(|column| column.value.ty.fields().is_some()) {
            return Err(Error::new(
                Code::Unimplemented,
                "Unsupported query shape: a STRUCT cannot be a column of a result. Select its fields, \
                 or an ARRAY of structs.",
            ));
        }
        self.check_size(relation.node.traits, 0).map(|()| (relation, dml))
    }

    /// The first of so many new slots.
    pub fn new_slots(&mut self, count: usize) -> Slot {
        self.slots += count;
        self.slots - count
    }

    fn new_slot(&mut self) -> Slot {
        self.new_slots(1)
    }

    fn place(&self, at: usize, error: Error) -> Error {
        match self.text {
            Some(text) => locate(error, text, at),
            None => error,
        }
    }

    fn fail<T>(&self, at: usize, message: impl Into<String>) -> Result<T> {
        Err(self.place(at, Error::invalid(message)))
    }

    fn check_size(&self, traits: Traits, at: usize) -> Result<()> {
        if traits.depth > MAX_TREE_DEPTH || self.recursion > MAX_RECURSION {
            self.fail(at, "The statement nests too deeply, counting its views and WITH queries")
        } else if traits.size.max(self.copied) > MAX_TREE_SIZE || self.slots > MAX_SLOTS {
            self.fail(
                at,
                "The statement is too large, counting each use of a view, WITH query or alias",
            )
        } else if self.joins > MAX_JOINS {
            self.fail(
                at,
                format!("Number of joins exceeds the maximum allowed limit of {MAX_JOINS}"),
            )
        } else {
            Ok(())
        }
    }

    /// Analyzes something in a place, which this names, where there may be no aggregate.
    fn without_aggregates<T>(
        &mut self,
        place: &'static str,
        analyze: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = std::mem::replace(&mut self.aggregates, Err(place));
        let analyzed = analyze(self);
        self.aggregates = outer;
        analyzed
    }

    /// Analyzes SQL that is kept in the schema, which sees nothing of the statement.
    fn in_schema<T>(&mut self, analyze: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = (self.text.take(), std::mem::take(&mut self.with_queries));
        let analyzed = self.without_aggregates("a definition in the schema", analyze);
        (self.text, self.with_queries) = outer;
        analyzed
    }
}
