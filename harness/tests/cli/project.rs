//! Helpers for the CLI tests: a temporary project folder, the commands that run in it, and the
//! scenario steps that many tests share.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;
use walkdir::WalkDir;

/// A step that applies the DaemonSet `agent`, which has no tolerations.
pub const APPLY_AGENT: &str = "{apply: {files: agent.yaml}}";
/// A step that expects `agent` on the node `a`. It passes after [`APPLY_AGENT`].
pub const PASSING_CHECK: &str = "{expect: {scheduled: {workloads: ds/agent, nodes: a}}}";
/// A step that expects `agent` on the node `b`. It fails, because that node is tainted.
pub const FAILING_CHECK: &str = "{expect: {scheduled: {workloads: ds/agent, nodes: b}}}";

pub const REPOSITORY_ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The manifest of the DaemonSet `agent`.
pub const AGENT_MANIFEST: &str = include_str!("../scenarios/files/agent.yaml");
/// The folder of a small Helm chart named `sample`.
pub const SAMPLE_CHART: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/harness/tests/scenarios/files/chart"
);

const COMMAND_TIMEOUT: Duration = Duration::from_secs(1500);
const WAIT_TIMEOUT: Duration = Duration::from_secs(600);
const WAIT_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A temporary folder in which `landfall` runs. It is deleted on drop.
///
/// The paths that its methods take are relative to that folder.
pub struct Project {
    root: TempDir,
}

impl Project {
    /// Creates a project with no scenarios. It starts with:
    ///
    /// - `scenarios/agent.yaml`, which holds [`AGENT_MANIFEST`];
    /// - `scenarios/cluster.yaml`, a cluster with the node `a` and the tainted node `b`;
    /// - an empty `tmp`, which Landfall gets as its `TMPDIR`.
    pub fn new() -> Self {
        let project = Self {
            root: tempfile::tempdir().unwrap(),
        };
        fs::create_dir(project.path("tmp")).unwrap();
        project.write("scenarios/agent.yaml", AGENT_MANIFEST);
        project.write(
            "scenarios/cluster.yaml",
            include_str!("../scenarios/files/two-workers.yaml"),
        );
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// Writes a file, creating its parent folders if they are missing.
    pub fn write(&self, name: &str, content: &str) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Copies a chart of NVIDIA's device plugin to the folder `chart`.
    pub fn add_plugin_chart(&self) {
        let chart = format!("{REPOSITORY_ROOT}/harness/tests/scenarios/files/plugin");
        for file in ["Chart.yaml", "values.yaml", "templates/all.yaml"] {
            self.write(
                &format!("chart/{file}"),
                &fs::read_to_string(format!("{chart}/{file}")).unwrap(),
            );
        }
    }

    /// Replaces a text in the template of the chart from [`Self::add_plugin_chart`].
    pub fn edit_plugin_template(&self, old: &str, new: &str) {
        let file = "chart/templates/all.yaml";
        let template = self.read(file);
        assert_contains(&template, old);
        self.write(file, &template.replace(old, new));
    }

    /// Commits the project's files to its Git repository, which the first call creates. Returns the commit.
    pub fn commit(&self) -> String {
        let mut git = Command::new("sh");
        let script = "test -d .git || git init -qb main; git add -A; git -c user.name=a -c user.email=a@example.com commit -qm a; git rev-parse HEAD";
        git.args(["-ec", script])
            .current_dir(self.path("."))
            .env("GIT_CONFIG_GLOBAL", "/dev/null");
        Run::from_command(git)
            .assert_exit(0, &[])
            .output
            .trim()
            .into()
    }

    /// Writes an executable shell script to `bin/PROGRAM`, to be run instead of the real tool.
    pub fn write_fake_tool(&self, program: &str, script: &str) {
        let name = format!("bin/{program}");
        self.write(&name, &format!("#!/bin/sh\n{script}"));
        fs::set_permissions(self.path(&name), Permissions::from_mode(0o755)).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn read_json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// Returns the path and the text of each text file under `folder`.
    pub fn read_files(&self, folder: &str) -> Vec<(PathBuf, String)> {
        let mut files = Vec::new();
        for entry in WalkDir::new(self.path(folder)).into_iter().flatten() {
            if let Ok(text) = fs::read_to_string(entry.path()) {
                files.push((entry.into_path(), text));
            }
        }
        files
    }

    /// Appends a scenario to `scenarios/all.yaml`. `extra_fields` is more top-level YAML.
    ///
    /// Tests assert on line numbers in that file. A scenario takes seven lines, with its steps on
    /// the last, unless `extra_fields` or a step contains a line break.
    pub fn add_scenario(&self, name: &str, extra_fields: &str, steps: &[&str]) {
        let earlier = fs::read_to_string(self.path("scenarios/all.yaml")).unwrap_or_default();
        let header = format!(
            "---\n\
             apiVersion: landfall/v1\n\
             kind: Scenario\n\
             name: {name}\n\
             cluster: cluster.yaml\n\
             {extra_fields}"
        );
        let steps = steps.join(", ");
        self.write(
            "scenarios/all.yaml",
            &format!("{earlier}{header}\nsteps: [{steps}]\n"),
        );
    }

    /// Builds a `landfall` command that runs in this project. `arguments` is split at whitespace.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(landfall_binary());
        command
            .args(arguments.split_whitespace())
            .current_dir(self.path("."))
            .env("TMPDIR", self.path("tmp"))
            .env("NO_COLOR", "1")
            .env_remove("LANDFALL_BACKEND")
            .env_remove("LANDFALL_LOG")
            .env_remove("GITHUB_ACTIONS");
        command
    }

    /// Runs `landfall` in this project and waits for it to exit.
    pub fn run(&self, arguments: &str) -> Run {
        Run::from_command(self.command(arguments))
    }

    /// Runs `landfall` from a shell, after the shell has run the script `setup`.
    ///
    /// `wrapper` is a command that starts the shell, such as `unshare --mount`, and may be empty.
    /// `setup` can also run Landfall itself, as `"$0" "$@"`, and then `exit`.
    pub fn run_in_shell(&self, wrapper: &str, setup: &str, arguments: &str) -> Run {
        let landfall = self.command(arguments);
        let script = format!("{setup}; exec \"$0\" \"$@\"");

        let mut shell = Command::new("env");
        shell
            .args(wrapper.split_whitespace())
            .args(["sh", "-ec", &script])
            .arg(landfall.get_program())
            .args(landfall.get_args())
            .current_dir(self.path("."))
            .env_remove("LANDFALL_BACKEND");
        for (name, value) in landfall.get_envs() {
            if let Some(value) = value {
                shell.env(name, value);
            }
        }
        Run::from_command(shell)
    }

    /// Returns the results in the latest `report.json`, one for each variant.
    pub fn results(&self) -> Vec<Value> {
        let report = self.read_json("reports/latest/report.json");
        report["results"].as_array().unwrap().clone()
    }

    /// Returns each variant's outcome, after asserting that `report.json` and `junit.xml` agree.
    pub fn outcomes(&self) -> Vec<String> {
        let xml = self.read("reports/latest/junit.xml");
        let document = roxmltree::Document::parse(&xml).unwrap();
        let junit_outcomes: Vec<&str> = document
            .descendants()
            .filter(|node| node.has_tag_name("testcase"))
            .map(junit_outcome)
            .collect();

        let json_outcomes: Vec<String> = self
            .results()
            .iter()
            .map(|result| result["outcome"].as_str().unwrap().to_owned())
            .collect();

        assert_eq!(junit_outcomes, json_outcomes);
        json_outcomes
    }

    /// Counts the processes whose working directory is inside this project. That is true of every
    /// child of Landfall.
    pub fn count_processes(&self) -> usize {
        fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|process| fs::read_link(process.path().join("cwd")).ok())
            .filter(|folder| folder.starts_with(self.root.path()))
            .count()
    }

    /// Waits until no process runs in this project and its `tmp` is empty. Panics on a timeout.
    pub fn assert_nothing_is_left(&self) {
        wait_until("everything to be gone", || {
            self.count_processes() == 0 && fs::read_dir(self.path("tmp")).unwrap().count() == 0
        });
    }
}

/// Returns the outcome of a JUnit `<testcase>`, under the name that `report.json` uses.
fn junit_outcome(testcase: roxmltree::Node<'_, '_>) -> &'static str {
    let has_child = |tag: &str| testcase.children().any(|child| child.has_tag_name(tag));
    if has_child("failure") {
        "failed"
    } else if has_child("error") {
        "error"
    } else if has_child("skipped") {
        "skipped"
    } else {
        "passed"
    }
}

/// A command that has finished.
pub struct Run {
    /// The exit code. `None` means that a signal killed the command.
    code: Option<i32>,
    /// All of standard output, followed by all of standard error.
    pub output: String,
}

impl Run {
    /// Runs `command` and waits for it to exit.
    pub fn from_command(command: Command) -> Self {
        let finished = assert_cmd::Command::from_std(command)
            .timeout(COMMAND_TIMEOUT)
            .output()
            .unwrap();
        Self {
            code: finished.status.code(),
            output: String::from_utf8([finished.stdout, finished.stderr].concat()).unwrap(),
        }
    }

    /// Asserts that the command exited with `code`, and that its output contains every phrase.
    ///
    /// Landfall exits with 0 for a pass, 1 for a failed check, 2 for invalid input, 3 for an error
    /// that left no verdict, and 4 if nothing ran.
    #[track_caller]
    pub fn assert_exit(self, code: i32, phrases: &[&str]) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.output);
        for phrase in phrases {
            assert_contains(&self.output, phrase);
        }
        self
    }

    /// Counts the clusters that Landfall says it started.
    pub fn count_cluster_starts(&self) -> usize {
        self.output.matches("Started a cluster").count()
    }
}

/// Returns the path of the binary under test.
pub fn landfall_binary() -> &'static Path {
    assert_cmd::cargo::cargo_bin!("landfall")
}

/// Returns an `apply` step for one object, or for an array of objects.
pub fn apply_step(objects: &Value) -> String {
    json!({"apply": {"objects": objects}}).to_string()
}

/// Returns a `run` step. The step is written as JSON, so `script` needs no YAML quoting.
pub fn script_step(script: &str) -> String {
    json!({"run": script}).to_string()
}

/// Returns a `run` step that sends `signal` to the control-plane component `program`.
///
/// Other tests' clusters run the same programs, so the step picks the process whose working
/// directory is the folder of the scenario's own cluster.
pub fn signal_step(signal: &str, program: &str) -> String {
    script_step(&format!(
        "for p in /proc/[0-9]*; do
            if [ \"$p/cwd\" -ef \"${{KUBECONFIG%/*}}/..\" ] && \
               [ \"$(basename \"$(readlink \"$p/exe\")\")\" = {program} ]; then
                kill -s {signal} \"${{p#/proc/}}\"; exit
            fi
        done; exit 1"
    ))
}

/// Asserts that `text` contains `phrase`, and shows the text if it does not.
#[track_caller]
pub fn assert_contains(text: &str, phrase: &str) {
    assert!(text.contains(phrase), "no `{phrase}` in:\n{text}");
}

/// Blocks until `condition` is true. On a timeout, it panics with a message that names `awaited`.
#[track_caller]
pub fn wait_until(awaited: &str, condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(
            started.elapsed() < WAIT_TIMEOUT,
            "waited in vain for {awaited}"
        );
        thread::sleep(WAIT_POLL_INTERVAL);
    }
}

/// Runs a shell script, asserts that it succeeds, and returns its output.
pub fn run_shell(script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]);
    Run::from_command(shell).assert_exit(0, &[]).output
}
