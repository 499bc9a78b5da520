//! GoogleSQL: text to plan to rows.
//!
//! A statement goes through the modules in this order. Start at [`Plan::new`].
//!
//! | module | its job |
//! | --- | --- |
//! | `syntax` | text to a syntax tree |
//! | `analyze` | names and types, giving a tree of `plan` nodes in the order that the text has |
//! | `optimize` | key ranges, indexes, joins and what runs where the rows are, on that same tree |
//! | `execute` | runs the tree, pulling batches of rows |
//!
//! `functions` declares each function and operator once. `ddl` is a pure function from one
//! [`toji_schema::Schema`] to the next.
//!
//! Invariants:
//! - Rows, sequences, the time and randomness come only through [`Host`]. Given the same answers
//!   from it, a plan gives the same rows in the same order, wherever its fragments run and whether
//!   or not it spills to disk.
//! - Nothing here writes. DML reads, and then returns mutations.
//! - The depth and the size of every tree are bounded, and what an operator keeps is charged to a
//!   [`MemoryBudget`], so no statement can overflow the stack or exhaust the pod.

mod analyze;
mod ddl;
mod execute;
mod functions;
mod host;
mod information_schema;
mod memory;
mod optimize;
mod plan;
mod row_rules;
mod settings;
mod spanner_sys;
mod statement;
mod syntax;

pub use ddl::{
    SchemaChange, Staged, Work, apply_ddl, check_ddl_syntax, parse_create_database, print_ddl,
    quote_name, retention_period,
};
pub use execute::{Batch, Modification, Profile, Rows, run_fragment};
pub use functions::function_reference;
pub use host::{Host, Page, Pages, Read, Scratch};
pub use memory::MemoryBudget;
pub use row_rules::{RowExpr, RowRules};
pub use spanner_sys::{Subject, SysTable};
pub use statement::{Parameter, Plan, StatementKind};
pub use syntax::{check_syntax, split_statements, without_literals};
