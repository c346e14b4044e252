//! Tells whether aggregated ClusterRoles have the rules of their parts.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::cluster::client::api::Api;
use crate::k8s::labels::Labels;
use crate::k8s::objects::Meta;
use crate::k8s::selector::Requirement;
use crate::util::error::Result;

const CLUSTER_ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClusterRole {
    metadata: Meta,
    rules: Option<Vec<Value>>,
    aggregation_rule: Option<AggregationRule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AggregationRule {
    cluster_role_selectors: Vec<LabelSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LabelSelector {
    match_labels: BTreeMap<String, String>,
    match_expressions: Vec<Requirement>,
}

impl LabelSelector {
    fn matches(&self, labels: &Labels) -> bool {
        let mut pairs = self.match_labels.iter();
        pairs.all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|own| own.matches(labels))
    }
}

impl ClusterRole {
    fn has_rules_of(&self, part: &Self) -> bool {
        let rules = self.rules.as_deref().unwrap_or_default();
        part.rules.iter().flatten().all(|rule| rules.contains(rule))
    }

    fn aggregates(&self, part: &Self) -> bool {
        let rule = self.aggregation_rule.iter();
        rule.flat_map(|rule| &rule.cluster_role_selectors)
            .any(|selector| selector.matches(&part.metadata.labels))
    }
}

/// Whether every aggregated ClusterRole has the rules of all its parts.
pub async fn are_aggregated(api: &Api) -> Result<bool> {
    let mut roles: Vec<ClusterRole> = Vec::new();
    let add = |item: &str| serde_json::from_str(item).map(|role| roles.push(role));
    api.list(CLUSTER_ROLES, add).await?;

    Ok(roles.iter().all(|role| {
        let mut parts = roles.iter().filter(|part| role.aggregates(part));
        parts.all(|part| role.has_rules_of(part))
    }))
}
