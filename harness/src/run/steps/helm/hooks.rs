//! Notices when Helm is waiting for a hook that can never run or finish.

use super::read_release_objects;
use crate::k8s::manifest::Manifest;
use crate::k8s::objects::{ConfigId, Kind};
use crate::k8s::pod::Pod;
use crate::model::judge::{self, Finding};
use crate::model::observation::{ADD_ONS, Observation, Workload};
use crate::model::plan::HelmPlan;
use crate::run::steps::StepContext;
use crate::run::steps::add_ons::config_makers::{expect_config, find_making_hook};
use crate::util::error::Result;

/// Returns only if a hook that is not in `before` is stuck, with the cluster and the causes.
pub async fn wait_until_stuck(
    context: &StepContext<'_>,
    plan: &HelmPlan,
    before: &Observation,
) -> Result<(Observation, Vec<Finding>)> {
    loop {
        let looks_stuck =
            |observation| (!find_causes(&observation, before).is_empty()).then_some(());
        context
            .cluster
            .cache
            .wait_for_observation(looks_stuck)
            .await?;
        // A hook that was only just created has no pod either, so only a settled cluster counts.
        let observation = context.settle_workloads().await?;
        let mut findings = find_causes(&observation, before);
        if findings.is_empty() {
            continue;
        }
        match decide_missing_config(context, plan, &observation, before).await? {
            MissingConfig::Assumed => continue,
            MissingConfig::MadeTooLate { config, source } => {
                blame_order(&mut findings, &config.to_string(), &source)
            }
            MissingConfig::Final => blame_late_accounts(context, plan, &mut findings).await?,
        }
        return Ok((observation, findings));
    }
}

/// What is to become of a hook that lacks a ConfigMap or a Secret.
enum MissingConfig {
    /// The hook may start without it.
    Assumed,
    /// The hook's own release has it, or the `source` that an add-on would make it from, but Helm
    /// does not get that far.
    MadeTooLate { config: ConfigId, source: String },
    /// The hook stays stuck, for that or another cause.
    Final,
}

async fn decide_missing_config(
    context: &StepContext<'_>,
    plan: &HelmPlan,
    observation: &Observation,
    before: &Observation,
) -> Result<MissingConfig> {
    let workloads = observation.workloads.iter();
    let mut hooks = workloads.filter(|workload| is_awaited_hook(workload, before));
    let Some((hook, config)) = hooks.find_map(|hook| {
        let mut pods = hook
            .pods
            .iter()
            .filter(|pod| !observation.runs_only_real_images(pod));
        Some((
            hook,
            pods.find_map(|pod| observation.start_failure(pod)?.missing)?,
        ))
    }) else {
        return Ok(MissingConfig::Final);
    };

    let mut objects = read_release_objects(context, plan).await?;
    let is_config = |object: &Manifest| {
        object.kind() == config.kind.name()
            && object.name() == config.name
            && object.namespace() == Some(&config.namespace)
    };
    if objects.iter().any(is_config) {
        let source = config.to_string();
        return Ok(MissingConfig::MadeTooLate { config, source });
    }
    let makes_config = |object: &&Manifest| {
        let mut makers = ADD_ONS.config_makers.iter();
        makers.any(|maker| maker.makes(&object.body, &config))
    };
    // Had an earlier hook applied the source, settling would have let the pod start.
    if let Some(source) = objects.iter().find(makes_config).map(Manifest::title) {
        return Ok(MissingConfig::MadeTooLate { config, source });
    }

    let waiting = objects.iter().find(|object| {
        object.workload_kind() == Some(hook.kind) && object.name() == hook.meta.name
    });
    let turn = waiting.map(turn_of);
    objects.retain(|object| object.hook_pod_spec().is_none() || Some(turn_of(object)) < turn);
    let maker = find_making_hook(&objects, &config);
    if maker.is_none() && context.case.is_strict {
        return Ok(MissingConfig::Final);
    }
    expect_config(context, config, maker);
    Ok(MissingConfig::Assumed)
}

/// Returns a key that sorts hooks in the order in which Helm runs them.
fn turn_of(hook: &Manifest) -> (bool, i64, String) {
    let is_after_objects = !hook.hook_events().any(|event| event.starts_with("pre-"));
    let weight = hook.body["metadata"]["annotations"]["helm.sh/hook-weight"].as_str();
    let weight = weight.and_then(|text| text.parse().ok()).unwrap_or(0);
    (is_after_objects, weight, hook.name().into())
}

async fn blame_late_accounts(
    context: &StepContext<'_>,
    plan: &HelmPlan,
    findings: &mut [Finding],
) -> Result<()> {
    if !findings
        .iter()
        .any(|finding| finding.cause.contains("serviceaccount"))
    {
        return Ok(());
    }
    for object in read_release_objects(context, plan).await? {
        if object.kind() == "ServiceAccount" {
            let missing = format!("serviceaccount \"{}\" not found", object.name());
            blame_order(findings, &missing, &object.title());
        }
    }
    Ok(())
}

/// Tells the findings that contain `missing` that `source` has to come earlier.
fn blame_order(findings: &mut [Finding], missing: &str, source: &str) {
    for finding in findings {
        if finding.cause.contains(missing) {
            finding.cause += "; the release has it, but not by the time of this hook";
            finding.fix = Some(format!(
                "Make {source} a hook of the same event, with a lower helm.sh/hook-weight."
            ));
        }
    }
}

fn find_causes(observation: &Observation, before: &Observation) -> Vec<Finding> {
    let hooks = observation
        .workloads
        .iter()
        .filter(|workload| is_awaited_hook(workload, before));
    hooks
        .flat_map(|hook| why_hook_is_stuck(observation, hook))
        .collect()
}

/// Explains why a Job or a Pod that an installer waits for will never end, if it won't.
pub fn why_hook_is_stuck(observation: &Observation, hook: &Workload) -> Vec<Finding> {
    if let Some(finding) = judge::why_unfinished(observation, hook) {
        vec![finding]
    } else if has_no_admitted_pod(hook)
        || (hook.pods.is_empty() && observation.wait_of(hook).is_some())
    {
        judge::why_unplaced(observation, hook)
    } else {
        Vec::new()
    }
}

/// Helm waits only for hooks that are Jobs or Pods.
fn is_awaited_hook(workload: &Workload, before: &Observation) -> bool {
    workload.meta.annotations.helm_hook.is_some()
        && matches!(workload.kind, Kind::Job | Kind::Pod)
        && before
            .workloads
            .iter()
            .all(|earlier| earlier.meta.uid != workload.meta.uid)
        && !workload.meta.is_being_deleted()
}

/// Whether each of the hook's pods is unbound, or was rejected by its kubelet.
fn has_no_admitted_pod(hook: &Workload) -> bool {
    let is_unadmitted =
        |pod: &Pod| pod.node().is_none() || !pod.status.reason.is_empty() || hook.is_doomed(pod);
    hook.wanted_pods > 0 && hook.pods.iter().all(|pod| is_unadmitted(pod))
}
