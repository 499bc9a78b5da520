//! An instance's pods, and what the operator notes on them.

use k8s_openapi::{
    DeepMerge,
    api::core::v1::{Container, Pod, PodSpec, PodTemplateSpec},
};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{Desired, manifests::typed, member::*};
use crate::{
    pod_channel::{API_PORT, HTTP_PORT, PEER_PORT},
    security::{self, CLIENT_VARIABLES, PEER_VARIABLES, SERVER_FLAGS},
};

pub const CONTAINER: &str = "toji";
pub const REVISION_ANNOTATION: &str = "toji.dev/revision";
pub const SIZE_ANNOTATION: &str = "toji.dev/size";
pub const RESIZING_ANNOTATION: &str = "toji.dev/resizing";
pub const SECRET_ANNOTATION: &str = "toji.dev/secret";
pub const RECOVER_FLAG: &str = "--recover-to=";
const TLS_ANNOTATION: &str = "toji.dev/tls";
const DATA_DIR: &str = "/var/lib/toji";
const SECURITY_DIR: &str = "/etc/toji";
/// The image's user.
const USER: u32 = 65532;
/// A deleted pod goes on serving for so long. The Service stops sending it connections meanwhile,
/// and if all the pods are going, the operator has them write their last checkpoint.
const LINGER_SECONDS: u32 = 5;

pub fn is_secure(pod: &Pod) -> bool {
    pod.annotations().get(TLS_ANNOTATION).is_some_and(|value| value == "true")
}

pub fn server(spec: Option<&PodSpec>) -> Option<&Container> {
    spec?.containers.iter().find(|container| container.name == CONTAINER)
}

impl Desired<'_> {
    pub fn pod(&self, member: Member) -> Pod {
        let name = member.name(&self.name);
        let probe = |path, seconds, failures| {
            json!({
                "httpGet": {"path": path, "port": "http"},
                "periodSeconds": seconds,
                "timeoutSeconds": 3,
                "failureThreshold": failures,
            })
        };
        let mut volumes =
            vec![json!({"name": "data", "persistentVolumeClaim": {"claimName": name}})];
        let mut mounts = vec![json!({"name": "data", "mountPath": DATA_DIR})];
        if self.is_secure() {
            let secret =
                json!({"secretName": security::pods_secret(&self.name), "defaultMode": 0o440});
            volumes.push(json!({"name": "security", "secret": secret}));
            mounts.push(json!({"name": "security", "mountPath": SECURITY_DIR, "readOnly": true}));
        }
        let own = json!({
            "containers": [{
                "name": CONTAINER,
                "args": self.arguments(member),
                "env": self.server_environment(),
                "ports": [
                    {"name": "grpc", "containerPort": API_PORT},
                    {"name": "http", "containerPort": HTTP_PORT},
                    {"name": "peer", "containerPort": PEER_PORT},
                ],
                "readinessProbe": probe("/readyz", 2, 2),
                "livenessProbe": probe("/healthz", 10, 6),
                "lifecycle": {"preStop": {"sleep": {"seconds": LINGER_SECONDS}}},
                "volumeMounts": mounts,
            }],
            "volumes": volumes,
            "terminationGracePeriodSeconds": 60,
            // This matters where there are fewer than three zones.
            "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{
                "weight": 100,
                "podAffinityTerm": {
                    "topologyKey": "kubernetes.io/hostname",
                    "labelSelector": self.node_selector(member.node),
                },
            }]}},
        });

        let mut metadata = self.owned_metadata(&name, Some(member));
        metadata["annotations"] = json!({
            REVISION_ANNOTATION: self.revision,
            SIZE_ANNOTATION: json!(self.size).to_string(),
            TLS_ANNOTATION: self.is_secure().to_string(),
        });
        let zone = self.zone(member.slot).map(|zone| json!({KUBERNETES_ZONE_LABEL: zone}));
        let place =
            json!({"hostname": name, "subdomain": peer_service(&self.name), "nodeSelector": zone});
        self.assemble(own, json!({"metadata": metadata, "spec": place}))
    }

    /// Empties the instance's prefix. It is a pod because only pods have the keys to the bucket.
    pub fn eraser(&self) -> Pod {
        let store = format!("--store={}", self.instance.spec.storage.url);
        let own = json!({"containers": [{"name": CONTAINER, "args": ["erase", store]}]});
        let metadata = self.owned_metadata(&eraser_name(&self.name), None);
        let identity = json!({"metadata": metadata, "spec": {"restartPolicy": "OnFailure"}});
        let mut pod = self.assemble(own, identity);
        // A sidecar would never end.
        pod.spec.iter_mut().for_each(|spec| spec.containers.retain(|each| each.name == CONTAINER));
        pod
    }

    /// The identity goes on after the user's template, so that no template can change it.
    fn assemble(&self, own: Value, identity: Value) -> Pod {
        let mut template: PodTemplateSpec = typed(json!({"spec": {
            "containers": [{
                "name": CONTAINER,
                "image": self.image,
                "imagePullPolicy": self.pull_policy,
                "command": ["/usr/local/bin/toji"],
                "env": self.store_environment(),
                "resources": self.resources,
                // Puts the reason for a crash where the Instance's conditions can quote it.
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": {"drop": ["ALL"]},
                },
            }],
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
        }}));
        template.merge_from(typed(json!({"spec": own})));
        template.merge_from(self.template.clone());
        template.merge_from(typed(identity));
        Pod { metadata: template.metadata.unwrap_or_default(), spec: template.spec, status: None }
    }

    fn arguments(&self, member: Member) -> Vec<String> {
        let domain = peer_domain(self.instance);
        let address = |member: Member| format!("{}.{domain}:{PEER_PORT}", member.name(&self.name));
        let addresses = |node| Member::of_node(node).map(address).join(",");
        let spec = &self.instance.spec;
        let mut arguments = vec![
            "serve".into(),
            format!("--data-dir={DATA_DIR}"),
            format!("--store={}", spec.storage.url),
            format!("--node={}", member.node),
            format!("--advertise={}", address(member)),
            format!("--peers={}", addresses(member.node)),
            format!("--seeds={}", addresses(1)),
            format!("--listen=0.0.0.0:{API_PORT}"),
            format!("--http-listen=0.0.0.0:{HTTP_PORT}"),
            format!("--peer-listen=0.0.0.0:{PEER_PORT}"),
            // A small pod may grow in place, and its threads cannot.
            format!("--threads={}", self.full_size.cpu_millis.div_ceil(1000)),
            "--memory-bytes=$(TOJI_MEMORY_BYTES)".into(),
            format!("--disk-cache-bytes={}", self.smallest_volume_bytes / 2),
        ];
        arguments.extend(self.recover_to.iter().map(|time| format!("{RECOVER_FLAG}{time}")));
        match self.is_secure() {
            true => arguments
                .extend(SERVER_FLAGS.map(|(flag, file)| format!("--{flag}={SECURITY_DIR}/{file}"))),
            false => arguments.push("--insecure".into()),
        }
        arguments
    }

    fn server_environment(&self) -> Vec<Value> {
        // A container that restarts after a resize must not start with its first size.
        let memory = json!({"resourceFieldRef": {"resource": "requests.memory"}});
        let files = PEER_VARIABLES.iter().chain(&CLIENT_VARIABLES).filter(|_| self.is_secure());
        files
            .map(|(name, file)| json!({"name": name, "value": format!("{SECURITY_DIR}/{file}")}))
            .chain([json!({"name": "TOJI_MEMORY_BYTES", "valueFrom": memory})])
            .collect()
    }

    fn store_environment(&self) -> Vec<Value> {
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
