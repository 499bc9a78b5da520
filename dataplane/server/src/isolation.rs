//! Whether a pod is cut off from its node, and its clients had better go elsewhere.
//!
//! It goes by the log's heartbeats alone. A pod that is only slow, or is applying a large commit,
//! still hears them, and keeps its clients.

use std::time::Duration;

use toji_replication::Replica;
use tokio::sync::watch;
use tokio::time::sleep;
use tonic::Status;

pub const CUT_OFF: &str = "this pod has lost touch with its node's leader or quorum";

const LOOK_EVERY: Duration = Duration::from_millis(500);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(50);
/// Longer than an election. Looks are counted, so the pod's own pauses are not.
const SILENT_LOOKS: u32 = 4;

#[derive(Clone, Default)]
pub struct Isolation(watch::Sender<bool>);

impl Isolation {
    /// It never returns.
    pub async fn follow(&self, replica: &Replica) {
        let mut silent_looks = 0u32;
        loop {
            sleep(if self.holds() { LOOK_AGAIN_AFTER } else { LOOK_EVERY }).await;
            silent_looks = if replica.take_contact() { 0 } else { silent_looks.saturating_add(1) };
            let holds = silent_looks >= SILENT_LOOKS;
            self.0.send_if_modified(|held| std::mem::replace(held, holds) != holds);
        }
    }

    pub fn holds(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn begins(&self) {
        self.0.subscribe().wait_for(|&holds| holds).await.ok();
    }

    pub async fn ends(&self) {
        self.0.subscribe().wait_for(|&holds| !holds).await.ok();
    }

    pub fn refusal() -> Status {
        Status::unavailable(format!("Try another pod: {CUT_OFF}"))
    }
}
