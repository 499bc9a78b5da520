//! Counts the server's log messages, to show which rare paths the runs reached.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::field::Field;
use tracing::subscriber::DefaultGuard;
use tracing::{Event, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;

#[derive(Clone, Default)]
pub struct Paths(Arc<Mutex<BTreeMap<String, u64>>>);

impl Paths {
    pub fn watch(&self) -> DefaultGuard {
        let time: fn(&mut Writer<'_>) -> fmt::Result =
            |out| write!(out, "{:?}", turmoil::sim_elapsed().unwrap_or_default());
        let filter = std::env::var("RUST_LOG").ok();
        let shown = filter
            .is_some()
            .then(|| tracing_subscriber::fmt::layer().with_test_writer().with_timer(time));
        let filter: Targets = filter.as_deref().unwrap_or("toji=debug").parse().unwrap();
        tracing_subscriber::registry().with(self.clone()).with(shown).with(filter).set_default()
    }

    pub fn assert_reached(&self, messages: &[&str]) {
        let missed: Vec<_> =
            messages.iter().filter(|&&message| !self.0.lock().contains_key(message)).collect();
        assert!(missed.is_empty(), "no run reached {missed:?}");
    }
}

impl<S: Subscriber> Layer<S> for Paths {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if field.name() == "message" {
                *self.0.lock().entry(format!("{value:?}")).or_default() += 1;
            }
        });
    }
}

impl fmt::Display for Paths {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.lock().iter().try_for_each(|(message, count)| writeln!(out, "{count:>8} {message}"))
    }
}
