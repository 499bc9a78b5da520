//! The clock, randomness, network and disk. Nothing else in the dataplane touches them, so the
//! simulator can run the same code with all four under its control.
//!
//! An [`Env`] is one pod's world. [`Env::real`] is the machine's, and the `simulated` feature
//! adds one that a seed decides. Monotonic time is Tokio's in both, so `tokio::time` may be used directly.
//! [`peers`] carries calls between pods over the network, and [`tls`] protects the real one.

mod connection;
mod disk;
mod network;
pub mod peers;
mod real;
#[cfg(feature = "simulated")]
pub mod simulated;
pub mod tls;

use std::sync::Arc;
use std::time::Duration;

pub use connection::{Closer, Connection};
pub use disk::{AppendFile, Disk, Scratch};
pub use network::{Audience, Listener, Network};
use parking_lot::Mutex;
use rand::Rng;
use rand::rngs::SmallRng;
pub use real::LocalDisk;
use toji_encoding::Timestamp;
use tokio::sync::watch;
pub use tokio::time::Instant;

use crate::tls::Tls;

#[derive(Clone)]
pub struct Env(Arc<World>);

struct World {
    wall_clock: Box<dyn Fn() -> Timestamp + Send + Sync>,
    random: Mutex<SmallRng>,
    network: Arc<dyn Network>,
    has_threads: bool,
}

impl Env {
    pub fn real() -> Self {
        Self::secured(watch::channel(Tls::default()).1)
    }

    /// The real world, where each new connection is protected as `tls` says at the time.
    pub fn secured(tls: watch::Receiver<Tls>) -> Self {
        Self(Arc::new(World {
            wall_clock: Box::new(real::wall_clock),
            random: Mutex::new(rand::make_rng()),
            network: Arc::new(real::Tcp(tls)),
            has_threads: true,
        }))
    }

    pub fn now(&self) -> Instant {
        Instant::now()
    }

    /// May be hours wrong, and may jump. Nothing's correctness depends on it.
    pub fn wall_clock(&self) -> Timestamp {
        (self.0.wall_clock)()
    }

    pub async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }

    /// Fit for ids and jitter, not for secrets.
    pub fn random(&self) -> u64 {
        self.0.random.lock().next_u64()
    }

    pub fn network(&self) -> &Arc<dyn Network> {
        &self.0.network
    }

    /// Runs long work off the threads that serve requests.
    pub async fn compute<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        if self.0.has_threads { real::blocking(work).await } else { work() }
    }
}
