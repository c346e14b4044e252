//! Replaces the names of nodes in a capture, also where they are part of another name or of a label.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::k8s::objects::Objects;
use crate::util::text::joined;

/// A generated name is cut to this length, of which the end is random.
const LABEL_LENGTH: usize = 63;
const RANDOM_SUFFIX_LENGTH: usize = 5;
/// Less of a node's name could be there by chance, and tells little.
const SHORTEST_CUT_NAME: usize = 10;
const HOSTNAME: &str = "kubernetes.io/hostname";
/// Fields whose keys are those of labels.
const LABEL_MAPS: [&str; 3] = ["labels", "matchLabels", "nodeSelector"];
/// Other fields that hold a node's name, or a value that is compared with a label's or a taint's.
const VALUES: [&str; 4] = ["nodeName", "nodes", "values", "value"];
/// Fields that hold no name of the user's choosing. An image tells a known plugin.
const FIXED: [&str; 9] = [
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

/// By each spelling of a node's name.
pub struct Aliases(BTreeMap<String, String>);

/// A node called by a plain word, such as `gpu`, occurs by chance in `nvidia.com/gpu` and `gpu-feature-discovery`.
#[derive(Clone, Copy, PartialEq)]
enum PlainWords {
    Replaced,
    Kept,
}

impl Aliases {
    pub fn of(objects: &Objects) -> Self {
        let numbered = || {
            objects
                .nodes
                .iter()
                .zip(1..)
                .map(|(node, number)| (node, format!("node-{number}")))
        };
        let mut aliases: BTreeMap<String, String> = numbered()
            .map(|((name, _), alias)| (name.clone(), alias))
            .collect();
        for ((name, node), alias) in numbered() {
            for name in std::iter::once(name).chain(node.metadata.labels.get(HOSTNAME)) {
                // Where dots are not allowed, people use the first part of the name, or dashes.
                let host = name.split('.').next().filter(|host| !is_plain(host));
                for spelling in [name.clone(), name.replace('.', "-")]
                    .into_iter()
                    .chain(host.map(String::from))
                {
                    aliases.entry(spelling).or_insert(alias.clone());
                }
            }
        }
        Self(aliases)
    }

    pub fn rename_in(&self, document: &mut Value) {
        let is_a_pod = document["kind"] == "Pod";
        self.walk(document, "", "", is_a_pod);
    }

    /// `value` is in `field`, and that in `parent`. The key of a label does not count as a field.
    fn walk(&self, value: &mut Value, parent: &str, field: &str, is_a_pod: bool) {
        match value {
            Value::String(text) => *text = self.renamed_in_field(text, parent, field, is_a_pod),
            Value::Array(items) => items
                .iter_mut()
                .for_each(|item| self.walk(item, parent, field, is_a_pod)),
            Value::Object(fields) => {
                for (mut key, mut child) in std::mem::take(fields) {
                    if LABEL_MAPS.contains(&field) {
                        self.walk(&mut child, parent, field, is_a_pod);
                        key = self.renamed(&key, PlainWords::Kept);
                    } else {
                        self.walk(&mut child, field, &key, is_a_pod);
                    }
                    fields.insert(key, child);
                }
            }
            _ => {}
        }
    }

    fn renamed_in_field(&self, text: &str, parent: &str, field: &str, is_a_pod: bool) -> String {
        let in_two = |head: &str, tail: &str| {
            [
                self.renamed(head, PlainWords::Kept),
                self.renamed(tail, PlainWords::Replaced),
            ]
        };
        match field {
            _ if FIXED.contains(&field) => text.into(),
            "nodes" if text == "all" => text.into(),
            "taints" | "taint" if let Some((key, rest)) = text.split_once('=') => {
                in_two(key, rest).join("=")
            }
            "workloads" if let Some((namespace, name)) = text.split_once("/pod/") => {
                in_two(namespace, name).join("/pod/")
            }
            "name" if parent == "nodes" || (parent == "metadata" && is_a_pod) => {
                self.renamed(text, PlainWords::Replaced)
            }
            _ if LABEL_MAPS.contains(&field) || VALUES.contains(&field) => {
                self.renamed(text, PlainWords::Replaced)
            }
            _ => self.renamed(text, PlainWords::Kept),
        }
    }

    /// Replaces each name that stands between separators, the longest first.
    fn renamed(&self, text: &str, plain_words: PlainWords) -> String {
        let text = &joined(
            text.split('/')
                .map(|name| self.with_cut_name_replaced(name)),
            "/",
        );
        let separators = text.match_indices(|c: char| !c.is_ascii_alphanumeric());
        let ends: Vec<usize> = separators.map(|(at, _)| at).chain([text.len()]).collect();
        let alias_of = |name: &str| {
            self.0
                .get(name)
                .filter(|_| plain_words == PlainWords::Replaced || !is_plain(name))
        };
        let mut renamed = String::new();
        let mut start = 0;
        while let Some(&word_end) = ends.iter().find(|end| **end >= start) {
            let mut longer_first = ends.iter().rev().take_while(|end| **end > start);
            let found =
                longer_first.find_map(|end| Some((alias_of(&text[start..*end])?.as_str(), *end)));
            let (word, end) = found.unwrap_or((&text[start..word_end], word_end));
            renamed += word;
            let Some(separator) = text[end..].chars().next() else {
                break;
            };
            renamed.push(separator);
            start = end + separator.len_utf8();
        }
        renamed
    }

    /// A name that was shortened to fit a label may end in the start of a node's name, before any random suffix.
    fn with_cut_name_replaced(&self, name: &str) -> String {
        if !name.is_ascii() || !(LABEL_LENGTH - 1..=LABEL_LENGTH).contains(&name.len()) {
            return name.into();
        }
        let starts =
            std::iter::once(0).chain(name.match_indices(['-', '.', '_']).map(|(at, _)| at + 1));
        let ranges = starts.flat_map(|start| {
            [
                start..name.len(),
                start..LABEL_LENGTH - RANDOM_SUFFIX_LENGTH,
            ]
        });
        for range in ranges.filter(|range| range.len() >= SHORTEST_CUT_NAME) {
            let part = &name[range.clone()];
            if let Some((_, alias)) = self
                .0
                .range(part.to_owned()..)
                .next()
                .filter(|(node, _)| node.starts_with(part))
            {
                let suffix = &name[range.end..];
                let dash = if suffix.starts_with(char::is_alphanumeric) {
                    "-"
                } else {
                    ""
                };
                return format!("{}{alias}{dash}{suffix}", &name[..range.start]);
            }
        }
        name.into()
    }
}

fn is_plain(name: &str) -> bool {
    name == "control-plane"
        || (!name.contains(['-', '.']) && name.len() < 4)
        || name.chars().all(char::is_alphabetic)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::objects::Kind;
    use crate::model::observation::builder::yaml;

    fn anonymous(nodes: &[&str], document: &str) -> Value {
        let mut objects = Objects::default();
        for name in nodes {
            objects
                .insert(
                    Kind::Node,
                    &serde_json::json!({"metadata": {"name": name}}).to_string(),
                )
                .unwrap();
        }
        let mut document = yaml(document);
        Aliases::of(&objects).rename_in(&mut document);
        document
    }

    #[test]
    fn a_name_goes_wherever_it_is_part_of_another() {
        let document = |first: &str, tenth: &str| {
            format!(
                "{{kind: Job, metadata: {{name: drain-{first}-x, labels: {{example.com/{first}: on.{tenth}}}}},
                   taints: ['held={tenth}:NoSchedule'], tolerations: [{{key: held, value: {tenth}}}],
                   workloads: ops/job/drain-{first}-x, other: rack-100}}"
            )
        };
        let nodes = ["rack-1.corp.example", "rack-10.corp.example"];
        for spellings in [
            nodes,
            ["rack-1", "rack-10"],
            ["rack-1-corp-example", "rack-10-corp-example"],
        ] {
            assert_eq!(
                anonymous(&nodes, &document(spellings[0], spellings[1])),
                yaml(&document("node-1", "node-2"))
            );
        }
    }

    #[test]
    fn a_name_that_was_cut_short_goes_too() {
        let node = "gke-acme-research-production-h100-pool-0a1b2c3d-x7k2";
        let pod = |name: &str| {
            format!("{{kind: Pod, metadata: {{name: {name}}}, workloads: ops/pod/{name}}}")
        };
        let generated = format!("{}b4t9z", &format!("node-debugger-{node}")[..58]);
        assert_eq!(
            anonymous(&[node], &pod(&generated)),
            yaml(&pod("node-debugger-node-1-b4t9z"))
        );
        let cut = &format!("node-debugger-{node}")[..63];
        assert_eq!(
            anonymous(&[node], &pod(cut)),
            yaml(&pod("node-debugger-node-1"))
        );
    }

    #[test]
    fn a_plain_word_before_a_domain_is_not_taken_for_the_node() {
        let pod = "{kind: Pod, metadata: {name: gpu-feature-discovery-x, labels: {app: gpu-feature-discovery}}}";
        assert_eq!(anonymous(&["gpu.acme.com"], pod), yaml(pod));
    }

    #[test]
    fn a_plain_word_goes_only_where_it_could_mean_the_node() {
        let pod = "{kind: Pod, metadata: {name: debug-@, labels: {nvidia.com/gpu.present: 'true', host: x-@}},
                    spec: {nodeName: x-@, containers: [{name: gpu-feature-discovery}], tolerations: [{key: nvidia.com/gpu}]}}";
        assert_eq!(
            anonymous(&["gpu"], &pod.replace('@', "gpu")),
            yaml(&pod.replace('@', "node-1"))
        );
    }
}
