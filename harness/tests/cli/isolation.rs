//! What a scenario starts stays with its variant and its cluster.

use serde_json::json;

use crate::project::*;

#[test]
fn nothing_that_a_script_starts_outlives_its_variant() {
    let project = Project::new();
    let escapes = |name: &str| {
        format!(
            r#"stay='echo $$ >> ../pids; echo >> ../{name}; exec sleep 9999'; : > ../{name}
            timeout 9999 sh -c "$stay" &
            (setsid env -i sh -c "trap '' TERM HUP; $stay" <&- >&- 2>&- &)
            until [ "$(wc -l < ../{name})" = 2 ]; do sleep 0.02; done"#
        )
    };
    let controller = json!({"controller": {"command": escapes("controller") + "; kubectl get nodes; sleep 9999", "quiet": "100ms"}});
    let operation = json!({"script": {"content": escapes("chainsaw")}});
    let test = json!({"apiVersion": "chainsaw.kyverno.io/v1alpha1", "kind": "Test", "metadata": {"name": "t"}, "spec": {"steps": [{"try": [operation]}]}});
    project.write("test/chainsaw-test.yaml", &test.to_string());
    let are_gone = r#"set -e; test "$(wc -l < ../pids)" = 6
        for pid in $(cat ../pids); do if test -e "/proc/$pid/cwd"; then echo "$pid runs"; exit 1; fi; done"#;
    let still_runs = r#"for pid in $(cat ../pids); do test -e "/proc/$pid/cwd" || exit 1; done"#;
    project
        .scenario(
            "starts",
            "",
            &[
                &run_step(&escapes("script")),
                &run_step(still_runs),
                &controller.to_string(),
                "{chainsaw: ../test}",
                APPLY,
                HOLDS,
            ],
        )
        .scenario("next", "", &[&run_step(are_gone), APPLY, HOLDS]);
    project.run("run").expect(0, &[]);
    project.assert_nothing_is_left();
}

#[test]
fn no_variable_of_the_users_leads_to_another_cluster() {
    let project = Project::new();
    let elsewhere = "https://127.0.0.1:1";
    let kuberc = json!({
        "apiVersion": "kubectl.config.k8s.io/v1beta1", "kind": "Preference",
        "defaults": [{"command": "get", "options": [{"name": "server", "default": elsewhere}]}],
    });
    project.write("kuberc", &kuberc.to_string());
    project.write("exports", "export KUBECONFIG=/absent");
    project.write("theirs", "not a kubeconfig");
    let script = r#"set -e; helm list; bash -c 'kubectl get node a'; test "$MINE" = kept; test -z "$KUBERNETES_SERVICE_HOST""#;
    let controller =
        json!({"controller": {"command": format!("{script}; sleep 9999"), "quiet": "100ms"}});
    let command = json!({"entrypoint": "kubectl", "args": ["--kubeconfig", "$KUBECONFIG", "get", "node", "a"]});
    let tries = json!([{"script": {"content": script}}, {"command": command}]);
    let test = json!({"apiVersion": "chainsaw.kyverno.io/v1alpha1", "kind": "Test", "metadata": {"name": "t"}, "spec": {"steps": [{"try": tries}]}});
    project.write("test/chainsaw-test.yaml", &test.to_string());
    project.scenario(
        "one",
        "",
        &[
            &run_step(script),
            &controller.to_string(),
            "{chainsaw: ../test}",
            APPLY,
            HOLDS,
        ],
    );
    let mut run = project.command("run");
    run.envs([
        ("HELM_KUBECONTEXT", "prod"),
        ("HELM_KUBEAPISERVER", elsewhere),
        ("MINE", "kept"),
    ]);
    run.envs([
        ("KUBERNETES_SERVICE_HOST", "127.0.0.1"),
        ("KUBERNETES_SERVICE_PORT", "1"),
    ]);
    run.envs(
        [
            ("KUBERC", "kuberc"),
            ("BASH_ENV", "exports"),
            ("KUBECONFIG", "theirs"),
        ]
        .map(|(name, file)| (name, project.path(file))),
    );
    Run::of(run).expect(0, &[]);
}
