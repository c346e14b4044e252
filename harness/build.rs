//! Embeds the GPU Operator tables and the provider profiles in the binary, so that adding one takes
//! only data files and no Rust.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> Result<(), Box<dyn Error>> {
    embed_files("manifests/gpu-operator", "yaml", "operator_tables.rs")?;
    embed_files("manifests/gpu-operator/fields", "txt", "operator_fields.rs")?;
    embed_files("clusters/profiles", "yaml", "profiles.rs")
}

/// Writes a Rust expression to the file `output_name` in `OUT_DIR`. The expression is a slice with
/// one `(file stem, text)` pair for each file in `folder` that has `extension`.
fn embed_files(folder: &str, extension: &str, output_name: &str) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={folder}");
    let folder = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join(folder);

    let mut entries = String::new();
    for file in list_files(&folder, extension)? {
        let stem = file.file_stem().unwrap_or_default();
        let text = fs::read_to_string(&file)?;
        entries.push_str(&format!("({stem:?}, {text:?}),"));
    }

    let output_path = Path::new(&env::var("OUT_DIR")?).join(output_name);
    fs::write(output_path, format!("&[{entries}]"))?;
    Ok(())
}

/// Lists the files in `folder` that have `extension`.
/// They are sorted by stem, so that `eks` precedes `eks-auto`.
fn list_files(folder: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|own| own == extension) {
            files.push(path);
        }
    }
    files.sort_by(|left, right| left.file_stem().cmp(&right.file_stem()));
    Ok(files)
}
