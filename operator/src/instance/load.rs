//! The pods' figures, summed up for the autoscaler.

use toji_proto::toji::v1::Load;

use super::{Desired, Member, Observed, SeenPod, Slot};
use crate::autoscaler::{Reading, UNITS_PER_NODE};

fn load(pod: &SeenPod) -> Option<Load> {
    pod.report.as_ref()?.vitals?.load
}

/// `None` if no pod has any. A pod that is too young to have them counts as idle, so that a node
/// which has only just joined does not ask for yet another.
pub fn reading(desired: &Desired, observed: &Observed) -> Option<Reading> {
    let nodes: Vec<_> = observed.nodes().into_iter().filter(|&n| !observed.is_outside(n)).collect();
    let ready = |member: Member| observed.pods.get(&member).filter(|pod| pod.is_ready());
    let members = || nodes.iter().flat_map(|&node| Member::of_node(node));
    members().filter_map(ready).find_map(load)?;

    let node_millis = |&node: &u32| {
        Member::of_node(node).into_iter().filter_map(ready).map(|pod| pod.actual.cpu_millis).max()
    };
    let millis: u64 = nodes.iter().filter_map(node_millis).sum();
    let mut reading = Reading {
        units: f64::from(UNITS_PER_NODE) * millis as f64 / desired.full_size.cpu_millis as f64,
        is_complete: members().all(|member| ready(member).and_then(load).is_some()),
        ..Default::default()
    };
    for slot in Slot::ALL {
        let pods: Vec<_> =
            members().filter(|member| member.slot == slot).filter_map(ready).collect();
        let sum = |figure: fn(Load) -> f64| {
            pods.iter().copied().filter_map(load).map(figure).sum::<f64>()
        };
        let millis: u64 = pods.iter().map(|pod| pod.actual.cpu_millis).sum();
        let count = pods.len().max(1) as f64;
        reading.cpu = reading.cpu.max(sum(|load| load.cores) * 1000.0 / millis.max(1) as f64);
        reading.throttled = reading.throttled.max(sum(|load| load.throttled) / count);
        reading.queue_seconds = reading.queue_seconds.max(sum(|load| load.queue_seconds) / count);
    }
    Some(reading)
}
