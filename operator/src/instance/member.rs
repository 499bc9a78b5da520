//! A place for one pod and its volume, and the names and labels that stand for it.

use std::fmt;

use kube::{Resource, ResourceExt};

use super::Instance;

pub const INSTANCE_LABEL: &str = "toji.dev/instance";
pub const NODE_LABEL: &str = "toji.dev/node";
pub const ZONE_LABEL: &str = "toji.dev/zone";
pub const KUBERNETES_ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// One of a node's three places. The same slot of every node is in the same zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    A,
    B,
    C,
}

impl Slot {
    pub const ALL: [Self; 3] = [Self::A, Self::B, Self::C];

    pub fn letter(self) -> &'static str {
        ["a", "b", "c"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    /// From 1.
    pub node: u32,
    pub slot: Slot,
}

impl Member {
    pub fn of_node(node: u32) -> [Self; 3] {
        Slot::ALL.map(|slot| Self { node, slot })
    }

    pub fn siblings(self) -> impl Iterator<Item = Self> {
        Self::of_node(self.node).into_iter().filter(move |&other| other != self)
    }

    /// The name of its pod and of its volume, such as `game-1-a`.
    pub fn name(self, instance: &str) -> String {
        format!("{instance}-{self}")
    }

    /// `None` for an object that bears the instance's label, but that the operator did not make.
    pub fn of(object: &impl Resource) -> Option<Self> {
        let labels = object.labels();
        let node = labels.get(NODE_LABEL)?.parse().ok().filter(|&node| node > 0)?;
        let instance = labels.get(INSTANCE_LABEL)?;
        Self::of_node(node).into_iter().find(|member| member.name(instance) == object.name_any())
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.node, self.slot.letter())
    }
}

/// The headless Service that gives each pod a lasting name.
pub fn peer_service(instance: &str) -> String {
    format!("{instance}-peers")
}

/// What ends each pod's address. It is also the name in their certificate.
pub fn peer_domain(instance: &Instance) -> String {
    format!(
        "{}.{}.svc",
        peer_service(&instance.name_any()),
        instance.namespace().unwrap_or_default()
    )
}

/// A node's disruption budget.
pub fn budget_name(instance: &str, node: u32) -> String {
    format!("{instance}-{node}")
}

pub fn eraser_name(instance: &str) -> String {
    format!("{instance}-erase")
}
