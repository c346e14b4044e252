//! Reads the checks of an `expect` step. [`format`] is the table of them all.

use super::format::{Field, MapFormat, TEXTS, Type};
use super::reader::{KeywordEntry, Reader};
use super::sets;
use super::trees::{self, Usage};
use crate::k8s::labels::validate_resource;
use crate::model::assertion::{Lookup, Scope, Tree};
use crate::model::plan::{
    Advertiser, Check, CheckKind, NodeItem, NodeSet, Reason, Request, Rule, Set, Subjects,
    WorkloadSet,
};
use crate::util::yaml::YamlNode;

const DEFAULT_RESOURCE: &str = "nvidia.com/gpu";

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

const SCHEDULED: MapFormat = check_fields(&[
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
const NOT_SCHEDULED: MapFormat = check_fields(&[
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
const EVERYTHING_SCHEDULED: MapFormat = check_fields(&[
    Field::optional(
        "except",
        sets::WORKLOADS_TYPE,
        "The workloads to leave out.",
    ),
    NAME,
    REMEDIATION,
]);
const SINGLE_ADVERTISER: MapFormat = check_fields(&[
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
const ALLOCATES: MapFormat = check_fields(&[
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
const NODE_LABEL: MapFormat = check_fields(&[
    NODES,
    Field::required(
        "rule",
        Type::Text,
        "key=value, or !key for a label that must be absent.",
    ),
    NAME,
    REMEDIATION,
]);
const NODE_COUNT: MapFormat = check_fields(&[
    NODES,
    Field::optional("min", Type::Count, "The least number of nodes."),
    Field::optional("max", Type::Count, "The greatest number of nodes."),
    NAME,
    REMEDIATION,
]);
const VALUES_CONSUMED: MapFormat = check_fields(&[
    Field::optional("except", TEXTS, "The paths of values to leave out."),
    NAME,
    REMEDIATION,
]);
const ROLLED_OUT: MapFormat = check_fields(&[WORKLOADS, NAME, REMEDIATION]);
const UNDISTURBED: MapFormat = check_fields(&[WORKLOADS, NAME, REMEDIATION]);
const NO_LIKELY_MISTAKE: MapFormat = check_fields(&[NAME, REMEDIATION]);
const EACH: MapFormat = check_fields(&[
    Field::optional("workloads", sets::WORKLOADS_TYPE, "The workloads to check."),
    Field::optional("nodes", sets::NODES_TYPE, "The nodes to check."),
    Field::required("match", Type::AnyMap, "The assertion tree."),
    NAME,
    REMEDIATION,
]);

const fn check_fields(fields: &'static [Field]) -> MapFormat {
    MapFormat {
        name: "this check",
        fields,
    }
}

/// How one kind of check is written, and the function that reads it.
pub struct CheckFormat {
    pub description: &'static str,
    pub value_type: Type,
    read: fn(&mut Reader, &YamlNode) -> Option<Rule>,
}

pub fn format(kind: CheckKind) -> CheckFormat {
    match kind {
        CheckKind::Scheduled => CheckFormat {
            description: "The workloads have their pods on these nodes.",
            value_type: Type::Map(&SCHEDULED),
            read: scheduled,
        },
        CheckKind::NotScheduled => CheckFormat {
            description: "No pod is on these nodes, and none could be.",
            value_type: Type::Map(&NOT_SCHEDULED),
            read: not_scheduled,
        },
        CheckKind::EverythingScheduled => CheckFormat {
            description: "Every workload wants a pod, and all its pods are bound.",
            value_type: Type::Map(&EVERYTHING_SCHEDULED),
            read: everything_scheduled,
        },
        CheckKind::SingleAdvertiser => CheckFormat {
            description: "Each node has exactly one advertiser of the resource.",
            value_type: Type::Map(&SINGLE_ADVERTISER),
            read: single_advertiser,
        },
        CheckKind::Allocates => CheckFormat {
            description: "A pod that asks for one device runs on each node.",
            value_type: Type::Map(&ALLOCATES),
            read: allocates,
        },
        CheckKind::NodeLabel => CheckFormat {
            description: "Each node has a label, or lacks it.",
            value_type: Type::Map(&NODE_LABEL),
            read: node_label,
        },
        CheckKind::NodeCount => CheckFormat {
            description: "There are this many of the nodes.",
            value_type: Type::Map(&NODE_COUNT),
            read: node_count,
        },
        CheckKind::ValuesConsumed => CheckFormat {
            description: "Every Helm value is read, and the API server kept every field.",
            value_type: Type::Map(&VALUES_CONSUMED),
            read: values_consumed,
        },
        CheckKind::RolledOut => CheckFormat {
            description: "All pods are of the newest template, and Ready.",
            value_type: Type::Map(&ROLLED_OUT),
            read: rolled_out,
        },
        CheckKind::Undisturbed => CheckFormat {
            description: "No pod was deleted, evicted or preempted since the last `expect`.",
            value_type: Type::Map(&UNDISTURBED),
            read: undisturbed,
        },
        CheckKind::NoLikelyMistake => CheckFormat {
            description: "None of the mistakes that `landfall try` looks for.",
            value_type: Type::Map(&NO_LIKELY_MISTAKE),
            read: |_, _| Some(Rule::NoLikelyMistake),
        },
        CheckKind::Match => CheckFormat {
            description: "Some object matches this assertion tree.",
            // Its keys are those of the tree.
            value_type: Type::AnyMap,
            read: any_matches,
        },
        CheckKind::Each => CheckFormat {
            description: "Every one of the workloads or nodes matches the assertion tree.",
            value_type: Type::Map(&EACH),
            read: each,
        },
    }
}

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

/// Says why `landfall check`, which reads a cluster once, can't judge a kind of check.
pub fn why_unfit_for_read_only(kind: CheckKind) -> Option<&'static str> {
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
        | CheckKind::NodeLabel
        | CheckKind::NodeCount
        | CheckKind::ValuesConsumed
        | CheckKind::RolledOut
        | CheckKind::NoLikelyMistake
        | CheckKind::Match
        | CheckKind::Each => None,
    }
}

fn rolled_out(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    Some(Rule::RolledOut {
        workloads: workloads(reader, fields)?,
    })
}

fn undisturbed(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    Some(Rule::Undisturbed {
        workloads: workloads(reader, fields)?,
    })
}

fn any_matches(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    let json = trees::assertion(
        reader,
        &fields.without(&["name", "remediation"]),
        Usage::Check,
    )?;
    let tree = Tree::parse(&json).ok()?;
    let lookup = Lookup::for_tree(&json, &Scope::default()).ok().flatten();
    let lookup = reader.accept(
        fields,
        lookup.ok_or(
            "`match` needs `apiVersion` and `kind`, and plain text for what finds its objects"
                .into(),
        ),
    )?;
    Some(Rule::Match { lookup, tree })
}

fn each(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    let json = reader
        .required(fields, "match")
        .and_then(|tree| trees::assertion(reader, tree, Usage::Check));
    let subjects = match (fields.get("workloads"), fields.get("nodes")) {
        (Some(set), None) => Subjects::Workloads(sets::workloads(reader, set)?),
        (None, Some(set)) => Subjects::Nodes(sets::nodes(reader, set)?),
        _ => {
            return reader.accept(
                fields,
                Err("`each` has either `workloads` or `nodes`".into()),
            );
        }
    };
    Some(Rule::Each {
        subjects,
        tree: Tree::parse(&json?).ok()?,
    })
}

fn scheduled(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    let [only, ready] = ["only", "ready"].map(|key| reader.flag(fields, key).unwrap_or(false));
    let (workloads, nodes) = workloads_and_nodes(reader, fields)?;
    Some(Rule::Scheduled {
        workloads,
        nodes,
        only,
        ready,
    })
}

fn not_scheduled(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    let because = fields.get("because").and_then(|node| {
        let text = reader.text(node)?;
        reader.accept(node, Reason::parse_one_of(text, Reason::PLACEMENT_BLOCKERS))
    });
    let (workloads, nodes) = workloads_and_nodes(reader, fields)?;
    Some(Rule::NotScheduled {
        workloads,
        nodes,
        because,
    })
}

fn everything_scheduled(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    Some(Rule::EverythingScheduled {
        except: reader.each(fields.get("except"), sets::workload_item),
    })
}

fn node_count(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    let [min, max] = ["min", "max"].map(|key| reader.number(fields.get(key)?, 0..=1_000_000));
    match (min, max) {
        (None | Some(0), None) if fields.get("max").is_none() => reader.reject(
            fields,
            "`nodeCount` needs a `max`, or a `min` above 0, or it could never fail",
        ),
        (Some(min), Some(max)) if min > max => reader.reject(fields, "`min` is above `max`"),
        _ => {}
    }
    let nodes = reader
        .required(fields, "nodes")
        .and_then(|node| sets::nodes(reader, node))?;
    Some(Rule::NodeCount {
        nodes,
        min: min.unwrap_or(0),
        max,
    })
}

fn values_consumed(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    Some(Rule::ValuesConsumed {
        except: reader.each(fields.get("except"), |reader, path| {
            reader.text(path).map(String::from)
        }),
    })
}

fn single_advertiser(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    let by = fields.get("by").and_then(|node| match node.text() {
        Some("host") => Some(Advertiser::Host),
        _ => sets::workloads(reader, node).map(Advertiser::Workloads),
    });
    let (resource, nodes) = resource_and_nodes(reader, fields)?;
    Some(Rule::SingleAdvertiser {
        resource,
        nodes,
        by,
    })
}

fn allocates(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    let (resource, nodes) = resource_and_nodes(reader, fields)?;
    let request = match (fields.get("deviceClass"), fields.get("resource")) {
        (None, _) => Request::Resource(resource),
        (Some(class), None) => Request::DeviceClass(reader.text(class)?.into()),
        (Some(class), Some(_)) => {
            return reader.accept(
                class,
                Err("`allocates` has either `resource` or `deviceClass`".into()),
            );
        }
    };
    Some(Rule::Allocates { request, nodes })
}

fn node_label(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    let nodes = reader
        .required(fields, "nodes")
        .and_then(|node| sets::nodes(reader, node));
    let rule = reader
        .required(fields, "rule")
        .and_then(|node| reader.parsed(node));
    Some(Rule::NodeLabel {
        nodes: nodes?,
        rule: rule?,
    })
}

fn workloads(reader: &mut Reader, fields: &YamlNode) -> Option<WorkloadSet> {
    reader
        .required(fields, "workloads")
        .and_then(|node| sets::workloads(reader, node))
}

fn workloads_and_nodes(reader: &mut Reader, fields: &YamlNode) -> Option<(WorkloadSet, NodeSet)> {
    let workloads = workloads(reader, fields);
    let nodes = reader
        .required(fields, "nodes")
        .and_then(|node| sets::nodes_for_workloads(reader, node));
    workloads.zip(nodes)
}

fn resource_and_nodes(reader: &mut Reader, fields: &YamlNode) -> Option<(String, NodeSet)> {
    let resource = fields
        .get("resource")
        .map_or(Some(DEFAULT_RESOURCE.into()), |node| {
            reader.valid(node, validate_resource)
        });
    let nodes = fields
        .get("nodes")
        .map_or(Some(Set::from_item(NodeItem::Name("gpu".into()))), |node| {
            sets::nodes(reader, node)
        });
    resource.zip(nodes)
}
