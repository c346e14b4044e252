//! Installs one pinned package. It appears in the cache by a rename: whole and verified, or not at all.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::Url;
use sha2::{Digest, Sha256};

use super::{Pin, Progress};
use crate::util::error::{Context, Error, Result, with_causes};
use crate::util::hex::hex;

/// Records the programs' sizes, which shows cheaply if one is later cut short or removed.
const RECEIPT: &str = ".sizes";
const MAX_ARCHIVE_BYTES: u64 = 1 << 30;
const STALL_LIMIT: Duration = Duration::from_secs(60);

/// The folder that holds the package's programs.
pub async fn ensure(
    pin: &Pin,
    channel: &Url,
    cache: &Path,
    progress: &dyn Fn(Progress),
) -> Result<PathBuf> {
    let name = stem(pin);
    let home = cache.join(name);
    if is_whole(pin, &home) {
        return Ok(home);
    }
    let writing = format!("writing to the cache {}", cache.display());
    fs::create_dir_all(cache).context(&writing)?;
    let lock = File::create(cache.join(format!("{name}.lock"))).context(&writing)?;
    while let Err(error) = lock.try_lock() {
        if let fs::TryLockError::Error(error) = error {
            return Err(error).context(&writing);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    if is_whole(pin, &home) {
        return Ok(home);
    }

    // Only the holder of the lock uses this folder, so anything in it is left from a killed run.
    let staging = cache.join(format!("{name}.partial"));
    let _ = fs::remove_dir_all(&staging);
    fs::create_dir(&staging).context(&writing)?;
    let installed = async {
        download(pin, channel, &staging.join(&pin.archive), progress).await?;
        let (pin, staging, home) = (pin.clone(), staging.clone(), home.clone());
        tokio::task::spawn_blocking(move || unpack(&pin, &staging, &home))
            .await
            .context("unpacking")?
    };
    let installed = installed.await;
    let _ = fs::remove_dir_all(&staging);
    progress(Progress::Installed);
    installed.map(|()| home)
}

pub fn is_installed(pin: &Pin, cache: &Path) -> bool {
    is_whole(pin, &cache.join(stem(pin)))
}

fn stem(pin: &Pin) -> &str {
    pin.archive
        .trim_end_matches(".conda")
        .trim_end_matches(".tar.bz2")
}

fn is_whole(pin: &Pin, home: &Path) -> bool {
    let receipt = fs::read_to_string(home.join(RECEIPT)).ok();
    receipt.is_some() && receipt == sizes(pin, home).ok()
}

fn sizes(pin: &Pin, folder: &Path) -> std::io::Result<String> {
    let line = |program: &String| {
        Ok(format!(
            "{program} {}\n",
            fs::metadata(folder.join(program))?.len()
        ))
    };
    pin.programs.iter().map(line).collect()
}

async fn download(
    pin: &Pin,
    channel: &Url,
    target: &Path,
    progress: &dyn Fn(Progress),
) -> Result<()> {
    let unreachable = |error: reqwest::Error| {
        // A mirror's URL may hold a password.
        let cause = with_causes(&error.without_url());
        let cure = "With no network, name a folder of binaries with --bin-dir or LANDFALL_BIN_DIR";
        Error::new(format!("downloading {}: {cause}. {cure}", pin.archive))
    };
    crate::cluster::client::api::install_tls();
    let client = reqwest::Client::builder()
        .connect_timeout(STALL_LIMIT)
        .read_timeout(STALL_LIMIT)
        .build();
    let url = channel.join(&pin.archive).context("naming the archive")?;
    let response = client.map_err(unreachable)?.get(url).send().await;
    let mut response = response
        .and_then(reqwest::Response::error_for_status)
        .map_err(unreachable)?;

    let writing = format!("writing {}", target.display());
    let mut file = File::create(target).context(&writing)?;
    let (mut digest, mut done, total) = (Sha256::new(), 0, response.content_length());
    while done <= MAX_ARCHIVE_BYTES
        && let Some(chunk) = response.chunk().await.map_err(unreachable)?
    {
        file.write_all(&chunk).context(&writing)?;
        digest.update(&chunk);
        done += chunk.len() as u64;
        progress(Progress::Downloading {
            archive: pin.archive.clone(),
            done,
            total,
        });
    }
    let digest = hex(&digest.finalize());
    if digest != pin.sha256 {
        let (archive, pinned) = (&pin.archive, &pin.sha256);
        return Err(Error::new(format!(
            "{archive} has the checksum {digest}, not the pinned {pinned}, so it was not used"
        )));
    }
    Ok(())
}

fn unpack(pin: &Pin, staging: &Path, home: &Path) -> Result<()> {
    let unpacking = format!("unpacking {}", pin.archive);
    let (package, kept) = (staging.join("package"), staging.join("kept"));
    rattler_package_streaming::fs::extract(&staging.join(&pin.archive), &package)
        .context(&unpacking)?;
    let publish = || -> std::io::Result<()> {
        fs::create_dir(&kept)?;
        for program in &pin.programs {
            fs::rename(package.join("bin").join(program), kept.join(program))?;
            File::open(kept.join(program))?.sync_all()?;
        }
        fs::write(kept.join(RECEIPT), sizes(pin, &kept)?)?;
        let _ = fs::remove_dir_all(home);
        fs::rename(&kept, home)
    };
    publish().context(&unpacking)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::net::TcpListener;

    use super::*;

    /// A package that holds `bin/tool`.
    fn package() -> (Pin, Vec<u8>) {
        let folder = tempfile::tempdir().unwrap();
        let tool = folder.path().join("bin/tool");
        fs::create_dir(folder.path().join("bin")).unwrap();
        fs::write(&tool, "a program").unwrap();
        let mut archive = vec![];
        let level = rattler_conda_types::compression_level::CompressionLevel::Lowest;
        rattler_package_streaming::write::write_tar_bz2_package(
            &mut archive,
            folder.path(),
            &[tool],
            level,
            None,
            None,
        )
        .unwrap();
        let sha256 = hex(&Sha256::digest(&archive));
        (
            Pin {
                platform: String::new(),
                archive: "tool-1-0.tar.bz2".into(),
                sha256,
                programs: vec!["tool".into()],
                kubernetes: None,
            },
            archive,
        )
    }

    /// Answers one request with each body, always promising `length` bytes, and then refuses connections.
    fn serve(length: usize, bodies: Vec<Vec<u8>>) -> Url {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap())
            .parse()
            .unwrap();
        std::thread::spawn(move || {
            for body in bodies {
                let (mut stream, _) = listener.accept().unwrap();
                BufReader::new(&stream)
                    .lines()
                    .find(|line| line.as_ref().unwrap().is_empty());
                write!(
                    stream,
                    "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
                )
                .unwrap();
                stream.write_all(&body).unwrap();
            }
        });
        url
    }

    #[tokio::test]
    async fn a_cut_or_altered_download_leaves_nothing_and_the_next_one_works() {
        let (pin, archive) = package();
        let cache = tempfile::tempdir().unwrap();
        let url = serve(
            archive.len(),
            vec![archive[..20].to_vec(), vec![0; archive.len()], archive],
        );
        for cause in ["downloading tool-1-0.tar.bz2", "not the pinned"] {
            let fault = ensure(&pin, &url, cache.path(), &drop).await.unwrap_err();
            assert!(fault.message.contains(cause), "{fault}");
            let left: Vec<_> = fs::read_dir(cache.path())
                .unwrap()
                .map(|entry| entry.unwrap().file_name())
                .collect();
            assert_eq!(left, ["tool-1-0.lock"]);
        }
        let home = ensure(&pin, &url, cache.path(), &drop).await.unwrap();
        assert_eq!(fs::read_to_string(home.join("tool")).unwrap(), "a program");
    }

    #[tokio::test]
    async fn two_runs_at_once_download_once() {
        let (pin, archive) = package();
        let cache = tempfile::tempdir().unwrap();
        let url = serve(archive.len(), vec![archive]);
        let (a, b) = tokio::join!(
            ensure(&pin, &url, cache.path(), &drop),
            ensure(&pin, &url, cache.path(), &drop)
        );
        assert_eq!(a.unwrap(), b.unwrap());
    }

    #[tokio::test]
    async fn a_program_that_was_cut_short_is_installed_again() {
        let (pin, archive) = package();
        let cache = tempfile::tempdir().unwrap();
        let url = serve(archive.len(), vec![archive.clone(), archive]);
        let tool = ensure(&pin, &url, cache.path(), &drop)
            .await
            .unwrap()
            .join("tool");
        fs::write(&tool, "a pro").unwrap();
        ensure(&pin, &url, cache.path(), &drop).await.unwrap();
        assert_eq!(fs::read_to_string(tool).unwrap(), "a program");
    }
}
