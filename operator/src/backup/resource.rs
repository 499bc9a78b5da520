//! The `Backup` resource. These comments are what `kubectl explain` shows.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::instance::DeletionPolicy;

/// Which database to back up, and for how long to keep the backup.
#[derive(CustomResource, KubeSchema, Clone, Debug, Deserialize, Serialize)]
#[kube(
    group = "toji.dev",
    version = "v1alpha1",
    kind = "Backup",
    namespaced,
    category = "toji",
    status = "BackupStatus",
    doc = "One backup of a database, in its Instance's bucket. It has this resource's name, and `toji restore` restores it.",
    validation = Rule::new("self.metadata.name.matches('^[a-z][-a-z0-9]{0,58}[a-z0-9]$')")
        .message("the name becomes a backup's: 2 to 60 lower-case letters, digits and dashes, beginning with a letter"),
    printcolumn(name = "Instance", type_ = "string", json_path = ".spec.instance"),
    printcolumn(name = "Database", type_ = "string", json_path = ".spec.database"),
    printcolumn(name = "As of", type_ = "string", json_path = ".status.versionTime"),
    printcolumn(name = "Expires", type_ = "string", json_path = ".status.expireTime"),
    printcolumn(
        name = "Status",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].reason"
    )
)]
#[x_kube(validation = Rule::new("has(self.versionTime) == has(oldSelf.versionTime) && (!has(self.versionTime) || self.versionTime == oldSelf.versionTime)").message("versionTime cannot change"))]
#[serde(rename_all = "camelCase")]
pub struct BackupSpec {
    /// An Instance in the same namespace.
    #[schemars(length(max = 50), regex(pattern = "^[a-z][-a-z0-9]*$"))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("a backup cannot move"))]
    pub instance: String,
    /// The database's name under projects/default/instances/default. It needs no Database resource.
    #[schemars(length(max = 30), regex(pattern = "^[a-z][-_a-z0-9]{0,28}[a-z0-9]$"))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("a backup is of one database"))]
    pub database: String,
    /// Back up the data as it was at this time, within the database's version_retention_period.
    /// By default, the present.
    #[schemars(extend("format" = "date-time"))]
    pub version_time: Option<String>,
    /// For how long after it was made the backup is kept. It can be changed until then.
    #[serde(default = "default_keep_days")]
    #[schemars(range(min = 1, max = 366))]
    pub keep_days: i32,
    /// Whether deleting this resource keeps the backup until it expires (Retain), or deletes it.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

pub fn default_keep_days() -> i32 {
    30
}

/// What the operator last saw.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BackupStatus {
    /// Ready: the backup exists, and can be restored.
    pub conditions: Vec<Condition>,
    /// The time as of which it holds the data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version_time: Option<String>,
    /// When it will be removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expire_time: Option<String>,
    /// The size of the data that it refers to, which it shares with its database.
    pub size_bytes: i64,
}
