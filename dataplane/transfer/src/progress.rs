//! A line on standard error that tells how far the work has come.

use std::io::{IsTerminal, stderr};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub struct Progress {
    label: String,
    /// An estimate.
    total: Option<u64>,
    began: Instant,
    /// The rows so far, and when they were last shown.
    state: Mutex<(u64, Option<Instant>)>,
}

impl Progress {
    pub fn new(label: &str, total: Option<u64>) -> Self {
        Self { label: label.into(), total, began: Instant::now(), state: Mutex::default() }
    }

    pub fn add(&self, rows: u64) {
        let (done, shown) = &mut *self.state.lock();
        *done += rows;
        // A terminal's line is written over. A log gets a new one, and so gets few.
        let (every, end) = if stderr().is_terminal() { (500, "\x1b[K\r") } else { (10_000, "\n") };
        if shown.unwrap_or(self.began).elapsed() >= Duration::from_millis(every) {
            *shown = Some(Instant::now());
            let of = self.total.map(|total| format!(" of {total}")).unwrap_or_default();
            let rate = *done as f64 / self.began.elapsed().as_secs_f64();
            eprint!("{}: {done}{of} rows, {rate:.0} a second{end}", self.label);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.state.lock().1.is_some() && stderr().is_terminal() {
            eprint!("\x1b[K");
        }
    }
}

/// `1 row` or `2 rows`.
pub fn rows(count: u64) -> String {
    format!("{count} row{}", if count == 1 { "" } else { "s" })
}
