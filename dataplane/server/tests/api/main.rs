//! The API and the write path, through gRPC calls to a lone pod in this process, or to
//! the six of `pods`.
//!
//! The clock is paused and jumps ahead whenever all is idle, so nothing here really waits.
//! Rows are written as text: `1,a;2,NULL`.

mod across_nodes;
mod across_pods;
mod admin;
mod backups;
mod console;
mod constraints;
mod damage;
mod discovery;
mod large_statements;
mod limits;
mod loads;
mod locks;
mod malformed;
mod mutations;
mod overload;
mod pods;
mod reads;
mod rest;
mod schema_changes;
mod spread;
mod statistics;
mod transactions;
mod world;
