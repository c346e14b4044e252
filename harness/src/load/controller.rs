//! Reads the `controller` step, which runs a real controller from a command or an image.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use super::format::{Field, MapFormat, TEXTS, Type};
use super::reader::Reader;
use crate::model::plan::{ControllerPlan, Program};
use crate::util::text::{joined, shell_quote};
use crate::util::yaml::YamlNode;

const DEFAULT_QUIET_PERIOD: Duration = Duration::from_secs(2);

/// The fields of the `controller` step.
pub const CONTROLLER: MapFormat = MapFormat {
    name: "`controller`",
    fields: &[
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

/// Reads the step. A command runs in `home`, the folder of the file that has the step.
pub fn read(reader: &mut Reader, fields: &YamlNode, home: &Path) -> Option<ControllerPlan> {
    reader.map(fields, &CONTROLLER)?;

    let arguments = read_words(reader, fields.get("args"));
    let environment = read_environment(reader, fields.get("env"));
    let quiet_period = fields
        .get("quiet")
        .and_then(|field| reader.duration(field))
        .unwrap_or(DEFAULT_QUIET_PERIOD);
    let program = read_program(reader, fields, home)?;

    Some(ControllerPlan {
        program,
        arguments,
        environment,
        // `home` may be the empty path, which is not a valid working directory.
        folder: home.join("."),
        quiet_period,
    })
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
