//! `landfall init`, `schema` and `completions`.

use std::path::Path;

use clap::CommandFactory;

use super::arguments::Arguments;
use super::exit::Exit;
use super::input::bad_input;
use crate::fault::{Context, Result};
use crate::load;
use crate::report::terminal::{note_outcome, say};
use crate::text::{printable, shell_word};
use crate::yaml::Problem;

pub fn init(folder: &Path) -> Result<Exit> {
    let schema = format!("{:#}\n", load::schema());
    let files = [
        ("scenarios/device-plugin.yaml", include_str!("starter/scenario.yaml")),
        ("manifests/device-plugin.yaml", include_str!("starter/manifest.yaml")),
        ("landfall.schema.json", &schema),
    ];
    let files = files.map(|(name, content)| (folder.join(name), content));
    let taken = files.iter().filter(|(path, _)| path.symlink_metadata().is_ok());
    let problems: Vec<Problem> = taken
        .map(|(path, _)| Problem::new(format!("{} exists; remove it, or name another folder", path.display())))
        .collect();
    if !problems.is_empty() {
        return Ok(bad_input(&problems));
    }
    for (path, content) in &files {
        let written =
            std::fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| std::fs::write(path, content));
        written.context(format_args!("writing {}", path.display()))?;
        say(printable(&format!("Wrote {}", path.display())));
    }
    let scenarios = if folder == "." { String::new() } else { shell_word(&folder.join("scenarios").to_string_lossy()) };
    say(printable(format!("Run it with: landfall run {scenarios}").trim_end()));
    Ok(Exit::Passed)
}

pub fn schema() -> Exit {
    say(format_args!("{:#}", load::schema()));
    Exit::Passed
}

pub fn completions(shell: clap_complete::Shell) -> Exit {
    let mut script = vec![];
    clap_complete::generate(shell, &mut Arguments::command(), "landfall", &mut script);
    note_outcome(std::io::Write::write_all(&mut std::io::stdout(), &script));
    Exit::Passed
}
