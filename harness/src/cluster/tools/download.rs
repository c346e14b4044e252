//! Downloads one file, and verifies its checksum.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use reqwest::{Client, Url};
use sha2::{Digest, Sha256};

use super::Progress;
use super::pins::{Checksum, Pin};
use crate::cluster::client::api::install_tls;
use crate::util::error::{Context, Error, Result, with_causes};
use crate::util::hex::hex;

const MAX_FILE_BYTES: u64 = 1 << 30;
const MAX_CHECKSUMS_BYTES: u64 = 1 << 20;
/// How long connecting, or any one read, may take. The download as a whole has no timeout.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Downloads the pin's file to `target`. If it fails, `target` must not be used.
pub async fn download(pin: &Pin, target: &Path, progress: &dyn Fn(Progress)) -> Result<()> {
    let (expected, origin) = match &pin.checksum {
        Checksum::Pinned(checksum) => (checksum.clone(), "pinned"),
        Checksum::Published(url) => (read_published_checksum(pin, url).await?, "published"),
    };

    let writing = format!("writing {}", target.display());
    let mut file = File::create(target).context(&writing)?;
    let mut hasher = Sha256::new();
    read_chunks(pin, &pin.url, MAX_FILE_BYTES, |chunk, done, total| {
        hasher.update(chunk);
        let archive = pin.file_name().into();
        progress(Progress::Downloading {
            archive,
            done,
            total,
        });
        file.write_all(chunk).context(&writing)
    })
    .await?;

    let checksum = hex(&hasher.finalize());
    if !checksum.eq_ignore_ascii_case(&expected) {
        return Err(Error::new(format!(
            "{} has the checksum {checksum}, not the {origin} {expected}, so it was not used",
            pin.label
        )));
    }
    Ok(())
}

async fn read_published_checksum(pin: &Pin, url: &Url) -> Result<String> {
    let mut bytes = Vec::new();
    read_chunks(pin, url, MAX_CHECKSUMS_BYTES, |chunk, _, _| {
        bytes.extend_from_slice(chunk);
        Ok(())
    })
    .await?;

    let text = String::from_utf8_lossy(&bytes);
    let checksum = find_checksum(&text, pin.file_name()).ok_or_else(|| {
        Error::new(format!(
            "the checksums beside {} have no SHA-256 for it, so it was not used",
            pin.label
        ))
    })?;
    Ok(checksum.into())
}

/// Finds the SHA-256 of a file in a text that is only that, or is the output of `sha256sum`.
fn find_checksum<'a>(text: &'a str, file_name: &str) -> Option<&'a str> {
    let listed = text.lines().find_map(|line| {
        let (checksum, name) = line.trim().split_once(' ')?;
        (name.trim_start_matches([' ', '*']) == file_name).then_some(checksum)
    });
    let checksum = listed.unwrap_or(text.trim());
    (checksum.len() == 64 && checksum.chars().all(|c| c.is_ascii_hexdigit())).then_some(checksum)
}

/// Passes each chunk of a response to `on_chunk`, with the bytes so far and the announced total. A
/// response is cut off once it is past `limit`, and so fails its checksum.
async fn read_chunks(
    pin: &Pin,
    url: &Url,
    limit: u64,
    mut on_chunk: impl FnMut(&[u8], u64, Option<u64>) -> Result<()>,
) -> Result<()> {
    install_tls();
    let describe = |error| download_error(pin, url, error);
    let client = Client::builder()
        .connect_timeout(STALL_TIMEOUT)
        .read_timeout(STALL_TIMEOUT)
        .build()
        .map_err(describe)?;
    let response = client.get(url.clone()).send().await.map_err(describe)?;
    let mut response = response.error_for_status().map_err(describe)?;

    let total = response.content_length();
    let mut done: u64 = 0;
    while done <= limit
        && let Some(chunk) = response.chunk().await.map_err(describe)?
    {
        done += chunk.len() as u64;
        on_chunk(&chunk, done, total)?;
    }
    Ok(())
}

fn download_error(pin: &Pin, url: &Url, error: reqwest::Error) -> Error {
    // The URL of a mirror may hold a password.
    let cause = with_causes(&error.without_url());
    let part = if *url == pin.url {
        ""
    } else {
        "the checksum of "
    };
    let mirror = match pin.checksum {
        Checksum::Pinned(_) => "LANDFALL_MIRROR",
        Checksum::Published(_) => "LANDFALL_RELEASE_MIRROR",
    };
    Error::new(format!(
        "downloading {part}{}: {cause}. With no network, name a folder of binaries with --bin-dir \
         or LANDFALL_BIN_DIR, or a mirror with {mirror}",
        pin.label
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checksum_is_taken_only_from_the_line_of_its_file() {
        let (own, other) = ("a".repeat(64), "b".repeat(64));
        for text in [
            own.clone(),
            format!("{own}\r\n"),
            format!("{other}  tool.sig\n{own}  tool\n"),
            format!("{own} *tool"),
        ] {
            assert_eq!(find_checksum(&text, "tool"), Some(&*own), "{text}");
        }
        for text in ["", "<html>Not found</html>", &format!("{other}  my-tool")] {
            assert_eq!(find_checksum(text, "tool"), None, "{text}");
        }
    }
}
