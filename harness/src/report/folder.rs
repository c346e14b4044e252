//! The report folder: emptied of the last run's reports first, and written whole or not at all.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::json::{Report, ResultEntry};
use super::shards::ShardId;
use super::{html, junit};
use crate::run::CaseResult;
use crate::util::error::{Context, Result};

const REPORTS: [&str; 3] = ["report.html", "junit.xml", "report.json"];
const EVIDENCE: &str = "evidence";
/// Marks a folder of evidence as Landfall's own, and so safe to remove.
const MARKER: &str = ".landfall";

pub struct ReportFolder {
    path: PathBuf,
    shard: ShardId,
    results: Vec<CaseResult>,
    /// By the index of their result.
    evidence: BTreeMap<usize, Evidence>,
    _lock: File,
}

pub struct Evidence {
    /// From the report folder.
    pub folder: String,
    pub files: Vec<String>,
}

impl ReportFolder {
    /// Fails at once if the folder can't be written, rather than after the run.
    pub fn open(path: &Path, shard: ShardId) -> Result<Self> {
        let writing = format!("writing to the report folder {}", path.display());
        fs::create_dir_all(path).context(&writing)?;
        tempfile::tempfile_in(path).context(&writing)?;
        let lock = Self::clear(path).context(&writing)?;
        Ok(Self {
            path: path.into(),
            shard,
            results: vec![],
            evidence: BTreeMap::new(),
            _lock: lock,
        })
    }

    /// Removes an earlier run's reports before the input is read, so that bad input leaves none
    /// behind. It ignores errors, because [`Self::open`] reports a folder that can't be used.
    pub fn remove_stale_reports(path: &Path) {
        let _ = Self::clear(path);
    }

    /// Removes an earlier run's reports, so that none can be mistaken for this one's.
    /// No other run gets the folder while the returned file is open.
    fn clear(path: &Path) -> std::io::Result<File> {
        let lock = File::open(path)?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(std::io::Error::other(
                "another run is using it; give this one its own --report-dir",
            ));
        }
        for name in REPORTS {
            fs::remove_file(path.join(name)).or_else(|error| {
                if error.kind() == ErrorKind::NotFound {
                    Ok(())
                } else {
                    Err(error)
                }
            })?;
        }
        let mut folders = fs::read_dir(path.join(EVIDENCE))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        folders.try_for_each(|folder| {
            if folder.join(MARKER).exists() {
                fs::remove_dir_all(folder)
            } else {
                Ok(())
            }
        })?;
        let _still_in_use = fs::remove_dir(path.join(EVIDENCE));
        Ok(lock)
    }

    pub fn results(&self) -> &[CaseResult] {
        &self.results
    }

    /// Writes the result's evidence at once, and returns where. The result is kept even if that fails.
    pub fn add(&mut self, mut result: CaseResult) -> Result<Option<PathBuf>> {
        let files = std::mem::take(&mut result.evidence);
        let slug = crate::util::text::slug(&result.title());
        self.results.push(result);
        if files.is_empty() {
            return Ok(None);
        }
        let name = format!("{EVIDENCE}/{}-{slug}", self.results.len());
        let folder = self.path.join(&name);
        let writing = format!("writing to {}", folder.display());
        fs::create_dir_all(&folder).context(&writing)?;
        let names = files.iter().map(|(name, _)| name.clone()).collect();
        for (file, content) in std::iter::once((MARKER.into(), String::new())).chain(files) {
            fs::write(folder.join(file), content).context(&writing)?;
        }
        self.evidence.insert(
            self.results.len() - 1,
            Evidence {
                folder: name,
                files: names,
            },
        );
        Ok(Some(folder))
    }

    /// Writes all the reports or none.
    pub fn write(&self) -> Result<()> {
        let evidence = |index| self.evidence.get(&index);
        let entries = self.results.iter().enumerate().map(|(index, result)| {
            ResultEntry::new(
                result,
                evidence(index).map(|evidence| evidence.folder.clone()),
            )
        });
        let contents = [
            html::render(&self.results, evidence),
            junit::render_run(&self.results)?,
            Report::new(Some(self.shard.clone()), entries.collect()).to_json()?,
        ];
        let written = REPORTS
            .iter()
            .zip(contents)
            .try_for_each(|(name, content)| write_atomically(&self.path, name, &content));
        written.inspect_err(|_| {
            REPORTS
                .iter()
                .for_each(|name| drop(fs::remove_file(self.path.join(name))))
        })
    }
}

/// The file appears by a rename, so it is never seen half written.
pub fn write_atomically(folder: &Path, name: &str, content: &str) -> Result<()> {
    let (path, partial) = (
        folder.join(name),
        folder.join(format!(".{name}.{}", std::process::id())),
    );
    let written = fs::write(&partial, content).and_then(|()| fs::rename(&partial, &path));
    written
        .inspect_err(|_| drop(fs::remove_file(&partial)))
        .context(format_args!("writing {}", path.display()))
}
