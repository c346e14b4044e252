//! Finds the programs that Landfall runs, such as etcd and kubectl.
//!
//! They come from a folder that the user names, in which case nothing is downloaded. Otherwise they
//! come from the downloads in `pins.yaml`, which are installed on first use.

mod download;
mod install;
mod pins;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use rattler_conda_types::Subdir;

use crate::model::plan::{DEFAULT_KUBERNETES, KubernetesVersions};
use crate::util::error::{Context, Error, Result};
use pins::{Mirrors, Pin};

/// How far the installation of a package has come.
#[derive(Debug, Clone)]
pub enum Progress {
    Downloading {
        archive: String,
        /// The number of bytes received so far.
        done: u64,
        /// The size of the archive, if the server has announced it.
        total: Option<u64>,
    },
    /// The installation has ended, whether or not it succeeded.
    Installed,
}

/// The paths of programs that are ready to run.
#[derive(Debug, Clone, Default)]
pub struct Tools {
    paths: BTreeMap<String, PathBuf>,
    /// Whether the programs are Landfall's pinned versions rather than the user's.
    pub are_pinned: bool,
    /// Where further programs can be had.
    pub source: ToolSource,
}

impl Tools {
    /// Returns the absolute path of `program`. It panics unless [`ToolSource::provide`] was asked
    /// for that program.
    pub fn path(&self, program: &str) -> &Path {
        &self.paths[program]
    }

    /// Returns the absolute path of `program`, if it was asked for.
    pub fn find(&self, program: &str) -> Option<&Path> {
        self.paths.get(program).map(PathBuf::as_path)
    }

    /// Returns the user's `PATH`, with the folders of these programs in front.
    pub fn search_path(&self) -> Result<OsString> {
        let tool_folders: BTreeSet<PathBuf> = self
            .paths
            .values()
            .filter_map(|path| path.parent())
            .map(PathBuf::from)
            .collect();
        let inherited = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());

        let folders = tool_folders.into_iter().chain(env::split_paths(&inherited));
        env::join_paths(folders).context("extending PATH")
    }
}

/// Where programs come from.
#[derive(Debug, Clone, Default)]
pub struct ToolSource {
    /// A folder that holds all the programs. Nothing is downloaded if it is set.
    pub bin_dir: Option<PathBuf>,
    /// Landfall's cache. `None` means that none was named and the user has no home folder.
    pub cache_dir: Option<PathBuf>,
    pub mirrors: Mirrors,
}

impl ToolSource {
    /// Reads `LANDFALL_BIN_DIR`, `LANDFALL_CACHE_DIR` and the variables that name mirrors.
    pub fn from_env() -> Self {
        let url = |name| non_empty_var(name).map(|url| url.to_string_lossy().into());
        Self {
            bin_dir: non_empty_var("LANDFALL_BIN_DIR").map(PathBuf::from),
            cache_dir: non_empty_var("LANDFALL_CACHE_DIR")
                .map(PathBuf::from)
                .or_else(default_cache_dir),
            mirrors: Mirrors {
                conda: url("LANDFALL_MIRROR"),
                releases: url("LANDFALL_RELEASE_MIRROR"),
            },
        }
    }

    /// Replaces the folder of programs, unless `bin_dir` is `None`.
    pub fn with_bin_dir(self, bin_dir: Option<&Path>) -> Self {
        Self {
            bin_dir: bin_dir.map(PathBuf::from).or(self.bin_dir),
            ..self
        }
    }

    /// Describes where `programs` will come from, or fails with the reason why they can't be had.
    /// It downloads nothing.
    pub fn diagnose(&self, programs: &[&str]) -> Result<String> {
        let names = programs.join(", ");
        if let Some(folder) = &self.bin_dir {
            for program in programs {
                find_program(folder, program, programs)?;
            }
            return Ok(format!("{} has {names}", folder.display()));
        }

        let cache = self.package_cache()?;
        let pins = programs
            .iter()
            .map(|program| self.find_pin(program, DEFAULT_KUBERNETES))
            .collect::<Result<Vec<_>>>()?;
        if pins.iter().all(|pin| install::is_installed(pin, &cache)) {
            return Ok(format!("{} has {names}", cache.display()));
        }

        let write_test = fs::create_dir_all(&cache).and_then(|()| tempfile::tempfile_in(&cache));
        write_test.context(format_args!(
            "the cache {} can't be written; set LANDFALL_CACHE_DIR",
            cache.display()
        ))?;
        Ok(format!(
            "the first run downloads what {} lacks of {names}",
            cache.display()
        ))
    }

    /// Finds `programs` without installing any. Returns `None` if one is missing.
    pub async fn find_installed(&self, programs: &[&str]) -> Option<Tools> {
        if self.bin_dir.is_none() {
            let cache = self.package_cache().ok()?;
            for program in programs {
                let pin = self.find_pin(program, DEFAULT_KUBERNETES).ok()?;
                install::is_installed(&pin, &cache).then_some(())?;
            }
        }
        self.provide(programs, DEFAULT_KUBERNETES, &|_| {})
            .await
            .ok()
    }

    /// Finds `programs` for a minor version of Kubernetes, and installs any that the cache lacks.
    pub async fn provide(
        &self,
        programs: &[&str],
        minor_version: &str,
        progress: &dyn Fn(Progress),
    ) -> Result<Tools> {
        let mut paths = BTreeMap::new();
        for &program in programs {
            let folder = match &self.bin_dir {
                Some(folder) => folder.clone(),
                None => {
                    let pin = self.find_pin(program, minor_version)?;
                    install::ensure(&pin, &self.package_cache()?, progress).await?
                }
            };
            let path = find_program(&folder, program, programs)?;
            paths.insert(program.to_owned(), path);
        }
        Ok(Tools {
            paths,
            are_pinned: self.bin_dir.is_none(),
            source: self.clone(),
        })
    }

    /// Returns the folder that packages are installed in.
    fn package_cache(&self) -> Result<PathBuf> {
        let Some(cache_dir) = &self.cache_dir else {
            return Err(Error::new(
                "there is no home folder to cache tools in; set LANDFALL_CACHE_DIR",
            ));
        };
        Ok(cache_dir.join("tools"))
    }

    fn find_pin(&self, program: &str, minor_version: &str) -> Result<Pin> {
        let platform = Subdir::current().ok_or(Error::new(
            "no tools are packaged for this platform; name a folder of binaries with --bin-dir",
        ))?;
        pins::find(program, minor_version, platform, &self.mirrors)
    }
}

/// Returns the minor versions of Kubernetes that Landfall can install.
pub fn packaged_versions() -> KubernetesVersions {
    KubernetesVersions::Packaged(pins::kubernetes_versions())
}

/// Reads an environment variable. An empty one counts as unset.
fn non_empty_var(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn default_cache_dir() -> Option<PathBuf> {
    let user_cache = match non_empty_var("XDG_CACHE_HOME") {
        Some(folder) => PathBuf::from(folder),
        None => env::home_dir()?.join(".cache"),
    };
    Some(user_cache.join("landfall"))
}

/// Returns the absolute path of `program` in `folder`. If it is not there, the error lists all the
/// `required` programs.
fn find_program(folder: &Path, program: &str, required: &[&str]) -> Result<PathBuf> {
    let path = path::absolute(folder.join(program)).context("finding the current folder")?;
    if !path.is_file() {
        return Err(Error::new(format!(
            "the folder of binaries {} has no {program}; it must hold {}",
            folder.display(),
            required.join(", ")
        )));
    }
    Ok(path)
}
