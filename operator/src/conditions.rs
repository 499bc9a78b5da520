//! Status conditions, and writing a status back.

use std::fmt::Debug;

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams},
    core::object::HasStatus,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

/// Why something is as it is: a word for programs and a sentence for people.
#[derive(Clone, Debug, PartialEq)]
pub struct Cause {
    pub reason: String,
    pub message: String,
}

impl Cause {
    pub fn new(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }

    pub fn about(self, subject: &str) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }
}

/// Makes the conditions that follow `previous`.
pub struct Conditions<'a> {
    pub previous: &'a [Condition],
    pub generation: Option<i64>,
    pub now: Timestamp,
}

impl Conditions<'_> {
    /// True for `Ok`. The transition time moves only when the truth does.
    pub fn next(&self, kind: &str, verdict: Result<Cause, Cause>) -> Condition {
        let status = if verdict.is_ok() { "True" } else { "False" };
        let (Ok(Cause { reason, message }) | Err(Cause { reason, message })) = verdict;
        let unchanged = self.previous.iter().find(|old| old.type_ == kind && old.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason,
            message,
            observed_generation: self.generation,
            last_transition_time: unchanged
                .map_or(Time(self.now), |old| old.last_transition_time.clone()),
        }
    }
}

#[allow(clippy::disallowed_methods, reason = "the operator runs in the real world only")]
pub fn now() -> Timestamp {
    Timestamp::now()
}

/// Writes `status` unless it is there already, since each write starts another pass.
pub async fn publish<R>(api: &Api<R>, resource: &R, status: &R::Status) -> kube::Result<()>
where
    R: Resource<DynamicType = ()> + HasStatus + Clone + Debug + DeserializeOwned,
    R::Status: PartialEq + Serialize,
{
    if resource.status() != Some(status) {
        let patch =
            json!({"apiVersion": R::api_version(&()), "kind": R::kind(&()), "status": status});
        let params = PatchParams::apply(crate::MANAGER).force();
        api.patch_status(&resource.name_any(), &params, &Patch::Apply(patch)).await?;
    }
    Ok(())
}
