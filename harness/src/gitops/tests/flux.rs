//! Flux's Kustomizations and HelmReleases.

use serde_json::json;

use super::*;
use crate::util::json::merge;

const CIPHERTEXT: &str = "ENC[AES256_GCM,data:abc,type:str]";

fn flux_object(group: &str, kind: &str, name: &str, mut spec: Value, more: Value) -> Value {
    merge(&mut spec, &more);
    json!({
        "apiVersion": format!("{group}.toolkit.fluxcd.io/v1"),
        "kind": kind,
        "metadata": {"name": name, "namespace": "flux-system"},
        "spec": spec,
    })
}

fn source() -> Value {
    json!({"kind": "GitRepository", "name": "flux-system"})
}

fn kustomization(name: &str, path: &str, more: Value) -> Value {
    flux_object(
        "kustomize",
        "Kustomization",
        name,
        json!({"path": path, "sourceRef": source()}),
        more,
    )
}

fn release(name: &str, more: Value) -> Value {
    let spec = json!({"chart": {"spec": {"chart": "./chart", "sourceRef": source()}}});
    flux_object("helm", "HelmRelease", name, spec, more)
}

fn secret(name: &str, field: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, field: data})
}

#[test]
fn a_release_is_named_as_flux_names_it() {
    let repository = Repository::new();
    let long = "a".repeat(50);
    repository.write_objects(
        "all.yaml",
        &[
            release("plain", json!({})),
            release("moved", json!({"targetNamespace": "gpu"})),
            release(
                "named",
                json!({"targetNamespace": "gpu", "releaseName": "own"}),
            ),
            release(&long, json!({"targetNamespace": "gpu"})),
        ],
    );
    let mut names = releases(&repository.read("all.yaml"));
    names.sort();
    let shortened = format!("gpu/gpu-{}-a63a0a201421", &long[..36]);
    assert_eq!(
        names,
        ["flux-system/plain", &shortened, "gpu/gpu-moved", "gpu/own"]
    );
}

#[test]
fn values_go_from_references_to_inline() {
    let repository = Repository::new();
    let references = json!([
        {"kind": "ConfigMap", "name": "one"},
        {"kind": "Secret", "name": "two", "valuesKey": "own"},
        {"kind": "ConfigMap", "name": "one", "valuesKey": "count", "targetPath": "deep.count"},
        {"kind": "ConfigMap", "name": "absent", "optional": true},
    ]);
    repository.write_objects(
        "all.yaml",
        &[
            config_map(
                "one",
                json!({"values.yaml": "{a: one, b: one, list: [1, 2]}", "count": "4"}),
            ),
            secret("two", "stringData", json!({"own": "{b: two, c: two}"})),
            release(
                "plugin",
                json!({"valuesFrom": references, "values": {"c": "inline", "list": [3]}}),
            ),
        ],
    );
    let installation = repository.read("all.yaml");
    let expected =
        json!({"a": "one", "b": "two", "c": "inline", "list": [3], "deep": {"count": 4}});
    assert_eq!(values(&installation).tree, expected);
    assert_assumes(&installation, "the cluster lacks the ConfigMap absent");
}

#[test]
fn a_generated_secret_is_read_however_long_it_is() {
    let repository = Repository::new();
    let long = "x".repeat(200);
    repository.write("app/values.yaml", format!("long: {long}"));
    repository.write(
        "app/release.yaml",
        release(
            "plugin",
            json!({"valuesFrom": [{"kind": "Secret", "name": "own"}]}),
        ),
    );
    let mut document = json!({"resources": ["release.yaml"], "secretGenerator": [{"name": "own", "files": ["values.yaml"]}]});
    repository.write("app/kustomization.yaml", &document);
    repository.assert_refused("app", &["only through a `nameReference`"]);

    document["generatorOptions"] = json!({"disableNameSuffixHash": true});
    repository.write("app/kustomization.yaml", document);
    assert_eq!(values(&repository.read("app")).tree, json!({"long": long}));

    repository.write("app/values.yaml", format!("long: {CIPHERTEXT}"));
    repository.assert_refused(
        "app",
        &["keeps values.yaml encrypted", "--var own/values.yaml=TEXT"],
    );
}

#[test]
fn a_secret_that_is_not_base64_is_refused() {
    let repository = Repository::new();
    let plugin = release(
        "plugin",
        json!({"valuesFrom": [{"kind": "Secret", "name": "own"}]}),
    );
    repository.write_objects(
        "all.yaml",
        &[
            secret("own", "data", json!({"values.yaml": "a: 1"})),
            plugin,
        ],
    );
    repository.assert_refused("all.yaml", &["where it is not base64"]);
}

#[test]
fn an_encrypted_field_of_a_release_is_refused() {
    let repository = Repository::new();
    repository.write(
        "all.yaml",
        release("plugin", json!({"values": {"replicas": CIPHERTEXT}})),
    );
    repository.assert_refused("all.yaml", &["all.yaml:1: this value is encrypted"]);
}

#[test]
fn variables_come_from_references_then_inline_and_an_encrypted_one_counts_only_if_used() {
    let mut repository = Repository::new();
    let post_build = json!({
        "substitute": {"b": "inline"},
        "substituteFrom": [{"kind": "ConfigMap", "name": "vars"}, {"kind": "Secret", "name": "hidden"}],
    });
    let mut hidden = secret("hidden", "stringData", json!({"token": CIPHERTEXT}));
    hidden["sops"] = json!({"mac": CIPHERTEXT});
    repository.write_objects(
        "cluster.yaml",
        &[
            config_map("vars", json!({"a": "4", "b": "referenced"})),
            hidden,
            kustomization("apps", "./apps", json!({"postBuild": post_build})),
        ],
    );
    let with_values = |values| release("plugin", json!({"values": values}));
    repository.write(
        "apps/all.yaml",
        with_values(json!({"a": "${a}", "b": "${b}", "c": "${c:=default}"})),
    );
    assert_eq!(
        values(&repository.read("cluster.yaml")).tree,
        json!({"a": 4, "b": "inline", "c": "default"})
    );

    repository.write("apps/all.yaml", with_values(json!({"a": "${typo}"})));
    repository.assert_refused(
        "cluster.yaml",
        &["apps/all.yaml:1: the variable typo has no value"],
    );
    repository.write("apps/all.yaml", with_values(json!({"a": "${token}"})));
    repository.assert_refused("cluster.yaml", &["the Secret hidden keeps it encrypted"]);
    repository.plan.vars.insert("token".into(), "given".into());
    assert_eq!(
        values(&repository.read("cluster.yaml")).tree,
        json!({"a": "given"})
    );
}

#[test]
fn a_refusal_shows_no_secret() {
    let repository = Repository::new();
    let post_build = json!({"substituteFrom": [{"kind": "Secret", "name": "vars"}]});
    repository.write_objects(
        "cluster.yaml",
        &[
            secret("vars", "stringData", json!({"name": "Hunter2_Hunter2"})),
            kustomization("apps", "./apps", json!({"postBuild": post_build})),
        ],
    );
    repository.write(
        "apps/all.yaml",
        release("plugin", json!({"chart": {"spec": {"chart": "${name}"}}})),
    );
    let shown = repository.assert_refused("cluster.yaml", &["has no [redacted]"]);
    assert!(!shown.contains("Hunter2"), "{shown}");

    repository.write(
        "apps/all.yaml",
        "kind: Secret\nstringData: {a: Hunter3_Hunter3: b}\n",
    );
    let shown = repository.assert_refused("cluster.yaml", &["apps/all.yaml:2"]);
    assert!(!shown.contains("Hunter3"), "{shown}");
}

#[test]
fn a_file_at_the_entry_counts_only_as_its_kustomization_builds_it() {
    let repository = Repository::new();
    let patch = |kind, path, value| json!({"target": {"kind": kind}, "patch": json!([{"op": "add", "path": path, "value": value}]).to_string()});
    let patches = [
        patch("HelmRelease", "/spec/values/a", "patched"),
        patch("ConfigMap", "/data/values.yaml", "b: patched"),
    ];
    repository.write(
        "gpu/ks.yaml",
        kustomization(
            "gpu",
            "./gpu/app",
            json!({"patches": patches, "targetNamespace": "flux-system"}),
        ),
    );
    repository.write_objects("gpu/app/all.yaml", &[
        config_map("own", json!({"values.yaml": "b: raw"})),
        release("plugin", json!({"values": {"a": "raw"}, "valuesFrom": [{"kind": "ConfigMap", "name": "own"}]})),
    ]);
    let installation = repository.read("gpu");
    assert_eq!(
        values(&installation).tree,
        json!({"a": "patched", "b": "patched"})
    );
    assert_eq!(object_names(&installation), ["flux-system/own"]);
}

#[test]
fn depends_on_decides_the_order_and_may_not_go_in_a_circle() {
    let mut repository = Repository::new();
    let after = |name, other| release(name, json!({"dependsOn": [{"name": other}]}));
    repository.write_objects("all.yaml", &[after("a", "b"), after("b", "elsewhere")]);
    let installation = repository.read("all.yaml");
    assert_eq!(releases(&installation), ["flux-system/b", "flux-system/a"]);
    assert_assumes(&installation, "HelmRelease flux-system/elsewhere is Ready");

    repository.is_strict = true;
    repository.assert_refused("all.yaml", &["would wait for ever"]);
    repository.write_objects("all.yaml", &[after("a", "b"), after("b", "a")]);
    repository.assert_refused("all.yaml", &["depends on itself"]);
}

#[test]
fn what_needs_a_suspended_release_waits_with_it() {
    let repository = Repository::new();
    repository.write_objects(
        "all.yaml",
        &[
            release("a", json!({"suspend": true})),
            release("b", json!({"dependsOn": [{"name": "a"}]})),
            release("c", json!({})),
        ],
    );
    let installation = repository.read("all.yaml");
    let suspended: Vec<bool> = installation
        .parts
        .iter()
        .map(|part| part.is_suspended)
        .collect();
    assert_eq!(suspended, [true, true, false]);
}

#[test]
fn a_folder_without_a_kustomization_has_every_file_that_is_not_ignored() {
    let repository = Repository::new();
    let git = flux_object(
        "source",
        "GitRepository",
        "flux-system",
        json!({"ignore": "/apps/by-source.yaml"}),
        json!({}),
    );
    repository.write_objects(
        "cluster.yaml",
        &[
            git,
            kustomization("apps", "./apps", json!({"targetNamespace": "gpu"})),
        ],
    );
    for name in ["kept", "by-source", "by-file"] {
        repository.write(&format!("apps/{name}.yaml"), config_map(name, json!({})));
    }
    repository.write(".sourceignore", "by-file.yaml");
    assert_eq!(object_names(&repository.read("cluster.yaml")), ["gpu/kept"]);

    repository.write("apps/values.yaml", "replicas: 2");
    repository.assert_refused("cluster.yaml", &["values.yaml:1", "this is no manifest"]);
}

#[test]
fn what_is_not_followed_is_refused_by_name() {
    let repository = Repository::new();
    let from = |kind| json!({"sourceRef": {"kind": kind}});
    for (object, phrase) in [
        (
            kustomization("a", "./chart", from("OCIRepository")),
            "from the source OCIRepository is not supported",
        ),
        (
            kustomization("a", "./chart", json!({"kubeConfig": {"secretRef": {}}})),
            "`kubeConfig` in a Kustomization",
        ),
        (
            release("a", json!({"chart": {"spec": from("Bucket")}})),
            "from the source Bucket is not supported",
        ),
        (
            release("a", json!({"chart": {"spec": from("HelmRepository")}})),
            "the path has no HelmRepository flux-system",
        ),
        (
            release(
                "a",
                json!({"valuesFrom": [{"kind": "Secret", "name": "absent"}]}),
            ),
            "the path has no Secret absent",
        ),
    ] {
        repository.write("all.yaml", object);
        repository.assert_refused("all.yaml", &["all.yaml:1", phrase]);
    }
}
