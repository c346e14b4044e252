//! The generator `clusters`, as far as the repository has Argo CD's cluster Secrets.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::template::flatten;
use super::{LOCAL_CLUSTER, LOCAL_SERVER};
use crate::gitops::flux::config_data;
use crate::gitops::objects::{name_of, refuse_other_keys, required_text};
use crate::gitops::{Resolver, Result, refuse};
use crate::k8s::selector::Selector;
use crate::util::text::abbreviated_list;
use crate::util::yaml::YamlNode;

const SECRET_TYPE: &str = "argocd.argoproj.io/secret-type";

impl Resolver<'_> {
    /// Returns the parameters of each cluster that the generator selects.
    pub(super) fn read_clusters(&mut self, settings: &YamlNode) -> Result<Vec<Value>> {
        refuse_other_keys(
            Some(settings),
            "the generator `clusters`",
            "selector values template",
        )?;
        let mut clusters = BTreeMap::new();
        for secret in self.search_repository("Secret", SECRET_TYPE) {
            let cluster = describe_cluster(&secret)?;
            if cluster["metadata"]["labels"][SECRET_TYPE] == "cluster"
                && cluster["server"].is_string()
            {
                clusters.insert(name_of(&secret).to_owned(), cluster);
            }
        }
        self.assumptions.push(match clusters.len() {
            0 => "Argo CD manages no cluster but its own".into(),
            _ => format!(
                "Argo CD's clusters are those of the repository's Secrets: {}",
                abbreviated_list(clusters.keys())
            ),
        });

        let mut selected: Vec<Value> = clusters.into_values().collect();
        let Some(field) = settings
            .get("selector")
            .filter(|own| !own.entries().is_empty())
        else {
            if selected
                .iter()
                .all(|cluster| cluster["server"] != LOCAL_SERVER)
            {
                selected.push(json!({"name": LOCAL_CLUSTER, "nameNormalized": LOCAL_CLUSTER, "server": LOCAL_SERVER, "project": ""}));
            }
            return Ok(selected);
        };
        if selected.is_empty() {
            return refuse(
                field,
                "the generator `clusters` is not supported with a selector, unless the repository has Argo CD's cluster Secrets",
            );
        }
        let selector = read_selector(field)?;
        selected.retain(|cluster| selector.matches(&flatten(&cluster["metadata"]["labels"])));
        Ok(selected)
    }
}

fn describe_cluster(secret: &YamlNode) -> Result<Value> {
    let data = config_data(secret);
    let field = |key: &str| data.get(key)?.as_ref().ok()?.text();
    let name = field("name").unwrap_or_default();
    let mut metadata = json!({});
    for key in ["labels", "annotations"] {
        metadata[key] = secret
            .at(&format!("metadata.{key}"))
            .map_or(Ok(json!({})), YamlNode::to_json)?;
    }
    Ok(json!({
        "name": name,
        "nameNormalized": normalize(name),
        "server": field("server"),
        "project": field("project").unwrap_or_default(),
        "metadata": metadata,
    }))
}

pub fn read_selector(field: &YamlNode) -> Result<Selector> {
    let mut terms = Vec::new();
    for (key, value) in field.get("matchLabels").map_or(&[][..], YamlNode::entries) {
        terms.push(format!(
            "{}={}",
            key.text().unwrap_or_default(),
            value.text().unwrap_or_default()
        ));
    }
    for expression in field.items_at("matchExpressions") {
        let key = required_text(expression, "key")?;
        let values: Vec<&str> = expression
            .items_at("values")
            .iter()
            .filter_map(YamlNode::text)
            .collect();
        terms.push(match required_text(expression, "operator")? {
            "Exists" => key.into(),
            "DoesNotExist" => format!("!{key}"),
            operator => format!("{key} {} ({})", operator.to_lowercase(), values.join(",")),
        });
    }
    terms
        .join(",")
        .parse()
        .or_else(|message: String| refuse(field, message))
}

/// Makes a name valid for Kubernetes, as Argo CD does.
pub fn normalize(name: &str) -> String {
    let replaced = name
        .to_lowercase()
        .replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    replaced.trim_matches(['-', '.']).into()
}
