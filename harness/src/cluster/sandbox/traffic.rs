//! What a sandboxed program has asked of the API server.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use http::{Method, StatusCode, Uri};

use crate::k8s::rbac::MissingRight;
use crate::k8s::target::Target;

#[derive(Default)]
pub struct Traffic(Mutex<State>);

#[derive(Default)]
struct State {
    /// For each right that it has lacked, the requests that have not been allowed since.
    refusals: BTreeMap<MissingRight, HashSet<RequestId>>,
    /// The plural name of each resource that it has written, with the object's name if it gave one.
    writes: HashSet<(String, Option<String>)>,
    run: Run,
}

/// What has happened since the program was last started.
#[derive(Default)]
struct Run {
    /// The paths that it has listed or watched.
    collections: HashSet<String>,
    last_first_request: Option<Instant>,
    /// The paths of the Leases that it has asked about.
    leases: BTreeSet<String>,
    has_written_lease: bool,
}

/// The method and path of a request, and whether it is a watch.
type RequestId = (Method, String, bool);

impl Traffic {
    pub(super) fn record(
        &self,
        method: &Method,
        uri: &Uri,
        status: StatusCode,
        missing_right: Option<MissingRight>,
    ) {
        let mut state = self.state();
        let mut query = uri.query().unwrap_or_default().split('&');
        let is_watch = query.any(|parameter| matches!(parameter, "watch=true" | "watch=1"));
        let request = (method.clone(), uri.path().to_owned(), is_watch);
        if let Some(right) = missing_right {
            state.refusals.entry(right).or_default().insert(request);
        } else if status.is_success() {
            for requests in state.refusals.values_mut() {
                requests.remove(&request);
            }
        }

        let target = Target::parse(uri.path());
        let is_listing = method.is_safe() && target.as_ref().is_none_or(|own| own.name.is_none());
        let is_new = is_listing && state.run.collections.insert(uri.path().into());
        if is_new || state.run.last_first_request.is_none() {
            state.run.last_first_request = Some(Instant::now());
        }

        let Some(target) = target else {
            return;
        };
        let is_write = !method.is_safe() && status.is_success();
        let is_node_lease = target.namespace.as_deref() == Some("kube-node-lease");
        if target.is_resource("coordination.k8s.io", "leases") && !is_node_lease {
            state.run.leases.extend(target.object_path());
            state.run.has_written_lease |= is_write;
        }
        if is_write {
            state.writes.insert((target.plural, target.name));
        }
    }

    /// Returns when the program last listed something for the first time, as one does that is still
    /// filling its caches. `None` means that it has made no request since it started.
    pub fn last_first_request(&self) -> Option<Instant> {
        self.state().run.last_first_request
    }

    /// Returns each right that it has lacked, and whether one of those requests has never succeeded.
    pub fn missing_rights(&self) -> Vec<(MissingRight, bool)> {
        let state = self.state();
        let refusals = state.refusals.iter();
        refusals
            .map(|(right, requests)| (right.clone(), !requests.is_empty()))
            .collect()
    }

    /// Whether it has written the object `name` of a resource. `None` stands for any object.
    pub fn has_written(&self, plural: &str, name: Option<&str>) -> bool {
        let state = self.state();
        let mut writes = state.writes.iter();
        writes
            .any(|(resource, own)| resource == plural && (name.is_none() || own.as_deref() == name))
    }

    /// Forgets a program that has stopped, and returns the paths of the Leases that it held.
    pub fn end_run(&self) -> BTreeSet<String> {
        let run = std::mem::take(&mut self.state().run);
        if run.has_written_lease {
            run.leases
        } else {
            BTreeSet::new()
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
