//! The controller of what lives within an instance, and is managed through its admin API.

use std::{fmt::Debug, sync::Arc, time::Duration};

use k8s_openapi::{
    NamespaceResourceScope, api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::ListParams,
    core::object::HasStatus,
    runtime::{Controller, controller::Action},
};
use serde::{Serialize, de::DeserializeOwned};
use toji_proto::google::longrunning::{Operation, operation};
use tonic::{Code, Response, Status, transport::Channel};

use crate::{
    conditions::{self, Cause, Conditions},
    finalizer,
    instance::{DeletionPolicy, INSTANCE_LABEL, Instance, SeenPod},
    passes::{self, Scope},
    pod_channel, security,
};

pub const PARENT: &str = "projects/default/instances/default";
/// Reasons that only a change to the resource can end.
const FINAL: [&str; 3] = ["Dropped", "Deleted", "Expired"];

pub trait Managed:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + HasStatus<Status: Clone + Default + PartialEq + Serialize + Send + Sync>
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    const FINALIZER: &str;
    /// How often it is looked at while nothing is to be done.
    const LOOK_EVERY: Duration;

    fn instance(&self) -> &str;
    fn deletion_policy(&self) -> DeletionPolicy;
    fn conditions(status: &mut Self::Status) -> &mut Vec<Condition>;

    /// Makes it as its spec says, and gives its Ready condition.
    fn advance(
        &self,
        instance: &Instance,
        admin: Channel,
        status: &mut Self::Status,
    ) -> impl Future<Output = Result<Cause, Cause>> + Send;

    fn remove(&self, admin: Channel) -> impl Future<Output = Result<(), Cause>> + Send;
}

/// Reconciles every resource of one kind, until it is dropped.
pub async fn control<R: Managed>(scope: Scope) {
    let controller = Controller::new(scope.api::<R>(), Default::default());
    passes::run(controller, reconcile, scope.client).await;
}

async fn reconcile<R: Managed>(cached: Arc<R>, client: Arc<Client>) -> kube::Result<Action> {
    let namespace = cached.namespace().unwrap_or_default();
    let api = Api::<R>::namespaced((*client).clone(), &namespace);
    let Some(resource) = api.get_opt(&cached.name_any()).await? else {
        return Ok(Action::await_change());
    };
    let hold = |held| finalizer::set(&api, &resource, R::FINALIZER, held);
    let deleted = resource.meta().deletion_timestamp.is_some();
    let removes = resource.deletion_policy() == DeletionPolicy::Delete;
    let instances = Api::<Instance>::namespaced((*client).clone(), &namespace);
    let instance = instances.get_opt(resource.instance()).await?;
    // With its instance gone nothing can remove it, and waiting would block a namespace's deletion
    // for good.
    if deleted && !(removes && instance.is_some()) {
        return hold(false).await.map(|_| Action::await_change());
    }
    if !deleted {
        hold(removes).await?;
    }

    let mut status = resource.status().cloned().unwrap_or_default();
    let waiting = |lack| {
        let message = format!("the Instance {} {lack}", resource.instance());
        Err(Cause::new("WaitingForInstance", message))
    };
    let verdict = match &instance {
        None => waiting("does not exist"),
        Some(instance) => match connect(&client, instance).await? {
            None => waiting("has no ready pod"),
            Some(admin) if deleted => match resource.remove(admin).await {
                Ok(()) => return hold(false).await.map(|_| Action::await_change()),
                Err(cause) => Err(cause),
            },
            Some(admin) => resource.advance(instance, admin, &mut status).await,
        },
    };
    let settled = verdict.as_ref().err().is_none_or(|cause| FINAL.contains(&&*cause.reason));
    let (own, generation) = (R::conditions(&mut status), resource.meta().generation);
    *own = vec![
        Conditions { previous: own, generation, now: conditions::now() }.next("Ready", verdict),
    ];
    conditions::publish(&api, &resource, &status).await?;
    Ok(if settled { Action::requeue(R::LOOK_EVERY) } else { passes::again(false) })
}

/// The internal port serves the admin API too.
async fn connect(client: &Client, instance: &Instance) -> kube::Result<Option<Channel>> {
    let identity = security::peer_identity(client, instance).await?;
    let pods = Api::<Pod>::namespaced(client.clone(), &instance.namespace().unwrap_or_default());
    let selector = format!("{INSTANCE_LABEL}={}", instance.name_any());
    let pods = pods.list(&ListParams::default().labels(&selector)).await?;
    let ready = pods.iter().find(|pod| SeenPod::new(pod, None).takes_calls());
    Ok(ready.and_then(|pod| pod_channel::open(pod, identity.as_ref(), Duration::from_secs(10))))
}

pub fn found<T>(answer: Result<Response<T>, Status>) -> Result<Option<T>, Cause> {
    match answer {
        Err(status) if status.code() == Code::NotFound => Ok(None),
        answer => Ok(Some(answer?.into_inner())),
    }
}

/// `Ok` once the operation is done.
pub fn outcome(operation: Operation) -> Result<(), Cause> {
    match operation.result {
        Some(operation::Result::Error(status)) => Err(Cause::new("Failed", status.message)),
        _ if operation.done => Ok(()),
        _ => Err(Cause::new("Applying", format!("{} is running", operation.name))),
    }
}

impl From<Status> for Cause {
    fn from(status: Status) -> Self {
        Self::new(format!("{:?}", status.code()), status.message())
    }
}
