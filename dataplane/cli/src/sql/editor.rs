//! Line editing, history and completion.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{CompletionType, Config, Context};

const KEYWORDS: &str = "ALTER ANALYZE BEGIN BETWEEN CASCADE COLUMN COMMIT CONSTRAINT CREATE DATABASES
    DELETE DESCRIBE DISTINCT DROP EXISTS EXPLAIN FOREIGN FROM GROUP HAVING INDEX INSERT INT64
    INTERLEAVE INTO JOIN LIMIT NULL ORDER PARENT PARTITIONED PRIMARY REFERENCES RETURN ROLLBACK SCHEMA
    SELECT SHOW SPLITS STRING TABLE TIMESTAMP UNION UNIQUE UNNEST UPDATE VALUES WHERE";

pub struct Editor {
    lines: rustyline::Editor<Helper, FileHistory>,
    history: Option<PathBuf>,
}

/// Holds the names of the database's tables, columns and indexes.
struct Helper(BTreeSet<String>);

impl Editor {
    pub fn new() -> Result<Self> {
        let config =
            Config::builder().completion_type(CompletionType::List).max_history_size(1000)?;
        let mut lines = rustyline::Editor::with_config(config.auto_add_history(true).build())?;
        lines.set_helper(Some(Helper(BTreeSet::new())));
        let history = std::env::home_dir().map(|home| home.join(".toji_history"));
        // The shell works without a history, so failing to read or write one is not an error.
        history.as_ref().map(|path| lines.load_history(path));
        Ok(Self { lines, history })
    }

    pub fn complete_with(&mut self, names: BTreeSet<String>) {
        self.lines.set_helper(Some(Helper(names)));
    }

    /// The terminal's columns and rows.
    pub fn screen(&mut self) -> Option<(u16, u16)> {
        self.lines.dimensions()
    }

    /// Whole statements, or nothing at the end of input. Ctrl-C discards what was typed.
    pub fn read(&mut self, prompt: &str) -> Result<Option<String>> {
        let text = match self.lines.readline(prompt) {
            Err(ReadlineError::Eof) => return Ok(None),
            Err(ReadlineError::Interrupted) => String::new(),
            text => text?,
        };
        self.history.as_ref().map(|path| self.lines.append_history(path));
        Ok(Some(text))
    }
}

impl Completer for Helper {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        at: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let start =
            line[..at].trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_').len();
        let typed = line[start..at].to_lowercase();
        let in_typed_case = |keyword: &str| match line[start..at] == typed {
            true => keyword.to_lowercase(),
            false => keyword.to_owned(),
        };
        let words = self.0.iter().cloned().chain(KEYWORDS.split_whitespace().map(in_typed_case));
        let found =
            words.filter(|word| !typed.is_empty() && word.to_lowercase().starts_with(&typed));
        Ok((start, found.collect()))
    }
}

impl Validator for Helper {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        Ok(match super::input::is_complete(context.input()) {
            true => ValidationResult::Valid(None),
            false => ValidationResult::Incomplete,
        })
    }
}

impl rustyline::hint::Hinter for Helper {
    type Hint = String;
}

impl rustyline::highlight::Highlighter for Helper {}

impl rustyline::Helper for Helper {}
