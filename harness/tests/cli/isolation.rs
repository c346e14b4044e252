//! Tests that the processes which a scenario starts end with its variant, and that they talk only
//! to the scenario's own cluster.

use serde_json::{Value, json};

use crate::project::{APPLY_AGENT, PASSING_CHECK, Project, Run, script_step};

/// A step that runs the Test which [`write_chainsaw_test`] wrote.
const RUN_CHAINSAW_TEST: &str = "{chainsaw: ../test}";

/// Writes a Chainsaw Test whose only step tries `operations`.
fn write_chainsaw_test(project: &Project, operations: &[Value]) {
    let test = json!({
        "apiVersion": "chainsaw.kyverno.io/v1alpha1",
        "kind": "Test",
        "metadata": {"name": "t"},
        "spec": {"steps": [{"try": operations}]},
    });
    project.write("test/chainsaw-test.yaml", &test.to_string());
}

fn controller_step(command: &str) -> String {
    json!({"controller": {"command": command, "quiet": "100ms"}}).to_string()
}

/// Returns a script that starts two background processes which are hard to clean up.
///
/// The first has its own process group. The second has its own session and an empty environment,
/// and ignores SIGTERM and SIGHUP. Each appends its PID to `../pids` and a line to the file
/// `../{name}`, by which the script waits until both have started.
fn background_processes_script(name: &str) -> String {
    format!(
        r#"stay='echo $$ >> ../pids; echo >> ../{name}; exec sleep 9999'; : > ../{name}
            timeout 9999 sh -c "$stay" &
            (setsid env -i sh -c "trap '' TERM HUP; $stay" <&- >&- 2>&- &)
            until [ "$(wc -l < ../{name})" = 2 ]; do sleep 0.02; done"#
    )
}

#[test]
fn nothing_that_a_script_starts_outlives_its_variant() {
    let project = Project::new();

    // A `run` step, a controller and a Chainsaw script start two processes each.
    let from_script = script_step(&background_processes_script("script"));
    let controller_script = background_processes_script("controller");
    let from_controller = controller_step(&(controller_script + "; kubectl get nodes; sleep 9999"));
    let operation = json!({"script": {"content": background_processes_script("chainsaw")}});
    write_chainsaw_test(&project, &[operation]);

    let all_are_running =
        script_step(r#"for pid in $(cat ../pids); do test -e "/proc/$pid/cwd" || exit 1; done"#);
    let steps = [
        from_script.as_str(),
        &all_are_running,
        &from_controller,
        RUN_CHAINSAW_TEST,
        APPLY_AGENT,
        PASSING_CHECK,
    ];
    project.add_scenario("starts", "", &steps);

    let all_are_gone = script_step(
        "set -e; test \"$(wc -l < ../pids)\" = 6
        for pid in $(cat ../pids); do \
            if test -e \"/proc/$pid/cwd\"; then echo \"$pid runs\"; exit 1; fi; \
        done",
    );
    project.add_scenario("next", "", &[&all_are_gone, APPLY_AGENT, PASSING_CHECK]);

    project.run("run").assert_exit(0, &[]);
    project.assert_nothing_is_left();
}

#[test]
fn no_variable_of_the_users_leads_to_another_cluster() {
    let project = Project::new();
    let other_server = "https://127.0.0.1:1";
    let kuberc = json!({
        "apiVersion": "kubectl.config.k8s.io/v1beta1",
        "kind": "Preference",
        "defaults": [{"command": "get", "options": [{"name": "server", "default": other_server}]}],
    });
    project.write("kuberc", &kuberc.to_string());
    project.write("exports", "export KUBECONFIG=/absent");
    project.write("theirs", "not a kubeconfig");

    // The same script runs as a `run` step, as a controller and in a Chainsaw Test.
    let script = "set -e; helm list; bash -c 'kubectl get node a'; \
        test \"$MINE\" = kept; test -z \"$KUBERNETES_SERVICE_HOST\"";
    let kubectl = json!({
        "entrypoint": "kubectl",
        "args": ["--kubeconfig", "$KUBECONFIG", "get", "node", "a"],
    });
    let operations = [
        json!({"script": {"content": script}}),
        json!({"command": kubectl}),
    ];
    write_chainsaw_test(&project, &operations);
    project.add_scenario(
        "one",
        "",
        &[
            &script_step(script),
            &controller_step(&format!("{script}; sleep 9999")),
            RUN_CHAINSAW_TEST,
            APPLY_AGENT,
            PASSING_CHECK,
        ],
    );

    // `MINE` is harmless and must be passed on. Each of the others points away from the cluster.
    let mut command = project.command("run");
    command
        .env("MINE", "kept")
        .env("HELM_KUBECONTEXT", "prod")
        .env("HELM_KUBEAPISERVER", other_server)
        .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .env("KUBERNETES_SERVICE_PORT", "1")
        .env("KUBERC", project.path("kuberc"))
        .env("BASH_ENV", project.path("exports"))
        .env("KUBECONFIG", project.path("theirs"));
    Run::from_command(command).assert_exit(0, &[]);
}
