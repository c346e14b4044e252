//! Argo CD's Applications and ApplicationSets.

use serde_json::json;

use super::*;

fn application(name: &str, source: Value) -> Value {
    json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {"name": name},
        "spec": {"destination": {"namespace": "gpu"}, "source": source},
    })
}

fn application_set(generators: Value, name: &str, helm: Value) -> Value {
    let template = application(name, json!({"path": "chart", "helm": helm}));
    json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "ApplicationSet",
        "metadata": {"name": "set"},
        "spec": {"generators": generators, "template": {"metadata": template["metadata"], "spec": template["spec"]}},
    })
}

#[test]
fn values_go_from_files_to_inline_to_parameters() {
    let repository = Repository::new();
    repository.write("chart/one.yaml", "{a: one, b: one, c: one}");
    repository.write("two.yaml", "b: two\nc: two");
    let helm = json!({
        "releaseName": "own",
        "valueFiles": ["one.yaml", "$values/two.yaml"],
        "values": "discarded: true",
        "valuesObject": {"c": "inline"},
        "parameters": [{"name": "d", "value": "1,2", "forceString": true}],
    });
    let mut app = application("app", json!({"path": "displaced"}));
    app["spec"]["sources"] = json!([{"path": "chart", "helm": helm}, {"ref": "values"}]);
    repository.write("app.yaml", app);

    let installation = repository.read("app.yaml");
    let values = values(&installation);
    assert_eq!(values.tree, json!({"a": "one", "b": "two", "c": "inline"}));
    assert!(
        values
            .locations
            .values()
            .any(|own| own.ends_with("two.yaml:1"))
    );
    assert_eq!(releases(&installation), ["gpu/own"]);
    assert_eq!(
        Vec::from_iter(charts(&installation)[0].set_flags()),
        [r"--set-string=d=1\,2"]
    );
}

#[test]
fn what_is_not_followed_is_refused_by_name_and_line() {
    let repository = Repository::new();
    repository.write("jsonnet/main.jsonnet", "{}");
    repository.write("half/one.yaml", "{kind: ConfigMap, metadata: {name: a}}");
    let chart = |helm| json!({"path": "chart", "helm": helm});
    for (source, phrase) in [
        (
            json!({"path": "chart", "plugin": {}}),
            "app.yaml:1: a config management `plugin`",
        ),
        (
            chart(json!({"valueFile": ["a"]})),
            "did you mean `valueFiles`?",
        ),
        (
            chart(json!({"valueFiles": ["absent.yaml"]})),
            "app.yaml:1: there is no values file absent.yaml",
        ),
        (
            chart(json!({"valueFiles": ["$other/a.yaml"]})),
            "no source with `ref: other`",
        ),
        (
            chart(json!({"valueFiles": ["secrets://a.yaml"]})),
            "at a URL is not supported",
        ),
        (
            chart(json!({"parameters": [{"name": "a", "value": "$ARGOCD_APP_REVISION"}]})),
            "give it with --var",
        ),
        (
            json!({"path": "chart", "helm": {"skipCrds": true}, "directory": {"recurse": true}}),
            "both `helm` and `directory`",
        ),
        (json!({"path": "absent"}), "has no absent"),
        (json!({"path": ".."}), "outside the repository"),
        (json!({"path": "jsonnet"}), "main.jsonnet:1: Jsonnet"),
        (
            json!({"path": "half"}),
            "one.yaml:1: `apiVersion` is missing",
        ),
    ] {
        repository.write("app.yaml", application("app", source));
        repository.assert_refused("app.yaml", &[phrase]);
    }
}

#[test]
fn a_block_that_says_nothing_does_not_decide_the_type() {
    let repository = Repository::new();
    let source =
        json!({"path": "chart", "directory": {"recurse": false, "jsonnet": {}}, "kustomize": {}});
    repository.write("app.yaml", application("app", source));
    assert_eq!(releases(&repository.read("app.yaml")), ["gpu/app"]);
}

#[test]
fn a_directory_follows_recurse_include_and_exclude() {
    let repository = Repository::new();
    for (file, name) in [
        ("top.yaml", "top"),
        ("a/deep.yml", "deep"),
        ("a/old.yaml", "old"),
        ("a/data.json", "data"),
    ] {
        repository.write(&format!("files/{file}"), config_map(name, json!({})));
    }
    let mut hook = config_map("", json!({}));
    hook["metadata"] = json!({"generateName": "before-"});
    repository.write("files/unnamed.yaml", hook);

    for (directory, expected) in [
        (json!({}), &["/top", "/before-hook"][..]),
        (
            json!({"recurse": true, "include": "{*.yaml,*.yml}", "exclude": "*/old*"}),
            &["/deep", "/top", "/before-hook"],
        ),
    ] {
        repository.write(
            "app.yaml",
            application("app", json!({"path": "files", "directory": directory})),
        );
        assert_eq!(object_names(&repository.read("app.yaml")), expected);
    }
}

#[test]
fn children_come_in_their_waves_and_only_as_their_parent_renders_them() {
    let repository = Repository::new();
    let in_wave = |name, wave| {
        let mut app = application(name, json!({"path": "chart"}));
        app["metadata"]["annotations"] = json!({"argocd.argoproj.io/sync-wave": wave});
        app
    };
    repository.write("apps/a.yaml", in_wave("late", "10"));
    repository.write("apps/b.yaml", in_wave("early", "-1"));
    repository.write("apps/c.yaml", in_wave("excluded", "0"));
    repository.write(
        "apps/root.yaml",
        application(
            "root",
            json!({"path": "apps", "directory": {"exclude": "c.yaml"}}),
        ),
    );

    assert_eq!(
        releases(&repository.read("apps/root.yaml")),
        ["gpu/early", "gpu/late"]
    );
    let from_folder = repository.read("apps");
    assert_eq!(releases(&from_folder), ["gpu/early", "gpu/late"]);
    assert_assumes(&from_folder, "Application excluded is not installed");
}

#[test]
fn a_parent_chart_is_found_wherever_its_template_is() {
    let child = application("child", json!({"path": "chart"})).to_string();
    let metadata = "{apiVersion: v2, name: parent, version: 1.0.0}";
    let repository = Repository::new();
    for folder in ["partial", "kind", "packed"] {
        repository.write(&format!("{folder}/Chart.yaml"), metadata);
    }
    repository.write(
        "partial/templates/_app.tpl",
        format!("{{{{ define \"app\" }}}}{child}{{{{ end }}}}"),
    );
    repository.write("partial/templates/all.yaml", "{{ include \"app\" . }}");
    repository.write(
        "kind/templates/all.yaml",
        child.replace("Application", "{{ print `Appli` `cation` }}"),
    );

    let charts = repository.folder.path().join("packed/charts");
    fs::create_dir(&charts).unwrap();
    fs::write(charts.join("parent-1.0.0.tgz"), repository.pack("partial")).unwrap();

    for folder in ["partial", "kind", "packed"] {
        repository.write("root.yaml", application("root", json!({"path": folder})));
        assert_eq!(
            releases(&repository.read("root.yaml")),
            ["gpu/child"],
            "{folder}"
        );
    }
}

#[test]
fn only_forgives_what_it_leaves_out_and_refuses_a_typo() {
    let mut repository = Repository::new();
    let broken = application("mail", json!({"path": "absent"}));
    repository.write_objects(
        "apps.yaml",
        &[application("plugin", json!({"path": "chart"})), broken],
    );
    repository.assert_refused("apps.yaml", &["apps.yaml:3"]);

    repository.plan.only = vec!["plug*".into()];
    let installation = repository.read("apps.yaml");
    assert_eq!(releases(&installation), ["gpu/plugin"]);
    assert_assumes(&installation, "leaves out makes no difference: mail");

    repository.plan.only = vec!["plugn".into()];
    repository.assert_refused("apps.yaml", &["did you mean plugin?"]);
}

#[test]
fn a_pinned_revision_and_a_local_chart_are_assumptions() {
    let mut repository = Repository::new();
    repository.plan.charts.insert(
        "plugin@2.0.0".into(),
        repository.folder.path().join("chart"),
    );
    let pinned = json!({"repoURL": "https://example.com/stack.git", "path": "chart", "targetRevision": "v7"});
    let remote =
        json!({"repoURL": "https://example.com", "chart": "plugin", "targetRevision": "v2.0.0"});
    repository.write_objects(
        "apps.yaml",
        &[application("a", pinned), application("b", remote)],
    );

    let installation = repository.read("apps.yaml");
    assert_assumes(&installation, "the Git repository stack at v7");
    assert_assumes(&installation, "is the chart plugin v2.0.0");
}

#[test]
fn applications_for_two_clusters_are_refused() {
    let repository = Repository::new();
    let mut other = application("b", json!({"path": "chart"}));
    other["spec"]["destination"]["name"] = "far".into();
    repository.write_objects(
        "apps.yaml",
        &[application("a", json!({"path": "chart"})), other],
    );
    repository.assert_refused("apps.yaml", &["are for different clusters"]);
}

#[test]
fn a_set_multiplies_folders_by_a_list() {
    let repository = Repository::new();
    for folder in ["a", "b", "old"] {
        repository.write(&format!("pools/{folder}/README"), "");
    }
    let git = json!({"git": {"directories": [{"path": "pools/*"}, {"path": "pools/old", "exclude": true}]}});
    let list = json!({"list": {"elements": [{"kind": "x"}, {"kind": "y"}]}});
    let generators = json!([{"matrix": {"generators": [git, list]}}]);
    repository.write(
        "set.yaml",
        application_set(generators, "{{path.basename}}-{{ kind }}", json!({})),
    );
    assert_eq!(
        releases(&repository.read("set.yaml")),
        ["gpu/a-x", "gpu/a-y", "gpu/b-x", "gpu/b-y"]
    );
}

#[test]
fn a_set_runs_go_templates_on_merged_files_and_keeps_nulls() {
    let repository = Repository::new();
    repository.write(
        "pools/a/pool.json",
        json!({"name": "Big_Pool", "size": "1"}),
    );
    let git = json!({"git": {"files": [{"path": "pools/*/pool.json"}]}});
    let list = json!({"list": {"elements": [{"name": "Big_Pool", "size": "8"}]}});
    let generators = json!([{"merge": {"mergeKeys": ["name"], "generators": [git, list]}}]);
    let helm = json!({"valuesObject": {"size": "{{ .size }}", "selector": null}});
    let mut set = application_set(
        generators,
        "{{ .name | normalize }}-{{ normalize .path.basename }}",
        helm,
    );
    set["spec"]["goTemplate"] = true.into();
    repository.write("set.yaml", set);

    let installation = repository.read("set.yaml");
    assert_eq!(releases(&installation), ["gpu/big-pool-a"]);
    assert_eq!(
        values(&installation).tree,
        json!({"size": "8", "selector": null})
    );
}

#[test]
fn a_set_that_files_cannot_expand_is_refused() {
    let repository = Repository::new();
    let list = json!([{"list": {"elements": [{"name": "a"}]}}]);
    for (generators, size, phrase) in [
        (
            json!([{"pullRequest": {}}]),
            "1",
            "the generator `pullRequest` is not supported",
        ),
        (
            json!([{"clusters": {"selector": {"matchLabels": {"gpu": "true"}}}}]),
            "1",
            "cluster Secrets",
        ),
        (list, "{{size}}", "the generator gives no parameter `size`"),
        (json!([{"list": {"elements": []}}]), "1", "installs nothing"),
    ] {
        repository.write(
            "set.yaml",
            application_set(
                generators,
                "{{name}}",
                json!({"valuesObject": {"size": size}}),
            ),
        );
        repository.assert_refused("set.yaml", &["set.yaml:1", phrase]);
    }
}
