//! Says how an instance is and, if it is not ready, the first thing in its way.

use super::{Desired, Instance, InstanceStatus, Member, Observed, Roster, Slot, plan};
use crate::conditions::{Cause, Conditions};

/// Reasons that pass by themselves, or that follow from another pod's trouble.
const PASSING: [&str; 5] = ["Starting", "Stopping", "WaitingForPeers", "CatchingUp", "NoLeader"];

/// `failure` is a step of this pass that Kubernetes refused.
pub fn status(
    instance: &Instance,
    desired: &Result<Desired, Cause>,
    observed: &Observed,
    failure: Option<Cause>,
) -> InstanceStatus {
    let previous = instance.status.clone().unwrap_or_default();
    let ready = match (desired, failure) {
        (Err(refusal), _) => Err(refusal.clone()),
        (_, Some(failure)) => Err(failure),
        (Ok(desired), None) => readiness(desired, observed),
    };
    let desired = desired.as_ref().ok();
    let serving = desired.filter(|_| ready.is_ok());
    let first_default = desired.filter(|_| instance.spec.image.is_none());

    let next = Conditions {
        previous: &previous.conditions,
        generation: instance.metadata.generation,
        now: observed.now,
    };
    let mut conditions =
        vec![next.next("Ready", ready), next.next("Available", availability(observed))];
    conditions.extend(desired.map(|desired| next.next("ZoneRedundant", redundancy(desired))));

    let name = instance.metadata.name.as_deref().unwrap_or_default();
    let leaders = || observed.pods.iter().filter(|(_, pod)| pod.leads());
    let reports = || leaders().filter_map(|(_, pod)| pod.report.as_ref());
    let nodes = observed.nodes().len();
    let ready_pods = observed.pods.values().filter(|pod| pod.is_ready()).count();
    InstanceStatus {
        conditions,
        processing_units: serving
            .map_or(previous.processing_units, |_| instance.spec.processing_units),
        image: serving.or(first_default).map(|desired| desired.image.clone()).or(previous.image),
        nodes: nodes as i32,
        ready_pods: format!("{ready_pods}/{}", nodes * Slot::ALL.len()),
        leaders: leaders().map(|(member, _)| member.name(name)).collect(),
        splits: reports().map(|report| i64::from(report.splits)).sum(),
        stored_bytes: reports().map(|report| report.stored_bytes.cast_signed()).sum(),
    }
}

fn readiness(desired: &Desired, observed: &Observed) -> Result<Cause, Cause> {
    let Some(obstacle) = obstacle(desired, observed) else {
        let message = format!("{} processing units are serving", desired.processing_units);
        return Ok(Cause::new("Ready", message));
    };
    if desired.instance.spec.paused {
        let message = format!("spec.paused is set, and {}", obstacle.message);
        return Err(Cause::new("Paused", message));
    }
    Err(obstacle)
}

fn obstacle(desired: &Desired, observed: &Observed) -> Option<Cause> {
    let members = || (1..=desired.nodes).flat_map(Member::of_node);
    let troubles = members().filter_map(|member| {
        let Cause { reason, message } = trouble(observed, member)?;
        Some(Cause::new(reason, format!("pod {}: {message}", member.name(&desired.name))))
    });
    let (passing, lasting): (Vec<_>, Vec<_>) =
        troubles.partition(|cause| PASSING.contains(&&*cause.reason));
    let outdated = observed.pods.values().filter(|pod| pod.revision != desired.revision).count();
    let updating = || Cause::new("Updating", format!("{outdated} pods have yet to restart"));

    (lasting.into_iter().next())
        .or_else(|| (outdated > 0).then(updating))
        .or_else(|| passing.into_iter().next())
        .or_else(|| resizing(desired, observed))
        .or_else(|| members().find_map(|member| volume_trouble(desired, observed, member)))
}

fn trouble(observed: &Observed, member: Member) -> Option<Cause> {
    let Some(pod) = observed.pods.get(&member) else {
        return Some(Cause::new("Starting", "it does not exist yet"));
    };
    if pod.terminating {
        return Some(Cause::new("Stopping", "it is stopping"));
    }
    pod.not_running.clone().or_else(|| match &pod.report {
        Some(report) if !report.ready => Some(Cause::new(&report.reason, &report.message)),
        Some(_) => pod.unready_since.map(|_| Cause::new("Starting", "its probe has yet to pass")),
        None if pod.unready_since.is_some() => Some(Cause::new("Starting", "it does not answer")),
        None => Some(Cause::new("Unreachable", "the operator cannot reach its internal port")),
    })
}

fn resizing(desired: &Desired, observed: &Observed) -> Option<Cause> {
    let mut highest = observed.highest_node();
    match &observed.roster {
        Roster::Failed(message) => return Some(Cause::new("ResizeFailed", message)),
        Roster::Nodes(nodes) => highest = highest.max(nodes.last().copied().unwrap_or(0)),
        Roster::NotAsked => {}
    }
    if let Some(node) = (1..=desired.nodes).find(|&node| observed.is_outside(node)) {
        return Some(Cause::new("ScalingOut", format!("node {node} has yet to join")));
    }
    (highest > desired.nodes)
        .then(|| Cause::new("ScalingIn", format!("node {highest} has yet to leave")))
}

fn volume_trouble(desired: &Desired, observed: &Observed, member: Member) -> Option<Cause> {
    let (name, volume) = (member.name(&desired.name), observed.volumes.get(&member)?);
    if volume.terminating {
        return Some(Cause::new("ReplacingVolume", format!("volume {name} is being replaced")));
    }
    let message = format!("volume {name} differs from spec.volume; delete it to have it replaced");
    (!plan::fits(desired, volume)).then(|| Cause::new("VolumeOutdated", message))
}

fn availability(observed: &Observed) -> Result<Cause, Cause> {
    let ready = |node| Member::of_node(node).into_iter().filter(|&m| observed.is_ready(m)).count();
    let mut holding_data =
        [1].into_iter().chain(observed.nodes()).filter(|&node| !observed.is_outside(node));
    match holding_data.find(|&node| ready(node) < 2) {
        Some(node) => {
            Err(Cause::new("NoQuorum", format!("node {node} has fewer than two ready pods")))
        }
        None => Ok(Cause::new("Quorum", "every node has two ready pods or more")),
    }
}

fn redundancy(desired: &Desired) -> Result<Cause, Cause> {
    let zones = format!("the pods are in {}", desired.zones.join(", "));
    match desired.zones.len() {
        0 => {
            Err(Cause::new("NoZones", "the cluster had no zone labels when the volumes were made"))
        }
        1 | 2 => Err(Cause::new("TooFewZones", zones)),
        _ => Ok(Cause::new("ThreeZones", zones)),
    }
}
