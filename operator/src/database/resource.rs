//! The `Database` resource. These comments are what `kubectl explain` shows.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{backup::default_keep_days, instance::DeletionPolicy};

/// Where a database is, and its schema.
#[derive(CustomResource, KubeSchema, Clone, Debug, Deserialize, Serialize)]
#[kube(
    group = "toji.dev",
    version = "v1alpha1",
    kind = "Database",
    namespaced,
    category = "toji",
    status = "DatabaseStatus",
    doc = "A database on a Toji Instance, and the statements that make its schema.",
    printcolumn(name = "Instance", type_ = "string", json_path = ".spec.instance"),
    printcolumn(name = "Applied", type_ = "integer", json_path = ".status.appliedStatements"),
    printcolumn(
        name = "Status",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(validation = Rule::new("has(self.name) == has(oldSelf.name) && (!has(self.name) || self.name == oldSelf.name)").message("name cannot change"))]
#[serde(rename_all = "camelCase")]
pub struct DatabaseSpec {
    /// An Instance in the same namespace.
    #[schemars(length(max = 50), regex(pattern = "^[a-z][-a-z0-9]*$"))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("a database cannot move"))]
    pub instance: String,
    /// The name under projects/default/instances/default. By default, this resource's.
    #[schemars(regex(pattern = "^[a-z][-_a-z0-9]{0,28}[a-z0-9]$"))]
    pub name: Option<String>,
    /// Schema statements, applied in order and once each. To change the schema, add to the end.
    #[serde(default)]
    pub ddl: Vec<String>,
    /// Makes backups on a schedule. The instance makes them, whether or not an operator runs.
    pub backups: Option<Backups>,
    /// Whether deleting this resource keeps the database (Retain) or drops it (Delete).
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

#[derive(JsonSchema, Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Backups {
    /// When, in UTC: minute, hour, day, month and weekday, such as "0 3 * * *".
    #[schemars(length(max = 200))]
    pub schedule: String,
    /// For how long each backup is kept. A change applies to those that are made after it.
    #[serde(default = "default_keep_days")]
    #[schemars(range(min = 1, max = 366))]
    pub keep_days: i32,
}

/// What the operator last saw.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DatabaseStatus {
    /// Ready: the database exists, every statement is applied, and any backups are scheduled.
    pub conditions: Vec<Condition>,
    /// How many statements of spec.ddl are applied.
    pub applied_statements: i32,
    /// A hash of those statements, by which an edit to one is noticed.
    pub applied_digest: String,
    /// When each was seen to be applied.
    pub applied_times: Vec<Time>,
    /// The Instance's recoveredTo, once the statements that it may have lost have been checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovered_to: Option<String>,
}
