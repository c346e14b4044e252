//! Tests what a new user meets first: the README's example, `init`, `schema`, `completions` and the
//! live progress display.

use std::os::unix::fs::symlink;
use std::process::Command;

use crate::project::{APPLY_AGENT, PASSING_CHECK, Project, Run, landfall_binary};

const README: &str = include_str!("../../../README.md");

/// Returns the content of the README's first code block that starts with `start`, which includes its language.
fn readme_code_block(start: &str) -> &'static str {
    let block = &README[README.find(&format!("```{start}")).unwrap()..];
    let (_, content) = block.split_once('\n').unwrap();
    content.split_once("```").unwrap().0
}

#[test]
fn the_readmes_diff_prints_what_the_readme_shows() {
    let project = Project::new();
    let (prompt, expected) = readme_code_block("console").split_once('\n').unwrap();
    let mut command = project.command(prompt.strip_prefix("$ landfall").unwrap());
    command.arg("--report-dir").arg(project.path("reports"));
    command.current_dir(env!("CARGO_MANIFEST_DIR"));
    Run::from_command(command).assert_exit(1, &[expected]);
}

#[test]
fn the_readmes_scenario_fails_as_the_readme_shows() {
    let project = Project::new();
    let manifests = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests");
    symlink(manifests, project.path("manifests")).unwrap();
    project.write("vgpu.yaml", readme_code_block("yaml"));

    // The duration differs from run to run, so only the output after it is compared.
    let (_, expected) = readme_code_block("text").split_once("s  (").unwrap();
    project.run("run vgpu.yaml").assert_exit(1, &[expected]);
}

#[test]
fn init_writes_a_suite_that_passes_and_overwrites_nothing() {
    let project = Project::new();
    project
        .run("init mine")
        .assert_exit(0, &["Run it with: landfall run mine/scenarios"]);
    project.run("run mine").assert_exit(0, &["2 passed"]);

    let schema = project
        .run("schema")
        .assert_exit(0, &["UntoleratedTaint", "eks-auto"]);
    assert_eq!(schema.output, project.read("mine/landfall.schema.json"));

    project.write("mine/manifests/device-plugin.yaml", "edited");
    project
        .run("init mine")
        .assert_exit(2, &["mine/manifests/device-plugin.yaml exists"]);
    assert_eq!(project.read("mine/manifests/device-plugin.yaml"), "edited");
}

#[test]
fn bash_completes_a_flag() {
    let project = Project::new();
    let completions = project.run("completions bash").assert_exit(0, &[]);
    project.write("completions", &completions.output);

    let script = "source completions; COMP_WORDS=(landfall run --wa); COMP_CWORD=2; \
        _landfall landfall --wa run; echo $COMPREPLY";
    let mut bash = Command::new("bash");
    bash.args(["-c", script]).current_dir(project.path("."));
    Run::from_command(bash).assert_exit(0, &["--watch"]);
}

#[test]
#[ignore = "slow"]
fn a_terminal_is_told_what_is_awaited_and_a_pipe_gets_plain_lines() {
    let project = Project::new();
    // This step lasts until its own progress line has appeared on the terminal.
    let wait_for_progress = "{run: 'until grep -qs \"script to end\" ../seen; do sleep 0.1; done'}";
    project.add_scenario("one", "", &[APPLY_AGENT, wait_for_progress, PASSING_CHECK]);

    // script(1) runs Landfall on a pseudo-terminal, and records its output in the file `seen`.
    let shell_command = format!("stty rows 50 cols 200; {} run", landfall_binary().display());
    let mut on_terminal = Command::new("script");
    on_terminal
        .args(["-qefc", &shell_command, "seen"])
        .current_dir(project.path("."))
        .env("TERM", "xterm")
        .env_remove("NO_COLOR")
        .env_remove("LANDFALL_BACKEND");
    let green = "\x1b[32m";
    let phrases = [
        "Waiting for a cluster to start",
        "Waiting for the script to end  (one)",
        green,
    ];
    Run::from_command(on_terminal).assert_exit(0, &phrases);

    let mut piped = project.command("run");
    piped.env_remove("NO_COLOR");
    let output = Run::from_command(piped)
        .assert_exit(0, &["PASS  one"])
        .output;
    assert!(!output.contains(['\x1b', '\r']), "{output}");
    assert!(!output.contains("Waiting"), "{output}");
}
