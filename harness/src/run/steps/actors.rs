//! Tells settling about everything that acts on a case's cluster: its nodes, the operator model and real controllers.

use super::StepContext;
use crate::cluster::watch::Actors;
use crate::model::observation::Observation;
use crate::util::error::Result;

impl Actors for StepContext<'_> {
    fn unfinished(&self, observation: &Observation) -> Option<String> {
        let reads_statuses = self
            .case
            .checks()
            .any(|check| !check.rule.lookups().is_empty());
        let lagging = || {
            observation
                .lagging_status()
                .map(|id| format!("the controller manager to count the Ready pods of {id}"))
        };
        self.cluster
            .pending_work(observation)
            .or_else(|| reads_statuses.then(lagging)?)
    }

    fn hear(&self, awaited: &str) {
        (self.listener)(awaited);
    }

    async fn confirm(&self, observation: &mut Observation) -> Result<Option<String>> {
        if let Some(operator) = &self.operator {
            let (api, objects) = (&self.cluster.cache.api, &observation.objects);
            let ((), has_acted) = tokio::try_join!(
                operator.model.refuse_unmodelled(api, objects),
                operator.model.reconcile(api, objects)
            )?;
            if has_acted {
                return Ok(Some("the operator model to finish".into()));
            }
        }
        match self.cluster.confirm(observation).await? {
            None => self.busy_controller(observation).await,
            awaited => Ok(awaited),
        }
    }
}
