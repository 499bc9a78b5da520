//! Carries out a step.

use std::fmt::Debug;

use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        core::v1::{PersistentVolumeClaim, Pod, Secret, Service},
        policy::v1::PodDisruptionBudget,
    },
    jiff::Timestamp,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
    error::Status,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{controls::Controls, manifests::CANNOT_EXPAND_ANNOTATION, member::*, pod::*, *};
use crate::{conditions::Cause, finalizer, security};

pub struct Hands<'a> {
    pub client: &'a Client,
    pub instance: &'a Instance,
    pub desired: Option<&'a Desired<'a>>,
    pub observed: &'a Observed,
    pub controls: Controls,
}

impl Hands<'_> {
    /// The inner error is a refusal, and the outer one a failure to reach Kubernetes.
    pub async fn apply(&self, step: Step) -> kube::Result<Result<(), Cause>> {
        let told = match step {
            Step::SetBudget(member, budget) => self.controls.set_budget(member, budget).await,
            Step::FinalizeFormat(member, to) => self.controls.finalize_format(member, to).await,
            _ => {
                return match self.change(step).await {
                    Err(kube::Error::Api(refusal)) => self.refused(step, &refusal).await,
                    outcome => outcome.map(Ok),
                };
            }
        };
        Ok(told.map_err(|status| Cause::new("RefusedByPod", status.message())))
    }

    /// What cannot be done in place is noted on the object, for a later plan to replace it.
    async fn refused(&self, step: Step, refusal: &Status) -> kube::Result<Result<(), Cause>> {
        let name = |member: Member| member.name(&self.instance.name_any());
        match step {
            Step::Resize(member) if matches!(refusal.code, 400 | 403 | 404 | 405 | 422) => {
                tracing::info!("{} cannot be resized in place: {}", name(member), refusal.message);
                let long_ago = json!((self.desired().size, Timestamp::UNIX_EPOCH)).to_string();
                let note = json!({RESIZING_ANNOTATION: long_ago});
                self.objects::<Pod>().annotate(&name(member), note).await.map(Ok)
            }
            // A quota refuses with the same code, and would refuse a new volume too.
            Step::ExpandVolume(member) if refusal.message.contains("must support resize") => {
                let note = json!({CANNOT_EXPAND_ANNOTATION: "true"});
                self.objects::<PersistentVolumeClaim>().annotate(&name(member), note).await.map(Ok)
            }
            _ => Ok(Err(Cause::new("RefusedByKubernetes", &refusal.message))),
        }
    }

    fn desired(&self) -> &Desired<'_> {
        self.desired.expect("such a step is planned only from a valid spec")
    }

    fn objects<T: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Objects<T> {
        Objects(Api::namespaced(
            self.client.clone(),
            &self.instance.namespace().unwrap_or_default(),
        ))
    }

    async fn change(&self, step: Step) -> kube::Result<()> {
        let (instance, now) = (&self.instance.name_any(), self.observed.now);
        let (budgets, pods) = (self.objects::<PodDisruptionBudget>(), self.objects::<Pod>());
        let volumes = self.objects::<PersistentVolumeClaim>();
        let note = async |member: Member, key: &str, value: Value| {
            pods.annotate(&member.name(instance), json!({key: value.to_string()})).await
        };
        match step {
            Step::ApplyServices => {
                for service in self.desired().services() {
                    self.objects().apply(&service).await?;
                }
                Ok(())
            }
            Step::ApplyBudget { node } => budgets.apply(&self.desired().budget(node)).await,
            Step::DeleteBudget { node } => budgets.delete(&budget_name(instance, node)).await,
            Step::CreateVolume(member) => volumes.create(&self.desired().volume(member)).await,
            Step::ExpandVolume(member) => {
                let requests = json!({"storage": self.instance.spec.volume.size});
                let patch = json!({"spec": {"resources": {"requests": requests}}});
                volumes.merge(&member.name(instance), patch).await.map(drop)
            }
            Step::HoldVolume(member, held) => self.hold(member, held).await.map(drop),
            // The preconditions keep a deletion from reaching anything but what was observed.
            Step::DeleteVolume(member, _) => {
                let uid = self.hold(member, false).await?.uid();
                volumes.delete_exactly(&member.name(instance), uid, None).await
            }
            Step::CreatePod(member) => pods.create(&self.desired().pod(member)).await,
            Step::DeletePod(member, why) => {
                let uid = Some(self.observed.pods[&member].uid.clone());
                let grace = (why == Why::MachineDead).then_some(0);
                pods.delete_exactly(&member.name(instance), uid, grace).await
            }
            Step::BeginResize(member) => {
                note(member, RESIZING_ANNOTATION, json!((self.desired().size, now))).await
            }
            Step::Resize(member) => {
                let container = json!({"name": CONTAINER, "resources": self.desired().resources});
                let patch = Patch::Strategic(json!({"spec": {"containers": [container]}}));
                pods.0
                    .patch_resize(&member.name(instance), &Default::default(), &patch)
                    .await
                    .map(drop)
            }
            Step::EndResize(member) => {
                let size = json!(self.desired().size).to_string();
                let notes = json!({SIZE_ANNOTATION: size, RESIZING_ANNOTATION: null});
                pods.annotate(&member.name(instance), notes).await
            }
            // Any change to a pod makes its kubelet fetch its Secrets, which is otherwise a minute off.
            Step::PromptKubelet(member) => {
                note(member, SECRET_ANNOTATION, json!((self.observed.security_digest, now))).await
            }
            Step::Erase => pods.create(&self.desired().eraser()).await,
            Step::LetGo { .. } => self.let_go().await,
            Step::SetBudget(..) | Step::FinalizeFormat(..) => {
                unreachable!("these are for the pods")
            }
        }
    }

    async fn hold(&self, member: Member, held: bool) -> kube::Result<PersistentVolumeClaim> {
        let seen = &self.observed.volumes[&member];
        let mut claim = PersistentVolumeClaim::default();
        claim.metadata.name = Some(member.name(&self.instance.name_any()));
        claim.metadata.resource_version = Some(seen.resource_version.clone());
        claim.metadata.uid = Some(seen.uid.clone());
        claim.metadata.finalizers = Some(seen.finalizers.clone());
        finalizer::set(&self.objects().0, &claim, FINALIZER, held).await
    }

    async fn let_go(&self) -> kube::Result<()> {
        let name = &self.instance.name_any();
        self.objects::<Pod>().delete_own(&eraser_name(name), name).await?;
        for service in [name, &peer_service(name)] {
            self.objects::<Service>().delete_own(service, name).await?;
        }
        let mut secrets = vec![security::pods_secret(name)];
        if self.instance.spec.deletion_policy == DeletionPolicy::Delete {
            secrets.extend([security::client_secret(name), security::authority_secret(name)]);
        }
        for secret in secrets {
            self.objects::<Secret>().delete_own(&secret, name).await?;
        }
        let instances = self.objects::<Instance>().0;
        finalizer::set(&instances, &instances.get(name).await?, FINALIZER, false).await.map(drop)
    }
}

struct Objects<T>(Api<T>);

impl<T: Resource + Clone + Debug + Serialize + DeserializeOwned> Objects<T> {
    async fn apply(&self, object: &T) -> kube::Result<()> {
        let params = PatchParams::apply(crate::MANAGER).force();
        self.0.patch(&object.name_any(), &params, &Patch::Apply(object)).await.map(drop)
    }

    /// Unlike applying, this cannot take over a stranger's object of the same name.
    async fn create(&self, object: &T) -> kube::Result<()> {
        self.0.create(&Default::default(), object).await.map(drop)
    }

    async fn merge(&self, name: &str, patch: Value) -> kube::Result<T> {
        self.0.patch(name, &Default::default(), &Patch::Merge(patch)).await
    }

    async fn annotate(&self, name: &str, annotations: Value) -> kube::Result<()> {
        self.merge(name, json!({"metadata": {"annotations": annotations}})).await.map(drop)
    }

    async fn delete(&self, name: &str) -> kube::Result<()> {
        self.delete_exactly(name, None, None).await
    }

    async fn delete_own(&self, name: &str, instance: &String) -> kube::Result<()> {
        match self.0.get_opt(name).await? {
            Some(found) if found.labels().get(INSTANCE_LABEL) == Some(instance) => {
                self.delete_exactly(name, found.uid(), None).await
            }
            _ => Ok(()),
        }
    }

    async fn delete_exactly(
        &self,
        name: &str,
        uid: Option<String>,
        grace_period_seconds: Option<u32>,
    ) -> kube::Result<()> {
        let preconditions = Some(Preconditions { uid, resource_version: None });
        let params = DeleteParams { preconditions, grace_period_seconds, ..Default::default() };
        match self.0.delete(name, &params).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            outcome => outcome.map(drop),
        }
    }
}
