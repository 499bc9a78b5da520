//! The Kubernetes objects that make up an instance, but for its pods and Secrets.

use k8s_openapi::api::{
    core::v1::{PersistentVolumeClaim, Service},
    policy::v1::PodDisruptionBudget,
};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Desired, FINALIZER, member::*};
use crate::pod_channel::{API_PORT, HTTP_PORT, PEER_PORT};

pub const CANNOT_EXPAND_ANNOTATION: &str = "toji.dev/cannot-expand";
pub const STORAGE_URL_ANNOTATION: &str = "toji.dev/storage-url";
pub const CLASS_ANNOTATION: &str = "toji.dev/storage-class";
pub const ZONES_ANNOTATION: &str = "toji.dev/zones";

pub fn typed<T: DeserializeOwned>(manifest: Value) -> T {
    serde_json::from_value(manifest).expect("the manifests here match their types")
}

impl Desired<'_> {
    fn labels(&self, member: Option<Member>) -> Value {
        let mut labels = json!({
            "app.kubernetes.io/name": "toji",
            "app.kubernetes.io/managed-by": crate::MANAGER,
            INSTANCE_LABEL: self.name,
        });
        if let Some(Member { node, slot }) = member {
            labels[NODE_LABEL] = json!(node.to_string());
            labels[ZONE_LABEL] = json!(self.zone(slot).unwrap_or(slot.letter()));
        }
        labels
    }

    pub(super) fn owned_metadata(&self, name: &str, member: Option<Member>) -> Value {
        // What is made for a deleted Instance's last checkpoint must not be collected before it.
        let owner = self.instance.controller_owner_ref(&()).filter(|_| !self.instance.is_deleted());
        let owners = Vec::from_iter(owner);
        json!({"name": name, "labels": self.labels(member), "ownerReferences": owners})
    }

    pub(super) fn node_selector(&self, node: u32) -> Value {
        json!({"matchLabels": {INSTANCE_LABEL: self.name, NODE_LABEL: node.to_string()}})
    }

    pub fn services(&self) -> [Service; 2] {
        let options = &self.instance.spec.service;
        let mut clients: Service = typed(json!({
            "metadata": self.owned_metadata(&self.name, None),
            "spec": {
                "type": options.r#type,
                "selector": {INSTANCE_LABEL: self.name},
                "ports": [{"name": "grpc", "port": API_PORT}, {"name": "http", "port": HTTP_PORT}],
            },
        }));
        clients.annotations_mut().clone_from(&options.annotations);
        let peers = typed(json!({
            "metadata": self.owned_metadata(&peer_service(&self.name), None),
            "spec": {
                "clusterIP": "None",
                // Pods must find each other in order to become ready.
                "publishNotReadyAddresses": true,
                "selector": {INSTANCE_LABEL: self.name},
                "ports": [{"name": "peer", "port": PEER_PORT}],
            },
        }));
        [clients, peers]
    }

    pub fn budget(&self, node: u32) -> PodDisruptionBudget {
        typed(json!({
            "metadata": self.owned_metadata(&budget_name(&self.name, node), None),
            // Any other form would take the Instance's scale, in processing units, for a pod count.
            "spec": {"minAvailable": 2, "selector": self.node_selector(node)},
        }))
    }

    /// It has no owner, and records what an Instance that is applied again must agree with.
    pub fn volume(&self, member: Member) -> PersistentVolumeClaim {
        let spec = &self.instance.spec;
        typed(json!({
            "metadata": {
                "name": member.name(&self.name),
                "labels": self.labels(Some(member)),
                "finalizers": [FINALIZER],
                "annotations": {
                    STORAGE_URL_ANNOTATION: spec.storage.url,
                    CLASS_ANNOTATION: spec.volume.storage_class_name.as_deref().unwrap_or_default(),
                    ZONES_ANNOTATION: self.zones.join(","),
                },
            },
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": spec.volume.storage_class_name,
                "resources": {"requests": {"storage": spec.volume.size}},
            },
        }))
    }
}
