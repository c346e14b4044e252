//! Measures a command on a dump, and the baseline of Python parsing that dump.

use std::path::Path;
use std::process::Command;

use crate::table::median;

/// How many times a measurement is repeated. The table shows the median.
const REPEATS: usize = 9;

/// Runs its arguments as a command that must reach a verdict, and prints the seconds and the peak
/// kilobytes that it took.
pub const MEASURE_COMMAND_SCRIPT: &str = "import resource, subprocess, sys, time
started = time.perf_counter()
assert subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode in (0, 1)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)";

/// Parses a JSON file and prints the seconds that it took. It prints 0 for the memory.
pub const MEASURE_JSON_LOAD_SCRIPT: &str = "import json, sys, time
started = time.perf_counter()
dump = json.load(open(sys.argv[1]))
print(time.perf_counter() - started, 0)";

pub struct Measurement {
    pub seconds: f64,
    pub megabytes: f64,
}

/// Runs one of the Python scripts above, with `dump` as its last argument, and parses its output.
fn measure_once(script: &str, arguments: &[&str], dump: &Path) -> Measurement {
    // Each run has a folder of its own to write to.
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new("python3")
        .current_dir(&folder)
        .args(["-c", script])
        .args(arguments)
        .arg(dump)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );

    let stdout = String::from_utf8_lossy(&output.stdout);
    let (seconds, kilobytes) = stdout.trim().split_once(' ').unwrap();
    Measurement {
        seconds: seconds.parse().unwrap(),
        megabytes: kilobytes.parse::<f64>().unwrap() / 1000.0,
    }
}

pub fn measure_median(script: &str, arguments: &[&str], dump: &Path) -> Measurement {
    let runs: Vec<Measurement> = (0..REPEATS)
        .map(|_| measure_once(script, arguments, dump))
        .collect();
    Measurement {
        seconds: median(runs.iter().map(|run| run.seconds)),
        megabytes: median(runs.iter().map(|run| run.megabytes)),
    }
}
