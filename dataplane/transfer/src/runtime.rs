//! Threads, the runtime that they wait on, and Ctrl-C.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, anyhow, ensure};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build();
    runtime.expect("threads can be started")
});
static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub fn wait<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

pub(crate) fn spawn<T: Send + 'static>(
    future: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    RUNTIME.spawn(future)
}

/// From now on a first signal makes the work end with an error, so that it can say how far it got
/// and clear up. A second ends the program.
pub fn catch_interrupt() -> Result<()> {
    let _entered = RUNTIME.enter();
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if IS_INTERRUPTED.swap(true, Relaxed) {
                std::process::exit(130);
            }
        }
    });
    Ok(())
}

pub(crate) fn check_interrupt() -> Result<()> {
    ensure!(!IS_INTERRUPTED.load(Relaxed), "interrupted");
    Ok(())
}

/// Works on the items with so many threads. After a failure no further item is begun, and the
/// error tells of every one that failed.
pub(crate) fn in_parallel<I: Send, T: Send>(
    threads: usize,
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let items: Vec<_> = items.into_iter().enumerate().collect();
    let threads = threads.min(items.len());
    let (queue, done) = (Mutex::new(items.into_iter()), Mutex::new(Vec::new()));
    let next = || queue.lock().next();
    std::thread::scope(|scope| {
        // Each thread has its first item from the start, so that all of those are tried.
        for first in Vec::from_iter(queue.lock().by_ref().take(threads)) {
            scope.spawn(|| {
                for (position, item) in [first].into_iter().chain(std::iter::from_fn(next)) {
                    let result = work(item);
                    if result.is_err() {
                        *queue.lock() = Vec::new().into_iter();
                    }
                    done.lock().push((position, result));
                }
            });
        }
    });
    let mut done = done.into_inner();
    done.sort_by_key(|(position, _)| *position);
    let errors = done.iter().filter_map(|(_, result)| result.as_ref().err());
    let mut errors: Vec<_> = errors.map(|error| format!("{error:#}")).collect();
    errors.dedup();
    match errors.is_empty() {
        true => done.into_iter().map(|(_, result)| result).collect(),
        false => Err(anyhow!(errors.join("\n"))),
    }
}
