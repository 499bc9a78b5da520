use std::fmt;

use tokio::sync::watch;

/// Why a pod is not ready. The operator shows these names in its conditions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Starting,
    StoreUnavailable,
    PrefixClaimed,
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
}

impl Reason {
    pub fn because(self, message: impl fmt::Display) -> NotReady {
        NotReady { reason: self, message: message.to_string() }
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
                Err(NotReady { reason, message }) => {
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
