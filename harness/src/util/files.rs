//! Finds YAML files in folders, and reads the ends of logs.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

/// The YAML and JSON files below a folder, in order, without hidden ones or the folders that `skip` names.
pub fn yaml_files(folder: &Path, skip: fn(&Path) -> bool) -> Result<Vec<PathBuf>, String> {
    let is_wanted = |entry: &walkdir::DirEntry| {
        let is_hidden = entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".");
        !(is_hidden || (entry.file_type().is_dir() && skip(entry.path())))
    };
    let mut files = vec![];
    for entry in walkdir::WalkDir::new(folder)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_wanted)
    {
        match entry {
            Ok(entry) if entry.file_type().is_file() && is_yaml(entry.path()) => {
                files.push(entry.into_path())
            }
            Err(error)
                if error
                    .path()
                    .is_none_or(|path| is_yaml(path) || path.is_dir())
                    && error.loop_ancestor().is_none() =>
            {
                return Err(format!("can't read {}: {error}", folder.display()));
            }
            _ => {}
        }
    }
    Ok(files)
}

pub fn is_yaml(path: &Path) -> bool {
    path.extension().is_some_and(|ending| {
        ["yaml", "yml", "json"]
            .iter()
            .any(|known| ending.eq_ignore_ascii_case(known))
    })
}

/// The last whole lines of a log that fit in `bytes`, from `start` on. A log that can't be read is empty.
pub fn tail(log: &Path, start: u64, bytes: u64) -> String {
    let read = || -> std::io::Result<String> {
        let mut file = File::open(log)?;
        let from = file.metadata()?.len().saturating_sub(bytes).max(start);
        file.seek(SeekFrom::Start(from))?;
        let mut content = vec![];
        file.take(bytes).read_to_end(&mut content)?;
        let text = String::from_utf8_lossy(&content);
        let whole = text
            .split_once('\n')
            .filter(|(_, rest)| from > start && !rest.is_empty());
        Ok(whole.map_or(&*text, |(_, rest)| rest).into())
    };
    read().unwrap_or_default()
}
