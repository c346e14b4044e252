//! The JSON Schema that gives editors completion. The loader, not this, decides what is bad input.

use serde_json::Value;

use super::PROFILES;
use crate::model::plan::Reason;
use crate::util::yaml::json_documents;

pub fn schema() -> Value {
    let mut schema = json_documents(include_str!("schema.yaml"))
        .pop()
        .unwrap_or_default();
    let names = |reasons: &[Reason]| reasons.iter().map(|reason| reason.name()).collect();
    let parts = &mut schema["definitions"];
    parts["reason"]["anyOf"][0]["enum"] = names(Reason::ALL);
    parts["because"]["anyOf"][0]["enum"] = names(Reason::KEEPING_AWAY);
    parts["profile"]["examples"] = PROFILES.iter().map(|(name, _)| *name).collect();
    schema
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::load::{Purpose, Reader, discover, scenario};

    fn key_sets(schema: &Value, found: &mut BTreeSet<BTreeSet<String>>) {
        let closed = schema["properties"]
            .as_object()
            .filter(|_| schema["additionalProperties"] == false);
        found.extend(closed.map(|own| own.keys().filter(|key| *key != "when").cloned().collect()));
        let inner = schema
            .as_object()
            .into_iter()
            .flat_map(|map| map.values())
            .chain(schema.as_array().into_iter().flatten());
        inner.for_each(|part| key_sets(part, found));
    }

    /// The project's own scenarios use every part of the format.
    #[test]
    fn the_schema_has_the_keys_that_the_loader_knows_and_no_others() {
        let mut reader = Reader::new(false, Purpose::Either);
        let folders = [
            "scenarios",
            "harness/tests/scenarios",
            "harness/tests/kubelet",
            "harness/tests/format",
        ];
        for document in discover::documents(&mut reader, &folders.map(Into::into)).scenarios {
            scenario::cases(&mut reader, &document, &Default::default());
        }
        let mut in_schema = BTreeSet::new();
        key_sets(&schema(), &mut in_schema);
        let of_other_files = [
            "profile",
            "a fact",
            "hostService",
            "ClusterPolicy",
            "Test",
            "this document",
            "operation",
            "`sleep`",
        ];
        let shapes = reader
            .shapes
            .iter()
            .filter(|(name, _)| !of_other_files.iter().any(|part| name.contains(part)));
        let in_loader: BTreeSet<_> = shapes.map(|(_, keys)| keys.clone()).collect();
        let differing: Vec<_> = in_schema.symmetric_difference(&in_loader).collect();
        assert!(
            differing.is_empty(),
            "only one of the two has: {differing:?}"
        );
        assert!(reader.finish(()).is_ok());
    }
}
