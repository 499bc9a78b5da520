use std::{future::poll_fn, pin::pin, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// What a statement has done so far.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Profile {
    nodes: Vec<Effort>,
    /// Reading the clock costs too much to do unasked.
    pub(super) is_timed: bool,
}

/// What one node of the plan has done, on all pods together.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Effort {
    pub rows: u64,
    pub executions: u64,
    pub scanned: u64,
    /// How many pages were gathered from nodes.
    pub pages: u64,
    pub spilled_rows: u64,
    /// These two include its inputs.
    pub latency: Duration,
    pub busy: Duration,
}

impl Profile {
    pub fn rows_scanned(&self) -> u64 {
        self.nodes.iter().map(|effort| effort.scanned).sum()
    }

    pub(crate) fn of(&self, node: usize) -> Effort {
        self.nodes.get(node).copied().unwrap_or_default()
    }

    #[inline]
    pub(super) fn of_mut(&mut self, node: usize) -> &mut Effort {
        if node >= self.nodes.len() {
            self.nodes.resize(node + 1, Effort::default());
        }
        &mut self.nodes[node]
    }

    /// Adds what a fragment did.
    pub(super) fn absorb(&mut self, other: &Self) {
        for (node, theirs) in other.nodes.iter().enumerate() {
            let own = self.of_mut(node);
            own.rows += theirs.rows;
            own.executions += theirs.executions;
            own.scanned += theirs.scanned;
            own.latency += theirs.latency;
            own.busy += theirs.busy;
        }
    }
}

/// With the result come how long the work took, and for how much of that it was running.
pub async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration, Duration) {
    let (started, mut busy, mut work) = (Instant::now(), Duration::ZERO, pin!(work));
    let result = poll_fn(|context| {
        let before = Instant::now();
        let poll = work.as_mut().poll(context);
        busy += before.elapsed();
        poll
    })
    .await;
    (result, started.elapsed(), busy)
}
