//! Records what is missing from a dump or snapshot of a cluster that Landfall did not create.
//!
//! Missing data must never pass for an empty cluster, so a check that needs any of it fails.

use std::collections::BTreeSet;

use crate::k8s::objects::Kind;
use crate::k8s::selector::Selector;

/// What a dump or snapshot does not say about its cluster. By default, nothing is missing.
#[derive(Debug, Clone, Default)]
pub struct Gaps {
    /// Why no check at all can be evaluated, if none can.
    pub everything: Option<String>,
    /// The kinds of which the input holds nothing, not even an empty list.
    pub kinds: BTreeSet<Kind>,
    /// Whether the input is a snapshot, which has the nodes' labels and not the complete objects.
    pub has_only_labels: bool,
    /// Whether the input has only some of the pods that its workloads say they have.
    pub may_lack_pods: bool,
    /// The labels that could not be read reliably, as pairs of a key and the reason. If the damage
    /// could belong to several keys, there is a pair for each of them.
    pub labels: Vec<(String, String)>,
    /// Why some nodes may be missing altogether, if they may be.
    pub nodes: Option<String>,
    /// The user's selector for GPU nodes, which overrides the usual ways to detect them.
    pub gpu_nodes: Option<Selector>,
}
