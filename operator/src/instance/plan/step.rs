//! What a plan is made of, and how each step is told in an Event.

use kube::runtime::events::EventType;
use toji_proto::toji::v1::Budget;

use crate::{conditions::Cause, instance::Member};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    ApplyServices,
    ApplyBudget {
        node: u32,
    },
    DeleteBudget {
        node: u32,
    },
    CreateVolume(Member),
    ExpandVolume(Member),
    /// Puts the finalizer on a volume, or takes it off.
    HoldVolume(Member, bool),
    DeleteVolume(Member, Why),
    CreatePod(Member),
    DeletePod(Member, Why),
    BeginResize(Member),
    Resize(Member),
    EndResize(Member),
    SetBudget(Member, Budget),
    PromptKubelet(Member),
    FinalizeFormat(Member, u32),
    Erase,
    /// Removes what is left of a deleted Instance, and lets it go.
    LetGo {
        as_asked: bool,
    },
}

/// The reason for a deletion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Why {
    NodeLeft,
    Outdated,
    Ended,
    MachineDead,
    VolumeDeleted,
    VolumeLost,
    Stranded,
    FallingBack,
    Checkpointed,
    InstanceDeleted,
}

impl Step {
    /// `None` for the steps that are routine.
    pub fn event(self, instance: &str) -> Option<(EventType, Cause)> {
        let (reason, member, more) = match self {
            Self::CreateVolume(member) => ("CreatedVolume", member, String::new()),
            Self::ExpandVolume(member) => ("ExpandingVolume", member, String::new()),
            Self::DeleteVolume(member, why) => ("DeletedVolume", member, why.told().into()),
            Self::CreatePod(member) => ("CreatedPod", member, String::new()),
            Self::DeletePod(member, why) => ("DeletedPod", member, why.told().into()),
            Self::EndResize(member) => ("ResizedPod", member, ", in place".into()),
            Self::FinalizeFormat(member, to) => ("Finalized", member, format!(" at format {to}")),
            Self::LetGo { as_asked: false } => {
                let message = "no last checkpoint could be made, or the bucket could not be emptied; \
                               whatever volumes and objects remain have been kept";
                return Some((EventType::Warning, Cause::new("DeletedUncleanly", message)));
            }
            _ => return None,
        };
        Some((EventType::Normal, Cause::new(reason, member.name(instance) + &more)))
    }
}

impl Why {
    fn told(self) -> &'static str {
        match self {
            Self::NodeLeft => ", whose node has left the instance",
            Self::Outdated => ", which differs from the spec",
            Self::Ended => ", which will not run again",
            Self::MachineDead => ", whose machine is dead",
            Self::VolumeDeleted => ", to make way for a new volume",
            Self::VolumeLost => ", whose disk is lost",
            Self::Stranded => ", which is tied to a machine where its pod cannot run",
            Self::FallingBack => ", for a change to spec.recoverTo",
            Self::Checkpointed => ", now that the bucket holds everything",
            Self::InstanceDeleted => ", whose Instance was deleted",
        }
    }
}
