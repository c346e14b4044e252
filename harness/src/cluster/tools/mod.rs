//! Finds the programs that Landfall runs: in the user's folder, or pinned and installed on first use.

mod install;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use serde::Deserialize;

use crate::model::plan::{DEFAULT_KUBERNETES, KubernetesVersions};
use crate::util::error::{Context, Error, Result};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Pin {
    platform: String,
    archive: String,
    sha256: String,
    programs: Vec<String>,
    /// The minor version, for the programs that come in several.
    kubernetes: Option<String>,
}

/// How far a download has come.
#[derive(Debug, Clone)]
pub enum Progress {
    Downloading {
        archive: String,
        done: u64,
        total: Option<u64>,
    },
    Installed,
}

/// Where programs come from.
#[derive(Debug, Clone, Default)]
pub struct ToolSource {
    /// A folder that holds them all. Nothing is downloaded if it is set.
    pub bin_dir: Option<PathBuf>,
    pub cache_dir: Option<PathBuf>,
    /// The URL of a mirror of conda-forge.
    pub mirror: Option<String>,
}

/// The paths of programs that are ready to run.
#[derive(Debug, Clone, Default)]
pub struct Tools {
    paths: BTreeMap<String, PathBuf>,
    /// Whether they are Landfall's own versions rather than the user's.
    pub are_pinned: bool,
}

impl Tools {
    pub fn path(&self, program: &str) -> &Path {
        &self.paths[program]
    }

    /// The user's `PATH`, with these programs first.
    pub fn search_path(&self) -> Result<OsString> {
        let own: BTreeSet<PathBuf> = self
            .paths
            .values()
            .filter_map(|path| path.parent())
            .map(PathBuf::from)
            .collect();
        let inherited = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
        std::env::join_paths(own.into_iter().chain(std::env::split_paths(&inherited)))
            .context("extending PATH")
    }
}

impl ToolSource {
    pub fn from_env() -> Self {
        let set = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty());
        let user_cache = set("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".cache")));
        Self {
            bin_dir: set("LANDFALL_BIN_DIR").map(PathBuf::from),
            cache_dir: set("LANDFALL_CACHE_DIR")
                .map(PathBuf::from)
                .or(user_cache.map(|cache| cache.join("landfall"))),
            mirror: set("LANDFALL_MIRROR").map(|url| url.to_string_lossy().into()),
        }
    }

    pub fn with_bin_dir(self, bin_dir: Option<&Path>) -> Self {
        Self {
            bin_dir: bin_dir.map(PathBuf::from).or(self.bin_dir),
            ..self
        }
    }

    /// Where the programs will come from, or why they can't. It downloads nothing.
    pub fn diagnose(&self, programs: &[&str]) -> Result<String> {
        let names = programs.join(", ");
        if let Some(folder) = &self.bin_dir {
            programs
                .iter()
                .try_for_each(|program| located(folder, program, programs).map(drop))?;
            return Ok(format!("{} has {names}", folder.display()));
        }
        let (cache, pins) = (
            self.cache()?,
            programs
                .iter()
                .map(|program| pin_of(program, DEFAULT_KUBERNETES))
                .collect::<Result<Vec<_>>>()?,
        );
        if pins.iter().all(|pin| install::is_installed(pin, &cache)) {
            return Ok(format!("{} has {names}", cache.display()));
        }
        let writable = std::fs::create_dir_all(&cache).and_then(|()| tempfile::tempfile_in(&cache));
        writable.context(format_args!(
            "the cache {} can't be written; set LANDFALL_CACHE_DIR",
            cache.display()
        ))?;
        Ok(format!(
            "the first run downloads what {} lacks of {names}",
            cache.display()
        ))
    }

    pub async fn provide(
        &self,
        programs: &[&str],
        minor: &str,
        progress: &dyn Fn(Progress),
    ) -> Result<Tools> {
        let mut tools = Tools {
            are_pinned: self.bin_dir.is_none(),
            ..Tools::default()
        };
        for program in programs {
            let folder = match &self.bin_dir {
                Some(folder) => folder.clone(),
                None => {
                    install::ensure(
                        &pin_of(program, minor)?,
                        &self.channel()?,
                        &self.cache()?,
                        progress,
                    )
                    .await?
                }
            };
            tools
                .paths
                .insert((*program).into(), located(&folder, program, programs)?);
        }
        Ok(tools)
    }

    fn cache(&self) -> Result<PathBuf> {
        let cache = self.cache_dir.as_ref().ok_or(Error::new(
            "there is no home folder to cache tools in; set LANDFALL_CACHE_DIR",
        ))?;
        Ok(cache.join("tools"))
    }

    /// The URL that the names of this platform's archives are appended to.
    fn channel(&self) -> Result<reqwest::Url> {
        let name = self.mirror.as_deref().unwrap_or("conda-forge");
        let channel = Channel::from_str(name, &ChannelConfig::default_with_root_dir("/".into()));
        Ok(channel
            .context("reading LANDFALL_MIRROR")?
            .platform_url(platform()?))
    }
}

fn platform() -> Result<Subdir> {
    Subdir::current().ok_or(Error::new(
        "no tools are packaged for this platform; name a folder of binaries with --bin-dir",
    ))
}

fn pin_of(program: &str, minor: &str) -> Result<Pin> {
    let platform = platform()?;
    let fits = |pin: &Pin| {
        pin.platform == platform.as_str() && pin.programs.iter().any(|name| name == program)
    };
    pins()
        .into_iter()
        .filter(|pin| pin.kubernetes.as_ref().is_none_or(|own| own == minor))
        .find(fits)
        .ok_or_else(|| {
            Error::new(format!(
                "{program} is not packaged for {platform}; name a folder of binaries with --bin-dir"
            ))
        })
}

fn located(folder: &Path, program: &str, all: &[&str]) -> Result<PathBuf> {
    let path = std::path::absolute(folder.join(program)).context("finding the current folder")?;
    let missing = || {
        Error::new(format!(
            "the folder of binaries {} has no {program}; it must hold {}",
            folder.display(),
            all.join(", ")
        ))
    };
    path.is_file().then_some(path).ok_or_else(missing)
}

fn pins() -> Vec<Pin> {
    serde_saphyr::from_str(include_str!("pins.yaml")).expect("every run reads the pins")
}

/// The minor versions of Kubernetes that Landfall can install.
pub fn packaged_versions() -> KubernetesVersions {
    KubernetesVersions::Packaged(
        pins()
            .into_iter()
            .filter_map(|pin| pin.kubernetes)
            .collect(),
    )
}
