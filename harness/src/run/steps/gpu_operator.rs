//! The `gpuOperator` step, which starts the model of the GPU Operator for the rest of the case.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::apply::PrunedFields;
use super::error::fail_if_any;
use super::helm::Releases;
use super::objects::crds::DEFINITIONS;
use super::objects::namespaces;
use super::{StepContext, StepResult};
use crate::cluster::client::api::{Api, if_found};
use crate::cluster::watch::ClusterCache;
use crate::k8s::objects::Kind;
use crate::model::gpu_operator::Release;
use crate::model::gpu_operator::fields::find_unknown_fields;
use crate::model::judge::Finding;
use crate::model::observation::{NFD_LABEL, Observation, PrunedField, Workload};
use crate::model::plan::{OperatorPlan, Reason};
use crate::run::gpu_operator::{Operator, resources};
use crate::util::error::{Error, Result};
use crate::util::json::items;

const STEP: &str = "the gpuOperator step";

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

    /// Takes the drivers' upgrades one step further on a settled cluster, and returns whether that
    /// changed anything. The inventory gets what the operator is left failing at.
    pub async fn upgrade_drivers(
        &self,
        cache: &ClusterCache,
        observation: &mut Observation,
    ) -> Result<bool> {
        let (has_changed, status) = self.model.upgrade_drivers(&cache.api, observation).await?;
        let earlier = &observation.inventory.operator_status;
        // Under `strict`, what a plugin advertises depends on who installs the driver.
        let affects_plugins =
            observation.inventory.is_strict && status.installs_drivers != earlier.installs_drivers;
        if status != *earlier {
            cache.edit_inventory(|inventory| inventory.operator_status = status);
            observation.set_inventory(cache.inventory());
        }
        Ok(has_changed || affects_plugins)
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
        let finding = |(workload, refusal): (String, String)| {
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
    let in_cluster = resources::read(context.api()).await?;
    if plan.is_optional && !plan.resources.has_main_resource() {
        if !in_cluster.has_main_resource() {
            return Ok(());
        }
        if !context.case.is_strict {
            add_nfd_labels(context).await?;
        }
    }
    let plan = &with_operators_namespace(context, plan).await?;
    namespaces::ensure(context, &plan.namespace).await?;

    let release = choose_release(plan, releases)?;
    let mut checked: Vec<_> = plan.resources.iter().collect();
    for (kind, title, spec) in in_cluster.iter() {
        if !has_schema(context.api(), kind).await? {
            checked.push((kind, title, spec));
        }
    }
    let mut fields = Vec::new();
    for (kind, title, spec) in checked {
        for field in find_unknown_fields(&release, kind, spec, plan.selector_merge) {
            // The list of another minor version may lack a field that this one has.
            if !release.has_own_table() {
                context.record.warnings.push(format!(
                    "{title} has the field {field}, which the model does not know"
                ));
                continue;
            }
            context
                .record
                .warnings
                .push(format!("{title} has no field {field}, so it does nothing"));
            fields.push(PrunedField {
                object: title.clone(),
                workload: None,
                origin: STEP.into(),
                field,
            });
        }
    }
    pruned.set(STEP.into(), fields);

    if plan.version.is_none() && releases.operator_version().is_none() {
        context.record.assume(format!(
            "the ClusterPolicy is for {release}, the newest that is modelled; nothing names a version"
        ));
    }
    Ok(start(context, plan.clone(), release).await?)
}

/// The real operator makes its operands beside itself, wherever a repository or a bundle puts it.
async fn with_operators_namespace(
    context: &StepContext<'_>,
    plan: &OperatorPlan,
) -> Result<OperatorPlan> {
    let mut plan = plan.clone();
    if plan.names_namespace || !(plan.is_optional || context.has_repository) {
        return Ok(plan);
    }
    let observation = context.cluster.cache.list_fresh().await?;
    let mut deployments = observation
        .workloads
        .iter()
        .filter(|own| own.kind == Kind::Deployment);
    let is_operator = |own: &&Workload| {
        own.template
            .containers
            .iter()
            .any(|container| container.name == "gpu-operator")
    };
    if let Some(operator) = deployments.find(is_operator) {
        plan.namespace.clone_from(&operator.meta.namespace);
    }
    Ok(plan)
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

/// Whether the cluster's CRD of one of the operator's kinds lists fields, and so drops all others itself.
async fn has_schema(api: &Api, kind: &str) -> Result<bool> {
    let plural = match kind {
        "ClusterPolicy" => "clusterpolicies".into(),
        other => format!("{}s", other.to_lowercase()),
    };
    let definition: Option<Value> =
        if_found(api.get(&format!("{DEFINITIONS}/{plural}.nvidia.com")).await)?;
    Ok(definition.is_none_or(|own| {
        let mut versions = items(&own["spec"]["versions"]);
        versions.any(|version| {
            version
                .pointer("/schema/openAPIV3Schema/properties/spec/properties")
                .is_some()
        })
    }))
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
    if let Some(assumption) = release.assumption() {
        context.record.assume(assumption);
    }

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
