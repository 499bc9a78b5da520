//! Getting data in and out, through the API.
//!
//! - [`files`]: one table, as CSV, JSON Lines or Parquet.
//! - [`dump`]: a whole database, as a folder of such files with its DDL.
//! - [`shards`]: PostgreSQL and MySQL servers, planned into one schema.
//! - [`spanner`]: another server of the Spanner API.
//!
//! Whatever comes in goes through `loader`; start reading there. Whole databases come by way of
//! `copy`, which resumes and compares. Whatever goes out is read from one `snapshot`.
//!
//! Invariants:
//! - A source's rows commit in its order, so what is loaded is always a prefix of it.
//! - No value is rounded or cut to fit, and no row is overwritten unless that was asked for.
//! - Memory does not depend on the number of rows.
//!
//! The code is synchronous, with a thread for each source or partition. It waits on one runtime
//! for the network.

// It faces the real world, and never runs under the simulator.
#![allow(clippy::disallowed_methods)]

mod copy;
mod database;
mod definition;
pub mod dump;
pub mod files;
mod loader;
mod location;
mod progress;
mod runtime;
mod shape;
pub mod shards;
mod snapshot;
pub mod spanner;
mod text;

pub use database::{Database, Server};
pub use location::Location;
pub use runtime::{catch_interrupt, wait};
