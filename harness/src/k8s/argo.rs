//! The order in which Argo CD syncs an Application's objects.

use super::manifest::Manifest;

pub const SYNC_WAVE: &str = "argocd.argoproj.io/sync-wave";
pub const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";
/// The API server's limit on all the annotations of an object.
const MAX_ANNOTATION_BYTES: usize = 256 * 1024;
const HOOK: &str = "argocd.argoproj.io/hook";
const HELM_WEIGHT: &str = "helm.sh/hook-weight";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    PreSync,
    Sync,
    PostSync,
}

/// Returns the phases in which an object is applied. A hook for tests or deletion has none.
pub fn phases(object: &Manifest) -> Vec<Phase> {
    if !is_hook(object) {
        return vec![Phase::Sync];
    }
    // An object's own hook displaces Helm's.
    let events: Vec<&str> = match object.annotation(HOOK) {
        Some(events) => events.split(',').map(str::trim).collect(),
        None => object.hook_events().collect(),
    };
    let names = [
        (
            Phase::PreSync,
            &["PreSync", "pre-install", "pre-upgrade"][..],
        ),
        (Phase::Sync, &["Sync"]),
        (
            Phase::PostSync,
            &["PostSync", "post-install", "post-upgrade"],
        ),
    ];
    let has_phase = |(_, names): &(Phase, &[&str])| names.iter().any(|name| events.contains(name));
    names
        .into_iter()
        .filter(has_phase)
        .map(|(phase, _)| phase)
        .collect()
}

pub fn is_hook(object: &Manifest) -> bool {
    object.annotation(HOOK).is_some() || object.hook_events().any(|event| event != "crd-install")
}

pub fn wave(object: &Manifest) -> i64 {
    let text = object
        .annotation(SYNC_WAVE)
        .or(object.annotation(HELM_WEIGHT));
    text.and_then(|text| text.trim().parse().ok()).unwrap_or(0)
}

/// Whether a hook is deleted once the sync has succeeded.
pub fn is_deleted_on_success(hook: &Manifest) -> bool {
    let policies = [
        "argocd.argoproj.io/hook-delete-policy",
        "helm.sh/hook-delete-policy",
    ]
    .map(|key| hook.annotation(key));
    policies
        .into_iter()
        .flatten()
        .any(|own| own.contains("HookSucceeded") || own.contains("hook-succeeded"))
}

/// Names a hook that leaves its name to the API server, so that it can be awaited and deleted.
pub fn name_hook(object: &mut serde_json::Value) {
    let metadata = &object["metadata"];
    if let (Some(prefix), None) = (metadata["generateName"].as_str(), metadata["name"].as_str()) {
        object["metadata"]["name"] = format!("{prefix}hook").into();
    }
}

/// Whether sync options keep Argo CD from copying an object into its last-applied annotation.
pub fn avoids_annotation(options: &str) -> bool {
    options.contains("ServerSideApply=true") || options.contains("Replace=true")
}

/// Whether the API server would refuse an object that Argo CD applies on the client's side.
pub fn is_too_large_to_annotate(object: &Manifest) -> bool {
    !object
        .annotation(SYNC_OPTIONS)
        .is_some_and(avoids_annotation)
        && object.body.to_string().len() > MAX_ANNOTATION_BYTES
}

/// Whether sync options have Argo CD delete and create an object that it can't change.
pub fn recreates(options: &str) -> bool {
    options.contains("Force=true")
}
