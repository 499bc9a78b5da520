//! Counts the server's log messages, to show which rare paths the runs reached, and to aim faults.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::field::Field;
use tracing::span::{Attributes, Id};
use tracing::subscriber::DefaultGuard;
use tracing::{Event, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;

#[derive(Clone, Default)]
pub struct Paths(Arc<Mutex<Seen>>);

#[derive(Default)]
struct Seen {
    running_host: String,
    /// How often each was logged, and by which host the last time.
    messages: BTreeMap<String, (u64, String)>,
}

impl Paths {
    pub fn watch(&self) -> DefaultGuard {
        let time: fn(&mut Writer<'_>) -> fmt::Result =
            |out| write!(out, "{:?}", turmoil::sim_elapsed().unwrap_or_default());
        let filter = std::env::var("RUST_LOG").ok();
        let shown = filter
            .is_some()
            .then(|| tracing_subscriber::fmt::layer().with_test_writer().with_timer(time));
        let filter = format!("toji=debug,turmoil::sim=info,{}", filter.as_deref().unwrap_or("off"));
        let filter: Targets = filter.parse().unwrap();
        tracing_subscriber::registry().with(self.clone()).with(shown).with(filter).set_default()
    }

    pub fn count(&self, message: &str) -> u64 {
        self.0.lock().messages.get(message).map_or(0, |(count, _)| *count)
    }

    pub fn last_host(&self, message: &str) -> String {
        self.0.lock().messages[message].1.clone()
    }

    pub fn assert_reached(&self, messages: &[&str]) {
        let missed: Vec<_> = messages.iter().filter(|message| self.count(message) == 0).collect();
        assert!(missed.is_empty(), "no run reached {missed:?}");
    }
}

impl<S: Subscriber> Layer<S> for Paths {
    /// Turmoil opens a span for each turn that it gives a host.
    fn on_new_span(&self, span: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
        if span.metadata().name() == "node" {
            span.record(&mut |_: &Field, name: &dyn fmt::Debug| {
                self.0.lock().running_host = format!("{name:?}").replace('"', "");
            });
        }
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if field.name() == "message" {
                let Seen { running_host, messages } = &mut *self.0.lock();
                let (count, host) = messages.entry(format!("{value:?}")).or_default();
                *count += 1;
                host.clone_from(running_host);
            }
        });
    }
}

impl fmt::Display for Paths {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let messages = &self.0.lock().messages;
        messages.iter().try_for_each(|(message, (count, _))| writeln!(out, "{count:>8} {message}"))
    }
}
