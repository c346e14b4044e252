//! Replaces the names of nodes in a capture, also where they are part of another name or of a
//! label. A node gets the same alias everywhere, so that the capture still replays.

use std::collections::BTreeMap;
use std::iter;

use serde_json::Value;

use crate::k8s::objects::Objects;
use crate::util::text::joined;

/// Kubernetes cuts a generated name to this length, including its random suffix.
const MAX_GENERATED_NAME_LENGTH: usize = 63;
const RANDOM_SUFFIX_LENGTH: usize = 5;
/// A shorter start of a node's name could be there by chance, and reveals little.
const MIN_TRUNCATED_NAME_LENGTH: usize = 10;
const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
/// The fields whose keys are label keys.
const LABEL_MAP_FIELDS: [&str; 3] = ["labels", "matchLabels", "nodeSelector"];
/// The other fields that hold a node's name, or a value that is compared with a label's or a
/// taint's.
const VALUE_FIELDS: [&str; 4] = ["nodeName", "nodes", "values", "value"];
/// The fields that are never changed, because they hold no name of the user's choosing. An image
/// identifies a known plugin.
const UNCHANGED_FIELDS: [&str; 9] = [
    "apiVersion",
    "kind",
    "operator",
    "effect",
    "cluster",
    "files",
    "cpu",
    "memory",
    "image",
];

/// The replacements for the names of nodes: `node-1`, `node-2` and so on.
pub struct Aliases {
    /// The alias for each form in which a node's name may appear.
    by_name: BTreeMap<String, String>,
}

/// What to do with a node name that is a plain word. A name such as `gpu` occurs by chance in
/// `nvidia.com/gpu` and `gpu-feature-discovery`, so it is replaced only where it could mean a node.
#[derive(Clone, Copy, PartialEq)]
enum PlainWords {
    Replace,
    Keep,
}

/// Where a value is in its document. The key of a label does not count as a field.
#[derive(Clone, Copy)]
struct Position<'a> {
    /// The field that holds the value.
    field: &'a str,
    /// The field that holds `field`.
    parent: &'a str,
    /// Whether the document is a Pod.
    is_in_pod: bool,
}

impl Aliases {
    /// Numbers the nodes in the order of their names.
    pub fn for_nodes(objects: &Objects) -> Self {
        let alias = |index: usize| format!("node-{}", index + 1);

        // The real names go in first, so that they win over a variant of another node's name.
        let mut by_name = BTreeMap::new();
        for (index, name) in objects.nodes.keys().enumerate() {
            by_name.insert(name.clone(), alias(index));
        }

        for (index, (name, node)) in objects.nodes.iter().enumerate() {
            let hostname = node.metadata.labels.get(HOSTNAME_LABEL);
            for name in iter::once(name).chain(hostname) {
                for variant in name_variants(name) {
                    by_name.entry(variant).or_insert_with(|| alias(index));
                }
            }
        }
        Self { by_name }
    }

    /// Replaces the names of nodes throughout a document.
    pub fn anonymize(&self, document: &mut Value) {
        let root = Position {
            field: "",
            parent: "",
            is_in_pod: document["kind"] == "Pod",
        };
        self.anonymize_value(document, root);
    }

    fn anonymize_value(&self, value: &mut Value, position: Position) {
        match value {
            Value::String(text) => *text = self.anonymize_string(text, position),
            Value::Array(items) => {
                for item in items {
                    self.anonymize_value(item, position);
                }
            }
            Value::Object(labels) if LABEL_MAP_FIELDS.contains(&position.field) => {
                for (key, mut label_value) in std::mem::take(labels) {
                    self.anonymize_value(&mut label_value, position);
                    labels.insert(self.replace_names(&key, PlainWords::Keep), label_value);
                }
            }
            Value::Object(fields) => {
                for (field, child) in fields.iter_mut() {
                    let child_position = Position {
                        field,
                        parent: position.field,
                        is_in_pod: position.is_in_pod,
                    };
                    self.anonymize_value(child, child_position);
                }
            }
            _ => {}
        }
    }

    /// Replaces the names in a string, as far as its field could mean a node.
    fn anonymize_string(&self, text: &str, position: Position) -> String {
        let Position {
            field,
            parent,
            is_in_pod,
        } = position;
        if UNCHANGED_FIELDS.contains(&field) || (field == "nodes" && text == "all") {
            return text.into();
        }

        // In `key=value:Effect` and `namespace/pod/name`, only the second part could mean a node.
        let separator = match field {
            "taints" | "taint" => Some("="),
            "workloads" => Some("/pod/"),
            _ => None,
        };
        if let Some(separator) = separator
            && let Some((head, tail)) = text.split_once(separator)
        {
            let head = self.replace_names(head, PlainWords::Keep);
            let tail = self.replace_names(tail, PlainWords::Replace);
            return format!("{head}{separator}{tail}");
        }

        let is_node_or_pod_name =
            field == "name" && (parent == "nodes" || (parent == "metadata" && is_in_pod));
        if is_node_or_pod_name || LABEL_MAP_FIELDS.contains(&field) || VALUE_FIELDS.contains(&field)
        {
            self.replace_names(text, PlainWords::Replace)
        } else {
            self.replace_names(text, PlainWords::Keep)
        }
    }

    /// Replaces each name that stands between separators, which are all characters but ASCII
    /// letters and digits. Of the names that start at the same place, the longest wins.
    fn replace_names(&self, text: &str, plain_words: PlainWords) -> String {
        let segments = text
            .split('/')
            .map(|segment| self.replace_truncated_name(segment));
        let text = joined(segments, "/");
        let word_ends: Vec<usize> = text
            .match_indices(|c: char| !c.is_ascii_alphanumeric())
            .map(|(index, _)| index)
            .chain([text.len()])
            .collect();

        let mut output = String::new();
        let mut start = 0;
        while let Some(&word_end) = word_ends.iter().find(|end| **end >= start) {
            let longest_name = word_ends
                .iter()
                .rev()
                .take_while(|end| **end > start)
                .find_map(|&end| Some((self.alias_for(&text[start..end], plain_words)?, end)));
            let (replacement, end) = longest_name.unwrap_or((&text[start..word_end], word_end));
            output += replacement;

            let Some(separator) = text[end..].chars().next() else {
                break;
            };
            output.push(separator);
            start = end + separator.len_utf8();
        }
        output
    }

    fn alias_for(&self, name: &str, plain_words: PlainWords) -> Option<&str> {
        let alias = self.by_name.get(name)?;
        if plain_words == PlainWords::Keep && is_plain_word(name) {
            return None;
        }
        Some(alias.as_str())
    }

    /// Handles a name that was truncated to fit a label. It may end in only the start of a node's
    /// name, with or without a random suffix after that.
    fn replace_truncated_name(&self, name: &str) -> String {
        let truncated_lengths = MAX_GENERATED_NAME_LENGTH - 1..=MAX_GENERATED_NAME_LENGTH;
        if !name.is_ascii() || !truncated_lengths.contains(&name.len()) {
            return name.into();
        }

        let after_separators = name
            .match_indices(['-', '.', '_'])
            .map(|(index, _)| index + 1);
        for start in iter::once(0).chain(after_separators) {
            for end in [name.len(), MAX_GENERATED_NAME_LENGTH - RANDOM_SUFFIX_LENGTH] {
                if end >= start + MIN_TRUNCATED_NAME_LENGTH
                    && let Some(alias) = self.alias_for_prefix(&name[start..end])
                {
                    let suffix = &name[end..];
                    let dash = if suffix.starts_with(char::is_alphanumeric) {
                        "-"
                    } else {
                        ""
                    };
                    return format!("{}{alias}{dash}{suffix}", &name[..start]);
                }
            }
        }
        name.into()
    }

    /// Returns the alias of the first name that starts with `prefix`.
    fn alias_for_prefix(&self, prefix: &str) -> Option<&str> {
        let (name, alias) = self.by_name.range(prefix.to_owned()..).next()?;
        name.starts_with(prefix).then_some(alias.as_str())
    }
}

/// Returns the forms in which a name may appear. Where dots are not allowed, people use dashes, or
/// only the first part of the name.
fn name_variants(name: &str) -> Vec<String> {
    let mut variants = vec![name.to_owned(), name.replace('.', "-")];
    if let Some(host) = name.split('.').next()
        && !is_plain_word(host)
    {
        variants.push(host.to_owned());
    }
    variants
}

/// Whether a name is so short or so common that it may occur by chance.
fn is_plain_word(name: &str) -> bool {
    name == "control-plane"
        || (!name.contains(['-', '.']) && name.len() < 4)
        || name.chars().all(char::is_alphabetic)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::objects::Kind;
    use crate::model::observation::builder::yaml;

    /// Anonymizes a YAML document from a cluster that has these nodes.
    fn anonymized(nodes: &[&str], document: &str) -> Value {
        let mut objects = Objects::default();
        for name in nodes {
            let node = json!({"metadata": {"name": name}});
            objects.insert(Kind::Node, &node.to_string()).unwrap();
        }

        let mut document = yaml(document);
        Aliases::for_nodes(&objects).anonymize(&mut document);
        document
    }

    #[test]
    fn a_name_is_replaced_wherever_it_is_part_of_another() {
        let document = |first: &str, tenth: &str| {
            format!(
                "{{kind: Job, metadata: {{name: drain-{first}-x, \
                   labels: {{example.com/{first}: on.{tenth}}}}},
                   taints: ['held={tenth}:NoSchedule'], \
                   tolerations: [{{key: held, value: {tenth}}}],
                   workloads: ops/job/drain-{first}-x, other: rack-100}}"
            )
        };
        let nodes = ["rack-1.corp.example", "rack-10.corp.example"];
        for [first, tenth] in [
            nodes,
            ["rack-1", "rack-10"],
            ["rack-1-corp-example", "rack-10-corp-example"],
        ] {
            assert_eq!(
                anonymized(&nodes, &document(first, tenth)),
                yaml(&document("node-1", "node-2"))
            );
        }
    }

    #[test]
    fn a_truncated_name_is_replaced_too() {
        let node = "gke-acme-research-production-h100-pool-0a1b2c3d-x7k2";
        let pod = |name: &str| {
            format!("{{kind: Pod, metadata: {{name: {name}}}, workloads: ops/pod/{name}}}")
        };
        let full_name = format!("node-debugger-{node}");

        let generated = format!("{}b4t9z", &full_name[..58]);
        assert_eq!(
            anonymized(&[node], &pod(&generated)),
            yaml(&pod("node-debugger-node-1-b4t9z"))
        );

        let truncated = &full_name[..63];
        assert_eq!(
            anonymized(&[node], &pod(truncated)),
            yaml(&pod("node-debugger-node-1"))
        );
    }

    #[test]
    fn a_plain_word_before_a_domain_is_not_taken_for_the_node() {
        let pod = "{kind: Pod, metadata: {name: gpu-feature-discovery-x, \
                   labels: {app: gpu-feature-discovery}}}";
        assert_eq!(anonymized(&["gpu.acme.com"], pod), yaml(pod));
    }

    #[test]
    fn a_plain_word_is_replaced_only_where_it_could_mean_the_node() {
        let pod = "{kind: Pod, metadata: {name: debug-@, \
                    labels: {nvidia.com/gpu.present: 'true', host: x-@}},
                    spec: {nodeName: x-@, containers: [{name: gpu-feature-discovery}], \
                    tolerations: [{key: nvidia.com/gpu}]}}";
        assert_eq!(
            anonymized(&["gpu"], &pod.replace('@', "gpu")),
            yaml(&pod.replace('@', "node-1"))
        );
    }
}
