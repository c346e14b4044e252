//! What a new user meets first: the README's example, `init`, `schema`, `completions` and live progress.

use std::process::Command;

use crate::project::*;

#[test]
fn the_readmes_scenario_fails_as_the_readme_shows() {
    let (project, readme) = (Project::new(), include_str!("../../../README.md"));
    let block = |language: &str| {
        readme
            .split(&format!("```{language}\n"))
            .nth(1)
            .unwrap()
            .split("```")
            .next()
            .unwrap()
    };
    std::os::unix::fs::symlink(
        concat!(env!("CARGO_MANIFEST_DIR"), "/manifests"),
        project.path("manifests"),
    )
    .unwrap();
    project.write("vgpu.yaml", block("yaml"));
    let (_, after_the_time) = block("text").split_once("s  (").unwrap();
    project.run("run vgpu.yaml").expect(1, &[after_the_time]);
}

#[test]
fn init_writes_a_suite_that_passes_and_overwrites_nothing() {
    let project = Project::new();
    project
        .run("init mine")
        .expect(0, &["Run it with: landfall run mine/scenarios"]);
    project.run("run mine").expect(0, &["2 passed"]);
    assert_eq!(
        project
            .run("schema")
            .expect(0, &["UntoleratedTaint", "eks-auto"])
            .said,
        project.read("mine/landfall.schema.json")
    );
    project.write("mine/manifests/device-plugin.yaml", "edited");
    project
        .run("init mine")
        .expect(2, &["mine/manifests/device-plugin.yaml exists"]);
    assert_eq!(project.read("mine/manifests/device-plugin.yaml"), "edited");
}

#[test]
fn bash_completes_a_flag() {
    let project = Project::new();
    project.write(
        "completions",
        &project.run("completions bash").expect(0, &[]).said,
    );
    let mut bash = Command::new("bash");
    let script = "source completions; COMP_WORDS=(landfall run --wa); COMP_CWORD=2; _landfall landfall --wa run; echo $COMPREPLY";
    bash.args(["-c", script]).current_dir(project.path("."));
    Run::of(bash).expect(0, &["--watch"]);
}

#[test]
fn a_terminal_is_told_what_is_awaited_and_a_pipe_gets_plain_lines() {
    let project = Project::new();
    project.scenario(
        "one",
        "",
        &[
            APPLY,
            "{run: 'until grep -qs \"script to end\" ../seen; do sleep 0.1; done'}",
            HOLDS,
        ],
    );
    let own = project.command("");
    let mut terminal = Command::new("script");
    terminal.args([
        "-qefc",
        &format!("stty rows 50 cols 200; {} run", own.get_program().display()),
        "seen",
    ]);
    terminal
        .current_dir(project.path("."))
        .env("TERM", "xterm")
        .env_remove("NO_COLOR")
        .env_remove("LANDFALL_BACKEND");
    Run::of(terminal).expect(
        0,
        &[
            "Waiting for a cluster to start",
            "Waiting for the script to end  (one)",
            "\x1b[32m",
        ],
    );

    let mut piped = project.command("run");
    piped.env_remove("NO_COLOR");
    let said = Run::of(piped).expect(0, &["PASS  one"]).said;
    assert!(
        !said.contains(['\x1b', '\r']) && !said.contains("Waiting"),
        "{said}"
    );
}
