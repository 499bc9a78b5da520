//! The statistics of a statement.

use std::time::Duration;

use futures::future::poll_fn;
use toji_env::{Env, Instant};
use toji_proto::google::spanner::v1::execute_sql_request::QueryMode;
use toji_sql::{Plan, Profile};

use super::results::Results;

/// Times a statement, if its mode asks for statistics.
pub struct Meter<'a> {
    env: &'a Env,
    mode: QueryMode,
    started: Option<Instant>,
    /// The time spent running, as opposed to waiting.
    busy: Duration,
}

impl<'a> Meter<'a> {
    pub fn start(env: &'a Env, mode: QueryMode) -> Self {
        Self {
            env,
            mode,
            started: (mode != QueryMode::Normal).then(|| env.now()),
            busy: Duration::ZERO,
        }
    }

    pub async fn time<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        poll_fn(|context| {
            let before = self.started.map(|_| self.env.now());
            let poll = work.as_mut().poll(context);
            self.busy += before.map_or(Duration::ZERO, |before| self.env.now() - before);
            poll
        })
        .await
    }

    pub fn report(&self, plan: &Plan, profile: &Profile, results: &mut Results) {
        let Some(started) = self.started else { return };
        let milliseconds = |time: Duration| format!("{:.2} msecs", time.as_secs_f64() * 1000.0);
        let figures = [
            ("rows_returned", results.rows().to_string()),
            ("rows_scanned", profile.rows_scanned().to_string()),
            ("elapsed_time", milliseconds(self.env.now() - started)),
            ("cpu_time", milliseconds(self.busy)),
        ];
        let fields = figures.into_iter().map(|(name, text)| (name.into(), text.into())).collect();
        let stats = results.message.stats.get_or_insert_default();
        stats.query_stats = Some(prost_types::Struct { fields });
        stats.query_plan = match self.mode {
            QueryMode::Profile => Some(plan.explain(Some(profile))),
            QueryMode::WithPlanAndStats => Some(plan.explain(None)),
            _ => None,
        };
    }
}
