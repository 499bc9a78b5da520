//! The expressions that operators apply to: literals, names, calls and constructors.

use toji_schema::{Result, Type, Value, limits};

use super::{
    ast::{Aliased, Call, Expr, ExprKind, Name, SubqueryKind, TypeName},
    expression::operator,
    lexer::Kind,
    parser::{Parser, plain_type},
};

impl Parser<'_> {
    pub fn operand(&mut self) -> Result<Expr> {
        type Form<'a> = fn(&mut Parser<'a>) -> Result<ExprKind>;
        let forms: [(&str, Form<'_>); 17] = [
            ("@", Self::parameter),
            ("(", Self::in_parentheses),
            ("[", Self::array),
            ("ARRAY", Self::array),
            ("STRUCT", Self::structure),
            ("EXISTS", Self::exists),
            ("CASE", Self::case),
            ("CAST", Self::cast),
            ("SAFE_CAST (", Self::cast),
            ("EXTRACT", Self::extract),
            ("INTERVAL", Self::interval),
            ("WITH (", Self::with),
            ("NEW", Self::new_message),
            ("REPLACE_FIELDS (", Self::replace_fields),
            ("IF (", Self::call),
            ("LEFT (", Self::call),
            ("RIGHT (", Self::call),
        ];
        let form = forms.iter().find(|(start, _)| self.is(start)).map(|(_, form)| *form);
        let at = self.at();
        let form = form.unwrap_or(if self.is_name(0) { Self::named } else { Self::literal });
        Ok(Expr { kind: form(self)?, at })
    }

    pub fn literal(&mut self) -> Result<ExprKind> {
        let digits = usize::from(self.is("-"));
        let value = match &self.token(digits).kind {
            Kind::Integer => return Ok(ExprKind::Literal(self.integer()?.into())),
            Kind::Float => {
                let text = "-".repeat(digits) + self.spelling(digits);
                self.position += digits + 1;
                return Ok(ExprKind::Float(text));
            }
            Kind::String(_) if digits == 0 => return Ok(ExprKind::Literal(self.string().into())),
            Kind::Bytes(_) if digits == 0 => {
                let mut bytes = Vec::new();
                while let Kind::Bytes(more) = &self.token(0).kind {
                    bytes.extend(more);
                    self.position += 1;
                }
                bytes.into()
            }
            _ => match self.eat_any(&["NULL", "TRUE", "FALSE"]) {
                Some("NULL") => Value::Null,
                Some(truth) => (truth == "TRUE").into(),
                None => return Err(self.expected("an expression")),
            },
        };
        Ok(ExprKind::Literal(value))
    }

    /// String literals that follow one another are one.
    fn string(&mut self) -> String {
        let mut text = String::new();
        while let Kind::String(more) = &self.token(0).kind {
            text += more;
            self.position += 1;
        }
        text
    }

    fn parameter(&mut self) -> Result<ExprKind> {
        self.expect("@")?;
        let (name, next) = (self.word()?.text, self.parameters.len());
        let position = *self.parameter_positions.entry(name.to_ascii_uppercase()).or_insert(next);
        if position == next {
            self.check(limits::PARAMETERS, next + 1)?;
            self.parameters.push(name);
        }
        Ok(ExprKind::Parameter(position))
    }

    fn named(&mut self) -> Result<ExprKind> {
        if matches!(self.token(1).kind, Kind::String(_))
            && let Some(ty @ (Type::Date | Type::Timestamp | Type::Numeric | Type::Json)) =
                plain_type(self.spelling(0))
        {
            self.position += 1;
            return Ok(ExprKind::TypedLiteral(ty, self.string()));
        }
        let after_path = (1..8).step_by(2).find(|ahead| !self.is_ahead(*ahead, "."));
        if after_path
            .is_some_and(|ahead| self.is_ahead(ahead, "(") && !self.is_ahead(ahead - 1, "*"))
        {
            return self.call();
        }
        Ok(ExprKind::Name(self.name()?.text))
    }

    fn in_parentheses(&mut self) -> Result<ExprKind> {
        if self.is_subquery() {
            return self.subquery(SubqueryKind::Scalar);
        }
        let mut items = self.parenthesized(|parser| parser.list(Self::expression))?;
        Ok(if items.len() == 1 { items.remove(0).kind } else { ExprKind::Tuple(items) })
    }

    pub fn subquery(&mut self, kind: SubqueryKind) -> Result<ExprKind> {
        let query = |parser: &mut Self| parser.parenthesized(Self::query).map(Box::new);
        Ok(ExprKind::Subquery(kind, self.within(limits::NESTED_SUBQUERIES, query)?))
    }

    fn exists(&mut self) -> Result<ExprKind> {
        self.expect("EXISTS")?;
        self.subquery(SubqueryKind::Exists)
    }

    fn array(&mut self) -> Result<ExprKind> {
        let ty = self.is("ARRAY <").then(|| self.type_name().map(Box::new)).transpose()?;
        if ty.is_none() && self.eat("ARRAY") && self.is("(") {
            return self.subquery(SubqueryKind::Array);
        }
        self.expect("[")?;
        Ok(ExprKind::Array(ty, self.list_until("]", Self::expression)?))
    }

    fn structure(&mut self) -> Result<ExprKind> {
        let mut ty = None;
        if !self.eat("STRUCT (") {
            ty = Some(Box::new(self.type_name()?));
            self.expect("(")?;
        }
        Ok(ExprKind::Struct(ty, self.list_until(")", Self::aliased)?))
    }

    fn aliased(&mut self) -> Result<Aliased> {
        Ok(Aliased { value: self.expression()?, alias: self.after("AS", Self::path)? })
    }

    fn case(&mut self) -> Result<ExprKind> {
        self.expect("CASE")?;
        let subject = (!self.is("WHEN")).then(|| self.expression().map(Box::new)).transpose()?;
        let mut branches = Vec::new();
        while branches.is_empty() || self.is("WHEN") {
            self.expect("WHEN")?;
            let condition = self.expression()?;
            self.expect("THEN")?;
            branches.push((condition, self.expression()?));
        }
        let otherwise = self.after("ELSE", Self::expression)?.map(Box::new);
        self.expect("END").map(|()| ExprKind::Case { subject, branches, otherwise })
    }

    fn cast(&mut self) -> Result<ExprKind> {
        let safe = self.word()?.is("SAFE_CAST");
        self.expect("(")?;
        let value = Box::new(self.expression()?);
        self.expect("AS")?;
        let to: Box<TypeName> = Box::new(self.type_name()?);
        self.expect(")").map(|()| ExprKind::Cast { value, to, safe })
    }

    fn extract(&mut self) -> Result<ExprKind> {
        self.expect("EXTRACT (")?;
        let Name { text, at } = self.name()?;
        self.expect("FROM")?;
        let mut args = vec![Expr { kind: ExprKind::Name(text), at }, self.expression()?];
        args.extend(self.after("AT TIME ZONE", Self::expression)?);
        self.expect(")").map(|()| operator("EXTRACT", args, at).kind)
    }

    fn interval(&mut self) -> Result<ExprKind> {
        self.expect("INTERVAL")?;
        let amount = Box::new(self.expression()?);
        Ok(ExprKind::Interval(amount, Box::new((self.name()?, self.after("TO", Self::name)?))))
    }

    fn with(&mut self) -> Result<ExprKind> {
        self.expect("WITH (")?;
        let mut variables = Vec::new();
        while variables.is_empty() || self.is_ahead(1, "AS") {
            let name = self.name()?;
            self.expect("AS")?;
            variables.push((name, self.expression()?));
            self.expect(",")?;
        }
        let body = Box::new(self.expression()?);
        self.expect(")").map(|()| ExprKind::With(variables, body))
    }

    fn new_message(&mut self) -> Result<ExprKind> {
        self.expect("NEW")?;
        let name = self.path()?;
        let fields =
            if self.eat("(") { self.list_until(")", Self::aliased) } else { self.braces() };
        Ok(ExprKind::New(Some(name), fields?))
    }

    fn braces(&mut self) -> Result<Vec<Aliased>> {
        self.expect("{")?;
        let mut fields = Vec::new();
        while !self.eat("}") {
            let alias = Some(self.word()?);
            if !self.is("{") {
                self.expect(":")?;
            }
            fields.push(Aliased { value: self.nested(Self::braced_value)?, alias });
            self.eat(",");
        }
        Ok(fields)
    }

    fn braced_value(&mut self) -> Result<Expr> {
        let at = self.at();
        let kind = if self.is("{") {
            ExprKind::New(None, self.braces()?)
        } else if self.is("[ {") && self.eat("[") {
            ExprKind::Array(None, self.list_until("]", |parser| parser.nested(Self::braced_value))?)
        } else {
            return self.expression();
        };
        Ok(Expr { kind, at })
    }

    fn replace_fields(&mut self) -> Result<ExprKind> {
        self.expect("REPLACE_FIELDS (")?;
        let message = Box::new(self.expression()?);
        self.expect(",")?;
        let fields = self.list(Self::aliased)?;
        self.expect(")").map(|()| ExprKind::ReplaceFields(message, fields))
    }

    fn call(&mut self) -> Result<ExprKind> {
        let name = if self.is_name(0) { self.path()? } else { self.word()? };
        let mut call = Box::new(Call { name: name.text.to_ascii_uppercase(), ..Call::default() });
        self.expect("(")?;
        self.count(limits::FUNCTION_CALLS)?;
        call.distinct = self.eat("DISTINCT");
        call.star = self.eat("*");
        if !call.star && !self.is(")") {
            self.within(limits::NESTED_CALLS, |parser| parser.list(|p| p.argument(&mut call)))?;
        }
        self.modifiers(&mut call)?;
        Ok(ExprKind::Call(call))
    }

    fn modifiers(&mut self, call: &mut Call) -> Result<()> {
        let nulls = self.eat_any(&["IGNORE NULLS", "RESPECT NULLS"]);
        call.ignore_nulls = nulls.map(|words| words == "IGNORE NULLS");
        call.having = self.after("HAVING", |parser| {
            Ok((parser.expect_any(&["MAX", "MIN"])? == "MAX", parser.expression()?))
        })?;
        call.order_by = self.order_by()?;
        call.limit = self.after("LIMIT", Self::expression)?;
        self.expect(")")?;
        call.hints = self.hints()?;
        if self.is("OVER") {
            return Err(self.fail("Analytic functions are not part of Spanner's SQL"));
        }
        Ok(())
    }

    pub fn argument(&mut self, call: &mut Call) -> Result<()> {
        if self.is_ahead(1, "=>") {
            let name = self.name()?;
            self.expect("=>")?;
            call.named_args.push((name, self.expression()?));
        } else if call.named_args.is_empty() {
            call.args.push(self.positional_argument()?);
        } else {
            return Err(self.fail("Positional arguments must not follow named arguments"));
        }
        Ok(())
    }

    fn positional_argument(&mut self) -> Result<Expr> {
        let at = self.at();
        let kind = if self.is_ahead(1 + if self.is("(") { self.closer(0) } else { 0 }, "->") {
            let names = if self.is("(") { self.names()? } else { vec![self.name()?] };
            self.expect("->")?;
            ExprKind::Lambda(names, Box::new(self.expression()?))
        } else if self.is_name(1) && self.eat("SEQUENCE") {
            ExprKind::Sequence(self.path()?)
        } else {
            return self.expression();
        };
        Ok(Expr { kind, at })
    }
}
