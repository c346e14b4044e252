//! `landfall merge`.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use super::arguments::Merge;
use super::exit::Exit;
use crate::report::lane::{Entry, Lane};
use crate::report::shards::{Found, ShardId};
use crate::report::terminal::{print_error, print_stdout};
use crate::report::{VERSION, write_atomically};
use crate::util::error::{Context, Error, Result};

#[derive(serde::Deserialize)]
struct Report {
    version: u32,
    shard: Option<ShardId>,
    results: Vec<Value>,
}

pub fn merge(arguments: &Merge) -> Result<Exit> {
    let earlier = arguments
        .earlier
        .as_deref()
        .map(|path| entries(&read(path)?.results))
        .transpose();
    let skips = arguments
        .expected_skips
        .as_ref()
        .map(|path| std::fs::read_to_string(path).context(path.display()))
        .transpose();
    let (earlier, skips) = match (earlier, skips) {
        (Ok(earlier), Ok(skips)) => (earlier.unwrap_or_default(), skips.unwrap_or_default()),
        (Err(fault), _) | (_, Err(fault)) => {
            print_error(fault);
            return Ok(Exit::BadInput);
        }
    };
    let patterns = skips
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    let (mut lane, results) = gather(arguments);
    lane.expected_skips = patterns.map(String::from).collect();

    let summary = lane.summary(&earlier);
    std::fs::create_dir_all(&arguments.folder).context(arguments.folder.display())?;
    write_atomically(
        &arguments.folder,
        "report.json",
        &format!("{:#}\n", json!({"version": VERSION, "results": results})),
    )?;
    write_atomically(&arguments.folder, "junit.xml", &lane.junit()?)?;
    write_atomically(&arguments.folder, "summary.md", &summary)?;
    print_stdout(summary.trim_end());
    Ok(if lane.has_errors() {
        Exit::NoVerdict
    } else if lane.has_failures() {
        Exit::Failed
    } else if lane.idle_legs().is_empty() {
        Exit::Passed
    } else {
        Exit::NothingRan
    })
}

/// Reads every shard of every leg. It also returns the results as they were written, with their legs.
fn gather(arguments: &Merge) -> (Lane, Vec<Value>) {
    let shards = arguments.shards.get();
    let mut lane = Lane {
        legs: arguments.leg.clone(),
        ..Lane::default()
    };
    let mut accepted: Vec<Found> = vec![];
    let mut all_results = vec![];
    for leg in &arguments.leg {
        for number in 1..=shards {
            let outcome = read_shard(&arguments.folder, leg, number).and_then(|shard| {
                shard
                    .0
                    .why_misplaced(shards, &accepted)
                    .map_or(Ok(shard), |cause| Err(Error::new(cause)))
            });
            match outcome {
                Ok((found, entries, results)) => {
                    accepted.push(found);
                    lane.entries.extend(entries);
                    all_results.extend(results);
                }
                Err(fault) => lane
                    .missing
                    .push((format!("{leg}/{number}"), fault.message)),
            }
        }
        // Of reports that don't say how many shards there were, only a further folder shows it.
        if accepted
            .iter()
            .any(|found| found.leg == *leg && found.id.is_none())
        {
            let beyond = shard_numbers(&arguments.folder.join(leg))
                .into_iter()
                .filter(|number| *number > shards);
            let cause = format!("it has a report, and --shards is {shards}");
            lane.missing
                .extend(beyond.map(|number| (format!("{leg}/{number}"), cause.clone())));
        }
    }
    (lane, all_results)
}

fn read_shard(folder: &Path, leg: &str, number: usize) -> Result<(Found, Vec<Entry>, Vec<Value>)> {
    let shard_folder = format!("{leg}/{number}");
    let Report {
        shard, mut results, ..
    } = read(&folder.join(&shard_folder).join("report.json"))?;
    for result in &mut results {
        let evidence = result["evidence"]
            .as_str()
            .map(|evidence| format!("{shard_folder}/{evidence}"));
        crate::util::json::merge(result, &json!({"leg": leg, "evidence": evidence}));
    }
    let entries = entries(&results)?;
    let titles = entries.iter().map(Entry::title).collect();
    let backend = entries.iter().find_map(|entry| entry.backend.clone());
    Ok((
        Found {
            leg: leg.into(),
            number,
            id: shard,
            titles,
            backend,
        },
        entries,
        results,
    ))
}

/// Of the folders in a leg that hold a report.
fn shard_numbers(leg: &Path) -> BTreeSet<usize> {
    let folders = std::fs::read_dir(leg).into_iter().flatten().flatten();
    let with_a_report = folders.filter(|folder| folder.path().join("report.json").exists());
    with_a_report
        .filter_map(|folder| folder.file_name().to_str()?.parse().ok())
        .collect()
}

fn read(path: &Path) -> Result<Report> {
    let json: Value = serde_json::from_slice(&std::fs::read(path).context(path.display())?)
        .context(path.display())?;
    let report = serde_json::from_value(json)
        .ok()
        .filter(|report: &Report| report.version == VERSION);
    report.ok_or_else(|| {
        Error::new(format!(
            "{} is not a report of Landfall's, in version {VERSION}",
            path.display()
        ))
    })
}

fn entries(results: &[Value]) -> Result<Vec<Entry>> {
    serde_json::from_value(results.into()).context("reading a report")
}
