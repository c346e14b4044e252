//! Installs one pinned download into the cache.
//!
//! Its folder appears by a rename, so it is either complete and verified or not there at all. A file
//! lock lets several runs share the cache.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flate2::read::GzDecoder;

use super::Progress;
use super::download::download;
use super::pins::{Checksum, Pin};
use crate::util::error::{Context, Result};
use crate::util::runtime::poll_until;

/// The file that records the programs' sizes. It shows cheaply if one is later truncated or
/// removed.
const SIZES_FILE: &str = ".sizes";
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Installs the package unless the cache has it, and returns the folder that holds its programs.
pub async fn ensure(pin: &Pin, cache: &Path, progress: &dyn Fn(Progress)) -> Result<PathBuf> {
    let name = &pin.name;
    let install_dir = cache.join(name);
    if is_intact(pin, &install_dir) {
        return Ok(install_dir);
    }

    // The lock is held until this function returns.
    let writing = format!("writing to the cache {}", cache.display());
    fs::create_dir_all(cache).context(&writing)?;
    let lock = File::create(cache.join(format!("{name}.lock"))).context(&writing)?;
    poll_until(LOCK_POLL_INTERVAL, || async {
        try_lock(&lock).context(&writing)
    })
    .await?;

    // Another run may have installed the package while this one waited.
    if is_intact(pin, &install_dir) {
        return Ok(install_dir);
    }

    // Only the holder of the lock uses this folder, so anything in it is left from a killed run.
    let staging_dir = cache.join(format!("{name}.partial"));
    let _ = fs::remove_dir_all(&staging_dir);
    fs::create_dir(&staging_dir).context(&writing)?;

    let result = download_and_unpack(pin, &staging_dir, &install_dir, progress).await;
    let _ = fs::remove_dir_all(&staging_dir);
    progress(Progress::Installed);
    result.map(|()| install_dir)
}

/// Whether the cache has the package, so that [`ensure`] would download nothing.
pub fn is_installed(pin: &Pin, cache: &Path) -> bool {
    is_intact(pin, &cache.join(&pin.name))
}

/// Whether each of the package's programs is there, with the size that it was installed with.
fn is_intact(pin: &Pin, install_dir: &Path) -> bool {
    let Ok(recorded) = fs::read_to_string(install_dir.join(SIZES_FILE)) else {
        return false;
    };
    list_sizes(pin, install_dir).is_ok_and(|actual| actual == recorded)
}

/// Returns the text of a [`SIZES_FILE`] for the programs in `dir`.
fn list_sizes(pin: &Pin, dir: &Path) -> io::Result<String> {
    let mut text = String::new();
    for program in &pin.programs {
        let size = fs::metadata(dir.join(program))?.len();
        text += &format!("{program} {size}\n");
    }
    Ok(text)
}

/// Takes the lock, or returns `false` if someone else holds it.
fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

async fn download_and_unpack(
    pin: &Pin,
    staging_dir: &Path,
    install_dir: &Path,
    progress: &dyn Fn(Progress),
) -> Result<()> {
    download(pin, &staging_dir.join(pin.file_name()), progress).await?;

    let pin = pin.clone();
    let staging_dir = staging_dir.to_path_buf();
    let install_dir = install_dir.to_path_buf();
    tokio::task::spawn_blocking(move || unpack(&pin, &staging_dir, &install_dir))
        .await
        .context("unpacking")?
}

/// Extracts the archive in `staging_dir`, and installs its programs.
fn unpack(pin: &Pin, staging_dir: &Path, install_dir: &Path) -> Result<()> {
    let unpacking = format!("unpacking {}", pin.label);
    let file = staging_dir.join(pin.file_name());
    let package_dir = staging_dir.join("package");
    match pin.checksum {
        Checksum::Pinned(_) => {
            rattler_package_streaming::fs::extract(&file, &package_dir).context(&unpacking)?;
        }
        Checksum::Published(_) => unpack_release(pin, &file, &package_dir).context(&unpacking)?,
    }

    let kept_dir = staging_dir.join("kept");
    collect_programs(pin, &package_dir, &kept_dir).context(&unpacking)?;

    // A damaged installation may be in the way.
    let _ = fs::remove_dir_all(install_dir);
    fs::rename(&kept_dir, install_dir).context(&unpacking)
}

/// A release is an archive, or else the program itself.
fn unpack_release(pin: &Pin, file: &Path, package_dir: &Path) -> io::Result<()> {
    if pin.file_name().ends_with(".tar.gz") {
        return tar::Archive::new(GzDecoder::new(File::open(file)?)).unpack(package_dir);
    }
    fs::create_dir(package_dir)?;
    fs::rename(file, package_dir.join(&pin.programs[0]))
}

/// Moves the pinned programs into a new folder, flushes them to disk and records their sizes.
fn collect_programs(pin: &Pin, package_dir: &Path, target_dir: &Path) -> io::Result<()> {
    fs::create_dir(target_dir)?;
    let package_dir = package_dir.canonicalize()?;
    for program in &pin.programs {
        let target = target_dir.join(program);
        // A library's name is a link to the file of its exact version.
        let source = package_dir.join(&pin.folder).join(program).canonicalize();
        let source = source.ok().filter(|path| path.starts_with(&package_dir));
        let source = source.ok_or_else(|| io::Error::other(format!("it has no {program}")))?;
        fs::rename(source, &target)?;
        fs::set_permissions(&target, Permissions::from_mode(0o755))?;
        File::open(&target)?.sync_all()?;
    }
    fs::write(target_dir.join(SIZES_FILE), list_sizes(pin, target_dir)?)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use flate2::Compression;
    use flate2::write::GzEncoder;
    use rattler_conda_types::Subdir;
    use rattler_conda_types::compression_level::CompressionLevel;
    use rattler_package_streaming::write::write_tar_bz2_package;
    use reqwest::Url;
    use sha2::{Digest, Sha256};

    use super::super::pins::{self, Mirrors};
    use super::*;
    use crate::util::hex::hex;

    /// Builds an archive that holds `bin/tool`.
    fn build_package() -> Vec<u8> {
        let dir = tempfile::tempdir().unwrap();
        let tool = dir.path().join("bin/tool");
        fs::create_dir(dir.path().join("bin")).unwrap();
        fs::write(&tool, "a program").unwrap();

        let mut archive = vec![];
        let level = CompressionLevel::Lowest;
        write_tar_bz2_package(&mut archive, dir.path(), &[tool], level, None, None).unwrap();
        archive
    }

    /// Returns the pin of `archive`, on a server that answers with `bodies`.
    fn serve_package(archive: &[u8], bodies: Vec<Vec<u8>>) -> Pin {
        let responses = bodies.into_iter().map(|body| (archive.len(), body));
        Pin {
            name: "tool-1-0".into(),
            label: "tool-1-0.tar.bz2".into(),
            url: serve(responses.collect()).join("tool-1-0.tar.bz2").unwrap(),
            checksum: Checksum::Pinned(hex(&Sha256::digest(archive))),
            programs: vec!["tool".into()],
            folder: "bin".into(),
        }
    }

    /// Answers one request with each body, and then refuses connections. A response announces the
    /// length that is given with it, whatever its body has.
    fn serve(responses: Vec<(usize, Vec<u8>)>) -> Url {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        std::thread::spawn(move || {
            for (length, body) in responses {
                let (mut stream, _) = listener.accept().unwrap();
                // An empty line ends the request's headers.
                for line in BufReader::new(&stream).lines() {
                    if line.unwrap().is_empty() {
                        break;
                    }
                }
                write!(
                    stream,
                    "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
                )
                .unwrap();
                stream.write_all(&body).unwrap();
            }
        });
        format!("http://{address}/").parse().unwrap()
    }

    #[tokio::test]
    async fn a_truncated_or_altered_download_leaves_nothing_and_the_next_one_works() {
        let archive = build_package();
        let cache = tempfile::tempdir().unwrap();
        let truncated = archive[..20].to_vec();
        let altered = vec![0; archive.len()];
        let pin = serve_package(&archive, vec![truncated, altered, archive.clone()]);

        for cause in ["downloading tool-1-0.tar.bz2", "not the pinned"] {
            let error = ensure(&pin, cache.path(), &drop).await.unwrap_err();
            assert!(error.message.contains(cause), "{error}");
            let cached_files: Vec<_> = fs::read_dir(cache.path())
                .unwrap()
                .map(|entry| entry.unwrap().file_name())
                .collect();
            assert_eq!(cached_files, ["tool-1-0.lock"]);
        }

        let install_dir = ensure(&pin, cache.path(), &drop).await.unwrap();
        let tool = install_dir.join("tool");
        assert_eq!(fs::read_to_string(tool).unwrap(), "a program");
    }

    #[tokio::test]
    async fn two_runs_at_once_download_once() {
        let archive = build_package();
        let cache = tempfile::tempdir().unwrap();
        let pin = serve_package(&archive, vec![archive.clone()]);

        let (first, second) = tokio::join!(
            ensure(&pin, cache.path(), &drop),
            ensure(&pin, cache.path(), &drop)
        );
        assert_eq!(first.unwrap(), second.unwrap());
    }

    #[tokio::test]
    async fn a_truncated_program_is_installed_again() {
        let archive = build_package();
        let cache = tempfile::tempdir().unwrap();
        let pin = serve_package(&archive, vec![archive.clone(); 2]);
        let install_dir = ensure(&pin, cache.path(), &drop).await.unwrap();
        let tool = install_dir.join("tool");

        fs::write(&tool, "a pro").unwrap();
        ensure(&pin, cache.path(), &drop).await.unwrap();
        assert_eq!(fs::read_to_string(tool).unwrap(), "a program");
    }

    fn build_archive(path: &str) -> Vec<u8> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        let mut header = tar::Header::new_gnu();
        header.set_size(9);
        header.set_mode(0o644);
        archive
            .append_data(&mut header, path, &b"a program"[..])
            .unwrap();
        archive.into_inner().unwrap().finish().unwrap()
    }

    /// Installs a program for arm64 from a server that has these checksums and this file.
    async fn install_release(program: &str, checksums: &str, file: Vec<u8>) -> Result<String> {
        let checksums = checksums.replace("SUM", &hex(&Sha256::digest(&file)));
        let responses = vec![(checksums.len(), checksums.into()), (file.len(), file)];
        let mirrors = Mirrors {
            releases: Some(serve(responses).into()),
            ..Mirrors::default()
        };
        let pin = pins::find(program, "1.37", Subdir::LinuxAarch64, &mirrors)?;

        let cache = tempfile::tempdir().unwrap();
        let path = ensure(&pin, cache.path(), &drop).await?.join(program);
        assert_eq!(
            fs::metadata(&path).unwrap().permissions().mode() & 0o777,
            0o755
        );
        Ok(fs::read_to_string(path).unwrap())
    }

    #[tokio::test]
    async fn each_makers_release_gives_a_program_that_can_be_run() {
        for (program, checksums, path) in [
            ("kube-apiserver", "SUM", None),
            ("kind", "SUM  kind-linux-arm64", None),
            (
                "etcd",
                "SUM  etcd-v3.6.14-linux-arm64.tar.gz",
                Some("etcd-v3.6.14-linux-arm64/etcd"),
            ),
            (
                "helm",
                "SUM  helm-v4.1.3-linux-arm64.tar.gz",
                Some("linux-arm64/helm"),
            ),
            (
                "kustomize",
                "SUM  kustomize_v5.8.1_linux_arm64.tar.gz",
                Some("kustomize"),
            ),
            (
                "helmfile",
                "SUM  helmfile_1.5.2_linux_arm64.tar.gz",
                Some("helmfile"),
            ),
        ] {
            let file = path.map_or(b"a program".into(), build_archive);
            let installed = install_release(program, checksums, file).await;
            assert_eq!(installed.unwrap(), "a program");
        }
    }

    #[tokio::test]
    async fn a_release_is_refused_without_its_checksum_or_its_program() {
        for (checksums, path, cause) in [
            (&*"0".repeat(64), "kustomize", "not the published 0000"),
            (
                "SUM  kustomize_v5.8.1_linux_amd64.tar.gz",
                "kustomize",
                "have no SHA-256 for it",
            ),
            ("SUM", "README", "it has no kustomize"),
        ] {
            let installed = install_release("kustomize", checksums, build_archive(path)).await;
            let error = installed.unwrap_err();
            assert!(error.message.contains(cause), "{error}");
        }
    }
}
