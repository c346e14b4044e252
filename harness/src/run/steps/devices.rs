//! The `refreshDevices` step: what a real plugin does whenever a GPU's health changes.

use super::StepContext;
use crate::model::judge::Finding;
use crate::model::plan::WorkloadSet;
use crate::util::error::Result;

impl StepContext<'_> {
    pub(super) async fn refresh_devices(
        &mut self,
        workloads: &WorkloadSet,
    ) -> Result<Vec<Finding>> {
        let observation = self.cluster.cache.list_fresh().await?;
        let ids: Vec<&String> = match observation.workloads_in(workloads) {
            Ok(workloads) => workloads.iter().map(|workload| &workload.id).collect(),
            Err(unmatched) => return Ok(Finding::of_unmatched(unmatched)),
        };
        for (node, plugins) in observation.plugins() {
            for pod in plugins
                .advertisements
                .iter()
                .filter(|offer| ids.contains(&&offer.by))
                .filter_map(|offer| offer.pod.as_ref())
            {
                self.within(
                    &format!("the kubelet of {node} to take in the devices"),
                    self.cluster.refresh_devices(node, pod),
                )
                .await?;
            }
        }
        Ok(vec![])
    }
}
