//! `landfall init`, `schema` and `completions`.

use std::path::Path;

use clap::CommandFactory;

use super::arguments::Arguments;
use super::exit::Exit;
use super::input::bad_input;
use crate::load;
use crate::report::terminal::{print_stdout, record_write_result};
use crate::util::error::{Context, Result};
use crate::util::text::{printable, shell_quote};
use crate::util::yaml::Problem;

pub fn init(folder: &Path) -> Result<Exit> {
    let schema = format!("{:#}\n", load::schema());
    let files = [
        (
            "scenarios/device-plugin.yaml",
            include_str!("starter/scenario.yaml"),
        ),
        (
            "manifests/device-plugin.yaml",
            include_str!("starter/manifest.yaml"),
        ),
        ("landfall.schema.json", &schema),
    ];
    let files = files.map(|(name, content)| (folder.join(name), content));
    let taken = files
        .iter()
        .filter(|(path, _)| path.symlink_metadata().is_ok());
    let problems: Vec<Problem> = taken
        .map(|(path, _)| {
            Problem::new(format!(
                "{} exists; remove it, or name another folder",
                path.display()
            ))
        })
        .collect();
    if !problems.is_empty() {
        return Ok(bad_input(&problems));
    }
    for (path, content) in &files {
        let written = std::fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| std::fs::write(path, content));
        written.context(format_args!("writing {}", path.display()))?;
        print_stdout(printable(&format!("Wrote {}", path.display())));
    }
    let scenarios = if folder == "." {
        String::new()
    } else {
        shell_quote(&folder.join("scenarios").to_string_lossy())
    };
    print_stdout(printable(
        format!("Run it with: landfall run {scenarios}").trim_end(),
    ));
    Ok(Exit::Passed)
}

pub fn schema() -> Exit {
    print_stdout(format_args!("{:#}", load::schema()));
    Exit::Passed
}

pub fn completions(shell: clap_complete::Shell) -> Exit {
    let mut script = vec![];
    clap_complete::generate(shell, &mut Arguments::command(), "landfall", &mut script);
    record_write_result(std::io::Write::write_all(&mut std::io::stdout(), &script));
    Exit::Passed
}
