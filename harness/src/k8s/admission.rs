//! Amends a scenario's admission webhooks and policies, and removes the amendments again.
//!
//! Landfall adds two things: a condition that exempts its own requests, and its certificate
//! authority. The API server has no setting that exempts a user from admission, or that makes it
//! trust an authority other than a webhook's own, so both have to be written into the objects.

use std::net::{IpAddr, Ipv4Addr};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::Uri;
use serde_json::{Value, json};

/// The API group of webhook configurations and admission policies.
pub const GROUP: &str = "admissionregistration.k8s.io";
const CRD_GROUP: &str = "apiextensions.k8s.io";

/// The user that Landfall impersonates when it writes as a kubelet or a probe.
pub const EXEMPT_USER: &str = "system:landfall";
/// The scheduler's user name.
pub const SCHEDULER: &str = "system:kube-scheduler";

/// The namespace of probe pods. It exists on every cluster, and nobody puts workloads or quotas
/// there.
pub const PROBE_NAMESPACE: &str = "kube-public";
/// The prefix of each probe pod's name.
pub const PROBE_PREFIX: &str = "landfall-probe-";
/// The label of probe pods, which Landfall creates to see how the cluster responds. They are not
/// workloads.
pub const PROBE_LABEL: &str = "landfall/probe";

/// The name of the match condition that Landfall adds.
const EXEMPTION_CONDITION_NAME: &str = "landfall/not-exempt";
/// Everything after this line in a `caBundle` was added by Landfall.
const CA_BUNDLE_MARKER: &str = "\n# Added by Landfall\n";

/// The users of the control plane, apart from the controllers' ServiceAccounts. Those are
/// recognised by [`CONTROLLER_USER_PREFIX`] and [`CONTROLLER_USER_SUFFIX`].
const CONTROL_PLANE_USERS: [&str; 4] = [
    "system:apiserver",
    "system:kube-controller-manager",
    SCHEDULER,
    "system:serviceaccount:kube-system:generic-garbage-collector",
];
const CONTROLLER_USER_PREFIX: &str = "system:serviceaccount:kube-system:";
const CONTROLLER_USER_SUFFIX: &str = "-controller";

/// The phrases by which the API server reports that a webhook or a policy stopped a request.
const DENIAL_PHRASES: [&str; 3] = [
    "failed calling webhook",
    "admission webhook",
    "denied request",
];

/// Whether `user` is a component or a built-in controller of the control plane.
pub fn is_control_plane(user: &str) -> bool {
    CONTROL_PLANE_USERS.contains(&user)
        || (user.starts_with(CONTROLLER_USER_PREFIX) && user.ends_with(CONTROLLER_USER_SUFFIX))
}

/// Whether an error message from the API server says that a webhook or a policy stopped a request.
pub fn is_admission_denial(message: &str) -> bool {
    DENIAL_PHRASES.iter().any(|phrase| message.contains(phrase))
}

/// Adds the exemption to each webhook or policy in `object`, and makes each webhook trust the
/// certificate `authority_pem`, unless `is_really_called` accepts its `clientConfig`. Any earlier
/// amendments are replaced.
pub fn amend(object: &mut Value, authority_pem: &str, is_really_called: impl Fn(&Value) -> bool) {
    strip_amendments(object);
    for spec in webhook_and_policy_specs(object) {
        add_exemption(spec);
    }
    for client_config in client_configs(object) {
        if !is_really_called(client_config) {
            add_authority(client_config, authority_pem);
        }
    }
}

/// Undoes [`amend`], so that a check sees the object as the scenario wrote it.
pub fn strip_amendments(object: &mut Value) {
    for spec in webhook_and_policy_specs(object) {
        remove_exemption(spec);
    }
    for client_config in client_configs(object) {
        remove_authority(client_config);
    }
}

fn add_exemption(spec: &mut Value) {
    let condition = json!({
        "name": EXEMPTION_CONDITION_NAME,
        "expression": not_exempt_expression(),
    });
    push_to_list(spec, "matchConditions", condition);

    // A policy whose parameters are missing denies a request before it evaluates any condition,
    // but after it applies its object selector. So the selector has to exclude the probes too.
    if spec["paramKind"].is_object() {
        let selector = &mut spec["matchConstraints"]["objectSelector"];
        push_to_list(selector, "matchExpressions", not_probe_requirement());
    }
}

fn remove_exemption(spec: &mut Value) {
    remove_from_list(spec, "matchConditions", |condition| {
        condition["name"] == EXEMPTION_CONDITION_NAME
    });
    if let Some(selector) = spec.pointer_mut("/matchConstraints/objectSelector") {
        remove_from_list(selector, "matchExpressions", |requirement| {
            *requirement == not_probe_requirement()
        });
    }
}

/// Returns a CEL expression that is false for the requests that admission must not see.
///
/// Those are Landfall's own requests, those about its probe pods, and the control plane's
/// bookkeeping, which settling waits for. A request that creates, binds or deletes a scenario's pod
/// is not among them.
fn not_exempt_expression() -> String {
    let user = "request.userInfo.username";
    let is_landfall = format!("{user} == '{EXEMPT_USER}'");
    let is_probe = format!(
        "has(request.namespace) && request.namespace == '{PROBE_NAMESPACE}' \
         && has(request.name) && request.name.startsWith('{PROBE_PREFIX}')"
    );
    let is_control_plane = format!(
        "{user} in {CONTROL_PLANE_USERS:?} \
         || {user}.startsWith('{CONTROLLER_USER_PREFIX}') \
         && {user}.endsWith('{CONTROLLER_USER_SUFFIX}')"
    );
    let is_bookkeeping = "has(request.subResource) \
         && request.subResource in ['status', 'finalize'] \
         || request.resource.resource in \
         ['nodes', 'serviceaccounts', 'controllerrevisions', 'events', 'leases'] \
         || request.resource.resource == 'pods' && request.operation == 'UPDATE'";

    format!("!({is_landfall} || {is_probe} || ({is_control_plane}) && ({is_bookkeeping}))")
}

/// Returns the label selector requirement that excludes probe pods.
fn not_probe_requirement() -> Value {
    json!({"key": PROBE_LABEL, "operator": "DoesNotExist"})
}

/// Appends `item` to the list in `parent[field]`, creating the list if necessary.
fn push_to_list(parent: &mut Value, field: &str, item: Value) {
    match parent[field].as_array_mut() {
        Some(items) => items.push(item),
        None => parent[field] = json!([item]),
    }
}

/// Removes items from the list in `parent[field]`, and then the field if the list is empty.
fn remove_from_list(parent: &mut Value, field: &str, should_remove: impl Fn(&Value) -> bool) {
    let Some(items) = parent.get_mut(field).and_then(Value::as_array_mut) else {
        return;
    };
    items.retain(|item| !should_remove(item));

    if items.is_empty()
        && let Some(fields) = parent.as_object_mut()
    {
        fields.remove(field);
    }
}

fn add_authority(client_config: &mut Value, authority_pem: &str) {
    // A webhook on loopback is really called, so it presents its own certificate.
    if client_config["url"].as_str().is_some_and(is_loopback_url) {
        return;
    }
    // Without a bundle, the API server uses its own trust store, which has Landfall's authority.
    let Some(mut bundle) = ca_bundle(client_config) else {
        return;
    };

    bundle.extend_from_slice(CA_BUNDLE_MARKER.as_bytes());
    bundle.extend_from_slice(authority_pem.as_bytes());
    client_config["caBundle"] = BASE64.encode(bundle).into();
}

fn remove_authority(client_config: &mut Value) {
    let Some(bundle) = ca_bundle(client_config) else {
        return;
    };
    let original = original_bundle(&bundle);
    if original != bundle {
        client_config["caBundle"] = BASE64.encode(original).into();
    }
}

/// Returns a decoded `caBundle` without the part that Landfall added.
fn original_bundle(bundle: &[u8]) -> &[u8] {
    let marker = CA_BUNDLE_MARKER.as_bytes();
    let end = bundle
        .windows(marker.len())
        .position(|window| window == marker)
        .unwrap_or(bundle.len());
    &bundle[..end]
}

/// Whether the scenario put a certificate in this decoded `caBundle`, rather than a placeholder.
pub fn contains_certificate(bundle: &[u8]) -> bool {
    String::from_utf8_lossy(original_bundle(bundle)).contains("BEGIN CERTIFICATE")
}

/// Decodes the `caBundle` of a webhook's `clientConfig`. Returns `None` if it is missing, empty or
/// not base64.
pub fn ca_bundle(client_config: &Value) -> Option<Vec<u8>> {
    let encoded = client_config["caBundle"].as_str()?;
    let bundle = BASE64.decode(encoded).ok()?;
    if bundle.is_empty() {
        None
    } else {
        Some(bundle)
    }
}

/// Returns the loopback address that `host` stands for, if any. It never queries DNS.
pub fn loopback_address(host: &str) -> Option<IpAddr> {
    if host.eq_ignore_ascii_case("localhost") {
        return Some(Ipv4Addr::LOCALHOST.into());
    }
    let address: IpAddr = host.trim_matches(['[', ']']).parse().ok()?;
    address.is_loopback().then_some(address)
}

fn is_loopback_url(url: &str) -> bool {
    url.parse::<Uri>()
        .is_ok_and(|url| url.host().and_then(loopback_address).is_some())
}

/// Returns the parts of `object` that take `matchConditions`: the `spec` of a policy, or each
/// webhook of a webhook configuration.
fn webhook_and_policy_specs(object: &mut Value) -> Vec<&mut Value> {
    match kind_in_group(object, GROUP) {
        Some("ValidatingAdmissionPolicy" | "MutatingAdmissionPolicy") => {
            object.get_mut("spec").into_iter().collect()
        }
        Some(_) => webhooks(object).collect(),
        None => vec![],
    }
}

/// Returns the `clientConfig` of each admission webhook in `object`, or of a CRD's conversion
/// webhook.
pub fn client_configs(object: &mut Value) -> Vec<&mut Value> {
    if kind_in_group(object, GROUP).is_some() {
        webhooks(object)
            .filter_map(|webhook| webhook.get_mut("clientConfig"))
            .collect()
    } else if kind_in_group(object, CRD_GROUP).is_some() {
        object
            .pointer_mut("/spec/conversion/webhook/clientConfig")
            .into_iter()
            .collect()
    } else {
        vec![]
    }
}

fn webhooks(configuration: &mut Value) -> impl Iterator<Item = &mut Value> {
    configuration
        .get_mut("webhooks")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
}

/// Returns the kind of `object` if it belongs to the API group `group`.
fn kind_in_group<'a>(object: &'a Value, group: &str) -> Option<&'a str> {
    let (object_group, _version) = object["apiVersion"].as_str()?.split_once('/')?;
    if object_group != group {
        return None;
    }
    object["kind"].as_str()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::observation::builder::yaml;

    const CONFIGURATION: &str = "
        apiVersion: admissionregistration.k8s.io/v1
        kind: MutatingWebhookConfiguration
        webhooks:
          - {clientConfig: {service: {name: s}, caBundle: Cg==}, \
             matchConditions: [{name: mine, expression: 'true'}]}
          - {clientConfig: {url: 'https://[::1]:9443/real', caBundle: Cg==}}
          - {clientConfig: {url: 'https://localhost.example.com'}}";

    #[test]
    fn amendments_are_made_once_and_leave_no_trace_when_stripped() {
        let mut object = yaml(CONFIGURATION);
        amend(&mut object, "earlier", |_| false);
        amend(&mut object, "PEM", |_| false);

        let webhooks = object["webhooks"].as_array().unwrap();
        let condition_counts: Vec<usize> = webhooks
            .iter()
            .map(|webhook| webhook["matchConditions"].as_array().unwrap().len())
            .collect();
        assert_eq!(condition_counts, [2, 1, 1]);

        let bundles: Vec<_> = webhooks
            .iter()
            .map(|webhook| ca_bundle(&webhook["clientConfig"]))
            .collect();
        let expected_bundles = [
            Some(b"\n\n# Added by Landfall\nPEM".to_vec()),
            Some(b"\n".to_vec()),
            None,
        ];
        assert_eq!(bundles, expected_bundles);

        strip_amendments(&mut object);
        assert_eq!(object, yaml(CONFIGURATION));
    }

    #[test]
    fn a_custom_resource_that_looks_like_a_configuration_is_left_alone() {
        let lookalike = yaml(&CONFIGURATION.replace(GROUP, "example.com"));
        let mut object = lookalike.clone();
        amend(&mut object, "PEM", |_| false);
        assert_eq!(object, lookalike);
    }

    #[test]
    fn only_localhost_and_loopback_addresses_are_loopback() {
        for host in ["localhost", "127.0.0.1", "127.8.9.1", "[::1]"] {
            assert!(loopback_address(host).is_some(), "{host}");
        }

        let other_hosts = [
            "0.0.0.0",
            "10.96.0.1",
            "127.0.0.1.example.com",
            "localhost.example.com",
            "[::]",
            "",
        ];
        for host in other_hosts {
            assert_eq!(loopback_address(host), None, "{host}");
        }
    }
}
