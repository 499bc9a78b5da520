//! One SELECT: its list, grouping and DISTINCT.
//!
//! The list, HAVING and ORDER BY are first analyzed over the rows of FROM, with a slot standing for
//! each aggregate. Then their parts that equal a grouping key become that key's slot, and
//! whatever still reads a row of FROM is an error.

use toji_schema::{Result, Type};

use super::{
    Analyzer, Relation,
    scope::{Column, Names, Scope, find_column},
};
use crate::{
    plan::{Aggregate, AggregateCall, Expr, Form, Kind, Node, Slot, SortKey},
    syntax::ast::{self, Aliased, ExprKind, Name, OrderKey, Select, SelectItem, Shape},
};

const MAX_COLUMNS: usize = toji_schema::limits::SELECT_COLUMNS.most;

/// What is evaluated after grouping.
struct Results {
    columns: Vec<Column>,
    having: Vec<Expr>,
    order_by: Vec<SortKey>,
}

impl Analyzer<'_> {
    pub(super) fn select(
        &mut self,
        select: &Select,
        order_by: &[OrderKey],
        outer: &Scope<'_>,
    ) -> Result<Relation> {
        let (node, names) = match &select.from {
            Some(from) => self.source(from, outer, None)?,
            None => self.no_source(select, order_by)?,
        };
        let scope = outer.within(names);
        let node = node.filter(self.condition(select.filter.as_ref(), "WHERE clause", &scope)?);
        let outer_aggregates = std::mem::replace(&mut self.aggregates, Ok(Vec::new()));
        let results = self.results(select, order_by, &scope);
        let calls = std::mem::replace(&mut self.aggregates, outer_aggregates).unwrap_or_default();
        self.finish_select(select, node, calls, results?, &scope)
    }

    fn no_source(&self, select: &Select, order_by: &[OrderKey]) -> Result<(Node, Names)> {
        let has_keys = !select.group_by.is_empty() || !order_by.is_empty();
        if select.distinct || select.filter.is_some() || select.having.is_some() || has_keys {
            return self.fail(
                select.at,
                "Query without FROM clause cannot have DISTINCT, WHERE, GROUP BY, HAVING or ORDER BY",
            );
        }
        Ok((Node::unit(), Names::default()))
    }

    fn results(
        &mut self,
        select: &Select,
        order_by: &[OrderKey],
        scope: &Scope<'_>,
    ) -> Result<Results> {
        let columns = self.select_list(&select.items, scope)?;
        if select.group_by.is_empty() && self.aggregates.as_ref().is_ok_and(Vec::is_empty) {
            self.aggregates =
                Err("HAVING or ORDER BY, unless the SELECT list has one or there is a GROUP BY");
        }
        let aliases = scope.with_columns(columns.clone());
        let having = select
            .having
            .as_ref()
            .map(|ast| self.typed(ast, &Type::Bool, "HAVING clause", &aliases));
        let having = having.transpose()?.map(Expr::conjuncts).unwrap_or_default();
        Ok(Results { order_by: self.sort_keys(order_by, &columns, &aliases)?, columns, having })
    }

    fn finish_select(
        &mut self,
        select: &Select,
        mut node: Node,
        calls: Vec<AggregateCall>,
        mut results: Results,
        scope: &Scope<'_>,
    ) -> Result<Relation> {
        if select.from.is_none() && !calls.is_empty() {
            return self.fail(select.at, "SELECT without FROM clause cannot use aggregation");
        } else if !calls.is_empty() || !select.group_by.is_empty() {
            node = self.group(select, node, calls, &mut results, scope)?;
        } else if select.having.is_some() {
            return self.fail(
                select.at,
                "The HAVING clause requires GROUP BY or aggregation to be present",
            );
        }
        let Results { columns, having, mut order_by } = results;
        let mut relation = self.project(node.filter(having), columns.clone());
        let selected: Vec<_> = relation
            .columns
            .iter()
            .zip(columns)
            .map(|(own, column)| (own.slot, column.value))
            .collect();
        order_by.iter_mut().for_each(|key| key.value.replace(&|part| slot_of(&selected, part)));
        if select.distinct {
            for column in &relation.columns {
                self.require_orderable(&column.value, "SELECT DISTINCT", select.at)?;
            }
            let before = relation.node.output.clone();
            relation = relation.distinct();
            for key in &order_by {
                self.require_visible(
                    &key.value,
                    &before,
                    &relation.node,
                    "not visible after SELECT DISTINCT",
                    select.at,
                )?;
            }
        }
        if !order_by.is_empty() {
            relation.node = relation.node.then(Kind::Sort { keys: order_by, keep: Vec::new() });
        }
        self.shaped(relation, select)
    }

    fn shaped(&mut self, relation: Relation, select: &Select) -> Result<Relation> {
        let coercible = || {
            relation.columns.iter().map(|own| Column::new(&own.name, own.value.clone())).collect()
        };
        let value = match &select.shape {
            Shape::Columns => return Ok(relation),
            Shape::Value if relation.columns.len() == 1 => {
                return Ok(Relation { is_value: true, ..relation });
            }
            Shape::Value => {
                return self.fail(select.at, "SELECT AS VALUE query must have exactly one column");
            }
            Shape::Struct => self.struct_of(relation.named_columns(), select.at)?,
            Shape::Proto(name) => {
                self.message_of(&self.message_type(name)?, coercible(), name.at)?
            }
        };
        let column = Column::new("", value.with_form(Form::Computed));
        Ok(Relation { is_value: true, ..self.project(relation.node, vec![column]) })
    }

    fn group(
        &mut self,
        select: &Select,
        node: Node,
        calls: Vec<AggregateCall>,
        results: &mut Results,
        scope: &Scope<'_>,
    ) -> Result<Node> {
        let aggregated: Vec<_> = calls.iter().map(|call| call.slot).collect();
        let mut keys: Vec<(Slot, Expr)> = Vec::new();
        for ast in &select.group_by {
            let key = self.group_key(ast, &results.columns, scope)?;
            if key.reads_any(&aggregated) {
                return self.fail(
                    ast.at,
                    "GROUP BY cannot refer to a column that contains an aggregate function",
                );
            }
            self.require_orderable(&key, "GROUP BY", ast.at)?;
            if keys.iter().all(|(_, known)| *known != key) {
                let own = key.as_slot().filter(|slot| node.output.contains(slot));
                keys.push((own.unwrap_or_else(|| self.new_slot()), key));
            }
        }
        let (before, streams) = (node.output.clone(), self.group_hints(&select.hints)?);
        let node = node.then(Kind::Aggregate(Aggregate { keys: keys.clone(), calls, streams }));
        let columns = results.columns.iter_mut().map(|column| &mut column.value);
        for value in columns
            .chain(&mut results.having)
            .chain(results.order_by.iter_mut().map(|key| &mut key.value))
        {
            value.replace(&|part| slot_of(&keys, part));
            self.require_visible(
                value,
                &before,
                &node,
                "neither grouped nor aggregated",
                select.at,
            )?;
        }
        Ok(node)
    }

    fn group_key(
        &mut self,
        ast: &ast::Expr,
        columns: &[Column],
        scope: &Scope<'_>,
    ) -> Result<Expr> {
        if let ExprKind::Name(name) = &ast.kind
            && let Some(value) =
                find_column(columns, name).map_err(|error| self.place(ast.at, error))?
        {
            return self.mention(value, name, ast.at);
        }
        self.ordinal(ast, columns)?
            .map_or_else(|| self.without_aggregates("GROUP BY", |this| this.expr(ast, scope)), Ok)
    }

    /// Refuses an expression that reads a slot which `node` has dropped.
    fn require_visible(
        &self,
        value: &Expr,
        before: &[Slot],
        node: &Node,
        why: &str,
        at: usize,
    ) -> Result<()> {
        let is_lost = |slot: &Slot| before.contains(slot) && !node.output.contains(slot);
        let Some(lost) = value.reads().into_iter().find(is_lost) else { return Ok(()) };
        match self.mentions.iter().find(|mention| mention.0 == lost && mention.2 >= at) {
            Some((_, name, at)) => {
                self.fail(*at, format!("The expression references column {name} which is {why}"))
            }
            None => self.fail(at, format!("The expression references a column which is {why}")),
        }
    }

    pub(super) fn select_list(
        &mut self,
        items: &[SelectItem],
        scope: &Scope<'_>,
    ) -> Result<Vec<Column>> {
        let mut columns = Vec::new();
        for item in items {
            match item {
                SelectItem::Value(item) => {
                    columns.push(Column::new(item.name(), self.expr(&item.value, scope)?))
                }
                SelectItem::Star { of, except, replace, at } => {
                    let all = self.star(of.as_ref(), scope, *at)?;
                    columns.extend(self.modified_star(all, except, replace, scope, *at)?);
                }
            }
            if columns.len() > MAX_COLUMNS {
                return self
                    .fail(0, format!("A SELECT list may have at most {MAX_COLUMNS} columns"));
            }
        }
        Ok(columns)
    }

    fn star(
        &mut self,
        of: Option<&ast::Expr>,
        scope: &Scope<'_>,
        at: usize,
    ) -> Result<Vec<Column>> {
        if self.in_view {
            return self.fail(at, "SELECT * is not allowed in a view");
        }
        let mut columns = match of.map(|of| (of, &of.kind)) {
            None => scope.names.columns.clone(),
            Some((_, ExprKind::Name(alias))) if let Some(range) = scope.table_range(alias) => {
                range.columns.clone()
            }
            Some((of, _)) => {
                let value = self.expr(of, scope)?;
                let Some(fields) = self.fields_of(&value)? else {
                    return self
                        .fail(at, format!("Dot-star is not supported for type {}", value.ty));
                };
                fields
            }
        };
        columns.retain(|column| !column.hidden);
        for column in &columns {
            self.mention(column.value.clone(), &column.name, at)?;
        }
        Ok(columns)
    }

    fn modified_star(
        &mut self,
        mut columns: Vec<Column>,
        except: &[Name],
        replace: &[Aliased],
        scope: &Scope<'_>,
        at: usize,
    ) -> Result<Vec<Column>> {
        for name in except {
            if columns.extract_if(.., |column| column.is(&name.text)).count() == 0 {
                return self.fail(
                    name.at,
                    format!("Column {} in SELECT * EXCEPT list does not exist", name.text),
                );
            }
        }
        for item in replace {
            let mut found = columns.iter_mut().filter(|column| column.is(item.name()));
            let (Some(column), None) = (found.next(), found.next()) else {
                return self.fail(
                    item.value.at,
                    format!("SELECT * REPLACE needs exactly one column named {}", item.name()),
                );
            };
            *column = Column::new(item.name(), self.expr(&item.value, scope)?);
        }
        if columns.is_empty() {
            return self.fail(at, "SELECT * expands to zero columns");
        }
        Ok(columns)
    }
}

/// The slot that holds this part of an expression, if one of these does.
fn slot_of(known: &[(Slot, Expr)], part: &Expr) -> Option<Expr> {
    let found = known.iter().find(|(_, value)| value == part && part.as_constant().is_none());
    found.map(|(slot, _)| Expr::slot(*slot, part.ty.clone()))
}
