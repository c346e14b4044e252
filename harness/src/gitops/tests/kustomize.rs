//! kustomize with `helmCharts`, and the charts that are pulled for it.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use serde_json::json;

use super::*;

const TEMPLATE: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}, data: {{ toJson .Values }} }";

#[test]
fn a_chart_is_rendered_and_then_patched_and_the_repository_stays_as_it_is() {
    let mut repository = Repository::new();
    repository
        .plan
        .charts
        .insert("plugin".into(), repository.folder.path().join("chart"));
    repository.write("chart/templates/all.yaml", TEMPLATE);
    repository.write("base/values.yaml", "{a: file, b: file}");
    let chart = json!({"name": "plugin", "repo": "https://example.com", "releaseName": "own", "valuesFile": "values.yaml", "valuesInline": {"b": "inline"}});
    repository.write("base/kustomization.yaml", json!({"helmCharts": [chart]}));
    let patch = config_map("own", json!({"c": "patch"})).to_string();
    repository.write("overlay/kustomization.yaml", json!({"resources": ["../base"], "namespace": "gpu", "patches": [{"patch": patch, "target": {"name": "own"}}]}));

    let installation = repository.read("overlay");
    assert_eq!(object_names(&installation), ["gpu/own"]);
    assert_eq!(
        objects(&installation)[0].body["data"],
        json!({"a": "file", "b": "inline", "c": "patch"})
    );
    assert_eq!(
        values(&installation).tree,
        json!({"a": "file", "b": "inline"})
    );
    assert_eq!(
        fs::read_dir(repository.folder.path().join("base"))
            .unwrap()
            .count(),
        2
    );
}

/// Serves a chart repository for exactly one pull, and returns its URL.
fn serve_once(archive: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let entry = json!({"apiVersion": "v2", "name": "plugin", "version": "1.0.0", "urls": ["plugin-1.0.0.tgz"]});
    let index = json!({"apiVersion": "v1", "entries": {"plugin": [entry]}});
    thread::spawn(move || {
        for body in [index.to_string().into_bytes(), archive] {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream)
                .lines()
                .find(|line| line.as_ref().unwrap().is_empty());
            write!(
                stream,
                "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                body.len()
            )
            .unwrap();
            stream.write_all(&body).unwrap();
        }
    });
    url
}

#[test]
fn a_chart_of_an_exact_version_is_pulled_once() {
    let mut repository = Repository::new();
    repository.write("chart/templates/all.yaml", TEMPLATE);
    repository.write("chart/values.yaml", "");
    let url = serve_once(repository.pack("chart"));
    repository.use_empty_chart_cache();
    repository
        .plan
        .charts
        .insert("plugn".into(), "chart".into());
    let write = |version| {
        let chart =
            json!({"name": "plugin", "repo": url, "version": version, "releaseName": "own"});
        repository.write("app/kustomization.yaml", json!({"helmCharts": [chart]}));
    };

    write("1.0.0");
    for _ in 0..2 {
        assert_eq!(object_names(&repository.read("app")), ["default/own"]);
    }
    let assumptions = repository.read("app").assumptions.concat();
    assert!(assumptions.contains("the local chart plugn is not needed"));

    // The server has gone, and a range may mean another chart by now.
    write("1.x");
    let Err(CommandError::Broken(error)) = repository.try_read("app") else {
        panic!("a range was taken from the cache");
    };
    assert!(error.message.contains("could not be pulled"), "{error}");
}

#[test]
fn dependencies_that_are_not_a_list_are_refused() {
    let repository = Repository::new();
    let dependency = "{name: sub, version: 1.0.0, repository: 'file://../sub'}";
    let chart =
        format!("{{apiVersion: v2, name: plugin, version: 1.0.0, dependencies: {dependency}}}");
    repository.write("chart/Chart.yaml", chart);
    repository.assert_refused("chart", &["`dependencies` must be a list"]);
}
