//! Falling back on the bucket's newest checkpoint, when volumes are lost.
//!
//! `spec.recoverTo` counts only if it is that checkpoint's time while a loss is seen. That is then
//! noted in the status, and only what is noted is acted on. So a value that is mistyped, or is left
//! over from an earlier loss, does nothing.

use k8s_openapi::jiff::Timestamp;

use super::{Step, Why, why_replace};
use crate::{
    conditions::Cause,
    instance::{Desired, Member, Observed},
};

/// Whether a volume can no longer serve, whatever it holds.
pub fn is_out_of_reach(desired: &Desired, observed: &Observed, member: Member) -> bool {
    why_replace(desired, observed, member).is_some_and(|why| why != Why::Outdated)
}

/// The reason, and what is lost.
fn loss(desired: &Desired, observed: &Observed) -> Option<(&'static str, String)> {
    let says = |member, reason: &str| {
        let report = observed.pods.get(&member).and_then(|pod| pod.report.as_ref());
        report.is_some_and(|report| report.reason == reason)
    };
    let is_gone = |&member: &Member| {
        says(member, "CatchingUp")
            || says(member, "LogDamaged")
            || (is_out_of_reach(desired, observed, member) && !observed.is_ready(member))
    };
    let has_lost = |&node: &u32| {
        let members = Member::of_node(node);
        members.iter().any(|&member| says(member, "VolumesLost"))
            || members.into_iter().filter(is_gone).count() >= 2
    };
    let mut holding_data = observed.nodes().into_iter().filter(|&node| !observed.is_outside(node));
    if let Some(node) = holding_data.find(has_lost) {
        return Some(("VolumesLost", format!("node {node} has lost two or more of its volumes")));
    }
    observed.reports().find(|it| it.reason == "PrefixClaimed" && it.checkpoint_micros > 0)?;
    Some(match desired.instance.status.as_ref().is_some_and(|status| status.has_served) {
        true => ("VolumesLost", "node 1 has lost all its volumes".into()),
        false => (
            "PrefixClaimed",
            "the prefix belongs to another instance, or to volumes that this one does not have"
                .into(),
        ),
    })
}

/// The checkpoint, if the user has just agreed to fall back on it.
pub fn consent(desired: &Desired, observed: &Observed) -> Option<String> {
    let checkpoint = observed.checkpoint(desired.instance)?;
    let given: Timestamp = desired.instance.spec.recover_to.as_ref()?.parse().ok()?;
    (given.to_string() == checkpoint && loss(desired, observed).is_some()).then_some(checkpoint)
}

pub fn trouble(desired: &Desired, observed: &Observed) -> Option<Cause> {
    let checkpoint = observed.checkpoint(desired.instance);
    if desired.falls_back || consent(desired, observed).is_some() {
        let message = format!("the instance is going back to {}", checkpoint?);
        return Some(Cause::new("Recovering", message));
    }
    let (reason, lost) = loss(desired, observed)?;
    let way_back = match (checkpoint, &desired.instance.spec.recover_to) {
        (None, _) => "The bucket holds no checkpoint".into(),
        (Some(time), given) => format!(
            "The bucket holds the data as of {time}. To go back to that, and lose every later \
             commit, set spec.recoverTo to that time{}",
            given.as_ref().map_or(String::new(), |other| format!(", and not to {other}"))
        ),
    };
    Some(Cause::new(reason, format!("{lost}. {way_back}")))
}

/// Every pod must be told, even those that serve, and none can go on until all have been.
pub fn restarts(desired: &Desired, observed: &Observed) -> Vec<Step> {
    let noted = desired.instance.status.as_ref().and_then(|status| status.recovered_to.clone());
    let can_be_withdrawn = noted.is_some() && noted == observed.checkpoint(desired.instance);
    if desired.recover_to.is_none() && !can_be_withdrawn {
        return Vec::new();
    }
    let pods = observed.pods.iter();
    pods.filter(|(_, pod)| !pod.terminating && pod.recover_to != desired.recover_to)
        .map(|(&member, _)| Step::DeletePod(member, Why::FallingBack))
        .collect()
}
