//! Reads the `controller` step.

use std::path::Path;
use std::time::Duration;

use super::format::{Field, MapFormat, TEXTS, Type};
use super::reader::Reader;
use crate::model::plan::{ControllerPlan, Program};
use crate::util::text::{joined, shell_quote};
use crate::util::yaml::YamlNode;

const DEFAULT_QUIET: Duration = Duration::from_secs(2);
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

pub fn read(reader: &mut Reader, fields: &YamlNode, home: &Path) -> Option<ControllerPlan> {
    reader.map(fields, &CONTROLLER)?;
    let texts = |reader: &mut Reader, field| {
        reader.each(field, |reader, word| reader.text(word).map(String::from))
    };
    let arguments = texts(reader, fields.get("args"));
    let variables = reader.entries(fields.get("env")).iter();
    let environment = variables
        .filter_map(|(name, value)| Some((reader.text(name)?.into(), reader.text(value)?.into())))
        .collect();
    let quiet = fields
        .get("quiet")
        .and_then(|node| reader.duration(node))
        .unwrap_or(DEFAULT_QUIET);
    let program = match (fields.get("command"), fields.get("image")) {
        (Some(command), None) => Program::Command(match command.text() {
            // A path with spaces is a program, not a line for the shell.
            Some(path) if path.contains('/') && home.join(path).is_file() => shell_quote(path),
            Some(line) => line.trim_end().into(),
            None => joined(
                texts(reader, Some(command))
                    .iter()
                    .map(|word| shell_quote(word)),
                " ",
            ),
        }),
        (None, Some(image)) => Program::Image(reader.text(image)?.into()),
        _ => {
            return reader.accept(
                fields,
                Err("`controller` has either `command` or `image`".into()),
            );
        }
    };
    Some(ControllerPlan {
        program,
        arguments,
        environment,
        folder: home.join("."),
        quiet_period: quiet,
    })
}
