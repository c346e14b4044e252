//! Tests `run --watch`, which runs scenarios again when one of their files changes.

use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::project::{AGENT_MANIFEST, APPLY_AGENT, FAILING_CHECK, PASSING_CHECK, Project};

/// A running `landfall run --watch`.
struct WatchProcess {
    child: Child,
    stdout: Lines<BufReader<ChildStdout>>,
}

impl WatchProcess {
    fn start(project: &Project) -> Self {
        let mut child = project
            .command("run --watch")
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { child, stdout }
    }

    /// Waits until the next round of runs has ended. Returns the first two words of each line that
    /// reported a verdict or the start of a cluster.
    fn next_round(&mut self) -> Vec<String> {
        let mut events = Vec::new();
        for line in &mut self.stdout {
            let line = line.unwrap();
            if line.starts_with("Watching") {
                break;
            }
            if ["PASS", "FAIL", "Started"]
                .iter()
                .any(|word| line.starts_with(word))
            {
                let words: Vec<&str> = line.split_whitespace().take(2).collect();
                events.push(words.join(" "));
            }
        }
        events
    }

    /// Sends SIGINT, as Ctrl-C does, and returns the exit code.
    fn interrupt(mut self) -> Option<i32> {
        kill(Pid::from_raw(self.child.id().cast_signed()), Signal::SIGINT).unwrap();
        self.child.wait().unwrap().code()
    }
}

/// Saves a file as editors do, by renaming a new file over the old one.
fn save(project: &Project, name: &str, text: &str) {
    project.write("next", text);
    fs::rename(project.path("next"), project.path(name)).unwrap();
}

/// Adds three scenarios that read different files: a manifest, a kustomization and a script.
fn add_scenarios(project: &Project) {
    project.add_scenario("plain", "", &[APPLY_AGENT, PASSING_CHECK]);

    project.write("base/agent.yaml", AGENT_MANIFEST);
    project.write("base/kustomization.yaml", "resources: [agent.yaml]");
    project.write("overlay/kustomization.yaml", "{resources: [../base]}");
    let apply_overlay = "{apply: {kustomize: ../overlay}}";
    project.add_scenario("built", "", &[apply_overlay, PASSING_CHECK]);

    project.write("checks/one.sh", "true");
    let steps = [
        "{run: 'date +%N >> log.txt; cat $(find ../checks -type f) | sh'}",
        "{expect: {nodeCount: {nodes: a, min: 1}}}",
    ];
    project.add_scenario("script", "", &steps);
}

#[test]
fn a_save_reruns_what_it_affects_on_the_same_cluster() {
    let project = Project::new();
    add_scenarios(&project);
    let unschedulable_agent = AGENT_MANIFEST.replace(
        "      containers:",
        "      nodeSelector: {pool: none}\n      containers:",
    );

    let mut watch = WatchProcess::start(&project);
    assert_eq!(
        watch.next_round(),
        ["Started a", "PASS plain", "PASS built", "PASS script"]
    );
    // The script's log changed during the first round. Only a second round shows Landfall that the
    // script itself changes it.
    assert_eq!(watch.next_round(), ["PASS script"]);

    // A save reruns only the scenario that reads the file. The reports keep the other results.
    save(&project, "base/agent.yaml", &unschedulable_agent);
    assert_eq!(watch.next_round(), ["FAIL built"]);
    save(&project, "checks/one.sh", "false");
    assert_eq!(watch.next_round(), ["FAIL script"]);
    assert_eq!(watch.next_round(), ["FAIL script"]);
    assert_eq!(project.outcomes(), ["passed", "failed", "failed"]);
    let earlier_evidence = project.path("reports/latest/evidence/2-built/objects.json");
    assert!(earlier_evidence.exists());

    // Invalid input runs nothing and removes the old report, until it is corrected.
    save(&project, "scenarios/agent.yaml", "kind: [");
    assert_eq!(watch.next_round(), Vec::<String>::new());
    assert!(!project.path("reports/latest/junit.xml").exists());
    save(&project, "scenarios/agent.yaml", &unschedulable_agent);
    assert_eq!(watch.next_round(), ["FAIL plain"]);

    // A new scenario file is picked up.
    let header = "apiVersion: landfall/v1\nkind: Scenario\nname: new\ncluster: cluster.yaml";
    let new_scenario =
        format!("{header}\nsteps: [{{apply: {{files: ../base/agent.yaml}}}}, {FAILING_CHECK}]");
    save(&project, "scenarios/new.yaml", &new_scenario);
    assert_eq!(watch.next_round(), ["FAIL new"]);
    assert_eq!(project.outcomes(), ["failed"; 4]);

    assert_eq!(watch.interrupt(), Some(130));
    project.assert_nothing_is_left();
}
