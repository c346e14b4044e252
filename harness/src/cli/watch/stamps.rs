//! Detects when files have been saved, by polling their metadata.
//!
//! Unlike notifications, polling works on every file system, and however an editor saves.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tokio::time::sleep;
use walkdir::{DirEntry, WalkDir};

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The pause after a poll lasts at least this many times as long as the poll did, so that watching
/// many files takes only a small share of a core.
const IDLE_FACTOR: u32 = 20;
/// How many paths [`walk`] returns at most.
const MAX_WALKED_PATHS: usize = 10_000;

/// The metadata by which a change to a file is detected.
#[derive(Debug, Clone, PartialEq)]
struct Stamp {
    inode: u64,
    size: u64,
    ctime_seconds: i64,
    ctime_nanoseconds: i64,
}

impl Stamp {
    /// Returns `None` if the file is not there.
    fn read(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self {
            inode: metadata.ino(),
            size: metadata.size(),
            ctime_seconds: metadata.ctime(),
            ctime_nanoseconds: metadata.ctime_nsec(),
        })
    }
}

/// The state of some files and folders at the time that they were read.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Stamps {
    /// A missing file has `None`, so that its creation counts as a change.
    by_path: BTreeMap<PathBuf, Option<Stamp>>,
}

impl Stamps {
    pub fn read(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let mut by_path = BTreeMap::new();
        for path in paths {
            let stamp = Stamp::read(&path);
            by_path.insert(path, stamp);
        }
        Self { by_path }
    }

    /// Adds the paths of `newer`. A path that both have keeps the older stamp, so that a save
    /// between the two readings is still detected.
    pub fn merge(&mut self, newer: Self) {
        for (path, stamp) in newer.by_path {
            self.by_path.entry(path).or_insert(stamp);
        }
    }

    /// Waits until something has changed and has then stayed the same for one poll, because a save
    /// may consist of several writes.
    pub async fn wait_for_save(&self) {
        let mut previous = self.clone();
        let mut interval = MIN_POLL_INTERVAL;
        loop {
            sleep(interval).await;
            let started = Instant::now();
            let current = Self::read(self.by_path.keys().cloned());
            if current == previous && current != *self {
                return;
            }
            previous = current;
            interval = MIN_POLL_INTERVAL.max(started.elapsed() * IDLE_FACTOR);
        }
    }
}

/// Lists `root` and everything below it, except hidden files and editors' backups.
pub fn walk(root: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    WalkDir::new(root)
        .follow_links(true)
        .into_iter()
        .filter_entry(is_watched)
        .flatten()
        .take(MAX_WALKED_PATHS)
        .map(DirEntry::into_path)
}

fn is_watched(entry: &DirEntry) -> bool {
    let name = entry.file_name().as_encoded_bytes();
    let is_root = entry.depth() == 0;
    let is_hidden_or_backup = name.starts_with(b".") || name.ends_with(b"~");
    // These are hidden, but they decide what Helm, Flux and Argo CD install.
    let is_input = name == b".helmignore"
        || name == b".sourceignore"
        || (name.starts_with(b".argocd-source") && name.ends_with(b".yaml"));
    is_root || is_input || !is_hidden_or_backup
}
