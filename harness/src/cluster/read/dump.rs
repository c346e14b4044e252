//! Reads the output of `kubectl get -o yaml` or `-o json`, or an AICR snapshot, from files or
//! standard input. Input that looks damaged is refused or noted as a gap, and never skipped.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use super::{Extent, Reading, snapshot};
use crate::k8s::lookup::Lookup;
use crate::k8s::objects::Kind;
use crate::util::files::yaml_files;
use crate::util::text::{abbreviated_list, nearest};
use crate::util::yaml::{Problem, parse_to_json};

const MAX_FILE_BYTES: u64 = 1 << 30;

/// The fields that tell what a document is. The items of a list stay unparsed.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Head<'a> {
    api_version: String,
    kind: String,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
    metadata: Option<Meta>,
}

/// The metadata of a list or of an object.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Meta {
    r#continue: Option<String>,
    name: Option<IgnoredAny>,
}

impl Head<'_> {
    fn has_name(&self) -> bool {
        self.metadata
            .as_ref()
            .is_some_and(|metadata| metadata.name.is_some())
    }

    /// Whether the document is one page of a list that has more.
    fn has_more_pages(&self) -> bool {
        self.metadata
            .as_ref()
            .and_then(|metadata| metadata.r#continue.as_ref())
            .is_some_and(|token| !token.is_empty())
    }

    /// Whether the document is one of Landfall's, such as a scenario, and so no part of a cluster.
    fn is_landfall_document(&self) -> bool {
        self.api_version.starts_with("landfall/")
    }

    /// Whether the document has an `apiVersion`, and that is not the one of `kind`.
    fn has_other_api_version(&self, kind: Kind) -> bool {
        !self.api_version.is_empty() && self.api_version != kind.api_version()
    }
}

/// Reads files, folders of files, and `-` for standard input, as one cluster.
pub fn read(
    paths: &[PathBuf],
    extent: Extent,
    lookups: &BTreeSet<Lookup>,
) -> Result<Reading, Problem> {
    let mut files = vec![];
    for path in paths {
        if path.is_dir() {
            files.extend(yaml_files(path, |_| false).map_err(Problem::new)?);
        } else {
            files.push(path.clone());
        }
    }

    let mut reading = Reading {
        source_type: "dump",
        lookups: lookups.clone(),
        ..Reading::default()
    };
    reading.gaps.may_lack_pods = true;
    for file in &files {
        add_file(&mut reading, file, extent)?;
    }

    if reading.kinds.is_empty() {
        let names = abbreviated_list(paths.iter().map(|path| path.display()));
        return Err(Problem::new(format!(
            "{names} is neither a dump from `kubectl get -o yaml` nor an AICR snapshot"
        )));
    }
    Ok(reading)
}

fn add_file(reading: &mut Reading, file: &Path, extent: Extent) -> Result<(), Problem> {
    let name = if is_stdin(file) {
        "standard input".to_owned()
    } else {
        file.display().to_string()
    };
    let bytes =
        read_bytes(file).map_err(|error| Problem::new(format!("can't read {name}: {error}")))?;

    // `decode` switches to UTF-16 if it finds that byte-order mark.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        return Err(Problem::new(format!(
            "{name} is not UTF-8 text, nor UTF-16 with a byte-order mark"
        )));
    }

    // JSON is tried first and read in place, which a dump of thousands of nodes needs.
    let json_documents: Result<Vec<&RawValue>, _> =
        Deserializer::from_str(&text).into_iter().collect();
    let in_file = |cause: String| Problem::new(format!("{name}: {cause}"));
    match json_documents {
        Ok(documents) => {
            for document in documents {
                add_document(reading, document.get(), "", extent).map_err(in_file)?;
            }
        }
        Err(error) if text.trim_start().starts_with('{') && error.is_eof() => {
            return Err(in_file(format!("it is cut short: {error}")));
        }
        Err(_) => {
            for document in parse_to_json(&name, &text)? {
                add_document(reading, &document.to_string(), "", extent).map_err(in_file)?;
            }
        }
    }
    Ok(())
}

fn is_stdin(file: &Path) -> bool {
    file == Path::new("-")
}

fn read_bytes(file: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> = if is_stdin(file) {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(file)?)
    };

    // Reading one byte past the limit tells whether there is more.
    let capacity = fs::metadata(file).map_or(0, |metadata| {
        metadata.len().min(MAX_FILE_BYTES) as usize + 1
    });
    let mut bytes = Vec::with_capacity(capacity);
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;

    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than the limit of 1 GiB"));
    }
    Ok(bytes)
}

/// Adds a snapshot, a list or an object. `default_kind` is for a document that has no `kind`: it is
/// `Node` for an item of a `NodeList`, and empty outside a typed list.
fn add_document(
    reading: &mut Reading,
    json: &str,
    default_kind: &str,
    extent: Extent,
) -> Result<(), String> {
    let head: Head = if json.starts_with('{') {
        serde_json::from_str(json).map_err(|error| error.to_string())?
    } else {
        Head::default()
    };
    let kind = if head.kind.is_empty() {
        default_kind
    } else {
        head.kind.as_str()
    };

    let is_snapshot = kind == "Snapshot" && head.api_version.starts_with("aicr.");
    if reading.is_snapshot() || (is_snapshot && !reading.kinds.is_empty()) {
        return Err("a snapshot can't be read together with anything else".into());
    }
    if is_snapshot {
        let document: Value = serde_json::from_str(json).map_err(|error| error.to_string())?;
        *reading = snapshot::read(&document);
        return Ok(());
    }

    if let Some(item_kind) = kind.strip_suffix("List")
        && let Some(items) = &head.items
    {
        if head.has_more_pages() {
            reading.gaps.everything =
                Some("a list in the dump is cut short: it has `metadata.continue`".into());
        }
        reading.kinds.insert(item_kind.into());
        for item in items {
            add_document(reading, item.get(), item_kind, extent)?;
        }
        return Ok(());
    }
    if kind.is_empty() && head.items.is_some() {
        return Err(
            "this list has no `kind`, which kubectl writes last, so it may be cut short".into(),
        );
    }

    add_single_object(reading, json, kind, &head, extent)
}

fn add_single_object(
    reading: &mut Reading,
    json: &str,
    kind: &str,
    head: &Head,
    extent: Extent,
) -> Result<(), String> {
    if let Some(damage) = describe_damage(kind, head) {
        return Err(damage);
    }
    if kind.is_empty() || head.is_landfall_document() {
        return Ok(());
    }

    // Another API group may have a kind of the same name, as Longhorn has `Node`. Such an object
    // must not count as one of the built-in kind, but a lookup may still find it.
    let is_from_other_group =
        Kind::all().any(|known| known.name() == kind && head.has_other_api_version(known));
    let counted_kind = if is_from_other_group { "" } else { kind };

    reading
        .add_object(counted_kind, json, extent)
        .and_then(|()| reading.add_if_looked_up(kind, json))
        .map_err(|error| format!("a {kind} can't be read: {error}"))
}

/// Describes what is wrong with an object that is nearly one of a known kind. Skipping an object
/// that is nearly a Node, say, would let a check of all nodes pass without it.
fn describe_damage(kind: &str, head: &Head) -> Option<String> {
    // The group of a custom resource always has a dot.
    let is_built_in = !head.api_version.contains('.') && !head.is_landfall_document();

    if is_built_in && let Some(known) = nearest_known_kind(kind) {
        return if known.name() != kind {
            Some(format!(
                "there is no kind `{kind}`; did you mean `{}`?",
                known.name()
            ))
        } else if head.has_other_api_version(known) {
            Some(format!(
                "a {kind} has `apiVersion: {}`, not {}",
                head.api_version,
                known.api_version()
            ))
        } else if !head.has_name() {
            Some(format!("a {kind} has no name"))
        } else {
            None
        };
    }

    if head.has_name() && kind.is_empty() {
        Some("an object has no `kind`".into())
    } else if head.has_name() && is_built_in && !kind.is_ascii() {
        Some(format!("there is no kind `{kind}`"))
    } else {
        None
    }
}

/// Returns the known kind that `name` is, or is most likely a misspelling of.
fn nearest_known_kind(name: &str) -> Option<Kind> {
    let named = |name: &str| Kind::all().find(|kind| kind.name() == name);
    named(name).or_else(|| named(nearest(name, Kind::all().map(Kind::name))?))
}
