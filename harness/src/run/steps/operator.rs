//! The `gpuOperator` step.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::StepContext;
use crate::cluster::client::api::if_found;
use crate::k8s::objects::Kind;
use crate::model::gpu_operator::{Release, unknown_fields};
use crate::model::judge::Finding;
use crate::model::observation::{PrunedField, Workload};
use crate::model::plan::{OperatorPlan, Reason};
use crate::run::gpu_operator::Operator;
use crate::util::error::{Error, Result};

pub struct RunningOperator {
    pub model: Arc<Operator>,
    watch: AbortOnDropHandle<()>,
}

impl StepContext<'_> {
    /// A second one takes over from the first.
    pub(super) async fn start_operator(&mut self, plan: &OperatorPlan) -> Result<Vec<Finding>> {
        if plan.is_optional && plan.policy.is_none() {
            let policies: Option<Value> = if_found(
                self.cluster
                    .cache
                    .api
                    .get("/apis/nvidia.com/v1/clusterpolicies")
                    .await,
            )?;
            if policies.is_none_or(|list| list["items"][0].is_null()) {
                return Ok(vec![]);
            }
            self.stand_in_for_nfd().await?;
        }
        if let Some(refusal) = self.ensure_namespace(&plan.namespace).await? {
            return Ok(vec![refusal]);
        }
        self.pruned.remove("the ClusterPolicy");
        for field in plan
            .policy
            .iter()
            .flat_map(|spec| unknown_fields(spec, plan.selector_merge))
        {
            self.record.warnings.push(format!(
                "the ClusterPolicy has no field {field}, so it does nothing"
            ));
            self.pruned
                .entry("the ClusterPolicy".into())
                .or_default()
                .push(PrunedField {
                    object: "the ClusterPolicy".into(),
                    workload: None,
                    origin: "the gpuOperator step".into(),
                    field,
                });
        }
        self.run_model(plan.clone(), self.operator_release(plan)?)
            .await?;
        Ok(vec![])
    }

    /// A chart that brings no NFD counts on the cluster's own, and without it would have no operand to judge.
    async fn stand_in_for_nfd(&mut self) -> Result<()> {
        let (cache, remark) = (&self.cluster.cache, "NFD's labels".to_owned());
        let observation = cache.list_fresh().await?;
        for (name, node) in &observation.objects.nodes {
            let labels = observation
                .inventory
                .nodes
                .get(name)
                .map(|plan| observation.labels_of_absent_nfd(plan));
            let Some(labels) = labels.filter(|labels| !labels.is_empty()) else {
                continue;
            };
            cache
                .exempt_api
                .patch(
                    &Kind::Node.path(&node.metadata),
                    &json!({"metadata": {"labels": labels}}),
                )
                .await?;
            self.record
                .simulated
                .extend((!self.record.simulated.contains(&remark)).then(|| remark.clone()));
        }
        Ok(())
    }

    /// An upgrade of the chart is an upgrade of the operator, unless the scenario fixed its version.
    pub(super) async fn follow_the_chart(&mut self) -> Result<()> {
        let Some(model) = self.operator.as_ref().map(|running| running.model.clone()) else {
            return Ok(());
        };
        if model.plan.version.is_none()
            && self
                .releases
                .iter()
                .any(|release| release.operator_version().is_some())
        {
            let release = self.operator_release(&model.plan)?;
            if release != model.release {
                return self.run_model(model.plan.clone(), release).await;
            }
        }
        Ok(())
    }

    /// Nothing may be judged under a model that had nothing to go by, or that is of another version than the chart.
    pub(super) async fn vouch_for_the_operator(&self) -> Result<()> {
        let Some(RunningOperator { model, .. }) = &self.operator else {
            return Ok(());
        };
        if !model.has_seen_a_policy().await {
            return Err(Error::new(
                "the operator model found no ClusterPolicy; install one, or give it `clusterPolicy`",
            ));
        }
        model
            .plan
            .version
            .as_ref()
            .map_or(Ok(()), |_| self.operator_release(&model.plan).map(drop))
    }

    /// The operands that the API server has refused.
    pub(super) async fn operator_refusals(&self) -> Vec<Finding> {
        let Some(RunningOperator { model, .. }) = &self.operator else {
            return vec![];
        };
        let finding = |(name, refusal): (String, String)| {
            Finding::new(Reason::ApplyRejected, refusal).of(&Workload::id_of(
                &model.plan.namespace,
                Kind::DaemonSet,
                &name,
            ))
        };
        model.refusals().await.into_iter().map(finding).collect()
    }

    fn operator_release(&self, plan: &OperatorPlan) -> Result<Release> {
        let of_chart = self
            .releases
            .iter()
            .rev()
            .find_map(|release| release.operator_version());
        let newest = (plan.is_optional && of_chart.is_none()).then(Release::newest);
        Release::choose(plan.version.as_deref().or(newest), of_chart).map_err(Error::new)
    }

    async fn run_model(&mut self, plan: OperatorPlan, release: Release) -> Result<()> {
        if let Some(earlier) = self.operator.take() {
            earlier.watch.abort();
            let _cancelled = earlier.watch.await;
        }
        if !self.record.simulated.contains(&release.to_string()) {
            self.record.simulated.push(release.to_string());
        }
        let (model, cache) = (
            Arc::new(Operator::new(plan, release)),
            self.cluster.cache.clone(),
        );
        model
            .reconcile(&cache.api, &cache.list_fresh().await?.objects)
            .await?;
        let watching = model.clone();
        self.operator = Some(RunningOperator {
            model,
            watch: AbortOnDropHandle::new(tokio::spawn(
                async move { watching.watch(&cache).await },
            )),
        });
        Ok(())
    }
}
