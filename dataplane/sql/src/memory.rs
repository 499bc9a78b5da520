use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use toji_schema::{Code, Error, Result, Value};

/// Memory is taken from the budget in steps of this size, and the first step is free, so that
/// a short query never touches a counter that other threads share.
const STEP_BYTES: usize = 16 << 10;

/// How much memory the sorts, joins and aggregates of a pod's statements may keep.
#[derive(Debug)]
pub struct MemoryBudget {
    pod_bytes: AtomicUsize,
    statement_bytes: AtomicUsize,
    used_bytes: AtomicUsize,
}

impl MemoryBudget {
    pub fn new(pod_bytes: usize, statement_bytes: usize) -> Self {
        Self {
            pod_bytes: pod_bytes.into(),
            statement_bytes: statement_bytes.into(),
            used_bytes: 0.into(),
        }
    }

    pub fn resize(&self, pod_bytes: usize, statement_bytes: usize) {
        self.pod_bytes.store(pod_bytes, Relaxed);
        self.statement_bytes.store(statement_bytes, Relaxed);
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Relaxed)
    }
}

/// What one operator keeps. Dropping it gives the memory back.
pub struct Held<'a> {
    budget: &'a MemoryBudget,
    statement: Arc<AtomicUsize>,
    used: usize,
    charged: usize,
}

impl<'a> Held<'a> {
    pub fn new(budget: &'a MemoryBudget, statement: Arc<AtomicUsize>) -> Self {
        Self { budget, statement, used: 0, charged: 0 }
    }

    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        self.used += bytes;
        if self.used <= self.charged + STEP_BYTES {
            return Ok(());
        }
        let more = self.used - self.charged;
        self.charged = self.used;
        let statement = self.statement.fetch_add(more, Relaxed) + more;
        let pod = self.budget.used_bytes.fetch_add(more, Relaxed) + more;
        if statement > self.budget.statement_bytes.load(Relaxed) {
            Err(Error::precondition(format!(
                "The statement needs more than the {} MiB of memory that one statement may use. \
                 Sort, group or join fewer rows, or add an index that gives their order.",
                self.budget.statement_bytes.load(Relaxed) >> 20
            )))
        } else if pod > self.budget.pod_bytes.load(Relaxed) {
            Err(Error::new(Code::ResourceExhausted, "Other queries are using this pod's memory"))
        } else {
            Ok(())
        }
    }

    /// Makes room for later growth. The budget is repaid only on drop.
    pub fn shrink(&mut self, bytes: usize) {
        self.used -= bytes;
    }

    pub fn clear(&mut self) {
        self.used = 0;
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        if self.charged > 0 {
            self.statement.fetch_sub(self.charged, Relaxed);
            self.budget.used_bytes.fetch_sub(self.charged, Relaxed);
        }
    }
}

/// The memory of a kept row, with that of its place in a collection.
pub fn row_bytes<'a>(values: impl IntoIterator<Item = &'a Value>) -> usize {
    64 + values.into_iter().map(Value::size).sum::<usize>()
}
