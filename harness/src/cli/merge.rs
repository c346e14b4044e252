//! `landfall merge`.

use std::path::Path;

use serde_json::{Value, json};

use super::arguments::Merge;
use super::exit::Exit;
use crate::fault::{Context, Fault, Result};
use crate::report::lane::{Entry, Lane};
use crate::report::terminal::{complain_of, say};
use crate::report::write_whole;

pub fn merge(arguments: &Merge) -> Result<Exit> {
    let earlier =
        arguments.earlier.as_deref().map(|path| results(path).and_then(|results| entries(&results))).transpose();
    let skips =
        arguments.expected_skips.as_ref().map(|path| std::fs::read_to_string(path).context(path.display())).transpose();
    let (earlier, skips) = match (earlier, skips) {
        (Ok(earlier), Ok(skips)) => (earlier.unwrap_or_default(), skips.unwrap_or_default()),
        (Err(fault), _) | (_, Err(fault)) => {
            complain_of(fault);
            return Ok(Exit::BadInput);
        }
    };
    let patterns = skips.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let (mut lane, mut all) =
        (Lane { expected_skips: patterns.map(String::from).collect(), ..Lane::default() }, vec![]);
    for (leg, shard) in arguments
        .leg
        .iter()
        .flat_map(|leg| (1..=arguments.shards.get()).map(move |shard| (leg, format!("{leg}/{shard}"))))
    {
        let read = results(&arguments.folder.join(&shard).join("report.json")).and_then(|mut results| {
            for result in &mut results {
                let evidence = result["evidence"].as_str().map(|folder| format!("{shard}/{folder}"));
                crate::json::merge(result, &json!({"leg": leg, "evidence": evidence}));
            }
            Ok((entries(&results)?, results))
        });
        match read {
            Ok((entries, results)) => {
                lane.entries.extend(entries);
                all.extend(results);
            }
            Err(fault) => lane.missing.push((shard, fault.message)),
        }
    }
    let summary = lane.summary(&earlier);
    std::fs::create_dir_all(&arguments.folder).context(arguments.folder.display())?;
    write_whole(&arguments.folder, "report.json", &format!("{:#}\n", json!({"version": 1, "results": all})))?;
    write_whole(&arguments.folder, "junit.xml", &lane.junit()?)?;
    write_whole(&arguments.folder, "summary.md", &summary)?;
    say(summary.trim_end());
    let by_rank =
        [(lane.has_errors(), Exit::NoVerdict), (lane.has_failures(), Exit::Failed), (lane.has_passes(), Exit::Passed)];
    Ok(by_rank.into_iter().find(|(holds, _)| *holds).map_or(Exit::NothingRan, |(_, exit)| exit))
}

fn results(path: &Path) -> Result<Vec<Value>> {
    let report: Value =
        serde_json::from_slice(&std::fs::read(path).context(path.display())?).context(path.display())?;
    report["results"]
        .as_array()
        .cloned()
        .ok_or_else(|| Fault::new(format!("{} is not a report of Landfall's", path.display())))
}

fn entries(results: &[Value]) -> Result<Vec<Entry>> {
    serde_json::from_value(results.into()).context("reading a report")
}
