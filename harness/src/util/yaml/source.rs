//! The text of an input, and the positions in it that messages point to.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

const MAX_FILE_MIB: u64 = 64;
const MAX_FILE_BYTES: u64 = MAX_FILE_MIB << 20;

/// The text of a file, or of a flag's value.
#[derive(Debug)]
pub struct Source {
    /// The name that messages use: the file's path, or the flag that gave the text.
    pub name: String,
    /// The folder that contains the file.
    pub folder: PathBuf,
    pub text: String,
    /// The byte offset of each line.
    line_starts: Vec<usize>,
}

impl Source {
    pub fn new(
        name: impl Into<String>,
        folder: impl Into<PathBuf>,
        text: impl Into<String>,
    ) -> Arc<Self> {
        let text = text.into();
        let after_newlines = text.match_indices('\n').map(|(offset, _)| offset + 1);
        let line_starts = std::iter::once(0).chain(after_newlines).collect();
        Arc::new(Self {
            name: name.into(),
            folder: folder.into(),
            text,
            line_starts,
        })
    }

    /// Reads a file that is in UTF-8, or in UTF-16 with a byte-order mark.
    pub fn read(path: &Path) -> Result<Arc<Self>, String> {
        let name = display_name(path);

        let mut bytes = vec![];
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| format!("can't read {name}: {error}"))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(format!(
                "{name} is larger than the limit of {MAX_FILE_MIB} MiB"
            ));
        }

        // `decode` switches to UTF-16 if it finds a byte-order mark. UTF-16 without one can pass
        // for UTF-8, but then contains NUL characters.
        let (text, _encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed || text.contains('\0') {
            return Err(format!(
                "{name} is not UTF-8 text, nor UTF-16 with a byte-order mark; save it as UTF-8"
            ));
        }

        let folder = path.parent().unwrap_or(Path::new(""));
        Ok(Self::new(name, folder, text))
    }
}

/// Formats a path without the `.` and `folder/..` parts that joining relative paths leaves.
pub fn display_name(path: &Path) -> String {
    let mut normalized = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if ends_in_real_folder(&normalized) => {
                normalized.pop();
            }
            other => normalized.push(other),
        }
    }
    normalized.display().to_string()
}

/// Whether a following `..` cancels the last component of `path`. It does not cancel a symbolic
/// link, because it leads to the parent of the link's target.
fn ends_in_real_folder(path: &Path) -> bool {
    path.file_name().is_some() && !path.is_symlink() && path.is_dir()
}

/// A range of bytes in a [`Source`].
#[derive(Debug, Clone)]
pub struct Span {
    pub source: Arc<Source>,
    pub bytes: Range<usize>,
}

impl Span {
    /// Returns the span of all the text in `source`.
    pub fn for_source(source: &Arc<Source>) -> Self {
        Self::new(source, 0..source.text.len())
    }

    pub(super) fn new(source: &Arc<Source>, bytes: Range<usize>) -> Self {
        Self {
            source: source.clone(),
            bytes,
        }
    }

    /// Returns the number of the line on which the span starts, counting from 1.
    pub fn line(&self) -> usize {
        self.source
            .line_starts
            .partition_point(|start| *start <= self.bytes.start)
    }

    /// Returns the line on which the span starts, and the bytes of that line that the span covers.
    pub fn excerpt(&self) -> (&str, Range<usize>) {
        let line_start = self.source.line_starts[self.line() - 1];
        let line = self.source.text[line_start..]
            .lines()
            .next()
            .unwrap_or_default();

        let offset_in_line =
            |offset: usize| line.floor_char_boundary(offset.saturating_sub(line_start));
        let start = offset_in_line(self.bytes.start);
        let end = offset_in_line(self.bytes.end.max(self.bytes.start));
        (line, start..end)
    }

    /// Formats the start of the span as `file:line`.
    pub fn location(&self) -> String {
        format!("{}:{}", self.source.name, self.line())
    }
}
