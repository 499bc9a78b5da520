//! The `toji` program's commands. `main.rs` only chooses among them.
//!
//! [`server`] runs a pod. [`client`] speaks the public API and retries as Google's clients do, so whatever a command
//! sees, an application would see too. [`workload`] generates load through it and checks every
//! answer.

// These commands face the real world, and never run under the simulator.
#![allow(clippy::disallowed_methods)]

pub mod client;
pub mod server;
pub mod sql;
pub mod status;
pub mod workload;
