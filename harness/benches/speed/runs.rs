//! Times whole runs of Landfall: the parts `start`, `watch`, `library`, `scale` and `kind`.
//!
//! Wherever a function takes `search_path`, that is a `PATH` with the tools that Landfall uses.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::bare_control_plane::BareControlPlane;
use crate::landfall::{
    DAEMON_SET_COUNT, LANDFALL_BINARY, NODE_COUNT, Run, SAVE_PEAK_MEMORY, default_scenario,
    scenario,
};
use crate::plain_kind;
use crate::table::{median, print_row};

/// How many times a measurement is repeated. The table shows the median.
pub const REPEATS: usize = 3;
/// How many scenarios are timed on a cluster that is already running.
const WARM_SCENARIOS: usize = 100;
/// How many saves are timed under `--watch`.
const WATCH_SAVES: usize = 21;

/// Starts a bare control plane and waits until it has bound one pod. Returns the control plane and
/// the seconds that this took, which is the baseline `cold`.
pub async fn cold_start(search_path: &str) -> (BareControlPlane, f64) {
    let started = Instant::now();
    let control_plane = BareControlPlane::start(search_path).await;
    control_plane.place_pods("first", 1, 1).await;
    (control_plane, started.elapsed().as_secs_f64())
}

async fn median_cold_start_seconds(search_path: &str) -> f64 {
    let mut times = Vec::new();
    for _ in 0..REPEATS {
        let (_control_plane, seconds) = cold_start(search_path).await;
        times.push(seconds);
    }
    median(times)
}

/// Returns the mean seconds that a running control plane takes to delete everything and bind the
/// default scenario's pods again, which is the baseline `warm`.
async fn mean_warm_seconds(control_plane: &BareControlPlane) -> f64 {
    let started = Instant::now();
    for round in 0..WARM_SCENARIOS {
        control_plane.clear().await;
        let pool = format!("round{round}");
        control_plane
            .place_pods(&pool, NODE_COUNT, DAEMON_SET_COUNT)
            .await;
    }
    started.elapsed().as_secs_f64() / WARM_SCENARIOS as f64
}

/// Times the first scenario of a run, which starts the cluster, and each scenario after it.
pub async fn measure_start(search_path: &str) {
    let many_scenarios: String = (0..=WARM_SCENARIOS)
        .map(|index| default_scenario(&format!("s{index}")))
        .collect();

    let mut baseline_cold = Vec::new();
    let mut baseline_warm = Vec::new();
    let mut landfall_cold = Vec::new();
    let mut landfall_warm = Vec::new();
    for _ in 0..REPEATS {
        let (control_plane, cold_seconds) = cold_start(search_path).await;
        baseline_cold.push(cold_seconds);
        baseline_warm.push(mean_warm_seconds(&control_plane).await);
        drop(control_plane);

        landfall_cold.push(Run::from_scenarios(&default_scenario("one")).seconds);
        let long_run = Run::from_scenarios(&many_scenarios);
        let warm_total: f64 = long_run.scenario_seconds().skip(1).sum();
        landfall_warm.push(warm_total / WARM_SCENARIOS as f64);
    }

    print_row(
        "One scenario from cold, as a whole process",
        median(landfall_cold),
        "`cold`",
        median(baseline_cold),
        "s",
    );
    print_row(
        "Each of 100 further scenarios, with its reset",
        median(landfall_warm),
        "`warm`",
        median(baseline_warm),
        "s",
    );
}

/// Times how long `--watch` takes from a save until it has written the reports.
pub async fn measure_watch(search_path: &str) {
    let folder = tempfile::tempdir().unwrap();
    let save = |edit: usize| {
        let scenario = default_scenario(&format!("s{edit}"));
        fs::write(folder.path().join("s.yaml"), scenario).unwrap();
    };
    save(0);

    let mut child = Command::new(LANDFALL_BINARY)
        .args(["run", "s.yaml", "--watch"])
        .current_dir(&folder)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut summaries = BufReader::new(child.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap)
        .filter(|line| line.contains("Reports are in"));
    // The first round is not timed, because it starts the cluster.
    summaries.next();

    let mut times = Vec::new();
    for edit in 1..=WATCH_SAVES {
        let started = Instant::now();
        save(edit);
        assert!(summaries.next().unwrap().starts_with("1 passed"));
        times.push(started.elapsed().as_secs_f64());
    }
    child.kill().unwrap();
    child.wait().unwrap();

    print_row(
        "`--watch`, from a save to its verdict and reports",
        median(times),
        "`cold`",
        median_cold_start_seconds(search_path).await,
        "s",
    );
}

/// Times one run of the whole scenario library, and divides by the number of variants that passed.
pub async fn measure_library(search_path: &str) {
    let library = concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios/library");
    let run = Run::from_files(&[], &[library]);
    let passed = run
        .results
        .iter()
        .filter(|result| result["outcome"] == "passed")
        .count();

    print_row(
        "A variant of the library, with all clusters' starts",
        run.seconds / passed as f64,
        "`cold`",
        median_cold_start_seconds(search_path).await,
        "s",
    );
}

/// Measures time and memory on 1,000 nodes, against the bare control plane and against 100 nodes.
pub async fn measure_scale(search_path: &str) {
    let run_on_nodes =
        |nodes: usize| Run::from_scenarios(&scenario("large", nodes, 6, Some(SAVE_PEAK_MEMORY)));

    let mut bare_times = Vec::new();
    let mut small_runs = Vec::new();
    let mut large_runs = Vec::new();
    for _ in 0..REPEATS {
        let started = Instant::now();
        let control_plane = BareControlPlane::start(search_path).await;
        control_plane.place_pods("gpu", 1000, 6).await;
        bare_times.push(started.elapsed().as_secs_f64());
        drop(control_plane);

        small_runs.push(run_on_nodes(100));
        large_runs.push(run_on_nodes(1000));
    }

    let small_seconds = median(small_runs.iter().map(|run| run.seconds));
    let large_seconds = median(large_runs.iter().map(|run| run.seconds));
    print_row(
        "6 DaemonSets on 1,000 nodes, as a whole process",
        large_seconds,
        "the bare control plane",
        median(bare_times),
        "s",
    );
    print_row("The same", large_seconds, "100 nodes", small_seconds, "s");

    let small_memory = median(small_runs.iter().map(Run::peak_megabytes));
    let large_memory = median(large_runs.iter().map(Run::peak_megabytes));
    print_row(
        "Landfall's own memory",
        large_memory,
        "100 nodes",
        small_memory,
        "MB",
    );
}

fn run_on_kind(scenarios: &str) -> Run {
    Run::from_files(&[("s.yaml", scenarios)], &["s.yaml", "--backend", "kind"])
}

/// Compares both backends with plain kind and kubectl. Each figure is for a whole run, including
/// the creation and the removal of its cluster.
pub fn measure_kind() {
    // A first run finds the tools and the node image that Landfall uses, for the baseline to share.
    let save_path_and_image = r#"node=$(kubectl get nodes -o 'jsonpath={.items[0].spec.providerID}')
        { echo "$PATH"; docker inspect --format '{{.Config.Image}}' "${node##*/}"; } > note"#;
    let note = run_on_kind(&scenario("install", 1, 1, Some(save_path_and_image))).note;
    let (search_path, image) = note.split_once('\n').unwrap();

    let one_scenario = default_scenario("one");
    let mut plain_times = Vec::new();
    let mut kind_times = Vec::new();
    let mut local_times = Vec::new();
    for _ in 0..REPEATS {
        plain_times.push(plain_kind::measure_seconds(search_path, image));
        kind_times.push(run_on_kind(&one_scenario).seconds);
        local_times.push(Run::from_scenarios(&one_scenario).seconds);
    }

    let plain_seconds = median(plain_times);
    print_row(
        "One scenario on `--backend kind`",
        median(kind_times),
        "kind and kubectl",
        plain_seconds,
        "s",
    );
    print_row(
        "The same on `local`",
        median(local_times),
        "kind and kubectl",
        plain_seconds,
        "s",
    );
}
