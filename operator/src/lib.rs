//! Runs Toji on Kubernetes.
//!
//! Each pass over an [`instance`] observes the cluster and the pods, makes a plan with a pure
//! function, and applies it. Nothing is remembered between passes, so the operator may stop at any
//! step and another finishes the work. It is never on the data path. A [`database`] is managed
//! through the public API.
//!
//! Invariants:
//! - A volume that holds data is deleted only when the database says that its node has left.
//!   Volumes have no owner, so they outlive their `Instance`.
//! - A ready pod is stopped only while the other two pods of its node are ready.
//! - The operator never writes a `spec`.
//!
//! Start reading at `instance/plan.rs`.

#![allow(clippy::duplicated_attributes, reason = "printer columns may have the same type")]

pub mod conditions;
pub mod database;
pub mod definitions;
pub mod instance;
mod passes;
mod pod_channel;

/// The name under which this program owns fields and reports events.
const MANAGER: &str = "toji-operator";
