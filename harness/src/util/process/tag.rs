//! Tags a process and all its descendants, so that they can always be found and killed.
//!
//! The usual markers are not reliable: `timeout` and `setsid` leave a process group, `env -i` drops
//! a variable, and a daemon closes its descriptors and loses its parent. But every process inherits
//! its resource limits. The tag is therefore a random value for the soft limit on file locks, which
//! Linux does not enforce and `/proc` shows.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// A process that is blocked on a broken disk can't be killed, and must not hold up the run.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);
const KILL_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// A marker that a process passes on to all its descendants.
#[derive(Clone, Copy)]
pub struct ProcessTag {
    soft_limit: u64,
}

impl ProcessTag {
    pub fn random() -> Self {
        let random = getrandom::u64().expect("the operating system provides random numbers");
        // The value is far above any limit that a person would set, and below "unlimited".
        let soft_limit = (random >> 2) | (1 << 62);
        Self { soft_limit }
    }

    /// Tags the process that `command` will start.
    pub fn apply_to(self, command: &mut Command) {
        set_soft_limit(command, self.soft_limit);
    }

    /// Clears any tag that `command` would inherit. This process may have been started by a script
    /// of another Landfall run, which would otherwise kill the command.
    pub fn remove_from(command: &mut Command) {
        set_soft_limit(command, u64::MAX);
    }

    /// Returns the text that `/proc/PID/limits` contains for a process with this tag.
    pub fn limits_text(self) -> String {
        format!(" {} ", self.soft_limit)
    }

    /// Whether any live process has this tag.
    pub fn is_on_any_process(self) -> bool {
        self.find_processes().into_iter().any(is_alive)
    }

    /// Kills every process with this tag, and blocks until they are dead or [`KILL_TIMEOUT`] has
    /// passed. It searches again after each round, because a process may fork until it is killed.
    pub fn kill_all(self) {
        let started = Instant::now();
        loop {
            let mut killed_any = false;
            for pid in self.find_processes() {
                // A process that looks dead is signalled too, because its other threads may still
                // be running.
                let was_alive = is_alive(pid);
                let was_signalled = kill(pid, Signal::SIGKILL).is_ok();
                if was_alive && was_signalled {
                    killed_any = true;
                }
            }

            if !killed_any || started.elapsed() > KILL_TIMEOUT {
                return;
            }
            std::thread::sleep(KILL_POLL_INTERVAL);
        }
    }

    fn find_processes(self) -> Vec<Pid> {
        let Ok(entries) = std::fs::read_dir("/proc") else {
            return vec![];
        };

        let tag_text = self.limits_text();
        entries
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw))
            .filter(|pid| read_proc_file(*pid, "limits").contains(&tag_text))
            .collect()
    }
}

/// Sets the soft limit on file locks for the process that `command` will start.
///
/// On the rare machine that has a hard limit, no tag fits below it. The process group is then the
/// only way to find the process's descendants.
#[allow(
    unsafe_code,
    reason = "std has no other way to set a child's limits before it runs"
)]
fn set_soft_limit(command: &mut Command, soft: u64) {
    let set_limit = move || {
        let (_, hard) = getrlimit(Resource::RLIMIT_LOCKS)?;
        Ok(setrlimit(Resource::RLIMIT_LOCKS, soft.min(hard), hard)?)
    };
    // SAFETY: Between fork and exec, the closure only makes two system calls. It neither allocates
    // nor takes a lock.
    unsafe { command.pre_exec(set_limit) };
}

/// Whether the process exists and is neither a zombie (`Z`) nor dead (`X`).
fn is_alive(pid: Pid) -> bool {
    // The state follows the parenthesised name, which may itself contain a parenthesis.
    read_proc_file(pid, "stat")
        .rsplit_once(") ")
        .is_some_and(|(_, after_name)| !after_name.starts_with(['Z', 'X']))
}

/// Reads `/proc/PID/FILE`. The result is empty if the process has gone.
fn read_proc_file(pid: Pid, file: &str) -> String {
    let bytes = std::fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}
