//! What happens before any cluster starts.

use crate::project::*;

#[test]
fn bad_input_shows_its_line_starts_nothing_and_leaves_no_old_report() {
    let project = Project::new();
    project
        .scenario("typo", "", &["{aply: {}}", HOLDS])
        .write("reports/latest/junit.xml", "old");
    for command in ["lint", "list", "run --bin-dir nowhere"] {
        project.run(command).expect(
            2,
            &[
                "scenarios/all.yaml:7:",
                "steps: [{aply: {}}",
                "did you mean `apply`?",
            ],
        );
    }
    assert!(!project.path("reports/latest/junit.xml").exists());
}

#[test]
fn input_past_a_limit_is_refused_within_two_gigabytes() {
    let doubling = |line: fn(usize) -> String| (1..40).map(line).collect::<String>();
    let aliases = doubling(|level| format!("  v{level}: &v{level} [*v{0}, *v{0}]\n", level - 1));
    let tenfold = (1..8).map(|level| {
        format!(
            "  v{level}: \"{}\"\n",
            format!("${{{{ v{} }}}}", level - 1).repeat(50)
        )
    });
    let nodes = "{node: {add: [{name: c, count: 5000}, {name: d, count: 5000}]}}";
    for (more, step, phrase) in [
        (format!("vars:\n  v0: &v0 [a]\n{aliases}"), APPLY, "limit"),
        (
            format!(
                "vars:\n  v0: a\n{}description: ${{{{ v7 }}}}",
                tenfold.collect::<String>()
            ),
            APPLY,
            "limit",
        ),
        (
            format!("description: {}", "[".repeat(100_000)),
            APPLY,
            "limit",
        ),
        (String::new(), nodes, "limit of 5000 nodes"),
        (
            String::new(),
            "{apply: {files: /dev/zero}}",
            "limit of 64 MiB",
        ),
    ] {
        let project = Project::new();
        project.scenario("one", &more, &[step, HOLDS]);
        project
            .run_after("", "ulimit -v 2000000", "run")
            .expect(2, &[phrase]);
    }
}

#[test]
fn filters_and_tags_choose_variants() {
    let project = Project::new();
    project
        .scenario(
            "one",
            "tags: [quick]\nvariants: [{name: broken}, {name: fixed}]",
            &[HOLDS],
        )
        .scenario("two", "", &[HOLDS]);
    let listed = |arguments| project.run(arguments).expect(0, &[]).said;
    assert_eq!(listed("list"), "one/broken\none/fixed\ntwo\n");
    assert_eq!(
        listed("list --filter e/fix --filter two"),
        "one/fixed\ntwo\n"
    );
    assert_eq!(
        listed("list --tag quick --filter o"),
        "one/broken\none/fixed\n"
    );
    project
        .run("lint")
        .expect(0, &["No problems in 2 scenarios"]);
    project
        .run("list --var typo=1")
        .expect(2, &["no scenario has this variable"]);
    project
        .run("run --tag slow")
        .expect(4, &["The tags are: quick"]);
    assert!(project.outcomes().is_empty());
}

#[test]
fn what_the_backend_cannot_run_is_skipped_and_never_passed() {
    let project = Project::new();
    project.scenario("real", "requires: [kubelet]", &[HOLDS]);
    project.run("run").expect(4, &["SKIP", "kubelet"]);
    assert_eq!(project.outcomes(), ["skipped"]);
    project
        .run("run --deny-skips")
        .expect(1, &["--deny-skips", "kubelet"]);
    assert_eq!(project.outcomes(), ["failed"]);
}

#[test]
fn a_report_folder_that_cannot_be_written_is_found_out_first() {
    let project = Project::new();
    project
        .scenario("one", "", &[APPLY, HOLDS])
        .write("file", "");
    let run = project
        .run("run --report-dir file/reports")
        .expect(3, &["the report folder file/reports"]);
    assert!(!run.said.contains("PASS"));
}

#[test]
fn yaml_means_what_it_means_to_kubectl() {
    let project = Project::new();
    let values = "[0644, 0o17, 0x1F, 089, 1e3, 1_000, 12345e678, 1.50, +1, .5, yes, No, on, y, ~, 2024-01-02, 1:30, !!str 5, \
                  &a {k: 1, j: 1}, {k: 2, <<: *a}, {<<: *a, k: 2}, {on: 1, 8080: 2}, {d: 1, d: 2}, \"\\u00e9\"]";
    let object = format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: c}}\nvalues: {values}\ntext: >\n  a\n  b\nlast: |\n  c"
    );
    project.write("scenarios/object.txt", &object);
    // The annotation holds the object as it was sent, with the fields that the server drops.
    let script = "kubectl apply view-last-applied cm/c -o json > ../own.json; kubectl label --local -f object.txt a- -o json > ../kubectl.json";
    project.scenario(
        "one",
        "",
        &[
            APPLY,
            "{apply: {files: object.txt}}",
            &serde_json::json!({"run": script}).to_string(),
            HOLDS,
        ],
    );
    project.run("run").expect(0, &[]);
    let [own, kubectl] = ["own.json", "kubectl.json"]
        .map(|name| serde_json::from_str::<serde_json::Value>(&project.read(name)).unwrap());
    for field in ["values", "text", "last"] {
        assert!(!own[field].is_null());
        assert_eq!(own[field], kubectl[field]);
    }
}
