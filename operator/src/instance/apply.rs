//! Carries out a step, and tells of it in an Event.

use std::fmt::Debug;

use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        core::v1::{PersistentVolumeClaim, Pod},
        policy::v1::PodDisruptionBudget,
    },
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
};
use serde::{Serialize, de::DeserializeOwned};

use super::{Desired, Observed, Step, Why};

pub async fn apply(
    client: &Client,
    desired: &Desired<'_>,
    observed: &Observed,
    step: Step,
) -> kube::Result<()> {
    let budgets = Objects::<PodDisruptionBudget>::of(desired, client);
    let volumes = Objects::<PersistentVolumeClaim>::of(desired, client);
    let pods = Objects::<Pod>::of(desired, client);
    match step {
        Step::ApplyServices => {
            for service in desired.services() {
                Objects::of(desired, client).apply(&service).await?;
            }
            Ok(())
        }
        Step::ApplyBudget { node } => budgets.apply(&desired.budget(node)).await,
        Step::DeleteBudget { node } => budgets.delete(&desired.budget_name(node), None).await,
        Step::CreateVolume(member) => volumes.create(&desired.volume(member)).await,
        Step::ExpandVolume(member) => {
            let mut volume = desired.volume(member);
            let class = &mut volume.spec.get_or_insert_default().storage_class_name;
            class.clone_from(&observed.volumes[&member].class);
            volumes.apply(&volume).await
        }
        // The preconditions keep a deletion from reaching anything but what was observed.
        Step::DeleteVolume(member, _) => {
            let resource_version = Some(observed.volumes[&member].resource_version.clone());
            let seen = Preconditions { resource_version, uid: None };
            volumes.delete(&member.name(&desired.name), Some(seen)).await
        }
        Step::CreatePod(member) => pods.create(&desired.pod(member)).await,
        Step::DeletePod(member, _) => {
            let uid = Some(observed.pods[&member].uid.clone());
            let seen = Preconditions { uid, resource_version: None };
            pods.delete(&member.name(&desired.name), Some(seen)).await
        }
    }
}

struct Objects<T>(Api<T>);

impl<T> Objects<T>
where
    T: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    T: Clone + Debug + Serialize + DeserializeOwned,
{
    fn of(desired: &Desired, client: &Client) -> Self {
        Self(Api::namespaced(client.clone(), &desired.instance.namespace().unwrap_or_default()))
    }

    async fn apply(&self, object: &T) -> kube::Result<()> {
        let params = PatchParams::apply(crate::MANAGER).force();
        self.0.patch(&object.name_any(), &params, &Patch::Apply(object)).await.map(drop)
    }

    /// Unlike applying, this cannot take over a stranger's object of the same name.
    async fn create(&self, object: &T) -> kube::Result<()> {
        self.0.create(&Default::default(), object).await.map(drop)
    }

    async fn delete(&self, name: &str, only: Option<Preconditions>) -> kube::Result<()> {
        let params = DeleteParams { preconditions: only, ..Default::default() };
        match self.0.delete(name, &params).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            outcome => outcome.map(drop),
        }
    }
}

impl Step {
    /// An Event's reason and text. `None` for the steps that every pass takes.
    pub(super) fn event(self, instance: &str) -> Option<(&'static str, String)> {
        let (reason, member, why) = match self {
            Self::ApplyServices | Self::ApplyBudget { .. } | Self::DeleteBudget { .. } => {
                return None;
            }
            Self::CreateVolume(member) => ("CreatedVolume", member, None),
            Self::ExpandVolume(member) => ("ExpandedVolume", member, None),
            Self::DeleteVolume(member, why) => ("DeletedVolume", member, Some(why)),
            Self::CreatePod(member) => ("CreatedPod", member, None),
            Self::DeletePod(member, why) => ("DeletedPod", member, Some(why)),
        };
        let because = match why {
            None => "",
            Some(Why::NodeLeft) => ", whose node has left the instance",
            Some(Why::Outdated) => ", which differs from the spec",
            Some(Why::Ended) => ", which will not run again",
            Some(Why::VolumeDeleted) => ", whose volume was deleted",
        };
        Some((reason, format!("{}{because}", member.name(instance))))
    }
}
