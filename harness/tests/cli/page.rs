//! `report.html`, as a browser reads it.

use std::process::Command;

use crate::project::*;

const MARKUP: &str = "</pre><script>document.title='ran'</script><img src=x>";

fn report() -> Project {
    let project = Project::new();
    let check = format!(
        r#"{{expect: {{scheduled: {{workloads: ds/agent, nodes: b, remediation: "{MARKUP}"}}}}}}"#
    );
    project.scenario("good", "", &[APPLY, HOLDS]);
    project.scenario(
        &format!("\"bad {MARKUP}\""),
        "bug: 'javascript:alert(1)'",
        &[APPLY, &check],
    );
    project.run("run").expect(1, &[]);
    project
}

#[track_caller]
fn assert_is_whole_and_inert(page: &str, project: &Project) {
    let place = |text: &str| {
        page.find(text)
            .unwrap_or_else(|| panic!("no `{text}` in:\n{page}"))
    };
    assert!(
        place(">bad &lt;/pre&gt;&lt;script&gt;") < place(">good<"),
        "failures come first"
    );
    for text in [
        "class=\"fault\">✗ taint<",
        "does not tolerate dedicated",
        ">Timeline<",
        ">kubelets<",
        ">javascript:",
    ] {
        place(text);
    }
    assert!(!page.contains("<script") && !page.contains("<img"));
    let links: Vec<&str> = page
        .split("href=\"")
        .skip(1)
        .map(|rest| rest.split('"').next().unwrap())
        .collect();
    assert!(
        links.len() > 2
            && links
                .iter()
                .all(|link| project.path("reports/latest").join(link).is_file()),
        "{links:?}"
    );
}

#[test]
fn the_page_has_failures_first_and_keeps_users_text_as_text() {
    let project = report();
    assert_is_whole_and_inert(&project.read("reports/latest/report.html"), &project);
}

#[test]
#[ignore = "needs Chromium"]
fn chromium_reads_it_the_same_way() {
    let project = report();
    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        "--dump-dom",
    ]);
    chromium
        .arg("--host-resolver-rules=MAP * ~NOTFOUND")
        .arg(format!(
            "--user-data-dir={}",
            project.path("browser").display()
        ));
    chromium.arg(project.path("reports/latest/report.html"));
    let page = Run::of(chromium)
        .expect(
            0,
            &[
                "<title>Landfall: 1 passed, 1 failed",
                "<details class=\"fail\" open",
            ],
        )
        .said;
    assert_is_whole_and_inert(&page, &project);
}
