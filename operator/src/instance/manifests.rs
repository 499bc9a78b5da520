//! The Kubernetes objects that make up an instance.

use k8s_openapi::{
    DeepMerge,
    api::{
        core::v1::{PersistentVolumeClaim, Pod, PodTemplateSpec, Service},
        policy::v1::PodDisruptionBudget,
    },
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Desired, member::*};
use crate::pod_channel::{API_PORT, HTTP_PORT, PEER_PORT};

pub const REVISION_ANNOTATION: &str = "toji.dev/revision";
pub const STORAGE_URL_ANNOTATION: &str = "toji.dev/storage-url";
pub const ZONES_ANNOTATION: &str = "toji.dev/zones";
const DATA_DIR: &str = "/var/lib/toji";
/// The image's user.
const USER: u32 = 65532;

fn typed<T: DeserializeOwned>(manifest: Value) -> T {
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

    fn owned_metadata(&self, name: &str, member: Option<Member>) -> Value {
        // So that `kubectl delete --cascade=foreground` waits for the pods to stop.
        let blocking = |owner| OwnerReference { block_owner_deletion: Some(true), ..owner };
        let owners = Vec::from_iter(self.instance.controller_owner_ref(&()).map(blocking));
        json!({"name": name, "labels": self.labels(member), "ownerReferences": owners})
    }

    fn node_selector(&self, node: u32) -> Value {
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

    pub fn budget_name(&self, node: u32) -> String {
        format!("{}-{node}", self.name)
    }

    pub fn budget(&self, node: u32) -> PodDisruptionBudget {
        typed(json!({
            "metadata": self.owned_metadata(&self.budget_name(node), None),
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
                "annotations": {
                    STORAGE_URL_ANNOTATION: spec.storage.url,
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

    pub fn pod(&self, member: Member) -> Pod {
        let name = member.name(&self.name);
        let mut template: PodTemplateSpec = typed(json!({"spec": {
            "containers": [self.container(member)],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}],
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER,
                "runAsGroup": USER,
                "fsGroup": USER,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            // This matters where there are fewer than three zones.
            "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{
                "weight": 100,
                "podAffinityTerm": {
                    "topologyKey": "kubernetes.io/hostname",
                    "labelSelector": self.node_selector(member.node),
                },
            }]}},
        }}));
        template.merge_from(self.template.clone());

        // The pod's identity goes on last, so that no template can change it.
        let mut metadata = self.owned_metadata(&name, Some(member));
        metadata["annotations"] = json!({REVISION_ANNOTATION: self.revision});
        let zone = self.zone(member.slot).map(|zone| json!({KUBERNETES_ZONE_LABEL: zone}));
        template.merge_from(typed(json!({
            "metadata": metadata,
            "spec": {"hostname": name, "subdomain": peer_service(&self.name), "nodeSelector": zone},
        })));
        Pod { metadata: template.metadata.unwrap_or_default(), spec: template.spec, status: None }
    }

    fn container(&self, member: Member) -> Value {
        let size = json!({
            "cpu": format!("{}m", self.cpu_millis),
            "memory": format!("{}Mi", self.memory_mib),
        });
        let probe = |path, seconds, failures| {
            json!({
                "httpGet": {"path": path, "port": "http"},
                "periodSeconds": seconds,
                "timeoutSeconds": 3,
                "failureThreshold": failures,
            })
        };
        json!({
            "name": "toji",
            "image": self.image,
            "imagePullPolicy": self.pull_policy,
            "command": ["/usr/local/bin/toji"],
            "args": self.arguments(member),
            "env": self.environment(),
            "ports": [
                {"name": "grpc", "containerPort": API_PORT},
                {"name": "http", "containerPort": HTTP_PORT},
                {"name": "peer", "containerPort": PEER_PORT},
            ],
            "resources": {"requests": size, "limits": size},
            "readinessProbe": probe("/readyz", 2, 2),
            "livenessProbe": probe("/healthz", 10, 6),
            "volumeMounts": [{"name": "data", "mountPath": DATA_DIR}],
            // Puts the reason for a crash where the Instance's conditions can quote it.
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
        })
    }

    fn arguments(&self, member: Member) -> Vec<String> {
        let namespace = self.instance.namespace().unwrap_or_default();
        let domain = format!("{}.{namespace}.svc", peer_service(&self.name));
        let address = |member: Member| format!("{}.{domain}:{PEER_PORT}", member.name(&self.name));
        let addresses = |node| Member::of_node(node).map(address).join(",");
        vec![
            "serve".into(),
            format!("--data-dir={DATA_DIR}"),
            format!("--store={}", self.instance.spec.storage.url),
            format!("--node={}", member.node),
            format!("--advertise={}", address(member)),
            format!("--peers={}", addresses(member.node)),
            format!("--seeds={}", addresses(1)),
            format!("--listen=0.0.0.0:{API_PORT}"),
            format!("--http-listen=0.0.0.0:{HTTP_PORT}"),
            format!("--peer-listen=0.0.0.0:{PEER_PORT}"),
            format!("--threads={}", self.cpu_millis.div_ceil(1000)),
            format!("--memory-bytes={}", self.memory_mib << 20),
            "--insecure".into(),
        ]
    }

    fn environment(&self) -> Vec<Value> {
        let storage = &self.instance.spec.storage;
        let settings = [("AWS_ENDPOINT", &storage.endpoint), ("AWS_REGION", &storage.region)]
            .into_iter()
            .filter_map(|(name, value)| Some(json!({"name": name, "value": value.as_ref()?})));
        let keys = storage.credentials_secret.iter().flat_map(|secret| {
            ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|key| {
                json!({"name": key, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}})
            })
        });
        settings.chain(keys).collect()
    }
}
