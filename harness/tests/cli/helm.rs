//! Tests the `helm` and `bundle` steps: where charts come from, how unused values are reported, and
//! when new CRDs are served. The chart repository and the registry are mocks on loopback.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::{fs, thread};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::project::{AGENT_MANIFEST, PASSING_CHECK, Project, SAMPLE_CHART, run_shell};

/// A step that passes if the sample chart was installed as the release `w` in the namespace `own`,
/// with the value `pool=b`.
const RELEASE_CHECK: &str = "{expect: {scheduled: {workloads: own/ds/w, nodes: b, only: true}}}";
const OCI_MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
/// Enough CRDs that the API server is still busy with the last one when the client has sent it.
const CRD_COUNT: usize = 40;

/// The body that the mock server returns for each URL path.
type Routes = HashMap<String, Vec<u8>>;

fn oci_digest(content: &[u8]) -> String {
    let hex: String = Sha256::digest(content)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    format!("sha256:{hex}")
}

/// Returns the entry by which an OCI manifest refers to one part of a chart.
fn oci_descriptor(media_type_suffix: &str, content: &[u8]) -> Value {
    json!({
        "mediaType": format!("application/vnd.cncf.helm.{media_type_suffix}"),
        "digest": oci_digest(content),
        "size": content.len(),
    })
}

/// Returns the routes that offer `archive` as version 1.0.0 of the chart `sample`, both in a chart
/// repository and in an OCI registry.
fn chart_routes(archive: Vec<u8>) -> Routes {
    let chart = json!({
        "apiVersion": "v2",
        "name": "sample",
        "version": "1.0.0",
        "urls": ["sample.tgz"],
    });
    let index = json!({"apiVersion": "v1", "entries": {"sample": [chart]}});
    let config = chart.to_string().into_bytes();
    let manifest = json!({
        "schemaVersion": 2,
        "config": oci_descriptor("config.v1+json", &config),
        "layers": [oci_descriptor("chart.content.v1.tar+gzip", &archive)],
    });
    let manifest = manifest.to_string().into_bytes();

    HashMap::from([
        ("/index.yaml".to_owned(), index.to_string().into_bytes()),
        ("/sample.tgz".to_owned(), archive.clone()),
        ("/v2/sample/manifests/1.0.0".to_owned(), manifest.clone()),
        (
            format!("/v2/sample/manifests/{}", oci_digest(&manifest)),
            manifest,
        ),
        (format!("/v2/sample/blobs/{}", oci_digest(&config)), config),
        (
            format!("/v2/sample/blobs/{}", oci_digest(&archive)),
            archive,
        ),
    ])
}

/// Answers one HTTP request. Write errors are ignored, because the client may have disconnected.
fn answer_request(mut stream: TcpStream, routes: &Routes) {
    let head: Vec<String> = BufReader::new(&stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let request_line = head.first().map(String::as_str).unwrap_or_default();
    let mut words = request_line.split(' ');
    let method = words.next().unwrap_or_default();
    let path = words.next().unwrap_or_default();

    let (status, body) = match routes.get(path) {
        Some(body) => ("200 OK", body.as_slice()),
        None => ("404 Not Found", &[][..]),
    };
    let headers = format!(
        "Content-Type: {OCI_MANIFEST_TYPE}\r\nDocker-Content-Digest: {}\r\nContent-Length: {}",
        oci_digest(body),
        body.len()
    );
    let _ = write!(
        stream,
        "HTTP/1.1 {status}\r\n{headers}\r\nConnection: close\r\n\r\n"
    );
    if method != "HEAD" {
        let _ = stream.write_all(body);
    }
}

/// Starts a server on loopback that offers the chart `archive`, and returns its `host:port`.
fn start_chart_server(archive: Vec<u8>) -> String {
    let routes = chart_routes(archive);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            answer_request(stream, &routes);
        }
    });
    address
}

/// Writes a bundle in the old layout, which lists its components in `recipe.yaml`, to `old/`.
fn write_old_bundle(project: &Project, server: &str) {
    let recipe = json!({
        "componentRefs": [{
            "name": "w",
            "namespace": "own",
            "chart": "sample",
            "source": format!("http://{server}"),
            "version": "1.0.0",
        }],
    });
    project.write("old/recipe.yaml", &recipe.to_string());
    project.write("old/w/values.yaml", "pool: b");
    project.write("old/w/manifests/agent.yaml", AGENT_MANIFEST);
}

/// Writes a bundle in the new layout, which has a numbered folder for each component, to `new/`.
fn write_new_bundle(project: &Project, server: &str) {
    project.write(
        "new/001-w/upstream.env",
        &format!("# pinned\nCHART='oci://{server}/sample'\nREPO=''\nVERSION='1.0.0'\n"),
    );
    project.write(
        "new/001-w/install.sh",
        "helm upgrade --install w \"${CHART}\" \\\n  --namespace own \\\n  -f values.yaml",
    );
    project.write("new/001-w/values.yaml", "pool: a");
    project.write("new/001-w/cluster-values.yaml", "pool: b");
}

#[test]
fn charts_come_from_archives_repositories_registries_and_bundles() {
    let project = Project::new();
    let archive = project.path("scenarios/sample.tgz");
    run_shell(&format!(
        "tar -czf '{}' -C '{SAMPLE_CHART}/..' chart",
        archive.display()
    ));
    let server = start_chart_server(fs::read(archive).unwrap());
    write_old_bundle(&project, &server);
    write_new_bundle(&project, &server);

    let helm_step =
        |source: &str| format!("{{helm: {{{source}, release: w, namespace: own, set: pool=b}}}}");
    let from_archive = helm_step("chart: sample.tgz");
    let from_repository = helm_step(&format!("chart: sample, repo: 'http://{server}'"));
    let from_registry = helm_step(&format!("chart: 'oci://{server}/sample', version: 1.0.0"));
    let absent_version = helm_step(&format!(
        "chart: sample, repo: 'http://{server}', version: 2.0.0"
    ));

    project.add_scenario("archive", "", &[&from_archive, RELEASE_CHECK]);
    project.add_scenario("repository", "", &[&from_repository, RELEASE_CHECK]);
    project.add_scenario("registry", "", &[&from_registry, RELEASE_CHECK]);
    project.add_scenario(
        "old-bundle",
        "",
        &["{bundle: ../old}", RELEASE_CHECK, PASSING_CHECK],
    );
    project.add_scenario("new-bundle", "", &["{bundle: ../new}", RELEASE_CHECK]);
    project.add_scenario("absent", "", &[&absent_version, RELEASE_CHECK]);

    project
        .run("run")
        .assert_exit(3, &["the chart sample could not be pulled", "2.0.0"]);
    assert_eq!(
        project.outcomes(),
        ["passed", "passed", "passed", "passed", "passed", "error"]
    );
}

#[test]
fn a_value_that_goes_nowhere_is_named_with_its_place_and_cause() {
    let project = Project::new();
    project.write(
        "scenarios/values.yaml",
        "pool: a\nexporter:\n  port: 9500\naffinity: {a: 1, b: [x]}\n",
    );
    let helm_step = |fields: &str| format!("{{helm: {{chart: '{SAMPLE_CHART}', {fields}}}}}");
    let unused_values = helm_step("values: values.yaml, set: 'sub.color=blue,extra.hostPid=true'");
    let missing_value = helm_step("set: pool=null");
    project.add_scenario(
        "dropped",
        "",
        &[&unused_values, "{expect: {valuesConsumed: {}}}"],
    );
    project.add_scenario("broken", "", &[&missing_value, PASSING_CHECK]);

    let phrases = [
        "affinity, given at scenarios/values.yaml:4: the chart of release sample never reads it",
        "exporter.port, given at scenarios/values.yaml:3: \
         unused only because its feature is off: exporter.enabled is false",
        "sub.color, given at scenarios/all.yaml:7",
        "Did you mean sub.colour?",
        "warning: release sample: unknown field \"spec.template.spec.hostPid\"",
        "no field spec.template.spec.hostPid in daemonset/sample",
        "a pool is needed",
    ];
    project.run("run").assert_exit(1, &phrases);
    let results = project.results();
    assert_eq!(results[0]["findings"].as_array().unwrap().len(), 4);
}

/// Returns the CRD of the kind `K{index}` in the API group `group`.
fn crd(group: &str, index: usize) -> Value {
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("k{index}s.{group}")},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"kind": format!("K{index}"), "plural": format!("k{index}s")},
            "versions": [{
                "name": "v1",
                "served": true,
                "storage": true,
                "schema": {"openAPIV3Schema": {"type": "object"}},
            }],
        },
    })
}

/// Returns a YAML stream of [`CRD_COUNT`] CRDs in the API group `group`.
fn crd_manifest(group: &str) -> String {
    (0..CRD_COUNT)
        .map(|index| format!("---\n{}\n", crd(group, index)))
        .collect()
}

/// Writes a chart to `chart/` that has CRDs in three places: `crds/` (the group `early`), a
/// template (`late`) and a disabled subchart (`off`). It fails to render unless every early kind is
/// served.
fn write_chart_with_crds(project: &Project) {
    let subchart = "dependencies: [{name: off-by-default, version: 1.0.0, condition: extra}]";
    project.write(
        "chart/Chart.yaml",
        &format!("apiVersion: v2\nname: chart\nversion: 1.0.0\n{subchart}"),
    );
    project.write("chart/values.yaml", "extra: false");
    project.write("chart/crds/all.yaml", &crd_manifest("early.example.com"));
    project.write(
        "chart/templates/late.yaml",
        &crd_manifest("late.example.com"),
    );

    // The 40 in this template is `CRD_COUNT`.
    let require_early_kinds = "{{ range until 40 }}\
        {{ if not ($.Capabilities.APIVersions.Has (printf \"early.example.com/v1/K%d\" .)) }}
        {{ fail \"rendered too early\" }}{{ end }}{{ end }}";
    project.write("chart/templates/needs.yaml", require_early_kinds);

    project.write(
        "chart/charts/off-by-default/Chart.yaml",
        "{apiVersion: v2, name: off-by-default, version: 1.0.0}",
    );
    project.write(
        "chart/charts/off-by-default/crds/all.yaml",
        &crd_manifest("off.example.com"),
    );
}

/// Returns a step that passes if the API group `{group}.example.com` serves exactly `count` kinds.
fn served_kinds_check(group: &str, count: usize) -> String {
    format!(
        "{{run: 'test $(kubectl api-resources --api-group {group}.example.com -o name | wc -l) \
         = {count}'}}"
    )
}

#[test]
fn new_kinds_are_served_before_a_chart_renders_and_before_the_next_step() {
    let project = Project::new();
    write_chart_with_crds(&project);
    project.write("scripted.yaml", &crd_manifest("scripted.example.com"));

    let steps = [
        "{helm: {chart: ../chart}}",
        &served_kinds_check("late", CRD_COUNT),
        &served_kinds_check("off", 0),
        "{run: 'test $(helm history chart | grep -c chart-1.0.0) = 1 && \
         kubectl create -f ../scripted.yaml'}",
        &served_kinds_check("scripted", CRD_COUNT),
        "{expect: {nodeLabel: {nodes: a, rule: kubernetes.io/hostname=a}}}",
    ];
    project.add_scenario("kinds", "", &steps);

    project.run("run").assert_exit(0, &["1 passed"]);
}
