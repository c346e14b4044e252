//! Puts together all that the operator wants for its custom resources: the nodes' labels, the
//! workloads, and what those need.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::driver_errors::{find_error, read_objects};
use super::drivers::{self, Driver, RESOURCE_LABEL};
use super::gpu_cluster;
use super::labels::{is_gpu_present, reconcile_cluster_labels, reconcile_labels};
use super::operands::{self, LabelledNode, short_hash};
use super::policy::Policy;
use super::table::{GpuClusterRules, Table};
use super::upgrade::UpgradeGroup;
use crate::k8s::labels::Labels;
use crate::k8s::objects::{ConfigId, Meta};
use crate::model::hardware::Fault;
use crate::model::plan::{OperatorError, OperatorPlan, OperatorResources};

const POD_SECURITY_MODES: [&str; 3] = ["enforce", "audit", "warn"];
const ADMIN_ACCESS_LABEL: &str = "resource.kubernetes.io/admin-access";

/// One version of the operator, with the resources that it reconciles.
pub struct Reconciler<'a> {
    pub table: &'a Table,
    pub plan: &'a OperatorPlan,
    pub resources: &'a OperatorResources,
}

/// What the operator can see of the cluster, besides its own resources.
pub struct Surroundings<'a> {
    pub nodes: &'a [LabelledNode<'a>],
    /// Those of [`Reconciler::read_objects`] that surely don't exist.
    pub missing: &'a BTreeSet<ConfigId>,
    /// Whether a node with none of NFD's labels about its operating system has the assumed one.
    pub may_assume_os: bool,
    pub has_dra: bool,
}

/// An object that has to exist before an operand's pods can be admitted or scheduled.
pub struct Prerequisite {
    /// The API path of its collection.
    pub collection: String,
    pub object: Value,
}

#[derive(Default)]
pub struct Deployment {
    /// The DaemonSets and Deployments to apply, by name.
    pub workloads: BTreeMap<String, Value>,
    pub prerequisites: Vec<Prerequisite>,
    pub namespace_labels: Labels,
    pub errors: Vec<OperatorError>,
    pub upgrade_groups: Vec<UpgradeGroup>,
    pub installs_drivers: bool,
    /// Whether the operands that are on stay as they are for now, because there is no GPU node.
    pub only_deletes: bool,
    /// The values of [`RESOURCE_LABEL`] whose DaemonSets an error leaves as they are.
    frozen_drivers: BTreeSet<String>,
}

impl Deployment {
    /// Whether an existing workload stays, be it only because an error keeps the operator from it.
    pub fn keeps(&self, workload: &Meta) -> bool {
        let driver = workload.labels.get(RESOURCE_LABEL);
        self.workloads.contains_key(&workload.name)
            || match driver {
                Some(driver) => self.frozen_drivers.contains(driver),
                None => self
                    .errors
                    .iter()
                    .any(|error| error.freezes(&workload.name)),
            }
    }

    fn add(&mut self, workloads: Vec<Value>) -> Vec<String> {
        let mut names = Vec::new();
        for workload in workloads {
            let name = workload["metadata"]["name"]
                .as_str()
                .unwrap_or_default()
                .to_owned();
            names.push(name.clone());
            self.workloads.insert(name, workload);
        }
        names
    }

    fn add_account(&mut self, namespace: &str, name: &str) {
        self.prerequisites.push(Prerequisite {
            collection: format!("/api/v1/namespaces/{namespace}/serviceaccounts"),
            object: json!({"metadata": {"name": name}}),
        });
    }

    /// Adds the ServiceAccounts that the named workloads use.
    fn add_accounts_of(&mut self, namespace: &str, names: &[String]) {
        for name in names {
            let account =
                self.workloads[name]["spec"]["template"]["spec"]["serviceAccountName"].clone();
            self.add_account(namespace, account.as_str().unwrap_or_default());
        }
    }

    fn fail<S: ToString>(&mut self, consequence: &str, fault: Fault, frozen: &[S]) {
        self.errors.push(OperatorError {
            fault: Fault {
                cause: format!("{consequence}, because {}", fault.cause),
                ..fault
            },
            frozen: frozen.iter().map(S::to_string).collect(),
        });
    }
}

impl<'a> Reconciler<'a> {
    /// Beside a GPUCluster, a ClusterPolicy does nothing, and neither does the GPUCluster.
    fn policy(&self) -> Option<Policy<'a>> {
        let spec = self
            .resources
            .policy
            .as_ref()
            .filter(|_| self.resources.gpu_cluster.is_none())?;
        Some(Policy {
            table: self.table,
            spec,
        })
    }

    fn gpu_cluster(&self) -> Option<(&'a GpuClusterRules, &'a Value)> {
        let spec = self
            .resources
            .gpu_cluster
            .as_ref()
            .filter(|_| self.resources.policy.is_none());
        self.table.gpu_cluster.as_ref().zip(spec)
    }

    /// Returns the NVIDIADrivers that count.
    fn drivers(&self) -> Vec<Driver<'a>> {
        let is_switched_on = |policy: Policy| {
            policy.is_enabled("driver.useNvidiaDriverCRD") || !self.table.nvidia_driver.needs_switch
        };
        if self.gpu_cluster().is_none() && !self.policy().is_some_and(is_switched_on) {
            return Vec::new();
        }
        let drivers = self.resources.drivers.iter();
        drivers
            .map(|(name, spec)| Driver {
                name,
                spec,
                table: self.table,
            })
            .collect()
    }

    /// Returns the labels that each of `nodes` should have.
    pub fn node_labels(&self, nodes: &[LabelledNode]) -> Vec<Labels> {
        let relabel = |(_, current): &LabelledNode| match (self.policy(), self.gpu_cluster()) {
            (Some(policy), _) => reconcile_labels(&policy, current),
            (None, Some((rules, _))) => reconcile_cluster_labels(self.table, rules, current),
            (None, None) => (*current).clone(),
        };
        let mut labelled: Vec<Labels> = nodes.iter().map(relabel).collect();

        let drivers = self.drivers();
        let all = nodes
            .iter()
            .zip(&labelled)
            .map(|((name, _), labels)| (*name, labels));
        let gpu_nodes: Vec<LabelledNode> =
            all.filter(|(_, labels)| is_gpu_present(labels)).collect();
        let has_owners = self.table.nvidia_driver.has_owner_label && !drivers.is_empty();
        if has_owners && drivers::find_conflict(&drivers, &gpu_nodes).is_none() {
            for labels in labelled.iter_mut().filter(|labels| is_gpu_present(labels)) {
                drivers::assign_owner(&drivers, labels);
            }
        }
        labelled
    }

    /// Returns the ConfigMaps and Secrets that the operator itself reads.
    pub fn read_objects(&self) -> BTreeSet<ConfigId> {
        let namespace = &self.plan.namespace;
        let mut objects = BTreeSet::new();
        if let Some(policy) = self.policy() {
            for (_, operand) in operands::enabled(&policy) {
                objects.extend(
                    read_objects(&policy, operand, namespace)
                        .into_iter()
                        .map(|(_, id)| id),
                );
            }
        }
        for driver in self.drivers() {
            let (spec, operand) = (driver.as_policy_spec(), driver.operand());
            let policy = Policy {
                table: self.table,
                spec: &spec,
            };
            objects.extend(
                read_objects(&policy, &operand, namespace)
                    .into_iter()
                    .map(|(_, id)| id),
            );
        }
        objects
    }

    /// Works out what to deploy. An error means that the model can't tell.
    pub fn deployment(&self, cluster: &Surroundings) -> Result<Deployment, String> {
        let mut deployment = Deployment::default();
        if let Some(policy) = self.policy() {
            self.deploy_policy(&policy, cluster, &mut deployment)?;
        } else if let Some((rules, spec)) = self.gpu_cluster() {
            self.deploy_gpu_cluster(rules, spec, cluster, &mut deployment);
        } else if self.resources.gpu_cluster.is_some() {
            let fault = match self.table.gpu_cluster {
                Some(_) => Fault::new(
                    "there is both a ClusterPolicy and a GPUCluster",
                    "Remove one of them.",
                ),
                None => return Err("this version of the GPU Operator has no GPUCluster".into()),
            };
            deployment.fail("it deploys nothing", fault, &["*"]);
            deployment
                .frozen_drivers
                .extend(self.resources.drivers.keys().map(|name| short_hash(name)));
        }
        self.deploy_drivers(cluster, &mut deployment)?;
        Ok(deployment)
    }

    fn deploy_policy(
        &self,
        policy: &Policy,
        cluster: &Surroundings,
        deployment: &mut Deployment,
    ) -> Result<(), String> {
        let namespace = &self.plan.namespace;
        let gpu_nodes: Vec<LabelledNode> = cluster
            .nodes
            .iter()
            .copied()
            .filter(|(_, labels)| is_gpu_present(labels))
            .collect();
        deployment.installs_drivers =
            policy.is_enabled("driver.enabled") || policy.is_enabled("driver.useNvidiaDriverCRD");
        deployment.only_deletes = gpu_nodes.is_empty();
        if policy.is_enabled("psa.enabled") {
            let keys = POD_SECURITY_MODES.map(|mode| format!("pod-security.kubernetes.io/{mode}"));
            deployment
                .namespace_labels
                .extend(keys.map(|key| (key, "privileged".into())));
        }
        for name in operands::runtime_classes(policy) {
            deployment.prerequisites.push(Prerequisite {
                collection: "/apis/node.k8s.io/v1/runtimeclasses".into(),
                object: json!({"metadata": {"name": name}, "handler": name}),
            });
        }
        for name in &self.plan.asset_accounts {
            deployment.add_account(namespace, name);
        }

        let mut enabled: Vec<_> = operands::enabled(policy).collect();
        enabled.sort_by_key(|(_, operand)| operand.order);
        for (name, operand) in enabled {
            if let Some(fault) = find_error(policy, operand, namespace, cluster.missing)
                .filter(|_| !gpu_nodes.is_empty())
            {
                let later = self
                    .table
                    .operands
                    .iter()
                    .filter(|(_, other)| other.order >= operand.order);
                let globs: Vec<String> = later.map(|(name, _)| format!("{name}*")).collect();
                deployment.fail(
                    &format!("it stops at {name}, and gets to no later operand"),
                    fault,
                    &globs,
                );
                break;
            }
            // The account is not read from the DaemonSet, because an asset that names some other
            // one must fail for lack of it, as it would in a real cluster.
            deployment.add_account(namespace, &operand.account);
            let names = deployment.add(operands::daemon_sets(
                policy, self.plan, name, operand, &gpu_nodes,
            )?);
            if operand.is_driver {
                deployment
                    .upgrade_groups
                    .push(self.upgrade_group(policy, names));
            }
        }
        Ok(())
    }

    fn deploy_gpu_cluster(
        &self,
        rules: &GpuClusterRules,
        spec: &Value,
        cluster: &Surroundings,
        deployment: &mut Deployment,
    ) {
        if !cluster.has_dra {
            let fault = Fault::new(
                "the cluster does not serve resource.k8s.io/v1",
                "Use Kubernetes 1.34 or later.",
            );
            deployment.fail("it deploys nothing for the GPUCluster", fault, &["*"]);
            return;
        }
        let namespace = &self.plan.namespace;
        let table = gpu_cluster::table_for(self.table, rules, spec);
        let policy = Policy {
            table: &table,
            spec,
        };
        deployment
            .namespace_labels
            .insert(ADMIN_ACCESS_LABEL.into(), "true".into());
        deployment
            .prerequisites
            .extend(gpu_cluster::prerequisites(&policy, rules, namespace));
        let names = deployment.add(gpu_cluster::workloads(&policy, namespace));
        deployment.add_accounts_of(namespace, &names);
    }

    fn deploy_drivers(
        &self,
        cluster: &Surroundings,
        deployment: &mut Deployment,
    ) -> Result<(), String> {
        let namespace = &self.plan.namespace;
        let drivers = self.drivers();
        let all_drivers = [
            "nvidia-gpu-driver-*",
            "nvidia-vgpu-driver-*",
            "nvidia-vgpu-host-manager-driver-*",
        ];
        if let Some(fault) = drivers::find_conflict(&drivers, cluster.nodes) {
            deployment.fail("it makes and updates no driver", fault, &all_drivers);
            deployment
                .frozen_drivers
                .extend(drivers.iter().map(|own| short_hash(own.name)));
            return Ok(());
        }

        let mut shared_group = Vec::new();
        for driver in &drivers {
            let spec = driver.as_policy_spec();
            let policy = Policy {
                table: self.table,
                spec: &spec,
            };
            let daemon_sets =
                driver.daemon_sets(cluster.nodes, namespace, cluster.may_assume_os)?;
            if let Some(fault) = find_error(&policy, &driver.operand(), namespace, cluster.missing)
            {
                let names: Vec<&str> = daemon_sets
                    .iter()
                    .filter_map(|own| own["metadata"]["name"].as_str())
                    .collect();
                deployment.fail(
                    &format!("it fails on the NVIDIADriver {}", driver.name),
                    fault,
                    &names,
                );
                deployment.frozen_drivers.insert(short_hash(driver.name));
                continue;
            }
            let names = deployment.add(daemon_sets);
            deployment.add_accounts_of(namespace, &names);
            if self.table.nvidia_driver.has_upgrade_policy {
                deployment.upgrade_groups.push(UpgradeGroup::of_driver(
                    &driver.spec["upgradePolicy"],
                    names,
                ));
            } else {
                shared_group.extend(names);
            }
        }
        if let Some(policy) = self.policy().filter(|_| !shared_group.is_empty()) {
            deployment
                .upgrade_groups
                .push(self.upgrade_group(&policy, shared_group));
        }
        Ok(())
    }

    fn upgrade_group(&self, policy: &Policy, daemon_sets: Vec<String>) -> UpgradeGroup {
        let mut group = UpgradeGroup {
            policy: policy.get("driver.upgradePolicy").clone(),
            daemon_sets,
            why_off: None,
        };
        if policy.is_enabled("sandboxWorkloads.enabled") {
            group.why_off =
                Some("the operator upgrades no driver while sandboxWorkloads.enabled is on");
        } else if group.policy["autoUpgrade"] != true {
            group.why_off = Some("driver.upgradePolicy.autoUpgrade is off");
        }
        group
    }
}
