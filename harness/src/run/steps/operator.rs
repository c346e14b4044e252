//! The `gpuOperator` step, which starts the model of the GPU Operator for the rest of the case.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::apply::PrunedFields;
use super::error::fail_if_any;
use super::helm::Releases;
use super::{StepContext, StepResult, namespaces};
use crate::cluster::client::api::{Api, if_found};
use crate::k8s::objects::Kind;
use crate::model::gpu_operator::{Release, find_unknown_fields};
use crate::model::judge::Finding;
use crate::model::observation::{NFD_LABEL, Observation, PrunedField, Workload};
use crate::model::plan::{OperatorPlan, Reason};
use crate::run::gpu_operator::Operator;
use crate::util::error::{Error, Result};

/// What messages call the policy that the step itself gives.
const STEP_POLICY: &str = "the ClusterPolicy";

/// The model, and the task that keeps it reconciling.
pub struct RunningOperator {
    model: Arc<Operator>,
    task: AbortOnDropHandle<()>,
}

impl RunningOperator {
    /// Reconciles once, and returns whether that changed anything. It fails if the cluster is one
    /// that the model does not cover.
    pub async fn reconcile(&self, api: &Api, observation: &Observation) -> Result<bool> {
        let ((), has_changed) = tokio::try_join!(
            self.model
                .ensure_cluster_is_modelled(api, &observation.objects),
            self.model.reconcile(api, observation)
        )?;
        Ok(has_changed)
    }

    /// Makes sure that checks may be judged: the model has seen a ClusterPolicy, is of the chart's
    /// version, and has had no operand refused.
    pub async fn verify(&self, releases: &Releases) -> StepResult {
        let plan = &self.model.plan;
        if !self.model.has_seen_policy().await {
            let message = "the operator model found no ClusterPolicy; install one, or give it \
                           `clusterPolicy`";
            return Err(Error::new(message).into());
        }
        if plan.version.is_some() {
            choose_release(plan, releases)?;
        }
        let finding = |(name, refusal): (String, String)| {
            let workload = Workload::format_id(&plan.namespace, Kind::DaemonSet, &name);
            Finding::new(Reason::ApplyRejected, refusal).for_workload(&workload)
        };
        fail_if_any(
            self.model
                .refusals()
                .await
                .into_iter()
                .map(finding)
                .collect(),
        )
    }
}

/// Starts the model. It replaces the model of any earlier `gpuOperator` step.
pub async fn run(
    context: &mut StepContext<'_>,
    releases: &Releases,
    pruned: &mut PrunedFields,
    plan: &OperatorPlan,
) -> StepResult {
    if plan.is_optional && plan.policy.is_none() {
        if !has_cluster_policy(context.api()).await? {
            return Ok(());
        }
        if !context.case.is_strict {
            add_nfd_labels(context).await?;
        }
    }
    namespaces::ensure(context, &plan.namespace).await?;

    let mut fields = Vec::new();
    for field in plan
        .policy
        .iter()
        .flat_map(|spec| find_unknown_fields(spec, plan.selector_merge))
    {
        context.record.warnings.push(format!(
            "{STEP_POLICY} has no field {field}, so it does nothing"
        ));
        fields.push(PrunedField {
            object: STEP_POLICY.into(),
            workload: None,
            origin: "the gpuOperator step".into(),
            field,
        });
    }
    pruned.set(STEP_POLICY.into(), fields);

    let release = choose_release(plan, releases)?;
    if plan.version.is_none() && releases.operator_version().is_none() {
        context.record.assume(format!(
            "the ClusterPolicy is for {release}, the newest that is modelled; nothing names a version"
        ));
    }
    Ok(start(context, plan.clone(), release).await?)
}

/// Upgrades the model along with the operator's chart, unless the scenario fixed its version.
pub async fn follow_chart_version(
    context: &mut StepContext<'_>,
    releases: &Releases,
) -> Result<()> {
    let Some(RunningOperator { model, .. }) = &context.operator else {
        return Ok(());
    };
    if model.plan.version.is_some() || releases.operator_version().is_none() {
        return Ok(());
    }
    let release = choose_release(&model.plan, releases)?;
    if release == model.release {
        return Ok(());
    }
    let plan = model.plan.clone();
    start(context, plan, release).await
}

async fn has_cluster_policy(api: &Api) -> Result<bool> {
    let list: Option<Value> = if_found(api.get("/apis/nvidia.com/v1/clusterpolicies").await)?;
    Ok(list.is_some_and(|list| !list["items"][0].is_null()))
}

/// Labels the nodes as NFD would. A chart that brings no NFD counts on the cluster's own, and
/// without those labels there would be no operand to judge.
async fn add_nfd_labels(context: &mut StepContext<'_>) -> Result<()> {
    let cache = &context.cluster.cache;
    let observation = cache.list_fresh().await?;
    for (name, node) in &observation.objects.nodes {
        let Some(plan) = observation.inventory.nodes.get(name) else {
            continue;
        };
        if let Some(key) = observation
            .missing_nfd_label(plan)
            .filter(|key| key == NFD_LABEL)
        {
            let patch = json!({"metadata": {"labels": {key: "true"}}});
            cache
                .exempt_api
                .patch(&Kind::Node.path(&node.metadata), &patch)
                .await?;
            context.record.add_simulated("NFD's labels".into());
            context
                .record
                .assume("NFD runs in the cluster, and has labelled the GPU nodes".into());
        }
    }
    Ok(())
}

fn choose_release(plan: &OperatorPlan, releases: &Releases) -> Result<Release> {
    let chart_version = releases.operator_version();
    let mut version = plan.version.as_deref();
    if plan.is_optional && version.is_none() && chart_version.is_none() {
        version = Some(Release::newest());
    }
    Release::choose(version, chart_version).map_err(Error::new)
}

async fn start(context: &mut StepContext<'_>, plan: OperatorPlan, release: Release) -> Result<()> {
    if let Some(earlier) = context.operator.take() {
        earlier.task.abort();
        let _cancelled = earlier.task.await;
    }
    context.record.add_simulated(release.to_string());

    let model = Arc::new(Operator::new(plan, release));
    let cache = context.cluster.cache.clone();
    cache.edit_inventory(|inventory| inventory.has_operator_model = true);
    // The first pass may only label the nodes, and the second then deploys the operands.
    if model
        .reconcile(&cache.api, &cache.list_fresh().await?)
        .await?
    {
        model
            .reconcile(&cache.api, &cache.list_fresh().await?)
            .await?;
    }
    let task = tokio::spawn({
        let model = model.clone();
        async move { model.reconcile_loop(&cache).await }
    });
    context.operator = Some(RunningOperator {
        model,
        task: AbortOnDropHandle::new(task),
    });
    Ok(())
}
