//! Reads a provider's profile, which is either built in or a user's file, and applies it to nodes.
//!
//! A profile only supplies defaults. It never overrides what a scenario says about a node.

use std::path::Path;

use crate::k8s::labels::{Labels, validate_key, validate_resource, validate_value};
use crate::load::format::KnownKeys;
use crate::load::reader::Reader;
use crate::load::{API_VERSION, cluster, manifests};
use crate::model::plan::{HostService, NodeFact, NodePlan, NodeScope, Profile};
use crate::util::text::nearest;
use crate::util::yaml::{self, Problem, Source, YamlNode};

/// The name and YAML text of each profile in `clusters/profiles`, as listed by the build script.
pub const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/profiles.rs"));

/// The name of the profile that adds nothing.
const EMPTY_PROFILE: &str = "plain";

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

const NODE_SCOPES: [(&str, NodeScope); 3] = [
    ("workers", NodeScope::Workers),
    ("gpu", NodeScope::Gpu),
    ("control-plane", NodeScope::ControlPlane),
];

/// Loads the profile that a command-line flag names.
pub fn load_by_name(name: &str) -> Result<Profile, Vec<Problem>> {
    let mut reader = Reader::default();
    let profile = read(&mut reader, name, Path::new(""), None);
    reader.finish(profile.unwrap_or_default())
}

/// Reads the built-in profile called `name`, or else the file at that path, relative to `home`.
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

    let path = home.join(name);
    let built_in = BUILT_IN.iter().find(|(known, _)| *known == name);
    let documents = if let Some((_, text)) = built_in {
        let source = Source::new(format!("the {name} profile"), "", *text);
        yaml::documents(&source)
            .map_err(|problem| reader.report(problem))
            .ok()?
    } else if name == EMPTY_PROFILE {
        return Some(Profile::default());
    } else if path.is_file() {
        reader.file(&path, mention)?
    } else {
        reader.report(problem(describe_unknown_profile(name)));
        return None;
    };

    if let [document] = &documents[..]
        && document.get_text("apiVersion") == Some(API_VERSION)
        && document.get_text("kind") == Some("Profile")
    {
        return Some(read_document(reader, document));
    }
    reader.report(problem(format!(
        "{name} must hold one document with `apiVersion: {API_VERSION}` and `kind: Profile`"
    )));
    None
}

fn describe_unknown_profile(name: &str) -> String {
    let mut known_names = vec![EMPTY_PROFILE];
    known_names.extend(BUILT_IN.iter().map(|(known, _)| *known));

    let hint = match nearest(name, known_names.iter().copied()) {
        Some(similar) => format!(" Did you mean `{similar}`?"),
        None => String::new(),
    };
    let list = known_names.join(", ");
    format!("`{name}` is neither a file nor one of the profiles: {list}.{hint}")
}

fn read_document(reader: &mut Reader, document: &YamlNode) -> Profile {
    reader.reject_duplicate_keys(document);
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

        profile.api_server =
            cluster::read_admission(reader, fact.get("admission"), profile.api_server);
        profile.node_facts.push(read_node_fact(reader, fact));

        let host_services = reader.each(fact.get("hostService"), read_host_service);
        profile.host_services.extend(host_services);

        let objects = manifests::read_inline(reader, fact.get("objects"));
        profile.objects.extend(objects);
    }
    profile
}

/// Reads the labels and taints of a fact, and which nodes get them.
fn read_node_fact(reader: &mut Reader, fact: &YamlNode) -> NodeFact {
    NodeFact {
        labels: read_label_templates(reader, fact.get("labels")),
        nodes: fact
            .get("nodes")
            .and_then(|scope| reader.named(scope, "set of nodes", &NODE_SCOPES))
            .unwrap_or_default(),
        vendor: fact
            .get("vendor")
            .and_then(|vendor| cluster::read_vendor(reader, vendor)),
        needs_workers_without_gpus: reader.flag(fact, "besideOtherNodes").unwrap_or(false),
        taints: cluster::read_taints(reader, fact.get("taints")),
    }
}

/// Reads labels whose keys and values may hold placeholders, such as `{group}`.
fn read_label_templates(reader: &mut Reader, field: Option<&YamlNode>) -> Labels {
    let mut labels = Labels::new();
    for (key, value) in reader.entries(field) {
        let key = read_template(reader, key, validate_key);
        let value = read_template(reader, value, validate_value);
        if let (Some(key), Some(value)) = (key, value) {
            labels.insert(key, value);
        }
    }
    labels
}

/// Reads text that must be valid once its placeholders are filled in, and returns it unfilled.
/// Null is read as empty text.
fn read_template(
    reader: &mut Reader,
    field: &YamlNode,
    validate: fn(&str) -> Result<(), String>,
) -> Option<String> {
    let template = if field.is_null() {
        ""
    } else {
        reader.text(field)?
    };

    let sample_node = NodePlan {
        product: Some("p".into()),
        ..cluster::default_node("g")
    };
    reader.accept(field, validate(&sample_node.fill_placeholders(template)))?;
    Some(template.to_owned())
}

fn read_host_service(reader: &mut Reader, fields: &YamlNode) -> Option<HostService> {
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

/// Gives a group of nodes the GPU model, labels, taints and host services that its provider would.
///
/// `fields` is the map that declares the group, and takes precedence. Its labels override the
/// profile's one by one, while its `taints` and `advertises` replace the profile's altogether.
pub fn apply_to_group(
    profile: &Profile,
    group: &mut NodePlan,
    fields: &YamlNode,
    has_workers_without_gpus: bool,
) {
    if group.product.is_none() {
        group.product = profile.product.clone();
    }

    for fact in &profile.node_facts {
        if !fact.applies_to(group, has_workers_without_gpus) {
            continue;
        }
        for (key, value) in &fact.labels {
            let key = group.fill_placeholders(key);
            let value = group.fill_placeholders(value);
            group.labels.entry(key).or_insert(value);
        }
        if fields.get("taints").is_none() {
            group
                .taints
                .retain(|old| !fact.taints.iter().any(|new| new.replaces(old)));
            group.taints.extend(fact.taints.iter().cloned());
        }
    }

    if fields.get("advertises").is_none() {
        group.host_services =
            HostService::resources_on_node(&profile.host_services, &group.labels, group.gpus);
    }
}
