//! Prints the figures of `docs/speed.md`, as a Markdown table.
//!
//! Each row compares Landfall with a baseline that is measured in the same run. The arguments name
//! the parts to run. With no arguments, every part except `kind` runs.

mod bare_control_plane;
mod chart;
mod explain;
mod features;
mod fleet;
mod landfall;
mod plain_kind;
mod python;
mod runs;
mod stack;
mod table;

use std::env;

use crate::landfall::{Run, scenario};

const DEFAULT_PARTS: [&str; 9] = [
    "start", "watch", "library", "stack", "scale", "operator", "assert", "explain", "fleet",
];

/// Returns the parts that the arguments name. Flags, such as cargo's `--bench`, are ignored.
fn selected_parts() -> Vec<String> {
    let named: Vec<String> = env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'))
        .collect();
    if named.is_empty() {
        DEFAULT_PARTS.map(String::from).into()
    } else {
        named
    }
}

/// Has Landfall download its tools, and returns a `PATH` on which the baselines can find them.
fn install_tools() -> String {
    let save_path = "echo \"$PATH\" > note";
    Run::from_scenarios(&scenario("install", 1, 1, Some(save_path))).note
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    #[allow(deprecated, reason = "ring is the only provider that is built")]
    rustls::crypto::ring::default_provider()
        .install_default()
        .unwrap();

    let parts = selected_parts();
    let search_path = install_tools();

    table::print_header();
    for part in parts {
        match part.as_str() {
            "start" => runs::measure_start(&search_path).await,
            "watch" => runs::measure_watch(&search_path).await,
            "library" => runs::measure_library(&search_path).await,
            "stack" => stack::measure_stack(&search_path).await,
            "fleet" => fleet::measure_fleet(),
            "scale" => runs::measure_scale(&search_path).await,
            "operator" => features::measure_operator(),
            "assert" => features::measure_assert(),
            "explain" => explain::measure_explain(),
            "kind" => runs::measure_kind(),
            other => panic!("there is no part {other}, only kind and {DEFAULT_PARTS:?}"),
        }
    }
}
