//! Tests the scripts of the GitHub Action, with a mock in the place of GitHub's `gh`.

use std::env;
use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::project::{Project, REPOSITORY_ROOT, Run, assert_contains, landfall_binary};

fn project() -> Project {
    let project = Project::new();
    fs::create_dir_all(project.path("tmp/landfall/bin")).unwrap();
    symlink(landfall_binary(), project.path("tmp/landfall/bin/landfall")).unwrap();
    project
}

fn run_script(project: &Project, name: &str, variables: &[(&str, &str)]) -> Run {
    let mut script = Command::new(format!("{REPOSITORY_ROOT}/action/{name}"));
    let path = format!(
        "{}:{}",
        project.path("bin").display(),
        env::var("PATH").unwrap()
    );
    script
        .current_dir(project.path("."))
        .env_remove("LANDFALL_BACKEND")
        .env_remove("GITHUB_ACTIONS")
        .env("PATH", path)
        .env("RUNNER_TEMP", project.path("tmp"))
        .env("GITHUB_OUTPUT", project.path("tmp/output"))
        .env("GITHUB_STEP_SUMMARY", project.path("tmp/summary"))
        .envs([
            ("GITHUB_REF", ""),
            ("PULL_REQUEST_BASE", ""),
            ("BASE", ""),
            ("REPORT_DIR", "reports"),
        ])
        .envs(variables.iter().copied());
    Run::from_command(script)
}

#[test]
fn bad_input_is_summarised_as_text_and_nothing_in_args_is_expanded() {
    let project = project();
    run_script(
        &project,
        "run",
        &[("COMMAND", "run"), ("ARGS", "'two $(words)'\n--strict")],
    )
    .assert_exit(0, &[]);
    let summary = project.read("tmp/summary");
    assert_contains(&summary, "input is invalid\n\n    error: ");
    assert_contains(&summary, "two $(words)");
    assert_contains(&project.read("tmp/output"), "exit-code=2\n");

    run_script(&project, "run", &[("COMMAND", "clean"), ("ARGS", "")])
        .assert_exit(2, &["is diff or run"]);
}

#[test]
#[ignore = "slow"]
fn a_pull_request_is_compared_with_the_tip_that_it_was_merged_into() {
    let project = project();
    project.add_plugin_chart();
    project.write(".gitignore", "tmp\nreports\n");
    let commit = |replicas: u32| {
        project.write("values.yaml", &format!("replicas: {replicas}"));
        project.commit()
    };
    let [stale, _tip, merge] = [1, 2, 3].map(commit);
    let variables = [
        ("COMMAND", "diff"),
        (
            "ARGS",
            "chart -f values.yaml --cluster scenarios/cluster.yaml",
        ),
        ("BASE", &stale),
        ("PULL_REQUEST_BASE", &stale),
        ("GITHUB_REF", "refs/pull/1/merge"),
        ("GITHUB_SHA", &merge),
    ];
    run_script(&project, "run", &variables).assert_exit(0, &[]);
    assert_contains(&project.read("tmp/summary"), "`nvidia.com/gpu` **4 → 6**");
    assert_contains(&project.read("tmp/output"), "exit-code=0\n");
}

#[test]
fn a_comment_replaces_the_earlier_one_and_a_refusal_is_a_warning() {
    let project = project();
    project.write("summary.md", "text");
    let variables = [
        ("GITHUB_REPOSITORY", "a/b"),
        ("NUMBER", "7"),
        ("NAME", "own"),
        ("SUMMARY", "summary.md"),
    ];
    for (listing, expected) in [
        (
            "true",
            "POST repos/a/b/issues/7/comments\n<!-- landfall:own -->\ntext",
        ),
        (
            "echo 42",
            "PATCH repos/a/b/issues/comments/42\n<!-- landfall:own -->\ntext",
        ),
        ("false", "::warning::The comment was not posted"),
    ] {
        project.write_fake_tool("gh", &format!(r#"if [ "$2" = --paginate ]; then {listing}; else echo "$4 $5"; cat "${{7#body=@}}"; fi"#));
        run_script(&project, "comment", &variables).assert_exit(0, &[expected]);
    }
}

#[test]
fn a_new_download_changes_only_the_key_of_the_tools() {
    let project = project();
    let keys = || {
        project.write("tmp/output", "");
        run_script(&project, "cache-keys", &[]).assert_exit(0, &[]);
        project.read("tmp/output")
    };
    let before = keys();
    project.write("tmp/landfall/cache/charts/new.tgz", "");
    let after = keys();
    let changed = before
        .lines()
        .zip(after.lines())
        .filter(|(old, new)| old != new);
    let names: Vec<&str> = changed
        .map(|(old, _)| old.split('=').next().unwrap())
        .collect();
    assert_eq!(names, ["tools"]);
}
