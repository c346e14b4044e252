//! The `expect` step: waits until the cluster has settled, gathers what the checks need, and has
//! them judged.
//!
//! Failed checks go straight into the record, because each has its own place in the scenario.

mod history;
mod holds;
mod real_pods;
mod simulated;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

pub use history::History;

use super::add_ons::config_makers;
use super::apply::PrunedFields;
use super::controller;
use super::helm::{self, Releases};
use super::{StepContext, StepResult};
use crate::cluster::watch::{self, PLACEHOLDER_IMAGE};
use crate::k8s::pod::Pod;
use crate::model::judge;
use crate::model::observation::{Observation, Workload};
use crate::model::plan::{Check, CheckKind, Rule};
use crate::util::error::Result;
use crate::util::json::items;
use crate::util::text::joined;

/// The quiet period after a failed `match`. That check may read any kind, and settling follows only
/// the controllers of workloads.
const OTHER_CONTROLLERS_QUIET_PERIOD: Duration = Duration::from_millis(500);
/// The pause before `eventually` judges again. A check may read events, which settling ignores.
const EVENTUALLY_INTERVAL: Duration = Duration::from_millis(500);
const DEFAULT_PROBE_IMAGE: &str = "registry.k8s.io/pause:3.10";

const DEVICE_CLASSES: &str = "/apis/resource.k8s.io/v1/deviceclasses";
const RESOURCE_CLAIMS: &str = "/apis/resource.k8s.io/v1/resourceclaims";
/// Every DeviceClass also serves the extended resource that has its name after this.
const IMPLICIT_RESOURCE_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

/// One `expect` step, with what earlier steps left for it.
struct Expect<'s, 'a> {
    checks: &'s [Check],
    history: &'s mut History<'a>,
    releases: &'s Releases,
    pruned_fields: &'s PrunedFields,
}

pub async fn run(
    context: &mut StepContext<'_>,
    history: &mut History<'_>,
    releases: &Releases,
    pruned_fields: &PrunedFields,
    checks: &[Check],
    waits: bool,
) -> StepResult {
    let mut expect = Expect {
        checks,
        history,
        releases,
        pruned_fields,
    };
    let started = Instant::now();
    loop {
        if context.cluster.capabilities().runs_real_pods {
            real_pods::judge_when_stable(context, &mut expect).await?;
        } else {
            judge_when_settled(context, &mut expect, waits).await?;
        }
        let may_hold_later = context
            .record
            .failures
            .iter()
            .any(|own| !own.is_unmodelled());
        if !waits || !may_hold_later || started.elapsed() >= context.case.timeout {
            break;
        }
        context.report_waiting(&format!("`{}` to hold", context.record.failures[0].title));
        sleep(EVENTUALLY_INTERVAL).await;
    }
    history.start_from(&context.record.observation);
    Ok(())
}

/// With stand-ins, a settled cluster is final, unless a controller that Landfall can't follow is
/// merely slow. A failure that such a controller could cure has to outlast twice its quiet period.
async fn judge_when_settled(
    context: &mut StepContext<'_>,
    expect: &mut Expect<'_, '_>,
    is_judged_again: bool,
) -> StepResult {
    let started = Instant::now();
    loop {
        let observation = context.settle().await?;
        if let Some(operator) = &context.operator {
            operator.verify(expect.releases).await?;
        }
        expect.judge(context, observation).await?;

        let failures = &context.record.failures;
        if failures.is_empty() || is_judged_again || started.elapsed() >= context.case.timeout {
            return Ok(());
        }
        let has_failed_match = failures
            .iter()
            .any(|failure| failure.check == CheckKind::Match.keyword());
        let observation = &context.record.observation;
        let has_changed = match controller::quiet_period(context, observation) {
            Some(quiet) => controller::changes_within(context, quiet * 2).await?,
            None if has_failed_match => {
                let duration = OTHER_CONTROLLERS_QUIET_PERIOD * 2;
                context.is_written_within(duration, observation).await?
            }
            None => false,
        };
        if !has_changed {
            return Ok(());
        }
    }
}

impl Expect<'_, '_> {
    /// Completes a settled observation with what the checks need, and records their verdict.
    async fn judge(
        &mut self,
        context: &mut StepContext<'_>,
        mut observation: Observation,
    ) -> Result<()> {
        // A preemption may still be on its way to the cache.
        if context
            .case
            .checks()
            .any(|check| check.kind() == CheckKind::Undisturbed)
        {
            context.wait_for_scheduler().await?;
        }
        self.history
            .add_to(&mut observation, &context.cluster.cache);

        self.admit_templates(context, &mut observation).await?;
        observation.dra_resources = find_dra_resources(context, &observation).await?;
        observation.waiting_claims = find_waiting_claims(context, &observation).await?;
        observation.holds = holds::gather(context, &observation).await?;
        observation.simulated = simulated::gather(context, self.checks, &observation).await?;
        context.record_assumed_configs();

        let lookups = self
            .checks
            .iter()
            .flat_map(|check| check.rule.lookups())
            .collect();
        observation.raw_objects = context
            .discovery
            .list_matching(context.api(), &lookups)
            .await?;
        probe_allocations(context, self.checks, &mut observation).await?;
        if self
            .checks
            .iter()
            .any(|check| check.kind() == CheckKind::ValuesConsumed)
        {
            observation.dropped_values = helm::dropped_values(context, self.releases).await?;
            observation.pruned_fields = self.pruned_fields.all();
            observation
                .pruned_fields
                .extend(helm::pruned_fields(context, self.releases).await?);
        }
        self.history.mark_stand_ins_used_in(&observation);

        let record = &mut *context.record;
        record.observation = observation;
        record.judge(self.checks);
        let is_last_expect = context
            .case
            .expect_steps()
            .last()
            .is_some_and(|last| std::ptr::eq(last, self.checks));
        if is_last_expect {
            record
                .failures
                .extend(self.history.unused_stand_ins(&record.observation));
        }
        Ok(())
    }

    /// Finds out what pods the workloads would have that the checks are about, and that have none.
    async fn admit_templates(
        &self,
        context: &StepContext<'_>,
        observation: &mut Observation,
    ) -> Result<()> {
        let is_checked = |observation: &Observation, workload: &Workload| {
            let mut checks = self.checks.iter();
            checks.any(|check| judge::concerns_workload(observation, &check.rule, workload))
        };
        let may_impersonate = context.cluster.capabilities().allows_barriers;
        watch::admit_templates(context.api(), may_impersonate, observation, is_checked).await?;
        if observation
            .workloads
            .iter()
            .any(|own| own.template_pod().is_some())
        {
            config_makers::expect_made_configs(context, observation).await?;
        }
        Ok(())
    }
}

/// Lists the extended resources that DeviceClasses serve, if any DRA driver has devices.
async fn find_dra_resources(
    context: &StepContext<'_>,
    observation: &Observation,
) -> Result<Option<BTreeSet<String>>> {
    let slices = observation.objects.slices.as_ref();
    if observation.inventory.is_inferred || slices.is_none_or(|slices| slices.is_empty()) {
        return Ok(None);
    }
    let classes: Value = context.api().get(DEVICE_CLASSES).await?;
    let mut resources = BTreeSet::new();
    for class in items(&classes["items"]) {
        resources.extend(
            class["spec"]["extendedResourceName"]
                .as_str()
                .map(String::from),
        );
        let name = class["metadata"]["name"].as_str().unwrap_or_default();
        resources.insert(format!("{IMPLICIT_RESOURCE_PREFIX}{name}"));
    }
    Ok(Some(resources))
}

/// Reads the ResourceClaims of the pods that have no node yet.
async fn find_waiting_claims(
    context: &StepContext<'_>,
    observation: &Observation,
) -> Result<BTreeMap<String, String>> {
    let pods = observation.objects.pods.values();
    let waiting: Vec<_> = pods
        .filter(|pod| pod.node().is_none() && !pod.spec.resource_claims.is_empty())
        .collect();
    if waiting.is_empty()
        || observation.inventory.is_inferred
        || observation.objects.slices.is_none()
    {
        return Ok(BTreeMap::new());
    }

    let claims: Value = context.api().get(RESOURCE_CLAIMS).await?;
    let specs_of = |pod: &Pod| {
        let own = items(&claims["items"]).filter(|claim| {
            let metadata = &claim["metadata"];
            let mut named = pod
                .spec
                .resource_claims
                .iter()
                .filter_map(|own| own.resource_claim_name.as_deref());
            metadata["namespace"] == pod.metadata.namespace
                && (named.any(|name| metadata["name"] == name)
                    || metadata["ownerReferences"][0]["uid"] == pod.metadata.uid)
        });
        joined(own.map(|claim| &claim["spec"]), "\n")
    };
    Ok(waiting
        .into_iter()
        .map(|pod| (pod.metadata.uid.clone(), specs_of(pod)))
        .collect())
}

/// Runs the probe pods of `allocates`. They come after the observation, so that no check sees them.
async fn probe_allocations(
    context: &mut StepContext<'_>,
    checks: &[Check],
    observation: &mut Observation,
) -> Result<()> {
    let image = if context.cluster.capabilities().runs_real_pods {
        std::env::var("LANDFALL_PROBE_IMAGE").unwrap_or(DEFAULT_PROBE_IMAGE.into())
    } else {
        PLACEHOLDER_IMAGE.into()
    };
    for check in checks {
        let Rule::Allocates { request, nodes } = &check.rule else {
            continue;
        };
        // A set that matches no node gets no probe. Judging reports it.
        let nodes = observation.nodes_in(nodes).unwrap_or_default();
        let names: Vec<String> = nodes
            .iter()
            .map(|node| node.metadata.name.clone())
            .collect();
        let probing = watch::run_allocation_probes(&context.cluster.cache, &image, request, &names);
        let outcomes = context
            .within(&format!("the pods that ask for {request}"), probing)
            .await?;
        for (name, outcome) in names.into_iter().zip(outcomes) {
            observation
                .allocations
                .insert((request.clone(), name), outcome);
        }
        context.mark_changed();
    }
    Ok(())
}
