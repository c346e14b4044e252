//! Times Landfall beside a baseline in the same run, and prints the table of docs/speed.md.
//! Arguments choose among the parts.

mod explain;
mod features;
mod floor;
mod landfall;
mod plain_kind;

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use floor::Floor;
use landfall::{MEMORY, PROGRAM, Run, daemon_set, scenario};

const USUAL_PARTS: [&str; 7] = [
    "start", "watch", "library", "scale", "operator", "assert", "explain",
];
const REPEATS: usize = 3;
const FURTHER: usize = 100;
const NODES: usize = 3;
const SETS: usize = 3;

fn row(work: &str, own: f64, baseline: &str, other: f64, unit: &str) {
    let figure = |value: f64| {
        format!(
            "{value:.0$} {unit}",
            (2 - value.log10().floor() as i32).max(0) as usize
        )
    };
    println!(
        "| {work} | {} | {baseline}: {} | {:.2} |",
        figure(own),
        figure(other),
        own / other
    );
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// A bare control plane that has bound one pod, and the seconds that took.
async fn cold_floor(search_path: &str) -> (Floor, f64) {
    let (started, floor) = (Instant::now(), Floor::start(search_path).await);
    floor.place("first", 1, 1).await;
    (floor, started.elapsed().as_secs_f64())
}

async fn cold_seconds(search_path: &str) -> f64 {
    let mut times = vec![];
    for _ in 0..REPEATS {
        times.push(cold_floor(search_path).await.1);
    }
    median(times.into_iter())
}

async fn start(search_path: &str) {
    let many: String = (0..=FURTHER)
        .map(|index| scenario(&format!("s{index}"), NODES, SETS, None))
        .collect();
    let mut rounds = vec![];
    for _ in 0..REPEATS {
        let ((floor, cold), started) = (cold_floor(search_path).await, Instant::now());
        for round in 0..FURTHER {
            floor.clear().await;
            floor.place(&format!("round{round}"), NODES, SETS).await;
        }
        let warm = started.elapsed().as_secs_f64() / FURTHER as f64;
        drop(floor);
        let one = Run::of(&scenario("one", NODES, SETS, None)).seconds;
        rounds.push([
            one,
            cold,
            Run::of(&many).each().skip(1).sum::<f64>() / FURTHER as f64,
            warm,
        ]);
    }
    let [one, cold, further, warm] =
        [0, 1, 2, 3].map(|column| median(rounds.iter().map(|round| round[column])));
    row(
        "One scenario from cold, as a whole process",
        one,
        "`cold`",
        cold,
        "s",
    );
    row(
        "Each of 100 further scenarios, with its reset",
        further,
        "`warm`",
        warm,
        "s",
    );
}

async fn watch(search_path: &str) {
    let folder = tempfile::tempdir().unwrap();
    let save = |edit: usize| {
        std::fs::write(
            folder.path().join("s.yaml"),
            scenario(&format!("s{edit}"), NODES, SETS, None),
        )
        .unwrap()
    };
    save(0);
    let mut command = Command::new(PROGRAM);
    let mut child = command
        .args(["run", "s.yaml", "--watch"])
        .current_dir(&folder)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut rounds = BufReader::new(child.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap)
        .filter(|line| line.contains("Reports are in"));
    rounds.next();
    let own = median((1..=21).map(|edit| {
        let started = Instant::now();
        save(edit);
        assert!(rounds.next().unwrap().starts_with("1 passed"));
        started.elapsed().as_secs_f64()
    }));
    child.kill().and_then(|()| child.wait()).unwrap();
    row(
        "`--watch`, from a save to its verdict and reports",
        own,
        "`cold`",
        cold_seconds(search_path).await,
        "s",
    );
}

async fn library(search_path: &str) {
    let run = Run::with(
        &[],
        &[concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios/library")],
    );
    let each = run.seconds
        / run
            .results
            .iter()
            .filter(|result| result["outcome"] == "passed")
            .count() as f64;
    row(
        "A variant of the library, with all clusters' starts",
        each,
        "`cold`",
        cold_seconds(search_path).await,
        "s",
    );
}

async fn scale(search_path: &str) {
    let mut rounds = vec![];
    for _ in 0..REPEATS {
        let (started, floor) = (Instant::now(), Floor::start(search_path).await);
        floor.place("gpu", 1000, 6).await;
        let bare = started.elapsed().as_secs_f64();
        drop(floor);
        let [tenth, whole] =
            [100, 1000].map(|nodes| Run::of(&scenario("large", nodes, 6, Some(MEMORY))));
        rounds.push([
            bare,
            tenth.seconds,
            whole.seconds,
            tenth.megabytes(),
            whole.megabytes(),
        ]);
    }
    let [bare, tenth, whole, less, more] =
        [0, 1, 2, 3, 4].map(|column| median(rounds.iter().map(|round| round[column])));
    row(
        "6 DaemonSets on 1,000 nodes, as a whole process",
        whole,
        "the bare control plane",
        bare,
        "s",
    );
    row("The same", whole, "100 nodes", tenth, "s");
    row("Landfall's own memory", more, "100 nodes", less, "MB");
}

/// Each figure is a whole run, with the cluster's creation and removal.
fn kind() {
    let on_kind =
        |scenarios: &str| Run::with(&[("s.yaml", scenarios)], &["s.yaml", "--backend", "kind"]);
    let script = r#"node=$(kubectl get nodes -o 'jsonpath={.items[0].spec.providerID}')
        { echo "$PATH"; docker inspect --format '{{.Config.Image}}' "${node##*/}"; } > note"#;
    let note = on_kind(&scenario("install", 1, 1, Some(script))).note;
    let ((search_path, image), one) = (
        note.split_once('\n').unwrap(),
        scenario("one", NODES, SETS, None),
    );
    let round = |_| {
        [
            plain_kind::seconds(search_path, image),
            on_kind(&one).seconds,
            Run::of(&one).seconds,
        ]
    };
    let rounds: Vec<[f64; 3]> = (0..REPEATS).map(round).collect();
    let [plain, kind, local] =
        [0, 1, 2].map(|column| median(rounds.iter().map(|round| round[column])));
    row(
        "One scenario on `--backend kind`",
        kind,
        "kind and kubectl",
        plain,
        "s",
    );
    row("The same on `local`", local, "kind and kubectl", plain, "s");
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    #[allow(deprecated, reason = "it is the only provider that is built")]
    rustls::crypto::ring::default_provider()
        .install_default()
        .unwrap();
    let named: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    let search_path = &Run::of(&scenario("install", 1, 1, Some("echo \"$PATH\" > note"))).note;
    println!("| Work | Landfall | Baseline | Ratio |\n|---|---|---|---|");
    for part in if named.is_empty() {
        USUAL_PARTS.map(String::from).into()
    } else {
        named
    } {
        match part.as_str() {
            "start" => start(search_path).await,
            "watch" => watch(search_path).await,
            "library" => library(search_path).await,
            "scale" => scale(search_path).await,
            "operator" => features::operator(),
            "assert" => features::assertion(),
            "explain" => explain::explain(),
            "kind" => kind(),
            other => panic!("there is no part {other}, only kind and {USUAL_PARTS:?}"),
        }
    }
}
