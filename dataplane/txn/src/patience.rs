use std::time::Duration;

use toji_env::Instant;
use toji_node::Error;

use crate::Client;

/// Outlasts an election or a move. After it, the caller may do better through another pod.
const OUTAGE_LIMIT: Duration = Duration::from_secs(6);
/// A node says `Blocked` after a wait of two seconds, so this is about ten minutes.
const MAX_TIMES_BLOCKED: u32 = 300;
const LONGEST_PAUSE_MILLIS: u64 = 100;

/// Decides whether an operation that is safe to repeat is tried again.
#[derive(Default)]
pub struct Patience {
    first_failure: Option<Instant>,
    pause_millis: u64,
    times_blocked: u32,
}

impl Patience {
    /// Returns when it is time for the next try, or gives the error back.
    pub async fn bear(&mut self, client: &Client, error: Error) -> Result<(), Error> {
        match error {
            Error::Blocked if self.times_blocked < MAX_TIMES_BLOCKED => {
                *self = Self { times_blocked: self.times_blocked + 1, ..Self::default() };
                Ok(())
            }
            // A file is missing when this pod's views lag behind a sweep.
            Error::NoLeader
            | Error::Lost
            | Error::Moved
            | Error::Storage(toji_storage::Error::Missing(_))
                if self.first_failure.get_or_insert_with(Instant::now).elapsed() < OUTAGE_LIMIT =>
            {
                let look_again = async {
                    tokio::time::sleep(Duration::from_millis(self.pause_millis)).await;
                    // The node may be gone for good. If the map can't be had, the old one may do.
                    client.refresh().await.ok();
                };
                Box::pin(look_again).await;
                self.pause_millis = (self.pause_millis * 3 / 2 + 1).min(LONGEST_PAUSE_MILLIS);
                Ok(())
            }
            error => Err(error),
        }
    }
}

/// Evaluates an awaited call again and again, for as long as a [`Patience`] allows.
macro_rules! patiently {
    ($client:expr, $attempt:expr) => {{
        let mut patience = $crate::patience::Patience::default();
        loop {
            match $attempt {
                Ok(answer) => break Ok(answer),
                Err(error) => match patience.bear($client, error).await {
                    Ok(()) => {}
                    Err(error) => break Err(error),
                },
            }
        }
    }};
}
pub(crate) use patiently;
