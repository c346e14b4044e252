//! Embeds the GPU Operator tables and the provider profiles in the binary, so that adding one takes
//! only a YAML file and no Rust.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> Result<(), Box<dyn Error>> {
    embed_yaml_files("manifests/gpu-operator", "operator_tables.rs")?;
    embed_yaml_files("clusters/profiles", "profiles.rs")
}

/// Writes a Rust expression to the file `output_name` in `OUT_DIR`. The expression is a slice with
/// one `(file stem, text)` pair for each YAML file in `folder`.
fn embed_yaml_files(folder: &str, output_name: &str) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={folder}");
    let folder = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join(folder);

    let mut entries = String::new();
    for file in list_yaml_files(&folder)? {
        let stem = file.file_stem().unwrap_or_default();
        let text = fs::read_to_string(&file)?;
        entries.push_str(&format!("({stem:?}, {text:?}),"));
    }

    let output_path = Path::new(&env::var("OUT_DIR")?).join(output_name);
    fs::write(output_path, format!("&[{entries}]"))?;
    Ok(())
}

/// Lists the YAML files in `folder`. They are sorted by stem, so that `eks` precedes `eks-auto`.
fn list_yaml_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path
            .extension()
            .is_some_and(|extension| extension == "yaml")
        {
            files.push(path);
        }
    }
    files.sort_by(|left, right| left.file_stem().cmp(&right.file_stem()));
    Ok(files)
}
