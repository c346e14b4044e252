//! The two things that Landfall adds to a scenario's webhooks and policies, and how to take them away again.
//!
//! The API server has no setting that exempts a user from admission, or that makes it trust another
//! certificate authority than a webhook's own. So both have to be written into the objects.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value, json};

pub const GROUP: &str = "admissionregistration.k8s.io";
/// The user that Landfall impersonates when it writes as a kubelet or a probe.
pub const EXEMPT_USER: &str = "system:landfall";
/// It exists on every cluster, and nobody puts workloads or quotas there.
pub const PROBE_NAMESPACE: &str = "kube-public";
pub const PROBE_PREFIX: &str = "landfall-probe-";
/// Marks the pods with which Landfall asks the cluster a question. They are not workloads.
pub const PROBE_LABEL: &str = "landfall/probe";

const CONDITION: &str = "landfall/not-exempt";
/// In a `caBundle`, what follows this line is Landfall's.
const AUTHORITY_HEADING: &str = "\n# Added by Landfall\n";

pub const SCHEDULER: &str = "system:kube-scheduler";
/// The control plane's users, besides the controllers' ServiceAccounts that have the prefix and suffix below.
const COMPONENTS: [&str; 4] = [
    "system:apiserver",
    "system:kube-controller-manager",
    SCHEDULER,
    "system:serviceaccount:kube-system:generic-garbage-collector",
];
const CONTROLLER_PREFIX: &str = "system:serviceaccount:kube-system:";
const CONTROLLER_SUFFIX: &str = "-controller";

pub fn is_control_plane(user: &str) -> bool {
    COMPONENTS.contains(&user)
        || (user.starts_with(CONTROLLER_PREFIX) && user.ends_with(CONTROLLER_SUFFIX))
}

/// Whether these words of the API server's tell that a webhook or a policy stopped a request.
pub fn is_admission_denial(message: &str) -> bool {
    [
        "failed calling webhook",
        "admission webhook",
        "denied request",
    ]
    .iter()
    .any(|sign| message.contains(sign))
}

/// A CEL expression that is false for the requests that admission must not see.
///
/// Those are Landfall's own, those about its probe pods, and the control plane's bookkeeping, which settling
/// waits for. Whatever creates, binds or deletes a scenario's pod is not among them.
fn not_exempt() -> String {
    let user = "request.userInfo.username";
    let is_probe = format!(
        "has(request.namespace) && request.namespace == '{PROBE_NAMESPACE}' \
         && has(request.name) && request.name.startsWith('{PROBE_PREFIX}')"
    );
    let is_control_plane = format!(
        "{user} in {COMPONENTS:?} || {user}.startsWith('{CONTROLLER_PREFIX}') && {user}.endsWith('{CONTROLLER_SUFFIX}')"
    );
    let is_bookkeeping = "has(request.subResource) && request.subResource in ['status', 'finalize'] \
         || request.resource.resource in ['nodes', 'serviceaccounts', 'controllerrevisions', 'events', 'leases'] \
         || request.resource.resource == 'pods' && request.operation == 'UPDATE'";
    format!(
        "!({user} == '{EXEMPT_USER}' || {is_probe} || ({is_control_plane}) && ({is_bookkeeping}))"
    )
}

/// Gives each webhook or policy of `object` the exemption, and makes it trust `authority`, which is in PEM.
pub fn amend(object: &mut Value, authority: &str) {
    strip_amendments(object);
    for holder in condition_holders(object) {
        push(
            holder,
            "matchConditions",
            json!({"name": CONDITION, "expression": not_exempt()}),
        );
        // Missing parameters refuse a request before any condition is read, but after the selector is.
        if holder["paramKind"].is_object() {
            push(
                &mut holder["matchConstraints"]["objectSelector"],
                "matchExpressions",
                not_a_probe(),
            );
        }
    }
    for client in client_configs(object) {
        let is_really_called = client["url"].as_str().is_some_and(is_loopback_url);
        // With no bundle, the API server uses its own trust store, which has Landfall's authority.
        if let Some(bundle) = ca_bundle(client).filter(|_| !is_really_called) {
            let extended = [&bundle, AUTHORITY_HEADING.as_bytes(), authority.as_bytes()].concat();
            client["caBundle"] = BASE64.encode(extended).into();
        }
    }
}

/// Undoes [`amend`], so that a check sees the object as the scenario wrote it.
pub fn strip_amendments(object: &mut Value) {
    for holder in condition_holders(object) {
        remove(holder, "matchConditions", |condition| {
            condition["name"] == CONDITION
        });
        if let Some(selector) = holder.pointer_mut("/matchConstraints/objectSelector") {
            remove(selector, "matchExpressions", |expression| {
                *expression == not_a_probe()
            });
        }
    }
    for client in client_configs(object) {
        let Some(bundle) = ca_bundle(client) else {
            continue;
        };
        let original = without_landfalls_authority(&bundle);
        if original != bundle {
            client["caBundle"] = BASE64.encode(original).into();
        }
    }
}

fn not_a_probe() -> Value {
    json!({"key": PROBE_LABEL, "operator": "DoesNotExist"})
}

fn push(holder: &mut Value, list: &str, item: Value) {
    match holder[list].as_array_mut() {
        Some(items) => items.push(item),
        None => holder[list] = json!([item]),
    }
}

/// A list that is left empty goes too.
fn remove(holder: &mut Value, list: &str, is_landfalls: impl Fn(&Value) -> bool) {
    let Some(items) = holder.get_mut(list).and_then(Value::as_array_mut) else {
        return;
    };
    items.retain(|item| !is_landfalls(item));
    if items.is_empty()
        && let Some(fields) = holder.as_object_mut()
    {
        fields.remove(list);
    }
}

fn without_landfalls_authority(bundle: &[u8]) -> &[u8] {
    let heading = AUTHORITY_HEADING.as_bytes();
    &bundle[..bundle
        .windows(heading.len())
        .position(|window| window == heading)
        .unwrap_or(bundle.len())]
}

/// Whether the scenario put a certificate in this `caBundle`, and not a placeholder.
pub fn holds_a_certificate(bundle: &[u8]) -> bool {
    String::from_utf8_lossy(without_landfalls_authority(bundle)).contains("BEGIN CERTIFICATE")
}

/// The decoded `caBundle` of a webhook's `clientConfig`, unless it is empty.
pub fn ca_bundle(client: &Value) -> Option<Vec<u8>> {
    BASE64
        .decode(client["caBundle"].as_str()?)
        .ok()
        .filter(|bundle| !bundle.is_empty())
}

/// The address on loopback that `host` stands for. No name is looked up.
pub fn loopback_address(host: &str) -> Option<std::net::IpAddr> {
    if host.eq_ignore_ascii_case("localhost") {
        return Some(std::net::Ipv4Addr::LOCALHOST.into());
    }
    host.trim_matches(['[', ']'])
        .parse()
        .ok()
        .filter(std::net::IpAddr::is_loopback)
}

fn is_loopback_url(url: &str) -> bool {
    url.parse::<http::Uri>()
        .is_ok_and(|url| url.host().and_then(loopback_address).is_some())
}

/// The parts of an object that take `matchConditions`.
fn condition_holders(object: &mut Value) -> Vec<&mut Value> {
    match kind_in(object, GROUP) {
        Some("ValidatingAdmissionPolicy" | "MutatingAdmissionPolicy") => {
            object.get_mut("spec").into_iter().collect()
        }
        Some(_) => webhooks(object).collect(),
        None => vec![],
    }
}

fn client_configs(object: &mut Value) -> Vec<&mut Value> {
    if kind_in(object, GROUP).is_some() {
        webhooks(object)
            .filter_map(|webhook| webhook.get_mut("clientConfig"))
            .collect()
    } else if kind_in(object, "apiextensions.k8s.io").is_some() {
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

fn kind_in<'a>(object: &'a Value, group: &str) -> Option<&'a str> {
    let (found, _version) = object["apiVersion"].as_str()?.split_once('/')?;
    object["kind"].as_str().filter(|_| found == group)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::observation::builder::yaml;

    const CONFIGURATION: &str = "
        apiVersion: admissionregistration.k8s.io/v1
        kind: MutatingWebhookConfiguration
        webhooks:
          - {clientConfig: {service: {name: s}, caBundle: Cg==}, matchConditions: [{name: mine, expression: 'true'}]}
          - {clientConfig: {url: 'https://[::1]:9443/real', caBundle: Cg==}}
          - {clientConfig: {url: 'https://localhost.example.com'}}";

    #[test]
    fn amendments_are_made_once_and_leave_no_trace_when_stripped() {
        let mut object = yaml(CONFIGURATION);
        amend(&mut object, "earlier");
        amend(&mut object, "PEM");
        let webhooks = object["webhooks"].as_array().unwrap();
        let conditions = webhooks
            .iter()
            .map(|webhook| webhook["matchConditions"].as_array().unwrap().len());
        assert_eq!(conditions.collect::<Vec<_>>(), [2, 1, 1]);
        let bundles: Vec<_> = webhooks
            .iter()
            .map(|webhook| ca_bundle(&webhook["clientConfig"]))
            .collect();
        assert_eq!(
            bundles,
            [
                Some(b"\n\n# Added by Landfall\nPEM".into()),
                Some(b"\n".into()),
                None
            ]
        );
        strip_amendments(&mut object);
        assert_eq!(object, yaml(CONFIGURATION));
    }

    #[test]
    fn a_custom_resource_that_looks_like_a_configuration_is_left_alone() {
        let lookalike = yaml(&CONFIGURATION.replace(GROUP, "example.com"));
        let mut object = lookalike.clone();
        amend(&mut object, "PEM");
        assert_eq!(object, lookalike);
    }

    #[test]
    fn only_localhost_and_loopback_addresses_are_loopback() {
        for host in ["localhost", "127.0.0.1", "127.8.9.1", "[::1]"] {
            assert!(loopback_address(host).is_some(), "{host}");
        }
        for host in [
            "0.0.0.0",
            "10.96.0.1",
            "127.0.0.1.example.com",
            "localhost.example.com",
            "[::]",
            "",
        ] {
            assert_eq!(loopback_address(host), None, "{host}");
        }
    }
}
