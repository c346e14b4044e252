//! Finds YAML files in folders, and reads the ends of logs.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

/// JSON is listed because the YAML reader accepts it too.
const YAML_EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// Lists the YAML and JSON files below `folder`, sorted by name and following symbolic links.
///
/// Hidden files and folders are left out, and so is each folder for which `skip` returns true.
pub fn yaml_files(folder: &Path, skip: fn(&Path) -> bool) -> Result<Vec<PathBuf>, String> {
    let entries = WalkDir::new(folder)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| !is_excluded(entry, skip));

    let mut files = vec![];
    for entry in entries {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) if is_harmless(&error) => continue,
            Err(error) => return Err(format!("can't read {}: {error}", folder.display())),
        };
        if entry.file_type().is_file() && is_yaml(entry.path()) {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}

fn is_excluded(entry: &DirEntry, skip: fn(&Path) -> bool) -> bool {
    // The root of the walk was asked for by name, so it never counts as hidden.
    let is_hidden = entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".");
    is_hidden || (entry.file_type().is_dir() && skip(entry.path()))
}

/// Whether the walk misses no YAML file because of `error`. That is so for a loop of links, and
/// for an unreadable path that is neither a YAML file nor a folder.
fn is_harmless(error: &walkdir::Error) -> bool {
    let is_unrelated = error
        .path()
        .is_some_and(|path| !is_yaml(path) && !path.is_dir());
    is_unrelated || error.loop_ancestor().is_some()
}

/// Whether `path` has the extension of a YAML or JSON file, in upper or lower case.
pub fn is_yaml(path: &Path) -> bool {
    let Some(extension) = path.extension() else {
        return false;
    };
    YAML_EXTENSIONS
        .iter()
        .any(|known| extension.eq_ignore_ascii_case(known))
}

/// Returns the last complete lines of a log that fit in `max_bytes`, ignoring everything before
/// the offset `start`. A log that can't be read counts as empty.
pub fn tail(log: &Path, start: u64, max_bytes: u64) -> String {
    read_tail(log, start, max_bytes).unwrap_or_default()
}

fn read_tail(log: &Path, start: u64, max_bytes: u64) -> io::Result<String> {
    let mut file = File::open(log)?;
    let offset = file.metadata()?.len().saturating_sub(max_bytes).max(start);
    file.seek(SeekFrom::Start(offset))?;

    let mut bytes = vec![];
    file.take(max_bytes).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);

    // A truncated log probably starts in mid-line. That line is dropped unless it is the only one.
    let is_truncated = offset > start;
    if is_truncated
        && let Some((_partial_line, rest)) = text.split_once('\n')
        && !rest.is_empty()
    {
        return Ok(rest.to_owned());
    }
    Ok(text.into_owned())
}
