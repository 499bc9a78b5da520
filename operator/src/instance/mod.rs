//! The `Instance` controller: observe, plan, apply, report.
//!
//! `pass` is one round of that. `observe` and `controls` fill in `observed`, and `desired` resolves
//! the spec. `plan` and `status` are pure functions of those two, and `apply` carries out the steps.

mod apply;
mod controls;
mod desired;
mod load;
mod manifests;
mod member;
mod observe;
mod observed;
mod pass;
mod plan;
mod pod;
mod quantity;
mod resource;
mod seen_pod;
mod sheet;
mod status;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::{
    ResourceExt,
    runtime::{Controller, events::Recorder, reflector::ObjectRef, watcher},
};

use crate::{
    passes::{self, Scope},
    security::credential::Credential,
};
pub use desired::Desired;
pub use load::reading;
pub(crate) use member::{INSTANCE_LABEL, peer_domain};
pub use member::{Member, Slot};
pub use observed::{Observed, Roster, SeenVolume};
pub use plan::{Step, Why, plan};
pub(crate) use pod::is_secure;
pub use quantity::Size;
pub(crate) use resource::size_rule;
pub use resource::{DeletionPolicy, Instance, InstanceStatus};
pub use seen_pod::SeenPod;
pub use sheet::Sheet;
pub use status::status;

/// On an Instance and on its volumes, until the bucket holds all that they do.
const FINALIZER: &str = "toji.dev/checkpoint";

#[derive(clap::Args, Clone)]
pub struct Defaults {
    /// The image for a new instance that names none.
    #[arg(long)]
    pub image: String,
    /// The pull policy of every instance's pods.
    #[arg(long, default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"])]
    pub image_pull_policy: String,
}

/// Reconciles every instance, until it is dropped.
pub async fn control(scope: Scope, defaults: Defaults) {
    let labelled = watcher::Config::default().labels(INSTANCE_LABEL);
    let served_by = |credential: Credential| {
        Some(ObjectRef::new(&credential.spec.instance).within(&credential.namespace()?))
    };
    let controller = Controller::new(scope.api::<Instance>(), Default::default())
        .watches(scope.api::<Pod>(), labelled.clone(), instance_of)
        .watches(scope.api::<PersistentVolumeClaim>(), labelled, instance_of)
        .watches(scope.api::<Credential>(), Default::default(), served_by);
    let events = Recorder::new(scope.client.clone(), crate::MANAGER.into());
    let context = pass::Context { client: scope.client, defaults, events };
    passes::run(controller, pass::reconcile, context).await;
}

fn instance_of<T: ResourceExt>(object: T) -> Option<ObjectRef<Instance>> {
    Some(ObjectRef::new(object.labels().get(INSTANCE_LABEL)?).within(&object.namespace()?))
}
