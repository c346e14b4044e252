//! Reads the checks of an `expect` step.
//!
//! [`format()`] is the table of every kind of check. Both the loader and the JSON Schema use it.

use super::format::{Field, MapFormat, TEXTS, Type};
use super::reader::{KeywordEntry, Reader};
use super::sets;
use super::trees::{self, Usage};
use crate::k8s::labels::validate_resource;
use crate::k8s::objects::Resources;
use crate::model::assertion::{Lookup, Scope, Tree};
use crate::model::plan::{
    Advertiser, Check, CheckKind, NodeItem, NodeSet, Reason, Request, Rule, Set, Subjects,
    WorkloadSet,
};
use crate::util::yaml::YamlNode;

const DEFAULT_RESOURCE: &str = "nvidia.com/gpu";
const DEFAULT_NODES: &str = "gpu";
const BUILT_IN_RESOURCES: [&str; 4] = ["cpu", "memory", "pods", "ephemeral-storage"];
const MAX_NODE_COUNT: u32 = 1_000_000;

const NAME: Field = Field::optional("name", Type::Text, "A name for the check, in reports.");
const REMEDIATION: Field = Field::optional(
    "remediation",
    Type::Text,
    "Advice that is printed when the check fails.",
);
const WORKLOADS: Field = Field::required(
    "workloads",
    sets::WORKLOADS_TYPE,
    "KIND/NAME or NAMESPACE/KIND/NAME with * globs, operands, {selector}, a list of those, or \
     {of, except}.",
);
const NODES: Field = Field::required(
    "nodes",
    sets::NODES_TYPE,
    "A group or node, a keyword, {selector}, a list of those, or {of, except}.",
);
const GPU_NODES: Field = Field::optional(
    "nodes",
    sets::NODES_TYPE,
    "The nodes to check. The default is gpu.",
);
const RESOURCE: Field = Field::optional("resource", Type::Text, "The default is nvidia.com/gpu.");

const SCHEDULED: MapFormat = check_map(&[
    WORKLOADS,
    NODES,
    Field::optional(
        "only",
        Type::Flag,
        "The workloads have no pods on other nodes.",
    ),
    Field::optional("ready", Type::Flag, "The pods are Ready."),
    NAME,
    REMEDIATION,
]);
const NOT_SCHEDULED: MapFormat = check_map(&[
    WORKLOADS,
    NODES,
    Field::optional(
        "because",
        Type::OneOf(|| {
            Reason::PLACEMENT_BLOCKERS
                .iter()
                .map(|reason| reason.name())
                .collect()
        }),
        "The reason that must keep the pods away.",
    ),
    NAME,
    REMEDIATION,
]);
const EVERYTHING_SCHEDULED: MapFormat = check_map(&[
    Field::optional(
        "except",
        sets::WORKLOADS_TYPE,
        "The workloads to leave out.",
    ),
    NAME,
    REMEDIATION,
]);
const SINGLE_ADVERTISER: MapFormat = check_map(&[
    RESOURCE,
    GPU_NODES,
    Field::optional(
        "by",
        sets::WORKLOADS_TYPE,
        "The workloads that may advertise it, or host.",
    ),
    NAME,
    REMEDIATION,
]);
const ALLOCATES: MapFormat = check_map(&[
    RESOURCE,
    Field::optional(
        "deviceClass",
        Type::Text,
        "Asks through DRA, for a device of this class.",
    ),
    GPU_NODES,
    NAME,
    REMEDIATION,
]);
const ALLOCATABLE: MapFormat = check_map(&[
    GPU_NODES,
    Field::required(
        "resources",
        Type::AnyMap,
        "How much of each resource a node has, exactly. 0 also means absent.",
    ),
    NAME,
    REMEDIATION,
]);
const NODE_LABEL: MapFormat = check_map(&[
    NODES,
    Field::required(
        "rule",
        Type::Text,
        "key=value, or !key for a label that must be absent.",
    ),
    NAME,
    REMEDIATION,
]);
const NODE_COUNT: MapFormat = check_map(&[
    NODES,
    Field::optional("min", Type::Count, "The least number of nodes."),
    Field::optional("max", Type::Count, "The greatest number of nodes."),
    NAME,
    REMEDIATION,
]);
const VALUES_CONSUMED: MapFormat = check_map(&[
    Field::optional("except", TEXTS, "The paths of values to leave out."),
    NAME,
    REMEDIATION,
]);
const ROLLED_OUT: MapFormat = check_map(&[WORKLOADS, NAME, REMEDIATION]);
const UNDISTURBED: MapFormat = check_map(&[WORKLOADS, NAME, REMEDIATION]);
const NO_LIKELY_MISTAKE: MapFormat = check_map(&[NAME, REMEDIATION]);
const EACH: MapFormat = check_map(&[
    Field::optional("workloads", sets::WORKLOADS_TYPE, "The workloads to check."),
    Field::optional("nodes", sets::NODES_TYPE, "The nodes to check."),
    Field::required("match", Type::AnyMap, "The assertion tree."),
    NAME,
    REMEDIATION,
]);

const fn check_map(fields: &'static [Field]) -> MapFormat {
    MapFormat {
        name: "this check",
        fields,
    }
}

/// How one kind of check is written, and the function that reads it.
pub struct CheckFormat {
    /// What an editor shows for the check.
    pub description: &'static str,
    pub value_type: Type,
    read: fn(&mut Reader, &YamlNode) -> Option<Rule>,
}

/// Returns how a kind of check is written and read.
pub fn format(kind: CheckKind) -> CheckFormat {
    match kind {
        CheckKind::Scheduled => CheckFormat {
            description: "The workloads have their pods on these nodes.",
            value_type: Type::Map(&SCHEDULED),
            read: read_scheduled,
        },
        CheckKind::NotScheduled => CheckFormat {
            description: "No pod is on these nodes, and none could be.",
            value_type: Type::Map(&NOT_SCHEDULED),
            read: read_not_scheduled,
        },
        CheckKind::EverythingScheduled => CheckFormat {
            description: "Every workload wants a pod, and all its pods are bound.",
            value_type: Type::Map(&EVERYTHING_SCHEDULED),
            read: read_everything_scheduled,
        },
        CheckKind::SingleAdvertiser => CheckFormat {
            description: "Each node has exactly one advertiser of the resource.",
            value_type: Type::Map(&SINGLE_ADVERTISER),
            read: read_single_advertiser,
        },
        CheckKind::Allocates => CheckFormat {
            description: "A pod that asks for one device runs on each node.",
            value_type: Type::Map(&ALLOCATES),
            read: read_allocates,
        },
        CheckKind::Allocatable => CheckFormat {
            description: "Each node has exactly this much of each resource.",
            value_type: Type::Map(&ALLOCATABLE),
            read: read_allocatable,
        },
        CheckKind::NodeLabel => CheckFormat {
            description: "Each node has a label, or lacks it.",
            value_type: Type::Map(&NODE_LABEL),
            read: read_node_label,
        },
        CheckKind::NodeCount => CheckFormat {
            description: "There are this many of the nodes.",
            value_type: Type::Map(&NODE_COUNT),
            read: read_node_count,
        },
        CheckKind::ValuesConsumed => CheckFormat {
            description: "Every Helm value is read, and the API server kept every field.",
            value_type: Type::Map(&VALUES_CONSUMED),
            read: read_values_consumed,
        },
        CheckKind::RolledOut => CheckFormat {
            description: "All pods are of the newest template, and Ready.",
            value_type: Type::Map(&ROLLED_OUT),
            read: read_rolled_out,
        },
        CheckKind::Undisturbed => CheckFormat {
            description: "No pod was deleted, evicted or preempted since the last `expect`.",
            value_type: Type::Map(&UNDISTURBED),
            read: read_undisturbed,
        },
        CheckKind::NoLikelyMistake => CheckFormat {
            description: "None of the mistakes that `landfall try` looks for.",
            value_type: Type::Map(&NO_LIKELY_MISTAKE),
            read: |_, _| Some(Rule::NoLikelyMistake),
        },
        CheckKind::Match => CheckFormat {
            description: "Some object matches this assertion tree.",
            // The keys are those of the assertion tree, so there is no table of them.
            value_type: Type::AnyMap,
            read: read_match,
        },
        CheckKind::Each => CheckFormat {
            description: "Every one of the workloads or nodes matches the assertion tree.",
            value_type: Type::Map(&EACH),
            read: read_each,
        },
    }
}

/// Reads one item of an `expect` step.
pub fn read(reader: &mut Reader, node: &YamlNode) -> Option<Check> {
    let KeywordEntry {
        kind,
        key,
        value: fields,
    } = reader.keyword(node, "a check")?;
    let format = format(kind);
    if let Type::Map(map_format) = format.value_type {
        reader.map(fields, map_format)?;
    }

    Some(Check {
        name: reader.optional_text(fields, "name"),
        remediation: reader.optional_text(fields, "remediation"),
        location: key.span.location(),
        rule: (format.read)(reader, fields)?,
    })
}

/// Returns why `landfall check`, which reads a cluster once, can't judge a kind of check. `None`
/// means that it can.
pub fn why_unsupported_read_only(kind: CheckKind) -> Option<&'static str> {
    match kind {
        CheckKind::Allocates => {
            Some("`check` only reads a cluster, and `allocates` has to run a pod")
        }
        CheckKind::Undisturbed => {
            Some("`check` sees a cluster at one moment, and `undisturbed` has to watch it")
        }
        CheckKind::Scheduled
        | CheckKind::NotScheduled
        | CheckKind::EverythingScheduled
        | CheckKind::SingleAdvertiser
        | CheckKind::Allocatable
        | CheckKind::NodeLabel
        | CheckKind::NodeCount
        | CheckKind::ValuesConsumed
        | CheckKind::RolledOut
        | CheckKind::NoLikelyMistake
        | CheckKind::Match
        | CheckKind::Each => None,
    }
}

fn read_scheduled(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    let only = reader.flag(fields, "only").unwrap_or(false);
    let ready = reader.flag(fields, "ready").unwrap_or(false);
    let (workloads, nodes) = read_workloads_and_nodes(reader, fields)?;
    Some(Rule::Scheduled {
        workloads,
        nodes,
        only,
        ready,
    })
}

fn read_not_scheduled(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    let because = fields.get("because").and_then(|node| {
        let text = reader.text(node)?;
        reader.accept(node, Reason::parse_one_of(text, Reason::PLACEMENT_BLOCKERS))
    });
    let (workloads, nodes) = read_workloads_and_nodes(reader, fields)?;
    Some(Rule::NotScheduled {
        workloads,
        nodes,
        because,
    })
}

fn read_everything_scheduled(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    let except = reader.each(fields.get("except"), sets::read_workload_item);
    Some(Rule::EverythingScheduled { except })
}

fn read_single_advertiser(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    let by = fields.get("by").and_then(|node| match node.text() {
        Some("host") => Some(Advertiser::Host),
        _ => sets::read_workloads(reader, node).map(Advertiser::Workloads),
    });
    let (resource, nodes) = read_resource_and_nodes(reader, fields)?;
    Some(Rule::SingleAdvertiser {
        resource,
        nodes,
        by,
    })
}

fn read_allocates(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    let (resource, nodes) = read_resource_and_nodes(reader, fields)?;
    let request = match fields.get("deviceClass") {
        None => Request::Resource(resource),
        Some(class) if fields.get("resource").is_some() => {
            reader.reject(class, "`allocates` has either `resource` or `deviceClass`");
            return None;
        }
        Some(class) => Request::DeviceClass(reader.text(class)?.into()),
    };
    Some(Rule::Allocates { request, nodes })
}

fn read_allocatable(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    let nodes = read_nodes_or_default(reader, fields);
    let field = reader.required(fields, "resources")?;
    let mut resources = Resources::new();
    for (name, amount) in reader.entries(Some(field)) {
        let name = reader.valid(name, validate_node_resource);
        if let Some((name, amount)) = name.zip(reader.parsed(amount)) {
            resources.insert(name, amount);
        }
    }
    if field.is_null() || (field.is_map() && field.entries().is_empty()) {
        reader.reject(
            field,
            "`allocatable` needs a resource, or it could never fail",
        );
    }
    Some(Rule::Allocatable {
        nodes: nodes?,
        resources,
    })
}

/// A misspelled resource would hold with an amount of 0, so a name without a domain must be known.
fn validate_node_resource(name: &str) -> Result<(), String> {
    if BUILT_IN_RESOURCES.contains(&name) || name.starts_with("hugepages-") {
        return Ok(());
    }
    validate_resource(name)
}

fn read_node_label(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    let nodes = read_required_nodes(reader, fields);
    let rule = reader
        .required(fields, "rule")
        .and_then(|node| reader.parsed(node));
    Some(Rule::NodeLabel {
        nodes: nodes?,
        rule: rule?,
    })
}

fn read_node_count(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    let min = fields
        .get("min")
        .and_then(|node| reader.number(node, 0..=MAX_NODE_COUNT))
        .unwrap_or(0);
    let max = fields
        .get("max")
        .and_then(|node| reader.number(node, 0..=MAX_NODE_COUNT));

    if min == 0 && fields.get("max").is_none() {
        reader.reject(
            fields,
            "`nodeCount` needs a `max`, or a `min` above 0, or it could never fail",
        );
    } else if max.is_some_and(|max| min > max) {
        reader.reject(fields, "`min` is above `max`");
    }

    let nodes = read_required_nodes(reader, fields)?;
    Some(Rule::NodeCount { nodes, min, max })
}

fn read_values_consumed(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    let except = reader.texts(fields.get("except"));
    Some(Rule::ValuesConsumed { except })
}

fn read_rolled_out(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    let workloads = read_required_workloads(reader, fields)?;
    Some(Rule::RolledOut { workloads })
}

fn read_undisturbed(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    let workloads = read_required_workloads(reader, fields)?;
    Some(Rule::Undisturbed { workloads })
}

fn read_match(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    let tree_fields = fields.without(&["name", "remediation"]);
    let json = trees::read_assertion(reader, &tree_fields, Usage::Check)?;
    // `trees::read_assertion` has reported any key or expression that does not parse.
    let tree = Tree::parse(&json).ok()?;

    let Ok(Some(lookup)) = Lookup::for_tree(&json, &Scope::default()) else {
        reader.reject(
            fields,
            "`match` needs `apiVersion` and `kind`, and plain text for what finds its objects",
        );
        return None;
    };
    Some(Rule::Match { lookup, tree })
}

fn read_each(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    let json = reader
        .required(fields, "match")
        .and_then(|tree| trees::read_assertion(reader, tree, Usage::Check));
    let subjects = match (fields.get("workloads"), fields.get("nodes")) {
        (Some(set), None) => Subjects::Workloads(sets::read_workloads(reader, set)?),
        (None, Some(set)) => Subjects::Nodes(sets::read_nodes(reader, set)?),
        _ => {
            reader.reject(fields, "`each` has either `workloads` or `nodes`");
            return None;
        }
    };

    // `trees::read_assertion` has reported any key or expression that does not parse.
    let tree = Tree::parse(&json?).ok()?;
    Some(Rule::Each { subjects, tree })
}

fn read_required_workloads(reader: &mut Reader, fields: &YamlNode) -> Option<WorkloadSet> {
    let set = reader.required(fields, "workloads")?;
    sets::read_workloads(reader, set)
}

fn read_required_nodes(reader: &mut Reader, fields: &YamlNode) -> Option<NodeSet> {
    let set = reader.required(fields, "nodes")?;
    sets::read_nodes(reader, set)
}

/// Reads the required `workloads` and `nodes` of a check, where the nodes may be `selected`.
fn read_workloads_and_nodes(
    reader: &mut Reader,
    fields: &YamlNode,
) -> Option<(WorkloadSet, NodeSet)> {
    let workloads = read_required_workloads(reader, fields);
    let nodes = reader
        .required(fields, "nodes")
        .and_then(|set| sets::read_nodes_for_workloads(reader, set));
    workloads.zip(nodes)
}

/// Reads the `resource` and `nodes` of a check, both of which have defaults.
fn read_resource_and_nodes(reader: &mut Reader, fields: &YamlNode) -> Option<(String, NodeSet)> {
    let resource = match fields.get("resource") {
        Some(name) => reader.valid(name, validate_resource),
        None => Some(DEFAULT_RESOURCE.into()),
    };
    resource.zip(read_nodes_or_default(reader, fields))
}

fn read_nodes_or_default(reader: &mut Reader, fields: &YamlNode) -> Option<NodeSet> {
    match fields.get("nodes") {
        Some(set) => sets::read_nodes(reader, set),
        None => Some(Set::from_item(NodeItem::Name(DEFAULT_NODES.into()))),
    }
}
