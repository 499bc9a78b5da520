//! Runs workers in a closed loop, and times each operation.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use tokio::{
    runtime::Runtime,
    signal::unix::{SignalKind, signal},
    task::JoinSet,
    time::{Instant, interval_at},
};

use super::report::{Latencies, Progress, Report};

#[derive(clap::Args)]
#[group(id = "driver")]
pub struct Options {
    /// How long to run. Ctrl-C or SIGTERM ends a run early, and still checks it.
    #[arg(long, default_value_t = 10)]
    pub seconds: u32,
    /// Operations in flight.
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..))]
    pub concurrency: u16,
    /// The generator's own threads.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    pub threads: u16,
    /// Print a JSON object for each second, and the report as the last one.
    #[arg(long)]
    pub json: bool,
}

impl Options {
    pub fn runtime(&self) -> Result<Runtime> {
        Ok(crate::runtime(self.threads.into()).build()?)
    }
}

pub(super) trait Worker: Send + 'static {
    /// Does one operation, checks its answer and returns its name. An error ends the run.
    fn step(&mut self) -> impl Future<Output = Result<&'static str>> + Send;
}

#[derive(Default)]
struct Shared {
    operations: AtomicU64,
    stop: AtomicBool,
}

impl Shared {
    fn stop_early(&self) -> Result<()> {
        ensure!(!self.stop.swap(true, Ordering::Relaxed), "interrupted, with nothing checked");
        Ok(())
    }
}

/// Returns the workers too, since they know what was acknowledged.
pub(super) async fn run<W: Worker>(options: &Options, workers: Vec<W>) -> Result<(Report, Vec<W>)> {
    const SECOND: Duration = Duration::from_secs(1);
    let shared = Arc::new(Shared::default());
    shared.stop.store(options.seconds == 0, Ordering::Relaxed);
    let start = Instant::now();
    let mut tasks: JoinSet<_> = workers.into_iter().map(|w| work(w, shared.clone())).collect();

    let mut ticks = interval_at(start + SECOND, SECOND);
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut progress = Progress::default();
    let mut latencies = Latencies::default();
    let mut finished = Vec::new();
    loop {
        let running = !shared.stop.load(Ordering::Relaxed);
        tokio::select! {
            _ = ticks.tick(), if running => {
                progress.advance(start.elapsed(), shared.operations.load(Ordering::Relaxed));
                progress.print(options.json)?;
                let over = start.elapsed() >= SECOND * options.seconds;
                shared.stop.store(over, Ordering::Relaxed);
            }
            _ = interrupt.recv() => shared.stop_early()?,
            _ = terminate.recv() => shared.stop_early()?,
            task = tasks.join_next() => {
                let Some(task) = task else { break };
                let (worker, own) = task??;
                latencies.merge(own)?;
                finished.push(worker);
            }
        }
    }
    Ok((Report::new(start.elapsed(), &latencies), finished))
}

async fn work<W: Worker>(mut worker: W, shared: Arc<Shared>) -> Result<(W, Latencies)> {
    let mut latencies = Latencies::default();
    while !shared.stop.load(Ordering::Relaxed) {
        let start = Instant::now();
        let operation = worker.step().await?;
        latencies.record(operation, start.elapsed())?;
        shared.operations.fetch_add(1, Ordering::Relaxed);
    }
    Ok((worker, latencies))
}
