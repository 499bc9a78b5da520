//! The cursor over tokens, and the small forms that every statement shares.

use std::collections::BTreeMap;

use toji_schema::limits::{self, Limit};
use toji_schema::{Error, Result, Type};

use super::{
    ast::{Hint, Name, Statement, TypeName},
    is_reserved,
    lexer::{Kind, Token, tokenize},
    locate,
};

pub struct Parser<'a> {
    text: &'a str,
    tokens: Vec<Token>,
    /// For each opening parenthesis, the position of the token that closes it.
    closers: Vec<usize>,
    pub position: usize,
    depth: usize,
    /// The greatest depth of the tree that is being built. See [`Self::wrap`].
    deepest: usize,
    pub parameters: Vec<String>,
    /// By name, in upper case.
    pub parameter_positions: BTreeMap<String, usize>,
    /// How much of each limit has been used, by what it counts.
    counts: BTreeMap<&'static str, usize>,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Result<Self> {
        limits::STATEMENT_CHARACTERS.check(text.chars().count())?;
        let tokens = tokenize(text)?;
        let (mut closers, mut open) = (vec![tokens.len(); tokens.len()], Vec::new());
        for (position, token) in tokens.iter().enumerate() {
            if token.kind == Kind::Symbol("(") {
                open.push(position);
            } else if let Some(opener) = open.pop_if(|_| token.kind == Kind::Symbol(")")) {
                closers[opener] = position;
            }
        }
        Ok(Self {
            text,
            tokens,
            closers,
            position: 0,
            depth: 0,
            deepest: 0,
            parameters: vec![],
            parameter_positions: BTreeMap::new(),
            counts: BTreeMap::new(),
        })
    }

    pub fn finish(self) -> Result<Vec<String>> {
        match self.token(0).kind {
            Kind::End => Ok(self.parameters),
            _ => Err(self.expected("end of input")),
        }
    }

    pub fn statement(&mut self) -> Result<Statement> {
        let hints = self.hints()?;
        if let Some(feature) = self.refused_statement()? {
            Ok(Statement::Refused(feature))
        } else if self.is_any(&["INSERT", "UPDATE", "DELETE"]) {
            Ok(Statement::Dml(hints, self.dml()?))
        } else if hints.is_empty() && self.is_any(&["CREATE", "ALTER", "DROP", "RENAME", "ANALYZE"])
        {
            Ok(Statement::Ddl(Box::new(self.ddl()?)))
        } else {
            Ok(Statement::Query(hints, self.query()?))
        }
    }

    pub fn token(&self, ahead: usize) -> &Token {
        &self.tokens[(self.position + ahead).min(self.tokens.len() - 1)]
    }

    pub fn spelling(&self, ahead: usize) -> &'a str {
        &self.text[self.token(ahead).start..self.token(ahead).end]
    }

    pub fn at(&self) -> usize {
        self.token(0).start
    }

    /// How far ahead the parenthesis that is `ahead` closes.
    pub fn closer(&self, ahead: usize) -> usize {
        self.closers[self.position + ahead] - self.position
    }

    /// Whether a token is this keyword or symbol.
    pub fn is_ahead(&self, ahead: usize, word: &str) -> bool {
        self.spelling(ahead).eq_ignore_ascii_case(word)
    }

    /// Whether these keywords and symbols, with spaces between them, come next.
    pub fn is(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, word)| self.is_ahead(ahead, word))
    }

    pub fn is_any(&self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.is(words))
    }

    pub fn eat(&mut self, words: &str) -> bool {
        let found = self.is(words);
        if found {
            self.position += words.split(' ').count();
        }
        found
    }

    pub fn eat_any(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        choices.iter().copied().find(|words| self.eat(words))
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        for word in words.split(' ') {
            if !self.eat(word) {
                return Err(self.expected(&format!("\"{word}\"")));
            }
        }
        Ok(())
    }

    pub fn expect_any(&mut self, choices: &[&'static str]) -> Result<&'static str> {
        self.eat_any(choices).ok_or_else(|| self.expected(&choices.join(" or ")))
    }

    pub fn expected(&self, what: &str) -> Error {
        let spelling: String = self.spelling(0).chars().take(40).collect();
        let got = match self.token(0).kind {
            Kind::End => "end of input".to_owned(),
            Kind::Word if is_reserved(&spelling) => format!("keyword {}", spelling.to_uppercase()),
            Kind::Word => format!("identifier \"{spelling}\""),
            Kind::Symbol(symbol) => format!("\"{symbol}\""),
            _ => spelling,
        };
        self.fail(format!("Syntax error: Expected {what} but got {got}"))
    }

    pub fn fail(&self, message: impl Into<String>) -> Error {
        self.place(Error::invalid(message))
    }

    pub fn place(&self, error: Error) -> Error {
        locate(error, self.text, self.at())
    }

    /// Parses something one level deeper in the tree.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.depth += 1;
        let outer_deepest = std::mem::replace(&mut self.deepest, self.depth - 1);
        self.wrap()?;
        let parsed = parse(self);
        self.depth -= 1;
        self.deepest = self.deepest.max(outer_deepest);
        parsed
    }

    /// Notes that all parsed so far at this level becomes the child of a new node, as a left
    /// operand does. That deepens the tree with no recursion here.
    pub fn wrap(&mut self) -> Result<()> {
        self.deepest += 1;
        // This bounds the recursion of the parser, and of all that walks its trees.
        self.check(limits::NESTING, self.deepest)
    }

    pub fn check(&self, limit: Limit, amount: usize) -> Result<()> {
        limit.check(amount).map_err(|error| self.place(error))
    }

    /// Notes one more of something that a statement may have only so many of.
    pub fn count(&mut self, limit: Limit) -> Result<()> {
        let count = *self.counts.entry(limit.what).and_modify(|count| *count += 1).or_insert(1);
        self.check(limit, count)
    }

    /// Parses something that may be inside only so many of its own kind.
    pub fn within<T>(
        &mut self,
        limit: Limit,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.count(limit)?;
        let parsed = parse(self);
        self.counts.entry(limit.what).and_modify(|count| *count -= 1);
        parsed
    }

    /// Parses something if these words come next.
    pub fn after<T>(
        &mut self,
        words: &str,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.eat(words).then(|| parse(self)).transpose()
    }

    pub fn parenthesized<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let parsed = parse(self)?;
        self.expect(")").map(|()| parsed)
    }

    /// One or more items with commas between them.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Zero or more items with commas between them, and then `close`.
    pub fn list_until<T>(
        &mut self,
        close: &str,
        item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let items = if self.is(close) { Vec::new() } else { self.list(item)? };
        self.expect(close).map(|()| items)
    }

    /// The text of what `parse` accepts, to be kept in the schema.
    pub fn text_of<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<String> {
        let start = self.at();
        parse(self)?;
        if !self.parameters.is_empty() {
            return Err(self.fail("Query parameters cannot be used in DDL"));
        }
        Ok(self.text[start..self.tokens[self.position - 1].end].to_owned())
    }

    pub fn is_name(&self, ahead: usize) -> bool {
        match self.token(ahead).kind {
            Kind::Word => !is_reserved(self.spelling(ahead)),
            Kind::QuotedName(_) => true,
            _ => false,
        }
    }

    pub fn name(&mut self) -> Result<Name> {
        if self.is_name(0) { self.word() } else { Err(self.expected("an identifier")) }
    }

    /// A name, where a reserved word may be one.
    pub fn word(&mut self) -> Result<Name> {
        let text = match &self.token(0).kind {
            Kind::Word => self.spelling(0).to_owned(),
            Kind::QuotedName(name) => name.clone(),
            _ => return Err(self.expected("an identifier")),
        };
        let at = self.at();
        self.position += 1;
        Ok(Name { text, at })
    }

    pub fn path(&mut self) -> Result<Name> {
        let mut path = self.name()?;
        while self.eat(".") {
            path.text.push('.');
            path.text += &self.word()?.text;
        }
        Ok(path)
    }

    pub fn names(&mut self) -> Result<Vec<Name>> {
        self.parenthesized(|parser| parser.list(Self::name))
    }

    pub fn alias(&mut self) -> Result<Option<Name>> {
        (self.eat("AS") || self.is_name(0)).then(|| self.name()).transpose()
    }

    /// An integer literal, perhaps with a minus sign.
    pub fn integer(&mut self) -> Result<i64> {
        let sign = if self.eat("-") { -1 } else { 1 };
        if self.token(0).kind != Kind::Integer {
            return Err(self.expected("an integer"));
        }
        let digits = self.spelling(0);
        let magnitude = match digits.split_once(['x', 'X']) {
            Some((_, hex)) => u64::from_str_radix(hex, 16),
            None => digits.parse(),
        };
        let value = magnitude.ok().and_then(|value| (sign * i128::from(value)).try_into().ok());
        let value = value.ok_or_else(|| self.fail(format!("Invalid integer literal: {digits}")))?;
        self.position += 1;
        Ok(value)
    }

    pub fn hints(&mut self) -> Result<Vec<Hint>> {
        if !self.eat("@ {") {
            return Ok(Vec::new());
        }
        self.list_until("}", |parser| {
            let name = parser.path()?;
            parser.expect("=")?;
            let value = match parser.token(0).kind.clone() {
                Kind::Integer | Kind::Symbol("-") => parser.integer()?.to_string(),
                Kind::String(text) => {
                    parser.position += 1;
                    text
                }
                _ if parser.is_name(0) => parser.path()?.text,
                _ => parser.word()?.text,
            };
            Ok(Hint { name, value })
        })
    }

    pub fn type_name(&mut self) -> Result<TypeName> {
        if self.eat("ARRAY") {
            self.expect("<")?;
            let element = self.nested(Self::type_name)?;
            self.expect(">").map(|()| TypeName::Array(Box::new(element)))
        } else if self.eat("STRUCT <>") {
            Ok(TypeName::Struct(Vec::new()))
        } else if self.eat("STRUCT") {
            self.expect("<")?;
            let fields = self.list_until(">", |parser| {
                let named = matches!(parser.token(1).kind, Kind::Word | Kind::QuotedName(_));
                let name = if named { parser.name()?.text } else { String::new() };
                Ok((name, parser.nested(Self::type_name)?))
            });
            fields.map(TypeName::Struct)
        } else {
            let name = if self.is("INTERVAL") { self.word()? } else { self.path()? };
            Ok(plain_type(&name.text).map_or(TypeName::Named(name), TypeName::Plain))
        }
    }
}

pub fn plain_type(name: &str) -> Option<Type> {
    use Type::*;
    let name = if name.eq_ignore_ascii_case("BOOLEAN") { "BOOL" } else { name };
    [Int64, String, Bool, Float32, Float64, Numeric, Bytes, Date, Timestamp, Json, Uuid, Interval]
        .into_iter()
        .find(|ty| ty.to_string().eq_ignore_ascii_case(name))
}
