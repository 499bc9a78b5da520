//! Says how an instance is and, if it is not ready, the first thing in its way.

use super::{
    Desired, Instance, InstanceStatus, Member, Observed, Roster, Slot, plan, plan::recovery,
    reading,
};
use crate::{
    autoscaler::Decision,
    conditions::{Cause, Conditions},
};

/// Reasons that pass by themselves, or that follow from another pod's trouble.
const PASSING: [&str; 5] = ["Starting", "Stopping", "WaitingForPeers", "CatchingUp", "NoLeader"];
/// Each write of the status starts another pass, so smaller changes in CPU are not written.
const CPU_STEP_PERCENT: i32 = 3;

/// `failure` is a step of this pass that was refused.
pub fn status(
    instance: &Instance,
    desired: &Result<Desired, Cause>,
    observed: &Observed,
    failure: Option<Cause>,
    decision: Option<&Decision>,
) -> InstanceStatus {
    let previous = instance.status.clone().unwrap_or_default();
    let obstacle = match desired {
        Err(refusal) => Some(refusal.clone()),
        Ok(desired) => failure.or_else(|| obstacle(desired, observed)),
    };
    let desired = desired.as_ref().ok();
    let is_resizing = decision.is_some_and(|decision| decision.change.is_some());
    let is_held_back = instance.spec.suspended && !observed.nodes().is_empty();
    let ready = match (desired, obstacle) {
        _ if is_held_back && !plan::acts(instance, observed) => {
            Err(Cause::new("Paused", "spec.paused is set, so the instance is not being suspended"))
        }
        (_, obstacle) if plan::wants_stop(instance, observed) => {
            Err(stopping(instance, observed, obstacle))
        }
        (_, Some(obstacle)) if instance.spec.paused => {
            Err(Cause::new("Paused", format!("spec.paused is set, and {}", obstacle.message)))
        }
        (_, Some(obstacle)) => Err(obstacle),
        (Some(desired), None) if !is_resizing => {
            let message = format!("{} processing units are serving", desired.processing_units);
            Ok(Cause::new("Ready", message))
        }
        _ => Err(Cause::new("Resizing", "the autoscaler has chosen another size")),
    };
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
    conditions.push(next.next("Secure", security(instance, observed)));
    conditions.extend(decision.map(|decision| next.next("Autoscaling", decision.verdict.clone())));

    let name = instance.metadata.name.as_deref().unwrap_or_default();
    let leaders = || observed.pods.iter().filter(|(_, pod)| pod.leads());
    let reports = || leaders().filter_map(|(_, pod)| pod.report.as_ref());
    let nodes = observed.nodes().len();
    let ready_pods = observed.pods.values().filter(|pod| pod.is_ready()).count();
    let cpu = desired.and_then(|desired| reading(desired, observed));
    let cpu = cpu.map(|reading| (reading.cpu * 100.0).round() as i32).map(|new| {
        previous.cpu_percent.filter(|old| (new - old).abs() < CPU_STEP_PERCENT).unwrap_or(new)
    });
    let starts_anew = nodes == 0 && !plan::wants_stop(instance, observed);
    let serves = observed.stopped_at.is_none() && observed.reports().any(|report| report.ready);
    let choice = decision.map(|decision| decision.choice.clone()).or(previous.autoscaling);
    let format = observed.reports().map(|report| report.format as i32).max().filter(|&f| f > 0);
    InstanceStatus {
        conditions,
        processing_units: serving
            .map_or(previous.processing_units, |desired| desired.processing_units as i32),
        autoscaling: choice.filter(|_| instance.spec.autoscaling.is_some()),
        image: serving.or(first_default).map(|desired| desired.image.clone()).or(previous.image),
        format: format.or(previous.format),
        newest_format: observed.reports().map(|report| report.newest_format as i32).min(),
        nodes: nodes as i32,
        ready_pods: format!("{ready_pods}/{}", nodes * Slot::ALL.len()),
        leaders: leaders().map(|(member, _)| member.name(name)).collect(),
        cpu_percent: cpu,
        splits: reports().map(|report| i64::from(report.splits)).sum(),
        stored_bytes: reports().map(|report| report.stored_bytes.cast_signed()).sum(),
        checkpoint: observed.checkpoint(instance),
        recovered_to: desired
            .and_then(|it| recovery::consent(it, observed))
            .or(previous.recovered_to),
        stopped_at: previous.stopped_at.filter(|_| !starts_anew && !serves),
        has_served: previous.has_served || serves,
    }
}

fn stopping(instance: &Instance, observed: &Observed, obstacle: Option<Cause>) -> Cause {
    let stopped_at = instance.status.as_ref().and_then(|status| status.stopped_at.as_ref());
    let told = |cause: Option<Cause>| cause.map_or(String::new(), |it| format!(": {}", it.message));
    if observed.nodes().is_empty() {
        if plan::erases(instance, observed) {
            let trouble = observed.eraser.as_ref().map_or(obstacle, |pod| pod.not_running.clone());
            return Cause::new("Erasing", format!("the bucket is being emptied{}", told(trouble)));
        }
        return Cause::new(
            "Suspended",
            "there are no pods or volumes, and the bucket holds it all",
        );
    }
    match stopped_at {
        Some(at) => Cause::new("Stopping", format!("the bucket holds everything, as of {at}")),
        None if observed.namespace_is_ending && observed.pods.is_empty() => Cause::new(
            "UnsavedCommits",
            "the namespace's deletion stopped the pods before their last checkpoint, so the volumes \
             are kept; set spec.deletionPolicy to Delete to lose the commits after status.checkpoint",
        ),
        None => {
            let failure = observed.stop_failure.as_ref().map(|why| Cause::new("", why));
            let message = format!("waiting for the last checkpoint{}", told(failure.or(obstacle)));
            Cause::new("Checkpointing", message)
        }
    }
}

fn obstacle(desired: &Desired, observed: &Observed) -> Option<Cause> {
    let members = || (1..=desired.nodes).flat_map(Member::of_node);
    let troubles = members().filter_map(|member| {
        Some(trouble(observed, member)?.about(&format!("pod {}", member.name(&desired.name))))
    });
    let (passing, lasting): (Vec<_>, Vec<_>) =
        troubles.partition(|cause| PASSING.contains(&&*cause.reason));
    let pods = || observed.pods.values();
    let outdated = pods().filter(|pod| pod.revision != desired.revision).count();
    let updating = || Cause::new("Updating", format!("{outdated} pods have yet to restart"));
    let missized = pods().filter(|pod| pod.asked != desired.size || pod.resizing.is_some()).count();
    let sizing = || Cause::new("Resizing", format!("{missized} pods have yet to get their size"));

    (recovery::trouble(desired, observed))
        .or_else(|| observed.security_problem.clone())
        .or_else(|| lasting.into_iter().next())
        .or_else(|| (outdated > 0).then(updating))
        .or_else(|| passing.into_iter().next())
        .or_else(|| scaling(desired, observed))
        .or_else(|| (missized > 0).then(sizing))
        .or_else(|| members().find_map(|member| volume_trouble(desired, observed, member)))
        .or_else(|| format_trouble(desired, observed))
}

fn trouble(observed: &Observed, member: Member) -> Option<Cause> {
    let Some(pod) = observed.pods.get(&member) else {
        return Some(Cause::new("Starting", "it does not exist yet"));
    };
    if pod.machine_is_dead {
        return Some(Cause::new("MachineDown", "its Kubernetes node is not ready"));
    }
    if pod.terminating {
        return Some(Cause::new("Stopping", "it is stopping"));
    }
    let disk_is_full =
        pod.report.as_ref().is_some_and(|r| r.vitals.unwrap_or_default().disk_is_full)
            || pod.not_running.as_ref().is_some_and(|why| why.message.contains("No space left"));
    if disk_is_full {
        return Some(Cause::new("DiskFull", "its volume is full; raise spec.volume.size"));
    }
    pod.not_running.clone().or_else(|| match &pod.report {
        Some(report) if !report.ready => Some(Cause::new(&report.reason, &report.message)),
        Some(_) => pod.unready_since.map(|_| Cause::new("Starting", "its probe has yet to pass")),
        None if pod.unready_since.is_some() => Some(Cause::new("Starting", "it does not answer")),
        None => Some(Cause::new("Unreachable", "the operator cannot reach its internal port")),
    })
}

fn scaling(desired: &Desired, observed: &Observed) -> Option<Cause> {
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
    let name = member.name(&desired.name);
    if plan::why_replace(desired, observed, member).is_some() {
        return Some(Cause::new("ReplacingVolume", format!("volume {name} is to be replaced")));
    }
    (observed.volumes.get(&member)?.bytes < desired.volume_bytes)
        .then(|| Cause::new("ExpandingVolume", format!("volume {name} is to be expanded")))
}

fn format_trouble(desired: &Desired, observed: &Observed) -> Option<Cause> {
    let wanted = plan::wanted_format(desired, observed);
    if let Some(newest) = observed.reports().map(|r| r.newest_format).find(|&it| it < wanted) {
        let message = format!("spec.format is {wanted}, and this image has formats up to {newest}");
        return Some(Cause::new("UnknownFormat", message));
    }
    (observed.reports().any(|report| report.format < wanted))
        .then(|| Cause::new("Finalizing", format!("the pods have yet to take up format {wanted}")))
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

fn security(instance: &Instance, observed: &Observed) -> Result<Cause, Cause> {
    if instance.spec.security.insecure || observed.pods.values().any(|pod| !pod.secure) {
        return Err(Cause::new("Insecure", "whoever can reach the pods can do anything"));
    }
    observed.security_problem.clone().map_or(Ok(()), Err)?;
    Ok(match observed.has_loaded_secrets() {
        true => Cause::new("Tls", "every call needs TLS and a credential"),
        false => Cause::new("Delivering", "new certificates or credentials are on their way"),
    })
}

/// The Ready condition of a Credential, which `problem` may have kept out of the pods' Secret.
pub fn of_credential(
    instance: &Instance,
    observed: &Observed,
    problem: Option<Cause>,
) -> Result<Cause, Cause> {
    let unissued = observed.security_problem.clone().filter(|_| observed.security_digest.is_none());
    match problem.or(unissued) {
        Some(problem) => Err(problem),
        None if instance.spec.security.insecure => {
            Err(Cause::new("InstanceIsInsecure", "its Instance checks no credentials"))
        }
        None if observed.has_loaded_secrets() => Ok(Cause::new("Ready", "the pods accept it")),
        None => Err(Cause::new("Delivering", "it is on its way to the pods")),
    }
}
