//! `/metrics`: how the controllers are doing, and what each Instance's last pass found.

use std::{
    collections::BTreeMap,
    sync::{LazyLock, Mutex},
    time::Duration,
};

use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use prometheus::{
    HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder,
    register_histogram_vec, register_int_counter_vec, register_int_gauge,
};
use tokio::{net::TcpListener, time::Instant};

use crate::instance::Sheet;

/// An Instance that has had no pass for so long is gone, or nothing true can be said of it.
const FORGOTTEN_AFTER: Duration = Duration::from_mins(2);
const VALID: &str = "the names are valid";

pub static LEADER: LazyLock<IntGauge> = LazyLock::new(|| {
    register_int_gauge!("toji_operator_leader", "Whether this replica holds the lease.")
        .expect(VALID)
});
static DURATIONS: LazyLock<HistogramVec> = LazyLock::new(|| {
    let (name, help) =
        ("toji_operator_pass_duration_seconds", "The time of a pass over a resource.");
    register_histogram_vec!(name, help, &["kind"]).expect(VALID)
});
static FAILURES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let (name, help) =
        ("toji_operator_pass_errors_total", "Passes that Kubernetes did not let end.");
    register_int_counter_vec!(name, help, &["kind"]).expect(VALID)
});
/// By namespace and name.
static INSTANCES: Mutex<BTreeMap<[String; 2], Entry>> = Mutex::new(BTreeMap::new());

struct Entry {
    sheet: Sheet,
    seen: Instant,
    /// Out, and in.
    resizes: [u64; 2],
}

pub(crate) async fn time_pass<T, E>(
    kind: &str,
    pass: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let _timer = DURATIONS.with_label_values(&[kind]).start_timer();
    let outcome = pass.await;
    FAILURES.with_label_values(&[kind]).inc_by(outcome.is_err().into());
    outcome
}

/// Replaces what is known of an Instance.
pub fn note(sheet: Sheet) {
    let mut instances = INSTANCES.lock().expect("nothing panics with it");
    instances.retain(|_, entry| entry.seen.elapsed() < FORGOTTEN_AFTER);
    let mut resizes = instances.get(&sheet.name).map_or([0; 2], |entry| entry.resizes);
    if let Some(is_out) = sheet.resize_is_out {
        resizes[usize::from(!is_out)] += 1;
    }
    instances.insert(sheet.name.clone(), Entry { sheet, seen: Instant::now(), resizes });
}

pub fn text() -> prometheus::Result<String> {
    let registry = Registry::new();
    let labels = |more: &[&'static str]| [&["namespace", "toji_instance"], more].concat();
    let gauge = |name: &str, help: &str, more| {
        let family = IntGaugeVec::new(Opts::new(name, help), &labels(more))?;
        registry.register(Box::new(family.clone())).map(|()| family)
    };
    let help = "Whether a condition of the Instance is true.";
    let conditions = gauge("toji_instance_condition", help, &["type", "reason"])?;
    let help =
        "The size that is wanted, that is ready, and that the autoscaler may choose at most.";
    let units = gauge("toji_instance_processing_units", help, &["state"])?;
    let pods = gauge("toji_instance_pods", "The pods that are wanted, and ready.", &["state"])?;
    let help = "The new sizes that the autoscaler has chosen.";
    let decisions = Opts::new("toji_autoscaler_decisions_total", help);
    let decisions = IntCounterVec::new(decisions, &labels(&["direction"]))?;
    registry.register(Box::new(decisions.clone()))?;

    let instances = INSTANCES.lock().expect("nothing panics with it");
    let present = instances.values().filter(|entry| entry.seen.elapsed() < FORGOTTEN_AFTER);
    for Entry { sheet, resizes, .. } in present {
        let [namespace, name] = sheet.name.each_ref().map(String::as_str);
        for condition in &sheet.conditions {
            let labels = [namespace, name, &condition.type_, &condition.reason];
            conditions.with_label_values(&labels).set((condition.status == "True").into());
        }
        for (family, state, value) in [
            (&units, "wanted", sheet.wanted_units),
            (&units, "ready", sheet.ready_units),
            (&units, "max", sheet.max_units),
            (&pods, "wanted", sheet.wanted_pods),
            (&pods, "ready", Some(sheet.ready_pods)),
        ] {
            if let Some(value) = value {
                family.with_label_values(&[namespace, name, state]).set(value.into());
            }
        }
        for (direction, &count) in ["out", "in"].into_iter().zip(resizes) {
            decisions.with_label_values(&[namespace, name, direction]).inc_by(count);
        }
    }
    LazyLock::force(&LEADER);
    TextEncoder::new().encode_to_string(&[prometheus::gather(), registry.gather()].concat())
}

/// Serves until it is dropped.
pub async fn serve(listener: TcpListener) -> std::io::Result<()> {
    let page = async || ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text().expect(VALID));
    axum::serve(listener, Router::new().route("/metrics", get(page))).await
}
