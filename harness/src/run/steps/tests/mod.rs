//! Seeded tests on a real control plane. Set `LANDFALL_SEEDS=200` to try more seeds.

mod broken_installs;
mod placement;

/// Returns the seeds to try.
fn seeds(default_count: u64) -> std::ops::Range<u64> {
    match std::env::var("LANDFALL_SEEDS") {
        Ok(count) => 0..count.parse().unwrap(),
        Err(_) => 0..default_count,
    }
}
