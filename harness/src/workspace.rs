//! A private folder and a process group that end together, however Landfall itself ends.
//!
//! A tiny shell leads the group and reads a pipe from Landfall. When the pipe closes, even through
//! SIGKILL, it removes the folder and kills the group, grandchildren included.

use std::fs::{self, DirBuilder, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::fault::{Context, Result};

/// A kept workspace lives on until its folder is removed. The traps outlast a script's `kill 0`,
/// and the hang-up that the kernel sends to an orphaned group with a stopped member.
const KEEPER: &str = r#"
trap '' HUP INT TERM
if read -r keep; then while [ -d "$1" ]; do sleep 1; done; fi
rm -rf "$1"
kill -s KILL 0
"#;

/// A path in the temporary folder that nobody can guess.
pub fn fresh_path(purpose: &str) -> PathBuf {
    let folder = std::env::temp_dir();
    std::path::absolute(&folder).unwrap_or(folder).join(format!("landfall-{purpose}-{}", random_hex::<6>()))
}

pub fn random_hex<const BYTES: usize>() -> String {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).expect("the operating system provides random numbers");
    hex(&bytes)
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub struct Workspace {
    folder: PathBuf,
    keeper: Child,
    members: Vec<Child>,
    is_kept: bool,
}

impl Workspace {
    pub fn create(folder: PathBuf) -> Result<Self> {
        DirBuilder::new().mode(0o700).create(&folder).context(format_args!("creating {}", folder.display()))?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", KEEPER, "landfall-keeper"]).arg(&folder).current_dir("/").process_group(0);
        let keeper = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        Ok(Self { folder, keeper: keeper.context("starting /bin/sh")?, members: vec![], is_kept: false })
    }

    pub fn path(&self) -> &Path {
        &self.folder
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.folder.join(name);
        fs::write(&path, content).context(format_args!("writing {}", path.display()))?;
        Ok(path)
    }

    /// Starts `command` in the group, with its output in `log`. Returns its number among the members.
    pub fn spawn(&mut self, command: &mut Command, log: &Path) -> Result<usize> {
        let creating = format!("creating {}", log.display());
        let output = File::create(log).context(&creating)?;
        command.stdin(Stdio::null()).stdout(output.try_clone().context(&creating)?).stderr(output);
        let child = command.process_group(self.group().as_raw()).spawn();
        self.members.push(child.context(format_args!("starting {}", command.get_program().display()))?);
        Ok(self.members.len() - 1)
    }

    /// How a member ended, if it has.
    pub fn exit_of(&mut self, member: usize) -> Option<std::process::ExitStatus> {
        self.members.get_mut(member)?.try_wait().ok().flatten()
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
        // The keeper has not been reaped, so the group's number can't belong to anybody else.
        let _ = killpg(self.group(), Signal::SIGKILL);
        for child in self.members.iter_mut().chain([&mut self.keeper]) {
            let _ = child.kill();
            let _ = child.wait();
        }
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// The last whole lines of a log that fit in `bytes`, from `start` on. A log that can't be read is empty.
pub fn tail(log: &Path, start: u64, bytes: u64) -> String {
    let read = || -> std::io::Result<String> {
        let mut file = File::open(log)?;
        let from = file.metadata()?.len().saturating_sub(bytes).max(start);
        file.seek(SeekFrom::Start(from))?;
        let mut content = vec![];
        file.take(bytes).read_to_end(&mut content)?;
        let text = String::from_utf8_lossy(&content);
        let whole = text.split_once('\n').filter(|(_, rest)| from > start && !rest.is_empty());
        Ok(whole.map_or(&*text, |(_, rest)| rest).into())
    };
    read().unwrap_or_default()
}
