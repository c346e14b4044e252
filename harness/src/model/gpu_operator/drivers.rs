//! NVIDIADriver resources: which nodes each one owns, and its DaemonSets.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::containers::{self, push};
use super::labels::{GPU_PRESENT_LABEL, OS_LABEL_PREFIX, REQUIRED_OS_LABELS, is_gpu_present};
use super::node_os::{KERNEL_LABEL, NodeOs, require_kernel, sanitize_kernel_version};
use super::operands::{
    LabelledNode, annotate_settings, daemon_set_from_table, replace_field, short_hash,
};
use super::policy::Policy;
use super::table::{Operand, Table};
use crate::k8s::labels::Labels;
use crate::model::hardware::Fault;
use crate::util::json::{items, merge};
use crate::util::text::joined;

const OWNER_LABEL: &str = "nvidia.com/gpu-operator.driver.owner";
/// The label of a DaemonSet that names its NVIDIADriver.
pub const RESOURCE_LABEL: &str = "landfall/nvidia-driver";
const HOST_MANAGER: &str = "vgpu-host-manager";

/// One NVIDIADriver.
pub struct Driver<'a> {
    pub name: &'a str,
    pub spec: &'a Value,
    pub table: &'a Table,
}

/// The nodes that share one of a driver's DaemonSets.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Pool {
    os_tag: String,
    kernel: Option<String>,
    /// The labels of the operating system. There are none if the system is only assumed.
    os_labels: Labels,
}

/// Returns why the operator makes no DaemonSet for any of the drivers, if it does not.
pub fn find_conflict(drivers: &[Driver], nodes: &[LabelledNode]) -> Option<Fault> {
    let names = |drivers: Vec<&Driver>| {
        (drivers.len() > 1).then(|| joined(drivers.iter().map(|own| own.name), " and "))
    };
    if let Some(names) = names(drivers.iter().filter(|own| own.is_default()).collect()) {
        let cause = format!("the NVIDIADrivers {names} are each the default");
        return Some(Fault::new(cause, "Keep `default: true` in only one."));
    }
    if let Some(driver) = drivers.iter().find(|own| {
        own.is_default()
            && own.spec["nodeSelector"]
                .as_object()
                .is_some_and(|map| !map.is_empty())
    }) {
        let cause = format!(
            "the NVIDIADriver {} is the default, and has a nodeSelector",
            driver.name
        );
        return Some(Fault::new(cause, "Drop one of the two."));
    }
    nodes.iter().find_map(|(node, labels)| {
        let names = names(
            drivers
                .iter()
                .filter(|own| !own.is_default() && own.selects(labels))
                .collect(),
        )?;
        let cause = format!("the NVIDIADrivers {names} each select the node {node}");
        Some(Fault::new(
            cause,
            "Change a nodeSelector, so that no node matches two.",
        ))
    })
}

/// Gives a GPU node the label of the driver that owns it.
pub fn assign_owner(drivers: &[Driver], labels: &mut Labels) {
    let mut specific = drivers.iter().filter(|own| !own.is_default());
    let owner = specific
        .find(|own| own.selects(labels))
        .or(drivers.iter().find(|own| own.is_default()));
    match owner {
        Some(owner) => labels.insert(OWNER_LABEL.into(), owner.name.into()),
        None => labels.remove(OWNER_LABEL),
    };
}

impl<'a> Driver<'a> {
    fn is_default(&self) -> bool {
        self.table.nvidia_driver.has_owner_label && self.spec["default"] == true
    }

    fn node_selector(&self) -> Labels {
        let own: Labels =
            serde_json::from_value(self.spec["nodeSelector"].clone()).unwrap_or_default();
        if own.is_empty() {
            [(GPU_PRESENT_LABEL.into(), "true".into())].into()
        } else {
            own
        }
    }

    fn selects(&self, labels: &Labels) -> bool {
        has_all(labels, &self.node_selector())
    }

    fn driver_type(&self) -> &str {
        self.spec["driverType"].as_str().unwrap_or("gpu")
    }

    /// Returns the spec in the form of a ClusterPolicy's, in which the table's settings find it.
    pub fn as_policy_spec(&self) -> Value {
        json!({"driver": self.spec, "gds": self.spec["gds"], "gdrcopy": self.spec["gdrcopy"]})
    }

    /// Returns the table's driver, which this one is a variant of.
    pub fn operand(&self) -> Operand {
        let driver = self.table.operands.values().find(|own| own.is_driver);
        let mut operand = driver.cloned().unwrap_or_default();
        if self.driver_type() == HOST_MANAGER {
            operand.deploy = "vgpu-manager".into();
            operand.labels.insert(
                "app.kubernetes.io/component".into(),
                "nvidia-vgpu-manager".into(),
            );
        }
        operand
    }

    /// Returns one DaemonSet for each operating system among its nodes, or each kernel if it is
    /// precompiled. `may_assume_os` says whether a node with no such labels counts.
    pub fn daemon_sets(
        &self,
        nodes: &[LabelledNode],
        namespace: &str,
        may_assume_os: bool,
    ) -> Result<Vec<Value>, String> {
        let mut selector = self.node_selector();
        selector.insert(GPU_PRESENT_LABEL.into(), "true".into());
        if self.table.nvidia_driver.has_owner_label {
            selector.insert(OWNER_LABEL.into(), self.name.into());
        }

        let mut pools = BTreeMap::new();
        for (node, labels) in nodes
            .iter()
            .filter(|(_, labels)| is_gpu_present(labels) && has_all(labels, &selector))
        {
            let os = NodeOs::of(labels);
            let mut os_labels = os.selector(self.table);
            if may_assume_os && !labels.keys().any(|key| key.starts_with(OS_LABEL_PREFIX)) {
                os_labels.clear();
            } else if !has_all(labels, &os_labels) {
                continue;
            }
            let is_precompiled = self.spec["usePrecompiled"] == true;
            let pool = Pool {
                os_tag: os.tag(self.table),
                kernel: is_precompiled
                    .then(|| require_kernel(node, labels).map(String::from))
                    .transpose()?,
                os_labels,
            };
            pools
                .entry(pool)
                .or_insert_with_key(|pool| self.build(pool, &selector, namespace));
        }
        Ok(pools.into_values().collect())
    }

    fn build(&self, pool: &Pool, selector: &Labels, namespace: &str) -> Value {
        let Pool {
            os_tag,
            kernel,
            os_labels,
        } = pool;
        let driver_type = self.driver_type();
        // The real name has a hash of the resource's UID, and so differs on each cluster.
        let hash = short_hash(&json!([self.name, kernel, os_labels.is_empty()]).to_string());
        let name = format!("nvidia-{driver_type}-driver-{os_tag}-{hash}");
        let mut operand = self.operand();
        operand.account = match driver_type {
            HOST_MANAGER => format!("nvidia-vgpu-manager-{}-{os_tag}", self.name),
            _ => format!("nvidia-{driver_type}-driver-{}-{os_tag}", self.name),
        };
        if let Some(kernel) = kernel {
            operand.account += &format!("-{}", sanitize_kernel_version(kernel));
        }

        let spec = self.as_policy_spec();
        let policy = Policy {
            table: self.table,
            spec: &spec,
        };
        let mut daemon_set = daemon_set_from_table(self.table, &name, &operand);
        let pod = &mut daemon_set["spec"]["template"]["spec"];
        let image_ending = kernel
            .as_ref()
            .map_or(os_tag.clone(), |kernel| format!("{kernel}-{os_tag}"));
        containers::complete(pod, &policy, &operand, &image_ending);
        replace_field(
            pod,
            "priorityClassName",
            &policy,
            "driver.priorityClassName",
        );
        replace_field(pod, "hostNetwork", &policy, "driver.hostNetwork");
        for toleration in items(&self.spec["tolerations"]) {
            push(pod, "tolerations", toleration.clone());
        }
        merge(pod, &json!({"nodeSelector": selector}));
        merge(pod, &json!({"nodeSelector": os_labels}));
        merge(
            pod,
            &json!({"nodeSelector": {KERNEL_LABEL: kernel}, "affinity": affinity(pool)}),
        );

        let labels = self.spec.get("labels").filter(|labels| labels.is_object());
        let mut pod_labels = labels.cloned().unwrap_or(json!({}));
        merge(&mut pod_labels, &daemon_set["metadata"]["labels"]);
        let patch = json!({
            "metadata": {"namespace": namespace, "labels": {RESOURCE_LABEL: short_hash(self.name)}},
            "spec": {"template": {"metadata": {"labels": pod_labels}}},
        });
        merge(&mut daemon_set, &patch);
        annotate_settings(&mut daemon_set, &self.template_settings());
        daemon_set
    }

    fn template_settings(&self) -> Value {
        let mut settings = self.spec.clone();
        for path in &self.table.nvidia_driver.ignored_fields {
            let (parent, field) = path.rsplit_once('.').unwrap_or(("", path));
            let parent = if parent.is_empty() {
                Some(&mut settings)
            } else {
                settings.get_mut(parent)
            };
            if let Some(Value::Object(fields)) = parent {
                fields.remove(field);
            }
        }
        settings
    }
}

/// No node gets two drivers of any type. A pool whose system is assumed keeps off the labelled nodes.
fn affinity(pool: &Pool) -> Value {
    let components = json!({"key": "app.kubernetes.io/component", "operator": "In", "values": ["nvidia-driver", "nvidia-vgpu-manager"]});
    let [(os_label, _), _] = REQUIRED_OS_LABELS;
    let unlabelled = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": os_label, "operator": "DoesNotExist"}]}]});
    json!({
        "podAntiAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": [
                {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchExpressions": [components]}},
            ],
        },
        "nodeAffinity": pool.os_labels.is_empty().then(|| json!({"requiredDuringSchedulingIgnoredDuringExecution": unlabelled})),
    })
}

fn has_all(labels: &Labels, wanted: &Labels) -> bool {
    wanted
        .iter()
        .all(|(key, value)| labels.get(key) == Some(value))
}
