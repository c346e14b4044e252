//! Works out the variables and arguments with which a kubelet starts a container.
//!
//! It reads the complete JSON of a pod, because the slim types leave out most of what it needs.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::Deserialize;
use serde_json::Value;

use crate::k8s::objects::{ConfigId, Kind, Resources};
use crate::k8s::quantity::Quantity;
use crate::util::json::items;
use crate::util::text::joined;

/// The annotation by which a pod names its main container.
const DEFAULT_CONTAINER_ANNOTATION: &str = "kubectl.kubernetes.io/default-container";

pub type Variables = BTreeMap<String, String>;
/// The values of a ConfigMap or a Secret, by key.
pub type ConfigData = BTreeMap<String, Vec<u8>>;

/// One container of a pod, with all that a kubelet reads in order to start it.
///
/// Its methods fail with a sentence about an object or a key that the container lacks.
pub struct PodContainer {
    pub pod: Value,
    pub container: Value,
    /// The resources of the pod's node, which stand in for a limit that is not set.
    pub allocatable: Resources,
    /// Those of [`Self::config_ids`] that exist.
    pub configs: BTreeMap<ConfigId, ConfigData>,
    /// The tokens of the pod's ServiceAccount, by audience. The API server's own is empty.
    pub tokens: BTreeMap<String, String>,
}

impl PodContainer {
    /// Picks the container `name`, or else the only or default one. The error lists the choices.
    pub fn new(pod: Value, name: Option<&str>) -> Result<Self, String> {
        let spec = &pod["spec"];
        let sidecars =
            items(&spec["initContainers"]).filter(|own| own["restartPolicy"] == "Always");
        let all: Vec<&Value> = items(&spec["containers"]).chain(sidecars).collect();
        let names = joined(all.iter().map(|own| text(&own["name"])), ", ");

        let default = pod["metadata"]["annotations"][DEFAULT_CONTAINER_ANNOTATION].as_str();
        let container = match name.or(default) {
            Some(name) => *all
                .iter()
                .find(|own| own["name"] == name)
                .ok_or(format!("has no container {name}; it has {names}"))?,
            None if items(&spec["containers"]).count() == 1 => all[0],
            None => {
                return Err(format!(
                    "has the containers {names}; name one with `container`"
                ));
            }
        };
        Ok(Self {
            container: container.clone(),
            pod,
            allocatable: Resources::new(),
            configs: BTreeMap::new(),
            tokens: BTreeMap::new(),
        })
    }

    pub fn name(&self) -> &str {
        text(&self.container["name"])
    }

    pub fn namespace(&self) -> &str {
        text(&self.pod["metadata"]["namespace"])
    }

    /// Returns the ConfigMaps and Secrets that the container reads, even the optional ones.
    pub fn config_ids(&self) -> BTreeSet<ConfigId> {
        let variables = items(&self.container["env"]).map(|variable| &variable["valueFrom"]);
        variables
            .chain(items(&self.container["envFrom"]))
            .chain(self.volume_sources())
            .filter_map(|source| Some(self.config_reference(source)?.0))
            .collect()
    }

    /// Returns the container's variables. A later one may refer to an earlier one as `$(NAME)`.
    pub fn variables(&self) -> Result<Variables, String> {
        let mut variables = Variables::new();
        for source in items(&self.container["envFrom"]) {
            let prefix = text(&source["prefix"]);
            for (key, value) in self.config_data(source)?.into_iter().flatten() {
                variables.insert(
                    format!("{prefix}{key}"),
                    String::from_utf8_lossy(value).into(),
                );
            }
        }
        for variable in items(&self.container["env"]) {
            let value = match variable.get("valueFrom") {
                Some(source) => self.value_from(source)?,
                None => Some(expand(text(&variable["value"]), &variables)),
            };
            if let Some(value) = value {
                variables.insert(text(&variable["name"]).into(), value);
            }
        }
        Ok(variables)
    }

    /// Returns the words of the container's `command` or `args`, with its variables filled in.
    pub fn words(&self, field: &str, variables: &Variables) -> Vec<String> {
        let words = items(&self.container[field]);
        words.map(|word| expand(text(word), variables)).collect()
    }

    /// Returns a field of the container's `securityContext`, or else of the pod's.
    pub fn security_setting(&self, field: &str) -> Option<u64> {
        let own = self.container["securityContext"][field].as_u64();
        own.or(self.pod["spec"]["securityContext"][field].as_u64())
    }

    /// Resolves a `valueFrom`, or an item of a downward volume. An optional key may have no value.
    pub(super) fn value_from(&self, source: &Value) -> Result<Option<String>, String> {
        if let Some(path) = source["fieldRef"]["fieldPath"].as_str() {
            return Ok(Some(self.field(path)));
        }
        if let Some(selector) = source.get("resourceFieldRef") {
            return Ok(Some(self.resource_amount(selector).to_string()));
        }
        let Some((id, reference)) = self.config_reference(source) else {
            return Err(format!(
                "has a variable of a kind that Landfall can't fill: {source}"
            ));
        };
        let Some(data) = self.config_data(source)? else {
            return Ok(None);
        };
        let value = key_of(data, text(&reference["key"]), &id, reference)?;
        Ok(value.map(|value| String::from_utf8_lossy(value).into()))
    }

    /// Returns the object that a variable or a volume reads, and the field that names it.
    pub(super) fn config_reference<'a>(&self, source: &'a Value) -> Option<(ConfigId, &'a Value)> {
        source.as_object()?.iter().find_map(|(field, reference)| {
            let kind = match field.as_str() {
                "configMap" | "configMapRef" | "configMapKeyRef" => Kind::ConfigMap,
                "secret" | "secretRef" | "secretKeyRef" => Kind::Secret,
                _ => return None,
            };
            let name = reference["name"]
                .as_str()
                .or(reference["secretName"].as_str())?;
            Some((ConfigId::new(kind, self.namespace(), name), reference))
        })
    }

    /// Returns `None` if `source` names no object, or an optional one that is missing.
    pub(super) fn config_data(&self, source: &Value) -> Result<Option<&ConfigData>, String> {
        let Some((id, reference)) = self.config_reference(source) else {
            return Ok(None);
        };
        match self.configs.get(&id) {
            None if reference["optional"] != true => {
                Err(format!("needs {id}, which does not exist"))
            }
            data => Ok(data),
        }
    }

    /// Resolves a path of the downward API, such as `metadata.labels['app']`.
    fn field(&self, path: &str) -> String {
        let (path, key) = path.split_once("['").unwrap_or((path, ""));
        let value = path
            .split('.')
            .fold(&self.pod, |value, field| &value[field]);
        if let Some(key) = key.strip_suffix("']") {
            return text(&value[key]).into();
        }
        match value {
            Value::Object(entries) => joined(
                entries.iter().map(|(key, value)| format!("{key}={value}")),
                "\n",
            ),
            Value::Array(addresses) => joined(addresses.iter().map(|own| text(&own["ip"])), ","),
            other => text(other).into(),
        }
    }

    /// Resolves a `resourceFieldRef`, rounding up.
    fn resource_amount(&self, selector: &Value) -> u128 {
        let mut containers = items(&self.pod["spec"]["containers"]);
        let container = containers.find(|own| own["name"] == selector["containerName"]);
        let resources = &container.unwrap_or(&self.container)["resources"];
        let (bound, resource) = text(&selector["resource"])
            .split_once('.')
            .unwrap_or_default();

        let positive = |value: &Value| {
            Quantity::deserialize(value)
                .ok()
                .filter(|amount| amount.thousandths() > 0)
        };
        let of_node = self.allocatable.get(resource).filter(|_| bound == "limits");
        let amount = positive(&resources[bound][resource]).or(of_node.copied());
        let divisor = positive(&selector["divisor"]).unwrap_or(Quantity::from_units(1));
        amount
            .unwrap_or_default()
            .thousandths()
            .div_ceil(divisor.thousandths())
    }
}

/// Decodes the values of a ConfigMap or a Secret.
pub fn decode_config(kind: Kind, object: &Value) -> ConfigData {
    let entries = |field: &str| object[field].as_object().into_iter().flatten();
    let mut data = ConfigData::new();
    let mut encoded_field = "data";
    if kind == Kind::ConfigMap {
        data.extend(entries("data").map(|(key, value)| (key.clone(), text(value).into())));
        encoded_field = "binaryData";
    }
    for (key, value) in entries(encoded_field) {
        data.insert(key.clone(), BASE64.decode(text(value)).unwrap_or_default());
    }
    data
}

/// Returns the value of a key, which may be missing only if `reference` is optional.
pub(super) fn key_of<'a>(
    data: &'a ConfigData,
    key: &str,
    id: &ConfigId,
    reference: &Value,
) -> Result<Option<&'a Vec<u8>>, String> {
    match data.get(key) {
        None if reference["optional"] != true => {
            Err(format!("needs the key {key}, which {id} lacks"))
        }
        value => Ok(value),
    }
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Fills in each `$(NAME)` that is a variable. `$$` stands for one dollar sign.
pub(super) fn expand(template: &str, variables: &Variables) -> String {
    let mut expanded = String::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once('$') {
        expanded += before;
        let reference = after.strip_prefix('(').and_then(|own| own.split_once(')'));
        if let Some((name, following)) = reference {
            expanded += variables.get(name).unwrap_or(&format!("$({name})"));
            rest = following;
        } else {
            expanded.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::observation::builder::yaml;

    fn container(fields: &str) -> PodContainer {
        let pod = format!(
            "{{metadata: {{name: p, namespace: ns, labels: {{app.io/x: z}}}}, spec: {{containers: [{{name: c, {fields}}}]}}}}"
        );
        let mut container = PodContainer::new(yaml(&pod), None).unwrap();
        let secret = decode_config(Kind::Secret, &yaml("{data: {K: dg==}}"));
        container
            .configs
            .insert(ConfigId::new(Kind::Secret, "ns", "s"), secret);
        container
            .allocatable
            .insert("cpu".into(), Quantity::from_units(8));
        container
    }

    #[test]
    fn variables_come_from_every_source_in_order() {
        let container = container(
            r#"resources: {limits: {memory: 1500Ki}}, envFrom: [{prefix: P_, secretRef: {name: s}}], env: [
            {name: A, value: "$(P_K) $(B) $$(P_K) $ $("},
            {name: B, valueFrom: {fieldRef: {fieldPath: "metadata.labels['app.io/x']"}}},
            {name: C, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}},
            {name: D, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: "0"}}},
            {name: E, valueFrom: {secretKeyRef: {name: s, key: none, optional: true}}}], args: ["--x=$(B)"]"#,
        );
        let variables = container.variables().unwrap();
        let listed = joined(
            variables
                .iter()
                .map(|(name, value)| format!("{name}={value}")),
            ";",
        );
        assert_eq!(listed, "A=v $(B) $(P_K) $ $(;B=z;C=2;D=8;P_K=v");
        assert_eq!(container.words("args", &variables), ["--x=z"]);
    }

    #[test]
    fn what_is_required_and_missing_is_named() {
        let lacks = |fields| container(fields).variables().unwrap_err();
        assert_eq!(
            lacks("envFrom: [{configMapRef: {name: s}}]"),
            "needs ConfigMap ns/s, which does not exist"
        );
        assert_eq!(
            lacks("env: [{name: A, valueFrom: {secretKeyRef: {name: s, key: k}}}]"),
            "needs the key k, which Secret ns/s lacks"
        );
    }

    #[test]
    fn one_of_several_containers_has_to_be_named() {
        let pod = yaml("{spec: {containers: [{name: a}, {name: b}]}}");
        let pick = |name| PodContainer::new(pod.clone(), name).map(|own| own.name().to_owned());
        assert_eq!(pick(Some("b")).unwrap(), "b");
        assert_eq!(
            pick(Some("c")).unwrap_err(),
            "has no container c; it has a, b"
        );
        assert!(
            pick(None)
                .unwrap_err()
                .ends_with("name one with `container`")
        );
    }
}
