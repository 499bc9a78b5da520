//! The limits on requests and writes. `docs/compatibility.md` shows this table, and a test holds
//! the two together. Limits on the schema and on the shape of a query belong to `toji-sql`.

use std::time::Duration;

use toji_schema::{Code, Error, Result};

/// How long old versions stay readable.
pub const RETENTION: Duration = Duration::from_secs(60 * 60);

#[derive(Debug, Clone, Copy)]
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
    COMMIT_BYTES: "bytes in a commit, with its indexes", 100 * MIB, InvalidArgument;
    KEY_BYTES: "bytes in a primary key or an index key", 8 << 10, FailedPrecondition;
    REQUEST_BYTES: "bytes in a read, a query or a schema change", 10 * MIB, InvalidArgument;
    STATEMENT_CHARACTERS: "characters in a statement", 1_000_000, InvalidArgument;
    PARAMETERS: "parameters in a statement", 10_000, InvalidArgument;
    UNARY_RESULT_BYTES: "bytes in a result that is not streamed", 10 * MIB, FailedPrecondition;
    RESULT_ROW_BYTES: "bytes in a row of a result", 100 * MIB, FailedPrecondition;
    QUEUED_CHANGES: "unfinished schema changes of a database", 100, FailedPrecondition;
    SPLIT_POINTS: "split points in a request", 100, InvalidArgument;
    LABELS: "labels on an instance or a session", 64, InvalidArgument;
}

impl Limit {
    #[inline]
    pub fn check(&self, amount: usize) -> Result<()> {
        if amount <= self.most { Ok(()) } else { Err(self.exceeded()) }
    }

    #[cold]
    pub fn exceeded(&self) -> Error {
        Error::new(self.code, format!("Too many {}: the limit is {}", self.what, self.most))
    }
}
