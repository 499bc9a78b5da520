//! Changes to a pod that need no restart: its size, its Secret and its stored format.

use k8s_openapi::jiff::SignedDuration;
use toji_proto::toji::v1::Budget;

use super::Step;
use crate::instance::{Desired, Member, Observed, SeenPod};

const RESIZE_LIMIT: SignedDuration = SignedDuration::from_secs(60);
/// A kubelet may have been prompted before it had heard of the new Secret.
const PROMPT_EVERY: SignedDuration = SignedDuration::from_secs(5);
/// A limit drops only once the pod uses less than this share of it.
const HEADROOM: f64 = 0.9;

fn has_wrong_size(desired: &Desired, pod: &SeenPod) -> bool {
    pod.asked != desired.size || pod.resizing.is_some()
}

/// Whether only a restart can give the pod its size.
pub fn is_resize_stuck(desired: &Desired, observed: &Observed, pod: &SeenPod) -> bool {
    let since = pod.resizing.filter(|(size, _)| *size == desired.size).map(|(_, since)| since);
    let is_infeasible = pod.resize_is_infeasible && pod.specified == desired.size;
    has_wrong_size(desired, pod)
        && (pod.not_running.is_some() || is_infeasible || observed.has_lasted(since, RESIZE_LIMIT))
}

/// A pod's memory budget falls before its limit does, and rises after.
pub fn resize(desired: &Desired, observed: &Observed, member: Member) -> Vec<Step> {
    let pod = observed.pods.get(&member).filter(|pod| !pod.terminating);
    let Some((pod, report)) = pod.and_then(|pod| Some((pod, pod.report.as_ref()?))) else {
        return Vec::new();
    };
    let resizes = pod.revision == desired.revision && has_wrong_size(desired, pod);
    let wanted = if resizes { desired.size } else { pod.actual };
    let sizes = [wanted, pod.specified, pod.actual];
    let memory_bytes = sizes.map(|size| size.memory_bytes).into_iter().min().unwrap_or_default();
    let budget = Budget { cpu_millis: pod.actual.cpu_millis, memory_bytes };
    let mut steps = Vec::new();
    if report.budget != Some(budget) {
        steps.push(Step::SetBudget(member, budget));
    }
    if !resizes || is_resize_stuck(desired, observed, pod) {
        return steps;
    }

    let resident = report.vitals.unwrap_or_default().resident_bytes as f64;
    let fits = wanted.memory_bytes >= pod.actual.memory_bytes
        || (steps.is_empty() && resident < wanted.memory_bytes as f64 * HEADROOM);
    if pod.resizing.is_none_or(|(size, _)| size != wanted) {
        steps.push(Step::BeginResize(member));
    } else if pod.specified != wanted {
        steps.extend(fits.then_some(Step::Resize(member)));
    } else if pod.actual == wanted {
        steps.push(Step::EndResize(member));
    }
    steps
}

pub fn deliver_secrets(observed: &Observed) -> Vec<Step> {
    let Some(newest) = observed.security_digest else { return Vec::new() };
    let needs_prompt = |pod: &SeenPod| {
        let last = pod.prompted.filter(|(digest, _)| *digest == newest).map(|(_, at)| at);
        match &pod.report {
            Some(report) if report.vitals.unwrap_or_default().security_digest == newest => false,
            Some(_) => last.is_none() || observed.has_lasted(last, PROMPT_EVERY),
            // Its old certificates may be why it does not answer.
            None => last.is_none() && pod.takes_calls(),
        }
    };
    let pods = observed.pods.iter().filter(|(_, pod)| pod.secure && !pod.terminating);
    pods.filter(|(_, pod)| needs_prompt(pod))
        .map(|(&member, _)| Step::PromptKubelet(member))
        .collect()
}

/// Once one pod writes a format, the rest may too.
pub fn wanted_format(desired: &Desired, observed: &Observed) -> u32 {
    let asked = desired.instance.spec.format.unwrap_or_default().unsigned_abs();
    observed.reports().map(|report| report.format).fold(asked, u32::max)
}

pub fn finalize_format(desired: &Desired, observed: &Observed, members: &[Member]) -> Vec<Step> {
    let format = wanted_format(desired, observed);
    let formats_in_use = members.iter().map(|&member| {
        let pod = observed.pods.get(&member)?;
        let report = pod.report.as_ref().filter(|report| report.newest_format >= format)?;
        (pod.is_ready() && pod.revision == desired.revision).then_some((member, report.format))
    });
    let all: Vec<_> = formats_in_use.collect::<Option<_>>().unwrap_or_default();
    let behind = all.into_iter().filter(|&(_, in_use)| in_use < format);
    behind.map(|(member, _)| Step::FinalizeFormat(member, format)).collect()
}
