//! A private folder and a group of processes that end together, however Landfall itself ends.
//!
//! A tiny shell, the keeper, leads the process group and reads a pipe from Landfall. The pipe
//! closes even if Landfall gets SIGKILL. The keeper then removes the folder and kills the group.
//! Processes that have left the group are found by their [`ProcessTag`], and killed too.

use std::fs::{self, DirBuilder, DirEntry, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, geteuid};

use super::log::log_start;
use super::tag::ProcessTag;
use crate::util::error::{Context, Result};
use crate::util::hex::random_hex;

const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(4);

/// The number of random bytes at the end of a workspace's name. Each is written as two hex digits.
const RANDOM_ID_BYTES: usize = 6;

/// The keeper's script. `$1` is the folder, `$2` is the cleanup command, and `$3` is the text that
/// `/proc/PID/limits` contains for a tagged process.
///
/// A line on standard input means that the workspace is kept, and lives on until its folder is
/// removed. The traps let the keeper outlast a script's `kill 0`, and the hang-up that the kernel
/// sends to an orphaned group with a stopped member.
const KEEPER_SCRIPT: &str = r#"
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

/// Returns an absolute path in the temporary folder that nobody can guess.
pub fn unique_temp_path(purpose: &str) -> PathBuf {
    let temp_dir = std::env::temp_dir();
    let name = format!("landfall-{purpose}-{}", random_hex::<RANDOM_ID_BYTES>());
    path::absolute(&temp_dir).unwrap_or(temp_dir).join(name)
}

/// A private folder, and the processes that were started with it. Dropping the workspace kills the
/// processes and removes the folder.
pub struct Workspace {
    folder: PathBuf,
    /// The shell that leads the process group and runs [`KEEPER_SCRIPT`].
    keeper: Child,
    /// The processes that were started in the group, in the order in which they started.
    children: Vec<Child>,
    tag: ProcessTag,
    is_kept: bool,
    has_cleanup: bool,
    /// The folder, opened and locked. The lock tells `landfall clean` that the workspace is in use.
    lock: File,
}

impl Workspace {
    /// Creates `folder`, which must not exist yet, and starts the keeper.
    pub fn create(folder: PathBuf) -> Result<Self> {
        Self::with_cleanup(folder, String::new())
    }

    /// Like [`Self::create`], with a shell command that runs when the workspace ends. The command
    /// removes what lives outside the folder and the process group, such as containers.
    pub fn with_cleanup(folder: PathBuf, cleanup: String) -> Result<Self> {
        let lock =
            create_locked_folder(&folder).context(format_args!("creating {}", folder.display()))?;
        let tag = ProcessTag::random();
        let keeper = start_keeper(&folder, &cleanup, tag)?;
        Ok(Self {
            folder,
            keeper,
            children: vec![],
            tag,
            is_kept: false,
            has_cleanup: !cleanup.is_empty(),
            lock,
        })
    }

    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// Returns a short path for a socket in the folder, because a socket's path can have at most
    /// 107 bytes. The path is valid only in this process.
    pub fn socket_path(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.lock.as_raw_fd()).into()
    }

    /// Writes a file in the folder, creating any subfolders in `name`, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.folder.join(name);
        let parent = path.parent().unwrap_or(&self.folder);
        fs::create_dir_all(parent)
            .and_then(|()| fs::write(&path, content))
            .context(format_args!("writing {}", path.display()))?;
        Ok(path)
    }

    /// Starts `command` in the process group, and appends all its output to `log`. Returns the
    /// child's index, for [`Self::exit_status`] and [`Self::wait_for`].
    pub fn spawn(&mut self, command: &mut Command, log: &Path) -> Result<usize> {
        self.spawn_with_stderr(command, log, log)
    }

    /// Like [`Self::spawn`], with separate files for standard output and standard error.
    pub fn spawn_with_stderr(
        &mut self,
        command: &mut Command,
        stdout_path: &Path,
        stderr_path: &Path,
    ) -> Result<usize> {
        command
            .stdin(Stdio::null())
            .stdout(open_log(stdout_path)?)
            .stderr(open_log(stderr_path)?);
        self.tag.apply_to(command);
        log_start(command);

        command.process_group(self.group_id().as_raw());
        let child = command
            .spawn()
            .context(format_args!("starting {}", command.get_program().display()))?;
        self.children.push(child);
        Ok(self.children.len() - 1)
    }

    /// Returns how the child with this index ended, or `None` if it has not.
    pub fn exit_status(&mut self, index: usize) -> Option<ExitStatus> {
        self.children.get_mut(index)?.try_wait().ok().flatten()
    }

    /// Waits until the child with this index has ended. There is no timeout.
    pub async fn wait_for(&mut self, index: usize) -> ExitStatus {
        loop {
            if let Some(status) = self.exit_status(index) {
                return status;
            }
            tokio::time::sleep(EXIT_POLL_INTERVAL).await;
        }
    }

    /// Whether a child, or any process that one has started, is still running.
    pub fn has_running_processes(&self) -> bool {
        self.tag.is_on_any_process()
    }

    /// Lets the folder and the processes outlive Landfall, until someone removes the folder.
    pub fn keep(mut self) -> Result<()> {
        if let Some(pipe) = &mut self.keeper.stdin {
            pipe.write_all(b"keep\n").context("keeping the cluster")?;
        }
        self.is_kept = true;
        Ok(())
    }

    /// Returns the ID of the process group, which is also the keeper's process ID.
    fn group_id(&self) -> Pid {
        Pid::from_raw(self.keeper.id().cast_signed())
    }

    /// Has the keeper run the cleanup command, and blocks until the keeper has exited. The keeper
    /// does this work so that a second Ctrl-C, or killing Landfall, can't cut it short.
    fn run_cleanup(&mut self) {
        for child in &mut self.children {
            let _ = child.kill();
        }

        // Closing the pipe sets the keeper going. `WNOWAIT` leaves it unreaped when it exits.
        drop(self.keeper.stdin.take());
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
        let _ = waitid(Id::Pid(self.group_id()), flags);
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        if self.is_kept {
            return;
        }
        if self.has_cleanup {
            self.run_cleanup();
        }

        // The keeper has not been reaped, so the group's ID can't belong to anybody else.
        let _ = killpg(self.group_id(), Signal::SIGKILL);
        self.tag.kill_all();
        for child in self.children.iter_mut().chain([&mut self.keeper]) {
            let _ = child.kill();
            let _ = child.wait();
        }

        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// Creates a folder that only this user can enter, and returns a handle that holds a lock on it.
fn create_locked_folder(folder: &Path) -> io::Result<File> {
    DirBuilder::new().mode(0o700).create(folder)?;
    let handle = File::open(folder)?;
    handle.lock()?;
    Ok(handle)
}

/// Starts the keeper as the leader of a new process group.
fn start_keeper(folder: &Path, cleanup: &str, tag: ProcessTag) -> Result<Child> {
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", KEEPER_SCRIPT, "landfall-keeper"])
        .arg(folder)
        .arg(cleanup)
        .arg(tag.limits_text())
        .current_dir("/")
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    ProcessTag::remove_from(&mut command);
    command.spawn().context("starting /bin/sh")
}

fn open_log(path: &Path) -> Result<File> {
    File::options()
        .create(true)
        .append(true)
        .open(path)
        .context(format_args!("creating {}", path.display()))
}

/// Whether no run holds the workspace in `folder` any more. Another user's workspace never counts
/// as abandoned, because it can't be opened.
pub fn is_abandoned(folder: &Path) -> bool {
    match File::open(folder) {
        Ok(handle) => handle.try_lock().is_ok(),
        Err(error) => error.kind() == ErrorKind::NotFound,
    }
}

/// Removes this user's abandoned workspaces, and returns their folders. That also ends whatever
/// was kept running in them.
pub fn remove_abandoned() -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(std::env::temp_dir()).context("reading the temporary folder")?;

    let mut removed = Vec::new();
    for entry in entries.flatten() {
        let folder = entry.path();
        if has_workspace_name(&entry) && is_current_users_folder(&entry) && is_abandoned(&folder) {
            fs::remove_dir_all(&folder).context(format_args!("removing {}", folder.display()))?;
            removed.push(folder);
        }
    }
    Ok(removed)
}

/// Whether `entry` is named as [`unique_temp_path`] names a cluster's or a scratch workspace.
fn has_workspace_name(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy().into_owned();
    let id = name
        .strip_prefix("landfall-cluster-")
        .or(name.strip_prefix("landfall-scratch-"));
    id.is_some_and(|id| {
        id.len() == 2 * RANDOM_ID_BYTES && id.chars().all(|digit| digit.is_ascii_hexdigit())
    })
}

fn is_current_users_folder(entry: &DirEntry) -> bool {
    entry
        .metadata()
        .is_ok_and(|metadata| metadata.is_dir() && metadata.uid() == geteuid().as_raw())
}
