//! What a pass has found, for the metrics.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;

use super::{Desired, Instance, InstanceStatus, Member, Observed, Slot, plan};
use crate::autoscaler::{Decision, UNITS_PER_NODE};

/// A figure is missing where the spec is invalid, or has no autoscaler.
pub struct Sheet {
    /// With its namespace first.
    pub name: [String; 2],
    pub conditions: Vec<Condition>,
    pub wanted_units: Option<u32>,
    /// Those of the nodes that have joined and have a quorum.
    pub ready_units: Option<u32>,
    pub max_units: Option<u32>,
    pub wanted_pods: Option<u32>,
    pub ready_pods: u32,
    /// Present if the autoscaler chose a new size in this pass.
    pub resize_is_out: Option<bool>,
}

impl Sheet {
    pub fn new(
        (instance, status): (&Instance, &InstanceStatus),
        desired: Option<&Desired>,
        observed: &Observed,
        decision: Option<&Decision>,
    ) -> Self {
        let wanted = |amount: fn(&Desired) -> u32| match plan::wants_stop(instance, observed) {
            true => Some(0),
            false => desired.map(amount),
        };
        let quorum_millis = |node: u32| {
            let ready = Member::of_node(node).into_iter().filter(|&pod| observed.is_ready(pod));
            let millis: Vec<_> = ready.map(|pod| observed.pods[&pod].actual.cpu_millis).collect();
            millis.iter().min().copied().filter(|_| millis.len() >= 2 && !observed.is_outside(node))
        };
        let millis: u64 = observed.nodes().into_iter().filter_map(quorum_millis).sum();
        let units = |desired: &Desired| {
            (millis * u64::from(UNITS_PER_NODE) / desired.full_size.cpu_millis.max(1)) as u32
        };
        let change = decision.and_then(|decision| decision.change.as_ref());
        Self {
            name: [instance.namespace().unwrap_or_default(), instance.name_any()],
            conditions: status.conditions.clone(),
            wanted_units: wanted(|desired| desired.processing_units),
            ready_units: desired.map(units),
            max_units: desired.and_then(|desired| Some(desired.policy.as_ref()?.max)),
            wanted_pods: wanted(|desired| desired.nodes * Slot::ALL.len() as u32),
            ready_pods: observed.pods.values().filter(|pod| pod.is_ready()).count() as u32,
            resize_is_out: change.map(|change| change.reason == "ScaledOut"),
        }
    }
}
