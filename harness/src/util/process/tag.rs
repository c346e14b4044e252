//! Marks a process and all its descendants, so that they can be found wherever they move.
//!
//! `timeout` and `setsid` leave a process group, `env -i` drops a variable, and a daemon closes its descriptors and
//! loses its parent. But each inherits its resource limits. The tag is a random value of the soft limit on file
//! locks, which Linux does not enforce and `/proc` shows.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// A process that waits for a broken disk can't die, and must not hold up the run.
const KILL_LIMIT: Duration = Duration::from_secs(5);
const KILL_POLL_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub struct ProcessTag(u64);

impl ProcessTag {
    pub fn random() -> Self {
        let random = getrandom::u64().expect("the operating system provides random numbers");
        // Far above any limit that a person would set, and below the value that means no limit.
        Self(random >> 2 | 1 << 62)
    }

    pub fn put_on(self, command: &mut Command) {
        set_soft_limit(command, self.0);
    }

    /// Keeps `command` out of reach of an outer Landfall, whose script this process may be.
    pub fn remove_from(command: &mut Command) {
        set_soft_limit(command, u64::MAX);
    }

    /// The text that `/proc/PID/limits` holds for a process with this tag.
    pub fn text(self) -> String {
        format!(" {} ", self.0)
    }

    pub fn is_on_any_process(self) -> bool {
        self.processes().into_iter().any(is_alive)
    }

    /// Returns once they are dead. It looks again after each round, since a process may fork until it is killed.
    pub fn kill_all(self) {
        let started = Instant::now();
        loop {
            let mut has_killed = false;
            for process in self.processes() {
                // One that looks dead is signalled too, because its other threads may run on.
                let was_alive = is_alive(process);
                has_killed |= kill(process, Signal::SIGKILL).is_ok() && was_alive;
            }
            if !has_killed || started.elapsed() > KILL_LIMIT {
                return;
            }
            std::thread::sleep(KILL_POLL_INTERVAL);
        }
    }

    fn processes(self) -> Vec<Pid> {
        let text = self.text();
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let all =
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw));
        all.filter(|process| read(*process, "limits").contains(&text))
            .collect()
    }
}

/// Under a hard limit, which next to no machine has, no tag fits. The process group is then all that ties them.
#[allow(
    unsafe_code,
    reason = "std has no other way to set a child's limits before it runs"
)]
fn set_soft_limit(command: &mut Command, soft: u64) {
    let set = move || {
        let (_, hard) = getrlimit(Resource::RLIMIT_LOCKS)?;
        Ok(setrlimit(Resource::RLIMIT_LOCKS, soft.min(hard), hard)?)
    };
    // SAFETY: between fork and exec, the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(set) };
}

fn is_alive(process: Pid) -> bool {
    // The state follows the name, which may itself hold a parenthesis.
    read(process, "stat")
        .rsplit_once(") ")
        .is_some_and(|(_, rest)| !rest.starts_with(['Z', 'X']))
}

/// Empty for a process that has gone.
fn read(process: Pid, file: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(format!("/proc/{process}/{file}")).unwrap_or_default())
        .into_owned()
}
