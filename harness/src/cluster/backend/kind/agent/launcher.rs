//! Carries this program into a node with its own loader and libraries, so that the node's C library does not matter.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{HOME, MARKER};
use crate::util::error::{Context, Result};

const PROGRAM: &str = "agent";
const LOADER: &str = "loader";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Launcher {
    /// Each file's name in the node, and its path here.
    files: Vec<(String, PathBuf)>,
}

impl Launcher {
    pub fn of_this_program() -> Result<Self> {
        let program = PathBuf::from(format!("/proc/{}/exe", std::process::id()));
        // For a static program, ldd lists nothing and fails.
        let listing = duct::cmd!("ldd", &program)
            .stderr_null()
            .unchecked()
            .read()
            .context("running ldd")?;
        Ok(Self {
            files: listing
                .lines()
                .filter_map(library)
                .chain([(PROGRAM.into(), program)])
                .collect(),
        })
    }

    pub fn copy_to(&self, folder: &Path) -> Result<()> {
        self.files.iter().try_for_each(|(name, path)| {
            std::fs::copy(path, folder.join(name))
                .map(drop)
                .context(format_args!("copying {}", path.display()))
        })
    }

    /// The command that starts the agent in a node, or in a container that mounts [`HOME`].
    pub fn command(&self, arguments: &[&str]) -> Vec<String> {
        let has_loader = self.files.iter().any(|(name, _)| name == LOADER);
        let loader = has_loader.then(|| {
            [
                format!("{HOME}/{LOADER}"),
                "--library-path".into(),
                HOME.into(),
            ]
        });
        let own = [format!("{HOME}/{PROGRAM}"), MARKER.into()];
        loader
            .into_iter()
            .flatten()
            .chain(own)
            .chain(arguments.iter().map(|argument| (*argument).into()))
            .collect()
    }
}

/// ldd writes `name => path (address)` for a library, and `path (address)` for the loader.
fn library(line: &str) -> Option<(String, PathBuf)> {
    let (entry, _address) = line.trim().rsplit_once(" (")?;
    match entry.split_once(" => ") {
        Some((name, path)) => Some((
            if name.starts_with('/') { LOADER } else { name }.into(),
            path.into(),
        )),
        None => entry
            .starts_with('/')
            .then(|| (LOADER.into(), entry.into())),
    }
}
