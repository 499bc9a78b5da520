//! What the user typed.

use anyhow::{Result, bail};
use toji_proto::google::spanner::v1::execute_sql_request::QueryMode;

pub const HELP: &str = r"Any GoogleSQL query, DML or DDL statement, or:

  BEGIN;  COMMIT;  ROLLBACK;        Otherwise each statement commits itself.
  BEGIN READ ONLY;  BEGIN ISOLATION LEVEL REPEATABLE READ;
  PARTITIONED UPDATE or DELETE ...; Change rows in many small transactions.
  EXPLAIN [ANALYZE] statement;      Show its plan. ANALYZE also runs it.
  SHOW DATABASES;  USE name;        \l  \c name
  CREATE DATABASE name;  DROP DATABASE name;
  SHOW TABLES;  SHOW INDEXES;       \d  \di
  DESCRIBE table;                   \d table
  SHOW SCHEMA;  SHOW CREATE TABLE table;
  SHOW SPLITS;                      Ranges of keys, with their nodes and load.
  \x                                Show columns one under another, or stop.
  \i file                           Run a script.
  help  exit                        \?  \q

Tab completes names, and Ctrl-R searches the history.
Ctrl-C cancels a statement, and Ctrl-D leaves.";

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
    Sql {
        text: &'a str,
        writes: bool,
        mode: QueryMode,
    },
    Partitioned(&'a str),
    Ddl(&'a str),
    /// A query of the shell's own.
    LookUp(&'static str),
    Begin(Kind),
    Commit,
    Rollback,
    Describe(&'a str),
    /// All of it, or one table's part.
    ShowSchema(Option<&'a str>),
    ShowDatabases,
    Use(&'a str),
    CreateDatabase(&'a str),
    DropDatabase(&'a str),
    ToggleExpanded,
    Include(&'a str),
    Help,
    Exit,
}

/// Of a transaction.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Serializable,
    RepeatableRead,
    ReadOnly,
}

/// These need no semicolon.
fn is_shortcut(text: &str) -> bool {
    let text = text.trim();
    text.starts_with('\\')
        || ["help", "exit", "quit"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Each statement, with the number of its first line. A shortcut takes a line to itself.
pub fn split(script: &str) -> Result<Vec<(usize, &str)>> {
    let script = script.trim_start_matches('\u{feff}');
    let offset = |part: &str| part.as_ptr().addr() - script.as_ptr().addr();
    let statements_in = |start: usize, end: usize| {
        toji_sql::split_statements(&script[start..end]).map_err(|error| {
            // Again, so that the error counts lines from the top of the script.
            let above = "\n".repeat(script[..start].matches('\n').count());
            toji_sql::split_statements(&(above + &script[start..end])).err().unwrap_or(error)
        })
    };
    let (mut found, mut start) = (Vec::new(), 0);
    for line in script.lines().filter(|line| is_shortcut(line)) {
        if ends_statement(&script[start..offset(line)]) == Ok(true) {
            found.extend(statements_in(start, offset(line))?);
            found.push(line.trim().trim_end_matches(';'));
            start = offset(line) + line.len();
        }
    }
    found.extend(statements_in(start, script.len())?);
    let (mut number, mut counted) = (1, 0);
    let numbered = found.into_iter().map(|text| {
        number += script[counted..offset(text)].matches('\n').count();
        counted = offset(text);
        (number, text)
    });
    Ok(numbered.collect())
}

/// Whether another line would begin a new statement.
fn ends_statement(text: &str) -> toji_database::Result<bool> {
    Ok(toji_sql::split_statements(&format!("{text}\nnext"))?.last() == Some(&"next"))
}

/// Whether what was typed at the prompt is ready to be run.
pub fn is_complete(text: &str) -> bool {
    is_shortcut(text)
        || ends_statement(text).unwrap_or_else(|error| {
            // Only these two may go on over several lines. Any other mistake is best told now.
            let says = |words| error.message.contains(words);
            let has_triple = ["'''", "\"\"\""].iter().any(|quotes| text.contains(quotes));
            !(says("Unclosed comment") || (says("Unclosed string") && has_triple))
        })
}

/// The first word in upper case, and the rest.
fn first_word(text: &str) -> (String, &str) {
    let is_end = |c: char| c.is_whitespace() || "(`/-#@".contains(c);
    let (word, rest) = text.split_at(text.find(is_end).unwrap_or(text.len()));
    (word.to_uppercase(), rest.trim_start())
}

impl<'a> Request<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let (first, rest) = first_word(text);
        let (second, after) = first_word(rest);
        let name = |text: &'a str| text.trim_matches('`');
        let words = rest.split_whitespace().collect::<Vec<_>>().join(" ").to_uppercase();
        Ok(match (first.as_str(), words.trim_start_matches("TRANSACTION").trim()) {
            ("BEGIN" | "START", "" | "READ WRITE" | "ISOLATION LEVEL SERIALIZABLE") => {
                Self::Begin(Kind::Serializable)
            }
            ("BEGIN" | "START", "ISOLATION LEVEL REPEATABLE READ") => {
                Self::Begin(Kind::RepeatableRead)
            }
            ("BEGIN" | "START", "READ ONLY") => Self::Begin(Kind::ReadOnly),
            ("\\X", "") => Self::ToggleExpanded,
            ("\\I", _) if !rest.is_empty() => Self::Include(rest),
            ("COMMIT", "") => Self::Commit,
            ("ROLLBACK", "") => Self::Rollback,
            ("HELP" | "\\?", _) => Self::Help,
            ("EXIT" | "QUIT" | "\\Q", "") => Self::Exit,
            ("SHOW", "DATABASES") | ("\\L", "") => Self::ShowDatabases,
            ("SHOW", "SPLITS") => Self::LookUp(SPLITS),
            ("SHOW", "SCHEMA") => Self::ShowSchema(None),
            ("SHOW", _) if words.starts_with("CREATE TABLE ") => {
                Self::ShowSchema(Some(first_word(after).1))
            }
            ("SHOW", _) if words.starts_with("COLUMNS FROM ") => {
                Self::Describe(first_word(after).1)
            }
            ("SHOW", "TABLES") | ("\\D" | "\\DT", "") => Self::LookUp(TABLES),
            ("SHOW", "INDEXES") | ("\\DI", "") => Self::LookUp(INDEXES),
            ("DESCRIBE" | "DESC" | "\\D", _) if !rest.is_empty() => Self::Describe(rest),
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
    fn a_script_mixes_statements_and_shortcuts() {
        let script =
            "\u{feff}\\x\r\n-- one\r\nSELECT\r\nhelp\r\nFROM T; SELECT '''\n\\n''';\n\n\\d T;\nEND";
        let statements = [
            (1, "\\x"),
            (3, "SELECT\r\nhelp\r\nFROM T"),
            (5, "SELECT '''\n\\n'''"),
            (8, "\\d T"),
            (9, "END"),
        ];
        assert_eq!(split(script).unwrap(), statements);
        assert!(split("\\l\n\nSELECT 'a").unwrap_err().to_string().contains("[at 3:8]"));
    }

    #[test]
    fn statements_are_told_apart() {
        let sql = |text, writes, mode| Request::Sql { text, writes, mode };
        for (text, expected) in [
            ("begin transaction read  only", Request::Begin(Kind::ReadOnly)),
            ("show create table `T`", Request::ShowSchema(Some("`T`"))),
            ("drop database `a-b`", Request::DropDatabase("a-b")),
            ("DROP\u{a0}TABLE T", Request::Ddl("DROP\u{a0}TABLE T")),
            ("DELETE-- all\nT", sql("DELETE-- all\nT", true, QueryMode::Normal)),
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
