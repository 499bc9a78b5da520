//! When a controller looks at a resource again.

use std::{fmt::Debug, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{
    Resource,
    runtime::{
        Controller,
        controller::{Action, Config, Error},
    },
};
use serde::de::DeserializeOwned;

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
    let mut outcomes = std::pin::pin!(controller.run(pass, |_, _, _| again(false), context.into()));
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            Err(Error::ReconcilerFailed(error, resource)) => tracing::warn!("{resource}: {error}"),
            Err(Error::QueueError(error)) => tracing::warn!("cannot watch: {error}"),
            _ => {}
        }
    }
}
