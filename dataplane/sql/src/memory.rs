use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use toji_schema::{Code, Error, Result, Value};

/// Memory is taken from the budget in steps of this size, and the first step is free, so that
/// a short query never touches a counter that other threads share.
const STEP_BYTES: usize = 16 << 10;

/// How much memory the sorts, joins and aggregates of a pod's statements may keep, and how much
/// they may spill to disk.
#[derive(Debug, Default)]
pub struct MemoryBudget {
    pod_bytes: AtomicUsize,
    statement_bytes: AtomicUsize,
    used_bytes: AtomicUsize,
    disk_bytes: AtomicUsize,
    used_disk_bytes: AtomicUsize,
}

impl MemoryBudget {
    pub fn new(pod_bytes: usize, statement_bytes: usize, disk_bytes: usize) -> Self {
        let budget = Self::default();
        budget.resize(pod_bytes, statement_bytes, disk_bytes);
        budget
    }

    pub fn resize(&self, pod_bytes: usize, statement_bytes: usize, disk_bytes: usize) {
        self.pod_bytes.store(pod_bytes, Relaxed);
        self.statement_bytes.store(statement_bytes, Relaxed);
        self.disk_bytes.store(disk_bytes, Relaxed);
    }

    pub fn statement_bytes(&self) -> usize {
        self.statement_bytes.load(Relaxed)
    }

    pub fn used_disk_bytes(&self) -> usize {
        self.used_disk_bytes.load(Relaxed)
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

    #[inline]
    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        self.used += bytes;
        if self.used <= self.charged + STEP_BYTES { Ok(()) } else { self.charge() }
    }

    fn charge(&mut self) -> Result<()> {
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

    /// What may still be taken for speed alone: up to half of each limit.
    pub fn spare_bytes(&self) -> usize {
        let budget = self.budget;
        let statement = (budget.statement_bytes() / 2).saturating_sub(self.statement.load(Relaxed));
        statement.min((budget.pod_bytes.load(Relaxed) / 2).saturating_sub(budget.used_bytes()))
    }

    /// Whether the operator should stop growing, if it has a way to.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        let limit = self.budget.statement_bytes();
        self.used > limit / 32 && (self.used > limit / 3 || self.spare_bytes() == 0)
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

/// What one operator has spilled. Dropping it gives the room back.
pub struct Spilled<'a> {
    budget: &'a MemoryBudget,
    pub bytes: usize,
}

impl<'a> Spilled<'a> {
    pub fn new(budget: &'a MemoryBudget) -> Self {
        Self { budget, bytes: 0 }
    }

    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        let limit = self.budget.disk_bytes.load(Relaxed);
        self.bytes += bytes;
        if self.budget.used_disk_bytes.fetch_add(bytes, Relaxed) + bytes <= limit {
            return Ok(());
        }
        Err(Error::precondition(format!(
            "The statement does not fit in memory, nor in what is free of the {} MiB of disk that \
             this pod's statements may use. Sort, group or join fewer rows, or add an index that \
             gives their order.",
            limit >> 20
        )))
    }
}

impl Drop for Spilled<'_> {
    fn drop(&mut self) {
        self.budget.used_disk_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

/// The memory of a kept row, with that of its place in a collection.
pub fn row_bytes<'a>(values: impl IntoIterator<Item = &'a Value>) -> usize {
    64 + values.into_iter().map(Value::size).sum::<usize>()
}
