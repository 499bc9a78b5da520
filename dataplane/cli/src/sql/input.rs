//! What the user typed.

use anyhow::{Result, bail};
use toji_proto::google::spanner::v1::execute_sql_request::QueryMode;

pub const HELP: &str = r"Any GoogleSQL query, DML or DDL statement, or:

  BEGIN [READ ONLY];  COMMIT;  ROLLBACK;     Outside a transaction, each statement commits itself.
  PARTITIONED UPDATE ...;  or DELETE         Change any number of rows, in many small transactions.
  EXPLAIN [ANALYZE] statement;               Show its plan. ANALYZE also runs it.
  SHOW DATABASES;  USE name;                 \l  \c name
  CREATE DATABASE name;  DROP DATABASE name;
  SHOW TABLES;  SHOW INDEXES;  SHOW SCHEMA;  \d  \di
  SHOW SPLITS;                               Ranges of keys, with their nodes and load.
  DESCRIBE table;                            \d table
  help  exit                                 \?  \q

Tab completes names. Ctrl-C cancels a statement, and Ctrl-D leaves.";

const TABLES: &str =
    "SELECT LTRIM(TABLE_SCHEMA || '.' || TABLE_NAME, '.') AS Name, TABLE_TYPE AS Type,
    PARENT_TABLE_NAME AS Parent FROM INFORMATION_SCHEMA.TABLES
    WHERE TABLE_SCHEMA NOT IN ('INFORMATION_SCHEMA', 'SPANNER_SYS') ORDER BY 1";
const SPLITS: &str = "SELECT START_KEY AS Start, END_KEY AS `End`, NODE AS Node, BYTES AS Bytes,
    CAST(LOAD AS INT64) AS Load, IS_PINNED AS Pinned, HOTSPOT AS Hotspot FROM SPANNER_SYS.SPLITS";
const INDEXES: &str = "SELECT INDEX_NAME AS Name, TABLE_NAME AS `Table`, IS_UNIQUE AS `Unique`,
    INDEX_STATE AS State FROM INFORMATION_SCHEMA.INDEXES WHERE INDEX_TYPE = 'INDEX' ORDER BY 2, 1";

#[derive(Debug, PartialEq)]
pub enum Request<'a> {
    Sql { text: &'a str, writes: bool, mode: QueryMode },
    Partitioned(&'a str),
    Ddl(&'a str),
    Begin { read_only: bool },
    Commit,
    Rollback,
    Describe(&'a str),
    ShowSchema,
    ShowDatabases,
    Use(&'a str),
    CreateDatabase(&'a str),
    DropDatabase(&'a str),
    Help,
    Exit,
}

/// These need no semicolon.
fn is_shortcut(text: &str) -> bool {
    let text = text.trim();
    text.starts_with('\\')
        || ["help", "exit", "quit"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

pub fn split(script: &str) -> Result<Vec<&str>> {
    let script = script.trim_start_matches('\u{feff}');
    if is_shortcut(script) {
        return Ok(vec![script.trim().trim_end_matches(';')]);
    }
    Ok(toji_sql::split_statements(script)?)
}

/// Whether another line would begin a new statement.
pub fn is_complete(text: &str) -> bool {
    is_shortcut(text)
        || match toji_sql::split_statements(&format!("{text}\nnext")) {
            Ok(statements) => statements.last() == Some(&"next"),
            // Only these two may go on over several lines. Any other mistake is best told now.
            Err(error) => {
                let says = |words| error.message.contains(words);
                let has_triple = ["'''", "\"\"\""].iter().any(|quotes| text.contains(quotes));
                !(says("Unclosed comment") || (says("Unclosed string") && has_triple))
            }
        }
}

/// The first word in upper case, and the rest.
fn first_word(text: &str) -> (String, &str) {
    let (word, rest) =
        text.split_at(text.find([' ', '\t', '\r', '\n', '(', '`']).unwrap_or(text.len()));
    (word.to_uppercase(), rest.trim_start())
}

impl<'a> Request<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let (first, rest) = first_word(text);
        let (second, after) = first_word(rest);
        let name = |text: &'a str| text.trim_matches('`');
        let words = rest.split_whitespace().collect::<Vec<_>>().join(" ").to_uppercase();
        Ok(match (first.as_str(), words.trim_start_matches("TRANSACTION").trim()) {
            ("BEGIN" | "START", "" | "READ WRITE") => Self::Begin { read_only: false },
            ("BEGIN" | "START", "READ ONLY") => Self::Begin { read_only: true },
            ("COMMIT", "") => Self::Commit,
            ("ROLLBACK", "") => Self::Rollback,
            ("HELP" | "\\?", _) => Self::Help,
            ("EXIT" | "QUIT" | "\\Q", "") => Self::Exit,
            ("SHOW", "DATABASES") | ("\\L", "") => Self::ShowDatabases,
            ("SHOW", "SPLITS") => Self::sql(SPLITS, QueryMode::Normal),
            ("SHOW", "SCHEMA") => Self::ShowSchema,
            ("SHOW", "TABLES") | ("\\D" | "\\DT", "") => Self::sql(TABLES, QueryMode::Normal),
            ("SHOW", "INDEXES") | ("\\DI", "") => Self::sql(INDEXES, QueryMode::Normal),
            ("DESCRIBE" | "DESC" | "\\D", _) if !rest.is_empty() => Self::Describe(name(rest)),
            ("USE" | "\\C", _) if !rest.is_empty() => Self::Use(name(rest)),
            ("CREATE", _) if second == "DATABASE" => Self::CreateDatabase(text),
            ("DROP", _) if second == "DATABASE" => Self::DropDatabase(name(after)),
            ("CREATE" | "ALTER" | "DROP" | "RENAME" | "GRANT" | "REVOKE" | "ANALYZE", _) => {
                Self::Ddl(text)
            }
            ("PARTITIONED", _) => Self::Partitioned(rest),
            ("EXPLAIN", _) if second == "ANALYZE" => Self::sql(after, QueryMode::Profile),
            ("EXPLAIN", _) => Self::sql(rest, QueryMode::Plan),
            (word, _)
                if word.starts_with('\\')
                    || ["SHOW", "BEGIN", "USE", "DESCRIBE"].contains(&word) =>
            {
                bail!("`{text}` is not a command of this shell; type help to see those that are")
            }
            _ => Self::sql(text, QueryMode::Normal),
        })
    }

    fn sql(text: &'a str, mode: QueryMode) -> Self {
        let after_hint = text.strip_prefix('@').and_then(|hinted| Some(hinted.split_once('}')?.1));
        let (word, _) = first_word(after_hint.unwrap_or(text).trim_start());
        let writes =
            mode != QueryMode::Plan && ["INSERT", "UPDATE", "DELETE"].contains(&word.as_str());
        Self::Sql { text, writes, mode }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_ends_at_a_semicolon_outside_strings_and_comments() {
        for text in ["", "SELECT 1;", "SELECT 1; -- done", "\\d T", "exit", "SELECT 'a;"] {
            assert!(is_complete(text), "{text}");
        }
        for text in
            ["SELECT 1", "SELECT ';'", "SELECT 1 -- ;", "SELECT '''a;", "SELECT /* ;", "A; B"]
        {
            assert!(!is_complete(text), "{text}");
        }
    }

    #[test]
    fn statements_are_told_apart() {
        let sql = |text, writes, mode| Request::Sql { text, writes, mode };
        for (text, expected) in [
            ("begin transaction read  only", Request::Begin { read_only: true }),
            ("drop database `a-b`", Request::DropDatabase("a-b")),
            ("Drop Table T", Request::Ddl("Drop Table T")),
            ("@{A=b} delete T", sql("@{A=b} delete T", true, QueryMode::Normal)),
            ("explain\nupdate T", sql("update T", false, QueryMode::Plan)),
            ("EXPLAIN ANALYZE (SELECT 1)", sql("(SELECT 1)", false, QueryMode::Profile)),
        ] {
            assert_eq!(Request::parse(text).unwrap(), expected);
        }
        assert!(Request::parse("SHOW ME").is_err());
    }
}
