//! Installs one pinned conda package into the cache.
//!
//! The package's folder appears by a rename, so it is either complete and verified or not there at
//! all. A file lock lets several runs share the cache.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::{Client, Response, Url};
use sha2::{Digest, Sha256};

use super::{Pin, Progress};
use crate::cluster::client::api::install_tls;
use crate::util::error::{Context, Error, Result, with_causes};
use crate::util::hex::hex;
use crate::util::runtime::poll_until;

/// The file that records the programs' sizes. It shows cheaply if one is later truncated or
/// removed.
const SIZES_FILE: &str = ".sizes";
const MAX_ARCHIVE_BYTES: u64 = 1 << 30;
/// How long connecting, or any one read, may take. The download as a whole has no timeout.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Installs the package unless the cache has it, and returns the folder that holds its programs.
pub async fn ensure(
    pin: &Pin,
    channel: &Url,
    cache: &Path,
    progress: &dyn Fn(Progress),
) -> Result<PathBuf> {
    let name = package_name(pin);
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

    let result = download_and_unpack(pin, channel, &staging_dir, &install_dir, progress).await;
    let _ = fs::remove_dir_all(&staging_dir);
    progress(Progress::Installed);
    result.map(|()| install_dir)
}

/// Whether the cache has the package, so that [`ensure`] would download nothing.
pub fn is_installed(pin: &Pin, cache: &Path) -> bool {
    is_intact(pin, &cache.join(package_name(pin)))
}

/// Returns the name of the archive without its extension.
fn package_name(pin: &Pin) -> &str {
    pin.archive
        .trim_end_matches(".conda")
        .trim_end_matches(".tar.bz2")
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
    channel: &Url,
    staging_dir: &Path,
    install_dir: &Path,
    progress: &dyn Fn(Progress),
) -> Result<()> {
    download(pin, channel, &staging_dir.join(&pin.archive), progress).await?;

    let pin = pin.clone();
    let staging_dir = staging_dir.to_path_buf();
    let install_dir = install_dir.to_path_buf();
    tokio::task::spawn_blocking(move || unpack(&pin, &staging_dir, &install_dir))
        .await
        .context("unpacking")?
}

/// Downloads the archive to `target`, and verifies its checksum.
async fn download(
    pin: &Pin,
    channel: &Url,
    target: &Path,
    progress: &dyn Fn(Progress),
) -> Result<()> {
    install_tls();
    let url = channel.join(&pin.archive).context("naming the archive")?;
    let mut response = get(url).await.map_err(|error| download_error(pin, error))?;

    let writing = format!("writing {}", target.display());
    let mut file = File::create(target).context(&writing)?;
    let mut hasher = Sha256::new();
    let total = response.content_length();
    let mut done: u64 = 0;
    // An archive that goes past the limit is cut off there, and then fails the checksum.
    while done <= MAX_ARCHIVE_BYTES {
        let next = response.chunk().await;
        let Some(chunk) = next.map_err(|error| download_error(pin, error))? else {
            break;
        };
        file.write_all(&chunk).context(&writing)?;
        hasher.update(&chunk);
        done += chunk.len() as u64;
        progress(Progress::Downloading {
            archive: pin.archive.clone(),
            done,
            total,
        });
    }

    let checksum = hex(&hasher.finalize());
    if checksum != pin.sha256 {
        return Err(Error::new(format!(
            "{} has the checksum {checksum}, not the pinned {}, so it was not used",
            pin.archive, pin.sha256
        )));
    }
    Ok(())
}

async fn get(url: Url) -> reqwest::Result<Response> {
    let client = Client::builder()
        .connect_timeout(STALL_TIMEOUT)
        .read_timeout(STALL_TIMEOUT)
        .build()?;
    client.get(url).send().await?.error_for_status()
}

fn download_error(pin: &Pin, error: reqwest::Error) -> Error {
    // The URL of a conda mirror may hold a password.
    let cause = with_causes(&error.without_url());
    let hint = "With no network, name a folder of binaries with --bin-dir or LANDFALL_BIN_DIR";
    Error::new(format!("downloading {}: {cause}. {hint}", pin.archive))
}

/// Extracts the archive in `staging_dir`, and installs its programs.
fn unpack(pin: &Pin, staging_dir: &Path, install_dir: &Path) -> Result<()> {
    let unpacking = format!("unpacking {}", pin.archive);
    let archive = staging_dir.join(&pin.archive);
    let package_dir = staging_dir.join("package");
    rattler_package_streaming::fs::extract(&archive, &package_dir).context(&unpacking)?;

    let kept_dir = staging_dir.join("kept");
    collect_programs(pin, &package_dir, &kept_dir).context(&unpacking)?;

    // A damaged installation may be in the way.
    let _ = fs::remove_dir_all(install_dir);
    fs::rename(&kept_dir, install_dir).context(&unpacking)
}

/// Moves the pinned programs into a new folder, flushes them to disk and records their sizes.
fn collect_programs(pin: &Pin, package_dir: &Path, target_dir: &Path) -> io::Result<()> {
    fs::create_dir(target_dir)?;
    for program in &pin.programs {
        let target = target_dir.join(program);
        let folder = package_dir.join(pin.folder.as_deref().unwrap_or("bin"));
        // A library's name is a link to the file of its exact version.
        fs::rename(folder.join(program).canonicalize()?, &target)?;
        File::open(&target)?.sync_all()?;
    }
    fs::write(target_dir.join(SIZES_FILE), list_sizes(pin, target_dir)?)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::net::TcpListener;

    use rattler_conda_types::compression_level::CompressionLevel;
    use rattler_package_streaming::write::write_tar_bz2_package;

    use super::*;

    /// Builds an archive that holds `bin/tool`, and the pin for it.
    fn build_package() -> (Pin, Vec<u8>) {
        let dir = tempfile::tempdir().unwrap();
        let tool = dir.path().join("bin/tool");
        fs::create_dir(dir.path().join("bin")).unwrap();
        fs::write(&tool, "a program").unwrap();

        let mut archive = vec![];
        let level = CompressionLevel::Lowest;
        write_tar_bz2_package(&mut archive, dir.path(), &[tool], level, None, None).unwrap();

        let pin = Pin {
            platform: String::new(),
            archive: "tool-1-0.tar.bz2".into(),
            sha256: hex(&Sha256::digest(&archive)),
            programs: vec!["tool".into()],
            folder: None,
            kubernetes: None,
        };
        (pin, archive)
    }

    /// Answers one request with each body, and then refuses connections. Every response announces
    /// `length` bytes, whatever its body has.
    fn serve(length: usize, bodies: Vec<Vec<u8>>) -> Url {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        std::thread::spawn(move || {
            for body in bodies {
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
        let (pin, archive) = build_package();
        let cache = tempfile::tempdir().unwrap();
        let truncated = archive[..20].to_vec();
        let altered = vec![0; archive.len()];
        let url = serve(archive.len(), vec![truncated, altered, archive]);

        for cause in ["downloading tool-1-0.tar.bz2", "not the pinned"] {
            let error = ensure(&pin, &url, cache.path(), &drop).await.unwrap_err();
            assert!(error.message.contains(cause), "{error}");
            let cached_files: Vec<_> = fs::read_dir(cache.path())
                .unwrap()
                .map(|entry| entry.unwrap().file_name())
                .collect();
            assert_eq!(cached_files, ["tool-1-0.lock"]);
        }

        let install_dir = ensure(&pin, &url, cache.path(), &drop).await.unwrap();
        let tool = install_dir.join("tool");
        assert_eq!(fs::read_to_string(tool).unwrap(), "a program");
    }

    #[tokio::test]
    async fn two_runs_at_once_download_once() {
        let (pin, archive) = build_package();
        let cache = tempfile::tempdir().unwrap();
        let url = serve(archive.len(), vec![archive]);

        let (first, second) = tokio::join!(
            ensure(&pin, &url, cache.path(), &drop),
            ensure(&pin, &url, cache.path(), &drop)
        );
        assert_eq!(first.unwrap(), second.unwrap());
    }

    #[tokio::test]
    async fn a_truncated_program_is_installed_again() {
        let (pin, archive) = build_package();
        let cache = tempfile::tempdir().unwrap();
        let url = serve(archive.len(), vec![archive.clone(), archive]);
        let install_dir = ensure(&pin, &url, cache.path(), &drop).await.unwrap();
        let tool = install_dir.join("tool");

        fs::write(&tool, "a pro").unwrap();
        ensure(&pin, &url, cache.path(), &drop).await.unwrap();
        assert_eq!(fs::read_to_string(tool).unwrap(), "a program");
    }
}
