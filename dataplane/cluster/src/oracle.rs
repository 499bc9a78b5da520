//! The one source of timestamps. It keeps a ceiling in the log, above which the next head starts.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use toji_encoding::{Timestamp, record};
use toji_env::{Env, Instant};
use toji_node::{CatalogVersion, Error, Leader, Stamp};
use tokio::sync::{Notify, watch};

pub const REGISTER: &str = "oracle";
/// No longer than an election, so that a new head's timestamps are not ahead of the wall clock.
const RESERVE: Duration = Duration::from_millis(900);
/// The clock runs at most a tenth faster or slower to meet the wall clock.
const SLEW_DIVISOR: i128 = 10;

/// Advances by monotonic time, and only leans toward the wall clock.
struct Clock {
    nanos: i128,
    read_at: Instant,
    /// With one pod there is one wall clock, and a laptop that wakes from sleep must catch up with it.
    jumps_forward: bool,
}

impl Clock {
    fn read(&mut self, now: Instant, wall: Timestamp) -> Timestamp {
        let elapsed = (now - std::mem::replace(&mut self.read_at, now)).as_nanos() as i128;
        let lag = i128::from(wall.0) * 1000 - (self.nanos + elapsed);
        let limit = elapsed / SLEW_DIVISOR;
        self.nanos +=
            elapsed + if self.jumps_forward { lag.max(-limit) } else { lag.clamp(-limit, limit) };
        Timestamp((self.nanos / 1000) as u64)
    }
}

struct Issued {
    clock: Clock,
    last: Timestamp,
    catalog: CatalogVersion,
    last_commit: Timestamp,
    is_halted: bool,
}

pub struct Issuer {
    env: Env,
    leader: Arc<Leader>,
    issued: Mutex<Issued>,
    ceiling: watch::Sender<Timestamp>,
    wants_more: Notify,
}

impl Issuer {
    pub fn new(
        env: Env,
        leader: Arc<Leader>,
        recalled: Option<Timestamp>,
        is_alone: bool,
        is_halted: bool,
    ) -> Result<Self, toji_encoding::Error> {
        let ceiling =
            leader.register(REGISTER).map_or(Ok(Timestamp(0)), |bytes| record::decode(&bytes))?;
        let start = Timestamp(ceiling.0 + 1).max(recalled.unwrap_or_else(|| env.wall_clock()));
        let clock = Clock {
            nanos: i128::from(start.0) * 1000,
            read_at: env.now(),
            jumps_forward: is_alone,
        };
        // The last head may have seen a schema change at any time up to its ceiling.
        let catalog = CatalogVersion(start);
        let issued =
            Mutex::new(Issued { clock, last: start, catalog, last_commit: ceiling, is_halted });
        Ok(Self {
            env,
            leader,
            issued,
            ceiling: watch::Sender::new(ceiling),
            wants_more: Notify::new(),
        })
    }

    pub async fn stamps(&self, count: u32, changes_catalog: bool) -> Result<Stamp, Error> {
        let (stamp, last) = self.issue(&mut self.issued.lock(), count, changes_catalog)?;
        self.reserved(stamp, last).await
    }

    /// The last stamp that is given out, unless the halt is taken back.
    pub async fn halt(&self) -> Result<Stamp, Error> {
        let (stamp, last) = {
            let mut issued = self.issued.lock();
            self.issue(&mut issued, 0, false).inspect(|_| issued.is_halted = true)?
        };
        self.reserved(stamp, last).await
    }

    pub fn set_halted(&self, is_halted: bool) {
        self.issued.lock().is_halted = is_halted;
    }

    /// No commit has a later timestamp.
    pub fn last_commit(&self) -> Timestamp {
        self.issued.lock().last_commit
    }

    /// Also returns the last of the timestamps.
    fn issue(
        &self,
        issued: &mut Issued,
        count: u32,
        changes_catalog: bool,
    ) -> Result<(Stamp, Timestamp), Error> {
        if issued.is_halted {
            return Err(Error::Stopped);
        }
        let present = issued.clock.read(self.env.now(), self.env.wall_clock()).max(issued.last);
        let timestamp = Timestamp(present.0 + u64::from(count.min(1)));
        let stamp = Stamp { timestamp, catalog: issued.catalog };
        issued.last = Timestamp(present.0 + u64::from(count));
        if count > 0 {
            issued.last_commit = issued.last;
        }
        if changes_catalog {
            issued.catalog = CatalogVersion(issued.last);
        }
        Ok((stamp, issued.last))
    }

    async fn reserved(&self, stamp: Stamp, last: Timestamp) -> Result<Stamp, Error> {
        let ceiling = *self.ceiling.borrow();
        if last.plus(RESERVE / 2) > ceiling {
            self.wants_more.notify_one();
        }
        if last > ceiling {
            let mut ceiling = self.ceiling.subscribe();
            let raised =
                async { ceiling.wait_for(|&ceiling| ceiling >= last).await.map(drop).ok() };
            Box::pin(self.leader.tenure().during(raised)).await?;
        }
        self.leader.check_lease().map(|()| stamp)
    }

    /// For showing the time, not for ordering anything.
    pub fn glance(&self) -> Timestamp {
        self.issued.lock().clock.read(self.env.now(), self.env.wall_clock())
    }

    /// Raises the ceiling ahead of need, and only while timestamps are in demand.
    pub async fn reserve(&self) -> Error {
        loop {
            self.wants_more.notified().await;
            let last = self.issued.lock().last;
            if last.plus(RESERVE / 2) > *self.ceiling.borrow() {
                let ceiling = last.plus(RESERVE);
                if let Err(error) =
                    self.leader.set_register(REGISTER, record::encode(&ceiling).into()).await
                {
                    return error;
                }
                self.ceiling.send_replace(ceiling);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000;

    /// What a clock that stood at 1000 s reads 10 s later.
    fn after_ten_seconds(wall_seconds: u64, jumps_forward: bool) -> u64 {
        let read_at = Instant::now();
        let mut clock = Clock { nanos: 1000 * 1000 * i128::from(SECOND), read_at, jumps_forward };
        clock.read(read_at + Duration::from_secs(10), Timestamp(wall_seconds * SECOND)).0 / SECOND
    }

    #[test]
    fn a_wrong_wall_clock_only_bends_the_rate() {
        assert_eq!(after_ten_seconds(1010, false), 1010);
        assert_eq!(after_ten_seconds(90_000, false), 1011);
        assert_eq!(after_ten_seconds(0, false), 1009);
    }

    #[test]
    fn a_lone_pod_follows_its_wall_clock_forward_only() {
        assert_eq!(after_ten_seconds(90_000, true), 90_000);
        assert_eq!(after_ten_seconds(0, true), 1009);
    }
}
