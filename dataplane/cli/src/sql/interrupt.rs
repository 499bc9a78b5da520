//! Ctrl-C ends a statement, and not the program.

use anyhow::Result;
use futures::FutureExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tonic::{Code, Status};

/// Keeps one that comes between two calls for the next.
static PRESSED: Notify = Notify::const_new();

pub async fn listen() -> Result<()> {
    let mut presses = signal(SignalKind::interrupt())?;
    tokio::spawn(async move {
        while presses.recv().await.is_some() {
            PRESSED.notify_one();
        }
    });
    Ok(())
}

/// Forgets one that came too late to end anything.
pub fn forget() {
    PRESSED.notified().now_or_never();
}

/// Ends early, with CANCELLED, at Ctrl-C.
pub async fn interruptible<T, E: Into<anyhow::Error>>(
    work: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    tokio::select! {
        biased;
        () = PRESSED.notified() => Err(Status::cancelled("the statement was interrupted").into()),
        outcome = work => outcome.map_err(Into::into),
    }
}

pub fn code_of<T>(outcome: &Result<T>) -> Option<Code> {
    outcome.as_ref().err()?.downcast_ref().map(Status::code)
}
