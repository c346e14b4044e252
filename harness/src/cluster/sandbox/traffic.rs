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
    /// The paths of the Leases that it has written.
    leases: BTreeSet<String>,
    /// The path of the Lease that it last found missing, which names the one that it then creates.
    missing_lease: Option<String>,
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
        } else if status != StatusCode::UNAUTHORIZED && !status.is_server_error() {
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
            let run = &mut state.run;
            match target.object_path() {
                Some(path) if status == StatusCode::NOT_FOUND => run.missing_lease = Some(path),
                path if is_write => run.leases.extend(path.or(run.missing_lease.take())),
                _ => {}
            }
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

    /// Returns each right that it has lacked at any time.
    pub fn refused_rights(&self) -> Vec<MissingRight> {
        self.state().refusals.keys().cloned().collect()
    }

    /// Returns the rights for want of which a request was refused, and has not been allowed since.
    pub fn missing_rights(&self) -> Vec<MissingRight> {
        let state = self.state();
        let refusals = state
            .refusals
            .iter()
            .filter(|(_, requests)| !requests.is_empty());
        refusals.map(|(right, _)| right.clone()).collect()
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
        std::mem::take(&mut self.state().run).leases
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/a/leases";

    fn record(traffic: &Traffic, method: Method, name: &str, status: u16) {
        let uri = format!("{LEASES}{name}").parse().unwrap();
        let right = (status == 403).then(|| MissingRight::Grant(name.into()));
        traffic.record(&method, &uri, StatusCode::from_u16(status).unwrap(), right);
    }

    #[test]
    fn a_program_holds_only_the_leases_that_it_has_written() {
        let traffic = Traffic::default();
        record(&traffic, Method::GET, "/read", 200);
        record(&traffic, Method::PUT, "/lost", 409);
        record(&traffic, Method::PUT, "/renewed", 200);
        record(&traffic, Method::GET, "/created", 404);
        record(&traffic, Method::POST, "", 201);

        let held = ["created", "renewed"].map(|name| format!("{LEASES}/{name}"));
        assert_eq!(traffic.end_run(), held.into());
    }

    #[test]
    fn a_right_is_missing_until_its_request_gets_past_rbac() {
        let traffic = Traffic::default();
        record(&traffic, Method::GET, "/a", 403);
        record(&traffic, Method::GET, "/b", 200);
        assert_eq!(traffic.missing_rights().len(), 1);

        record(&traffic, Method::GET, "/a", 404);
        assert_eq!(traffic.missing_rights(), []);
        assert_eq!(traffic.refused_rights().len(), 1);
    }
}
