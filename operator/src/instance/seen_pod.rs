//! What Kubernetes and the server itself say of one pod.

use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::ResourceExt;
use toji_proto::toji::v1::PodStatus;

use super::{Size, observed::annotation, pod::*};
use crate::conditions::Cause;

/// What schedulers of various ages say of a machine that would take the pod but for its volume.
const VOLUME_IS_ELSEWHERE: [&str; 3] =
    ["PersistentVolume's node affinity", "volume node affinity conflict", "[VolumeBinding]"];

#[derive(Clone, Default)]
pub struct SeenPod {
    pub uid: String,
    pub revision: String,
    pub secure: bool,
    /// The checkpoint that it may fall back on.
    pub recover_to: Option<String>,
    pub terminating: bool,
    /// Evicted, say: it will never run again.
    pub ended: bool,
    pub succeeded: bool,
    /// Why the server's container is not running, if it is not.
    pub not_running: Option<Cause>,
    /// `None` while it passes its readiness probe.
    pub unready_since: Option<Timestamp>,
    pub machine_is_dead: bool,
    /// The size that the operator last gave it. An admission controller may have altered that.
    pub asked: Size,
    /// The size in its spec, and the one that its container has now.
    pub specified: Size,
    pub actual: Size,
    /// The size that it is being given in place, and since when.
    pub resizing: Option<(Size, Timestamp)>,
    pub resize_is_infeasible: bool,
    /// The digest of the Secret that its kubelet was last prompted to fetch, and when.
    pub prompted: Option<(u64, Timestamp)>,
    /// What the server says of itself, if it answers.
    pub report: Option<PodStatus>,
}

impl SeenPod {
    /// Whether the Service sends it connections.
    pub fn takes_calls(&self) -> bool {
        !self.terminating && self.unready_since.is_none()
    }

    /// The probe lags, so the server must say so too.
    pub fn is_ready(&self) -> bool {
        self.takes_calls() && self.report.as_ref().is_some_and(|report| report.ready)
    }

    pub fn leads(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.leader)
    }

    pub fn is_unschedulable(&self) -> bool {
        self.not_running.as_ref().is_some_and(|cause| cause.reason == "Unschedulable")
    }

    /// Whether it could run in its zone on a new volume, and cannot on its own.
    pub fn is_stranded(&self) -> bool {
        let message = self.not_running.as_ref().map_or("", |cause| &cause.message);
        self.is_unschedulable() && VOLUME_IS_ELSEWHERE.iter().any(|words| message.contains(words))
    }

    pub fn new(pod: &Pod, report: Option<PodStatus>) -> Self {
        let status = pod.status.clone().unwrap_or_default();
        let condition = |kind| status.conditions.iter().flatten().find(|each| each.type_ == kind);
        let ready = condition("Ready");
        let changed = ready.and_then(|ready| ready.last_transition_time.clone());
        let since = changed.or(pod.creation_timestamp()).map(|time| time.0).unwrap_or_default();
        let specified = Size::of(server(pod.spec.as_ref()).and_then(|it| it.resources.as_ref()));
        let running =
            status.container_statuses.iter().flatten().find(|each| each.name == CONTAINER);
        let actual = running.and_then(|server| server.resources.as_ref());
        let mut flags = server(pod.spec.as_ref()).into_iter().flat_map(|it| &it.args).flatten();
        Self {
            recover_to: flags.find_map(|flag| Some(flag.strip_prefix(RECOVER_FLAG)?.into())),
            uid: pod.uid().unwrap_or_default(),
            revision: annotation(pod, REVISION_ANNOTATION),
            secure: is_secure(pod),
            terminating: pod.metadata.deletion_timestamp.is_some(),
            ended: matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")),
            succeeded: status.phase.as_deref() == Some("Succeeded"),
            not_running: why_not_running(&status),
            unready_since: ready.is_none_or(|ready| ready.status != "True").then_some(since),
            machine_is_dead: false,
            asked: serde_json::from_str(&annotation(pod, SIZE_ANNOTATION)).unwrap_or(specified),
            specified,
            actual: if actual.is_some() { Size::of(actual) } else { specified },
            resizing: serde_json::from_str(&annotation(pod, RESIZING_ANNOTATION)).ok(),
            resize_is_infeasible: condition("PodResizePending")
                .is_some_and(|pending| pending.reason.as_deref() == Some("Infeasible")),
            prompted: serde_json::from_str(&annotation(pod, SECRET_ANNOTATION)).ok(),
            report,
        }
    }
}

fn why_not_running(status: &k8s_openapi::api::core::v1::PodStatus) -> Option<Cause> {
    let starting = || Cause::new("Starting", "its container has not started");
    let Some(server) =
        status.container_statuses.iter().flatten().find(|each| each.name == CONTAINER)
    else {
        let mut conditions = status.conditions.iter().flatten();
        let refusal = conditions.find(|each| each.reason.as_deref() == Some("Unschedulable"));
        let message = refusal.and_then(|refusal| refusal.message.as_ref());
        return Some(message.map_or_else(starting, |message| Cause::new("Unschedulable", message)));
    };
    let state = server.state.clone().unwrap_or_default();
    if state.running.is_some() {
        return None;
    }
    if let Some(exit) =
        state.terminated.or(server.last_state.clone().unwrap_or_default().terminated)
    {
        let said = exit.message.as_deref().map(last_words).or(exit.reason).unwrap_or_default();
        return Some(Cause::new("Crashing", format!("exit code {}: {said}", exit.exit_code)));
    }
    let waiting = state.waiting.unwrap_or_default();
    let message = waiting.message.unwrap_or_default();
    Some(match waiting.reason {
        Some(reason) if reason.contains("Image") => Cause::new("ImageUnavailable", message),
        Some(reason) if !message.is_empty() => Cause::new(reason, message),
        _ => starting(),
    })
}

/// The error that ends a log, on one line.
fn last_words(log: &str) -> String {
    let lines: Vec<_> = log.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let error = lines.iter().rposition(|line| line.to_lowercase().starts_with("error"));
    lines[error.unwrap_or(lines.len().saturating_sub(1))..].join(" ")
}
