//! Hints. Those that choose an index, a join, a way of grouping or a lock are obeyed. The others
//! tune parts of Spanner that have no counterpart here; they are checked, and change no result.

use std::collections::BTreeMap;

use toji_schema::{Error, Result, State};

use super::Analyzer;
use crate::{
    plan::{Join, JoinMethod, Scan},
    syntax::{ast::Hint, suggestion},
};

const STATEMENT: u8 = 1;
const TABLE: u8 = 2;
const JOIN: u8 = 4;
const GROUP: u8 = 8;
const FUNCTION: u8 = 16;

const BOOL: &str = "TRUE FALSE";
const METHODS: &str = "HASH_JOIN APPLY_JOIN LOOP_JOIN MERGE_JOIN PUSH_BROADCAST_HASH_JOIN";
const SKIP_NULL_CHECK: &str = "SPANNER_EMULATOR.DISABLE_QUERY_NULL_FILTERED_INDEX_CHECK";

/// Each hint, where it may be, and its values unless it takes any.
const KNOWN: [(&str, u8, &str); 23] = [
    ("FORCE_INDEX", STATEMENT | TABLE, ""),
    (SKIP_NULL_CHECK, STATEMENT | TABLE, BOOL),
    ("LOCK_SCANNED_RANGES", STATEMENT, "EXCLUSIVE SHARED"),
    ("FORCE_JOIN_ORDER", STATEMENT | JOIN, BOOL),
    ("JOIN_METHOD", STATEMENT | JOIN, METHODS),
    ("JOIN_TYPE", STATEMENT | JOIN, METHODS),
    ("HASH_JOIN_BUILD_SIDE", STATEMENT | JOIN, "BUILD_LEFT BUILD_RIGHT"),
    ("BATCH_MODE", STATEMENT | JOIN, BOOL),
    ("GROUP_METHOD", STATEMENT | GROUP, "HASH_GROUP STREAM_GROUP"),
    ("HASH_JOIN_EXECUTION", STATEMENT | JOIN, "MULTI_PASS ONE_PASS"),
    ("GROUPBY_SCAN_OPTIMIZATION", STATEMENT | TABLE, BOOL),
    ("SCAN_METHOD", STATEMENT | TABLE, "AUTO BATCH ROW COLUMNAR NO_COLUMNAR"),
    ("INDEX_STRATEGY", STATEMENT | TABLE, "FORCE_INDEX_UNION"),
    ("SEEKABLE_KEY_SIZE", TABLE, ""),
    ("USE_ADDITIONAL_PARALLELISM", STATEMENT, BOOL),
    ("OPTIMIZER_VERSION", STATEMENT, ""),
    ("OPTIMIZER_STATISTICS_PACKAGE", STATEMENT, ""),
    ("ALLOW_DISTRIBUTED_MERGE", STATEMENT, BOOL),
    ("EXECUTION_METHOD", STATEMENT, "DEFAULT BATCH ROW"),
    ("USE_UNENFORCED_FOREIGN_KEY", STATEMENT, BOOL),
    ("ALLOW_TIMESTAMP_PREDICATE_PUSHDOWN", STATEMENT, BOOL),
    ("PDML_MAX_PARALLELISM", STATEMENT, ""),
    ("DISABLE_INLINE", FUNCTION, BOOL),
];

/// Values by name, both in upper case.
#[derive(Debug, Clone, Default)]
pub struct Hints(BTreeMap<String, String>);

impl Hints {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }
}

impl Analyzer<'_> {
    /// The statement's hints, overridden by these.
    fn hints_at(&self, place: u8, hints: &[Hint]) -> Result<Hints> {
        let mut all = self.hints.clone();
        for hint in hints {
            let (name, value) =
                (hint.name.text.to_ascii_uppercase(), hint.value.to_ascii_uppercase());
            let name = name.strip_prefix("SPANNER.").unwrap_or(&name);
            let allowed = KNOWN.iter().filter(|known| known.1 & place != 0);
            match allowed.clone().find(|known| known.0 == name) {
                Some((.., values))
                    if values.is_empty() || values.split(' ').any(|known| known == value) =>
                {
                    all.0.insert(name.to_owned(), value);
                }
                Some(_) => {
                    return self.fail(hint.name.at, format!("Invalid hint value for: {name}"));
                }
                // It is for another engine.
                None if name.contains('.') => {}
                None => {
                    let nearest = suggestion(name, allowed.map(|known| known.0));
                    return self.fail(
                        hint.name.at,
                        format!("Unsupported hint: {}{nearest}", hint.name.text),
                    );
                }
            }
        }
        Ok(all)
    }

    pub(super) fn statement_hints(&mut self, hints: &[Hint]) -> Result<()> {
        self.hints = self.hints_at(STATEMENT, hints)?;
        self.exclusive = self.hints.get("LOCK_SCANNED_RANGES") == Some("EXCLUSIVE");
        match self.hints.get("FORCE_INDEX") {
            None | Some("_BASE_TABLE") => Ok(()),
            Some(_) => self.fail(0, "In a statement hint, FORCE_INDEX can only be _BASE_TABLE"),
        }
    }

    pub(super) fn function_hints(&self, hints: &[Hint]) -> Result<()> {
        self.hints_at(FUNCTION, hints).map(drop)
    }

    /// Whether to group as the rows stream by, if a hint says.
    pub(super) fn group_hints(&self, hints: &[Hint]) -> Result<Option<bool>> {
        Ok(self.hints_at(GROUP, hints)?.get("GROUP_METHOD").map(|method| method == "STREAM_GROUP"))
    }

    pub(super) fn join_hints(&self, hints: &[Hint]) -> Result<Join> {
        let hints = self.hints_at(JOIN, hints)?;
        let method = hints.get("JOIN_METHOD").or(hints.get("JOIN_TYPE"));
        let broadcasts = (method == Some("PUSH_BROADCAST_HASH_JOIN")).then_some(true);
        Ok(Join {
            method: method.map(|method| match method {
                "APPLY_JOIN" | "LOOP_JOIN" => JoinMethod::Apply,
                "MERGE_JOIN" => JoinMethod::Merge,
                _ => JoinMethod::Hash,
            }),
            build_left: hints
                .get("HASH_JOIN_BUILD_SIDE")
                .map(|side| side == "BUILD_LEFT")
                .or(broadcasts),
            fixed_order: hints.get("FORCE_JOIN_ORDER") == Some("TRUE"),
            unbatched: hints.get("BATCH_MODE") == Some("FALSE"),
            ..Join::default()
        })
    }

    /// There is no scan for a view, a subquery or an array.
    pub(super) fn table_hints(&self, given: &[Hint], scan: Option<&mut Scan>) -> Result<()> {
        let (hints, at) =
            (self.hints_at(TABLE, given)?, given.first().map_or(0, |hint| hint.name.at));
        let name = hints.get("FORCE_INDEX");
        let index = name.filter(|name| *name != "_BASE_TABLE");
        let Some(scan) = scan else {
            return index
                .map_or(Ok(()), |_| self.fail(at, "FORCE_INDEX can only be used on a table"));
        };
        scan.forced = name.is_some() || self.base_tables;
        let Some(name) = index else { return Ok(()) };
        // An index may be named without its schema.
        let is_named = |full: &str| {
            [full, full.rsplit('.').next().unwrap_or(full)]
                .iter()
                .any(|own| own.eq_ignore_ascii_case(name))
        };
        let indexes = &scan.table.indexes;
        let Some(position) = indexes.iter().position(|index| is_named(&index.name)) else {
            let nearest = suggestion(name, indexes.iter().map(|index| &*index.name));
            let written = given
                .iter()
                .rfind(|hint| hint.value.eq_ignore_ascii_case(name))
                .map_or(name, |hint| &hint.value);
            return self.fail(
                at,
                format!(
                    "Table {} does not have a secondary index called {written}{nearest}",
                    scan.table.name
                ),
            );
        };
        if indexes[position].state != State::Public {
            let message = format!(
                "Index {} cannot be used because it is backfilling",
                indexes[position].name
            );
            return Err(self.place(at, Error::precondition(message)));
        }
        if !self.base_tables {
            (scan.index, scan.may_miss_rows) =
                (Some(position), hints.get(SKIP_NULL_CHECK) != Some("TRUE"));
        }
        Ok(())
    }
}
