//! Writes a chart that costs Helm and the API server as much as that of NVIDIA's GPU Operator.
//!
//! It has the same number and sizes of CRDs, values and schema, an NFD subchart, and a hook that
//! upgrades the CRDs. The descriptions and most of the fields are filler.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

/// The bytes of YAML that one field takes in NVIDIA's CRDs, on average.
const BYTES_PER_FIELD: usize = 190;
const FIELDS_PER_SECTION: usize = 20;
const SUBCHART: &str = "charts/node-feature-discovery";

/// The folder, group, kind and kilobytes of each CRD.
const CRDS: [(&str, &str, &str, usize); 8] = [
    (".", "nvidia.com", "ClusterPolicy", 152),
    (".", "bench.example", "Driver", 62),
    (".", "bench.example", "Fleet", 58),
    (".", "bench.example", "Domain", 7),
    (".", "bench.example", "Clique", 3),
    (SUBCHART, "nfd.bench.example", "Rule", 20),
    (SUBCHART, "nfd.bench.example", "Group", 14),
    (SUBCHART, "nfd.bench.example", "Feature", 6),
];

/// Writes the chart of a version of the operator, such as `v26.7.0`.
pub fn write(folder: &Path, version: &str) {
    let write = |name: &str, text: String| {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    };
    let yaml = |value: &Value| serde_saphyr::to_string(value).unwrap();
    let metadata = |name: &str| {
        yaml(&json!({"apiVersion": "v2", "name": name, "version": version, "appVersion": version}))
    };

    write("Chart.yaml", metadata("gpu-operator"));
    write("values.yaml", yaml(&filler_values(20)));
    write(
        "templates/all.yaml",
        include_str!("chart/operator.yaml").into(),
    );
    write(
        &format!("{SUBCHART}/Chart.yaml"),
        metadata("node-feature-discovery"),
    );
    write(&format!("{SUBCHART}/values.yaml"), yaml(&filler_values(58)));
    write(
        &format!("{SUBCHART}/values.schema.json"),
        format!("{:#}", filler_schema(353, version)),
    );
    write(
        &format!("{SUBCHART}/templates/all.yaml"),
        include_str!("chart/nfd.yaml").into(),
    );
    for (parent, group, kind, kilobytes) in CRDS {
        let definition = definition(group, kind, filler_schema(kilobytes, version));
        write(&format!("{parent}/crds/{kind}.yaml"), yaml(&definition));
    }
}

fn definition(group: &str, kind: &str, mut spec: Value) -> Value {
    let plural = format!("{}s", kind.to_lowercase()).replace("ys", "ies");
    spec["x-kubernetes-preserve-unknown-fields"] = true.into();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": "v1",
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "properties": {
                    "spec": spec,
                    "status": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
                }}},
            }],
        },
    })
}

/// Returns a map of sections, each of which `build` makes from a map of fields.
fn filler(kilobytes: usize, field: &Value, build: impl Fn(Value) -> Value) -> Value {
    let sections = (kilobytes * 1000).div_ceil(BYTES_PER_FIELD * FIELDS_PER_SECTION);
    let fields = (0..FIELDS_PER_SECTION).map(|index| (format!("field{index}"), field.clone()));
    let section = build(fields.collect());
    (0..sections)
        .map(|index| (format!("section{index}"), section.clone()))
        .collect()
}

/// Each version has other descriptions, so that an upgrade changes every CRD.
fn filler_schema(kilobytes: usize, version: &str) -> Value {
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    let description =
        format!("A field that gives the schema of {version} its size, and means nothing.");
    let field = json!({"type": "string", "description": description});
    object(filler(kilobytes, &field, object))
}

fn filler_values(kilobytes: usize) -> Value {
    filler(kilobytes, &json!("filler ".repeat(24).trim()), |fields| {
        fields
    })
}
