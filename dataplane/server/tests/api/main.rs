//! The API and the write path, through gRPC calls to a lone pod in this process.
//!
//! The clock is paused and jumps ahead whenever all is idle, so nothing here really waits.
//! Rows are written as text: `1,a;2,NULL`.

mod admin;
mod constraints;
mod limits;
mod mutations;
mod reads;
mod rest;
mod schema_changes;
mod transactions;
mod world;
