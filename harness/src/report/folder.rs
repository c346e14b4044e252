//! The folder that holds the reports and the evidence of a run.
//!
//! An earlier run's reports are removed first, so that none can be mistaken for this run's. The new
//! reports are then written either all or not at all.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::{mem, process};

use super::json::{Report, ResultEntry};
use super::shards::ShardId;
use super::{diff, html, junit};
use crate::run::CaseResult;
use crate::util::error::{Context, Result};
use crate::util::text::slug;

const HTML_REPORT: &str = "report.html";
const JUNIT_REPORT: &str = "junit.xml";
const JSON_REPORT: &str = "report.json";
const REPORT_FILES: [&str; 3] = [HTML_REPORT, JUNIT_REPORT, JSON_REPORT];
const EVIDENCE_FOLDER: &str = "evidence";
/// An empty file that marks a folder of evidence as written by Landfall, and so safe to remove.
const MARKER_FILE: &str = ".landfall";

/// Collects the results of a run, and writes their reports.
pub struct ReportFolder {
    path: PathBuf,
    shard: ShardId,
    results: Vec<CaseResult>,
    /// The evidence that has been written, by the index of its result.
    evidence: BTreeMap<usize, Evidence>,
    /// Keeps other runs out of the folder for as long as it is open.
    _lock: File,
}

/// The files that were written for one result.
pub struct Evidence {
    /// The folder that holds them, relative to the report folder.
    pub folder: String,
    pub files: Vec<String>,
}

impl ReportFolder {
    /// Creates, locks and clears the folder. If it is not writable, that is an error here instead
    /// of after the run.
    pub fn open(path: &Path, shard: ShardId) -> Result<Self> {
        let action = format!("writing to the report folder {}", path.display());
        fs::create_dir_all(path).context(&action)?;
        tempfile::tempfile_in(path).context(&action)?;
        let lock = lock_and_clear(path).context(&action)?;
        Ok(Self {
            path: path.into(),
            shard,
            results: Vec::new(),
            evidence: BTreeMap::new(),
            _lock: lock,
        })
    }

    /// Removes an earlier run's reports before the input is read, so that bad input leaves none
    /// behind. It ignores errors, because [`Self::open`] reports a folder that can't be used.
    pub fn remove_stale_reports(path: &Path) {
        let _ = lock_and_clear(path);
    }

    pub fn results(&self) -> &[CaseResult] {
        &self.results
    }

    pub fn into_results(self) -> Vec<CaseResult> {
        self.results
    }

    /// Adds a result and writes its evidence at once. Returns the folder of the evidence, if there
    /// is any. The result is kept even if the evidence can't be written.
    pub fn add(&mut self, mut result: CaseResult) -> Result<Option<PathBuf>> {
        let files = mem::take(&mut result.evidence);
        let title = result.title();
        let index = self.results.len();
        self.results.push(result);
        if files.is_empty() {
            return Ok(None);
        }

        let relative_folder = format!("{EVIDENCE_FOLDER}/{}-{}", index + 1, slug(&title));
        let folder = self.path.join(&relative_folder);
        write_evidence(&folder, &files).context(format_args!("writing to {}", folder.display()))?;

        let evidence = Evidence {
            folder: relative_folder,
            files: files.into_iter().map(|(name, _)| name).collect(),
        };
        self.evidence.insert(index, evidence);
        Ok(Some(folder))
    }

    /// Writes all the reports or none.
    pub fn write(&self) -> Result<()> {
        let reports = [
            (HTML_REPORT, html::render(&self.results, &self.evidence)),
            (JUNIT_REPORT, junit::render_run(&self.results)?),
            (JSON_REPORT, self.json_report().to_json()?),
        ];
        for (name, content) in reports {
            if let Err(error) = write_atomically(&self.path, name, &content) {
                for file in REPORT_FILES {
                    let _ = fs::remove_file(self.path.join(file));
                }
                return Err(error);
            }
        }
        Ok(())
    }

    fn json_report(&self) -> Report {
        let mut entries = Vec::new();
        for (index, result) in self.results.iter().enumerate() {
            let evidence = self.evidence.get(&index);
            let evidence_folder = evidence.map(|evidence| evidence.folder.clone());
            entries.push(ResultEntry::new(result, evidence_folder));
        }
        Report::new(Some(self.shard.clone()), entries)
    }
}

/// Removes an earlier run's reports and evidence. No other run can use the folder while the
/// returned file is open.
fn lock_and_clear(path: &Path) -> io::Result<File> {
    let lock = File::open(path)?;
    if let Err(TryLockError::WouldBlock) = lock.try_lock() {
        return Err(io::Error::other(
            "another run is using it; give this one its own --report-dir",
        ));
    }

    for name in REPORT_FILES
        .into_iter()
        .chain([diff::MARKDOWN_FILE, diff::JSON_FILE])
    {
        if let Err(error) = fs::remove_file(path.join(name))
            && error.kind() != ErrorKind::NotFound
        {
            return Err(error);
        }
    }
    remove_evidence(&path.join(EVIDENCE_FOLDER))?;
    Ok(lock)
}

/// Removes the folders in `root` that Landfall wrote, and then `root` itself if it is empty.
fn remove_evidence(root: &Path) -> io::Result<()> {
    if let Ok(entries) = fs::read_dir(root) {
        for entry in entries.flatten() {
            let folder = entry.path();
            if folder.join(MARKER_FILE).exists() {
                fs::remove_dir_all(folder)?;
            }
        }
    }
    // This fails if the user keeps other files there, and those must stay.
    let _ = fs::remove_dir(root);
    Ok(())
}

/// Writes `files`, which are pairs of a name and a content, to a new folder of evidence.
fn write_evidence(folder: &Path, files: &[(String, String)]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    fs::write(folder.join(MARKER_FILE), "")?;
    for (name, content) in files {
        fs::write(folder.join(name), content)?;
    }
    Ok(())
}

/// Writes a file under a temporary name and then renames it, so that it is never seen half written.
pub fn write_atomically(folder: &Path, name: &str, content: &str) -> Result<()> {
    let path = folder.join(name);
    let temporary = folder.join(format!(".{name}.{}", process::id()));

    let result = fs::write(&temporary, content).and_then(|()| fs::rename(&temporary, &path));
    if result.is_err() {
        let _ = fs::remove_file(&temporary);
    }
    result.context(format_args!("writing {}", path.display()))
}
