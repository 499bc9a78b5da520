//! Chooses which outdated pods to restart: one pod first, and then a zone at a time.

use k8s_openapi::jiff::SignedDuration;

use super::tuning::is_resize_stuck;
use crate::instance::{Desired, Member, Observed, SeenPod, Slot};

/// An election or a catch-up makes a pod unready for less than this.
const STUCK_AFTER: SignedDuration = SignedDuration::from_secs(30);

pub fn next(desired: &Desired, observed: &Observed, members: &[Member]) -> Vec<Member> {
    let pod_is = |member: Member, test: &dyn Fn(&SeenPod) -> bool| {
        observed.pods.get(&member).is_some_and(test)
    };
    let is_current = |pod: &SeenPod| {
        pod.revision == desired.revision && !is_resize_stuck(desired, observed, pod)
    };
    // Stopping a pod whose volume was deleted loses a disk, and that is a repair's decision.
    let is_outdated = |member: Member| {
        pod_is(member, &|pod| !is_current(pod) && !pod.terminating && !pod.ended)
            && observed.volumes.get(&member).is_some_and(|volume| !volume.terminating)
    };

    // Pods with and without TLS cannot talk to each other, so taking turns would never end.
    let is_in_other_mode = |pod: &SeenPod| pod.secure != desired.is_secure();
    let others =
        members.iter().copied().filter(|&m| is_outdated(m) && pod_is(m, &is_in_other_mode));
    let others: Vec<_> = others.collect();
    if !others.is_empty() {
        return others;
    }

    // Pods that serve nothing need not take turns, and the new spec may be their cure. That is,
    // unless the new spec has itself failed to run in their node.
    let is_stuck = |pod: &SeenPod| {
        pod.not_running.is_some()
            || pod.unready_since.is_some_and(|t| observed.now.duration_since(t) > STUCK_AFTER)
    };
    let has_failed = |member| pod_is(member, &|pod| is_current(pod) && pod.not_running.is_some());
    // A node for which there is no room has nothing to lose.
    let is_in_order = |member: Member| {
        observed.is_ready(member)
            || (observed.is_outside(member.node)
                && Member::of_node(member.node)
                    .iter()
                    .any(|&m| pod_is(m, &SeenPod::is_unschedulable)))
    };
    let stuck: Vec<_> = members
        .iter()
        .copied()
        .filter(|&member| is_outdated(member) && pod_is(member, &is_stuck))
        .filter(|member| !member.siblings().any(has_failed))
        .collect();
    if !stuck.is_empty() {
        return stuck;
    }

    let turn = |slot: Slot| {
        let (going, rest): (Vec<_>, Vec<_>) =
            members.iter().partition(|member| member.slot == slot && is_outdated(**member));
        let safe = !going.is_empty() && rest.into_iter().all(is_in_order);
        safe.then_some(going)
    };
    // Leaders go last, so that each hands over once.
    let leaders = |zone: &Vec<Member>| zone.iter().filter(|&&m| pod_is(m, &SeenPod::leads)).count();
    let mut zone = Slot::ALL.into_iter().filter_map(turn).min_by_key(leaders).unwrap_or_default();
    if !members.iter().any(|&member| pod_is(member, &|pod| is_current(pod) && pod.is_ready())) {
        zone.truncate(1);
    }
    zone
}
