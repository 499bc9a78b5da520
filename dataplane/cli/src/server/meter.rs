//! Measures how hard this process is pressed, for the autoscaler and for `/metrics`.

use std::collections::VecDeque;
use std::fs::read_to_string;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use toji_proto::toji::v1::{Load, Vitals};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

/// Not a multiple of the kernel's period, so that the wake-ups fall all over it.
const TICK: Duration = Duration::from_millis(230);
const TICKS_PER_READING: usize = 4;
const WINDOW: Duration = Duration::from_secs(10);
/// In each such period, a container may use its quota. Kubernetes leaves it at this default.
const QUOTA_PERIOD: Duration = Duration::from_millis(100);
/// Under cgroup v2, and under v1.
const CPU_STATS: [&str; 2] = ["/sys/fs/cgroup/cpu.stat", "/sys/fs/cgroup/cpu/cpu.stat"];

struct Reading {
    at: Instant,
    cpu: Duration,
    throttled_periods: u64,
    /// How late each timer since the last reading was. It waited in the queue that calls wait in.
    delays: Vec<Duration>,
}

pub async fn run(vitals: watch::Sender<Vitals>) {
    let mut readings = VecDeque::<Reading>::new();
    loop {
        let mut delays = Vec::new();
        for _ in 0..TICKS_PER_READING {
            let due = Instant::now() + TICK;
            sleep_until(due).await;
            delays.push(due.elapsed());
        }
        readings.push_back(Reading {
            at: Instant::now(),
            cpu: clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default(),
            throttled_periods: CPU_STATS.iter().find_map(|f| field(f, "nr_throttled")).unwrap_or(0),
            delays,
        });
        while readings.get(1).is_some_and(|next| next.at.elapsed() >= WINDOW) {
            readings.pop_front();
        }
        let load = load(readings.make_contiguous());
        let resident_bytes = field("/proc/self/status", "RssAnon:").unwrap_or(0) << 10;
        vitals.send_modify(|vitals| (vitals.load, vitals.resident_bytes) = (load, resident_bytes));
    }
}

/// `None` until the readings span the window.
fn load(readings: &[Reading]) -> Option<Load> {
    let [first, .., last] = readings else { return None };
    let span = Some(last.at - first.at).filter(|span| *span >= WINDOW)?;
    let mut delays: Vec<_> = readings[1..].iter().flat_map(|reading| &reading.delays).collect();
    delays.sort();
    let throttled = last.throttled_periods.saturating_sub(first.throttled_periods) as f64;
    Some(Load {
        cores: last.cpu.saturating_sub(first.cpu).div_duration_f64(span),
        throttled: (throttled * QUOTA_PERIOD.div_duration_f64(span)).min(1.0),
        queue_seconds: delays[delays.len() / 2].as_secs_f64(),
    })
}

/// The number after `name`, in one of the kernel's files.
fn field(path: &str, name: &str) -> Option<u64> {
    let text = read_to_string(path).ok()?;
    text.split_whitespace().skip_while(|word| *word != name).nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn load_is_a_rate_over_the_window_and_one_long_wait_is_no_queue() {
        let (start, ms) = (Instant::now(), Duration::from_millis);
        let reading = |at, cpu, throttled_periods, delays: [u64; 3]| Reading {
            at: start + ms(at),
            cpu: ms(cpu),
            throttled_periods,
            delays: delays.map(ms).into(),
        };
        let readings = [
            reading(0, 7000, 100, [90, 90, 90]),
            reading(5000, 8000, 100, [1, 2, 900]),
            reading(10_000, 12_000, 125, [2, 2, 1]),
        ];
        assert_eq!(load(&readings[..2]), None);
        let expected = Load { cores: 0.5, throttled: 0.25, queue_seconds: 0.002 };
        assert_eq!(load(&readings), Some(expected));
    }
}
