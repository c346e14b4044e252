//! Has bubblewrap lay a container's mounts over this machine's files, without changing any of those.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use super::{Mount, MountSource};
use crate::util::error::{Context, Result};

/// bubblewrap takes only a few thousand mounts. Of a larger folder, only what is needed is shown.
const MAX_ENTRIES_PER_FOLDER: usize = 1000;

/// Returns the arguments that lay `mounts` over this machine's files. An empty volume does not hide
/// `folder`, in which the command starts, or the `needed` paths below it.
pub fn mount_arguments(
    mut mounts: Vec<Mount>,
    folder: &Path,
    needed: &[PathBuf],
) -> Result<Vec<OsString>> {
    let needed = needed.iter().filter_map(|path| path.canonicalize().ok());
    let needed: Vec<PathBuf> = needed.chain([folder.into()]).collect();
    for mount in &mut mounts {
        mount.target = resolve_links(&mount.target);
    }
    mounts.retain(|mount| !(mount.is_empty() && mount.target == folder));
    for path in &needed {
        // Many charts mount an empty volume at /tmp, where the scratch folder is.
        let is_in_empty_volume = |entry: &&Path| {
            let mut empty = mounts.iter().filter(|mount| mount.is_empty());
            empty.any(|mount| entry.parent() == Some(&mount.target))
        };
        if let Some(entry) = path.ancestors().find(is_in_empty_volume)
            && mounts.iter().all(|mount| mount.target != entry)
        {
            mounts.push(Mount::new(entry, MountSource::Writable(entry.into())));
        }
    }
    mounts.sort_by_key(|mount| mount.target.components().count());

    let mut tree = MountTree {
        mounts: &mounts,
        needed: &needed,
        arguments: Vec::new(),
    };
    tree.show(Path::new("/"), Path::new("/"), "--dev-bind-try")?;
    for Mount { target, source } in &mounts {
        match source {
            MountSource::Empty => tree.add("--tmpfs", &[target]),
            MountSource::Volume(source) => tree.add("--bind", &[source, target]),
            MountSource::User(source) => tree.show(source, target, "--ro-bind")?,
            MountSource::Writable(source) => tree.show(source, target, "--bind")?,
        }
    }
    // A volume stays writable until now, so that bubblewrap can create mount points in it.
    for mount in &mounts {
        if matches!(mount.source, MountSource::Volume(_)) {
            tree.add("--remount-ro", &[&mount.target]);
        }
    }
    Ok(tree.arguments)
}

/// Resolves the part of `path` that exists, in which `/var/run` is usually a link.
fn resolve_links(path: &Path) -> PathBuf {
    let resolved = path.ancestors().find_map(|existing| {
        let rest = path.strip_prefix(existing).ok()?;
        Some(existing.canonicalize().ok()?.iter().chain(rest).collect())
    });
    resolved.unwrap_or(path.into())
}

struct MountTree<'a> {
    mounts: &'a [Mount],
    needed: &'a [PathBuf],
    arguments: Vec<OsString>,
}

impl MountTree<'_> {
    /// Shows `source` at `target`. bubblewrap would create a missing mount point in `source` itself,
    /// so a folder that lacks one is rebuilt in memory, entry by entry.
    fn show(&mut self, source: &Path, target: &Path, bind_flag: &str) -> Result<()> {
        let lacks_mount_point = |mount: &Mount| match mount.target.strip_prefix(target) {
            Ok(below) if mount.target != target => {
                let point = source.join(below).symlink_metadata();
                !point.is_ok_and(|point| point.is_dir() == mount.is_folder() && !point.is_symlink())
            }
            _ => false,
        };
        if !source.is_dir() || !self.mounts.iter().any(lacks_mount_point) {
            self.add(bind_flag, &[source, target]);
            return Ok(());
        }

        if target.parent().is_some() {
            self.add("--tmpfs", &[target]);
        }
        let entries = fs::read_dir(source).context(format_args!("reading {}", source.display()))?;
        let mut paths: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
        if paths.len() > MAX_ENTRIES_PER_FOLDER {
            paths.retain(|path| self.needed.iter().any(|needed| needed.starts_with(path)));
        }
        for path in paths {
            let inner = target.join(path.file_name().unwrap_or_default());
            if self.mounts.iter().any(|mount| mount.target == inner) {
                continue;
            }
            if let Ok(destination) = fs::read_link(&path) {
                self.add("--symlink", &[&destination, &inner]);
            } else if path.exists() {
                self.show(&path, &inner, bind_flag)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, flag: &str, paths: &[&Path]) {
        let paths = paths.iter().map(|path| path.as_os_str());
        self.arguments.extend(
            [OsStr::new(flag)]
                .into_iter()
                .chain(paths)
                .map(OsString::from),
        );
    }
}

impl Mount {
    fn is_empty(&self) -> bool {
        matches!(self.source, MountSource::Empty)
    }

    fn is_folder(&self) -> bool {
        match &self.source {
            MountSource::Empty => true,
            MountSource::Volume(path) | MountSource::User(path) | MountSource::Writable(path) => {
                path.is_dir()
            }
        }
    }
}
