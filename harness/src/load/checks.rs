//! Reads the checks of an `expect` step.

use super::reader::{Reader, Shape};
use super::sets;
use super::trees::{self, Usage};
use crate::k8s::labels::validate_resource;
use crate::model::assertion::{Lookup, Scope, Tree};
use crate::model::plan::{
    Advertiser, Check, NodeItem, NodeSet, Reason, Request, Rule, Set, Subjects, WorkloadSet,
};
use crate::util::yaml::YamlNode;

const DEFAULT_RESOURCE: &str = "nvidia.com/gpu";

const CHECK: Shape = Shape {
    name: "a check",
    keys: &[
        "scheduled",
        "notScheduled",
        "everythingScheduled",
        "singleAdvertiser",
        "allocates",
        "nodeLabel",
        "nodeCount",
        "valuesConsumed",
        "rolledOut",
        "undisturbed",
        "noLikelyMistake",
        "match",
        "each",
    ],
};

type ReadRule = fn(&mut Reader, &YamlNode) -> Option<Rule>;

pub fn read(reader: &mut Reader, node: &YamlNode) -> Option<Check> {
    let (key, fields) = reader.choice(node, &CHECK)?;
    let (keys, read_rule): (&[&str], ReadRule) = match key.text()? {
        "scheduled" => (
            &["workloads", "nodes", "only", "ready", "name", "remediation"],
            scheduled,
        ),
        "notScheduled" => (
            &["workloads", "nodes", "because", "name", "remediation"],
            not_scheduled,
        ),
        "everythingScheduled" => (&["except", "name", "remediation"], everything_scheduled),
        "singleAdvertiser" => (
            &["resource", "nodes", "by", "name", "remediation"],
            single_advertiser,
        ),
        "rolledOut" => (&["workloads", "name", "remediation"], |reader, fields| {
            Some(Rule::RolledOut {
                workloads: workloads(reader, fields)?,
            })
        }),
        "undisturbed" => (&["workloads", "name", "remediation"], |reader, fields| {
            Some(Rule::Undisturbed {
                workloads: workloads(reader, fields)?,
            })
        }),
        "match" => (&[], any_matches),
        "each" => (
            &["workloads", "nodes", "match", "name", "remediation"],
            each,
        ),
        "noLikelyMistake" => (&["name", "remediation"], |_, _| Some(Rule::NoLikelyMistake)),
        "allocates" => (
            &["resource", "deviceClass", "nodes", "name", "remediation"],
            allocates,
        ),
        "nodeCount" => (&["nodes", "min", "max", "name", "remediation"], node_count),
        "valuesConsumed" => (&["except", "name", "remediation"], values_consumed),
        _ => (&["nodes", "rule", "name", "remediation"], node_label),
    };
    // The keys of `match` are those of its tree.
    if !keys.is_empty() {
        reader.map(
            fields,
            &Shape {
                name: "this check",
                keys,
            },
        )?;
    }
    Some(Check {
        name: reader.optional_text(fields, "name"),
        remediation: reader.optional_text(fields, "remediation"),
        location: key.span.location(),
        rule: read_rule(reader, fields)?,
    })
}

fn any_matches(reader: &mut Reader, fields: &YamlNode) -> Option<Rule> {
    let json = trees::assertion(
        reader,
        &fields.without(&["name", "remediation"]),
        Usage::Check,
    )?;
    let tree = Tree::parse(&json).ok()?;
    let lookup = Lookup::of(&json, &Scope::default()).ok().flatten();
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
        reader.accept(node, Reason::among(text, Reason::KEEPING_AWAY))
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
        .map_or(Some(Set::of(NodeItem::Name("gpu".into()))), |node| {
            sets::nodes(reader, node)
        });
    resource.zip(nodes)
}
