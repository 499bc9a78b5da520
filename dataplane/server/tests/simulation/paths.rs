//! Counts the server's log messages, to show which rare paths the runs reached, and to aim faults.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;

use toji_env::simulated::running;
use tracing::field::Field;
use tracing::{Event, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;

/// Those that the usual seeds must reach between them.
pub const RARE: &[&str] = &[
    "a commit's answer was lost",
    "a copy in the disk cache is being replaced",
    "a damaged log is being replaced by the leader's",
    "a drained node left the instance",
    "a new disk took over a vote",
    "committed a batch as files",
    "a new index agreed with its table",
    "a node settled a prepared transaction",
    "a prepared transaction moved",
    "a resent request had been committed",
    "a restored backup was read",
    "a stop was interrupted, and the instance serves again",
    "a version older than the instance's retention was read",
    "adopted files from a bulk load",
    "an old version was refused",
    "asking every node about a transaction",
    "compacted",
    "deleting unused table files",
    "installing a snapshot",
    "moved a range",
    "resumed from a checkpoint",
];

thread_local! {
    /// How often each was logged in this thread's run, and by which host the last time.
    static SEEN: RefCell<BTreeMap<String, (u64, &'static str)>> = RefCell::default();
}

pub fn watch() {
    let time: fn(&mut Writer<'_>) -> fmt::Result = |out| write!(out, "{:?}", running());
    let filter = std::env::var("RUST_LOG").ok();
    let shown = filter
        .is_some()
        .then(|| tracing_subscriber::fmt::layer().with_test_writer().with_timer(time));
    let filter: Targets =
        format!("toji=debug,{}", filter.as_deref().unwrap_or("off")).parse().unwrap();
    tracing_subscriber::registry().with(Counter).with(shown).with(filter).try_init().ok();
    SEEN.take();
}

pub fn count(message: &str) -> u64 {
    SEEN.with_borrow(|seen| seen.get(message).map_or(0, |(count, _)| *count))
}

pub fn last_host(message: &str) -> &'static str {
    SEEN.with_borrow(|seen| seen[message].1)
}

pub fn counts() -> Vec<(String, u64)> {
    SEEN.take().into_iter().map(|(message, (count, _))| (message, count)).collect()
}

struct Counter;

impl<S: Subscriber> Layer<S> for Counter {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if matches!(field.name(), "message" | "fault") {
                // What follows a colon is particular to one time.
                let message = format!("{value:?}").split(':').next().unwrap().to_owned();
                SEEN.with_borrow_mut(|seen| {
                    let (count, host) = seen.entry(message).or_default();
                    (*count, *host) = (*count + 1, running().0);
                });
            }
        });
    }
}
