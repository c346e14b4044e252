//! Tests webhooks and APIServices: which of them are really called, what Landfall assumes about the
//! rest, and that the API server tries no address other than loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::thread;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use nix::unistd::geteuid;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::project::{APPLY_AGENT, PASSING_CHECK, Project, apply_step, script_step};

const TEST_SCENARIOS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/harness/tests/scenarios");
const VALIDATING: &str = "ValidatingWebhookConfiguration";
const MUTATING: &str = "MutatingWebhookConfiguration";

/// Returns a configuration with one webhook, which is called for `operation` on `resources`.
fn webhook_configuration(
    kind: &str,
    operation: &str,
    resources: &[&str],
    client_config: &Value,
) -> Value {
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": kind,
        "metadata": {"name": "gate"},
        "webhooks": [{
            "name": "gate.example.com",
            "clientConfig": client_config,
            "rules": [{
                "apiGroups": ["*"],
                "apiVersions": ["v1"],
                "operations": [operation],
                "resources": resources,
            }],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }],
    })
}

/// A self-signed certificate for `127.0.0.1`.
struct LoopbackCertificate {
    /// The certificate in the form that a webhook's `caBundle` takes.
    ca_bundle: String,
    /// The TLS settings of a server that presents the certificate.
    server_config: ServerConfig,
}

impl LoopbackCertificate {
    fn generate() -> Self {
        let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(certified.signing_key.serialize_der());

        #[allow(deprecated, reason = "ring is the only provider that is built")]
        let builder =
            ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let server_config = builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certified.cert.der().clone()], key.into())
            .unwrap();

        Self {
            ca_bundle: BASE64.encode(certified.cert.pem()),
            server_config,
        }
    }
}

/// Reads one HTTP request with an AdmissionReview, and denies it. Ignores a request with no body.
fn deny_admission_review(stream: impl Read + Write) {
    let mut stream = BufReader::new(stream);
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
        return;
    };
    let request_body = stream.by_ref().take(length.parse().unwrap());
    let review: Value = serde_json::from_reader(request_body).unwrap();

    let denial = json!({
        "apiVersion": review["apiVersion"],
        "kind": review["kind"],
        "response": {
            "uid": review["request"]["uid"],
            "allowed": false,
            "status": {"message": "really called"},
        },
    });
    let body = denial.to_string();
    let headers = format!(
        "Content-Type: application/json\r\nConnection: close\r\nContent-Length: {}",
        body.len()
    );
    write!(
        stream.get_mut(),
        "HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{body}"
    )
    .unwrap();
}

/// Starts a webhook server on loopback that denies every request, and returns its `clientConfig`.
fn start_denying_webhook() -> Value {
    let certificate = LoopbackCertificate::generate();
    let server_config = Arc::new(certificate.server_config);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}/", listener.local_addr().unwrap());

    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let connection = ServerConnection::new(Arc::clone(&server_config)).unwrap();
            deny_admission_review(StreamOwned::new(connection, stream));
        }
    });
    json!({"url": url, "caBundle": certificate.ca_bundle})
}

/// Returns a step that registers a webhook which validates each new pod.
fn pod_webhook_step(client_config: &Value) -> String {
    let configuration = webhook_configuration(VALIDATING, "CREATE", &["pods"], client_config);
    apply_step(&configuration)
}

#[test]
fn an_assumption_is_in_every_report_of_its_own_variant_and_a_url_on_loopback_is_really_called() {
    let project = Project::new();
    let remote_webhook = pod_webhook_step(&json!({"url": "https://policy.example.com"}));
    let local_webhook = pod_webhook_step(&start_denying_webhook());
    project.add_scenario(
        "assumed",
        "",
        &[&remote_webhook, APPLY_AGENT, PASSING_CHECK],
    );
    project.add_scenario("real", "", &[&local_webhook, APPLY_AGENT, PASSING_CHECK]);
    project.add_scenario(
        "never-asked",
        "",
        &[APPLY_AGENT, &remote_webhook, PASSING_CHECK],
    );

    let assumption =
        "the webhook gate.example.com of validatingwebhookconfiguration/gate allows every request";
    let assumption_line = format!("  assumed: {assumption}");
    let run = project
        .run("run")
        .assert_exit(1, &[&assumption_line, "AdmissionRefused", "really called"]);
    assert_eq!(project.outcomes(), ["passed", "failed", "passed"]);
    assert_eq!(run.count_cluster_starts(), 1);

    let assumption_counts: Vec<usize> = project
        .results()
        .iter()
        .map(|result| result["assumptions"].as_array().unwrap().len())
        .collect();
    assert_eq!(assumption_counts, [1, 0, 0]);

    project.write(
        "lane/a/1/report.json",
        &project.read("reports/latest/report.json"),
    );
    project.run("merge lane --leg a").assert_exit(1, &[]);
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
    let client_config = json!({
        "service": {"name": "server", "namespace": "default"},
        "caBundle": LoopbackCertificate::generate().ca_bundle,
    });
    // The webhook covers the binding of its own server's pod, and a ConfigMap that Helm creates
    // just after the webhook.
    let resources = ["pods", "pods/binding", "configmaps"];
    let webhooks =
        webhook_configuration(MUTATING, "CREATE", &resources, &client_config).to_string();
    project.write("scenarios/webhooks.json", &webhooks);

    project.write(
        "scenarios/chart/Chart.yaml",
        "{apiVersion: v2, name: chart, version: 1.0.0}",
    );
    project.write("scenarios/chart/templates/webhooks.yaml", &webhooks);
    project.write(
        "scenarios/chart/templates/server.yaml",
        include_str!("../scenarios/files/webhook-server.yaml"),
    );
    project.write(
        "scenarios/chart/templates/hook.yaml",
        "{apiVersion: v1, kind: ConfigMap, \
         metadata: {name: late, annotations: {helm.sh/hook: 'post-install,post-upgrade'}}}",
    );

    let helm = "{helm: {chart: chart, namespace: default}}";
    project.add_scenario("helm", "", &[helm, helm, APPLY_AGENT, PASSING_CHECK]);

    let apply_server = "{apply: {files: chart/templates/server.yaml}}";
    let apply_webhook_twice = "{run: 'set -e; for turn in 1 2; do \
        kubectl apply --server-side -f webhooks.json; kubectl create cm c$turn; done'}";
    let steps = [
        apply_server,
        apply_webhook_twice,
        APPLY_AGENT,
        PASSING_CHECK,
    ];
    project.add_scenario("server-side", "", &steps);

    project
        .run("run")
        .assert_exit(0, &["allows every request and changes nothing"]);
}

#[test]
#[ignore = "slow"]
fn a_timeout_names_the_webhook_that_stopped_a_controller() {
    let project = Project::new();
    let client_config = json!({"service": {"name": "s", "namespace": "default"}});
    let webhooks = webhook_configuration(VALIDATING, "DELETE", &["pods"], &client_config);
    let evict_pods = "{node: {nodes: a, taint: 'out:NoExecute'}}";

    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "s"},
        "spec": {"selector": {"app": "s"}, "ports": [{"port": 443}]},
    });
    let with_service = apply_step(&json!([service, webhooks]));
    let steps = [APPLY_AGENT, &with_service, evict_pods, PASSING_CHECK];
    project.add_scenario("stuck", "timeout: 3s", &steps);

    // With no Service, the API server fails the call without making it.
    let without_service = apply_step(&webhooks);
    let steps = [APPLY_AGENT, &without_service, evict_pods, PASSING_CHECK];
    project.add_scenario("no-service", "timeout: 3s", &steps);

    let refusal = "validatingwebhookconfiguration/gate refuses to delete pods: \
        no endpoints available for service default/s";
    let no_pod = format!("{refusal}: it selects no pod");
    let no_service = format!("{refusal}: it does not exist");
    project.run("run").assert_exit(3, &[&no_pod, &no_service]);
}

/// Returns whether one of the assumptions in a result contains `text`.
fn assumptions_mention(result: &Value, text: &str) -> bool {
    result["assumptions"].to_string().contains(text)
}

#[test]
#[ignore = "slow"]
fn a_missing_or_placeholder_ca_bundle_is_an_assumption() {
    let project = Project::new();
    let arguments =
        format!("run {TEST_SCENARIOS}/webhooks.yaml --filter placeholder --filter ready");
    project.run(&arguments).assert_exit(0, &[]);

    let results = project.results();
    assert_eq!(results.len(), 4);
    for result in &results {
        // A CRD with no bundle at all is valid as it stands.
        let is_valid = result["scenario"] == "conversion-webhook" && result["variant"] == "ready";
        assert_eq!(
            assumptions_mention(result, "caBundle"),
            !is_valid,
            "{result}"
        );
    }
}

#[test]
#[ignore = "slow"]
fn what_a_reset_has_deleted_is_no_assumption_of_the_next_variant() {
    let project = Project::new();
    let arguments = format!("run {TEST_SCENARIOS}/webhooks.yaml --filter conversion-webhook");
    project.run(&arguments).assert_exit(0, &[]);

    let assumes_conversion: Vec<bool> = project
        .results()
        .iter()
        .map(|result| assumptions_mention(result, "apiVersion"))
        .collect();
    assert_eq!(assumes_conversion, [true, true, false]);
}

#[test]
#[ignore = "slow"]
fn the_parameters_of_a_policy_dont_reach_the_next_variant() {
    let project = Project::new();
    let arguments = format!("run {TEST_SCENARIOS}/policies.yaml --filter policy-with-parameters");
    project
        .run(&arguments)
        .assert_exit(0, &["would remember the parameters", "3 passed"]);
}

/// Triggers each kind of call that the API server makes: to a webhook, an APIService, a kubelet and
/// a pod. The calls to the kubelet and the pod must fail.
const TRIGGER_CALLS_SCRIPT: &str = "set -ex; kubectl create configmap asked
        kubectl wait apiservice/v1.example.com \
            --for 'jsonpath={.status.conditions[0].reason}=FailedDiscoveryCheck'
        pod=$(kubectl get pods -o 'jsonpath={.items[0].metadata.name}')
        kubectl patch node a --subresource status -p \
            '{\"status\": {\"addresses\": [{\"type\": \"InternalIP\", \
            \"address\": \"192.0.2.2\"}]}}'
        kubectl patch pod \"$pod\" --subresource status -p \
            '{\"status\": {\"podIP\": \"192.0.2.3\", \"podIPs\": [{\"ip\": \"192.0.2.3\"}]}}'
        for call in \"logs $pod\" \"exec $pod -- true\" \"get --raw /api/v1/nodes/a/proxy/\" \
            \"get --raw /api/v1/namespaces/default/pods/$pod/proxy/\"; do
            if kubectl $call; then exit 1; fi
        done";

/// Prints `attempts: N`, the number of attempts to leave a network namespace with only loopback.
///
/// In such a namespace the kernel counts each packet for another address as having no route, and
/// each query to a local resolver as a UDP datagram.
const COUNT_ATTEMPTS_SCRIPT: &str = "awk '$1 == \"Ip:\" || $1 == \"Udp:\" \
        { if (!seen[$1]++) split($0, names); else for (i = 2; i <= NF; i++)
        if (names[i] ~ /^(OutNoRoutes|OutDatagrams)$/) sum += $i } \
        $1 == \"Ip6OutNoRoutes\" { sum += $2 }
        END { print \"attempts: \" sum }' /proc/net/snmp*";

/// Adds a scenario in which everything that the API server might call has an outside address.
fn add_outside_calls_scenario(project: &Project) {
    let create_alias =
        "{run: kubectl create service externalname alias --external-name outside.example.com}";
    let alias = json!({"name": "alias", "namespace": "default"});

    let by_address = json!({"url": "https://192.0.2.1:8443"});
    let by_alias = json!({"service": alias});
    let api_service = json!({
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "metadata": {"name": "v1.example.com"},
        "spec": {
            "group": "example.com",
            "version": "v1",
            "groupPriorityMinimum": 1,
            "versionPriority": 1,
            "service": alias,
        },
    });
    let objects = json!([
        webhook_configuration(VALIDATING, "CREATE", &["configmaps"], &by_address),
        webhook_configuration(MUTATING, "CREATE", &["configmaps"], &by_alias),
        api_service,
    ]);

    let steps = [
        APPLY_AGENT,
        create_alias,
        &apply_step(&objects),
        &script_step(TRIGGER_CALLS_SCRIPT),
        PASSING_CHECK,
    ];
    project.add_scenario("other-calls", "", &steps);
}

#[test]
#[ignore = "needs iproute2, and root or user namespaces"]
fn the_api_server_tries_no_address_but_loopback() {
    let project = Project::new();

    // This first run downloads the tools, which the run without a network could not do.
    project.add_scenario(
        "downloads",
        "",
        &["{run: helm version}", APPLY_AGENT, PASSING_CHECK],
    );
    project.run("run").assert_exit(0, &[]);

    add_outside_calls_scenario(&project);
    let without_network = if geteuid().is_root() {
        "unshare --net"
    } else {
        "unshare --net --map-root-user"
    };
    // After the run, the shell makes one attempt itself, to prove that attempts are counted.
    let setup = format!(
        "ip link set lo up; \"$0\" \"$@\"; {COUNT_ATTEMPTS_SCRIPT}; \
         bash -c ': >/dev/tcp/192.0.2.9/1' 2>&- || {COUNT_ATTEMPTS_SCRIPT}; exit"
    );
    let arguments = format!("run scenarios/all.yaml {TEST_SCENARIOS}/webhooks.yaml");

    let run = project
        .run_in_shell(without_network, &setup, &arguments)
        .assert_exit(0, &["attempts: 0\nattempts: 1\n"]);
    assert!(
        !run.output.contains("Replacing the cluster"),
        "{}",
        run.output
    );
}
