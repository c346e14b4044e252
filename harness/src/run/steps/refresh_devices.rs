//! The `refreshDevices` step: device plugins list their devices again, as real ones do whenever a
//! GPU's health changes.

use super::{StepContext, StepResult};
use crate::model::plan::WorkloadSet;

pub async fn run(context: &StepContext<'_>, workloads: &WorkloadSet) -> StepResult {
    let observation = context.cluster.cache.list_fresh().await?;
    let workloads = observation.workloads_in(workloads)?;
    for (node, plugins) in observation.plugins() {
        for advertisement in &plugins.advertisements {
            if let Some(pod) = &advertisement.pod
                && workloads
                    .iter()
                    .any(|workload| workload.id == advertisement.advertiser)
            {
                let refreshing = context.cluster.backend().refresh_devices(node, pod);
                context
                    .within(
                        &format!("the kubelet of {node} to take in the devices"),
                        refreshing,
                    )
                    .await?;
            }
        }
    }
    Ok(())
}
