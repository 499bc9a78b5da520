//! The `Instance` resource. These comments are what `kubectl explain` shows.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::Condition};
use kube::{CustomResource, KubeSchema};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

const SIZE_RULE: &str = "self >= 100 && self % (self < 1000 ? 100 : 1000) == 0";
const NEAREST_SIZES: &str = "self < 100 ? 'the smallest size is 100' : self < 1000 \
    ? 'the nearest valid sizes are %d and %d'.format([self / 100 * 100, self / 100 * 100 + 100]) \
    : 'the nearest valid sizes are %d and %d'.format([self / 1000 * 1000, self / 1000 * 1000 + 1000])";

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
    printcolumn(name = "PU", type_ = "integer", json_path = ".spec.processingUnits"),
    printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.nodes"),
    printcolumn(name = "Pods", type_ = "string", json_path = ".status.readyPods"),
    printcolumn(name = "Splits", type_ = "integer", json_path = ".status.splits"),
    printcolumn(
        name = "Status",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct InstanceSpec {
    /// 100 to 900, in steps of 100, is one node of smaller pods. From 1000, in steps of 1000, each
    /// 1000 is a node. A node is three pods, one in each zone.
    #[schemars(range(max = 1_000_000))]
    #[x_kube(validation = Rule::new(SIZE_RULE).message(Message::Expression(NEAREST_SIZES.into())))]
    pub processing_units: i32,
    /// The bucket that holds the data.
    pub storage: Storage,
    /// Not built yet: an Instance that sets this is refused.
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
#[serde(rename_all = "camelCase")]
pub struct Autoscaling {
    /// The largest size to grow to.
    pub max_processing_units: i32,
    /// The CPU use to aim for.
    pub target_cpu_percent: Option<i32>,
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

#[derive(JsonSchema, Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Security {
    /// Serve without TLS, to any client. TLS is not built yet, so this must be true.
    pub insecure: bool,
}

#[derive(JsonSchema, Clone, Debug, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    /// By default, the cluster's default class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_class_name: Option<String>,
    /// Raising it expands the volumes, where their class allows that.
    #[schemars(extend("nullable" = false))]
    pub size: Quantity,
}

impl Default for Volume {
    fn default() -> Self {
        Self { storage_class_name: None, size: Quantity("10Gi".into()) }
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
    /// ZoneRedundant: the loss of one zone would not stop it.
    pub conditions: Vec<Condition>,
    /// The size at which the instance was last Ready.
    pub processing_units: i32,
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
