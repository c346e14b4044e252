//! The reasons that a finding can have. Their names are part of the scenario and report formats.

use std::fmt;
use std::str::FromStr;

use crate::util::text::suggestion;

macro_rules! reasons {
    ($($name:ident),* $(,)?) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
        #[allow(clippy::enum_variant_names, reason = "the format fixes the names")]
        pub enum Reason {
            $($name),*
        }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name)),*
                }
            }
        }
    };
}

reasons! {
    UntoleratedTaint, SelectorMismatch, AffinityMismatch, AdmissionRefused, Unschedulable, NotReady,
    NoPodsWanted, UnexpectedPod, Eligible, OtherReason, RolloutStalled, Disrupted, Mismatch,
    NoAdvertiser, MultipleAdvertisers, WrongAdvertiser, UnknownAdvertiser, AllocationFailed,
    LabelMissing, LabelDiffers, LabelPresent, DroppedValue, PrunedField, WrongNodeCount, UnreadableSnapshot,
    EmptyNodeSet, NoSuchWorkload, ApplyRejected, ScriptFailed, NotReproduced,
}

impl Reason {
    /// The reasons that can keep a pod off a node.
    pub const KEEPING_AWAY: &[Self] = &[
        Self::UntoleratedTaint,
        Self::SelectorMismatch,
        Self::AffinityMismatch,
        Self::AdmissionRefused,
        Self::Unschedulable,
    ];

    /// Whether the workload's own selector, affinity or tolerations rule the node out.
    pub fn is_a_rule(self) -> bool {
        matches!(
            self,
            Self::UntoleratedTaint | Self::SelectorMismatch | Self::AffinityMismatch
        )
    }

    pub fn among(text: &str, allowed: &[Self]) -> Result<Self, String> {
        allowed
            .iter()
            .copied()
            .find(|reason| reason.name() == text)
            .ok_or_else(|| {
                let names: Vec<&str> = allowed.iter().map(|reason| reason.name()).collect();
                format!(
                    "`{text}` is not a reason that fits here; {}",
                    suggestion(text, &names)
                )
            })
    }
}

impl FromStr for Reason {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::among(text, Self::ALL)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
