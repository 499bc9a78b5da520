//! What the operator asks of the pods themselves.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use toji_proto::toji::v1::{control_client::ControlClient, *};
use tonic::{Request, Status, transport::Channel};

use super::{Desired, Member, Observed, Roster};
use crate::pod_channel::{self, PeerIdentity};

const LIMIT: Duration = Duration::from_secs(2);
const STOP_LIMIT: Duration = Duration::from_secs(30);

/// A line to each pod that has an address.
pub struct Controls(BTreeMap<Member, ControlClient<Channel>>);

fn soon<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.set_timeout(LIMIT);
    request
}

/// As RFC 3339, in the form that `spec.recoverTo` takes.
pub fn checkpoint(micros: u64) -> Option<String> {
    let time = Timestamp::from_microsecond(micros.cast_signed()).ok().filter(|_| micros > 0);
    time.map(|time| time.to_string())
}

impl Controls {
    pub fn new(pods: &[(Member, &Pod)], identity: Option<&PeerIdentity>) -> Self {
        let open = |&(member, pod): &(Member, &Pod)| {
            Some((member, ControlClient::new(pod_channel::open(pod, identity, STOP_LIMIT)?)))
        };
        Self(pods.iter().filter_map(open).collect())
    }

    fn of(&self, member: Member) -> Result<ControlClient<Channel>, Status> {
        self.0.get(&member).cloned().ok_or_else(|| Status::unavailable("the pod has no address"))
    }

    fn first_ready(&self, observed: &Observed) -> Vec<ControlClient<Channel>> {
        let ready = Member::of_node(1).into_iter().filter(|&member| observed.is_ready(member));
        ready.filter_map(|member| self.of(member).ok()).collect()
    }

    pub async fn status(&self, member: Member) -> Option<PodStatus> {
        let answer = self.of(member).ok()?.get_status(soon(GetStatusRequest {})).await;
        Some(answer.ok()?.into_inner())
    }

    pub async fn set_budget(&self, member: Member, budget: Budget) -> Result<(), Status> {
        self.of(member)?.set_budget(soon(budget)).await.map(drop)
    }

    pub async fn finalize_format(&self, member: Member, format: u32) -> Result<(), Status> {
        self.of(member)?.finalize_format(soon(FinalizeFormatRequest { format })).await.map(drop)
    }

    /// Tells the database its size, which starts any draining, and learns which nodes it has.
    pub async fn resize(&self, desired: &Desired<'_>, observed: &Observed) -> Roster {
        let mut roster = Roster::NotAsked;
        for mut control in self.first_ready(observed) {
            let request =
                ResizeRequest { nodes: desired.nodes, processing_units: desired.processing_units };
            match control.resize(soon(request)).await {
                Ok(answer) => {
                    return Roster::Nodes(answer.into_inner().nodes.into_iter().collect());
                }
                Err(status) => roster = Roster::Failed(status.message().to_owned()),
            }
        }
        roster
    }

    pub async fn hotspot(&self, observed: &Observed) -> Option<(String, f64)> {
        let answer =
            self.first_ready(observed).pop()?.get_hotspot(soon(GetHotspotRequest {})).await;
        let Hotspot { share, cause } = answer.ok()?.into_inner();
        (share > 0.0).then_some((cause, share))
    }

    /// Asks for the last checkpoint, and notes how that went. A pod that is being deleted will do.
    pub async fn stop(&self, observed: &mut Observed) {
        let serving = Member::of_node(1).into_iter().filter(|member| {
            let report = observed.pods.get(member).and_then(|pod| pod.report.as_ref());
            report.is_some_and(|report| report.ready || report.reason == "Checkpointing")
        });
        // The leader, which does the work, cannot then be gone before its answer is passed on.
        let chosen = serving.max_by_key(|member| observed.pods[member].leads());
        let chosen = chosen.filter(|_| observed.stopped_at.is_none());
        let Some(mut control) = chosen.and_then(|member| self.of(member).ok()) else { return };
        match control.stop(StopRequest {}).await {
            Ok(answer) => observed.stopped_at = checkpoint(answer.get_ref().checkpoint_micros),
            Err(status) => observed.stop_failure = Some(status.message().to_owned()),
        }
    }
}
