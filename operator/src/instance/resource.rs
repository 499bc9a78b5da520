//! The `Instance` resource. These comments are what `kubectl explain` shows.

use std::collections::BTreeMap;

use k8s_openapi::{
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::Condition},
    jiff::Timestamp,
};
use kube::{
    CustomResource, KubeSchema,
    core::{Message, Rule},
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::autoscaler::{Autoscaling, Choice};

const SIZE_RULE: &str = "self >= 100 && self % (self < 1000 ? 100 : 1000) == 0";
const NEAREST_SIZES: &str = "self < 100 ? 'the smallest size is 100' : self < 1000 \
    ? 'the nearest valid sizes are %d and %d'.format([self / 100 * 100, self / 100 * 100 + 100]) \
    : 'the nearest valid sizes are %d and %d'.format([self / 1000 * 1000, self / 1000 * 1000 + 1000])";

pub fn size_rule() -> Rule {
    Rule::new(SIZE_RULE).message(Message::Expression(NEAREST_SIZES.into()))
}

/// The size of an instance, where its data is kept, and how its pods run.
#[derive(CustomResource, KubeSchema, Clone, Debug, Deserialize, Serialize)]
#[kube(
    group = "toji.dev",
    version = "v1alpha1",
    kind = "Instance",
    namespaced,
    category = "toji",
    status = "InstanceStatus",
    doc = "A Toji database server, of a size given in processing units.",
    validation = Rule::new("self.metadata.name.matches('^[a-z]([-a-z0-9]{0,48}[a-z0-9])?$')")
        .message("the name becomes a Service's: up to 50 lower-case letters, digits and dashes, beginning with a letter"),
    scale(
        spec_replicas_path = ".spec.processingUnits",
        status_replicas_path = ".status.processingUnits"
    ),
    printcolumn(name = "PU", type_ = "integer", json_path = ".status.processingUnits"),
    printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.nodes"),
    printcolumn(name = "Pods", type_ = "string", json_path = ".status.readyPods"),
    printcolumn(name = "CPU%", type_ = "integer", json_path = ".status.cpuPercent"),
    printcolumn(name = "Splits", type_ = "integer", json_path = ".status.splits"),
    printcolumn(
        name = "Status",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(validation = Rule::new("!has(self.autoscaling) || self.processingUnits <= self.autoscaling.maxProcessingUnits").message("processingUnits is the floor, so it cannot be above autoscaling.maxProcessingUnits"))]
#[serde(rename_all = "camelCase")]
pub struct InstanceSpec {
    /// 100 to 900, in steps of 100, is one node of smaller pods. From 1000, in steps of 1000, each
    /// 1000 is a node. A node is three pods, one in each zone.
    #[schemars(range(max = 1_000_000))]
    #[x_kube(validation = size_rule())]
    pub processing_units: i32,
    /// The bucket that holds the data.
    pub storage: Storage,
    /// Follow the load, with processingUnits as the floor. The size chosen is in the status.
    pub autoscaling: Option<Autoscaling>,
    /// What each pod of a 1000-unit node requests, and is limited to. Smaller sizes get their share.
    #[serde(default)]
    pub pod_resources_per_1000_units: PodResources,
    /// How connections are protected.
    #[serde(default)]
    pub security: Security,
    /// The image to run. A change restarts the pods one zone at a time. When this is unset, the
    /// instance keeps the image in its status, at first the operator's own.
    pub image: Option<String>,
    /// Finalizes an upgrade: set it to status.newestFormat. The pods may then write that stored
    /// format, and images that lack it can never run again. Lowering it undoes nothing.
    #[schemars(range(min = 1))]
    pub format: Option<i32>,
    /// The zones to spread over, as in the label topology.kubernetes.io/zone. By default, the
    /// cluster's first three by name. They are fixed when the first volume is made.
    #[schemars(length(min = 1, max = 3))]
    pub zones: Option<Vec<String>>,
    /// Each pod's disk, which holds its log and a cache.
    #[serde(default)]
    pub volume: Volume,
    /// The Service that clients use, which is named after the Instance.
    #[serde(default)]
    pub service: Service,
    /// A pod template (metadata and spec), merged over the operator's own: tolerations, annotations,
    /// a service account and the like. The server's container is named toji.
    #[serde(default)]
    #[schemars(schema_with = "any_object")]
    pub pod_template: serde_json::Map<String, serde_json::Value>,
    /// While true, the operator reports on this instance and changes nothing.
    #[serde(default)]
    pub paused: bool,
    /// While true, there are no pods and no volumes, and the bucket holds everything.
    #[serde(default)]
    pub suspended: bool,
    /// Whether deleting this resource keeps the data in the bucket (Retain), or empties the prefix,
    /// backups included (Delete).
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// When the volumes are lost: consent to fall back on the bucket's newest checkpoint, which must
    /// be at this time, and to lose every later commit. The Ready condition gives the time. Any other
    /// time, or any time while nothing is lost, has no effect.
    #[schemars(extend("format" = "date-time"))]
    pub recover_to: Option<String>,
}

impl Instance {
    pub fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// The checkpoint that it last fell back on, once that is over.
    pub fn fell_back_to(&self) -> Option<Timestamp> {
        let status =
            self.status.as_ref().filter(|status| status.recovered_to != status.checkpoint)?;
        status.recovered_to.as_ref()?.parse().ok()
    }
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

#[derive(KubeSchema, Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Storage {
    /// s3://BUCKET/PREFIX. The bucket must exist, and the prefix belongs to this instance alone.
    #[schemars(length(max = 512))]
    #[x_kube(validation = Rule::new("self.matches('^s3://[^/]+(/.*)?$')").message("must be s3://BUCKET/PREFIX"))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("the data is there, so this cannot change"))]
    pub url: String,
    /// The S3 server's address, such as http://s3:9000. By default, Amazon's.
    #[schemars(regex(pattern = "^https?://"))]
    pub endpoint: Option<String>,
    /// The bucket's region. By default, us-east-1.
    pub region: Option<String>,
    /// A Secret that holds AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Leave it out when the pods
    /// get credentials from their service account.
    pub credentials_secret: Option<String>,
}

#[derive(JsonSchema, Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub struct PodResources {
    /// Cores, such as 1 or 500m.
    #[schemars(extend("nullable" = false))]
    pub cpu: Quantity,
    /// Bytes, such as 4Gi.
    #[schemars(extend("nullable" = false))]
    pub memory: Quantity,
}

impl Default for PodResources {
    fn default() -> Self {
        Self { cpu: Quantity("1".into()), memory: Quantity("4Gi".into()) }
    }
}

#[derive(JsonSchema, Clone, Debug, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Security {
    /// Serve without TLS, to any client. Changing it restarts all the pods at once.
    pub insecure: bool,
    /// More DNS names or IP addresses for the certificate, beside the Service's and localhost.
    #[schemars(
        length(max = 50),
        inner(length(max = 253), regex(pattern = r"^(\*\.)?[-.:a-zA-Z0-9]+$"))
    )]
    pub names: Vec<String>,
    /// For how long the operator's certificates are valid. They are renewed after two thirds of it.
    #[schemars(range(min = 60, max = 31_536_000))]
    pub certificate_seconds: i32,
    /// A Secret with tls.crt, tls.key and, if it has one, ca.crt. The API ports show this certificate
    /// to clients that ask for one of its DNS names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_secret: Option<String>,
    /// A Secret with tls.crt, tls.key and ca.crt, which the pods show each other. It must be for both
    /// servers and clients, and its first DNS name must be NAME-peers.NAMESPACE.svc.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer_secret: Option<String>,
}

impl Default for Security {
    fn default() -> Self {
        let (insecure, names, api_secret, peer_secret) = Default::default();
        Self { insecure, names, certificate_seconds: 90 * 24 * 3600, api_secret, peer_secret }
    }
}

#[derive(JsonSchema, Clone, Debug, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    /// By default, the cluster's default class. A change replaces the volumes, one at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_class_name: Option<String>,
    /// Raising it expands the volumes where their class allows that. Otherwise they are replaced.
    #[schemars(extend("nullable" = false))]
    pub size: Quantity,
    /// For how long a pod waits for a dead or drained machine. It then moves to another in its zone,
    /// on a new volume if its own cannot follow.
    #[schemars(range(min = 10))]
    pub replace_after_seconds: i32,
}

impl Default for Volume {
    fn default() -> Self {
        Self { storage_class_name: None, size: Quantity("10Gi".into()), replace_after_seconds: 120 }
    }
}

#[derive(JsonSchema, Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Service {
    /// How the Service is exposed.
    pub r#type: ServiceType,
    /// Annotations for it, such as a load balancer's settings.
    pub annotations: BTreeMap<String, String>,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub enum ServiceType {
    #[default]
    ClusterIP,
    NodePort,
    LoadBalancer,
}

/// What the operator last saw.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InstanceStatus {
    /// Ready: all that the spec asks for is serving. Available: every node has a quorum.
    /// ZoneRedundant: the loss of one zone would not stop it. Secure: every call needs TLS and a
    /// credential. Autoscaling: nothing keeps the size from following the load.
    pub conditions: Vec<Condition>,
    /// The size at which the instance was last Ready.
    pub processing_units: i32,
    /// What the autoscaler has chosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub autoscaling: Option<Choice>,
    /// The stored format that the pods write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<i32>,
    /// The newest stored format that every pod can read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub newest_format: Option<i32>,
    /// CPU used over CPU requested, in the busiest zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_percent: Option<i32>,
    /// The time of the newest checkpoint in the bucket.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<String>,
    /// The last spec.recoverTo that took effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovered_to: Option<String>,
    /// Present while the instance is stopped: the time of its last, verified checkpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped_at: Option<String>,
    /// Whether a pod has ever been ready, so that there may be data to lose.
    pub has_served: bool,
    /// The image that every pod last ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// Nodes, with those that are joining or leaving.
    pub nodes: i32,
    /// Ready pods out of all, such as 5/6.
    pub ready_pods: String,
    /// Each node's leading pod.
    pub leaders: Vec<String>,
    /// Ranges of keys.
    pub splits: i64,
    /// The size of the table files in use.
    pub stored_bytes: i64,
}
