//! Builds each file of `manifests/gpu-operator` into the binary, so that adding a version takes no Rust.

use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("manifests/gpu-operator");
    println!("cargo::rerun-if-changed=manifests/gpu-operator");
    let mut files: Vec<_> =
        fs::read_dir(folder)?.map(|entry| entry.map(|entry| entry.path())).collect::<Result<_, _>>()?;
    files.retain(|file| file.extension().is_some_and(|ending| ending == "yaml"));
    files.sort();
    let entries = files
        .iter()
        .map(|file| Ok(format!("({:?}, {:?}),", file.file_stem().unwrap_or_default(), fs::read_to_string(file)?)));
    let entries: String = entries.collect::<std::io::Result<_>>()?;
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("operator_tables.rs"), format!("&[{entries}]"))?)
}
