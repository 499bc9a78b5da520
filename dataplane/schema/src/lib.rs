//! Types, values and table definitions, and how they map to keys and cells.
//!
//! - [`Type`] and [`Value`] are GoogleSQL's. [`wire`] converts them to and from the API's form.
//! - [`Schema`] is one version of a database's definition. It is plain data: DDL, in `toji-sql`,
//!   makes the next version from it, and expressions are kept as SQL text.
//! - [`Layout`] says how the rows of a table, or the entries of an index, are stored.
//! - [`Mutation`] and [`KeySet`] say what to write and what to read, by value.
//! - [`limits`] is the one table of what a request, a statement or a schema may hold.
//!
//! Invariants:
//! - A *row* is a slice of values, one for each of its table's columns, and everything refers to
//!   a column by that position. Positions hold for one version of the schema only.
//! - [`Tag`]s and cell numbers are what is stored, so they are never reused.
//! - Keys sort as their values do under [`Value`]'s `Ord`.

mod cell;
mod definition;
mod error;
mod key_set;
mod layout;
pub mod limits;
mod mutation;
pub mod packed;
mod types;
mod value;
pub mod wire;

pub use definition::*;
pub use error::{Code, Error, Result};
pub use key_set::{KeyBound, KeySet, sort_spans};
pub use layout::{KeyColumn, Layout, Level};
pub use mutation::{Mutation, WriteKind};
pub use types::{Field, Type};
pub use value::*;
