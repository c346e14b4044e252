//! The guard's decisions, against a stand-in for the API server that holds a few objects of somebody else's.

use std::convert::Infallible;

use bytes::Bytes;
use http::{Request, Response};
use kube::client::Body;
use serde_json::{Value, json};

use super::decision::{Decision, WritePolicy};
use super::request::{Target, is_harmless};
use crate::cluster::backend::existing::ledger::Ledger;
use crate::cluster::client::api::Api;
use crate::k8s::objects::Meta;
use crate::model::observation::builder::yaml;

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const APPS: &str = "/apis/apps/v1/namespaces/shared";
const CORE: &str = "/api/v1/namespaces/shared";

/// By collection. The case made the namespace `mine`, and the objects whose UID is `mine`.
const STORED: &str = "
/apis/apps/v1/namespaces/shared/replicasets:
  - {metadata: {name: orphan, uid: a, labels: {app: web}}, spec: {selector: {matchLabels: {app: served}}}}
  - {metadata: {name: held, uid: b, labels: {app: held}, ownerReferences: [{controller: true, uid: x}]},
     spec: {selector: {matchLabels: {app: held}}}}
/apis/apps/v1/namespaces/shared/deployments:
  - {metadata: {name: theirs, uid: c}, spec: {selector: {matchLabels: {app: theirs}}}}
/apis/apps/v1/namespaces/shared/controllerrevisions: [{metadata: {name: history, uid: d, labels: {app: old}}}]
/apis/batch/v1/namespaces/shared/jobs: [{metadata: {name: own, uid: mine}, spec: {selector: {matchLabels: {job: own}}}}]
/api/v1/namespaces/shared/pods:
  - {metadata: {name: bare, uid: e, labels: {app: bare}}}
  - {metadata: {name: own, uid: mine, labels: {app: own}}, spec: {containers: []}}
/api/v1/namespaces/shared/services: [{metadata: {name: theirs, uid: f}}, {metadata: {name: own, uid: mine}}]
/api/v1/namespaces/shared/endpoints: [{metadata: {name: manual, uid: g}}, {metadata: {name: own, uid: h}}]
/api/v1/namespaces/shared/persistentvolumeclaims: &claims
  - {metadata: {name: data-db-0, namespace: shared, uid: i}, spec: {storageClassName: wanted}}
  - {metadata: {name: classless, namespace: shared, uid: l}, spec: {}}
/api/v1/persistentvolumeclaims: *claims
/api/v1/namespaces/mine/persistentvolumeclaims: [{metadata: {name: own, namespace: mine}, spec: {storageClassName: none}}]
/api/v1/persistentvolumes:
  - {metadata: {name: free, uid: j}, spec: {storageClassName: disk}}
  - {metadata: {name: bound, uid: k}, spec: {storageClassName: taken, claimRef: {uid: x}}}
  - {metadata: {name: kept, uid: m}, spec: {storageClassName: taken, claimRef: {namespace: mine, name: old-db-0}}}
/apis/storage.k8s.io/v1/storageclasses:
  - {metadata: {name: disk, annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}}";

/// It answers a dry run with `would_be`, and panics at any real write.
fn api(would_be: Response<Bytes>) -> Api {
    let answer = move |request: Request<Body>| {
        let stored = yaml(STORED);
        let path = request.uri().path();
        let target = Target::of(path).unwrap();
        let items = stored[&target.collection]
            .as_array()
            .cloned()
            .unwrap_or_default();
        let (status, body) = match &target.name {
            _ if request.method() != "GET" => {
                assert!(request.uri().query().unwrap().starts_with("dryRun=All"));
                (would_be.status().as_u16(), would_be.body().clone())
            }
            _ if path.contains("forbidden") => (403, "forbidden".into()),
            None => (
                200,
                json!({"metadata": {}, "items": items}).to_string().into(),
            ),
            Some(name) => match items.iter().find(|item| item["metadata"]["name"] == **name) {
                Some(item) => (200, item.to_string().into()),
                None => (404, "not found".into()),
            },
        };
        async move {
            Ok::<_, Infallible>(
                Response::builder()
                    .status(status)
                    .body(Body::from(body))
                    .unwrap(),
            )
        }
    };
    kube::Client::new(tower::service_fn(answer), "default").into()
}

fn request(line: &str, content_type: &str, body: &'static [u8]) -> Request<Bytes> {
    let (method, path) = line.split_once(' ').unwrap();
    Request::builder()
        .method(method)
        .uri(path)
        .header("content-type", content_type)
        .body(body.into())
        .unwrap()
}

async fn outcome(request: Request<Bytes>, would_be: Response<Bytes>) -> String {
    let ledger = Ledger::default();
    ledger.open();
    ledger.record(
        "/api/v1/namespaces",
        Some(Meta {
            name: "mine".into(),
            uid: "mine".into(),
            ..Meta::default()
        }),
    );
    let target = Target::of(request.uri().path()).unwrap();
    match (WritePolicy {
        api: &api(would_be),
        ledger: &ledger,
    })
    .decide(&request, &target)
    .await
    {
        Ok(Decision::Allow) => "allowed".into(),
        Ok(Decision::Refuse(objection)) => objection.split(';').next().unwrap().into(),
        Ok(Decision::PassOnRefusal(answer)) => format!("the server's {}", answer.status().as_u16()),
        Err(fault) => fault.message,
    }
}

/// The body is one that the guard could not decode.
async fn write(line: &str, would_be: Value) -> String {
    outcome(
        request(line, PROTOBUF, b"k8s\0opaque"),
        Response::new(would_be.to_string().into()),
    )
    .await
}

fn named(name: &str, spec: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": yaml(spec)})
}

fn workload(app: &str, more: &str) -> Value {
    named(
        "db",
        &format!("{{selector: {{matchLabels: {{app: {app}}}}}, template: {{}}, {more}}}"),
    )
}

fn labelled(app: &str, mut object: Value) -> Value {
    object["metadata"]["labels"] = json!({"app": app});
    object
}

#[tokio::test]
async fn a_controller_may_not_adopt_what_is_somebody_elses() {
    let by_expression =
        "{selector: {matchExpressions: [{key: app, operator: In, values: [web]}]}, template: {}}";
    let manual_job = "{manualSelector: true, selector: {matchLabels: {app: bare}}, template: {}}";
    let cases = [
        (
            format!("POST {APPS}/deployments"),
            workload("web", ""),
            "it would adopt replicaset/orphan",
        ),
        (
            format!("PATCH {APPS}/deployments/db"),
            named("db", by_expression),
            "it would adopt replicaset/orphan",
        ),
        (
            format!("POST {APPS}/deployments"),
            workload("held", ""),
            "allowed",
        ),
        (
            format!("POST {APPS}/deployments"),
            workload("bare", ""),
            "allowed",
        ),
        (
            format!("POST {APPS}/daemonsets"),
            workload("bare", ""),
            "it would adopt pod/bare",
        ),
        (
            format!("POST {APPS}/daemonsets"),
            workload("own", ""),
            "allowed",
        ),
        (
            format!("POST {APPS}/statefulsets"),
            workload("old", ""),
            "it would adopt controllerrevision/history",
        ),
        (
            format!("PUT {APPS}/replicasets/db"),
            workload("bare", ""),
            "it would adopt pod/bare",
        ),
        (
            format!("POST {CORE}/replicationcontrollers"),
            named("db", "{selector: {app: bare}, template: {}}"),
            "it would adopt pod/bare",
        ),
        (
            "POST /apis/batch/v1/namespaces/shared/jobs".into(),
            named("db", manual_job),
            "it would adopt pod/bare",
        ),
        (
            "POST /apis/batch/v1/namespaces/shared/cronjobs".into(),
            named(
                "db",
                &format!("{{schedule: '', jobTemplate: {{spec: {manual_job}}}}}"),
            ),
            "it would adopt pod/bare",
        ),
    ];
    for (line, object, expected) in cases {
        assert_eq!(
            write(&line, object.clone()).await,
            expected,
            "{line} {object}"
        );
    }
}

#[tokio::test]
async fn an_object_may_not_join_or_steer_somebody_elses() {
    let pod = |app| labelled(app, named("own", "{containers: []}"));
    let scaler = |name: &str| {
        named(
            "h",
            &format!("{{scaleTargetRef: {{kind: Deployment, name: {name}}}}}"),
        )
    };
    let scalers = "POST /apis/autoscaling/v2/namespaces/shared/horizontalpodautoscalers";
    let cases = [
        (
            format!("POST {CORE}/pods"),
            pod("served"),
            "it would be adopted by replicaset/orphan",
        ),
        (
            format!("PATCH {CORE}/pods/own"),
            pod("served"),
            "it would be adopted by replicaset/orphan",
        ),
        (format!("POST {CORE}/pods"), pod("other"), "allowed"),
        (
            format!("POST {APPS}/replicasets"),
            labelled("theirs", workload("x", "")),
            "it would be adopted by deployment/theirs",
        ),
        (
            format!("POST {CORE}/services"),
            named("manual", "{}"),
            "it would adopt endpoints/manual",
        ),
        (
            format!("PUT {CORE}/services/own"),
            named("own", "{}"),
            "allowed",
        ),
        (
            format!("POST {CORE}/endpoints"),
            named("theirs", "{}"),
            "it would change service/theirs",
        ),
        (
            scalers.into(),
            scaler("theirs"),
            "it would change deployment/theirs",
        ),
        (scalers.into(), scaler("later"), "allowed"),
    ];
    for (line, object, expected) in cases {
        assert_eq!(
            write(&line, object.clone()).await,
            expected,
            "{line} {object}"
        );
    }
}

#[tokio::test]
async fn no_write_binds_somebody_elses_volume_or_claim_even_from_the_cases_own_namespace() {
    let claims = "/api/v1/namespaces/mine/persistentvolumeclaims";
    let set = |claim: &str| workload("x", &format!("volumeClaimTemplates: [{claim}]"));
    let ephemeral =
        "{containers: [], volumes: [{name: v, ephemeral: {volumeClaimTemplate: {spec: {}}}}]}";
    let binds = "it would adopt persistentvolume/free";
    let binds_reserved = "it would adopt persistentvolume/kept";
    let classes = "POST /apis/storage.k8s.io/v1/storageclasses";
    let class = |is_default| json!({"metadata": {"annotations": {"storageclass.kubernetes.io/is-default-class": is_default}}});
    let cases = [
        (
            format!("POST {claims}"),
            named("old-db-0", "{storageClassName: other}"),
            binds_reserved,
        ),
        (
            "POST /apis/apps/v1/namespaces/mine/statefulsets".into(),
            set("{metadata: {name: old}, spec: {storageClassName: other}}"),
            binds_reserved,
        ),
        (
            classes.into(),
            class("true"),
            "it would change persistentvolumeclaim/classless",
        ),
        (classes.into(), class("false"), "allowed"),
        (
            format!("PATCH {claims}/new"),
            named("new", "{storageClassName: disk}"),
            binds,
        ),
        (
            format!("PATCH {claims}/own"),
            named("own", "{storageClassName: none, volumeName: free}"),
            binds,
        ),
        (
            format!("POST {claims}"),
            named("new", "{storageClassName: taken}"),
            "allowed",
        ),
        (
            "POST /api/v1/namespaces/mine/pods".into(),
            named("new", ephemeral),
            binds,
        ),
        (
            format!("POST {APPS}/statefulsets"),
            set("{metadata: {name: logs}, spec: {}}"),
            binds,
        ),
        (
            format!("POST {APPS}/statefulsets"),
            set("{metadata: {name: logs}, spec: {storageClassName: ''}}"),
            "allowed",
        ),
        (
            format!("POST {APPS}/statefulsets"),
            set("{metadata: {name: data}, spec: {}}"),
            "it would adopt persistentvolumeclaim/data-db-0",
        ),
        (
            "POST /api/v1/persistentvolumes".into(),
            named("new", "{storageClassName: wanted}"),
            "it would adopt persistentvolumeclaim/data-db-0",
        ),
        (
            "POST /api/v1/persistentvolumes".into(),
            named(
                "new",
                "{storageClassName: wanted, claimRef: {namespace: mine, name: own}}",
            ),
            "allowed",
        ),
    ];
    for (line, object, expected) in cases {
        assert_eq!(
            write(&line, object.clone()).await,
            expected,
            "{line} {object}"
        );
    }
}

#[tokio::test]
async fn only_what_the_case_made_may_be_changed() {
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
    for (line, expected) in cases {
        assert_eq!(write(&line, Value::Null).await, expected, "{line}");
    }
}

#[tokio::test]
async fn a_deletion_that_orphans_is_refused_in_every_encoding() {
    let orphans = "what it orphans would outlast the scenario";
    let unreadable = "Landfall can't read the options of this deletion";
    let cases: [(&str, &str, &[u8], &str); 10] = [
        (
            "",
            "application/json",
            br#"{"orphanDependents" : true}"#,
            orphans,
        ),
        (
            "",
            "application/json",
            br#"{"propagationPolicy": "Background"}"#,
            "allowed",
        ),
        (
            "",
            "application/yaml",
            b"propagationPolicy: Orphan",
            orphans,
        ),
        ("", PROTOBUF, b"k8s\0\x12\x02\x18\x01", orphans),
        ("", PROTOBUF, b"k8s\0\x12\x0c\x22\x0aBackground", "allowed"),
        ("?orphanDependents=1", "", b"", orphans),
        ("?propagationPolicy=Foreground", "", b"", "allowed"),
        ("", "", b"", orphans),
        ("", "application/cbor", b"\xa0", unreadable),
        ("", PROTOBUF, b"{}", unreadable),
    ];
    for (query, content_type, body, expected) in cases {
        let deletion = request(
            &format!("DELETE /apis/batch/v1/namespaces/shared/jobs/own{query}"),
            content_type,
            body,
        );
        assert_eq!(
            outcome(deletion, Response::default()).await,
            expected,
            "{query} {body:?}"
        );
    }
}

#[tokio::test]
async fn what_cant_be_read_or_looked_up_is_not_allowed() {
    let create = format!("POST {APPS}/deployments");
    for answer in [
        json!({}),
        json!({"metadata": {"name": "no spec"}}),
        json!("text"),
    ] {
        assert!(
            write(&create, answer)
                .await
                .starts_with("Landfall can't tell what it would adopt")
        );
    }
    let refusal = Response::builder().status(422).body(Bytes::new()).unwrap();
    assert_eq!(
        outcome(request(&create, PROTOBUF, b""), refusal).await,
        "the server's 422"
    );
    assert!(
        write(
            "POST /apis/apps/v1/namespaces/forbidden/deployments",
            workload("x", "")
        )
        .await
        .contains("403")
    );
    for path in [
        "/api/v1/namespaces/mine/../shared/pods",
        "/api/v1/namespaces/mine//pods",
        "/version",
    ] {
        assert_eq!(Target::of(path), None);
    }
}

#[test]
fn only_reads_dry_runs_and_connections_pass_unjudged() {
    let passes = |line: &str| is_harmless(&request(line, "", b""));
    assert!(passes("GET /api/v1/nodes") && passes(&format!("POST {CORE}/pods?x=1&dryRun=All")));
    assert!(passes(&format!("POST {CORE}/pods/bare/exec")));
    assert!(
        !passes(&format!("DELETE {CORE}/pods/bare?dryRun=All"))
            && !passes(&format!("POST {CORE}/pods?x=dryRun=All"))
    );
    assert!(
        !passes("POST /api/v1/nodes/a/proxy/run?dryRun=All")
            && !passes("POST /apis/a.io/v1/things/a/exec")
    );
}

#[test]
fn a_namespace_is_told_from_what_is_in_it() {
    let parts = |path| {
        let Target {
            namespace,
            plural,
            name,
            subresource,
            ..
        } = Target::of(path).unwrap();
        [namespace, Some(plural), name, subresource].map(Option::unwrap_or_default)
    };
    assert_eq!(parts("/api/v1/namespaces/a"), ["", "namespaces", "a", ""]);
    assert_eq!(
        parts("/api/v1/namespaces/a/finalize"),
        ["", "namespaces", "a", "finalize"]
    );
    assert_eq!(parts("/api/v1/namespaces/a/pods"), ["a", "pods", "", ""]);
    assert_eq!(
        parts("/apis/apps/v1/namespaces/a/sets/b/scale"),
        ["a", "sets", "b", "scale"]
    );
}
