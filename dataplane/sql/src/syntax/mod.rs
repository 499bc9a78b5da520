//! Text to a syntax tree: a lexer, and a recursive-descent parser whose depth is bounded.

pub mod ast;
mod ddl;
pub mod ddl_ast;
mod dml;
mod expression;
mod lexer;
mod operand;
mod parser;
mod query;
mod refused;

use ast::{Expr, Query, Statement};
pub use lexer::is_reserved;
use lexer::{Kind, tokenize};
use parser::Parser;
pub use parser::plain_type;
use toji_schema::{Error, Result};

/// A statement, and the names of its parameters in the order that the tree numbers them.
pub fn parse(text: &str) -> Result<(Statement, Vec<String>)> {
    let mut parser = Parser::new(text)?;
    let statement = parser.statement()?;
    parser.eat(";");
    Ok((statement, parser.finish()?))
}

/// A statement with `?` for each literal, and no comments. It ends early at what is not a token.
pub fn without_literals(text: &str) -> String {
    use lexer::Kind;
    let mut out = String::new();
    let mut last_end = 0;
    for token in lexer::tokens(text).map_while(Result::ok).filter(|own| own.kind != Kind::End) {
        if token.start > last_end && !out.is_empty() {
            out.push(' ');
        }
        out.push_str(match token.kind {
            Kind::Integer | Kind::Float | Kind::String(_) | Kind::Bytes(_) => "?",
            _ => &text[token.start..token.end],
        });
        last_end = token.end;
    }
    out
}

/// An expression that is kept in the schema.
pub fn parse_expression(text: &str) -> Result<Expr> {
    let mut parser = Parser::new(text)?;
    let expression = parser.expression()?;
    parser.finish().map(|_| expression)
}

/// A query that is kept in the schema.
pub fn parse_query(text: &str) -> Result<Query> {
    let mut parser = Parser::new(text)?;
    let query = parser.query()?;
    parser.finish().map(|_| query)
}

/// A function's definition that is kept in the schema.
pub fn parse_routine(text: &str) -> Result<ddl_ast::RoutineDefinition> {
    let mut parser = Parser::new(text)?;
    let definition = parser.routine()?;
    parser.finish().map(|_| definition)
}

/// Refuses text that is not one statement of any kind. Names are not looked up.
pub fn check_syntax(text: &str) -> Result<()> {
    parse(text).map(drop)
}

/// Divides a script at its semicolons, leaving out the comments between statements.
pub fn split_statements(script: &str) -> Result<Vec<&str>> {
    let tokens = tokenize(script)?;
    let statements = tokens.split(|token| matches!(token.kind, Kind::Symbol(";") | Kind::End));
    Ok(statements.filter_map(|run| Some(&script[run.first()?.start..run.last()?.end])).collect())
}

/// Adds to an error the line and column of a byte of `text`, and shows the place.
pub fn locate(mut error: Error, text: &str, at: usize) -> Error {
    const SHOWN: usize = 60;
    let (before, after) = text.split_at(text.floor_char_boundary(at));
    let line_number = 1 + before.matches('\n').count();
    let line = before.rsplit('\n').next().unwrap_or_default();
    let column = line.chars().count();
    let left: String = line.chars().skip(column.saturating_sub(SHOWN)).collect();
    let right: String = after.chars().take_while(|c| *c != '\n').take(SHOWN).collect();
    let (shown, indent) = ((left + &right).replace('\t', " "), " ".repeat(column.min(SHOWN)));
    error.message += &format!(" [at {line_number}:{}]\n{shown}\n{indent}^", column + 1);
    error
}

/// The end of a message that suggests the nearest of some names, if one is near.
pub fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let name = name.to_ascii_lowercase();
    let distance = |known: &str| strsim::osa_distance(&name, &known.to_ascii_lowercase());
    known
        .into_iter()
        .filter(|known| known.len().abs_diff(name.len()) <= 3 && known.len() <= 257)
        .map(|known| (distance(known), known))
        .filter(|(distance, _)| *distance <= (name.len() / 3).min(3))
        .min()
        .map_or_else(String::new, |(_, known)| format!("; Did you mean {known}?"))
}
