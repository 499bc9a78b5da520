//! Looks at an instance: asks Kubernetes, and then the pods themselves.
//!
//! It reads from the API server and not from a cache. A plan made on a stale view could stop a
//! second pod of a node.

use futures::future::join_all;
use k8s_openapi::api::core::v1::{Namespace, Node, PersistentVolumeClaim, Pod, Service};
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::{
    Instance, Observed, SeenPod, SeenVolume,
    controls::{self, Controls},
    member::*,
};
use crate::{conditions, security};

pub async fn observe(client: &Client, instance: &Instance) -> kube::Result<(Observed, Controls)> {
    let (namespace, name) = (&instance.namespace().unwrap_or_default(), &instance.name_any());
    let mut observed = Observed { now: conditions::now(), ..Default::default() };
    let ours = ListParams::default().labels(&format!("{INSTANCE_LABEL}={name}"));
    let machines = Api::<Node>::all(client.clone());

    let volumes = Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace);
    for claim in volumes.list(&ours).await? {
        observed.volumes.extend(Member::of(&claim).map(|member| (member, SeenVolume::new(&claim))));
    }
    if observed.volumes.is_empty() {
        let zoned = ListParams::default().labels(KUBERNETES_ZONE_LABEL);
        for machine in machines.list_metadata(&zoned).await? {
            observed.zones.extend(machine.labels().get(KUBERNETES_ZONE_LABEL).cloned());
        }
    }
    let services = Api::<Service>::namespaced(client.clone(), namespace);
    for service in [name.to_owned(), peer_service(name)] {
        let found = services.get_metadata_opt(&service).await?;
        if found.is_some_and(|found| found.labels().get(INSTANCE_LABEL) != Some(name)) {
            observed.foreign_service = Some(service);
        }
    }

    let all = Api::<Pod>::namespaced(client.clone(), namespace).list(&ours).await?;
    let eraser = all.iter().find(|pod| pod.name_any() == eraser_name(name));
    observed.eraser = eraser.map(|pod| SeenPod::new(pod, None));
    let pods: Vec<_> = all.iter().filter_map(|pod| Some((Member::of(pod)?, pod))).collect();
    let controls = Controls::new(&pods, security::peer_identity(client, instance).await?.as_ref());
    let reports = join_all(pods.iter().map(|&(member, _)| controls.status(member))).await;
    for (&(member, pod), report) in pods.iter().zip(reports) {
        if let Some(report) = report.as_ref().filter(|report| report.stopped && member.node == 1) {
            observed.stopped_at = controls::checkpoint(report.checkpoint_micros);
        }
        let mut seen = SeenPod::new(pod, report);
        let machine = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
        if let (Some(machine), None, false) = (machine, &seen.report, seen.takes_calls()) {
            seen.machine_is_dead = !machines.get_opt(machine).await?.is_some_and(is_alive);
        }
        observed.pods.insert(member, seen);
    }

    // A namespace that is being deleted loses its pods before its Instance hears of it.
    if instance.is_deleted()
        || observed.pods.len() < observed.volumes.len().max(1)
        || observed.pods.values().any(|pod| pod.terminating)
    {
        let own = Api::<Namespace>::all(client.clone()).get_metadata(namespace).await?;
        observed.namespace_is_ending = own.metadata.deletion_timestamp.is_some();
    }
    Ok((observed, controls))
}

fn is_alive(machine: Node) -> bool {
    let conditions = machine.status.and_then(|status| status.conditions).unwrap_or_default();
    conditions.iter().any(|each| each.type_ == "Ready" && each.status == "True")
}
