//! Snapshot tests of what users read: the terminal output, `junit.xml` and `report.json`.
//!
//! The inputs and the expected output are both in `harness/tests/output`. After a change that is
//! meant to alter the output, run these tests with `INSTA_UPDATE=always` and read the diff.

use crate::project::Project;

/// Regular expressions for the text that differs from run to run, each with its replacement.
const MASKS: [(&str, &str); 6] = [
    (r"\d+\.\d\ds", "[TIME]"),
    (r#"time="[\d.]+""#, r#"time="[TIME]""#),
    (r#""(seconds|began)": [\d.]+"#, r#""$1": "[TIME]""#),
    (r#""run": "[0-9a-f]{16}""#, r#""run": "[RANDOM]""#),
    (r"\bagent-[a-z0-9]{5}\b", "agent-[RANDOM]"),
    // A fresh machine downloads the tools. A slow machine may need a new cluster where a quick one
    // resets the old cluster.
    (
        r"(?m)^(Downloading|Started a cluster|Replacing the cluster) ?.*\n",
        "",
    ),
];

fn assert_snapshot(name: &str, output: &str) {
    let mut settings = insta::Settings::new();
    settings.set_snapshot_path("../output/snapshots");
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.set_filters(MASKS);
    settings.bind(|| insta::assert_snapshot!(name, output));
}

/// Compares the two reports in `folder` with the snapshots `NAME-junit` and `NAME-json`.
fn assert_report_snapshots(project: &Project, name: &str, folder: &str) {
    for (file, suffix) in [("junit.xml", "junit"), ("report.json", "json")] {
        let report = project.read(&format!("{folder}/{file}"));
        assert_snapshot(&format!("{name}-{suffix}"), &report);
    }
}

#[test]
fn a_run_and_its_merge_show_every_outcome() {
    let project = Project::new();
    project.write(
        "scenarios/outcomes.yaml",
        include_str!("../output/outcomes.yaml"),
    );
    project.write(
        "scenarios/chainsaw-test.yaml",
        include_str!("../output/chainsaw-test.yaml"),
    );

    let run = project
        .run("run --jobs 1 --report-dir lane/local/1")
        .assert_exit(3, &[]);
    assert_snapshot("run-terminal", &run.output);
    assert_report_snapshots(&project, "run", "lane/local/1");

    let merge = project
        .run("merge lane --leg local --leg kind")
        .assert_exit(3, &[]);
    assert_snapshot("merge-terminal", &merge.output);
    assert_report_snapshots(&project, "merge", "lane");
}

#[test]
fn a_dump_is_checked_and_explained() {
    let project = Project::new();
    project.write("checks.yaml", include_str!("../output/checks.yaml"));
    project.write("dump.yaml", include_str!("../output/dump.yaml"));

    let check = project
        .run("check checks.yaml --from dump.yaml")
        .assert_exit(1, &[]);
    assert_snapshot("check-terminal", &check.output);
    assert_report_snapshots(&project, "check", "reports/latest");

    let explain = project
        .run("explain agent --from dump.yaml")
        .assert_exit(0, &[]);
    assert_snapshot("explain-terminal", &explain.output);
}

#[test]
fn bad_input_is_shown_with_its_lines() {
    let project = Project::new();
    project.write("bad.yaml", include_str!("../output/bad.yaml"));

    let lint = project.run("lint bad.yaml").assert_exit(2, &[]);
    assert_snapshot("lint-terminal", &lint.output);
}
