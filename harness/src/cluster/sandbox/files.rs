//! Writes the files that a sandbox sees, so that whichever user it runs as can read them.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use crate::k8s::kubelet::volumes::Files;
use crate::util::error::{Context, Result};
use crate::util::hex::random_hex;

/// The link to the folder with a volume's current files. Programs watch it to notice an update.
const CURRENT_LINK: &str = "..data";

pub fn create_folder(path: &Path, mode: u32) -> Result<()> {
    fs::create_dir_all(path)
        .and_then(|()| set_mode(path, mode))
        .context(format_args!("creating {}", path.display()))
}

pub fn write_file(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    fs::write(path, content)
        .and_then(|()| set_mode(path, mode))
        .context(format_args!("writing {}", path.display()))
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Makes `files` the content of a volume, all at once and in a kubelet's layout.
pub fn write_volume(volume: &Path, files: &Files) -> Result<()> {
    let version = format!("..{}", random_hex::<6>());
    create_folder(volume, 0o755)?;
    create_folder(&volume.join(&version), 0o755)?;
    for (path, file) in files {
        for parent in path.ancestors().skip(1) {
            create_folder(&volume.join(&version).join(parent), 0o755)?;
        }
        write_file(
            &volume.join(&version).join(path),
            &file.content,
            file.mode | 0o444,
        )?;
    }
    switch_to(volume, &version, files).context(format_args!("updating {}", volume.display()))
}

fn switch_to(volume: &Path, version: &str, files: &Files) -> io::Result<()> {
    let previous = fs::read_link(volume.join(CURRENT_LINK));
    let new_link = volume.join("..data_tmp");
    symlink(version, &new_link)?;
    fs::rename(new_link, volume.join(CURRENT_LINK))?;

    let names: BTreeSet<_> = files.keys().filter_map(|path| path.iter().next()).collect();
    for name in names {
        if !volume.join(name).exists() {
            symlink(Path::new(CURRENT_LINK).join(name), volume.join(name))?;
        }
    }
    for entry in fs::read_dir(volume)? {
        let path = entry?.path();
        if path.is_symlink() && !path.exists() {
            fs::remove_file(path)?;
        }
    }
    match previous {
        Ok(previous) => fs::remove_dir_all(volume.join(previous)),
        Err(_) => Ok(()),
    }
}
