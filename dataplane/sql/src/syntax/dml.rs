use toji_schema::Result;

use super::{
    ast::{Action, Assignment, Conflict, Dml, Expr, ExprKind, Insert, InsertRows, Name},
    parser::Parser,
};

impl Parser<'_> {
    pub fn dml(&mut self) -> Result<Box<Dml>> {
        let verb = self.expect_any(&["INSERT", "UPDATE", "DELETE"])?;
        let mut conflict = None;
        if verb == "INSERT" {
            if self.eat_any(&["OR IGNORE", "IGNORE"]).is_some() {
                conflict = Some(Conflict::OrIgnore);
            } else if self.eat_any(&["OR UPDATE", "UPDATE"]).is_some() {
                conflict = Some(Conflict::OrUpdate);
            }
            self.eat("INTO");
        } else if verb == "DELETE" {
            self.eat("FROM");
        }
        let (table, hints) = (self.path()?, self.hints()?);
        let alias = if verb == "INSERT" { self.after("AS", Self::name)? } else { self.alias()? };
        let action = match verb {
            "INSERT" => Action::Insert(self.insert(conflict)?),
            "UPDATE" => Action::Update(self.assignments()?),
            _ => Action::Delete,
        };
        let may_filter = match &action {
            Action::Insert(Insert { conflict: Some(Conflict::On { assignments, .. }), .. }) => {
                !assignments.is_empty()
            }
            Action::Insert(_) => false,
            _ if self.is("WHERE") => true,
            _ => return Err(self.fail(format!("{verb} must have a WHERE clause"))),
        };
        let filter = if may_filter { self.after("WHERE", Self::expression)? } else { None };
        let expected_rows = self.after("ASSERT_ROWS_MODIFIED", Self::operand)?;
        let (action_column, returning) = self
            .after("THEN RETURN", |parser| {
                let default = Name { text: "ACTION".into(), at: parser.at() };
                let name =
                    |parser: &mut Self| Ok(parser.after("AS", Self::name)?.unwrap_or(default));
                Ok((parser.after("WITH ACTION", name)?, parser.select_items()?))
            })?
            .unwrap_or_default();
        Ok(Box::new(Dml {
            table,
            hints,
            alias,
            action,
            filter,
            expected_rows,
            returning,
            action_column,
        }))
    }

    fn insert(&mut self, mut conflict: Option<Conflict>) -> Result<Insert> {
        let columns = if self.is("(") && !self.is_subquery() { self.names()? } else { Vec::new() };
        let rows = if self.eat("VALUES") {
            let row = |parser: &mut Self| parser.list(Self::value_or_default);
            InsertRows::Values(self.list(|parser| parser.parenthesized(row))?)
        } else {
            InsertRows::Query(self.query()?)
        };
        if conflict.is_none() && self.eat("ON CONFLICT") {
            let columns = if self.is("(") { self.names()? } else { Vec::new() };
            let index = match columns.is_empty() {
                true => self.after("ON UNIQUE CONSTRAINT", Self::path)?,
                false => None,
            };
            let updates = self.expect_any(&["DO NOTHING", "DO UPDATE"])? == "DO UPDATE";
            let assignments = if updates { self.assignments()? } else { Vec::new() };
            conflict = Some(Conflict::On { columns, index, assignments });
        }
        Ok(Insert { columns, rows, conflict })
    }

    fn assignments(&mut self) -> Result<Vec<Assignment>> {
        self.expect("SET")?;
        self.list(|parser| {
            if parser.is("(") {
                return parser
                    .parenthesized(|inner| inner.nested(Self::dml))
                    .map(Assignment::Nested);
            }
            let target = parser.path()?;
            parser.expect("=")?;
            Ok(Assignment::Set(target, parser.value_or_default()?))
        })
    }

    fn value_or_default(&mut self) -> Result<Expr> {
        let at = self.at();
        if self.eat("DEFAULT") {
            Ok(Expr { kind: ExprKind::Default, at })
        } else {
            self.expression()
        }
    }
}
