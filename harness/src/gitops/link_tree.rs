//! A second view of the file system, made of symbolic links, in which files can be replaced.
//!
//! Argo CD and Flux edit a kustomization before they build it, and kustomize and Helm download
//! into the folder that they work on. None of that may happen in the user's repository.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::real_folder;
use crate::util::error::{Context, Result};

pub struct LinkTree {
    /// The folder that stands for `/`.
    root: PathBuf,
    is_linked: bool,
}

impl LinkTree {
    pub fn new(root: PathBuf) -> Self {
        Self {
            root,
            is_linked: false,
        }
    }

    /// Returns a real folder that stands for `folder`, with a link to each of its entries.
    pub fn open(&mut self, folder: &Path) -> Result<PathBuf> {
        let real = real_folder(folder)?;
        self.link_ancestors(&real)
            .context(format_args!("making a view of {}", folder.display()))
    }

    fn link_ancestors(&mut self, folder: &Path) -> io::Result<PathBuf> {
        let mut real = PathBuf::from("/");
        let mut view = self.root.clone();
        if !std::mem::replace(&mut self.is_linked, true) {
            link_entries(&real, &view)?;
        }
        for name in folder.iter().skip(1) {
            real.push(name);
            view.push(name);
            if view.is_symlink() {
                fs::remove_file(&view)?;
            }
            if !view.exists() {
                fs::create_dir(&view)?;
                link_entries(&real, &view)?;
            }
        }
        Ok(view)
    }

    /// Turns the paths of the view in a tool's message back into the user's.
    pub fn hide_in(&self, message: &str) -> String {
        message.replace(&*self.root.to_string_lossy(), "")
    }
}

/// Links each entry of `folder` into `view`. A folder that may only be passed through has none.
pub fn link_entries(folder: &Path, view: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        symlink(entry.path(), view.join(entry.file_name()))?;
    }
    Ok(())
}

/// Writes a file in the place of a link, and not through it.
pub fn replace_file(path: &Path, content: &str) -> Result<()> {
    let replace = || {
        if path.symlink_metadata().is_ok() {
            fs::remove_file(path)?;
        }
        fs::write(path, content)
    };
    replace().context(format_args!("writing {}", path.display()))
}
