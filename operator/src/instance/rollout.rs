//! Chooses which outdated pods to restart: one pod first, and then a zone at a time.

use std::collections::BTreeSet;

use k8s_openapi::jiff::SignedDuration;

use super::{Desired, Member, Observed, SeenPod, Slot};

/// An election or a catch-up makes a pod unready for less than this.
const STUCK_AFTER: SignedDuration = SignedDuration::from_secs(30);

pub fn next(desired: &Desired, observed: &Observed, nodes: &BTreeSet<u32>) -> Vec<Member> {
    let members: Vec<_> = nodes.iter().flat_map(|&node| Member::of_node(node)).collect();
    let pod_is = |member: Member, test: &dyn Fn(&SeenPod) -> bool| {
        observed.pods.get(&member).is_some_and(test)
    };
    let is_current = |pod: &SeenPod| pod.revision == desired.revision;
    // Stopping a pod whose volume was deleted loses a disk, and that is a repair's decision.
    let is_outdated = |member: Member| {
        pod_is(member, &|pod| !is_current(pod) && !pod.terminating && !pod.ended)
            && observed.volumes.get(&member).is_some_and(|volume| !volume.terminating)
    };

    // Pods that serve nothing need not take turns, and the new spec may be their cure. That is,
    // unless the new spec has itself failed to run in their node.
    let is_stuck = |pod: &SeenPod| {
        pod.not_running.is_some()
            || pod.unready_since.is_some_and(|t| observed.now.duration_since(t) > STUCK_AFTER)
    };
    let has_failed = |member| pod_is(member, &|pod| is_current(pod) && pod.not_running.is_some());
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
        let safe = !going.is_empty() && rest.into_iter().all(|member| observed.is_ready(member));
        safe.then_some(going)
    };
    // Leaders go last, so that each hands over once.
    let leaders = |zone: &Vec<Member>| zone.iter().filter(|&&m| pod_is(m, &SeenPod::leads)).count();
    let mut zone = Slot::ALL.into_iter().filter_map(turn).min_by_key(leaders).unwrap_or_default();
    if !members.iter().any(|&member| pod_is(member, &is_current)) {
        zone.truncate(1);
    }
    zone
}
