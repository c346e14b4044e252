//! Flattens a scenario's steps into one list of YAML nodes.
//!
//! Each `include` is replaced by the steps of its file, and the steps and checks whose `when` is
//! false are left out. The depth of includes and the number of steps are limited.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::load::format::{
    API_VERSION_FIELD, DESCRIPTION_FIELD, Field, KIND_FIELD, MapFormat, Type, VARS_FIELD,
};
use crate::load::reader::Reader;
use crate::load::vars;
use crate::load::vars::{Expander, Vars};
use crate::load::{API_VERSION, when};
use crate::util::yaml::{Value, YamlNode};

const MAX_STEPS: usize = 10_000;
/// Steps that never run take time to read too, and nested includes multiply them.
const MAX_STEPS_READ: usize = 50_000;
const MAX_INCLUDED_MIB: usize = 256;
const MAX_INCLUDE_DEPTH: usize = 8;

/// A scenario can be included only if it has none of these keys, since just its steps would run.
const STANDALONE_SCENARIO_KEYS: [&str; 4] = ["cluster", "variants", "matrix", "standIns"];

pub const INCLUDE: MapFormat = MapFormat {
    name: "`include`",
    fields: &[
        Field::required("file", Type::Text, "The file whose steps run here."),
        VARS_FIELD,
    ],
};
pub const STEPS_FILE: MapFormat = MapFormat {
    name: "a Steps file",
    fields: &[
        API_VERSION_FIELD,
        KIND_FIELD,
        Field::optional("name", Type::Text, "A name for readers."),
        DESCRIPTION_FIELD,
        VARS_FIELD,
        Field::required("steps", Type::Steps, "The steps that an `include` runs."),
    ],
};

/// Returns the list of the steps that will run.
///
/// The variables in `steps` must be expanded already. `vars` and `scratch` are for expanding those
/// in the included files.
pub fn flatten_steps(
    reader: &mut Reader,
    steps: &YamlNode,
    vars: &Vars,
    scratch: &Path,
) -> YamlNode {
    let mut flattener = Flattener {
        scratch,
        include_stack: Vec::new(),
        steps: Vec::new(),
        steps_read: 0,
        bytes_read_before: reader.bytes_read,
    };
    flattener.add_steps(reader, steps, vars);
    YamlNode {
        value: Value::List(flattener.steps),
        span: steps.span.clone(),
    }
}

struct Flattener<'a> {
    scratch: &'a Path,
    /// The canonical paths of the files being included, outermost first.
    include_stack: Vec<PathBuf>,
    /// The flattened steps so far.
    steps: Vec<YamlNode>,
    /// How many steps have been looked at, with includes and those that are switched off.
    steps_read: usize,
    bytes_read_before: usize,
}

struct IncludedFile {
    canonical_path: PathBuf,
    document: YamlNode,
}

impl Flattener<'_> {
    fn add_steps(&mut self, reader: &mut Reader, steps: &YamlNode, vars: &Vars) {
        for step in steps.items() {
            if reader.is_past_limit {
                return;
            }
            self.steps_read += 1;
            if let Some(limit) = self.exceeded_limit(reader) {
                return reader.reject_past_limit(steps, limit);
            }

            let kept = when::keep_if_enabled(reader, step);
            reader.checks.record_step(step, kept.is_some());
            let Some(step) = kept else {
                continue;
            };
            if self.steps.len() >= MAX_STEPS {
                return reader.reject_past_limit(steps, format_args!("{MAX_STEPS} steps"));
            }

            match step.entries() {
                [(key, fields)] if key.text() == Some("include") => {
                    self.add_included_steps(reader, &key.span.source.folder, fields, vars);
                }
                // An `expect` that was written with no checks is kept, to be rejected later.
                [(key, checks)]
                    if key.text() == Some("expect") && !when::checks_of(checks).is_empty() =>
                {
                    if let Some(checks) = when::keep_enabled_checks(reader, checks) {
                        self.steps.push(YamlNode {
                            value: Value::Map(vec![(key.clone(), checks)]),
                            span: step.span.clone(),
                        });
                    }
                }
                _ => self.steps.push(step),
            }
        }
    }

    fn exceeded_limit(&self, reader: &Reader) -> Option<String> {
        if self.steps_read > MAX_STEPS_READ {
            return Some(format!(
                "{MAX_STEPS_READ} steps, counting includes and the steps that `when` switches off"
            ));
        }
        (reader.bytes_read - self.bytes_read_before > MAX_INCLUDED_MIB << 20).then(|| {
            format!(
                "{MAX_INCLUDED_MIB} MiB of included files, counting each time that one is included"
            )
        })
    }

    /// Adds the steps of the file that an `include` names. The file's path starts from `folder`.
    fn add_included_steps(
        &mut self,
        reader: &mut Reader,
        folder: &Path,
        fields: &YamlNode,
        inherited_vars: &Vars,
    ) {
        let Some(file) = self.read_file(reader, folder, fields) else {
            return;
        };
        let document = &file.document;
        reader.reject_duplicate_keys(document);
        if document.get_text("kind") == Some("Steps") {
            reader.map(document, &STEPS_FILE);
        }

        let known_names = vars::names_in(document);
        // A file that includes another may pass on variables that it never mentions itself.
        if !may_include_others(document) {
            reject_unknown_variables(reader, fields, &known_names);
        }
        reader
            .included_variables
            .extend(known_names.into_iter().map(String::from));

        let default_vars = vars::read_definitions(reader, document.get("vars"));
        let step_vars = vars::read_definitions(reader, fields.get("vars"));
        let vars = vars::merge(&[&default_vars, inherited_vars, &step_vars]);

        let Some(steps) = reader.required(document, "steps") else {
            return;
        };
        let steps = Expander::new(reader, &vars, self.scratch).expand(steps);

        self.include_stack.push(file.canonical_path);
        self.add_steps(reader, &steps, &vars);
        self.include_stack.pop();
    }

    /// Reads the file of an `include`, which is written as `FILE` or as `{file: FILE}`.
    fn read_file(
        &self,
        reader: &mut Reader,
        folder: &Path,
        fields: &YamlNode,
    ) -> Option<IncludedFile> {
        let mention = if fields.text().is_some() {
            fields
        } else {
            reader.map(fields, &INCLUDE)?;
            reader.required(fields, "file")?
        };
        let path = folder.join(reader.text(mention)?);
        let mut documents = reader.file(&path, Some(mention))?;

        let canonical_path = path.canonicalize().unwrap_or(path);
        let is_cycle = self.include_stack.contains(&canonical_path);
        if is_cycle || self.include_stack.len() >= MAX_INCLUDE_DEPTH {
            let message = format!(
                "this file includes itself, or is past the limit of {MAX_INCLUDE_DEPTH} levels"
            );
            reader.reject(mention, message);
            return None;
        }

        documents.retain(is_includable);
        if documents.len() != 1 {
            let message = format!(
                "this file must hold one document with `apiVersion: {API_VERSION}` and \
                 `kind: Steps`"
            );
            reader.reject(mention, message);
            return None;
        }
        Some(IncludedFile {
            canonical_path,
            document: documents.remove(0),
        })
    }
}

fn is_includable(document: &YamlNode) -> bool {
    if document.get_text("apiVersion") != Some(API_VERSION) {
        return false;
    }
    match document.get_text("kind") {
        Some("Steps") => true,
        Some("Scenario") => STANDALONE_SCENARIO_KEYS
            .iter()
            .all(|key| document.get(key).is_none()),
        _ => false,
    }
}

fn may_include_others(document: &YamlNode) -> bool {
    document
        .descendants()
        .any(|node| node.text() == Some("include"))
}

/// Rejects the `vars` of an `include` step that the included file does not know.
fn reject_unknown_variables(reader: &mut Reader, fields: &YamlNode, known_names: &HashSet<&str>) {
    for key in vars::declared_keys(fields) {
        let name = key.text().unwrap_or_default();
        if !known_names.contains(name) {
            let hint = vars::spelling_hint(name, known_names);
            reader.reject(key, format!("that file has no variable `{name}`{hint}"));
        }
    }
}
