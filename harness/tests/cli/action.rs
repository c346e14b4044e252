//! Tests the scripts of the GitHub Action, with a mock in the place of GitHub's `gh` and a folder
//! in the place of its releases.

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
    let script = Command::new(format!("{REPOSITORY_ROOT}/action/{name}"));
    run_as_step(project, script, variables)
}

/// Runs `script` with the variables that a runner gives a step, and with the project's fake tools.
fn run_as_step(project: &Project, mut script: Command, variables: &[(&str, &str)]) -> Run {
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

const RELEASE_TAG: &str = "v1.2.3";
const RELEASE_COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
/// The folder that stands for the release of the repository `a/b`.
const RELEASE_FOLDER: &str = "server/a/b/releases/download/v1.2.3";
const INSTALLED_BINARY: &str = "tmp/landfall/bin/landfall";

/// Runs `ci/release` on the source from [`released_project`]. `arguments` is split at whitespace.
fn run_release_step(project: &Project, arguments: &str) -> Run {
    let mut script = Command::new(project.path("source/ci/release"));
    script.args(arguments.split_whitespace());
    run_as_step(project, script, &[])
}

/// Makes a project with a tiny source tree in `source`, which has the real scripts, and a release of
/// that source. Each released binary is a script that prints its architecture. The runner is x86-64.
fn released_project() -> Project {
    let project = Project::new();
    project.write(
        "source/Cargo.toml",
        "version = \"1.2.3\"\nrust-version = \"1.95\"\n",
    );
    for file in [
        "LICENSE",
        "harness/a",
        "checks/a",
        "clusters/a",
        "manifests/a",
    ] {
        project.write(&format!("source/{file}"), "released");
    }
    for folder in ["action", "ci"] {
        let link = project.path(&format!("source/{folder}"));
        symlink(format!("{REPOSITORY_ROOT}/{folder}"), link).unwrap();
    }
    project.write_fake_tool("uname", "echo x86_64");

    for arch in ["x86_64", "aarch64"] {
        release_binary(&project, arch, &format!("echo released for {arch}"));
    }
    let release = project.path(RELEASE_FOLDER);
    fs::create_dir_all(release.parent().unwrap()).unwrap();
    symlink(project.path("source/target/dist"), release).unwrap();
    project
}

/// Releases a shell script as the binary for `arch`, with correct checksums.
fn release_binary(project: &Project, arch: &str, script: &str) {
    project.write("source/binary", &format!("#!/bin/sh\n{script}\n"));
    run_release_step(project, &format!("pack {arch} binary")).assert_exit(0, &[]);
    run_release_step(project, &format!("describe {RELEASE_COMMIT}")).assert_exit(0, &[]);
}

/// Runs the step that downloads the binary, as for `uses: REPOSITORY@REFERENCE`.
fn download(project: &Project, repository: &str, reference: &str) -> Run {
    project.write("tmp/output", "");
    let server = format!("file://{}", project.path("server").display());
    let variables = [
        ("GITHUB_SERVER_URL", server.as_str()),
        ("ACTION_REPOSITORY", repository),
        ("ACTION_REF", reference),
    ];
    let script = Command::new(project.path("source/action/download"));
    run_as_step(project, script, &variables)
}

/// Asserts that the action's next step runs a binary that prints `output`.
#[track_caller]
fn assert_action_runs(project: &Project, output: &str) {
    run_script(project, "run", &[("COMMAND", "run"), ("ARGS", "")]).assert_exit(0, &[output]);
}

/// Asserts that the download installed nothing and left the work to the steps that compile.
#[track_caller]
fn assert_must_compile(project: &Project, download: Run, phrases: &[&str]) {
    download
        .assert_exit(0, &["Using a build of the action's own source, because "])
        .assert_exit(0, phrases);
    assert_eq!(project.read("tmp/output"), "downloaded=false\n");
    assert!(!project.path(INSTALLED_BINARY).exists());
}

#[test]
fn a_releases_tag_or_commit_gets_its_binary() {
    for reference in [RELEASE_TAG, RELEASE_COMMIT] {
        let project = released_project();
        download(&project, "a/b", reference).assert_exit(0, &["of a/b's release v1.2.3"]);
        assert_eq!(project.read("tmp/output"), "downloaded=true\n");
        assert_action_runs(&project, "released for x86_64");
    }
}

#[test]
fn an_arm64_runner_gets_its_own_archive() {
    let project = released_project();
    project.write_fake_tool("uname", "echo aarch64");
    download(&project, "a/b", RELEASE_TAG).assert_exit(0, &["landfall-linux-aarch64.tar.gz"]);
    assert_action_runs(&project, "released for aarch64");
}

#[test]
fn a_file_with_the_wrong_checksum_fails_the_job() {
    // The other archive is a valid one, so only its checksum can give it away.
    for file in ["landfall-linux-x86_64.tar.gz", "SOURCE"] {
        let project = released_project();
        let release = project.path(RELEASE_FOLDER);
        fs::copy(
            release.join("landfall-linux-aarch64.tar.gz"),
            release.join(file),
        )
        .unwrap();
        let cause = format!("/{file} has the SHA-256 ");
        download(&project, "a/b", RELEASE_TAG)
            .assert_exit(1, &["::error::Checksum mismatch", cause.as_str()]);
        assert!(!project.path(INSTALLED_BINARY).exists());
    }
}

#[test]
fn a_ref_that_is_not_a_release_is_compiled() {
    let project = released_project();
    let unreleased = "f".repeat(40);
    for (repository, reference, reason) in [
        ("", "", "used from a local path"),
        ("a/b", "main", "main is neither the tag v1.2.3 nor"),
        ("a/b", "v1", "v1 is neither the tag v1.2.3 nor"),
        ("a/b", "$(false)", "the ref $(false) is neither"),
        (
            "a/b",
            unreleased.as_str(),
            "is not the commit of release v1.2.3",
        ),
        ("fork/b", RELEASE_TAG, "SHA256SUMS can't be downloaded"),
    ] {
        let run = download(&project, repository, reference);
        assert_must_compile(&project, run, &[reason]);
    }

    project.write_fake_tool("rustup", "true");
    project.write_fake_tool("cargo", r#"echo "cargo $* in $PWD""#);
    let build = Command::new(project.path("source/action/build"));
    run_as_step(&project, build, &[])
        .assert_exit(0, &["cargo +1.95 install --path . --locked", "/source\n"]);
}

#[test]
fn a_moved_tag_does_not_get_the_older_binary() {
    let project = released_project();
    project.write("source/harness/a", "changed");
    let run = download(&project, "a/b", RELEASE_TAG);
    assert_must_compile(
        &project,
        run,
        &["::warning::", "built from other source files"],
    );
}

#[test]
fn a_runner_that_no_released_binary_suits_compiles() {
    let project = released_project();
    release_binary(&project, "x86_64", "echo glibc is too old >&2; exit 1");
    let run = download(&project, "a/b", RELEASE_TAG);
    assert_must_compile(&project, run, &["::warning::", "(glibc is too old)"]);

    project.write_fake_tool("uname", "echo riscv64");
    let run = download(&project, "a/b", RELEASE_TAG);
    assert_must_compile(
        &project,
        run,
        &["does not list landfall-linux-riscv64.tar.gz"],
    );
}

#[test]
fn a_release_needs_the_right_tag_and_a_binary_that_works() {
    let project = released_project();
    run_release_step(&project, "check-tag v1.2.3").assert_exit(0, &[]);
    run_release_step(&project, "check-tag v1.2.4").assert_exit(1, &["needs the tag v1.2.3"]);

    for (script, code, phrase) in [
        ("echo landfall 1.2.3", 0, "landfall 1.2.3"),
        (
            "echo landfall 1.2.2",
            1,
            "does not report the version 1.2.3",
        ),
        (
            r#"echo landfall 1.2.3; [ "$1" != run ] || exit 3"#,
            3,
            "landfall 1.2.3",
        ),
    ] {
        release_binary(&project, "x86_64", script);
        run_release_step(&project, "smoke-test x86_64").assert_exit(code, &[phrase]);
    }
}
