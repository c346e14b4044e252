//! Reads `pins.yaml`, and says where a program comes from for a platform and a version of Kubernetes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use reqwest::Url;
use serde::Deserialize;

use crate::util::error::{Context, Error, Result};

static PINS: LazyLock<Pins> = LazyLock::new(|| {
    serde_saphyr::from_str(include_str!("pins.yaml")).expect("every run reads the pins")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Pins {
    packages: Vec<Package>,
    releases: Vec<Release>,
}

/// An exact conda package, and the programs to take from it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Package {
    /// The platform as conda names it, such as `linux-64`.
    platform: String,
    /// The package's file name in the channel.
    archive: String,
    sha256: String,
    programs: Vec<String>,
    /// The folder of the package that holds them, if it is not `bin`.
    folder: Option<String>,
    /// The minor versions of Kubernetes that it is for. `None` means all.
    kubernetes: Option<Vec<String>>,
}

/// Programs that their makers publish, each as a bare file or in a `.tar.gz`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Release {
    programs: Vec<String>,
    /// The version, unless it depends on that of Kubernetes.
    version: Option<String>,
    /// The version for each minor version of Kubernetes.
    #[serde(default)]
    kubernetes: BTreeMap<String, String>,
    url: String,
    checksums: String,
    /// The folder of the archive that holds the program.
    #[serde(default)]
    folder: String,
}

/// The servers to download from instead of the usual ones.
#[derive(Debug, Clone, Default)]
pub struct Mirrors {
    /// The URL of a mirror of conda-forge.
    pub conda: Option<String>,
    /// A URL under which each release is at `HOST/PATH`.
    pub releases: Option<String>,
}

/// One file to download, and the programs to take from it.
#[derive(Debug, Clone)]
pub struct Pin {
    /// The name of its folder in the cache.
    pub name: String,
    /// What messages call the file. They never show the URL, in which a mirror may have a password.
    pub label: String,
    pub url: Url,
    pub checksum: Checksum,
    pub programs: Vec<String>,
    /// The folder of the archive that holds the programs.
    pub folder: String,
}

#[derive(Debug, Clone)]
pub enum Checksum {
    Pinned(String),
    /// The URL of a file with the bare SHA-256, or with the output of `sha256sum`.
    Published(Url),
}

impl Pin {
    /// Returns the last part of the URL.
    pub fn file_name(&self) -> &str {
        last_segment(self.url.path())
    }
}

/// Returns the minor versions of Kubernetes that have a control plane to download.
pub fn kubernetes_versions() -> BTreeSet<String> {
    let releases = PINS.releases.iter();
    releases
        .flat_map(|release| release.kubernetes.keys().cloned())
        .collect()
}

/// Returns the download that has `program` for a platform and a minor version of Kubernetes.
pub fn find(program: &str, minor: &str, platform: Subdir, mirrors: &Mirrors) -> Result<Pin> {
    let has_program = |programs: &[String]| programs.iter().any(|name| name == program);
    let package = PINS.packages.iter().find(|package| {
        let versions = package.kubernetes.as_ref();
        package.platform == platform.as_str()
            && has_program(&package.programs)
            && versions.is_none_or(|versions| versions.iter().any(|own| own == minor))
    });
    if let Some(package) = package {
        return package.pin(platform, mirrors);
    }

    let arch = match platform {
        Subdir::Linux64 => Some("amd64"),
        Subdir::LinuxAarch64 => Some("arm64"),
        _ => None,
    };
    if let Some(arch) = arch
        && let Some(release) = PINS.releases.iter().find(|own| has_program(&own.programs))
        && let Some(version) = release.kubernetes.get(minor).or(release.version.as_ref())
    {
        return release.pin(program, version, arch, mirrors);
    }
    Err(Error::new(format!(
        "{program} is not packaged for {platform}; name a folder of binaries with --bin-dir"
    )))
}

impl Package {
    fn pin(&self, platform: Subdir, mirrors: &Mirrors) -> Result<Pin> {
        let channel = mirrors.conda.as_deref().unwrap_or("conda-forge");
        let config = ChannelConfig::default_with_root_dir("/".into());
        let channel = Channel::from_str(channel, &config).context("reading LANDFALL_MIRROR")?;
        let url = channel.platform_url(platform).join(&self.archive);
        let name = self.archive.trim_end_matches(".conda");
        Ok(Pin {
            name: name.trim_end_matches(".tar.bz2").into(),
            label: self.archive.clone(),
            url: url.context("reading LANDFALL_MIRROR")?,
            checksum: Checksum::Pinned(self.sha256.clone()),
            programs: self.programs.clone(),
            folder: self.folder.as_deref().unwrap_or("bin").into(),
        })
    }
}

impl Release {
    fn pin(&self, program: &str, version: &str, arch: &str, mirrors: &Mirrors) -> Result<Pin> {
        let fill = |text: &str| {
            text.replace("{program}", program)
                .replace("{version}", version)
                .replace("{arch}", arch)
        };
        let upstream = fill(&self.url);
        let label = upstream.trim_start_matches("https://").to_owned();
        let address = match &mirrors.releases {
            Some(mirror) => format!("{}/{label}", mirror.trim_end_matches('/')),
            None => upstream,
        };

        let reading = "reading LANDFALL_RELEASE_MIRROR";
        let url = Url::parse(&address).context(reading)?;
        let checksums = fill(&self.checksums).replace("{file}", last_segment(&label));
        Ok(Pin {
            name: format!("{program}-{version}-{arch}"),
            label,
            checksum: Checksum::Published(url.join(&checksums).context(reading)?),
            url,
            programs: vec![program.into()],
            folder: fill(&self.folder),
        })
    }
}

fn last_segment(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pin(program: &str, minor: &str, platform: Subdir) -> Pin {
        find(program, minor, platform, &Mirrors::default()).unwrap()
    }

    #[test]
    fn both_platforms_have_every_program_for_every_version() {
        let packages = PINS.packages.iter();
        for program in packages.flat_map(|package| &package.programs) {
            for minor in kubernetes_versions() {
                for platform in [Subdir::Linux64, Subdir::LinuxAarch64] {
                    let pin = pin(program, &minor, platform);
                    assert!(pin.programs.contains(program));
                    assert!(!format!("{}{}", pin.label, pin.folder).contains('{'));
                }
            }
        }
    }

    #[test]
    fn a_newer_kubernetes_comes_from_upstream_with_a_newer_etcd() {
        let server = pin("kube-scheduler", "1.37", Subdir::LinuxAarch64);
        let url = "https://dl.k8s.io/release/v1.37.3/bin/linux/arm64/kube-scheduler";
        assert_eq!(server.url.as_str(), url);
        let Checksum::Published(checksums) = server.checksum else {
            panic!("a release has no pinned checksum");
        };
        assert_eq!(checksums.as_str(), format!("{url}.sha256"));

        assert_eq!(
            pin("etcd", "1.35", Subdir::Linux64).name,
            "etcd-3.6.14-amd64"
        );
        assert!(
            pin("etcd", "1.34", Subdir::Linux64)
                .name
                .starts_with("etcd-3.4.")
        );
    }

    #[test]
    fn another_platform_is_refused_by_name() {
        let error = find("etcd", "1.34", Subdir::OsxArm64, &Mirrors::default()).unwrap_err();
        assert!(error.message.contains("etcd is not packaged for osx-arm64"));
    }
}
