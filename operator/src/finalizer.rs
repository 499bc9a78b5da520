//! Holding back an object's deletion.

use std::fmt::Debug;

use kube::{Api, Resource, api::Patch};
use serde::de::DeserializeOwned;
use serde_json::json;

pub fn holds(object: &impl Resource, finalizer: &str) -> bool {
    object.meta().finalizers.iter().flatten().any(|each| each == finalizer)
}

/// Adds or removes a finalizer, and returns the object as it then is. It fails if `object` is stale.
pub async fn set<R>(api: &Api<R>, object: &R, finalizer: &str, held: bool) -> kube::Result<R>
where
    R: Resource + Clone + Debug + DeserializeOwned,
{
    if holds(object, finalizer) == held {
        return Ok(object.clone());
    }
    let meta = object.meta();
    let others = meta.finalizers.iter().flatten().map(String::as_str).filter(|&f| f != finalizer);
    let finalizers: Vec<_> = others.chain(held.then_some(finalizer)).collect();
    let patch =
        json!({"metadata": {"finalizers": finalizers, "resourceVersion": meta.resource_version}});
    let name = meta.name.as_deref().unwrap_or_default();
    api.patch(name, &Default::default(), &Patch::Merge(patch)).await
}
