use std::fmt;

use toji_encoding::Timestamp;
use tokio::sync::watch;

/// Why a pod is not ready. The operator shows these names in its conditions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Starting,
    StoreUnavailable,
    PrefixClaimed,
    Superseded,
    VolumesLost,
    LogDamaged,
    WaitingForPeers,
    CatchingUp,
    NoLeader,
    Removed,
    Checkpointing,
    Stopped,
    Stopping,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NotReady {
    pub reason: Reason,
    pub message: String,
    /// The newest in the bucket, where the pod has had to look there for it.
    pub checkpoint: Option<Timestamp>,
}

impl Reason {
    pub fn because(self, message: impl fmt::Display) -> NotReady {
        NotReady { reason: self, message: message.to_string(), checkpoint: None }
    }

    /// For a pod whose only way forward may be to fall back on the bucket's newest checkpoint.
    pub fn with_way_back(self, cause: &str, checkpoint: Option<Timestamp>) -> NotReady {
        let time = checkpoint.and_then(|at| jiff::Timestamp::from_microsecond(at.0 as i64).ok());
        let message = match time {
            None => format!("{cause}. The store holds no checkpoint"),
            Some(time) => format!(
                "{cause}. The store holds the data as of {time}. If those disks are gone for good, \
                 start every pod with --recover-to={time}: any later commit is then lost"
            ),
        };
        NotReady { reason: self, message, checkpoint }
    }
}

#[derive(Clone)]
pub struct Readiness(watch::Sender<Result<(), NotReady>>);

impl Readiness {
    pub fn new() -> Self {
        Self(watch::Sender::new(Err(Reason::Starting.because("the pod is starting"))))
    }

    pub fn get(&self) -> Result<(), NotReady> {
        self.0.borrow().clone()
    }

    /// A pod that is stopping stays so.
    pub fn set(&self, new: Result<(), NotReady>) {
        let reason =
            |state: &Result<(), NotReady>| state.as_ref().err().map(|not_ready| not_ready.reason);
        self.0.send_modify(|old| {
            if reason(old) == Some(Reason::Stopping) {
                return;
            }
            match &new {
                _ if reason(old) == reason(&new) => {}
                Ok(()) => tracing::info!("ready"),
                Err(NotReady { reason, message, .. }) => {
                    tracing::info!(?reason, "not ready: {message}")
                }
            }
            *old = new;
        });
    }

    pub async fn wait(&self) {
        self.0.subscribe().wait_for(Result::is_ok).await.ok();
    }
}
