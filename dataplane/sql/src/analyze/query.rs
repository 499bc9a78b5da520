//! Whole queries: WITH, set operations, ORDER BY and LIMIT.

use std::{collections::BTreeMap, rc::Rc};

use toji_schema::{Field, Result, Type, Value};

use super::{
    Analyzer,
    coerce::supertype,
    scope::{Column, Names, Scope},
};
use crate::{
    functions::{Variable, operator},
    plan::{Aggregate, Expr, Form, Kind, Node, Op, SetOperator, Slot, SortKey},
    syntax::{
        ast::{self, Body, ExprKind, OrderKey, Query},
        parse_query,
    },
};

/// The rows of a query.
#[derive(Debug, Clone)]
pub struct Relation {
    pub node: Node,
    pub columns: Vec<Output>,
    /// Each row is the value of its one column, as after SELECT AS STRUCT.
    pub is_value: bool,
}

#[derive(Debug, Clone)]
pub struct Output {
    pub name: String,
    pub slot: Slot,
    /// The slot; or the literal or parameter that it holds, which can still be coerced.
    pub value: Expr,
}

impl Output {
    pub fn new(name: &str, slot: Slot, ty: Type) -> Self {
        Self { name: name.to_owned(), slot, value: Expr::slot(slot, ty) }
    }

    pub fn read(&self) -> Expr {
        Expr::slot(self.slot, self.value.ty.clone())
    }

    pub fn field(&self) -> Field {
        Field::new(&self.name, self.value.ty.clone())
    }
}

impl Relation {
    pub fn named_columns(&self) -> Vec<Column> {
        self.columns.iter().map(|column| Column::new(&column.name, column.read())).collect()
    }

    /// Keeps one of each set of equal rows.
    pub fn distinct(self) -> Self {
        let keys: BTreeMap<_, _> = self.columns.iter().map(|own| (own.slot, own.read())).collect();
        let aggregate = Aggregate { keys: keys.into_iter().collect(), ..Aggregate::default() };
        Self { node: self.node.then(Kind::Aggregate(aggregate)), ..self }
    }
}

pub struct WithQuery {
    name: String,
    query: Rc<Query>,
    /// Its first use takes this, and each later one is analyzed afresh.
    analyzed: Option<Relation>,
    /// If it has random values, the array of its rows, which all its uses share.
    shared: Option<(Expr, bool)>,
}

impl Analyzer<'_> {
    pub(super) fn query(&mut self, query: &Query, scope: &Scope<'_>) -> Result<Relation> {
        self.recursion += 1;
        self.check_size(Default::default(), query.at)?;
        let (visible, exclusive) = (self.with_queries.len(), self.exclusive);
        self.with_clause(query)?;
        self.exclusive |= query.for_update;
        self.uses.for_update |= query.for_update;
        let relation = self.without_aggregates("this place", |this| match &query.body {
            Body::Select(select) => this.select(select, &query.order_by, scope),
            body => this.ordered_body(body, query, scope),
        });
        self.with_queries.truncate(visible);
        (self.exclusive, self.recursion) = (exclusive, self.recursion - 1);
        self.limited(relation?, query)
    }

    fn limited(&mut self, mut relation: Relation, query: &Query) -> Result<Relation> {
        if let Some((count, offset)) = query.limit.as_deref() {
            let terms =
                [count].into_iter().chain(offset).map(|term| self.row_count(term, &Type::Int64));
            relation.node = relation.node.then(Kind::Limit(terms.collect::<Result<_>>()?));
        }
        self.check_size(relation.node.traits, query.at).map(|()| relation)
    }

    fn with_clause(&mut self, query: &Query) -> Result<()> {
        let visible = self.with_queries.len();
        for (name, query) in &query.with {
            if self.with_queries[visible..].iter().any(|other| name.is(&other.name)) {
                return self
                    .fail(name.at, format!("Duplicate alias {} for WITH subquery", name.text));
            }
            let (mut analyzed, mut shared) = (Some(self.query(query, &Scope::default())?), None);
            if let Some(relation) = analyzed.take_if(|relation| relation.node.traits.volatile) {
                let row = self.struct_of(relation.named_columns(), name.at)?;
                shared =
                    Some((self.array_of_rows(relation.node, row, name.at)?, relation.is_value));
            }
            self.with_queries.push(WithQuery {
                name: name.text.clone(),
                query: query.clone(),
                analyzed,
                shared,
            });
        }
        Ok(())
    }

    /// The rows of the WITH query with this name, if one is visible.
    pub(super) fn with_query(&mut self, name: &ast::Name) -> Result<Option<Relation>> {
        let Some(position) = self.with_queries.iter().rposition(|known| name.is(&known.name))
        else {
            return Ok(None);
        };
        let known = &mut self.with_queries[position];
        if let Some((rows, is_value)) = known.shared.clone() {
            self.note_copies(&rows, 1)?;
            return Ok(Some(Relation { is_value, ..self.rows_of_array(rows)? }));
        }
        if let Some(relation) = known.analyzed.take() {
            return Ok(Some(relation));
        }
        let (query, later) = (known.query.clone(), self.with_queries.split_off(position));
        let exclusive = std::mem::take(&mut self.exclusive);
        let relation = self.query(&query, &Scope::default());
        self.with_queries.extend(later);
        self.exclusive = exclusive;
        let relation = relation?;
        self.copied += relation.node.traits.size;
        Ok(Some(relation))
    }

    /// The rows of an array of structs.
    pub(super) fn rows_of_array(&mut self, array: Expr) -> Result<Relation> {
        let (node, row, _) = self.unnest(array);
        let columns = self.fields_of(&row)?.unwrap_or_default();
        Ok(self.project(node, columns))
    }

    /// The rows of a view with this query.
    pub fn view(&mut self, sql: &str) -> Result<Relation> {
        toji_schema::limits::NESTED_VIEWS.check(self.view_depth)?;
        let query = parse_query(sql)?;
        let in_view = std::mem::replace(&mut self.in_view, true);
        self.view_depth += 1;
        let relation = self.in_schema(|this| this.query(&query, &Scope::default()))?;
        (self.in_view, self.view_depth) = (in_view, self.view_depth - 1);
        self.copied += relation.node.traits.size;
        Ok(relation)
    }

    /// Gives each column a slot.
    pub(super) fn project(&mut self, node: Node, columns: Vec<Column>) -> Relation {
        let mut computed = Vec::new();
        let output = |Column { name, value, .. }| {
            let own = value.as_slot().filter(|slot| node.output.contains(slot));
            let slot = own.unwrap_or_else(|| computed.push_mut((self.new_slot(), value.clone())).0);
            match value.form {
                Form::Computed => Output::new(&name, slot, value.ty),
                _ => Output { name, slot, value },
            }
        };
        let columns = columns.into_iter().map(output).collect();
        Relation { node: node.compute(computed), columns, is_value: false }
    }

    /// Converts the columns to these types, which they can be coerced to.
    pub(super) fn conform(
        &mut self,
        relation: Relation,
        types: &[Type],
        at: usize,
    ) -> Result<Relation> {
        let mut columns = Vec::new();
        for (position, (column, ty)) in relation.columns.into_iter().zip(types).enumerate() {
            let value = self.coerce(column.value, ty, &format!("Column {}", position + 1), at)?;
            columns.push(Column::new(column.name, value.with_form(Form::Computed)));
        }
        Ok(Relation { is_value: relation.is_value, ..self.project(relation.node, columns) })
    }

    fn body(&mut self, body: &Body, scope: &Scope<'_>, at: usize) -> Result<Relation> {
        match body {
            Body::Select(select) => self.select(select, &[], scope),
            Body::Nested(query) => self.query(query, scope),
            Body::Set { operator, all, operands } => {
                let mut relations = Vec::new();
                for operand in operands {
                    relations.push(self.body(operand, scope, at)?);
                }
                self.set_operation(*operator, *all, relations, at)
            }
        }
    }

    fn ordered_body(&mut self, body: &Body, query: &Query, outer: &Scope<'_>) -> Result<Relation> {
        let mut relation = self.body(body, outer, query.at)?;
        if !query.order_by.is_empty() {
            let columns = relation.named_columns();
            let names = match relation.is_value {
                true => self.names_of_value(None, columns[0].value.clone())?,
                false => Names::of_columns(None, columns.clone()),
            };
            let keys = self.sort_keys(&query.order_by, &columns, &outer.within(names))?;
            relation.node = relation.node.then(Kind::Sort { keys, keep: Vec::new() });
        }
        Ok(relation)
    }

    fn set_operation(
        &mut self,
        operator: SetOperator,
        all: bool,
        operands: Vec<Relation>,
        at: usize,
    ) -> Result<Relation> {
        let (first, what) = (&operands[0], format!("{operator:?}").to_uppercase());
        if let Some(other) =
            operands.iter().find(|other| other.columns.len() != first.columns.len())
        {
            let counts = format!("{} and {}", first.columns.len(), other.columns.len());
            return self
                .fail(at, format!("Queries in {what} have mismatched column count: {counts}"));
        }
        let (mut outputs, is_value) = (Vec::new(), first.is_value);
        for (position, column) in first.columns.iter().enumerate() {
            let values: Vec<_> =
                operands.iter().map(|operand| &operand.columns[position].value).collect();
            let Some(ty) = supertype(&values) else {
                return self.no_supertype(
                    values.into_iter(),
                    &format!("The values of column {} in {what}", position + 1),
                    at,
                );
            };
            let output = outputs.push_mut(Output::new(&column.name, self.new_slot(), ty));
            if !all || operator != SetOperator::Union {
                self.require_orderable(&output.value, &what, at)?;
            }
        }
        let types: Vec<_> = outputs.iter().map(|output| output.value.ty.clone()).collect();
        let slots_of = |columns: &[Output]| columns.iter().map(|column| column.slot).collect();
        let (mut columns, mut inputs) = (Vec::new(), Vec::new());
        for operand in operands {
            let operand = self.conform(operand, &types, at)?;
            columns.push(slots_of(&operand.columns));
            inputs.push(operand.node);
        }
        let node =
            Node::new(Kind::Set { operator, all, slots: slots_of(&outputs), columns }, inputs);
        let relation = Relation { node, columns: outputs, is_value };
        Ok(if all { relation } else { relation.distinct() })
    }

    /// Grouping, DISTINCT and set operations take the same types that ORDER BY does.
    pub(super) fn require_orderable(&self, value: &Expr, what: &str, at: usize) -> Result<()> {
        if Variable::Orderable.admits(&value.ty) {
            return Ok(());
        }
        self.fail(at, format!("{what} does not support expressions of type {}", value.ty))
    }

    /// The column that an integer literal stands for in GROUP BY or ORDER BY.
    pub(super) fn ordinal(&mut self, ast: &ast::Expr, columns: &[Column]) -> Result<Option<Expr>> {
        let number = match ast.kind {
            ExprKind::Literal(Value::Int64(number)) => number,
            ExprKind::Literal(_) | ExprKind::Float(_) => {
                return self.fail(ast.at, "Cannot GROUP BY or ORDER BY literal values");
            }
            _ => return Ok(None),
        };
        match usize::try_from(number).ok().and_then(|number| columns.get(number.checked_sub(1)?)) {
            Some(column) => self.mention(column.value.clone(), &column.name, ast.at).map(Some),
            None => self.fail(
                ast.at,
                format!("Column number {number} is out of range: there are {}", columns.len()),
            ),
        }
    }

    pub(super) fn sort_keys(
        &mut self,
        keys: &[OrderKey],
        columns: &[Column],
        scope: &Scope<'_>,
    ) -> Result<Vec<SortKey>> {
        let mut all = Vec::new();
        for key in keys {
            let value = self
                .ordinal(&key.value, columns)?
                .map_or_else(|| self.expr(&key.value, scope), Ok)?;
            all.push(self.sort_key(value, key, scope)?);
        }
        Ok(all)
    }

    pub(super) fn sort_key(
        &mut self,
        mut value: Expr,
        key: &OrderKey,
        scope: &Scope<'_>,
    ) -> Result<SortKey> {
        self.require_orderable(&value, "ORDER BY", key.value.at)?;
        if let Some(collation) = &key.collation {
            let name = self.typed(collation, &Type::String, "The name of a collation", scope)?;
            if name.form == Form::Computed {
                return self.fail(
                    collation.at,
                    "COLLATE must be followed by a string literal or a parameter",
                );
            }
            let text =
                self.coerce(value, &Type::String, "What COLLATE is applied to", key.value.at)?;
            value = operator("$COLLATE", vec![text, name]);
        }
        Ok(SortKey { value, descending: key.descending })
    }

    /// A literal or a parameter, perhaps cast, as LIMIT and its like take.
    pub(super) fn row_count(&mut self, ast: &ast::Expr, ty: &Type) -> Result<Expr> {
        let count = self.without_aggregates("LIMIT", |this| {
            this.typed(ast, ty, "A count of rows", &Scope::default())
        })?;
        let mut inner = &count;
        while matches!(inner.op, Op::Cast { .. }) {
            inner = &inner.args[0];
        }
        match &inner.op {
            Op::Const(Value::Null | Value::Int64(..0)) => {
                self.fail(ast.at, "A count of rows cannot be negative or NULL")
            }
            Op::Const(_) | Op::Slot(_) => Ok(count),
            _ => self.fail(ast.at, "A count of rows must be a literal or a parameter"),
        }
    }
}
