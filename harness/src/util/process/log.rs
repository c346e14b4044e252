//! Logs each child process as it starts, for `LANDFALL_LOG=debug`.
//!
//! The log never shows the environment, standard input, a user's script, the values of Helm's
//! `--set` or the credentials in a URL, since any of those may hold a secret.

use std::process::Command;

use crate::util::text::{joined, shell_quote};

const HIDDEN: &str = "[redacted]";

pub fn log_start(command: &Command) {
    tracing::debug!(command = describe(command), "starting a process");
}

fn describe(command: &Command) -> String {
    let arguments: Vec<_> = command
        .get_args()
        .map(|argument| argument.to_string_lossy())
        .collect();
    let mut words = vec![shell_quote(&command.get_program().to_string_lossy())];
    // A script is given to a shell with `-c`.
    if arguments.first().is_some_and(|first| first == "-c") {
        words.extend(["-c".into(), HIDDEN.into()]);
    } else {
        words.extend(
            arguments
                .iter()
                .map(|argument| shell_quote(&without_secrets(argument))),
        );
    }
    joined(words, " ")
}

fn without_secrets(argument: &str) -> String {
    if let Some((flag, assignment)) = argument.split_once('=')
        && flag.starts_with("--set")
    {
        let key = assignment.split('=').next().unwrap_or_default();
        return format!("{flag}={key}={HIDDEN}");
    }
    if let Some((start, rest)) = argument.split_once("://")
        && let Some((_credentials, address)) = rest.rsplit_once('@')
    {
        return format!("{start}://{HIDDEN}@{address}");
    }
    argument.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_shown_without_what_may_be_secret() {
        let shown =
            |program: &str, arguments: &[&str]| describe(Command::new(program).args(arguments));
        assert_eq!(
            shown(
                "helm",
                &[
                    "pull",
                    "--repo=https://me:hunter2@example.com/charts",
                    "--set-json=a.b=\"hunter2\""
                ]
            ),
            "helm pull '--repo=https://[redacted]@example.com/charts' '--set-json=a.b=[redacted]'"
        );
        assert_eq!(
            shown(
                "/bin/sh",
                &["-c", "--", "login hunter2", "controller", "hunter2"]
            ),
            "/bin/sh -c [redacted]"
        );
        assert_eq!(shown("sh", &["-c", "login hunter2"]), "sh -c [redacted]");
    }
}
