//! Finds the fields of a custom resource that the operator's CRD lacks, and that an API server would
//! therefore drop. `manifests/gpu-operator/fields` lists the fields of each version.

use std::collections::BTreeMap;

use serde_json::Value;

use super::table::Release;
use crate::model::plan::SelectorMerge;

/// The version and text of each list. The build script generates this.
const LISTS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/operator_fields.rs"));

/// The fields that `daemonsetsNodeSelector` gives a ClusterPolicy.
const PROPOSED_FIELDS: [&str; 2] = ["spec.daemonsets.nodeSelector", "spec.daemonsets.affinity"];

/// The names of the fields of each object, with spaces between them, by the object's path.
type Fields = BTreeMap<&'static str, &'static str>;

/// Returns the paths of the unknown fields in the `spec` of a resource of this `kind`.
pub fn find_unknown_fields(
    release: &Release,
    kind: &str,
    spec: &Value,
    selector_merge: SelectorMerge,
) -> Vec<String> {
    let mut fields = Fields::new();
    for version in release.lineage() {
        let lists = LISTS.iter().filter(|(own, _)| *own == version);
        let lines = lists
            .flat_map(|(_, text)| text.lines())
            .filter(|line| !line.starts_with('#'));
        fields.extend(lines.filter_map(|line| line.split_once(':')));
    }

    let mut unknown = Vec::new();
    collect(&fields, &format!("{kind}.spec"), "spec", spec, &mut unknown);
    unknown.retain(|path| {
        selector_merge == SelectorMerge::Ignored || !PROPOSED_FIELDS.contains(&path.as_str())
    });
    unknown
}

/// `schema_path` is the key of `value` in `fields`. `path` is where it is, with the indices of lists.
fn collect(
    fields: &Fields,
    schema_path: &str,
    path: &str,
    value: &Value,
    unknown: &mut Vec<String>,
) {
    let Some(known) = fields.get(schema_path) else {
        return;
    };
    match value {
        Value::Array(list) => {
            for (index, item) in list.iter().enumerate() {
                collect(
                    fields,
                    schema_path,
                    &format!("{path}[{index}]"),
                    item,
                    unknown,
                );
            }
        }
        Value::Object(map) => {
            for (key, inner) in map {
                let inner_path = format!("{path}.{key}");
                if known.split_whitespace().any(|own| own == key) {
                    collect(
                        fields,
                        &format!("{schema_path}.{key}"),
                        &inner_path,
                        inner,
                        unknown,
                    );
                } else {
                    unknown.push(inner_path);
                }
            }
        }
        _ => {}
    }
}
