//! The `Instance` controller: observe, plan, apply, report.

mod apply;
mod desired;
mod manifests;
mod member;
mod observe;
mod observed;
mod plan;
mod quantity;
mod resource;
mod rollout;
mod status;

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::{
    Api, Client, Resource, ResourceExt,
    runtime::{
        Controller,
        controller::Action,
        events::{Event, EventType, Recorder},
        reflector::ObjectRef,
        watcher,
    },
};

use crate::{
    conditions::{self, Cause},
    passes,
};
pub use desired::Desired;
pub(crate) use member::INSTANCE_LABEL;
pub use member::{Member, Slot};
pub use observed::{Observed, Roster, SeenPod, SeenVolume};
pub use plan::{Step, Why, plan};
pub use resource::{Instance, InstanceStatus};
pub use status::status;

#[derive(clap::Args)]
pub struct Defaults {
    /// The image for a new instance that names none.
    #[arg(long)]
    pub image: String,
    /// The pull policy of every instance's pods.
    #[arg(long, default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"])]
    pub image_pull_policy: String,
}

struct Context {
    client: Client,
    defaults: Defaults,
    events: Recorder,
}

/// Reconciles every instance, until it is dropped.
pub async fn control(client: Client, defaults: Defaults) {
    let labelled = watcher::Config::default().labels(INSTANCE_LABEL);
    let events = Recorder::new(client.clone(), crate::MANAGER.into());
    let controller = Controller::new(Api::<Instance>::all(client.clone()), Default::default())
        .watches(Api::<Pod>::all(client.clone()), labelled.clone(), instance_of)
        .watches(Api::<PersistentVolumeClaim>::all(client.clone()), labelled, instance_of);
    passes::run(controller, reconcile, Context { client, defaults, events }).await;
}

fn instance_of<T: ResourceExt>(object: T) -> Option<ObjectRef<Instance>> {
    Some(ObjectRef::new(object.labels().get(INSTANCE_LABEL)?).within(&object.namespace()?))
}

async fn reconcile(cached: Arc<Instance>, context: Arc<Context>) -> kube::Result<Action> {
    let Context { client, defaults, .. } = &*context;
    let (namespace, name) = (cached.namespace().unwrap_or_default(), cached.name_any());
    let api = Api::<Instance>::namespaced(client.clone(), &namespace);
    let instance = api.get_opt(&name).await?;
    let Some(instance) = instance.filter(|it| it.metadata.deletion_timestamp.is_none()) else {
        return Ok(Action::await_change());
    };

    let (mut observed, controls) = observe::observe(client, &namespace, &name).await?;
    let desired = Desired::new(&instance, defaults, &observed);
    let mut failure = None;
    if let (Ok(desired), false) = (&desired, instance.spec.paused) {
        observed.roster = controls.resize(desired, &observed).await;
        for step in plan(desired, &observed) {
            match apply::apply(client, desired, &observed, step).await {
                Ok(()) => context.announce(&instance, step).await,
                // One refusal, of a quota for example, must not hold up the other repairs.
                Err(kube::Error::Api(refusal)) => {
                    failure.get_or_insert(Cause::new("RefusedByKubernetes", refusal.message));
                }
                Err(error) => return Err(error),
            }
        }
    }

    let status = status(&instance, &desired, &observed, failure);
    conditions::publish(&api, &instance, &status).await?;
    let settled = desired.is_err() || status.conditions[0].status == "True";
    Ok(passes::again(settled))
}

impl Context {
    async fn announce(&self, instance: &Instance, step: Step) {
        let Some((reason, note)) = step.event(&instance.name_any()) else { return };
        tracing::info!(namespace = instance.namespace(), "{reason} {note}");
        // The recorder merges events that differ only in their notes.
        let action = note.chars().take(128).collect();
        let (type_, reason, note) = (EventType::Normal, reason.into(), Some(note));
        let event = Event { type_, reason, note, action, secondary: None };
        if let Err(error) = self.events.publish(&event, &instance.object_ref(&())).await {
            tracing::warn!(%error, "cannot record an event");
        }
    }
}
