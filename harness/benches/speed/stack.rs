//! Times `try` and `diff` on a chart of the size of NVIDIA's.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use crate::chart;
use crate::landfall::LANDFALL_BINARY;
use crate::runs::{REPEATS, cold_start};
use crate::table::{median, print_row};

const COMMANDS: [(&str, &str); 3] = [
    ("`try` on one profile", "try new --profile eks"),
    ("`try` on seven profiles", "try new"),
    (
        "`diff` of two versions on one profile",
        "diff old new --profile eks",
    ),
];

/// `search_path` is a `PATH` with the tools that Landfall uses.
pub async fn measure_stack(search_path: &str) {
    let folder = tempfile::tempdir().unwrap();
    chart::write(&folder.path().join("old"), "v26.3.3");
    chart::write(&folder.path().join("new"), "v26.7.0");
    // The first run may have to download Helm.
    time_command(folder.path(), COMMANDS[0].1);

    for (work, arguments) in COMMANDS {
        let mut times = Vec::new();
        let mut cold_times = Vec::new();
        for _ in 0..REPEATS {
            cold_times.push(cold_start(search_path).await.1);
            times.push(time_command(folder.path(), arguments));
        }
        print_row(work, median(times), "`cold`", median(cold_times), "s");
    }
}

/// Panics unless the command reaches a verdict in which the operator model has run. Some profiles
/// have taints that the operands do not tolerate, so that verdict may be a failure.
fn time_command(folder: &Path, arguments: &str) -> f64 {
    let started = Instant::now();
    let output = Command::new(LANDFALL_BINARY)
        .args(arguments.split(' '))
        .current_dir(folder)
        .env_remove("LANDFALL_BACKEND")
        .output()
        .unwrap();
    let seconds = started.elapsed().as_secs_f64();

    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let has_verdict = matches!(output.status.code(), Some(0 | 1));
    assert!(
        has_verdict && text.contains("PASS  eks") && text.contains("nvidia-driver-daemonset"),
        "{text}"
    );
    seconds
}
