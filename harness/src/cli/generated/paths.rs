//! Paths as a generated scenario names them.

use std::iter;
use std::path::{self, Path, PathBuf};

pub fn relative_paths(folder: Option<&Path>, paths: &[PathBuf]) -> Vec<String> {
    paths
        .iter()
        .map(|path| relative_path(folder, path))
        .collect()
}

/// Returns `path` as a scenario in `folder` should name it. The result is absolute if the two have
/// only the root in common. With no folder, it is the path as the user gave it.
pub fn relative_path(folder: Option<&Path>, path: &Path) -> String {
    let Some(folder) = folder else {
        return path.display().to_string();
    };
    let folder = absolute_path(folder);
    let path = absolute_path(path);
    let path = path_via_common_ancestor(&folder, &path).unwrap_or(path);
    if path.as_os_str().is_empty() {
        ".".into()
    } else {
        path.display().to_string()
    }
}

/// Returns the way from `folder` to `path` through their nearest common ancestor, unless that is
/// the root.
fn path_via_common_ancestor(folder: &Path, path: &Path) -> Option<PathBuf> {
    for (levels_up, ancestor) in folder.ancestors().enumerate() {
        if ancestor.parent().is_some()
            && let Ok(way_down) = path.strip_prefix(ancestor)
        {
            let way_up: PathBuf = iter::repeat_n("..", levels_up).collect();
            return Some(way_up.join(way_down));
        }
    }
    None
}

/// Makes `path` absolute, and resolves its symbolic links if it exists.
fn absolute_path(path: &Path) -> PathBuf {
    path.canonicalize()
        .or_else(|_| path::absolute(path))
        .unwrap_or_else(|_| path.into())
}
