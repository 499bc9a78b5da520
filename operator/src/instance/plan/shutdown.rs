//! Going to zero pods, for a suspension or a deletion.
//!
//! The instance is kept running, and even started again, until it has stopped on a checkpoint. Then
//! its volumes go, and then its pods. If there can be no checkpoint, the volumes stay.

use k8s_openapi::jiff::SignedDuration;

use super::{Step, Why, clear_away};
use crate::instance::{DeletionPolicy, Instance, Observed, SeenVolume};

/// For how long a deletion waits for its checkpoint.
const PATIENCE: SignedDuration = SignedDuration::from_mins(5);

pub fn wants_stop(instance: &Instance, observed: &Observed) -> bool {
    instance.spec.suspended || instance.is_deleted() || observed.namespace_is_ending
}

fn has_stopped(instance: &Instance) -> bool {
    instance.status.as_ref().is_some_and(|status| status.stopped_at.is_some())
}

/// Only its own last checkpoint shows that the prefix is this instance's to empty.
pub fn erases(instance: &Instance, observed: &Observed) -> bool {
    instance.is_deleted()
        && instance.spec.deletion_policy == DeletionPolicy::Delete
        && has_stopped(instance)
        && !observed.namespace_is_ending
}

/// `None` if the instance should be running.
pub fn next(instance: &Instance, can_run: bool, observed: &Observed) -> Option<Vec<Step>> {
    let (nodes, wants_stop) = (observed.nodes(), wants_stop(instance, observed));
    let is_cleared = observed.volumes.values().all(SeenVolume::is_discarded);
    let is_clearing = is_cleared && (wants_stop || has_stopped(instance));
    if !nodes.is_empty() && (observed.stopped_at.is_some() || is_clearing) {
        return Some(clear_away(observed, &nodes, Why::Checkpointed));
    }
    if nodes.is_empty() && instance.is_deleted() {
        return Some(finish(instance, can_run, observed));
    }
    if instance.is_deleted() && gives_up(instance, can_run, observed) {
        return Some(abandon(instance, can_run, observed));
    }
    (observed.namespace_is_ending || (nodes.is_empty() && wants_stop)).then(Vec::new)
}

fn finish(instance: &Instance, can_run: bool, observed: &Observed) -> Vec<Step> {
    let erases = erases(instance, observed);
    match &observed.eraser {
        None if erases => Vec::from_iter(can_run.then_some(Step::Erase)),
        Some(eraser) if erases && !eraser.succeeded => Vec::new(),
        _ => {
            let keeps = instance.spec.deletion_policy == DeletionPolicy::Retain;
            vec![Step::LetGo { as_asked: keeps || erases }]
        }
    }
}

fn gives_up(instance: &Instance, can_run: bool, observed: &Observed) -> bool {
    let has_served = instance.status.as_ref().is_some_and(|status| status.has_served);
    let answers = observed.reports().any(|report| report.ready || report.reason == "Checkpointing");
    // Letting go of a volume here would destroy it, which takes the user's word.
    if observed.namespace_is_ending {
        let may_lose = !has_served || instance.spec.deletion_policy == DeletionPolicy::Delete;
        return may_lose && !answers;
    }
    let deleted_at = instance.metadata.deletion_timestamp.as_ref().map(|time| time.0);
    let has_hope = answers || (has_served && can_run);
    !has_hope || observed.has_lasted(deleted_at, PATIENCE)
}

fn abandon(instance: &Instance, can_run: bool, observed: &Observed) -> Vec<Step> {
    // With a spec that cannot run, the volumes may be an earlier Instance's.
    if can_run && instance.spec.deletion_policy == DeletionPolicy::Delete {
        return clear_away(observed, &observed.nodes(), Why::InstanceDeleted);
    }
    if !observed.pods.is_empty() {
        let live = observed.pods.iter().filter(|(_, pod)| !pod.terminating);
        return live.map(|(&member, _)| Step::DeletePod(member, Why::InstanceDeleted)).collect();
    }
    // With no Instance, nothing would ever take the finalizer off a volume that the user deletes.
    let held = observed.volumes.iter().filter(|(_, volume)| volume.held);
    let mut steps: Vec<_> = held.map(|(&member, _)| Step::HoldVolume(member, false)).collect();
    if steps.is_empty() {
        steps.push(Step::LetGo { as_asked: false });
    }
    steps
}
