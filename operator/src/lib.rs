//! Runs Toji on Kubernetes.
//!
//! Each pass over an [`instance`] observes the cluster and the pods, makes a plan with a pure
//! function, and applies it. Nothing is remembered between passes, so the operator may stop at any
//! step and another finishes the work. It is never on the data path. A [`database`] and a [`backup`]
//! are [`managed`] through the admin API, [`security`] issues certificates and credentials, and the
//! [`autoscaler`] chooses sizes. Only the [`metrics`] outlast a pass, and nothing is decided by them.
//!
//! Invariants:
//! - A volume that holds data goes only when the database says that its node has left or that it
//!   has stopped on a checkpoint, when the node's other two pods are ready, or on the user's word.
//!   Volumes have no owner, and a finalizer holds back anyone else's deletion.
//! - A ready pod is stopped only while the other two pods of its node are ready, unless
//!   TLS is being turned on or off.
//! - The operator never writes a `spec`.
//!
//! Start reading at `instance/pass.rs`.

#![allow(clippy::duplicated_attributes, reason = "printer columns may have the same type")]

pub mod autoscaler;
pub mod backup;
pub mod conditions;
pub mod database;
pub mod definitions;
mod finalizer;
pub mod instance;
pub mod managed;
pub mod metrics;
pub mod passes;
mod pod_channel;
pub mod security;

/// The name under which this program owns fields and reports events.
const MANAGER: &str = "toji-operator";
