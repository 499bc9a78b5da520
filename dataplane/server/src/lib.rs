//! One pod, wired together. The `toji` program and the simulator both run this.
//!
//! [`Pod::bind`] opens the ports, and [`Pod::run`] does the rest: the pod finds its place in the
//! instance (`join`), opens its node (`engine`), and serves until it is told to stop. From its
//! first moment it can say why it is not ready yet (`status`).

mod bucket;
mod config;
mod control;
mod engine;
mod erase;
mod format;
mod grpc;
mod http;
mod identity;
mod isolation;
mod join;
mod metered_bucket;
mod metrics;
mod pod;
mod shedding;
mod status;

use std::io;

pub use bucket::open_bucket;
pub use config::{Config, Membership};
pub use erase::erase;
pub use pod::Pod;
pub use toji_api::Credentials;
pub use toji_statistics::Settings as StatisticsSettings;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Config(String),
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: String, cause: io::Error },
    #[error("the data folder cannot be used: {0}")]
    Disk(#[from] io::Error),
    /// A lone pod has no one to wait for, so what would keep another unready stops it.
    #[error("{0}")]
    Bucket(String),
}
