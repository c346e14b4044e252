//! Reads the `controller` step, which runs a real controller from a command or an image.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use crate::load::format::{Field, MapFormat, TEXTS, Type};
use crate::load::reader::Reader;
use crate::load::scenario::Folders;
use crate::model::plan::{ArgumentUse, ControllerPlan, Program, Purpose, ReplacedContainer};
use crate::util::text::{joined, shell_quote};
use crate::util::yaml::YamlNode;

/// The fields of the `controller` step.
pub const CONTROLLER: MapFormat = MapFormat {
    name: "`controller`",
    fields: &[
        Field::optional(
            "as",
            Type::Text,
            "The workload in whose place it runs, as KIND/NAME or NAMESPACE/KIND/NAME.",
        ),
        Field::optional(
            "container",
            Type::Text,
            "With `as`, the container in whose place it runs, if the pod has several.",
        ),
        Field::optional(
            "mounts",
            Type::MapOf(&Type::Text),
            "With `as`, paths in the container, and the folder or file to show at each.",
        ),
        Field::optional("command", TEXTS, "The program to run on this machine."),
        Field::optional("image", Type::Text, "The image to run in Docker."),
        Field::optional("args", TEXTS, "The controller's arguments."),
        Field::optional(
            "env",
            Type::AnyMap,
            "The controller's environment variables.",
        ),
        Field::optional(
            "quiet",
            Type::Text,
            "How long it must leave the cluster unchanged to count as finished.",
        ),
    ],
};

/// Reads the step. A command runs in the folder of the file that has the step.
pub fn read(reader: &mut Reader, fields: &YamlNode, folders: &Folders) -> Option<ControllerPlan> {
    reader.map(fields, &CONTROLLER)?;

    let home = folders.home;
    let replaces = read_replaced_container(reader, fields, folders);
    let arguments = read_words(reader, fields.get("args"));
    let environment = read_environment(reader, fields.get("env"));
    let quiet_period = fields
        .get("quiet")
        .and_then(|field| reader.duration(field))
        .unwrap_or(ControllerPlan::DEFAULT_QUIET_PERIOD);
    let program = read_program(reader, fields, home)?;

    Some(ControllerPlan {
        program,
        arguments,
        environment,
        // `home` may be the empty path, which is not a valid working directory.
        folder: home.join("."),
        quiet_period,
        replaces,
    })
}

fn read_replaced_container(
    reader: &mut Reader,
    fields: &YamlNode,
    folders: &Folders,
) -> Option<ReplacedContainer> {
    // An `as` that is empty must not fall back to running as the administrator.
    let mut entries = fields.entries().iter();
    let Some((_, workload)) = entries.rfind(|(key, _)| key.text() == Some("as")) else {
        for key in ["container", "mounts"] {
            if let Some(field) = fields.get(key) {
                reader.reject(
                    field,
                    format!("`{key}` needs `as`, which names the workload"),
                );
            }
        }
        return None;
    };
    if reader.purpose == Purpose::Existing {
        let message = "on an existing cluster the pod itself runs, so nothing can take its place";
        reader.reject(workload, message);
    }

    let container = fields.get("container").and_then(|name| reader.text(name));
    let container = container.map(String::from);
    let mounts = read_mounts(reader, fields.get("mounts"), folders);
    Some(ReplacedContainer {
        workload: reader.parsed(workload)?,
        container,
        mounts,
        arguments: fields
            .get_text("command")
            .map_or(ArgumentUse::Appended, find_argument_use),
    })
}

fn find_argument_use(command: &str) -> ArgumentUse {
    let unquoted: String = command.trim_end().split('\'').step_by(2).collect();
    if ["$@", "$*", "$1", "${@", "${1"]
        .iter()
        .any(|word| unquoted.contains(word))
    {
        return ArgumentUse::Explicit;
    }
    let last_line = unquoted.lines().last().unwrap_or_default();
    let last_word = last_line.rsplit([' ', ';']).next().unwrap_or_default();
    let is_closed =
        ["done", "fi", "esac", "}"].contains(&last_word) || last_line.ends_with(['&', ';']);
    if is_closed
        || last_line.contains('|')
        || last_line.split(' ').any(|word| word.starts_with('#'))
    {
        ArgumentUse::Unused
    } else {
        ArgumentUse::Appended
    }
}

fn read_mounts(
    reader: &mut Reader,
    field: Option<&YamlNode>,
    folders: &Folders,
) -> BTreeMap<PathBuf, PathBuf> {
    let mut mounts = BTreeMap::new();
    for (key, value) in reader.entries(field) {
        let (Some(target), Some(source)) = (reader.text(key), reader.text(value)) else {
            continue;
        };
        let target = PathBuf::from(target);
        let goes_up = target.components().any(|part| part == Component::ParentDir);
        if !target.is_absolute() || target.parent().is_none() || goes_up {
            reader.reject(
                key,
                "write an absolute path in the container, such as /opt/assets",
            );
        }
        let source = folders.home.join(source);
        // An earlier step may yet make what is in the scratch folder.
        if !source.exists() && !source.starts_with(folders.scratch) {
            reader.reject(value, format!("{} does not exist", source.display()));
        }
        mounts.insert(target, source);
    }
    mounts
}

fn read_program(reader: &mut Reader, fields: &YamlNode, home: &Path) -> Option<Program> {
    match (fields.get("command"), fields.get("image")) {
        (Some(command), None) => Some(Program::Command(read_command_line(reader, command, home))),
        (None, Some(image)) => Some(Program::Image(reader.text(image)?.into())),
        _ => {
            reader.reject(fields, "`controller` has either `command` or `image`");
            None
        }
    }
}

/// Returns `command` as a line for the shell. It may be such a line, a path or a list of words.
fn read_command_line(reader: &mut Reader, command: &YamlNode, home: &Path) -> String {
    let Some(text) = command.text() else {
        let words = read_words(reader, Some(command));
        return joined(words.iter().map(|word| shell_quote(word)), " ");
    };

    // The path of an existing file is quoted, so that the shell does not split it at its spaces.
    if text.contains('/') && home.join(text).is_file() {
        return shell_quote(text);
    }
    text.trim_end().into()
}

fn read_words(reader: &mut Reader, field: Option<&YamlNode>) -> Vec<String> {
    reader.each(field, |reader, word| reader.text(word).map(String::from))
}

fn read_environment(reader: &mut Reader, field: Option<&YamlNode>) -> BTreeMap<String, String> {
    let mut environment = BTreeMap::new();
    for (name, value) in reader.entries(field) {
        if let Some(name) = reader.text(name)
            && let Some(value) = reader.text(value)
        {
            environment.insert(name.to_owned(), value.to_owned());
        }
    }
    environment
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_appended_only_where_the_program_would_get_them() {
        for (command, expected) in [
            ("cd bin && ./manager 2>&1", ArgumentUse::Appended),
            ("ls | wc\nexec ./manager\n", ArgumentUse::Appended),
            ("sh -c 'echo $1 | cat' name", ArgumentUse::Appended),
            ("./manager \"$@\" | tee log", ArgumentUse::Explicit),
            ("./manager | tee log", ArgumentUse::Unused),
            ("./manager # a note", ArgumentUse::Unused),
            ("while :; do ./manager; done", ArgumentUse::Unused),
        ] {
            assert_eq!(find_argument_use(command), expected, "{command}");
        }
    }
}
