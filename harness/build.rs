//! Builds the operator tables and the provider profiles into the binary, so that adding one takes no Rust.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    embed("manifests/gpu-operator", "operator_tables.rs")?;
    embed("clusters/profiles", "profiles.rs")
}

/// Writes a list of each YAML file's name and text.
fn embed(folder: &str, output: &str) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={folder}");
    let folder = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join(folder);
    let mut files: Vec<_> = fs::read_dir(folder)?
        .map(|entry| entry.map(|entry| entry.path()))
        .collect::<Result<_, _>>()?;
    files.retain(|file| file.extension().is_some_and(|ending| ending == "yaml"));
    files.sort_by_key(|file| file.file_stem().map(ToOwned::to_owned));
    let entries = files.iter().map(|file| {
        Ok(format!(
            "({:?}, {:?}),",
            file.file_stem().unwrap_or_default(),
            fs::read_to_string(file)?
        ))
    });
    let entries: String = entries.collect::<std::io::Result<_>>()?;
    Ok(fs::write(
        Path::new(&env::var("OUT_DIR")?).join(output),
        format!("&[{entries}]"),
    )?)
}
