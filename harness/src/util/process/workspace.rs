//! A private folder and some processes that end together, however Landfall itself ends.
//!
//! A tiny shell leads their group and reads a pipe from Landfall. When the pipe closes, even through
//! SIGKILL, it removes the folder and kills the group, and by their [`ProcessTag`] those that have left it.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use super::tag::ProcessTag;
use crate::util::error::{Context, Result};
use crate::util::hex::random_hex;

/// A kept workspace lives on until its folder is removed. The traps outlast a script's `kill 0`,
/// and the hang-up that the kernel sends to an orphaned group with a stopped member.
const KEEPER: &str = r#"
trap '' HUP INT TERM
if read -r keep; then while [ -d "$1" ]; do sleep 1; done; fi
kill -s TERM 0
while tagged=$(grep -lsF -e "$3" /proc/[0-9]*/limits | cut -d / -f 3); [ "$tagged" != "${killed-}" ]; do
    kill -s KILL $tagged
    killed=$tagged
done
eval "$2"
rm -rf "$1"
kill -s KILL 0
"#;

/// A path in the temporary folder that nobody can guess.
pub fn unique_temp_path(purpose: &str) -> PathBuf {
    let folder = std::env::temp_dir();
    std::path::absolute(&folder)
        .unwrap_or(folder)
        .join(format!("landfall-{purpose}-{}", random_hex::<6>()))
}

pub struct Workspace {
    folder: PathBuf,
    keeper: Child,
    members: Vec<Child>,
    tag: ProcessTag,
    is_kept: bool,
    has_cleanup: bool,
    /// Tells `landfall clean` that the workspace is in use.
    lock: File,
}

impl Workspace {
    pub fn create(folder: PathBuf) -> Result<Self> {
        Self::with_cleanup(folder, String::new())
    }

    /// `cleanup` is a shell command that removes what lives outside the folder and the group.
    pub fn with_cleanup(folder: PathBuf, cleanup: String) -> Result<Self> {
        let lock = DirBuilder::new()
            .mode(0o700)
            .create(&folder)
            .and_then(|()| File::open(&folder));
        let lock = lock
            .and_then(|lock| lock.lock().map(|()| lock))
            .context(format_args!("creating {}", folder.display()))?;
        let mut command = Command::new("/bin/sh");
        let tag = ProcessTag::random();
        command
            .args(["-c", KEEPER, "landfall-keeper"])
            .arg(&folder)
            .arg(&cleanup)
            .arg(tag.limits_text());
        ProcessTag::remove_from(command.current_dir("/").process_group(0));
        let keeper = command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("starting /bin/sh")?;
        Ok(Self {
            folder,
            keeper,
            members: vec![],
            tag,
            is_kept: false,
            has_cleanup: !cleanup.is_empty(),
            lock,
        })
    }

    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// A path for a socket in the folder, for this process only. It is short, because a socket's has at most 107 bytes.
    pub fn socket_path(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.lock.as_raw_fd()).into()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.folder.join(name);
        let folder = fs::create_dir_all(path.parent().unwrap_or(&self.folder));
        folder
            .and_then(|()| fs::write(&path, content))
            .context(format_args!("writing {}", path.display()))?;
        Ok(path)
    }

    /// Starts `command` in the group, with its output in `log`. Returns its number among the members.
    pub fn spawn(&mut self, command: &mut Command, log: &Path) -> Result<usize> {
        self.spawn_with_stderr(command, log, log)
    }

    /// The same, with its standard error in a file of its own.
    pub fn spawn_with_stderr(
        &mut self,
        command: &mut Command,
        output: &Path,
        errors: &Path,
    ) -> Result<usize> {
        let open = |log: &Path| {
            File::options()
                .create(true)
                .append(true)
                .open(log)
                .context(format_args!("creating {}", log.display()))
        };
        command
            .stdin(Stdio::null())
            .stdout(open(output)?)
            .stderr(open(errors)?);
        self.tag.apply_to(command);
        super::log::log_start(command);
        let child = command.process_group(self.group().as_raw()).spawn();
        self.members
            .push(child.context(format_args!("starting {}", command.get_program().display()))?);
        Ok(self.members.len() - 1)
    }

    /// How a member ended, if it has.
    pub fn exit_status(&mut self, member: usize) -> Option<std::process::ExitStatus> {
        self.members.get_mut(member)?.try_wait().ok().flatten()
    }

    pub async fn wait_for(&mut self, member: usize) -> std::process::ExitStatus {
        loop {
            match self.exit_status(member) {
                Some(status) => return status,
                None => tokio::time::sleep(std::time::Duration::from_millis(4)).await,
            }
        }
    }

    /// Whether a member, or anything that one started, still runs.
    pub fn has_running_processes(&self) -> bool {
        self.tag.is_on_any_process()
    }

    /// Lets the folder and the processes outlive Landfall.
    pub fn keep(mut self) -> Result<()> {
        if let Some(pipe) = &mut self.keeper.stdin {
            pipe.write_all(b"keep\n").context("keeping the cluster")?;
        }
        self.is_kept = true;
        Ok(())
    }

    fn group(&self) -> Pid {
        Pid::from_raw(self.keeper.id().cast_signed())
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        if self.is_kept {
            return;
        }
        if self.has_cleanup {
            // The keeper does it, so that a second Ctrl-C or a kill can't cut it short.
            self.members.iter_mut().for_each(|child| drop(child.kill()));
            drop(self.keeper.stdin.take());
            let _ = waitid(
                Id::Pid(self.group()),
                WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT,
            );
        }
        // The keeper has not been reaped, so the group's number can't belong to anybody else.
        let _ = killpg(self.group(), Signal::SIGKILL);
        self.tag.kill_all();
        for child in self.members.iter_mut().chain([&mut self.keeper]) {
            let _ = child.kill();
            let _ = child.wait();
        }
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// Whether no run holds this workspace any more. Another user's never counts.
pub fn is_abandoned(folder: &Path) -> bool {
    File::open(folder).map_or_else(
        |error| error.kind() == std::io::ErrorKind::NotFound,
        |lock| lock.try_lock().is_ok(),
    )
}

/// Removes this user's abandoned workspaces, which ends what was kept running in them.
pub fn remove_abandoned() -> Result<Vec<PathBuf>> {
    let is_own = |entry: &fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        let id = name
            .strip_prefix("landfall-cluster-")
            .or(name.strip_prefix("landfall-scratch-"));
        let is_mine = entry
            .metadata()
            .is_ok_and(|found| found.is_dir() && found.uid() == nix::unistd::geteuid().as_raw());
        is_mine && id.is_some_and(|id| id.len() == 12 && id.chars().all(|c| c.is_ascii_hexdigit()))
    };
    let entries = fs::read_dir(std::env::temp_dir())
        .context("reading the temporary folder")?
        .flatten()
        .filter(is_own);
    let remove = |folder: PathBuf| {
        fs::remove_dir_all(&folder)
            .context(format_args!("removing {}", folder.display()))
            .map(|()| folder)
    };
    entries
        .map(|entry| entry.path())
        .filter(|folder| is_abandoned(folder))
        .map(remove)
        .collect()
}
