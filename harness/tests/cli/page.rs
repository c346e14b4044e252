//! Tests `report.html`, both as text and as a browser reads it.

use std::process::Command;

use crate::project::{APPLY_AGENT, PASSING_CHECK, Project, Run, assert_contains};

/// Text from the user that would run a script and load an image if the page did not escape it.
const MARKUP: &str = "</pre><script>document.title='ran'</script><img src=x>";

/// Runs a scenario that passes and one that fails. The second has [`MARKUP`] in its name and its
/// remediation, and a `javascript:` URL as its bug link.
fn project_with_report() -> Project {
    let project = Project::new();
    project.add_scenario("good", "", &[APPLY_AGENT, PASSING_CHECK]);

    let name = format!("\"bad {MARKUP}\"");
    let check = format!(
        r#"{{expect: {{scheduled: {{workloads: ds/agent, nodes: b, remediation: "{MARKUP}"}}}}}}"#
    );
    project.add_scenario(&name, "bug: 'javascript:alert(1)'", &[APPLY_AGENT, &check]);

    project.run("run").assert_exit(1, &[]);
    project
}

#[track_caller]
fn find_offset(page: &str, text: &str) -> usize {
    let Some(offset) = page.find(text) else {
        panic!("no `{text}` in:\n{page}");
    };
    offset
}

/// Asserts that the page has every section, shows the user's text as text, and links only to itself
/// and to files of the report.
#[track_caller]
fn assert_complete_and_escaped(page: &str, project: &Project) {
    let failed_offset = find_offset(page, ">bad &lt;/pre&gt;&lt;script&gt;");
    let passed_offset = find_offset(page, ">good<");
    assert!(failed_offset < passed_offset, "failures come first");

    for text in [
        "class=\"fault\">✗ taint<",
        "does not tolerate dedicated",
        ">Timeline<",
        ">kubelets<",
        ">javascript:",
    ] {
        assert_contains(page, text);
    }
    assert!(!page.contains("<script"));
    assert!(!page.contains("<img"));

    let links: Vec<&str> = page
        .split("href=\"")
        .skip(1)
        .map(|rest| rest.split('"').next().unwrap())
        .collect();
    assert!(links.len() > 2, "{links:?}");
    for link in links {
        if let Some(anchor) = link.strip_prefix('#') {
            assert_contains(page, &format!("id=\"{anchor}\""));
            continue;
        }
        assert!(
            project.path("reports/latest").join(link).is_file(),
            "{link}"
        );
    }
}

#[test]
fn the_page_has_failures_first_and_keeps_users_text_as_text() {
    let project = project_with_report();
    let page = project.read("reports/latest/report.html");
    assert_complete_and_escaped(&page, &project);
}

#[test]
#[ignore = "needs Chromium"]
fn chromium_reads_it_the_same_way() {
    let project = project_with_report();
    let profile = project.path("browser");
    let mut chromium = Command::new("chromium");
    chromium
        .arg("--headless")
        .arg("--no-sandbox")
        .arg("--disable-background-networking")
        .arg("--dump-dom")
        .arg("--host-resolver-rules=MAP * ~NOTFOUND")
        .arg(format!("--user-data-dir={}", profile.display()))
        .arg(project.path("reports/latest/report.html"));

    let phrases = [
        "<title>Landfall: 1 passed, 1 failed",
        "<details class=\"fail\" open",
    ];
    let run = Run::from_command(chromium).assert_exit(0, &phrases);
    assert_complete_and_escaped(&run.output, &project);
}
