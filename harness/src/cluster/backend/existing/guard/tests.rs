//! Tests the guard's decisions against a mock API server, which holds a few objects that existed
//! before the case.

use std::convert::Infallible;

use bytes::Bytes;
use http::{Method, Request, Response};
use kube::client::Body;
use serde_json::{Value, json};

use super::decision::{Decision, WritePolicy};
use super::request::stores_nothing;
use crate::cluster::backend::existing::ledger::Ledger;
use crate::cluster::client::api::Api;
use crate::k8s::objects::Meta;
use crate::k8s::target::Target;
use crate::model::observation::builder::yaml;

const JSON: &str = "application/json";
const YAML: &str = "application/yaml";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

// The API paths of the namespace `shared`, which the case did not create.
const APPS: &str = "/apis/apps/v1/namespaces/shared";
const BATCH: &str = "/apis/batch/v1/namespaces/shared";
const CORE: &str = "/api/v1/namespaces/shared";

/// The mock cluster's objects, by collection. The case created the namespace `mine`, and the
/// objects whose UID is `mine`.
const STORED_OBJECTS: &str = "
/apis/apps/v1/namespaces/shared/replicasets:
  - metadata: {name: orphan, uid: a, labels: {app: web}}
    spec: {selector: {matchLabels: {app: served}}}
  - metadata:
      name: held
      uid: b
      labels: {app: held}
      ownerReferences: [{controller: true, uid: x}]
    spec: {selector: {matchLabels: {app: held}}}
/apis/apps/v1/namespaces/shared/deployments:
  - metadata: {name: theirs, uid: c}
    spec: {selector: {matchLabels: {app: theirs}}}
/apis/apps/v1/namespaces/shared/controllerrevisions:
  - metadata: {name: history, uid: d, labels: {app: old}}
/apis/batch/v1/namespaces/shared/jobs:
  - metadata: {name: own, uid: mine}
    spec: {selector: {matchLabels: {job: own}}}
/api/v1/namespaces/shared/pods:
  - metadata: {name: bare, uid: e, labels: {app: bare}}
  - metadata: {name: own, uid: mine, labels: {app: own}}
    spec: {containers: []}
/api/v1/namespaces/shared/services:
  - metadata: {name: theirs, uid: f}
  - metadata: {name: own, uid: mine}
/api/v1/namespaces/shared/endpoints:
  - metadata: {name: manual, uid: g}
  - metadata: {name: own, uid: h}
/api/v1/namespaces/shared/persistentvolumeclaims: &claims
  - metadata: {name: data-db-0, namespace: shared, uid: i}
    spec: {storageClassName: wanted}
  - metadata: {name: classless, namespace: shared, uid: l}
    spec: {}
/api/v1/persistentvolumeclaims: *claims
/api/v1/namespaces/mine/persistentvolumeclaims:
  - metadata: {name: own, namespace: mine}
    spec: {storageClassName: none}
/api/v1/persistentvolumes:
  - metadata: {name: free, uid: j}
    spec: {storageClassName: disk}
  - metadata: {name: bound, uid: k}
    spec: {storageClassName: taken, claimRef: {uid: x}}
  - metadata: {name: kept, uid: m}
    spec: {storageClassName: taken, claimRef: {namespace: mine, name: old-db-0}}
/apis/storage.k8s.io/v1/storageclasses:
  - metadata: {name: disk, annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}";

/// Returns a client for a mock API server that serves [`STORED_OBJECTS`]. The server answers every
/// dry run with `dry_run_response`, and panics at any real write.
fn mock_api(dry_run_response: Response<Bytes>) -> Api {
    let service = tower::service_fn(move |request: Request<Body>| {
        let response = mock_response(&request, &dry_run_response);
        async move { Ok::<_, Infallible>(response.map(Body::from)) }
    });
    kube::Client::new(service, "default").into()
}

fn mock_response(request: &Request<Body>, dry_run_response: &Response<Bytes>) -> Response<Bytes> {
    let path = request.uri().path();
    let target = Target::parse(path).unwrap();

    if request.method() != Method::GET {
        assert!(request.uri().query().unwrap().starts_with("dryRun=All"));
        return dry_run_response.clone();
    }
    if path.contains("forbidden") {
        return build_response(403, "forbidden");
    }

    let stored = yaml(STORED_OBJECTS);
    let items = stored[&target.collection]
        .as_array()
        .cloned()
        .unwrap_or_default();
    let Some(name) = target.name.as_deref() else {
        return build_response(200, json!({"metadata": {}, "items": items}).to_string());
    };
    match items.iter().find(|item| item["metadata"]["name"] == name) {
        Some(item) => build_response(200, item.to_string()),
        None => build_response(404, "not found"),
    }
}

fn build_response(status: u16, body: impl Into<Bytes>) -> Response<Bytes> {
    Response::builder()
        .status(status)
        .body(body.into())
        .unwrap()
}

/// `request_line` is a method and a path, such as `GET /api/v1/nodes`.
fn build_request(request_line: &str, content_type: &str, body: &'static [u8]) -> Request<Bytes> {
    let (method, path) = request_line.split_once(' ').unwrap();
    Request::builder()
        .method(method)
        .uri(path)
        .header("content-type", content_type)
        .body(body.into())
        .unwrap()
}

/// Describes the guard's decision on `request`. A refusal is cut off at its first semicolon.
async fn decide(request: Request<Bytes>, dry_run_response: Response<Bytes>) -> String {
    let namespace = Meta {
        name: "mine".into(),
        uid: "mine".into(),
        ..Meta::default()
    };
    let ledger = Ledger::default();
    ledger.open();
    ledger.record_write("/api/v1/namespaces", Some(namespace));

    let api = mock_api(dry_run_response);
    let policy = WritePolicy {
        api: &api,
        ledger: &ledger,
    };
    let target = Target::parse(request.uri().path()).unwrap();

    match policy.decide(&request, &target).await {
        Ok(Decision::Allow) => "allowed".into(),
        Ok(Decision::Refuse(reason)) => reason.split(';').next().unwrap().into(),
        Ok(Decision::DryRunFailed(response)) => {
            format!("the server's {}", response.status().as_u16())
        }
        Err(error) => error.message,
    }
}

/// Describes the decision on a write whose dry run returns `object`. The request's body can't be
/// decoded, so the guard has to rely on the dry run.
async fn decide_write(request_line: &str, object: &Value) -> String {
    let request = build_request(request_line, PROTOBUF, b"k8s\0opaque");
    decide(request, build_response(200, object.to_string())).await
}

async fn assert_write(request_line: &str, object: &Value, expected: &str) {
    let decision = decide_write(request_line, object).await;
    assert_eq!(decision, expected, "{request_line} {object}");
}

/// Checks the decision on deleting a Job that the case created.
async fn assert_deletion(query: &str, content_type: &str, body: &'static [u8], expected: &str) {
    let request_line = format!("DELETE {BATCH}/jobs/own{query}");
    let request = build_request(&request_line, content_type, body);
    let decision = decide(request, Response::default()).await;
    assert_eq!(decision, expected, "{query} {body:?}");
}

fn object(name: &str, spec: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": yaml(spec)})
}

/// Builds a workload named `db` that selects the label `app`.
fn workload(app: &str, extra_spec: &str) -> Value {
    let spec =
        format!("{{selector: {{matchLabels: {{app: {app}}}}}, template: {{}}, {extra_spec}}}");
    object("db", &spec)
}

fn with_app_label(app: &str, mut object: Value) -> Value {
    object["metadata"]["labels"] = json!({"app": app});
    object
}

fn stateful_set(claim_template: &str) -> Value {
    workload("x", &format!("volumeClaimTemplates: [{claim_template}]"))
}

fn autoscaler(deployment: &str) -> Value {
    let spec = format!("{{scaleTargetRef: {{kind: Deployment, name: {deployment}}}}}");
    object("h", &spec)
}

fn storage_class(is_default: &str) -> Value {
    let annotations = json!({"storageclass.kubernetes.io/is-default-class": is_default});
    json!({"metadata": {"annotations": annotations}})
}

#[tokio::test]
async fn controller_may_not_adopt_preexisting_objects() {
    let adopts_replica_set = "it would adopt replicaset/orphan";
    let adopts_pod = "it would adopt pod/bare";
    let adopts_revision = "it would adopt controllerrevision/history";

    let create = format!("POST {APPS}/deployments");
    assert_write(&create, &workload("web", ""), adopts_replica_set).await;
    assert_write(&create, &workload("held", ""), "allowed").await;
    assert_write(&create, &workload("bare", ""), "allowed").await;

    let patch = format!("PATCH {APPS}/deployments/db");
    let spec =
        "{selector: {matchExpressions: [{key: app, operator: In, values: [web]}]}, template: {}}";
    assert_write(&patch, &object("db", spec), adopts_replica_set).await;

    let create = format!("POST {APPS}/daemonsets");
    assert_write(&create, &workload("bare", ""), adopts_pod).await;
    assert_write(&create, &workload("own", ""), "allowed").await;

    let create = format!("POST {APPS}/statefulsets");
    assert_write(&create, &workload("old", ""), adopts_revision).await;

    let replace = format!("PUT {APPS}/replicasets/db");
    assert_write(&replace, &workload("bare", ""), adopts_pod).await;

    let create = format!("POST {CORE}/replicationcontrollers");
    let spec = "{selector: {app: bare}, template: {}}";
    assert_write(&create, &object("db", spec), adopts_pod).await;

    let create = format!("POST {BATCH}/jobs");
    let job_spec = "{manualSelector: true, selector: {matchLabels: {app: bare}}, template: {}}";
    assert_write(&create, &object("db", job_spec), adopts_pod).await;

    let create = format!("POST {BATCH}/cronjobs");
    let spec = format!("{{schedule: '', jobTemplate: {{spec: {job_spec}}}}}");
    assert_write(&create, &object("db", &spec), adopts_pod).await;
}

#[tokio::test]
async fn object_may_not_join_or_change_preexisting_objects() {
    let create = format!("POST {CORE}/pods");
    let patch = format!("PATCH {CORE}/pods/own");
    let selected_pod = with_app_label("served", object("own", "{containers: []}"));
    let other_pod = with_app_label("other", object("own", "{containers: []}"));
    let expected = "it would be adopted by replicaset/orphan";
    assert_write(&create, &selected_pod, expected).await;
    assert_write(&patch, &selected_pod, expected).await;
    assert_write(&create, &other_pod, "allowed").await;

    let create = format!("POST {APPS}/replicasets");
    let replica_set = with_app_label("theirs", workload("x", ""));
    let expected = "it would be adopted by deployment/theirs";
    assert_write(&create, &replica_set, expected).await;

    let create = format!("POST {CORE}/services");
    let expected = "it would adopt endpoints/manual";
    assert_write(&create, &object("manual", "{}"), expected).await;

    let replace = format!("PUT {CORE}/services/own");
    assert_write(&replace, &object("own", "{}"), "allowed").await;

    let create = format!("POST {CORE}/endpoints");
    let expected = "it would change service/theirs";
    assert_write(&create, &object("theirs", "{}"), expected).await;

    let create = "POST /apis/autoscaling/v2/namespaces/shared/horizontalpodautoscalers";
    let expected = "it would change deployment/theirs";
    assert_write(create, &autoscaler("theirs"), expected).await;
    assert_write(create, &autoscaler("later"), "allowed").await;
}

#[tokio::test]
async fn write_may_not_bind_preexisting_storage_even_from_case_namespace() {
    let binds_free_volume = "it would adopt persistentvolume/free";
    let binds_reserved_volume = "it would adopt persistentvolume/kept";
    let binds_claim = "it would adopt persistentvolumeclaim/data-db-0";
    let claims = "/api/v1/namespaces/mine/persistentvolumeclaims";

    let create = format!("POST {claims}");
    let claim = object("old-db-0", "{storageClassName: other}");
    assert_write(&create, &claim, binds_reserved_volume).await;
    let claim = object("new", "{storageClassName: taken}");
    assert_write(&create, &claim, "allowed").await;

    let claim = object("new", "{storageClassName: disk}");
    assert_write(&format!("PATCH {claims}/new"), &claim, binds_free_volume).await;
    let claim = object("own", "{storageClassName: none, volumeName: free}");
    assert_write(&format!("PATCH {claims}/own"), &claim, binds_free_volume).await;

    let create = "POST /api/v1/namespaces/mine/pods";
    let spec =
        "{containers: [], volumes: [{name: v, ephemeral: {volumeClaimTemplate: {spec: {}}}}]}";
    assert_write(create, &object("new", spec), binds_free_volume).await;

    let create = "POST /apis/apps/v1/namespaces/mine/statefulsets";
    let template = "{metadata: {name: old}, spec: {storageClassName: other}}";
    assert_write(create, &stateful_set(template), binds_reserved_volume).await;

    let create = format!("POST {APPS}/statefulsets");
    let template = "{metadata: {name: logs}, spec: {}}";
    assert_write(&create, &stateful_set(template), binds_free_volume).await;
    let template = "{metadata: {name: logs}, spec: {storageClassName: ''}}";
    assert_write(&create, &stateful_set(template), "allowed").await;
    let template = "{metadata: {name: data}, spec: {}}";
    assert_write(&create, &stateful_set(template), binds_claim).await;

    let create = "POST /apis/storage.k8s.io/v1/storageclasses";
    let expected = "it would change persistentvolumeclaim/classless";
    assert_write(create, &storage_class("true"), expected).await;
    assert_write(create, &storage_class("false"), "allowed").await;

    let create = "POST /api/v1/persistentvolumes";
    let spec = "{storageClassName: wanted}";
    assert_write(create, &object("new", spec), binds_claim).await;
    let spec = "{storageClassName: wanted, claimRef: {namespace: mine, name: own}}";
    assert_write(create, &object("new", spec), "allowed").await;
}

#[tokio::test]
async fn only_objects_created_by_case_may_be_changed() {
    let cases = [
        (
            format!("PATCH {APPS}/deployments/theirs/scale"),
            "deployments/theirs was there before",
        ),
        (
            format!("POST {CORE}/pods/%62are/eviction"),
            "pods/bare was there before",
        ),
        (
            format!("DELETE {CORE}/pods"),
            "some of these pods may have been there before",
        ),
        (
            format!("POST {CORE}/bindings"),
            "Landfall can't tell which pod it binds, so use the pod's `binding` subresource",
        ),
        (
            "PATCH /api/v1/%6eodes/a/status".into(),
            "on an existing cluster, Landfall never changes a node",
        ),
        (format!("POST {CORE}/pods/own/eviction"), "allowed"),
        (format!("POST {CORE}/configmaps"), "allowed"),
        ("DELETE /api/v1/namespaces/mine/pods".into(), "allowed"),
    ];
    for (request_line, expected) in cases {
        assert_write(&request_line, &Value::Null, expected).await;
    }
}

#[tokio::test]
async fn orphaning_deletion_is_refused_in_every_encoding() {
    let orphans = "what it orphans would outlast the scenario";
    let unreadable = "Landfall can't read the options of this deletion";

    assert_deletion("", JSON, br#"{"orphanDependents" : true}"#, orphans).await;
    assert_deletion(
        "",
        JSON,
        br#"{"propagationPolicy": "Background"}"#,
        "allowed",
    )
    .await;
    assert_deletion("", YAML, b"propagationPolicy: Orphan", orphans).await;
    assert_deletion("", PROTOBUF, b"k8s\0\x12\x02\x18\x01", orphans).await;
    assert_deletion("", PROTOBUF, b"k8s\0\x12\x0c\x22\x0aBackground", "allowed").await;

    assert_deletion("?orphanDependents=1", "", b"", orphans).await;
    assert_deletion("?propagationPolicy=Foreground", "", b"", "allowed").await;
    // A Job's pods are orphaned by default.
    assert_deletion("", "", b"", orphans).await;

    assert_deletion("", "application/cbor", b"\xa0", unreadable).await;
    assert_deletion("", PROTOBUF, b"{}", unreadable).await;
}

#[tokio::test]
async fn write_is_not_allowed_if_parsing_or_lookup_fails() {
    let create = format!("POST {APPS}/deployments");
    let unreadable_objects = [
        json!({}),
        json!({"metadata": {"name": "no spec"}}),
        json!("text"),
    ];
    for object in unreadable_objects {
        let decision = decide_write(&create, &object).await;
        assert!(decision.starts_with("Landfall can't tell what it would adopt"));
    }

    let request = build_request(&create, PROTOBUF, b"");
    let decision = decide(request, build_response(422, "")).await;
    assert_eq!(decision, "the server's 422");

    let create = "POST /apis/apps/v1/namespaces/forbidden/deployments";
    let decision = decide_write(create, &workload("x", "")).await;
    assert!(decision.contains("403"));

    for path in [
        "/api/v1/namespaces/mine/../shared/pods",
        "/api/v1/namespaces/mine//pods",
        "/version",
    ] {
        assert_eq!(Target::parse(path), None);
    }
}

#[test]
fn only_reads_dry_runs_and_connections_need_no_decision() {
    let passes = |request_line: &str| stores_nothing(&build_request(request_line, "", b""));

    assert!(passes("GET /api/v1/nodes"));
    assert!(passes(&format!("POST {CORE}/pods?x=1&dryRun=All")));
    assert!(passes(&format!("POST {CORE}/pods/bare/exec")));

    assert!(!passes(&format!("DELETE {CORE}/pods/bare?dryRun=All")));
    assert!(!passes(&format!("POST {CORE}/pods?x=dryRun=All")));
    assert!(!passes("POST /api/v1/nodes/a/proxy/run?dryRun=All"));
    assert!(!passes("POST /apis/a.io/v1/things/a/exec"));
}

/// Returns the namespace, plural, name and subresource of `path`. A missing part is empty.
fn target_parts(path: &str) -> [String; 4] {
    let target = Target::parse(path).unwrap();
    [
        target.namespace.unwrap_or_default(),
        target.plural,
        target.name.unwrap_or_default(),
        target.subresource.unwrap_or_default(),
    ]
}

#[test]
fn namespace_is_distinguished_from_objects_in_it() {
    assert_eq!(
        target_parts("/api/v1/namespaces/a"),
        ["", "namespaces", "a", ""]
    );
    assert_eq!(
        target_parts("/api/v1/namespaces/a/finalize"),
        ["", "namespaces", "a", "finalize"]
    );
    assert_eq!(
        target_parts("/api/v1/namespaces/a/pods"),
        ["a", "pods", "", ""]
    );
    assert_eq!(
        target_parts("/apis/apps/v1/namespaces/a/sets/b/scale"),
        ["a", "sets", "b", "scale"]
    );
}
