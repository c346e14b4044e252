//! Stands in for the CRDs of other add-ons, in a `gitops` step or a scenario that has `assumeCrds`.

use serde_json::{Value, json};

use crate::cluster::client::api::{Api, if_found};
use crate::cluster::client::discovery::resources;
use crate::model::observation::ADD_ONS;
use crate::run::steps::context::StepContext;
use crate::run::steps::objects::crds;
use crate::util::error::Result;
use crate::util::json::items;

/// The kinds whose CRDs may be assumed.
#[derive(Clone, Copy, PartialEq)]
pub enum Assumed {
    None,
    OfAddOns,
    /// What `only` has left out could define any kind.
    Any,
}

/// Creates a CRD that accepts any object of a kind that the cluster lacks, if the case allows that
/// and the kind is a known add-on's. Returns whether it did.
pub async fn assume(context: &mut StepContext<'_>, api_version: &str, kind: &str) -> Result<bool> {
    let case = context.case;
    let (group, version) = api_version.split_once('/').unwrap_or_default();
    let scope = ADD_ONS.scope_of(group, kind);
    // The operator's own kinds are what is being tested.
    let may_be_left_out =
        group.contains('.') && !group.ends_with("nvidia.com") && !group.ends_with("argoproj.io");
    let scope = match context.assumed_crds {
        Assumed::None => None,
        Assumed::Any if may_be_left_out => scope.or(Some("Namespaced")),
        Assumed::Any | Assumed::OfAddOns => scope,
    };
    let Some(scope) = scope.filter(|_| !case.is_strict) else {
        return Ok(false);
    };
    // An add-on that the scenario does install really lacks the kinds that it does not define.
    if has_real_kinds(context.api(), group).await? {
        return Ok(false);
    }

    let plural = format!("{}{PLURAL_SUFFIX}", kind.to_lowercase());
    let name = format!("{plural}.{group}");
    let definition = json!({
        "metadata": {
            "name": name,
            // A group under k8s.io is refused without this.
            "annotations": {"api-approved.kubernetes.io": "unapproved, assumed by Landfall"},
        },
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "schema": {"openAPIV3Schema": {
                    "type": "object",
                    "x-kubernetes-preserve-unknown-fields": true,
                }},
            }],
        },
    });
    let api = &context.cluster.cache.exempt_api;
    match api.create(crds::DEFINITIONS, &definition).await {
        // The kind is already assumed, in another version.
        Err(error) if error.is_conflict() => return Ok(false),
        reply => reply?,
    };

    let path = format!("{}/{name}", crds::DEFINITIONS);
    let awaited = format!("the API server to serve {kind}");
    context
        .poll(&awaited, async || {
            crds::is_served(context.cluster, &path).await
        })
        .await?;
    context.record.assume(format!(
        "the cluster has the CRD of {kind} ({api_version}), from another add-on"
    ));
    Ok(true)
}

/// A kind's real plural is not known, so a stand-in has one that no real CRD has.
const PLURAL_SUFFIX: &str = "-assumed";

fn is_stand_in(plural: &str) -> bool {
    plural.ends_with(PLURAL_SUFFIX)
}

/// Whether any version of an API group has a kind that was not assumed.
async fn has_real_kinds(api: &Api, group: &str) -> Result<bool> {
    let description: Option<Value> = if_found(api.get(&format!("/apis/{group}")).await)?;
    for version in items(&description.unwrap_or_default()["versions"]) {
        let served = resources(api, version["groupVersion"].as_str().unwrap_or_default()).await?;
        if served.iter().any(|resource| !is_stand_in(&resource.plural)) {
            return Ok(true);
        }
    }
    Ok(false)
}
