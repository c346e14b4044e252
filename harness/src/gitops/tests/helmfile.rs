//! helmfiles.

use serde_json::json;

use super::*;

/// helmfile reads no JSON.
fn to_yaml(value: Value) -> String {
    serde_saphyr::to_string(&value).unwrap()
}

fn release(name: &str, more: Value) -> Value {
    let mut release = json!({"name": name, "namespace": "gpu", "chart": "./chart"});
    crate::util::json::merge(&mut release, &more);
    release
}

#[test]
fn an_environment_decides_the_values_and_the_releases() {
    let mut repository = Repository::new();
    let environments =
        json!({"environments": {"big": {"values": [{"size": 8, "extra": {"enabled": false}}]}}});
    let own = json!({"values": ["plain.yaml", "own.yaml.gotmpl", {"c": "inline"}], "set": [{"name": "d", "value": "1,2"}]});
    let releases = json!({"releases": [
        release("plugin", own),
        release("extra", json!({"condition": "extra.enabled"})),
        release("old", json!({"installed": false})),
    ]});
    repository.write(
        "helmfile.yaml",
        [environments, releases].map(to_yaml).join("---\n"),
    );
    repository.write("plain.yaml", "{a: plain, b: plain, c: plain}");
    repository.write("own.yaml.gotmpl", "b: {{ .Values.size }}");

    repository.plan.environment = Some("big".into());
    let installation = repository.read(".");
    assert_eq!(
        values(&installation).tree,
        json!({"a": "plain", "b": 8, "c": "inline"})
    );
    assert_eq!(
        Vec::from_iter(charts(&installation)[0].set_flags()),
        [r"--set=d=1\,2"]
    );

    repository.plan.environment = Some("bgi".into());
    repository.assert_refused(".", &["no release in the environment bgi"]);
}

#[test]
fn needs_decides_the_order_and_has_to_name_a_release() {
    let repository = Repository::new();
    let write = |needs| {
        let all = [
            release("a", json!({"needs": needs})),
            release("b", json!({})),
            release("old", json!({"installed": false})),
        ];
        repository.write("helmfile.yaml", to_yaml(json!({"releases": all})));
    };
    write(json!(["gpu/b", "old"]));
    assert_eq!(releases(&repository.read(".")), ["gpu/b", "gpu/a"]);
    write(json!(["typo"]));
    repository.assert_refused(".", &["typo"]);
}

#[test]
fn a_release_that_is_off_does_not_displace_its_twin_in_another_file() {
    let repository = Repository::new();
    repository.write("helmfile.yaml", "helmfiles: [a.yaml, b.yaml, c.yaml]");
    let write = |file: &str, mut more: Value| {
        more["values"] = json!([{"from": file}]);
        repository.write(file, to_yaml(json!({"values": [{"own": {"enabled": false}}], "releases": [release("plugin", more)]})));
    };
    write("a.yaml", json!({}));
    write("b.yaml", json!({"installed": false}));
    write("c.yaml", json!({"condition": "own.enabled"}));
    assert_eq!(
        values(&repository.read(".")).tree,
        json!({"from": "a.yaml"})
    );
}

#[test]
fn what_is_not_followed_is_refused_by_name() {
    let repository = Repository::new();
    repository.write("one-a.yaml", "a: 1");
    repository.write("one-b.yaml", "a: 2");
    repository.write("two.yaml.gotmpl", "a: 1\n---\na: 2\n");
    for (more, phrase) in [
        (
            json!({"values": ["absent.yaml"]}),
            "there is no values file absent.yaml",
        ),
        (
            json!({"values": ["one-*.yaml"]}),
            "matches several values files",
        ),
        (
            json!({"values": ["two.yaml.gotmpl"]}),
            "two.yaml.gotmpl:3: a values template with several documents",
        ),
        (
            json!({"values": [{"a": "ref+echo://a"}]}),
            "a `ref+` value is not supported",
        ),
        (
            json!({"secrets": ["one-a.yaml"]}),
            "`secrets` in a helmfile's release is not supported",
        ),
        (
            json!({"postRenderer": "./edit"}),
            "`postRenderer` in a helmfile's release",
        ),
    ] {
        repository.write(
            "helmfile.yaml",
            to_yaml(json!({"releases": [release("plugin", more)]})),
        );
        repository.assert_refused(".", &[phrase]);
    }
}

#[test]
fn the_repositorys_commands_run_only_if_allowed() {
    let mut repository = Repository::new();
    let mark = repository.folder.path().join("ran");
    let hook = |event| json!({"hooks": [{"events": [event], "command": "touch", "args": [mark]}]});
    let template = format!("# {{{{ exec `touch` (list `{}`) }}}}\n", mark.display());
    for (start, more) in [
        ("", hook("prepare")),
        ("", hook("presync")),
        (template.as_str(), json!({})),
    ] {
        let state = to_yaml(json!({"releases": [release("plugin", more)]}));
        repository.write("helmfile.yaml.gotmpl", format!("{start}{state}"));
        repository.assert_refused(".", &["--allow-exec"]);
        assert!(!mark.exists());
    }

    repository.plan.allows_exec = true;
    assert_eq!(releases(&repository.read(".")), ["gpu/plugin"]);
    assert!(mark.exists());
}

#[test]
fn a_bundle_installs_without_its_hooks() {
    let repository = Repository::new();
    let hooks = json!({"hooks": [{"events": ["presync"], "command": "false"}]});
    repository.write(
        "helmfile.yaml",
        to_yaml(json!({"releases": [release("plugin", hooks)]})),
    );
    repository.write("recipe.yaml", "");
    let installation = repository.read(".");
    assert_eq!(actions(&installation).count(), 1);
    assert_assumes(&installation, "--allow-exec would run it");
}
