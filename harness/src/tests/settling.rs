//! The cache and the settler against a mock API server. Tokio's clock is paused, so backoff and
//! timeouts take no real time.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http::{Request, Response};
use kube::client::Body;
use serde_json::{Value, json};

use crate::cluster::client::api::Api;
use crate::cluster::watch::{Actors, ClusterCache, Settler};
use crate::k8s::objects::Objects;
use crate::model::observation::Observation;
use crate::util::error::Result;

const TIMEOUT: Duration = Duration::from_secs(60);
/// A paused clock moves only while every task sleeps, so a loop of instant answers would stop time.
const LATENCY: Duration = Duration::from_millis(200);

/// A status that makes the mock stall.
const NO_ANSWER: u16 = 0;

/// What the mock is asked.
struct Call<'a> {
    /// The last segment of the path, such as `pods`.
    resource: &'a str,
    /// The version that a watch starts from. `None` for a list.
    watch_from: Option<&'a str>,
}

/// Starts a cache on a mock that answers with a status and a body. Where `answer` returns `None`, a
/// list is empty and a watch stays silent.
fn cache(answer: impl Fn(Call) -> Option<(u16, Value)> + Send + 'static) -> ClusterCache {
    let service = tower::service_fn(move |request: Request<Body>| {
        let uri = request.uri();
        let mut parameters = uri.query().unwrap_or_default().split('&');
        let watch_from =
            parameters.find_map(|parameter| parameter.strip_prefix("resourceVersion="));
        let resource = uri.path().rsplit('/').next().unwrap();
        let reply = match answer(Call {
            resource,
            watch_from,
        }) {
            None if watch_from.is_none() => Some(list(&[])),
            reply => reply,
        };
        async move {
            tokio::time::sleep(LATENCY).await;
            let Some((status, body)) = reply.filter(|(status, _)| *status != NO_ANSWER) else {
                return std::future::pending().await;
            };
            let body = Body::from(format!("{body}\n").into_bytes());
            Ok::<_, Infallible>(Response::builder().status(status).body(body).unwrap())
        }
    });
    let api = Api::from(kube::Client::new(service, "default"));
    ClusterCache::start(api.clone(), api)
}

fn list(items: &[Value]) -> (u16, Value) {
    (
        200,
        json!({"metadata": {"resourceVersion": "1"}, "items": items}),
    )
}

fn failure(code: u16, message: &str) -> (u16, Value) {
    (
        code,
        json!({"kind": "Status", "status": "Failure", "code": code, "message": message}),
    )
}

fn pod(name: &str, version: &str) -> Value {
    json!({
        "metadata": {"name": name, "namespace": "default", "uid": name, "resourceVersion": version},
        "spec": {"containers": []},
    })
}

async fn wait_for(cache: &ClusterCache, holds: impl Fn(&Objects) -> bool) -> Result<()> {
    let waiting = cache.wait_for(|objects| holds(objects).then_some(()));
    tokio::time::timeout(TIMEOUT, waiting)
        .await
        .expect("the wait should end without a timeout")
}

#[tokio::test(start_paused = true)]
async fn a_list_that_fails_for_a_moment_is_tried_again() {
    let attempts = AtomicUsize::new(0);
    let cache = cache(move |call| match call {
        Call {
            resource: "pods",
            watch_from: None,
        } => match attempts.fetch_add(1, Ordering::Relaxed) {
            0..3 => Some(failure(500, "etcd is electing a leader")),
            _ => Some(list(&[pod("a", "1")])),
        },
        _ => None,
    });
    wait_for(&cache, |objects| objects.pods.contains_key("a"))
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_keeps_failing_or_is_refused_ends_every_wait_with_the_cause() {
    for (code, expected_attempts) in [(500, 6), (403, 1)] {
        let attempts = Arc::new(AtomicUsize::new(0));
        let counter = attempts.clone();
        let cache = cache(move |call| {
            if call.resource != "pods" || call.watch_from.is_none() {
                return None;
            }
            counter.fetch_add(1, Ordering::Relaxed);
            Some(failure(code, "not today"))
        });
        let error = wait_for(&cache, |_| false).await.unwrap_err();
        assert_eq!(
            error.message,
            format!("the API server answered GET /api/v1/pods with {code}: not today")
        );
        assert_eq!(attempts.load(Ordering::Relaxed), expected_attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_that_cant_be_decoded_is_an_error_and_is_not_skipped() {
    let lists = AtomicUsize::new(0);
    let cache = cache(move |call| {
        let undecodable = json!({"metadata": {"name": 7}});
        match (call.resource, call.watch_from) {
            ("pods", None) if lists.fetch_add(1, Ordering::Relaxed) > 0 => {
                Some(list(&[undecodable]))
            }
            ("pods", Some(_)) => Some((200, json!({"type": "ADDED", "object": undecodable}))),
            _ => None,
        }
    });
    let error = wait_for(&cache, |_| false).await.unwrap_err();
    assert!(
        error
            .message
            .contains("no usable answer to GET /api/v1/pods"),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn an_error_event_of_any_code_leads_to_a_new_list() {
    let lists = AtomicUsize::new(0);
    let cache = cache(move |call| match (call.resource, call.watch_from) {
        ("pods", None) if lists.fetch_add(1, Ordering::Relaxed) > 0 => Some(list(&[pod("a", "2")])),
        ("pods", Some(_)) => Some((
            200,
            json!({"type": "ERROR", "object": failure(504, "too large").1}),
        )),
        _ => None,
    });
    wait_for(&cache, |objects| objects.pods.contains_key("a"))
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_list_that_is_never_answered_ends_every_wait_with_the_cause() {
    let cache = cache(|call| (call.resource == "pods").then_some((NO_ANSWER, Value::Null)));
    let waiting = cache.wait_for(|_| None::<()>);
    let error = tokio::time::timeout(TIMEOUT * 10, waiting)
        .await
        .unwrap()
        .unwrap_err();
    assert!(
        error
            .message
            .ends_with("GET /api/v1/pods: deadline has elapsed"),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_left_while_the_watch_had_expired_is_still_a_disruption() {
    let lists = AtomicUsize::new(0);
    let cache = cache(move |call| match (call.resource, call.watch_from) {
        ("pods", None) if lists.fetch_add(1, Ordering::Relaxed) == 0 => {
            Some(list(&[pod("old", "1")]))
        }
        ("pods", None) => Some(list(&[pod("listed", "3")])),
        ("pods", Some("1")) if lists.load(Ordering::Relaxed) == 1 => {
            Some((200, json!({"type": "ADDED", "object": pod("brief", "2")})))
        }
        ("pods", Some("2")) => Some((
            200,
            json!({"type": "ERROR", "object": failure(410, "too old").1}),
        )),
        _ => None,
    });
    wait_for(&cache, |objects| objects.pods.contains_key("listed"))
        .await
        .unwrap();
    let disrupted: Vec<String> = cache
        .take_disruptions()
        .into_iter()
        .map(|disruption| disruption.workload)
        .collect();
    assert_eq!(disrupted, ["default/pod/brief", "default/pod/old"]);
}

/// Kubelets that have this much left to do, for ever.
struct Kubelets(Option<&'static str>);

impl Actors for Kubelets {
    fn pending_work(&self, _: &Observation) -> Option<String> {
        self.0.map(String::from)
    }

    async fn confirm(&self, _: &mut Observation) -> Result<Option<String>> {
        Ok(None)
    }

    fn on_wait(&self, _: &str) {}
}

async fn settle(cache: &ClusterCache, kubelets: Kubelets) -> Result<Observation> {
    Settler::new(cache, TIMEOUT, &kubelets).settle().await
}

#[tokio::test(start_paused = true)]
async fn a_cluster_without_resource_slices_settles() {
    let cache =
        cache(|call| (call.resource == "resourceslices").then(|| failure(404, "no such kind")));
    let observation = settle(&cache, Kubelets(None)).await.unwrap();
    assert!(observation.objects.slices.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_cluster_does_not_settle_while_an_actor_has_work_to_do() {
    let error = settle(&cache(|_| None), Kubelets(Some("a kubelet to report")))
        .await
        .unwrap_err();
    assert_eq!(
        error.message,
        "the cluster did not settle within 1m: still waiting for a kubelet to report"
    );
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_lags_behind_the_api_server_does_not_settle() {
    // The pod is missing from the cache's list, and its watch never tells of it.
    let lists = AtomicUsize::new(0);
    let cache = cache(move |call| {
        let is_pod_list = call.resource == "pods" && call.watch_from.is_none();
        (is_pod_list && lists.fetch_add(1, Ordering::Relaxed) > 0)
            .then(|| list(&[pod("unseen", "2")]))
    });
    wait_for(&cache, |objects| objects.slices.is_some())
        .await
        .unwrap();
    let error = settle(&cache, Kubelets(None)).await.unwrap_err();
    assert!(
        error
            .message
            .ends_with("the scheduler to look at default/pod/unseen"),
        "{error}"
    );
}
