//! Tells when files have been saved. Polling works on every file system, and however an editor saves.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const PULSE: Duration = Duration::from_millis(20);
const MOST_IN_A_TREE: usize = 10_000;

/// A file's inode, size and time of change; none if it is not there.
type Stamp = Option<(u64, u64, i64, i64)>;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Stamps(BTreeMap<PathBuf, Stamp>);

impl Stamps {
    pub fn of(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let stamp = |path: &Path| {
            path.metadata()
                .ok()
                .map(|own| (own.ino(), own.size(), own.ctime(), own.ctime_nsec()))
        };
        Self(
            paths
                .into_iter()
                .map(|path| (path.clone(), stamp(&path)))
                .collect(),
        )
    }

    /// Of two stamps of one file, it keeps its own, which is the older.
    pub fn extend(&mut self, mut others: Self) {
        others.0.append(&mut self.0);
        *self = others;
    }

    /// Returns once something has changed and then stood still, since a save may be several writes.
    pub async fn until_saved(&self) {
        let (mut last, mut pause) = (self.clone(), PULSE);
        loop {
            tokio::time::sleep(pause).await;
            let (started, now) = (Instant::now(), Self::of(self.0.keys().cloned()));
            if now == last && now != *self {
                return;
            }
            (last, pause) = (now, PULSE.max(started.elapsed() * 20));
        }
    }
}

/// The path itself, and all below it that is not hidden or an editor's backup.
pub fn tree(root: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let is_wanted = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().as_encoded_bytes();
        entry.depth() == 0
            || name == b".helmignore"
            || !(name.starts_with(b".") || name.ends_with(b"~"))
    };
    let entries = walkdir::WalkDir::new(root)
        .follow_links(true)
        .into_iter()
        .filter_entry(is_wanted);
    entries
        .flatten()
        .take(MOST_IN_A_TREE)
        .map(walkdir::DirEntry::into_path)
}
