//! Charts from archives, repositories and registries on loopback, and what is said of values.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::project::*;

const CHART: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/harness/tests/scenarios/files/chart"
);
const LANDS: &str = "{expect: {scheduled: {workloads: own/ds/w, nodes: b, only: true}}}";

fn digest(content: &[u8]) -> String {
    Sha256::digest(content)
        .iter()
        .fold("sha256:".into(), |text, byte| format!("{text}{byte:02x}"))
}

/// Serves the archive as version 1.0.0 of `sample`, in a chart repository and in a registry. Returns the address.
fn serve(archive: Vec<u8>) -> String {
    const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
    let chart =
        json!({"apiVersion": "v2", "name": "sample", "version": "1.0.0", "urls": ["sample.tgz"]});
    let config = chart.to_string().into_bytes();
    let blob = |format: &str, content: &[u8]| json!({"mediaType": format!("application/vnd.cncf.helm.{format}"), "digest": digest(content), "size": content.len()});
    let manifest = json!({"schemaVersion": 2, "config": blob("config.v1+json", &config), "layers": [blob("chart.content.v1.tar+gzip", &archive)]});
    let manifest = manifest.to_string().into_bytes();
    let files: HashMap<String, Vec<u8>> = [
        (
            "/index.yaml".into(),
            json!({"apiVersion": "v1", "entries": {"sample": [chart]}})
                .to_string()
                .into_bytes(),
        ),
        ("/sample.tgz".into(), archive.clone()),
        ("/v2/sample/manifests/1.0.0".into(), manifest.clone()),
        (
            format!("/v2/sample/manifests/{}", digest(&manifest)),
            manifest,
        ),
        (format!("/v2/sample/blobs/{}", digest(&config)), config),
        (format!("/v2/sample/blobs/{}", digest(&archive)), archive),
    ]
    .into();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let request: Vec<String> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let words: Vec<&str> = request
                .first()
                .map_or(vec!["", ""], |line| line.split(' ').collect());
            let (status, body) = files
                .get(words[1])
                .map_or(("404 Not Found", &[][..]), |body| ("200 OK", body));
            let head = format!(
                "Content-Type: {MANIFEST}\r\nDocker-Content-Digest: {}\r\nContent-Length: {}",
                digest(body),
                body.len()
            );
            let _ = write!(
                stream,
                "HTTP/1.1 {status}\r\n{head}\r\nConnection: close\r\n\r\n"
            );
            let _ = stream.write_all(if words[0] == "HEAD" { &[] } else { body });
        }
    });
    address
}

#[test]
fn charts_come_from_archives_repositories_registries_and_bundles() {
    let project = Project::new();
    let archive = project.path("scenarios/sample.tgz");
    shell(&format!(
        "tar -czf '{}' -C '{CHART}/..' chart",
        archive.display()
    ));
    let server = serve(std::fs::read(archive).unwrap());
    let helm =
        |chart: &str| format!("{{helm: {{{chart}, release: w, namespace: own, set: pool=b}}}}");
    let recipe = json!({"componentRefs": [{"name": "w", "namespace": "own", "chart": "sample", "source": format!("http://{server}"), "version": "1.0.0"}]});
    project.write("old/recipe.yaml", &recipe.to_string());
    project.write("old/w/values.yaml", "pool: b");
    project.write(
        "old/w/manifests/agent.yaml",
        &project.read("scenarios/agent.yaml"),
    );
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
    project
        .scenario("archive", "", &[&helm("chart: sample.tgz"), LANDS])
        .scenario(
            "repository",
            "",
            &[
                &helm(&format!("chart: sample, repo: 'http://{server}'")),
                LANDS,
            ],
        )
        .scenario(
            "registry",
            "",
            &[
                &helm(&format!("chart: 'oci://{server}/sample', version: 1.0.0")),
                LANDS,
            ],
        )
        .scenario("old-bundle", "", &["{bundle: ../old}", LANDS, HOLDS])
        .scenario("new-bundle", "", &["{bundle: ../new}", LANDS])
        .scenario(
            "absent",
            "",
            &[
                &helm(&format!(
                    "chart: sample, repo: 'http://{server}', version: 2.0.0"
                )),
                LANDS,
            ],
        );
    project
        .run("run")
        .expect(3, &["the chart sample could not be pulled", "2.0.0"]);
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
    let helm = |rest: &str| format!("{{helm: {{chart: '{CHART}', {rest}}}}}");
    project
        .scenario(
            "dropped",
            "",
            &[
                &helm("values: values.yaml, set: 'sub.color=blue,extra.hostPid=true'"),
                "{expect: {valuesConsumed: {}}}",
            ],
        )
        .scenario("broken", "", &[&helm("set: pool=null"), HOLDS]);
    let phrases = [
        "affinity, given at scenarios/values.yaml:4: the chart of release sample never reads it",
        "exporter.port, given at scenarios/values.yaml:3: unused only because its feature is off: exporter.enabled is false",
        "sub.color, given at scenarios/all.yaml:7",
        "Did you mean sub.colour?",
        "warning: release sample: unknown field \"spec.template.spec.hostPid\"",
        "no field spec.template.spec.hostPid in daemonset/sample",
        "a pool is needed",
    ];
    project.run("run").expect(1, &phrases);
    assert_eq!(
        project.results()[0]["findings"].as_array().unwrap().len(),
        4
    );
}

/// Enough of them that the API server is still busy with the last when the client has sent it.
fn definitions(group: &str) -> String {
    let definition = |index| {
        let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
        let names = json!({"kind": format!("K{index}"), "plural": format!("k{index}s")});
        let spec =
            json!({"group": group, "scope": "Cluster", "names": names, "versions": [version]});
        let metadata = json!({"name": format!("k{index}s.{group}")});
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})
    };
    (0..40)
        .map(|index| format!("---\n{}\n", definition(index)))
        .collect()
}

#[test]
fn new_kinds_are_served_before_a_chart_renders_and_before_the_next_step() {
    let project = Project::new();
    let subchart = "dependencies: [{name: off-by-default, version: 1.0.0, condition: extra}]";
    project.write(
        "chart/Chart.yaml",
        &format!("apiVersion: v2\nname: chart\nversion: 1.0.0\n{subchart}"),
    );
    project.write("chart/values.yaml", "extra: false");
    project.write("chart/crds/all.yaml", &definitions("early.example.com"));
    project.write(
        "chart/templates/late.yaml",
        &definitions("late.example.com"),
    );
    let each = r#"{{ range until 40 }}{{ if not ($.Capabilities.APIVersions.Has (printf "early.example.com/v1/K%d" .)) }}
        {{ fail "rendered too early" }}{{ end }}{{ end }}"#;
    project.write("chart/templates/needs.yaml", each);
    project.write(
        "chart/charts/off-by-default/Chart.yaml",
        "{apiVersion: v2, name: off-by-default, version: 1.0.0}",
    );
    project.write(
        "chart/charts/off-by-default/crds/all.yaml",
        &definitions("off.example.com"),
    );
    project.write("scripted.yaml", &definitions("scripted.example.com"));
    let serves = |group: &str, count: usize| {
        format!(
            "{{run: 'test $(kubectl api-resources --api-group {group}.example.com -o name | wc -l) = {count}'}}"
        )
    };
    let steps = [
        "{helm: {chart: ../chart}}",
        &serves("late", 40),
        &serves("off", 0),
        "{run: 'test $(helm history chart | grep -c chart-1.0.0) = 1 && kubectl create -f ../scripted.yaml'}",
        &serves("scripted", 40),
        "{expect: {nodeLabel: {nodes: a, rule: kubernetes.io/hostname=a}}}",
    ];
    project
        .scenario("kinds", "", &steps)
        .run("run")
        .expect(0, &["1 passed"]);
}
