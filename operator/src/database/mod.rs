//! The `Database` controller: makes a database, and applies each of its statements once.

mod admin;
mod history;
mod resource;

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::ListParams,
    runtime::{Controller, controller::Action},
};

use crate::{
    conditions::{self, Cause, Conditions},
    finalizer,
    instance::{DeletionPolicy, INSTANCE_LABEL, Instance, SeenPod},
    passes::{self, Scope},
    security,
};
use admin::Admin;
pub use history::{Statement, pending};
pub use resource::{Database, DatabaseStatus};

const FINALIZER: &str = "toji.dev/drop-database";

/// Reconciles every database, until it is dropped.
pub async fn control(scope: Scope) {
    let controller = Controller::new(scope.api::<Database>(), Default::default());
    passes::run(controller, reconcile, scope.client).await;
}

async fn reconcile(cached: Arc<Database>, client: Arc<Client>) -> kube::Result<Action> {
    let namespace = cached.namespace().unwrap_or_default();
    let api = Api::<Database>::namespaced((*client).clone(), &namespace);
    let Some(database) = api.get_opt(&cached.name_any()).await? else {
        return Ok(Action::await_change());
    };
    let deleted = database.meta().deletion_timestamp.is_some();
    let drops = database.spec.deletion_policy == DeletionPolicy::Delete;
    let instances = Api::<Instance>::namespaced((*client).clone(), &namespace);
    let instance = instances.get_opt(&database.spec.instance).await?;
    let has_instance = instance.is_some();
    // With its instance gone nothing can drop the database, and waiting would block a namespace's
    // deletion for good.
    if deleted && !(drops && has_instance) {
        return hold(&api, &database, false).await.map(|()| Action::await_change());
    }
    if !deleted {
        hold(&api, &database, drops).await?;
    }

    let mut status = database.status.clone().unwrap_or_default();
    let verdict = match connect(&client, &database, instance).await? {
        None => {
            let lack = if has_instance { "has no ready pod" } else { "does not exist" };
            let message = format!("the Instance {} {lack}", database.spec.instance);
            Err(Cause::new("WaitingForInstance", message))
        }
        Some(mut admin) if deleted => match admin.delete().await {
            Ok(()) => return hold(&api, &database, false).await.map(|()| Action::await_change()),
            Err(cause) => Err(cause),
        },
        Some(mut admin) => advance(&mut admin, &database.spec.ddl, &mut status).await,
    };
    let settled = verdict.is_ok();
    let generation = database.meta().generation;
    let next = Conditions { previous: &status.conditions, generation, now: conditions::now() };
    status.conditions = vec![next.next("Ready", verdict)];
    conditions::publish(&api, &database, &status).await?;
    Ok(passes::again(settled))
}

async fn hold(api: &Api<Database>, database: &Database, held: bool) -> kube::Result<()> {
    finalizer::set(api, database, FINALIZER, held).await.map(drop)
}

async fn connect(
    client: &Client,
    database: &Database,
    instance: Option<Instance>,
) -> kube::Result<Option<Admin>> {
    let Some(instance) = instance else { return Ok(None) };
    let identity = security::peer_identity(client, &instance).await?;
    let pods = Api::<Pod>::namespaced(client.clone(), &database.namespace().unwrap_or_default());
    let selector = format!("{INSTANCE_LABEL}={}", database.spec.instance);
    let pods = pods.list(&ListParams::default().labels(&selector)).await?;
    let ready = pods.iter().find(|pod| SeenPod::new(pod, None).takes_calls());
    let id = database.spec.name.clone().unwrap_or_else(|| database.name_any());
    Ok(ready.and_then(|pod| Admin::new(pod, identity.as_ref(), id)))
}

async fn advance(
    admin: &mut Admin,
    ddl: &[String],
    status: &mut DatabaseStatus,
) -> Result<Cause, Cause> {
    let pending = pending(ddl, status)?;
    if !admin.exists().await? {
        // An empty database in its place would hide the loss.
        if status.applied_statements > 0 {
            let message =
                "something else dropped the database; recreate this resource to start over";
            return Err(Cause::new("Dropped", message));
        }
        admin.create().await?;
    }
    for statement in pending {
        let index = status.applied_statements;
        admin.apply(&statement).await.map_err(|cause| {
            Cause::new(cause.reason, format!("ddl[{index}]: {}", cause.message))
        })?;
        status.applied_statements += 1;
        status.applied_digest = statement.digest;
    }
    Ok(Cause::new("Ready", format!("{} has every statement applied", admin.name)))
}
