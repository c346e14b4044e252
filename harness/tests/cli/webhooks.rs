//! Webhooks and APIServices: what is called, what is assumed, and that no address but loopback is tried.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::Arc;

use base64::Engine;
use serde_json::{Value, json};

use crate::project::*;

const SCENARIOS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/harness/tests/scenarios");

/// A configuration with one webhook, which is asked about each new object of a resource.
fn configuration(kind: &str, resource: &str, client: Value) -> Value {
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource]});
    let webhook = json!({
        "name": "gate.example.com", "clientConfig": client, "rules": [rule],
        "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "gate"}, "webhooks": [webhook]})
}

/// A certificate for loopback as a `caBundle`, and the settings of a server that has it.
fn certificate() -> (String, rustls::ServerConfig) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    #[allow(deprecated, reason = "ring is the only provider that is built")]
    let builder = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::ring::default_provider().into(),
    );
    let builder = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let config = builder
        .with_single_cert(vec![made.cert.der().clone()], key.into())
        .unwrap();
    (
        base64::engine::general_purpose::STANDARD.encode(made.cert.pem()),
        config,
    )
}

/// Starts a webhook that denies everything, and returns its `clientConfig`.
fn real_webhook() -> Value {
    let (bundle, config) = certificate();
    let config = Arc::new(config);
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let connection = rustls::ServerConnection::new(config.clone()).unwrap();
            let mut stream = BufReader::new(rustls::StreamOwned::new(connection, stream));
            let head: Vec<String> = stream
                .by_ref()
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let Some(length) = head
                .iter()
                .find_map(|line| line.strip_prefix("Content-Length: "))
            else {
                continue;
            };
            let review: Value =
                serde_json::from_reader(stream.by_ref().take(length.parse().unwrap())).unwrap();
            let response = json!({"uid": review["request"]["uid"], "allowed": false, "status": {"message": "really called"}});
            let body =
                json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}).to_string();
            let head = format!(
                "Content-Type: application/json\r\nConnection: close\r\nContent-Length: {}",
                body.len()
            );
            write!(stream.get_mut(), "HTTP/1.1 200 OK\r\n{head}\r\n\r\n{body}").unwrap();
        }
    });
    json!({"url": url, "caBundle": bundle})
}

#[test]
fn an_assumption_is_in_every_report_of_its_own_variant_and_a_url_on_loopback_is_really_called() {
    let project = Project::new();
    let apply = |client| {
        json!({"apply": {"objects": configuration("ValidatingWebhookConfiguration", "pods", client)}}).to_string()
    };
    project
        .scenario(
            "assumed",
            "",
            &[
                &apply(json!({"url": "https://policy.example.com"})),
                APPLY,
                HOLDS,
            ],
        )
        .scenario("real", "", &[&apply(real_webhook()), APPLY, HOLDS])
        .scenario(
            "never-asked",
            "",
            &[
                APPLY,
                &apply(json!({"url": "https://policy.example.com"})),
                HOLDS,
            ],
        );
    let assumption =
        "the webhook gate.example.com of validatingwebhookconfiguration/gate allows every request";
    let run = project.run("run").expect(
        1,
        &[
            &format!("  assumed: {assumption}"),
            "AdmissionRefused",
            "really called",
        ],
    );
    assert_eq!(project.outcomes(), ["passed", "failed", "passed"]);
    assert_eq!(run.said.matches("Started a cluster").count(), 1);
    let counts = project
        .results()
        .into_iter()
        .map(|result| result["assumptions"].as_array().unwrap().len());
    assert_eq!(counts.collect::<Vec<_>>(), [1, 0, 0]);
    project.write(
        "lane/a/1/report.json",
        &project.read("reports/latest/report.json"),
    );
    project.run("merge lane --leg a").expect(1, &[]);
    for report in [
        "reports/latest/junit.xml",
        "reports/latest/report.html",
        "lane/junit.xml",
        "lane/report.json",
    ] {
        assert!(project.read(report).contains(assumption), "{report}");
    }
}

#[test]
fn a_chart_with_its_own_authority_installs_and_upgrades_whatever_its_webhook_covers() {
    let project = Project::new();
    let client =
        json!({"service": {"name": "server", "namespace": "default"}, "caBundle": certificate().0});
    // It covers the binding of its own server's pod, and an object that Helm creates just after it.
    let mut webhooks = configuration("MutatingWebhookConfiguration", "*/*", client);
    webhooks["webhooks"][0]["rules"][0]["resources"] =
        json!(["pods", "pods/binding", "configmaps"]);
    project.write("scenarios/webhooks.json", &webhooks.to_string());
    project.write(
        "scenarios/chart/Chart.yaml",
        "{apiVersion: v2, name: chart, version: 1.0.0}",
    );
    project.write(
        "scenarios/chart/templates/webhooks.yaml",
        &webhooks.to_string(),
    );
    project.write(
        "scenarios/chart/templates/server.yaml",
        include_str!("../scenarios/files/webhook-server.yaml"),
    );
    project.write(
        "scenarios/chart/templates/hook.yaml",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: late, annotations: {helm.sh/hook: 'post-install,post-upgrade'}}}",
    );
    let helm = "{helm: {chart: chart, namespace: default}}";
    let applies_twice = "{run: 'set -e; for turn in 1 2; do kubectl apply --server-side -f webhooks.json; kubectl create cm c$turn; done'}";
    let server = "{apply: {files: chart/templates/server.yaml}}";
    project
        .scenario("helm", "", &[helm, helm, APPLY, HOLDS])
        .scenario("server-side", "", &[server, applies_twice, APPLY, HOLDS]);
    project
        .run("run")
        .expect(0, &["allows every request and changes nothing"]);
}

#[test]
fn a_timeout_names_the_webhook_that_stopped_a_controller() {
    let project = Project::new();
    let mut webhooks = configuration(
        "ValidatingWebhookConfiguration",
        "pods",
        json!({"service": {"name": "s", "namespace": "default"}}),
    );
    webhooks["webhooks"][0]["rules"][0]["operations"] = json!(["DELETE"]);
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "s"}, "spec": {"selector": {"app": "s"}, "ports": [{"port": 443}]}});
    let apply = json!({"apply": {"objects": [service, webhooks]}}).to_string();
    project.scenario(
        "stuck",
        "timeout: 3s",
        &[
            APPLY,
            &apply,
            "{node: {nodes: a, taint: 'out:NoExecute'}}",
            HOLDS,
        ],
    );
    // With no Service, the API server fails the call without making it.
    let apply = json!({"apply": {"objects": webhooks}}).to_string();
    project.scenario(
        "no-service",
        "timeout: 3s",
        &[
            APPLY,
            &apply,
            "{node: {nodes: a, taint: 'out:NoExecute'}}",
            HOLDS,
        ],
    );
    let refusal = "validatingwebhookconfiguration/gate refuses to delete pods: no endpoints available for service default/s";
    project.run("run").expect(
        3,
        &[
            &format!("{refusal}: it selects no pod"),
            &format!("{refusal}: it does not exist"),
        ],
    );
}

#[test]
fn a_missing_or_placeholder_ca_bundle_is_an_assumption() {
    let project = Project::new();
    project
        .run(&format!(
            "run {SCENARIOS}/webhooks.yaml --filter placeholder --filter ready"
        ))
        .expect(0, &[]);
    assert_eq!(project.results().len(), 4);
    for result in project.results() {
        // A CRD with no bundle at all is valid as it stands.
        let is_valid = result["scenario"] == "conversion-webhook" && result["variant"] == "ready";
        assert_eq!(
            result["assumptions"].to_string().contains("caBundle"),
            !is_valid,
            "{result}"
        );
    }
}

#[test]
fn what_a_reset_has_deleted_is_no_assumption_of_the_next_variant() {
    let project = Project::new();
    project
        .run(&format!(
            "run {SCENARIOS}/webhooks.yaml --filter conversion-webhook"
        ))
        .expect(0, &[]);
    let converts = project
        .results()
        .into_iter()
        .map(|result| result["assumptions"].to_string().contains("apiVersion"));
    assert_eq!(converts.collect::<Vec<_>>(), [true, true, false]);
}

#[test]
fn the_parameters_of_a_policy_dont_reach_the_next_variant() {
    let project = Project::new();
    let run = project.run(&format!(
        "run {SCENARIOS}/policies.yaml --filter policy-with-parameters"
    ));
    run.expect(0, &["would remember the parameters", "3 passed"]);
}

#[test]
#[ignore = "needs iproute2, and root or user namespaces"]
fn the_api_server_tries_no_address_but_loopback() {
    let project = Project::new();
    project
        .scenario("downloads", "", &["{run: helm version}", APPLY, HOLDS])
        .run("run")
        .expect(0, &[]);

    let by_address = configuration(
        "ValidatingWebhookConfiguration",
        "configmaps",
        json!({"url": "https://192.0.2.1:8443"}),
    );
    let by_alias = configuration(
        "MutatingWebhookConfiguration",
        "configmaps",
        json!({"service": {"name": "alias", "namespace": "default"}}),
    );
    let api_service = json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.example.com"},
        "spec": {"group": "example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "service": {"name": "alias", "namespace": "default"}},
    });
    let alias =
        "{run: kubectl create service externalname alias --external-name outside.example.com}";
    let apply = json!({"apply": {"objects": [by_address, by_alias, api_service]}}).to_string();
    let calls = r#"set -ex; kubectl create configmap asked
        kubectl wait apiservice/v1.example.com --for 'jsonpath={.status.conditions[0].reason}=FailedDiscoveryCheck'
        pod=$(kubectl get pods -o 'jsonpath={.items[0].metadata.name}')
        kubectl patch node a --subresource status -p '{"status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.2"}]}}'
        kubectl patch pod "$pod" --subresource status -p '{"status": {"podIP": "192.0.2.3", "podIPs": [{"ip": "192.0.2.3"}]}}'
        for call in "logs $pod" "exec $pod -- true" "get --raw /api/v1/nodes/a/proxy/" "get --raw /api/v1/namespaces/default/pods/$pod/proxy/"; do
            if kubectl $call; then exit 1; fi
        done"#;
    project.scenario(
        "other-calls",
        "",
        &[APPLY, alias, &apply, &run_step(calls), HOLDS],
    );

    // With loopback alone, the kernel counts each packet for another address, and each query to a local resolver.
    let counters = r#"awk '$1 == "Ip:" || $1 == "Udp:" { if (!seen[$1]++) split($0, names); else for (i = 2; i <= NF; i++)
        if (names[i] ~ /^(OutNoRoutes|OutDatagrams)$/) sum += $i } $1 == "Ip6OutNoRoutes" { sum += $2 }
        END { print "attempts: " sum }' /proc/net/snmp*"#;
    let setup = format!(
        r#"ip link set lo up; "$0" "$@"; {counters}; bash -c ': >/dev/tcp/192.0.2.9/1' 2>&- || {counters}; exit"#
    );
    let wrapper = if nix::unistd::geteuid().is_root() {
        "unshare --net"
    } else {
        "unshare --net --map-root-user"
    };
    let arguments = format!("run scenarios/all.yaml {SCENARIOS}/webhooks.yaml");
    let run = project
        .run_after(wrapper, &setup, &arguments)
        .expect(0, &["attempts: 0\nattempts: 1\n"]);
    assert!(!run.said.contains("Replacing the cluster"), "{}", run.said);
}
