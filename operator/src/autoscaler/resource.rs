//! The autoscaler's parts of an `Instance`. These comments are what `kubectl explain` shows.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::instance::size_rule;

#[derive(KubeSchema, Clone, Debug, Deserialize, Serialize)]
#[x_kube(validation = Rule::new("self.schedules.all(s, s.processingUnits <= self.maxProcessingUnits)").message("a schedule cannot ask for more than maxProcessingUnits"))]
#[serde(rename_all = "camelCase")]
pub struct Autoscaling {
    /// The largest size to grow to.
    #[schemars(range(max = 1_000_000))]
    #[x_kube(validation = size_rule())]
    pub max_processing_units: i32,
    /// The CPU use to aim for, as a share of what the pods request.
    #[serde(default = "default_target")]
    #[schemars(range(min = 10, max = 85))]
    pub target_cpu_percent: i32,
    /// For how long a smaller size must have been enough.
    #[serde(default = "default_quiet_window")]
    #[schemars(range(min = 10))]
    pub scale_in_after_seconds: i32,
    /// Times at which the floor is higher than processingUnits.
    #[serde(default)]
    #[schemars(length(max = 50))]
    pub schedules: Vec<Schedule>,
}

fn default_target() -> i32 {
    65
}

fn default_quiet_window() -> i32 {
    600
}

#[derive(KubeSchema, Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Schedule {
    /// When it begins: minute, hour, day, month and weekday, such as "45 18 * * MON-FRI".
    #[schemars(length(max = 200))]
    pub cron: String,
    /// Whose clock that is, such as Asia/Tokyo or UTC.
    pub time_zone: String,
    /// How long it lasts.
    #[schemars(range(min = 1, max = 527_040))]
    pub duration_minutes: i32,
    /// The floor meanwhile.
    #[schemars(range(max = 1_000_000))]
    #[x_kube(validation = size_rule())]
    pub processing_units: i32,
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Choice {
    /// The size that the autoscaler has chosen.
    pub processing_units: i32,
    /// When it last chose another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed_at: Option<Time>,
    /// Present while a smaller size would be enough.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quiet: Option<Quiet>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Quiet {
    /// When this was last seen to go on, to within a minute.
    pub seen_at: Time,
    /// The smaller sizes that would do, largest first.
    pub enough: Vec<Enough>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Enough {
    /// A size.
    pub processing_units: i32,
    /// Since when no more has been needed.
    pub since: Time,
}
