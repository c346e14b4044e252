//! `landfall init`: writes a starter suite that passes. It never overwrites a file.

use std::fs;

use crate::cli::arguments::Init;
use crate::cli::exit::{CommandResult, Exit};
use crate::load;
use crate::report::terminal::print_stdout;
use crate::util::error::Context;
use crate::util::text::{printable, shell_quote};
use crate::util::yaml::Problem;

pub fn run(Init { folder }: &Init) -> CommandResult {
    let schema = format!("{:#}\n", load::schema());
    let files = [
        (
            folder.join("scenarios/device-plugin.yaml"),
            include_str!("../starter/scenario.yaml"),
        ),
        (
            folder.join("manifests/device-plugin.yaml"),
            include_str!("../starter/manifest.yaml"),
        ),
        (folder.join("landfall.schema.json"), &schema),
    ];
    let problems: Vec<Problem> = files
        .iter()
        .filter(|(path, _)| path.symlink_metadata().is_ok())
        .map(|(path, _)| {
            Problem::new(format!(
                "{} exists; remove it, or name another folder",
                path.display()
            ))
        })
        .collect();
    if !problems.is_empty() {
        return Err(problems.into());
    }

    for (path, content) in &files {
        let writing = format!("writing {}", path.display());
        fs::create_dir_all(path.parent().unwrap_or(folder)).context(&writing)?;
        fs::write(path, content).context(&writing)?;
        print_stdout(printable(&format!("Wrote {}", path.display())));
    }
    let mut command = "landfall run".to_owned();
    if folder != "." {
        command += &format!(
            " {}",
            shell_quote(&folder.join("scenarios").to_string_lossy())
        );
    }
    print_stdout(printable(&format!("Run it with: {command}")));
    Ok(Exit::Passed)
}
