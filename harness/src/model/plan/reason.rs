//! The reasons that a finding can have.
//!
//! Their names are part of the scenario and report formats, so renaming one breaks users' files.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use crate::util::text::suggestion;

/// Defines [`Reason`] with its list of variants and their names, so that they can't drift apart.
macro_rules! reasons {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {
        /// Why a check or a step failed.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
        #[allow(clippy::enum_variant_names, reason = "the format fixes the names")]
        pub enum Reason {
            $($(#[$doc])* $name),*
        }

        impl Reason {
            /// Every reason, in the order of declaration.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// Returns the name that scenarios and reports use.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name)),*
                }
            }
        }
    };
}

reasons! {
    /// The workload does not tolerate one of the node's taints.
    UntoleratedTaint,
    /// The workload's node selector excludes the node.
    SelectorMismatch,
    /// The workload's node affinity excludes the node.
    AffinityMismatch,
    /// The API server refuses the workload's pods.
    AdmissionRefused,
    /// The scheduler or the kubelet refuses a pod for any other cause, such as a lack of capacity.
    Unschedulable,
    /// A pod is bound, but not Ready.
    NotReady,
    /// The workload is scaled to zero, paused or suspended.
    NoPodsWanted,
    /// A pod is on a node where it should not be, or is waiting for that node.
    UnexpectedPod,
    /// Nothing keeps the workload off the node. Its pods merely went elsewhere this time.
    Eligible,
    /// The workload is kept off the node, but not for the reason that the check expects.
    OtherReason,
    /// Not all of the workload's pods are Ready and made from its newest template.
    RolloutStalled,
    /// A pod was deleted, evicted or preempted.
    Disrupted,
    /// An assertion on an object or on a command's output does not hold.
    Mismatch,
    /// Nothing advertises the resource on the node.
    NoAdvertiser,
    /// More than one advertiser offers the resource on the node.
    MultipleAdvertisers,
    /// The resource's advertiser is not the one that the check expects.
    WrongAdvertiser,
    /// Something looks like a device plugin, but Landfall can't tell what it advertises.
    UnknownAdvertiser,
    /// A probe pod that requests the resource was not given it.
    AllocationFailed,
    /// A node has more or less of a resource than it should.
    WrongCapacity,
    /// A node lacks a label.
    LabelMissing,
    /// A node's label has another value than the check expects.
    LabelDiffers,
    /// A node has a label that it should not have.
    LabelPresent,
    /// A Helm value has no effect on what the chart renders.
    DroppedValue,
    /// The API server has no such field, and dropped it.
    PrunedField,
    /// A set has too few or too many nodes.
    WrongNodeCount,
    /// A dump or snapshot lacks data that the check needs.
    UnreadableSnapshot,
    /// A node set, or one of its items, matches no node.
    EmptyNodeSet,
    /// A workload set, or one of its items, matches no workload.
    NoSuchWorkload,
    /// A step's change to the cluster was refused.
    ApplyRejected,
    /// RBAC refused a request of a real controller.
    Forbidden,
    /// A script failed.
    ScriptFailed,
    /// A scenario did not fail in the way that its `reproduces` says.
    NotReproduced,
    /// The check has no verdict, because that lies with something that is only simulated.
    Unmodelled,
}

impl Reason {
    /// The reasons that can keep a pod off a node.
    pub const PLACEMENT_BLOCKERS: &[Self] = &[
        Self::UntoleratedTaint,
        Self::SelectorMismatch,
        Self::AffinityMismatch,
        Self::AdmissionRefused,
        Self::Unschedulable,
    ];

    /// Returns whether the workload's own selector, affinity or tolerations rule the node out.
    pub fn is_placement_rule(self) -> bool {
        matches!(
            self,
            Self::UntoleratedTaint | Self::SelectorMismatch | Self::AffinityMismatch
        )
    }

    /// Parses the name of one of the `allowed` reasons. The error suggests what to write instead.
    pub fn parse_one_of(text: &str, allowed: &[Self]) -> Result<Self, String> {
        if let Some(reason) = allowed.iter().find(|reason| reason.name() == text) {
            return Ok(*reason);
        }

        let names: Vec<&str> = allowed.iter().map(|reason| reason.name()).collect();
        let hint = suggestion(text, &names);
        Err(format!("`{text}` is not a reason that fits here; {hint}"))
    }
}

impl FromStr for Reason {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse_one_of(text, Self::ALL)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
