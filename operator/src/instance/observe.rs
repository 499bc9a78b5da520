//! Looks at an instance: asks Kubernetes, and then the pods themselves.
//!
//! It reads from the API server and not from a cache. A plan made on a stale view could stop a
//! second pod of a node.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim, Pod, Service};
use kube::{Api, Client, ResourceExt, api::ListParams};
use toji_proto::toji::v1::{GetStatusRequest, ResizeRequest, control_client::ControlClient};
use tonic::transport::Channel;

use super::{Desired, Observed, Roster, SeenPod, SeenVolume, member::*};
use crate::{conditions, pod_channel};

const TIMEOUT: Duration = Duration::from_secs(2);

/// A line to each pod that has an address.
pub struct Controls(BTreeMap<Member, ControlClient<Channel>>);

pub async fn observe(
    client: &Client,
    namespace: &str,
    name: &str,
) -> kube::Result<(Observed, Controls)> {
    let mut observed = Observed { now: conditions::now(), ..Default::default() };
    let ours = ListParams::default().labels(&format!("{INSTANCE_LABEL}={name}"));

    let volumes = Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace);
    for claim in volumes.list(&ours).await? {
        observed.volumes.extend(Member::of(&claim).map(|member| (member, SeenVolume::new(&claim))));
    }
    if observed.volumes.is_empty() {
        let zoned = ListParams::default().labels(KUBERNETES_ZONE_LABEL);
        for node in Api::<Node>::all(client.clone()).list_metadata(&zoned).await? {
            observed.zones.extend(node.labels().get(KUBERNETES_ZONE_LABEL).cloned());
        }
    }
    let services = Api::<Service>::namespaced(client.clone(), namespace);
    for service in [name.to_owned(), peer_service(name)] {
        let found = services.get_metadata_opt(&service).await?;
        if found.is_some_and(|found| found.labels().get(INSTANCE_LABEL).is_none_or(|l| l != name)) {
            observed.foreign_service = Some(service);
        }
    }

    let pods = Api::<Pod>::namespaced(client.clone(), namespace).list(&ours).await?;
    let pods: Vec<_> = pods.iter().filter_map(|pod| Some((Member::of(pod)?, pod))).collect();
    let mut controls = BTreeMap::new();
    for &(member, pod) in &pods {
        let channel = pod_channel::open(pod, pod_channel::PEER_PORT, TIMEOUT);
        controls.extend(channel.map(|channel| (member, ControlClient::new(channel))));
    }
    let reports = join_all(pods.iter().map(|(member, _)| async {
        let answer = controls.get(member)?.clone().get_status(GetStatusRequest {}).await;
        Some(answer.ok()?.into_inner())
    }));
    for (&(member, pod), report) in pods.iter().zip(reports.await) {
        observed.pods.insert(member, SeenPod::new(pod, report));
    }
    Ok((observed, Controls(controls)))
}

impl Controls {
    /// Tells the database its size, which starts any draining, and learns which nodes it has.
    pub async fn resize(&self, desired: &Desired<'_>, observed: &Observed) -> Roster {
        let mut roster = Roster::NotAsked;
        let ready = Member::of_node(1).into_iter().filter(|&member| observed.is_ready(member));
        for control in ready.filter_map(|member| self.0.get(&member)) {
            let request =
                ResizeRequest { nodes: desired.nodes, processing_units: desired.processing_units };
            match control.clone().resize(request).await {
                Ok(answer) => {
                    return Roster::Nodes(answer.into_inner().nodes.into_iter().collect());
                }
                Err(status) => roster = Roster::Failed(status.message().to_owned()),
            }
        }
        roster
    }
}
