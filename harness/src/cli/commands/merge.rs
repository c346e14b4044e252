//! `landfall merge`: joins the reports of a lane's shards into one verdict.

use std::fs;

use crate::cli::arguments::Merge;
use crate::cli::exit::{CommandResult, Exit};
use crate::report::lane::Lane;
use crate::report::terminal::{print_error, print_stdout};
use crate::report::{Report, write_atomically};
use crate::util::error::{Context, Result};

pub fn run(arguments: &Merge) -> CommandResult {
    let (earlier, expected_skips) = match read_named_files(arguments) {
        Ok(files) => files,
        Err(error) => {
            print_error(error);
            return Ok(Exit::BadInput);
        }
    };
    let folder = &arguments.folder;
    let lane = Lane::read(folder, &arguments.leg, arguments.shards, expected_skips);
    let exit = exit_code(&lane);
    let summary = lane.summary(&earlier.results);
    let junit = lane.junit()?;

    fs::create_dir_all(folder).context(folder.display())?;
    write_atomically(folder, "report.json", &lane.into_report().to_json()?)?;
    write_atomically(folder, "junit.xml", &junit)?;
    write_atomically(folder, "summary.md", &summary)?;
    print_stdout(summary.trim_end());
    Ok(exit)
}

/// Reads the report of `--earlier` and the globs of `--expected-skips`.
fn read_named_files(arguments: &Merge) -> Result<(Report, Vec<String>)> {
    let earlier = match &arguments.earlier {
        Some(path) => Report::read(path)?,
        None => Report::new(None, Vec::new()),
    };
    let skips = match &arguments.expected_skips {
        Some(path) => fs::read_to_string(path).context(path.display())?,
        None => String::new(),
    };
    let globs = skips
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    Ok((earlier, globs.map(String::from).collect()))
}

fn exit_code(lane: &Lane) -> Exit {
    if lane.has_errors() {
        Exit::NoVerdict
    } else if lane.has_failures() {
        Exit::Failed
    } else if lane.idle_legs().is_empty() {
        Exit::Passed
    } else {
        Exit::NothingRan
    }
}
