//! The pods that a kubelet has rejected or a taint has evicted.
//!
//! Their controllers replace them, and often delete them at once, so no list would show them.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::k8s::pod::Pod;

/// The last pod that one controller has lost on one node.
#[derive(Debug, Clone)]
pub struct LostPod {
    pub pod: Arc<Pod>,
    /// How many pods the controller has lost there since [`LostPods::reset_counts`].
    pub count: usize,
}

/// The lost pods, by the UID of their controller and the name of their node.
#[derive(Debug, Clone, Default)]
pub struct LostPods(BTreeMap<(String, String), LostPod>);

impl LostPods {
    /// Takes note of a new version of a pod. `previous` is the version before it.
    pub fn record(&mut self, previous: Option<&Arc<Pod>>, pod: &Arc<Pod>) {
        let is_lost = |pod: &Pod| pod.rejection().is_some() || pod.is_evicted_by_taint();
        let Some((owner, node)) = pod.metadata.controller().zip(pod.node()) else {
            return;
        };
        if !is_lost(pod) || previous.is_some_and(|previous| is_lost(previous)) {
            return;
        }

        let key = (owner.uid.clone(), node.to_owned());
        let count = self.0.get(&key).map_or(0, |earlier| earlier.count) + 1;
        let pod = pod.clone();
        self.0.insert(key, LostPod { pod, count });
    }

    pub fn iter(&self) -> impl Iterator<Item = &LostPod> {
        self.0.values()
    }

    /// Counts from zero again, because a change to the cluster may have removed the cause.
    pub fn reset_counts(&mut self) {
        for lost in self.0.values_mut() {
            lost.count = 0;
        }
    }

    pub(super) fn forget_owner(&mut self, uid: &str) {
        self.0.retain(|(owner, _), _| owner != uid);
    }
}
