//! Tests how Landfall reads, validates and selects its input before any cluster starts.

use crate::project::{APPLY_AGENT, PASSING_CHECK, Project, script_step};

#[test]
fn bad_input_shows_its_line_starts_nothing_and_leaves_no_old_report() {
    let project = Project::new();
    project.add_scenario("typo", "", &["{aply: {}}", PASSING_CHECK]);
    project.write("reports/latest/junit.xml", "old");

    let phrases = [
        "scenarios/all.yaml:7:",
        "steps: [{aply: {}}",
        "did you mean `apply`?",
    ];
    for arguments in ["lint", "list", "run --bin-dir nowhere"] {
        project.run(arguments).assert_exit(2, &phrases);
    }
    assert!(!project.path("reports/latest/junit.xml").exists());
}

/// Returns `vars` in which each YAML anchor holds the previous one twice, 39 levels deep.
fn exponential_aliases() -> String {
    let mut aliases = String::new();
    for level in 1..40 {
        let previous = level - 1;
        aliases.push_str(&format!(
            "  v{level}: &v{level} [*v{previous}, *v{previous}]\n"
        ));
    }
    format!("vars:\n  v0: &v0 [a]\n{aliases}")
}

/// Returns `vars` in which each variable holds the previous one 50 times, 7 levels deep, and a
/// `description` that uses the last of them.
fn exponential_variables() -> String {
    let mut variables = String::new();
    for level in 1..8 {
        let references = format!("${{{{ v{} }}}}", level - 1).repeat(50);
        variables.push_str(&format!("  v{level}: \"{references}\"\n"));
    }
    format!("vars:\n  v0: a\n{variables}description: ${{{{ v7 }}}}")
}

/// Asserts that a Landfall limited to 2 GB of memory refuses a scenario as invalid input.
#[track_caller]
fn assert_refused_within_memory_limit(extra_fields: &str, step: &str, phrase: &str) {
    let project = Project::new();
    project.add_scenario("one", extra_fields, &[step, PASSING_CHECK]);
    project
        .run_in_shell("", "ulimit -v 2000000", "run")
        .assert_exit(2, &[phrase]);
}

#[test]
fn input_past_a_limit_is_refused_within_two_gigabytes() {
    assert_refused_within_memory_limit(&exponential_aliases(), APPLY_AGENT, "limit");
    assert_refused_within_memory_limit(&exponential_variables(), APPLY_AGENT, "limit");

    let deep_nesting = format!("description: {}", "[".repeat(100_000));
    assert_refused_within_memory_limit(&deep_nesting, APPLY_AGENT, "limit");

    let add_too_many_nodes = "{node: {add: [{name: c, count: 5000}, {name: d, count: 5000}]}}";
    assert_refused_within_memory_limit("", add_too_many_nodes, "limit of 5000 nodes");

    let apply_endless_file = "{apply: {files: /dev/zero}}";
    assert_refused_within_memory_limit("", apply_endless_file, "limit of 64 MiB");
}

#[test]
fn filters_and_tags_choose_variants() {
    let project = Project::new();
    let tags_and_variants = "tags: [quick]\nvariants: [{name: broken}, {name: fixed}]";
    project.add_scenario("one", tags_and_variants, &[PASSING_CHECK]);
    project.add_scenario("two", "", &[PASSING_CHECK]);

    for (arguments, expected) in [
        ("list", "one/broken\none/fixed\ntwo\n"),
        ("list --filter e/fix --filter two", "one/fixed\ntwo\n"),
        ("list --tag quick --filter o", "one/broken\none/fixed\n"),
    ] {
        let list = project.run(arguments).assert_exit(0, &[]);
        assert_eq!(list.output, expected, "{arguments}");
    }

    project
        .run("lint")
        .assert_exit(0, &["No problems in 2 scenarios"]);
    project
        .run("list --var typo=1")
        .assert_exit(2, &["no scenario has this variable"]);
    project
        .run("run --tag slow")
        .assert_exit(4, &["The tags are: quick"]);
    assert!(project.outcomes().is_empty());
}

#[test]
fn what_the_backend_cannot_run_is_skipped_and_never_passed() {
    let project = Project::new();
    project.add_scenario("real", "requires: [kubelet]", &[PASSING_CHECK]);

    project.run("run").assert_exit(4, &["SKIP", "kubelet"]);
    assert_eq!(project.outcomes(), ["skipped"]);

    project
        .run("run --deny-skips")
        .assert_exit(1, &["--deny-skips", "kubelet"]);
    assert_eq!(project.outcomes(), ["failed"]);
}

#[test]
fn a_report_folder_that_cannot_be_written_is_found_out_first() {
    let project = Project::new();
    project.add_scenario("one", "", &[APPLY_AGENT, PASSING_CHECK]);
    project.write("file", "");

    let run = project
        .run("run --report-dir file/reports")
        .assert_exit(3, &["the report folder file/reports"]);
    assert!(!run.output.contains("PASS"));
}

#[test]
fn yaml_means_what_it_means_to_kubectl() {
    let project = Project::new();
    let ambiguous_values = "[0644, 0o17, 0x1F, 089, 1e3, 1_000, 12345e678, 1.50, +1, .5, \
        yes, No, on, y, ~, 2024-01-02, 1:30, !!str 5, \
        &a {k: 1, j: 1}, {k: 2, <<: *a}, {<<: *a, k: 2}, \
        {on: 1, 8080: 2}, {d: 1, d: 2}, \"\\u00e9\"]";
    let object = format!(
        "apiVersion: v1\n\
         kind: ConfigMap\n\
         metadata: {{name: c}}\n\
         values: {ambiguous_values}\n\
         text: >\n  a\n  b\n\
         last: |\n  c"
    );
    project.write("scenarios/object.txt", &object);

    // The last-applied annotation holds the object as Landfall sent it, including the fields that
    // the API server drops.
    let save_both_readings = script_step(
        "kubectl apply view-last-applied cm/c -o json > ../own.json; \
         kubectl label --local -f object.txt a- -o json > ../kubectl.json",
    );
    let apply_object = "{apply: {files: object.txt}}";
    let steps = [
        APPLY_AGENT,
        apply_object,
        &save_both_readings,
        PASSING_CHECK,
    ];
    project.add_scenario("one", "", &steps);
    project.run("run").assert_exit(0, &[]);

    let from_landfall = project.read_json("own.json");
    let from_kubectl = project.read_json("kubectl.json");
    for field in ["values", "text", "last"] {
        assert!(!from_landfall[field].is_null());
        assert_eq!(from_landfall[field], from_kubectl[field]);
    }
}
