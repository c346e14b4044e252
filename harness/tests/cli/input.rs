//! What happens before any cluster starts.

use crate::project::*;

#[test]
fn bad_input_shows_its_line_starts_nothing_and_leaves_no_old_report() {
    let project = Project::new();
    project.scenario("typo", "", &["{aply: {}}", HOLDS]).write("reports/latest/junit.xml", "old");
    for command in ["lint", "list", "run --bin-dir nowhere"] {
        project.run(command).expect(2, &["scenarios/all.yaml:7:", "steps: [{aply: {}}", "did you mean `apply`?"]);
    }
    assert!(!project.path("reports/latest/junit.xml").exists());
}

#[test]
fn filters_and_tags_choose_variants() {
    let project = Project::new();
    project.scenario("one", "tags: [quick]\nvariants: [{name: broken}, {name: fixed}]", &[HOLDS]).scenario(
        "two",
        "",
        &[HOLDS],
    );
    let listed = |arguments| project.run(arguments).expect(0, &[]).said;
    assert_eq!(listed("list"), "one/broken\none/fixed\ntwo\n");
    assert_eq!(listed("list --filter e/fix --filter two"), "one/fixed\ntwo\n");
    assert_eq!(listed("list --tag quick --filter o"), "one/broken\none/fixed\n");
    project.run("lint").expect(0, &["No problems in 2 scenarios"]);
    project.run("list --var typo=1").expect(2, &["no scenario has this variable"]);
    project.run("run --tag slow").expect(4, &["The tags are: quick"]);
    assert!(project.outcomes().is_empty());
}

#[test]
fn what_the_backend_cannot_run_is_skipped_and_never_passed() {
    let project = Project::new();
    project.scenario("real", "requires: [kubelet]", &[HOLDS]);
    project.run("run").expect(4, &["SKIP", "kubelet"]);
    assert_eq!(project.outcomes(), ["skipped"]);
    project.run("run --deny-skips").expect(1, &["--deny-skips", "kubelet"]);
    assert_eq!(project.outcomes(), ["failed"]);
}

#[test]
fn a_report_folder_that_cannot_be_written_is_found_out_first() {
    let project = Project::new();
    project.scenario("one", "", &[APPLY, HOLDS]).write("file", "");
    let run = project.run("run --report-dir file/reports").expect(3, &["the report folder file/reports"]);
    assert!(!run.said.contains("PASS"));
}
