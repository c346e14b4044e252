//! `--fix`: writes the values that cure a run's findings, and says whether they are proven.

use std::cell::RefCell;
use std::fs;
use std::path::{Path, PathBuf};

use tokio_util::sync::CancellationToken;

use crate::model::plan::Case;
use crate::report::describe_first_cause;
use crate::report::terminal::{Detail, Terminal, print_stdout};
use crate::run::{self, CaseResult, Fix, Outcome, Runner};
use crate::util::error::{Context, Result};
use crate::util::text::{abbreviated_list, printable, slug};
use crate::util::yaml::Problem;

/// The start of a file that `--fix` may overwrite.
const HEADER: &str = "# Written by `landfall --fix`";

/// Refuses a file that holds the user's own values, or that is among the `inputs`.
pub fn refuse_to_overwrite(file: Option<&Path>, inputs: &[PathBuf]) -> Result<(), Problem> {
    let Some(file) = file.filter(|own| own.exists()) else {
        return Ok(());
    };
    let is_input = inputs
        .iter()
        .any(|input| input.canonicalize().ok() == file.canonicalize().ok());
    if is_input || !is_replaceable(file) {
        return Err(Problem::new(format!(
            "--fix would overwrite {}; name a new file",
            file.display()
        )));
    }
    Ok(())
}

fn is_replaceable(file: &Path) -> bool {
    !file.exists()
        || fs::read_to_string(file).is_ok_and(|text| text.is_empty() || text.starts_with(HEADER))
}

/// Looks for a fix for the `results` of `cases`, and writes it to `file`.
pub async fn run(
    runner: &mut Runner,
    cases: &[Case],
    results: &[CaseResult],
    file: &Path,
    stop: &CancellationToken,
) -> Result<()> {
    if results
        .iter()
        .all(|result| result.outcome != Outcome::Failed)
    {
        print_stdout("Nothing has failed, so no fix was written.");
        return Ok(());
    }
    let terminal = RefCell::new(Terminal::new(Detail::Progress));
    let fix = run::find_fix(runner, cases, results, stop, &|event| {
        terminal.borrow_mut().show(&event)
    })
    .await;
    drop(terminal);

    let mut lines = write_files(&fix, file)?;
    if let Some(workload) = &fix.refused_for {
        lines.push(format!(
            "One cure was left out, because it puts {workload} on the control plane."
        ));
    }
    let failing: Vec<&CaseResult> = fix
        .results
        .iter()
        .filter(|result| result.outcome != Outcome::Passed)
        .collect();
    lines.push(match failing.first() {
        _ if fix.values.is_empty() => {
            "No Helm value was found that cures this, so no fix was written.".into()
        }
        None => "The fix is proven: with it, a rerun has passed.".into(),
        Some(first) => format!(
            "The fix is incomplete: with it, {} still did not pass. {}",
            abbreviated_list(failing.iter().map(|result| result.title())),
            describe_first_cause(first)
        ),
    });
    print_stdout(printable(&format!("\n{}", lines.join("\n"))));
    Ok(())
}

/// Writes the first release's values to `file`, and each other's beside it. Returns what to tell the user.
fn write_files(fix: &Fix, file: &Path) -> Result<Vec<String>> {
    let proof = if fix.is_proven() {
        "A rerun with these values has passed."
    } else {
        "They cure only a part of what failed, if any."
    };
    let mut lines = Vec::new();
    for (position, (release, values)) in fix.values.iter().enumerate() {
        let stem = file.file_stem().unwrap_or_default().display();
        let path = if position == 0 {
            file.into()
        } else {
            file.with_file_name(format!("{stem}-{}.yaml", slug(release)))
        };
        let action = format!("writing {}", path.display());
        if !is_replaceable(&path) {
            return Err(crate::util::error::Error::new(format!(
                "{action}: it exists, and is not an earlier fix"
            )));
        }
        let yaml = serde_saphyr::to_string(values).context(&action)?;
        fs::create_dir_all(path.with_file_name(".")).context(&action)?;
        fs::write(
            &path,
            format!("{HEADER}, to go after the other values of {release}.\n# {proof}\n{yaml}"),
        )
        .context(&action)?;

        lines.push(format!(
            "Wrote {}, to go after the other values of the release {release}:",
            path.display()
        ));
        lines.extend(yaml.lines().map(|line| format!("  {line}")));
    }
    Ok(lines)
}
