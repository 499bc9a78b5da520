use std::rc::Rc;

use toji_schema::{Error, Result, limits};

use super::{
    ast::{
        Aliased, Body, Expr, Hint, Join, JoinKind, Name, OrderKey, Query, Sample, Select,
        SelectItem, SetOperator, Shape, Source, SourceKind,
    },
    lexer::Kind,
    parser::Parser,
};

const SET_OPERATORS: [(&str, SetOperator); 3] = [
    ("UNION", SetOperator::Union),
    ("INTERSECT", SetOperator::Intersect),
    ("EXCEPT", SetOperator::Except),
];

impl Parser<'_> {
    /// Whether the parentheses that come next hold a query, and not an expression or a join
    /// that only begins with one.
    pub fn is_subquery(&self) -> bool {
        let mut ahead = 0;
        while self.is_ahead(ahead, "(") && self.is_ahead(ahead + 1, "(") {
            ahead += 1;
            let after = self.closer(ahead) + 1;
            let goes_on = [")", "UNION", "INTERSECT", "EXCEPT", "ORDER", "LIMIT", "FOR"];
            if !goes_on.iter().any(|word| self.is_ahead(after, word)) {
                return false;
            }
        }
        let begins = |word| self.is_ahead(ahead + 1, word);
        let with_clause = begins("WITH") && !self.is_ahead(ahead + 2, "(");
        self.is("(") && (begins("SELECT") || begins("FROM") || with_clause)
    }

    pub fn query(&mut self) -> Result<Query> {
        self.nested(|parser| {
            let at = parser.at();
            let with = parser.after("WITH", Self::with_queries)?.unwrap_or_default();
            let body = parser.set_operation()?;
            parser.query_ending(with, body, at)
        })
    }

    fn with_queries(&mut self) -> Result<Vec<(Name, Rc<Query>)>> {
        self.list(|parser| {
            let name = parser.name()?;
            parser.expect("AS")?;
            Ok((name, Rc::new(parser.parenthesized(Self::query)?)))
        })
    }

    fn query_ending(
        &mut self,
        with: Vec<(Name, Rc<Query>)>,
        body: Body,
        at: usize,
    ) -> Result<Query> {
        let order_by = self.order_by()?;
        let limit = self.after("LIMIT", |parser| {
            Ok(Box::new((parser.expression()?, parser.after("OFFSET", Self::expression)?)))
        })?;
        let for_update = self.eat("FOR UPDATE");
        if self.is("|>") {
            return Err(self.place(Error::unimplemented("pipe syntax")));
        }
        Ok(Query { with, body, order_by, limit, for_update, at })
    }

    pub fn order_by(&mut self) -> Result<Vec<OrderKey>> {
        let key = |parser: &mut Self| {
            let value = parser.expression()?;
            let collation = parser.after("COLLATE", Self::operand)?;
            let descending = parser.eat_any(&["ASC", "DESC"]) == Some("DESC");
            Ok(OrderKey { value, collation, descending })
        };
        Ok(self.after("ORDER BY", |parser| parser.list(key))?.unwrap_or_default())
    }

    fn set_operation(&mut self) -> Result<Body> {
        let mut operands = vec![self.set_operand()?];
        let mut first = None;
        while let Some((_, operator)) = SET_OPERATORS.iter().find(|(word, _)| self.eat(word)) {
            let this = (*operator, self.expect_any(&["ALL", "DISTINCT"])? == "ALL");
            if *first.get_or_insert(this) != this {
                return Err(self.fail("Different set operations must be parenthesized"));
            }
            self.count(limits::SET_OPERATIONS)?;
            operands.push(self.set_operand()?);
        }
        Ok(match first {
            Some((operator, all)) => Body::Set { operator, all, operands },
            None => operands.remove(0),
        })
    }

    fn set_operand(&mut self) -> Result<Body> {
        if self.is("(") {
            return Ok(Body::Nested(Box::new(self.parenthesized(Self::query)?)));
        }
        let mut select = Box::new(Select { at: self.at(), ..Select::default() });
        if self.eat("FROM") {
            let from = self.joins()?;
            select.from = Some(Source { kind: SourceKind::Refused("pipe syntax"), ..from });
            return Ok(Body::Select(select));
        }
        self.expect("SELECT")?;
        select.distinct = self.eat_any(&["ALL", "DISTINCT"]) == Some("DISTINCT");
        select.shape = match self.eat_any(&["AS STRUCT", "AS VALUE", "AS"]) {
            Some("AS STRUCT") => Shape::Struct,
            Some("AS VALUE") => Shape::Value,
            Some(_) => Shape::Proto(self.path()?),
            None => Shape::Columns,
        };
        select.items = self.select_items()?;
        self.clauses(&mut select)?;
        Ok(Body::Select(select))
    }

    fn clauses(&mut self, select: &mut Select) -> Result<()> {
        select.from = self.after("FROM", Self::joins)?;
        select.filter = self.after("WHERE", Self::expression)?;
        if self.eat("GROUP") {
            select.hints = self.hints()?;
            self.expect("BY")?;
            select.group_by = self.list(Self::expression)?;
            self.check(limits::GROUP_BY_COLUMNS, select.group_by.len())?;
        }
        select.having = self.after("HAVING", Self::expression)?;
        Ok(())
    }

    pub fn select_items(&mut self) -> Result<Vec<SelectItem>> {
        let ends = ["FROM", ")", ";", "UNION", "INTERSECT", "EXCEPT", "ORDER", "LIMIT", "WHERE"];
        let mut items = vec![self.select_item()?];
        while self.eat(",") && !self.is_any(&ends) && self.token(0).kind != Kind::End {
            items.push(self.select_item()?);
        }
        Ok(items)
    }

    fn select_item(&mut self) -> Result<SelectItem> {
        let at = self.at();
        if self.eat("*") {
            return self.star(None, at);
        }
        let value = self.expression()?;
        if self.eat(". *") {
            return self.star(Some(value), at);
        }
        Ok(SelectItem::Value(Aliased { value, alias: self.alias()? }))
    }

    fn star(&mut self, of: Option<Expr>, at: usize) -> Result<SelectItem> {
        let except = if self.is("EXCEPT (") { self.after("EXCEPT", Self::names)? } else { None };
        let replace = self.after("REPLACE (", |parser| {
            parser.list_until(")", |parser| {
                let value = parser.expression()?;
                parser.eat("AS");
                Ok(Aliased { value, alias: Some(parser.name()?) })
            })
        })?;
        let (except, replace) = (except.unwrap_or_default(), replace.unwrap_or_default());
        Ok(SelectItem::Star { of, except, replace, at })
    }

    fn joins(&mut self) -> Result<Source> {
        let first = self.source()?;
        let (mut joins, mut after_comma) = (Vec::new(), false);
        loop {
            after_comma |= self.is(",");
            if after_comma && self.is_any(&["RIGHT", "FULL"]) {
                return Err(self.fail("A RIGHT or FULL JOIN after a comma must be parenthesized"));
            }
            let Some((kind, hints)) = self.join_operator()? else { break };
            let right = self.source()?;
            joins.push(self.join_condition(Join {
                kind,
                right,
                on: None,
                using: vec![],
                hints,
            })?);
        }
        if joins.is_empty() {
            return Ok(first);
        }
        let (at, kind) = (first.at, SourceKind::Joins(Box::new(first), joins));
        Ok(Source { kind, hints: Vec::new(), alias: None, offset: None, sample: None, at })
    }

    fn join_condition(&mut self, mut join: Join) -> Result<Join> {
        if join.kind != JoinKind::Cross {
            join.on = self.after("ON", Self::expression)?;
            if join.on.is_none() {
                join.using = self.after("USING", Self::names)?.unwrap_or_default();
            }
        }
        Ok(join)
    }

    fn join_operator(&mut self) -> Result<Option<(JoinKind, Vec<Hint>)>> {
        if self.eat(",") {
            return Ok(Some((JoinKind::Cross, Vec::new())));
        }
        let kind = match self.eat_any(&["CROSS", "INNER", "LEFT", "RIGHT", "FULL"]) {
            Some("CROSS") => JoinKind::Cross,
            Some("LEFT") => JoinKind::Left,
            Some("RIGHT") => JoinKind::Right,
            Some("FULL") => JoinKind::Full,
            None if !self.is_any(&["JOIN", "HASH JOIN", "LOOKUP JOIN"]) => return Ok(None),
            _ => JoinKind::Inner,
        };
        if !matches!(kind, JoinKind::Cross | JoinKind::Inner) {
            self.eat("OUTER");
        }
        let name = Name { text: "JOIN_METHOD".into(), at: self.at() };
        let method = self.eat_any(&["HASH", "LOOKUP"]).map(|word| Hint {
            name,
            value: if word == "HASH" { "HASH_JOIN" } else { "APPLY_JOIN" }.into(),
        });
        self.expect("JOIN")?;
        Ok(Some((kind, self.hints()?.into_iter().chain(method).collect())))
    }

    fn source(&mut self) -> Result<Source> {
        let at = self.at();
        let kind = if self.is_subquery() {
            let query = |parser: &mut Self| parser.parenthesized(Self::query).map(Box::new);
            SourceKind::Query(self.within(limits::NESTED_SELECTS, query)?)
        } else if self.is("(") {
            let joins = self.parenthesized(|parser| parser.nested(Self::joins))?;
            if !matches!(joins.kind, SourceKind::Joins(..)) {
                return Err(self.fail("Syntax error: Expected a join within the parentheses"));
            }
            SourceKind::Joins(Box::new(joins), Vec::new())
        } else if self.eat("UNNEST") {
            SourceKind::Unnest(Box::new(self.parenthesized(Self::expression)?))
        } else {
            self.named_source()?
        };
        self.source_ending(kind, at)
    }

    fn named_source(&mut self) -> Result<SourceKind> {
        if self.is("GRAPH_TABLE") {
            return Err(self.place(Error::unimplemented("graph queries")));
        }
        let path = self.path()?;
        if !self.is("(") {
            return Ok(SourceKind::Path(path));
        }
        self.table_arguments()?;
        let is_ml = path.text.to_ascii_uppercase().contains("ML.");
        Ok(SourceKind::Refused(if is_ml { "ML" } else { "table functions or change streams" }))
    }

    fn source_ending(&mut self, kind: SourceKind, at: usize) -> Result<Source> {
        let mut hints = self.hints()?;
        let alias = if matches!(kind, SourceKind::Joins(..)) { None } else { self.alias()? };
        hints.extend(self.hints()?);
        let offset = self.after("WITH OFFSET", |parser| {
            Ok(parser.alias()?.unwrap_or(Name { text: "offset".into(), at }))
        })?;
        let sample = self.after("TABLESAMPLE", |parser| {
            let method = parser.name()?;
            parser.parenthesized(|parser| {
                let size = parser.expression()?;
                let percent = parser.expect_any(&["PERCENT", "ROWS"])? == "PERCENT";
                Ok(Box::new(Sample { method, size, percent }))
            })
        })?;
        Ok(Source { kind, hints, alias, offset, sample, at })
    }
}
