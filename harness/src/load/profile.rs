//! Reads a provider's profile: one that is built in, or a user's file.

use std::path::Path;

use super::format::KnownKeys;
use super::reader::Reader;
use super::{API_VERSION, cluster, manifests};
use crate::k8s::labels::{validate_key, validate_resource, validate_value};
use crate::model::plan::{HostService, NodeFact, NodePlan, NodeScope, Profile};
use crate::util::text::{joined, nearest};
use crate::util::yaml::{self, Problem, Source, YamlNode};

pub const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/profiles.rs"));

const PROFILE: KnownKeys = KnownKeys {
    name: "a profile",
    keys: &[
        "apiVersion",
        "kind",
        "name",
        "description",
        "product",
        "facts",
        "typical",
    ],
};
const FACT: KnownKeys = KnownKeys {
    name: "a fact",
    keys: &[
        "source",
        "inferred",
        "nodes",
        "vendor",
        "besideOtherNodes",
        "labels",
        "taints",
        "admission",
        "hostService",
        "objects",
    ],
};
const HOST_SERVICE: KnownKeys = KnownKeys {
    name: "`hostService`",
    keys: &["resource", "selector"],
};
const AUDIENCES: [(&str, NodeScope); 3] = [
    ("workers", NodeScope::Workers),
    ("gpu", NodeScope::Gpu),
    ("control-plane", NodeScope::ControlPlane),
];

/// The profile that a flag names.
pub fn named(name: &str) -> Result<Profile, Vec<Problem>> {
    let mut reader = Reader::default();
    let profile = read(&mut reader, name, Path::new(""), None);
    reader.finish(profile.unwrap_or_default())
}

/// `mention` is where the user named it.
pub fn read(
    reader: &mut Reader,
    name: &str,
    home: &Path,
    mention: Option<&YamlNode>,
) -> Option<Profile> {
    let problem = |message| Problem {
        message,
        span: mention.map(|node| node.span.clone()),
    };
    let documents = match BUILT_IN.iter().find(|(own, _)| *own == name) {
        None if name == "plain" => return Some(Profile::default()),
        Some((name, text)) => {
            yaml::documents(&Source::new(format!("the {name} profile"), "", *text))
        }
        None if home.join(name).is_file() => Ok(reader.file(&home.join(name), mention)?),
        None => {
            let known = || {
                ["plain"]
                    .into_iter()
                    .chain(BUILT_IN.iter().map(|(name, _)| *name))
            };
            let hint = nearest(name, known())
                .map(|close| format!(" Did you mean `{close}`?"))
                .unwrap_or_default();
            Err(problem(format!(
                "`{name}` is neither a file nor one of the profiles: {}.{hint}",
                joined(known(), ", ")
            )))
        }
    };
    match &documents.map_err(|problem| reader.report(problem)).ok()?[..] {
        [own]
            if (own.get_text("apiVersion"), own.get_text("kind"))
                == (Some(API_VERSION), Some("Profile")) =>
        {
            Some(fields(reader, own))
        }
        _ => {
            reader.report(problem(format!(
                "{name} must hold one document with `apiVersion: {API_VERSION}` and `kind: Profile`"
            )));
            None
        }
    }
}

fn fields(reader: &mut Reader, document: &YamlNode) -> Profile {
    reader.refuse_duplicate_keys(document);
    reader.map(document, &PROFILE);
    let mut profile = Profile {
        product: document
            .get("product")
            .and_then(|product| reader.valid(product, validate_value)),
        typical_nodes: document
            .get("typical")
            .and_then(|groups| groups.to_json().ok())
            .unwrap_or_default(),
        ..Profile::default()
    };
    let facts = reader.required(document, "facts");
    for fact in reader.each(facts, |reader, fact| reader.map(fact, &FACT)) {
        if fact.get("source").is_none() && fact.get("inferred").is_none() {
            reader.reject(
                fact,
                "a fact needs its `source`, or `inferred` with the grounds for it",
            );
        }
        profile.api_server = cluster::admission(reader, fact.get("admission"), profile.api_server);
        profile.node_facts.push(node_fact(reader, fact));
        profile
            .host_services
            .extend(reader.each(fact.get("hostService"), host_service));
        profile
            .objects
            .extend(manifests::inline(reader, fact.get("objects")));
    }
    profile
}

fn node_fact(reader: &mut Reader, fact: &YamlNode) -> NodeFact {
    let sample = NodePlan {
        product: Some("p".into()),
        ..cluster::plain("g")
    };
    let labels = reader
        .entries(fact.get("labels"))
        .iter()
        .filter_map(|(key, value)| {
            let [key, value] = [
                (key, validate_key as fn(&str) -> _),
                (value, validate_value),
            ]
            .map(|(node, validate)| {
                let text = if node.is_null() {
                    ""
                } else {
                    reader.text(node)?
                };
                reader.accept(
                    node,
                    validate(&sample.fill_placeholders(text)).map(|()| text.to_owned()),
                )
            });
            key.zip(value)
        });
    NodeFact {
        labels: labels.collect(),
        nodes: fact
            .get("nodes")
            .and_then(|name| reader.named(name, "set of nodes", &AUDIENCES))
            .unwrap_or_default(),
        vendor: fact
            .get("vendor")
            .and_then(|name| cluster::vendor(reader, name)),
        needs_workers_without_gpus: reader.flag(fact, "besideOtherNodes").unwrap_or(false),
        taints: cluster::taints(reader, fact.get("taints")),
    }
}

fn host_service(reader: &mut Reader, fields: &YamlNode) -> Option<HostService> {
    reader.map(fields, &HOST_SERVICE)?;
    let selector = fields
        .get("selector")
        .and_then(|selector| reader.parsed(selector));
    let resource = reader.required(fields, "resource")?;
    Some(HostService {
        resource: reader.valid(resource, validate_resource)?,
        selector,
    })
}

/// Gives a group of nodes what its provider would. What the scenario says of it stays.
pub fn dress(group: &mut NodePlan, fields: &YamlNode, profile: &Profile, has_other_nodes: bool) {
    group.product = group.product.take().or(profile.product.clone());
    for fact in &profile.node_facts {
        if !fact.applies_to(group, has_other_nodes) {
            continue;
        }
        for (key, value) in &fact.labels {
            let (key, value) = (group.fill_placeholders(key), group.fill_placeholders(value));
            group.labels.entry(key).or_insert(value);
        }
        if fields.get("taints").is_none() {
            group
                .taints
                .retain(|own| !fact.taints.iter().any(|new| new.replaces(own)));
            group.taints.extend(fact.taints.iter().cloned());
        }
    }
    if fields.get("advertises").is_none() {
        group.host_services =
            HostService::resources_on_node(&profile.host_services, &group.labels, group.gpus);
    }
}
