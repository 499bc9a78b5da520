//! What keeps a pod serving, within its memory, whatever its clients send.
//!
//! | what is scarce | who hands it out | when there is none |
//! | --- | --- | --- |
//! | CPU | `turnstile`, by priority | New work waits a little, and is then refused |
//! | Places for calls | [`Admission::seat`] | New work is refused, and later all calls |
//! | Memory for large requests | `intake`, by their `weight` | They are refused |
//! | Memory for large results | `outlet` | They are refused, and readers that have stalled are cut off |
//!
//! Every refusal is UNAVAILABLE, the one code on which all clients send every kind of call again.

mod intake;
mod outlet;
mod turnstile;
pub mod weight;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

pub use intake::Intake;
use toji_database::{Code, Databases, Error, Result};
use toji_proto::google::spanner::v1::RequestOptions;
pub use turnstile::Turnstile;

/// What any call may hold without being charged for it.
const CALL_BYTES: usize = 16 << 10;
const OVERLOADED: &str = "This pod is overloaded";
const SHORTEST_REFUSAL: Duration = Duration::from_millis(200);
const LONGEST_REFUSAL: Duration = Duration::from_secs(4);
/// What a refusal holds while it waits.
const REFUSAL_BYTES: usize = 2 << 10;

pub struct Admission {
    pub turnstile: Turnstile,
    databases: Databases,
    calls: Pool,
    requests: Pool,
    results: Pool,
    refusals: Pool,
    readers: outlet::Readers,
}

impl Admission {
    pub fn new(databases: Databases) -> Self {
        let (turnstile, calls, requests, results, refusals, readers) = Default::default();
        Self { turnstile, databases, calls, requests, results, refusals, readers }
    }

    /// Each pool is as large as the memory for open transactions, and follows it in a resize.
    fn pool_bytes(&self) -> usize {
        self.databases.transaction_memory_bytes()
    }

    fn seat(&self) -> Option<Charge> {
        self.calls.charge(CALL_BYTES, self.pool_bytes())
    }

    /// For a call that begins new work. Those of open transactions go ahead, since others wait for their locks.
    pub async fn enter(&self, options: &Option<RequestOptions>) -> Result<()> {
        let priority = options.as_ref().map(RequestOptions::priority).unwrap_or_default();
        let has_place = self.calls.0.load(Relaxed) < self.pool_bytes() / 4 * 3;
        match has_place && self.turnstile.enter(priority).await {
            true => Ok(()),
            false => Err(overloaded("it has more calls than it can serve")),
        }
    }

    /// Memory for a request that takes so much once it is decoded.
    pub fn charge_request(&self, bytes: usize) -> Result<Option<Charge>> {
        let most = (3 * self.pool_bytes()).max(64 << 20);
        if bytes > most {
            return Err(Error::precondition(format!(
                "The request would take {} MiB once decoded, and this pod has {} MiB for one. Send \
                 fewer values at a time, or give the pods more memory.",
                bytes >> 20,
                most >> 20
            )));
        }
        if bytes <= CALL_BYTES {
            return Ok(None);
        }
        let charge = self.requests.charge(bytes, self.pool_bytes());
        charge.map(Some).ok_or_else(|| overloaded("other large requests are using its memory"))
    }

    /// A refusal costs half as much as a read, and its client comes straight back. So the more
    /// there are, the longer each waits: meanwhile it fills a place on its client's connection.
    async fn hold_back_refusal(&self) {
        if let Some(_waiting) = self.refusals.charge(REFUSAL_BYTES, self.pool_bytes()) {
            let share = self.refusals.0.load(Relaxed) as f64 / self.pool_bytes() as f64;
            let wait = LONGEST_REFUSAL.mul_f64((16.0 * share).min(1.0));
            tokio::time::sleep(wait.max(SHORTEST_REFUSAL)).await;
        }
    }
}

fn overloaded(cause: &str) -> Error {
    Error::new(Code::Unavailable, format!("{OVERLOADED}: {cause}. Send the call again"))
}

/// Bytes in use.
#[derive(Default)]
struct Pool(Arc<AtomicUsize>);

pub struct Charge {
    pool: Arc<AtomicUsize>,
    bytes: usize,
}

impl Pool {
    /// The last charge may overdraw the pool, so that one larger than all of it gets its turn.
    fn charge(&self, bytes: usize, size: usize) -> Option<Charge> {
        let has_room = self.0.fetch_add(bytes, Relaxed) < size;
        // One that is refused is dropped here, which takes it back.
        has_room.then_some(Charge { pool: self.0.clone(), bytes })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.pool.fetch_sub(self.bytes, Relaxed);
    }
}
