//! Operators, by precedence.

use toji_schema::{Result, limits};

use super::{
    ast::{Call, Expr, ExprKind, SubqueryKind},
    lexer::Kind,
    parser::Parser,
};

const OR: u8 = 1;
const AND: u8 = 2;
const NOT: u8 = 3;
const COMPARISON: u8 = 4;
const UNARY: u8 = 11;

const BINARY: [(&str, u8); 24] = [
    ("OR", OR),
    ("AND", AND),
    ("> >", 8),
    ("=", COMPARISON),
    ("!=", COMPARISON),
    ("<>", COMPARISON),
    ("<", COMPARISON),
    ("<=", COMPARISON),
    (">", COMPARISON),
    (">=", COMPARISON),
    ("IS", COMPARISON),
    ("IN", COMPARISON),
    ("LIKE", COMPARISON),
    ("BETWEEN", COMPARISON),
    ("NOT", COMPARISON),
    ("|", 5),
    ("^", 6),
    ("&", 7),
    ("<<", 8),
    ("+", 9),
    ("-", 9),
    ("*", 10),
    ("/", 10),
    ("||", 10),
];

pub fn operator(name: &str, args: Vec<Expr>, at: usize) -> Expr {
    let call = Call { name: name.to_owned(), args, ..Call::default() };
    Expr { kind: ExprKind::Call(Box::new(call)), at }
}

impl Parser<'_> {
    pub fn expression(&mut self) -> Result<Expr> {
        self.binding_at_least(OR)
    }

    /// An expression whose operators all bind at least so tightly.
    fn binding_at_least(&mut self, least: u8) -> Result<Expr> {
        self.nested(|parser| {
            let mut left = parser.prefixed(least)?;
            let mut previous = 0;
            while let Some(&(name, level)) =
                BINARY.iter().find(|(name, _)| parser.is(name)).filter(|found| found.1 >= least)
            {
                if level == COMPARISON && previous == COMPARISON {
                    return Err(parser.fail("Syntax error: Comparisons must be parenthesized"));
                }
                parser.wrap()?;
                (left, previous) = (parser.infix(left, name, level)?, level);
            }
            Ok(left)
        })
    }

    fn prefixed(&mut self, least: u8) -> Result<Expr> {
        let at = self.at();
        let is_literal = self.is("-") && matches!(self.token(1).kind, Kind::Integer | Kind::Float);
        let (name, level) = if least <= NOT && self.eat("NOT") {
            ("NOT", NOT)
        } else if !is_literal && let Some(name) = self.eat_any(&["-", "+", "~"]) {
            (name, UNARY)
        } else {
            let operand = self.operand()?;
            return self.postfixed(operand);
        };
        Ok(operator(name, vec![self.binding_at_least(level)?], at))
    }

    fn postfixed(&mut self, mut value: Expr) -> Result<Expr> {
        let at = value.at;
        loop {
            if !self.is(". *") && self.eat(".") {
                value = Expr { kind: ExprKind::Field(Box::new(value), self.word()?), at };
            } else if self.eat("[") {
                let forms = ["OFFSET (", "SAFE_OFFSET (", "ORDINAL (", "SAFE_ORDINAL ("];
                let form = self.eat_any(&forms);
                let name = format!("[{}]", form.unwrap_or_default().trim_end_matches(" ("));
                value = operator(&name, vec![value, self.expression()?], at);
                self.expect(if form.is_some() { ") ]" } else { "]" })?;
            } else {
                return Ok(value);
            }
            self.wrap()?;
        }
    }

    fn infix(&mut self, left: Expr, name: &str, level: u8) -> Result<Expr> {
        let at = left.at;
        if level <= AND {
            let mut operands = vec![left];
            while self.eat(name) {
                operands.push(self.binding_at_least(level + 1)?);
            }
            let kind = if level == OR { ExprKind::Or(operands) } else { ExprKind::And(operands) };
            return Ok(Expr { kind, at });
        }
        if name == "> >" && self.token(0).end != self.token(1).start {
            return Err(self.expected("\">>\""));
        }
        self.eat(name);
        let (negated, test) = match name {
            "IS" => (self.eat("NOT"), name),
            "NOT" => (true, self.expect_any(&["IN", "LIKE", "BETWEEN"])?),
            "<>" => (false, "!="),
            "> >" => (false, ">>"),
            _ => (false, name),
        };
        let value = match test {
            "IS" => {
                let what = self.expect_any(&["NULL", "TRUE", "FALSE", "UNKNOWN"])?;
                operator(&format!("IS {what}"), vec![left], at)
            }
            "IN" => self.membership(left)?,
            "BETWEEN" => self.between(left)?,
            _ => operator(test, vec![left, self.binding_at_least(level + 1)?], at),
        };
        Ok(if negated { operator("NOT", vec![value], at) } else { value })
    }

    fn between(&mut self, value: Expr) -> Result<Expr> {
        let low = self.binding_at_least(COMPARISON + 1)?;
        self.expect("AND")?;
        let high = self.binding_at_least(COMPARISON + 1)?;
        Ok(Expr { at: value.at, kind: ExprKind::Between(Box::new([value, low, high])) })
    }

    fn membership(&mut self, value: Expr) -> Result<Expr> {
        let at = value.at;
        let set = if self.eat("UNNEST") {
            self.parenthesized(Self::expression)?
        } else if self.is_subquery() {
            Expr { at: self.at(), kind: self.subquery(SubqueryKind::List)? }
        } else {
            let mut items = self.parenthesized(|parser| parser.list(Self::expression))?;
            self.check(limits::IN_VALUES, items.len())?;
            items.insert(0, value);
            return Ok(Expr { kind: ExprKind::InList(items), at });
        };
        Ok(operator("IN", vec![value, set], at))
    }
}
