//! Stands in for cert-manager, in a case whose containers really run and so need real certificates.
//!
//! Each Certificate gets its Secret, and each webhook that asks for it gets the `caBundle`.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, ResourceExt};
use serde_json::{Value, json};

use crate::cluster::authority::CertificateAuthority;
use crate::cluster::client::api::{Api, if_found};
use crate::cluster::client::discovery::Resource;
use crate::k8s::admission::{GROUP, ca_bundle, client_configs};
use crate::k8s::lookup::Lookup;
use crate::k8s::objects::{ConfigId, Kind};
use crate::k8s::paths::escape_segment;
use crate::model::observation::Observation;
use crate::run::steps::StepContext;
use crate::util::error::{Context, Result};
use crate::util::json::items;

const API_VERSION: &str = "cert-manager.io/v1";
const CONTROLLER_IMAGE: &str = "cert-manager-controller";
const INJECT_FROM_CERTIFICATE: &str = "cert-manager.io/inject-ca-from";
const INJECT_FROM_SECRET: &str = "cert-manager.io/inject-ca-from-secret";
const ALLOW_INJECTION: &str = "cert-manager.io/allow-direct-injection";
/// The group and kind of each object that can ask for a `caBundle`.
const INJECTABLE_KINDS: [(&str, &str); 4] = [
    ("apiregistration.k8s.io", "APIService"),
    (GROUP, "MutatingWebhookConfiguration"),
    (GROUP, "ValidatingWebhookConfiguration"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
];
/// An Issuer may get its authority from a Certificate of another, but not in a circle.
const MAX_CHAIN_LENGTH: usize = 8;

#[derive(Default)]
pub struct CertManager {
    /// By the name of the Certificate or the Issuer at the root of a chain.
    authorities: RefCell<BTreeMap<String, CertificateAuthority>>,
    /// The `spec` for which each Certificate was last issued, by its `namespace/name`.
    issued: RefCell<BTreeMap<String, Value>>,
    /// A sentence for each object that last asked for the `caBundle` of a missing Certificate.
    pub warnings: RefCell<Vec<String>>,
}

impl CertManager {
    pub fn assumptions(&self) -> Vec<String> {
        let issued = self.issued.borrow();
        let describe =
            |id| format!("cert-manager issues the Certificate {id}; Landfall has made its Secret");
        issued.keys().map(describe).collect()
    }

    /// Does what cert-manager would have to do now, and returns whether there was anything.
    pub async fn reconcile(
        &self,
        context: &StepContext<'_>,
        observation: &Observation,
    ) -> Result<bool> {
        if !context.case.has_real_containers()
            || observation.inventory.is_inferred
            || is_real(observation)
        {
            return Ok(false);
        }
        let found = context
            .discovery
            .find(context.api(), API_VERSION, "Certificate");
        let Some(resource) = found.await? else {
            return Ok(false);
        };
        let lookups = ["Certificate", "Issuer", "ClusterIssuer"]
            .map(|kind| Lookup::for_kind(API_VERSION, kind));
        let objects = context
            .discovery
            .list_matching(context.api(), &BTreeSet::from(lookups))
            .await?;
        let certificates: Vec<&Value> = objects
            .iter()
            .filter(|own| own["kind"] == "Certificate")
            .collect();

        let api = &context.cluster.cache.exempt_api;
        let mut has_written = false;
        for certificate in &certificates {
            // Without an Issuer that works, cert-manager would leave a Certificate waiting.
            if !context.case.is_strict
                || find_issuer(certificate, &objects)
                    .is_some_and(|issuer| has_its_authority(issuer, &certificates, observation))
            {
                let root = root_of(certificate, &objects);
                has_written |= self.issue(api, &resource, certificate, &root).await?;
            }
        }
        let mut warnings = Vec::new();
        has_written |= inject_authorities(context.api(), &certificates, &mut warnings).await?;
        self.warnings.replace(warnings);
        Ok(has_written)
    }

    async fn issue(
        &self,
        api: &Api,
        resource: &Resource,
        certificate: &Value,
        root: &str,
    ) -> Result<bool> {
        let (id, spec) = (id_of(certificate), &certificate["spec"]);
        let secret = secret_of(certificate);
        let path = secret.path();
        let stored = if_found(api.get::<Value>(&path).await)?;

        let has_certificate = stored.as_ref().is_some_and(|own| {
            own["data"]["tls.crt"]
                .as_str()
                .is_some_and(|text| !text.is_empty())
        });
        let is_current = self
            .issued
            .borrow()
            .get(&id)
            .is_none_or(|issued| issued == spec);
        if secret.name.is_empty() || (has_certificate && is_current) {
            return Ok(false);
        }

        let data = self.make_secret_data(spec, root)?;
        if stored.is_some() {
            api.merge_patch(&path, &json!({"stringData": data})).await?;
        } else {
            let object = json!({"metadata": {"name": secret.name}, "type": "kubernetes.io/tls", "stringData": data});
            let collection = secret.kind.collection_path(&secret.namespace);
            api.create(&collection, &object).await?;
        }
        self.issued.borrow_mut().insert(id, spec.clone());
        mark_ready(api, resource, certificate).await?;
        Ok(true)
    }

    fn make_secret_data(&self, spec: &Value, root: &str) -> Result<Value> {
        let mut authorities = self.authorities.borrow_mut();
        if !authorities.contains_key(root) {
            authorities.insert(root.into(), CertificateAuthority::new()?);
        }
        let authority = &authorities[root];
        let hosts = items(&spec["dnsNames"]).chain(items(&spec["ipAddresses"]));
        let hosts: Vec<&str> = hosts.filter_map(Value::as_str).collect();
        let (certificate, key) = authority.issue(&hosts)?;
        Ok(json!({
            "tls.crt": certificate.pem(),
            "tls.key": key.serialize_pem(),
            "ca.crt": authority.certificate_pem(),
        }))
    }
}

/// Whether cert-manager itself really runs.
fn is_real(observation: &Observation) -> bool {
    observation.workloads.iter().any(|workload| {
        let mut containers = workload.template.containers.iter();
        containers.any(|own| {
            own.image.contains(CONTROLLER_IMAGE)
                && (observation.inventory.is_real_image(&own.image)
                    || observation.is_running_real(workload))
        })
    })
}

async fn mark_ready(api: &Api, resource: &Resource, certificate: &Value) -> Result<()> {
    let collection = resource.collection_path(field(certificate, "namespace"));
    let path = format!("{collection}/{}/status", field(certificate, "name"));
    let status =
        json!({"status": {"conditions": [{"type": "Ready", "status": "True", "reason": "Ready"}]}});
    // A CRD that is only assumed has no such subresource.
    if_found(api.merge_patch(&path, &status).await)?;
    Ok(())
}

fn find_issuer<'a>(certificate: &Value, objects: &'a [Value]) -> Option<&'a Value> {
    let reference = &certificate["spec"]["issuerRef"];
    let kind = reference["kind"].as_str().unwrap_or("Issuer");
    objects.iter().find(|object| {
        object["kind"] == kind
            && object["metadata"]["name"] == reference["name"]
            && (kind != "Issuer" || field(object, "namespace") == field(certificate, "namespace"))
    })
}

/// Whether the Secret from which an Issuer signs exists or is to be made, if it signs from one.
fn has_its_authority(issuer: &Value, certificates: &[&Value], observation: &Observation) -> bool {
    let Some(name) = issuer["spec"]["ca"]["secretName"].as_str() else {
        return true;
    };
    let made = certificates.iter().map(|own| secret_of(own));
    let mut secrets = made.chain(observation.objects.configs.keys().cloned());
    secrets.any(|id| id.kind == Kind::Secret && id.name == name)
}

/// Names the authority behind a Certificate. Two with different ones must not verify each other.
fn root_of<'a>(mut certificate: &'a Value, objects: &'a [Value]) -> String {
    for _ in 0..MAX_CHAIN_LENGTH {
        let Some(issuer) = find_issuer(certificate, objects) else {
            break;
        };
        if issuer["spec"].get("selfSigned").is_some() {
            return id_of(certificate);
        }
        let is_parent = |own: &&Value| {
            own["kind"] == "Certificate"
                && own["spec"]["secretName"] == issuer["spec"]["ca"]["secretName"]
        };
        match objects.iter().find(is_parent) {
            Some(parent) => certificate = parent,
            None => break,
        }
    }
    certificate["spec"]["issuerRef"].to_string()
}

/// Does the work of cert-manager's CA injector, and returns whether there was any.
async fn inject_authorities(
    api: &Api,
    certificates: &[&Value],
    warnings: &mut Vec<String>,
) -> Result<bool> {
    let mut has_written = false;
    for (group, kind) in INJECTABLE_KINDS {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        let collection = kube::Api::<DynamicObject>::all_with(api.kube_client(), &resource);
        let listed = collection.list_metadata(&ListParams::default()).await;
        for object in listed.context(format_args!("listing {kind}s"))? {
            let annotations = object.annotations();
            let from_certificate = annotations.get(INJECT_FROM_CERTIFICATE).and_then(|id| {
                Some(secret_of(
                    certificates.iter().find(|own| id_of(own) == *id)?,
                ))
            });
            if let (Some(id), None) = (annotations.get(INJECT_FROM_CERTIFICATE), &from_certificate)
            {
                let name = object.name_any();
                warnings.push(format!(
                    "the {kind} {name} asks for the caBundle of the Certificate {id}, which does \
                     not exist"
                ));
            }
            let from_secret = annotations.get(INJECT_FROM_SECRET).and_then(|id| {
                let (namespace, name) = id.split_once('/')?;
                Some(ConfigId::new(Kind::Secret, namespace, name))
            });
            let is_direct = from_certificate.is_none();
            if let Some(secret) = from_certificate.or(from_secret) {
                let path = format!(
                    "/apis/{group}/v1/{}/{}",
                    resource.plural,
                    escape_segment(&object.name_any())
                );
                has_written |= inject(api, &path, &secret, is_direct).await?;
            }
        }
    }
    Ok(has_written)
}

/// `is_direct` means that the object names the Secret itself, which the Secret has to allow.
async fn inject(api: &Api, path: &str, secret: &ConfigId, is_direct: bool) -> Result<bool> {
    let secret = if_found(api.get::<Value>(&secret.path()).await)?;
    let secret = secret
        .filter(|own| !is_direct || own["metadata"]["annotations"][ALLOW_INJECTION] == "true");
    let authority = secret.and_then(|own| BASE64.decode(own["data"]["ca.crt"].as_str()?).ok());
    let object = if_found(api.get::<Value>(path).await)?;
    let (Some(authority), Some(mut object)) = (authority.filter(|pem| !pem.is_empty()), object)
    else {
        return Ok(false);
    };

    let mut is_outdated = false;
    let configs = if object["kind"] == "APIService" {
        vec![&mut object["spec"]]
    } else {
        client_configs(&mut object)
    };
    for config in configs {
        if !ca_bundle(config).is_some_and(|bundle| bundle.starts_with(&authority)) {
            config["caBundle"] = BASE64.encode(&authority).into();
            is_outdated = true;
        }
    }
    if !is_outdated {
        return Ok(false);
    }
    match api.replace(path, &object).await {
        // The next round of settling sees the object as it is then.
        Err(error) if !error.is_conflict() => Err(error.into()),
        _ => Ok(true),
    }
}

fn secret_of(certificate: &Value) -> ConfigId {
    let name = certificate["spec"]["secretName"]
        .as_str()
        .unwrap_or_default();
    ConfigId::new(Kind::Secret, field(certificate, "namespace"), name)
}

fn id_of(object: &Value) -> String {
    format!("{}/{}", field(object, "namespace"), field(object, "name"))
}

fn field<'a>(object: &'a Value, name: &str) -> &'a str {
    object["metadata"][name].as_str().unwrap_or_default()
}
