//! What Spanner refuses in a call, though a signature suits its arguments.

use toji_schema::{Error, Result};

use super::{Function, format};
use crate::{
    plan::{Expr, Form},
    settings::Settings,
};

fn is_bare_null(arg: &Expr) -> bool {
    arg.form == Form::Untyped && arg.as_constant().is_some()
}

/// Whether it reads no slot but those of parameters.
fn is_fixed(arg: &Expr) -> bool {
    let mut fixed = !arg.traits.waits;
    arg.visit(&mut |part| fixed &= part.as_slot().is_none() || part.form != Form::Computed);
    fixed
}

impl Function {
    /// Checks the positional arguments, before they are converted.
    pub fn check(&self, args: &[Expr], settings: &Settings) -> Result<()> {
        let name = self.name;
        let problem = match (name, args) {
            (
                "NOT" | "=" | "!=" | "<" | "<=" | ">" | ">=" | "LIKE" | "+" | "-" | "*" | "/"
                | "||" | "&" | "|" | "^" | "~",
                _,
            ) if args.iter().any(is_bare_null) => {
                format!("Operands of {name} cannot be literal NULL")
            }
            ("IN", [_, array])
            | ("[OFFSET]" | "[ORDINAL]" | "[SAFE_OFFSET]" | "[SAFE_ORDINAL]", [array, _])
                if is_bare_null(array) =>
            {
                "Expected an array, but got a literal NULL".to_owned()
            }
            ("STRING_AGG", [_, delimiter])
                if delimiter.form == Form::Computed || is_bare_null(delimiter) =>
            {
                "The delimiter of STRING_AGG must be a literal that is not NULL, or a parameter"
                    .to_owned()
            }
            ("JSON_QUERY" | "JSON_VALUE" | "JSON_QUERY_ARRAY" | "JSON_VALUE_ARRAY", [_, path])
                if !is_fixed(path) =>
            {
                format!("The path of {name} must be a constant expression")
            }
            ("FORMAT", _) => return format::check(args, settings),
            _ => return Ok(()),
        };
        Err(Error::invalid(problem))
    }
}
