//! Keeps imports running in one direction, and keeps the pure modules pure.
//!
//! Test code is exempt, because it builds its input with whatever is handy.

use std::fs;
use std::path::Path;

use regex::Regex;
use walkdir::WalkDir;

/// Each top-level module, and the others that it may import.
const ALLOWED_IMPORTS: [(&str, &[&str]); 10] = [
    ("util", &[]),
    ("k8s", &["util"]),
    ("model", &["util", "k8s"]),
    ("load", &["util", "k8s", "model"]),
    ("cluster", &["util", "k8s", "model"]),
    ("gitops", &["util", "k8s", "model", "load", "cluster"]),
    (
        "run",
        &["util", "k8s", "model", "load", "cluster", "gitops"],
    ),
    ("report", &["util", "k8s", "model", "run"]),
    (
        "cli",
        &[
            "util", "k8s", "model", "load", "cluster", "gitops", "run", "report",
        ],
    ),
    (
        "libtest",
        &["util", "k8s", "model", "load", "cluster", "run", "report"],
    ),
];

const PURE_MODULES: [&str; 2] = ["k8s", "model"];
const INPUT_AND_OUTPUT: &str =
    r"(?-u)\b(async|tokio|reqwest|duct|Client|std::process|Workspace|fs::|e?println!)";

/// Describes each way in which the source of the module at `path` breaks the rules.
fn violations(path: &Path, source: &str) -> Vec<String> {
    let module_path = path.with_extension("");
    let mut segments: Vec<&str> = module_path
        .iter()
        .map(|part| part.to_str().unwrap())
        .collect();
    segments.retain(|segment| *segment != "mod");
    let module = segments[0];
    let Some((_, allowed)) = ALLOWED_IMPORTS.iter().find(|(name, _)| *name == module) else {
        return vec![format!("{module} is not in the table of allowed imports")];
    };

    let (source, _tests) = source
        .split_once("#[cfg(test)]\nmod tests {")
        .unwrap_or((source, ""));
    let code: String = source
        .split_inclusive('\n')
        .filter(|line| !line.trim_start().starts_with("//"))
        .collect();
    let mut found = Vec::new();

    // Enough `super`s lead to the crate's root too. A group, `crate::{a, b}`, is refused unread.
    let root = format!(
        r"(?-u)\b(?:crate::|(?:super::){{{}}})(\w+|\{{|\*)",
        segments.len()
    );
    for import in Regex::new(&root).unwrap().captures_iter(&code) {
        let imported = &import[1];
        if imported != module && !allowed.contains(&imported) {
            found.push(format!("{module} imports {imported}"));
        }
    }
    if PURE_MODULES.contains(&module) {
        for word in Regex::new(INPUT_AND_OUTPUT).unwrap().find_iter(&code) {
            found.push(format!("{module} is pure, and uses {}", word.as_str()));
        }
    }
    found
}

#[test]
fn every_module_imports_only_what_it_may() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("harness/src");
    let mut found = Vec::new();
    let mut file_count = 0;
    for entry in WalkDir::new(&root) {
        let entry = entry.unwrap();
        let path = entry.path().strip_prefix(&root).unwrap();
        let is_rust = path.extension().is_some_and(|extension| extension == "rs");
        let is_test = path.with_extension("").iter().any(|part| part == "tests");
        if !is_rust || is_test || path == "lib.rs" || path == "main.rs" {
            continue;
        }
        file_count += 1;
        for violation in violations(path, &fs::read_to_string(entry.path()).unwrap()) {
            found.push(format!("{}: {violation}", path.display()));
        }
    }
    assert!(file_count > 100, "only {file_count} files were read");
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn a_forbidden_import_is_found_however_it_is_written() {
    let cases = [
        (
            "load/a.rs",
            "use crate::cluster::Cluster;",
            "load imports cluster",
        ),
        (
            "report/a.rs",
            "fn f() { crate::cluster::f() }",
            "report imports cluster",
        ),
        (
            "model/judge/mod.rs",
            "use super::super::run::Event;",
            "model imports run",
        ),
        ("k8s/a.rs", "use crate::{model, util};", "k8s imports {"),
        (
            "model/a.rs",
            "async fn f() {}",
            "model is pure, and uses async",
        ),
        (
            "helpers.rs",
            "",
            "helpers is not in the table of allowed imports",
        ),
    ];
    for (path, source, expected) in cases {
        assert_eq!(violations(Path::new(path), source), [expected]);
    }
    assert!(violations(Path::new("run/a.rs"), "use crate::load;\nuse super::Event;").is_empty());
}
