//! Decides what to do next. Each step is safe by itself, in case the one after it never runs.

use std::collections::BTreeSet;

use super::{Desired, Member, Observed, SeenVolume, rollout};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    ApplyServices,
    ApplyBudget { node: u32 },
    DeleteBudget { node: u32 },
    CreateVolume(Member),
    ExpandVolume(Member),
    DeleteVolume(Member, Why),
    CreatePod(Member),
    DeletePod(Member, Why),
}

/// The reason for a deletion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Why {
    NodeLeft,
    Outdated,
    Ended,
    VolumeDeleted,
}

pub fn plan(desired: &Desired, observed: &Observed) -> Vec<Step> {
    let mut steps = vec![Step::ApplyServices];
    let mut staying = BTreeSet::new();
    for node in (1..=desired.nodes).chain(observed.nodes()).collect::<BTreeSet<_>>() {
        if has_left(desired, observed, node) {
            steps.extend(clear_away(observed, node));
        } else {
            // A node that is still draining needs its pods as much as any.
            staying.insert(node);
            steps.push(Step::ApplyBudget { node });
            steps.extend(repair(desired, observed, node));
        }
    }
    // Restarts wait for repairs, lest the two take different pods of one node.
    if !steps.iter().any(|step| matches!(step, Step::DeletePod(_, Why::VolumeDeleted))) {
        let restarts = rollout::next(desired, observed, &staying);
        steps.extend(restarts.into_iter().map(|member| Step::DeletePod(member, Why::Outdated)));
    }
    steps
}

fn was_removed(observed: &Observed, member: Member) -> bool {
    let report = observed.pods.get(&member).and_then(|pod| pod.report.as_ref());
    report.is_some_and(|report| report.reason == "Removed")
}

/// A node that is wanted again after it left must first be cleared away, to start on new volumes.
fn has_left(desired: &Desired, observed: &Observed, node: u32) -> bool {
    let is_spent = |member| {
        was_removed(observed, member)
            || observed.volumes.get(&member).is_some_and(|v| v.terminating && !v.unbound)
    };
    observed.is_outside(node)
        && (node > desired.nodes || Member::of_node(node).into_iter().any(is_spent))
}

/// Volumes go first. They linger until their pods have gone, and so mark the node as spent.
fn clear_away(observed: &Observed, node: u32) -> Vec<Step> {
    let members = Member::of_node(node);
    let volumes: Vec<_> = members
        .into_iter()
        .filter(|member| observed.volumes.get(member).is_some_and(|volume| !volume.terminating))
        .map(|member| Step::DeleteVolume(member, Why::NodeLeft))
        .collect();
    if !volumes.is_empty() {
        return [Step::DeleteBudget { node }].into_iter().chain(volumes).collect();
    }
    members
        .into_iter()
        .filter(|member| observed.pods.get(member).is_some_and(|pod| !pod.terminating))
        .map(|member| Step::DeletePod(member, Why::NodeLeft))
        .collect()
}

fn repair(desired: &Desired, observed: &Observed, node: u32) -> Vec<Step> {
    let mut steps = Vec::new();
    let mut may_lose_a_disk = true;
    for member in Member::of_node(node) {
        let pod = observed.pods.get(&member);
        let live_pod = pod.filter(|pod| !pod.terminating);
        match observed.volumes.get(&member) {
            // Deleting the pod is what lets the disk go, so the other two must hold the log.
            Some(volume) if volume.terminating => {
                let spare = may_lose_a_disk && member.siblings().all(|s| observed.is_ready(s));
                if live_pod.is_some() && (spare || volume.unbound) {
                    steps.push(Step::DeletePod(member, Why::VolumeDeleted));
                    may_lose_a_disk = false;
                }
                continue;
            }
            Some(volume) if volume.unbound && !fits(desired, volume) => {
                steps.push(Step::DeleteVolume(member, Why::Outdated));
                continue;
            }
            Some(volume) if volume.bytes < desired.volume_bytes => {
                steps.push(Step::ExpandVolume(member));
            }
            Some(_) => {}
            None => steps.push(Step::CreateVolume(member)),
        }
        if pod.is_none() {
            steps.push(Step::CreatePod(member));
        } else if live_pod.is_some_and(|pod| pod.ended) {
            steps.push(Step::DeletePod(member, Why::Ended));
        }
    }
    steps
}

/// Whether the volume has the size and class asked for.
pub(super) fn fits(desired: &Desired, volume: &SeenVolume) -> bool {
    let class = &desired.instance.spec.volume.storage_class_name;
    volume.bytes == desired.volume_bytes && (class.is_none() || *class == volume.class)
}
