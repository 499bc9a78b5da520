//! Every limit that a user can meet, with the status code of going past it.
//!
//! Where Spanner documents a limit, the figure is Spanner's, so that what works here works there.
//! `docs/limits.md` shows this table. Tests hold the two together, and try each limit on both sides.

use crate::{Code, Column, Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limit {
    pub what: &'static str,
    pub most: usize,
    /// Never RESOURCE_EXHAUSTED, which clients would retry.
    pub code: Code,
}

const MIB: usize = 1 << 20;

macro_rules! limits {
    ($($name:ident: $what:literal, $most:expr, $code:ident;)*) => {
        $(pub const $name: Limit = Limit { what: $what, most: $most, code: Code::$code };)*
        pub const ALL: &[Limit] = &[$($name),*];
    };
}

limits! {
    MUTATIONS: "mutations in a commit or a DML statement", 80_000, InvalidArgument;
    COMMIT_BYTES: "bytes in a commit, with its keys and indexes", 100 * MIB, InvalidArgument;
    KEY_BYTES: "bytes in a primary key or an index key", 8 << 10, FailedPrecondition;
    CELL_BYTES: "bytes in a cell", Column::MAX_BYTES as usize, FailedPrecondition;
    STRING_CHARACTERS: "characters in a STRING cell", Column::MAX_STRING_LENGTH as usize, FailedPrecondition;

    REQUEST_BYTES: "bytes in a read, a query or a schema change", 10 * MIB, InvalidArgument;
    UNARY_RESULT_BYTES: "bytes in a result that is not streamed", 10 * MIB, FailedPrecondition;
    RESULT_ROW_BYTES: "bytes in a row of a result", 100 * MIB, FailedPrecondition;
    QUEUED_CHANGES: "unfinished schema changes of a database", 100, FailedPrecondition;
    SPLIT_POINTS: "split points in a request", 100, InvalidArgument;
    LABELS: "labels on an instance or a session", 64, InvalidArgument;

    STATEMENT_CHARACTERS: "characters in a statement", 1_000_000, InvalidArgument;
    PARAMETERS: "parameters in a statement", 10_000, InvalidArgument;
    FUNCTION_CALLS: "function calls in a statement", 1000, InvalidArgument;
    JOINS: "joins in a statement, counting its views", 20, InvalidArgument;
    SET_OPERATIONS: "unions and other set operations in a statement", 200, InvalidArgument;
    IN_VALUES: "values in an IN list", 10_000, InvalidArgument;
    GROUP_BY_COLUMNS: "columns in a GROUP BY", 1000, InvalidArgument;
    SELECT_COLUMNS: "columns in a SELECT list", 10_000, InvalidArgument;
    STRUCT_FIELDS: "fields in a STRUCT", 1000, InvalidArgument;
    NESTED_CALLS: "nested function calls", 75, InvalidArgument;
    NESTED_SUBQUERIES: "nested subquery expressions", 25, InvalidArgument;
    NESTED_SELECTS: "nested subselects", 60, InvalidArgument;
    NESTING: "levels of nesting of any kind", 100, InvalidArgument;

    TABLES: "tables in a database", 5000, FailedPrecondition;
    VIEWS: "views in a database", 5000, FailedPrecondition;
    INDEXES: "indexes in a database", 10_000, FailedPrecondition;
    TABLE_INDEXES: "indexes on a table", 128, FailedPrecondition;
    COLUMNS: "columns in a table", 1024, FailedPrecondition;
    KEY_COLUMNS: "columns in a key", 16, FailedPrecondition;
    INTERLEAVING: "tables interleaved in one another", 7, FailedPrecondition;
    NESTED_VIEWS: "views nested under a view", 10, FailedPrecondition;
    NAME_CHARACTERS: "characters in a name", 128, InvalidArgument;
}

impl Limit {
    #[inline]
    pub fn check(&self, amount: usize) -> Result<()> {
        if amount <= self.most { Ok(()) } else { Err(self.exceeded()) }
    }

    #[cold]
    pub fn exceeded(&self) -> Error {
        // Drivers look for these words, and then fall back on smaller commits or partitioned DML.
        let words =
            if *self == MUTATIONS { "The transaction contains too many mutations. " } else { "" };
        Error::new(self.code, format!("{words}Too many {}: the limit is {}", self.what, self.most))
    }
}
