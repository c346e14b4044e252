//! Removes what only the earlier side of a diff has, as far as its tool would.

use std::collections::BTreeMap;
use std::mem;

use crate::k8s::argo;
use crate::k8s::manifest::Manifest;
use crate::model::plan::{Action, HelmPlan, Part, Step};
use crate::run::steps::objects::manifests::Located;
use crate::run::steps::{State, StepContext, StepResult, delete, run_action};
use crate::util::text::abbreviated_list;

/// The objects that Landfall itself has applied for one side, by kind, namespace and name.
#[derive(Default)]
pub struct Applied(BTreeMap<(String, String, String), AppliedObject>);

struct AppliedObject {
    manifest: Manifest,
    path: String,
    /// The name of the repository's part that it belongs to.
    part: Option<String>,
}

impl Applied {
    fn key(object: &Located) -> (String, String, String) {
        let manifest = object.manifest;
        let group = manifest
            .api_version()
            .rsplit_once('/')
            .unwrap_or_default()
            .0;
        let namespace = if object.resource.namespaced {
            object.namespace
        } else {
            ""
        };
        (
            format!("{}.{group}", manifest.kind()),
            namespace.into(),
            manifest.name().into(),
        )
    }

    pub fn add(&mut self, object: &Located, part: Option<String>) {
        let applied = AppliedObject {
            manifest: object.manifest.clone(),
            path: object.path(),
            part,
        };
        self.0.insert(Self::key(object), applied);
    }

    pub fn has_key(&self, object: &Located) -> bool {
        self.0.contains_key(&Self::key(object))
    }

    /// Whether applying an object again would change nothing.
    pub fn has_same(&self, object: &Located) -> bool {
        self.0
            .get(&Self::key(object))
            .is_some_and(|own| own.manifest.body == object.manifest.body)
    }
}

/// Iterates over the parts of the repositories that `steps` install.
fn parts(steps: &[Step]) -> impl Iterator<Item = &Part> {
    let installations = steps.iter().filter_map(|step| match &step.action {
        Action::GitOps(plan) => plan.resolved.as_ref()?.as_ref().ok(),
        _ => None,
    });
    installations.flat_map(|installation| &installation.parts)
}

/// Returns the Helm releases of `steps`, each with its part if it has one.
fn releases(steps: &[Step]) -> Vec<(&HelmPlan, Option<&Part>)> {
    let direct = steps.iter().flat_map(|step| match &step.action {
        Action::Bundle(actions) => actions.as_slice(),
        action => std::slice::from_ref(action),
    });
    let in_parts =
        parts(steps).flat_map(|part| part.actions.iter().map(move |action| (action, Some(part))));
    let actions = direct.map(|action| (action, None)).chain(in_parts);
    let mut releases = Vec::new();
    for (action, part) in actions {
        if let Action::Helm(plan) = action {
            releases.push((plan, part));
        }
    }
    releases
}

/// Removed releases go first, so that a release under a new name can take over their objects.
pub async fn uninstall_removed(
    context: &mut StepContext<'_>,
    state: &mut State<'_>,
    before: &[Step],
    after: &[Step],
) -> StepResult {
    let remaining = releases(after);
    for (plan, part) in releases(before).into_iter().rev() {
        if remaining.iter().any(|(own, _)| own.id() == plan.id())
            || part.is_some_and(|own| own.is_suspended)
        {
            continue;
        }
        let is_declared = |part: &Part| parts(after).any(|own| own.name == part.name);
        match part
            .filter(|own| !is_declared(own))
            .and_then(|own| own.kept_because.as_ref())
        {
            Some(cause) => context.record.warn(format!(
                "the release {} has left the repository, and stays: {cause}",
                plan.id()
            )),
            None => {
                if !part.is_some_and(|own| own.name.starts_with("HelmRelease")) {
                    context.record.assume(format!(
                        "the release {} is uninstalled, since the change removes it",
                        plan.id()
                    ));
                }
                let uninstall = Action::Helm(HelmPlan {
                    chart: None,
                    ..plan.clone()
                });
                run_action(context, state, &uninstall).await?;
            }
        }
    }
    Ok(())
}

/// Deletes the objects that only the earlier side has, unless their tool would leave them.
pub async fn prune(context: &mut StepContext<'_>, before: &[Step], after: &[Step]) -> StepResult {
    let mut paths = Vec::new();
    let mut removed = Vec::new();
    for (key, object) in mem::take(&mut context.applied_before).0 {
        let find = |steps| parts(steps).find(|part| Some(&part.name) == object.part.as_ref());
        let (earlier, now) = (find(before), find(after));
        if context.applied.0.contains_key(&key)
            || argo::is_hook(&object.manifest)
            || now.is_some_and(|own| own.is_suspended)
        {
            continue;
        }
        let title = object.manifest.title();
        match why_kept(&object.manifest, earlier, now) {
            Some(cause) => context.record.warn(format!(
                "{title} has left the repository, and stays: {cause}"
            )),
            None => {
                paths.push(object.path);
                removed.push(title);
            }
        }
    }
    if !paths.is_empty() {
        let removed = abbreviated_list(removed);
        context
            .record
            .assume(format!("what the change removes is pruned: {removed}"));
        context.wait_for_earlier_changes().await;
        delete::remove_paths(context, paths).await?;
        context.mark_changed();
    }
    Ok(())
}

fn why_kept(object: &Manifest, earlier: Option<&Part>, now: Option<&Part>) -> Option<String> {
    let has = |key, text| object.annotation(key).is_some_and(|own| own.contains(text));
    if has(argo::SYNC_OPTIONS, "Prune=false")
        || has("kustomize.toolkit.fluxcd.io/prune", "disabled")
    {
        return Some("its annotation forbids pruning it".into());
    }
    let sync = now
        .or(earlier)?
        .actions
        .iter()
        .find_map(|action| match action {
            Action::Sync(plan) => Some(plan),
            _ => None,
        })?;
    match now {
        Some(_) => sync.kept_because.clone(),
        // Deleting an Application deletes what it has synced.
        None if sync.has_waves => None,
        None => earlier?.kept_because.clone().or(sync.kept_because.clone()),
    }
}
