//! Decides what to do next. Each step is safe by itself, in case the one after it never runs.
//!
//! `shutdown` comes first. Otherwise nodes come and go here, `repair` keeps up their pods and
//! volumes, `tuning` changes the pods that run, and `rollout` restarts those that it cannot.
//! `recovery` is for when too many volumes are lost for any repair.

pub(super) mod recovery;
mod repair;
mod rollout;
mod shutdown;
mod step;
mod tuning;

use std::collections::BTreeSet;

pub(super) use repair::why_replace;
pub(super) use shutdown::{erases, wants_stop};
pub use step::{Step, Why};
pub(super) use tuning::wanted_format;

use super::{Desired, Instance, Member, Observed};

/// A pause does not hold up a deletion.
pub(super) fn acts(instance: &Instance, observed: &Observed) -> bool {
    !instance.spec.paused || instance.is_deleted() || observed.namespace_is_ending
}

/// `desired` is `None` if the spec cannot be run. Even then an instance can be stopped or deleted.
pub fn plan(instance: &Instance, desired: Option<&Desired>, observed: &Observed) -> Vec<Step> {
    let mut steps = repair::abandon_dead_machines(instance, observed);
    steps.extend(tuning::deliver_secrets(observed));
    let rest = shutdown::next(instance, desired.is_some(), observed);
    steps.extend(rest.or_else(|| Some(run(desired?, observed))).unwrap_or_default());
    steps
}

fn run(desired: &Desired, observed: &Observed) -> Vec<Step> {
    let mut steps = vec![Step::ApplyServices];
    let mut staying = BTreeSet::new();
    for node in (1..=desired.nodes).chain(observed.nodes()).collect::<BTreeSet<_>>() {
        if has_left(desired, observed, node) {
            steps.extend(clear_away(observed, &[node].into(), Why::NodeLeft));
        } else {
            // A node that is still draining needs its pods as much as any.
            staying.insert(node);
            steps.extend((!desired.instance.is_deleted()).then_some(Step::ApplyBudget { node }));
            steps.extend(repair::next(desired, observed, node));
        }
    }
    let members: Vec<_> = staying.into_iter().flat_map(Member::of_node).collect();
    steps.extend(repair::next_replacement(desired, observed, &members));
    steps.extend(recovery::restarts(desired, observed));
    // Restarts wait for repairs, lest the two take different pods of one node.
    let loses_a_disk = |step: &Step| match step {
        Step::DeleteVolume(member, _) => members.contains(member),
        step => matches!(step, Step::DeletePod(_, Why::VolumeDeleted | Why::FallingBack)),
    };
    if !steps.iter().any(loses_a_disk) {
        let restarts = rollout::next(desired, observed, &members);
        steps.extend(restarts.into_iter().map(|member| Step::DeletePod(member, Why::Outdated)));
    }
    steps.extend(members.iter().flat_map(|&member| tuning::resize(desired, observed, member)));
    steps.extend(tuning::finalize_format(desired, observed, &members));
    steps
}

/// A node that is wanted again after it left must first be cleared away, to start on new volumes.
fn has_left(desired: &Desired, observed: &Observed, node: u32) -> bool {
    let is_spent = |member| {
        let report = observed.pods.get(&member).and_then(|pod| pod.report.as_ref());
        report.is_some_and(|report| report.reason == "Removed" || report.stopped)
            || observed.volumes.get(&member).is_some_and(|v| v.terminating && !v.unbound)
    };
    observed.is_outside(node)
        && (node > desired.nodes || Member::of_node(node).into_iter().any(is_spent))
}

/// Volumes go first. They linger until their pods have gone, and so mark the nodes as spent.
fn clear_away(observed: &Observed, nodes: &BTreeSet<u32>, why: Why) -> Vec<Step> {
    let members = || nodes.iter().flat_map(|&node| Member::of_node(node));
    let volumes: Vec<_> = members()
        .filter(|member| observed.volumes.get(member).is_some_and(|volume| !volume.is_discarded()))
        .map(|member| Step::DeleteVolume(member, why))
        .collect();
    if !volumes.is_empty() {
        return nodes.iter().map(|&node| Step::DeleteBudget { node }).chain(volumes).collect();
    }
    members()
        .filter(|member| observed.pods.get(member).is_some_and(|pod| !pod.terminating))
        .map(|member| Step::DeletePod(member, why))
        .collect()
}
