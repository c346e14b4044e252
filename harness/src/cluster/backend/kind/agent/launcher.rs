//! Copies this program into a node together with its dynamic loader and shared libraries, so that
//! it runs whichever C library the node has.

use std::path::{Path, PathBuf};
use std::{fs, process};

use serde::{Deserialize, Serialize};

use super::{AGENT_FLAG, HOME};
use crate::util::error::{Context, Result};

/// The file name of this program in a node.
const PROGRAM_FILE: &str = "agent";
/// The file name of the dynamic loader in a node.
const LOADER_FILE: &str = "loader";

/// The files that make up the agent, and the command that starts it from them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Launcher {
    /// Each file's name in the node, and its path on the host.
    files: Vec<(String, PathBuf)>,
}

impl Launcher {
    /// Finds the running executable and, with `ldd`, the files that it needs.
    pub fn for_current_exe() -> Result<Self> {
        let program = PathBuf::from(format!("/proc/{}/exe", process::id()));
        // The exit status is ignored, because for a static program ldd lists nothing and fails.
        let listing = duct::cmd!("ldd", &program)
            .stderr_null()
            .unchecked()
            .read()
            .context("running ldd")?;

        let mut files: Vec<_> = listing.lines().filter_map(parse_ldd_line).collect();
        files.push((PROGRAM_FILE.into(), program));
        Ok(Self { files })
    }

    /// Copies the files into a folder on the host, under the names that they have in a node.
    pub fn copy_to(&self, folder: &Path) -> Result<()> {
        for (name, source) in &self.files {
            fs::copy(source, folder.join(name))
                .context(format_args!("copying {}", source.display()))?;
        }
        Ok(())
    }

    /// Returns the command that starts the agent in a node, or in a container that mounts [`HOME`].
    pub fn command(&self, arguments: &[&str]) -> Vec<String> {
        let mut command = self.program();
        command.push(AGENT_FLAG.into());
        command.extend(arguments.iter().copied().map(String::from));
        command
    }

    /// Returns the words that start this program from the files in [`HOME`].
    pub fn program(&self) -> Vec<String> {
        let mut command = vec![];
        let has_loader = self.files.iter().any(|(name, _)| name == LOADER_FILE);
        if has_loader {
            command.push(format!("{HOME}/{LOADER_FILE}"));
            command.push("--library-path".into());
            command.push(HOME.into());
        }

        command.push(format!("{HOME}/{PROGRAM_FILE}"));
        command
    }
}

/// Returns the name in the node and the path on the host of the file that a line of `ldd` lists.
///
/// A library is listed as `name => path (address)`. The loader is listed as `path (address)`, or
/// like a library whose name is an absolute path.
fn parse_ldd_line(line: &str) -> Option<(String, PathBuf)> {
    let (entry, _address) = line.trim().rsplit_once(" (")?;
    match entry.split_once(" => ") {
        Some((name, path)) if name.starts_with('/') => Some((LOADER_FILE.into(), path.into())),
        Some((name, path)) => Some((name.into(), path.into())),
        None if entry.starts_with('/') => Some((LOADER_FILE.into(), entry.into())),
        // The vDSO has no file.
        None => None,
    }
}
