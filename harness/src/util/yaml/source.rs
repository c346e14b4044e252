//! A file's text, and places in it.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Debug)]
pub struct Source {
    /// What messages call it: a path, or the flag that gave it.
    pub name: String,
    /// The folder that holds it.
    pub folder: PathBuf,
    pub text: String,
    line_starts: Vec<usize>,
}

impl Source {
    pub fn new(
        name: impl Into<String>,
        folder: impl Into<PathBuf>,
        text: impl Into<String>,
    ) -> Arc<Self> {
        let text = text.into();
        let line_starts = std::iter::once(0)
            .chain(text.match_indices('\n').map(|(at, _)| at + 1))
            .collect();
        Arc::new(Self {
            name: name.into(),
            folder: folder.into(),
            text,
            line_starts,
        })
    }

    pub fn read(path: &Path) -> Result<Arc<Self>, String> {
        let name = display(path);
        let mut bytes = vec![];
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| format!("can't read {name}: {error}"))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(format!(
                "{name} is larger than the limit of {} MiB",
                MAX_FILE_BYTES >> 20
            ));
        }
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        if malformed || text.contains('\0') {
            return Err(format!(
                "{name} is not UTF-8 text, nor UTF-16 with a byte-order mark; save it as UTF-8"
            ));
        }
        Ok(Self::new(
            name,
            path.parent().unwrap_or(Path::new("")),
            text,
        ))
    }
}

/// A path without the `folder/..` detours that joining relative paths leaves.
fn display(path: &Path) -> String {
    let mut tidy = PathBuf::new();
    for component in path.components() {
        let can_step_back = tidy.file_name().is_some() && !tidy.is_symlink() && tidy.is_dir();
        match component {
            Component::ParentDir if can_step_back => drop(tidy.pop()),
            Component::CurDir => {}
            other => tidy.push(other),
        }
    }
    tidy.display().to_string()
}

#[derive(Debug, Clone)]
pub struct Span {
    pub source: Arc<Source>,
    pub bytes: Range<usize>,
}

impl Span {
    pub fn whole(source: &Arc<Source>) -> Self {
        Self {
            source: source.clone(),
            bytes: 0..source.text.len(),
        }
    }

    /// Counted from 1.
    pub fn line(&self) -> usize {
        self.source
            .line_starts
            .partition_point(|start| *start <= self.bytes.start)
    }

    /// The text of the line that the span starts on, and the span's part of it.
    pub fn excerpt(&self) -> (&str, Range<usize>) {
        let start = self.source.line_starts[self.line() - 1];
        let line = self.source.text[start..].lines().next().unwrap_or_default();
        let within = |offset: usize| line.floor_char_boundary(offset.saturating_sub(start));
        (
            line,
            within(self.bytes.start)..within(self.bytes.end.max(self.bytes.start)),
        )
    }

    /// `file:line`.
    pub fn location(&self) -> String {
        format!("{}:{}", self.source.name, self.line())
    }
}
