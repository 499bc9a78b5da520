//! Named scenarios for the operator's decisions. The tests in `e2e/` run it on a real cluster.

mod autoscaling;
mod backups;
mod conditions;
mod databases;
mod definitions;
mod pods;
mod recoveries;
mod repairs;
mod replay;
mod resizing;
mod rollouts;
mod scenario;
mod security;
mod shutdowns;
mod tuning;
