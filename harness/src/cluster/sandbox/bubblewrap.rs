//! Runs a command in bubblewrap, which needs no root.
//!
//! The command sees this machine's files, with the container's volumes laid over them. That gives it
//! a pod's view, and is no protection against a hostile program.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use nix::unistd::geteuid;

use super::mount_tree::mount_arguments;
use super::{Launch, Mount, MountSource, Process, Sandbox, agent};
use crate::cluster::tools::{ToolSource, Tools};
use crate::util::error::{Context, Error, Result};
use crate::util::process::output;
use crate::util::text::matches_glob;

const PROGRAM: &str = "bwrap";
const LIBRARY: &str = "libcap.so.2";
const LIBRARY_PATH_VARIABLE: &str = "LD_LIBRARY_PATH";
const AGENT_PATH: &str = "/.landfall-agent";
const NAMESPACE_FLAGS: [&str; 4] = [
    "--unshare-net",
    "--unshare-uts",
    "--cap-add",
    "CAP_NET_BIND_SERVICE",
];

/// Globs for the user's variables that a command keeps, because tools need them to run it. Any other
/// could hide that the container lacks a variable.
const TOOL_VARIABLES: &[&str] = &[
    "HOME",
    "USER",
    "LANG",
    "LC_*",
    "TZ",
    "LD_LIBRARY_PATH",
    "XDG_CACHE_HOME",
    "CARGO_HOME",
    "CARGO_TARGET_DIR",
    "RUSTUP_*",
    "RUST_BACKTRACE",
    "LLVM_PROFILE_FILE",
    "GOROOT",
    "GOPATH",
    "GOFLAGS",
    "GO*CACHE",
    "GOTOOLCHAIN",
    "GOCOVERDIR",
    "PYTHON*",
    "PYENV_*",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "JAVA_HOME",
    "NODE_PATH",
];

/// A command, and where it runs on this machine.
pub struct LocalCommand<'a> {
    pub words: Vec<String>,
    pub folder: &'a Path,
    /// Other paths that an empty volume above them must not hide.
    pub needed_paths: Vec<PathBuf>,
}

/// Returns the programs to install. A bubblewrap that the user brings has its own libraries.
pub fn programs(source: &ToolSource) -> &'static [&'static str] {
    match source.bin_dir {
        Some(_) => &[PROGRAM],
        None => &[PROGRAM, LIBRARY],
    }
}

/// Fails, with the cure, if this machine does not let the user make a sandbox. Without `tools` it
/// asks `unshare`, which needs the same rights.
pub async fn check_permission(tools: Option<&Tools>) -> Result<()> {
    let command = match tools {
        Some(tools) => {
            let arguments = [
                &NAMESPACE_FLAGS[..],
                &["--dev-bind", "/", "/", "/bin/sh", "-c", ":"],
            ];
            duct::cmd(tools.path(PROGRAM), arguments.concat())
                .env(LIBRARY_PATH_VARIABLE, library_folder(tools))
        }
        None if geteuid().is_root() => duct::cmd!("unshare", "--mount", "--net", "true"),
        None => duct::cmd!("unshare", "--map-root-user", "--mount", "--net", "true"),
    };
    let output = output(command).await.context("trying to make a sandbox")?;
    if output.status.success() {
        return Ok(());
    }
    let read_setting = |name: &str| fs::read_to_string(format!("/proc/sys/{name}")).ok();
    Err(Error::new(format!(
        "a `command` with `as` needs user namespaces, and this machine forbids them ({}). {}, or \
         give the controller as an `image`",
        String::from_utf8_lossy(&output.stderr).trim(),
        suggest_cure(read_setting)
    )))
}

fn suggest_cure(read_setting: impl Fn(&str) -> Option<String>) -> String {
    let cures = [
        ("kernel/apparmor_restrict_unprivileged_userns", "1", "0"),
        ("kernel/unprivileged_userns_clone", "0", "1"),
        ("user/max_user_namespaces", "0", "15000"),
    ];
    for (setting, forbidding, allowing) in cures {
        if read_setting(setting).is_some_and(|value| value.trim() == forbidding) {
            let name = setting.replace('/', ".");
            return format!("Allow them with `sudo sysctl -w {name}={allowing}`");
        }
    }
    "On Ubuntu, allow them with `sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`. In a \
     container, start that with `--security-opt seccomp=unconfined --security-opt \
     apparmor=unconfined` and a user other than root"
        .into()
}

fn library_folder(tools: &Tools) -> OsString {
    match tools.find(LIBRARY).and_then(Path::parent) {
        Some(folder) => folder.into(),
        None => env::var_os(LIBRARY_PATH_VARIABLE).unwrap_or_default(),
    }
}

impl Sandbox {
    pub fn start_command(
        &self,
        tools: &Tools,
        mut launch: Launch,
        command: LocalCommand<'_>,
    ) -> Result<Process> {
        let search_path = tools.search_path()?;
        if let Some(own) = launch.variables.get_mut("PATH") {
            *own = format!("{own}:{}", search_path.display());
        }
        let mut variables: BTreeMap<OsString, OsString> = env::vars_os()
            .filter(|(name, _)| {
                let name = name.to_string_lossy();
                TOOL_VARIABLES.iter().any(|glob| matches_glob(glob, &name))
            })
            .collect();
        variables.extend([
            ("PATH".into(), search_path.clone()),
            ("KUBERC".into(), "off".into()),
        ]);

        let folder = command
            .folder
            .canonicalize()
            .context("finding the scenario's folder")?;
        let mut needed = command.needed_paths;
        needed.extend(env::split_paths(&search_path));

        let mut mounts = self.prepare(&launch, command.words)?;
        let agent = env::current_exe().context("finding Landfall's own program")?;
        mounts.push(Mount::new(AGENT_PATH, MountSource::User(agent)));
        // Landfall may itself run in a pod, whose token the program must not find.
        mounts.insert(0, Mount::new("/var/run/secrets", MountSource::Empty));

        let mut bubblewrap = Command::new(tools.path(PROGRAM));
        bubblewrap
            .env_clear()
            .env(LIBRARY_PATH_VARIABLE, library_folder(tools))
            .current_dir(&folder)
            .args(NAMESPACE_FLAGS)
            .args(["--hostname", &launch.hostname, "--clearenv"])
            .args(mount_arguments(mounts, &folder, &needed)?);
        for (name, value) in variables {
            bubblewrap.arg("--setenv").args([name, value]);
        }
        bubblewrap
            .arg("--chdir")
            .arg(folder)
            .args([AGENT_PATH, agent::FLAG]);
        Process::spawn(&mut bubblewrap, &self.log)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cure_names_the_setting_that_forbids_user_namespaces() {
        let cure = |setting: &str, value: &str| {
            suggest_cure(|name| name.ends_with(setting).then(|| format!("{value}\n")))
        };
        assert_eq!(
            cure("apparmor_restrict_unprivileged_userns", "1"),
            "Allow them with `sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`"
        );
        assert!(cure("max_user_namespaces", "0").contains("user.max_user_namespaces=15000"));
        assert!(cure("max_user_namespaces", "9").contains("seccomp=unconfined"));
    }
}
