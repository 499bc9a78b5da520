//! Where a controller looks, and when it looks at a resource again.

use std::{fmt::Debug, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource,
    runtime::{
        Controller,
        controller::{Action, Config, Error},
    },
};
use serde::de::DeserializeOwned;

/// One namespace, or all.
#[derive(Clone)]
pub struct Scope {
    pub client: Client,
    pub namespace: Option<String>,
}

impl Scope {
    pub fn api<R: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<R> {
        match &self.namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        }
    }
}

/// What the pods say of themselves cannot be watched, so it is polled.
pub fn again(settled: bool) -> Action {
    Action::requeue(Duration::from_secs(if settled { 10 } else { 2 }))
}

pub async fn run<R, C, F>(controller: Controller<R>, pass: fn(Arc<R>, Arc<C>) -> F, context: C)
where
    R: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    F: Future<Output = kube::Result<Action>> + Send + 'static,
{
    let controller = controller.with_config(Config::default().debounce(Duration::from_millis(200)));
    let timed = |resource, context| {
        let pass = pass(resource, context);
        async move { crate::metrics::time_pass(&R::kind(&()), pass).await }
    };
    let mut outcomes =
        std::pin::pin!(controller.run(timed, |_, _, _| again(false), context.into()));
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            Err(Error::ReconcilerFailed(error, resource)) => {
                tracing::warn!(%resource, %error, "a pass failed")
            }
            Err(Error::QueueError(error)) => tracing::warn!(%error, "cannot watch"),
            _ => {}
        }
    }
}
