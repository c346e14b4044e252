//! Detects that nothing on the cluster can change any more, so that an assertion can fail without
//! waiting for its timeout.
//!
//! It must never cut short a wait that could still succeed, so in any doubt it keeps waiting.

use std::time::Duration;

use tokio::time::sleep;

use super::TestRun;
use crate::model::observation::Observation;
use crate::util::process::workspace::Workspace;

/// How long an assertion waits before it starts to check whether the cluster is idle.
const IDLE_CHECK_DELAY: Duration = Duration::from_secs(1);
/// How long the cluster must stay unchanged to count as idle. This is longer than the controllers'
/// own delays, such as the 5 seconds before a namespace is emptied.
const IDLE_PERIOD: Duration = Duration::from_secs(8);

impl TestRun<'_, '_> {
    /// Returns only on a cluster where nothing acts but Kubernetes and the stand-ins, once those
    /// have long finished. Anywhere else, it waits forever.
    pub(super) async fn wait_until_nothing_can_change(&self) {
        let context = &*self.context;
        let has_other_actors = context.cluster.capabilities().runs_real_pods
            || !context.controllers.is_empty()
            || !context.case.real_images.is_empty();

        sleep(IDLE_CHECK_DELAY).await;
        if !has_other_actors && self.becomes_idle().await {
            return;
        }
        std::future::pending().await
    }

    /// Waits until the cluster has stayed unchanged for [`IDLE_PERIOD`], and returns whether it
    /// will stay so. It returns `false` after an error, or if a script has left a process running.
    async fn becomes_idle(&self) -> bool {
        while !self.has_background_processes() {
            let Ok(observation) = self.context.settle_workloads().await else {
                return false;
            };
            let Ok(is_written) = self
                .context
                .is_written_within(IDLE_PERIOD, &observation)
                .await
            else {
                return false;
            };
            if !is_written {
                return !has_pending_timers(&observation);
            }
        }
        false
    }

    fn has_background_processes(&self) -> bool {
        self.scratch.has_running_processes()
            || self
                .background_workspaces
                .iter()
                .any(Workspace::has_running_processes)
    }
}

/// Whether Kubernetes may yet change something merely because time passes.
fn has_pending_timers(observation: &Observation) -> bool {
    let objects = &observation.objects;
    let mut controllers = objects.controllers.values();
    let mut pods = objects.pods.values();
    controllers.any(|controller| controller.has_timer())
        || pods.any(|pod| pod.has_pending_eviction(objects))
}
