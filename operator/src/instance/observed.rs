//! All that a plan depends on, as plain data.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{
    api::core::v1::PersistentVolumeClaim,
    jiff::{SignedDuration, Timestamp},
};
use kube::ResourceExt;
use toji_proto::toji::v1::PodStatus;

use super::{FINALIZER, Instance, Member, SeenPod, controls, manifests, quantity};
use crate::{conditions::Cause, finalizer};

#[derive(Clone, Default)]
pub struct Observed {
    pub now: Timestamp,
    pub pods: BTreeMap<Member, SeenPod>,
    pub volumes: BTreeMap<Member, SeenVolume>,
    /// The pod that empties the bucket.
    pub eraser: Option<SeenPod>,
    /// The zones of the Kubernetes nodes. Looked up only while there are no volumes.
    pub zones: BTreeSet<String>,
    /// A Service that has one of the instance's names, and is not the instance's.
    pub foreign_service: Option<String>,
    pub namespace_is_ending: bool,
    pub roster: Roster,
    /// The last checkpoint, while a pod of node 1 says that the instance has stopped on it. Nothing
    /// can resume without that pod, so no volume holds anything that the bucket lacks.
    pub stopped_at: Option<String>,
    pub stop_failure: Option<String>,
    /// What a pod reports once it has the newest certificates and credentials.
    pub security_digest: Option<u64>,
    pub security_problem: Option<Cause>,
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
pub struct SeenVolume {
    pub uid: String,
    pub resource_version: String,
    pub finalizers: Vec<String>,
    pub terminating: bool,
    /// Whether the operator's finalizer keeps it from going.
    pub held: bool,
    /// It has no disk yet, and so no data.
    pub unbound: bool,
    /// Its disk is gone.
    pub lost: bool,
    pub cannot_expand: bool,
    pub class: Option<String>,
    /// Whether the spec named that class, rather than the cluster.
    pub class_was_named: bool,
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

    pub fn reports(&self) -> impl Iterator<Item = &PodStatus> {
        self.pods.values().filter_map(|pod| pod.report.as_ref())
    }

    /// The time of the newest checkpoint in the bucket, as far as is known.
    pub fn checkpoint(&self, instance: &Instance) -> Option<String> {
        let reported = self.reports().map(|report| report.checkpoint_micros).max();
        let reported = self.stopped_at.clone().or_else(|| reported.and_then(controls::checkpoint));
        reported.or_else(|| instance.status.as_ref()?.checkpoint.clone())
    }

    pub fn has_loaded_secrets(&self) -> bool {
        let loaded = |report: &PodStatus| report.vitals.unwrap_or_default().security_digest;
        self.security_digest.is_none_or(|newest| self.reports().all(|each| loaded(each) == newest))
    }

    pub fn has_lasted(&self, since: Option<Timestamp>, duration: SignedDuration) -> bool {
        since.is_some_and(|since| self.now.duration_since(since) > duration)
    }
}

impl SeenVolume {
    /// Whether only its pod keeps it from vanishing.
    pub fn is_discarded(&self) -> bool {
        self.terminating && !self.held
    }

    pub(super) fn new(claim: &PersistentVolumeClaim) -> Self {
        let spec = claim.spec.clone().unwrap_or_default();
        let status = claim.status.clone().unwrap_or_default();
        let requests = spec.resources.and_then(|resources| resources.requests).unwrap_or_default();
        let expansion = status.allocated_resource_statuses.unwrap_or_default();
        let zones = annotation(claim, manifests::ZONES_ANNOTATION);
        Self {
            uid: claim.uid().unwrap_or_default(),
            resource_version: claim.resource_version().unwrap_or_default(),
            finalizers: claim.finalizers().into(),
            terminating: claim.metadata.deletion_timestamp.is_some(),
            held: finalizer::holds(claim, FINALIZER),
            unbound: spec.volume_name.is_none(),
            lost: status.phase.as_deref() == Some("Lost"),
            cannot_expand: claim.annotations().contains_key(manifests::CANNOT_EXPAND_ANNOTATION)
                || expansion.values().any(|state| state.ends_with("Infeasible")),
            class: spec.storage_class_name,
            class_was_named: !annotation(claim, manifests::CLASS_ANNOTATION).is_empty(),
            bytes: requests.get("storage").and_then(quantity::parse).unwrap_or(0.0).ceil() as u64,
            storage_url: annotation(claim, manifests::STORAGE_URL_ANNOTATION),
            zones: zones.split_terminator(',').map(String::from).collect(),
        }
    }
}

pub(super) fn annotation(object: &impl ResourceExt, key: &str) -> String {
    object.annotations().get(key).cloned().unwrap_or_default()
}
