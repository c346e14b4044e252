//! Reads the `script` and `command` operations, each of which becomes one program to run.

use super::binding::read_bindings;
use crate::load::reader::Reader;
use crate::model::plan::chainsaw::Invocation;
use crate::util::yaml::YamlNode;

const DEFAULT_SHELL: &str = "sh";
const DEFAULT_SHELL_ARGUMENT: &str = "-c";

/// The optional fields of both operations.
///
/// All are read for either operation, so a field that belongs to the other is still validated.
struct OptionalFields {
    arguments: Vec<String>,
    shell_arguments: Vec<String>,
    shell: Option<String>,
    /// The settings that both operations have, without a program or arguments.
    base: Invocation,
}

/// Reads a `script` operation, whose content becomes the last argument of a shell.
pub fn read_script(reader: &mut Reader, fields: &YamlNode) -> Option<Invocation> {
    let optional = read_optional_fields(reader, fields);
    let content = read_required_text(reader, fields, "content")?;

    let mut arguments = optional.shell_arguments;
    if arguments.is_empty() {
        arguments.push(DEFAULT_SHELL_ARGUMENT.into());
    }
    arguments.push(content);

    Some(Invocation {
        program: optional.shell.unwrap_or_else(|| DEFAULT_SHELL.into()),
        arguments,
        ..optional.base
    })
}

/// Reads a `command` operation, which runs without a shell.
pub fn read_command(reader: &mut Reader, fields: &YamlNode) -> Option<Invocation> {
    let optional = read_optional_fields(reader, fields);
    let entrypoint = read_required_text(reader, fields, "entrypoint")?;

    Some(Invocation {
        program: entrypoint,
        arguments: optional.arguments,
        expands_variables: true,
        ..optional.base
    })
}

fn read_optional_fields(reader: &mut Reader, fields: &YamlNode) -> OptionalFields {
    let arguments = read_texts(reader, fields, "args");
    let shell_arguments = read_texts(reader, fields, "shellArgs");
    let shell = reader.optional_text(fields, "shell");

    // This field is validated, but has no effect.
    reader.flag(fields, "skipCommandOutput");

    let base = Invocation {
        folder: reader.optional_text(fields, "workDir"),
        environment: read_bindings(reader, fields.get("env")),
        hides_output: reader.flag(fields, "skipLogOutput").unwrap_or(false),
        ..Invocation::default()
    };
    OptionalFields {
        arguments,
        shell_arguments,
        shell,
        base,
    }
}

fn read_required_text(reader: &mut Reader, fields: &YamlNode, key: &str) -> Option<String> {
    let field = reader.required(fields, key)?;
    reader.text(field).map(String::from)
}

fn read_texts(reader: &mut Reader, fields: &YamlNode, key: &str) -> Vec<String> {
    reader.each(fields.get(key), |reader, item| {
        reader.text(item).map(String::from)
    })
}
