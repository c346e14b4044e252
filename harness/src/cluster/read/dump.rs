//! Reads the output of `kubectl get -o yaml` or `-o json`, or an AICR snapshot, from files or standard input.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Extent, Lookup, Reading, snapshot};
use crate::k8s::objects::Kind;
use crate::util::files::yaml_files;
use crate::util::text::nearest;
use crate::util::yaml::Problem;

const MAX_BYTES: u64 = 1 << 30;

/// Only as much of a document as tells what it is.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Head<'a> {
    api_version: String,
    kind: String,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
    metadata: Option<Meta>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Meta {
    r#continue: Option<String>,
    name: Option<serde::de::IgnoredAny>,
}

pub fn read(
    paths: &[PathBuf],
    extent: Extent,
    lookups: &BTreeSet<Lookup>,
) -> Result<Reading, Problem> {
    let mut reading = Reading {
        form: "dump",
        lookups: lookups.clone(),
        ..Reading::default()
    };
    reading.gaps.may_lack_pods = true;
    let mut files = vec![];
    for path in paths {
        files.extend(if path.is_dir() {
            yaml_files(path, |_| false).map_err(Problem::new)?
        } else {
            vec![path.clone()]
        });
    }
    for file in &files {
        let name = if file == Path::new("-") {
            "standard input".into()
        } else {
            file.display().to_string()
        };
        let bytes =
            bytes_of(file).map_err(|error| Problem::new(format!("can't read {name}: {error}")))?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            return Err(Problem::new(format!(
                "{name} is not UTF-8 text, nor UTF-16 with a byte-order mark"
            )));
        }
        let in_file = |cause: String| Problem::new(format!("{name}: {cause}"));
        // JSON is read in place, which a dump of thousands of nodes needs.
        let json: Result<Vec<&RawValue>, _> = serde_json::Deserializer::from_str(&text)
            .into_iter()
            .collect();
        match json {
            Ok(documents) => documents
                .iter()
                .try_for_each(|document| take(&mut reading, document.get(), "", extent))
                .map_err(in_file)?,
            Err(error) if text.trim_start().starts_with('{') && error.is_eof() => {
                return Err(in_file(format!("it is cut short: {error}")));
            }
            Err(_) => crate::util::yaml::documents_of(&name, &text)?
                .iter()
                .try_for_each(|document| take(&mut reading, &document.to_string(), "", extent))
                .map_err(in_file)?,
        }
    }
    if reading.kinds.is_empty() {
        let names = crate::util::text::abbreviated_list(paths.iter().map(|path| path.display()));
        return Err(Problem::new(format!(
            "{names} is neither a dump from `kubectl get -o yaml` nor an AICR snapshot"
        )));
    }
    Ok(reading)
}

fn bytes_of(file: &Path) -> std::io::Result<Vec<u8>> {
    let source: Box<dyn Read> = if file == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(file)?)
    };
    let mut bytes = Vec::with_capacity(
        std::fs::metadata(file).map_or(0, |found| found.len().min(MAX_BYTES) as usize + 1),
    );
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        Err(std::io::Error::other(
            "it is larger than the limit of 1 GiB",
        ))
    } else {
        Ok(bytes)
    }
}

/// `listed` is the kind of the typed list that holds the document, if one does.
fn take(reading: &mut Reading, json: &str, listed: &str, extent: Extent) -> Result<(), String> {
    let head: Head = if json.starts_with('{') {
        serde_json::from_str(json).map_err(|error| error.to_string())?
    } else {
        Head::default()
    };
    let kind = if head.kind.is_empty() {
        listed
    } else {
        &head.kind
    };
    let is_snapshot = kind == "Snapshot" && head.api_version.starts_with("aicr.");
    if reading.form == "snapshot" || (is_snapshot && !reading.kinds.is_empty()) {
        return Err("a snapshot can't be read together with anything else".into());
    } else if is_snapshot {
        *reading = snapshot::read(&serde_json::from_str(json).map_err(|error| error.to_string())?);
    } else if let Some((of, items)) = kind.strip_suffix("List").zip(head.items.as_ref()) {
        if head
            .metadata
            .and_then(|list| list.r#continue)
            .is_some_and(|rest| !rest.is_empty())
        {
            reading.gaps.everything =
                Some("a list in the dump is cut short: it has `metadata.continue`".into());
        }
        reading.kinds.insert(of.into());
        items
            .iter()
            .try_for_each(|item| take(reading, item.get(), of, extent))?;
    } else if kind.is_empty() && head.items.is_some() {
        return Err(
            "this list has no `kind`, which kubectl writes last, so it may be cut short".into(),
        );
    } else if let Some(damage) = damage(kind, &head) {
        return Err(damage);
    } else if !kind.is_empty() && !head.api_version.starts_with("landfall/") {
        // Another group may have a kind of the same name.
        let is_namesake = Kind::all().any(|own| {
            own.name() == kind
                && !head.api_version.is_empty()
                && own.api_version() != head.api_version
        });
        reading
            .add(if is_namesake { "" } else { kind }, json, extent)
            .and_then(|()| reading.offer(kind, json))
            .map_err(|error| format!("a {kind} can't be read: {error}"))?;
    }
    Ok(())
}

/// Passing over an object that is nearly a Node, say, would let a check of all nodes hold without it.
fn damage(kind: &str, head: &Head) -> Option<String> {
    let (version, is_named) = (
        &head.api_version,
        head.metadata.as_ref().is_some_and(|own| own.name.is_some()),
    );
    let is_built_in = !version.contains('.') && !version.starts_with("landfall/");
    let meant = nearest(kind, Kind::all().map(Kind::name))
        .and_then(|name| Kind::all().find(|own| own.name() == name));
    match meant.filter(|_| is_built_in) {
        Some(own) if own.name() != kind => Some(format!(
            "there is no kind `{kind}`; did you mean `{}`?",
            own.name()
        )),
        Some(own) if !version.is_empty() && version != own.api_version() => Some(format!(
            "a {kind} has `apiVersion: {version}`, not {}",
            own.api_version()
        )),
        Some(_) if !is_named => Some(format!("a {kind} has no name")),
        None if is_named && kind.is_empty() => Some("an object has no `kind`".into()),
        None if is_named && is_built_in && !kind.is_ascii() => {
            Some(format!("there is no kind `{kind}`"))
        }
        _ => None,
    }
}
