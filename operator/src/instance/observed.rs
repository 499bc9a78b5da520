//! All that a plan depends on, as plain data.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{
    api::core::v1::{PersistentVolumeClaim, Pod},
    jiff::Timestamp,
};
use kube::ResourceExt;
use toji_proto::toji::v1::PodStatus;

use super::{Member, manifests, quantity};
use crate::conditions::Cause;

#[derive(Clone, Default)]
pub struct Observed {
    pub now: Timestamp,
    pub pods: BTreeMap<Member, SeenPod>,
    pub volumes: BTreeMap<Member, SeenVolume>,
    /// The zones of the Kubernetes nodes. Looked up only while there are no volumes.
    pub zones: BTreeSet<String>,
    /// A Service that has one of the instance's names, and is not the instance's.
    pub foreign_service: Option<String>,
    pub roster: Roster,
}

/// The database's answer to being told its size.
#[derive(Clone, Default)]
pub enum Roster {
    #[default]
    NotAsked,
    Failed(String),
    /// The nodes that are part of the instance. Any other holds no data.
    Nodes(BTreeSet<u32>),
}

#[derive(Clone, Default)]
pub struct SeenPod {
    pub uid: String,
    pub revision: String,
    pub terminating: bool,
    /// Evicted, say: it will never run again.
    pub ended: bool,
    /// Why the server's container is not running, if it is not.
    pub not_running: Option<Cause>,
    /// `None` while it passes its readiness probe.
    pub unready_since: Option<Timestamp>,
    /// What the server says of itself, if it answers.
    pub report: Option<PodStatus>,
}

#[derive(Clone, Default)]
pub struct SeenVolume {
    pub resource_version: String,
    pub terminating: bool,
    /// It has no disk yet, and so no data.
    pub unbound: bool,
    pub class: Option<String>,
    pub bytes: u64,
    pub storage_url: String,
    pub zones: Vec<String>,
}

impl Observed {
    /// Every node that has a pod or a volume.
    pub fn nodes(&self) -> BTreeSet<u32> {
        self.pods.keys().chain(self.volumes.keys()).map(|member| member.node).collect()
    }

    pub fn highest_node(&self) -> u32 {
        self.nodes().last().copied().unwrap_or(0)
    }

    pub fn is_ready(&self, member: Member) -> bool {
        self.pods.get(&member).is_some_and(SeenPod::is_ready)
    }

    /// True only on the database's word.
    pub fn is_outside(&self, node: u32) -> bool {
        matches!(&self.roster, Roster::Nodes(nodes) if node > 1 && !nodes.contains(&node))
    }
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

    pub fn new(pod: &Pod, report: Option<PodStatus>) -> Self {
        let status = pod.status.clone().unwrap_or_default();
        let ready = status.conditions.iter().flatten().find(|each| each.type_ == "Ready");
        let changed = ready.and_then(|ready| ready.last_transition_time.clone());
        let since = changed.or(pod.creation_timestamp()).map(|time| time.0).unwrap_or_default();
        Self {
            uid: pod.uid().unwrap_or_default(),
            revision: annotation(pod, manifests::REVISION_ANNOTATION),
            terminating: pod.metadata.deletion_timestamp.is_some(),
            ended: matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")),
            not_running: why_not_running(&status),
            unready_since: ready.is_none_or(|ready| ready.status != "True").then_some(since),
            report,
        }
    }
}

fn why_not_running(status: &k8s_openapi::api::core::v1::PodStatus) -> Option<Cause> {
    let starting = || Cause::new("Starting", "its container has not started");
    let Some(server) = status.container_statuses.iter().flatten().find(|each| each.name == "toji")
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

impl SeenVolume {
    pub(super) fn new(claim: &PersistentVolumeClaim) -> Self {
        let spec = claim.spec.clone().unwrap_or_default();
        let requests = spec.resources.and_then(|resources| resources.requests).unwrap_or_default();
        let zones = annotation(claim, manifests::ZONES_ANNOTATION);
        Self {
            resource_version: claim.resource_version().unwrap_or_default(),
            terminating: claim.metadata.deletion_timestamp.is_some(),
            unbound: spec.volume_name.is_none(),
            class: spec.storage_class_name,
            bytes: requests.get("storage").and_then(quantity::parse).unwrap_or(0.0).ceil() as u64,
            storage_url: annotation(claim, manifests::STORAGE_URL_ANNOTATION),
            zones: zones.split_terminator(',').map(String::from).collect(),
        }
    }
}

fn annotation(object: &impl ResourceExt, key: &str) -> String {
    object.annotations().get(key).cloned().unwrap_or_default()
}
