//! The `toji` program's commands. `main.rs` only chooses among them.
//!
//! [`server`] runs a pod. [`client`] speaks the public API and retries as Google's clients do, so whatever a command
//! sees, an application would see too. [`workload`] generates load through it and checks every
//! answer.

// These commands face the real world, and never run under the simulator.
#![allow(clippy::disallowed_methods)]

pub mod backup;
pub mod server;
pub mod sql;
pub mod status;
pub mod transfer;
pub mod workload;

pub use toji_client as client;
use tokio::runtime::Builder;

/// On one thread, tasks run strictly in turn, so calls that are ready together share a write.
fn runtime(threads: usize) -> Builder {
    let mut builder =
        if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.worker_threads(threads).enable_all();
    builder
}
