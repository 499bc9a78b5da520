//! Gives each place its volume and its pod, and replaces the volumes that will not do.

use k8s_openapi::jiff::SignedDuration;

use super::{Step, Why, recovery::is_out_of_reach};
use crate::instance::{Desired, Instance, Member, Observed, SeenPod, SeenVolume};

/// A pod that has been unready for longer no longer holds up the repairs of other nodes.
const TURN: SignedDuration = SignedDuration::from_secs(120);

fn patience(instance: &Instance) -> SignedDuration {
    SignedDuration::from_secs(instance.spec.volume.replace_after_seconds.into())
}

/// A dead kubelet never confirms a deletion. The volume stays: if the machine is only cut off, no
/// other can mount it, and if the whole zone is down, it is still the pod's best hope.
pub fn abandon_dead_machines(instance: &Instance, observed: &Observed) -> Vec<Step> {
    let dead = observed.pods.iter().filter(|(_, pod)| {
        pod.machine_is_dead && observed.has_lasted(pod.unready_since, patience(instance))
    });
    dead.map(|(&member, _)| Step::DeletePod(member, Why::MachineDead)).collect()
}

pub fn next(desired: &Desired, observed: &Observed, node: u32) -> Vec<Step> {
    let mut steps = Vec::new();
    let mut may_lose_a_disk = true;
    for member in Member::of_node(node) {
        let pod = observed.pods.get(&member);
        let live_pod = pod.filter(|pod| !pod.terminating);
        match observed.volumes.get(&member) {
            // Deleting the pod is what lets the disk go.
            Some(volume) if volume.is_discarded() => {
                let spare = may_lose_a_disk && can_spare(observed, member);
                if live_pod.is_some() && (spare || holds_nothing(desired, observed, member)) {
                    steps.push(Step::DeletePod(member, Why::VolumeDeleted));
                    may_lose_a_disk = false;
                }
                continue;
            }
            Some(volume) if holds_nothing(desired, observed, member) => {
                let why = why_replace(desired, observed, member);
                if why.is_some() || volume.terminating || !fits(desired, volume) {
                    steps.push(Step::DeleteVolume(member, why.unwrap_or(Why::Outdated)));
                    continue;
                }
            }
            Some(volume) if volume.terminating => continue,
            Some(volume) if !volume.held => steps.push(Step::HoldVolume(member, true)),
            Some(volume) if volume.bytes < desired.volume_bytes && !volume.cannot_expand => {
                steps.push(Step::ExpandVolume(member));
            }
            Some(_) => {}
            None => steps.push(Step::CreateVolume(member)),
        }
        let has_stopped = |pod: &SeenPod| pod.report.as_ref().is_some_and(|report| report.stopped);
        if pod.is_none() {
            steps.push(Step::CreatePod(member));
        } else if live_pod.is_some_and(|pod| pod.ended || has_stopped(pod)) {
            steps.push(Step::DeletePod(member, Why::Ended));
        }
    }
    steps
}

/// The other two must hold the log.
fn can_spare(observed: &Observed, member: Member) -> bool {
    let keeps_its_disk = |other| observed.volumes.get(&other).is_some_and(|v| !v.is_discarded());
    member.siblings().all(|other| observed.is_ready(other) && keeps_its_disk(other))
}

/// It never had a disk, or it is of no use and the user has agreed to fall back on a checkpoint.
fn holds_nothing(desired: &Desired, observed: &Observed, member: Member) -> bool {
    observed.volumes[&member].unbound
        || (desired.falls_back && is_out_of_reach(desired, observed, member))
}

fn fits(desired: &Desired, volume: &SeenVolume) -> bool {
    let class = &desired.instance.spec.volume.storage_class_name;
    // A class that gave no disk was a mistake, which leaving it out corrects.
    let any_will_do = class.is_none() && !(volume.unbound && volume.class_was_named);
    volume.bytes == desired.volume_bytes && (any_will_do || *class == volume.class)
}

pub fn why_replace(desired: &Desired, observed: &Observed, member: Member) -> Option<Why> {
    let volume = observed.volumes.get(&member).filter(|volume| !volume.unbound)?;
    let is_stranded = observed.pods.get(&member).is_some_and(|pod| {
        pod.is_stranded() && observed.has_lasted(pod.unready_since, patience(desired.instance))
    });
    let expanded = SeenVolume { bytes: volume.bytes.max(desired.volume_bytes), ..volume.clone() };
    let is_stuck_small = volume.cannot_expand && volume.bytes <= desired.volume_bytes;
    match () {
        () if volume.terminating => Some(Why::VolumeDeleted),
        () if volume.lost => Some(Why::VolumeLost),
        () if is_stranded => Some(Why::Stranded),
        () if is_stuck_small || !fits(desired, &expanded) => Some(Why::Outdated),
        () => None,
    }
}

/// One volume at a time, in the whole instance.
pub fn next_replacement(
    desired: &Desired,
    observed: &Observed,
    members: &[Member],
) -> Option<Step> {
    let is_having_its_turn = |member: &Member| {
        let is_discarded = observed.volumes.get(member).is_none_or(SeenVolume::is_discarded);
        let is_coming_up = observed.pods.get(member).is_none_or(|pod| {
            !pod.is_ready()
                && !pod.is_unschedulable()
                && !observed.has_lasted(pod.unready_since, TURN)
        });
        is_coming_up || (is_discarded && can_spare(observed, *member))
    };
    members.iter().find_map(|&member| {
        let why = why_replace(desired, observed, member)?;
        let may_start = !observed.volumes[&member].is_discarded()
            && can_spare(observed, member)
            && !members.iter().filter(|&&other| other != member).any(is_having_its_turn);
        may_start.then_some(Step::DeleteVolume(member, why))
    })
}
