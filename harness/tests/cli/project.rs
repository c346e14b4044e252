//! A temporary folder of scenarios, and the command that runs in it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub const APPLY: &str = "{apply: {files: agent.yaml}}";
pub const HOLDS: &str = "{expect: {scheduled: {workloads: ds/agent, nodes: a}}}";
pub const FAILS: &str = "{expect: {scheduled: {workloads: ds/agent, nodes: b}}}";

pub struct Project(TempDir);

pub struct Run {
    pub code: Option<i32>,
    pub said: String,
}

impl Project {
    pub fn new() -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        fs::create_dir(project.path("tmp")).unwrap();
        project.write(
            "scenarios/agent.yaml",
            include_str!("../scenarios/files/agent.yaml"),
        );
        project.write(
            "scenarios/cluster.yaml",
            include_str!("../scenarios/files/two-workers.yaml"),
        );
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Adds a scenario after the others. `more` holds further top-level fields.
    pub fn scenario(&self, name: &str, more: &str, steps: &[&str]) -> &Self {
        let earlier = fs::read_to_string(self.path("scenarios/all.yaml")).unwrap_or_default();
        let header = format!(
            "---\napiVersion: landfall/v1\nkind: Scenario\nname: {name}\ncluster: cluster.yaml\n{more}"
        );
        self.write(
            "scenarios/all.yaml",
            &format!("{earlier}{header}\nsteps: [{}]\n", steps.join(", ")),
        );
        self
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(assert_cmd::cargo::cargo_bin!("landfall"));
        command
            .args(arguments.split_whitespace())
            .current_dir(self.path("."));
        command
            .env("TMPDIR", self.path("tmp"))
            .env("NO_COLOR", "1")
            .env_remove("LANDFALL_BACKEND");
        command.env_remove("GITHUB_ACTIONS");
        command
    }

    pub fn run(&self, arguments: &str) -> Run {
        Run::of(self.command(arguments))
    }

    /// Runs the command from a shell, after that has run `setup`. `wrapper` starts the shell.
    pub fn run_after(&self, wrapper: &str, setup: &str, arguments: &str) -> Run {
        let (own, mut command) = (self.command(arguments), Command::new("env"));
        command.args(wrapper.split_whitespace()).args([
            "sh",
            "-ec",
            &format!("{setup}; exec \"$0\" \"$@\""),
        ]);
        command
            .arg(own.get_program())
            .args(own.get_args())
            .current_dir(self.path("."));
        command.env_remove("LANDFALL_BACKEND").envs(
            own.get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        Run::of(command)
    }

    pub fn results(&self) -> Vec<Value> {
        let report: Value = serde_json::from_str(&self.read("reports/latest/report.json")).unwrap();
        report["results"].as_array().unwrap().clone()
    }

    /// The outcomes, on which both reports must agree.
    pub fn outcomes(&self) -> Vec<String> {
        let xml = self.read("reports/latest/junit.xml");
        let document = roxmltree::Document::parse(&xml).unwrap();
        let in_junit = document
            .descendants()
            .filter(|node| node.has_tag_name("testcase"))
            .map(|case| {
                let tags = [
                    ("failure", "failed"),
                    ("error", "error"),
                    ("skipped", "skipped"),
                ];
                tags.iter()
                    .find(|(tag, _)| case.children().any(|child| child.has_tag_name(*tag)))
                    .map_or("passed", |(_, outcome)| outcome)
            });
        let in_json: Vec<String> = self
            .results()
            .iter()
            .map(|result| result["outcome"].as_str().unwrap().into())
            .collect();
        assert_eq!(in_junit.collect::<Vec<_>>(), in_json);
        in_json
    }

    /// The path and text of each file under `folder`.
    pub fn files(&self, folder: &str) -> Vec<(PathBuf, String)> {
        let paths = walkdir::WalkDir::new(self.path(folder))
            .into_iter()
            .flatten()
            .map(|entry| entry.into_path());
        paths
            .filter_map(|path| Some((path.clone(), fs::read_to_string(path).ok()?)))
            .collect()
    }

    /// The processes that work in this project's folders, which every child of Landfall does.
    pub fn processes(&self) -> Vec<PathBuf> {
        let all = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .map(|entry| entry.path());
        all.filter(|process| {
            fs::read_link(process.join("cwd")).is_ok_and(|folder| folder.starts_with(self.0.path()))
        })
        .collect()
    }

    pub fn assert_nothing_is_left(&self) {
        eventually("everything to be gone", || {
            self.processes().is_empty() && fs::read_dir(self.path("tmp")).unwrap().count() == 0
        });
    }
}

impl Run {
    pub fn of(command: Command) -> Self {
        let output = assert_cmd::Command::from_std(command)
            .timeout(Duration::from_secs(1500))
            .output()
            .unwrap();
        Self {
            code: output.status.code(),
            said: String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        }
    }

    #[track_caller]
    pub fn expect(self, code: i32, phrases: &[&str]) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.said);
        for phrase in phrases {
            assert!(
                self.said.contains(phrase),
                "no `{phrase}` in:\n{}",
                self.said
            );
        }
        self
    }
}

pub fn run_step(script: &str) -> String {
    serde_json::json!({"run": script}).to_string()
}

/// A `run` step that signals one component of its own cluster: the one that works in the cluster's folder.
pub fn signal_step(signal: &str, program: &str) -> String {
    let script = format!(
        r#"for p in /proc/[0-9]*; do
            if [ "$p/cwd" -ef "${{KUBECONFIG%/*}}/.." ] && [ "$(basename "$(readlink "$p/exe")")" = {program} ]; then
                kill -s {signal} "${{p#/proc/}}"; exit
            fi
        done; exit 1"#
    );
    run_step(&script)
}

#[track_caller]
pub fn eventually(awaited: &str, holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(
            started.elapsed() < Duration::from_secs(600),
            "waited in vain for {awaited}"
        );
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn shell(script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]);
    Run::of(shell).expect(0, &[]).said
}
